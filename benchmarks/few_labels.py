"""The effect of target labels: the manual's plot, and precision thresholds when most texts are out of scope."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from case_data import read_cases
from cases import collect_scores
from experiments import format_table, mask_labels, select_rows

import hf_dann
from hf_dann.analysis.charts import CLASS_COLORS, GRAY, Line, render_line_chart
from hf_dann.inference.abstention import compute_precision_curve

LABEL_COUNTS = (0, 20, 100)
SYSTEMS = {"auto": ("hf-dann train", CLASS_COLORS[1]), "frozen": ("frozen encoder, linear head", GRAY)}
INTENT_COUNT, TRAINING_ROWS, TUNING_ROWS, PRECISION, SPLIT_COUNT = 10, 3000, 500, 0.9, 200


def write_plot(options: argparse.Namespace) -> None:
    """Write `docs/labels.svg` from the cases' results, running those that are missing."""
    cases = [case for case in read_cases(options.data) if case.supports_labels]
    settings = argparse.Namespace(systems=list(SYSTEMS), split="test", runs=options.runs, jobs=os.cpu_count())
    means = {
        count: collect_scores([replace(case, label_count=count) for case in cases], settings)
        .groupby("system")
        .accuracy.mean()
        for count in LABEL_COUNTS
    }
    lines = [
        Line(name, color, np.array([(count, means[count][system]) for count in means]), [0.1] * len(means))
        for system, (name, color) in SYSTEMS.items()
    ]
    chart = render_line_chart(lines, f"Mean accuracy on {len(cases)} cases, in percent", "labelled target rows")
    Path("docs/labels.svg").write_text(chart.strip() + "\n", encoding="utf-8")
    print(pd.DataFrame(means).round(1))


def evaluate_thresholds(data: Path, other_in_source: bool, label_count: int) -> list[str]:
    """Train on MASSIVE from English to German, then tune thresholds on some test rows and evaluate them on the rest."""
    source = select_rows(data, "massive:en", "train").head(TRAINING_ROWS)
    in_scope = source.label.value_counts().index[:INTENT_COUNT]
    source, target, test = (
        table.assign(label=table.label.where(table.label.isin(in_scope), "other"))[["text", "label"]]
        for table in (
            source,
            select_rows(data, "massive:de", "train").head(TRAINING_ROWS),
            select_rows(data, "massive:de", "test"),
        )
    )
    source = source if other_in_source else source[source.label != "other"]
    classifier = hf_dann.train(source, mask_labels(target, label_count), save_strategy="no", verbose=False)
    probabilities = classifier.predict_proba(test)
    gold, predicted = test.label.map(classifier.labels.index).to_numpy(), probabilities.argmax(1)

    results = []
    for seed in range(SPLIT_COUNT):
        tuning_indices, test_indices = np.split(np.random.default_rng(seed).permutation(len(test)), [TUNING_ROWS])
        curve = compute_precision_curve(probabilities[tuning_indices], predicted[tuning_indices], gold[tuning_indices])
        if threshold := curve.find_threshold(PRECISION):
            accepted_indices = test_indices[probabilities[test_indices].max(1) >= threshold["min_score"]]
            results.append(((predicted == gold)[accepted_indices].mean(), len(accepted_indices) / len(test_indices)))
    precision, coverage = np.array(results).reshape(-1, 2).T
    means = [f"{values.mean():.1%}" if results else "" for values in (precision, coverage)]
    return [f"{(predicted == gold).mean():.1%}", str(len(results)), str((precision < PRECISION).sum()), *means]


def print_thresholds(options: argparse.Namespace) -> None:
    settings = [("both sides", True, 100), ("the target alone", False, 100), ("the target alone", False, 500)]
    lines = [
        [name, str(label_count), *evaluate_thresholds(options.data, other_in_source, label_count)]
        for name, other_in_source, label_count in settings
    ]
    header = ["`other` is in", "Target labels", "Accuracy", "Splits with a threshold", "Under it on new rows"]
    print(format_table([*header, "Mean precision", "Mean coverage"], lines))


SECTIONS = {"plot": write_plot, "thresholds": print_thresholds}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--runs", type=Path, default=Path("runs/cases"))
    options = parser.parse_args()
    for name in options.only:
        SECTIONS[name](options)
