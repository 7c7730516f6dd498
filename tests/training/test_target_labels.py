"""Training with few labeled target rows, and the verdict's estimates from them."""

import shlex

import numpy as np
import pandas as pd
import pytest
import toy
from scipy.stats import binomtest

import hf_dann
from hf_dann import InputError
from hf_dann.data.new_classes import is_misspelling
from hf_dann.runs.summary_formatting import format_verdict

SOURCE, TARGET, TEST = toy.reviews("books", 300), toy.reviews("kitchen", 400), toy.reviews("kitchen", 600, seed=1)
FAST_OPTIONS = {"max_steps": 60, "verbose": False, "save_strategy": "no"}


def train(target, source=SOURCE, **options):
    return hf_dann.train(source, target, **{"vectors": toy.vectors(), "filter_maps": 8} | FAST_OPTIONS | options)


def keep_first_labels(table, label_count):
    return table.assign(label=table.label.where(np.arange(len(table)) < label_count, None))


def flip_labels(table, fraction, seed=0):
    """Return `table` with a random `fraction` of its binary labels inverted."""
    flipped = np.random.default_rng(seed).random(len(table)) < fraction
    return table.assign(label=table.label.mask(flipped, table.label.map({"good": "bad", "bad": "good"})))


def test_all_target_labels_are_cross_validated():
    classifier = train(keep_first_labels(TARGET, 60))
    verdict = classifier.run["verdict"]
    estimate, unadapted = verdict["target_estimate"], verdict["unadapted_estimate"]
    assert estimate["rows"] == unadapted["rows"] == verdict["target_validation"]["rows"] == 60
    assert estimate["interval"][0] < classifier.evaluate(TEST)["accuracy"] <= estimate["interval"][1]
    exact_interval = binomtest(round(60 * unadapted["accuracy"]), 60).proportion_ci()
    assert unadapted["interval"] == pytest.approx(list(exact_interval))
    text = format_verdict(classifier.record)
    assert "Cross-validated target" in text and "Unadapted, on those" in text and "hf-dann sample" not in text


def test_cross_validation_does_not_leak_labels():
    """The labels are random and each text has unique n-grams, so leakage would raise the estimate above chance."""
    labels = np.random.default_rng(0).choice(toy.LABELS, 100)
    duplicated = pd.concat([TARGET[:100].assign(label=labels)] * 2)
    classifier = train([toy.unlabelled(TARGET), duplicated])
    estimate = classifier.run["verdict"]["target_estimate"]
    assert estimate["rows"] == 100
    assert estimate["interval"][0] < 0.5 < estimate["interval"][1]
    assert classifier.evaluate(duplicated)["accuracy"] > 0.8


@pytest.mark.parametrize("noise_rate", [0.0, 0.25])
def test_confidence_matches_target_accuracy(noise_rate):
    classifier = train(keep_first_labels(flip_labels(TARGET, noise_rate), 200))
    accuracy = classifier.evaluate(flip_labels(TEST, noise_rate, seed=1))["accuracy"]
    assert classifier.predict_proba(TEST).max(1).mean() == pytest.approx(accuracy, abs=0.06)


def test_target_labels_improve_uninformative_source():
    """The target has none of the source's discriminative words, and a skewed class prior."""
    target, test = (
        table.assign(text=table.text.str.replace(r"\b(good|bad)\w", "", regex=True))
        for table in (toy.reviews("kitchen", 500, good=0.2), toy.reviews("kitchen", 500, seed=1, good=0.2))
    )
    unlabeled_accuracy, labeled_accuracy = (
        train(keep_first_labels(target, label_count)).evaluate(test)["accuracy"] for label_count in (0, 20)
    )
    assert labeled_accuracy > max(0.9, unlabeled_accuracy + 0.1)


def test_labeled_duplicate_replaces_unlabeled_row():
    single_table_model, two_table_model = (
        train(keep_first_labels(TARGET, 30)),
        train([TARGET[:30], toy.unlabelled(TARGET)]),
    )
    assert single_table_model.run["verdict"] | {"cut": 0} == two_table_model.run["verdict"] | {"cut": 0}
    np.testing.assert_allclose(single_table_model.predict_proba(TEST), two_table_model.predict_proba(TEST), atol=1e-4)


def test_selection_bias_is_reported_and_excluded_from_prior():
    target = toy.reviews("kitchen", 600, good=0.85)
    classifier = train([toy.unlabelled(target), target[target.label == "bad"][:40]])
    verdict = classifier.run["verdict"]
    assert verdict["picked_labels"] and "assumed_shares" not in verdict
    assert verdict["predicted_shares"]["good"] == pytest.approx(0.85, abs=0.05)
    assert "do not look like a random draw" in format_verdict(classifier.record)


@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}])
def test_holdout_is_used_without_self_training(options):
    verdict = train(TARGET[:100], **options).run["verdict"]
    assert not verdict["cross_validated"]
    assert verdict["target_estimate"]["rows"] == pytest.approx(15, abs=1)
    assert verdict["target_estimate"]["interval"][0] < 0.82


def test_verdict_prints_sample_command_without_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TARGET[["text"]].rename(columns={"text": "a; b"}).to_csv("my $export.csv", index=False)
    source = SOURCE.rename(columns={"text": "a; b"})
    classifier = train("my $export.csv", source, output_dir="model", text_column="a; b", verbose=True)
    command = capsys.readouterr().err.split("To draw them: ")[1]
    expected_arguments = [
        "hf-dann",
        "sample",
        "my $export.csv",
        "--rows",
        "20",
        "--output",
        "to_label.xlsx",
        "--model",
        "model",
    ]
    assert shlex.split(command) == [*expected_arguments, "--text-column", "a; b"]
    assert "target_estimate" not in classifier.run["verdict"]
    assert "export" not in (tmp_path / "model/README.md").read_text() + (tmp_path / "model/run.json").read_text()


