"""Model loading from a directory or the Hub, with errors that name the missing or corrupt file."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForSequenceClassification

from hf_dann.downloads import DOWNLOAD_OPTIONS, ModelSource, translate_hub_read_errors
from hf_dann.errors import InputError
from hf_dann.models import DannTokenizer
from hf_dann.models.configuration import TextConfig
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.runs.directory import CONFIG_FILE, HASHES_FILE, RUN_FILE, WEIGHTS_FILE
from hf_dann.runs.exports import ExportConfig

# An encoder's embedding table may have more rows than its tokenizer has tokens.
MAX_EMBEDDING_PADDING_FRACTION = 0.02

Content = TypeVar("Content")


def read_json(path: Path) -> Any:
    """Parse a JSON file."""
    return json.loads(path.read_bytes())


def check_weights(path: Path) -> None:
    """Raise an error unless `path` is a complete safetensors file."""
    # safetensors reports an unreadable file as missing, so open it first to get a PermissionError.
    with path.open("rb"), safe_open(path, "pt"):
        pass


class SavedModel:
    """A loader for the components of a model in a local directory or on the Hub.

    Args:
        name: A directory, a Hub id, or `ID@REVISION`.
        **hub_options: Options of `from_pretrained`, such as `revision` and `token`.
    """

    def __init__(self, name: str | os.PathLike[str], **hub_options: Any) -> None:
        self.name, self.subfolder = os.fspath(name), hub_options.pop("subfolder", "")
        download_options = {key: hub_options.pop(key) for key in DOWNLOAD_OPTIONS & hub_options.keys()}
        with translate_hub_read_errors(self.name, "model"):
            self.source = ModelSource(name, **download_options)
        self.directory, self.load_options = self.source.directory / self.subfolder, hub_options

    def get_path(self, filename: str) -> Path | None:
        """Return the local path of `filename`, after downloading it if necessary, or `None` if it is absent."""
        with translate_hub_read_errors(self.name, "model"):
            return self.source.find_file(filename, self.subfolder)

    def read_file(self, filename: str, reader: Callable[[Path], Content]) -> Content:
        """Return `reader` applied to the path of `filename`. On any failure, raise an `InputError` that names it."""
        path = self.get_path(filename)
        if path is None:
            raise InputError(f"{self.name} is an incomplete model: it has no {filename}.")
        try:
            return reader(path)
        except PermissionError as error:
            raise InputError(f"Cannot load the model {self.name}: permission denied for its {filename}.") from error
        except Exception as error:  # the readers have no exception class in common
            raise InputError(
                f"Cannot load the model {self.name}: its {filename} is damaged or truncated ({error})."
            ) from error

    def load_config(self) -> TextConfig:
        """Load the configuration, which must be that of a finished DANN or MHAN."""
        if not self.get_path(CONFIG_FILE) and any(self.directory.glob("checkpoint-*")):
            raise InputError(
                f"{self.name} is an incomplete model: its training is unfinished. Continue it with --resume."
            )
        if ExportConfig.load_if_present(self.directory):
            raise InputError(f"{self.name} is an ONNX export, not a model. Its README.md shows how to run it.")
        self.read_file(CONFIG_FILE, read_json)
        with translate_hub_read_errors(self.name, "model"):
            config = AutoConfig.from_pretrained(self.directory, trust_remote_code=False, **self.load_options)
        if not isinstance(config, TextConfig):
            raise InputError(f"{self.name} is a {config.model_type} model, not a DANN or an MHAN.")
        return config

    def load_model(self, config: TextConfig) -> ClassificationModel:
        """Load the model on the CPU. Raise `InputError` for a missing weight or a shape mismatch."""
        if self.get_path(f"{WEIGHTS_FILE}.index.json") is None:
            self.read_file(WEIGHTS_FILE, check_weights)
        options: dict[str, Any] = {
            "use_safetensors": True,
            "output_loading_info": True,
            "ignore_mismatched_sizes": True,
        }
        with translate_hub_read_errors(self.name, "model"):
            model, loading_info = AutoModelForSequenceClassification.from_pretrained(
                self.source.fetch_model(self.subfolder), config=config, **options, **self.load_options
            )
        if invalid_keys := sorted(
            {*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])}
        ):
            raise InputError(
                f"{self.name} is an invalid model: its {WEIGHTS_FILE} does not fit its {CONFIG_FILE}. Missing weights "
                f"or mismatched shapes: {', '.join(invalid_keys[:5])}."
            )
        # Copy the weights out of the memory-mapped file, because Windows cannot replace a file while it is mapped.
        model.load_state_dict({name: tensor.clone() for name, tensor in model.state_dict().items()}, assign=True)
        return model

    def load_tokenizer(self, config: TextConfig) -> DannTokenizer:
        """Load the tokenizer, whose vocabulary size must match `config.vocab_size`."""
        self.read_file("tokenizer_config.json", read_json)
        with translate_hub_read_errors(self.name, "model"):
            directory = self.source.fetch_tokenizer(self.subfolder)
        tokenizer = self.read_file(
            "tokenizer.json", lambda _: DannTokenizer.from_pretrained(directory, **self.load_options)
        )
        max_padding_fraction = MAX_EMBEDDING_PADDING_FRACTION if getattr(config, "encoder_config", None) else 0
        vocab_size = tokenizer.backend_tokenizer.get_vocab_size()
        if not (1 - max_padding_fraction) * config.vocab_size <= vocab_size <= config.vocab_size:
            raise InputError(
                f"The tokenizer.json of {self.name} belongs to another model: it has {vocab_size:,} tokens, and "
                f"this model has {config.vocab_size:,}."
            )
        return tokenizer

    def load_run(self) -> dict[str, Any] | None:
        """Load `run.json`, or return `None` if it is absent."""
        return self.read_file(RUN_FILE, read_json) if self.get_path(RUN_FILE) else None

    def load_training_hashes(self) -> np.ndarray | None:
        """Load the hashes of the training texts. They are never pushed, so only a local directory has them."""
        return self.read_file(HASHES_FILE, np.load) if (self.directory / HASHES_FILE).is_file() else None
