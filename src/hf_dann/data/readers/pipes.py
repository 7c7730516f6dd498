"""Incremental reading of a pipe. Formats that cannot be streamed are read to EOF, like a file."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, override

import pyarrow as pa

from hf_dann.data.annotation_tools import is_label_studio_task
from hf_dann.data.cells import BATCH_ROWS, iter_record_batches
from hf_dann.data.columns import Columns
from hf_dann.data.readers.decoding import ENCODING_HINT, check_nul_bytes, iter_bounded_lines, open_decoder
from hf_dann.data.readers.delimited import Layout, build_header_error, find_layout, iter_delimited_rows, read_delimited
from hf_dann.data.readers.files import HEAD_CHARACTERS, FileOptions, read_stream
from hf_dann.data.readers.formats import (
    GZIP_SIGNATURE,
    detect_text_format,
    get_declared_format,
    has_text_key,
    parse_json_line,
    strip_comments,
)
from hf_dann.data.readers.grid import HEADER_SEARCH_ROWS, build_column_names, drop_repeated_headers
from hf_dann.data.readers.json_rows import iter_json_values
from hf_dann.data.readers.lines import parse_fasttext
from hf_dann.data.readers.record_queue import BlankRecord, Record, RecordQueue
from hf_dann.errors import InputError
from hf_dann.files import open_temporary_file

JSON_OPENING = re.compile(r"\s*[\[{][\s\[{]*")  # ambiguous: only the next line determines whether this is JSON
QUOTED_CELL = re.compile(r'(^|\t) *"')


class PrefixedStream(io.RawIOBase):
    """A raw stream that replays `head`, then reads the pipe. A read returns the available bytes and may be short."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self.head, self.read_chunk = io.BytesIO(head), read

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> int:
        data = self.head.read(len(buffer)) or self.read_chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_pipe(read: Callable[[int], bytes], name: str, options: FileOptions) -> Iterator[pa.Table]:
    """Yield tables of the rows received since the previous table.

    Args:
        read: Blocks until bytes are available and returns them. Returns empty bytes at EOF.
        name: The name of the input, for error messages.
        options: The column names, encoding and format.

    Raises:
        InputError: A file with the same content would be rejected, or would be parsed in a different format than
            the rows already yielded.
    """
    prefix, head = _read_head(read, name, options)
    pipe = io.BufferedReader(PrefixedStream(prefix, read))
    if head is None:
        yield read_stream(pipe, name, "", options)
        return
    try:
        is_empty = not head.strip()
        for records in RecordQueue(
            _read_records(open_decoder(pipe, prefix, name, options.encoding), head, name, options)
        ):
            is_empty = False
            yield from iter_record_batches(records, name, options.columns.get_name("text"))
    except UnicodeError as error:
        raise InputError(f"{name} cannot be decoded ({error}). {ENCODING_HINT}") from error
    if is_empty:
        raise InputError(f"{name} is empty.")


def _read_head(read: Callable[[int], bytes], name: str, options: FileOptions) -> tuple[bytes, str | None]:
    """Read until the format is known. Return the bytes, and their complete lines if the rows can be streamed."""
    prefix = b""
    while len(prefix) < HEAD_CHARACTERS and (chunk := read(HEAD_CHARACTERS)):
        prefix += chunk
        if prefix.startswith(GZIP_SIGNATURE) or get_declared_format(name, "", prefix[:4], options.format) in (
            "parquet",
            "excel",
        ):
            break
        preview = open_decoder(io.BytesIO(prefix), prefix, name, options.encoding)
        preview.reconfigure(errors="replace")  # the prefix may end inside a multibyte character
        try:
            complete_lines, newline, partial_line = preview.read().rpartition("\n")
        except UnicodeError:
            break
        head = complete_lines + newline
        lines = strip_comments(head.split("\n"))
        if not head or preview.newlines == "\r" or (partial_line.strip("\ufffd") and not lines):
            continue
        check_nul_bytes(head, name)
        format, layout = _detect_layout(head, name, options)
        if layout and not any(map(options.columns.is_text, layout.header)):
            if head.count("\n") >= HEADER_SEARCH_ROWS:
                raise build_header_error(layout.header, name, options.columns)
        elif format == "json":
            if lines:
                return prefix, head if _is_json_lines(lines, name, options.columns) else None
        elif options.format or not JSON_OPENING.fullmatch(head):
            return prefix, head
    return prefix, None


