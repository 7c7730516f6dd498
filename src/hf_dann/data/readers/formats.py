"""File format detection from the `format` option, the signature, the suffix or the first lines."""

import json
import re
from contextlib import suppress

from hf_dann.data.columns import Columns, normalize_column_name
from hf_dann.data.readers.grid import HEADER_SEARCH_ROWS
from hf_dann.errors import InputError

FORMATS = ("csv", "tsv", "json", "parquet", "excel", "text", "fasttext")
FORMATS_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".xlsx": "excel",
    ".xls": "excel",
}
ARCHIVE_SUFFIXES = (".zip", ".bz2", ".xz", ".7z", ".zst", ".rar", ".tar", ".tgz")
GZIP_SIGNATURE, XLS_SIGNATURE, XLSX_SIGNATURE = b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PK\x03\x04"
FORMATS_BY_SIGNATURE = {b"PAR1": "parquet", XLS_SIGNATURE: "excel", XLSX_SIGNATURE: "excel"}

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"([^"\\]|\\.)*"\s*[,\]]')
# The first quantifier is possessive, or a long run of spaces would take quadratic time.
_FASTTEXT_START = re.compile(r'\s*+("?__label__|.*[ \t]__label__\S+[ \t]*(\n|$))')
_FASTTEXT_PREFIXES = ("__label__", '"__label__')
_ID_COLUMN = re.compile(r"(.*[ _])?id", re.IGNORECASE)
COMMENT_PREFIXES = ("#", "//")


def get_declared_format(name: str, suffix: str, signature: bytes, requested_format: str | None) -> str | None:
    """Return `requested_format`, else the format implied by `signature` or `suffix`, else None."""
    if requested_format is not None and requested_format not in FORMATS:
        raise InputError(f"Unknown format {requested_format!r}; expected one of {', '.join(FORMATS)}.")
    if suffix in ARCHIVE_SUFFIXES:
        raise InputError(f"{name} is an archive. Unpack it and pass the extracted file. Only .gz is read directly.")
    return requested_format or FORMATS_BY_SIGNATURE.get(signature) or FORMATS_BY_SUFFIX.get(suffix)


def detect_text_format(head: str, name: str, suffix: str, columns: Columns) -> str:
    """Return the format of a pipe or of a file such as .txt: plain text, unless `head` indicates another.

    Raises:
        InputError: The first line may be either a header or a document.
    """
    lines = head.lstrip().split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    first_line, *remaining_lines = lines
    if _JSON_START.match(head) or any(has_text_key(line, columns) for line in strip_comments(lines)[:2]):
        return "json"
    if first_line.startswith(COMMENT_PREFIXES) and _JSON_START.match("\n".join(strip_comments(lines))):
        return "json"
    if _FASTTEXT_START.match(head):
        return "fasttext"
    # In a .txt file, a first line equal to "text" is a document, not a header.
    has_text_column = suffix != ".txt" and (columns.text is not None or columns.is_text(first_line))
    if (
        has_text_column
        or _is_header(first_line, columns, 1)
        or any(_is_header(line, columns, 2) for line in remaining_lines)
    ):
        return "csv"
    if any(line.startswith(_FASTTEXT_PREFIXES) for line in remaining_lines):
        return "fasttext"
    cells = _split_cells(first_line)
    if len(cells) > 1 and any(map(columns.is_text, cells)) and all(map(str.isidentifier, cells)):
        raise InputError(
            f"{name}: {first_line!r:.60} may be a header or a document. Pass --format csv or --format text."
        )
    return "text"


def strip_comments(lines: list[str]) -> list[str]:
    """Return the lines that are neither blank nor comments."""
    return [line for line in lines if line.strip() and not line.lstrip().startswith(COMMENT_PREFIXES)]


def parse_json_line(line: str) -> object:
    """Parse `line` as JSON, or return None if it is invalid."""
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def has_text_key(line: str, columns: Columns) -> bool:
    """Return whether `line` is a JSON object whose text key has a scalar value."""
    record = parse_json_line(line)
    return isinstance(record, dict) and any(
        columns.is_text(key) and not isinstance(value, list | dict) for key, value in record.items()
    )


def _split_cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split(r"[,;\t|]", line)]


def _is_header(line: str, columns: Columns, min_known_count: int) -> bool:
    """Return whether `line` has several cells, of which at least `min_known_count` are known column names."""
    cells = _split_cells(line)
    known_count = len(set(map(normalize_column_name, cells)) & columns.keys)
    has_text = any(map(columns.is_text, cells))
    known_count += has_text and any(
        _ID_COLUMN.fullmatch(cell) and normalize_column_name(cell) not in columns.keys for cell in cells
    )
    if len(cells) < 2 or known_count < min_known_count:
        return False
    if not re.search(r'[^"][,;|] +\S', line) or known_count == len(cells):
        return True
    # Prose also has spaces after its punctuation, so the text column and a second typical name are required.
    return has_text and known_count > 1 and all(cell.count(" ") < 2 for cell in cells)
