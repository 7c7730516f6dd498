"""File readers: real-world variants load like the clean file, or raise an error that names the cause."""

import gzip
import io
import json
import sys
import tempfile
from unittest.mock import Mock
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dann.data import get_table_name, load_table
from hf_dann.data.readers import json_rows, workbooks
from hf_dann.errors import InputError

EXPECTED = {"text": ['Très bon, "really"\ngood', "NA", "null; café"], "label": ["01", "1", None]}
RECORDS = [dict(zip(EXPECTED, row, strict=True)) for row in zip(*EXPECTED.values(), strict=True)]
CSV = 'text,label\n"Très bon, ""really""\ngood",01\nNA,1\nnull; café,\n'
SEMICOLON_CSV = 'text;label\n"Très bon, ""really""\ngood";01\nNA;1\n"null; café";\n'
TSV = 'text\tlabel\n"Très bon, ""really""\ngood"\t01\nNA\t1\nnull; café\t\n'
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def build_workbook(*sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def build_parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def load_content(tmp_path):
    def load_content(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(tmp_path / name, **options)

    return load_content


EQUIVALENT_FILES = {
    "clean.csv": CSV,
    "semicolons.csv": SEMICOLON_CSV,
    "tabs.tsv": TSV,
    "tabs.csv": TSV,
    "bom.CSV": CSV.encode("utf-8-sig"),
    "windows.csv": SEMICOLON_CSV.replace("\n", "\r\n"),
    "unicode-text.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "title.txt": "Reviews\n\n" + TSV,
    "old-mac.csv": CSV.replace("\n", "\r"),
    "title.csv": 'Reviews, "as exported\n\n' + SEMICOLON_CSV,
    "sep-line.csv": "sep=;\n" + SEMICOLON_CSV,
    "blank-rows.csv": CSV.replace("NA", "\n,\n  \nNA") + ",\n\n",
    "repeated-header.csv": CSV.replace("NA,", "\ufeffText,label\nNA,"),
    "header-case.csv": CSV.replace("text,label", " Text ,LABEL"),
    "trailing-delimiter.csv": 'text,label,\n"Très bon, ""really""\ngood",01,\nNA,1,\nnull; café,,\n',
    "padded.csv": 'label, text\n01, "Très bon, ""really""\ngood"\n1, NA\n, null; café\n',
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "lines.jsonl.gz": gzip.compress(JSON_LINES.encode("utf-16")),
    "array.json": json.dumps(RECORDS, indent=2),
    "columns.json": json.dumps(EXPECTED),
    "pandas.json": json.dumps({key: dict(enumerate(values)) for key, values in EXPECTED.items()}),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "table.parquet": build_parquet(pa.table(EXPECTED)),
    "book.xlsx": build_workbook(
        [["Notes"]],
        [
            ["Title"],
            [],
            [None, "Text", "Label"],
            [None, EXPECTED["text"][0], "01"],
            [],
            [None, "NA", 1.0],
            [None, "null; café"],
        ],
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_file_variants_load_identically(load_content, name):
    table = load_content(name, EQUIVALENT_FILES[name])
    assert table.to_dict() == EXPECTED
    assert get_table_name(table).endswith(name)


@pytest.mark.parametrize("name", ["clean.csv", "zipped.csv.gz", "array.json", "table.parquet", "book.xlsx"])
def test_stdin_format_is_detected(monkeypatch, name):
    content = EQUIVALENT_FILES[name].encode() if isinstance(EQUIVALENT_FILES[name], str) else EQUIVALENT_FILES[name]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert load_table("-").to_dict() == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", 'text\n\n"a", b; c\n[1] d\n\n\n', {"text": ["text", "", '"a", b; c', "[1] d"]}),
        ("a.txt", "call me\ncall, text, write\n", {"text": ["call me", "call, text, write"]}),
        ("a.csv", 'text\nyes, it is\n""\n\n"a\nb"\n', {"text": ["yes, it is", "", "", "a\nb"]}),
        ("a.csv", "text\na\n\nb\n\n", {"text": ["a", "", "b"]}),
        ("a.txt", "Poor binding, text, maps\nDull, slow\n", {"text": ["Poor binding, text, maps", "Dull, slow"]}),
        ("a.txt", "add __label__a here\n\nb\n", {"text": ["add __label__a here", "", "b"]}),
        ("a.txt", "a\rb\r\nc\n", {"text": ["a\rb", "c"]}),
        ("a.txt", "a\rb\r", {"text": ["a", "b"]}),
        ("a.tsv", 'text\tlabel\n"a\tx\nb\ty\n8"\tz\n', {"text": ['"a', "b", '8"'], "label": ["x", "y", "z"]}),
        ("a.csv", "# exported\ntext\na\n", {"text": ["a"]}),
        ("a.csv", "text,label\0\na,b\n", {"text": ["a"], "label": ["b"]}),
        ("a.csv", "text,label\n", {"text": [], "label": []}),
        ("a.tsv", 'text\tlabel\n"Great" pan\ta\n"odd\tb\n', {"text": ['"Great" pan', '"odd'], "label": ["a", "b"]}),
        (
            "a.txt",
            "__label__a one\n\ntwo __label__b\nsix\n",
            {"text": ["one", "two", "six"], "label": ["a", "b", None]},
        ),
        ("a.train", "__label__a __label__b one\ntwo\n", {"text": ["one", "two"], "label": [["a", "b"], None]}),
        ("a.txt", "Clear; text; no maps\nA; b; c\n", {"text": ["Clear; text; no maps", "A; b; c"]}),
        ("a.csv", "id,text\n1,a; text; b\n", {"text": ["a; text; b"], "id": ["1"]}),
        ("a.txt", "id, text\n1, a\n", {"text": ["a"], "id": ["1"]}),
        ("a.txt", '# exported\n{"text": "a"}\n// end', {"text": ["a"]}),
        (
            "a.txt",
            '" a, b "\n"__label__x c, ""d""\ne "\n__label__y f __comment__check\n',
            {"text": ["a, b", 'c, "d"\ne', "f"], "label": [None, "x", "y"]},
        ),
        ("a.json", '["one", null]', {"text": ["one", ""]}),
        ("a.jsonl", '{"text": "cut \\ud83d", "label": NaN}', {"text": ["cut ?"], "label": [None]}),
        ("a.jsonl", '{"text": 7, "labels": []}\n{"labels": "a"}', {"text": ["7", ""], "label": [[], ["a"]]}),
        ("a.csv", "id,text,id,\n007,a,x,y\n", {"text": ["a"], "id": ["007"], "id_2": ["x"], "column_4": ["y"]}),
    ],
)
def test_edge_cases_are_parsed(load_content, name, content, expected):
    assert load_content(name, content).to_dict() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"a\nb",x\nyes, it is,y\n', "a.csv, line 4: expected 2 cells .* found 3"),
        ("a.csv", "text,label\nbroken\nline,x\n", "line 2: expected 2 cells .* found 1"),
        ("a.csv", 'text,label\na,x\n"open,y\nb,z\n', "line 3: .* quote may not have been closed"),
        ("a.csv", "review;kind\ngood;text\n", "no column 'text'. Its columns: 'review', 'kind'"),
        ("a.txt", "review,label\ngood,x\n", "no column 'text'"),
        ("a.csv", "text,text\na,b\n", "two columns named 'text'"),
        ("a.jsonl", '{"text": "a"}\n{"Text": "b"}', "'text', 'Text' could each hold the text"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": b}', "line 3: not valid JSON"),
        ("a.jsonl", '{"text": ["a"]}\n{"text": ["b"]}', "one text in each cell"),
        ("a.json", '[{"text": "a"},', "truncated"),
        ("a.json", '[["a", "b"]]', "row 1: expected a text or named fields"),
        ("a.csv", " \n", "is empty"),
        ("a.txt", "call, text, write\nb\n", "may be a header or a document. Pass --format"),
        ("a.txt", 'Reviews\n{"text": "a"}\n', "line 1: not valid JSON.* --format text"),
        ("a.txt", '__label__a b\n"__label__a open\n', "line 2: .* quote may not have been closed"),
        ("a.csv", ("text\n" + "très bon\n" * 3000).encode() + b"cass\xe9e\n", "line 3002: .* --encoding cp1252"),
        ("a.csv", "__label__a\tone\n", "fastText's format.* --format fasttext"),
        ("a.tsv", "one\ta\ntwo\tb\n", "has no header"),
        ("a.xls", "<html><table><tr><td>text</td></tr></table></html>", "may be a web page"),
        ("a.csv.zip", b"PK\x03\x04", "Unpack it"),
        ("a.csv.xz", b"\xfd7zXZ", "Unpack it"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 500 + "]" * 500 + "}", "nested too deeply"),
        ("a.csv", "text\nab\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("a.csv", "text\nЭто очень хорошая книга\n".encode("cp1251"), "--encoding"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "damaged or truncated"),
        ("a.parquet", EQUIVALENT_FILES["table.parquet"][:-12], "damaged or truncated"),
        ("a.parquet", build_parquet(pa.table({"text": pa.array([b"\xff"]).view(pa.string())})), "damaged"),
        ("a.xlsx", EQUIVALENT_FILES["book.xlsx"][:-40], "not a complete Excel workbook"),
        ("a.xlsx", build_workbook([["review"], ["good"]]), "no column 'text'. Its columns: 'review'"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "damaged, or has a password"),
        ("a.txt", "short\n" + "x" * 1_000_001, "row 2: the text is longer than the limit"),
        ("a.csv", "text\n" + "x" * 1_000_001, "1,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_invalid_file_is_rejected(load_content, name, content, message):
    with pytest.raises(InputError, match=message):
        load_content(name, content)


def test_invalid_path_has_no_hub_fallback(tmp_path):
    with pytest.raises(InputError, match="owner/reviews: file not found"):
        load_table("owner/reviews")
    with pytest.raises(InputError, match="is a directory"):
        load_table(tmp_path)


def test_encodings(load_content):
    assert load_content("a.txt", "Это книга".encode("cp1251"), encoding="cp1251")["text"] == ["Это книга"]
    assert load_content("a.txt", "™ good 日本語 good £ €")["text"] == ["™ good 日本語 good £ €"]
    assert load_content("a.txt", ("plain\n" * 50_000 + "très bon").encode("cp1252"), encoding="cp1252")[-1] == {
        "text": "très bon"
    }
    assert load_content("a.txt", ("très bon\n" * 20_000).encode("utf-16"))[-1] == {"text": "très bon"}
    with pytest.raises(InputError, match="unknown encoding 'klingon'"):
        load_content("a.txt", "a", encoding="klingon")


def test_rows_without_text_are_reported(load_content, caplog):
    load_content("a.csv", "id,text\n1,a\nTotal,\n")
    assert "no text in 1 of 2 rows, first in row 2" in caplog.text


def test_late_schema_change_is_supported(load_content):
    records = [{"text": "a", "label": 1, "id": 5, "n": 1}] * 5000
    records += [{"text": "b", "label": "one", "id": "x", "n": 0.5, "note": "late"}]
    table = load_content("a.jsonl", "\n".join(map(json.dumps, records)))
    assert table[0] == {"text": "a", "label": "1", "id": "5", "n": 1.0, "note": None}
    assert table[-1] == records[-1]


def test_large_file_is_memory_mapped_without_leftover_files(load_content, tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    initial_bytes = pa.total_allocated_bytes()
    table = load_content("a.txt", ("word " * 200 + "\n") * 10_000)
    assert pa.total_allocated_bytes() - initial_bytes < table.data.nbytes / 10
    assert list(temporary_directory.iterdir()) == []
    assert load_content("a.txt", "changed")["text"] == ["changed"]
    assert table[9999] == {"text": "word " * 200}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.text(), st.text() | st.floats(allow_nan=False) | st.booleans())), st.integers(1, 9))
def test_json_is_independent_of_block_size(records, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_BLOCK_CHARACTERS", block_size)
        for text in (json.dumps(records, indent=1), "\n".join(map(json.dumps, records))):
            assert list(json_rows.iter_json_values(io.StringIO(text).read, "a.json")) == records


@pytest.mark.parametrize("content", ["id,review\n1,a\n2,b\n", "review\na\nb\n"])
def test_text_column_implies_table_without_suffix(load_content, content):
    assert load_content("export", content, text_column="review")["text"] == ["a", "b"]
    with pytest.raises(InputError, match="no column 'reveiw'"):
        load_content("export", content, text_column="reveiw")


def test_text_column_does_not_imply_table_for_txt(load_content):
    assert load_content("a.txt", "one, two\nsix\n", text_column="review")["text"] == ["one, two", "six"]
    assert load_content("a.txt", "id\treview\n1\tsix\n", text_column="review")["text"] == ["six"]


def test_format_overrides_detection(load_content):
    assert load_content("a.csv", "__label__a one\n", format="fasttext").to_dict() == {"text": ["one"], "label": ["a"]}
    assert load_content("a.tsv", "text\tlabel\n", format="text")["text"] == ["text\tlabel"]
    assert load_content("a.txt", '{"text": "a"}\n', format="text")["text"] == ['{"text": "a"}']
    for format, message in (("xml", "expected one of csv"), ("fasttext", "has no __label__")):
        with pytest.raises(InputError, match=message):
            load_content("a.txt", "one\n", format=format)


@pytest.mark.parametrize("suffix", [".xlsx", ".xls"])
def test_merged_label_applies_to_each_row(tmp_path, suffix):
    rows, path = [["text", "label"], ["a", "x"], ["b"], ["c"], ["d", "y"], ["e"]], tmp_path / f"a{suffix}"
    if suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.active.merge_cells("B2:B4")
    else:
        workbook = xlwt.Workbook()
        sheet = workbook.add_sheet("rows")
        for row_index, row in enumerate(rows):
            for column_index, cell in enumerate(row):
                sheet.write(row_index, column_index, cell)
        sheet.merge(1, 3, 1, 1)
    workbook.save(path)
    assert load_table(path)["label"] == ["x", "x", "x", "y", None]


def test_distant_formatted_cell_does_not_widen_rows(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    for row in [["text"], *[["a"]] * 200]:
        workbook.active.append(row)
    workbook.active["XFD1"].number_format = "0.0"
    workbook.save(tmp_path / "a.xlsx")
    monkeypatch.setattr(workbooks, "format_cell_text", format_spy := Mock(wraps=workbooks.format_cell_text))
    assert load_table(tmp_path / "a.xlsx").to_dict() == {"text": ["a"] * 200}
    assert format_spy.call_count < 300


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [("a.txt.gz", b"", b"a"), ("a.csv.gz", b"text\n", b"a"), ("a.jsonl.gz", b'{"text": "', b"a"), ("a.gz", b"", b" ")],
)
def test_oversized_line_is_rejected_early(load_content, name, start, filler):
    """Concatenated gzip members build the file without holding its uncompressed content in memory."""
    with pytest.raises(InputError, match="longer than the limit of"):
        load_content(name, gzip.compress(start) + gzip.compress(filler * 10**7) * 300)


def test_workbook_zip_bomb_is_rejected(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(build_workbook([["text"], ["a"]]))
    with ZipFile(path, "a", ZIP_DEFLATED) as archive, archive.open("xl/more.xml", "w") as part:
        for _ in range(101):
            part.write(bytes(10**6))
    with pytest.raises(InputError, match="unpacks to 101 MB"):
        load_table(path)


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_long_lines_are_read_in_batches(load_content, name):
    assert load_content(name, "text\n" + ("x" * 900_000 + "\n") * 40).data.column("text").num_chunks >= 3
