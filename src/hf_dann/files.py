"""Atomic file writes, temporary files, and translation of disk errors."""

import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from hf_dann.errors import InputError

PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".txt", ".gz")  # of tables
DISK_ERROR_NUMBERS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES}
RUST_ERROR_PATTERN = re.compile(r"\(os error (\d+)\)")  # the format of OS errors in safetensors and tokenizers
TORCH_ERROR_PATTERN = re.compile("PytorchStreamWriter|unexpected pos|iostream error")
STAGING_PREFIX, STAGING_LOCK, STAGING_CONTENT = ".hf-dann-", "lock", "content"


@contextmanager
def translate_write_errors(destination: str | os.PathLike[str]) -> Iterator[None]:
    """Convert each library's error for a full or read-only disk to an `InputError` that names `destination`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        match = RUST_ERROR_PATTERN.search(str(error))
        error_number = int(match[1]) if match else getattr(error, "errno", None)
        if error_number in DISK_ERROR_NUMBERS:
            raise InputError(f"Cannot write to {os.fspath(destination)}: {os.strerror(error_number)}.") from error
        if isinstance(error, RuntimeError) and TORCH_ERROR_PATTERN.search(str(error)):
            raise InputError(f"Cannot write to {os.fspath(destination)}: the disk may be full.") from error
        raise


@contextmanager
def open_temporary_file() -> Iterator[IO[bytes]]:
    """Open an anonymous temporary file, which the OS frees even if the process is killed."""
    destination = f"the temporary directory {tempfile.gettempdir()} (TMPDIR overrides it)"
    with translate_write_errors(destination), tempfile.TemporaryFile(prefix="hf-dann-") as file:
        yield file


def remove_stale_staging_directories(parent: Path) -> None:
    """Remove the staging directories in `parent` whose process has terminated, and has thereby released its lock."""
    for directory in parent.glob(STAGING_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError):  # including filelock's Timeout, and a directory of another user
            # The owner creates STAGING_CONTENT only after it has acquired the lock.
            if not directory.is_symlink() and (directory / STAGING_CONTENT).is_dir():
                with FileLock(directory / STAGING_LOCK, blocking=False):
                    shutil.rmtree(directory / STAGING_CONTENT)
                shutil.rmtree(directory)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a private temporary directory in `parent`. If this process is killed, the next call removes it."""
    remove_stale_staging_directories(parent)
    directory = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    directory.mkdir(mode=0o700)
    try:
        with FileLock(directory / STAGING_LOCK):
            (directory / STAGING_CONTENT).mkdir()
            yield directory / STAGING_CONTENT
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path in a staging directory. On success it atomically replaces `path`, and keeps its permissions."""
    path = path.resolve()
    with translate_write_errors(path), create_staging_directory(path.parent) as staging_directory:
        temporary_path = staging_directory / path.name
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
