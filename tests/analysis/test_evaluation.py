"""Confidence intervals, per-label scores, unknown labels and precision thresholds."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from datasets import ClassLabel, Dataset
from scipy.stats import binomtest
from sklearn.metrics import classification_report

from hf_dann import Classifier, InputError
from hf_dann.analysis import report_html
from hf_dann.inference.abstention import compute_min_sample_size, compute_precision_curve
from hf_dann.runs.summary_formatting import collect_verdict_warnings

TEST_TABLE = toy.reviews("kitchen", 400, seed=1)
NOISY_TABLE = TEST_TABLE.assign(label=TEST_TABLE.label.mask(np.arange(400) % 10 == 0, "other"))


def make_curve_inputs(scores, correct):
    """Return the arguments of `compute_precision_curve` for predictions with `scores`."""
    return np.column_stack([scores, 1 - scores]), np.zeros(len(scores), int), 1 - correct.astype(int)


def test_scores_match_sklearn_with_unknown_label(trained):
    classifier = Classifier.from_pretrained(trained("avg"))
    result, predicted = classifier.evaluate(NOISY_TABLE), classifier.predict(NOISY_TABLE)
    expected = classification_report(NOISY_TABLE.label, predicted, output_dict=True, zero_division=0)
    assert (result["rows"], result["unknown_labels"]) == (400, {"other": 40})
    assert result["accuracy"] == expected["accuracy"] <= 0.9
    assert result["macro_f1"] == pytest.approx(expected["macro avg"]["f1-score"])
    assert result["interval"] == pytest.approx(
        list(binomtest(sum(NOISY_TABLE.label == predicted), 400).proportion_ci())
    )
    assert list(result["by_label"]) == ["bad", "good", "other"]
    for label, actual in result["by_label"].items():
        assert list(actual.values()) == pytest.approx(list(expected[label].values()))


def test_unknown_multi_label_is_false_negative(trained):
    classifier, table = Classifier.from_pretrained(trained("cnn+multi")), toy.multi_label(TEST_TABLE)
    before = classifier.evaluate(table)
    after = classifier.evaluate(table.assign(label=[[*labels, "other"] for labels in table.label]))
    assert after["accuracy"] == 0 < before["accuracy"]
    assert after["by_label"] == before["by_label"] | {"other": {"precision": 0, "recall": 0, "f1": 0, "rows": 400}}


@pytest.mark.parametrize("seed", range(5))
def test_threshold_matches_binomial_test(seed):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.5, 1, 600).round(2)
    correct = rng.random(600) < scores

    def is_significant(score):
        selected = correct[scores >= score]
        return binomtest(selected.sum(), len(selected), 0.8, alternative="greater").pvalue <= 0.01

    min_score = min(filter(is_significant, np.unique(scores)))
    selected = scores >= min_score
    expected = {"min_score": min_score, "coverage": selected.mean(), "precision": correct[selected].mean()}
    assert compute_precision_curve(*make_curve_inputs(scores, correct)).find_threshold(0.8) == pytest.approx(expected)


@pytest.mark.parametrize("row_count", [150, 1000])
def test_threshold_error_rate_is_at_most_five_percent(row_count):
    """Scores are calibrated and uniform on [0.5, 1], so the precision above 0.7 is 85%."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(300):
        scores = rng.uniform(0.5, 1, row_count)
        thresholds.append(
            compute_precision_curve(*make_curve_inputs(scores, rng.random(row_count) < scores)).find_threshold(0.85)
        )
    min_scores = [threshold["min_score"] for threshold in thresholds if threshold]
    assert len(min_scores) > 30
    assert sum(score < 0.7 for score in min_scores) <= 15


def test_threshold_requires_min_sample_size():
    for row_count, expected in ((compute_min_sample_size(0.95) - 1, False), (compute_min_sample_size(0.95), True)):
        curve = compute_precision_curve(*make_curve_inputs(np.full(row_count, 0.99), np.ones(row_count, bool)))
        assert (curve.find_threshold(0.95) is not None) == expected


@pytest.mark.parametrize("kind", ["avg", "cnn+multi"])
def test_min_score_reproduces_threshold_metrics(trained, kind):
    classifier, multi_label = Classifier.from_pretrained(trained(kind)), kind.endswith("multi")
    table = toy.multi_label(TEST_TABLE) if multi_label else TEST_TABLE
    scores = classifier.predict_proba(table).max(1)
    # Rows below the median score get incorrect labels, so that the threshold excludes some rows.
    incorrect_labels = [[] if multi_label else "other"] * len(table)
    table = table.assign(label=table.label.mask(scores < np.median(scores), table.assign(label=incorrect_labels).label))
    threshold = classifier.evaluate(table, precision=0.7)["threshold"]

    predicted = classifier.predict(table, min_score=threshold["min_score"])
    if multi_label:
        is_correct = [label in gold for labels, gold in zip(predicted, table.label, strict=True) for label in labels]
    else:
        is_correct = [label == gold for label, gold in zip(predicted, table.label, strict=True) if label]
    assert np.mean(is_correct) == pytest.approx(threshold["precision"])
    assert 0.3 < np.mean([bool(prediction) for prediction in predicted]) == pytest.approx(threshold["coverage"])
    assert threshold["coverage"] < np.mean([bool(prediction) for prediction in classifier.predict(table)])


