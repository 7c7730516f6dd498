"""MHAN's frozen encoder: automatic selection, embeddings, serialization and heads."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import toy
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.runs.summary_formatting import format_verdict

FAST_OPTIONS = {"hidden_size": 8, "max_steps": 5, "verbose": False, "save_strategy": "no"}


def test_shared_table_reproduces_encoder_embeddings(base_encoder_directory):
    model, tokenizer = hf_dann.new_mhan({"en": toy.LABELS}, encoder=base_encoder_directory)
    texts = [*toy.reviews("books", 30).text, "unknown gooda", "", "bada " * 200]
    reference = AutoModel.from_pretrained(base_encoder_directory)
    ids = AutoTokenizer.from_pretrained(base_encoder_directory)(texts, truncation=True, max_length=64).input_ids
    with torch.no_grad():
        expected = torch.stack([reference(torch.tensor([row])).last_hidden_state[0].mean(0) for row in ids])
        actual = model.eval().pretrained.compute_features(tokenizer.pack(pa.array(texts)), model.mhan.vectors)
    # The tolerance covers the quantization error of the int8 table.
    assert torch.cosine_similarity(actual[:, :-1], expected).min() > 0.999


def test_table_is_saved_once_and_matrices_in_float16(trained):
    weights = load_file(trained("mhan-encoder") / "model.safetensors")
    vocabulary_size = len(weights["mhan.vectors.table"])
    assert [name for name, value in weights.items() if value.shape == (vocabulary_size, toy.SIZE)] == [
        "mhan.vectors.table"
    ]
    assert weights["pretrained.encoder.encoder.layer.0.output.dense.weight"].dtype == torch.float16


def test_encoder_improves_low_resource_language(tmp_path):
    encoder = toy.write_encoder(tmp_path, toy.two_languages())
    english, german, test = (
        toy.foreign_texts(code, [1 / 3] * 3, count, seed).assign(language=code)
        for code, count, seed in (("en", 400, 0), ("de", 9, 0), ("de", 400, 1))
    )
    baseline_accuracy, encoder_accuracy = (
        hf_dann.train_mhan([english, german], **FAST_OPTIONS, **options).evaluate(test)["accuracy"]
        for options in ({"vectors": encoder}, {"encoder": encoder})
    )
    assert encoder_accuracy > max(0.8, baseline_accuracy + 0.15)


@pytest.mark.parametrize(
    ("repeat_count", "row_count", "options", "reason"),
    [
        (1, 600, {}, "short texts"),
        (6, 300, {}, "few texts"),
        (6, 600, {}, None),
        (1, 60, {"share": "both"}, None),
        (1, 60, {"architecture": "han"}, None),
        (1, 60, {"ngrams": False}, None),
    ],
)
def test_automatic_encoder_selection(default_encoder, repeat_count, row_count, options, reason):
    table = toy.multilingual(row_count)
    classifier = hf_dann.train_mhan(
        table.assign(text=(table.text + " ") * repeat_count), rounds=1, **FAST_OPTIONS, **options
    )
    assert classifier.run.get("encoder_reason") == reason
    assert (
        (classifier.model.pretrained is not None)
        == bool(reason)
        == ("--architecture han" in format_verdict(classifier.record))
    )
    assert classifier.explain("gooda wordb", "en").method == "attention"


def test_new_language_preserves_existing_predictions(trained):
    base, test_table = Classifier.from_pretrained(trained("mhan-encoder")), toy.multilingual(20, seed=1)
    french = toy.reviews("kitchen", 100, language="fr").replace({"label": {"good": "bon"}})
    extended = hf_dann.train_mhan(french, model=base, max_steps=5, verbose=False)
    np.testing.assert_allclose(extended.predict_proba(test_table)[:, :3], base.predict_proba(test_table), atol=1e-6)
    assert extended.model.pretrained.weight[-1].any()


def test_validation_score_includes_encoder(base_encoder_directory):
    data = toy.reviews("books", 2000)
    classifier = hf_dann.train_mhan(data, encoder=base_encoder_directory, ngrams=False, **FAST_OPTIONS)
    validation_accuracy = classifier.run["verdict"]["validation_by_language"]["en"]["accuracy"]
    assert validation_accuracy == pytest.approx(
        classifier.evaluate(toy.reviews("books", 1000, seed=1))["accuracy"], abs=0.06
    )
    assert validation_accuracy > 0.75


def test_encoder_rejects_vectors_and_nn_architecture(base_encoder_directory):
    for options, message in (({"vectors": toy.vectors()}, "not both"), ({"architecture": "nn"}, "without an encoder")):
        with pytest.raises(InputError, match=message):
            hf_dann.train_mhan(toy.multilingual(), encoder=base_encoder_directory, **FAST_OPTIONS, **options)
