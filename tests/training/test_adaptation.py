import numpy as np
import pytest
import torch
import toy
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import hf_dann
from hf_dann import Classifier, InputError

SOURCE, TARGET, TEST = toy.reviews("books", 400), toy.reviews("kitchen", 400), toy.reviews("kitchen", 400, seed=1)


def train(source=SOURCE, target=None, **options):
    target = toy.unlabelled(TARGET) if target is None else target
    defaults = {"vectors": toy.vectors(), "max_steps": 60, "filter_maps": 8, "verbose": False, "save_strategy": "no"}
    return hf_dann.train(source, target, **defaults | options)


def compute_domain_probe_accuracy(classifier):
    """Return the cross-validated accuracy of a linear domain classifier on the features of unseen texts."""
    features = classifier.features([*toy.reviews("books", 400, seed=1).text, *TEST.text])
    features = (features - features.mean(0)) / (features.std() + 1e-9)
    return cross_val_score(LogisticRegression(alpha=50), features, np.repeat([0, 1], 400), cv=3).mean()


def compute_domain_gap(classifier):
    """Return the RMS difference of the domains' mean features, divided by the features' standard deviation."""
    source, target = classifier.features(SOURCE), classifier.features(TARGET)
    return np.sqrt(np.mean((source.mean(0) - target.mean(0)) ** 2)) / np.vstack([source, target]).std()


@pytest.mark.parametrize(("recipe", "extractor"), [("adapt", "cnn"), ("paper", "avg"), ("paper", "cnn")])
def test_default_lambda_reduces_domain_gap(recipe, extractor):
    options = {"recipe": recipe, "extractor": extractor, "max_steps": 100, "filter_maps": 100}
    default_classifier = train(**options)
    default_weight = default_classifier.run["settings"]["adversarial_weight"]
    # adversarial_weight=1e-9 keeps the batch composition, which 0 would change.
    baseline_gap, negated_gap = (
        compute_domain_gap(train(adversarial_weight=weight, **options)) for weight in (1e-9, -default_weight)
    )
    assert compute_domain_gap(default_classifier) < 0.9 * baseline_gap
    assert negated_gap > 1.3 * baseline_gap


def test_cross_entropy_critic_removes_domain_information():
    options = {"recipe": "paper", "extractor": "avg", "critic": "cross-entropy", "max_steps": 150, "hidden_size": 32}
    options |= {"learning_rate": 3e-3, "critic_learning_rate": 0.02}
    baseline_accuracy, adversarial_accuracy, negated_accuracy = (
        compute_domain_probe_accuracy(train(adversarial_weight=weight, **options)) for weight in (0, 1, -1)
    )
    assert baseline_accuracy > 0.95
    assert adversarial_accuracy < baseline_accuracy - 0.1
    assert negated_accuracy > baseline_accuracy - 0.02


def test_max_norm_bounds_head_weights():
    def compute_max_row_norm(max_norm):
        head = train(recipe="paper", adversarial_weight=0.0, max_norm=max_norm).model.classifier
        return head.weight.norm(dim=1).max().item()

    assert compute_max_row_norm(1000.0) > 0.6
    assert compute_max_row_norm(0.5) == pytest.approx(0.5, abs=0.01)


def test_adapt_learns_target_vocabulary():
    adapted, unadapted = train(), train(recipe="source-only")
    assert adapted.evaluate(TEST)["accuracy"] > max(0.95, unadapted.evaluate(TEST)["accuracy"] + 0.05)
    assert [model.run["verdict"]["outcome"] for model in (adapted, unadapted)] == ["adapted", "source-only"]
    assert {"label_loss", "pseudo_label_loss", "domain_loss"} <= set(adapted.run["history"][-2])
    assert unadapted.run["data"]["target"] == []


@pytest.mark.parametrize("label_count", [1, 400])
def test_training_accepts_any_target_label_count(label_count):
    target = TARGET.assign(label=[label if index < label_count else None for index, label in enumerate(TARGET.label)])
    assert train(target=target).evaluate(TEST)["accuracy"] > 0.9


def test_critic_has_one_output_per_group():
    source = SOURCE.assign(domain=["a", "b"] * 200)
    classifier = train(
        source, toy.unlabelled(TARGET).assign(domain="a", language=["en", "de"] * 200), recipe="paper", max_steps=5
    )
    assert classifier.model.critic.output.out_features == 4
    assert max(weight.abs().max() for weight in classifier.model.critic.parameters()) <= 0.01
    assert classifier.model.config.max_norm == 3


def test_multi_label_adaptation():
    classifier = train(toy.multi_label(SOURCE), max_steps=150)
    assert classifier.labels == ["good", "long"]
    predicted = ["good" in labels for labels in classifier.predict(TEST)]
    assert (predicted == (TEST.label == "good")).mean() > 0.9


def test_external_teacher_sets_pseudo_labels(tmp_path):
    """The teacher is trained on inverted labels, so it contradicts the source on the target-specific words."""
    inverted_target = TARGET.assign(text=TARGET.text.str.replace(r"\b(good|bad)\w", "", regex=True)).replace(
        {"label": {"good": "bad", "bad": "good"}}
    )
    train(inverted_target, recipe="source-only", output_dir=tmp_path)
    student = train(target=toy.unlabelled(inverted_target), teacher=tmp_path)
    assert student.run["verdict"]["seed"] == "teacher"
    assert student.evaluate(inverted_target)["accuracy"] > 0.9


def test_transformers_teacher_requires_matching_labels(tmp_path, base_encoder_directory):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    teacher = AutoModelForSequenceClassification.from_pretrained(base_encoder_directory, id2label={0: "GOOD", 1: "BAD"})
    teacher.classifier.bias.data = torch.tensor([9.0, 0.0])
    teacher.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(base_encoder_directory, model_max_length=64).save_pretrained(tmp_path)
    verdict = train(teacher=tmp_path).run["verdict"]
    assert verdict["predicted_shares"]["good"] > 0.95
    assert verdict["outcome"] == "one-answer"
    with pytest.raises(InputError, match="teacher's labels are 'GOOD', 'BAD'"):
        train(SOURCE.replace({"label": {"bad": "poor"}}), teacher=tmp_path)


def test_encoder_uses_separate_learning_rate(trained, base_encoder_directory):
    from transformers import AutoModel

    before = AutoModel.from_pretrained(base_encoder_directory).encoder.layer[0].output.dense.weight
    after = (
        Classifier.from_pretrained(trained("encoder")).model.dann.extractor.encoder.encoder.layer[0].output.dense.weight
    )
    # An Adam update is at most about the learning rate. The teacher takes 22 steps, and the trainer 30.
    assert 0 < (after - before).abs().max() < 22 * 1e-4 / 2 + 30 * 5e-5
