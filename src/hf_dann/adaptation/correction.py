"""Correcting a classifier with a few labelled rows, by a logistic regression whose prior mean is that classifier."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.adaptation.optimization import minimize_lbfgs
from hf_dann.tasks import Task


@dataclass(frozen=True)
class LogitCorrector:
    """A classifier's output for some rows, which labels can correct.

    Attributes:
        task: The classification task.
        config: The hyperparameters.
        parts: Logits with shape `(row_count, num_labels, part_count)`, whose sum is the classifier's.
        embeddings: Standardized embeddings of the rows, if there are any.
        unknown_classes: The ids of the classes that the classifier was not trained on.
    """

    task: Task
    config: AdaptationConfig
    parts: Tensor
    embeddings: Tensor | None
    unknown_classes: list[int]

    def initialize_new_classes(self, is_new: Tensor) -> Tensor:
        """Return `parts` with a constant logit and a uniform prior for each new class.

        A new class is then predicted where no known class is probable.
        """
        if not is_new.any():
            return self.parts
        parts = (self.parts - self.task.compute_origin(self.parts[:, ~is_new])).masked_fill(is_new[:, None], 0.0)
        logits, class_prior = parts.sum(-1), torch.full((len(is_new),), 1 / len(is_new))
        known_prior = self.task.to_probabilities(logits[:, ~is_new]).mean(0)
        class_prior[~is_new] = self.task.extend_class_prior(known_prior, class_prior[is_new])
        parts[..., 0] += self.task.fit_prior_bias(logits, class_prior)
        return parts

    def correct_logits(self, positions: Tensor, labels: Tensor, has_selection_bias: bool = False) -> Tensor:
        """Fit a factor for each part, a bias for each class and weights on the embeddings, under Gaussian priors.

        The bias is how a few random labels set the class prior. Unlike a count of the labels, it also uses the
        classifier's predictions for the other rows.

        Args:
            positions: The positions of the labelled rows in `parts`.
            labels: Their labels.
            has_selection_bias: Whether those rows are not a random sample, so that they must not move the prior.

        Returns:
            The corrected logits of all rows, with shape `(row_count, num_labels)`.
        """
        if not len(positions):
            return self.parts.sum(-1)
        task, config, targets = self.task, self.config, self.task.to_indicators(labels)
        is_new = torch.isin(torch.arange(task.num_labels), torch.tensor(self.unknown_classes)) & targets.any(0)
        parts = self.initialize_new_classes(is_new)
        embeddings = torch.zeros(len(parts), 1) if self.embeddings is None else self.embeddings
        embeddings = embeddings - embeddings.mean(0)
        bias_prior_stds = torch.where(is_new, config.new_class_bias_prior_std, config.correction_bias_prior_std)
        sampling_bias: Tensor | float = 0.0
        if has_selection_bias:
            priors = task.compute_class_prior(labels), task.to_probabilities(parts.sum(-1)).mean(0)
            sampling_bias = task.compute_sampling_bias(len(labels) * priors[0], len(labels) * priors[1], len(labels))

        # Each parameter is in units of its prior standard deviation, so all have the same penalty.
        def compute_logits(selection: Tensor | slice, log_factors: Tensor, bias: Tensor, weight: Tensor) -> Tensor:
            scaled = parts[selection] @ (config.correction_scale_prior_std * log_factors).exp()
            return scaled + bias_prior_stds * bias + config.correction_weight_prior_std * embeddings[selection] @ weight

        def compute_loss(*parameters: Tensor) -> Tensor:
            loss = task.compute_soft_loss(compute_logits(positions, *parameters) + sampling_bias, targets)
            return task.count_observations(targets) * loss + sum(value.square().sum() for value in parameters) / 2

        shapes = [(parts.shape[2],), (task.num_labels,), (embeddings.shape[1], task.num_labels)]
        parameters = minimize_lbfgs(compute_loss, [torch.zeros(shape) for shape in shapes], max_steps=60)
        return task.center_logits(compute_logits(slice(None), *parameters))
