"""Checks that an existing output file can be replaced without data loss."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq
from python_calamine import load_workbook

from hf_dann.data.columns import format_list
from hf_dann.data.excel import PREDICTIONS_SHEET
from hf_dann.data.normalization import MAX_TEXT_CHARACTERS
from hf_dann.data.readers.workbooks import PARSE_ERRORS, format_cell
from hf_dann.data.readers.xlsx_structure import XlsxStructure
from hf_dann.data.writing import DELIMITERS, escape_formula
from hf_dann.errors import InputError


def check_replaceable(path: Path, output_columns: Sequence[str], preserves_input: bool) -> None:
    """Check that an existing file has exactly `output_columns`, or is the input and keeps all its columns.

    Args:
        path: An existing file with a suffix that `write_table` supports.
        output_columns: The column names that will be written.
        preserves_input: Whether `path` is the input, and all its columns will be written.

    Raises:
        InputError: Replacing the file would lose data.
    """
    if not path.stat().st_size:
        return
    suffix, advice = path.suffix.lower(), "Choose another --output, or pass --overwrite."
    try:
        if suffix == ".xlsx":
            actual_columns = _read_workbook_columns(path)
        else:
            actual_columns = [] if preserves_input else _read_columns(path)
    except (*PARSE_ERRORS, csv.Error) as error:
        raise InputError(f"{path} exists and is not an output of predict ({error}). {advice}") from error
    expected_columns = list(map(escape_formula, output_columns)) if suffix in DELIMITERS else output_columns
    if actual_columns and not preserves_input and sorted(actual_columns) != sorted(expected_columns):
        raise InputError(
            f"{path} exists and has the columns {format_list(actual_columns)}, but the output has "
            f"{format_list(output_columns)}, so replacing it would lose data. {advice}"
        )


def _read_columns(path: Path) -> list[str]:
    """Return the columns of all rows, assuming the layout of `write_table`. Input readers would skip title rows."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return list(pq.read_schema(path).names)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        if suffix in DELIMITERS:
            csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_TEXT_CHARACTERS))
            rows = csv.reader(file, delimiter=DELIMITERS[suffix])
            header = next(rows, [])
            if any(len(row) > len(header) for row in rows):
                raise ValueError(f"line {rows.line_num} has more cells than line 1")
            return header
        keys: dict[str, None] = {}
        for line in file:
            if line.strip() not in ("", "[", "]"):
                record = json.loads(line.rstrip().removesuffix(","))
                if not isinstance(record, dict) or not record:
                    raise ValueError("expected one JSON object per line")
                keys.update(dict.fromkeys(record))
        return list(keys)


def _read_workbook_columns(path: Path) -> list[str]:
    """Return the columns of the predictions sheet, or raise `ValueError` if the workbook has other content."""
    with path.open("rb") as file:
        structure = XlsxStructure(file)
        if other_sheets := [name for name in structure.sheet_paths if name != PREDICTIONS_SHEET]:
            raise ValueError(f"it has the sheets {format_list(other_sheets)}")
        named_indices = set()
        for cell in structure.iter_cells(PREDICTIONS_SHEET):
            if cell.has_formula:
                raise ValueError(f"it has a formula in row {cell.row_index + 1}")
            if cell.row_index == 0:
                named_indices.add(cell.column_index)
            elif cell.column_index not in named_indices:
                raise ValueError(f"row {cell.row_index + 1} has a value in a column without a name")
    with load_workbook(path) as workbook:
        rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
    return [format_cell(cell) for row in rows for cell in row]
