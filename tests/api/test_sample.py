"""Sampling rows for annotation, and loading the partially labeled sheet."""

from collections import Counter

import openpyxl
import pandas as pd
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dann
from hf_dann import InputError


def build_table(row_count, **columns):
    return pd.DataFrame({"text": [f"text {index}" for index in range(row_count)], **columns})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=6), rows=st.integers(1, 80), seed=st.integers(0, 99))
def test_sample_is_distinct_and_stratified(sizes, rows, seed):
    groups = [(f"l{group % 2}", f"d{group // 2}") for group, size in enumerate(sizes) for _ in range(size)]
    table = build_table(len(groups), language=[pair[0] for pair in groups], domain=[pair[1] for pair in groups])
    sampled = hf_dann.sample(pd.concat([table, table[:1], table[:1].assign(text=" ")]), rows=rows, seed=seed)
    assert len(sampled) == min(rows, len(table)) and sampled.text.is_unique and sampled.label.isna().all()
    assert len(sampled.merge(table)) == len(sampled)
    group_counts = Counter(zip(sampled.language, sampled.domain, strict=True))
    for group, size in Counter(groups).items():
        assert abs(group_counts[group] - len(sampled) * size / len(table)) < 1


def test_first_sampled_row_is_uniform():
    table = build_table(8, language=["de"] * 6 + ["ja"] * 2)
    first_row_counts = Counter(hf_dann.sample(table, rows=3, seed=seed).text[0] for seed in range(240))
    assert len(first_row_counts) == 8
    assert max(first_row_counts.values()) < 48


def test_sample_excludes_labeled_texts(caplog):
    first_sample = hf_dann.sample(build_table(30), rows=20).assign(label=["a"] * 15 + [None] * 5)
    second_sample = hf_dann.sample([build_table(30), first_sample], rows=20)
    assert set(second_sample.text) == set(build_table(30).text) - set(first_sample.text[:15])
    assert "only 15 distinct texts" in caplog.text


@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".jsonl", ".parquet"])
def test_partially_labeled_sheet_loads_with_input_options(tmp_path, suffix):
    """The texts begin like formulas, so a CSV file must escape them."""
    target = toy.reviews("kitchen", 120).assign(text=lambda table: "@ " + table.text)
    export = pd.DataFrame({"id": target.index.map("{:03}".format), "Review": target.text, "text": "a note"})
    export.to_csv(tmp_path / "export.csv", index=False)
    options = {"text_column": "review", "label_column": "class"}
    sampled = hf_dann.sample(tmp_path / "export.csv", sheet := tmp_path / f"sheet{suffix}", rows=20, **options)
    assert list(sampled.columns) == ["id", "Review", "text", "class"]

    labeled_sheet = hf_dann.load_table(sheet, **options).to_pandas()[["id", "text"]].rename(columns={"text": "Review"})
    labeled_sheet["class"] = target.label[labeled_sheet.id[:10].astype(int)].reset_index(drop=True)
    source = toy.reviews("books").rename(columns={"text": "Review", "label": "class"})
    training_options = {"vectors": toy.vectors(), "max_steps": 2, "verbose": False}
    verdict = hf_dann.train(source, [tmp_path / "export.csv", labeled_sheet], **options, **training_options).run[
        "verdict"
    ]
    assert (verdict["target_estimate"]["rows"], verdict["unlabelled_rows"]) == (10, 110)


def test_workbook_validation_lists_labels_and_allows_others(tmp_path):
    labels = ["=1+1", "a, b", *(f"label number {index}" for index in range(40))]
    hf_dann.Classifier(*hf_dann.new_dann(labels, vectors=toy.vectors())).save_pretrained(tmp_path / "model")
    hf_dann.sample(build_table(9), path := tmp_path / "sheet.xlsx", rows=5, model=tmp_path / "model")
    workbook = openpyxl.load_workbook(path)
    (validation,) = workbook.active.data_validations.dataValidation
    sheet, cells = validation.formula1.split("!")
    assert [(cell.value, cell.data_type) for (cell,) in workbook[sheet][cells]] == [(label, "s") for label in labels]
    assert (str(validation.sqref), validation.showErrorMessage) == ("B2:B6", False)

    workbook.active["B3"] = "other"
    workbook.save(path)
    assert list(hf_dann.load_table(path)["label"]) == [None, "other", None, None, None]


def test_existing_sheet_is_not_overwritten(tmp_path):
    (path := tmp_path / "sheet.csv").write_text("text,label\na,b\n")
    with pytest.raises(InputError, match="exists already"):
        hf_dann.sample(build_table(5), path)
    assert path.read_text() == "text,label\na,b\n"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json"])
def test_sheet_is_readable_with_input_encoding(tmp_path, suffix):
    (tmp_path / "export.csv").write_text("text\ncafé crème\n", encoding="cp1252")
    hf_dann.sample(tmp_path / "export.csv", path := tmp_path / f"sheet{suffix}", encoding="cp1252")
    assert hf_dann.load_table(path, encoding="cp1252")["text"] == ["café crème"]


@pytest.mark.parametrize(("suffix", "expected"), [(".csv", True), (".tsv", True), (".jsonl", False)])
def test_only_delimited_sheet_has_byte_order_mark_by_default(tmp_path, suffix, expected):
    hf_dann.sample(build_table(2), path := tmp_path / f"sheet{suffix}")
    assert path.read_text(encoding="utf-8").startswith("\ufeff") == expected
