"""Teacher and extractor selection, the teacher's token budget, and their lines in the verdict."""

import json

import numpy as np
import pytest
import torch
import toy
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.adaptation.co_training import CoTrainingEnsemble
from hf_dann.runs.summary_formatting import format_verdict
from hf_dann.teachers import encoder as encoder_teacher
from hf_dann.teachers.encoder import compute_embedding_gap
from hf_dann.vectors import Vectors

SOURCE, TARGET, TEST = toy.reviews("books", 400), toy.reviews("kitchen", 400), toy.reviews("kitchen", 400, seed=1)


def train(source=SOURCE, target=TARGET, **options):
    return hf_dann.train(source, toy.unlabelled(target), **{"verbose": False, "save_strategy": "no"} | options)


def repeat_texts(table):
    return table.assign(text=(table.text + " ") * 6)


@pytest.fixture
def fine_tuning_calls(monkeypatch):
    """Record the step count and mean text length of each `fine_tune` call."""
    calls, fine_tune = [], encoder_teacher.fine_tune

    def record_call(context, tokens, labels, schedule):
        calls.append((schedule.step_count, tokens.lengths.float().mean().item()))
        fine_tune(context, tokens, labels, schedule)

    monkeypatch.setattr(encoder_teacher, "fine_tune", record_call)
    return calls


@pytest.mark.parametrize(
    ("target", "extractor", "reason", "alternative"),
    [
        (TARGET, "encoder", "short texts", "cnn"),
        (repeat_texts(TARGET), "encoder", "few texts", "cnn"),
        (repeat_texts(toy.reviews("kitchen", 600)), "cnn", "long texts", "encoder"),
    ],
    ids=["short", "few", "long"],
)
def test_auto_extractor_depends_on_target(default_encoder, target, extractor, reason, alternative):
    classifier = train(target=target, max_steps=30)
    assert (classifier.model.config.extractor, classifier.run["extractor_reason"]) == (extractor, reason)
    assert f"--extractor {alternative} would" in format_verdict(classifier.record)
    assert classifier.run["verdict"]["seed"] == "fine-tuned encoder"
    assert classifier.evaluate(TEST)["accuracy"] > 0.9


def test_cnn_uses_default_or_named_encoder_teacher(default_encoder):
    for options in ({}, {"encoder": default_encoder, "vectors": toy.vectors()}):
        classifier = train(extractor="cnn", max_steps=40, **options)
        assert (classifier.model.config.extractor, classifier.run["verdict"]["seed"]) == ("cnn", "fine-tuned encoder")
        assert classifier.evaluate(TEST)["accuracy"] > 0.9
    assert train(vectors=toy.vectors(), max_steps=5).run["verdict"]["seed"] == "source-only model"
    with pytest.raises(InputError, match="beside a teacher"):
        train(extractor="cnn", encoder=default_encoder, teacher=classifier)


def test_multi_label_uses_encoder_teacher(default_encoder):
    classifier = train(toy.multi_label(SOURCE))
    assert classifier.run["verdict"]["seed"] == "fine-tuned encoder"
    predicted = ["good" in labels for labels in classifier.predict(TEST)]
    assert (predicted == (TEST.label == "good")).mean() > 0.9


def test_token_budget_and_max_steps_limit_fine_tuning(default_encoder, fine_tuning_calls):
    source = toy.reviews("books", 1000)
    classifier = train(source, token_budget=24_000)
    ((step_count, mean_length),) = fine_tuning_calls
    assert 23_000 < step_count * 32 * mean_length <= 24_000
    assert 11_000 < classifier.run["settings"]["max_steps"] * 32 * mean_length < 12_500
    train(source, max_steps=3)
    assert fine_tuning_calls[1][0] == 3
    assert train(source, token_budget=1000).run["verdict"]["seed"] == "frozen encoder"
    assert len(fine_tuning_calls) == 2


def test_explicit_encoder_extractor_ignores_token_budget(default_encoder):
    assert train(extractor="encoder", token_budget=1000).run["settings"]["max_steps"] == 300


