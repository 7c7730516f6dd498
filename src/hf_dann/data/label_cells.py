"""Parsing of the label column into class names or lists of class names."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dann.data.categories import clean_categories
from hf_dann.data.cells import LIST_SEPARATOR, build_text_list_column, is_list_type
from hf_dann.data.label_patterns import EMPTY_LIST, LITERAL_ADVICE, is_number, is_serialized_value
from hf_dann.errors import InputError

EmptyLabels = Literal["none", "unlabelled", "unlabelled-in-target"]
EMPTY_LABELS_ADVICE = (
    "Pass --empty-labels unlabelled if these rows were not annotated, or --empty-labels none if no label applies to "
    "them (empty_labels= in Python)."
)


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `load_table` that control how the label column is parsed."""

    multi_label: bool = False
    partly_labelled: bool = False
    texts_only: bool = False
    empty_labels: EmptyLabels | None = None
    separator: str | None = None
    literal: bool = False

    def __post_init__(self) -> None:
        if self.empty_labels not in (None, *get_args(EmptyLabels)):
            raise InputError(f"empty_labels must be one of {get_args(EmptyLabels)}, got {self.empty_labels!r}.")

    @property
    def splits_cells(self) -> bool:
        """Whether a text cell is parsed as a list of labels."""
        return self.multi_label or bool(self.separator)

    @property
    def empty_is_unlabelled(self) -> bool:
        """Whether an empty list marks an unlabelled row."""
        in_target = self.empty_labels == "unlabelled-in-target" and self.partly_labelled
        return in_target or self.empty_labels == "unlabelled"


def clean_labels(column: pa.Array, class_names: Sequence[str], options: LabelOptions, location: str) -> pa.Array:
    """Return a column of strings or of string lists, with null for an unlabelled row.

    Args:
        column: The label cells as they were read.
        class_names: The names of the column's `ClassLabel`, if it has one.
        options: The parsing options.
        location: The file and column, for error messages.

    Raises:
        InputError: A label is a vector or an object, or the separator is ambiguous.
    """
    column = _unwrap_choices(column)
    if not is_list_type(column.type):
        if options.splits_cells:
            is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            cells = column.cast(pa.string()) if is_text else clean_categories(column, class_names, location)
            return _clean_lists(_split_cells(cells, options, location), [], options, location)
        labels = clean_categories(column, class_names, location)
        if not (class_names or options.literal):
            _reject_serialized_values(labels, np.arange(len(labels)), location)
        return pc.if_else(pc.equal(labels, EMPTY_LIST), None, labels) if options.empty_is_unlabelled else labels
    return _clean_lists(column, class_names, options, location)


def _unwrap_choices(column: pa.Array) -> pa.Array:
    """Convert a column with Label Studio's `{"choices": [...]}` cells, as objects or as JSON text, to lists."""
    if pa.types.is_struct(column.type) and [field.name for field in column.type] == ["choices"]:
        return pc.struct_field(column, "choices")
    if column.type != pa.string() or not pc.any(pc.starts_with(column, '{"choices"')).as_py():
        return column

    def parse_cell(cell: str) -> object:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return json.loads(cell)["choices"]
        return cell.strip() or None

    encoded = column.dictionary_encode()
    return build_text_list_column(map(parse_cell, encoded.dictionary.to_pylist())).take(encoded.indices)


def _reject_serialized_values(labels: pa.Array, row_indices: np.ndarray, location: str) -> None:
    for label in labels.drop_null().unique().to_pylist():
        if is_serialized_value(label):
            raise InputError(
                f"{location}, row {row_indices[pc.index(labels, label).as_py()] + 1}: {label!r:.60} looks like "
                "a vector, an object or a list written out as text. Give the names of the labels that apply, "
                f"separated by {LIST_SEPARATOR!r}, and pass --multi-label. {LITERAL_ADVICE}"
            )


def _split_cells(cells: pa.Array, options: LabelOptions, location: str) -> pa.Array:
    """Split text cells into lists. An empty list means that no label applies, and null that the row is unlabelled."""
    cells = pc.utf8_trim_whitespace(cells)
    is_blank, is_empty_list = pc.equal(cells, ""), pc.equal(cells, EMPTY_LIST)
    if options.partly_labelled or pc.any(is_empty_list).as_py() or pc.all(is_blank).as_py():
        cells = pc.if_else(is_blank, None, cells)
    cells = pc.if_else(is_empty_list, "", cells)
    if not options.literal:
        # A bracketed list must be detected before the separator splits it.
        bracketed = pc.if_else(pc.match_substring_regex(cells, r"^[\w.]*[\[({]"), cells, None)
        _reject_serialized_values(bracketed, np.arange(len(cells)), location)
    if options.separator in (None, "", LIST_SEPARATOR):
        if not options.literal:
            _reject_other_separators(cells, location)
        return pc.split_pattern(cells, LIST_SEPARATOR)
    # A "#" or "+" that no label follows is part of a name, as in "C#" and "C##Java".
    separator = re.escape(options.separator or "")
    pattern = re.compile(f"{separator}(?!{separator}|$)" if options.separator in ("#", "+") else separator)
    encoded = cells.dictionary_encode()
    return build_text_list_column(map(pattern.split, encoded.dictionary.to_pylist())).take(encoded.indices)


def _reject_other_separators(cells: pa.Array, location: str) -> None:
    """Reject commas and semicolons in a column that never uses the default separator."""
    if pc.any(pc.match_substring(cells, LIST_SEPARATOR)).as_py():
        return
    index = pc.index(pc.match_substring_regex(cells, "[,;]"), True).as_py()
    if index >= 0:
        raise InputError(
            f"{location}, row {index + 1}: {cells[index].as_py()!r:.60} seems to separate labels by a comma or "
            f"semicolon. Name the separator with --label-separator. {LITERAL_ADVICE}"
        )


def _clean_lists(column: pa.Array, class_names: Sequence[str], options: LabelOptions, location: str) -> pa.Array:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    row_indices = np.repeat(np.arange(len(column)), lengths)
    names = clean_categories(column.flatten(), class_names, location, row_indices)
    row_indices, names = row_indices[names.is_valid().to_numpy(zero_copy_only=False)], names.drop_null()
    counts = np.bincount(row_indices, minlength=len(column))
    if not (class_names or options.literal):
        if _is_score_matrix(names, counts):
            raise InputError(
                f"{location}, row {row_indices[0] + 1}: the cell looks like a vector, with a score or a 0 or 1 for "
                f"every class. List the names of the labels that apply instead. {LITERAL_ADVICE}"
            )
        _reject_serialized_values(names, row_indices, location)
    is_unlabelled = column.is_null().to_numpy(zero_copy_only=False)
    if options.empty_is_unlabelled:
        is_unlabelled = counts == 0
    elif class_names:
        is_unlabelled = is_unlabelled | ((lengths > 0) & (counts == 0))
    offsets = pa.array(np.concatenate([[0], counts.cumsum()]), pa.int32())
    return pa.ListArray.from_arrays(offsets, names, mask=pa.array(is_unlabelled))


def _is_score_matrix(names: pa.Array, counts: np.ndarray) -> bool:
    """Return whether the lists are numeric vectors of one width, as opposed to sets of class ids."""
    widths, encoded = np.unique(counts[counts > 0]), names.dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if len(widths) != 1 or widths[0] < 2 or not all(map(is_number, values)):
        return False
    has_duplicates = (np.diff(np.sort(encoded.indices.to_numpy().reshape(-1, widths[0]))) == 0).any()
    return bool(has_duplicates) or set(values) <= {"0", "1"} or not all(map(str.isdigit, values))
