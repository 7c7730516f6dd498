"""Metrics as modules of the `evaluate` library. Unlike `evaluate.load`, they need no network access."""

from collections.abc import Mapping, Sequence
from typing import Any, override

import evaluate
import numpy as np
from datasets import Features, List, Value

from hf_dann.errors import InputError
from hf_dann.metrics import compute_metrics

INPUTS_DESCRIPTION = """
Args:
    predictions, references: Label names, class ids, or for multi-label rows of 0 and 1. A prediction of `None` or -1
        is an abstention and counts as an error.
"""


def to_label_ids(references: Sequence[Any], predictions: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Convert `references` and `predictions` to arrays of label ids, with -1 for a missing prediction."""
    if any(label in (None, "") for label in references):
        raise InputError("A reference is empty. Score only the labelled rows.")
    names = sorted({label for label in (*references, *predictions) if isinstance(label, str)})
    label_to_id: dict[str | None, int] = {**{name: index for index, name in enumerate(names)}, None: -1, "": -1}

    def encode_labels(labels: Sequence[Any]) -> np.ndarray:
        return np.array([label if isinstance(label, int | list) else label_to_id[label] for label in labels])

    return encode_labels(references), encode_labels(predictions)


class Scores(evaluate.Metric):
    """Accuracy, macro-F1, micro-F1 and the majority baseline, as computed by `Classifier.evaluate`."""

    names: tuple[str, ...] = ("accuracy", "macro_f1", "micro_f1", "majority")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"keep_in_memory": kwargs.get("num_process", 1) == 1, **kwargs})

    @override
    def _info(self) -> evaluate.MetricInfo:
        # The string type is listed first, because int64 would also accept a label name such as "1".
        feature_types = (Value("string"), Value("int64"), List(Value("int8")))
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=INPUTS_DESCRIPTION,
            features=[
                Features({"predictions": feature_type, "references": feature_type}) for feature_type in feature_types
            ],
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Add a batch of rows to score.

        Args:
            predictions: The predicted labels. `None`, which `Classifier.predict` returns for an empty text and
                `evaluate` rejects, is converted to an empty label name.
            references: The gold labels.
            **kwargs: Passed to `evaluate.Metric.add_batch`.
        """
        if isinstance(predictions, list) and any(isinstance(label, str) for label in references):
            predictions = ["" if label is None else label for label in predictions]
        super().add_batch(predictions=predictions, references=references, **kwargs)

    @override
    def _compute(self, predictions: Sequence[Any], references: Sequence[Any]) -> dict[str, float]:
        scores: Mapping[str, Any] = compute_metrics(*to_label_ids(references, predictions))
        return {name: scores[name] for name in self.names}


class Accuracy(Scores):
    """The fraction of texts whose predicted label, or entire label set, is correct."""

    names = ("accuracy",)


class MacroF1(Scores):
    """The mean F1 of the labels that occur in the references or predictions."""

    names = ("macro_f1",)


class MicroF1(Scores):
    """F1 over the pooled counts of all labels."""

    names = ("micro_f1",)
