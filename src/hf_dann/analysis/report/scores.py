"""The report's evaluation sections: scores, confusion matrices, calibration and abstention."""

from collections import Counter
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from hf_dann.analysis.charts import CLASS_COLORS, GRAY, Line, render_line_chart
from hf_dann.analysis.report.data import ReportData
from hf_dann.inference.abstention import compute_precision_curve
from hf_dann.metrics import compute_interval_scores, compute_label_intervals, compute_scores_by_label, is_informative
from hf_dann.runs.summary_formatting import format_label_scores, format_scores, has_evidence

MAX_GROUPS = 24
MAX_PANELS = 6
MAX_CLASSES = 12
TARGET_PRECISIONS = (0.8, 0.9, 0.95, 0.99)
MAX_CURVE_POINTS = 200


def select_largest_groups(groups: dict[str, np.ndarray], max_count: int = MAX_GROUPS) -> dict[str, np.ndarray]:
    """Return the `max_count` largest `groups` in their original order."""
    selected_names = set(sorted(groups, key=lambda name: -len(groups[name]))[:max_count])
    return {name: indices for name, indices in groups.items() if name in selected_names}


def select_panels(report_data: ReportData) -> dict[str, np.ndarray]:
    """Return the labeled row indices of each group, pooled into one entry if there are over `MAX_PANELS` groups."""
    return (
        report_data.labeled_groups
        if len(report_data.labeled_groups) <= MAX_PANELS
        else {"All groups": np.flatnonzero(report_data.has_label)}
    )


def build_score_table(report_data: ReportData) -> list[dict[str, Any]]:
    """Return the scores of each labeled group, followed by the pooled scores under an empty name."""
    groups = list(select_largest_groups(report_data.labeled_groups).items())
    if len(report_data.labeled_groups) > 1:
        groups.append(("", np.flatnonzero(report_data.has_label)))
    table = []
    for name, indices in groups:
        scores = compute_interval_scores(
            report_data.gold[indices], report_data.predicted[indices], report_data.text_ids[indices]
        )
        table.append({"name": name, "omission": None if has_evidence(scores) else format_scores(scores), **scores})
    return table


def build_prediction_table(report_data: ReportData, colours: dict[str, str]) -> list[dict[str, Any]]:
    """Return the predicted class distribution and the mean confidence of each group."""
    table = []
    for name, indices in select_largest_groups(report_data.groups).items():
        counts = Counter(report_data.get_class_names(indices, use_gold=False))
        majority_class, count = counts.most_common(1)[0]
        class_fractions = [(label, colour, counts.pop(label, 0) / len(indices)) for label, colour in colours.items()]
        class_fractions.append(("other", GRAY, counts.total() / len(indices)))
        row = {
            "name": name,
            "rows": len(indices),
            "class_fractions": class_fractions,
            "majority": (majority_class, count / len(indices)),
        }
        table.append(row | {"confidence": report_data.confidence[indices].mean()})
    return table


def build_confusion_matrix(report_data: ReportData, indices: np.ndarray) -> dict[str, Any]:
    """Return the confusion matrix at `indices`, pooling all but the `MAX_CLASSES` most frequent classes."""
    gold, predicted = (
        report_data.get_class_names(indices, use_gold=True),
        report_data.get_class_names(indices, use_gold=False),
    )
    counts = Counter(gold + predicted)
    order = {name: label_id for label_id, name in enumerate(report_data.labels)}
    names = sorted(dict(counts.most_common(MAX_CLASSES)), key=lambda name: order.get(name, len(order)))
    is_pooled = len(counts) > len(names)
    pooled_index, name_to_index = len(names), {name: index for index, name in enumerate(names)}
    gold_ids = [name_to_index.get(name, pooled_index) for name in gold]
    predicted_ids = [name_to_index.get(name, pooled_index) for name in predicted]
    matrix = confusion_matrix(gold_ids, predicted_ids, labels=range(pooled_index + 1))
    if is_pooled:
        names.append(f"{len(counts) - len(names):,} more")
    return {"labels": names, "counts": matrix[: len(names), : len(names)].tolist(), "pooled": is_pooled}


