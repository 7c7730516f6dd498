"""Reading .xlsx and .xls workbooks."""

import datetime
import re
from zipfile import ZipFile

import openpyxl
import pytest
import xlwt

from hf_dann.data import load_table
from hf_dann.errors import InputError

ROWS = [["text", "label"], ["a", "x"], ["b", "y"]]
EXPECTED = {"text": ["a", "b"], "label": ["x", "y"]}


@pytest.fixture
def create_xlsx(tmp_path):
    """Return a function that saves `rows` and `cells`, and applies regex `replacements` to every XML part."""

    def create(rows=ROWS, cells=(), replacements=(), merged_range=None):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for reference, value in dict(cells).items():
            workbook.active[reference] = value
        if merged_range:
            workbook.active.merge_cells(merged_range)
        workbook.save(tmp_path / "original.xlsx")
        with ZipFile(tmp_path / "original.xlsx") as source, ZipFile(tmp_path / "a.xlsx", "w") as target:
            parts = {name: source.read(name).decode() for name in source.namelist()}
            for pattern, replacement in replacements:
                assert any(re.search(pattern, xml) for xml in parts.values())
                parts = {name: re.sub(pattern, replacement, xml) for name, xml in parts.items()}
            for name, xml in parts.items():
                target.writestr(name, xml)
        return tmp_path / "a.xlsx"

    return create


def test_xls_skips_hidden_and_empty_sheets(tmp_path):
    workbook = xlwt.Workbook()
    for name, visibility, rows in [("old", 1, [["text"], ["old"]]), ("empty", 0, []), ("new", 0, ROWS)]:
        sheet = workbook.add_sheet(name)
        sheet.visibility = visibility
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value)
    workbook.save(tmp_path / "a.xls")
    assert load_table(tmp_path / "a.xls").to_dict() == EXPECTED


@pytest.mark.parametrize(
    "replacements",
    [
        [
            ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"),
            ("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument"),
        ],
        [("<fill>.*?</fill>", "<fill/>"), ('<family val="2"', '<family val="34"')],
        [('<color theme="1"', '<color rgb="red"'), ("<cellStyle ", '<cellStyle unknown="1" ')],
        [(' r="[A-Z]*[0-9]+"', "")],
        [('<dimension ref="A1:B3"', '<dimension ref="A1:XFD1048576"')],
        [('<dimension ref="A1:B3"', '<dimension ref="A1"')],
    ],
    ids=["strict", "empty-fill", "invalid-color", "no-references", "large-dimension", "small-dimension"],
)
def test_xlsx_dialects_give_same_table(create_xlsx, replacements):
    assert load_table(create_xlsx(replacements=replacements)).to_dict() == EXPECTED


@pytest.mark.parametrize("result", ["<v/>", "", "<v>0</v>"])
def test_formula_without_cached_value_is_rejected(create_xlsx, result):
    path = create_xlsx(cells={"B3": "=B2"}, replacements=[("</f>.*?</c>", f"</f>{result}</c>")])
    with pytest.raises(InputError, match=r"a\.xlsx, sheet 'Sheet', row 3, column 'label'.*no cached value"):
        load_table(path)


@pytest.mark.parametrize(("cell_type", "result", "expected"), [("str", "x", "x"), ("str", "", None), ("n", "0", "0")])
def test_formula_gives_cached_value(create_xlsx, cell_type, result, expected):
    cell = f'<c r="B3" t="{cell_type}"><f>B2</f><v>{result}</v></c>'
    path = create_xlsx(replacements=[('<c r="B3".*?</c>', cell), ('fullCalcOnLoad="1"', "")])
    assert load_table(path)["label"] == ["x", expected]


def test_unevaluated_formula_outside_role_columns_is_ignored(create_xlsx):
    assert load_table(create_xlsx(cells={"C1": "length", "C2": "=LEN(A2)"}))["label"] == ["x", "y"]


def test_cell_types_are_read_as_text(create_xlsx):
    values = [1, 1.5, True, "#N/A", datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4), "a_x000D_\nb"]
    path = create_xlsx([["text"], *([value] for value in values)])
    assert load_table(path)["text"] == ["1", "1.5", "True", "#N/A", "2024-01-02", "2024-01-02 03:04:00", "a\nb"]


def test_merged_range_applies_to_offset_table(create_xlsx):
    path = create_xlsx([[], [], *([None, None, *row] for row in ROWS)], merged_range="D4:D5")
    assert load_table(path).to_dict() == {"text": ["a", "b"], "label": ["x", "x"]}


def test_distant_value_within_range_limit_is_ignored(create_xlsx):
    assert load_table(create_xlsx(cells={"ZZ900": "note"})).to_dict() == EXPECTED


def test_distant_cell_without_value_is_ignored(create_xlsx):
    path = create_xlsx(replacements=[("</sheetData>", '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>')])
    assert load_table(path).to_dict() == EXPECTED


def test_sparse_sheet_is_rejected_before_allocation(create_xlsx):
    with pytest.raises(InputError, match="extends to row 1048576 and column XFD, but has only 7 values"):
        load_table(create_xlsx(cells={"XFD1048576": "note"}))


def test_empty_file_is_rejected(tmp_path):
    (tmp_path / "a.xlsx").touch()
    with pytest.raises(InputError, match=r"a\.xlsx is empty"):
        load_table(tmp_path / "a.xlsx")


def test_damaged_xls_raises_only_input_error(tmp_path):
    workbook, path = xlwt.Workbook(), tmp_path / "a.xls"
    workbook.add_sheet("rows").write_merge(0, 0, 0, 1, "text")
    workbook.save(path)
    # Declare a length of 0 for the MERGEDCELLS record.
    path.write_bytes(path.read_bytes().replace(b"\xe5\x00\x0a\x00", b"\xe5\x00\x00\x00"))
    with pytest.raises(InputError, match="is damaged"):
        load_table(path)
