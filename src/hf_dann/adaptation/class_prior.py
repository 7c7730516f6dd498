"""Constraints on the target's class prior."""

from dataclasses import dataclass

from torch import Tensor

from hf_dann.data.columns import format_list
from hf_dann.errors import InputError
from hf_dann.models.configuration import TextConfig
from hf_dann.tasks import Task, create_task


@dataclass(frozen=True)
class PriorConstraint:
    """A class prior, and the `weight` from 0 to 1 with which it overrides the predicted one."""

    task: Task
    class_prior: Tensor
    weight: float = 1.0

    def fit_bias(self, logits: Tensor) -> Tensor:
        """Return the bias that moves the mean probabilities of `logits` toward the class prior."""
        predicted_prior = self.task.to_probabilities(logits).mean(0)
        return self.task.fit_prior_bias(logits, predicted_prior.lerp(self.class_prior, self.weight))

    def apply(self, logits: Tensor) -> Tensor:
        """Return the logits with that bias added."""
        return logits + self.fit_bias(logits)


def parse_class_prior(fractions: dict[str, float] | None, config: TextConfig) -> PriorConstraint | None:
    """Convert the option `target_shares`, if it is given. Labels that it leaves out divide the remainder.

    Raises:
        InputError: It names an unknown label, or its values are not a class prior.
    """
    if not fractions:
        return None
    task, names = create_task(config), config.label_names
    if unknown := [name for name in fractions if name not in names]:
        raise InputError(f"target_shares names {format_list(unknown)}, but the labels are {format_list(names)}.")
    if not all(0 <= fraction <= 1 for fraction in fractions.values()):
        raise InputError(f"target_shares must be between 0 and 1, such as 0.8 for 80%, got {fractions}.")
    return PriorConstraint(task, task.complete_class_prior([fractions.get(name) for name in names]))
