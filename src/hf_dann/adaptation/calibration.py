"""Fitting the weights of the two branches, the bias, the temperature and the threshold to logits."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from hf_dann.models.modeling_base import combine_logits
from hf_dann.tasks import Task


def fit_map_calibration(
    task: Task,
    branch_logits: Tensor,
    compute_loss: Callable[[Tensor], Tensor],
    prior_weights: Tensor,
    prior_stds: tuple[float, float],
) -> tuple[Tensor, Tensor]:
    """Return the maximum a posteriori branch weights and bias.

    Args:
        task: The classification task.
        branch_logits: The neural and n-gram logits, with shape `(row_count, num_labels, 2)`.
        compute_loss: Maps calibrated logits to their mean loss.
        prior_weights: The prior mean of the branch weights. That of the bias is 0.
        prior_stds: The prior standard deviations of the weights' logarithms and of the bias.

    Returns:
        Tensors with the shapes `(2,)` and `(num_labels,)`.
    """
    log_prior, branch_logits = prior_weights.double().log(), branch_logits.double()
    observation_count = task.count_observations(branch_logits[..., 0])

    @torch.enable_grad()
    def compute_objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        log_factors, bias = parameters[:2], parameters[2:]
        loss = observation_count * compute_loss(combine_logits(branch_logits, (log_prior + log_factors).exp(), bias))
        loss = loss + (log_factors / prior_stds[0]).square().sum() / 2 + (bias / prior_stds[1]).square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    # The bounds keep the exponential finite during the line search. torch's L-BFGS has none.
    bounds = [(-8, 8)] * 2 + [(None, None)] * task.num_labels
    result = minimize(compute_objective, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    solution = torch.tensor(result.x)
    return (log_prior + solution[:2]).exp().float(), solution[2:].float()


def fit_inverse_temperature(task: Task, logits: Tensor, confidence: float, upper_bound: int = 1) -> float:
    """Return the largest factor up to `upper_bound` with which the mean confidence is at most `confidence`."""
    factors = torch.linspace(0.01, upper_bound, 100 * upper_bound).tolist()
    allowed = (factor for factor in factors if task.compute_mean_confidence(factor * logits) <= confidence)
    return max(allowed, default=factors[0])


def fit_threshold(logits: Tensor, labels: Tensor) -> float:
    """Return half the best micro-F1, which is the best threshold for calibrated probabilities (Lipton et al. 2014).

    It varies far less between samples than the threshold that scores best. `labels` may be probabilities.
    """
    ranked_labels = labels.clamp(min=0).float().flatten()[logits.flatten().argsort(descending=True)]
    if not ranked_labels.any():
        return 0.5
    f1 = 2 * ranked_labels.cumsum(0) / (torch.arange(1, len(ranked_labels) + 1) + ranked_labels.sum())
    return round(f1.max().item() / 2, 3)
