"""Run the GPU tests, and time each network against its plain PyTorch version on the same device.

It needs no network and no data: the vectors are random, and the documents have the lengths and the word frequencies of
reviews. It fails if a test fails, or if a network is slower than the plain one.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_dann import DannConfig, DannModel, MhanConfig, MhanModel

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
import plain

KINDS = ("avg", "tfidf", "cnn", "han", "mhan-dense", "mhan-gru", "mhan-bigru")
VOCAB_SIZE, MEDIAN_LENGTH, MAX_LENGTH = 50_000, 120, 900
FULL_STOP_ID = 0  # the most frequent token, which gives sentences of about a dozen tokens
TRAINING_ROWS, PREDICTION_ROWS = 64, 256

Documents = list[list[int]]


def sample_documents(document_count: int, rng: np.random.Generator) -> Documents:
    """Sample token ids by Zipf's law, in documents of log-normal length."""
    frequencies = 1 / np.arange(1, VOCAB_SIZE + 1)
    lengths = rng.lognormal(np.log(MEDIAN_LENGTH), 0.8, document_count).astype(int).clip(1, MAX_LENGTH)
    ids = rng.choice(VOCAB_SIZE, lengths.sum(), p=frequencies / frequencies.sum())
    return [document.tolist() for document in np.split(ids, lengths.cumsum()[:-1])]


def create_model(kind: str, device: torch.device) -> Any:
    if kind.startswith("mhan"):
        model: Any = MhanModel(MhanConfig(layer=kind.removeprefix("mhan-"), vocab_size=VOCAB_SIZE))
    else:
        model = DannModel(DannConfig(extractor=kind, vocab_size=VOCAB_SIZE))
    if "han" in kind:
        model.extractor.is_end[FULL_STOP_ID] = True
    return model.to(device)


def wrap_model(model: Any) -> Callable[[Documents], Tensor]:
    """Return a function that runs `model` on lists of ids, like the plain network."""

    def compute_features(documents: Documents) -> Tensor:
        ids = torch.tensor(list(chain.from_iterable(documents))).to(model.device)
        lengths = torch.tensor([len(document) for document in documents]).to(model.device)
        return model(ids, lengths=lengths).pooler_output

    return compute_features


def measure_milliseconds(
    network: torch.nn.Module, compute_features: Any, batches: list[Documents], training: bool
) -> float:
    """Return the median time per batch. The first batch is a warm-up."""
    network.train(training)
    optimizer = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad])
    times = []
    for batch in batches:
        start = time.perf_counter()
        with torch.set_grad_enabled(training):
            result = compute_features(batch).square().mean()
        if training:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()
        result.item()  # synchronizes the device
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[1:]))


def compare_with_plain(device: torch.device, batch_count: int) -> list[str]:
    """Print a table of the times, and return the rows in which the plain network is faster."""
    rng, slower = np.random.default_rng(0), []
    print("| Network | ms | Plain PyTorch, ms | Ratio |\n|---|---|---|---|")
    for kind in KINDS:
        model = create_model(kind, device)
        reference = plain.build_reference(model)
        for task, row_count in (("training", TRAINING_ROWS), ("prediction", PREDICTION_ROWS)):
            batches = [sample_documents(row_count, rng) for _ in range(1 + batch_count)]
            model_time = measure_milliseconds(model, wrap_model(model), batches, task == "training")
            plain_time = measure_milliseconds(reference, reference, batches, task == "training")
            print(
                f"| {kind}, {task} | {model_time:.1f} | {plain_time:.1f} | {plain_time / model_time:.1f}x |", flush=True
            )
            if model_time > plain_time:
                slower.append(f"{kind} {task}")
    return slower


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda", help="with cpu, only the timings are run")
    parser.add_argument("--batches", type=int, default=20, help="the number of timed batches per figure")
    options = parser.parse_args()
    tests_failed = False
    if options.device.type == "cuda":
        if not torch.cuda.is_available():
            sys.exit("torch sees no GPU.")
        print(f"{torch.cuda.get_device_name(options.device)}, torch {torch.__version__}", flush=True)
        command = [sys.executable, "-m", "pytest", "-q", "tests/gpu"]
        tests_failed = subprocess.run(command, cwd=Path(__file__).parents[1]).returncode != 0
    if slower := compare_with_plain(options.device, options.batches):
        sys.exit(f"Slower than plain PyTorch: {', '.join(slower)}.")
    sys.exit("Some GPU tests failed." if tests_failed else 0)
