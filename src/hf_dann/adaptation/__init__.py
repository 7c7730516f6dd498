"""From a teacher's logits to pseudo-labels for the target, and the calibration of a trained model."""
