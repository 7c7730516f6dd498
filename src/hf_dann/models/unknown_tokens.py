"""Detection of texts without a known token, which get no label."""

import re

import torch
from tokenizers import Tokenizer, models
from torch import Tensor

from .packing import PackedBatch
from .padding import PaddedBatch

WORD_START_PIECE = "▁"  # SentencePiece emits it before an unknown character that starts a word


def find_unknown_token_ids(backend: Tokenizer) -> list[int]:
    """Return the ids that carry no content: the unknown token and the bare word-start piece.

    Ids that the backend adds to every text are excluded, because `special_tokens` counts them already.
    """
    model = backend.model
    if isinstance(model, models.Unigram):  # it has no attribute for its unknown token
        match = re.search(rb'"unk_id":(\d+)', model.__getstate__())
        unknown_id = int(match[1]) if match else None
    else:
        unknown_id = backend.token_to_id(model.unk_token) if model.unk_token else None
    candidates = {unknown_id, backend.token_to_id(WORD_START_PIECE)} - {*backend.encode("").ids}
    return sorted(index for index in candidates if index is not None)


def count_known_tokens(tokens: PackedBatch | PaddedBatch, unknown_token_ids: list[int]) -> Tensor:
    """Return the number of ids in each document that are not in `unknown_token_ids`, with shape `(row_count,)`."""
    if not unknown_token_ids:
        return tokens.lengths
    if isinstance(tokens, PackedBatch) and len(tokens) == 1:  # a list is faster than the tensor operations below
        return tokens.lengths - sum(map(tokens.ids.tolist().count, unknown_token_ids))
    is_unknown = sum(((tokens.ids == index).long() for index in unknown_token_ids), torch.zeros_like(tokens.ids))
    if isinstance(tokens, PaddedBatch):
        return tokens.lengths - (is_unknown * tokens.mask).sum(1)
    return tokens.lengths.index_add(0, tokens.documents, is_unknown, alpha=-1)
