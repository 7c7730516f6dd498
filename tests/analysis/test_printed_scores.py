"""Printed scores have an interval, and those on too few texts are omitted."""

import re

import pandas as pd
import pytest
import toy
from huggingface_hub import ModelCard

from hf_dann import Classifier
from hf_dann.analysis import report_html
from hf_dann.hub.card import build_model_card
from hf_dann.runs.record import RunRecord
from hf_dann.runs.summary_formatting import collect_verdict_warnings, format_verdict
from hf_dann_cli import main

MIXED_DOMAINS = pd.concat([toy.reviews("kitchen", 40, seed=3), toy.reviews("books", 3, seed=3)])


def make_scores(accuracy, row_count):
    return {"accuracy": accuracy, "macro_f1": accuracy, "micro_f1": accuracy, "majority": 0.5, "rows": row_count}


def make_run(**verdict):
    """Return a run.json that stores no intervals."""
    return {"verdict": verdict, "data": {"source": [], "target": []}, "settings": {}}


def run_evaluate(model_directory, table, tmp_path, capsys):
    table.to_csv(tmp_path / "test.csv", index=False)
    capsys.readouterr()
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["evaluate", str(model_directory), str(tmp_path / "test.csv"), "--precision", "0.95"])
    return capsys.readouterr().out


def test_summary_and_card_omit_small_samples(trained):
    scores = {"de": make_scores(1.0, 6), "en": make_scores(0.75, 20)}
    run = make_run(outcome="multilingual", validation_by_language=scores)
    summary = format_verdict(RunRecord.from_json(run))
    card = build_model_card(Classifier.from_pretrained(trained("avg")).model.config, run)
    for text in (summary, card):
        assert "100.0%" not in text and "50.9% to 91.3%" in text and "Not scored" in text
    assert "| Held-out en | 20 | 75.0% | 50.9% to 91.3% |" in card
    results = ModelCard(card).data.eval_results
    assert {result.dataset_name for result in results} == {"Held-out en"}
    assert results[0].metric_args == {"interval_low": 0.509, "interval_high": 0.9134, "rows": 20}


@pytest.mark.parametrize(("row_count", "warning_count"), [(6, 0), (60, 4)])
def test_warnings_need_informative_scores(row_count, warning_count):
    scores = {"source_validation": make_scores(0.5, row_count), "target_validation": make_scores(0.5, row_count)}
    scores["seed_validation"] = make_scores(1.0, row_count)
    run = make_run(outcome="small-target", commonest_answer=1.0, unlabelled_rows=row_count, **scores)
    assert len(collect_verdict_warnings(RunRecord.from_json(run))) == warning_count


def test_evaluate_prints_intervals_by_group_and_label(trained, tmp_path, capsys):
    output = run_evaluate(trained("avg"), MIXED_DOMAINS, tmp_path, capsys)
    assert "Domain books: no score on 3 rows" in output
    assert re.search(r"Domain kitchen: accuracy [\d.]+% \(95% interval", output)
    assert re.search(r"( +[\d.]+% +[\d.]+% to [\d.]+%){3} +\d+  good", output)


def test_evaluate_omits_scores_of_few_distinct_texts(trained, tmp_path, capsys):
    output = run_evaluate(trained("avg"), pd.concat([MIXED_DOMAINS[:8]] * 20), tmp_path, capsys)
    assert "All: no score on 160 rows (8 distinct)" in output and "95% interval" in output
    assert "8 distinct texts are too few" in output and "F1" not in output


def test_report_omits_small_groups(trained):
    page = report_html(Classifier.from_pretrained(trained("avg")), MIXED_DOMAINS)
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))
    assert "no score on 3 rows" in sections["scores"]
    assert "kitchen" in sections["calibration"] and "books" not in sections["calibration"]
