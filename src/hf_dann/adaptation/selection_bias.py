"""Testing whether labelled rows are a random sample. Only then do they estimate the class prior and the accuracy."""

import torch
from scipy.special import comb
from scipy.stats import multinomial, norm
from torch import Tensor

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.tasks import Task


def matches_population(sample: Tensor, population: Tensor, significance: float) -> bool:
    """Return whether two matrices of probabilities have equal means and confidence, by Bonferroni-corrected z-tests.

    Rows that were selected by class differ in their means, and those selected as difficult in their confidence.
    """
    sample, population = (torch.column_stack([side, side.amax(1)]) for side in (sample, population))
    standard_errors = population.std(0) * (1 / len(sample) + 1 / len(population)) ** 0.5
    # Under the continuity correction, a single row of a rare class is no evidence.
    differences = ((sample.mean(0) - population.mean(0)).abs() - 0.5 / len(sample)).clamp(min=0)
    z_scores = differences / standard_errors.clamp(min=1e-6)
    return bool(z_scores.max() < norm.isf(significance / 2 / len(z_scores)))


def has_class_quotas(labels: Tensor, class_count: int, config: AdaptationConfig) -> bool:
    """Return whether the class counts are more equal than a random sample's would be.

    A rare class may have run out of rows, so it suffices that the classes with the top count hold most of them.
    """
    counts = labels.bincount(minlength=class_count)
    tied = counts[counts >= counts.max() - 1]
    if len(tied) < class_count and (counts.max() < config.min_quota or 2 * tied.sum() <= len(labels)):
        return False
    permutation_count = comb(len(tied), int((tied == counts.max()).sum()))
    probability = permutation_count * multinomial.pmf(tied.numpy(), int(tied.sum()), [1 / len(tied)] * len(tied))
    return bool(probability < config.quota_significance)


def detect_selection_bias(
    task: Task, config: AdaptationConfig, labels: Tensor, sample: Tensor, population: Tensor, unknown_classes: list[int]
) -> bool:
    """Return whether labelled rows seem not to be a random sample of the target.

    Args:
        task: The classification task.
        config: The hyperparameters.
        labels: The labels of those rows.
        sample: A classifier's probabilities for them.
        population: Its probabilities for the unlabelled rows.
        unknown_classes: The ids of the classes that it was not trained on.
    """
    if not matches_population(sample, population, config.selection_bias_significance):
        return True
    return task.has_exclusive_classes and (
        set(labels.tolist()) <= set(unknown_classes) or has_class_quotas(labels, task.num_labels, config)
    )
