"""The single upload path to the Hub, and the allowlist of uploadable files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from yaml import YAMLError

from hf_dann.errors import InputError
from hf_dann.runs.directory import CODE_FILES, CONFIG_FILE, MODEL_FILES, STALE_TOKENIZER_FILES, WEIGHTS_FILE
from hf_dann.runs.exports import GRAPH_FILE

STATE_FILES = re.compile(
    r"(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth|trainer_state\.json|pseudo_labels\.safetensors"
    r"|data_digest\.txt"
)
HTTP_ERROR_HINTS = {
    401: "Log in with `hf auth login`, or set HF_TOKEN, with a token that has write access.",
    403: "Check that your token has write access to this repository and its owner.",
    404: "Check the repository's owner and the revision.",
}


def is_allowed_path(path: str) -> bool:
    """Return whether a repository path is allowlisted: a model file, or checkpoint state in a subdirectory."""
    directory, _, filename = path.rpartition("/")
    return filename in MODEL_FILES | CODE_FILES or bool(directory and STATE_FILES.fullmatch(filename))


@contextmanager
def translate_hub_write_errors(repo_id: str) -> Iterator[None]:
    """Convert an exception from the Hub client to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except HFValidationError as error:
        raise InputError(f"{repo_id!r} is not a repository id: write NAME or OWNER/NAME. {error}") from error
    except Exception as error:  # the client's transports have no exception class in common
        status_code = getattr(getattr(error, "response", None), "status_code", 0)
        hint = HTTP_ERROR_HINTS.get(status_code) or (
            "" if isinstance(error, ValueError) else "Check the network, and try again."
        )
        cause = " ".join(str(getattr(error, "server_message", None) or error).split())
        raise InputError(f"Cannot push to {repo_id}: {cause.rstrip('.')}. {hint}".strip()) from error


def validate_card(text: str, repo_id: str) -> None:
    """Raise `InputError` if the Hub rejects a card's metadata. Call it before the repository is created."""
    with translate_hub_write_errors(repo_id):
        try:
            ModelCard(text, ignore_metadata_errors=True).validate()
        except YAMLError as error:
            raise ValueError(f"The card's header is not valid YAML: {error}") from error


class Repository:
    """A model repository. It is created if it does not exist, and `id` then includes its owner.

    Args:
        repo_id: `NAME` or `OWNER/NAME`.
        private: A new repository is public only if this is `False`. `True` also rejects an existing public one.
        token: The access token.
    """

    def __init__(self, repo_id: str, private: bool | None = None, token: str | bool | None = None) -> None:
        self.api = HfApi(token=token, library_name="hf-dann")
        with translate_hub_write_errors(repo_id):
            self.id = self.create(repo_id, private is not False)
            if private and not self.api.model_info(self.id).private:
                raise InputError(
                    f"{self.id} exists and is public, so nothing was pushed. Make it private in its settings on the "
                    "Hub, or choose another name."
                )

    def create(self, repo_id: str, private: bool) -> str:
        """Create the repository if it does not exist, and return its full id."""
        try:
            return self.api.create_repo(repo_id, private=private).repo_id
        except HfHubHTTPError as error:
            # With `exist_ok` alone, a missing or wrong token would be accepted for any readable repository.
            if error.response.status_code == HTTPStatus.UNAUTHORIZED:
                raise
        return self.api.create_repo(repo_id, private=private, exist_ok=True).repo_id

    def upload(
        self, directories: Mapping[str, Path], message: str, revision: str | None = None, create_pr: bool = False
    ) -> CommitInfo:
        """Commit the allowlisted files in `directories`, which maps repository paths ("" is the root) to local ones."""
        files = {}
        for repo_directory, local_directory in directories.items():
            for file in sorted(local_directory.iterdir()):
                path = str(PurePosixPath(repo_directory, file.name))
                if is_allowed_path(path):
                    files[path] = file
        return self.commit(files, message, revision, create_pr)

    def commit(
        self, files: Mapping[str, Path], message: str, revision: str | None = None, create_pr: bool = False
    ) -> CommitInfo:
        """Commit `files`, which maps repository paths to local paths.

        Stale files of a previous model in the same directories are deleted, so that its metadata is not attributed to
        the new model.
        """
        directories = {path.rpartition("/")[0] for path in files}
        with translate_hub_write_errors(self.id):
            if is_branch := revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
                self.api.create_branch(self.id, branch=str(revision), exist_ok=True)
            remote_files = self.api.list_repo_files(self.id, revision=revision)
            if not is_branch and CONFIG_FILE in files:
                self.check_repository_kind(remote_files, is_export=GRAPH_FILE in files)
            deletions = [
                CommitOperationDelete(path)
                for path in remote_files
                if path not in files
                and path.rpartition("/")[0] in directories
                and (is_allowed_path(path) or path in STALE_TOKENIZER_FILES)
            ]
            return self.api.create_commit(
                self.id,
                [*(CommitOperationAdd(path, file) for path, file in files.items()), *deletions],
                commit_message=message,
                revision=revision,
                create_pr=create_pr,
            )

    def check_repository_kind(self, remote_files: list[str], is_export: bool) -> None:
        """Reject pushing an export over a model, or the reverse: they share filenames, so either breaks the other."""
        has_model = WEIGHTS_FILE in remote_files
        if has_model if is_export else (GRAPH_FILE in remote_files and not has_model):
            existing_kind, pushed_kind = ("a model", "an export") if is_export else ("an ONNX export", "a model")
            raise InputError(
                f"{self.id} contains {existing_kind}, which {pushed_kind} would replace. Push to another repository, "
                "or to a branch with --revision."
            )
