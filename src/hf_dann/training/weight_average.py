"""The moving average of the weights that training ends on."""

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """An exponential moving average of the trainable weights over about `step_count` steps.

    torch's `AveragedModel` would also copy the frozen vectors, which are most of a model.
    """

    def __init__(self, model: torch.nn.Module, step_count: float) -> None:
        self.weights: list[torch.Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        self.means = [weight.detach().clone() for weight in self.weights]
        self.update_means = get_ema_multi_avg_fn(decay=1 - 1 / max(1.0, step_count))

    def update(self) -> None:
        """Move the average toward the current weights."""
        self.update_means(self.means, self.weights, None)

    @torch.no_grad()
    def load_means(self, means: list[torch.Tensor]) -> None:
        """Restore the average from a checkpoint."""
        self.means = [mean.to(weight.device) for mean, weight in zip(means, self.weights, strict=True)]

    @torch.no_grad()
    def apply(self) -> None:
        """Set the model's weights to the average."""
        for mean, weight in zip(self.means, self.weights, strict=True):
            weight.copy_(mean)
