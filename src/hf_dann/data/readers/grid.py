"""Header detection and table construction shared by delimited files and worksheets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

import pyarrow as pa

from hf_dann.data.cells import iter_batches
from hf_dann.data.columns import Columns, find_unused_name, normalize_column_name
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

HEADER_SEARCH_ROWS = 50

# Comment lines, and Excel's delimiter declaration.
_PREAMBLE_PREFIXES = ("#", "sep=")


def count_filled_cells(row: Sequence[str]) -> int:
    """Count the non-blank cells of `row`."""
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], columns: Columns) -> int | None:
    """Return the index of the header row, or None if there is none.

    A data cell may also equal "text", so a header below the first row needs further evidence: a second known column
    name, a blank row directly above it, or only narrower rows above it.
    """
    max_width = 0
    fallback_index = None
    for index, row in enumerate(rows):
        known_names = {normalize_column_name(cell) for cell in row} & columns.keys
        has_text = normalize_column_name(columns.get_name("text")) in known_names
        is_below_title = index > 0 and (count_filled_cells(row) > max_width or not count_filled_cells(rows[index - 1]))
        if has_text and (max_width == 0 or len(known_names) > 1 or is_below_title):
            return index
        if max_width == 0 and known_names and count_filled_cells(row) > 1:
            fallback_index = index
        if not "".join(row).startswith(_PREAMBLE_PREFIXES):
            max_width = max(max_width, count_filled_cells(row))
    return fallback_index


def build_column_names(header: Sequence[str], name: str, columns: Columns) -> list[str]:
    """Return a unique column name for each cell of `header`."""
    names: list[str] = []
    for column_number, cell in enumerate((cell.replace("\0", "").strip() for cell in header), 1):
        if cell in names and normalize_column_name(cell) in columns.keys:
            raise InputError(f"{name} has two columns named {cell!r}. Rename or remove one.")
        names.append(find_unused_name(cell or f"column_{column_number}", names))
    return names


def drop_repeated_headers(header: Sequence[str], rows: Iterable[list[str]]) -> Iterator[list[str]]:
    """Filter out the rows that repeat `header`, as in concatenated exports."""
    keys = list(map(normalize_column_name, header))
    first_named_index = next((index for index, key in enumerate(keys) if key), 0)

    def repeats_header(row: list[str]) -> bool:
        # The length comparison is a fast path that rejects most rows.
        has_similar_length = len(keys) > 1 and abs(len(row[first_named_index]) - len(header[first_named_index])) < 3
        return has_similar_length and list(map(normalize_column_name, row)) == keys

    return filterfalse(repeats_header, rows)


def read_grid(header: Sequence[str], rows: Iterable[list[str]], name: str, columns: Columns) -> pa.Table:
    """Build a string table from `rows` of the same width as `header`. Drop columns with no name and no value."""
    names = build_column_names(header, name, columns)

    def iter_tables() -> Iterator[pa.Table]:
        yield pa.schema([(column, pa.string()) for column in names]).empty_table()
        for batch in iter_batches(drop_repeated_headers(header, rows), lambda row: sum(map(len, row))):
            yield pa.table([pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)], names=names)

    table = spool_batches(iter_tables())
    unnamed_columns = [column for column, cell in zip(names, header, strict=True) if not cell.strip()]
    return table.drop_columns(
        [column for column in unnamed_columns if not count_filled_cells(table[column].unique().to_pylist())]
    )