def _detect_layout(head: str, name: str, options: FileOptions) -> tuple[str, Layout | None]:
    format = options.format or detect_text_format(head, name, "", options.columns)
    return format, find_layout(head, format, options.columns) if format in ("csv", "tsv") else None


def _is_json_lines(lines: list[str], name: str, columns: Columns) -> bool:
    """Return whether the first line is a row and not part of a larger value. Reject rows without the text column."""
    first_value = parse_json_line(lines[0])
    if isinstance(first_value, str) or has_text_key(lines[0], columns) or not lines[0].lstrip().startswith(("{", "[")):
        return True
    if isinstance(first_value, dict) and first_value and not any(has_text_key(line, columns) for line in lines):
        has_rows = any(
            isinstance(value, list) and value and isinstance(value[0], dict) for value in first_value.values()
        )
        if not (has_rows or is_label_studio_task(first_value)):
            columns.resolve_roles(list(first_value), name)
    return False


def _read_records(stream: io.TextIOWrapper, head: str, name: str, options: FileOptions) -> Iterator[Record]:
    format, layout = _detect_layout(head, name, options)
    if format == "json":
        return iter_json_values(stream.readline, name)
    stream.reconfigure(newline=None if layout else "\n")
    lines = _verify_layout(iter_bounded_lines(stream, name), head, name, options)
    if layout:
        return _iter_delimited_records(lines, name, layout, options.columns)
    lines = (line.rstrip("\r\n") for line in lines)
    if format == "fasttext":
        return (document for document, _ in parse_fasttext(lines, name))
    return (line if line.strip() else BlankRecord({options.columns.get_name("text"): ""}) for line in lines)


def _verify_layout(lines: Iterator[str], head: str, name: str, options: FileOptions) -> Iterator[str]:
    """Yield `lines`, and raise if one changes the format or layout that was detected from `head`."""
    expected, consumed_text = _detect_layout(head, name, options), ""
    for line_number, line in enumerate(lines, 1):
        consumed_text += line.replace("\r\n", "\n").replace("\r", "\n")
        if (
            len(consumed_text) > len(head)
            and line.strip()
            and (actual := _detect_layout(consumed_text, name, options)) != expected
        ):
            raise InputError(
                f"{name}, line {line_number}: {line.strip()!r:.60} looks like the start of {actual[0]} data, but the "
                f"preceding lines were already read as rows. Pass --format {actual[0]} or remove them, "
                "or pass --format text."
            )
        yield line
        if len(consumed_text) >= HEAD_CHARACTERS or (
            line.strip() and consumed_text.lstrip().count("\n") >= HEADER_SEARCH_ROWS
        ):
            break
    yield from lines


def _iter_delimited_records(lines: Iterator[str], name: str, layout: Layout, columns: Columns) -> Iterator[Record]:
    """Yield the records of a CSV or TSV stream.

    The quoting mode of a TSV is known only at EOF, so the lines from its first quoted cell on are buffered until then.
    """
    names = build_column_names(layout.header, name, columns)
    # Blank lines replace the rows before the first quote, so that error messages have the correct line number.
    replay_lines: list[str] = []

    def iter_lines_until_quote() -> Iterator[str]:
        for line_index, line in enumerate(lines):
            if layout.is_tsv and line_index > layout.header_index and QUOTED_CELL.search(line):
                replay_lines.extend([layout.header_line, "\n" * (line_index - 1), line])
                return
            yield line

    rows = iter_delimited_rows(
        iter_lines_until_quote(), name, layout, csv.QUOTE_MINIMAL, allow_multiline=True, yield_blanks=True
    )
    for row in drop_repeated_headers(layout.header, rows):
        yield dict(zip(names, row, strict=True)) if row else BlankRecord({names[0]: ""})
    if replay_lines:
        with open_temporary_file() as file:
            remainder = io.TextIOWrapper(file, "utf-8")  # type: ignore[type-var]
            remainder.writelines(chain(replay_lines, lines))
            table = read_delimited(remainder, layout.header_line, name, "tsv", columns)
        for batch in table.to_batches(BATCH_ROWS):
            yield from batch.to_pylist()
