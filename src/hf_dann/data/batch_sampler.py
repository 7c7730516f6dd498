"""Seeded batch sampling with random access, so that a resumed run reproduces the same batches."""

import numpy as np
import torch
from torch import Tensor

SORT_WINDOW_BATCHES = 16  # length sorting is limited to this many batches, which keeps the batches random


class CyclicBatchSampler:
    """A sampler that cycles over `indices` and reshuffles them every epoch.

    Args:
        indices: The example indices to sample.
        batch_size: The batch size, capped at `len(indices)`.
        *seed: The entropy of the random number generator.
        lengths: The length of every example. If set, batches are bucketed by length, which reduces padding.
    """

    def __init__(self, indices: Tensor, batch_size: int, *seed: int, lengths: Tensor | None = None) -> None:
        self.indices, self.size, self.seed, self.lengths = indices, min(batch_size, len(indices)), seed, lengths
        self._epoch_cache: tuple[int, Tensor] = (-1, indices)

    def shuffle_epoch(self, epoch: int) -> Tensor:
        """Return the example indices of one epoch, with shape `(batch_count, size)`."""
        rng = np.random.default_rng([*self.seed, epoch])
        batch_count = len(self.indices) // self.size
        indices = self.indices[torch.from_numpy(rng.permutation(len(self.indices)))][: batch_count * self.size]
        if self.lengths is None:
            return indices.view(batch_count, self.size)
        blocks = [
            block[self.lengths[block].argsort(stable=True)] for block in indices.split(SORT_WINDOW_BATCHES * self.size)
        ]
        return torch.cat(blocks).view(batch_count, self.size)[torch.from_numpy(rng.permutation(batch_count))]

    def get_batch(self, batch_index: int) -> Tensor:
        """Return the example indices of the batch at `batch_index`, counted across epochs."""
        if not self.size:
            return self.indices
        epoch, position = divmod(batch_index, len(self.indices) // self.size)
        if self._epoch_cache[0] != epoch:
            self._epoch_cache = epoch, self.shuffle_epoch(epoch)
        return self._epoch_cache[1][position]
