"""The interface of a classification task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from hf_dann.metrics import Scores, compute_metrics
from hf_dann.models.modeling_base import compute_label_loss, to_probabilities


@dataclass(frozen=True)
class Task(ABC):
    """Everything in training that depends on how many labels a text can have.

    Logits and probabilities have the shape `(row_count, num_labels)`, and a class prior or a bias `(num_labels,)`.
    Labels and decisions have the task's own encoding, in which -100 marks an unknown label.

    Attributes:
        has_exclusive_classes: Whether each text has exactly one class, so that rows can be counted by class.
    """

    has_exclusive_classes: ClassVar[bool]
    num_labels: int

    def to_probabilities(self, logits: Tensor) -> Tensor:
        """Convert logits to probabilities."""
        return to_probabilities(logits, not self.has_exclusive_classes)

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean cross-entropy over the known labels."""
        return compute_label_loss(logits, labels.long(), not self.has_exclusive_classes)

    def compute_scores(self, logits: Tensor, labels: Tensor) -> Scores | None:
        """Return the accuracy and F1 of the decisions, or `None` if there are no rows."""
        return compute_metrics(labels.numpy(), self.decide(logits).numpy()) if len(labels) else None

    def compute_class_prior(self, labels: Tensor) -> Tensor:
        """Return the fraction of the rows that has each label."""
        return self.to_indicators(labels).sum(0) / max(1, len(labels))

    def center_logits(self, logits: Tensor) -> Tensor:
        """Return logits with the same probabilities and an origin of 0."""
        return logits - self.compute_origin(logits)

    @abstractmethod
    def decide(self, logits: Tensor) -> Tensor:
        """Return the most probable labels."""

    @abstractmethod
    def to_indicators(self, labels: Tensor) -> Tensor:
        """Convert known labels to a float matrix of 0 and 1 with the shape of the logits."""

    @abstractmethod
    def to_logits(self, probabilities: Tensor, floor: float | None = None) -> Tensor:
        """Convert probabilities to logits, after clamping them to `floor` or to the task's default."""

    @abstractmethod
    def compute_soft_loss(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        """Return the mean cross-entropy against soft labels."""

    @abstractmethod
    def count_observations(self, logits: Tensor) -> int:
        """Return the number of terms that the loss averages."""

    @abstractmethod
    def compute_origin(self, scores: Tensor, neutral: float = 0.0) -> Tensor | float:
        """Return the score that favours no label, given the `neutral` score of a binary decision."""

    @abstractmethod
    def compute_mean_confidence(self, logits: Tensor) -> float:
        """Return the mean probability of the decisions."""

    @abstractmethod
    def compute_likelihoods(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the probability of each row's labels, with shape `(row_count,)`."""

    @abstractmethod
    def complete_class_prior(self, fractions: list[float | None]) -> Tensor:
        """Return the class prior with the given fractions, where `None` is a label that was left out.

        Raises:
            InputError: The fractions do not determine a class prior.
        """

    @abstractmethod
    def extend_class_prior(self, class_prior: Tensor, new_fractions: Tensor) -> Tensor:
        """Return the prior of the known classes once new classes take `new_fractions` of the rows."""

    @abstractmethod
    def fit_prior_bias(self, logits: Tensor, class_prior: Tensor) -> Tensor:
        """Return the bias with which the mean probabilities equal `class_prior`."""

    @abstractmethod
    def fit_ridge_bias(self, logits: Tensor, class_prior: Tensor) -> Tensor | float:
        """Return the bias that the centred logits of a ridge regression need to be read as probabilities."""

    @abstractmethod
    def discount_class_prior(self, logits: Tensor, labels: Tensor, strength: float) -> Tensor:
        """Remove the fraction `strength` of the log-prior of the training `labels` from a classifier's logits."""

    @abstractmethod
    def compute_sampling_bias(self, actual_counts: Tensor, expected_counts: Tensor, row_count: int) -> Tensor:
        """Return the bias that sampling by class adds to the logits (King and Zeng 2001), with add-one smoothing."""

    @abstractmethod
    def blend_probabilities(
        self, logits: Tensor, teacher_logits: Tensor, weight: float, inverse_temperatures: tuple[float, float]
    ) -> Tensor:
        """Return the probabilities whose mean is the class prior of a self-training pass.

        Args:
            logits: The logits of the pass.
            teacher_logits: The teacher's logits for the same rows.
            weight: How far from 0 to 1 `logits` may move the prior away from the teacher's.
            inverse_temperatures: Those of `logits` and of `teacher_logits`.
        """

    @abstractmethod
    def select_confident_labels(
        self, logits: Tensor, class_prior: Tensor, fraction: float, inverse_temperature: float
    ) -> Tensor:
        """Return labels that follow `class_prior` for the most confident `fraction` of each class, else -100."""
