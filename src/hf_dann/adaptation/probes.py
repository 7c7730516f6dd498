"""Linear classifiers on fixed embeddings."""

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.adaptation.embeddings import compute_moments
from hf_dann.adaptation.ngram_fit import encode_targets
from hf_dann.adaptation.optimization import minimize_lbfgs
from hf_dann.tasks import Task


def fit_logistic(task: Task, embeddings: Tensor, targets: Tensor, penalty: float) -> dict[str, Tensor]:
    """Fit a logistic regression to standardized embeddings.

    Args:
        task: The classification task.
        embeddings: The inputs, with shape `(row_count, embedding_size)`.
        targets: Indicators or probabilities, with shape `(row_count, num_labels)`.
        penalty: The L2 penalty, which is scikit-learn's `alpha`.

    Returns:
        The state of an `nn.Linear` that applies to the embeddings as they are given.
    """
    mean, scale = compute_moments(embeddings)
    inputs, observation_count = (embeddings - mean) / scale, task.count_observations(targets)

    def compute_loss(weight: Tensor, bias: Tensor) -> Tensor:
        loss = task.compute_soft_loss(functional.linear(inputs, weight, bias), targets)
        # The small penalty on the bias keeps that of a class without rows finite.
        return loss + (penalty * weight.square().sum() + 0.01 * bias.square().sum()) / (2 * observation_count)

    initial = [torch.zeros(task.num_labels, embeddings.shape[1]), torch.zeros(task.num_labels)]
    weight, bias = minimize_lbfgs(compute_loss, initial, max_steps=100)
    return {"weight": weight / scale, "bias": bias - (weight / scale) @ mean}


class EmbeddingRidge:
    """A weighted ridge regression on the embeddings of some examples, which can be refitted to new labels.

    Args:
        task: The classification task.
        config: The hyperparameters.
        indices: The examples, in ascending order.
        embeddings: Their standardized embeddings.
        is_target: Which of them come from the target. Those share an additional intercept.
    """

    def __init__(
        self, task: Task, config: AdaptationConfig, indices: Tensor, embeddings: Tensor, is_target: Tensor
    ) -> None:
        self.task, self.config, self.indices = task, config, indices
        intercept = torch.full((len(indices),), config.intercept_scale)
        self.design = torch.column_stack([embeddings, intercept, is_target.float()])

    def predict_logits(self, labels: Tensor, weights: Tensor, indices: Tensor) -> Tensor:
        """Return leave-one-out logits for `indices`, so that a pseudo-label cannot confirm itself.

        `labels` and the sample `weights` are those of all examples.
        """
        indicators, is_known = encode_targets(self.task, labels[self.indices])
        # All labels share one solution, so an unknown label of a multi-label row counts as probability 0.5.
        targets = torch.where(is_known, indicators, 0.5)
        weights = weights[self.indices] * is_known.any(1)
        weighted = self.design.T * weights
        regularizer = self.config.embedding_ridge_penalty * torch.eye(len(weighted))
        inverse = torch.linalg.inv(weighted @ self.design + regularizer)

        positions = torch.searchsorted(self.indices, indices)
        projected = self.design[positions] @ inverse
        leverage = ((projected * self.design[positions]).sum(1) * weights[positions])[:, None]
        predictions = (projected @ (weighted @ targets) - leverage * targets[positions]) / (1 - leverage)
        return self.config.ridge_logit_scale * (predictions - self.task.compute_origin(predictions, neutral=0.5))
