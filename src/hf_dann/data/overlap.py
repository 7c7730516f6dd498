"""Hash-based detection of overlap between evaluation and training data, without storing the texts."""

import numpy as np
from datasets import Dataset
from xxhash import xxh3_64_intdigest

from hf_dann.data.cells import BATCH_ROWS, FORMULA


def _hash_text(text: str) -> int:
    # Strip the apostrophe that `escape_formula` adds, so that a CSV round trip preserves the hash.
    if text.startswith("'") and FORMULA.match(text, 1):
        text = text[1:]
    return xxh3_64_intdigest(b" ".join(text.encode().split()))


EMPTY_HASH = _hash_text("")


def compute_text_hashes(table: Dataset) -> np.ndarray:
    """Hash each row's text, after collapsing spaces and newlines.

    Args:
        table: A table from `load_table`.

    Returns:
        uint64 hashes of shape `(row_count,)`, which are stable across runs and machines.
    """
    batches = table.select_columns("text").with_format("arrow").iter(BATCH_ROWS)
    texts = (text for batch in batches for text in batch.column(0).to_pylist())
    return np.fromiter(map(_hash_text, texts), np.uint64, len(table))


def count_overlap(table: Dataset, hashes: np.ndarray) -> int:
    """Count the rows whose text hash is in `hashes`.

    Args:
        table: A table from `load_table`.
        hashes: The result of `compute_text_hashes` for the reference data.

    Returns:
        The number of matching rows, excluding empty texts.
    """
    table_hashes = compute_text_hashes(table)
    return int(np.isin(table_hashes[table_hashes != EMPTY_HASH], hashes).sum())
