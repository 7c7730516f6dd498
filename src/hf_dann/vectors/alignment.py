"""Cross-lingual vector alignment: orthogonal Procrustes, refined with CSLS neighbors (Conneau et al. 2017)."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from hf_dann.errors import InputError

FREQUENT_WORD_COUNT = 8000  # words per language in the nearest-neighbor search
REFINEMENT_ROUNDS = 5
MIN_ANCHOR_PAIRS = 20
MIN_PRECISION = 0.1
ALIGNED_MARGIN = 0.12


@dataclass
class Alignment:
    """An alignment result. `precision` is the fraction of held-out anchor words with their translation in the top k."""

    rotation: Tensor
    method: str
    anchor_count: int = 0
    precision: float | None = None


def read_dictionary(path: Path) -> list[tuple[str, str]]:
    """Read a MUSE-format dictionary: a source word and a target word per line, separated by a tab or spaces."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"The dictionary {path} cannot be read as UTF-8 text: {error}.") from error
    pairs = []
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            words = line.strip().lower().split("\t" if "\t" in line.strip() else None)
            if len(words) != 2:
                raise InputError(
                    f"{path}, line {line_number}: expected a source word and a target word, found {line!r:.80}."
                )
            pairs.append((words[0].strip(), words[1].strip()))
    return pairs


def solve_procrustes(moving: Tensor, fixed: Tensor) -> Tensor:
    """Return the orthogonal matrix R that minimizes the Frobenius norm of `moving @ R - fixed`."""
    left, _, right = torch.linalg.svd(moving.T @ fixed)
    return left @ right


def compute_csls(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return CSLS scores of shape `(query_count, candidate_count)`: cosine similarities with a hubness penalty."""
    similarity = candidates @ queries.T
    hubness = similarity.topk(min(10, len(queries))).values.mean(1, keepdim=True)
    return similarity.sub_(hubness / 2).T


def find_mutual_neighbors(moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices into `moving` and into `fixed` of the mutual nearest neighbors."""
    forward, backward = compute_csls(moving, fixed).argmax(1), compute_csls(fixed, moving).argmax(1)
    mutual_indices = (backward[forward] == torch.arange(len(moving))).nonzero()[:, 0]
    return mutual_indices, forward[mutual_indices]


def is_aligned(moving: Tensor, fixed: Tensor) -> bool:
    """Return whether the cross-lingual nearest-neighbor similarity exceeds chance by `ALIGNED_MARGIN`."""
    shuffled = moving[:, torch.randperm(moving.shape[1], generator=torch.Generator().manual_seed(0))]
    similarity, chance_similarity = ((queries[:2000] @ fixed.T).amax(1).mean() for queries in (moving, shuffled))
    return bool(similarity - chance_similarity > ALIGNED_MARGIN)


def align_vectors(moving: Tensor, fixed: Tensor, anchor_pairs: Tensor) -> Alignment:
    """Find the rotation of `moving` onto `fixed`.

    Args:
        moving: Unit vectors of shape `(moving_count, dimension)`, by descending word frequency.
        fixed: Unit vectors of shape `(fixed_count, dimension)`, by descending word frequency.
        anchor_pairs: Shape `(pair_count, 2)`. Each row is an index into `moving` and an index into `fixed`.
    """
    identity = torch.eye(moving.shape[1])
    if is_aligned(moving[:FREQUENT_WORD_COUNT], fixed[:FREQUENT_WORD_COUNT]):
        return Alignment(identity, "already aligned")
    if len(anchor_pairs) < MIN_ANCHOR_PAIRS:
        return Alignment(identity, "failed", len(anchor_pairs))
    is_held_out = torch.arange(len(anchor_pairs)) % max(5, len(anchor_pairs) // 500) == 0
    rotation = solve_procrustes(moving[anchor_pairs[~is_held_out, 0]], fixed[anchor_pairs[~is_held_out, 1]])
    for _ in range(REFINEMENT_ROUNDS):
        moving_indices, fixed_indices = find_mutual_neighbors(
            moving[:FREQUENT_WORD_COUNT] @ rotation, fixed[:FREQUENT_WORD_COUNT]
        )
        rotation = solve_procrustes(moving[moving_indices], fixed[fixed_indices])
    queries = moving[anchor_pairs[is_held_out, 0]] @ rotation
    outranks_translation = (queries @ fixed[:FREQUENT_WORD_COUNT].T) > (
        queries * fixed[anchor_pairs[is_held_out, 1]]
    ).sum(1, keepdim=True) + 1e-5
    precision = (
        (outranks_translation.sum(1) < max(1, min(len(fixed), FREQUENT_WORD_COUNT) // 800)).float().mean().item()
    )
    return Alignment(rotation, "procrustes" if precision >= MIN_PRECISION else "failed", len(anchor_pairs), precision)
