"""Normalization of the categorical columns: label, domain and language."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel

from hf_dann.data.cells import format_cell_text
from hf_dann.data.columns import format_list
from hf_dann.errors import InputError

logger = logging.getLogger(__name__)

_INTEGRAL_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def normalize_category(value: Any) -> str | None:
    """Return the canonical form of a cell: NFC, with collapsed whitespace and no trailing ".0". None if it is empty."""
    name = unicodedata.normalize("NFC", " ".join((format_cell_text(value) or "").split()))
    integer_match = _INTEGRAL_DECIMAL.fullmatch(name)
    return integer_match[1] if integer_match else name or None


def get_spelling_key(name: str) -> str:
    """Return a comparison key for `name` that ignores case and character width."""
    return unicodedata.normalize("NFKC", name).casefold()


def get_class_names(feature: Any) -> list[str]:
    """Return the names of a `ClassLabel` or of a list of `ClassLabel`, or an empty list for other features."""
    feature = getattr(feature, "feature", feature)
    if not isinstance(feature, ClassLabel):
        return []
    return [normalize_category(name) or "" for name in feature.names]


def clean_categories(
    column: pa.Array, class_names: Sequence[str], location: str, row_indices: np.ndarray | None = None
) -> pa.Array:
    """Return a string column of normalized categories, with null for an empty cell.

    Args:
        column: The category names, or class ids if `class_names` is not empty.
        class_names: The names of the column's `ClassLabel`, if it has one.
        location: The file and column, for error messages.
        row_indices: The row index of each cell, if `column` is a flattened list column.

    Raises:
        InputError: The column is nested, or a class id is out of range.
    """
    if pa.types.is_nested(column.type):
        raise InputError(f"{location} must contain a name or a number in each cell, got {column.type}.")
    encoded = (column.cast(pa.string()) if pa.types.is_null(column.type) else column).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if not class_names:
        names = [normalize_category(value) for value in values]
        return pa.array(_merge_case_variants(names, encoded.indices, location), pa.string()).take(encoded.indices)
    for value in values:
        if not -1 <= value < len(class_names):
            cell_index = pc.index(column, value).as_py()
            raise InputError(
                f"{location}, row {(cell_index if row_indices is None else row_indices[cell_index]) + 1}: "
                f"class id {value} is out of range "
                f"for its {len(class_names)} classes ({format_list(class_names)}). Use -1 for an unlabelled row."
            )
    return pa.array([None if value == -1 else class_names[value] for value in values], pa.string()).take(
        encoded.indices
    )


def _merge_case_variants(names: list[str | None], indices: pa.Array, location: str) -> list[str | None]:
    """Map names that differ only in case to their most frequent spelling, and log a warning."""
    unique_names = {name for name in names if name}
    if len({get_spelling_key(name) for name in unique_names}) == len(unique_names):
        return names
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(indices.drop_null().to_numpy()), strict=True):
        if name:
            counts[name] += int(count)
    spellings = {get_spelling_key(name): name for name, _ in reversed(counts.most_common())}
    variants = [name for name in counts if spellings[get_spelling_key(name)] != name]
    canonical_names = [spellings[get_spelling_key(name)] for name in variants]
    logger.warning(
        "%s: reading %s as %s, as only the case differs.", location, format_list(variants), format_list(canonical_names)
    )
    return [name and spellings[get_spelling_key(name)] for name in names]