def build_label_table(report_data: ReportData, indices: np.ndarray) -> dict[str, Any]:
    """Return the per-label scores at `indices`, which replace the confusion matrix for multi-label data."""
    gold, predicted = report_data.gold[indices], report_data.predicted[indices]
    intervals = compute_label_intervals(gold, predicted, report_data.text_ids[indices], report_data.labels)
    labels = [
        {"label": name, "rows": scores["rows"], "cells": format_label_scores(scores, intervals[name])}
        for name, scores in compute_scores_by_label(gold, predicted, report_data.labels).items()
        if scores["rows"]
    ]
    return {"labels": sorted(labels, key=itemgetter("rows"), reverse=True)[:MAX_CLASSES], "total": len(labels)}


def compute_reliability_bins(probabilities: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bin `probabilities` into intervals of equal width, omitting empty bins.

    Returns:
        Each bin's mean probability and rate of positive `outcomes`, with shape `(occupied_bin_count, 2)`, and the
        fraction of the samples in each bin.
    """
    bin_count = 10 if len(probabilities) >= 500 else 5
    positive_rates, mean_probabilities = calibration_curve(
        outcomes.astype(int), probabilities, pos_label=1, n_bins=bin_count, strategy="uniform"
    )
    # scikit-learn does not return the bin sizes. Its bins include their upper edge.
    inner_edges = np.linspace(0, 1, bin_count + 1)[1:-1]
    _, bin_sizes = np.unique(np.searchsorted(inner_edges, probabilities), return_counts=True)
    return np.column_stack([mean_probabilities, positive_rates]), bin_sizes / len(probabilities)


def build_calibration_section(report_data: ReportData, colours: dict[str, str]) -> dict[str, Any] | None:
    """Return the reliability diagram and the expected calibration error of each labeled group."""
    lines, table = [], []
    for name, indices in select_panels(report_data).items():
        if not is_informative(len(np.unique(report_data.text_ids[indices]))):
            continue
        probabilities, outcomes = report_data.confidence[indices], report_data.is_correct[indices]
        if report_data.multi_label:
            is_applicable = report_data.probabilities[indices] > 0  # excludes the labels of other languages
            probabilities, outcomes = (
                report_data.probabilities[indices][is_applicable],
                report_data.gold[indices][is_applicable],
            )
        points, bin_fractions = compute_reliability_bins(probabilities, outcomes)
        error = np.abs(points[:, 0] - points[:, 1]) @ bin_fractions
        lines.append(Line(name, colours.get(name, GRAY), points, bin_fractions.tolist()))
        table.append(
            {"name": name, "mean_probability": probabilities.mean(), "positive_rate": outcomes.mean(), "error": error}
        )
    if not lines:
        return None
    return {
        "chart": render_line_chart(
            lines, "How often it came true", "stated probability", percent_axes=True, diagonal=True
        ),
        "table": table,
    }


def build_abstention_section(report_data: ReportData) -> dict[str, Any] | None:
    """Return the precision-coverage chart and the score threshold for each of `TARGET_PRECISIONS`."""
    has_label, text_ids = report_data.has_label, report_data.text_ids[report_data.has_label]
    curve = compute_precision_curve(
        report_data.probabilities[has_label], report_data.predicted[has_label], report_data.gold[has_label], text_ids
    )
    if not len(curve.min_score) or not is_informative(len(np.unique(text_ids))):
        return None
    point_indices = np.unique(np.linspace(0, len(curve.min_score) - 1, MAX_CURVE_POINTS).round().astype(int))
    marker_sizes = [0] if len(point_indices) == 1 else []
    lines = [
        Line(name, colour, np.column_stack([curve.coverage[point_indices], values[point_indices]]), marker_sizes)
        for name, colour, values in [
            ("on these rows", CLASS_COLORS[1], curve.precision),
            ("at least, with confidence", GRAY, curve.lower_bound),
        ]
    ]
    return {
        "chart": render_line_chart(lines, "Precision of the answers", "rows that are answered", percent_axes=True),
        "thresholds": {precision: curve.find_threshold(precision) for precision in TARGET_PRECISIONS},
    }
