"""Serialization of a model directory."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from hf_dann.files import translate_write_errors
from hf_dann.hub.card import build_model_card
from hf_dann.models import DannTokenizer
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.runs.directory import CARD_FILE, HASHES_FILE, RUN_FILE, SETTINGS_FILE, STALE_TOKENIZER_FILES


def save_model(
    model: ClassificationModel,
    tokenizer: DannTokenizer,
    directory: str | os.PathLike[str],
    run: dict[str, Any] | None,
    training_hashes: np.ndarray | None = None,
) -> None:
    """Save a model with its tokenizer, remote code and card, and with `run` and `training_hashes` unless `None`."""
    with translate_write_errors(directory):
        tokenizer.save_pretrained(directory)
        for filename in (
            *STALE_TOKENIZER_FILES,
            SETTINGS_FILE,
            HASHES_FILE,
            RUN_FILE,
        ):  # stale files of a previous model
            Path(directory, filename).unlink(missing_ok=True)
        if training_hashes is not None:
            np.save(Path(directory, HASHES_FILE), training_hashes)
        if run is not None:
            Path(directory, RUN_FILE).write_text(json.dumps(run, indent=1, ensure_ascii=False), encoding="utf-8")
        save_card(directory, build_model_card(model.config, run))
        model.save_pretrained(directory)
        # safetensors writes files that only their owner can read, whatever the umask.
        for weights_file in Path(directory).glob("model*.safetensors"):
            shutil.copymode(Path(directory, "config.json"), weights_file)


def save_card(directory: str | os.PathLike[str], card: str) -> None:
    """Write `card` to `README.md` in `directory`."""
    Path(directory, CARD_FILE).write_text(card, encoding="utf-8")
