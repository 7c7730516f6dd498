import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
import toy
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.analysis import report_html, write_report
from hf_dann.analysis.report import page as report
from hf_dann.analysis.report.data import load_report_data
from hf_dann.analysis.report.examples import select_error_rows
from hf_dann.analysis.report.scores import compute_reliability_bins
from hf_dann_cli import main

INJECTED_MARKUP = '<i id="injected">{{7*7}}</i>'
SECTIONS = [
    "verdict",
    "scores",
    "features",
    "examples",
    "errors",
    "confusion",
    "predictions",
    "calibration",
    "abstention",
    "training",
]


def parse_sections(page):
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))


def make_noisy_reviews(domain, count=24):
    """Return reviews whose first five labels are flipped."""
    table = toy.reviews(domain, count, seed=7)
    table.loc[:4, "label"] = table.label.map({"bad": "good", "good": "bad"})
    return table


@pytest.fixture
def classifier(trained):
    return Classifier.from_pretrained(trained("cnn"))


def test_command_writes_all_sections(trained, classifier, tmp_path):
    table = make_noisy_reviews("kitchen")
    table[["text", "label"]].to_csv(tmp_path / "test.csv", index=False)
    toy.reviews("books", 9)[["text"]].to_csv(tmp_path / "new.csv", index=False)
    arguments = [trained("cnn"), tmp_path / "test.csv", tmp_path / "new.csv", "--output", tmp_path / "page.html"]
    with pytest.raises(SystemExit, match="0"):
        main(["report", *map(str, arguments)])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    sections, expected = parse_sections(page), classifier.evaluate(table)
    assert list(sections) == SECTIONS
    expected_percentages = [f"{expected[key]:.1%}" for key in ("accuracy", "majority", "macro_f1", "micro_f1")]
    assert re.findall(r">([\d.]+%)<", sections["scores"]) == expected_percentages
    matrix = confusion_matrix(table.label, classifier.predict(table))
    assert list(map(int, re.findall(r">(\d+)</td>", sections["confusion"]))) == matrix.ravel().tolist()
    assert "new.csv" in sections["predictions"] and "new.csv" not in sections["scores"]
    assert str(tmp_path) not in page and not re.search(r"<script|<link|\b(src|href)=|url\(", page)


def test_report_without_labels_or_run_record(classifier):
    classifier.run = None
    sections = parse_sections(report_html(classifier, ["gooda worda", "", "bada"]))
    assert list(sections) == ["verdict", "scores", "examples", "predictions"]
    assert "No verdict" in sections["verdict"] and "no labels" in sections["scores"]


@pytest.mark.parametrize("kind", ["mhan-dense", "mhan-dense+multi"])
def test_labels_are_listed_per_language(trained, kind):
    table = toy.multilingual(15, seed=3).drop(columns="domain")
    table.loc[0, "text"] = ""
    table = toy.multi_label(table) if "multi" in kind else table
    sections = parse_sections(report_html(Classifier.from_pretrained(trained(kind)), table))
    _, english, german = sections["confusion"].split("<h3>")
    assert "schlecht" in german and "schlecht" not in english
    assert ("Recall" in german) == ("multi" in kind)
    assert "attention" in sections["examples"]
    assert "labelled rows" in sections["training"] and "held-out rows" in sections["training"]


def test_excess_classes_and_domains_are_pooled(monkeypatch):
    monkeypatch.setattr(report, "MAX_TSNE_POINTS", 40)
    table = toy.reviews("books", 240).assign(label=[f"{INJECTED_MARKUP}{row % 40}" for row in range(240)])
    model = hf_dann.train(table, vectors=toy.vectors(), extractor="avg", max_steps=2, verbose=False)
    page = report_html(
        model, table.assign(domain=[f"{INJECTED_MARKUP}{row % 30}" for row in range(240)]), title=INJECTED_MARKUP
    )
    sections = parse_sections(page)
    assert "largest 24 of 30 groups" in sections["scores"] and "a sample of 40 of the 240" in sections["features"]
    assert (
        sum(map(int, re.findall(r">(\d+)</td>", sections["confusion"]))) == 240 and "28 more" in sections["confusion"]
    )
    assert f"<td><bdi>{INJECTED_MARKUP}" in unescape(sections["predictions"])
    assert "<i id" not in page and INJECTED_MARKUP in unescape(sections["verdict"] + sections["confusion"])


def test_training_overlap_is_reported(classifier):
    assert "holds 3 of its labelled texts" in report_html(classifier, toy.reviews("books", 3))


def test_errors_are_ranked_and_deduplicated(classifier):
    table = make_noisy_reviews("books", 60)
    errors = table.assign(score=classifier.predict_proba(table).max(1))[table.label != classifier.predict(table)]
    expected = errors.sort_values("score", ascending=False, kind="stable").index[:8]
    assert select_error_rows(load_report_data(classifier, [table, table], None)).tolist() == expected.tolist()


def test_calibration_matches_sklearn():
    probabilities, uniform_samples = np.random.default_rng(0).random((2, 900))
    points, bin_fractions = compute_reliability_bins(probabilities, uniform_samples < probabilities**2)
    np.testing.assert_allclose(
        points.T[::-1],
        calibration_curve(uniform_samples < probabilities**2, probabilities, n_bins=10, strategy="uniform"),
    )
    np.testing.assert_allclose(bin_fractions * 900, np.histogram(probabilities, 10, (0, 1))[0])


@pytest.mark.parametrize(
    ("data", "name", "options", "message"),
    [
        (["gooda"], "page.csv", {}, "end in .html"),
        (["gooda"], "absent/page.html", {}, "does not exist"),
        ({"text": []}, "page.html", {}, "no rows"),
        ({"text": ["gooda"]}, "page.html", {"label_column": "stars"}, "'stars'"),
    ],
)
def test_invalid_input_writes_no_file(classifier, tmp_path, data, name, options, message):
    with pytest.raises(InputError, match=message):
        write_report(classifier, data, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


# The report's content security policy blocks scripts, so a parent page measures it in an iframe.
PROBE_PAGE = """<iframe src="page.html" style="width:420px"></iframe><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    injected: all("#injected").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    charts: all("svg").map(chart => chart.getBoundingClientRect().height),
    texts: Object.fromEntries(all(".words").map(text => [text.textContent, getComputedStyle(text).direction])),
    coloured: all(".words span").filter(word => getComputedStyle(word).backgroundColor != "rgba(0, 0, 0, 0)").length,
  });
};
</script>"""
CHROMIUM_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_page_renders_in_browser(classifier, tmp_path):
    directions = {f"gooda {INJECTED_MARKUP} & more": "ltr", "bada هذا الكتاب ممل جدا": "rtl", "goodb 本": "ltr"}
    directions |= {"badb  worda": "ltr", "goodc " + "x" * 200: "ltr"}
    write_report(
        classifier, pd.DataFrame({"text": list(directions), "domain": INJECTED_MARKUP}), tmp_path / "page.html"
    )
    (tmp_path / "probe.html").write_text(PROBE_PAGE)
    flags = [
        *CHROMIUM_FLAGS.split(),
        "disable-sync",
        "allow-file-access-from-files",
        f"user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags), "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    measurements = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert measurements["texts"] == directions
    assert measurements["injected"] == measurements["overflow"] == 0 and measurements["coloured"] >= len(directions)
    assert len(measurements["charts"]) >= 3 and min(measurements["charts"]) > 100
