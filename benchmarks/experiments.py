"""Shared code of the benchmarks: corpus loading, a resumable queue of runs, and Markdown tables."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import pandas as pd
import psutil


@cache
def read_split(data: Path, corpus: str, split: str) -> pd.DataFrame:
    return pd.read_parquet(data / corpus / f"{split}.parquet")


def select_rows(data: Path, name: str, split: str) -> pd.DataFrame:
    """Return the rows of "CORPUS", or of "CORPUS:PART+PART" where a part is a domain or a language."""
    corpus, _, parts = name.partition(":")
    table = read_split(data, corpus, split)
    part_names = parts.split("+")
    return table[table.domain.isin(part_names) | table.language.isin(part_names)] if parts else table


def load_splits(data: Path, name: str, split: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training and test rows. With `split="validation"`, every fourth training row is the test set."""
    train = select_rows(data, name, "train")
    if split == "test":
        return train, select_rows(data, name, "test")
    return train.drop(train.index[::4]), train[::4]


def mask_labels(table: pd.DataFrame, label_count: int) -> pd.DataFrame:
    """Remove all labels but those of the first `label_count` rows. The files are shuffled."""
    return table.assign(label=[label if index < label_count else None for index, label in enumerate(table.label)])


@cache
def load_vocabulary(languages: str = "", aligned: bool = True, data: Path = Path(), corpus: str = "") -> Any:
    """Load the default vectors, or for "en+de" those of `vectors/en.vec` and `vectors/de.vec`, once per process."""
    from hf_dann import load_table
    from hf_dann.vectors.selection import choose_vocabulary

    if not languages:
        return choose_vocabulary(None, [])
    tables = [load_table(read_split(data, corpus, "train"))]
    return choose_vocabulary({code: f"vectors/{code}.vec" for code in languages.split("+")}, [], aligned, tables=tables)


@dataclass
class Run:
    """A function call whose result is cached under `runs/`, so that an interrupted script resumes."""

    function: Callable[..., dict[str, Any]]
    arguments: dict[str, Any] = field(default_factory=dict)

    def get_path(self, options: argparse.Namespace) -> Path:
        key = json.dumps([options.split, self.arguments], sort_keys=True, default=lambda function: function.__name__)
        return options.runs / f"{self.function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def execute(self, options: argparse.Namespace) -> None:
        if not self.get_path(options).exists():
            start = time.perf_counter()
            result = self.function(options.data, options.split, **self.arguments)
            result |= {"arguments": self.arguments, "seconds": time.perf_counter() - start}
            temporary_file = self.get_path(options).with_suffix(".tmp")
            temporary_file.write_text(json.dumps(result, default=str))
            temporary_file.replace(self.get_path(options))
            score = f"{result['micro_f1']:.1%}" if "micro_f1" in result else "done"
            print(f"{self.arguments}: {score} in {result['seconds']:.0f} s", file=sys.stderr)

    def load_result(self, options: argparse.Namespace) -> dict[str, Any]:
        return json.loads(self.get_path(options).read_text())


@dataclass
class Table:
    """Cells of runs whose `measure` is averaged. `show_std` appends its standard deviation."""

    title: str
    cells: dict[str, dict[str, list[Run]]]
    measure: str | Callable[[dict[str, Any]], float] = "micro_f1"
    show_std: bool = False

    def iter_runs(self) -> Iterable[Run]:
        return (run for row in self.cells.values() for cell in row.values() for run in cell)

    def to_markdown(self, options: argparse.Namespace) -> str:
        def get_measure(run: Run) -> float:
            return (
                self.measure(run.load_result(options))
                if callable(self.measure)
                else run.load_result(options)[self.measure]
            )

        def format_cell(runs: list[Run]) -> str:
            points = [100 * get_measure(run) for run in runs]
            std = f" ± {stdev(points):.1f}" if self.show_std and len(points) > 1 else ""
            return f"{mean(points):.1f}{std}" if points else ""

        columns = list(dict.fromkeys(column for row in self.cells.values() for column in row))
        lines = [[name, *(format_cell(row.get(column, [])) for column in columns)] for name, row in self.cells.items()]
        return f"### {self.title}\n\n{format_table(['', *columns], lines)}"


def measure_command(*arguments: object) -> list[str]:
    """Run hf-dann, and return its seconds and its peak private memory in GB, which excludes mapped files."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "hf_dann", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"hf-dann {arguments[0]} exited with status {process.returncode}.")
    return [f"{time.perf_counter() - start:.1f}", f"{peak / 1e9:.1f}"]


def format_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines))


def create_parser(description: str | None, sections: Iterable[str]) -> argparse.ArgumentParser:
    argument_parser = argparse.ArgumentParser(description=description)
    argument_parser.add_argument(
        "data", type=Path, help="a directory of CORPUS/SPLIT.parquet, as docs/benchmarks.md describes"
    )
    argument_parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    argument_parser.add_argument("--split", choices=["test", "validation"], default="test")
    argument_parser.add_argument("--runs", type=Path, default=Path("runs"), help="the directory of cached results")
    argument_parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="concurrent runs; the cores are divided among them"
    )
    return argument_parser


def execute_runs(requested_runs: Iterable[Run], options: argparse.Namespace) -> None:
    """Execute the runs that have no cached result."""
    options.runs.mkdir(parents=True, exist_ok=True)
    runs = {run.get_path(options): run for run in requested_runs}
    for name in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(name, str(max(1, (os.cpu_count() or 1) // options.jobs)))
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as executor:
        for future in [executor.submit(run.execute, options) for file, run in runs.items() if not file.exists()]:
            future.result()


def print_tables(tables: Sequence[Table], options: argparse.Namespace) -> None:
    execute_runs((run for table in tables for run in table.iter_runs()), options)
    print("\n".join(table.to_markdown(options) for table in tables))


def evaluate_dann(
    data: Path,
    split: str,
    source: str,
    target: str,
    labels: int = 0,
    vectors: str = "",
    one_source: bool = False,
    learning_curve: bool = False,
    inspect: Callable[..., dict[str, Any]] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train with `labels` target labels and evaluate on the target. `inspect` may return further result fields.

    `learning_curve` records the accuracy on the source's test rows after each quarter of the steps. It does not affect
    training.
    """
    import hf_dann

    target_train, test = load_splits(data, target, split)
    source_train = select_rows(data, source, "train")
    if learning_curve:
        options |= {
            "eval_dataset": select_rows(data, source, "test")[:1000],
            "eval_strategy": "steps",
            "eval_steps": 0.249,
        }
    classifier = hf_dann.train(
        source_train.assign(domain="source") if one_source else source_train,
        mask_labels(target_train, labels),
        vectors=load_vocabulary(vectors, options.get("recipe") != "paper", data, "cls10")
        if vectors
        else load_vocabulary(),
        verbose=False,
        save_strategy="no",
        **options,
    )
    result = classifier.evaluate(test) | {
        "learning_curve": [log["eval_accuracy"] for log in classifier.run["history"] if "eval_accuracy" in log],
        "confidence": float(classifier.predict_proba(test).max(1).mean()),
    }
    return result | (inspect(classifier, select_rows(data, source, "test"), test) if inspect else {})


def print_sections(description: str | None, sections: dict[str, Callable[[Path], str]]) -> None:
    """Parse the command line of a timing script, and print every section or those that `--only` names."""
    argument_parser = argparse.ArgumentParser(description=description)
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    options = argument_parser.parse_args()
    for name in options.only:
        print(sections[name](options.data), flush=True)
