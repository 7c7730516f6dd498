import ast
import contextlib
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import toy
from hub.helpers import snippets
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.inference.export import exporter
from hf_dann.inference.export.vocabulary import prune_backend, select_token_ids
from hf_dann.models import ngrams
from hf_dann_cli import main

KINDS = ["avg", "tfidf+multi", "cnn", "encoder+multi"]
TEXTS = [
    *toy.reviews("kitchen", 12, seed=5).text,
    "",
    "[UNK] [PAD] unheard-of ☃",
    "🤮 🤬",
    "gooda",
    "goodb wordc . " * 500,
]
BLOCK_IMPORTS_PRELUDE = "import sys; sys.modules.update(torch=None, transformers=None, hf_dann=None)\n"


@pytest.fixture(scope="module")
def get_export_directory(trained, tmp_path_factory):
    @cache
    def export_model(kind):
        output = tmp_path_factory.mktemp("export")
        Classifier.from_pretrained(trained(kind)).export(output)
        return output

    return export_model


def run_export(directory, texts, **extra_inputs):
    """Run the export in `directory` on `texts` with only `onnxruntime` and `tokenizers`."""
    encodings = Tokenizer.from_file(str(directory / "tokenizer.json")).encode_batch(texts)
    inputs = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
    }
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    arrays = {name: np.array(value, np.int64) for name, value in (inputs | extra_inputs).items()}
    return session.run(["probabilities"], arrays)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_export_matches_model_batched_and_unbatched(kind, trained, get_export_directory):
    expected = Classifier.from_pretrained(trained(kind)).predict_proba(TEXTS)
    np.testing.assert_allclose(run_export(get_export_directory(kind), TEXTS), expected, atol=1e-5)
    unbatched = np.concatenate([run_export(get_export_directory(kind), [text]) for text in TEXTS[-5:]])
    np.testing.assert_allclose(unbatched, expected[-5:], atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(toy.vectors().words[::5]), max_size=20).map(" ".join), min_size=1, max_size=4))
def test_cnn_export_matches_model_at_any_length(trained, get_export_directory, texts):
    expected = Classifier.from_pretrained(trained("cnn")).predict_proba(texts)
    np.testing.assert_allclose(run_export(get_export_directory("cnn"), texts), expected, atol=1e-5)


def test_graph_truncates_to_max_length(trained, get_export_directory):
    classifier = Classifier.from_pretrained(trained("cnn"))
    ids = [classifier.tokenizer("worda " * 1024 + "gooda goodb " * 50, truncation=False)["input_ids"]]
    actual = run_export(get_export_directory("cnn"), ["worda"], input_ids=ids, attention_mask=np.ones_like(ids))
    np.testing.assert_allclose(actual, classifier.predict_proba(["worda " * 1024]), atol=1e-5)


@pytest.mark.parametrize("kind", ["cnn", "encoder+multi"])
def test_card_snippet_runs_without_torch(kind, trained, get_export_directory):
    (snippet,) = snippets((get_export_directory(kind) / "README.md").read_text())
    assert len([line for line in snippet.splitlines() if line]) <= 10
    program = BLOCK_IMPORTS_PRELUDE + snippet.replace('["A text to classify."]', repr(TEXTS[:12]))
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=get_export_directory(kind), capture_output=True, check=True
    )
    assert ast.literal_eval(process.stdout.decode()) == Classifier.from_pretrained(trained(kind)).predict(TEXTS[:12])


def test_export_contains_no_local_paths(get_export_directory):
    content = b"".join(file.read_bytes() for file in get_export_directory("encoder+multi").iterdir())
    assert not [
        local_path for local_path in (Path(hf_dann.__file__).parent, sys.prefix) if str(local_path).encode() in content
    ]


