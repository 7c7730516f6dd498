"""Embedding tables of static models and encoders in their published formats."""

import zipfile

import numpy as np
import pytest
import torch
import toy
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from training.tiny_encoders import create_byte_level_backend

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.vectors.selection import choose_vocabulary


def write_static_model(directory, backend, **tensors):
    directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    backend.save(str(directory / "tokenizer.json"))
    save_file(tensors or {"embeddings": torch.randn(backend.get_vocab_size(), 8)}, directory / "model.safetensors")
    return directory


def make_word_backend(*words):
    backend = Tokenizer(models.WordPiece({word: index for index, word in enumerate(["[UNK]", "[PAD]", *words])}))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.add_special_tokens(["[UNK]", "[PAD]"])
    return backend


def test_static_model_loads_only_as_vectors(tmp_path):
    table = torch.randn(4, 8)
    write_static_model(tmp_path / "0_StaticEmbedding", make_word_backend("good", "bad"), **{"embedding.weight": table})
    module_type = "sentence_transformers.models.StaticEmbedding"
    (tmp_path / "modules.json").write_text(
        f'[{{"idx": 0, "name": "0", "path": "0_StaticEmbedding", "type": "{module_type}"}}]'
    )
    vectors = hf_dann.load_vectors(tmp_path)
    assert vectors.words[2:] == ["good", "bad"]
    np.testing.assert_array_equal(vectors.matrix, table)
    with pytest.raises(InputError, match="Give it as --vectors"):
        hf_dann.new_dann(toy.LABELS, encoder=tmp_path)


def test_multiword_token_survives_packing(tmp_path):
    backend = make_word_backend("new", "york", "in")
    backend.add_tokens(["new york"])
    classifier = Classifier(
        *hf_dann.new_dann(toy.LABELS, vectors=write_static_model(tmp_path, backend), extractor="avg")
    )
    texts = ["in new york", "new in york"]
    packed = classifier.tokenizer.pack(classifier.parse_inputs(texts)[0].combine_chunks())
    assert packed.ids.tolist() == [4, 5, 2, 4, 3]
    assert classifier.tokenizer(texts[0], return_tensors="pt").input_ids.tolist() == [[4, 5]]


def test_model2vec_weights_are_preserved(tmp_path):
    weights = torch.tensor([1.0, 1.0, 0.1, 2.0, 1.0])
    directory = write_static_model(
        tmp_path, make_word_backend("the", "good", "bad"), embeddings=torch.randn(5, 8), weights=weights
    )
    model, _ = hf_dann.new_dann(toy.LABELS, vectors=directory, extractor="avg")
    norms = model.dann.vectors(torch.tensor([2, 3, 4])).norm(dim=1)
    torch.testing.assert_close(norms / norms[-1], weights[2:], rtol=0.02, atol=0)


def test_byte_level_tokens_have_language_vectors(tmp_path):
    russian = write_static_model(
        tmp_path / "ru", create_byte_level_backend(["очень хорошая книга и плохая книга"] * 50)
    )
    english = write_static_model(tmp_path / "en", make_word_backend("good", "book"))
    vocabulary = choose_vocabulary({"en": english, "ru": russian}, ["en", "ru"], False)
    model, tokenizer = hf_dann.new_dann(toy.LABELS, vectors=vocabulary, extractor="avg")
    ids = torch.tensor(tokenizer("хорошая книга", language="ru").input_ids)
    assert len(ids) == 2
    assert model.dann.vectors(ids + model.config.vocab_size).norm(dim=1).min() > 0


def test_zipped_file_matches_plain_file(tmp_path):
    file = toy.write_vectors(tmp_path / "words.vec")
    with zipfile.ZipFile(tmp_path / "words.vec.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(file, file.name)
    np.testing.assert_array_equal(hf_dann.load_vectors(f"{file}.zip").matrix, hf_dann.load_vectors(file).matrix)
