import csv
import datetime
import gc
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dann.data import check_writable, load_table, write_table
from hf_dann.data.overwrite_checks import check_replaceable
from hf_dann.data.writing import write_labelling_sheet
from hf_dann.errors import InputError
from hf_dann.runs.exports import EXPORT_FILES, stage_export_directory

SUFFIXES = [".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(texts=st.lists(st.text('ab ,;|\t\n"\\é日😀', max_size=12), min_size=1, max_size=6))
def test_write_read_round_trip(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.mktemp("out") / f"a{suffix}"
    table = pa.table({"text": texts, "label": [["x", "y"]] * len(texts)})
    write_table([table[:1], table[1:]], path)
    assert load_table(path, multi_label=True).to_dict() == table.to_pydict()


def test_formulas_are_escaped(tmp_path):
    texts = ["=1+1", "+a", "- b", "@c", "-1", "a=b"]
    table = pa.table({"=name": texts, "score": [-0.5] * 6})
    write_table([table], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as file:
        names, scores = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'+a", "'- b", "'@c", "-1", "a=b")
    assert scores[1] == "-0.5"
    write_table([table], tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(text, "s") for text in texts]
    assert sheet["B2"].value == -0.5


def test_unsupported_values_are_converted(tmp_path, caplog):
    timestamp = datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)
    table = pa.table({"text": ["a\0" * 20_000], "when": [timestamp], "score": [float("nan")], "id": [2**60 + 1]})
    write_table([table], tmp_path / "a.jsonl")
    record = json.loads((tmp_path / "a.jsonl").read_text())
    assert (record["when"], record["score"]) == ("2020-01-02 03:00:00+00:00", None)
    write_table([table], tmp_path / "a.xlsx")
    row = load_table(tmp_path / "a.xlsx")[0]
    assert (len(row["text"]), row["id"]) == (32_767, str(2**60 + 1))
    assert "1 cells were truncated" in caplog.text


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_failed_write_preserves_existing_file(tmp_path, suffix):
    def generate_batches():
        yield pa.table({"text": ["a"]})
        raise KeyboardInterrupt

    path = tmp_path / f"a{suffix}"
    write_table([pa.table({"text": ["earlier"]})], path)
    original_bytes = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_table(generate_batches(), path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, original_bytes)]
    write_table([], path)
    assert path.read_bytes() != original_bytes


@pytest.mark.parametrize(("name", "message"), [("a.pdf", "suffix must be one of .csv"), ("no/a.csv", "does not exist")])
def test_check_writable_rejects_invalid_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_overwrite_preserves_file_mode(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_table([pa.table({"text": ["old"]})], path)
    path.chmod(0o600)
    write_table([pa.table({"text": ["new"]})], path)
    assert (list(load_table(path)["text"]), path.stat().st_mode & 0o777) == (["new"], 0o600)


@pytest.mark.parametrize("text", ["a_x0041_b", "_x005F_", "_x0041_x0042_", "x005F_", "_x000D_" * 4681], ids=range(5))
def test_xlsx_round_trips_escape_sequences(tmp_path, text):
    write_table([pa.table({"text": [text]})], tmp_path / "a.xlsx")
    assert load_table(tmp_path / "a.xlsx")["text"] == [text]


@pytest.mark.parametrize("value", [{}, [{}], {"inner": {}, "id": 1}])
def test_parquet_stores_empty_struct_as_json(tmp_path, value):
    write_table([pa.table({"text": ["a", "b"], "meta": [value, None]})], tmp_path / "a.parquet")
    assert load_table(tmp_path / "a.parquet")["meta"] == [json.dumps(value), None]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("row_count", [0, 2])
def test_replacement_requires_identical_columns(tmp_path, suffix, row_count):
    columns = ["=id", "a_x0041_", "label"]
    write_table([pa.table({name: ["a\nb", None] for name in columns})[:row_count]], path := tmp_path / f"a{suffix}")
    check_replaceable(path, columns, preserves_input=False)
    if row_count:
        for output_columns in (columns[:2], [*columns, "score"]):
            with pytest.raises(InputError, match=r"has the columns .*'label'.*--overwrite"):
                check_replaceable(path, output_columns, preserves_input=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text\na\nb,note\n"),
        ("a.csv", "\nnotes\n"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "note": 1}\n'),
        ("a.json", '["text"]'),
        ("a.json", "notes"),
        ("a.parquet", "notes"),
        ("a.xlsx", "notes"),
    ],
)
def test_replacement_rejects_unrecognized_content(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="--overwrite"):
        check_replaceable(tmp_path / name, ["text"], preserves_input=False)


@pytest.mark.parametrize("preserves_input", [False, True])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda workbook: workbook.create_sheet("Notes"), "sheets 'Notes'"),
        (lambda workbook: workbook.active.cell(2, 1, "=1+1"), "formula in row 2"),
        (lambda workbook: workbook.active.cell(90, 3, "note"), "row 90 has a value in a column without a name"),
    ],
)
def test_replacement_rejects_edited_workbook(tmp_path, edit, message, preserves_input):
    write_table([pa.table({"text": ["a"]})], path := tmp_path / "a.xlsx")
    edit(workbook := openpyxl.load_workbook(path))
    workbook.save(path)
    with pytest.raises(InputError, match=message):
        check_replaceable(path, ["text"], preserves_input)


@pytest.mark.parametrize("size_limit", [100, 3_000, 20_000])
@pytest.mark.parametrize("row_count", [1, 40, 1_000])
@pytest.mark.parametrize("is_labelling_sheet", [False, True])
def test_xlsx_write_failure_raises_no_finalizer_error(tmp_path, monkeypatch, size_limit, row_count, is_labelling_sheet):
    resource = pytest.importorskip("resource")
    table = pa.table(
        {"text": [random.Random(index).randbytes(20_000 // row_count).hex() for index in range(row_count)]}
    )
    monkeypatch.setattr(sys, "unraisablehook", hook := Mock())
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, original_limits[1]))
    try:
        with pytest.raises(InputError, match="Cannot write to"):
            if is_labelling_sheet:
                write_labelling_sheet(table, tmp_path / "a.xlsx", ["good"], None)
            else:
                write_table([table], tmp_path / "a.xlsx")
        gc.collect(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert (hook.call_args_list, list(tmp_path.iterdir())) == ([], [])


def test_xlsx_temporary_files_are_in_staging_directory(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))

    def generate_batches():
        yield pa.table({"text": ["a"]})
        assert (list(temporary_directory.iterdir()), tempfile.tempdir) == ([], str(temporary_directory))

    write_table(generate_batches(), tmp_path / "a.xlsx")


@pytest.mark.parametrize("is_export", [False, True])
def test_staging_directory_is_removed_only_after_its_process_terminates(tmp_path, is_export):
    def write_output():
        if is_export:
            with stage_export_directory(tmp_path, overwrite=False) as staging_directory:
                for name in EXPORT_FILES:
                    (staging_directory / name).write_text('{"model_type": "other"}')
            for name in EXPORT_FILES:
                (tmp_path / name).unlink()
        else:
            write_table([], tmp_path / "b.csv")

    user_files = {tmp_path / name for name in (".hf-dann-notes", f".{'0' * 32}.tmp", f".hf-dann-{'0' * 32}")}
    for path in user_files:
        path.write_text("notes")
    code = (
        "import pathlib, sys; from hf_dann.files import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path: "
        "path.write_text('a'); print(path, flush=True); input()"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        temporary_path = Path(process.stdout.readline().strip())
        write_output()
        assert temporary_path.read_text() == "a"
        process.kill()
    write_output()
    assert set(tmp_path.glob(".*")) == user_files
