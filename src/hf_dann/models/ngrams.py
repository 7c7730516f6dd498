"""The n-gram branch: a linear classifier on the scaled, L2-normalized set of a document's n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import initialization

from .configuration import TextConfig
from .packing import PackedBatch, compute_offsets, compute_weighted_sums, concatenate_ranges, find_unique
from .padding import PaddedBatch, mask_duplicates, sum_weighted_rows

HASH_MULTIPLIER = -0x61C8864680B583EB  # 2**64 over the golden ratio, as a signed integer
BUCKET_BITS = 22  # bits of a bucket index within one label head
MAX_DENSE_HEADS = 8  # a direct lookup table takes 16 MB for each label head, so more heads use a binary search
SALT = 2**32  # greater than every token id and code point
MIN_NORM = 1e-9  # avoids division by 0 for a text without a known n-gram
FAMILY_NORMS = {"text": 1.0, "lead": 0.4, "characters": 1.0}


@dataclass
class Occurrences:
    """The n-grams of one family and length: a bucket per start position in `symbols`, or 0 across document ends."""

    family: int
    length: int
    symbols: PackedBatch
    buckets: Tensor


class Lookups(NamedTuple):
    """Tables that are derived from the buffers of an `NgramBranch`.

    Attributes:
        sorted_buckets: The buckets that have weights, or `None` if `rows` is indexed by bucket directly.
        rows: The weight row of each of `sorted_buckets`, or of every bucket.
        spelling_starts: The offset of each token's characters in `spelling`.
    """

    sorted_buckets: Tensor | None
    rows: Tensor
    spelling_starts: Tensor


class NgramBranch(nn.Module):
    """A linear classifier on hashed n-grams. Each of `buckets` has a weight row, and all other buckets map to row 0.

    The families (text, lead and character n-grams) are normalized separately. Each label head has its own bucket range.
    """

    buckets: Tensor
    scale: Tensor
    spelling: Tensor
    spelling_lengths: Tensor

    def __init__(self, config: TextConfig, head_count: int) -> None:
        super().__init__()
        self.config, self.head_count = config, head_count
        self.families = ["text"] + ["lead"] * bool(config.lead_length) + ["characters"] * bool(config.character_ngrams)
        self.weight = nn.Parameter(torch.empty(1 + config.ngram_features, config.num_labels))
        self.register_buffer("buckets", torch.empty(1 + config.ngram_features, dtype=torch.int32))
        self.register_buffer("scale", torch.empty(1 + config.ngram_features))
        self.register_buffer("spelling", torch.empty(config.spelling_size, dtype=torch.int32))
        spelling_count = config.vocab_size if config.character_ngrams else 0
        self.register_buffer("spelling_lengths", torch.empty(spelling_count, dtype=torch.int32))
        self.cached_lookups: tuple[object, Lookups] | None = None

    def reset_parameters(self) -> None:
        """Initialize the weights and buffers to 0."""
        for tensor in (self.weight, *self.buffers()):
            initialization.zeros_(tensor)

    def read_vocabulary(self, spellings: list[str]) -> None:
        """Store the code points of every token, if character n-grams are enabled."""
        if self.config.character_ngrams:
            self.spelling = torch.frombuffer(bytearray("".join(spellings), "utf-32-le"), dtype=torch.int32)
            self.spelling_lengths = torch.tensor(list(map(len, spellings)), dtype=torch.int32)
            self.config.spelling_size = len(self.spelling)

    def extend(self, buckets: Tensor) -> None:
        """Append a zero-initialized weight row for each of `buckets`."""
        self.buckets = torch.cat([self.buckets, buckets.to(self.buckets)])
        self.scale = torch.cat([self.scale, self.scale.new_zeros(len(buckets))])
        extended_weight = torch.cat([self.weight.detach(), self.weight.new_zeros(len(buckets), self.weight.shape[1])])
        self.weight = nn.Parameter(extended_weight, self.weight.requires_grad)
        self.config.ngram_features = len(self.buckets) - 1

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a `state_dict` that was saved after this branch was extended."""
        self.extend(state["buckets"][len(self.buckets) :])
        self.load_state_dict(state)

    def build_bucket_index(self) -> Tensor:
        """Build the dense map from bucket to weight row."""
        rows = self.buckets.new_zeros(self.head_count << BUCKET_BITS)
        return rows.scatter_(0, self.buckets.long(), torch.arange(len(self.buckets)).to(rows))

    def get_lookups(self) -> Lookups:
        """Return the lookup tables, which are rebuilt when the buffers have changed."""
        buffers = (self.buckets, self.spelling_lengths)
        version_key = [(buffer.data_ptr(), len(buffer), buffer.is_inference() or buffer._version) for buffer in buffers]
        cached = self.cached_lookups
        if cached is None or cached[0] != version_key:
            sorted_buckets, rows = (
                self.buckets.sort() if self.head_count > MAX_DENSE_HEADS else (None, self.build_bucket_index())
            )
            self.cached_lookups = cached = (
                version_key,
                Lookups(sorted_buckets, rows, compute_offsets(self.spelling_lengths)),
            )
        return cached[1]

    def find_rows(self, buckets: Tensor) -> Tensor:
        """Return the weight row of each bucket, or 0 for a bucket without weights."""
        sorted_buckets, rows, _ = self.get_lookups()
        if sorted_buckets is None:
            return rows.index_select(0, buckets)
        indices = torch.searchsorted(sorted_buckets, buckets.int()).clamp_(max=len(rows) - 1)
        return rows[indices] * (sorted_buckets[indices] == buckets)

    def get_symbols(self, tokens: PackedBatch, family: str) -> PackedBatch:
        """Return the symbols of a family's n-grams: all tokens, the leading tokens, or the characters."""
        if family != "characters":
            return tokens.truncate(self.config.lead_length) if family == "lead" else tokens
        character_counts = self.spelling_lengths.index_select(0, tokens.ids).long()
        indices = concatenate_ranges(self.get_lookups().spelling_starts.index_select(0, tokens.ids), character_counts)
        lengths = torch.zeros_like(tokens.lengths).index_add_(0, tokens.documents, character_counts)
        return PackedBatch(self.spelling.index_select(0, indices).long(), lengths, tokens.languages)

    def hash_ngrams(self, symbols: PackedBatch | PaddedBatch, family: int) -> Iterator[tuple[int, Tensor]]:
        """Yield each n-gram length of `family`, with the bucket of the n-gram that starts at each symbol."""
        lengths = self.config.character_ngrams if self.families[family] == "characters" else self.config.token_ngrams
        head_offsets = symbols.broadcast_to_tokens(symbols.languages << BUCKET_BITS) if self.head_count > 1 else None
        hashes = symbols.ids + (1 + family) * SALT
        for length in range(1, max(lengths) + 1):
            if length > 1:
                last_ids = symbols.shift_ids(length - 1)
                hashes = hashes[..., : last_ids.shape[-1]] + last_ids
            hashes = hashes.mul_(HASH_MULTIPLIER)
            if length in lengths:
                # Floor division and remainder would export to a graph that computes different buckets.
                buckets = hashes.bitwise_right_shift(64 - BUCKET_BITS).bitwise_and_(2**BUCKET_BITS - 1)
                if head_offsets is not None:
                    buckets += head_offsets[: len(buckets)]
                yield length, symbols.mask_incomplete_windows(buckets, length)

    def find_occurrences(self, tokens: PackedBatch) -> Iterator[Occurrences]:
        """Yield the n-gram occurrences of each family and length."""
        for family, name in enumerate(self.families):
            symbols = self.get_symbols(tokens, name)
            for length, buckets in self.hash_ngrams(symbols, family):
                yield Occurrences(family, length, symbols, buckets)

    def collect_sets(self, tokens: PackedBatch, as_rows: bool) -> tuple[Tensor, Tensor]:
        """Return the distinct weight rows or buckets of all (document, family) pairs, and the count per pair."""
        shift = (len(self.buckets) if as_rows else self.head_count << BUCKET_BITS).bit_length()
        keys = []
        for occurrences in self.find_occurrences(tokens):
            members = self.find_rows(occurrences.buckets) if as_rows else occurrences.buckets
            document_indices = occurrences.symbols.documents[: members.shape[0]]
            keys.append(
                members.add(document_indices, alpha=len(self.families) << shift).add_(occurrences.family << shift)
            )
        boundaries = torch.arange(len(tokens) * len(self.families) + 1, device=tokens.ids.device) << shift
        sorted_keys = find_unique(torch.cat(keys), (len(boundaries) - 1) << shift)
        counts = torch.searchsorted(sorted_keys, boundaries).diff()
        return sorted_keys.bitwise_and_(2**shift - 1), counts

    def compute_divisors(self, scale: Tensor, indices: Tensor, counts: Tensor, scales: Tensor) -> Tensor:
        """Return the divisors that normalize each set of `scales`, which equal `scale[indices]`, to its family norm."""
        norms = compute_weighted_sums(scale[:, None], indices, counts, scales).sqrt().clamp(min=MIN_NORM)
        target_norms = norms.new_tensor([FAMILY_NORMS[name] for name in self.families])
        return (norms.view(-1, len(self.families)) / target_norms).flatten()

    def compute_features(self, tokens: PackedBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the weight row indices, their count, their scales and the divisor of each (document, family) pair."""
        indices, counts = self.collect_sets(tokens, as_rows=True)
        scales = self.scale.index_select(0, indices).float()
        return indices, counts, scales, self.compute_divisors(self.scale.float(), indices, counts, scales)

    def compute_padded_logits(self, tokens: PaddedBatch) -> Tensor:
        """Return the logits of a padded batch, `(batch_size, num_labels)`. Character n-grams are not supported."""
        row_of_bucket, logits = self.build_bucket_index(), []
        for family, name in enumerate(self.families):
            symbols = tokens.truncate(self.config.lead_length) if name == "lead" else tokens
            buckets = torch.cat([length_buckets for _, length_buckets in self.hash_ngrams(symbols, family)], 1)
            indices = mask_duplicates(row_of_bucket[buckets].long())
            scales = functional.normalize(self.scale[indices], eps=MIN_NORM)
            logits.append(FAMILY_NORMS[name] * sum_weighted_rows(self.weight, indices, scales))
        return sum(logits[1:], logits[0])

    def forward(self, tokens: PackedBatch | PaddedBatch) -> Tensor:
        """Return the n-gram logits, `(batch_size, num_labels)`."""
        if isinstance(tokens, PaddedBatch):
            return self.compute_padded_logits(tokens)
        indices, counts, scales, divisors = self.compute_features(tokens)
        logits = compute_weighted_sums(self.weight, indices, counts, scales) / divisors[:, None]
        return logits.view(len(tokens), len(self.families), -1).sum(1)

    def compute_contributions(self, tokens: PackedBatch, directions: Tensor) -> Tensor:
        """Return each token's contribution to `(logits * directions).sum(1)`, with shape `(token_count,)`.

        An n-gram's contribution is divided equally among its occurrences.
        """
        *_, divisors = self.compute_features(tokens)
        token_contributions = divisors.new_zeros(len(tokens.ids))
        for occurrences in self.find_occurrences(tokens):
            weight_indices = self.find_rows(occurrences.buckets)
            document_indices = occurrences.symbols.documents[: len(weight_indices)]
            _, inverse, counts = (document_indices * len(self.buckets) + weight_indices).unique(
                return_inverse=True, return_counts=True
            )
            contributions = (self.weight[weight_indices] * directions[document_indices]).sum(1) * self.scale[
                weight_indices
            ]
            contributions /= (
                divisors[document_indices * len(self.families) + occurrences.family]
                * counts[inverse]
                * occurrences.length
            )
            if self.families[occurrences.family] == "characters":
                token_indices = torch.repeat_interleave(self.spelling_lengths[tokens.ids].long())
            else:
                token_indices = concatenate_ranges(tokens.starts, occurrences.symbols.lengths)
            for offset in range(occurrences.length):
                token_contributions.index_add_(0, token_indices[offset : offset + len(contributions)], contributions)
        return token_contributions
