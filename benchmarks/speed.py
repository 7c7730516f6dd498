"""Wall-clock speed of training and prediction, compared with plain PyTorch and the baselines in the same run.

Run it on an idle machine. No text is looked up in the same cache twice.
"""

import copy
import dataclasses
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import pandas as pd
import plain
import pyarrow as pa
import torch
from case_data import read_cases
from case_systems import VARIANTS
from experiments import (
    format_table,
    load_vocabulary,
    mask_labels,
    measure_command,
    print_sections,
    read_split,
    select_rows,
)
from torch import nn
from torch.nn import functional
from transformers import TrainerCallback, pipeline

import hf_dann
from hf_dann.data import write_table
from hf_dann.models.modeling_base import ClassifierOutput
from hf_dann.models.words import WordCache

MIXED, SINGLE_TEXT = "100,000 mixed", "one text"
ROUNDS = 3
# The case that the README names, and those with the most tokens for each of the two extractors.
TIMED_CASES = ("massive:en>de", "sentiment3:movies>airline", "amazon:kitchen>books")
ENCODER_CASE = "sib200:en>de"
KINDS = ("avg", "tfidf", "cnn", "han", "mhan-dense", "mhan-gru", "mhan-bigru")
System = tuple[
    Callable[[], baselines.Predict], int | None
]  # a predictor factory, and its maximum of texts per workload


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def train_model(data: Path, kind: str, **options: Any) -> hf_dann.Classifier:
    books, kitchen = select_rows(data, "amazon:books", "train"), select_rows(data, "amazon:kitchen", "train")
    options |= {"vectors": load_vocabulary(), "verbose": False, "save_strategy": "no"}
    if kind.startswith("mhan"):
        both = pd.concat([books, kitchen.assign(language="xx")])
        return hf_dann.train_mhan(both, layer=kind.removeprefix("mhan-"), rounds=1, **options)
    # These models are only timed. With a source-only teacher they have the default sizes, and no encoder runs.
    options["vectors"] = dataclasses.replace(load_vocabulary(), is_default=False)
    return hf_dann.train(books, mask_labels(kitchen, 0), extractor=kind, **options)


class StepRecorder(TrainerCallback):
    """A record of each step's start time and of the extractor's inputs in that step."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.steps: list[list[Any]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        extractor = kwargs["model"].base_model.extractor
        extractor.register_forward_pre_hook(lambda _, inputs: self.steps[-1].append(inputs[0]))

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.times.append(time.perf_counter())
        self.steps.append([])


def measure_plain_steps(classifier: hf_dann.Classifier, steps: list[list[Any]]) -> float:
    """Return a plain loop's seconds per step on the same batches: five for the critic, if any, then the main one."""
    extractor, size = plain.build_reference(classifier.model), classifier.model.base_model.output_size
    head = nn.Sequential(nn.Dropout(classifier.model.config.dropout), nn.Linear(size, 2))
    critic = nn.Sequential(nn.Linear(size, 100), nn.ReLU(), nn.Linear(100, 1))
    optimizer = torch.optim.Adam([*extractor.parameters(), *head.parameters()], 0.01)
    critic_optimizer = torch.optim.Adam(critic.parameters(), 5e-4)

    def compute_critic_gap(features: torch.Tensor) -> torch.Tensor:
        source, target = critic(features).chunk(2)
        return source.mean() - target.mean()

    def run_step(*passes: list[list[int]]) -> None:
        for documents in passes[:-1]:
            for start in range(0, len(documents), 64):
                with torch.no_grad():
                    features = extractor(documents[start : start + 64])
                critic_optimizer.zero_grad()
                (-compute_critic_gap(features)).backward()
                critic_optimizer.step()
                for weight in critic.parameters():
                    weight.data.clamp_(-0.01, 0.01)
        features = extractor(passes[-1])
        loss = functional.cross_entropy(head(features[:32]), torch.arange(32) % 2)
        optimizer.zero_grad()
        (loss + 0.1 * compute_critic_gap(features) if passes[:-1] else loss).backward()
        optimizer.step()

    lists = [
        [[row.tolist() for row in tokens.ids.split(tokens.lengths.tolist())] for tokens in passes] for passes in steps
    ]
    return statistics.mean(measure_seconds(run_step, *passes) for passes in lists)


