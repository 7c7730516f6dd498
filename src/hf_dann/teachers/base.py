"""The interface of a teacher, and its inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.splits import DataSplit
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.models import DannForSequenceClassification


@dataclass(frozen=True)
class TeacherInputs:
    """The rows that a teacher reads, and its training budget.

    Attributes:
        context: The run, whose model is the student.
        split: The roles of all examples.
        source_indices: A sample of the labelled source rows, in ascending order.
        target_indices: The target rows that need logits, in ascending order.
        token_budget: The number of tokens that an encoder may be fine-tuned on.
        max_steps: Upper bound on the teacher's gradient steps.
        learning_rate: The student's learning rate.
    """

    context: TrainingContext[DannForSequenceClassification]
    split: DataSplit
    source_indices: Tensor
    target_indices: Tensor
    token_budget: int
    max_steps: int
    learning_rate: float

    @property
    def indices(self) -> Tensor:
        """The source rows and then the target rows, which is ascending order."""
        return torch.cat([self.source_indices, self.target_indices])

    @property
    def is_target(self) -> Tensor:
        """A mask of the target rows among `indices`."""
        return self.split.is_target[self.indices]

    @property
    def source_labels(self) -> Tensor:
        """The labels of `source_indices`."""
        return self.context.examples.labels[self.source_indices]

    def find_missing_classes(self) -> list[int]:
        """Return the ids of the classes that none of `source_indices` has."""
        return (self.context.task.compute_class_prior(self.source_labels) == 0).nonzero()[:, 0].tolist()


class Teacher(ABC):
    """A source of initial logits for the target.

    Attributes:
        initializes_student: Whether the student starts from its weights, so that it also runs without a target.
        requires_target: Whether a run that requests it without unlabelled target rows is refused.
    """

    initializes_student: ClassVar[bool] = False
    requires_target: ClassVar[bool] = True

    @abstractmethod
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        """Return logits for at least `inputs.target_indices`. Target labels must not be used."""

    def sample_indices(self, context: TrainingContext, indices: Tensor, max_rows: int, encoder_tokens: int) -> Tensor:
        """Return at most `max_rows` of `indices`, with at most `encoder_tokens` tokens if an encoder reads them."""
        if context.model.config.has_encoder_extractor:
            indices = context.examples.sample_indices(indices, max_rows, encoder_tokens, context.seed)
        return context.examples.sample_indices(indices, max_rows, context.config.max_ngram_tokens / 2, context.seed)