def test_pruned_multilingual_export_takes_language_ids(tmp_path, capsys):
    source, target = toy.reviews("books"), toy.reviews("kitchen", language="de")
    german_vectors = toy.vectors()
    german_vectors.matrix = german_vectors.matrix[:, ::-1].copy()
    options = {
        "vectors": {"en": toy.vectors(), "de": german_vectors},
        "projection": True,
        "max_steps": 10,
        "verbose": False,
    }
    classifier = hf_dann.train(source, toy.unlabelled(target), tmp_path / "model", **options)
    target.to_csv(tmp_path / "texts.csv")
    with contextlib.chdir(tmp_path), pytest.raises(SystemExit, match=r"^0$"):
        main(["export", "model", "--output", "small", "--vocabulary", "texts.csv"])
    assert "of 40 held-out texts (95% interval" in capsys.readouterr().out
    texts, codes = list(target.text[:10]), ["en", "de"] * 5
    languages = json.loads((tmp_path / "small/config.json").read_text())["languages"]
    actual = run_export(tmp_path / "small", texts, language_ids=list(map(languages.index, codes)))
    np.testing.assert_allclose(actual, classifier.predict_proba(texts, codes), atol=1e-5)


def test_pruned_encoder_is_quantized(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_dann.inference.export.vocabulary.FALLBACK_PIECE_COUNT", 0)
    monkeypatch.setattr("hf_dann.inference.export.exporter.FREQUENT_PIECE_COUNT", 0)
    classifier, texts = Classifier.from_pretrained(trained("encoder")), toy.reviews("kitchen", 300, seed=4).text
    export_config = classifier.export(tmp_path, list(texts))
    assert "booksa" not in Tokenizer.from_file(str(tmp_path / "tokenizer.json")).get_vocab()
    assert export_config.unknown_token_ids == [
        Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id("[UNK]")
    ]
    assert export_config.weight_bits < 32
    assert "MatMulNBits" in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    actual = run_export(tmp_path, list(texts))
    assert np.mean(actual.argmax(1) == classifier.predict_proba(texts).argmax(1)) >= 0.99
    np.testing.assert_allclose(run_export(tmp_path, [texts[0]]), actual[:1], atol=1e-3)


def test_agreement_excludes_held_out_tokens(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_dann.inference.export.vocabulary.FALLBACK_PIECE_COUNT", 0)
    classifier, words = Classifier.from_pretrained(trained("avg")), toy.vectors().words
    export_config = classifier.export(tmp_path, words)  # no word is in two texts
    assert export_config.agreement < 1
    np.testing.assert_allclose(run_export(tmp_path, words), classifier.predict_proba(words), atol=1e-5)


@pytest.mark.parametrize("kind", ["unigram", "wordpiece", "bpe"])
def test_pruned_tokenizer_encodes_seen_and_unseen_words(kind, monkeypatch):
    monkeypatch.setattr("hf_dann.inference.export.vocabulary.FALLBACK_PIECE_COUNT", 3)
    options = {"vocab_size": 200, "special_tokens": ["<unk>", "<s>"], "show_progress": False}
    model, trainer = {
        "unigram": (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)),
        "wordpiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)),
        "bpe": (models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**options)),
    }[kind]
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Whitespace() if kind == "wordpiece" else pre_tokenizers.Metaspace()
    backend.train_from_iterator([*toy.reviews("books").text, *toy.reviews("kitchen").text, "日本語 " * 9], trainer)
    backend.add_special_tokens(["</s>"])
    eos_token = ("</s>", backend.token_to_id("</s>"))
    backend.post_processor = processors.RobertaProcessing(eos_token, ("<s>", 1))
    seen_texts = list(toy.reviews("books", 5).text)
    kept_ids = select_token_ids(
        backend, {index for encoding in backend.encode_batch(seen_texts) for index in encoding.ids}
    )
    pruned = prune_backend(backend, kept_ids)
    assert pruned.get_vocab_size() == len(kept_ids) < backend.get_vocab_size()
    for text in seen_texts:
        assert [kept_ids[index] for index in pruned.encode(text).ids] == backend.encode(text).ids
    assert pruned.token_to_id("<unk>") not in pruned.encode("kitchengooda").ids
    assert pruned.token_to_id("日") is None


