"""Every snippet of the manual runs, and so does every one of the last release's manual.

Python blocks run as they stand. In shell blocks each `hf-dann` command runs, also behind a launcher or a pipe. The Hub
is a local mock, the encoders are tiny ones, and the files that a snippet takes as the user's own are generated.
"""

import contextlib
import doctest
import gzip
import io
import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toy
from hub.conftest import hub  # noqa: F401 (a fixture)

import hf_dann
from hf_dann.data import specs
from hf_dann.training.arguments import TextTrainingArguments
from hf_dann.vectors import Vectors
from hf_dann.vectors.loading import DEFAULT_VECTORS
from hf_dann_cli import main

ROOT = Path(__file__).parents[1]
RELEASED_COMMIT = "098cd5f"
RELEASED_PAGES = ["data", "domain", "encoders", "hub", "labels", "language", "mhan", "report", "serving", "trainers"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PYTHON, SHELL, NOT_CODE = {"python", "py"}, {"bash", "sh", "console"}, {"", "text", "mermaid"}
COMMAND = re.compile(r"(?:^|\| )hf-dann (.*)|-m hf_dann (.*)", re.MULTILINE)
# Other tests and `.ci/run` run these.
RUN_ELSEWHERE = ("sh scripts/", "python scripts/", "python benchmarks/", ".ci/run", "python serve.py", "curl ")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
ENCODERS = [
    DEFAULT_VECTORS,
    "sentence-transformers/LaBSE",
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
]


def write_input_files(directory, table):
    """Write the files that the snippets name as the reader's own."""
    books, kitchen = (pd.read_csv(directory / "examples" / f"{name}.csv") for name in ("books", "kitchen"))
    books.to_parquet(directory / "english.parquet")
    books.to_csv(directory / "books.csv", index=False)
    books.rename(columns={"text": "Review", "label": "Verdict"}).to_excel(directory / "reviews.xlsx", index=False)
    books.assign(language="fr").to_csv(directory / "french.csv", index=False)
    for name in ("german", "german_unlabelled", "swahili"):
        kitchen.to_parquet(directory / f"{name}.parquet")
    for name in ("kitchen", "garden", "new", "export"):
        kitchen.to_csv(directory / f"{name}.csv", index=False)
    vectors = gzip.compress(toy.write_vectors(directory / "words.vec", table).read_bytes())
    for language in ("en", "de"):
        (directory / f"cc.{language}.300.vec.gz").write_bytes(vectors)


@pytest.fixture(scope="module")
def snippet_directory(tmp_path_factory):
    """Create the examples, two models, and a tiny mock of each named encoder with the examples' vocabulary."""
    directory = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "examples", directory / "examples")
    text = " ".join(file.read_text(encoding="utf-8") for file in [*PAGES, *directory.glob("examples/*.csv")])
    words = sorted(set(re.findall(r"\w+|[^\w\s]", text.lower())))
    table = Vectors(words, np.random.default_rng(0).normal(size=(len(words), toy.SIZE)).astype(np.float32))
    for name in ENCODERS:
        toy.write_encoder(directory / name, table, positions=258)
    write_input_files(directory, table)
    with contextlib.chdir(directory):
        hf_dann.train("examples/books.csv", "examples/kitchen.csv", "model", max_steps=10, verbose=False)
        hf_dann.train_mhan("examples/topics.csv", "mhan", max_steps=4, verbose=False)
    return directory


def run_command(line, monkeypatch):
    arguments = shlex.split(line.replace("/shared/", ""), comments=True)
    if "-" in arguments:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"id": 1, "text": "It leaks."}\n')))
    if arguments[0].startswith("train") and Path(output := arguments[arguments.index("--output") + 1]).exists():
        shutil.rmtree(output)  # snippets that show alternatives name the same directory
    if arguments[:3] == ["train-mhan", "--model", "owner/name"]:
        arguments[2] = "mhan"  # here the placeholder stands for another model than elsewhere on the page
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)


def enter_working_directory(snippet_directory, tmp_path, monkeypatch):
    """Change to a copy of the snippets' files, and limit training to 8 steps by default."""
    monkeypatch.chdir(shutil.copytree(snippet_directory, tmp_path / "work"))
    resolve = TextTrainingArguments.resolve_max_steps
    monkeypatch.setattr(
        TextTrainingArguments, "resolve_max_steps", lambda *arguments, bounds: resolve(*arguments, (8, 8))
    )


