"""A bounded, CPU-only cache of per-token matrix products, valid while the weights are unchanged."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from .packing import find_unique

CACHE_BYTES = 256 * 2**20
FILL_CHUNK_ROWS = 512  # rows per `compute` call, so that temporary tensors fit in the CPU cache


def has_equal_values(current: Tensor, snapshot: Tensor) -> bool:
    """Return whether two tensors have equal dtypes and values.

    `torch.equal` is not vectorized on a CPU and would take a tenth of the prediction time for one text.
    """
    if current.dtype == snapshot.dtype == torch.float32:
        return np.array_equal(current.detach().numpy(), snapshot.numpy())
    return current.dtype == snapshot.dtype and torch.equal(current, snapshot)


@contextmanager
def enter_fill_mode(device: torch.device) -> Iterator[None]:
    """Enable inference mode and disable autocast. Lookups without a cache miss skip this overhead."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


class ProductCache:
    """A lazily filled table of `compute(keys)` rows, cleared when it is full or the weights change.

    The table is append-only, and clearing allocates a new one, so a view returned to one thread stays valid while
    another thread appends. Row 0 holds zeros.
    """

    def __init__(self, max_bytes: int = CACHE_BYTES) -> None:
        self.max_bytes = max_bytes
        self.lock = threading.Lock()
        self.table: Tensor | None = None
        self.row_of_key = torch.empty(0, dtype=torch.long, device="cpu")
        self.row_count = 0
        self.version_key: object = None
        self.weights: list[Tensor] = []

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.max_bytes,)

    def clear(self) -> None:
        """Discard all rows."""
        self.table = None
        self.version_key = None
        self.weights = []

    def is_current(self, weights: Sequence[Tensor], version_key: object) -> bool:
        """Return whether the rows were computed from `weights` and `version_key`."""
        # Values are compared because fused optimizers and `.data` change a tensor without changing its version.
        return version_key == self.version_key and all(map(has_equal_values, weights, self.weights))

    def lookup(
        self,
        keys: Tensor,
        key_count: int,
        compute: Callable[[Tensor], Tensor],
        weights: Sequence[Tensor],
        version_key: object,
    ) -> tuple[Tensor, Tensor]:
        """Return the table and each key's row index, computing any missing rows.

        Keys are in `range(key_count)`. A change of `weights` or `version_key` invalidates the table.
        """
        with self.lock:
            if self.table is None or not self.is_current(weights, version_key):
                self.weights, self.version_key = [weight.clone() for weight in weights], version_key
                with enter_fill_mode(keys.device):
                    self.allocate_table(compute(keys[:0]), key_count, 0)
            assert self.table is not None
            indices = self.row_of_key.index_select(0, keys)
            if indices.all():
                return self.table[: self.row_count], indices
            with enter_fill_mode(keys.device):
                missing_keys = find_unique(keys[indices == 0], key_count)
                if self.row_count + len(missing_keys) > len(self.table):
                    missing_keys = find_unique(keys, key_count)
                    self.allocate_table(self.table, key_count, len(missing_keys))
                for chunk in missing_keys.split(FILL_CHUNK_ROWS):
                    self.table[self.row_count : self.row_count + len(chunk)] = compute(chunk)
                    self.row_of_key[chunk] = torch.arange(
                        self.row_count, self.row_count + len(chunk), device=keys.device
                    )
                    self.row_count += len(chunk)
            return self.table[: self.row_count], self.row_of_key.index_select(0, keys)

    def allocate_table(self, template: Tensor, key_count: int, min_capacity: int) -> None:
        """Allocate an empty table of at least `min_capacity` rows, with the width and dtype of `template`."""
        capacity = max(min_capacity, min(key_count, self.max_bytes // (template.shape[1] * template.element_size())))
        shape = (1 + capacity, template.shape[1])
        # NumPy requests huge pages, which speeds up filling and random access for a large table.
        use_numpy = template.dtype == torch.float32
        self.table = torch.from_numpy(np.empty(shape, np.float32)) if use_numpy else template.new_empty(shape)
        self.table[0] = 0
        self.row_of_key = torch.zeros(key_count, dtype=torch.long, device=template.device)
        self.row_count = 1
