"""What must be equal when a run is resumed: the options, the data, and the files that the user gave."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import PreTrainedConfig
from xxhash import xxh3_64

from hf_dann.data import compute_text_hashes
from hf_dann.data.label_tensors import encode_table_labels
from hf_dann.downloads import resolve_revisions
from hf_dann.inference.classifier import Classifier
from hf_dann.models.configuration import TextConfig
from hf_dann.revisions import split_revision
from hf_dann.runs.directory import REVISIONS_KEY
from hf_dann.training.arguments import get_field_names
from hf_dann.vectors.loading import Vectors
from hf_dann.vectors.vocabulary import Vocabulary

UNCOMPARED_PREFIXES = ("save_", "logging_", "eval_", "hub_", "push_", "report_")  # of training arguments
UNCOMPARED_SETTINGS = {"encoder_config", "unknown_token_ids"}  # they follow from the compared inputs
CONTENT_PATTERNS = ("*.safetensors", "pytorch_model*.bin", "tokenizer.json")
BLOCK_BYTES = 1 << 24


def iter_content(value: Any) -> Iterator[bytes | memoryview]:
    """Yield the bytes of what an option names. A file or directory counts by its content, so it may be moved."""
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield key.encode()
            yield from iter_content(value[key])
    elif isinstance(value, Vectors):
        yield from ("\n".join(value.words).encode(), value.matrix.tobytes())
    elif isinstance(value, Vocabulary):
        yield value.table.numpy().tobytes()
    elif isinstance(value, Classifier):
        for tensor in value.model.state_dict().values():
            yield tensor.cpu().flatten().view(torch.uint8).numpy().data
    elif (path := Path(name := split_revision(value)[0])).exists():
        paths = (
            [match for pattern in CONTENT_PATTERNS for match in sorted(path.glob(pattern))] if path.is_dir() else [path]
        )
        for file_path in paths:
            with file_path.open("rb") as file:
                while block := file.read(BLOCK_BYTES):
                    yield block
    else:  # a Hub id, whose commit is compared under REVISIONS_KEY
        yield name.encode()


def compute_content_digest(value: object) -> str | None:
    """Return a hash of what an option names, or `None` if it was not given."""
    if value is None:
        return None
    digest = xxh3_64()
    for block in iter_content(value):
        digest.update(block)
    return digest.hexdigest()


def list_pinned_specs(value: object) -> list[str]:
    """Return `ID@COMMIT` for each Hub id in an option's value or in a nested mapping of values."""
    if isinstance(value, Mapping):
        return [spec for key in sorted(value) for spec in list_pinned_specs(value[key])]
    return [f"{repo_id}@{commit}" for repo_id, commit in resolve_revisions([value]).items()]


def compute_data_digest(hashes: np.ndarray, labels: torch.Tensor) -> str:
    """Return one hash of all rows, given the hash of each text and the labels."""
    return hashlib.sha256(hashes.tobytes() + labels.numpy().tobytes()).hexdigest()


def compute_tables_digest(tables: list[Dataset], config: TextConfig) -> str:
    """Return the data digest of tables that are not tokenized yet."""
    hashes = np.concatenate([compute_text_hashes(table) for table in tables])
    return compute_data_digest(hashes, torch.cat([encode_table_labels(table, config) for table in tables]))


def compute_fingerprint(config: TextConfig, options: dict[str, Any], files: Mapping[str, object]) -> dict[str, Any]:
    """Return a run's settings, without any that only a library's version decides.

    Args:
        config: The model's configuration.
        options: The training arguments and other options that the user gave.
        files: The vectors, models and other files that the user gave, by their name in an error message.
    """
    names = get_field_names(config) - get_field_names(PreTrainedConfig) - UNCOMPARED_SETTINGS
    settings = {name: getattr(config, name) for name in [*sorted(names), "id2label", "problem_type"]}
    settings |= {name: value for name, value in options.items() if not name.startswith(UNCOMPARED_PREFIXES)}
    settings[REVISIONS_KEY] = list_pinned_specs(files)
    return settings | {name: compute_content_digest(value) for name, value in files.items()}
