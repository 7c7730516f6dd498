"""The sentence-transformers pooling methods, which reduce an encoder's hidden states to one embedding per text."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS = {
    activation.__name__: activation for activation in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)
}


def compute_weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    """Average `states`, `(batch_size, length, state_size)`, over the tokens, with per-token `weights`."""
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)


def compute_positions(mask: Tensor) -> Tensor:
    """Return the 1-based position of each token, and 0 where `mask` is false."""
    return torch.arange(1, mask.shape[1] + 1, device=mask.device) * mask


def select_state(states: Tensor, indices: Tensor) -> Tensor:
    """Return each text's hidden state at its entry of `indices`, `(batch_size, state_size)`."""
    return states.gather(1, indices[:, None, None].expand(-1, 1, states.shape[2])).squeeze(1)


# Each function takes right-padded hidden states and the mask of the tokens to pool.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: select_state(states, mask.int().argmax(1)),
    "max": lambda states, mask: states.masked_fill(~mask[..., None], -1e4).amax(1),
    "mean": compute_weighted_mean,
    "mean_sqrt_len_tokens": lambda states, mask: compute_weighted_mean(states, mask) * mask.sum(1, keepdim=True).sqrt(),
    "weightedmean": lambda states, mask: compute_weighted_mean(states, compute_positions(mask)),
    "lasttoken": lambda states, mask: select_state(states, compute_positions(mask).argmax(1)),
}


@dataclass
class PoolingSettings:
    """The pooling settings of an encoder, stored in the configuration as a dictionary.

    Attributes:
        modes: Keys of `POOLINGS`. The results of several modes are concatenated.
        skipped_tokens: Number of leading tokens to exclude, if the prompt is not pooled.
        dense: The dense layers after pooling, each with its `out_features`, `bias` and `activation`.
        normalize: Whether to L2-normalize the embedding.
        residual_layers: Indices of the dense layers that add their input to their output.
        truncate_dim: Number of leading dimensions of the final embedding to keep, or `None` for all.
    """

    modes: list[str] = field(default_factory=lambda: ["mean"])
    skipped_tokens: int = 0
    dense: list[dict[str, Any]] = field(default_factory=list)
    normalize: bool = False
    residual_layers: list[int] = field(default_factory=list)
    truncate_dim: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. It omits unused optional fields, which earlier releases would reject."""
        optional_fields = ("residual_layers", "truncate_dim")
        return {name: value for name, value in asdict(self).items() if value or name not in optional_fields}


class Pooling(nn.Module):
    """Pooling of hidden states, followed by optional dense layers."""

    def __init__(self, settings: PoolingSettings, state_size: int) -> None:
        super().__init__()
        self.settings, self.dense, self.residuals = settings, nn.Sequential(), nn.ModuleDict()
        self.output_size = state_size * len(settings.modes)
        for index, layer in enumerate(settings.dense):
            self.dense.append(nn.Linear(self.output_size, layer["out_features"], layer["bias"]))
            self.dense.append(ACTIVATIONS[layer["activation"]]())
            if index in settings.residual_layers:
                sizes = self.output_size, layer["out_features"]
                self.residuals[str(index)] = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)
            self.output_size = layer["out_features"]
        self.output_size = min(self.output_size, settings.truncate_dim or self.output_size)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Pool `states`, `(batch_size, length, state_size)`, to embeddings of shape `(batch_size, output_size)`."""
        if self.settings.skipped_tokens:
            mask = compute_positions(mask) > self.settings.skipped_tokens
        embeddings = torch.cat([POOLINGS[mode](states, mask) for mode in self.settings.modes], 1)
        for index in range(len(self.settings.dense)):
            output = self.dense[2 * index + 1](self.dense[2 * index](embeddings))
            embeddings = output + self.residuals[str(index)](embeddings) if str(index) in self.residuals else output
        if self.settings.normalize:
            embeddings = functional.normalize(embeddings)
        return embeddings[:, : self.output_size] if self.settings.truncate_dim else embeddings
