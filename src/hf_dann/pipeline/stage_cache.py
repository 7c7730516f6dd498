"""The outputs of finished stages, as files from which an interrupted run resumes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from hf_dann.adaptation.stage_outputs import PseudoLabels, TeacherOutput
from hf_dann.errors import InputError
from hf_dann.models.configuration import FORMAT_VERSION
from hf_dann.processes import broadcast_from_main_process
from hf_dann.runs.directory import PSEUDO_LABELS_FILE, TEACHER_FILE

FILE_NAMES = {TeacherOutput: TEACHER_FILE, PseudoLabels: PSEUDO_LABELS_FILE}
# The keys in the files, where they differ from the field names. They are part of the checkpoint format.
STORED_KEYS: dict[type, dict[str, str]] = {
    TeacherOutput: {
        "indices": "rows",
        "embeddings": "features",
        "student_embeddings": "head_inputs",
        "student_weights": "weights",
    },
    PseudoLabels: {
        "indices": "pool",
        "teacher_decisions": "seed_decisions",
        "is_calibration": "calibrates",
        "calibration_ngram_logits": "calibration_ngrams",
        "student_weights": "weights",
        "ngram_state": "ngrams",
        "class_prior": "shares",
        "prior_source": "shares_from",
        "teacher_kind": "seed_kind",
        "target_scores": "target_validation",
        "teacher_scores": "seed_validation",
        "has_selection_bias": "picked_labels",
        "discard_reason": "discarded",
    },
}


def save_stage_output(output: TeacherOutput | PseudoLabels, path: Path) -> None:
    """Write a stage's tensors, and its other fields as JSON metadata, atomically."""
    tensors, plain_fields = {}, {}
    for name, value in vars(output).items():
        key = STORED_KEYS[type(output)].get(name, name)
        if isinstance(value, Tensor):
            tensors[key] = value
        elif isinstance(value, dict) and any(isinstance(item, Tensor) for item in value.values()):
            tensors |= {f"{key}/{item_key}": item for item_key, item in value.items()}
        else:
            plain_fields[key] = value
    temporary_path = path.with_suffix(".part")
    metadata = {"format_version": str(FORMAT_VERSION), "fields": json.dumps(plain_fields)}
    save_file({key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()}, temporary_path, metadata)
    temporary_path.replace(path)


def load_stage_output[Output](output_type: type[Output], directory: Path | None) -> Output | None:
    """Read a stage's output from a directory, or return `None` if it is not there.

    Raises:
        InputError: The file is damaged, or has a later format version.
    """
    if directory is None or not (path := directory / FILE_NAMES[output_type]).is_file():
        return None
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (not a dictionary)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}. Restart the run with --overwrite.") from error
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later hf_dann. Upgrade hf_dann to resume from it.")
    values: dict[str, Any] = json.loads(metadata["fields"])
    for tensor_key, tensor in tensors.items():
        key, _, item_key = tensor_key.partition("/")
        values[key] = values.get(key, {}) | {item_key: tensor} if item_key else tensor
    field_names = {key: name for name, key in STORED_KEYS[output_type].items()}
    return output_type(**{field_names.get(key, key): value for key, value in values.items()})


@dataclass(frozen=True)
class StageCache:
    """The `directory` in which a run keeps its stages' outputs. Every process gets those of the first."""

    directory: Path | None = None

    def load[Output](self, output_type: type[Output]) -> Output | None:
        """Return the cached output of a stage, or `None` if there is none."""
        return broadcast_from_main_process(lambda: load_stage_output(output_type, self.directory))

    def store[Output: (TeacherOutput, PseudoLabels)](self, output: Output) -> Output:
        """Cache the output of a stage, and return that of the first process."""

        def save() -> Output:
            if self.directory is not None:
                save_stage_output(output, self.directory / FILE_NAMES[type(output)])
            return output

        return broadcast_from_main_process(save)
