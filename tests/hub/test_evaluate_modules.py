import evaluate
import numpy as np
import pytest
import toy
from datasets import Dataset

from hf_dann import Classifier, InputError
from hf_dann.analysis.evaluate_modules import Accuracy, MacroF1, MicroF1, Scores


@pytest.mark.parametrize(
    ("references", "predictions", "expected"),
    [
        (np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), [3 / 4, (4 / 5 + 2 / 3) / 2, 3 / 4, 3 / 4]),
        (["1", "1", "1", "01"], ["1", "1", "01", "01"], [3 / 4, (4 / 5 + 2 / 3) / 2, 3 / 4, 3 / 4]),
        (["a", "b"], [None, "b"], [1 / 2, 1 / 2, 2 / 3, 1 / 2]),
        ([0, 1], [None, 1], [1 / 2, 1 / 2, 2 / 3, 1 / 2]),
        ([[1, 0], [1, 1]], [[1, 0], [1, 0]], [1 / 2, 1 / 2, 4 / 5, 1 / 2]),
        (np.array([[1.0, 0], [1, 1]]), np.array([[2, 0], [2, 0]]) > 1, [1 / 2, 1 / 2, 4 / 5, 1 / 2]),
    ],
)
def test_scores_accept_all_label_formats(references, predictions, expected, hub):
    actual = Scores().compute(references=references, predictions=predictions)
    assert [actual[name] for name in ("accuracy", "macro_f1", "micro_f1", "majority")] == pytest.approx(expected)
    assert not hub.request_bodies


def test_combined_modules_accumulate_batches():
    combined = evaluate.combine([Accuracy(), MacroF1(), MicroF1()])
    combined.add_batch(references=[0, 0], predictions=[0, 0])
    combined.add_batch(references=[0, 1], predictions=[1, 1])
    assert combined.compute() == pytest.approx({"accuracy": 3 / 4, "macro_f1": 11 / 15, "micro_f1": 3 / 4})


def test_missing_reference_raises():
    with pytest.raises(InputError, match="labelled rows"):
        Scores().compute(references=["a", None], predictions=["a", "a"])


@pytest.mark.parametrize("kind", ["avg", "tfidf", "cnn", "han", "encoder"])
def test_evaluator_matches_classifier(trained, kind):
    classifier, table = Classifier.from_pretrained(trained(kind)), toy.reviews("kitchen", 30, seed=7)
    actual = evaluate.evaluator("text-classification").compute(
        classifier.model, Dataset.from_pandas(table), metric=Scores(), tokenizer=classifier.tokenizer
    )
    expected = classifier.evaluate(table)
    assert all(actual[name] == expected[name] for name in Scores.names)