def benchmark_training(data: Path) -> str:
    lines = []
    for kind in KINDS:
        recorder, step_count = StepRecorder(), {"avg": 10, "tfidf": 10, "cnn": 3, "han": 1}.get(kind, 4)
        options = {"ngrams": False} if kind.startswith("mhan") else {"recipe": "paper", "max_target_rows": 10}
        classifier = train_model(
            data, kind, max_steps=step_count + 3, max_validation_rows=10, callbacks=[recorder], **options
        )
        step_seconds = (recorder.times[-1] - recorder.times[2]) / step_count
        plain_seconds = measure_plain_steps(classifier, recorder.steps[2:-1])
        lines.append(
            [
                kind,
                f"{1000 * step_seconds:,.0f}",
                f"{1000 * plain_seconds:,.0f}",
                f"{plain_seconds / step_seconds:.1f}x",
            ]
        )
    return format_table(["Training step", "ms", "plain PyTorch, ms", "ratio"], lines)


def shuffle_texts(*tables: pd.DataFrame) -> list[str]:
    return list(pd.concat([table.text for table in tables]).drop_duplicates().sample(frac=1, random_state=0))


def build_workloads(data: Path) -> dict[str, list[str]]:
    """Return the texts to predict once each. No timed model was trained on them, except on parts of `MIXED`."""
    unseen = [
        select_rows(data, "amazon:dvd+electronics", "train"),
        read_split(data, "amazon", "test"),
        read_split(data, "yelp", "train"),
    ]
    english = shuffle_texts(*unseen, select_rows(data, "cls10:en", "train"), select_rows(data, "cls10:en", "test"))
    all_texts = shuffle_texts(*(pd.read_parquet(file) for file in sorted(data.glob("*/*.parquet"))))
    return {
        "first 1,000": english[:1000],
        f"next {len(english) - 2300:,}": english[2300:],
        "next 1,000": english[1000:2000],
        SINGLE_TEXT: english[2000:2300],
        "short": list(select_rows(data, "brighter:en", "train").text),
        "long": list(select_rows(data, "masakhanews:en", "test").text),
        "Japanese": list(select_rows(data, "cls10:ja", "test").text[:3000]),
        MIXED: all_texts[:100_000],
    }


def copy_without_caches(classifier: hf_dann.Classifier) -> hf_dann.Classifier:
    """Return a copy of `classifier` with empty caches."""
    tokenizer = copy.copy(classifier.tokenizer)
    tokenizer.words = WordCache(tokenizer.backend_tokenizer)
    return hf_dann.Classifier(copy.deepcopy(classifier.model), tokenizer)


def measure_costs(
    create_predictor: Callable[[], baselines.Predict], workloads_by_title: dict[str, list[str]], max_texts: int | None
) -> list[float]:
    """Return the seconds per text for each workload. `create_predictor` returns a predictor with empty caches."""
    results = []
    for title, texts in workloads_by_title.items():
        if title == MIXED or not results:
            (predict := create_predictor())(["Set", "up"])
        if title == SINGLE_TEXT:
            results.append(statistics.median(measure_seconds(predict, [text]) for text in texts[:max_texts]))
        else:
            results.append(measure_seconds(predict, texts[:max_texts]) / len(texts[:max_texts]))
    return results


def compare_systems(
    systems: dict[str, System], workloads_by_title: dict[str, list[str]], rounds: int
) -> list[list[str]]:
    """Return each system's best of `rounds`. The systems are interleaved, because a shared machine's speed drifts."""
    results = [
        [
            measure_costs(create_predictor, workloads_by_title, max_texts)
            for create_predictor, max_texts in systems.values()
        ]
        for _ in range(rounds)
    ]

    def format_cell(title: str, cost: float) -> str:
        return f"{1000 * cost:.2f} ms" if title == SINGLE_TEXT else f"{1 / cost:,.0f}"

    return [
        [name, *map(format_cell, workloads_by_title, best)]
        for name, best in zip(systems, np.min(results, 0), strict=True)
    ]


