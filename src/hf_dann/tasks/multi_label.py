"""The task with any number of labels for each text. Labels are 0 or 1, with the shape `(row_count, num_labels)`."""

from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.errors import InputError
from hf_dann.models.modeling_base import IGNORE_INDEX, MASKED_LOGIT
from hf_dann.tasks.base import Task
from hf_dann.tasks.single_label import fit_softmax_bias


class MultiLabelTask(Task):
    """An independent sigmoid for each label."""

    has_exclusive_classes = False

    @override
    def decide(self, logits: Tensor) -> Tensor:
        return logits > 0

    @override
    def to_indicators(self, labels: Tensor) -> Tensor:
        return labels.float()

    @override
    def to_logits(self, probabilities: Tensor, floor: float | None = None) -> Tensor:
        return probabilities.logit(floor or 1e-6)

    @override
    def compute_soft_loss(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, probabilities)

    @override
    def count_observations(self, logits: Tensor) -> int:
        return int((logits > MASKED_LOGIT).sum())

    @override
    def compute_origin(self, scores: Tensor, neutral: float = 0.0) -> float:
        return neutral

    @override
    def compute_mean_confidence(self, logits: Tensor) -> float:
        return float(logits.abs().sigmoid().mean())

    @override
    def compute_likelihoods(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.where(labels.bool(), logits, -logits).sigmoid().prod(1)

    @override
    def complete_class_prior(self, fractions: list[float | None]) -> Tensor:
        if None in fractions:
            raise InputError(f"For multi-label data, target_shares needs a value for all {self.num_labels} labels.")
        return torch.tensor(fractions, dtype=torch.float32)

    @override
    def extend_class_prior(self, class_prior: Tensor, new_fractions: Tensor) -> Tensor:
        return class_prior

    @override
    def fit_prior_bias(self, logits: Tensor, class_prior: Tensor) -> Tensor:
        biases = []
        for column, rate in zip(logits.T, class_prior, strict=True):
            binary_logits = torch.stack([torch.zeros_like(column), column], 1)
            biases.append(fit_softmax_bias(binary_logits, torch.stack([1 - rate, rate])).diff())
        return torch.cat(biases)

    @override
    def fit_ridge_bias(self, logits: Tensor, class_prior: Tensor) -> Tensor:
        # A ridge regression ranks the rows for a rare label well, but does not estimate how often it applies.
        return self.fit_prior_bias(logits, class_prior)

    @override
    def discount_class_prior(self, logits: Tensor, labels: Tensor, strength: float) -> Tensor:
        return logits

    @override
    def compute_sampling_bias(self, actual_counts: Tensor, expected_counts: Tensor, row_count: int) -> Tensor:
        positive_ratios = (actual_counts + 1) / (expected_counts + 1)
        negative_ratios = (row_count - actual_counts + 1) / (row_count - expected_counts + 1)
        return positive_ratios.log() - negative_ratios.log()

    @override
    def blend_probabilities(
        self, logits: Tensor, teacher_logits: Tensor, weight: float, inverse_temperatures: tuple[float, float]
    ) -> Tensor:
        return (logits + self.fit_ridge_bias(logits, teacher_logits.sigmoid().mean(0))).sigmoid()

    @override
    def select_confident_labels(
        self, logits: Tensor, class_prior: Tensor, fraction: float, inverse_temperature: float
    ) -> Tensor:
        ranks = logits.argsort(dim=0, descending=True, stable=True).argsort(dim=0) + 0.5
        labels = torch.full(logits.shape, IGNORE_INDEX, dtype=torch.int8)
        labels[ranks < fraction * class_prior * len(logits)] = 1
        labels[ranks > (1 - fraction * (1 - class_prior)) * len(logits)] = 0
        return labels
