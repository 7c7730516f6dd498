"""Accuracy with few target labels or none on the benchmark's cases, compared with the baselines.

Defaults are tuned with `--split target`, which scores on the hidden labels of the unlabelled target rows.
The systems `teacher` and `self-training` exist only there, and stop before the student's gradient steps.
"""

import argparse
import json
import math
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
from case_data import OTHER_SETS, SELECTIONS, Case, read_cases
from case_systems import BASELINES, STAGES, VARIANTS, compute_system_digest, run_system
from experiments import format_table
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

REGRESSION_THRESHOLD = 3  # points below the frozen baseline


def compute_scores(case: Case, gold: pd.Series, predicted: pd.Series) -> dict[str, float]:
    """Return accuracy and macro-F1 over the gold labels, in percent. For multi-label, micro-F1 replaces accuracy."""
    if not case.multi_label:
        macro = f1_score(gold, predicted.fillna(""), labels=gold.unique(), average="macro", zero_division=0)
        return {"accuracy": 100 * (gold == predicted).mean(), "macro_f1": 100 * macro}
    binarizer = MultiLabelBinarizer().fit(case.source.label)
    known_gold = gold.map(lambda labels: [label for label in labels if label in binarizer.classes_])
    indicators = binarizer.transform(known_gold), binarizer.transform(predicted)
    return {
        "accuracy": 100 * f1_score(*indicators, average="micro"),
        "macro_f1": 100 * f1_score(*indicators, average="macro"),
    }


def score_result(case: Case, split: str, result: dict[str, Any]) -> dict[str, Any]:
    table = getattr(case, split)
    table = table.iloc[result.get("rows", table.index)]
    predicted = pd.Series(result["predicted"], table.index)
    scores: dict[str, Any] = compute_scores(case, table.label, predicted)
    scores["confidence"] = 100 * result["confidence"] if "confidence" in result and not case.multi_label else math.nan
    if estimate := result.get("verdict", {}).get("target_estimate"):
        low, high = (100 * end for end in estimate["interval"])
        scores |= {
            "estimate": 100 * estimate["accuracy"],
            "width": high - low,
            "covered": low <= scores["accuracy"] <= high,
        }
        scores["selection_bias"] = result["verdict"].get("picked_labels", False)
    languages = {
        code: compute_scores(case, subset.label, predicted[subset.index]) for code, subset in table.groupby("language")
    }
    scores["languages"] = languages if len(languages) > 1 else {}
    return scores | {"case": case.name, "group": case.group, "short": case.has_short_texts}


def find_equivalent_result(system: str, file: Path) -> dict[str, Any] | None:
    """Return the cached result of `auto` if it selected the CNN, since `cnn` is then the same run."""
    auto_file = file.parents[2] / system.replace("cnn", "auto") / file.parent.name / file.name
    result = json.loads(auto_file.read_bytes()) if auto_file.exists() else {}
    return result if result.get("extractor") == "cnn" else None


def execute_jobs(jobs: list[tuple[str, Case, Path]], split: str, cache_directory: Path) -> None:
    for system, case, file in jobs:
        result = find_equivalent_result(system, file) or run_system(system, case, split, cache_directory)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".part").write_text(json.dumps(result))
        file.with_suffix(".part").replace(file)
        print(
            f"{system}, {case.name}: {score_result(case, split, result)['accuracy']:.1f}", file=sys.stderr, flush=True
        )


def collect_scores(cases: list[Case], options: argparse.Namespace) -> pd.DataFrame:
    """Return the scores of every system on every case, running those without a result for this code version."""
    jobs = []
    for system in options.systems:
        directory = options.runs / "results" / options.split / system / compute_system_digest(system)
        subset = [case for case in cases if system != "fine-tuned" or (case.has_short_texts and not case.multi_label)]
        jobs += [(system, case, directory / f"{case.file_name}.json") for case in subset]

    # Cases with the same source run consecutively in one process, so that the encoder is fine-tuned once.
    def get_source_key(job: tuple[str, Case, Path]) -> str:
        return job[1].source.text[0]

    missing = sorted((job for job in jobs if not job[2].exists()), key=get_source_key)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // options.jobs)))
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as executor:
        futures = [
            executor.submit(execute_jobs, list(subset), options.split, options.runs)
            for _, subset in groupby(missing, get_source_key)
        ]
        for future in futures:
            future.result()
    return pd.DataFrame(
        {"system": system, **score_result(case, options.split, json.loads(file.read_bytes()))}
        for system, case, file in jobs
    )


def format_means(scores: pd.DataFrame) -> str:
    return f"{scores.accuracy.mean():.1f} / {scores.macro_f1.mean():.1f}" if len(scores) else ""


