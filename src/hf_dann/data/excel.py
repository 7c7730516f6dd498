"""Excel output that preserves strings verbatim. openpyxl is imported lazily, because its import is slow."""

import logging
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from hf_dann.errors import InputError

logger = logging.getLogger(__name__)

PREDICTIONS_SHEET = "predictions"
MAX_SHEET_ROWS = 1_048_576
MAX_CELL_CHARACTERS = 32_767
COLUMN_WIDTHS = (16, 90)  # minimum and maximum, in characters
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# OOXML decodes _xHHHH_ as a code point, so the leading underscore of such a literal must be escaped.
ESCAPE_PREFIX = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


@contextmanager
def create_workbook(path: Path) -> Iterator[Any]:
    """Yield a write-only workbook, and save it to `path` on success."""
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    workbook = Workbook(write_only=True)
    try:
        yield workbook
        # After an I/O error, `Workbook.save` leaves its archive open, and the finalizer prints a traceback.
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            ExcelWriter(workbook, archive).write_data()
    finally:
        # The same holds for the two nested generators of a sheet. A failing `close` terminates only one.
        for sheet in workbook.worksheets * 2:
            with suppress(Exception):
                sheet.close()


def create_verbatim_string(text: str) -> object:
    """Return a cell value that openpyxl neither truncates nor writes without `xml:space`."""
    from openpyxl.cell.rich_text import CellRichText
    from openpyxl.xml.constants import XML_NS
    from openpyxl.xml.functions import Element, SubElement

    element, value = Element("is"), CellRichText(text)
    SubElement(element, "t", {f"{{{XML_NS}}}space": "preserve"}).text = text
    value.to_tree = lambda: element
    return value


def create_cell(sheet: Any, value: object) -> Any:
    """Return a cell for a number, a string or None. A string is never stored as a formula."""
    from openpyxl.cell import WriteOnlyCell

    # Excel stores 15 significant digits, which would corrupt a long id.
    if not (isinstance(value, str) or (isinstance(value, int) and abs(value) >= 10**15)):
        return WriteOnlyCell(sheet, value)
    text = ESCAPE_PREFIX.sub("_x005F_", INVALID_XML_CHARACTER.sub(" ", str(value)[:MAX_CELL_CHARACTERS]))
    # Excel's limit does not count the escapes, and readers drop a whitespace-only string without `xml:space`.
    cell = WriteOnlyCell(
        sheet, create_verbatim_string(text) if len(text) > MAX_CELL_CHARACTERS or text.isspace() else text
    )
    cell.data_type = "s"
    return cell


def iter_cell_rows(sheet: Any, rows: Iterable[Sequence[object]]) -> Iterator[list[Any]]:
    """Yield each row as cells, within Excel's limits on the row count and the cell length."""
    truncated_count = 0
    for row_number, row in enumerate(rows, 1):
        if row_number > MAX_SHEET_ROWS:
            raise InputError(f"An Excel sheet holds {MAX_SHEET_ROWS:,} rows at most. Write .csv or .parquet instead.")
        truncated_count += sum(isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS for value in row)
        yield [create_cell(sheet, value) for value in row]
    if truncated_count:
        logger.warning(
            "%d cells were truncated to Excel's limit of %d characters.", truncated_count, MAX_CELL_CHARACTERS
        )


def write_predictions(rows: Iterable[Sequence[object]], path: Path) -> None:
    """Stream a header and any number of rows into a workbook at `path`, which is in a staging directory."""
    with create_workbook(path) as workbook:
        sheet = workbook.create_sheet(PREDICTIONS_SHEET)
        cell_rows = iter_cell_rows(sheet, rows)
        header = next(cell_rows)
        # The first row creates openpyxl's named temporary file, which would outlive a killed process in TMPDIR.
        default_directory, tempfile.tempdir = tempfile.tempdir, str(path.parent)
        try:
            sheet.append(header)
        finally:
            tempfile.tempdir = default_directory
        for cells in cell_rows:
            sheet.append(cells)


def write_for_labelling(rows: Sequence[Sequence[object]], labels: Sequence[str], path: Path) -> None:
    """Write a header and wrapped rows whose last column offers `labels` in a drop-down list."""
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    with create_workbook(path) as workbook:
        sheet = workbook.create_sheet("to label")
        sheet.freeze_panes = "A2"
        alignment, (min_width, max_width) = Alignment(vertical="top", wrap_text=True), COLUMN_WIDTHS
        for column_number, column in enumerate(zip(*rows, strict=True), 1):
            width = max(len(str(value or "")) for value in column) + 2
            sheet.column_dimensions[get_column_letter(column_number)].width = min(max_width, max(min_width, width))
        for row_index, cells in enumerate(iter_cell_rows(sheet, rows)):
            for cell in cells:
                cell.alignment = alignment
                if row_index == 0:
                    cell.font = Font(bold=True)
            cells[-1].number_format = "@"  # text format, or Excel converts the label 01 to 1 and 1-2 to a date
            sheet.append(cells)

        if labels:
            # An inline validation list cannot contain commas or exceed 255 characters.
            labels_sheet = workbook.create_sheet("labels")
            labels_sheet.sheet_state = "hidden"
            for cells in iter_cell_rows(labels_sheet, ([label] for label in labels)):
                labels_sheet.append(cells)
            # Other labels are accepted too, because the target may have additional classes.
            validation = DataValidation(
                "list", formula1=f"labels!$A$1:$A${len(labels)}", allow_blank=True, showErrorMessage=False
            )
            column_letter = get_column_letter(len(rows[0]))
            validation.add(f"{column_letter}2:{column_letter}{max(2, len(rows))}")
            sheet.data_validations.append(validation)
