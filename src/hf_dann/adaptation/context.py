"""The inputs that all stages of a run share."""

from dataclasses import dataclass

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.data.examples import Examples
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.tasks import Task, create_task


@dataclass(frozen=True)
class TrainingContext[Model: ClassificationModel]:
    """The model in training, its tokenized examples, the hyperparameters, and the RNG's seed."""

    model: Model
    examples: Examples
    config: AdaptationConfig
    seed: int
    verbose: bool = False

    @property
    def task(self) -> Task:
        """The model's task."""
        return create_task(self.model.config)
