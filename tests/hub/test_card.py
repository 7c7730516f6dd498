import ast
import json

import pytest
import toy
from hub.helpers import snippets
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import hf_dann
from hf_dann import Classifier
from hf_dann.hub.card import build_model_card, write_card
from hf_dann.hub.metadata import to_iso_codes

MARKUP_NAMES = [
    "<img src=x> | **b** _i_ ~~s~~ &amp; $x$",
    "a\n---\nlicense: mit\n# b",
    "[x](y) `c` \\",
    "```\"); raise SystemExit('",
]


def test_snippets_run_in_model_directory(typical_model_directory, monkeypatch, capsys):
    classifier = Classifier.from_pretrained(typical_model_directory)
    expected = classifier.predict(["A text to classify."], (classifier.model.config.languages or [None])[0])
    monkeypatch.chdir(typical_model_directory)
    for snippet in snippets((typical_model_directory / "README.md").read_text(encoding="utf-8")):
        exec(snippet, {})
    classifier_output, pipeline_output = map(ast.literal_eval, capsys.readouterr().out.splitlines())
    assert classifier_output == expected
    assert (
        len(pipeline_output[0]) == len(classifier.labels)
        if isinstance(expected[0], list)
        else pipeline_output[0]["label"] == classifier_output[0]
    )


def test_card_contains_run_record(trained):
    directory = trained("cnn")
    card, run = ModelCard.load(directory / "README.md"), json.loads((directory / "run.json").read_bytes())
    assert (card.data.pipeline_tag, card.data.language, card.data.license) == ("text-classification", ["en"], "unknown")
    metrics = {result.metric_name: result.metric_value for result in card.data.eval_results}
    assert metrics["Accuracy"] == pytest.approx(run["verdict"]["source_validation"]["accuracy"], abs=1e-4)
    for line in ("| target | en | domain 2 | 200 | 0 |", "| recipe | adapt |", "| max_steps | 30 |", "## Limits"):
        assert line in card.text
    assert "the accuracy on the target is unknown" in card.text


def test_mhan_card_lists_scores_per_language(trained):
    card = ModelCard.load(trained("mhan-dense") / "README.md")
    assert card.data.language == ["de", "en"]
    assert {result.dataset_name for result in card.data.eval_results} == {"Held-out de", "Held-out en"}
    assert "- Labels in de: good, schlecht" in card.text


def test_write_card_adds_scores_and_license(trained, tmp_path):
    classifier = Classifier.from_pretrained(trained("cnn"))
    classifier.run["base_models"] = ["owner/vectors@v1", "not an id"]
    tests = {
        "台所": classifier.evaluate(toy.reviews("kitchen", seed=9)),
        "本": classifier.evaluate(toy.reviews("books")),
    }
    path = tmp_path / "cards" / "kitchen.md"
    write_card(classifier, path, name="kitchen", tests=tests, license="cc-by-4.0", description="*Mine.*")
    card = ModelCard.load(path)
    assert (card.data.model_name, card.data.license) == ("kitchen", "cc-by-4.0")
    assert card.data.base_model == ["owner/vectors"]
    metrics = {(result.dataset_name, result.metric_name): result.metric_value for result in card.data.eval_results}
    for name, scores in tests.items():
        assert metrics[name, "Macro-F1"] == pytest.approx(scores["macro_f1"], abs=1e-4)
        assert f"| {name} | 200 | {scores['accuracy']:.1%} |" in card.text
    assert "Of the rows of 本, 200 also stand in the training data." in card.text
    assert "\n*Mine.*\n" in card.text


def test_save_without_run_removes_stale_record(trained, tmp_path):
    classifier = Classifier.from_pretrained(trained("cnn"))
    classifier.save_pretrained(tmp_path)
    Classifier(classifier.model, classifier.tokenizer).save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert not card.data.eval_results and "## Verdict" not in card.text
    assert len(snippets(card.text)) == 2
    assert Classifier.from_pretrained(tmp_path).run is None


@pytest.mark.parametrize("name", MARKUP_NAMES)
def test_names_are_escaped(name, tmp_path, monkeypatch, capsys):
    data = toy.reviews("books", 120).replace({"label": {"bad": name}}).assign(domain=name, language=name)
    options = {"vectors": toy.vectors(), "hidden_size": 4, "max_steps": 1, "verbose": False}
    classifier = hf_dann.train_mhan(data, tmp_path, domain_column="domain", **options)
    (name,) = classifier.model.config.languages
    text = build_model_card(classifier.model.config, classifier.run, name=name)
    card, rendered_name = ModelCard(text), name.replace("\n", " ")
    assert (card.data.license, card.data.language, card.data.model_name) == ("unknown", None, rendered_name)

    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card.text)
    spans = [span for block in blocks for span in block.children or []]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert not {"hr", "html_block"} & {block.type for block in blocks}
    assert [span.content for span in spans].count(rendered_name) == 3  # the title, and the data's language and domain
    monkeypatch.chdir(tmp_path)
    for block in blocks:
        if block.type == "fence":
            exec(block.content, {})
    assert len(capsys.readouterr().out.splitlines()) == 2


def test_languages_convert_to_iso_codes():
    assert to_iso_codes(["pt-BR", "PT", "English", None, "no", "zh_Hans"]) == ["pt", "no", "zh"]
