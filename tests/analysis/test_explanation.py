import numpy as np
import pytest
import torch
import toy

from hf_dann import Classifier
from hf_dann.inference.explanation import Explanation
from hf_dann.inference.word_weights import Word, compute_word_weights

TEXT = "  GOODA worda  Kitchenb. Badc <b>wordd</b>\ngoodb"


def get_weights(explanation):
    return [word.weight for word in explanation.words]


def test_explanation_matches_prediction(any_model_directory):
    classifier = Classifier.from_pretrained(any_model_directory)
    texts = [TEXT, "", *toy.reviews("books", 3).text]
    explanations = classifier.explain(texts, "en")
    assert [explanation.label for explanation in explanations] == classifier.predict(texts, "en")
    assert [word.text for word in explanations[0].words][:4] == ["GOODA", "worda", "Kitchenb", "."]
    assert all(TEXT[word.start : word.end] == word.text for word in explanations[0].words)
    assert max(map(abs, get_weights(explanations[0]))) == 1 and not explanations[0].cut
    assert explanations[1].words == classifier.explain("", "en").words == []
    with torch.inference_mode():
        assert get_weights(classifier.explain(TEXT, "en")) == pytest.approx(get_weights(explanations[0]), abs=1e-3)
    for page in (explanations._repr_html_(), explanations[0]._repr_html_()):
        assert "GOODA" in page and "&lt;" in page and "<b>wordd" not in page


@pytest.mark.parametrize("kind", ["han", "mhan-dense"])
def test_attention_follows_equation_10(trained, kind):
    classifier, text = Classifier.from_pretrained(trained(kind)), "gooda worda wordb . bada booksa ."
    with torch.no_grad():
        output = classifier.model.base_model(**classifier.tokenizer([text], language="en", return_tensors="pt"))
    word_attention, sentence_attention = output.word_attention[0].numpy(), output.sentence_attention[0].numpy()
    scale = max(sentence_attention[0] * word_attention[:4].max(), sentence_attention[4] * word_attention[4:].max())
    explanation = classifier.explain(text, "en")
    assert explanation.method == "attention"
    np.testing.assert_allclose(get_weights(explanation), word_attention * sentence_attention / scale, rtol=1e-4)


def test_contribution_signs_follow_label(trained):
    classifier = Classifier.from_pretrained(trained("cnn"))
    for label, opposite_label in (toy.LABELS, toy.LABELS[::-1]):
        explanation = classifier.explain(f"{label}a {label}b {label}c {label}d worda {opposite_label}a")
        assert (explanation.label, explanation.method) == (label, "contribution")
        assert explanation.score == pytest.approx(classifier.predict_proba(explanation.text).max())
        assert sum(get_weights(explanation)[:4]) > 0 > get_weights(explanation)[-1]


@pytest.mark.parametrize("kind", ["cnn", "encoder"])
def test_long_text_is_truncated_at_max_length(trained, kind):
    classifier = Classifier.from_pretrained(trained(kind))
    config = classifier.model.config
    token_limit = config.max_length - config.special_tokens
    complete, truncated = classifier.explain(["gooda " * token_limit, "gooda " * 20_000])
    assert (complete.cut, truncated.cut, len(complete.words), len(truncated.words)) == (
        False,
        True,
        token_limit,
        token_limit,
    )
    assert "read only the start" in truncated._repr_html_()


@pytest.mark.parametrize(
    ("text", "offsets", "expected"),
    [
        ("Unread, don't", [(0, 2), (2, 6), (6, 7), (7, 11), (11, 12), (12, 13)], {"Unread": 2, ",": 1, "don't": 3}),
        ("この本はgood", [(0, 1), (0, 2), (2, 3), (3, 4), (4, 6), (6, 8)], {"この": 2, "本": 1, "は": 1, "good": 2}),
        ("cafe\u0301 كِتَاب", [(0, 0), (0, 4), (6, 8), (8, 11), (0, 0)], {"cafe\u0301": 1, "كِتَاب": 2}),
    ],
)
def test_tokens_merge_into_words(text, offsets, expected):
    words = compute_word_weights(text, offsets, [1.0] * len(offsets))
    assert {word.text: word.weight * max(expected.values()) for word in words} == pytest.approx(expected)


def test_excerpt_contains_highest_weight_word():
    text = " ".join(f"w{index:03}" for index in range(100))
    words = [Word(text[start : start + 4], start, start + 4, float(start == 300)) for start in range(0, 500, 5)]
    explanation = Explanation(text, "a", 1.0, words, "attention", False)
    assert "".join(segment for segment, _ in explanation.split_segments(1000)) == text
    assert "".join(segment for segment, _ in explanation.split_segments(20)).split() == [
        "…",
        "w058",
        "w059",
        "w060",
        "w061",
        "…",
    ]
