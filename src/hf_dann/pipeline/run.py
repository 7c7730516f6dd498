"""The first and last stages of a run: its output directory, its base model, and saving the result."""

import copy
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback

from hf_dann.data import get_table_name
from hf_dann.data.specs import SPEC_PREFIXES
from hf_dann.data.summary import format_data_summary
from hf_dann.errors import InputError
from hf_dann.files import PathLike, translate_write_errors
from hf_dann.inference.classifier import Classifier
from hf_dann.models.configuration import TextConfig
from hf_dann.pipeline.fingerprint import compute_tables_digest
from hf_dann.pipeline.inputs import RunInputs
from hf_dann.pipeline.options import TableOptions
from hf_dann.progress import hide_transformers_bars
from hf_dann.revisions import reuse_revisions
from hf_dann.runs.directory import RunDirectory, lock_directory
from hf_dann.runs.summary_formatting import SAMPLE_COMMAND, format_verdict
from hf_dann.runs.training_hashes import get_complete_hashes
from hf_dann.training.callbacks import SkipFinalCheckpointCallback, StderrProgressCallback
from hf_dann.training.step_trainer import StepTrainer


@contextmanager
def open_run_directory(output_dir: PathLike | None, resume: bool, overwrite: bool) -> Iterator[RunDirectory]:
    """Lock the output directory, or a temporary one, for a run in which each Hub revision is resolved once."""
    if output_dir == "":  # as from an unset shell variable
        raise InputError("The output directory's name is empty, so the model would not be kept.")
    with TemporaryDirectory() as temporary_directory, hide_transformers_bars(), reuse_revisions():
        path = Path(output_dir or temporary_directory).expanduser()
        # Of several processes that train together, the first holds the lock for all.
        with (
            translate_write_errors(path),
            lock_directory(path) if os.environ.get("RANK", "0") == "0" else nullcontext(),
        ):
            yield RunDirectory(path, resume, overwrite)


def load_base_model(
    model: PathLike | Classifier | None, config_class: type[TextConfig], new_model_options: list[str]
) -> Classifier | None:
    """Return a trainable copy of the model that a run updates, if there is one.

    Raises:
        InputError: It is of another type, or there are `new_model_options`, which only a new model can take.
    """
    if model is None:
        return None
    if new_model_options:
        raise InputError(
            f"A trained model keeps its own {', '.join(new_model_options)}: leave that out, or train a new model."
        )
    if isinstance(model, Classifier):
        base = Classifier(copy.deepcopy(model.model), model.tokenizer, model.run, model.training_hashes)
    else:
        base = Classifier.from_pretrained(model, device="cpu")  # the trainer moves it to its own device
    if not isinstance(base.model.config, config_class):
        raise InputError(
            f"The base model is of the type {base.model.config.model_type}, not {config_class.model_type}."
        )
    base.model.requires_grad_(True)
    return base


def get_base_hashes(base: Classifier | None) -> np.ndarray | None:
    """Return the hashes of the texts that a run's model is already fitted to, or `None` if those are unknown."""
    return np.zeros(0, np.uint64) if base is None else get_complete_hashes(base.training_hashes, base.run)


def select_hub_ids(specs: Iterable[object]) -> list[str]:
    """Return those of `specs` that are Hub ids. Local paths must not be published."""
    return list(dict.fromkeys(spec for spec in specs if isinstance(spec, str) and not Path(spec).expanduser().exists()))


def format_sample_command(targets: list[Dataset], table_options: TableOptions, model: PathLike | None) -> str:
    """Return the shell command that samples rows to label from a run's own target files."""
    names = [get_table_name(table) for table in targets]
    files = [name for name in names if name.startswith(SPEC_PREFIXES) or Path(name).expanduser().is_file()]
    words = ["hf-dann", "sample", *(files or ["FILE"]), "--rows", "20", "--output", "to_label.xlsx"]
    words += ["--model", os.fspath(model)] if model else []
    for name, value in sorted(vars(table_options).items()):
        if value and name != "multi_label":
            words += [
                f"--{name.replace('_', '-')}",
                *([] if value is True else [value] if isinstance(value, str) else value),
            ]
    return shlex.join(words)


def begin_run(trainer: StepTrainer, inputs: RunInputs, directory: RunDirectory, fingerprint: dict[str, Any]) -> bool:
    """Mark the directory as unfinished, or return `False` if it already holds the finished run.

    Raises:
        InputError: A resumed run has another `fingerprint` or other data than it was started with.
    """
    tables = inputs.sources + inputs.targets
    settings = fingerprint | {
        "data": compute_tables_digest(tables, trainer.model.config),
        "processes": trainer.args.world_size,
    }
    settings |= inputs.adaptation.get_overrides() if inputs.adaptation else {}
    checkpoint = directory.validate_resume(settings)
    if directory.is_finished:
        return False
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(SkipFinalCheckpointCallback())
    if inputs.verbose:
        trainer.add_callback(StderrProgressCallback())
        print(format_data_summary(tables), file=sys.stderr)
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        directory.begin_run(settings, checkpoint)
    trainer.accelerator.wait_for_everyone()
    return True


def save_run(
    trainer: StepTrainer, directory: RunDirectory, verbose: bool, sample_command: str = SAMPLE_COMMAND
) -> Classifier:
    """Save the trained model, print the summary, push if the arguments ask for it, and return the model."""
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    classifier = Classifier(model, trainer.processing_class, trainer.run, trainer.training_hashes)
    if trainer.is_world_process_zero():
        directory.publish_model(lambda staging: trainer.save_model(str(staging), _internal_call=True))
    trainer.accelerator.wait_for_everyone()
    if verbose and classifier.record:
        print(format_verdict(classifier.record, sample_command), file=sys.stderr)
    if trainer.args.push_to_hub:
        trainer.push_to_hub()
    return classifier
