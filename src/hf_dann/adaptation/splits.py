"""The split of a source and a target into training, validation and unlabelled rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_dann.adaptation.context import TrainingContext
from hf_dann.data.label_tensors import is_labelled


@dataclass(frozen=True)
class DataSplit:
    """Indices of examples, each in ascending order. A row without text is in none of them.

    Attributes:
        is_target: A mask over all examples of those that come from the target.
        source: The labelled source rows that the model is fitted to.
        target: The labelled target rows that the model is fitted to.
        source_validation: Labelled source rows whose text nothing is fitted to.
        target_validation: The same of the target.
        cross_validated: Those of `target` on which self-training is scored, if no target row is held out.
        unlabeled_source: One row for each distinct source text without a label.
        unlabeled_target: The same of the target.
    """

    is_target: Tensor
    source: Tensor
    target: Tensor
    source_validation: Tensor
    target_validation: Tensor
    cross_validated: Tensor
    unlabeled_source: Tensor
    unlabeled_target: Tensor

    @property
    def training(self) -> Tensor:
        """The labelled rows of both sides that the model is fitted to."""
        return torch.cat([self.source, self.target])

    @property
    def validation(self) -> Tensor:
        """The held-out rows of both sides."""
        return torch.cat([self.source_validation, self.target_validation])


def split_examples(
    context: TrainingContext,
    is_target: Tensor,
    fraction: float,
    max_rows: int,
    seen_hashes: np.ndarray | None,
    allow_cross_validation: bool,
) -> DataSplit:
    """Split the examples so that duplicates count once, and no duplicate of a held-out text is trained on.

    Args:
        context: The run.
        is_target: A mask over all examples of those that come from the target.
        fraction: The fraction of the labelled source rows to hold out.
        max_rows: Upper bound on the held-out rows of each side.
        seen_hashes: Hashes of the texts that the model is already fitted to, or `None` if those are unknown.
        allow_cross_validation: Whether self-training may cross-validate a few target labels, so that none is held out.
    """
    examples, config = context.examples, context.config
    has_label, has_text = is_labelled(examples.labels), examples.tokens.lengths > context.model.config.special_tokens

    def select_distinct(mask: Tensor) -> Tensor:
        return examples.deduplicate((mask & has_text).nonzero()[:, 0], by_label=True)

    source, target = select_distinct(~is_target & has_label), select_distinct(is_target & has_label)
    # A text that is labelled on both sides is not held out, so each side keeps all of its classes.
    limits = max_rows, context.seed, seen_hashes
    source_validation = examples.sample_validation_indices(
        examples.exclude_duplicates_of(source, target), fraction, *limits
    )
    unlabeled_source, unlabeled_target = (select_distinct(side & ~has_label) for side in (~is_target, is_target))
    unlabeled_target = examples.exclude_duplicates_of(unlabeled_target, torch.cat([target, source_validation]))
    scorable = examples.exclude_duplicates_of(target, source)
    target_validation = cross_validated = target[:0]
    has_enough_unlabeled = len(unlabeled_target) >= config.min_unlabeled_rows
    if not (allow_cross_validation and has_enough_unlabeled and len(target) <= config.max_cross_validated_rows):
        target_validation = examples.sample_validation_indices(
            scorable, config.target_validation_factor * fraction, *limits
        )
    elif seen_hashes is not None:
        cross_validated = examples.exclude_hashes(scorable, seen_hashes)
    validation = torch.cat([source_validation, target_validation])
    return DataSplit(
        is_target,
        source=examples.exclude_duplicates_of(source, validation),
        target=examples.exclude_duplicates_of(target, validation),
        source_validation=source_validation,
        target_validation=target_validation,
        cross_validated=cross_validated,
        unlabeled_source=examples.exclude_duplicates_of(unlabeled_source, torch.cat([source, validation])),
        unlabeled_target=unlabeled_target,
    )
