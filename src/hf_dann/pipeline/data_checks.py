"""The labels and languages of a run's tables, checked before any slow work."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_dann.data import collect_label_names, get_table_name, is_multi_label
from hf_dann.data.columns import format_list
from hf_dann.data.text_batches import get_string_column
from hf_dann.errors import InputError
from hf_dann.vectors.vocabulary import Vocabulary

MAX_LANGUAGES = 100


def collect_used_labels(tables: list[Dataset], language: str | None = None) -> set[str]:
    """Return the labels that some row has, of all rows or of those in one language."""
    labels: set[str] = set()
    for table in tables:
        column = get_string_column(table.data.table, "label")
        if language is not None:
            column = column.filter(pc.equal(get_string_column(table.data.table, "language"), language))
        labels.update((column if pa.types.is_string(column.type) else pc.list_flatten(column)).unique().to_pylist())
    return labels - {None}


def check_class_count(names: Collection[str], multi_label: bool, description: str) -> None:
    """Refuse the data `description` if its labels `names` are too few to classify."""
    if not names:
        raise InputError(f"{description} has no labels. Name their column with --label-column.")
    if len(names) < 2 and not multi_label:
        raise InputError(f"{description} has only one class, {format_list(names)}. A classifier needs two or more.")


def check_retained_classes(base_labels: Iterable[str], used_labels: Collection[str], description: str) -> None:
    """Refuse to update a model on data that lacks some of its classes, which training would make it forget."""
    if missing := [name for name in base_labels if name not in used_labels]:
        raise InputError(
            f"{description} has no labelled row of the base model's classes {format_list(missing)}, so training "
            "would make the model forget them. Add rows of those classes, such as its training data, or train a new "
            "model."
        )


def collect_source_labels(tables: list[Dataset]) -> tuple[list[str], bool]:
    """Return the label names, and whether the data is multi-label.

    Raises:
        InputError: There is no table, a table has no label column, or there are too few classes.
    """
    if not tables:
        raise InputError("There is no table to train on.")
    for table in tables:
        if "label" not in table.column_names:
            raise InputError(
                f"{get_table_name(table)} has no label column, only {', '.join(table.column_names)}. "
                "Name it with --label-column."
            )
    names, multi_label = collect_label_names(tables), any(map(is_multi_label, tables))
    check_class_count(collect_used_labels(tables), multi_label, ", ".join(map(get_table_name, tables)))
    return names, multi_label


def collect_languages(tables: list[Dataset], required: bool) -> list[str]:
    """Return the languages in their order of appearance.

    Raises:
        InputError: Languages are `required`, and a row has none or there are too many.
    """
    languages: dict[str, None] = {}
    for table in tables:
        codes = get_string_column(table.data.table, "language")
        if required and codes.null_count:
            row = pc.index(codes.is_null(), True).as_py() + 1
            raise InputError(
                f"{get_table_name(table)}, row {row}: no language. Add a language column, or pass --language."
            )
        languages |= dict.fromkeys(codes.drop_null().unique().to_pylist())
    if required and len(languages) > MAX_LANGUAGES:
        raise InputError(
            f"The data has {len(languages):,} languages, and the limit is {MAX_LANGUAGES}. Check --language-column."
        )
    return list(languages)


def collect_labels_by_language(tables: list[Dataset]) -> tuple[dict[str, list[str]], bool]:
    """Return each language's label names, and whether the data is multi-label."""
    names, multi_label = collect_source_labels(tables)
    labels = {}
    for language in sorted(collect_languages(tables, required=True)):
        used_labels = collect_used_labels(tables, language)
        check_class_count(used_labels, multi_label, f"The {language!r} text")
        labels[language] = [name for name in names if name in used_labels]
    return labels, multi_label


def check_alignment(vocabulary: Vocabulary, tables: list[Dataset]) -> None:
    """Refuse a language that has neither aligned vectors nor labels, whose predictions would be at chance."""
    for language, alignment in vocabulary.alignments.items():
        if alignment["method"] == "failed" and not collect_used_labels(tables, language):
            evidence = f"{alignment['seeds']:,} anchor word pairs"
            if alignment["precision"] is not None:
                evidence += f", with a held-out translation precision of only {alignment['precision']:.0%}"
            raise InputError(
                f"The {language!r} vectors could not be aligned to the {vocabulary.languages[0]!r} ones ({evidence}), "
                f"and there are no {language!r} labels, so predictions would be at chance. Give a --dictionary, some "
                "labelled target rows, or vectors that are already aligned, such as the default ones."
            )
