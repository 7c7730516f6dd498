"""Reader for CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, TextIO

import pyarrow as pa

from hf_dann.data.columns import Columns, normalize_column_name
from hf_dann.data.normalization import MAX_TEXT_CHARACTERS
from hf_dann.data.readers.decoding import iter_bounded_lines
from hf_dann.data.readers.grid import HEADER_SEARCH_ROWS, count_filled_cells, find_header, read_grid
from hf_dann.errors import InputError

_DELIMITERS = ",;\t|"
# Placeholder delimiter for single-column files, in which a comma is part of the text.
_NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Layout:
    """The header location and the delimiter of a delimited file."""

    header: list[str]
    header_index: int
    """The number of lines above the header."""
    delimiter: str
    header_line: str

    @property
    def is_tsv(self) -> bool:
        """Whether the delimiter is a tab. False for a single column, where the delimiter is undetermined."""
        return self.delimiter == "\t" and len(self.header) > 1


def find_layout(head: str, format: str, columns: Columns) -> Layout:
    """Detect the header and the delimiter from known column names, falling back to the first non-blank row."""
    lines = [line + "\n" for line in head.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]]
    header_layouts, fallback_layouts = [], []
    for delimiter in sorted(_DELIMITERS, key=lambda delimiter: (delimiter == "\t") != (format == "tsv")):
        rows = [_parse_first_row(lines[start:], delimiter) for start in range(len(lines))]
        index = find_header(rows, columns)
        if index is not None:
            header_layouts.append(Layout(rows[index], index, delimiter, lines[index]))
        first_index = next((index for index, row in enumerate(rows) if count_filled_cells(row)), None)
        if first_index is not None:
            fallback_layouts.append(Layout(rows[first_index], first_index, delimiter, lines[first_index]))

    def rank_layout(layout: Layout) -> tuple[int, ...]:
        # The earlier line wins a tie: under another delimiter, a data row such as "a; text; b" resembles a header.
        known_count = len(set(map(normalize_column_name, layout.header)) & columns.keys)
        return any(map(columns.is_text, layout.header)), known_count, -layout.header_index, len(layout.header)

    return max(header_layouts or fallback_layouts, key=rank_layout, default=Layout([], 0, ",", ""))


def _parse_first_row(lines: Sequence[str], delimiter: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def read_delimited(stream: TextIO, head: str, name: str, format: str, columns: Columns) -> pa.Table:
    """Read a CSV or TSV table from `stream`, whose first characters are `head`."""
    layout = find_layout(head, format, columns)
    if not any(map(columns.is_text, layout.header)):
        raise build_header_error(layout.header, name, columns)

    def read_with_quoting(quoting: Any, allow_multiline: bool = True) -> pa.Table:
        rows = iter_delimited_rows(iter_bounded_lines(stream, name), name, layout, quoting, allow_multiline)
        return read_grid(layout.header, rows, name, columns)

    if layout.is_tsv:
        # Spreadsheets quote the cells of a TSV file, and most other programs do not. Multiline cells are
        # therefore allowed only if parsing one row per line fails.
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            with suppress(InputError):
                return read_with_quoting(quoting, allow_multiline=False)
    return read_with_quoting(csv.QUOTE_MINIMAL)


def build_header_error(header: list[str], name: str, columns: Columns) -> InputError:
    """Return the error for a header without the text column."""
    if "".join(header).startswith("__label__"):
        return InputError(f"{name} appears to be in fastText's format, not a table. Pass --format fasttext.")
    return InputError(
        f"{columns.format_missing_error('text', columns.get_name('text'), header, name)} "
        "If those are not column names, the file has no header: "
        "add a header line, or pass --format text to read each line as a text."
    )


def iter_delimited_rows(
    lines: Iterator[str], name: str, layout: Layout, quoting: Any, allow_multiline: bool, yield_blanks: bool = False
) -> Iterator[list[str]]:
    """Yield the rows below the header, padded or truncated to its column count.

    `allow_multiline` permits newlines in quoted cells. With `yield_blanks`, a blank line in a single-column table is
    yielded immediately as an empty row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    header_line, lines = layout.header_line, islice(lines, layout.header_index, None)
    # Whitespace padding in the header is file formatting, so it is also stripped from the rows.
    if header_line.endswith(" \n"):
        lines = (line.rstrip("\n").removesuffix(" ") + "\n" for line in lines)
    column_count = len(layout.header)
    named_column_count = max(column_number for column_number, cell in enumerate(layout.header, 1) if cell.strip())
    reader = csv.reader(
        lines,
        delimiter=layout.delimiter if column_count > 1 else _NO_DELIMITER,
        skipinitialspace=f"{layout.delimiter} " in header_line,
        quoting=quoting,
        strict=True,
    )
    line_number, blank_count = layout.header_index + 1, 0
    try:
        next(reader)
        line_number = layout.header_index + reader.line_num + 1
        for row in reader:
            last_line_number = layout.header_index + reader.line_num
            if last_line_number > line_number and not allow_multiline:
                raise csv.Error("a quoted cell continues on the next line")
            # In a single-column table a blank line is an empty text, unless only blank lines follow it.
            if column_count == 1 and not row:
                if yield_blanks:
                    yield row
                else:
                    blank_count += 1
            elif column_count == 1 or any(map(str.strip, row)):
                yield from repeat([""], blank_count)
                blank_count = 0
                if len(row) != column_count and (
                    len(row) < named_column_count or count_filled_cells(row[column_count:])
                ):
                    raise InputError(
                        f"{name}, line {line_number}: expected {named_column_count} cells as in the header, "
                        f"found {len(row)}. "
                        f"A cell that contains {layout.delimiter!r} or a newline must be enclosed in double quotes."
                    )
                yield row if len(row) == column_count else (row + [""] * column_count)[:column_count]
            line_number = last_line_number + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line_number}: {error}. A quote may not have been closed, and one inside a quoted cell must "
            f'be doubled (""). The limit for a cell is {MAX_TEXT_CHARACTERS:,} characters.'
        ) from error