def test_blank_multi_label_target_cell_is_unlabeled(tmp_path):
    target = toy.multi_label(TARGET)
    cells = [("|".join(labels) or "[]") if index < 40 else "" for index, labels in enumerate(target.label)]
    target.assign(label=cells).to_csv(tmp_path / "target.csv", index=False)
    classifier = train(tmp_path / "target.csv", toy.multi_label(SOURCE), multi_label=True, max_steps=150)
    assert classifier.run["verdict"]["target_estimate"]["rows"] == 40
    assert classifier.evaluate(toy.multi_label(TEST))["by_label"]["good"]["f1"] > 0.9


# Classes that only the target has

TWO_CLASS_PRIOR, THREE_CLASS_PRIOR = [0.5, 0.5], [0.3, 0.3, 0.4]
THREE_CLASS_TEST = toy.foreign_texts("en", THREE_CLASS_PRIOR, 500, seed=2)


@pytest.fixture(scope="module")
def two_class_model():
    return train(None, toy.foreign_texts("en", TWO_CLASS_PRIOR, 400), vectors=toy.two_languages(), max_steps=150)


@pytest.mark.parametrize("scenario", ["new", "model", "teacher", "selection-bias"])
def test_target_only_label_becomes_class(scenario, two_class_model):
    source, target = (
        toy.foreign_texts("en", TWO_CLASS_PRIOR, 400),
        toy.foreign_texts("en", THREE_CLASS_PRIOR, 600, seed=1),
    )
    labeled_rows = target[target.label == "c"][:30] if scenario == "selection-bias" else target[:60]
    options = {"model": two_class_model} if scenario == "model" else {"vectors": toy.two_languages(), "filter_maps": 8}
    options |= {"teacher": two_class_model} if scenario == "teacher" else {}
    classifier = hf_dann.train(
        source, [toy.unlabelled(target), labeled_rows], **FAST_OPTIONS | options | {"max_steps": 150}
    )
    assert classifier.labels == ["a", "b", "c"]
    assert classifier.evaluate(THREE_CLASS_TEST)["accuracy"] > 0.85
    assert f"c ({labeled_rows.label.eq('c').sum()} labelled)" in format_verdict(classifier.record)
    assert two_class_model.labels == ["a", "b"]


@pytest.mark.parametrize("with_target", [False, True])
def test_base_model_gains_source_class(with_target, two_class_model, tmp_path):
    target = toy.unlabelled(toy.foreign_texts("en", THREE_CLASS_PRIOR, 400, seed=3)) if with_target else None
    hf_dann.train(
        toy.foreign_texts("en", THREE_CLASS_PRIOR, 150, seed=1), target, tmp_path, model=two_class_model, **FAST_OPTIONS
    )
    assert hf_dann.Classifier.from_pretrained(tmp_path).evaluate(THREE_CLASS_TEST)["accuracy"] > 0.85


@pytest.mark.parametrize("labels", [["c", "d"], ["a", "c"]])
def test_update_without_old_classes_is_rejected(labels, two_class_model, trained):
    table = toy.foreign_texts("en", TWO_CLASS_PRIOR, 40).assign(label=labels * 20, language="en")
    with pytest.raises(InputError, match=r"no labelled row of the base model's classes .*'b'"):
        hf_dann.train(table, model=two_class_model, new_labels=["c", "d"])
    with pytest.raises(InputError, match="'en' text has no labelled row of the base model's classes 'bad'"):
        hf_dann.train_mhan(table.replace({"label": {labels[0]: "good"}}), model=trained("mhan-gru"), new_labels=labels)


def test_mhan_language_gains_class():
    first, second = (
        toy.foreign_texts("en", class_prior, 300).assign(language="en")
        for class_prior in (TWO_CLASS_PRIOR, THREE_CLASS_PRIOR)
    )
    base = hf_dann.train_mhan(first, vectors=toy.two_languages(), hidden_size=8, layer="dense", **FAST_OPTIONS)
    assert hf_dann.train_mhan(second, model=base, **FAST_OPTIONS).evaluate(THREE_CLASS_TEST)["accuracy"] > 0.85


@pytest.mark.parametrize("label", ["postive", "Positive", "positvie", "pos", "positives", "negativ", "not-spam"])
def test_misspellings_are_detected(label):
    assert any(is_misspelling(label, known) for known in ("positive", "negative", "not spam"))


@pytest.mark.parametrize(
    ("label", "known"),
    [
        ("other", "weather"),
        ("irrelevant", "relevant"),
        ("level 3", "level 2"),
        ("C", "B"),
        ("-1", "1"),
        ("spam", "ham"),
    ],
)
def test_distinct_labels_are_not_misspellings(label, known):
    assert not is_misspelling(label, known)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["good", "bad", "goood"], r"row 3: the unknown label 'goood' looks like a misspelling of 'good'"),
        (["other", "other", "good", "ohter"], r"row 4: the unknown label 'ohter' looks like a misspelling of 'other'"),
        (["good", "-1"], "row 2: the unknown label '-1' may mean that the row has no label"),
        (["0", "1", "1"], "none of the known ones"),
        ([f"id{index}" for index in range(30)], "nearly every row has its own"),
    ],
)
def test_suspicious_new_labels_are_rejected(labels, message):
    with pytest.raises(InputError, match=message):
        train(TARGET[: len(labels)].assign(label=labels))


def test_new_labels_overrides_misspelling_check():
    classifier = train(TARGET[:3].assign(label=["good", "bad", "goods"]), new_labels=["goods"], max_steps=2)
    assert classifier.labels == ["bad", "good", "goods"]
