"""Logit correction from few target labels, and selection bias detection."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax

from hf_dann import AdaptationConfig
from hf_dann.adaptation.correction import LogitCorrector
from hf_dann.adaptation.selection_bias import detect_selection_bias, has_class_quotas
from hf_dann.tasks import MultiLabelTask, SingleLabelTask

CONFIG = AdaptationConfig()


def create_corrector(parts, embeddings=None, task_class=SingleLabelTask):
    return LogitCorrector(task_class(parts.shape[1]), CONFIG, parts, embeddings, [])


def has_selection_bias(labels, sample, population):
    return detect_selection_bias(SingleLabelTask(sample.shape[1]), CONFIG, labels, sample, population, [])


def simulate_classifier(class_prior, row_count=3000, seed=0):
    """Return labels drawn from `class_prior`, and logits that are Bayes-optimal under a uniform prior."""
    generator = torch.Generator().manual_seed(seed)
    true_labels = torch.multinomial(torch.tensor(class_prior), row_count, replacement=True, generator=generator)
    evidence = 1.2 * torch.eye(len(class_prior))[true_labels] + torch.randn(
        row_count, len(class_prior), generator=generator
    )
    return true_labels, 1.2 * evidence


def select_by_class_quota(true_labels, label_count):
    rank_in_class = torch.nn.functional.one_hot(true_labels).cumsum(0).gather(1, true_labels[:, None])[:, 0]
    return rank_in_class.argsort(stable=True)[:label_count]


def test_correction_matches_map_estimate():
    rng = np.random.default_rng(0)
    parts, features, labels = (
        rng.normal(size=(40, 3, 2)),
        rng.normal(size=(40, 4)) / 2,
        rng.integers(3, size=25),
    )

    def compute_logits(parameters):
        factors, bias, weights = np.exp(parameters[:2]), parameters[2:5], parameters[5:].reshape(4, 3)
        return parts @ factors + bias + (features - features.mean(0)) @ weights

    def compute_loss(parameters):
        prior_stds = np.array([0.5] * 2 + [0.8] * 3 + [2.0] * 12)
        return (
            -log_softmax(compute_logits(parameters), 1)[np.arange(25), labels].sum()
            + np.square(parameters / prior_stds).sum() / 2
        )

    expected = log_softmax(compute_logits(minimize(compute_loss, np.zeros(17)).x), 1)
    corrector = create_corrector(torch.tensor(parts).float(), torch.tensor(features).float())
    actual = corrector.correct_logits(torch.arange(25), torch.tensor(labels))
    np.testing.assert_allclose(actual.log_softmax(1), expected, atol=0.01)


def test_prior_estimate_converges_with_label_count():
    true_labels, logits = simulate_classifier([0.85, 0.15])
    corrector = create_corrector(logits[..., None])
    estimates = [
        corrector.correct_logits(torch.arange(label_count), true_labels[:label_count]).softmax(1)[:, 0].mean().item()
        for label_count in (0, 10, 600)
    ]
    assert estimates[0] < estimates[1] < estimates[2] == pytest.approx(0.85, abs=0.03)


@pytest.mark.parametrize("multi_label", [False, True])
def test_selection_bias_preserves_class_prior(multi_label):
    true_labels, logits = simulate_classifier([0.85, 0.15])
    logits, indices = logits + torch.tensor([0.85, 0.15]).log(), select_by_class_quota(true_labels, 200)
    labels, logits = (true_labels[indices, None], logits.diff()) if multi_label else (true_labels[indices], logits)
    estimates, task_class = {}, MultiLabelTask if multi_label else SingleLabelTask
    for selection_bias in (False, True):
        corrected = create_corrector(logits[..., None], None, task_class).correct_logits(
            indices, labels, selection_bias
        )
        estimates[selection_bias] = (corrected.sigmoid() if multi_label else corrected.softmax(1))[:, -1].mean().item()
    assert estimates[True] == pytest.approx(0.15, abs=0.04)
    assert estimates[False] > 0.3


@pytest.mark.parametrize("class_prior", [[0.5, 0.5], [0.8, 0.15, 0.05], [1 / 7] * 7, [1 / 30] * 30])
@pytest.mark.parametrize("label_count", [20, 100])
def test_selection_bias_false_positive_rate(class_prior, label_count):
    true_labels, logits = simulate_classifier(class_prior)
    probabilities = logits.softmax(1)
    samples = [torch.randperm(3000, generator=torch.Generator().manual_seed(seed))[:label_count] for seed in range(200)]
    assert (
        sum(has_selection_bias(true_labels[indices], probabilities[indices], probabilities) for indices in samples)
        <= 14
    )


@pytest.mark.parametrize("class_prior", [[0.85, 0.15], [0.6, 0.3, 0.1]])
def test_uncertainty_and_quota_sampling_are_detected(class_prior):
    true_labels, logits = simulate_classifier(class_prior)
    probabilities = logits.softmax(1)
    for indices in (probabilities.amax(1).argsort()[:100], select_by_class_quota(true_labels, 100)):
        assert has_selection_bias(true_labels[indices], probabilities[indices], probabilities)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([33, 33, 34], True), ([25, 25, 24, 14, 8, 4], True), ([10, 10], False), ([3, 2, 2, 0, 0, 0], False)],
)
def test_quota_detection_allows_exhausted_classes(counts, expected):
    assert has_class_quotas(torch.repeat_interleave(torch.tensor(counts)), len(counts), CONFIG) == expected
