"""Pruning of a tokenizer and a model's embedding table to the tokens that a set of texts needs."""

import json
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import override

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from hf_dann.models import DannTokenizer
from hf_dann.models.embeddings import Int8Embedding, TokenVectors
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.models.tokenization import get_boundary_tokens, set_boundary_tokens

FALLBACK_PIECE_COUNT = 8000  # short unseen pieces, kept to segment unseen words
FREQUENT_PIECE_COUNT = 40_000  # kept for an encoder, whose predictions change with a word's segmentation
WORD_START_MARKERS = "▁Ġ"  # prefixes of word-initial pieces
BYTE_PIECE_PATTERN = re.compile("<0x[0-9A-F]{2}>")  # byte fallback encodes rare characters with these
SHARED_SCRIPTS = {"", "LATIN", "COMBINING", "IDEOGRAPHIC", "VARIATION"}  # kept in every export


def get_script(character: str) -> str:
    """Return the first word of a letter's Unicode name, such as CYRILLIC, or "" for a character of no one script."""
    # A byte-level tokenizer needs all of Latin-1, including the micro sign, which normalizes to a Greek letter.
    if ord(character) < 256 or unicodedata.category(character) not in ("Lu", "Ll", "Lt", "Lo", "Mn", "Mc"):
        return ""
    return unicodedata.name(unicodedata.normalize("NFKC", character)[0], "").partition(" ")[0]


def select_token_ids(backend: Tokenizer, seen_ids: set[int], frequent_piece_count: int = 0) -> list[int]:
    """Return the token ids to keep, in ascending order.

    These are `seen_ids`, the special tokens, every character of the seen scripts, all digits, punctuation and
    symbols, and the shortest pieces in the seen alphabet.

    Args:
        backend: The unpruned tokenizer.
        seen_ids: The ids of the tokens that occur in the texts.
        frequent_piece_count: The number of that alphabet's most frequent pieces to keep too. They have the lowest ids.
    """
    model, piece_to_id = json.loads(backend.to_str())["model"], backend.get_vocab()
    subword_prefix = model.get("continuing_subword_prefix") or ""
    alphabet = {*string.ascii_lowercase, *string.digits, *string.punctuation, *WORD_START_MARKERS}
    alphabet.update(*(backend.id_to_token(index) or "" for index in seen_ids))
    uppercase = "".join(sorted(alphabet)).upper()  # unreachable if the normalizer folds case
    alphabet.update(backend.normalizer.normalize_str(uppercase) if backend.normalizer else uppercase)
    scripts = SHARED_SCRIPTS | set(map(get_script, alphabet))

    candidates, character_ids = [], []
    for piece, index in piece_to_id.items():
        letters = piece.removeprefix(subword_prefix).lstrip(WORD_START_MARKERS)
        if alphabet.issuperset(piece):
            candidates.append((len(letters), index))
        if (len(letters) <= 1 and scripts.issuperset(map(get_script, letters))) or BYTE_PIECE_PATTERN.fullmatch(piece):
            character_ids.append(index)
    candidates.sort()
    fallback_ids = [index for length, index in candidates if length > 1 and index not in seen_ids][
        :FALLBACK_PIECE_COUNT
    ]
    frequent_ids = sorted(index for _, index in candidates)[:frequent_piece_count]
    unknown_id = model.get("unk_id", piece_to_id.get(model.get("unk_token")))
    kept_ids = {
        *seen_ids,
        *character_ids,
        *fallback_ids,
        *frequent_ids,
        *backend.get_added_tokens_decoder(),
        *backend.encode("").ids,
        unknown_id,
    } - {None}
    if model["type"] == "BPE":  # a piece is reachable only if both operands of its merge are kept
        merge_operands: dict[int, list[int]] = {}
        for left, right in model["merges"]:
            merge_operands.setdefault(piece_to_id[left + right.removeprefix(subword_prefix)], []).extend(
                [piece_to_id[left], piece_to_id[right]]
            )
        frontier = set(kept_ids)
        while frontier := {operand for index in frontier for operand in merge_operands.get(index, [])} - kept_ids:
            kept_ids |= frontier
    return sorted(kept_ids)


