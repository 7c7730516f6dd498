import numpy as np
import pytest
import toy
from transformers import TrainerCallback

import hf_dann
from hf_dann import InputError

DATA, TEST = toy.multilingual(), toy.multilingual(seed=1)


def train(data=DATA, **options):
    model_options = {} if "model" in options else {"vectors": toy.vectors(), "hidden_size": 16, "layer": "dense"}
    return hf_dann.train_mhan(
        data, **model_options | {"max_steps": 60, "learning_rate": 0.02, "verbose": False} | options
    )


@pytest.mark.parametrize(
    "options",
    [{"share": share} for share in ("none", "attention", "encoders", "both")]
    + [{"layer": "gru"}, {"architecture": "hnn"}, {"architecture": "nn"}],
    ids=str,
)
def test_network_learns_per_language_labels(options):
    classifier = train(ngrams=False, max_steps=120, patience=10, **options)
    assert all(metrics["micro_f1"] > 0.75 for metrics in classifier.evaluate(TEST)["by_language"].values())
    assert set(classifier.predict(list(TEST.text), "de")) == {"good", "schlecht"}


def test_multi_label_thresholds_are_per_language():
    classifier = train(toy.multi_label(toy.multilingual(600)))
    thresholds = classifier.model.config.thresholds
    assert len(thresholds) == 2
    assert all(0.3 < value < 0.5 for value in thresholds)
    assert classifier.evaluate(toy.multi_label(TEST))["micro_f1"] > 0.85


def test_every_batch_contains_all_languages():
    language_counts = []

    class BatchRecorder(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **kwargs):
            model.register_forward_pre_hook(
                lambda _, args, inputs: language_counts.append(inputs["language_ids"].bincount().tolist()),
                with_kwargs=True,
            )

    train(DATA[:200], callbacks=[BatchRecorder()], max_steps=6, patience=99)
    train(DATA[:130], callbacks=[BatchRecorder()], max_steps=6, patience=99)
    assert language_counts == [[16, 16]] * 6 + [[5, 16]] * 6


def test_early_stopping_on_validation_loss():
    random_label_table = DATA.assign(label=np.random.default_rng(0).choice(["a", "b"], len(DATA)))
    history = train(random_label_table, max_steps=400, rounds=20, patience=2).run["history"]
    losses = [entry["validation_loss"] for entry in history if "validation_loss" in entry]
    assert len(losses) == np.argmin(losses) + 3 < 20


@pytest.mark.parametrize("share", ["both", "attention"])
def test_new_language_preserves_existing_predictions(share):
    base = train(share=share)
    french = toy.reviews("kitchen", language="fr").replace({"label": {"bad": "mauvais", "good": "bon"}})
    extended = train(french, model=base)
    assert extended.model.config.languages == ["de", "en", "fr"]
    assert extended.evaluate(french)["accuracy"] > 0.9
    np.testing.assert_allclose(extended.predict_proba(TEST)[:, :3], base.predict_proba(TEST), atol=1e-6)


def test_sparse_ngram_lookup_matches_dense(monkeypatch):
    data = toy.reviews("books", 400).assign(language=[f"language{index}" for index in range(20)] * 20)
    classifier = train(data, max_steps=2, rounds=1)
    assert len(classifier.model.ngrams.get_lookups().rows) == 1 + classifier.model.config.ngram_features
    sparse_probabilities = classifier.predict_proba(data)
    assert classifier.evaluate(data)["accuracy"] > 0.9

    monkeypatch.setattr("hf_dann.models.ngrams.MAX_DENSE_HEADS", 20)
    classifier.model.ngrams.cached_lookups = None
    np.testing.assert_array_equal(classifier.predict_proba(data), sparse_probabilities)


def test_missing_language_error_names_row():
    with pytest.raises(InputError, match="row 3: no language"):
        train(DATA.assign(language=DATA.language.mask(DATA.index == 2)))
