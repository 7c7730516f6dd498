"""Loading of in-memory tables, column resolution and label encoding."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value, concatenate_datasets

from hf_dann.data import (
    collect_label_names,
    compute_text_hashes,
    count_overlap,
    encode_labels,
    get_table_name,
    load_table,
)
from hf_dann.errors import InputError

CLASS_LABEL = ClassLabel(names=["low", "mid", "high"])


def load_labels(labels, **options):
    return load_table({"text": ["x"] * len(labels), "label": labels}, **options)


def build_class_label_dataset(labels, feature=CLASS_LABEL):
    features = Features({"text": Value("string"), "label": feature})
    return Dataset.from_dict({"text": list("abcd")[: len(labels)], "label": labels}, features)


@pytest.mark.parametrize(
    "source",
    [
        [{"Text": "a", "label": 1, "id": 7}, {"Text": None, "id": 8}],
        {"Text": ("a", None), "label": np.array([1, np.nan]), "id": range(7, 9)},
        pd.DataFrame({"Text": ["a", None], "label": pd.array([1, None], "Int64"), "id": [7, 8]}, index=[5, 3]),
        pd.DataFrame({"Text": ["a", np.nan], "label": pd.Categorical(["1", None]), "id": [7, 8]}),
        pa.table({"Text": pa.array(["a", None], pa.large_string()), "label": [1.0, float("nan")], "id": [7, 8]}),
        pa.table(
            {"Text": pa.array(["a", ""], pa.string_view()), "label": pa.array(["1", None]).dictionary_encode()}
        ).append_column("id", pa.array([7, 8])),
        Dataset.from_dict({"id": [9, 8, 7], "Text": ["z", None, "a"], "label": ["2", " ", "1"]}).select([2, 1]),
    ],
)
def test_loads_in_memory_sources(source):
    table = load_table(source)
    assert table.data.table.to_pydict() == {"text": ["a", ""], "label": ["1", None], "id": [7, 8]}
    assert table.column_names == ["text", "label", "id"]
    assert table.features["text"] == table.features["label"] == Value("string")


def test_loads_text_sequences():
    assert load_table(["a", None]).to_dict() == load_table(pd.Series(["a", None])).to_dict() == {"text": ["a", ""]}
    assert load_table([]).to_dict() == {"text": []}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"text": ["a"], "label": []}, "differ in length"),
        ({"text": "a"}, "must be a list"),
        (["a", ("b", "x")], "row 2"),
        ([{"text": "a", "label": {"name": "x"}}], "a name or a number"),
        ([{"text": "a", "label": [0, 1, 0]}], "0 or 1 for every class"),
        (DatasetDict(train=build_class_label_dataset([0])), "splits 'train'"),
        (
            pa.table({"text": ["a", "b"], "label": [0, -2]}, build_class_label_dataset([]).features.arrow_schema),
            "row 2: class id -2 is out of range for its 3 classes",
        ),
        (pa.table([["a"], [1], [2]], names=["text", "n", "n"]), "column names repeat"),
        (None, "got NoneType"),
    ],
)
def test_invalid_sources_are_rejected(source, message):
    with pytest.raises(InputError, match=message):
        load_table(source)


def test_reload_is_idempotent_and_zero_copy():
    source = [{"Review Text": "a", "text": "other", "stars": 5, "Lang": "de"}]
    options = {"text_column": "review_text", "label_column": "stars", "language_column": "lang"}
    table = load_table(source, **options)
    assert table.to_list() == [{"text": "a", "label": "5", "language": "de", "input_text": "other"}]
    for reloaded in (load_table(table), load_table(load_table(table), **options)):
        assert reloaded.to_list() == table.to_list()
        assert get_table_name(reloaded) == "the list"
        assert reloaded.data.column("text").chunk(0).buffers()[2].address == (
            table.data.column("text").chunk(0).buffers()[2].address
        )


def test_explicit_columns_are_required_unless_optional():
    with pytest.raises(InputError, match="no column 'stars'"):
        load_table(["a"], label_column="stars")
    assert load_table(["a"], label_column="stars", labels_optional=True).column_names == ["text"]
    with pytest.raises(InputError, match="no column 'shop'"):
        load_table(["a"], domain_column="shop", labels_optional=True)


def test_labels_are_normalized(caplog):
    assert load_labels(["01", "1", 1, 1.0, "1.0", 1.5, "NA"])["label"] == ["01", "1", "1", "1", "1", "1.5", "NA"]
    assert load_labels(["caf\u00e9", " cafe\u0301\u00a0"])["label"] == ["café", "café"]
    assert not caplog.text
    assert load_labels(["Good", "good", "good ", "bad"])["label"] == ["good", "good", "good", "bad"]
    assert "reading 'Good' as 'good'" in caplog.text
    with pytest.raises(InputError, match="differ only in case"):
        collect_label_names([load_labels(["Good"]), load_labels(["good"])])


def test_class_label_names_and_order_are_preserved(tmp_path):
    build_class_label_dataset([2, -1, 0]).to_parquet(tmp_path / "a.parquet")
    for source in (build_class_label_dataset([2, -1, 0]), tmp_path / "a.parquet"):
        table = load_table(source)
        assert table["label"] == ["high", None, "low"]
        assert collect_label_names([load_table(table.shuffle(seed=0))]) == ["low", "mid", "high"]
    assert collect_label_names([load_labels(["top", "high", "bad"]), table]) == ["low", "mid", "high", "bad", "top"]
    assert collect_label_names([concatenate_datasets([table, table])]) == ["low", "mid", "high"]
    assert collect_label_names([table.map(lambda row: {"label": "other"})]) == ["other"]
    assert load_table(build_class_label_dataset([[2, 0], [], [-1]], List(CLASS_LABEL)))["label"] == [
        ["high", "low"],
        [],
        None,
    ]


def test_multi_label_parsing_and_encoding():
    table = load_labels(["b | a", "", None, "a|"], multi_label=True)
    assert table["label"] == load_table(table)["label"] == [["b", "a"], [], None, ["a"]]
    matrix = encode_labels(table, collect_label_names([table]))
    assert matrix.dtype == np.int8
    assert matrix.tolist() == [[1, 1], [0, 0], [-100, -100], [1, 0]]
    assert encode_labels(table.select([3, 1]), ["b", "a"]).tolist() == [[0, 1], [0, 0]]
    assert load_labels([None], multi_label=True).features["label"] == load_labels([[]]).features["label"]
    with pytest.raises(InputError, match="row 4: unknown label 'c'"):
        encode_labels(load_labels([["a", "b"], [], None, ["c"]]), ["a", "b"])
    with pytest.raises(InputError, match=r"row 2: .* list written out as text"):
        load_labels(["a", "['a', 'b']"], multi_label=True)
    for tables in ([load_labels(["a|b", "a"])], [table, load_labels(["a"])]):
        with pytest.raises(InputError, match="--multi-label"):
            collect_label_names(tables)


def test_single_label_encoding():
    ids = encode_labels(load_labels(["b", None, "a"]), ["a", "b"])
    assert (ids.dtype, ids.tolist()) == (np.int64, [1, -100, 0])
    assert encode_labels(load_table(["x"]), ["a"]).tolist() == [-100]
    assert (
        encode_labels(load_labels([]), ["a"]).tolist()
        == collect_label_names([load_labels([]), load_table(["x"])])
        == []
    )
    with pytest.raises(InputError, match=r"the dict, row 3: unknown label 'c'. The known labels: 'a', 'b'"):
        encode_labels(load_labels(["a", None, "c"]), ["a", "b"])


def test_id_like_labels_are_rejected():
    assert len(collect_label_names([load_labels(list(range(1100)) * 2)])) == 1100
    with pytest.raises(InputError, match=r"nearly every row has its own.*--label-column"):
        collect_label_names([load_labels(range(40))])
    with pytest.raises(InputError, match="the limit is 5,000 classes"):
        collect_label_names([load_labels(list(range(5001)) * 2)])


def test_overlap_ignores_whitespace_and_empty_texts():
    hashes = compute_text_hashes(load_table(["", "a good\npan", "bad"]))
    assert hashes.dtype == np.uint64
    assert hashes[0] == 0x2D06800538D394C2
    assert count_overlap(load_table(["", " a good\r\npan", "bad", "bad", "new"]), hashes) == 3


def test_text_columns_are_concatenated_and_preserved():
    source = {"Title": ["a", None, "c"], "text": ["b", "b", ""]}
    table = load_table(source, text_column=["title", "text"])
    assert table.to_dict() == {"text": ["a\nb", "b", "c"], "Title": source["Title"], "input_text": source["text"]}
    assert load_table(table, text_column=["title", "text"]).to_dict() == table.to_dict()
    with pytest.raises(InputError, match="no column 'body'"):
        load_table(source, text_column=["title", "body"])


def test_empty_multi_label_cell_semantics():
    assert load_labels(["a", ""], multi_label=True)["label"] == [["a"], []]
    assert load_labels(["a", ""], multi_label=True, partly_labelled=True)["label"] == [["a"], None]
    assert load_labels(["a", "", " [] "], multi_label=True)["label"] == [["a"], None, []]
    assert load_labels(["", " "], multi_label=True)["label"] == [None, None]


def test_unsupported_list_formats_are_rejected():
    for cell in ("['a']", "[1, 0]"):
        with pytest.raises(InputError, match=r"row 2: .* list written out as text"):
            load_labels(["[urgent]", cell])
    with pytest.raises(InputError, match=r"row 1: 'a,b' seems to separate labels by a comma"):
        load_labels(["a,b", "a"], multi_label=True)
    assert load_labels(["a, b|", "a"], multi_label=True)["label"] == [["a, b"], ["a"]]
