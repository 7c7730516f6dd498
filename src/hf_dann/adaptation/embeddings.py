"""Computing the embeddings of many documents."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.precision import select_autocast
from hf_dann.data.text_batches import compute_batch_bounds
from hf_dann.models import DannForSequenceClassification
from hf_dann.models.packing import PackedBatch
from hf_dann.processes import get_process_count, map_across_processes
from hf_dann.progress import create_progress_bar

BATCH_TOKENS = 2**15  # between two updates of the progress bar


def embed_by_length(embed: Callable[[Tensor], Tensor], lengths: Tensor, verbose: bool) -> Tensor:
    """Apply `embed` to batches of document indices, sorted by length and divided among the processes.

    Returns:
        The embeddings in the order of `lengths`, with shape `(row_count, embedding_size)`.
    """
    order, token_count = lengths.argsort(descending=True, stable=True), int(lengths.sum())
    batch_tokens = (
        BATCH_TOKENS if get_process_count() == 1 else min(BATCH_TOKENS, math.ceil(token_count / get_process_count()))
    )
    batches = [order[start:stop] for start, stop in compute_batch_bounds(lengths[order].numpy(), batch_tokens)]
    with create_progress_bar("Embedding", token_count // get_process_count(), "token", verbose) as bar:

        def embed_batch(indices: Tensor) -> Tensor:
            embeddings = embed(indices).float().cpu()
            bar.update(int(lengths[indices].sum()))
            return embeddings

        return torch.cat(map_across_processes(embed_batch, batches))[order.argsort()]


@torch.no_grad()
def compute_embeddings(model: DannForSequenceClassification, tokens: PackedBatch, verbose: bool) -> Tensor:
    """Return the extractor's output for every document, with shape `(row_count, embedding_size)`."""

    def embed(indices: Tensor) -> Tensor:
        return model.dann.encode(tokens.select(indices).to(model.device)).features

    with select_autocast(model.eval()):
        return embed_by_length(embed, tokens.lengths, verbose)


def compute_moments(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean embedding, and the root mean squared distance from it."""
    mean = embeddings.mean(0)
    return mean, (embeddings - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)


def standardize_embeddings(embeddings: Tensor, is_reference: Tensor) -> Tensor:
    """Normalize embeddings, then centre and scale them so that the reference rows have a mean squared norm of 1."""
    embeddings = functional.normalize(embeddings)
    mean, scale = compute_moments(embeddings[is_reference])
    return (embeddings - mean) / scale
