"""Padded batches for exported graphs, with the same interface as `PackedBatch`.

An exported graph cannot contain data-dependent loops, and its runtime lacks efficient operations on ragged tensors.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class PaddedBatch:
    """Right-padded token ids, `(batch_size, length)`. `mask` is false at padding."""

    ids: Tensor
    mask: Tensor
    languages: Tensor
    gates: None = None

    @cached_property
    def lengths(self) -> Tensor:
        """The token count of each document, excluding padding."""
        return self.mask.sum(1)

    def truncate(self, max_length: int) -> "PaddedBatch":
        """Truncate each document to `max_length` tokens."""
        # torch 2.11 traces a slice as if its width equaled the full width, so `index_select` is used.
        columns = torch.arange(torch.sym_min(self.ids.shape[1], max_length), device=self.ids.device)
        return PaddedBatch(self.ids.index_select(1, columns), self.mask.index_select(1, columns), self.languages)

    def broadcast_to_tokens(self, values: Tensor) -> Tensor:
        """Broadcast per-document `values` to the tokens."""
        return values[:, None]

    def sum_embeddings(self, table: Tensor, indices: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return each document's weighted sum of `table[indices]`, `(batch_size, table.shape[1])`."""
        weights = self.mask.to(table.dtype) if weights is None else weights * self.mask
        return sum_weighted_rows(table, indices, weights)

    def shift_ids(self, offset: int) -> Tensor:
        """Return `ids` shifted left by `offset`, padded with zeros."""
        return shift_left(self.ids, offset)

    def mask_incomplete_windows(self, values: Tensor, length: int) -> Tensor:
        """Return `values` with 0 where a window of `length` tokens would cross the end of its document."""
        return values * shift_left(self.mask, length - 1)

    def pool(self, products: Tensor, indices: Tensor, widths: list[int]) -> Tensor:
        """Return the maximum responses, `(batch_size, feature_count)`, as `convolution.max_pool_windows` does."""
        slices = iter(products.chunk(sum(widths), 1))
        indices = indices * self.mask
        shifted_indices = [shift_left(indices, offset) for offset in range(max(widths))]
        # A window that starts in the padding is replaced by the first window, which leaves the maximum unchanged.
        windows = [torch.where(self.mask, shifted, shifted[:, :1]) for shifted in shifted_indices]
        maxima = []
        for width in widths:
            first, *others = (functional.embedding(windows[offset], next(slices)) for offset in range(width))
            maxima.append(sum(others, first).amax(1))
        return torch.cat(maxima, 1)


def shift_left(values: Tensor, offset: int) -> Tensor:
    """Shift each row of `values` left by `offset`, padding with zeros."""
    return functional.pad(values, (0, offset))[:, offset:] if offset else values


def sum_weighted_rows(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum of `table[indices]` for each row of `indices`, `(batch_size, table.shape[1])`."""
    return (weights[:, None] @ functional.embedding(indices, table)).squeeze(1)


def mask_duplicates(indices: Tensor) -> Tensor:
    """Sort each row of `indices`, and replace duplicate values with 0."""
    sorted_indices = indices.sort(1).values
    return sorted_indices * (sorted_indices != shift_left(sorted_indices, 1))
