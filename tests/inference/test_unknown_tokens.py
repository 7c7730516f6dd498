"""A text without a known token is treated as an empty text."""

import json
from pathlib import Path

import numpy as np
import pytest
import toy
from tokenizers import Tokenizer, models, processors
from transformers import pipeline

from hf_dann import Classifier, train
from hf_dann.models.unknown_tokens import find_unknown_token_ids

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
UNKNOWN_TEXTS = ["🤮", "🤬 🥳💩"]
KNOWN_TEXTS = ["gooda", "🤮 bada 💩"]


@pytest.mark.parametrize("kind", ["cnn", "encoder", "cnn+multi", "mhan-dense"])
def test_unknown_text_equals_empty_text(trained, kind):
    classifier, texts = Classifier.from_pretrained(trained(kind)), ["", *UNKNOWN_TEXTS, *KNOWN_TEXTS]
    assert json.loads((trained(kind) / "config.json").read_text())["unknown_token_ids"]
    rows = next(classifier.predict_batches(texts, "en")).to_pylist()
    assert rows[0] == rows[1] == rows[2]
    for text in UNKNOWN_TEXTS:
        explanation = classifier.explain(text, "en")
        assert classifier.predict(text, "en") == explanation.label == ([] if kind.endswith("multi") else None)
        assert not any(word.weight for word in explanation.words)

    probabilities = classifier.predict_proba(texts, "en")
    classifier.model.config.unknown_token_ids = []
    np.testing.assert_array_equal(classifier.predict_proba(texts, "en")[3:], probabilities[3:])


@pytest.mark.parametrize("name", ["v1/tfidf", "v3/cnn-unigram", "v3/encoder-unigram"])
def test_updated_model_gains_unknown_token_ids(name, tmp_path):
    train(toy.reviews("books", 40), None, tmp_path, model=FORMATS_DIRECTORY / name, max_steps=1, verbose=False)
    labels = Classifier.from_pretrained(tmp_path).predict([*UNKNOWN_TEXTS, *KNOWN_TEXTS])
    assert [label is None for label in labels] == [True, True, False, False]
    classify = pipeline("text-classification", str(tmp_path))
    for batch_size in (1, 3):
        assert [row["score"] for row in classify(["", *UNKNOWN_TEXTS], batch_size=batch_size)] == [0.5] * 3


def test_template_tokens_are_not_unknown():
    backend = Tokenizer(models.BPE({"a": 0, "<eos>": 1}, [], unk_token="<eos>"))
    assert find_unknown_token_ids(backend) == [1]
    backend.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    assert find_unknown_token_ids(backend) == []
