"""The solvers of the linear fits."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


@torch.enable_grad()
def minimize_lbfgs(compute_loss: Callable[..., Tensor], parameters: list[Tensor], max_steps: int) -> list[Tensor]:
    """Return the arguments that minimize `compute_loss`, by L-BFGS from the initial `parameters`."""
    parameters = [parameter.clone().requires_grad_() for parameter in parameters]
    optimizer = torch.optim.LBFGS(parameters, max_iter=max_steps, history_size=10, line_search_fn="strong_wolfe")

    def evaluate_loss() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(*parameters)
        loss.backward()
        return loss

    optimizer.step(evaluate_loss)
    return [parameter.detach() for parameter in parameters]


def solve_ridge(
    matrix: sparse.csr_array, targets: np.ndarray, weights: np.ndarray, penalty: float, step_count: int
) -> np.ndarray:
    """Minimize `weights * (matrix @ W - targets)**2 + penalty * W**2` by conjugate gradients, column by column."""
    transposed = matrix.T
    residual = transposed @ (weights * targets).astype(np.float32)
    solution, direction = np.zeros_like(residual), residual.copy()
    squared_norm = np.einsum("ij,ij->j", residual, residual)
    for _ in range(step_count):
        product = transposed @ (weights * (matrix @ direction)).astype(np.float32) + penalty * direction
        step_size = squared_norm / np.maximum(np.einsum("ij,ij->j", direction, product), 1e-20)
        solution += step_size * direction
        residual -= step_size * product
        previous_norm, squared_norm = squared_norm, np.einsum("ij,ij->j", residual, residual)
        direction = residual + squared_norm / np.maximum(previous_norm, 1e-20) * direction
    return solution
