import numpy as np
import pytest
import toy
from datasets import Dataset
from hub.helpers import TEXTS, changed, run_command, weights
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import hf_dann
from hf_dann import Classifier

NEW_LABELS = ["short", "medium", "long"]


def run_stock_trainer(model, tokenizer, texts, labels, output_directory):
    """Fine-tune with the stock `Trainer`, and check that the loss decreases and the saved model matches."""
    data = Dataset.from_dict({"text": texts, "label": labels})
    data = data.map(lambda batch: tokenizer(batch["text"], language="en"), batched=True)
    args = TrainingArguments(
        output_directory,
        max_steps=8,
        learning_rate=5e-3,
        per_device_train_batch_size=32,
        use_cpu=True,
        save_strategy="no",
    )
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=data, processing_class=tokenizer)
    initial_weights, initial_loss = weights(model), trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < initial_loss
    updated_names = changed(initial_weights, weights(model))
    assert any(".extractor." in name for name in updated_names) and not any(
        "vectors.table" in name for name in updated_names
    )
    trainer.save_model()
    saved = Classifier.from_pretrained(output_directory)
    np.testing.assert_allclose(
        saved.predict_proba(TEXTS, "en"), Classifier(model, tokenizer).predict_proba(TEXTS, "en"), atol=1e-6
    )
    return saved


def test_stock_trainer_fine_tunes(any_model_directory, tmp_path):
    model, table = (
        AutoModelForSequenceClassification.from_pretrained(any_model_directory),
        toy.reviews("kitchen", 32, seed=4),
    )
    if model.config.multi_label:
        labels = [
            [float(name in row_labels) for name in model.config.label_names]
            for row_labels in toy.multi_label(table).label
        ]
    else:
        labels = [model.config.label2id[name] for name in table.label]
    saved = run_stock_trainer(
        model, AutoTokenizer.from_pretrained(any_model_directory), list(table.text), labels, tmp_path
    )
    assert saved.labels == model.config.label_names


@pytest.mark.parametrize("label_count", [2, 3])
def test_stock_trainer_learns_new_labels(typical_model_directory, label_count, tmp_path):
    names, texts = NEW_LABELS[:label_count], list(toy.reviews("kitchen", 32, seed=4).text)
    model = AutoModelForSequenceClassification.from_pretrained(
        typical_model_directory,
        id2label=dict(enumerate(names)),
        label2id={name: index for index, name in enumerate(names)},
        problem_type="single_label_classification",
        ignore_mismatched_sizes=True,
    )
    base_classifier = Classifier.from_pretrained(typical_model_directory)
    assert not changed(weights(base_classifier.model.base_model), weights(model.base_model))
    tokenizer = AutoTokenizer.from_pretrained(typical_model_directory)
    # An uninitialized weight would produce a probability of 0, 1 or NaN.
    assert Classifier(model, tokenizer).predict_proba(texts, "en").mean(0).min() > 0.001
    saved = run_stock_trainer(model, tokenizer, texts, [len(text) // 15 % label_count for text in texts], tmp_path)
    assert set(saved.predict(texts, "en")) <= set(names)


def test_base_model_adapts_to_new_domain_or_language(typical_model_directory, tmp_path):
    base_classifier = Classifier.from_pretrained(typical_model_directory)
    base_classifier.push_to_hub("base")
    convert_labels = toy.multi_label if base_classifier.model.config.multi_label else lambda table: table
    french = toy.reviews("kitchen", 80, seed=2, language="fr").assign(domain="garden")
    options = {"model": "owner/base", "max_steps": 6, "verbose": False}
    if base_classifier.model.config.model_type == "mhan":
        french = convert_labels(french.replace({"label": {"good": "bon", "bad": "mauvais"}}))
        classifier = hf_dann.train_mhan(french, tmp_path, **options)
        assert classifier.evaluate(french)["micro_f1"] > 0.7
        assert classifier.predict(TEXTS, "de") == base_classifier.predict(TEXTS, "de")
    else:
        source = convert_labels(toy.reviews("books", 80))
        classifier = hf_dann.train(source, toy.unlabelled(french), tmp_path, self_training_rounds=1, **options)
        assert classifier.evaluate(source)["micro_f1"] > 0.7
        assert changed(weights(base_classifier.model.base_model), weights(classifier.model.base_model))
        assert classifier.run["data"]["target"][0]["domain"] == "garden"
    assert "base_model:\n- owner/base\n" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_cli_fine_tunes_pushed_model(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.reviews("books", 80).to_csv("books.csv", index=False)
    toy.reviews("kitchen", 80, language="fr").to_csv("french.csv", index=False)
    for kind, command_prefix in (("cnn", "train --source books.csv --target"), ("mhan-gru", "train-mhan --data")):
        run_command(["push", str(trained(kind)), kind])
        run_command(f"{command_prefix} french.csv --model owner/{kind} --output {kind} --max-steps 6".split())
        classifier = Classifier.from_pretrained(kind)
        assert classifier.run["base_models"] == [f"owner/{kind}"]
        assert classifier.evaluate("french.csv")["accuracy"] > 0.7
