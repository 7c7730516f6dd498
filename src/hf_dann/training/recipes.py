"""The three recipes, as overrides of the defaults of `DannConfig` and `DannTrainingArguments`."""

from typing import Any

from hf_dann.building.new_models import NO_NGRAMS

RECIPE_ARGUMENTS: dict[str, dict[str, Any]] = {
    "adapt": {},
    "paper": {
        "learning_rate": 0.01,
        "adversarial_weight": 0.1,
        "fresh_critic_batches": True,
        "self_training_rounds": 0,
        "average_weights": False,
        "calibrate": False,
    },
    "source-only": {"adversarial_weight": 0.0},
}
CROSS_LINGUAL_PAPER_ARGUMENTS = {"adversarial_weight": 0.5}
ENCODER_ARGUMENTS = {
    "learning_rate": 1e-3,
    "per_device_train_batch_size": 16,
    "warmup_steps": 0.06,
    "max_grad_norm": 1.0,
}


def get_recipe_config(recipe: str, extractor: str, is_cross_lingual: bool) -> dict[str, Any]:
    """Return the arguments of `DannConfig` that a recipe overrides."""
    if recipe != "paper":
        return {}
    settings = {**NO_NGRAMS, "filter_widths": [3, 4, 5], "projection": is_cross_lingual and extractor != "encoder"}
    return settings | ({"max_norm": 3.0} if extractor == "cnn" else {"dropout": 0.0})


def get_recipe_arguments(recipe: str, extractor: str, is_cross_lingual: bool) -> dict[str, Any]:
    """Return the arguments of `DannTrainingArguments` that a recipe and an extractor override."""
    arguments = RECIPE_ARGUMENTS[recipe] | (
        CROSS_LINGUAL_PAPER_ARGUMENTS if recipe == "paper" and is_cross_lingual else {}
    )
    return {"adversarial_weight": 0.1} | arguments | ENCODER_ARGUMENTS if extractor == "encoder" else arguments
