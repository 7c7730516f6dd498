"""Checkpoint transfer to and from the Hub."""

import json
import os
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

from hf_dann.downloads import translate_hub_read_errors
from hf_dann.errors import InputError
from hf_dann.hub.repository import is_allowed_path
from hf_dann.revisions import split_revision
from hf_dann.runs.directory import RunDirectory
from hf_dann.runs.privacy import anonymize_history

LAST_CHECKPOINT_DIRECTORY = "last-checkpoint"
STATE_FILE = "trainer_state.json"


def copy_checkpoint(checkpoint: Path, destination: Path) -> None:
    """Copy a checkpoint's allowlisted files, and remove the local path and domain names from its trainer state."""
    destination.mkdir(exist_ok=True)
    for file in checkpoint.iterdir():
        if is_allowed_path(f"{LAST_CHECKPOINT_DIRECTORY}/{file.name}") and file.name != STATE_FILE:
            shutil.copyfile(file, destination / file.name)
    state = json.loads((checkpoint / STATE_FILE).read_bytes()) | {"best_model_checkpoint": None}
    state["log_history"] = anonymize_history(state["log_history"])
    (destination / STATE_FILE).write_text(json.dumps(state, indent=2), encoding="utf-8")


def pull_checkpoint(
    repo_id: str,
    output_dir: str | os.PathLike[str],
    name: str = LAST_CHECKPOINT_DIRECTORY,
    revision: str | None = None,
    token: str | bool | None = None,
) -> Path:
    """Download a pushed checkpoint into a new output directory.

    Resume from it with a trainer's `resume_from_checkpoint`, or with `resume` of `train` and the CLI. Resuming rejects
    texts or labels that differ from those of the original run. Pass that run's settings too: the Hub does not store
    them.

    Args:
        repo_id: The Hub id, or `ID@REVISION`.
        output_dir: The output directory of the resumed run.
        name: The checkpoint's directory in the repository: `last-checkpoint` or `checkpoint-STEP`.
        revision: A branch, tag or commit hash.
        token: The access token. The default is that of `hf auth login` or `HF_TOKEN`.

    Returns:
        The path `output_dir/checkpoint-STEP`.

    Raises:
        InputError: If `output_dir` is a file or already contains a run, if the download fails, or if the repository
            has no checkpoint `name`.
    """
    if Path(output_dir).expanduser().is_file():
        raise InputError(f"{output_dir} is a file, but output_dir must be a directory.")
    repo_id, revision = split_revision(repo_id, revision)
    run_directory = RunDirectory(Path(output_dir).expanduser(), resume=False, overwrite=False)
    with translate_hub_read_errors(repo_id, "checkpoint of"):
        cached_checkpoint = Path(
            snapshot_download(repo_id, revision=revision, token=token, allow_patterns=f"{name}/*"), name
        )
    if not (cached_checkpoint / STATE_FILE).is_file():
        raise InputError(
            f"{repo_id} has no {name}. A run pushes {LAST_CHECKPOINT_DIRECTORY} with hub_strategy='checkpoint', and "
            "checkpoint-STEP with hub_strategy='all_checkpoints'."
        )
    run_directory.begin_run({}, None)
    global_step = int(json.loads((cached_checkpoint / STATE_FILE).read_bytes())["global_step"])
    checkpoint = run_directory.path / f"checkpoint-{global_step}"
    copy_checkpoint(cached_checkpoint, checkpoint)
    return checkpoint
