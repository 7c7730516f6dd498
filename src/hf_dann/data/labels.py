"""Collection, validation and integer encoding of the labels of loaded tables."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_dann.data.categories import get_spelling_key
from hf_dann.data.cells import LIST_SEPARATOR, is_list_type
from hf_dann.data.columns import format_list
from hf_dann.data.label_patterns import (
    EMPTY_LIST,
    LITERAL_ADVICE,
    find_combinations,
    is_placeholder,
    is_rare_placeholder,
)
from hf_dann.data.provenance import Provenance, get_table_name
from hf_dann.errors import InputError

MAX_CLASSES = 5000
UNLABELLED = -100

# Labels are treated as ids if the class count reaches this minimum and exceeds this fraction of the labelled rows.
_MIN_ID_COUNT = 20
_ID_FRACTION = 0.8


def is_multi_label(table: Dataset) -> bool:
    """Return whether a table is multi-label.

    Args:
        table: A table from `load_table`.

    Returns:
        True if it has a `label` column of lists.
    """
    return "label" in table.column_names and is_list_type(table.data.column("label").type)


def get_label_column(table: Dataset) -> pa.Array:
    """Return the labels of a loaded table, or nulls if it has none."""
    if "label" not in table.column_names:
        return pa.nulls(len(table), pa.string())
    return table.select_columns("label").with_format("arrow")[:].column(0).combine_chunks()


def _flatten_labels(table: Dataset) -> tuple[pa.Array, np.ndarray]:
    """Return the flattened labels of all rows, and the row index of each."""
    labels = get_label_column(table)
    if is_multi_label(table):
        return labels.flatten(), pc.list_parent_indices(labels).to_numpy()
    return labels, np.arange(len(labels))


def count_rows_by_label(table: Dataset) -> Counter[str]:
    """Return the row count of each label in a loaded table."""
    counts = _flatten_labels(table)[0].drop_null().value_counts()
    return Counter(dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True)))


def find_first_row(table: Dataset, label: str) -> int:
    """Return the 1-based number of the first row that has `label`."""
    values, row_indices = _flatten_labels(table)
    return int(row_indices[pc.index(values, label).as_py()]) + 1


def collect_label_names(tables: Sequence[Dataset]) -> list[str]:
    """Collect and validate the class names of tables.

    Args:
        tables: Tables from `load_table`.

    Returns:
        The names of any `ClassLabel` in its order, followed by the other names in sorted order.

    Raises:
        InputError: The tables mix single-label and multi-label data, or the labels exceed `MAX_CLASSES`, look like ids,
            combinations or placeholders, or differ only in case.
    """
    label_sources: dict[str, str] = {}
    ordered_names: list[str] = []
    source_by_multi_label: dict[bool, str] = {}
    labelled_count = 0
    for table in tables:
        labels, provenance, multi_label = (
            get_label_column(table).drop_null(),
            Provenance.from_table(table),
            is_multi_label(table),
        )
        if len(labels) == 0:
            continue
        source_by_multi_label[multi_label] = provenance.name
        labelled_count += len(labels)
        names = (labels.flatten() if multi_label else labels).unique().to_pylist()
        # The recorded class order is stale if the labels were remapped after loading.
        if set(names) <= set(provenance.classes):
            names = provenance.classes
            ordered_names += names
        label_sources = dict.fromkeys(names, provenance.name) | label_sources
    if len(source_by_multi_label) > 1:
        raise InputError(
            f"{source_by_multi_label[True]} has a list of labels in each row, "
            f"but {source_by_multi_label[False]} has one label. "
            "Pass --multi-label to read both as lists."
        )
    check_label_count(label_sources, labelled_count, all(map(allows_unique_labels, tables)))
    _check_spelling(label_sources)
    check_class_names(tables)
    return list(dict.fromkeys([*ordered_names, *sorted(label_sources)]))


def allows_unique_labels(table: Dataset) -> bool:
    """Return whether each row may have its own class, because labels are lists or the user named their column."""
    provenance = Provenance.from_table(table)
    return is_multi_label(table) or "label" in provenance.chosen or provenance.literal_labels


def check_label_count(label_sources: dict[str, str], labelled_count: int, allow_unique: bool) -> None:
    """Reject labels that exceed `MAX_CLASSES` or look like ids. `label_sources` maps each label to its table name."""
    class_count = len(label_sources)
    is_id_like = not allow_unique and class_count >= _MIN_ID_COUNT and class_count > _ID_FRACTION * labelled_count
    is_within_limit = class_count <= MAX_CLASSES
    if is_id_like or not is_within_limit:
        cause = "nearly every row has its own" if is_within_limit else f"the limit is {MAX_CLASSES:,} classes"
        raise InputError(
            f"{', '.join(dict.fromkeys(label_sources.values()))}: "
            f"{class_count:,} different labels in {labelled_count:,} rows "
            f"({format_list(label_sources, 3)}); {cause}. The column may hold ids, texts or measurements: "
            f"name the one that holds the classes with --label-column{', even if it is this one' * is_within_limit}."
        )


def _check_spelling(label_sources: dict[str, str]) -> None:
    spellings: dict[str, str] = {}
    for name, source_name in label_sources.items():
        other_name = spellings.setdefault(get_spelling_key(name), name)
        if other_name != name:
            raise InputError(
                f"The labels {name!r} in {source_name} and {other_name!r} in {label_sources[other_name]} "
                "differ only in case. "
                "Use one spelling, or rename one if they are two classes."
            )


def check_class_names(tables: Sequence[Dataset], known_labels: Collection[str] = ()) -> None:
    """Reject labels that are combinations of other labels, or placeholders.

    Args:
        tables: Loaded tables. Those with a `ClassLabel` or with `literal_labels` are exempt.
        known_labels: The accepted classes. If there are any, every other placeholder is rejected, even if frequent.

    Raises:
        InputError: A label is not a class name.
    """
    table_counts = list(map(count_rows_by_label, tables))
    counts = sum(table_counts, Counter[str]())
    if len(counts) > MAX_CLASSES:  # `check_label_count` reports this case
        return
    separators = find_combinations({*known_labels, *counts})
    for table, label_counts in zip(tables, table_counts, strict=True):
        provenance = Provenance.from_table(table)
        accepted = {*known_labels, *provenance.classes, *(label_counts if provenance.literal_labels else ())}
        for label in [label for label in label_counts if label not in accepted]:
            if separator := separators.get(label):
                option = (
                    "--multi-label" if separator == LIST_SEPARATOR else f"--label-separator {shlex.quote(separator)}"
                )
                cause = f"{label!r:.60} looks like several labels in one cell. To split it, pass {option}."
            elif not known_labels and label != (stem := label.rstrip(".,;")) and stem in counts:
                cause = f"{label!r:.60} differs from {stem!r:.60} only in its final punctuation."
            elif label == EMPTY_LIST:
                cause = f"{label!r} is an empty list. Pass --multi-label, or --empty-labels unlabelled."
            elif is_placeholder(label) if known_labels else is_rare_placeholder(label, counts):
                cause = (
                    f"the {'unknown' if known_labels else 'rare'} label {label!r:.60} "
                    "may mean that the row has no label. "
                    "Leave such cells empty."
                )
            else:
                continue
            raise InputError(f"{provenance.name}, row {find_first_row(table, label)}: {cause} {LITERAL_ADVICE}")


def encode_labels(table: Dataset, names: Sequence[str]) -> np.ndarray:
    """Encode a table's labels as indices into `names`.

    Args:
        table: A table from `load_table`.
        names: The class names, in id order.

    Returns:
        int64 class ids of shape `(row_count,)`, or for a multi-label table an int8 indicator matrix of shape
        `(row_count, len(names))`. Every entry of an unlabelled row is -100.

    Raises:
        InputError: A label is not in `names`.
    """
    labels, multi_label = get_label_column(table), is_multi_label(table)
    values, row_indices = _flatten_labels(table)
    ids = pc.index_in(values, value_set=pa.array(names, pa.string()))
    unknown_index = pc.index(pc.and_(values.is_valid(), ids.is_null()), True).as_py()
    if unknown_index >= 0:
        raise InputError(
            f"{get_table_name(table)}, row {row_indices[unknown_index] + 1}: "
            f"unknown label {values[unknown_index].as_py()!r:.60}. "
            f"The known labels: {format_list(names)}."
        )
    if not multi_label:
        return ids.fill_null(UNLABELLED).to_numpy().astype(np.int64)
    matrix = np.zeros((len(labels), len(names)), np.int8)
    matrix[row_indices, ids.to_numpy()] = 1
    matrix[labels.is_null().to_numpy(zero_copy_only=False)] = UNLABELLED
    return matrix
