"""Linear probes on fixed features, compared with scikit-learn."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from hf_dann import AdaptationConfig
from hf_dann.adaptation.calibration import fit_map_calibration
from hf_dann.adaptation.probes import EmbeddingRidge, fit_logistic
from hf_dann.tasks import MultiLabelTask, SingleLabelTask

CONFIG = AdaptationConfig()


def generate_samples(row_count=300, class_count=3):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(class_count, (row_count,), generator=generator)
    centers = torch.randn(class_count, 8, generator=generator)
    return 5 + centers[labels] + 2 * torch.randn(row_count, 8, generator=generator), labels


def standardize_features(features):
    centered = features - features.mean(0)
    return centered / centered.square().sum(1).mean().sqrt()


def test_logistic_probe_matches_scikit_learn():
    features, labels = generate_samples()
    weight, bias = fit_logistic(SingleLabelTask(3), features, torch.eye(3)[labels], 1 / 3).values()
    reference = LogisticRegression(alpha=1 / 3, tol=1e-8).fit(standardize_features(features), labels)
    np.testing.assert_allclose(
        (features @ weight.T + bias).softmax(1), reference.predict_proba(standardize_features(features)), atol=0.005
    )


def test_multi_label_probe_matches_binary_regressions():
    features, labels = generate_samples()
    targets = torch.stack([labels == 0, labels < 2], 1).float()
    weight, bias = fit_logistic(MultiLabelTask(2), features, targets, 1 / 3).values()
    for column in range(2):
        reference = LogisticRegression(alpha=1 / 3, tol=1e-8).fit(standardize_features(features), targets[:, column])
        expected = reference.predict_proba(standardize_features(features))[:, 1]
        np.testing.assert_allclose((features @ weight.T + bias).sigmoid()[:, column], expected, atol=0.005)


def test_empty_class_gets_small_finite_probability():
    features, labels = generate_samples()
    weight, bias = fit_logistic(SingleLabelTask(4), features, torch.eye(4)[labels], 1 / 3).values()
    assert 0 < (features @ weight.T + bias).softmax(1)[:, 3].max() < 0.01


@pytest.mark.parametrize("index", [0, 25, 39])
def test_ridge_logits_match_leave_one_out_fit(index):
    features, labels = generate_samples(40)
    labels[35:] = -100
    indices, weights = torch.arange(40), 1 + 2 * (torch.arange(40) % 2).float()
    fit = EmbeddingRidge(SingleLabelTask(3), CONFIG, indices, standardize_features(features), indices >= 20)
    training_mask = (indices != index) & (labels >= 0)
    reference = Ridge(CONFIG.embedding_ridge_penalty, fit_intercept=False)
    reference.fit(fit.design[training_mask], torch.eye(3)[labels[training_mask]], weights[training_mask])
    expected = reference.predict(fit.design[[index]])
    np.testing.assert_allclose(
        fit.predict_logits(labels, weights, indices[[index]]),
        CONFIG.ridge_logit_scale * (expected - expected.mean()),
        atol=1e-3,
    )


def test_soft_calibration_recovers_true_weights():
    branch_logits, weights = (
        torch.randn(2000, 3, 2, generator=torch.Generator().manual_seed(0)),
        torch.tensor([1.2, 0.4]),
    )
    task = SingleLabelTask(3)
    loss = partial(task.compute_soft_loss, probabilities=(branch_logits @ weights).softmax(1).double())
    actual_weights, bias = fit_map_calibration(task, branch_logits, loss, torch.tensor([0.5, 1]), (0.5, 0.25))
    torch.testing.assert_close((actual_weights, bias), (weights, torch.zeros(3)), atol=0.02, rtol=0)
