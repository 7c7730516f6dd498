"""Encoder support: architectures, rejection of unsupported models, and parity with sentence-transformers."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import toy
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from training import tiny_encoders

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.adaptation.co_training import CoTrainingEnsemble
from hf_dann.building.language_choice import requires_labse
from hf_dann.runs.summary_formatting import LABSE_ENCODER
from hf_dann.teachers import encoder as encoder_teacher

TEXTS = [*toy.reviews("kitchen", 6, seed=3).text, "gooda", "goodb wordc . " * 30]
FAST_OPTIONS = {"max_steps": 4, "self_training_rounds": 2, "verbose": False}


def create_source_and_target(language="en"):
    return toy.reviews("books", 60), toy.unlabelled(toy.reviews("kitchen", 60, language=language))


@pytest.mark.parametrize("kind", tiny_encoders.SETTINGS)
def test_encoder_round_trip_preserves_probabilities(kind, tmp_path):
    encoder = tiny_encoders.write_encoder(tmp_path / "encoder", kind)
    trained = hf_dann.train(*create_source_and_target(), tmp_path / "model", encoder=encoder, **FAST_OPTIONS)
    expected = trained.predict_proba(TEXTS)
    assert expected.std(0).min() > 1e-4
    reloaded = Classifier.from_pretrained(tmp_path / "model")
    np.testing.assert_allclose(reloaded.predict_proba(TEXTS), expected, atol=1e-6)
    np.testing.assert_allclose([reloaded.predict_proba(text) for text in TEXTS], expected, atol=1e-4)


@pytest.mark.parametrize("kind", tiny_encoders.SETTINGS)
def test_new_model_features_equal_mean_hidden_states(kind, tmp_path):
    directory = tiny_encoders.write_encoder(tmp_path, kind)
    reference, tokenizer = (
        transformers.AutoModel.from_pretrained(directory),
        transformers.AutoTokenizer.from_pretrained(directory),
    )
    reference = reference.get_encoder() if reference.config.is_encoder_decoder else reference
    with torch.no_grad():
        states = reference(tokenizer(TEXTS[0], return_tensors="pt").input_ids).last_hidden_state
    classifier = Classifier(*hf_dann.new_dann(toy.LABELS, encoder=directory, int8_table=False))
    np.testing.assert_allclose(classifier.features(TEXTS)[0], states[0].mean(0), atol=1e-4)


def test_remote_code_is_rejected_without_prompt(tmp_path, monkeypatch):
    directory = toy.write_encoder(tmp_path)
    settings = json.loads((directory / "config.json").read_text())
    settings |= {"model_type": "novel", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (directory / "config.json").write_text(json.dumps(settings))
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("input() was called"))
    for extractor in ("encoder", "avg"):
        vectors = None if extractor == "encoder" else toy.vectors()
        with pytest.raises(InputError, match="code of its own"):
            hf_dann.train(
                *create_source_and_target(), encoder=directory, extractor=extractor, vectors=vectors, **FAST_OPTIONS
            )


def update_json(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | settings))


@pytest.mark.parametrize("kind", ["nomic_bert", "gte"])
def test_native_type_with_auto_map_loads(kind, tmp_path):
    directory = tiny_encoders.write_encoder(tmp_path / "encoder", kind)
    expected = Classifier(*hf_dann.new_dann(toy.LABELS, encoder=directory)).features(TEXTS)
    update_json(directory / "config.json", auto_map={"AutoConfig": "remote.Config", "AutoModel": "remote.Model"})
    Classifier(*hf_dann.new_dann(toy.LABELS, encoder=directory)).save_pretrained(tmp_path / "model")
    reloaded = Classifier.from_pretrained(tmp_path / "model")
    np.testing.assert_allclose(reloaded.features(TEXTS), expected, atol=1e-6)
    assert "auto_map" not in reloaded.model.config.encoder_config


@pytest.mark.parametrize(("kind", "model_type"), [("nomic_bert", "bert"), ("gpt2", "gpt2")])
def test_remote_code_reusing_native_type_is_rejected(kind, model_type, tmp_path):
    directory = tiny_encoders.write_encoder(tmp_path, kind)
    update_json(directory / "config.json", model_type=model_type, auto_map={"AutoModel": "remote.Model"})
    with pytest.raises(InputError, match="code of its own"):
        hf_dann.new_dann(toy.LABELS, encoder=directory)


def test_non_text_model_is_rejected(tmp_path):
    directory = toy.write_encoder(tmp_path)
    transformers.ViTModel(transformers.ViTConfig(**tiny_encoders.SIZES, image_size=16)).save_pretrained(directory)
    with pytest.raises(InputError, match="vit model, which cannot be used as a text encoder"):
        hf_dann.new_dann(toy.LABELS, encoder=directory)


def write_sentence_model(
    directory,
    pooling="mean",
    dense=False,
    prompt=None,
    include_prompt=True,
    residual=False,
    truncate_dim=None,
    **options,
):
    plain_directory = tiny_encoders.write_encoder(directory / "plain", "roberta")
    encoder = modules.Transformer(str(plain_directory), max_seq_length=20, **options)
    layers = [encoder, modules.Pooling(16, pooling_mode=pooling, include_prompt=include_prompt)]
    layers += [modules.Dense(16, size, use_residual=True) for size in (16, 12)] if residual else []
    layers += [modules.Dense(12 if residual else 16, 12), modules.Normalize()] if dense else []
    prompts = {"query": prompt, "document": "passage: "} if prompt else None
    model = SentenceTransformer(modules=layers, prompts=prompts, truncate_dim=truncate_dim, device="cpu")
    model.save(str(directory / "sentence"), create_model_card=False)
    return directory / "sentence"


@pytest.mark.parametrize(
    "settings",
    [
        *({"pooling": mode} for mode in ("mean", "cls", "lasttoken", "max", "weightedmean", "mean_sqrt_len_tokens")),
        {"pooling": "cls", "dense": True},
        {"prompt": "query: "},
        {"prompt": "query: ", "include_prompt": False},
        {"residual": True, "dense": True},
        {"truncate_dim": 8, "dense": True},
        {"truncate_dim": 64},
        {"processing_kwargs": {"text": {"max_length": 8}}},
        {"processing_kwargs": {"text": {"max_length": 8, "truncation": True}, "common": {"max_length": 30}}},
    ],
    ids=str,
)
def test_embeddings_match_sentence_transformers(settings, tmp_path):
    directory = write_sentence_model(tmp_path, **settings)
    expected = SentenceTransformer(str(directory), device="cpu").encode_query(TEXTS)
    Classifier(*hf_dann.new_dann(toy.LABELS, encoder=directory, int8_table=False)).save_pretrained(tmp_path / "model")
    np.testing.assert_allclose(Classifier.from_pretrained(tmp_path / "model").features(TEXTS), expected, atol=1e-4)


@pytest.fixture(scope="module")
def dense_template(tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("template"), dense=True)


@pytest.fixture
def dense_encoder(dense_template, tmp_path):
    return shutil.copytree(dense_template, tmp_path / "encoder")


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("roberta", {"max_seq_length": 8}),
        ("xlm-roberta", {"max_seq_length": 30}),
        ("bert", {"max_seq_length": 30, "tokenizer_args": {"model_max_length": 8}, "model_args": {}}),
    ],
)
def test_legacy_config_sets_max_length(dense_encoder, architecture, settings):
    (dense_encoder / "sentence_bert_config.json").unlink()
    (dense_encoder / f"sentence_{architecture}_config.json").write_text(json.dumps(settings))
    expected = SentenceTransformer(str(dense_encoder), device="cpu").encode(TEXTS)
    classifier = Classifier(*hf_dann.new_dann(toy.LABELS, encoder=dense_encoder, int8_table=False))
    np.testing.assert_allclose(classifier.features(TEXTS), expected, atol=1e-4)
    assert set(classifier.model.config.encoder_pooling) == {"modes", "skipped_tokens", "dense", "normalize"}


@pytest.mark.parametrize(
    ("filename", "key", "value"),
    [
        ("2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("2_Dense/config.json", "module_output_name", "scores"),
        ("2_Dense/config.json", "activation_function", "custom.GELU"),
        ("2_Dense/config.json", "unknown_setting", True),
        ("3_Normalize/config.json", "module_input_name", "token_embeddings"),
        ("1_Pooling/config.json", "pooling_mode", "attention"),
        ("1_Pooling/config.json", "unknown_setting", False),
        ("sentence_bert_config.json", "transformer_task", "fill-mask"),
        ("sentence_bert_config.json", "query_length", 8),
        ("sentence_bert_config.json", "modality_config", {"text": {"method_output_name": "pooler_output"}}),
        ("sentence_bert_config.json", "config_args", {"num_hidden_layers": 0}),
        ("sentence_bert_config.json", "processing_kwargs", {"text": {"add_special_tokens": False}}),
        ("sentence_bert_config.json", "processing_kwargs", {"common": {"truncation": False}}),
        ("config_sentence_transformers.json", "model_type", "SparseEncoder"),
        ("config_sentence_transformers.json", "truncate_dim", -1),
    ],
    ids=str,
)
def test_unsupported_setting_is_rejected(dense_encoder, filename, key, value):
    update_json(dense_encoder / filename, **{key: value})
    with pytest.raises(InputError, match=f"{key}.*does not support"):
        hf_dann.new_dann(toy.LABELS, encoder=dense_encoder)


def test_custom_module_is_rejected(dense_encoder):
    (dense_encoder / "modules.json").write_text(json.dumps([{"path": "", "type": "custom_st.Transformer"}]))
    with pytest.raises(InputError, match="custom code 'custom_st'"):
        hf_dann.new_dann(toy.LABELS, encoder=dense_encoder)


def test_export_supports_residual_and_truncate_dim(tmp_path):
    directory = write_sentence_model(tmp_path, residual=True, truncate_dim=8)
    classifier = hf_dann.train(*create_source_and_target(), encoder=directory, **FAST_OPTIONS)
    classifier.export(tmp_path / "export")  # raises if the graph's scores differ from the classifier's
    assert (tmp_path / "export" / "model.onnx").is_file()


def test_mhan_applies_residual_and_truncate_dim(tmp_path):
    directory = write_sentence_model(tmp_path, residual=True, truncate_dim=8)
    expected = SentenceTransformer(str(directory), device="cpu").encode(TEXTS, normalize_embeddings=True)
    model, tokenizer = hf_dann.new_mhan({"en": toy.LABELS}, encoder=directory)
    actual = model.eval().pretrained.compute_features(tokenizer.pack(pa.array(TEXTS)), model.base_model.vectors)
    np.testing.assert_allclose(actual.detach()[:, :-1], expected, atol=0.02)  # the table is stored as int8


def test_cnn_teacher_uses_repository_pooling(tmp_path, monkeypatch):
    directory = write_sentence_model(tmp_path, "cls", dense=True)
    compute_embeddings, embeddings = encoder_teacher.compute_embeddings, []
    monkeypatch.setattr(
        encoder_teacher,
        "compute_embeddings",
        lambda *args: embeddings.append(compute_embeddings(*args)) or embeddings[-1],
    )
    source, target = create_source_and_target()
    hf_dann.train(source, target, extractor="cnn", vectors=toy.vectors(), encoder=directory, **FAST_OPTIONS)
    expected = SentenceTransformer(str(directory), device="cpu").encode(target.text.iloc[-1])
    np.testing.assert_allclose(embeddings[0][-1], expected, atol=0.01)  # the table is stored as int8


@pytest.mark.parametrize(
    ("language", "expected"),
    [("sw", True), ("sw-KE", True), ("swh_Latn", True), ("Hausa", True), ("de", False), ("sv", False), ("xx", False)],
)
def test_requires_labse(language, expected):
    assert requires_labse(language) == expected


@pytest.mark.parametrize("extractor", ["auto", "cnn"])
def test_unsupported_language_selects_labse(extractor, default_encoder, tmp_path, capsys):
    toy.write_encoder(tmp_path / LABSE_ENCODER, toy.two_languages())  # its hidden size exceeds the default encoder's
    source, target = create_source_and_target()
    options = {**FAST_OPTIONS, "verbose": True, "extractor": extractor}
    classifier = hf_dann.train(source, target.drop(columns="language"), target_language="sw", **options)
    assert "LaBSE (a download of 1.9 GB), because the default one lacks sw" in capsys.readouterr().err
    assert classifier.model.dann.output_size == (32 if extractor == "auto" else 300)

    hf_dann.train(source, target.assign(language="de"), **options)
    hf_dann.train(source, target.assign(language="sw"), encoder=default_encoder, **options)
    assert "LaBSE" not in capsys.readouterr().err


@pytest.mark.parametrize(("embedding_size", "weight"), [(384, 0.35), (768, 0.7)])
def test_teacher_weight_depends_on_embedding_size(embedding_size, weight, tmp_path, monkeypatch):
    table, self_train, weights = toy.vectors(), CoTrainingEnsemble.self_train, []
    wide_vectors = hf_dann.vectors.Vectors(table.words, np.tile(table.matrix, embedding_size // toy.SIZE))
    monkeypatch.setattr(
        CoTrainingEnsemble,
        "self_train",
        lambda ensemble, *args: weights.append(ensemble.teacher_weight) or self_train(ensemble, *args),
    )
    hf_dann.train(
        *create_source_and_target(),
        encoder=toy.write_encoder(tmp_path, wide_vectors),
        **FAST_OPTIONS | {"max_steps": 1},
    )
    assert weights == [weight]
