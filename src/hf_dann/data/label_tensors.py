"""Encoding of a table's labels as model input tensors."""

import torch
from datasets import Dataset
from torch import Tensor

from hf_dann.data import encode_labels, get_table_name, is_multi_label
from hf_dann.errors import InputError
from hf_dann.models.configuration import TextConfig
from hf_dann.models.modeling_base import IGNORE_INDEX


def is_labelled(labels: Tensor) -> Tensor:
    """Return a mask of shape `(row_count,)` of the rows that have a label or a label list, which may be empty."""
    return (labels != IGNORE_INDEX).reshape(len(labels), labels.shape[1:].numel()).any(1)


def encode_table_labels(table: Dataset, config: TextConfig, label_names: list[str] | None = None) -> Tensor:
    """Encode a loaded table's labels for the model's loss. `label_names` may extend `config.label_names`.

    Returns:
        Class ids of shape `(row_count,)`, or for a multi-label model an indicator matrix `(row_count, num_labels)`.
    """
    label_names = label_names or config.label_names
    labels = torch.from_numpy(encode_labels(table, label_names))
    if is_multi_label(table) == config.multi_label:
        return labels
    if is_labelled(labels).any():
        advice = "Pass --multi-label." if config.multi_label else "Provide one label per row."
        expected_labels = "a list of labels" if config.multi_label else "one label"
        raise InputError(
            f"{get_table_name(table)}: the model expects {expected_labels} per row, "
            f"but this table does not match. {advice}"
        )
    if config.multi_label:
        return torch.full((len(table), len(label_names)), IGNORE_INDEX, dtype=torch.int8)
    return torch.full((len(table),), IGNORE_INDEX)
