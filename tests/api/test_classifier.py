import copy
from concurrent.futures import ThreadPoolExecutor
from unicodedata import normalize

import numpy as np
import pytest
import torch
import toy
from datasets import Dataset
from sklearn.metrics import accuracy_score, f1_score
from transformers import pipeline

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.vectors import Vectors

TEXTS = [*toy.reviews("kitchen", 12, seed=5).text, "", "   ", "unheard-of ☃", "gooda", "goodb wordc . " * 600]


def test_prediction_is_invariant_to_batch_and_padding(any_model_directory):
    classifier = Classifier.from_pretrained(any_model_directory)
    languages = ["en", "de"] * 8 + ["en"]
    batched = classifier.predict_proba(TEXTS, languages)
    unbatched = np.stack([classifier.predict_proba(*pair) for pair in zip(TEXTS, languages, strict=True)])
    inputs = classifier.tokenizer(TEXTS, language=languages, padding=True, return_tensors="pt")
    padded = classifier.model.compute_probabilities(classifier.model(**inputs).logits).detach().numpy()
    assert np.isfinite(batched).all()
    np.testing.assert_allclose(unbatched, batched, atol=1e-5)
    np.testing.assert_allclose(padded, batched, atol=1e-5)


def test_empty_text_has_no_label(any_model_directory):
    classifier = Classifier.from_pretrained(any_model_directory)
    assert not any(classifier.predict(["", " \n", None], "en"))
    assert classifier.predict_proba([""], "en").max() <= 0.5
    assert classifier.predict([], "en") == []


@pytest.mark.parametrize("kind", ["avg", "cnn", "han", "mhan-dense"])
def test_weight_update_invalidates_cache(trained, kind):
    classifier = Classifier.from_pretrained(trained(kind))
    original_probabilities = classifier.predict_proba(TEXTS, "en")
    for parameter in classifier.model.base_model.parameters():
        parameter.data.mul_(1.5)
    uncached = Classifier(copy.deepcopy(classifier.model), classifier.tokenizer)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS, "en"), uncached.predict_proba(TEXTS, "en"), atol=1e-6)
    assert np.abs(classifier.predict_proba(TEXTS, "en") - original_probabilities).max() > 1e-4


def test_cache_eviction_is_thread_safe(trained, monkeypatch):
    classifier = Classifier.from_pretrained(trained("cnn"))
    texts = list(toy.reviews("kitchen", 200, seed=6).text)
    expected = classifier.predict_proba(texts)
    cache = classifier.model.dann.extractor.cache
    cache.clear()
    classifier.tokenizer.words.ids.clear()
    cache.max_bytes = 30 * 48 * 4
    monkeypatch.setattr("hf_dann.models.words.MAX_CACHED_WORDS", 30)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(np.stack(list(pool.map(classifier.predict_proba, texts))), expected, atol=1e-5)
    assert len(cache.table) <= 31
    assert len(classifier.tokenizer.words.ids) <= 30


def test_parallel_prediction_preserves_order(trained):
    classifier, texts = Classifier.from_pretrained(trained("han")), list(toy.reviews("kitchen", 300, seed=6).text) * 30
    expected = classifier.predict_proba(texts)
    torch.set_num_threads(2)
    try:
        np.testing.assert_allclose(classifier.predict_proba(texts), expected, atol=1e-5)
        with ThreadPoolExecutor(1) as new_pool:
            assert new_pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_evaluate_matches_sklearn_and_counts_overlap(trained):
    classifier = Classifier.from_pretrained(trained("avg"))
    table = toy.reviews("kitchen", 80, seed=7, good=0.7)
    table.loc[:4] = toy.reviews("books").loc[:4]
    table.loc[79, "label"] = None
    result, labeled_table = classifier.evaluate(table), table[:79]
    predicted = classifier.predict(labeled_table.text)
    assert result["accuracy"] == pytest.approx(accuracy_score(labeled_table.label, predicted))
    assert result["macro_f1"] == pytest.approx(f1_score(labeled_table.label, predicted, average="macro"))
    assert result["majority"] == pytest.approx((labeled_table.label == "good").mean())
    assert (result["rows"], result["overlap"], result["by_domain"]["books"]["rows"]) == (79, 5, 5)


@pytest.mark.parametrize(("language", "message"), [(None, "no language"), ("fr", "the language 'fr'")])
def test_language_error_lists_model_languages(trained, language, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}.*de, en"):
        Classifier.from_pretrained(trained("mhan-dense")).predict(["gooda"], language)


def test_row_language_overrides_default(trained):
    classifier = Classifier.from_pretrained(trained("mhan-dense"))
    table = {"text": ["bada badb kitchenbada booksbada"] * 2, "language": ["de", None]}
    assert classifier.predict(table, language="en") == ["schlecht", "bad"]


def test_ngram_contributions_sum_to_logits(trained):
    classifier = Classifier.from_pretrained(trained("mhan-dense"))
    texts, languages = classifier.parse_inputs(TEXTS, "de")
    tokens, ngram_branch = classifier.tokenizer.pack(texts.combine_chunks(), languages), classifier.model.ngrams
    directions = torch.randn(len(tokens), 3, generator=torch.Generator().manual_seed(0))
    sums = torch.zeros(len(tokens)).index_add(
        0, tokens.documents, ngram_branch.compute_contributions(tokens, directions)
    )
    torch.testing.assert_close(sums, (ngram_branch(tokens) * directions).sum(1), atol=1e-4, rtol=1e-4)


def test_file_name_is_rejected_as_text(trained, tmp_path):
    classifier, table = Classifier.from_pretrained(trained("avg")), toy.reviews("books", 9)
    table.to_parquet(path := tmp_path / "rows.parquet")
    assert classifier.predict(path) == classifier.predict(table)
    with pytest.raises(InputError, match="is a file's name"):
        classifier.predict(str(path))
    assert classifier.predict("gooda goodb see absent.csv") == "good"


def test_predict_accepts_dataset(trained):
    classifier, table = Classifier.from_pretrained(trained("avg")), toy.reviews("books", 9)
    assert classifier.predict(Dataset.from_pandas(table)) == classifier.predict(table)


def test_lone_surrogate_is_replaced(trained):
    classifier, truncated_text = Classifier.from_pretrained(trained("cnn")), "gooda \ud83d"
    np.testing.assert_allclose(
        classifier.predict_proba([truncated_text, None]), classifier.predict_proba(["gooda ?", ""])
    )
    classify = pipeline("text-classification", str(trained("cnn")))
    assert classify([truncated_text]) == classify(["gooda ?"])
    assert classifier.tokenizer([truncated_text]) == classifier.tokenizer(["gooda ?"])


def test_nfd_text_equals_nfc_text(tmp_path):
    words = ["がっかり", "café"]
    encoder = toy.write_encoder(tmp_path, Vectors(words, np.eye(2, toy.SIZE, dtype=np.float32)))
    for options in ({"encoder": encoder}, {"vectors": encoder}):
        Classifier(*hf_dann.new_dann(toy.LABELS, **options)).save_pretrained(tmp_path / "model")
        classifier, texts = Classifier.from_pretrained(tmp_path / "model"), [normalize("NFD", word) for word in words]
        assert classifier.tokenizer(texts) == classifier.tokenizer(words)
        np.testing.assert_array_equal(classifier.predict_proba(texts), classifier.predict_proba(words))


def test_regression_is_rejected():
    with pytest.raises(InputError, match="problem_type cannot be set"):
        hf_dann.train({"text": ["a", "b"], "label": [1.5, 4.5]}, vectors=toy.vectors(), problem_type="regression")
