"""Selection of the report's example texts: the most confident errors and representative predictions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hf_dann.analysis.report.data import ReportData

MAX_EXAMPLES = 8
MAX_CANDIDATES = 2000
PREFERRED_MAX_LENGTH = 400


def select_distinct_rows(report_data: ReportData, ranked_indices: Iterable[int]) -> np.ndarray:
    """Return the first `MAX_EXAMPLES` of `ranked_indices` that have distinct texts."""
    index_by_text: dict[str, int] = {}
    for index in ranked_indices:
        index_by_text.setdefault(report_data.texts[int(index)].as_py(), index)
        if len(index_by_text) == MAX_EXAMPLES:
            break
    return np.array(list(index_by_text.values()), dtype=int)


def select_error_rows(report_data: ReportData) -> np.ndarray:
    """Return the indices of errors by descending confidence. A multi-label row is ranked by its largest label error."""
    error_indices = np.flatnonzero(report_data.has_label & ~report_data.is_correct)
    confidence = report_data.confidence[error_indices]
    if report_data.multi_label:
        gold = report_data.gold[error_indices]
        confidence = (
            np.abs(report_data.probabilities[error_indices] - gold) * (gold != report_data.predicted[error_indices])
        ).max(1)
    return select_distinct_rows(report_data, error_indices[np.argsort(-confidence, kind="stable")])


def select_example_rows(report_data: ReportData) -> np.ndarray:
    """Return the indices of confident predictions, round-robin over groups and classes.

    Known errors are excluded, and texts of at most `PREFERRED_MAX_LENGTH` characters are preferred.
    """
    lengths = pc.utf8_length(report_data.texts).to_numpy()
    sort_keys: list[tuple[int, int, int, int]] = []
    for group_index, indices in enumerate(report_data.groups.values()):
        indices = indices[
            (report_data.is_correct[indices] | ~report_data.has_label[indices]) & ~report_data.is_empty[indices]
        ]
        indices = indices[
            np.lexsort((-report_data.confidence[indices], lengths[indices] > PREFERRED_MAX_LENGTH))[:MAX_CANDIDATES]
        ]
        class_counts: Counter[str] = Counter()
        for index, name in zip(indices, report_data.get_class_names(indices, use_gold=False), strict=True):
            class_counts[name] += 1
            sort_keys.append((class_counts[name], len(class_counts), group_index, index))
    return select_distinct_rows(report_data, (index for *_, index in sorted(sort_keys)))


def explain_rows(report_data: ReportData, indices: np.ndarray) -> list[dict[str, Any]]:
    """Return the explanation and group of each row at `indices`, and its gold label if the prediction is an error."""
    explanations = report_data.classifier.explain(*report_data.get_inputs(indices))
    examples = []
    for index, explanation in zip(indices, explanations, strict=True):
        is_error = report_data.has_label[index] and not report_data.is_correct[index]
        gold = report_data.get_label_names(report_data.gold[[index]])[0] if is_error else None
        examples.append({"explanation": explanation, "group": report_data.group_names[index], "gold": gold})
    return examples
