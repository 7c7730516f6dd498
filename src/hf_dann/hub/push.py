"""Upload of a classifier or an ONNX export to the Hub."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo

from hf_dann.errors import InputError
from hf_dann.hub.card import build_model_card
from hf_dann.hub.export_card import build_export_card
from hf_dann.hub.repository import Repository, validate_card
from hf_dann.hub.saving import save_card, save_model
from hf_dann.runs.directory import CARD_FILE, CONFIG_FILE
from hf_dann.runs.exports import EXPORT_FILES, GRAPH_FILE, TOKENIZER_FILE, ExportConfig
from hf_dann.runs.privacy import anonymize_run
from hf_dann.runs.trained_model import TrainedModel


def read_custom_card(path: str | os.PathLike[str] | None, option_names: Collection[str]) -> str | None:
    """Read the custom card at `path`, if any. Reject `option_names`, which apply only to a generated card."""
    if path is None:
        return None
    if option_names:
        raise InputError(f"A custom card is uploaded unmodified: write its {', '.join(option_names)} into it.")
    try:
        return Path(path).read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the card {path}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from error


def open_repository(
    repo_id: str, private: bool | None, token: str | bool | None, render_card: Callable[[str], str]
) -> tuple[Repository, str]:
    """Validate the card, then create or find the repository, and return it with the card for its full id."""
    validate_card(render_card(repo_id), repo_id)
    repository = Repository(repo_id, private, token)
    return repository, render_card(repository.id)


def push_classifier(
    classifier: TrainedModel,
    repo_id: str,
    *,
    private: bool | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    commit_message: str = "Upload model",
    create_pr: bool = False,
    card: str | os.PathLike[str] | None = None,
    **card_options: Any,
) -> CommitInfo:
    """Upload the model, tokenizer, remote code, model card and run record in one commit.

    Args:
        classifier: The classifier to upload.
        repo_id: `NAME` or `OWNER/NAME`.
        private: A new repository is public only if this is `False`. `True` also rejects an existing public one.
        revision: The branch, which is created if it does not exist.
        token: The access token. The default is that of `hf auth login` or `HF_TOKEN`.
        commit_message: The commit's summary line.
        create_pr: Whether to open a pull request instead of committing to the branch.
        card: The path of a custom `README.md`, which is uploaded unmodified.
        **card_options: Keyword arguments of `build_model_card`, such as `license` and `tests`.

    Returns:
        The commit, whose string value is its URL.

    Raises:
        InputError: If `card` is unreadable or combined with `card_options`, if the card is invalid, if the repository
            conflicts with `private` or contains an export, or if a Hub request fails.
    """
    custom_card = read_custom_card(card, card_options)
    config, run = classifier.model.config, classifier.run
    repository, card_text = open_repository(
        repo_id, private, token, lambda name: custom_card or build_model_card(config, run, repo_id=name, **card_options)
    )
    with TemporaryDirectory() as staging_directory:
        save_model(classifier.model, classifier.tokenizer, staging_directory, anonymize_run(run, config.languages))
        save_card(staging_directory, card_text)
        return repository.upload({"": Path(staging_directory)}, commit_message, revision, create_pr)


def push_export(
    directory: str | os.PathLike[str],
    repo_id: str,
    *,
    private: bool | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    card: str | os.PathLike[str] | None = None,
    license: str | None = None,
) -> CommitInfo:
    """Upload an ONNX export and its model card in one commit.

    Args:
        directory: The export directory.
        repo_id: `NAME` or `OWNER/NAME`.
        private: A new repository is public only if this is `False`. `True` also rejects an existing public one.
        revision: The branch, which is created if it does not exist.
        token: The access token. The default is that of `hf auth login` or `HF_TOKEN`.
        card: The path of a custom `README.md`, which is uploaded unmodified.
        license: The Hub identifier of the weights' license.

    Returns:
        The commit, whose string value is its URL.

    Raises:
        InputError: If the export is incomplete, if `card` is unreadable or combined with `license`, if the card is
            invalid, if the repository conflicts with `private` or contains a model, or if a Hub request fails.
    """
    directory = Path(directory).expanduser()
    config = ExportConfig.load_if_present(directory)
    if config is None or not all((directory / name).is_file() for name in (GRAPH_FILE, TOKENIZER_FILE)):
        raise InputError(
            f"{directory} is an incomplete export: expected {GRAPH_FILE}, {TOKENIZER_FILE} and {CONFIG_FILE}."
        )
    custom_card = read_custom_card(card, ["license"] if license else [])
    repository, card_text = open_repository(
        repo_id, private, token, lambda name: custom_card or build_export_card(config, name, license)
    )
    with TemporaryDirectory() as staging_directory:
        save_card(staging_directory, card_text)
        files = {name: directory / name for name in EXPORT_FILES} | {CARD_FILE: Path(staging_directory, CARD_FILE)}
        return repository.commit(files, "Upload ONNX export", revision)