def run_page(text, name, snippet_directory, tmp_path, monkeypatch):
    """Run a page's snippets in order, in one directory and one namespace."""
    enter_working_directory(snippet_directory, tmp_path, monkeypatch)
    corpus = {"test": hf_dann.load_table("examples/kitchen_test.csv")}
    for module in (specs, hf_dann):  # the corpora's own tests download them from a local server
        monkeypatch.setattr(module, "load_corpus", lambda *args, **options: corpus, raising=False)
    if "OWNER/NAME" in text:
        hf_dann.Classifier.from_pretrained("model").push_to_hub("owner/name", private=True)

    names = {}
    for kind, code in BLOCK.findall(text.replace("OWNER/NAME", "owner/name").replace('"COMMIT"', '"main"')):
        assert kind in PYTHON | SHELL | NOT_CODE
        if kind in PYTHON:
            for index, part in enumerate(code.split("# On another machine:")):
                if index:
                    shutil.rmtree("run")
                exec(compile(part, name, "exec"), names)
        elif kind in SHELL:
            for line in code.replace("\\\n", " ").splitlines():
                if command := COMMAND.search(line):
                    run_command(command[1] or command[2], monkeypatch)
                else:
                    assert line.startswith(RUN_ELSEWHERE), line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))], ids=lambda page: page.name
)
def test_snippets_run(page, snippet_directory, tmp_path, monkeypatch):
    run_page(page.read_text(encoding="utf-8"), page.name, snippet_directory, tmp_path, monkeypatch)


def list_changed_released_pages():
    """Return the released pages whose snippets are not those of today's page, which `test_snippets_run` covers."""
    pages = []
    for name in ["README.md", *(f"docs/{stem}.md" for stem in RELEASED_PAGES)]:
        result = subprocess.run(
            ["git", "show", f"{RELEASED_COMMIT}:{name}"], cwd=ROOT, capture_output=True, encoding="utf-8"
        )
        if result.returncode:
            return [pytest.param(name, "", marks=pytest.mark.skip(f"this checkout lacks the commit {RELEASED_COMMIT}"))]
        current = (ROOT / name).read_text(encoding="utf-8") if (ROOT / name).exists() else ""
        if BLOCK.findall(result.stdout) != BLOCK.findall(current):
            pages.append(pytest.param(name, result.stdout, id=name))
    return pages


@pytest.mark.parametrize(("name", "text"), list_changed_released_pages())
def test_released_snippets_run(name, text, snippet_directory, tmp_path, monkeypatch):
    run_page(text, name, snippet_directory, tmp_path, monkeypatch)


DOCTESTS = [
    test
    for module in pkgutil.walk_packages(hf_dann.__path__, "hf_dann.")
    if module.name != "hf_dann.__main__"
    for test in doctest.DocTestFinder().find(import_module(module.name))
    if test.examples
]


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_docstring_examples_run(test, snippet_directory, tmp_path, monkeypatch):
    """The examples see `hf_dann`, and `classifier` loaded from the directory `model`."""
    enter_working_directory(snippet_directory, tmp_path, monkeypatch)
    test.globs = {"hf_dann": hf_dann, "classifier": hf_dann.Classifier.from_pretrained("model")}
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_serving_examples_run(snippet_directory, tmp_path):
    working_directory = shutil.copytree(snippet_directory, tmp_path / "work")
    page = (ROOT / "docs/serving.md").read_text(encoding="utf-8")
    service, job = (code for kind, code in BLOCK.findall(page) if kind == "python")
    classifier, texts = (
        hf_dann.Classifier.from_pretrained(working_directory / "model"),
        pd.read_csv(working_directory / "examples/kitchen.csv").text,
    )
    classifier.export(working_directory / "exported")

    command = [sys.executable, "-c", f"import sys; sys.modules.update(torch=None, hf_dann=None)\n{service}", "0"]
    with subprocess.Popen(command, cwd=working_directory, stdout=subprocess.PIPE) as server:
        try:
            connection = HTTPConnection("127.0.0.1", int(server.stdout.readline().split()[-1]))
            connection.request("POST", "/", json.dumps([*texts[:20], ""]))
            assert [row["label"] for row in json.load(connection.getresponse())] == classifier.predict(
                [*texts[:20], ""]
            )
            connection.request("POST", "/", "[1]")
            assert connection.getresponse().status == 400
        finally:
            server.kill()

    (working_directory / "label.py").write_text(job)
    subprocess.run([sys.executable, "label.py"], cwd=working_directory, check=True, timeout=300)
    assert list(pd.read_parquet(working_directory / "labelled.parquet").predicted) == classifier.predict(texts)
