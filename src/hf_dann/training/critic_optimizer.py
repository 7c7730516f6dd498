"""The gradient steps of the critic."""

from collections.abc import Iterable

import torch
from accelerate import Accelerator
from torch import Tensor

from hf_dann.models.critic import Critic

type CriticBatch = tuple[Tensor, Tensor, Tensor | None]  # features, domain ids, sample weights


class CriticOptimizer:
    """The critic's own Adam. Between its steps the critic is frozen, so the model's optimizer and DDP skip it."""

    def __init__(self, critic: Critic, accelerator: Accelerator, learning_rate: float, clip: float) -> None:
        self.critic, self.accelerator, self.clip = critic.requires_grad_(False), accelerator, clip
        self.parameters = list(critic.parameters())
        self.optimizer = torch.optim.Adam(self.parameters, learning_rate, fused=True)
        critic.clip_weights(clip)

    def take_steps(self, batches: Iterable[CriticBatch]) -> None:
        """Take one step on each batch, in full precision and without synchronizing with the device."""
        self.critic.requires_grad_(True)
        for features, domain_ids, weights in batches:
            gradients = torch.autograd.grad(
                self.critic.compute_loss(features.float(), domain_ids, weights), self.parameters
            )
            if self.accelerator.num_processes > 1:
                mean = self.accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
                gradients = mean.split([parameter.numel() for parameter in self.parameters])
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient.view_as(parameter)
            self.optimizer.step()
            self.critic.clip_weights(self.clip)
        self.optimizer.zero_grad()
        self.critic.requires_grad_(False)
