"""Joint t-SNE embedding of several feature sets (section 4.3 of the DANN paper)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.manifold import TSNE

from hf_dann.analysis.distances import to_point_matrix
from hf_dann.errors import InputError

PERPLEXITY = 30
ITERATIONS = 600


class Layout(NamedTuple):
    """The ascending indices of a feature set's sampled `rows`, and their `points` of shape `(sample_size, 2)`."""

    rows: np.ndarray
    points: np.ndarray


def sample_row_indices(row_count: int, max_count: int, seed: int = 0) -> np.ndarray:
    """Sample at most `max_count` indices below `row_count` without replacement, and sort them."""
    return np.sort(np.random.default_rng(seed).permutation(row_count)[:max_count])


def compute_tsne(features: np.ndarray, seed: int = 0) -> np.ndarray:
    """Embed `features` of shape `(row_count, dimension)` as points of shape `(row_count, 2)`."""
    if not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2), np.float32)
    return TSNE(
        perplexity=min(PERPLEXITY, (len(features) - 1) / 3),
        init="pca" if features.shape[1] > 1 else "random",
        max_iter=ITERATIONS,
        random_state=seed,
    ).fit_transform(features)


def joint_tsne(features: Mapping[str, ArrayLike], max_points: int | None = 3000, seed: int = 0) -> dict[str, Layout]:
    """Embed the features of several models with a single t-SNE fit.

    Args:
        features: A matrix of shape `(row_count, dimension)` for each model name. Matrices of lower dimension are
            zero-padded, which preserves their distances.
        max_points: The total sample size, divided equally among the matrices, or `None` for all rows. Matrices with
            equal `row_count` are sampled at the same indices.
        seed: The random seed of the sampling and of t-SNE.

    Returns:
        For each name, the sampled indices `rows` and their `points` of shape `(sample_size, 2)`.

    Raises:
        InputError: If `features` has no entry, or a matrix is empty or non-finite.
    """
    point_sets = [to_point_matrix(values) for values in features.values()]
    if not point_sets:
        raise InputError("Expected the features of at least one model, found none.")
    sample_size = max(map(len, point_sets)) if max_points is None else max(1, max_points // len(point_sets))
    sampled_indices = [sample_row_indices(len(points), sample_size, seed) for points in point_sets]
    dimension = max(points.shape[1] for points in point_sets)
    padded = [
        np.pad(points[indices], ((0, 0), (0, dimension - points.shape[1])))
        for points, indices in zip(point_sets, sampled_indices, strict=True)
    ]
    embeddings = np.split(
        compute_tsne(np.concatenate(padded), seed), np.cumsum([len(indices) for indices in sampled_indices])[:-1]
    )
    return dict(zip(features, map(Layout, sampled_indices, embeddings), strict=True))
