"""Components that are fitted without the trainer, compared with scikit-learn and with their definitions."""

from functools import partial

import numpy as np
import pytest
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from hf_dann import AdaptationConfig, Classifier, load_table, new_dann
from hf_dann.adaptation.calibration import fit_map_calibration, fit_threshold
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.ngram_fit import NgramFit
from hf_dann.adaptation.optimization import solve_ridge
from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.data.examples import tokenize_tables
from hf_dann.tasks import MultiLabelTask, SingleLabelTask


def test_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((60, 20), density=0.3, dtype=np.float32, rng=rng).tocsr()
    targets, weights = rng.normal(size=(60, 3)), rng.integers(3, size=(60, 1))
    expected = Ridge(2.0, fit_intercept=False).fit(matrix.toarray(), targets, weights[:, 0]).coef_.T
    np.testing.assert_allclose(solve_ridge(matrix, targets, weights, 2.0, 30), expected, atol=1e-4)


def test_ngram_branch_matches_definition_and_fit():
    table = toy.reviews("books", 60)
    model, tokenizer = new_dann(toy.LABELS, vectors=toy.vectors(), lead_length=4)
    examples, branch, indices = (
        tokenize_tables([load_table(table)], tokenizer, model.config),
        model.ngrams,
        torch.arange(60),
    )
    fit = NgramFit(TrainingContext(model, examples, AdaptationConfig(), seed=0), indices, max_weights=10**6)
    fit.fit(examples.labels)
    logits = branch(examples.tokens.select(indices))
    torch.testing.assert_close(logits, fit.solve(examples.labels).logits, atol=1e-4, rtol=1e-4)

    vectorizer = TfidfVectorizer(
        token_pattern=r"\S+", ngram_range=(1, 2), min_df=2, binary=True, use_idf=False, norm=None
    )
    full_counts, lead_counts = (
        vectorizer.fit_transform([" ".join(text.split()[:max_length]) for text in table.text])
        for max_length in (None, 4)
    )
    assert model.config.ngram_features == full_counts.shape[1] + lead_counts.shape[1]
    branch.scale[1:], branch.weight.data[:] = 1, 1
    expected = np.sqrt(full_counts.sum(1).A1) + 0.4 * np.sqrt(lead_counts.sum(1).A1)
    np.testing.assert_allclose(branch(examples.tokens.select(indices))[:, 0].detach(), expected, rtol=1e-5)


def test_idf_matches_scikit_learn(trained):
    classifier = Classifier.from_pretrained(trained("tfidf"))
    reference = TfidfVectorizer(token_pattern=r"\S+").fit([*toy.reviews("books").text, *toy.reviews("kitchen").text])
    ids = classifier.tokenizer.convert_tokens_to_ids(list(reference.get_feature_names_out()))
    np.testing.assert_allclose(classifier.model.dann.extractor.idf[ids], reference.idf_, rtol=1e-5)


def test_calibration_recovers_true_parameters():
    torch.manual_seed(0)
    branch_logits, weights, bias = torch.randn(8000, 3, 2), torch.tensor([0.3, 2.0]), torch.tensor([0.5, 0.0, -0.5])
    task, labels = SingleLabelTask(3), (branch_logits @ weights + bias).softmax(1).multinomial(1)[:, 0]
    actual = fit_map_calibration(
        task, branch_logits, partial(task.compute_loss, labels=labels), torch.tensor([0.5, 1]), (0.5, 1)
    )
    torch.testing.assert_close(actual, (weights, bias), atol=0.1, rtol=0)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(1, 9), min_size=2, max_size=6), logit_std=st.floats(0.1, 5))
def test_prior_bias_and_pseudo_labels_match_class_prior(sizes, logit_std):
    class_prior = torch.tensor(sizes) / sum(sizes)
    logits = logit_std * torch.randn(2000, len(sizes), generator=torch.Generator().manual_seed(0)) + torch.arange(
        len(sizes)
    )
    torch.testing.assert_close(
        (logits + SingleLabelTask(len(sizes)).fit_prior_bias(logits, class_prior)).softmax(1).mean(0),
        class_prior,
        atol=0.005,
        rtol=0,
    )
    labels = SingleLabelTask(len(sizes)).select_confident_labels(logits, class_prior, 0.5, 4.0)
    torch.testing.assert_close(
        labels[labels >= 0].bincount(minlength=len(sizes)) / 1000, class_prior, atol=0.04, rtol=0
    )
    multi_labels = MultiLabelTask(len(sizes)).select_confident_labels(logits, class_prior, 0.5, 4.0)
    torch.testing.assert_close(multi_labels.eq(1).sum(0) / 1000, class_prior, atol=0.002, rtol=0)
    assert logits[multi_labels[:, 0] == 1, 0].min() > logits[multi_labels[:, 0] != 1, 0].max()


def test_threshold_is_near_optimal():
    torch.manual_seed(0)
    logits = 1.5 * torch.randn(5000, 4) - 2
    labels = logits.sigmoid().bernoulli()

    def compute_f1(threshold):
        predicted = logits.sigmoid() > threshold
        return float(2 * (predicted * labels).sum() / (predicted.sum() + labels.sum()))

    assert compute_f1(fit_threshold(logits, labels)) == pytest.approx(
        max(map(compute_f1, np.arange(0.05, 0.9, 0.01))), abs=0.005
    )


def test_sampler_covers_all_indices_and_supports_random_access():
    sampler = CyclicBatchSampler(torch.arange(12), 4, 7)
    batches = [sampler.get_batch(step).tolist() for step in range(6)]
    assert sorted(batches[0] + batches[1] + batches[2]) == list(range(12))
    assert batches[:3] != batches[3:]
    assert CyclicBatchSampler(torch.arange(12), 4, 7).get_batch(4).tolist() == batches[4]
