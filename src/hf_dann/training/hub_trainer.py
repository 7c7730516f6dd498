"""Saving and pushing for the trainers. The stock methods upload the entire output directory and pickled arguments."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import numpy as np
from huggingface_hub import CommitInfo
from transformers import Trainer
from transformers.trainer_utils import HubStrategy
from transformers.utils import PushInProgress

from hf_dann.errors import InputError
from hf_dann.hub.card import build_model_card
from hf_dann.hub.checkpoints import LAST_CHECKPOINT_DIRECTORY, copy_checkpoint
from hf_dann.hub.repository import Repository, validate_card
from hf_dann.hub.saving import save_card, save_model
from hf_dann.models import DannTokenizer
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.runs.privacy import anonymize_run

logger = logging.getLogger(__name__)


class HubTrainer(Trainer):
    """A `Trainer` that supports `push_to_hub` and the `hub_*` arguments, and uploads only allowlisted files."""

    model: ClassificationModel
    processing_class: DannTokenizer

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The base class may already call `init_hf_repo`.
        self.repository: Repository | None = None
        self.hub_model_id: Any = None  # Trainer annotates this and push_in_progress as None
        self.push_in_progress: Any = None
        self.upload_executor: ThreadPoolExecutor | None = None
        self.run: dict[str, Any] | None = None
        self.training_hashes: np.ndarray | None = None
        super().__init__(*args, **kwargs)

    def set_run(self, run: dict[str, Any] | None, training_hashes: np.ndarray | None) -> None:
        """Set the content of `run.json` and the hashes of the training texts, which are saved with the model."""
        self.run, self.training_hashes = run, training_hashes

    @property
    def output_directory(self) -> Path:
        """`output_dir` as a path."""
        return Path(str(self.args.output_dir))

    @property
    def repo_id(self) -> str:
        """The id of the repository to push to. The default is the name of `output_dir`."""
        return self.hub_model_id or self.args.hub_model_id or self.output_directory.absolute().name

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model, tokenizer and model card, and push them if `args.push_to_hub` is set.

        The pickled arguments are not saved, because they can contain an access token.

        Args:
            output_dir: The destination directory. The default is `args.output_dir`.
            _internal_call: Whether to skip the push, as `Trainer` does when it saves a checkpoint.

        Raises:
            InputError: If the directory cannot be written, or the push fails.
        """
        if self.args.should_save:
            save_model(
                self.model, self.processing_class, output_dir or self.output_directory, self.run, self.training_hashes
            )
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def create_model_card(self, **card_options: Any) -> None:  # type: ignore[override]
        """Write `README.md` to the output directory.

        Args:
            **card_options: Keyword arguments of `hub.card.build_model_card`, such as `license`.
        """
        if self.is_world_process_zero():
            self.output_directory.mkdir(parents=True, exist_ok=True)
            save_card(self.output_directory, build_model_card(self.model.config, self.run, **card_options))

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Create the repository if it does not exist, so that a missing token fails before training.

        Args:
            token: The access token. The default is `args.hub_token`.
            private: The visibility, as in `push_to_hub`.

        Raises:
            InputError: If a Hub request fails, or `private` is `True` and the repository is public.
        """
        if self.is_world_process_zero():
            args = self.args
            private = args.hub_private_repo if private is None else private
            self.repository = Repository(self.repo_id, private, token or args.hub_token)
            self.hub_model_id = self.repository.id

    def push_to_hub(  # type: ignore[override]
        self,
        commit_message: str | None = None,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Upload the current model.

        Args:
            commit_message: The commit's summary line. The default is "End of training".
            blocking: Whether to wait for the upload.
            token: The access token. The default is `args.hub_token`.
            revision: The branch. The default is `args.hub_revision`.
            private: A new repository is public only if this is `False`. `True` also rejects an existing public one.
                The default is `args.hub_private_repo`.
            **card_options: Keyword arguments of `hub.card.build_model_card`, such as `license`.

        Returns:
            The commit, or its future if `blocking` is `False`. `None` in every process but the main one.

        Raises:
            InputError: If the card is invalid, the repository conflicts with `private`, or a Hub request fails.
        """
        if not self.is_world_process_zero():
            return None
        validate_card(build_model_card(self.model.config, self.run, repo_id=self.repo_id, **card_options), self.repo_id)
        self.init_hf_repo(token, private)
        future = self.start_upload(
            lambda directory: save_model(
                self.model, self.processing_class, directory, anonymize_run(self.run, self.model.config.languages)
            ),
            [""],
            commit_message or "End of training",
            revision or self.args.hub_revision,
            card_options,
        )
        return future.result() if blocking else future

    @override
    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        args, checkpoint = self.args, Path(checkpoint_folder)
        if args.hub_strategy == HubStrategy.END:
            return
        self.accelerator.wait_for_everyone()  # each process writes its own RNG state
        is_uploading = self.push_in_progress is not None and not self.push_in_progress.is_done()
        always_push = args.hub_always_push or args.hub_strategy == HubStrategy.ALL_CHECKPOINTS
        if not self.is_world_process_zero() or (is_uploading and not always_push):
            return
        repo_directories = {
            HubStrategy.CHECKPOINT: [LAST_CHECKPOINT_DIRECTORY],
            HubStrategy.ALL_CHECKPOINTS: [checkpoint.name],
        }
        future = self.start_upload(
            lambda directory: copy_checkpoint(checkpoint, directory),
            ["", *repo_directories.get(HubStrategy(args.hub_strategy), [])],
            f"Training in progress, step {self.state.global_step}",
            args.hub_revision,
            {},
        )
        future.add_done_callback(log_upload_failure)

    def start_upload(
        self,
        write_files: Callable[[Path], None],
        repo_directories: list[str],
        message: str,
        revision: str | None,
        card_options: dict[str, Any],
    ) -> Future[CommitInfo]:
        """Write the files to a staging directory that training cannot modify, and queue their upload."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        repository, staging_directory = self.repository, TemporaryDirectory()
        assert repository is not None
        directory = Path(staging_directory.name)
        write_files(directory)
        save_card(directory, build_model_card(self.model.config, self.run, repo_id=repository.id, **card_options))

        def upload_files() -> CommitInfo:
            with staging_directory:
                return repository.upload(dict.fromkeys(repo_directories, directory), message, revision)

        self.upload_executor = self.upload_executor or ThreadPoolExecutor(1)
        future = self.upload_executor.submit(upload_files)
        self.push_in_progress = PushInProgress([future])  # type: ignore[arg-type]
        return future


def log_upload_failure(future: Future[CommitInfo]) -> None:
    """Log a failed checkpoint upload as a warning, so that a Hub outage does not abort training."""
    try:
        future.result()
    except InputError as error:
        logger.warning("A checkpoint was not pushed, and training continues. %s", error)
