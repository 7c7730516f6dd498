"""Rendering of the report as one self-contained HTML page."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from hf_dann.analysis.charts import (
    CLASS_COLORS,
    GRAY,
    GROUP_COLOURS,
    Line,
    build_palette,
    render_line_chart,
    scatter_svg,
)
from hf_dann.analysis.report import scores as report_scores
from hf_dann.analysis.report.data import ReportData, load_report_data
from hf_dann.analysis.report.examples import explain_rows, select_error_rows, select_example_rows
from hf_dann.analysis.tsne import compute_tsne, sample_row_indices
from hf_dann.errors import InputError
from hf_dann.files import write_atomically
from hf_dann.inference.classifier import Classifier
from hf_dann.inference.evaluation import format_unknown_labels
from hf_dann.rendering import render_template
from hf_dann.runs.record import RunRecord
from hf_dann.runs.summary_formatting import collect_verdict_facts, collect_verdict_warnings, format_verdict_headline

MAX_TSNE_POINTS = 1000
MIN_TSNE_POINTS = 5
LOSS_CURVES = {
    "Label loss": {
        "label_loss": "labelled rows",
        "pseudo_label_loss": "self-labelled target rows",
        "validation_loss": "held-out rows",
        "eval_loss": "evaluation set",
    },
    "Critic loss": {"domain_loss": "critic"},
}


def render_training_charts(history: list[dict[str, Any]]) -> list[Markup]:
    """Render the loss curves from a trainer's log `history`."""
    if not any("label_loss" in entry for entry in history):  # with no components logged, `loss` is the label loss
        history = [{**entry, "label_loss": entry.get("loss", math.nan)} for entry in history]
    charts = []
    for title, series in LOSS_CURVES.items():
        lines = []
        for (key, name), colour in zip(series.items(), CLASS_COLORS[1:], strict=False):
            points = [(entry["step"], entry[key]) for entry in history if math.isfinite(entry.get(key, math.nan))]
            if points:
                lines.append(Line(name, colour, np.array(points), [0] if len(points) == 1 else []))
        if lines:
            charts.append(render_line_chart(lines, title, "training step"))
    return charts


def sample_tsne_indices(report_data: ReportData) -> np.ndarray:
    """Sample up to `MAX_TSNE_POINTS` row indices, equally per group. Larger groups take any unused quota."""
    samples, remaining_count = [], MAX_TSNE_POINTS
    for group_index, indices in enumerate(sorted(report_data.groups.values(), key=len)):
        samples.append(
            indices[sample_row_indices(len(indices), remaining_count // (len(report_data.groups) - group_index))]
        )
        remaining_count -= len(samples[-1])
    return np.concatenate(samples)


def render_tsne_plots(
    report_data: ReportData, group_colors: dict[str, str], class_colors: dict[str, str]
) -> dict[str, Any] | None:
    """Plot a t-SNE of sampled features by group and by class, or return `None` below `MIN_TSNE_POINTS` rows."""
    indices = sample_tsne_indices(report_data)
    if len(indices) < MIN_TSNE_POINTS:
        return None
    points = compute_tsne(report_data.classifier.features(*report_data.get_inputs(indices)))
    charts = [
        scatter_svg(points, report_data.group_names[indices], title="By domain or language", colours=group_colors),
        scatter_svg(
            points, report_data.get_class_names(indices, use_gold=True), title="By class", colours=class_colors
        ),
    ]
    return {"charts": charts, "points": len(indices)}


def describe_model(classifier: Classifier) -> list[str]:
    """Return short descriptions of the model's architecture, recipe and labels."""
    config = classifier.model.config
    if config.model_type == "dann":
        parts = ["DANN", f"{config.extractor} extractor"]
    else:
        parts = ["MHAN", f"{config.layer} encoders", f"sharing {config.share}"]
    if (record := classifier.record) and record.choices.recipe:
        parts.append(f"{record.choices.recipe} recipe")
    return [*parts, f"{config.num_labels:,} labels" + ", several a text" * config.multi_label]


def describe_verdict(record: RunRecord | None) -> dict[str, Any] | None:
    """Return the template context of the verdict section, or `None` without a `record`."""
    if record is None:
        return None
    return {
        "headline": format_verdict_headline(record),
        "facts": collect_verdict_facts(record),
        "warnings": collect_verdict_warnings(record),
    }


def report_html(
    classifier: Classifier, data: Any, *, language: str | None = None, title: str = "", **table_options: Any
) -> str:
    """Render the report on a classifier's predictions for `data`.

    Args:
        classifier: The model to report on.
        data: Any input of `load_table`, or a list of files or tables. Labels are optional.
        language: The language of rows that specify none.
        title: The page heading, such as the model's name.
        **table_options: Arguments of `load_table`.

    Returns:
        A self-contained HTML page.

    Raises:
        InputError: If `data` is unreadable or has no rows, `label_column` is in no table, or the model has none of the
            gold labels.
    """
    report_data = load_report_data(classifier, data, language, **table_options)
    record = classifier.record
    all_indices = np.arange(len(report_data.gold))
    group_colors = build_palette(report_data.group_names, GROUP_COLOURS)
    class_colors = build_palette(
        report_data.get_class_names(all_indices, use_gold=True)
        + report_data.get_class_names(all_indices, use_gold=False)
    )
    build_breakdown = (
        report_scores.build_label_table if report_data.multi_label else report_scores.build_confusion_matrix
    )
    page = render_template(
        "report.html",
        title=title or "Model report",
        model=describe_model(classifier),
        verdict=describe_verdict(record),
        report_data=report_data,
        group_colours=group_colors,
        class_colours=class_colors,
        grey=GRAY,
        max_groups=report_scores.MAX_GROUPS,
        scores=report_scores.build_score_table(report_data),
        predictions=report_scores.build_prediction_table(report_data, class_colors),
        breakdowns={
            name: build_breakdown(report_data, indices)
            for name, indices in report_scores.select_panels(report_data).items()
        },
        calibration=report_scores.build_calibration_section(report_data, group_colors),
        abstention=report_scores.build_abstention_section(report_data),
        unknown_labels=format_unknown_labels(report_data.unknown_label_counts, classifier.labels)
        if report_data.unknown_label_counts
        else None,
        curves=render_training_charts(record.history if record else []),
        maps=render_tsne_plots(report_data, group_colors, class_colors),
        errors=explain_rows(report_data, select_error_rows(report_data)),
        examples=explain_rows(report_data, select_example_rows(report_data)),
    )
    return str(page)


def write_report(classifier: Classifier, data: Any, output: str | os.PathLike[str], **options: Any) -> Path:
    """Write the page of `report_html` to a file.

    Args:
        classifier: The model to report on.
        data: Any input of `report_html`.
        output: The path of an `.html` or `.htm` file in an existing directory.
        **options: Keyword arguments of `report_html`.

    Returns:
        The path of the written file.

    Raises:
        InputError: If `output` has another suffix or cannot be written, or if `report_html` rejects `data`.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: its name must end in .html.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    page = report_html(classifier, data, **options)
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    return path
