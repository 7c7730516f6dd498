"""The domain critic Q and its gradient reversal layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration import DannConfig


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """Return `features` unchanged, and multiply their gradient by `-strength`."""
    return features.detach() - strength * (features - features.detach())


class Critic(nn.Module):
    """A domain discriminator on document features, with one output per domain."""

    def __init__(self, config: DannConfig, input_size: int) -> None:
        super().__init__()
        self.is_wasserstein = config.critic == "wasserstein"
        self.hidden = nn.Linear(input_size, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, config.num_domains)

    def forward(self, features: Tensor) -> Tensor:
        """Return the domain scores, `(batch_size, num_domains)`."""
        return self.output(functional.relu(self.hidden(features)))

    def compute_loss(self, features: Tensor, domain_ids: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the scalar loss that Q minimizes, with optional per-document `weights`.

        Wasserstein: each output maximizes its mean over its domain minus its mean over the other documents. The loss
        is the negated mean of these differences, which for two domains is the paper's equation 1.
        """
        scores = self(features).float()
        weights = torch.ones_like(scores[:, 0]) if weights is None else weights
        if not self.is_wasserstein:
            return functional.cross_entropy(scores, domain_ids, reduction="none") @ weights / weights.sum()
        domain_mask = domain_ids[:, None] == torch.arange(scores.shape[1], device=scores.device)
        in_domain, out_of_domain = domain_mask * weights[:, None], ~domain_mask * weights[:, None]
        has_both = (in_domain.sum(0) > 0) & (out_of_domain.sum(0) > 0)
        signed_weights = in_domain / in_domain.sum(0).clamp(min=1e-9) - out_of_domain / out_of_domain.sum(0).clamp(
            min=1e-9
        )
        return -(scores * signed_weights * has_both).sum() / has_both.sum().clamp(min=1)

    @torch.no_grad()
    def clip_weights(self, bound: float) -> None:
        """Clip a Wasserstein critic's parameters to `[-bound, bound]`, which keeps it Lipschitz continuous."""
        if self.is_wasserstein:
            for parameter in self.parameters():
                parameter.clamp_(-bound, bound)
