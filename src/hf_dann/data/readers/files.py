"""Opening of files and dispatch to the reader for their format."""

import gzip
import io
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dann.data.cells import BATCH_ROWS
from hf_dann.data.columns import Columns
from hf_dann.data.readers.decoding import build_encoding_error, check_nul_bytes, open_decoder
from hf_dann.data.readers.delimited import read_delimited
from hf_dann.data.readers.formats import GZIP_SIGNATURE, detect_text_format, get_declared_format
from hf_dann.data.readers.json_rows import read_json
from hf_dann.data.readers.lines import read_fasttext, read_lines
from hf_dann.data.readers.workbooks import read_workbook
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError
from hf_dann.files import open_temporary_file

HEAD_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class FileOptions:
    """User-specified column names, encoding and format of a file."""

    columns: Columns
    encoding: str | None = None
    format: str | None = None


def read_file(path: Path, options: FileOptions) -> pa.Table:
    """Read a file of any supported format."""
    name, path = str(path), path.expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if path.is_dir():
            raise InputError(f"{name} is a directory. Pass the files in it.")
        with path.open("rb") as file:
            return read_stream(file, name, suffix, options)
    except FileNotFoundError:
        raise InputError(
            f"{name}: file not found. (A Hub dataset is written hf:OWNER/NAME, and a corpus corpus:NAME.)"
        ) from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from error


def read_standard_input(options: FileOptions) -> pa.Table:
    """Read standard input, as a file without a suffix."""
    return read_stream(sys.stdin.buffer, "standard input", "", options)


def read_stream(file: IO[bytes], name: str, suffix: str, options: FileOptions) -> pa.Table:
    """Read an open binary file or pipe to EOF, decompressing gzip data."""
    with ExitStack() as stack:
        if not suffix or not file.seekable():
            file, pipe = stack.enter_context(open_temporary_file()), file
            shutil.copyfileobj(pipe, file)
        try:
            if _read_signature(file).startswith(GZIP_SIGNATURE):
                file = stack.enter_context(gzip.open(file))  # type: ignore[arg-type]
            signature = _read_signature(file)
            format = get_declared_format(name, suffix, signature, options.format)
            if format == "parquet":
                return spool_batches(_iter_parquet_batches(file))
            if format == "excel":
                return read_workbook(file, signature, name, options.columns)
            stream = stack.enter_context(open_decoder(file, signature, name, options.encoding))
            return _read_text(stream, name, suffix, format, options.columns)
        except UnicodeDecodeError as error:
            raise build_encoding_error(file, name, error) from error
        except UnicodeError as error:  # such as UTF-16 without its byte-order mark
            raise InputError(f"{name}: {error}. Pass a different --encoding.") from error
        except (EOFError, gzip.BadGzipFile, zlib.error, pa.ArrowInvalid) as error:
            raise InputError(f"{name} is damaged or truncated: {error}") from error


def _read_signature(file: IO[bytes]) -> bytes:
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature


def _iter_parquet_batches(file: IO[bytes]) -> Iterator[pa.Table]:
    parquet_file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    yield parquet_file.schema_arrow.empty_table()
    for batch in parquet_file.iter_batches(BATCH_ROWS, use_threads=False):
        batch.validate(full=True)
        yield pa.Table.from_batches([batch])


def _read_text(stream: io.TextIOWrapper, name: str, suffix: str, format: str | None, columns: Columns) -> pa.Table:
    head = stream.read(HEAD_CHARACTERS)
    stream.seek(0)
    if not head.strip() and len(head) < HEAD_CHARACTERS:
        raise InputError(f"{name} is empty.")
    check_nul_bytes(head, name)
    format = format or detect_text_format(head, name, suffix, columns)
    if format == "json":
        return read_json(stream, name, columns)
    if format in ("csv", "tsv"):
        return read_delimited(stream, head, name, format, columns)
    return (read_fasttext if format == "fasttext" else read_lines)(stream, name, columns)