def test_encoder_is_saved_quantized(trained, base_encoder_directory):
    directory = trained("encoder")
    dtypes = {name: value.dtype for name, value in load_file(directory / "model.safetensors").items()}
    assert dtypes["dann.extractor.encoder.embeddings.word_embeddings.table"] == torch.int8
    assert dtypes["dann.extractor.encoder.encoder.layer.0.output.dense.weight"] == torch.float16
    assert Classifier.from_pretrained(directory).model.dtype == torch.float32

    model, tokenizer = hf_dann.new_dann(toy.LABELS, encoder=base_encoder_directory)
    reference, texts = AutoModel.from_pretrained(base_encoder_directory), list(TEST.text[:50])
    with torch.no_grad():
        ids = AutoTokenizer.from_pretrained(base_encoder_directory)(texts).input_ids
        expected = [reference(torch.tensor([row])).last_hidden_state[0].mean(0) for row in ids]
    np.testing.assert_allclose(Classifier(model, tokenizer).features(texts), torch.stack(expected), atol=0.01)


def test_saved_model_equals_in_memory_model(default_encoder, tmp_path):
    classifier = train(output_dir=tmp_path / "model")
    saved = Classifier.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(saved.model.state_dict(), classifier.model.state_dict(), atol=0, rtol=0)
    np.testing.assert_allclose(saved.predict_proba(TEST), classifier.predict_proba(TEST), atol=1e-6)
    assert str(tmp_path) not in json.dumps(saved.run)


def test_embedding_gap_matches_definition():
    source, target = torch.tensor([[2.0, 0], [0, 3]]), torch.tensor([[-3.0, -4], [-4, -3]])
    # The unit vectors have the means (0.5, 0.5) and (-0.7, -0.7), and the variances 0.5 and 0.02.
    assert compute_embedding_gap(source, target) == pytest.approx((2 * 1.2**2 / 0.02, 0.02 / 0.5), rel=1e-4)


@pytest.mark.parametrize("is_supported", [True, False])
def test_verdict_reports_unsupported_language(tmp_path, is_supported):
    table = toy.two_languages()
    is_german = np.array([word.startswith("de") for word in table.words])[:, None]
    matrix = (
        table.matrix if is_supported else np.where(is_german, 0.2 * table.matrix + np.sin(np.arange(32)), table.matrix)
    )
    encoder = toy.write_encoder(tmp_path, Vectors(table.words, matrix.astype(np.float32)))
    source, target = (toy.foreign_texts(code, [0.5, 0.5], 200) for code in ("en", "de"))
    text = format_verdict(train(source, target, encoder=encoder, max_steps=5).record)
    assert ("seems not to know the target's language" in text) != is_supported


def test_discarded_self_training_keeps_teacher_labels(monkeypatch):
    def assign_constant_label(ensemble, labels, unlabeled, *args):
        return labels.index_fill(0, unlabeled.indices, 1)

    monkeypatch.setattr(CoTrainingEnsemble, "self_train", assign_constant_label)
    classifier = train(vectors=toy.vectors(), max_steps=90, filter_maps=8)
    assert classifier.run["verdict"]["outcome"] == "seed-only"
    assert "Adapted" not in format_verdict(classifier.record)
    assert classifier.evaluate(TEST)["accuracy"] > 0.7


def test_collapsed_model_is_reported():
    classifier = train(vectors=toy.vectors(), max_steps=30, filter_maps=8, target_shares={"good": 0.995})
    good_fraction = np.mean(np.array(classifier.predict(TARGET.text.drop_duplicates())) == "good")
    assert format_verdict(classifier.record).startswith(
        f"Verdict: Do not rely on this model: it gives {good_fraction:.1%} of"
    )


def test_verdict_reports_best_checkpoint(tmp_path):
    values = iter([1, 2, 1])
    options = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2, "max_steps": 6}
    options |= {
        "eval_dataset": TEST,
        "compute_metrics": lambda _: {"mine": next(values)},
        "metric_for_best_model": "mine",
    }
    classifier = train(vectors=toy.vectors(), output_dir=tmp_path, load_best_model_at_end=True, **options)
    assert "This is the checkpoint of step 4" in format_verdict(classifier.record)
    # Even the first checkpoint is adapted, because self-training precedes the gradient steps.
    assert classifier.evaluate(TEST)["accuracy"] > 0.9
