"""Lookup of corpus files in a local directory, and their download."""

import logging
import pickle
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from aiohttp import ClientTimeout
from datasets import DownloadConfig, DownloadManager

from hf_dann.data.columns import format_list
from hf_dann.data.corpora.corpus import Corpus, Part
from hf_dann.errors import InputError

logger = logging.getLogger(__name__)

# Directories whose files also match the patterns: CLS-10's machine translations, and the MHAN repository's URL lists.
_IGNORED_DIRECTORIES = frozenset({"trans", "data_urls"})
_TIMEOUT_SECONDS = 120
_PARSE_ERRORS = (
    *(OSError, EOFError, zlib.error, tarfile.TarError),
    *(ValueError, LookupError, TypeError, AttributeError, ParseError, pickle.UnpicklingError, pa.ArrowException),
)


@contextmanager
def translate_corpus_errors(path: Path) -> Iterator[None]:
    """Re-raise errors from parsing the corpus file at `path` as `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        cause = f"missing field {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged, or not in the corpus's native format: {cause}") from error


class DirectoryIndex:
    """A recursive listing of the files in a directory."""

    def __init__(self, root: Path) -> None:
        root = root.expanduser().absolute()
        if not root.is_dir():
            raise InputError(f"{root}: directory not found. data_dir must be the directory with the corpus files.")
        # `rglob` does not follow directory symlinks, and large corpora are often symlinked from another disk.
        roots = [root, *(child for child in root.iterdir() if child.is_symlink())]
        paths = {path for search_root in roots for path in search_root.rglob("*") if path.is_file()}
        self.files = sorted(path for path in paths if _IGNORED_DIRECTORIES.isdisjoint(path.relative_to(root).parts))

    def find(self, pattern: str) -> Path | None:
        """Return the first path that ends with the glob `pattern`, with or without ".gz", or None."""
        return next((path for path in self.files if path.match(pattern) or path.match(f"{pattern}.gz")), None)


def _get_file_name(url: str) -> str:
    return url.rsplit("/", 1)[1]


def _create_downloader() -> DownloadManager:
    # The corpora never change, so a cached copy is used without an ETag request.
    # aiohttp's default total timeout is five minutes. Only a stalled download should time out.
    client_options = {
        "trust_env": True,
        "timeout": ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS),
    }
    storage_options = {protocol: {"client_kwargs": client_options} for protocol in ("http", "https")}
    return DownloadManager(
        download_config=DownloadConfig(use_etag=False, storage_options=storage_options), record_checksums=False
    )


def _extract_archive(archive: Path) -> DirectoryIndex:
    with translate_corpus_errors(archive):
        unpacked = Path(_create_downloader().extract(str(archive)))
        # A .tar.gz file can require two extraction steps.
        unpacked = unpacked if unpacked.is_dir() else Path(_create_downloader().extract(str(unpacked)))
        if not unpacked.is_dir():
            raise ValueError("it is not an archive")
        return DirectoryIndex(unpacked)


def locate_files(name: str, corpus: Corpus, parts: Sequence[Part], data_dir: Path | None) -> dict[Part, Path]:
    """Return the path of each available part. Files are downloaded only if `data_dir` is None."""
    hint = f"{corpus.download_instructions}, and pass the directory that contains the files as data_dir."
    local_index = None if data_dir is None else DirectoryIndex(data_dir)
    archives: dict[str, DirectoryIndex] = {}

    def fetch_file(url: str) -> Path | None:
        if local_index:
            return local_index.find(_get_file_name(url))
        try:
            return Path(_create_downloader().download(url))
        except Exception as error:  # The network libraries that `datasets` uses raise unrelated exception types.
            cause = error.__cause__ or error
            raise InputError(
                f"{name} could not be downloaded from {url} ({str(cause) or type(cause).__name__}). {hint}"
            ) from error

    def find_part_file(part: Part) -> Path | None:
        local_path = local_index.find(part.pattern) if local_index else None
        if local_path or part.url is None:
            return local_path
        if part.url in archives:
            return archives[part.url].find(part.pattern)
        path = fetch_file(part.url)
        if path is None or not part.url.endswith(".tar.gz"):
            return path
        archives[part.url] = _extract_archive(path)
        return archives[part.url].find(part.pattern)

    paths = {part: path for part in parts if (path := find_part_file(part))}
    missing_patterns = format_list([part.pattern for part in parts if part not in paths], most=9, width=80)
    if not paths:
        reason = "cannot be downloaded" if data_dir is None else f"is not in {data_dir}"
        raise InputError(f"{name} {reason}. Expected {missing_patterns}. {hint}")
    if len(paths) < len(parts):
        logger.warning("%s: loading %d of %d files. Missing: %s.", name, len(paths), len(parts), missing_patterns)
    return paths
