"""Kim's convolution with max-over-time pooling, computed from per-token products.

A window's response is the sum, over its offsets, of a token's vector times that offset's filter slice. The products
are computed once per distinct token, so a window only sums rows. Only each feature map's argmax window has a gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .packing import PackedBatch, compute_offsets, compute_weighted_sums, concatenate_ranges

BLOCK_SIZE = 8  # windows per vectorized maximum
CHUNK_SIZE = 4096  # windows per chunk on a CPU, so that their responses fit in its cache


def gather_window_indices(indices: Tensor, tokens: PackedBatch, width: int) -> tuple[Tensor, Tensor]:
    """Return the table indices of all windows, `(window_count, width)`, and each document's block count.

    A window starts at every token and reads row 0, the zero vector, past the document's end. The last window of a
    document is repeated to fill its block, which leaves the maximum unchanged. An empty document has one zero window.
    """
    starts = compute_offsets(tokens.lengths + width)
    padded_indices = indices.new_zeros(len(indices) + width * len(tokens), dtype=torch.int32)
    padded_indices.index_copy_(0, concatenate_ranges(starts, tokens.lengths), indices.int())
    window_counts = tokens.lengths.clamp(min=1)
    block_counts = (window_counts + BLOCK_SIZE - 1) // BLOCK_SIZE
    last_starts, padded_counts = starts + window_counts - 1, block_counts * BLOCK_SIZE
    window_starts = concatenate_ranges(starts, padded_counts).minimum(
        last_starts if len(tokens) == 1 else last_starts.repeat_interleave(padded_counts)
    )
    return padded_indices.unfold(0, width, 1).index_select(0, window_starts), block_counts


def max_pool_windows(
    products: Tensor, windows: Tensor, block_counts: Tensor, widths: list[int]
) -> tuple[Tensor, Tensor]:
    """Return each feature map's maximum response and its block index, both `(batch_size, feature_count)`.

    Each row of `products` holds one slice of feature maps for each offset of each width.
    """
    slice_count, device = sum(widths), windows.device
    table, chunk_size = (
        products.view(products.shape[0] * slice_count, -1),
        CHUNK_SIZE if windows.is_cpu else 256 * CHUNK_SIZE,
    )
    block_maxima = table.new_empty(windows.shape[0] // BLOCK_SIZE, len(widths), table.shape[1])
    base_indices, slice_offset = windows * slice_count, 0
    for index, width in enumerate(widths):
        slice_indices = base_indices[:, :width] + torch.arange(
            slice_offset, slice_offset + width, device=device, dtype=windows.dtype
        )
        slice_offset += width
        for start in range(0, slice_indices.shape[0], chunk_size):
            sums = functional.embedding_bag(slice_indices[start : start + chunk_size], table, mode="sum")
            output = block_maxima[start // BLOCK_SIZE : (start + chunk_size) // BLOCK_SIZE, index]
            torch.amax(sums.view(-1, BLOCK_SIZE, table.shape[1]), 1, out=output)
    block_indices = torch.arange(block_maxima.shape[0], device=device)
    maxima, _, _, argmax_blocks = torch.embedding_bag(
        block_maxima.flatten(1), block_indices, compute_offsets(block_counts), mode=2
    )
    return maxima, argmax_blocks


def find_argmax_windows(products: Tensor, windows: Tensor, argmax_blocks: Tensor, widths: list[int]) -> Tensor:
    """Return the index of each feature map's argmax window, `(batch_size, feature_count)`, within all windows."""
    map_count = argmax_blocks.shape[1] // len(widths)
    columns = torch.arange(products.shape[1], device=argmax_blocks.device).view(-1, map_count).split(widths)
    argmax_windows = []
    for block_indices, width_columns in zip(argmax_blocks.split(map_count, 1), columns, strict=True):
        indices = windows.view(-1, BLOCK_SIZE, windows.shape[1])[:, :, : len(width_columns)].index_select(
            0, block_indices.flatten()
        )
        flat_indices = indices.view(*block_indices.shape, BLOCK_SIZE, -1) * products.shape[1] + width_columns.T[:, None]
        responses = products.view(-1).index_select(0, flat_indices.flatten()).view(flat_indices.shape).sum(-1)
        argmax_windows.append(block_indices * BLOCK_SIZE + responses.argmax(-1))
    return torch.cat(argmax_windows, 1)


class PooledConvolution(torch.autograd.Function):
    """`max_pool_windows` of `vectors @ filters.T`, with a backward pass over the argmax windows only."""

    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, filters: Tensor, windows: Tensor, block_counts: Tensor, widths: list[int]
    ) -> Tensor:
        """Return the maximum responses, `(batch_size, feature_count)`."""
        products = functional.linear(vectors, filters).float()
        maxima, argmax_blocks = max_pool_windows(products, windows, block_counts, widths)
        argmax_windows = find_argmax_windows(products, windows, argmax_blocks, widths).chunk(len(widths), 1)
        # For each filter slice and document: the index of the token at that slice's offset in the argmax window.
        indices = torch.cat(
            [windows[argmax, :width].permute(2, 1, 0) for argmax, width in zip(argmax_windows, widths, strict=True)]
        )
        ctx.save_for_backward(vectors, filters, indices.flatten(0, 1).contiguous())
        ctx.widths = widths
        return maxima

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        """Return the gradients with respect to `vectors` and `filters`."""
        vectors, filters, indices = ctx.saved_tensors
        width_gradients = gradient.T.chunk(len(ctx.widths))
        weights = torch.cat(
            [width_gradient.repeat(width, 1) for width_gradient, width in zip(width_gradients, ctx.widths, strict=True)]
        )
        filter_gradient = functional.embedding_bag(indices, vectors.float(), mode="sum", per_sample_weights=weights)
        vector_gradient = None
        if ctx.needs_input_grad[0]:
            sorted_indices, order = indices.flatten().sort(stable=True)
            token_counts = sorted_indices.bincount(minlength=len(vectors))
            vector_gradient = compute_weighted_sums(
                filters, order // indices.shape[1], token_counts, weights.flatten()[order]
            )
        return vector_gradient, filter_gradient, None, None, None
