"""Self-training in isolation, with a synthetic teacher and no trainer."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy

from hf_dann import AdaptationConfig, load_table, new_dann
from hf_dann.adaptation.clusters import cluster_examples, compute_balancing_weights
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.pseudo_labeler import PseudoLabeler, find_discard_reason
from hf_dann.adaptation.splits import split_examples
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.data.examples import tokenize_tables


def run_self_training(source, target, vectors, noise_std=1.0, **overrides):
    """Return the true, teacher and self-trained labels of the unlabeled target rows."""
    label_names = sorted(set(source.label))
    model, tokenizer = new_dann(label_names, vectors=vectors)
    examples = tokenize_tables([load_table(source), load_table(target[["text"]])], tokenizer, model.config)
    in_target = examples.table_ids == 1
    context = TrainingContext(model, examples, AdaptationConfig(**overrides), seed=0)
    split = split_examples(context, in_target, 0.1, 500, np.zeros(0, np.uint64), True)
    unlabeled_indices = split.unlabeled_target
    true_labels = torch.tensor(target.label.map(label_names.index).to_numpy())
    margin = (2 * true_labels - 1) + noise_std * torch.randn(
        len(true_labels), generator=torch.Generator().manual_seed(0)
    )
    logits = torch.stack([-margin, margin], 1).float()[unlabeled_indices - len(source)] / 2
    pseudo_labels = PseudoLabeler(context, split, unlabeled_indices, pass_count=6).fit(
        TeacherOutput(unlabeled_indices, logits, "teacher")
    )
    return true_labels[unlabeled_indices - len(source)], logits.argmax(1), pseudo_labels.probabilities.argmax(1)


@pytest.mark.parametrize("positive_fraction", [0.2, 0.5])
def test_self_training_corrects_noisy_teacher(positive_fraction):
    true_labels, teacher_labels, self_trained_labels = run_self_training(
        toy.reviews("books"), toy.reviews("kitchen", 500, good=positive_fraction), toy.vectors()
    )
    assert teacher_labels.eq(true_labels).float().mean() < 0.88
    assert self_trained_labels.eq(true_labels).float().mean() > 0.97


def test_clustering_prevents_language_confounding():
    """The languages have opposite majority classes and many language-specific words."""
    rng = np.random.default_rng(0)
    parts = [
        toy.foreign_texts(code, class_prior, 400) for code, class_prior in (("en", [0.7, 0.3]), ("de", [0.3, 0.7]))
    ]
    for part, code in zip(parts, ("en", "de"), strict=True):
        fillers = [" ".join(f"{code}fillerx{word}" for word in rng.integers(30, size=40)) for _ in part.text]
        part["text"] = part.text + " " + fillers
    source = toy.foreign_texts("en", [0.5, 0.5], 20, seed=3)

    def compute_minority_recall(**overrides):
        true_labels, _, self_trained_labels = run_self_training(
            source, pd.concat(parts), toy.two_languages(), noise_std=1.2, **overrides
        )
        minority = true_labels != (torch.arange(800) >= 400)
        return self_trained_labels.eq(true_labels)[minority].float().mean()

    clustered_recall = compute_minority_recall()
    assert clustered_recall > max(0.85, compute_minority_recall(max_clusters=1) + 0.15)


@pytest.mark.parametrize("codes", [["en", "en"], ["en", "de"]])
def test_clusters_are_merged_by_language(codes):
    table = pd.concat([toy.foreign_texts(code, [0.5, 0.5], 2500, seed) for seed, code in enumerate(codes)])
    vectors = toy.two_languages()
    vectors.matrix[[word.startswith("de") for word in vectors.words]] += 2
    model, tokenizer = new_dann(["a", "b"], vectors=vectors)
    examples, indices = tokenize_tables([load_table(table)], tokenizer, model.config), torch.arange(len(table))
    groups = cluster_examples(TrainingContext(model, examples, AdaptationConfig(), seed=0), indices)
    assert len(groups.cluster_ids.unique()) == 4
    assert groups.language_ids.ne(groups.language_ids[0]).tolist() == [False] * 2500 + [codes[1] == "de"] * 2500


def test_balancing_weights_equalize_class_priors():
    labels, languages = (
        torch.tensor([0] * 700 + [1] * 300 + [0] * 100 + [1] * 400),
        torch.tensor([0] * 1000 + [1] * 500),
    )
    weights = compute_balancing_weights(labels, languages, 2)
    class_priors = [np.average(labels[languages == code], weights=weights[languages == code]) for code in (0, 1)]
    assert class_priors == pytest.approx([7 / 15, 7 / 15], abs=0.003)


def create_scores(accuracy, row_count=100):
    return {"micro_f1": accuracy, "rows": row_count}


@pytest.mark.parametrize(
    ("self_trained_labels", "scores", "expected"),
    [
        ([0, 1] * 50, (None, None), None),
        ([0] * 98 + [0, 1], (None, None), "it gave 99.0% of the target one answer"),
        ([0, 0, 1, 1] * 25, (None, None), "kappa 0.00"),
        ([0, 0, 1, 1] * 25, (create_scores(0.9), create_scores(0.6)), None),
        ([0, 1] * 50, (create_scores(0.7), create_scores(0.8)), "from 80.0% to 70.0%"),
        ([0, 1] * 50, (create_scores(0.7, 10), create_scores(0.8, 10)), None),
    ],
)
def test_discard_reason(self_trained_labels, scores, expected):
    actual = find_discard_reason(
        AdaptationConfig(), torch.tensor(self_trained_labels), torch.tensor([0, 1] * 50), *scores
    )
    assert actual is None if expected is None else expected in actual
