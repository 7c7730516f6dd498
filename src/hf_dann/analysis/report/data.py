"""The input rows of a report, with their groups, gold labels and predictions."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset

from hf_dann.data import get_table_name, load_tables
from hf_dann.data.label_tensors import encode_table_labels, is_labelled
from hf_dann.data.new_classes import count_unknown_labels
from hf_dann.data.specs import SPEC_PREFIXES
from hf_dann.data.text_batches import get_string_column
from hf_dann.errors import InputError
from hf_dann.inference.classifier import Classifier
from hf_dann.inference.decisions import decode_labels
from hf_dann.inference.evaluation import (
    check_label_overlap,
    compute_text_ids,
    count_labeled_overlap,
    pad_label_columns,
)

NO_LABEL = "no label"


@dataclass(frozen=True)
class ReportData:
    """The concatenated rows of all tables. Each array has one entry per row.

    Attributes:
        classifier: The model that made the predictions.
        texts: The texts.
        languages: The language ids.
        text_ids: Ids that are equal for duplicate texts.
        groups: The row indices of each group, in order of first appearance.
        gold: Class ids, or multi-hot rows for multi-label data.
        has_label: Whether the row has a gold label.
        probabilities: Shape `(row_count, len(labels))`.
        predicted: The predictions, encoded like `gold`.
        is_empty: Whether the text has no known token.
        overlap_counts: For each table, the number of labeled rows that occur in the training data.
        unknown_label_counts: The row count of each gold label that the model lacks and so never predicts.
    """

    classifier: Classifier
    texts: pa.ChunkedArray
    languages: np.ndarray
    text_ids: np.ndarray
    groups: dict[str, np.ndarray]
    gold: np.ndarray
    has_label: np.ndarray
    probabilities: np.ndarray
    predicted: np.ndarray
    is_empty: np.ndarray
    overlap_counts: dict[str, int]
    unknown_label_counts: dict[str, int]

    @property
    def labels(self) -> list[str]:
        """The model's labels, followed by those that occur only in the tables."""
        return [*self.classifier.labels, *self.unknown_label_counts]

    @property
    def multi_label(self) -> bool:
        """Whether each text has a list of labels."""
        return self.predicted.ndim == 2

    @cached_property
    def labeled_groups(self) -> dict[str, np.ndarray]:
        """The indices of the labeled rows of each group that has any."""
        return {
            name: indices[self.has_label[indices]]
            for name, indices in self.groups.items()
            if self.has_label[indices].any()
        }

    @cached_property
    def group_names(self) -> np.ndarray:
        """The name of each row's group."""
        names = np.empty(len(self.gold), dtype=object)
        for name, indices in self.groups.items():
            names[indices] = name
        return names

    @cached_property
    def confidence(self) -> np.ndarray:
        """Each row's highest probability."""
        return self.probabilities.max(1)

    @cached_property
    def is_correct(self) -> np.ndarray:
        """Whether each row's predicted label, or entire label set, is correct."""
        return (self.gold == self.predicted).reshape(len(self.gold), -1).all(1)

    def get_label_names(self, labels: np.ndarray) -> list[Any]:
        """Decode rows of `gold` or `predicted` to the format of `Classifier.predict`."""
        return decode_labels(labels > 0 if self.multi_label else labels, self.labels)

    def get_class_names(self, indices: np.ndarray, use_gold: bool) -> list[str]:
        """Return one class name per index: the gold label if `use_gold` and the row has one, else the prediction.

        For multi-label data, the most probable of the row's labels is used.
        """
        labels = self.predicted[indices].astype(np.int64)
        use_gold_mask = self.has_label[indices] & use_gold
        labels[use_gold_mask] = self.gold[indices[use_gold_mask]]
        if self.multi_label:
            labels = np.where(labels.any(1), (labels * (1 + self.probabilities[indices])).argmax(1), -1)
        return [NO_LABEL if name is None else name for name in decode_labels(labels, self.labels)]

    def get_inputs(self, indices: np.ndarray) -> tuple[list[str], list[str] | None]:
        """Return the texts and language codes at `indices`, as arguments for the classifier's methods."""
        language_codes = self.classifier.tokenizer.languages
        texts = [self.texts[int(row)].as_py() for row in indices]
        if not language_codes:
            return texts, None
        return texts, [language_codes[index] for index in self.languages[indices]]


def shorten_table_names(tables: list[Dataset]) -> list[str]:
    """Return each table's name without its directory, which is irrelevant to readers. Duplicates are numbered."""
    names = [name if name.startswith(SPEC_PREFIXES) else PurePath(name).name for name in map(get_table_name, tables)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def group_rows(tables: list[Dataset], names: list[str]) -> dict[str, np.ndarray]:
    """Group row indices by domain and language, named by the fields that vary. The default domain is the table name."""
    indices_by_subset: dict[tuple[str, str], list[int]] = {}
    row_subsets: list[tuple[str, str]] = []
    for table, name in zip(tables, names, strict=True):
        domains = get_string_column(table.data.table, "domain").fill_null(name).to_pylist()
        languages = get_string_column(table.data.table, "language").fill_null("").to_pylist()
        row_subsets += zip(domains, languages, strict=True)
    for index, subset in enumerate(row_subsets):
        indices_by_subset.setdefault(subset, []).append(index)
    has_multiple_domains = len({domain for domain, _ in indices_by_subset}) > 1
    has_multiple_languages = len({language for _, language in indices_by_subset}) > 1
    groups = {}
    for (domain, language), indices in indices_by_subset.items():
        parts = [domain] if has_multiple_domains or not has_multiple_languages else []
        if has_multiple_languages and language:
            parts.append(language)
        groups[" · ".join(parts) or "no language"] = np.array(indices)
    return groups


def load_report_data(classifier: Classifier, data: Any, language: str | None, **table_options: Any) -> ReportData:
    """Load the tables in `data` and run the classifier on all rows."""
    config, hashes = classifier.model.config, classifier.training_hashes
    options = {"multi_label": config.multi_label, "labels_optional": True, **table_options}
    tables = [table for table in load_tables(data, language, **options) if len(table)]
    if not tables:
        raise InputError("There are no rows to report on.")
    if (column := options.get("label_column")) and not any("label" in table.column_names for table in tables):
        raise InputError(f"No file has the label column {column!r}.")
    names = shorten_table_names(tables)
    unknown_label_counts = count_unknown_labels(classifier.labels, tables)
    check_label_overlap(classifier.labels, tables)
    labels = [*classifier.labels, *unknown_label_counts]
    gold = [encode_table_labels(table, config, labels) for table in tables]
    label_masks = [is_labelled(table_labels).numpy() for table_labels in gold]
    columns, language_ids = zip(*(classifier.parse_inputs(table) for table in tables), strict=True)
    texts = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
    languages = torch.cat(language_ids)
    overlap_counts = {}
    for name, table, label_mask in zip(names, tables, label_masks, strict=True):
        if hashes is not None and label_mask.any() and (count := count_labeled_overlap(table, label_mask, hashes)):
            overlap_counts[name] = count
    predictions = classifier.compute_predictions(texts, languages)
    probabilities, predicted = predictions.probabilities, predictions.decisions
    return ReportData(
        classifier,
        texts,
        languages.numpy(),
        compute_text_ids(tables, languages.numpy()),
        group_rows(tables, names),
        torch.cat(gold).numpy(),
        np.concatenate(label_masks),
        pad_label_columns(probabilities, len(labels)),
        pad_label_columns(predicted, len(labels)),
        predictions.is_empty,
        overlap_counts,
        unknown_label_counts,
    )
