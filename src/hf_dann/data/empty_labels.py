"""Detection of unannotated target rows that were exported as empty label lists."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset

from hf_dann.data.label_cells import EMPTY_LABELS_ADVICE
from hf_dann.data.labels import get_label_column, is_multi_label
from hf_dann.data.provenance import get_table_name
from hf_dann.errors import InputError

# A target is rejected if its excess of empty lists implies this fraction of unannotated rows, at this z-score.
MAX_UNANNOTATED_FRACTION = 0.25
MAX_Z_SCORE = 3.0


def _count_labels_per_row(table: Dataset) -> np.ndarray:
    """Return the label count of each row, with -1 for an unlabelled row."""
    labels = get_label_column(table)
    counts = pc.list_value_length(labels) if is_multi_label(table) else pc.if_else(labels.is_valid(), 1, -1)
    return np.asarray(counts.fill_null(-1))


def check_empty_labels(sources: Sequence[Dataset], targets: Sequence[Dataset], empty_labels: str | None) -> None:
    """Reject a target whose empty label lists probably mark unannotated rows.

    Args:
        sources: The loaded source tables.
        targets: The loaded target tables.
        empty_labels: The argument of `load_table`. If it is set, the meaning is known and nothing is checked.

    Raises:
        InputError: A target has only empty lists, or the sources have none or far fewer.
    """
    if empty_labels or not sources:
        return
    source_counts = np.concatenate([_count_labels_per_row(table) for table in sources])
    source_empty_count, source_labelled_count = int((source_counts == 0).sum()), int((source_counts >= 0).sum())
    expected_fraction = source_empty_count / max(source_labelled_count, 1)
    for table in filter(is_multi_label, targets):
        counts = _count_labels_per_row(table)
        empty_count, labelled_count = int((counts == 0).sum()), int((counts >= 0).sum())
        if not empty_count:
            continue
        excess = empty_count / labelled_count - expected_fraction
        standard_error = math.sqrt(expected_fraction * (1 - expected_fraction) / labelled_count)
        is_excessive = excess > max(MAX_UNANNOTATED_FRACTION * (1 - expected_fraction), MAX_Z_SCORE * standard_error)
        # A table with null labels already distinguishes unlabelled rows from empty lists.
        is_ambiguous = labelled_count == len(table) and (not source_empty_count or empty_count == labelled_count)
        if is_excessive or is_ambiguous:
            target_advice = " To keep the source's as they are, pass --empty-labels unlabelled-in-target."
            raise InputError(
                f"{get_table_name(table)}, row {np.argmax(counts == 0) + 1}: "
                f"{empty_count:,} of {labelled_count:,} rows have an empty list of labels, "
                f"against {source_empty_count:,} of {source_labelled_count:,} in the source. "
                f"{EMPTY_LABELS_ADVICE}{target_advice if source_empty_count else ''}"
            )
