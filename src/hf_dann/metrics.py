"""Classification metrics and confidence intervals. Labels are class ids, or multi-hot rows for multi-label data."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from scipy.stats import beta
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score, precision_recall_fscore_support

MIN_SCORED_TEXTS = 10  # below this count, the 95% interval of even a perfect score includes 67%
TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
COUNT_DECIMALS = 6  # sums of row weights are rounded to this precision, so that integer counts are exact


class Scores(TypedDict):
    """Scores as fractions. `majority` is the accuracy of the majority-class baseline."""

    accuracy: float
    macro_f1: float
    micro_f1: float
    majority: float
    rows: int


class IntervalScores(Scores):
    """`Scores` with the accuracy's 95% interval, and the number of distinct texts that it is computed from."""

    interval: list[float]
    distinct_texts: int


class LabelScores(TypedDict):
    """The scores of one label as fractions. `rows` is the label's support."""

    precision: float
    recall: float
    f1: float
    rows: int


def add_padding_column(labels: np.ndarray) -> np.ndarray:
    """Append a zero column to multi-hot `labels`, so that scikit-learn does not treat one label as a binary task."""
    return np.pad(labels.astype(np.int8), ((0, 0), (0, 1)))


def compute_metrics(gold: np.ndarray, predicted: np.ndarray) -> Scores:
    """Compute accuracy, F1 and, as `majority`, the accuracy of the most frequent label or label set.

    Macro-F1 averages over the labels that occur in `gold` or `predicted`. Multi-label accuracy is subset accuracy.
    A prediction of -1 is an abstention and counts as an error.
    """
    majority = np.unique(gold, axis=0, return_counts=True)[1].max() / len(gold)
    labels = None
    if gold.ndim == 2:
        gold, predicted = add_padding_column(gold), add_padding_column(predicted)
        labels = np.flatnonzero(gold.any(0) | predicted.any(0)).tolist() or [0]
    elif (predicted < 0).any():
        labels = np.setdiff1d(np.union1d(gold, predicted), [-1]).tolist()
    return {
        "accuracy": float(accuracy_score(gold, predicted)),
        "macro_f1": float(f1_score(gold, predicted, labels=labels, average="macro", zero_division=0)),
        "micro_f1": float(f1_score(gold, predicted, labels=labels, average="micro", zero_division=0)),
        "majority": float(majority),
        "rows": len(gold),
    }


def is_informative(text_count: float) -> bool:
    """Return whether a score on `text_count` distinct texts may be printed or decide a warning."""
    return text_count >= MIN_SCORED_TEXTS


def count_scored_texts(result: Mapping[str, Any]) -> int:
    """Return the sample size of `Scores` or `IntervalScores`. A `run.json` stores only `rows`."""
    return result.get("distinct_texts", result["rows"])


def compute_interval(success_count: float, trial_count: float) -> list[float]:
    """Return the exact (Clopper-Pearson) 95% interval of a proportion. The counts may be fractional."""
    failure_count = trial_count - success_count
    low = beta.ppf(TAIL_PROBABILITY, success_count, failure_count + 1) if success_count > 0 else 0.0
    high = beta.isf(TAIL_PROBABILITY, success_count + 1, failure_count) if failure_count > 0 else 1.0
    return [float(low), float(high)]


def get_accuracy_interval(result: Mapping[str, Any]) -> list[float]:
    """Return the 95% `interval` of a result, computed from its `accuracy` and `rows` if it stores none."""
    return result.get("interval") or compute_interval(round(result["accuracy"] * result["rows"]), result["rows"])


def compute_row_weights(text_ids: np.ndarray) -> np.ndarray:
    """Return a weight for each row, such that the weights of the rows with one text id sum to 1."""
    _, inverse, counts = np.unique(text_ids, return_inverse=True, return_counts=True)
    return 1 / counts[inverse]


def estimate_proportion(successes: np.ndarray, row_weights: np.ndarray) -> tuple[list[float], float]:
    """Return the 95% interval of the mean of the boolean `successes`, and the number of distinct texts.

    Copies of a text are not independent trials, so the interval is that of the distinct texts. It is extended to
    include the mean over all rows, which uneven numbers of copies can move outside it.
    """
    text_count = round(float(row_weights.sum()), COUNT_DECIMALS)
    low, high = compute_interval(round(float(row_weights[successes].sum()), COUNT_DECIMALS), text_count)
    mean = float(successes.sum() / max(1, len(successes)))
    return [min(low, mean), max(high, mean)], text_count


def compute_interval_scores(gold: np.ndarray, predicted: np.ndarray, text_ids: np.ndarray) -> IntervalScores:
    """Return the `Scores` of all rows and the accuracy's interval. Rows with equal `text_ids` are duplicates."""
    correct = (gold == predicted).reshape(len(gold), -1).all(1)
    interval, text_count = estimate_proportion(correct, compute_row_weights(text_ids))
    return {**compute_metrics(gold, predicted), "interval": interval, "distinct_texts": round(text_count)}


def compute_label_intervals(
    gold: np.ndarray, predicted: np.ndarray, text_ids: np.ndarray, names: list[str]
) -> dict[str, dict[str, list[float]]]:
    """Return, for each label of `compute_scores_by_label`, the 95% intervals of its `precision`, `recall` and `f1`.

    A score that is not informative has no entry.
    """
    row_weights, intervals = compute_row_weights(text_ids), {}
    for index, name in enumerate(names):
        in_gold, in_predicted = (
            labels[:, index] > 0 if labels.ndim == 2 else labels == index for labels in (gold, predicted)
        )
        in_either, in_both = in_gold | in_predicted, in_gold & in_predicted
        if not in_either.any():
            continue
        label_intervals = {}
        for metric, trials in (("precision", in_predicted), ("recall", in_gold), ("f1", in_either)):
            interval, text_count = estimate_proportion(in_both[trials], row_weights[trials])
            if is_informative(text_count):
                # F1 is 2J / (1 + J), where the Jaccard index J is the proportion that was estimated.
                label_intervals[metric] = (
                    [2 * bound / (1 + bound) for bound in interval] if metric == "f1" else interval
                )
        intervals[name] = label_intervals
    return intervals


def compute_kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Compute Cohen's kappa (1 for equal labels, 0 for chance agreement), over all cells for multi-label data."""
    if np.array_equal(first, second):  # kappa is undefined in scikit-learn if both are the same constant
        return 1.0
    return float(cohen_kappa_score(first.ravel(), second.ravel()))


def compute_scores_by_group(gold: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> dict[str, Scores]:
    """Compute the `Scores` of each group. Rows whose group name is empty are skipped."""
    return {
        str(name): compute_metrics(gold[groups == name], predicted[groups == name])
        for name in np.unique(groups)
        if name
    }


def compute_scores_by_label(gold: np.ndarray, predicted: np.ndarray, names: list[str]) -> dict[str, LabelScores]:
    """Compute the scores of each label that occurs in `gold` or `predicted`, keyed by label name."""
    if gold.ndim == 2:
        label_ids = np.flatnonzero(gold.any(0) | predicted.any(0))
        gold, predicted = add_padding_column(gold), add_padding_column(predicted)
    else:
        label_ids = np.setdiff1d(np.union1d(gold, predicted), [-1])
    if not len(label_ids):
        return {}
    label_scores = precision_recall_fscore_support(gold, predicted, labels=label_ids, average=None, zero_division=0)
    return {
        names[label]: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(row_count)}
        for label, precision, recall, f1, row_count in zip(label_ids, *label_scores, strict=True)
    }
