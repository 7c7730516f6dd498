"""A disk cache of the teacher encoder's embeddings and fine-tuned weights, shared by cases and variants.

Entries are keyed by the code, the weights, the token ids and the settings. Runs that use this cache are not timed.
"""

import ast
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "src" / "hf_dann"
ENCODER_MODULES = [
    "adaptation/embeddings.py",
    "adaptation/precision.py",
    "data/batch_sampler.py",
    "models/extractors.py",
    "models/pooling.py",
    "models/pretrained.py",
    "teachers/fine_tuning.py",
]


def compute_code_digest(files: Iterable[Path]) -> str:
    """Hash the syntax trees of `files`, ignoring comments, docstrings and formatting."""
    digest = xxh3_64()
    for file in sorted(files):
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                node.body = node.body[1:]
        digest.update(ast.dump(tree).encode())
    return digest.hexdigest()


def compute_tensor_digest(tensors: Iterable[Tensor], *settings: object) -> str:
    digest = xxh3_64(repr(settings).encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


@cache
def install_teacher_cache(cache_directory: Path) -> None:
    """Wrap the two functions through which a teacher runs its encoder.

    A `Teacher` passed as `teacher=` cannot do this: that argument changes which extractor and encoder `auto` selects.
    """
    from hf_dann.adaptation.weights import copy_trainable_weights
    from hf_dann.teachers import encoder

    compute_embeddings, fine_tune = encoder.compute_embeddings, encoder.fine_tune
    directory = cache_directory / compute_code_digest(PACKAGE_DIRECTORY / name for name in ENCODER_MODULES)
    directory.mkdir(parents=True, exist_ok=True)

    def compute_embeddings_cached(model: Any, tokens: Any, verbose: bool) -> Tensor:
        keys = [ids.numpy().tobytes() for ids in tokens.ids.split(tokens.lengths.tolist())]
        file = directory / f"features-{compute_tensor_digest(model.dann.state_dict().values())}.sqlite"
        with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (ids BLOB PRIMARY KEY, vector BLOB)")
            cached = {}
            for key in keys:
                cached.update(database.execute("SELECT * FROM features WHERE ids = ?", [key]))
            if missing_indices := [index for index, key in enumerate(keys) if key not in cached]:
                vectors = compute_embeddings(model, tokens.select(torch.tensor(missing_indices)), verbose).numpy()
                added = {keys[index]: vector.tobytes() for index, vector in zip(missing_indices, vectors, strict=True)}
                database.execute("BEGIN IMMEDIATE")
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", added.items())
                database.execute("COMMIT")
                cached |= added
        return torch.from_numpy(np.stack([np.frombuffer(cached[key], np.float32) for key in keys]))

    def fine_tune_cached(context: Any, tokens: Any, labels: Tensor, schedule: Any) -> None:
        model = context.model
        inputs = [*model.dann.state_dict().values(), *model.classifier.parameters(), tokens.ids, tokens.lengths, labels]
        digest = compute_tensor_digest(inputs, schedule, context.seed, context.config.teacher_batch_size)
        file = directory / f"weights-{digest}.pt"
        if not file.exists():
            fine_tune(context, tokens, labels, schedule)
            weights = copy_trainable_weights(model)
            tuned = {name: weights[name] for name in weights if name.startswith(("dann.", "classifier."))}
            torch.save(tuned, file.with_suffix(".part"))
            file.with_suffix(".part").replace(file)
        model.load_state_dict(torch.load(file), strict=False)

    encoder.compute_embeddings, encoder.fine_tune = compute_embeddings_cached, fine_tune_cached
