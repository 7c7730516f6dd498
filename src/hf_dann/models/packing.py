"""Packed batches, which concatenate all documents without padding, and operations on ragged tensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return the start offset of each of the consecutive segments with these `lengths`."""
    return lengths.cumsum(0) - lengths


def concatenate_ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """Concatenate `range(start, start + length)` for every pair of `starts` and `lengths`."""
    if starts.shape == (1,):  # fast path for a single text
        start = int(starts)
        return torch.arange(start, start + int(lengths), device=starts.device)
    shifts = (starts - compute_offsets(lengths)).repeat_interleave(lengths)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device))


def find_unique(keys: Tensor, upper_bound: int) -> Tensor:
    """Return the sorted distinct values of `keys`, which must be in `range(upper_bound)`."""
    if keys.device.type != "cpu":
        return keys.unique()
    # NumPy's vectorized sort is several times faster than torch's, especially on 32-bit keys.
    sorted_keys = keys.numpy().astype(np.uint32 if upper_bound <= 2**32 else np.int64)
    sorted_keys.sort()
    is_first = np.ones(len(sorted_keys), dtype=bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_first[1:])
    return torch.from_numpy(np.compress(is_first, sorted_keys).astype(np.int64))


def factorize(keys: Tensor, upper_bound: int) -> tuple[Tensor, Tensor]:
    """Return the sorted distinct values of `keys`, and each key's index among them."""
    if torch.compiler.is_exporting():
        return keys.unique(return_inverse=True)
    values = find_unique(keys, upper_bound)
    indices = keys.new_empty(upper_bound)
    indices[values] = torch.arange(len(values), device=keys.device)
    return values, indices.index_select(0, keys)


def compute_weighted_sums(table: Tensor, indices: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return each segment's weighted sum of `table[indices]`, `(len(lengths), table.shape[1])`.

    An empty segment gives zeros.
    """
    weights = None if weights is None else weights.to(table.dtype)
    offsets = compute_offsets(lengths).to(indices.dtype)
    return functional.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights)


def compute_segment_softmax(scores: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """Apply a softmax to `scores` separately within each segment."""
    scores = scores.float()
    maxima = scores.new_zeros(segment_count).scatter_reduce(0, segment_ids, scores.detach(), "amax", include_self=False)
    weights = (scores - maxima.index_select(0, segment_ids)).exp()
    return weights / scores.new_zeros(segment_count).index_add(0, segment_ids, weights).index_select(0, segment_ids)


@dataclass(frozen=True)
class PackedBatch:
    """A batch of documents, concatenated without padding.

    Attributes:
        ids: Token ids, `(token_count,)`.
        lengths: Token count of each document, `(batch_size,)`.
        languages: Language index of each document, `(batch_size,)`.
        gates: Optional multipliers of the token vectors, `(token_count,)`. The gradient of a score with respect to a
            gate is that token's contribution.
    """

    ids: Tensor
    lengths: Tensor
    languages: Tensor
    gates: Tensor | None = None

    @classmethod
    def from_inputs(
        cls, input_ids: Tensor, attention_mask: Tensor | None, lengths: Tensor | None, language_ids: Tensor | None
    ) -> "PackedBatch":
        """Create a batch from padded `input_ids` with `attention_mask`, or from flat `input_ids` with `lengths`."""
        if lengths is None:
            mask = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
            input_ids, lengths = input_ids[mask], mask.sum(1)
        languages = torch.zeros_like(lengths) if language_ids is None else language_ids.reshape(-1)
        return cls(input_ids.long(), lengths, languages)

    def to_inputs(self) -> dict[str, Tensor]:
        """Return the keyword arguments for a model's `forward`."""
        return {"input_ids": self.ids, "lengths": self.lengths, "language_ids": self.languages}

    def __len__(self) -> int:
        return self.lengths.shape[0]

    @cached_property
    def starts(self) -> Tensor:
        """The offset of each document in `ids`."""
        return compute_offsets(self.lengths)

    @cached_property
    def documents(self) -> Tensor:
        """The document index of each token."""
        return torch.zeros_like(self.ids) if len(self) == 1 else torch.repeat_interleave(self.lengths)

    @cached_property
    def positions(self) -> Tensor:
        """The position of each token within its document."""
        return concatenate_ranges(torch.zeros_like(self.lengths), self.lengths)

    def to(self, device: torch.device) -> "PackedBatch":
        """Return the batch on `device`."""
        return PackedBatch(self.ids.to(device), self.lengths.to(device), self.languages.to(device))

    def select(self, document_indices: Tensor) -> "PackedBatch":
        """Return the documents at `document_indices`, in that order."""
        lengths = self.lengths[document_indices]
        token_indices = concatenate_ranges(self.starts[document_indices], lengths)
        gates = None if self.gates is None else self.gates[token_indices]
        return PackedBatch(
            self.ids.index_select(0, token_indices).long(), lengths, self.languages[document_indices], gates
        )

    def filter_tokens(self, mask: Tensor) -> "PackedBatch":
        """Return the batch with only the tokens where `mask` is true."""
        return PackedBatch(self.ids[mask], self.documents[mask].bincount(minlength=len(self)), self.languages)

    def truncate(self, max_length: int) -> "PackedBatch":
        """Truncate each document to `max_length` tokens."""
        if len(self.ids) <= max_length or self.lengths.max() <= max_length:
            return self
        lengths = self.lengths.clamp(max=max_length)
        return PackedBatch(self.ids.index_select(0, concatenate_ranges(self.starts, lengths)), lengths, self.languages)

    def broadcast_to_tokens(self, values: Tensor) -> Tensor:
        """Broadcast per-document `values` to the tokens."""
        return values.index_select(0, self.documents)

    def sum_embeddings(self, table: Tensor, indices: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return each document's weighted sum of `table[indices]`, `(batch_size, table.shape[1])`."""
        return compute_weighted_sums(table, indices, self.lengths, weights)

    def shift_ids(self, offset: int) -> Tensor:
        """Return `ids` shifted left by `offset`, which shortens it by `offset`."""
        return self.ids[offset:]

    def mask_incomplete_windows(self, values: Tensor, length: int) -> Tensor:
        """Zero `values` in place where a window of `length` tokens would cross the end of its document."""
        if length > 1 and len(self) > 1:
            incomplete_counts = self.lengths.clamp(max=length - 1)
            incomplete_starts = concatenate_ranges(self.starts + self.lengths - incomplete_counts, incomplete_counts)
            values[incomplete_starts[incomplete_starts < len(values)]] = 0
        return values
