"""Decoding of a model's decisions, which are class ids (-1 for no label) or multi-hot rows, to labels and scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dann.errors import InputError

SCORE_DECIMALS = 6


def round_scores(probabilities: np.ndarray) -> np.ndarray:
    """Round `probabilities` as they are printed. Thresholds use these values, so a printed score passes itself."""
    return probabilities.astype(np.float64).round(SCORE_DECIMALS)


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for a sequence of texts.

    Attributes:
        labels: The label names, in column order.
        probabilities: Shape `(text_count, num_labels)`.
        decisions: Class ids of shape `(text_count,)` with -1 for no label, or a multi-hot mask for multi-label.
        is_empty: A mask of the texts without a known token, whose probabilities are meaningless.
    """

    labels: list[str]
    probabilities: np.ndarray
    decisions: np.ndarray
    is_empty: np.ndarray

    @property
    def multi_label(self) -> bool:
        """Whether each text has a list of labels."""
        return self.decisions.ndim == 2

    def get_labels(self, min_score: float = 0.0) -> list[Any]:
        """Return each text's label or `None`, or its list of labels, omitting those with a score below `min_score`."""
        if not min_score:
            return decode_labels(self.decisions, self.labels)
        meets_min_score = round_scores(self.probabilities) >= min_score
        return decode_labels(
            self.decisions & meets_min_score
            if self.multi_label
            else np.where(meets_min_score.any(1), self.decisions, -1),
            self.labels,
        )

    def get_label_lists(self, min_score: float, top_k: int | None) -> tuple[pa.Array, pa.Array]:
        """Return list arrays of labels and scores: the `top_k` most probable per text, or else the predicted ones."""
        scores = round_scores(self.probabilities)
        if top_k is None:
            label_ids, is_selected = np.broadcast_to(np.arange(len(self.labels)), scores.shape), self.decisions
        else:
            label_ids = np.argsort(-self.probabilities, 1, kind="stable")[:, :top_k]
            scores = np.take_along_axis(scores, label_ids, 1)
            # A label that the text's language lacks has a probability of exactly 0.
            is_selected = (np.take_along_axis(self.probabilities, label_ids, 1) > 0) & ~self.is_empty[:, None]
        is_selected = is_selected & (scores >= min_score)
        offsets = np.concatenate([[0], is_selected.sum(1).cumsum()]).astype(np.int32)
        labels = pa.array(self.labels, pa.string()).take(label_ids[is_selected])
        return pa.ListArray.from_arrays(offsets, labels), pa.ListArray.from_arrays(offsets, scores[is_selected])

    def to_table(self, min_score: float, top_k: int | None) -> pa.Table:
        """Return the table that `Classifier.predict_batches` yields."""
        columns = {}
        if not self.multi_label:
            columns["label"] = pa.array(self.get_labels(min_score), pa.string())
            columns["score"] = pa.array(round_scores(self.probabilities.max(1)), mask=self.is_empty)
        if self.multi_label or top_k is not None:
            columns["labels"], columns["scores"] = self.get_label_lists(min_score, top_k)
        return pa.table(columns)


def check_options(min_score: float, top_k: int | None) -> None:
    """Raise `InputError` if `min_score` or `top_k` is out of range."""
    if not 0 <= min_score <= 1:
        raise InputError(f"The minimum score is {min_score:g}; expected a probability between 0 and 1, such as 0.8.")
    if top_k is not None and top_k < 1:
        raise InputError(f"top_k is {top_k}; expected at least 1.")


def decode_labels(decisions: np.ndarray, labels: list[str]) -> list[Any]:
    """Convert each row of `decisions` to its label or `None`, or to its list of labels."""
    names = np.array([*labels, None], dtype=object)
    if decisions.ndim == 1:
        return names[decisions].tolist()  # id -1 indexes the trailing None
    return [names[:-1][label_mask].tolist() for label_mask in decisions]
