"""Serving costs: an export's size, cold start and latency, and the command's startup, compared with the baselines.

Run it on an idle machine. The two models that it trains are cached under `runs/serving`.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import pandas as pd
from case_data import Case, read_cases
from case_systems import train_classifier
from experiments import format_table, print_sections, select_rows
from sentence_transformers import SentenceTransformer
from speed import ROUNDS, measure_seconds
from tokenizers import Tokenizer

import hf_dann
from hf_dann.hub.export_card import build_usage_snippet
from hf_dann.inference.export.runtime import Runtime
from hf_dann.runs.exports import ExportConfig
from hf_dann.vectors.loading import DEFAULT_VECTORS

CASES = {"cnn": "amazon:books>kitchen", "encoder": "massive:en>de"}
RUNS_DIRECTORY = Path("runs/serving")
PEAK_MEMORY_SNIPPET = "\nprint([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"


def load_case(data: Path, kind: str) -> Case:
    return next(case for case in read_cases(data) if case.name == CASES[kind])


def load_or_train(data: Path, kind: str) -> hf_dann.Classifier:
    if not (RUNS_DIRECTORY / kind / "config.json").exists():
        train_classifier(load_case(data, kind), Path("runs/cases"), output_dir=RUNS_DIRECTORY / kind)
    return hf_dann.Classifier.from_pretrained(RUNS_DIRECTORY / kind)


def export_model(data: Path, kind: str, prune: bool) -> Path:
    """Export the model. With `prune`, the vocabulary is pruned to its training texts."""
    directory, case = RUNS_DIRECTORY / f"{kind}-{'pruned' if prune else 'full'}", load_case(data, kind)
    if ExportConfig.load_if_present(directory) is None:
        load_or_train(data, kind).export(directory, [case.training_source, case.build_target([])] if prune else None)
    return directory


def create_runner(directory: Path) -> Callable[[list[str]], np.ndarray]:
    config = ExportConfig.load_if_present(directory)
    runtime = Runtime(
        directory / "model.onnx", Tokenizer.from_file(str(directory / "tokenizer.json")), config.max_characters
    )
    return lambda texts: runtime.run(texts, None)


def measure_cold_start(directory: Path) -> list[str]:
    """Return the seconds and the peak memory of a new Python process that runs the card's snippet."""
    command = [sys.executable, "-c", build_usage_snippet(ExportConfig.load_if_present(directory)) + PEAK_MEMORY_SNIPPET]
    fastest = min(measure_seconds(lambda: subprocess.check_output(command, cwd=directory)) for _ in range(ROUNDS))
    kilobytes = int(subprocess.check_output(command, cwd=directory).split()[-1])
    return [f"{fastest:.2f}", f"{kilobytes / 1000:,.0f}"]


def benchmark_exports(data: Path) -> str:
    lines = []
    for kind in CASES:
        classifier, test = load_or_train(data, kind), load_case(data, kind).test
        expected, labels = classifier.predict_proba(test.text), np.array(classifier.labels)
        lines.append([kind, "", f"{100 * np.mean(labels[expected.argmax(1)] == test.label):.1f}", "", "", "", ""])
        for prune in (False, True):
            run = create_runner(directory := export_model(data, kind, prune))
            actual = np.concatenate([run([text]) for text in test.text])
            lines.append(
                [
                    f"{directory.name}, {ExportConfig.load_if_present(directory).weight_bits} bits",
                    f"{sum(file.stat().st_size for file in directory.iterdir()) / 1e6:.1f}",
                    f"{100 * np.mean(labels[actual.argmax(1)] == test.label):.1f}",
                    f"{np.mean(actual.argmax(1) == expected.argmax(1)):.1%}",
                    f"{np.abs(actual - expected).max():.0e}",
                    *measure_cold_start(directory),
                ]
            )
    return format_table(["", "MB", "Accuracy", "Same label", "Largest difference", "Cold start, s", "Peak MB"], lines)


def measure_latencies(systems: dict[str, Callable[[list[str]], Any]], texts: list[str]) -> dict[str, str]:
    """Return each system's median milliseconds for one text. Systems alternate every 20 texts, and no text repeats."""
    times: dict[str, list[float]] = {name: [] for name in systems}
    for start in range(0, len(texts), 20):
        for name, predict in systems.items():
            times[name] += [measure_seconds(predict, [text]) for text in texts[start : start + 20]]
    return {name: f"{1000 * statistics.median(durations):.2f}" for name, durations in times.items()}


def benchmark_single_text(data: Path) -> str:
    source = load_case(data, "cnn").source
    systems = {
        "cnn, pruned export": create_runner(export_model(data, "cnn", True)),
        "cnn, Classifier": load_or_train(data, "cnn").predict,
        "model2vec classifier": baselines.fit_timing_model2vec(source),
        "fastText": baselines.fit_fasttext(source, []),
    }
    tweets, reviews = (list(select_rows(data, name, "test").text[:800]) for name in ("umsab:en", "amazon:dvd"))
    columns = [measure_latencies(systems, texts) for texts in (tweets, reviews)]
    return format_table(
        ["One text, ms", "Tweets", "Reviews"], ([name, *(column[name] for column in columns)] for name in systems)
    )


def benchmark_encoder(data: Path) -> str:
    texts = list(load_case(data, "encoder").test.text)
    batched = {
        "Classifier": load_or_train(data, "encoder").predict,
        "encode": SentenceTransformer(DEFAULT_VECTORS).encode,
    }
    exported = {
        f"{'pruned' if prune else 'full'} export": create_runner(export_model(data, "encoder", prune))
        for prune in (False, True)
    }
    single_text_latencies = measure_latencies(batched | exported, texts[:200])
    rounds = [{name: measure_seconds(predict, texts) for name, predict in batched.items()} for _ in range(ROUNDS)]
    rates = {name: f"{len(texts) / min(durations[name] for durations in rounds):,.0f}" for name in batched}
    return format_table(
        ["", "One text, ms", "Texts a second"],
        ([name, single_text_latencies[name], rates.get(name, "")] for name in single_text_latencies),
    )


def benchmark_startup(data: Path) -> str:
    with tempfile.TemporaryDirectory() as directory:
        pd.DataFrame({"text": ["The kettle leaks."]}).to_csv(file := f"{directory}/one.csv", index=False)
        commands = {"import hf_dann": ["-c", "import hf_dann"]}
        commands |= {f"predict, {kind}": ["-m", "hf_dann", "predict", RUNS_DIRECTORY / kind, file] for kind in CASES}
        rounds = [
            {
                name: measure_seconds(subprocess.check_output, [sys.executable, *command])
                for name, command in commands.items()
            }
            for _ in range(ROUNDS)
        ]
    return format_table(
        ["", "Seconds"], ([name, f"{min(durations[name] for durations in rounds):.1f}"] for name in commands)
    )


SECTIONS = {
    "exports": benchmark_exports,
    "one-text": benchmark_single_text,
    "encoder": benchmark_encoder,
    "start": benchmark_startup,
}

if __name__ == "__main__":
    print_sections(__doc__, SECTIONS)
