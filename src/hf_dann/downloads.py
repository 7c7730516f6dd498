"""Locate a model's files in a local directory or at one commit of a Hub repository."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import constants, hf_hub_download, list_repo_files
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.file_download import repo_folder_name

from hf_dann.errors import InputError
from hf_dann.files import PathLike, translate_write_errors
from hf_dann.revisions import resolve_commit, split_revision

DOWNLOAD_OPTIONS = {"revision", "token", "cache_dir", "local_files_only", "force_download"}
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference; either may be sharded
TOKENIZER_SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# transformers converts these when a repository has no tokenizer.json.
VOCABULARY_FILES = (
    *("vocab.txt", "vocab.json", "merges.txt", "tekken.json", "tiktoken.model", "tokenizer.model"),
    *("spm.model", "spiece.model", "sentencepiece.model", "sentencepiece.bpe.model"),
)

logger = logging.getLogger(__name__)


@contextmanager
def translate_hub_read_errors(name: str, resource_kind: str) -> Iterator[None]:
    """Convert a failure to read the directory or Hub repository `name` to an `InputError`."""
    is_remote = not Path(split_revision(name)[0]).is_dir()
    try:
        with translate_write_errors("the Hugging Face cache (HF_HOME overrides it)") if is_remote else nullcontext():
            yield
    except InputError:
        raise
    except Exception as error:  # the client's transports and the file readers have no exception class in common
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if not is_remote:
            raise InputError(f"Cannot load the {resource_kind} in the directory {name}: {cause}") from error
        raise InputError(
            f"Cannot load the {resource_kind} {name!r}: there is no such directory, and the Hugging Face Hub cannot be "
            f"reached or does not serve it. Check the name, the network and your login, or use a local copy. ({cause})"
        ) from error


class ModelSource:
    """A local model directory, or one commit of a Hub repository. A directory named like the id takes precedence.

    transformers treats a failed download of an optional file as a missing file, and then silently builds a different
    model. So this class downloads the files, and transformers only reads the resulting directory.

    Args:
        spec: A directory, a Hub id, or `ID@REVISION`.
        revision: A branch, tag or commit hash.
        force_download: Whether to replace cached files.
        **hub_options: `token`, `cache_dir` and `local_files_only`.

    Attributes:
        name: The directory or Hub id, without the revision.
        commit: The commit hash, or `None` for a local directory.
        directory: The local directory, or the commit's snapshot directory in the cache.
    """

    def __init__(
        self, spec: PathLike, revision: str | None = None, force_download: bool = False, **hub_options: Any
    ) -> None:
        self.name, revision = split_revision(spec, revision)
        self.directory, self.commit = Path(self.name), None
        self.force_download, self.hub_options = force_download, hub_options
        self.downloaded_paths: set[str] = set()
        if not self.directory.is_dir():
            self.commit = resolve_commit(self.name, revision, **hub_options)
            cache_directory = Path(hub_options.get("cache_dir") or constants.HF_HUB_CACHE).expanduser()
            repository = cache_directory / repo_folder_name(repo_id=self.name, repo_type="model")
            self.directory = repository / "snapshots" / self.commit
            self.absent_directory = repository / ".no_exist" / self.commit  # the client's records of HTTP 404
        elif revision:
            logger.warning("%s is a local directory, so the revision %r is ignored.", self.name, revision)

    @property
    def pinned_spec(self) -> str:
        """`ID@COMMIT`, or the local directory."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    @cached_property
    def remote_files(self) -> list[str]:
        """The paths of all files in the commit."""
        return list_repo_files(self.name, revision=self.commit, token=self.hub_options.get("token"))

    def find_file(self, filename: str, subfolder: str = "") -> Path | None:
        """Return a file's path, after downloading it if necessary, or `None` if the source has no such file.

        Only HTTP 404, or the cached record of one, means that a file is absent. Any other failure is raised.
        """
        relative_path = str(PurePosixPath(subfolder, filename))
        if self.commit and (relative_path.startswith("/") or ".." in re.split(r"[/\\]", relative_path)):
            raise ValueError(f"The path {relative_path!r} is outside the repository.")
        path = self.directory / relative_path
        if self.commit is None or relative_path in self.downloaded_paths:
            return path if path.is_file() else None
        absent_marker = self.absent_directory / relative_path
        if not self.force_download and (path.is_file() or absent_marker.is_file()):
            return path if path.is_file() else None
        try:
            hf_hub_download(
                self.name, relative_path, revision=self.commit, force_download=self.force_download, **self.hub_options
            )
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror's 404 may lack the Hub's error code, and then does not say whether the file or the commit is
            # missing. The client neither recognizes nor records it.
            cause = error.__cause__
            is_not_found = isinstance(cause, HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND
            if not is_not_found or relative_path in self.remote_files:
                raise
            with suppress(OSError):  # the cache may be read-only
                absent_marker.parent.mkdir(parents=True, exist_ok=True)
                absent_marker.touch()
            return None
        self.downloaded_paths.add(relative_path)
        return path

    def read_json(self, filename: str, subfolder: str = "") -> Any:
        """Return the content of a JSON file, or an empty dictionary if the source has no such file."""
        path = self.find_file(filename, subfolder)
        return json.loads(path.read_bytes()) if path else {}

    def fetch_files(self, filenames: Iterable[str], subfolder: str = "") -> str:
        """Download those of `filenames` that exist, and return their directory."""
        for filename in filenames:
            self.find_file(filename, subfolder)
        return os.fspath(self.directory / subfolder)

    def fetch_config(self, subfolder: str = "") -> str:
        """Download `config.json`, and return its directory. Raise `FileNotFoundError` if it is absent."""
        if not (path := self.find_file("config.json", subfolder)):
            raise FileNotFoundError(f"It has no {PurePosixPath(subfolder, 'config.json')}.")
        return os.fspath(path.parent)

    def fetch_model(self, subfolder: str = "") -> str:
        """Download the configuration and the weights, and return their directory."""
        directory = self.fetch_config(subfolder)
        for filename in WEIGHT_FILES:
            if self.find_file(filename, subfolder):
                break
            if index := self.read_json(f"{filename}.index.json", subfolder):
                return self.fetch_files(index["weight_map"].values(), subfolder)
        return directory

    def fetch_tokenizer(self, subfolder: str = "") -> str:
        """Download the tokenizer's files, and return their directory."""
        if not self.find_file("tokenizer.json", subfolder):
            vocabulary_paths = [self.find_file(filename, subfolder) for filename in VOCABULARY_FILES]
            if self.commit and not any(vocabulary_paths):  # transformers would build an empty vocabulary
                raise FileNotFoundError(f"It has no tokenizer.json, and none of {', '.join(VOCABULARY_FILES)}.")
        versioned_files = self.read_json("tokenizer_config.json", subfolder).get("fast_tokenizer_files", [])
        return self.fetch_files(["config.json", *TOKENIZER_SETTINGS_FILES, *versioned_files], subfolder)


def resolve_revisions(specs: Iterable[object]) -> dict[str, str]:
    """Resolve the Hub ids among `specs` to commit hashes. Local paths, loaded objects and `None` are skipped.

    Args:
        specs: Values of options such as `encoder`, `vectors`, `teacher` and `model`.

    Returns:
        The commit hash of each Hub id. The keys have no `@REVISION` suffix.

    Raises:
        InputError: If a revision cannot be resolved.
    """
    commits = {}
    for spec in specs:
        if isinstance(spec, str | os.PathLike):
            name, revision = split_revision(spec)
            if not Path(name).exists():
                with translate_hub_read_errors(os.fspath(spec), "model"):
                    commits[name] = resolve_commit(name, revision)
    return commits
