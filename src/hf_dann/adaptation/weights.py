"""Copies of the weights that training changes, for `load_state_dict(strict=False)`."""

from torch import Tensor, nn

FITTED_BUFFERS = ("calibration.weights", "calibration.offsets", "ngrams.scale", "ngrams.weight")


def copy_trainable_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a CPU copy of the weights that take gradient steps."""
    return {name: weight.detach().cpu().clone() for name, weight in model.named_parameters() if weight.requires_grad}


def copy_fitted_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a CPU copy of the trainable weights, the n-gram weights and the calibration."""
    fitted = {name: value.cpu().clone() for name, value in model.state_dict().items() if name in FITTED_BUFFERS}
    return copy_trainable_weights(model) | fitted
