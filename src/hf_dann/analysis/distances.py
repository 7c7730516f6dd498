"""Euclidean distances between point sets (equations 7 to 9 of the DANN paper)."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import pairwise_distances_argmin

from hf_dann.errors import InputError

BLOCK_ROW_COUNT = 4096


def to_point_matrix(values: ArrayLike) -> np.ndarray:
    """Convert `values` to an array of shape `(point_count, dimension)`, rejecting empty or non-finite input."""
    points = np.asarray(values)
    if points.ndim != 2 or not points.size:
        raise InputError(f"Expected a matrix with at least one point, one per row, got shape {points.shape}.")
    if not np.isfinite(points).all():
        raise InputError("The points contain NaN or infinity.")
    return points


def compute_nearest_distances(points: ArrayLike, others: ArrayLike) -> np.ndarray:
    """Return the distance from each of `points` to its nearest neighbor in `others`, without a full distance matrix."""
    queries, candidates = to_point_matrix(points), to_point_matrix(others).astype(np.float64)
    if queries.shape[1] != candidates.shape[1]:
        raise InputError(
            f"The first point set has {queries.shape[1]} dimensions, but the second has {candidates.shape[1]}."
        )
    # The search computes |x|^2 - 2xy + |y|^2, which loses precision far from the origin and between close points.
    # The points are therefore centered, and the distance to each nearest neighbor is recomputed directly.
    centroid = candidates.mean(0)
    candidates -= centroid
    blocks = (queries[start : start + BLOCK_ROW_COUNT] - centroid for start in range(0, len(queries), BLOCK_ROW_COUNT))
    return np.concatenate(
        [np.linalg.norm(block - candidates[pairwise_distances_argmin(block, candidates)], axis=1) for block in blocks]
    )


def separation(features: ArrayLike, groups: ArrayLike) -> float:
    """Compute the separation of groups (equation 7).

    For each pair of groups, in the sorted order of their names, this takes the mean distance from a point of the
    second group to its nearest neighbor in the first. The paper sums over the second group but divides by the size of
    the first; this function uses the true mean.

    Args:
        features: Points of shape `(point_count, dimension)`.
        groups: The domain or class of each point, with shape `(point_count,)`.

    Returns:
        The sum of the mean distances over all pairs of groups.

    Raises:
        InputError: If `features` is empty or non-finite, a shape is wrong, or there are fewer than two groups.
    """
    points, group_names = to_point_matrix(features), np.asarray(groups)
    if group_names.shape != (len(points),):
        raise InputError(f"Expected a group for each of {len(points)} points, got shape {group_names.shape}.")
    group_points = [points[group_names == name] for name in np.unique(group_names)]
    if len(group_points) < 2:
        raise InputError("groups must contain at least two groups, got one.")
    return float(
        sum(compute_nearest_distances(second, first).mean() for first, second in combinations(group_points, 2))
    )


def directed_hausdorff(points: ArrayLike, others: ArrayLike) -> float:
    """Compute the directed Hausdorff distance (equation 8).

    Args:
        points: Query points of shape `(point_count, dimension)`.
        others: Reference points of shape `(other_count, dimension)`.

    Returns:
        The maximum distance from one of `points` to its nearest neighbor in `others`.

    Raises:
        InputError: If a point set is empty, non-finite or not a matrix, or if the sets differ in `dimension`.
    """
    return float(compute_nearest_distances(points, others).max())


def hausdorff(first: ArrayLike, second: ArrayLike) -> float:
    """Compute the symmetric Hausdorff distance (equation 9).

    Args:
        first: Points of shape `(first_count, dimension)`.
        second: Points of shape `(second_count, dimension)`.

    Returns:
        The maximum of the two directed distances.

    Raises:
        InputError: If a point set is empty, non-finite or not a matrix, or if the sets differ in `dimension`.
    """
    return max(directed_hausdorff(first, second), directed_hausdorff(second, first))
