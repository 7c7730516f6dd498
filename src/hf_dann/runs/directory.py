"""The output directory of a run: locking, overwrite protection, resuming, and staged publication of the model."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hf_dann import models
from hf_dann.errors import InputError
from hf_dann.files import translate_write_errors

MARKER_FILE = "unfinished.json"  # holds the run's settings, from its start until its model is complete
SETTINGS_FILE = "finished.json"  # the marker's content after a run, which `--resume` compares
REVISIONS_KEY = "revisions"  # the setting that lists `ID@COMMIT` for each Hub model of a run
LOCK_FILE = ".training.lock"
STAGING_DIRECTORY, BACKUP_DIRECTORY = ".saving", ".replaced"
CONFIG_FILE = "config.json"
RUN_FILE = "run.json"
CARD_FILE = "README.md"
HASHES_FILE = "training_hashes.npy"  # hashes of the training texts; never pushed
TEACHER_FILE, PSEUDO_LABELS_FILE = STAGE_FILES = ("seed.safetensors", "pseudo_labels.safetensors")
DATA_DIGEST_FILE = "data_digest.txt"  # in a checkpoint: one hash of all texts and labels of its run
WEIGHTS_FILE = "model.safetensors"
MODEL_FILES = {CONFIG_FILE, WEIGHTS_FILE, "tokenizer.json", "tokenizer_config.json", RUN_FILE, CARD_FILE}
STALE_TOKENIZER_FILES = ("added_tokens.json", "special_tokens_map.json")  # from a stock model; DannTokenizer loads them
CODE_FILES = {file.name for file in Path(models.__file__).parent.glob("*.py")} - {"__init__.py"}


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the directory `path`. The OS releases it even if the process is killed."""
    if path.is_file():
        raise InputError(f"{path} is a file. The output must be a directory.")
    is_new, lock = not path.exists(), FileLock(path / LOCK_FILE)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another training or export is writing to {path}. Wait for it, or choose another directory."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file on release, and not before
            (path / LOCK_FILE).unlink()
        lock.release()
        if is_new and not any(path.iterdir()):
            path.rmdir()