def prune_backend(backend: Tokenizer, kept_ids: Sequence[int]) -> Tokenizer:
    """Return a backend with only the tokens `kept_ids`, renumbered in that order."""
    settings, new_ids = json.loads(backend.to_str()), {old_id: new_id for new_id, old_id in enumerate(kept_ids)}
    model = settings["model"]
    if model["type"] == "Unigram":
        model["vocab"] = [piece for index, piece in enumerate(model["vocab"]) if index in new_ids]
        model["unk_id"] = new_ids.get(model["unk_id"])
    else:
        model["vocab"] = {piece: new_ids[index] for piece, index in model["vocab"].items() if index in new_ids}
    if model["type"] == "BPE":
        pieces, subword_prefix = model["vocab"].keys(), model["continuing_subword_prefix"] or ""
        model["merges"] = [
            [left, right]
            for left, right in model["merges"]
            if pieces >= {left, right, left + right.removeprefix(subword_prefix)}
        ]
    for token in settings["added_tokens"]:
        token["id"] = new_ids[token["id"]]

    # Each post-processor type stores its ids in a different format, so all are replaced by a template.
    settings["post_processor"] = None
    pruned_backend = Tokenizer.from_str(json.dumps(settings))
    prefix_ids, suffix_ids = (
        [new_ids[index] for index in boundary_ids] for boundary_ids in get_boundary_tokens(backend)
    )
    if prefix_ids or suffix_ids:
        set_boundary_tokens(pruned_backend, prefix_ids, suffix_ids)
    return pruned_backend


def build_standalone_backend(tokenizer: DannTokenizer, kept_ids: Sequence[int] | None) -> Tokenizer:
    """Return a backend with padding and truncation, whose file alone yields the ids that the model expects."""
    source, pad_id = tokenizer.prepare_backend(), tokenizer.pad_token_id
    backend = source if kept_ids is None else prune_backend(source, kept_ids)
    settings = json.loads(backend.to_str())
    if tokenizer.split_special_tokens:  # "<s>" in a text is literal, and tokenizer.json has no such setting
        settings["added_tokens"] = [token for token in settings["added_tokens"] if not token["special"]]
    backend = Tokenizer.from_str(json.dumps(settings))
    backend.enable_truncation(tokenizer.model_max_length)
    backend.enable_padding(pad_id=pad_id if kept_ids is None else kept_ids.index(pad_id), pad_token=tokenizer.pad_token)
    return backend


class PrunedEmbedding(nn.Module):
    """A subset of the rows of an encoder's embedding table, indexed by their original token ids."""

    rows: Tensor

    def __init__(self, table: nn.Module, kept_ids: Tensor) -> None:
        super().__init__()
        self.register_buffer("rows", build_index_map(kept_ids))
        if isinstance(table, Int8Embedding):
            table.table, table.scale = table.table[kept_ids], table.scale[kept_ids]
        else:
            table.weight, table.padding_idx = nn.Parameter(table.weight[kept_ids]), None  # type: ignore[assignment,index]
        self.table = table

    @override
    def forward(self, ids: Tensor) -> Tensor:
        return self.table(self.rows[ids].long())


def build_index_map(kept_ids: Tensor, min_size: int = 0) -> Tensor:
    """Return a tensor that maps each original index to its position in the ascending `kept_ids`."""
    index_map = torch.zeros(max(min_size, int(kept_ids[-1]) + 1), dtype=torch.int32)
    index_map[kept_ids] = torch.arange(len(kept_ids), dtype=torch.int32)
    return index_map


def prune_embeddings(model: ClassificationModel, kept_ids: Tensor) -> None:
    """Prune the embeddings of `model` to `kept_ids`. It still takes the original ids, which its n-grams use."""
    vectors: TokenVectors | None = model.base_model.vectors
    if vectors is None:
        encoder = model.base_model.extractor.encoder
        encoder.set_input_embeddings(PrunedEmbedding(encoder.get_input_embeddings(), kept_ids))
        return
    old_indices = torch.arange(vectors.vocab_size).repeat(vectors.languages) if vectors.rows is None else vectors.rows
    used_indices = old_indices.view(vectors.languages, -1)[:, kept_ids].unique().long()
    vectors.rows = build_index_map(used_indices, len(vectors.table))[old_indices]
    vectors.table, vectors.scale = vectors.table[used_indices], vectors.scale[used_indices]