def test_percentages_are_rejected(trained):
    classifier = Classifier.from_pretrained(trained("avg"))
    with pytest.raises(InputError, match="less than 1"):
        classifier.evaluate(TEST_TABLE, precision=95)
    with pytest.raises(InputError, match="between 0 and 1"):
        classifier.predict(TEST_TABLE, min_score=83)


@pytest.mark.parametrize("kind", ["avg", "cnn+multi"])
def test_report_shows_curve_warnings_and_unknown_labels(trained, kind):
    classifier = Classifier.from_pretrained(trained(kind))
    table = NOISY_TABLE.replace({"label": {"other": "<goood>"}})
    table = toy.multi_label(table) if kind.endswith("multi") else table
    page, warnings = report_html(classifier, table), collect_verdict_warnings(classifier.record)
    assert warnings and all(warning in page for warning in warnings)
    assert "Precision of the answers" in page
    assert "The model lacks &#39;&lt;goood&gt;&#39;" in page and "<goood>" not in page
    if threshold := classifier.evaluate(table, precision=0.8)["threshold"]:
        assert f"<b>{threshold['min_score']:g}</b>" in page


@pytest.mark.parametrize("kind", ["avg", "cnn+multi"])
@pytest.mark.parametrize("text_count", [8, 120])
def test_repeated_texts_count_once(trained, kind, text_count):
    classifier, distinct = Classifier.from_pretrained(trained(kind)), TEST_TABLE[:text_count]
    distinct = toy.multi_label(distinct) if kind.endswith("multi") else distinct
    expected, actual = (classifier.evaluate(pd.concat([distinct] * count), precision=0.8) for count in (1, 20))
    assert (actual["rows"], actual["distinct_texts"]) == (20 * text_count, text_count)
    for key in ("interval", "threshold", "label_intervals"):
        assert actual[key] == expected[key]
    assert actual["by_domain"]["kitchen"]["interval"] == expected["interval"]
    assert text_count > 8 or actual["threshold"] is None


def test_report_counts_repeated_texts_once(trained):
    classifier, table = Classifier.from_pretrained(trained("avg")), pd.concat([TEST_TABLE[:12]] * 20)
    low, high = classifier.evaluate(TEST_TABLE[:12])["interval"]
    page = report_html(classifier, table)
    assert f"<td>{low:.1%} to {high:.1%}</td>" in page and "240 (12 distinct)" in page
    assert page.count("too few rows to show it") == 4


def test_interval_includes_accuracy_with_uneven_repeats(trained):
    table = pd.concat([TEST_TABLE[:50], *[TEST_TABLE[50:51].assign(label="other")] * 200])
    result = Classifier.from_pretrained(trained("avg")).evaluate(table)
    assert result["interval"][0] <= result["accuracy"] <= 0.2 and result["interval"][1] > 0.8


def test_label_intervals_match_binomial_test(trained):
    classifier = Classifier.from_pretrained(trained("avg"))
    is_gold, is_predicted = NOISY_TABLE.label == "good", np.array(classifier.predict(NOISY_TABLE)) == "good"
    intervals, hit_count = classifier.evaluate(NOISY_TABLE)["label_intervals"], sum(is_gold & is_predicted)
    precision, recall, jaccard = (
        np.array(binomtest(hit_count, sum(trials)).proportion_ci())
        for trials in (is_predicted, is_gold, is_gold | is_predicted)
    )
    np.testing.assert_allclose(list(intervals["good"].values()), [precision, recall, 2 * jaccard / (1 + jaccard)])
    assert list(intervals["other"]) == ["recall", "f1"]


@pytest.mark.parametrize("dataset_format", [None, "numpy", "torch"])
def test_class_label_column_is_converted(trained, dataset_format):
    classifier = Classifier.from_pretrained(trained("avg"))
    dataset = Dataset.from_dict({"label": TEST_TABLE.label.eq("bad").astype(int)})
    labels = dataset.cast_column("label", ClassLabel(names=["good", "bad"])).with_format(dataset_format)["label"]
    assert classifier.evaluate(TEST_TABLE.text, labels)["accuracy"] == classifier.evaluate(TEST_TABLE)["accuracy"]


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, lambda ids: list(torch.tensor(ids))])
def test_integer_labels_must_be_label_names(trained, convert):
    classifier, labels = (
        Classifier.from_pretrained(trained("avg")),
        convert(TEST_TABLE.label.eq("good").astype(int).tolist()),
    )
    with pytest.raises(InputError, match=r"row 1: none of the labels '[01]', '[01]' is one of the model's: 'bad'"):
        classifier.evaluate(TEST_TABLE.text, labels)
    expected = classifier.evaluate(TEST_TABLE)["accuracy"]
    classifier.model.config.id2label = {0: "0", 1: "1"}
    assert classifier.evaluate(TEST_TABLE.text, labels)["accuracy"] == expected


def test_report_rejects_disjoint_labels(trained):
    with pytest.raises(InputError, match="none of the labels 'other'"):
        report_html(Classifier.from_pretrained(trained("avg")), TEST_TABLE[:5].assign(label="other"))
