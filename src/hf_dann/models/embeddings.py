"""Frozen token vectors, stored as int8 with per-row scales, and per-language projections."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import initialization

from .cache import ProductCache
from .configuration import TextConfig
from .packing import PackedBatch, factorize
from .padding import PaddedBatch

BLOCK_ROWS = 4096  # a table can be gigabytes, so it is transformed in blocks


def quantize(blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Quantize blocks of rows to an int8 table, `(row_count, vector_size)`, and its scales, `(row_count,)`."""
    tables, scales = [], []
    for block in blocks:
        scale = block.abs().amax(1) / 127
        tables.append((block / scale.clamp(min=1e-12)[:, None]).round_().to(torch.int8))
        scales.append(scale)
    return torch.cat(tables), torch.cat(scales)


class Int8Embedding(nn.Module):
    """A frozen int8 replacement for an encoder's `nn.Embedding`, which holds most of a multilingual one's weights."""

    table: Tensor
    scale: Tensor

    def __init__(self, row_count: int, vector_size: int) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(row_count, vector_size, dtype=torch.int8))
        self.register_buffer("scale", torch.zeros(row_count))

    def forward(self, ids: Tensor) -> Tensor:
        """Return the dequantized embeddings, `(*ids.shape, vector_size)`."""
        return self.table[ids].to(self.scale.dtype) * self.scale[ids].unsqueeze(-1)


class TokenVectors(nn.Module):
    """A token embedding table. With per-language vectors or projections, it is keyed by (language, id) pairs."""

    table: Tensor
    scale: Tensor
    rows: Tensor | None

    def __init__(self, config: TextConfig, projection: bool = False) -> None:
        super().__init__()
        vector_size, has_row_map = config.vector_size, config.vector_rows is not None
        self.vocab_size = config.vocab_size
        self.languages = max(1, len(config.languages)) if projection or has_row_map else 1
        self.register_buffer(
            "table", torch.empty(config.vector_rows or config.vocab_size, vector_size, dtype=torch.int8)
        )
        self.register_buffer("scale", torch.empty(len(self.table)))
        row_map = torch.empty(self.languages * config.vocab_size, dtype=torch.int32) if has_row_map else None
        self.register_buffer("rows", row_map)
        self.projection = nn.Parameter(torch.empty(self.languages, vector_size, vector_size)) if projection else None

    def reset_parameters(self) -> None:
        """Initialize random placeholder vectors and identity projections."""
        if not getattr(self.table, "_is_hf_initialized", False):
            self.table.random_(-127, 128)
        initialization.constant_(self.scale, 1 / 127)
        if self.rows is not None:
            initialization.zeros_(self.rows)
        if self.projection is not None:
            initialization.copy_(self.projection, torch.eye(self.table.shape[1]).expand_as(self.projection))

    def compute_keys(self, tokens: PackedBatch | PaddedBatch) -> Tensor:
        """Return a key per token that encodes its id and, with per-language vectors or projections, its language."""
        if self.languages == 1:
            return tokens.ids
        return tokens.ids + tokens.broadcast_to_tokens(tokens.languages * self.vocab_size)

    def get_frozen_vectors(self, keys: Tensor) -> Tensor:
        """Return the vectors of `keys` before projection, `(len(keys), vector_size)`."""
        indices = keys % self.vocab_size if self.rows is None else self.rows.index_select(0, keys)
        return (
            self.table.index_select(0, indices).to(self.scale.dtype).mul_(self.scale.index_select(0, indices)[:, None])
        )

    def project(self, vectors: Tensor, languages: Tensor) -> Tensor:
        """Multiply each row of `vectors` by the projection matrix of its language."""
        if self.projection is None:
            return vectors
        projected = torch.zeros_like(vectors)
        for language, matrix in enumerate(self.projection):
            indices = (languages == language).nonzero()[:, 0]
            projected.index_copy_(0, indices, (vectors.index_select(0, indices) @ matrix).to(vectors.dtype))
        return projected

    def forward(self, keys: Tensor) -> Tensor:
        """Return the projected vectors of `keys`, `(len(keys), vector_size)`."""
        return self.project(self.get_frozen_vectors(keys), keys // self.vocab_size)

    def embed_distinct(
        self, tokens: PackedBatch | PaddedBatch, lookup: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return a table with a zero row and one row per distinct token, and each token's index into it."""
        lookup, keys = lookup or self, self.compute_keys(tokens)
        if tokens.gates is not None:
            table, indices = lookup(keys) * tokens.gates[:, None], torch.arange(len(keys), device=keys.device)
        else:
            keys, indices = factorize(keys, self.languages * self.vocab_size)
            table = lookup(keys)
        return functional.pad(table, (0, 0, 1, 0)), indices + 1

    @property
    def is_predicting(self) -> bool:
        """Whether products with the weights are cached, which requires constant weights.

        An exported graph has no state. On a GPU, recomputing the products is faster than a cache lookup.
        """
        return self.table.is_cpu and not (self.training or torch.is_grad_enabled() or torch.compiler.is_exporting())

    def compute_products(
        self,
        tokens: PackedBatch | PaddedBatch,
        product: Callable[[Tensor], Tensor],
        weights: Iterable[Tensor],
        cache: ProductCache,
    ) -> tuple[Tensor, Tensor]:
        """Return a table of `product` applied to each distinct token's vector, and each token's index into it.

        `weights` are the tensors that `product` depends on. Changing them invalidates `cache`.
        """
        if not self.is_predicting:
            if self.training:
                cache.clear()
            table, indices = self.embed_distinct(tokens)
            return product(table), indices
        version_key = [(buffer.data_ptr(), buffer.is_inference() or buffer._version) for buffer in self.buffers()]
        key_count, weights = self.languages * self.vocab_size, [*weights, *self.parameters()]
        return cache.lookup(
            self.compute_keys(tokens), key_count, lambda keys: product(self(keys)), weights, version_key
        )
