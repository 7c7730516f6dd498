"""The target's class prior, which is imposed only by `target_shares` or by randomly sampled target labels."""

import pandas as pd
import pytest
import torch
import toy

import hf_dann
from hf_dann import InputError
from hf_dann.tasks import MultiLabelTask

SOURCE, TARGET = toy.reviews("books", 400), toy.unlabelled(toy.reviews("kitchen", 400))


def train(source, target, vectors, **options):
    return hf_dann.train(
        source, target, vectors=vectors, max_steps=150, filter_maps=16, verbose=False, save_strategy="no", **options
    )


@pytest.mark.parametrize("class_prior", [[0.5, 0.5], [0.15, 0.85], [0.85, 0.15], [0.7, 0.15, 0.15], [1 / 3] * 3])
def test_cross_lingual_target_keeps_class_prior(class_prior):
    source, target = (
        toy.foreign_texts("en", [1 / len(class_prior)] * len(class_prior)),
        toy.foreign_texts("de", class_prior),
    )
    classifier = train(source, toy.unlabelled(target), toy.two_languages())
    verdict = classifier.run["verdict"]
    assert verdict["outcome"] == "adapted"
    assert "assumed_shares" not in verdict
    assert list(verdict["predicted_shares"].values()) == pytest.approx(class_prior, abs=0.15)
    assert classifier.evaluate(toy.foreign_texts("de", class_prior, seed=1))["accuracy"] > 0.87


@pytest.mark.parametrize("positive_fraction", [0.15, 0.5, 0.85])
def test_cross_domain_target_keeps_class_prior(positive_fraction):
    classifier = train(SOURCE, toy.unlabelled(toy.reviews("kitchen", 600, good=positive_fraction)), toy.vectors())
    test = toy.reviews("kitchen", 600, seed=1, good=positive_fraction)
    assert classifier.predict(test).count("good") / len(test) == pytest.approx(positive_fraction, abs=0.08)
    assert classifier.evaluate(test)["accuracy"] > 0.9


@pytest.mark.parametrize(("labeled_prior", "is_random_sample"), [([0.5, 0.5], False), ([0.15, 0.85], True)])
def test_only_random_target_labels_set_class_prior(labeled_prior, is_random_sample):
    """Labeled samples often have equal class quotas, which do not reflect the class prior."""
    unlabeled = toy.foreign_texts("de", [0.15, 0.85]).assign(label=None)
    target = pd.concat([toy.foreign_texts("de", labeled_prior, 200, seed=2), unlabeled])
    verdict = train(toy.foreign_texts("en", [0.5, 0.5]), target, toy.two_languages()).run["verdict"]
    assert verdict.get("shares_from") == ("target labels" if is_random_sample else None)
    assert verdict["predicted_shares"]["b"] == pytest.approx(0.85, abs=0.06)


def test_multi_label_prior_bias_matches_frequencies():
    logits, class_prior = torch.randn(500, 3, generator=torch.Generator().manual_seed(0)), torch.tensor([0.1, 0.5, 0.7])
    actual = (logits + MultiLabelTask(3).fit_prior_bias(logits, class_prior)).sigmoid().mean(0)
    torch.testing.assert_close(actual, class_prior, atol=0.002, rtol=0)


def test_target_shares_sets_class_prior():
    classifier = train(SOURCE, TARGET, toy.vectors(), target_shares={"good": 0.7})
    assert classifier.run["verdict"]["assumed_shares"] == pytest.approx({"bad": 0.3, "good": 0.7}, abs=0.001)
    assert classifier.predict_proba(toy.reviews("kitchen", 400, seed=1))[:, 1].mean() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize(
    ("class_prior", "message"),
    [({"fine": 0.5}, "'fine'"), ({"good": 80}, "between 0 and 1"), ({"good": 0.2, "bad": 0.2}, "add up to 0.4")],
)
def test_invalid_target_shares_are_rejected(class_prior, message):
    with pytest.raises(InputError, match=message):
        train(SOURCE, TARGET, toy.vectors(), target_shares=class_prior)
