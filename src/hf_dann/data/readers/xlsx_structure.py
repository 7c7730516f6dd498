"""Metadata of an .xlsx file that calamine does not expose: formulas, and the used range before it is allocated."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile


@dataclass(slots=True)
class CellMetadata:
    """The zero-based indices of a non-empty cell, and the state of its formula."""

    row_index: int
    column_index: int
    has_formula: bool
    is_unevaluated: bool


class XlsxStructure:
    """The sheets of a transitional or strict OOXML workbook."""

    def __init__(self, file: IO[bytes]) -> None:
        self.archive = ZipFile(file)
        workbook = fromstring(self.archive.read("xl/workbook.xml"))
        relationships = fromstring(self.archive.read("xl/_rels/workbook.xml.rels"))
        targets = {item.get("Id"): posixpath.join("/xl", item.attrib["Target"]) for item in relationships}
        self.sheet_paths = {
            sheet.attrib["name"]: posixpath.normpath(targets[value]).lstrip("/")
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        # XlsxWriter stores 0 as the result of every formula, and requests a recalculation on load.
        recalculates = any(item.get("fullCalcOnLoad") in ("1", "true") for item in workbook.iterfind("{*}calcPr"))
        self.placeholder_results = ("", "0") if recalculates else ("",)

    def iter_cells(self, sheet_name: str) -> Iterator[CellMetadata]:
        """Yield the cells that have a value or a formula, in row order."""
        from openpyxl.utils import coordinate_to_tuple

        row_number = 0
        with self.archive.open(self.sheet_paths[sheet_name]) as xml:
            for _, element in iterparse(xml):
                if element.tag.rpartition("}")[2] != "row":
                    continue
                namespace = element.tag.removesuffix("row")
                row_number, column_number = int(element.get("r", row_number + 1)), 0
                for cell in element:
                    reference = cell.get("r")  # optional in OOXML
                    row_number, column_number = (
                        coordinate_to_tuple(reference) if reference else (row_number, column_number + 1)
                    )
                    if len(cell):
                        has_formula, result = cell.find(f"{namespace}f") is not None, cell.findtext(f"{namespace}v")
                        is_cached = result is not None and (
                            cell.get("t") == "str" or result not in self.placeholder_results
                        )
                        yield CellMetadata(
                            row_number - 1, column_number - 1, has_formula, has_formula and not is_cached
                        )
                element.clear()
