"""The outputs of the two stages before the gradient steps. `pipeline/stage_cache.py` serializes them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from hf_dann.metrics import Scores

SOURCE_ONLY_KIND = "source-only model"


@dataclass(frozen=True)
class TeacherOutput:
    """A teacher's predictions for the target's rows and, for most teachers, a sample of the source's.

    Attributes:
        indices: The examples, in ascending order.
        logits: Their logits, with shape `(row_count, num_labels)`.
        kind: The teacher's name in the run's summary, such as `frozen encoder`.
        embeddings: Standardized embeddings for self-training to fit, if the teacher has useful ones.
        student_embeddings: The embeddings of the fine-tuned extractor, if the student starts from it.
        student_weights: The trainable weights of that student.
        unknown_language: Whether an encoder seems not to support the target's language.
        unknown_classes: The ids of the classes that the teacher was not trained on.
    """

    indices: Tensor
    logits: Tensor
    kind: str
    embeddings: Tensor | None = None
    student_embeddings: Tensor | None = None
    student_weights: dict[str, Tensor] = field(default_factory=dict)
    unknown_language: bool = False
    unknown_classes: list[int] = field(default_factory=list)

    @property
    def has_reliable_prior(self) -> bool:
        """Whether its class prior for the target is informative. That of a small network is mostly its bias."""
        return self.kind != SOURCE_ONLY_KIND

    def get_logits(self, indices: Tensor) -> Tensor:
        """Return the logits of some of its examples."""
        return self.logits[torch.searchsorted(self.indices, indices)]

    def intersect(self, indices: Tensor) -> Tensor:
        """Return those of `indices` that have logits."""
        return indices[torch.isin(indices, self.indices)]


@dataclass(frozen=True)
class PseudoLabels:
    """The student's targets and initial state. With a checkpoint, this is all that a resumed run needs.

    Attributes:
        indices: The unlabelled target examples, in ascending order. It is empty without self-training.
        probabilities: Their soft labels, with shape `(row_count, num_labels)`.
        teacher_decisions: The teacher's label of each.
        is_calibration: A mask of those that are held out of the gradient steps.
        calibration_ngram_logits: The n-gram logits of those, from a fit without them.
        student_weights: The student's initial weights, where they differ from a new model's.
        ngram_state: The state of the fitted n-gram branch.
        class_prior: The class prior that the model must match, if one is known.
        prior_source: Where it comes from: `given` or `target labels`.
        teacher_kind: `TeacherOutput.kind`.
        unknown_language: `TeacherOutput.unknown_language`.
        target_scores: The cross-validated scores on the labelled target rows.
        teacher_scores: The teacher's scores on those, or on the held-out target rows.
        has_selection_bias: Whether the labelled target rows seem not to be a random sample.
        discard_reason: Why the teacher's labels replaced the self-trained ones, if they did.
        confidence_limit: Upper bound on the trained model's mean confidence, if there is one.
    """

    indices: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    probabilities: Tensor = field(default_factory=lambda: torch.zeros(0))
    teacher_decisions: Tensor = field(default_factory=lambda: torch.zeros(0))
    is_calibration: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    calibration_ngram_logits: Tensor = field(default_factory=lambda: torch.zeros(0))
    student_weights: dict[str, Tensor] = field(default_factory=dict)
    ngram_state: dict[str, Tensor] = field(default_factory=dict)
    class_prior: Tensor | None = None
    prior_source: str | None = None
    teacher_kind: str | None = None
    unknown_language: bool = False
    target_scores: Scores | None = None
    teacher_scores: Scores | None = None
    has_selection_bias: bool = False
    discard_reason: str | None = None
    confidence_limit: float | None = None

    @property
    def training_indices(self) -> Tensor:
        """The pseudo-labelled examples that the student is trained on."""
        return self.indices[~self.is_calibration]