def create_classifier_predictor(classifier: hf_dann.Classifier) -> baselines.Predict:
    return partial(copy_without_caches(classifier).predict, language="en")


def create_stock_pipeline(classifier: hf_dann.Classifier, stub: bool = False) -> baselines.Predict:
    """Create the stock pipeline. `stub` replaces the model and the tokenizer, which leaves the pipeline's overhead."""
    fresh = copy_without_caches(classifier)
    stock: Any = pipeline("text-classification", fresh.model, tokenizer=fresh.tokenizer, batch_size=64)
    if stub:
        encodings = itertools.cycle([fresh.tokenizer("a " * size, return_tensors="pt") for size in range(20, 400, 20)])
        stock.preprocess = lambda _: next(encodings)
        fresh.model.forward = lambda input_ids, **_: ClassifierOutput(logits=torch.zeros(len(input_ids), 2))
    return stock


def create_plain_predictor(classifier: hf_dann.Classifier) -> baselines.Predict:
    """Run only the plain extractor on padded batches of 32. Unlike `Classifier`, it has no n-gram branch."""
    extractor = plain.build_reference(classifier.model).eval()

    @torch.inference_mode()
    def predict(texts: list[str]) -> None:
        for start in range(0, len(texts), 32):
            extractor(classifier.tokenizer(texts[start : start + 32], language="en")["input_ids"])

    return predict


def benchmark_prediction(data: Path) -> str:
    workloads_by_title, source = build_workloads(data), select_rows(data, "amazon:books", "train")
    predict_fasttext, predict_model2vec = baselines.fit_fasttext(source, []), baselines.fit_timing_model2vec(source)
    flat_models = {kind: train_model(data, kind, max_steps=4, max_target_rows=20_000) for kind in KINDS[:3]}
    fast: dict[str, System] = {
        kind: (partial(create_classifier_predictor, model), None) for kind, model in flat_models.items()
    }
    fast |= {
        "cnn, stock pipeline": (partial(create_stock_pipeline, flat_models["cnn"]), 35_000),
        "pipeline overhead": (partial(create_stock_pipeline, flat_models["cnn"], True), 2000),
        "fastText": (lambda: predict_fasttext, None),
        "model2vec classifier": (lambda: copy.deepcopy(predict_model2vec.__self__).predict, 5000),
    }
    slow: dict[str, System] = {"MiniLM encoder": (partial(baselines.fit_minilm, source[:8], []), 48)}
    for kind in KINDS[3:]:
        classifier = train_model(data, kind, max_steps=4, **({"max_target_rows": 500} if kind == "han" else {}))
        slow[kind] = partial(create_classifier_predictor, classifier), 3000 if kind == "mhan-dense" else 1000
        slow[f"{kind}, plain PyTorch"] = partial(create_plain_predictor, classifier), 64
    lines = compare_systems(fast, workloads_by_title, ROUNDS) + compare_systems(slow, workloads_by_title, 1)
    return (
        format_table(["Texts a second", *workloads_by_title], lines)
        + "\n"
        + benchmark_command(flat_models["cnn"], workloads_by_title[MIXED])
    )


def benchmark_command(classifier: hf_dann.Classifier, texts: list[str]) -> str:
    with tempfile.TemporaryDirectory() as directory:
        classifier.save_pretrained(directory)
        lines = []
        for row_count in (1, 1000, len(texts)):
            pd.DataFrame({"text": texts[:row_count]}).to_parquet(file := f"{directory}/texts.parquet")
            lines.append([f"{row_count:,}", *measure_command("predict", directory, file)])
    return format_table(["Rows for hf-dann predict, cnn", "seconds", "private GB"], lines)


def benchmark_lengths(data: Path) -> str:
    """Time the same 2 million characters in documents of two lengths, and typical documents with one of 20 MB."""
    texts, lines = max(list(build_workloads(data).values())[:-1], key=len), []
    joined = " ".join(texts[6000:])
    for kind in ("avg", "cnn", "han"):
        classifier = train_model(data, kind, max_steps=4, max_length=4096, max_target_rows=100)
        cells = []
        for documents in (
            *([joined[start : start + size] for start in range(0, 2_000_000, size)] for size in (800, 8000)),
            texts[4000:6000],
            [*texts[4000:5000], (joined * 2)[:20_000_000], *texts[5000:6000]],
        ):
            predict = create_classifier_predictor(classifier)
            predict(texts[:4000] if kind != "han" else texts[:500])
            cells.append(f"{1000 * measure_seconds(predict, documents):,.0f}")
        lines.append([kind, *cells])
    return format_table(
        ["Milliseconds", "2,500 short", "250 ten times as long", "2,000 reviews", "and a huge one"], lines
    )


