"""Data splits: deduplication, and no leakage of held-out texts into training."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dann
from hf_dann import AdaptationConfig, Classifier, load_table, new_dann
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.splits import split_examples
from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.data.examples import tokenize_tables

SOURCE, TARGET, TEST = toy.reviews("books", 300), toy.reviews("kitchen", 300), toy.reviews("kitchen", 400, seed=1)
MODEL, TOKENIZER = new_dann(toy.LABELS, vectors=toy.vectors())
FAST_OPTIONS = {"max_steps": 60, "verbose": False, "save_strategy": "no"}


def train(source, target=None, **options):
    return hf_dann.train(source, target, vectors=toy.vectors(), filter_maps=8, **FAST_OPTIONS | options)


def randomize_labels(table):
    return table.assign(label=np.random.default_rng(0).choice(toy.LABELS, len(table)))


def create_rows_strategy(labels):
    return st.lists(st.tuples(st.integers(0, 40), st.sampled_from(labels)), min_size=1, max_size=60)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    source=create_rows_strategy(toy.LABELS),
    target=create_rows_strategy([*toy.LABELS, None]),
    unlabeled_count=st.sampled_from([0, 50]),
)
def test_split_has_no_leakage_and_keeps_all_labels(source, target, unlabeled_count):
    pairs = [(SOURCE.text[index], label) for index, label in source + target]
    pairs += [(text, None) for text in TARGET.text[:unlabeled_count]]
    table = pd.DataFrame(pairs, columns=["text", "label"])
    examples = tokenize_tables([load_table(table)], TOKENIZER, MODEL.config)
    in_target = torch.arange(len(table)) >= len(source)
    split = split_examples(
        TrainingContext(MODEL, examples, AdaptationConfig(), 0), in_target, 0.3, 500, np.zeros(0, np.uint64), True
    )

    validation_texts, unlabeled_texts = (
        table.text[indices.tolist()] for indices in (split.validation, split.unlabeled_target)
    )
    assert validation_texts.is_unique and unlabeled_texts.is_unique
    assert not set(validation_texts) & {*table.text[split.training.tolist()], *unlabeled_texts}
    assert not set(unlabeled_texts) & set(table.text[split.target.tolist()])
    training_pairs = {pairs[index] for index in split.training.tolist()}
    assert training_pairs == {(text, label) for text, label in pairs if label and text not in set(validation_texts)}
    assert not (unlabeled_count and len(split.target_validation))
    assert not set(table.text[split.cross_validated.tolist()]) & set(table.text[split.source.tolist()])


def test_duplicated_source_has_same_validation_score():
    random_label_table = randomize_labels(SOURCE)
    once, twice = (
        train(source).run["verdict"]["source_validation"]
        for source in (random_label_table, [random_label_table, random_label_table])
    )
    assert twice == once
    assert twice["accuracy"] < 0.75


def test_mhan_validation_excludes_duplicates():
    random_label_table = randomize_labels(toy.reviews("books", 600))
    classifier = hf_dann.train_mhan(
        [random_label_table, random_label_table], vectors=toy.vectors(), hidden_size=8, layer="dense", **FAST_OPTIONS
    )
    assert classifier.run["verdict"]["validation_by_language"]["en"]["accuracy"] < 0.7


def test_target_duplicates_count_once():
    original = toy.unlabelled(pd.concat([TARGET, TARGET[:1].assign(text="worda wordb")]))
    duplicated = pd.concat([original, *[original[-1:]] * 150])
    np.testing.assert_allclose(
        *(train(SOURCE, target).predict_proba(TEST) for target in (original, duplicated)), atol=1e-5
    )


def test_small_target_is_not_adapted():
    small_target_model, source_only_model = train(SOURCE, toy.unlabelled(pd.concat([TARGET[:10]] * 20))), train(SOURCE)
    assert (small_target_model.run["verdict"]["outcome"], small_target_model.run["verdict"]["unlabelled_rows"]) == (
        "small-target",
        10,
    )
    np.testing.assert_allclose(small_target_model.predict_proba(TEST), source_only_model.predict_proba(TEST), atol=1e-5)


@pytest.mark.parametrize("hashes_known", [True, False])
@pytest.mark.parametrize("target", [None, toy.unlabelled(TARGET)], ids=["no target", "target"])
def test_base_model_rows_are_not_held_out(tmp_path, hashes_known, target):
    random_label_table = randomize_labels(SOURCE)
    base = train(random_label_table, output_dir=tmp_path)
    if not hashes_known:  # as for a model from the Hub
        (tmp_path / "training_hashes.npy").unlink()
    retrained = hf_dann.train(random_label_table, target, model=tmp_path, **FAST_OPTIONS)
    assert retrained.run["verdict"]["source_validation"] is None
    assert retrained.run["all_texts_hashed"] == hashes_known
    assert retrained.predict_proba(TEST).max(1).mean() < base.predict_proba(TEST).max(1).mean() + 0.02


def test_only_unseen_rows_are_held_out(tmp_path):
    first, second, third = (toy.reviews("books", 100, seed=seed) for seed in range(3))
    train(first).save_pretrained(tmp_path / "first")
    hf_dann.train(second, output_dir=tmp_path / "second", model=tmp_path / "first", **FAST_OPTIONS)
    base = Classifier.from_pretrained(tmp_path / "second")
    last = hf_dann.train([first, second, third], model=base, **FAST_OPTIONS)
    assert last.run["verdict"]["source_validation"]["rows"] == pytest.approx(10, abs=1)

    args = hf_dann.DannTrainingArguments(tmp_path / "last", max_steps=2, save_strategy="no", disable_tqdm=True)
    trainer = hf_dann.DannTrainer(base.model, args, train_dataset=[first, third], processing_class=base.tokenizer)
    trainer.train()
    validation = trainer.plan.hooks.split.source_validation
    assert len(validation) and validation.min() >= 100


def test_untrained_base_model_is_treated_as_new(tmp_path):
    torch.manual_seed(0)
    Classifier(*new_dann(toy.LABELS, vectors=toy.vectors(), filter_maps=8)).save_pretrained(tmp_path)
    classifier = hf_dann.train(SOURCE, toy.unlabelled(TARGET), model=tmp_path, **FAST_OPTIONS)
    assert classifier.run["verdict"]["seed"] == "source-only model"
    assert classifier.run["verdict"]["source_validation"]["rows"] == 30
    assert classifier.evaluate(TEST)["accuracy"] > 0.9


def test_mhan_without_hashes_holds_out_only_new_language(tmp_path):
    hf_dann.train_mhan(SOURCE, tmp_path, vectors=toy.vectors(), hidden_size=8, layer="dense", **FAST_OPTIONS)
    (tmp_path / "training_hashes.npy").unlink()
    french = TARGET.assign(language="fr").replace({"label": {"good": "bon", "bad": "mauvais"}})
    classifier = hf_dann.train_mhan([SOURCE, french], model=tmp_path, **FAST_OPTIONS)
    assert list(classifier.run["verdict"]["validation_by_language"]) == ["fr"]
    assert classifier.predict_proba(french).max(1).mean() > 0.8


def test_length_grouped_batches_cover_all_indices_with_low_padding():
    lengths = torch.randint(5, 100, (1024,), generator=torch.Generator().manual_seed(0))
    sampler = CyclicBatchSampler(torch.arange(1024), 32, 0, lengths=lengths)
    batches = torch.stack([sampler.get_batch(step) for step in range(32)])
    assert batches.flatten().sort().values.equal(torch.arange(1024))
    assert 32 * lengths[batches].amax(1).sum() < 1.1 * lengths.sum()
