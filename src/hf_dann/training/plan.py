"""What the pipeline gives a Trainer: the batches, the number of steps, and the hooks between steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import Trainer

from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.data.examples import Examples


class StepHooks(ABC):
    """The work that must happen inside the training loop, so that evaluation and checkpoints include it.

    Attributes:
        finalized_step: The step after which the model became final, once it has.
    """

    def __init__(self) -> None:
        self.finalized_step: int | None = None

    def after_update(self, trainer: Trainer, apply_average: Callable[[], None]) -> None:
        """Run after each optimizer step. By default this finalizes the model after the last one."""
        if trainer.state.global_step == trainer.args.max_steps:
            self.finalize(trainer, apply_average)

    @abstractmethod
    def finalize(self, trainer: Trainer, apply_average: Callable[[], None]) -> None:
        """Make the model final, also after an early stop. `apply_average` sets its weights to their average."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state that a checkpoint must hold."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027 (hooks may be stateless)
        """Restore the result of `state_dict`."""


@dataclass(frozen=True)
class StepPlan:
    """The gradient steps of one run.

    Attributes:
        examples: The tokenized examples.
        samplers: Each contributes one batch of example indices to a step.
        collate: Converts those indices to model inputs.
        epoch_steps: The number of optimizer steps in one pass over the labelled rows.
        max_steps: The number of optimizer steps.
        average_steps: The span of the moving average of the weights.
        hooks: The work between steps.
        checkpoint_files: Additional files of each checkpoint, as functions that write them, by file name.
        critic_samplers: The samplers of the critic's own batches.
        domain_ids: The critic's class of every example, or `None` without a critic.
    """

    examples: Examples
    samplers: Sequence[CyclicBatchSampler]
    collate: Callable[[list[int]], dict[str, Any]]
    epoch_steps: int
    max_steps: int
    average_steps: float
    hooks: StepHooks
    checkpoint_files: Mapping[str, Callable[[Path], object]]
    critic_samplers: Sequence[CyclicBatchSampler] = ()
    domain_ids: Tensor | None = None
