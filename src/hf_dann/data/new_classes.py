"""Classification of labels that a model or source lacks as new classes or misspellings."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

from datasets import Dataset

from hf_dann.data.columns import format_list, normalize_column_name
from hf_dann.data.labels import (
    allows_unique_labels,
    check_class_names,
    check_label_count,
    count_rows_by_label,
    find_first_row,
)
from hf_dann.data.provenance import get_table_name
from hf_dann.errors import InputError

MIN_WORD_LENGTH = 3  # shorter labels, such as A and B, intentionally differ by one character
LONG_WORD_LENGTH = 8


def is_misspelling(label: str, known_label: str) -> bool:
    """Return whether `label` differs from `known_label` only by case, separators, a typo or a truncated ending."""
    label_key, known_key = normalize_column_name(label), normalize_column_name(known_label)
    if re.findall(r"-?\d+", label) != re.findall(r"-?\d+", known_label):  # such as "level 1" and "level 2"
        return False
    if label_key == known_key or min(len(label_key), len(known_key)) < MIN_WORD_LENGTH:
        return label_key == known_key
    opcodes = [opcode for opcode in SequenceMatcher(None, label_key, known_key).get_opcodes() if opcode[0] != "equal"]
    edit_count = sum(max(stop - start, other_stop - other_start) for _, start, stop, other_start, other_stop in opcodes)
    is_anagram = sorted(label_key) == sorted(known_key)
    # A different prefix, as in "irrelevant" and "relevant", indicates a different word.
    is_long_with_same_initial = len(known_key) >= LONG_WORD_LENGTH and label_key[0] == known_key[0]
    return known_key.startswith(label_key) or edit_count <= (2 if is_anagram or is_long_with_same_initial else 1)


def count_unknown_labels(
    known_labels: Sequence[str], tables: Sequence[Dataset], new_labels: Collection[str] = ()
) -> dict[str, int]:
    """Return the row count of each label that is not in `known_labels`, in descending order of frequency.

    Raises:
        InputError: A label that is not in `new_labels` looks like an id, a combination of labels or a placeholder.
    """
    total_counts: Counter[str] = Counter()
    for table in tables:
        counts = count_rows_by_label(table)
        unknown_counts = {name: counts[name] for name in sorted(counts.keys() - set(known_labels))}
        check_label_count(
            dict.fromkeys(unknown_counts, get_table_name(table)),
            sum(unknown_counts.values()),
            allows_unique_labels(table),
        )
        total_counts.update(unknown_counts)
    check_class_names(tables, {*known_labels, *new_labels})
    return dict(total_counts.most_common())


def find_new_classes(
    known_labels: Sequence[str], tables: Sequence[Dataset], new_labels: Collection[str]
) -> dict[str, int]:
    """Return the result of `count_unknown_labels`, after validating the labels for training.

    Raises:
        InputError: A label that is not in `new_labels` is a misspelling, or a table has the labels of another task.
    """
    unknown_counts = count_unknown_labels(known_labels, tables, new_labels)
    for table in tables:
        table_counts = count_rows_by_label(table)
        unexpected = [name for name in table_counts if name in unknown_counts and name not in new_labels]
        for name in unexpected:
            candidates = [
                other
                for other in unknown_counts
                if unknown_counts[other] > unknown_counts[name]
                or normalize_column_name(other) == normalize_column_name(name)
            ]
            check_spelling(name, [*known_labels, *(other for other in candidates if other != name)], table)
        if len(unexpected) == len(table_counts) > 1:
            raise InputError(
                f"{get_table_name(table)} has the labels {format_list(table_counts)}, "
                f"and none of the known ones: {format_list(known_labels)}. "
                "Rename them, or if they are all new classes, name them with --new-labels."
            )
    return unknown_counts


def check_spelling(label: str, candidates: Sequence[str], table: Dataset) -> None:
    """Reject a `label` of `table` that looks like a misspelling of one of `candidates`."""
    for candidate in candidates:
        if is_misspelling(label, candidate):
            raise InputError(
                f"{get_table_name(table)}, row {find_first_row(table, label)}: "
                f"the unknown label {label!r:.60} looks like a misspelling of {candidate!r:.60}. "
                "Correct it, or if it is a new class, name it with --new-labels."
            )
