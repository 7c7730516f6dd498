"""Per-label gains of a model over a baseline (the MHAN paper's analysis by label frequency)."""

from collections import Counter
from collections.abc import Collection, Iterable

import pandas as pd
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from hf_dann.errors import InputError
from hf_dann.metrics import add_padding_column

type Labels = str | Iterable[str] | None


def to_label_set(labels: Labels) -> set[str]:
    """Convert the labels of one text, given as a string, an iterable or `None`, to a set."""
    if isinstance(labels, str):
        return {labels}
    return set() if labels is None else set(labels)


def count_labels(rows: Iterable[Labels]) -> pd.Series:
    """Count the texts that have each label."""
    counts: Counter[str] = Counter()
    for labels in rows:
        counts.update(to_label_set(labels))
    return pd.Series(counts, dtype="int64")


def compute_label_counts(gold: Collection[Labels], predicted: Collection[Labels]) -> pd.DataFrame:
    """Return `support`, `hits` (true positives), precision, recall and F1 per gold label, by descending support."""
    if len(gold) != len(predicted):
        raise InputError(f"There are {len(gold)} rows of labels but {len(predicted)} of predictions.")
    support = count_labels(gold).sort_index().sort_values(ascending=False, kind="stable")
    if support.empty:
        return pd.DataFrame(columns=["support", "hits", "precision", "recall", "f1"]).rename_axis("label")
    binarizer = MultiLabelBinarizer(classes=support.index)
    gold_labels = set(support.index)
    gold_matrix = add_padding_column(binarizer.fit_transform([to_label_set(row) for row in gold]))
    predicted_matrix = add_padding_column(binarizer.transform([to_label_set(row) & gold_labels for row in predicted]))
    precision, recall, f1, _ = precision_recall_fscore_support(
        gold_matrix, predicted_matrix, labels=range(len(support)), average=None, zero_division=0
    )
    true_positives = (recall * support).round().astype("int64")
    columns = {"support": support, "hits": true_positives, "precision": precision, "recall": recall, "f1": f1}
    return pd.DataFrame(columns).rename_axis("label")


def label_gains(
    gold: Collection[Labels],
    baseline: Collection[Labels],
    predicted: Collection[Labels],
    training: Iterable[Labels] | None = None,
) -> pd.DataFrame:
    """Compute the gain of `predicted` over `baseline` for each label in `gold`.

    Each argument has a label or a list of labels per text, as returned by `Classifier.predict`.

    Args:
        gold: The gold labels.
        baseline: The baseline's predictions.
        predicted: The model's predictions.
        training: The training labels, which determine `frequency`. Defaults to `gold`.

    Returns:
        A table indexed by label and sorted by descending `frequency`. Its other columns are `baseline_f1`, `f1`, their
        difference `gain`, the difference in true positives `extra_hits`, and its cumulative sum `cumulative_hits`.

    Raises:
        InputError: If `baseline` or `predicted` differs from `gold` in length.
    """
    baseline_scores, model_scores = compute_label_counts(gold, baseline), compute_label_counts(gold, predicted)
    frequency = (
        model_scores["support"]
        if training is None
        else count_labels(training).reindex(model_scores.index, fill_value=0)
    )
    gains = pd.DataFrame(
        {
            "frequency": frequency,
            "baseline_f1": baseline_scores["f1"],
            "f1": model_scores["f1"],
            "gain": model_scores["f1"] - baseline_scores["f1"],
            "extra_hits": model_scores["hits"] - baseline_scores["hits"],
        }
    ).sort_values("frequency", ascending=False, kind="stable")
    return gains.assign(cumulative_hits=gains["extra_hits"].cumsum())
