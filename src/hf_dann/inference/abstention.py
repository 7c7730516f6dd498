"""Selective prediction: the precision-coverage curve, and selection of a score threshold."""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.stats import beta

from hf_dann.inference.decisions import round_scores
from hf_dann.metrics import COUNT_DECIMALS, compute_row_weights

# Each threshold is tested at 99% confidence to allow for multiple testing. The selected one then holds at about 95%.
SIGNIFICANCE_LEVEL = 0.01


class Threshold(TypedDict):
    """A score threshold, the fraction of rows with a prediction at or above it, and their precision."""

    min_score: float
    coverage: float
    precision: float


@dataclass(frozen=True)
class PrecisionCurve:
    """The `Threshold` fields and a lower confidence bound on precision for each distinct score, in descending order."""

    min_score: np.ndarray
    coverage: np.ndarray
    precision: np.ndarray
    lower_bound: np.ndarray

    def find_threshold(self, precision: float) -> Threshold | None:
        """Return the lowest threshold whose `lower_bound` reaches `precision`, or `None` if there is none."""
        passing_indices = np.flatnonzero(self.lower_bound >= precision)
        if not len(passing_indices):
            return None
        index = passing_indices[-1]
        return {
            "min_score": float(self.min_score[index]),
            "coverage": float(self.coverage[index]),
            "precision": float(self.precision[index]),
        }


def compute_precision_curve(
    probabilities: np.ndarray, decisions: np.ndarray, gold: np.ndarray, text_ids: np.ndarray | None = None
) -> PrecisionCurve:
    """Compute the precision-coverage curve of labeled rows.

    Args:
        probabilities: Shape `(row_count, num_labels)`.
        decisions: Class ids of shape `(row_count,)`, or a multi-hot matrix in which each 1 counts as a prediction.
        gold: The true labels, in the same form as `decisions`.
        text_ids: Rows with the same id count as one text. By default all rows are distinct.
    """
    row_weights = np.ones(len(gold)) if text_ids is None else compute_row_weights(text_ids)
    if decisions.ndim == 2:
        row_indices, label_ids = np.nonzero(decisions)
        is_correct = gold[row_indices, label_ids] == 1
    else:
        row_indices = np.flatnonzero(decisions >= 0)
        label_ids = decisions[row_indices]
        is_correct = gold[row_indices] == label_ids
    scores = round_scores(probabilities[row_indices, label_ids])
    order = np.argsort(-scores, kind="stable")
    scores, row_indices, is_correct = scores[order], row_indices[order], is_correct[order]
    is_first_prediction = np.bincount(np.unique(row_indices, return_index=True)[1], minlength=len(row_indices))

    # A threshold cannot separate tied scores, so the cumulative sums are read at the last index of each score.
    last_indices = np.flatnonzero(np.diff(scores, append=-1.0))
    correct_counts, prediction_counts, covered_text_counts = (
        np.cumsum(row_weights[row_indices] * mask)[last_indices].round(COUNT_DECIMALS)
        for mask in (is_correct, 1, is_first_prediction)
    )
    # Clopper-Pearson bound.
    lower_bound = np.where(
        correct_counts > 0, beta.ppf(SIGNIFICANCE_LEVEL, correct_counts, prediction_counts - correct_counts + 1), 0.0
    )
    return PrecisionCurve(
        scores[last_indices],
        covered_text_counts / row_weights.sum().round(),
        correct_counts / prediction_counts,
        lower_bound,
    )


def compute_min_sample_size(precision: float) -> int:
    """Return the number of error-free predictions for which the lower confidence bound reaches `precision`."""
    return math.ceil(math.log(SIGNIFICANCE_LEVEL) / math.log(precision))
