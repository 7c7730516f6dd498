"""Reader for .xlsx and .xls workbooks. Cells are read as text, as from a CSV file."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from hf_dann.data.cells import format_cell_text
from hf_dann.data.columns import Columns, format_list, normalize_column_name
from hf_dann.data.readers.formats import XLS_SIGNATURE, XLSX_SIGNATURE
from hf_dann.data.readers.grid import HEADER_SEARCH_ROWS, count_filled_cells, find_header, read_grid
from hf_dann.data.readers.xlsx_structure import XlsxStructure
from hf_dann.errors import InputError

logger = logging.getLogger(__name__)

MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 100_000_000, 30  # a workbook may exceed one of the two
MAX_RANGE_CELLS, MAX_RANGE_RATIO = 10_000_000, 30  # likewise; calamine allocates 32 bytes per cell of the used range
PARSE_ERRORS = (
    CalamineError,
    BadZipFile,
    EOFError,
    KeyError,
    OSError,
    ParseError,
    RuntimeError,
    ValueError,
    zlib.error,
)


def read_workbook(file: IO[bytes], signature: bytes, name: str, columns: Columns) -> pa.Table:
    """Read the first visible sheet that has the text column, from a workbook whose first bytes are `signature`."""
    hint = "Save it again as .xlsx or .csv."
    if not signature:
        raise InputError(f"{name} is empty.")
    if signature not in (XLS_SIGNATURE, XLSX_SIGNATURE):
        raise InputError(f"{name} is not an Excel workbook; it may be a web page or a renamed text file. {hint}")
    try:
        return _read_sheets(file, XlsxStructure(file) if signature == XLSX_SIGNATURE else None, name, columns)
    except InputError:
        raise
    except BaseException as error:
        # A damaged file can cause a Rust panic, whose class derives from BaseException and is not importable.
        if not isinstance(error, PARSE_ERRORS) and type(error).__name__ != "PanicException":
            raise
        cause = "is damaged, or has a password" if signature == XLS_SIGNATURE else "is not a complete Excel workbook"
        raise InputError(f"{name} {cause} ({error}). {hint}") from error


def _read_sheets(file: IO[bytes], structure: XlsxStructure | None, name: str, columns: Columns) -> pa.Table:
    if structure:
        _check_unpacked_size(structure, name)
    file.seek(0)
    workbook = load_workbook(file)
    table, matching_names, seen_names = None, [], []
    for metadata in workbook.sheets_metadata:
        if (metadata.typ, metadata.visible) != (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            continue
        location = f"{name}, sheet {metadata.name!r}"
        try:
            unevaluated_rows = _scan_sheet(structure, metadata.name, location) if structure else {}
        except InputError:
            if table is None:
                raise
            continue  # Subsequent sheets are loaded only for the warning below.
        sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
        head = _read_head(sheet)
        header_index = find_header(head, columns)
        seen_names += [
            cell for cell in max(head, key=count_filled_cells, default=[]) if cell and not columns.is_text(cell)
        ]
        if header_index is None or not any(map(columns.is_text, header := head[header_index])):
            continue
        matching_names.append(metadata.name)
        if table is None:
            _check_formulas(unevaluated_rows, header, header_index, location, columns)
            table = read_grid(header, _iter_body(sheet, header_index, len(header)), name, columns)
    if table is None:
        raise InputError(columns.format_missing_error("text", columns.get_name("text"), seen_names, name))
    if len(matching_names) > 1:
        logger.warning("%s: reading sheet %r only, not %s.", name, matching_names[0], format_list(matching_names[1:]))
    return table


def _check_unpacked_size(structure: XlsxStructure, name: str) -> None:
    parts = structure.archive.infolist()
    unpacked_bytes = sum(part.file_size for part in parts)
    if unpacked_bytes > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * sum(part.compress_size for part in parts)):
        raise InputError(
            f"{name} unpacks to {unpacked_bytes / 1e6:,.0f} MB. The limit is {MAX_UNPACKED_BYTES / 1e6:.0f} MB, or "
            f"{MAX_UNPACKED_RATIO} times the file's size. Save the sheet as .csv."
        )


def _scan_sheet(structure: XlsxStructure, sheet_name: str, location: str) -> dict[int, list[int]]:
    """Check the size of the used range, and return the row indices of unevaluated formulas by column index."""
    from openpyxl.utils import get_column_letter

    unevaluated_rows = defaultdict(list)
    row_count = column_count = cell_count = 0
    for cell in structure.iter_cells(sheet_name):
        row_count, column_count = max(row_count, cell.row_index + 1), max(column_count, cell.column_index + 1)
        cell_count += 1
        if cell.is_unevaluated:
            unevaluated_rows[cell.column_index].append(cell.row_index)
    if row_count * column_count > max(MAX_RANGE_CELLS, MAX_RANGE_RATIO * cell_count):
        raise InputError(
            f"{location} extends to row {row_count} and column {get_column_letter(column_count)}, but has only "
            f"{cell_count:,} values. The limit for a sparse sheet is {MAX_RANGE_CELLS:,} cells. "
            "Delete the cells outside the table."
        )
    return unevaluated_rows


def _check_formulas(
    unevaluated_rows: dict[int, list[int]], header: list[str], header_index: int, location: str, columns: Columns
) -> None:
    """Reject a formula without a cached value in a column that has a role, because it would be read as empty."""
    for column_index, column_name in enumerate(header):
        row_indices = [index for index in unevaluated_rows.get(column_index, []) if index > header_index]
        if row_indices and normalize_column_name(column_name) in {*columns.keys, "labels"}:
            raise InputError(
                f"{location}, row {row_indices[0] + 1}, column {column_name!r}: the formula has no cached value. "
                "Recalculate and save the workbook in Excel or LibreOffice, or replace the formulas with values."
            )


def format_cell(value: object) -> str:
    """Return the text of a calamine cell value."""
    return value.value if isinstance(value, CellError) else (format_cell_text(value) or "").replace("\r\n", "\n")


def _format_row(row: Sequence[object], width: int) -> list[str]:
    return list(map(format_cell, row[:width]))


def _iter_rows(sheet: CalamineSheet) -> Iterator[Sequence[object]]:
    """Yield rows of equal width from cell A1 on. Calamine omits the leading empty columns."""
    if sheet.start is not None:
        padding = [""] * sheet.start[1]
        for row in sheet.iter_rows(preserve_errors=True):
            yield [*padding, *row]


def _read_head(sheet: CalamineSheet) -> list[list[str]]:
    """Return the first rows, up to the last column that has a value in them."""
    rows = list(islice(_iter_rows(sheet), HEADER_SEARCH_ROWS))
    width = max((column_number for row in rows for column_number, cell in enumerate(row, 1) if cell != ""), default=0)
    return [_format_row(row, width) for row in rows]


def _iter_body(sheet: CalamineSheet, header_index: int, width: int) -> Iterator[list[str]]:
    """Yield the non-blank rows below the header. A cell that is merged over several rows is repeated in each."""
    ranges_by_first_row = defaultdict(list)
    for (first_row, column_index), (last_row, _) in sheet.merged_cell_ranges:
        if column_index < width and first_row > header_index:
            ranges_by_first_row[first_row].append((column_index, last_row))
    merged_values: dict[int, tuple[str, int]] = {}
    for row_index, values in islice(enumerate(_iter_rows(sheet)), header_index + 1, None):
        row = _format_row(values, width)
        merged_values.update(
            {
                column_index: (row[column_index], end_row)
                for column_index, end_row in ranges_by_first_row.get(row_index, [])
            }
        )
        if count_filled_cells(row):
            for column_index, (value, last_row) in merged_values.items():
                if row_index <= last_row:
                    row[column_index] = value
            yield row