def benchmark_scale(data: Path) -> str:
    """Measure time and memory as the rows grow tenfold. The reviews repeat, with a suffix that makes each distinct."""
    reviews, lines = read_split(data, "amazon", "train")[:10_000], []
    with tempfile.TemporaryDirectory() as directory:
        select_rows(data, "cls10:de", "train")[["text"]][:500].to_parquet(target := f"{directory}/target.parquet")
        for row_count in (100_000, 1_000_000):
            file, model = f"{directory}/{row_count}.parquet", f"{directory}/{row_count}"
            copies = (reviews.assign(text=reviews.text + f" {copy}") for copy in range(row_count // len(reviews)))
            write_table(map(pa.Table.from_pandas, copies), file)
            options = ["--target", target, "--output", model, "--extractor", "avg", "--max-steps", 20]
            training_cost = measure_command("train", "--source", file, *options)
            lines.append([f"{row_count:,} rows", *training_cost, *measure_command("predict", model, file)])
    return format_table(["", "train, seconds", "private GB", "predict, seconds", "private GB"], lines)


def benchmark_default_runs(data: Path) -> str:
    """Time `hf-dann train` with its defaults and no cache, and the model's prediction of the test rows."""
    lines = []
    for case in (case for case in read_cases(data) if case.name in TIMED_CASES):
        with tempfile.TemporaryDirectory() as directory:
            source, target, model = (Path(directory, name) for name in ("source.parquet", "target.parquet", "model"))
            case.training_source.to_parquet(source)
            case.build_target([]).to_parquet(target)
            cost = measure_command("train", "--source", source, "--target", target, "--output", model)
            megabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e6
            classifier, texts = hf_dann.Classifier.from_pretrained(model), list(case.test.text)
            rate = len(texts) / measure_seconds(classifier.predict, texts)
        lines.append([case.name, classifier.model.config.extractor, *cost, f"{megabytes:.0f}", f"{rate:,.0f}"])
        print(lines[-1], file=sys.stderr)
    return format_table(["Case", "auto chose", "seconds", "private GB", "directory MB", "texts a second"], lines)


def benchmark_encoders(data: Path) -> str:
    """Measure each of the three encoders on a short-text case without a cache, in CPU seconds of one thread."""
    (case,) = (case for case in read_cases(data) if case.name == ENCODER_CASE)
    threads, lines = torch.get_num_threads(), []
    torch.set_num_threads(1)
    for system in ("auto", "mpnet", "labse"):
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            hf_dann.train(case.training_source, case.build_target([]), directory, verbose=False, **VARIANTS[system])
            training_seconds = time.process_time() - start
            megabytes = sum(file.stat().st_size for file in Path(directory).iterdir()) / 1e6
            classifier = hf_dann.Classifier.from_pretrained(directory)
        accuracy = classifier.evaluate(case.test)["accuracy"]
        start = time.process_time()
        classifier.predict(list(case.test.text))
        rate = len(case.test) / (time.process_time() - start)
        lines.append([system, f"{100 * accuracy:.1f}", f"{training_seconds:.0f}", f"{rate:.0f}", f"{megabytes:.0f}"])
        print(lines[-1], file=sys.stderr)
    torch.set_num_threads(threads)
    return format_table(["Encoder", "accuracy", "training, seconds", "texts a second", "directory MB"], lines)


SECTIONS = {
    "runs": benchmark_default_runs,
    "encoders": benchmark_encoders,
    "scale": benchmark_scale,
    "lengths": benchmark_lengths,
    "training": benchmark_training,
    "prediction": benchmark_prediction,
}

if __name__ == "__main__":
    print_sections(__doc__, SECTIONS)
