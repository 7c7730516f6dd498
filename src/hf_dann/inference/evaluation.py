"""Evaluation of a classifier on a labeled table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from torch import Tensor

from hf_dann.data import compute_text_hashes, count_overlap, get_table_name, load_table
from hf_dann.data.categories import get_class_names
from hf_dann.data.columns import format_list
from hf_dann.data.label_tensors import encode_table_labels, is_labelled
from hf_dann.data.labels import count_rows_by_label, find_first_row
from hf_dann.data.new_classes import count_unknown_labels, is_misspelling
from hf_dann.data.text_batches import get_string_column
from hf_dann.errors import InputError
from hf_dann.inference.abstention import compute_min_sample_size, compute_precision_curve
from hf_dann.inference.predictor import Predictor
from hf_dann.metrics import compute_interval_scores, compute_label_intervals, compute_scores_by_label


def pad_label_columns(predictions: np.ndarray, label_count: int) -> np.ndarray:
    """Zero-pad multi-hot `predictions` to `label_count` columns for unknown labels. Class ids are unchanged."""
    if predictions.ndim == 1:
        return predictions
    return np.pad(predictions, ((0, 0), (0, label_count - predictions.shape[1])))


def count_labeled_overlap(table: Dataset, has_label: np.ndarray, training_hashes: np.ndarray) -> int:
    """Count the labeled rows of `table` that occur in the training data."""
    labeled_table = table if has_label.all() else table.select(np.flatnonzero(has_label))
    return count_overlap(labeled_table, training_hashes)


def convert_labels(labels: Iterable[object]) -> list[object]:
    """Convert tensors to Python values, and the ids in a `Dataset`'s `ClassLabel` column to that feature's names."""
    names = dict(enumerate(get_class_names(getattr(labels, "features", None))))

    def convert_value(value: object) -> object:
        if isinstance(value, Tensor | np.ndarray):
            value = value.tolist()
        if isinstance(value, list):
            return list(map(convert_value, value))
        return names.get(value) if names else value  # type: ignore[call-overload]

    return list(map(convert_value, labels))


def check_label_overlap(model_labels: list[str], tables: Sequence[Dataset]) -> None:
    """Raise `InputError` if `tables` have labels and none is in `model_labels`, which would score 0% for any model."""
    counts = [count_rows_by_label(table) for table in tables]
    if any(name in table_counts for table_counts in counts for name in model_labels):
        return
    for table, table_counts in zip(tables, counts, strict=True):
        if table_counts:
            raise InputError(
                f"{get_table_name(table)}, row {find_first_row(table, next(iter(table_counts)))}: none of the labels "
                f"{format_list(table_counts)} is one of the model's: {format_list(model_labels)}. "
                "Use the model's label names, or choose another column with --label-column. Class ids need their "
                "names: pass the Dataset that has the ClassLabel feature, or map each id to its name."
            )


def compute_text_ids(tables: Sequence[Dataset], language_ids: np.ndarray) -> np.ndarray:
    """Return an id for each row of `tables`, which is equal for rows with the same text and language id."""
    return np.concatenate([compute_text_hashes(table) for table in tables]) + language_ids.astype(np.uint64)


def evaluate_table(
    classifier: Predictor, data: Any, language: Any, precision: float | None, **table_options: Any
) -> dict[str, Any]:
    """Compute the result of `Classifier.evaluate`."""
    if precision is not None and not 0 < precision < 1:
        raise InputError(f"The precision is {precision:g}; expected more than 0 and less than 1, such as 0.95.")
    config = classifier.model.config
    table = load_table(data, **{"multi_label": config.multi_label, **table_options})
    unknown_labels = count_unknown_labels(classifier.labels, [table])
    label_names = [*classifier.labels, *unknown_labels]
    labels = encode_table_labels(table, config, label_names)
    has_label = is_labelled(labels).numpy()
    if not has_label.any():
        raise InputError(
            f"{get_table_name(table)} has no labels to score against. Name their column with --label-column."
        )
    check_label_overlap(classifier.labels, [table])
    texts, language_ids = classifier.parse_inputs(table, language)
    text_ids = compute_text_ids([table], language_ids.numpy())[has_label]
    if not has_label.all():  # skip inference on unlabeled rows, which may be most of the table
        texts, language_ids = texts.filter(has_label), language_ids[has_label.nonzero()]
    predictions = classifier.compute_predictions(texts, language_ids)
    gold, predicted = labels.numpy()[has_label], pad_label_columns(predictions.decisions, len(label_names))

    result: dict[str, Any] = {**compute_interval_scores(gold, predicted, text_ids)}
    result["by_label"] = compute_scores_by_label(gold, predicted, label_names)
    result["label_intervals"] = compute_label_intervals(gold, predicted, text_ids, label_names)
    for group_column in ("domain", "language"):
        default_group = language if group_column == "language" and isinstance(language, str) else ""
        groups = get_string_column(table.data.table, group_column).fill_null(default_group).to_numpy()[has_label]
        masks = ((str(name), groups == name) for name in np.unique(groups) if name)
        result[f"by_{group_column}"] = {
            name: compute_interval_scores(gold[mask], predicted[mask], text_ids[mask]) for name, mask in masks
        }
    training_hashes = classifier.training_hashes
    result["overlap"] = None if training_hashes is None else count_labeled_overlap(table, has_label, training_hashes)
    result["unknown_labels"] = unknown_labels
    if precision is not None:
        result["threshold"] = compute_precision_curve(
            predictions.probabilities, predictions.decisions, gold, text_ids
        ).find_threshold(precision)
    return result


def format_unknown_labels(unknown_labels: dict[str, int], model_labels: list[str]) -> str:
    """Format the warning for `unknown_labels`, which maps each label that the model lacks to its row count."""
    use_count = sum(unknown_labels.values())
    message = f"The model lacks {format_list(unknown_labels)}, so the {use_count:,} uses of that count as errors."
    misspellings = (
        (name, model_label)
        for name in unknown_labels
        for model_label in model_labels
        if is_misspelling(name, model_label)
    )
    if pair := next(misspellings, None):
        message += f" Is {pair[0]!r:.60} a misspelling of {pair[1]!r:.60}?"
    return message


def format_threshold(result: dict[str, Any], precision: float) -> str:
    """Format the `threshold` of an evaluation `result` for the target `precision`."""
    threshold, target_precision, min_sample_size = (
        result["threshold"],
        f"{100 * precision:g}%",
        compute_min_sample_size(precision),
    )
    text_count = result["distinct_texts"]
    unit = "rows" if text_count == result["rows"] else "distinct texts"
    if threshold is not None:
        return (
            f"For {target_precision} precision, predict with --min-score {threshold['min_score']:g}. That answers "
            f"{threshold['coverage']:.1%} of these {unit}, and {threshold['precision']:.1%} of the answers are right."
        )
    cause = "" if text_count < min_sample_size else "the model does not reach it at any score, or "
    return (
        f"No score gives {target_precision} precision with confidence: {cause}{text_count:,} {unit} are too few to "
        f"show it. That takes {min_sample_size:,} answers without an error, and more with errors."
    )
