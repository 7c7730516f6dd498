"""The HTML report on a model's predictions for a set of tables."""