def format_score_table(heading: str, parts: dict[str, pd.DataFrame], systems: list[str]) -> str:
    """Format accuracy / macro-F1. The cell is empty if a system lacks some of a part's cases."""
    lines = []
    for name, part in parts.items():
        by_system = [part[part.system == system] for system in systems]
        lines.append(
            [name, *(format_means(subset) if len(subset) == part.case.nunique() else "" for subset in by_system)]
        )
    return format_table([heading, *systems], lines)


def format_worst_cases(scores: pd.DataFrame, systems: list[str]) -> str:
    """Format each system's regressions against the frozen baseline, and its calibration error."""
    accuracy = scores.pivot(index="case", columns="system", values="accuracy")
    lines = []
    for system in systems:
        subset = scores[scores.system == system]
        gains = accuracy[system] - accuracy.get("frozen", math.nan)
        gaps = subset.confidence - subset.accuracy
        figures = f"{gains.min():+.1f}", f"{gaps.abs().mean():.1f}", f"{gaps.mean():+.1f}"
        lines.append([system, str(gains.lt(-REGRESSION_THRESHOLD).sum()), *figures])
    header = [
        "",
        f"Cases over {REGRESSION_THRESHOLD} under frozen",
        "Worst case",
        "Confidence: mean absolute error",
        "Mean bias",
    ]
    return format_table(header, lines)


def format_estimates(scores: pd.DataFrame) -> str:
    """Format the error of the verdict's accuracy estimate, and the coverage of its interval."""
    lines = []
    for system, subset in scores.dropna(subset="estimate").groupby("system"):
        errors = subset.estimate - subset.accuracy
        figures = f"{subset.width.mean():.1f}", f"{errors.abs().mean():.1f}", f"{errors.mean():+.1f}"
        lines.append(
            [
                str(system),
                f"{subset.covered.astype(bool).sum()} of {len(subset)}",
                *figures,
                str(subset.selection_bias.astype(bool).sum()),
            ]
        )
    header = [
        "",
        "Interval covers",
        "Mean width",
        "Estimate: mean absolute error",
        "Mean bias",
        "Selection bias detected",
    ]
    return format_table(header, lines)


def format_report(scores: pd.DataFrame, systems: list[str]) -> str:
    def format_group_name(name: str, part: pd.DataFrame) -> str:
        return f"{name} ({part.case.nunique()})"

    groups = {"all": scores, "short texts": scores[scores.short], **dict(list(scores.groupby("group", sort=False)))}
    tables = [
        format_score_table("Case", dict(list(scores.groupby("case", sort=False))), systems),
        format_score_table(
            "Group", {format_group_name(name, part): part for name, part in groups.items() if len(part)}, systems
        ),
        format_worst_cases(scores, [system for system in systems if system not in BASELINES]),
    ]
    if "estimate" in scores:
        tables.append(format_estimates(scores))
    for row in scores.itertuples():
        for code, language_scores in row.languages.items():
            accuracy, macro_f1 = language_scores["accuracy"], language_scores["macro_f1"]
            tables.append(f"{row.system}, {row.case}, {code}: {accuracy:.1f} / {macro_f1:.1f}")
    return "\n".join(tables)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with cases.json and CORPUS/SPLIT.parquet")
    parser.add_argument(
        "--systems", nargs="+", choices=[*VARIANTS, *BASELINES, *STAGES], default=["auto", "cnn", *BASELINES]
    )
    parser.add_argument("--set", choices=["main", *OTHER_SETS], default="main")
    parser.add_argument("--cases", default="", help="a regular expression that the names must match")
    parser.add_argument("--labels", type=int, help="how many target rows keep their labels; excludes three cases")
    parser.add_argument("--picked", choices=SELECTIONS, default="random", help="how those rows are chosen")
    parser.add_argument("--split", choices=["test", "target"], default="test")
    parser.add_argument("--runs", type=Path, default=Path("runs/cases"), help="the cache directory")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="concurrent runs; the cores are divided among them"
    )
    options = parser.parse_args()
    if options.split == "test" and set(options.systems) & set(STAGES):
        parser.error("teacher and self-training label only the unlabelled target: pass --split target")
    return options


if __name__ == "__main__":
    options = parse_arguments()
    cases = [case for case in read_cases(options.data, options.set) if re.search(options.cases, case.name)]
    if options.labels is not None:
        cases = [
            replace(case, label_count=options.labels, selection=options.picked)
            for case in cases
            if case.supports_labels
        ]
    print(format_report(collect_scores(cases, options), options.systems))
