"""Loading a checkpoint of any format version. No other module knows how the formats differ."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hf_dann.adaptation.stage_outputs import PseudoLabels
from hf_dann.pipeline.options import ModelOptions
from hf_dann.pipeline.stage_cache import load_stage_output
from hf_dann.runs.directory import CONFIG_FILE, DATA_DIGEST_FILE

REFITTED_PREFIXES = ("ngrams.", "calibration.")


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that a run resumes from.

    Attributes:
        path: Its directory.
        config: The content of its `config.json`.
        max_steps: The length of its run, which another release may have planned differently.
        pseudo_labels: Those of a DANN, from format 2 on.
        data_digest: The hash of its run's texts and labels, from format 3 on.
    """

    path: Path
    config: dict[str, Any]
    max_steps: int
    pseudo_labels: PseudoLabels | None
    data_digest: str | None


def load_checkpoint(path: Path | None) -> Checkpoint | None:
    """Read what the stages need of the checkpoint at `path`, if there is one."""
    if path is None:
        return None
    config, state = (json.loads((path / name).read_bytes()) for name in (CONFIG_FILE, "trainer_state.json"))
    data_digest = (path / DATA_DIGEST_FILE).read_text() if (path / DATA_DIGEST_FILE).is_file() else None
    return Checkpoint(path, config, int(state["max_steps"]), load_stage_output(PseudoLabels, path), data_digest)


def migrate_options(options: ModelOptions, checkpoint: Checkpoint | None) -> ModelOptions:
    """Return the options under which this release builds the model that the checkpoint's release built."""
    if checkpoint is None:
        return options
    saved, version = checkpoint.config, checkpoint.config["format_version"]
    defaults = {"unknown_token_ids": saved.get("unknown_token_ids", [])}
    if version == 1 and options.extractor == "auto":  # format 1 had no `auto`
        options = replace(options, extractor=saved.get("extractor", "auto"))
    if version < 3 and saved.get("encoder_config"):  # an encoder ignored its repository's pooling and length
        defaults |= {"encoder_pooling": {}, "max_length": saved["max_length"]}
    return replace(options, config=defaults | dict(options.config), auto_encoder=version >= 3)


@contextmanager
def migrate_weights(model: nn.Module, checkpoint: Checkpoint | None) -> Iterator[None]:
    """Load only the network's weights from a DANN checkpoint of format 1, whose pseudo-labels were just recomputed.

    The model keeps the n-grams that were fitted to those, and its int8 input table where the checkpoint has floats.
    """
    if checkpoint is None or checkpoint.pseudo_labels is not None:
        yield
        return

    def merge_weights(module: nn.Module, loaded: dict[str, Tensor], *_: object) -> None:
        current = module.state_dict()
        for name in set(loaded) - set(current):
            del loaded[name]
        loaded.update(
            {name: current[name] for name in current if name.startswith(REFITTED_PREFIXES) or name not in loaded}
        )
        hook.remove()

    with model.register_load_state_dict_pre_hook(merge_weights) as hook:
        yield