class RunDirectory:
    """The output directory of a run. The constructor raises `InputError` if the run would destroy data in it."""

    def __init__(self, path: Path, resume: bool, overwrite: bool) -> None:
        self.path, self.marker_path = path, path / MARKER_FILE
        self.is_resuming = resume and self.marker_path.is_file()
        self.is_finished = resume and not self.is_resuming and (path / CONFIG_FILE).is_file()
        if path.is_dir() and not self.marker_path.is_file() and not self.has_native_model():
            self.check_file_conflicts()
        if self.is_resuming or self.is_finished or overwrite or not path.is_dir():
            return
        if self.marker_path.is_file():
            if self.find_last_checkpoint() or self.list_stage_files() or (path / CONFIG_FILE).is_file():
                raise InputError(
                    f"{path} holds an unfinished run. Continue it with --resume, or restart it with --overwrite."
                )
        elif any(file.name != LOCK_FILE for file in path.iterdir()):
            contents = "a model" if (path / CONFIG_FILE).is_file() else "other files"
            raise InputError(f"{path} already holds {contents}. Choose another output directory, or pass --overwrite.")

    def has_native_model(self) -> bool:
        """Return whether `config.json` describes a DANN or an MHAN."""
        try:
            config = json.loads((self.path / CONFIG_FILE).read_bytes())
        except (OSError, ValueError):
            return False
        return isinstance(config, dict) and config.get("model_type") in ("dann", "mhan")

    def check_file_conflicts(self) -> None:
        """Raise `InputError` if training would replace or remove a file of another program, even with `overwrite`."""
        output_names = MODEL_FILES | CODE_FILES | {HASHES_FILE, SETTINGS_FILE, *STALE_TOKENIZER_FILES, *STAGE_FILES}
        conflicts = [file for file in self.path.iterdir() if file.name in output_names] + self.list_checkpoints()
        if conflicts:
            names = ", ".join(sorted(file.name for file in conflicts))
            raise InputError(
                f"{self.path} holds other files than an hf_dann model, and training would replace {names}. "
                "Choose another output directory."
            )

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint directories in ascending step order."""
        checkpoints = [
            path for path in self.path.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()
        ]
        return sorted(checkpoints, key=lambda path: int(path.name.removeprefix("checkpoint-")))

    def find_last_checkpoint(self) -> Path | None:
        """Return the last complete checkpoint, if any. The trainer writes `trainer_state.json` last."""
        for path in reversed(self.list_checkpoints()):
            try:
                json.loads((path / "trainer_state.json").read_bytes())
            except (OSError, ValueError):
                continue
            return path
        return None

    def find_resume_checkpoint(self) -> Path | None:
        """Return the checkpoint to resume from, or `None` if there is none or the run is not resumed."""
        return self.find_last_checkpoint() if self.is_resuming else None

    def list_stage_files(self) -> list[Path]:
        """Return the existing stage cache files, which hold the teacher and self-training results."""
        return [self.path / name for name in STAGE_FILES if (self.path / name).is_file()]

    def validate_resume(self, settings: dict[str, Any]) -> Path | None:
        """Validate `settings` against those of a resumed run, and return the checkpoint to resume from, if any."""
        checkpoint = self.find_resume_checkpoint()
        if self.is_finished or checkpoint or (self.is_resuming and self.list_stage_files()):
            self.check_resume_settings(json.loads(json.dumps(settings, default=str)))
        return checkpoint

    def check_resume_settings(self, current_settings: dict[str, Any]) -> None:
        """Raise `InputError` if `current_settings` differ from the settings that the run was started with."""
        settings_path = self.path / SETTINGS_FILE if self.is_finished else self.marker_path
        if not settings_path.is_file():
            raise InputError(
                f"{self.path} holds a finished model, and no record of its settings, so there is nothing to "
                "resume. Choose another output directory, or pass --overwrite instead."
            )
        saved_settings = json.loads(settings_path.read_bytes())
        # A checkpoint from the Hub has no settings, and the keys differ between format versions.
        is_same_format = saved_settings.get("format_version") == current_settings["format_version"]
        compared_keys = (
            saved_settings.keys() | current_settings.keys()
            if is_same_format
            else (saved_settings.keys() & current_settings.keys()) - {"format_version"}
        )
        if changed_keys := sorted(
            key for key in compared_keys - {REVISIONS_KEY} if saved_settings.get(key) != current_settings.get(key)
        ):
            raise InputError(
                f"The run in {self.path} was started with other {', '.join(changed_keys)}. "
                "Resume it with the original settings, or pass --overwrite instead."
            )
        # Earlier releases recorded no revisions.
        if REVISIONS_KEY in saved_settings and saved_settings[REVISIONS_KEY] != current_settings.get(REVISIONS_KEY):
            raise InputError(
                f"The run in {self.path} was started with other Hub revisions: "
                f"{', '.join(saved_settings[REVISIONS_KEY])}. "
                "Pass those as ID@REVISION to resume it, or pass --overwrite instead."
            )

    def begin_run(self, settings: dict[str, Any], checkpoint: Path | None) -> None:
        """Mark the directory as unfinished, and delete the checkpoints and stage files that this run does not reuse."""
        with translate_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            for stale_path in set(self.list_checkpoints()) - {checkpoint}:
                shutil.rmtree(stale_path)
            for stale_path in [] if self.is_resuming else self.list_stage_files():
                stale_path.unlink()
            if checkpoint is None:
                self.marker_path.write_text(json.dumps(settings, default=str), encoding="utf-8")

    def publish_model(self, save_model: Callable[[Path], None]) -> None:
        """Call `save_model` on a staging directory, and move its files into the output directory.

        `config.json` is moved last, because the directory cannot be loaded as a model without it.
        """
        staging_directory = self.path / STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        save_model(staging_directory)
        shutil.copyfile(self.marker_path, staging_directory / SETTINGS_FILE)
        self.back_up_model_files({file.name for file in staging_directory.iterdir()} | set(STALE_TOKENIZER_FILES))
        for file in sorted(staging_directory.iterdir(), key=lambda file: file.name == CONFIG_FILE):
            file.replace(self.path / file.name)
        for file in (*self.list_stage_files(), self.marker_path):
            file.unlink()
        for directory in (staging_directory, self.path / BACKUP_DIRECTORY, *self.list_checkpoints()):
            shutil.rmtree(directory, ignore_errors=True)

    def back_up_model_files(self, names: set[str]) -> None:
        """Move the files `names` to the backup directory, or roll back on failure. Windows cannot move open files."""
        backup_directory, moved_files = self.path / BACKUP_DIRECTORY, []
        backup_directory.mkdir(exist_ok=True)
        try:
            for name in sorted(names, key=lambda name: name != CONFIG_FILE):
                if (self.path / name).exists():
                    moved_files.append((self.path / name).replace(backup_directory / name))
        except OSError as error:
            for file in reversed(moved_files):
                file.replace(self.path / file.name)
            raise InputError(
                f"Cannot replace {self.path / name}: {error.strerror}. The existing model is unchanged. Close the "
                "programs that use it, and continue with --resume."
            ) from error
