import gzip
import io
import json
import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import toy

from hf_dann import Classifier, InputError, load_table
from hf_dann.data.cells import BATCH_ROWS
from hf_dann.data.readers.record_queue import RecordQueue
from hf_dann.data.tables import stream_texts
from hf_dann_cli import main

TABLE = pd.DataFrame({"id": ["1", "2", "3"], "text": ["gooda, goodb", 'a "b"\nc', "crème"]})
CSV, JSON_LINES = TABLE.to_csv(index=False), TABLE.to_json(orient="records", lines=True)
CONTENTS = {
    "csv": CSV.encode(),
    "csv from Excel": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "two exports": (CSV + "\n" + CSV).encode(),
    "quoted tsv": TABLE.to_csv(index=False, sep="\t").encode(),
    "unquoted tsv": b'id\ttext\n1\tplain\n2\t"open quote\n3\t"closed"\n',
    "json lines": JSON_LINES.encode(),
    "json array": TABLE.to_json(orient="records", indent=1).encode(),
    "json columns": (TABLE.to_json() + "\n").encode(),
    "gzip": gzip.compress(CSV.encode()),
    "parquet": TABLE.to_parquet(),
    "text": b"first line\r\n\nlone\rreturn\nno line end",
    "old mac": b"first\rsecond\r",
    "fasttext": b"__label__a first\n\n__label__b second\n",
}


class ChunkedStream(io.RawIOBase):
    """A raw stream that returns at most `chunk_size` bytes per read."""

    def __init__(self, content, chunk_size):
        self.content, self.chunk_size = io.BytesIO(content), chunk_size

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.content.readinto(memoryview(buffer)[: self.chunk_size])


def patch_stdin(monkeypatch, content, chunk_size=3):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(ChunkedStream(content, chunk_size))))


@pytest.mark.parametrize("kind", CONTENTS)
def test_pipe_matches_file_for_each_format(kind, monkeypatch, tmp_path):
    (tmp_path / "rows").write_bytes(CONTENTS[kind])
    patch_stdin(monkeypatch, CONTENTS[kind])
    assert [text for batch in stream_texts("-") for text in batch["text"]] == list(
        load_table(tmp_path / "rows")["text"]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,text\n1,a\n2,b,c\n", "standard input, line 3: expected 2 cells"),
        (b'id\ttext\n1\ta\n2\t"b"\n3\n', "standard input, line 4: expected 2 cells"),
        (b'{"text": "a"}\n{"text": oops}\n', "standard input, line 2: not valid JSON"),
        (b"first\ncr\xe8me\n", "--encoding cp1252"),
        (b"", "standard input is empty"),
    ],
)
def test_pipe_error_reports_cause(content, message, monkeypatch):
    patch_stdin(monkeypatch, content)
    with pytest.raises(InputError, match=message):
        list(stream_texts("-"))


def generate_content(rng):
    """Return a random input: a preamble, rows in a line-based format with blank lines, a newline and an encoding."""
    texts = ["good", "a, b", "crème 😀", 'a "b"', '"open', "text", "# tag", "[1] x", " ", "", "a; text; b", "{", "x\ty"]
    header, format_row = rng.choice(
        [
            ([], str),
            ([], lambda text: json.dumps({"id": 1, "text": text})),
            ([], lambda text: f"__label__a {text}"),
            ([], lambda text: '"__label__a {} "'.format(text.replace('"', '""'))),
            (["Text"], lambda text: '"{}"'.format(text.replace('"', '""'))),
            (["id,text"], lambda text: '1,"{}"'.format(text.replace('"', '""'))),
            (["id, text, label"], lambda text: f"1, {text}, good"),
            (["id\ttext"], lambda text: f"1\t{text}"),
        ]
    )
    preamble = rng.choices(["", "# exported", "Reviews"], k=rng.choice([0, 0, 1, 2]))
    rows = [format_row(text) if rng.random() < 0.8 else "" for text in rng.choices(texts, k=rng.randint(1, 6))]
    newline = rng.choice(["\n", "\n", "\r\n", "\r"])
    content = newline.join(preamble + header + rows) + newline * rng.randint(0, 2)
    return content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def read_texts(source):
    """Return the texts of `source`, or the message with which it is rejected."""
    try:
        return [text for batch in stream_texts(source) for text in batch["text"]]
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(4))
def test_pipe_matches_file_on_random_input(seed, monkeypatch, tmp_path):
    monkeypatch.setattr("hf_dann.data.readers.record_queue.BLANK_LINE_TIMEOUT", 30)
    rng = random.Random(seed)
    for _ in range(50):
        (tmp_path / "rows").write_bytes(content := generate_content(rng))
        expected = read_texts(tmp_path / "rows")
        for chunk_size in (len(content), rng.randint(1, 20)):
            patch_stdin(monkeypatch, content, chunk_size)
            actual = read_texts("-")
            if isinstance(expected, str):
                assert isinstance(actual, str), content
            elif "were already read as" in actual:  # the line that identifies the format was incomplete at first
                assert chunk_size < len(content) or not content.rstrip(b"\0").endswith(b"\n"), content
            else:
                assert actual == expected, (content, chunk_size)


