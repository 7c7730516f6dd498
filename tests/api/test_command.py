import errno
import io
import json
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
import toy

from hf_dann import Classifier, files
from hf_dann.training.step_trainer import StepTrainer
from hf_dann_cli import main

TRAIN = "train --output model --vectors toy.vec --max-steps 20 --source "


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a directory of toy files and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    books = toy.reviews("books")
    books[:100].to_csv("books.csv", index=False)
    books[100:].to_parquet("more.parquet")
    books.assign(label="good").to_csv("one_class.csv", index=False)
    books.rename(columns={"text": "body", "label": "stars"}).to_csv("renamed.csv", index=False)
    toy.unlabelled(toy.reviews("kitchen")).to_json("kitchen.jsonl", orient="records", lines=True)
    toy.reviews("kitchen").replace({"label": {"good": "godo"}}).to_csv("strange.csv", index=False)
    toy.reviews("kitchen", 40, seed=1).to_csv("test.csv", index=False)
    toy.write_vectors(tmp_path / "toy.vec")

    def run_main(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run_main


def test_train_predict_evaluate(run_command):
    status, stdout, stderr = run_command(
        TRAIN + "books.csv more.parquet --target kitchen.jsonl --target-shares good=0.5 bad=0.5"
    )
    assert (status, stdout) == (0, "")
    assert "Verdict: Adapted" in stderr
    classifier, test = Classifier.from_pretrained("model"), pd.read_csv("test.csv")
    assert classifier.run["data"]["source"][0]["rows"] == 200

    rows = list(map(json.loads, run_command("predict model test.csv")[1].splitlines()))
    assert [row["label"] for row in rows] == classifier.predict(test.text)
    assert [row["score"] for row in rows] == pytest.approx(classifier.predict_proba(test.text).max(1), abs=1e-5)
    result = json.loads(run_command("evaluate model test.csv --json")[1])
    assert (
        result["accuracy"]
        == result["by_domain"]["kitchen"]["accuracy"]
        == (test.label == [row["label"] for row in rows]).mean()
    )
    assert "100 of these 100 rows also stand in the training data" in run_command("evaluate model books.csv")[2]


def test_predict_keeps_every_row_and_column(run_command, trained):
    pd.DataFrame({"id": ["007", "8", "9"], "text": ["=gooda goodb", "", "bada badb"], "label": ["x", "y", "z"]}).to_csv(
        "in.csv", index=False
    )
    assert run_command(f"predict {trained('avg')} in.csv --output out.csv")[:2] == (0, "")
    output_table = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert output_table[["id", "input_label", "label"]].to_numpy().tolist() == [
        ["007", "x", "good"],
        ["8", "y", ""],
        ["9", "z", "bad"],
    ]
    assert not output_table.text[0].startswith("=")


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ("out.csv --keep id", "id,text,label,remark\n1,A fine pan,good,checked twice\n"),
        ("test.csv --keep text", "text,label\nA fine pan,good\n"),
        ("test.csv", "text,input_label,label,score,remark\nA fine pan,good,good,0.9,checked\n"),
    ],
)
def test_predict_requires_overwrite_to_discard_columns(run_command, trained, monkeypatch, arguments, content):
    Path("out.csv").write_text(content)
    command = f"predict {trained('avg')} {arguments} --output out.csv"
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "run_batches", Mock(side_effect=AssertionError("predicted before the check")))
        status, _, stderr = run_command(command)
    assert (status, Path("out.csv").read_text()) == (2, content)
    assert "out.csv exists and has the columns" in stderr and "--overwrite" in stderr
    assert run_command(f"{command} --overwrite")[0] == 0
    assert list(pd.read_csv("out.csv").columns[-2:]) == ["label", "score"]


