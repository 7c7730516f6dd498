"""Labels that are not class names, empty label lists, and the exports of annotation tools."""

import json

import pandas as pd
import pytest
import toy

import hf_dann
from hf_dann.data import collect_label_names, load_table
from hf_dann.data.empty_labels import check_empty_labels
from hf_dann.data.new_classes import count_unknown_labels, find_new_classes
from hf_dann.errors import InputError
from hf_dann_cli import main


def load_labels(labels, **options):
    return load_table({"text": ["x"] * len(labels), "label": labels}, **options)


def load_lists(labelled_count, empty_count, null_count=0):
    return load_labels([["a"]] * labelled_count + [[]] * empty_count + [None] * null_count)


def write_json(path, records):
    path.write_text(json.dumps(records), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("source", "target"),
    [((160, 0), (20, 140)), ((160, 0), (159, 1)), ((100, 60), (20, 140)), ((10, 150), (0, 9)), ((99, 1), (5, 90, 5))],
)
def test_excess_empty_lists_are_rejected(source, target):
    tables = [load_lists(*source)], [load_lists(*target)]
    with pytest.raises(InputError, match=r"the dict, row \d+: .* --empty-labels unlabelled .* --empty-labels none"):
        check_empty_labels(*tables, None)
    check_empty_labels(*tables, "none")


@pytest.mark.parametrize(
    ("source", "target"), [((90, 10), (750, 250)), ((80, 20), (2, 2)), ((100, 0), (19, 1, 100)), ((100, 0), (0, 0, 5))]
)
def test_plausible_empty_lists_are_accepted(source, target):
    assert check_empty_labels([load_lists(*source)], [load_lists(*target)], None) is None


@pytest.mark.parametrize("cells", [[["a"], []], ["a", "[]"]])
def test_empty_labels_option(cells):
    def load_last(empty_labels, **options):
        return load_labels(cells, multi_label=True, empty_labels=empty_labels, **options)["label"][1]

    assert load_last("none") == load_last("unlabelled-in-target") == []
    assert load_last("unlabelled") is load_last("unlabelled-in-target", partly_labelled=True) is None
    with pytest.raises(InputError, match="empty_labels must be one of"):
        load_last("skip")


def test_train_rejects_unannotated_target(tmp_path, capsys):
    source = write_json(tmp_path / "source.json", [{"text": "a", "label": ["x"]}, {"text": "b", "label": ["y"]}])
    target = write_json(tmp_path / "target.json", [{"text": "c", "label": []}])
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["train", "--source", str(source), "--target", str(target), "--output", str(tmp_path / "model")])
    assert "target.json, row 1: 1 of 1 rows have an empty list" in capsys.readouterr().err


def test_train_accepts_one_row_per_class_in_named_column():
    source = toy.reviews("books", 20).assign(label=[f"intent {index}" for index in range(20)])
    options = {"extractor": "avg", "vectors": toy.vectors(), "max_steps": 2, "verbose": False, "literal_labels": False}
    with pytest.raises(InputError, match="--label-column, even if it is this one"):
        hf_dann.train(source, **options)
    assert len(hf_dann.train(source, label_column="label", empty_labels="unlabelled", **options).labels) == 20


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(
    "cells",
    [
        ["1|0|0", "0|1|1"],
        ["[1 0 0]", "[0 1 0]"],
        ["1 0 0", "0 1 0"],
        ["tensor([1., 0.])", "tensor([0., 1.])"],
        ["('a', 'b')", "a"],
        ["{a,b}", "a"],
        ['{"name": "a"}', "a"],
        ["[object Object]", "a"],
        [[0.9, 0.1], [0.1, 0.9]],
        [[True, False], [False, True]],
        [[-1, 1], [1, -1]],
        [[3, 0, 0], [1, 2, 0]],
    ],
    ids=str,
)
def test_vectors_and_objects_are_rejected(cells, multi_label):
    with pytest.raises(InputError, match=r"column 'label', row 1: .* looks like a vector.*--literal-labels"):
        load_labels(cells, multi_label=multi_label)
    assert collect_label_names([load_table(load_labels(cells, multi_label=multi_label, literal_labels=True))])


@pytest.mark.parametrize("separator", ["#", ";", ",", "/", "+", "&"])
def test_combinations_are_rejected_or_split(separator):
    cells = ["delivery", "price", f"delivery{separator}price"]
    with pytest.raises(InputError, match=r"row 3: .* several labels .* --label-separator .* --literal-labels"):
        collect_label_names([load_labels(cells)])
    with pytest.raises(InputError, match=r"row 1: .* several labels"):
        count_unknown_labels(cells[:2], [load_labels(cells[2:])])
    assert load_labels(cells, label_separator=separator)["label"] == [["delivery"], ["price"], cells[:2]]
    assert len(collect_label_names([load_labels(cells, literal_labels=True)])) == 3