@contextmanager
def open_pipe(monkeypatch):
    """Yield the write end of standard input. Fail if the reader blocks until that is closed."""
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as reader, os.fdopen(write_descriptor, "w", buffering=1) as writer:
        monkeypatch.setattr(sys, "stdin", reader)
        watchdog = threading.Timer(20, writer.close)
        watchdog.start()
        try:
            yield writer
            assert not watchdog.finished.is_set() and not writer.closed
        finally:
            watchdog.cancel()


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{}"),
        ("", '{{"text": "{}"}}'),
        ("# exported\n", '{{"text": "{}"}}'),
        ("text\n", "{}"),
        ("id,text\n", "7,{}"),
        ("id, text, label\n", "7, {}, good"),
        ("Title\n\nid\ttext\n", "7\t{}"),
    ],
)
def test_rows_are_streamed_incrementally(header, line, monkeypatch):
    with open_pipe(monkeypatch) as writer:
        writer.write(header)
        batches = stream_texts("-")
        for text in ("", "first", "", "second"):
            writer.write(line.format(text) + "\n")
            assert list(next(batches)["text"]) == [text]
    assert list(batches) == []


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('{"id":1,"body":"a"}\n', {}, "no column 'text'. Its columns: 'id', 'body'"),
        ('{"text": "a"}\n{"text": oops}\n', {}, "line 2: not valid JSON"),
        ('{"text": "a"}\n{"text": "open\n', {}, "line 2: not valid JSON"),
        ("id,body\n" + "1,a\n" * 50, {"format": "csv"}, "no column 'text'"),
    ],
)
def test_open_pipe_fails_without_waiting(content, options, message, monkeypatch):
    with open_pipe(monkeypatch) as writer:
        writer.write(content)
        with pytest.raises(InputError, match=message):
            list(stream_texts("-", **options))


@pytest.mark.parametrize(("line", "format"), [('{"text": "a"}', "json"), ("text,label", "csv")])
def test_late_format_change_is_rejected(line, format, monkeypatch):
    with open_pipe(monkeypatch) as writer:
        batches = stream_texts("-")
        writer.write("# exported\n")
        assert list(next(batches)["text"]) == ["# exported"]
        writer.write(f"{line}\n")
        with pytest.raises(InputError, match=f"line 2: .* Pass --format {format}"):
            next(batches)


def test_queue_prefetches_one_batch():
    consumed = []
    batches = iter(RecordQueue(consumed.append(index) or "text" for index in range(100 * BATCH_ROWS)))
    first_batch = next(batches)
    time.sleep(0.3)
    assert len(consumed) <= len(first_batch) + BATCH_ROWS + 1


def test_predict_streams_and_exits_on_broken_pipe(trained):
    command = [sys.executable, "-m", "hf_dann", "predict", trained("avg"), "-", "--keep", "id"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        predictions = []
        for row in ({"id": 1, "text": "gooda goodb"}, {"text": "bada badb"}, {"id": 3}):
            print(json.dumps(row), file=process.stdin)
            predictions.append(json.loads(process.stdout.readline()))
        process.stdout.close()
        print(json.dumps({"text": "gooda"}), file=process.stdin)
        assert (process.wait(), process.stderr.read()) == (1, "")
        watchdog.cancel()
    assert [(row["id"], row["label"]) for row in predictions] == [(1, "good"), (None, "bad"), (3, None)]
    assert predictions[2]["score"] is None


def run_predict(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", *map(str, arguments)])
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def test_keep_preserves_column_names(trained, tmp_path, capsys):
    pd.DataFrame({"ID": ["007"], "body": ["gooda"], "label": ["x"], "score": ["5"]}).to_csv(
        file := tmp_path / "in.csv", index=False
    )
    arguments = trained("avg"), file, "--text-column", "body"
    (row,) = run_predict(capsys, *arguments, "--keep", "id", "body", "label")
    assert row == {"ID": "007", "body": "gooda", "input_label": "x", "label": "good", "score": row["score"]}
    (row,) = run_predict(capsys, *arguments, "--output", "-")
    assert list(row) == ["text", "input_label", "ID", "input_score", "label", "score"]
    run_predict(capsys, *arguments, "--keep", "ID", "--output", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["ID", "label", "score"]
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["predict", *map(str, arguments), "--keep", "number"])
    assert "has no column 'number' to keep. Its columns: 'ID', 'body'" in capsys.readouterr().err
    (batch,) = Classifier.from_pretrained(trained("avg")).predict_batches(TABLE, keep=["id"])
    assert batch.column_names == ["id", "label", "score"]


@pytest.mark.parametrize("kind", ["cnn", "cnn+multi", "mhan-dense"])
def test_top_k_ranks_labels_of_language(kind, trained, tmp_path, capsys):
    classifier, texts = Classifier.from_pretrained(trained(kind)), [*toy.reviews("books", 20, seed=3).text, " "]
    pd.DataFrame({"text": texts}).to_parquet(file := tmp_path / "in.parquet")
    *rows, empty = run_predict(capsys, trained(kind), file, "--top-k", 3, "--language", "en")
    for row, probabilities in zip(rows, classifier.predict_proba(texts[:-1], "en"), strict=True):
        top_indices = np.argsort(-probabilities)[:2]  # each model has two labels for English
        assert row["labels"] == [classifier.labels[label] for label in top_indices]
        assert row["scores"] == pytest.approx(probabilities[top_indices], abs=1e-5)
    assert (empty["labels"], empty["scores"], empty.get("score")) == ([], [], None)
    assert classifier.predict(texts[0], "en", top_k=1) == rows[0]["labels"][:1]
    confident = [
        [label for label, score in zip(row["labels"], row["scores"], strict=True) if score >= 0.4] for row in rows
    ]
    assert classifier.predict(texts[:-1], "en", top_k=2, min_score=0.4) == confident
