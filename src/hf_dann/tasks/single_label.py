"""The task with one class for each text. Labels are class ids with the shape `(row_count,)`."""

import math
from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.errors import InputError
from hf_dann.models.modeling_base import IGNORE_INDEX
from hf_dann.tasks.base import Task


def fit_softmax_bias(logits: Tensor, class_prior: Tensor, inverse_temperature: float = 1.0) -> Tensor:
    """Return the bias with which the mean softmax equals `class_prior`, by iterative scaling.

    With a high `inverse_temperature` it is the distribution of the predicted labels that matches.
    """
    bias, log_prior = torch.zeros_like(class_prior), class_prior.clamp(min=1e-4).log()
    for _ in range(300):
        log_means = ((logits + bias) * inverse_temperature).log_softmax(1).logsumexp(0) - math.log(len(logits))
        bias += (log_prior - log_means) / inverse_temperature
        if (log_prior.exp() - log_means.exp()).abs().max() < 2e-4:
            break
    return bias - bias.mean()


class SingleLabelTask(Task):
    """A softmax over mutually exclusive classes."""

    has_exclusive_classes = True

    @override
    def decide(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    @override
    def to_indicators(self, labels: Tensor) -> Tensor:
        return functional.one_hot(labels, self.num_labels).float()

    @override
    def to_logits(self, probabilities: Tensor, floor: float | None = None) -> Tensor:
        return probabilities.clamp(min=floor or 1e-12).log()

    @override
    def compute_soft_loss(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        return functional.cross_entropy(logits, probabilities)

    @override
    def count_observations(self, logits: Tensor) -> int:
        return len(logits)

    @override
    def compute_origin(self, scores: Tensor, neutral: float = 0.0) -> Tensor:
        return scores.mean(1, keepdim=True)

    @override
    def compute_mean_confidence(self, logits: Tensor) -> float:
        return float(logits.softmax(1).amax(1).mean())

    @override
    def compute_likelihoods(self, logits: Tensor, labels: Tensor) -> Tensor:
        return logits.softmax(1).gather(1, labels[:, None])[:, 0]

    @override
    def complete_class_prior(self, fractions: list[float | None]) -> Tensor:
        total, missing_count = sum(filter(None, fractions)), fractions.count(None)
        if total > 1.02 or (total < 0.98 and not missing_count):
            raise InputError(f"The values of target_shares must add up to 1, but they add up to {total:g}.")
        remainder = max(0, 1 - total) / max(1, missing_count)
        class_prior = torch.tensor([remainder if value is None else value for value in fractions], dtype=torch.float32)
        return class_prior / class_prior.sum()

    @override
    def extend_class_prior(self, class_prior: Tensor, new_fractions: Tensor) -> Tensor:
        return class_prior * (1 - new_fractions.sum())

    @override
    def fit_prior_bias(self, logits: Tensor, class_prior: Tensor) -> Tensor:
        return fit_softmax_bias(logits, class_prior)

    @override
    def fit_ridge_bias(self, logits: Tensor, class_prior: Tensor) -> float:
        return 0.0

    @override
    def discount_class_prior(self, logits: Tensor, labels: Tensor, strength: float) -> Tensor:
        class_prior = self.compute_class_prior(labels).clamp(min=1 / len(labels))
        return self.center_logits(logits - strength * class_prior.log())

    @override
    def compute_sampling_bias(self, actual_counts: Tensor, expected_counts: Tensor, row_count: int) -> Tensor:
        return ((actual_counts + 1) / (expected_counts + 1)).log()

    @override
    def blend_probabilities(
        self, logits: Tensor, teacher_logits: Tensor, weight: float, inverse_temperatures: tuple[float, float]
    ) -> Tensor:
        # Without sharpening, the prior would drift toward the uniform one.
        probabilities = (inverse_temperatures[0] * logits).softmax(1)
        return (inverse_temperatures[1] * teacher_logits).softmax(1).lerp(probabilities, weight)

    @override
    def select_confident_labels(
        self, logits: Tensor, class_prior: Tensor, fraction: float, inverse_temperature: float
    ) -> Tensor:
        logits = logits - logits.mean(0)
        logits = logits / self.center_logits(logits).std().nan_to_num(1.0).clamp(min=1e-6)
        top = (logits + fit_softmax_bias(logits, class_prior, inverse_temperature)).topk(2)
        margins, decisions = top.values[:, 0] - top.values[:, 1], top.indices[:, 0]
        labels = torch.full_like(decisions, IGNORE_INDEX)
        for label in decisions.unique().tolist():
            indices = (decisions == label).nonzero()[:, 0]
            ranked_indices = indices[margins[indices].argsort(descending=True, stable=True)]
            labels[ranked_indices[: round(fraction * len(indices))]] = label
        return labels