def test_stray_punctuation_is_rejected():
    with pytest.raises(InputError, match=r"row 3: 'good\.' differs from 'good'"):
        collect_label_names([load_labels(["good", "bad", "good."])])


def test_hash_separator_keeps_trailing_hash():
    assert load_labels(["C#", "C##Java"], label_separator="#")["label"] == [["C#"], ["C#", "Java"]]


@pytest.mark.parametrize("label", ["??", "-", "...", "N/A", "<NA>", "TBD", "#REF!", "good??"])
def test_placeholders_are_rejected(label):
    table = load_labels(["good", "bad"] * 5 + [label])
    with pytest.raises(InputError, match=r"row 11: the rare label .* --literal-labels"):
        collect_label_names([table])
    with pytest.raises(InputError, match="row 11: the unknown label"):
        find_new_classes(["good", "bad"], [table], [])
    assert find_new_classes(["good", "bad"], [table], [label]) == {label: 1}
    assert find_new_classes(["good", "bad", label], [table], []) == {}


@pytest.mark.parametrize(
    "names",
    [
        ["C", "C#", "C++", "F#"],
        ["1", "-1", "0", "0.5"],
        ["+", "-"],
        ["👍", "👎", "❓", ":)", ":("],
        ["science/technology", "science", "travel"],
        ["very positive", "positive", "not positive"],
        ["N/A", "yes", "no", "none"],
        ["science fiction", "science", "fiction"],
        ["FOOD#QUALITY", "FOOD#PRICES"],
        ["(0, 10]", "[10, 20)", "[urgent]", "Other (a, b)", "1/5", "[children's]"],
    ],
    ids=str,
)
@pytest.mark.parametrize("repeats", [1, 30])
def test_real_label_sets_are_accepted(names, repeats):
    assert collect_label_names([load_labels(names * repeats)]) == sorted(names)


@pytest.mark.parametrize("layout", ["json", "json_min", "csv"])
@pytest.mark.parametrize(
    ("choices", "expected"),
    [([["a"], ["b"], []], ["a", "b", None]), ([["a"], ["b", "a"], []], [["a"], ["b", "a"], None])],
)
def test_label_studio_exports(layout, choices, expected, tmp_path):
    tasks, rows = [], []
    for index, names in enumerate(choices):
        result = [{"from_name": "topic", "type": "choices", "value": {"choices": names}}]
        annotation = {"id": index, "completed_by": 1, "result": result, "was_cancelled": not names}
        tasks.append({"id": index, "data": {"text": f"text {index}"}, "annotations": [annotation]})
        rows.append({"id": index, "text": f"text {index}", "annotator": 1, "annotation_id": index, "lead_time": 2.5})
        if names:
            choices_cell = json.dumps({"choices": names}) if layout == "csv" else {"choices": names}
            rows[-1]["topic"] = names[0] if len(names) == 1 else choices_cell
    if layout == "csv":
        pd.DataFrame(rows).to_csv(path := tmp_path / "export.csv", index=False)
    else:
        path = write_json(tmp_path / "export.json", tasks if layout == "json" else rows)
    table = load_table(path)
    assert table["text"] == ["text 0", "text 1", "text 2"]
    assert table["label"] == load_table(table)["label"] == load_table(path, label_column="topic")["label"] == expected
    assert load_table(path, multi_label=True)["label"] == [names or None for names in choices]


def test_label_studio_label_column_must_be_unambiguous():
    with pytest.raises(InputError, match="'topic', 'tone' could each hold the label"):
        load_table([{"text": "a", "topic": "x", "tone": "y", "annotator": 1, "annotation_id": 1}])


def test_choices_objects_are_lists():
    assert load_labels([{"choices": ["a", "b"]}, None])["label"] == [["a", "b"], None]


def test_doccano_exports():
    def load_export(labels, comments, **options):
        rows = [{"id": index, "text": "x", "label": label, "Comments": comments} for index, label in enumerate(labels)]
        return load_table(load_table(rows, **options))["label"]

    assert load_export([["a"], ["b"], []], []) == load_export(["a", "b", ""], "") == ["a", "b", None]
    for labels, comments, options in (([["a", "b"], []], [], {}), (["a#b", ""], "", {"label_separator": "#"})):
        with pytest.raises(InputError, match=r"row 2: doccano .* --empty-labels"):
            load_export(labels, comments, **options)
        assert load_export(labels, comments, empty_labels="unlabelled", **options) == [["a", "b"], None]
        assert load_export(labels, comments, empty_labels="none", **options) == [["a", "b"], []]