@pytest.mark.parametrize("kind", ["unigram", "wordpiece"])
def test_pruning_keeps_characters_of_seen_scripts(kind):
    characters = "abKQXZéßабЖ€٣😀日"
    if kind == "unigram":
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["<unk>", "▁", *characters]], 0))
    else:
        pieces = ["[UNK]", *characters, *(f"##{character}" for character in characters)]
        backend = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}))
    kept_ids = select_token_ids(backend, set(backend.encode("aб").ids))
    pruned, text = prune_backend(backend, kept_ids), characters.removesuffix("日")
    assert [kept_ids[index] for index in pruned.encode(text).ids] == backend.encode(text).ids
    assert pruned.token_to_id("日") is None


def test_pruning_keeps_all_byte_tokens():
    pieces = [*pre_tokenizers.ByteLevel.alphabet(), "<0xF0>"]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    assert select_token_ids(backend, {pieces.index("a")}) == list(range(len(pieces)))


@pytest.mark.parametrize("kind", ["cnn", "encoder+multi"])
def test_export_config_lists_unknown_token_ids(kind, get_export_directory):
    config = json.loads((get_export_directory(kind) / "config.json").read_text())
    ids = Tokenizer.from_file(str(get_export_directory(kind) / "tokenizer.json")).encode("🤮 🤬").ids
    assert len([index for index in ids if index not in config["unknown_token_ids"]]) == config["special_tokens"]
    np.testing.assert_array_equal(*run_export(get_export_directory(kind), ["🤮 🤬", ""]))
    assert f"unknown tokens: {config['unknown_token_ids']}" in (get_export_directory(kind) / "README.md").read_text()


@pytest.mark.parametrize("vocabulary", [None, list(toy.reviews("kitchen", 30).text)])
def test_oversized_model_is_rejected_before_tracing(vocabulary, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "trace_model", lambda *_: pytest.fail("traced"))
    classifier = Classifier.from_pretrained(trained("avg"))
    classifier.model.register_buffer("large", torch.zeros(1).expand(600_000_000))  # a view of 4 bytes
    with pytest.raises(InputError, match=r"2\.40 GB of weights.*at most 2\.14 GB") as error:
        classifier.export(tmp_path / "export", vocabulary)
    assert ("--vocabulary" in str(error.value)) == (vocabulary is None)
    assert not list(tmp_path.iterdir())


def test_mismatched_export_is_discarded(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(ngrams, "mask_duplicates", lambda ids: ids)
    with pytest.raises(InputError, match="differ from the model's"):
        Classifier.from_pretrained(trained("avg")).export(tmp_path / "export")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["han", "mhan-dense"])
def test_hierarchical_models_are_rejected(kind, trained, tmp_path):
    with pytest.raises(InputError, match="HAN and MHAN cannot be exported"):
        Classifier.from_pretrained(trained(kind)).export(tmp_path)


def test_export_overwrite_protection(trained, get_export_directory, monkeypatch):
    classifier, directory = Classifier.from_pretrained(trained("avg")), get_export_directory("avg")
    with pytest.raises(InputError, match=r"would replace tokenizer\.json, README\.md, config\.json"):
        classifier.export(trained("avg"), overwrite=True)
    with pytest.raises(InputError, match="already holds an export"):
        classifier.export(directory)
    original_files = {file.name: file.read_bytes() for file in directory.iterdir()}
    with pytest.raises(InputError, match="2 distinct texts"):
        classifier.export(directory, ["gooda", "gooda", "", "bada"], overwrite=True)
    assert {file.name: file.read_bytes() for file in directory.iterdir()} == original_files
    monkeypatch.setattr(exporter, "trace_model", lambda *_: onnx.load(directory / "model.onnx"))
    classifier.export(directory, overwrite=True)
    assert {file.name for file in directory.iterdir()} == set(original_files)
    with pytest.raises(InputError, match="is an ONNX export"):
        Classifier.from_pretrained(directory)
