"""Hashes of a model's training texts, for runs that continue training it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.runs.directory import HASHES_FILE, RUN_FILE


def get_complete_hashes(hashes: np.ndarray | None, run: dict[str, Any] | None) -> np.ndarray | None:
    """Return `hashes`, or `None` if `run` continued from a base model whose training texts are unknown."""
    return hashes if (run or {}).get("all_texts_hashed", True) else None


def load_seen_hashes(model: ClassificationModel) -> np.ndarray | None:
    """Return the training hashes in the directory of `model`: empty for a new model, and `None` if unknown."""
    if not model.name_or_path:
        is_fitted = model.config.ngram_features > 0
        return None if is_fitted else np.zeros(0, np.uint64)
    hashes_path, run_path = Path(model.name_or_path, HASHES_FILE), Path(model.name_or_path, RUN_FILE)
    if not (hashes_path.is_file() and run_path.is_file()):
        return None
    return get_complete_hashes(np.load(hashes_path), json.loads(run_path.read_bytes()))