@pytest.mark.parametrize(
    "arguments", ["--output out.csv", "--output out.xlsx --top-k 2", "--output out.json --keep text"]
)
def test_predict_replaces_its_own_output(run_command, trained, arguments):
    assert [run_command(f"predict {trained('avg')} test.csv {arguments}")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("arguments", ["", "--keep text id"])
def test_predict_replaces_input_if_all_columns_are_kept(run_command, trained, arguments):
    Path("in.csv").write_text("id,text\n1,gooda café\n", encoding="cp1252")
    for _ in range(2):
        assert run_command(f"predict {trained('avg')} in.csv --output ./in.csv --encoding cp1252 {arguments}")[0] == 0
        assert pd.read_csv("in.csv")[["id", "text", "label"]].to_numpy().tolist() == [[1, "gooda café", "good"]]


def test_predict_writes_empty_object_to_parquet(run_command, trained):
    Path("in.jsonl").write_text('{"text":"A fine pan","meta":{}}\n')
    assert run_command(f"predict {trained('avg')} in.jsonl --output out.parquet")[0] == 0
    assert list(pd.read_parquet("out.parquet").meta) == ["{}"]


def test_multi_label_mhan_from_csv(run_command):
    table = toy.multi_label(toy.multilingual())
    table.assign(label=table.label.str.join("|")).to_csv("data.csv", index=False)
    assert (
        run_command(
            "train-mhan --data data.csv --output model --vectors toy.vec --multi-label --max-steps 10 --share none"
        )[0]
        == 0
    )
    rows = list(map(json.loads, run_command("predict model data.csv")[1].splitlines()))
    assert [row["labels"] for row in rows] == Classifier.from_pretrained("model").predict(table)
    assert all(len(row["scores"]) == len(row["labels"]) for row in rows)
    assert json.loads(run_command("evaluate model data.csv --json")[1])["by_language"]["de"]["micro_f1"] > 0.7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (TRAIN + "gone.csv", "gone.csv: file not found"),
        (TRAIN + "books.csv --target gone", "gone: file not found"),
        (TRAIN + "renamed.csv", "'body'"),
        (TRAIN + "renamed.csv --text-column body", "renamed.csv has no label column"),
        (TRAIN + "one_class.csv", "one_class.csv has only one class, 'good'"),
        (TRAIN + "books.csv --target strange.csv", "unknown label 'godo' looks like a misspelling of 'good'"),
        (TRAIN + "books.csv --learning-rate 1e30", "The loss became"),
        (TRAIN + "books.csv --target kitchen.jsonl --target-shares good", "LABEL=SHARE"),
        ("train --output model --source books.csv --vectors some/vectors", "Hub cannot be reached"),
        ("predict no/model test.csv", "Cannot load the model 'no/model'"),
    ],
)
def test_input_error_exits_with_status_2(run_command, monkeypatch, line, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, stdout, stderr = run_command(line)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_help_loads_no_heavy_library():
    code = "import sys, hf_dann_cli\ntry: hf_dann_cli.main(['train', '--help'])\n"
    code += "finally: print(sorted({'torch', 'datasets'} & set(sys.modules)))"
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--source" in stdout
    assert stdout.endswith("[]\n")


def test_labeling_workflow(run_command):
    assert run_command(TRAIN + "books.csv --target kitchen.jsonl")[0] == 0
    assert run_command("sample kitchen.jsonl --rows 30 --output sheet.xlsx --model model")[:2] == (0, "")
    sheet, gold = pd.read_excel("sheet.xlsx", engine="openpyxl"), toy.reviews("kitchen").set_index("text").label
    sheet.assign(label=sheet.text[:20].map(gold)).to_excel("sheet.xlsx", index=False)
    stderr = run_command(TRAIN + "books.csv --target kitchen.jsonl sheet.xlsx --overwrite")[2]
    assert re.search(r"Cross-validated target +accuracy [\d.]+% \(95% interval .* on 20 rows", stderr)

    stdout = run_command("evaluate model test.csv --precision 0.95")[1]
    assert "95% interval" in stdout and "40 rows are too few" in stdout
    assert re.search(r"% +\d+  good", stdout)
    status, stdout, stderr = run_command("evaluate model strange.csv --precision 0.3 --json")
    assert status == 0 and "Is 'godo' a misspelling of 'good'?" in stderr
    assert set(json.loads(stdout)["threshold"]) == {"min_score", "coverage", "precision"}

    median_score = sorted(json.loads(line)["score"] for line in run_command("predict model test.csv")[1].splitlines())[
        20
    ]
    rows = list(map(json.loads, run_command(f"predict model test.csv --min-score {median_score}")[1].splitlines()))
    assert [row["label"] is None for row in rows] == [row["score"] < median_score for row in rows]


def test_train_prints_classes_first(run_command):
    toy.reviews("books", 30).assign(label=[1] * 15 + [0] * 10 + [-1] * 5).to_csv("numbers.csv", index=False)
    assert run_command(TRAIN + "numbers.csv")[2].startswith(
        "Classes, with their labelled rows: '1' (15), '0' (10), '-1' (5)"
    )


def test_text_columns_are_joined_in_every_command(run_command):
    for name in ("books", "test"):
        table = pd.read_csv(f"{name}.csv")
        parts = table.text.str.partition(" ")
        pd.DataFrame({"title": parts[0], "body": parts[2], "label": table.label}).to_csv(f"{name}2.csv", index=False)
    assert run_command(TRAIN + "books2.csv --text-column title body")[0] == 0
    for command in ("predict", "evaluate"):
        assert run_command(f"{command} model test2.csv --text-column title body") == run_command(
            f"{command} model test.csv"
        )
    assert run_command("predict --text-column text model test.csv") == run_command("predict model test.csv")
    assert run_command("report model test2.csv --text-column title body")[0] == 0
    assert run_command("sample test2.csv --output sheet.csv --text-column title body")[0] == 0
    assert list(pd.read_csv("sheet.csv").columns) == ["title", "body", "label"]


def test_predict_ignores_invalid_labels(run_command, trained):
    rows = [{"text": "gooda goodb", "labels": [0, 1, 0], "domain": {"id": 1}}] * 2
    pd.DataFrame(rows).to_json("in.jsonl", orient="records", lines=True)
    assert run_command(f"predict {trained('avg')} in.jsonl")[1].count('"good"') == 2


def test_home_directory_is_expanded(run_command, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert run_command("train --output model --vectors en=~/toy.vec --max-steps 2 --source books.csv")[0] == 0
    assert run_command("predict ~/model test.csv")[0] == 0


def test_unencodable_labels_are_escaped(run_command, trained, monkeypatch):
    toy.reviews("books", 20).replace({"label": {"good": "хорошо"}}).to_csv("in.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := io.BytesIO(), "cp1252"))
    assert run_command(f"evaluate {trained('avg')} in.csv")[0] == 0
    assert "хорошо".encode("unicode_escape") in buffer.getvalue()


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("predict MODEL test.csv --output out.csv", 500),
        ("predict MODEL test.csv --output out.xlsx", 500),
        ("predict MODEL test.csv --output out.parquet", 500),
        ("sample test.csv --output out.xlsx", 500),
        ("report MODEL test.csv --output out.html", 500),
        ("evaluate MODEL test.csv", None),
        (TRAIN.replace("model", "out") + "test.csv --save-steps 50", 10_000),
        (TRAIN.replace("model", "out") + "test.csv --save-steps 5", 60_000),
    ],
)
def test_full_disk_leaves_no_partial_output(run_command, trained, monkeypatch, tmp_path, line, limit):
    """Simulate a full disk with RLIMIT_FSIZE, set before reading if `limit` is None and before writing otherwise."""
    resource = pytest.importorskip("resource")
    line, original_limits = line.replace("MODEL", str(trained("avg"))), resource.getrlimit(resource.RLIMIT_FSIZE)

    def wrap_with_size_limit(function):
        def call_with_limit(*arguments, **options):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit or 500, original_limits[1]))
            return function(*arguments, **options)

        return call_with_limit

    if limit is None:
        monkeypatch.setattr("hf_dann.data.spool.open_temporary_file", wrap_with_size_limit(files.open_temporary_file))
    else:
        for module in ("data.writing", "analysis.report.page"):
            monkeypatch.setattr(f"hf_dann.{module}.write_atomically", wrap_with_size_limit(files.write_atomically))
        monkeypatch.setattr(StepTrainer, "take_gradient_steps", wrap_with_size_limit(StepTrainer.take_gradient_steps))
    (tmp_path / "out.html").write_text("earlier")
    try:
        status, _, stderr = run_command(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert status == 2
    assert "Error: Cannot write to" in stderr
    assert [file.name for file in tmp_path.glob("out.*")] == ["out.html"]
    assert (tmp_path / "out.html").read_text() == "earlier"
    assert not (tmp_path / "out/config.json").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_stdout_reports_error(run_command, trained):
    with Path("/dev/full").open("w") as full_device:
        line = [sys.executable, "-m", "hf_dann", "predict", trained("avg"), "test.csv"]
        process = subprocess.run(line, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (2, "Error: Reading or writing failed: No space left on device.\n")


def test_successful_process_prints_no_library_output(run_command, base_encoder_directory):
    line = f"train --source books.csv --output model --encoder {base_encoder_directory} --max-steps 2"
    process = subprocess.run([sys.executable, "-m", "hf_dann", *line.split()], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "")
    assert not re.search(r"nanobind|Warning|Loading weights|Writing model", process.stderr)
    assert "Trained on the source alone" in process.stderr


def test_read_only_directory_reports_error(run_command, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    assert run_command(TRAIN + "books.csv") == (2, "", "Error: Cannot write to model: Read-only file system.\n")
