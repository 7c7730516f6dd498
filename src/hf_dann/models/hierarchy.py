"""The hierarchical attention encoder (Yang et al. 2016) of DANN's `han` extractor and MHAN."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import initialization

from .cache import CACHE_BYTES, ProductCache
from .configuration import TextConfig
from .embeddings import TokenVectors
from .layers import Attention, Level, make_encoder
from .packing import PackedBatch, concatenate_ranges

# Latin and Cyrillic; Arabic; Devanagari; CJK
SENTENCE_ENDS = tuple(".!?…" + "؟۔" + "।॥" + "。！？｡．")


@dataclass
class EncoderOutput:
    """Document features and, for attention models, the word and sentence attention weights of each token."""

    features: Tensor
    word_attention: Tensor | None = None
    sentence_attention: Tensor | None = None


def split_sentences(tokens: PackedBatch, is_end: Tensor, max_length: int) -> tuple[Tensor, Tensor]:
    """Return the length of each sentence and the sentence count of each document.

    A sentence ends after a run of sentence-final tokens, or after `max_length` tokens. Sentences are never empty.
    """
    end_mask = is_end.index_select(0, tokens.ids)
    token_count = tokens.ids.new_tensor([len(end_mask)])
    starts = ((tokens.positions == 0) | (end_mask.roll(1) & ~end_mask)).nonzero()[:, 0]
    positions = concatenate_ranges(torch.zeros_like(starts), starts.diff(append=token_count))
    starts = (positions % max_length == 0).nonzero()[:, 0]
    return starts.diff(append=token_count), tokens.documents[starts].bincount(minlength=len(tokens))


class HierarchicalEncoder(nn.Module):
    """A word-level and a sentence-level encoder with attention.

    `encoder_count` and `attention_count` are 1 for a shared module, or the number of languages. An `attention_count`
    of 0 selects mean pooling.
    """

    is_end: Tensor

    def __init__(
        self, config: TextConfig, layer: str, encoder_count: int = 1, attention_count: int = 1, tanh: bool = True
    ):
        super().__init__()
        hidden_size = config.hidden_size
        self.max_sentence_length = config.max_sentence_length
        self.word_encoders = nn.ModuleList(
            make_encoder(layer, config.vector_size, hidden_size) for _ in range(encoder_count)
        )
        self.output_size = state_size = hidden_size * (2 if layer == "bigru" else 1)
        self.sentence_encoders = nn.ModuleList(
            make_encoder(layer, state_size, hidden_size) for _ in range(encoder_count)
        )
        self.word_attentions = nn.ModuleList(Attention(state_size, hidden_size, tanh) for _ in range(attention_count))
        self.sentence_attentions = nn.ModuleList(
            Attention(state_size, hidden_size, tanh) for _ in range(attention_count)
        )
        self.register_buffer("is_end", torch.empty(config.vocab_size, dtype=torch.bool))
        cache_count = max(encoder_count, attention_count)
        self.caches = [ProductCache(CACHE_BYTES // cache_count) for _ in range(cache_count)]

    def reset_parameters(self) -> None:
        """Clear the `is_end` mask."""
        initialization.zeros_(self.is_end)

    def read_vocabulary(self, spellings: list[str]) -> None:
        """Set `is_end` for the tokens that end a sentence."""
        self.is_end.copy_(torch.tensor([spelling.rstrip("\"')»”」").endswith(SENTENCE_ENDS) for spelling in spellings]))

    def get_levels(self, language: int) -> list[Level]:
        """Return the word level and the sentence level of `language`."""

        def select_module(modules: nn.ModuleList) -> nn.Module | None:
            return modules[language % len(modules)] if modules else None

        pairs = (self.word_encoders, self.word_attentions), (self.sentence_encoders, self.sentence_attentions)
        return [
            Level(select_module(encoders), select_module(attentions))  # type: ignore[arg-type]
            for encoders, attentions in pairs
        ]

    def encode(self, tokens: PackedBatch, vectors: TokenVectors, language: int) -> tuple[Tensor, Tensor]:
        """Encode documents of one language.

        Returns:
            The features, `(batch_size, output_size)`, and the word and sentence attention, `(token_count, 2)`.
        """
        word_level, sentence_level = self.get_levels(language)
        lengths, sentence_counts = split_sentences(tokens, self.is_end, self.max_sentence_length)
        table, indices = vectors.compute_products(
            tokens, word_level.project_items, word_level.parameters(), self.caches[language]
        )
        pooled, word_attention = word_level.pool(table, indices, lengths)
        sentence_indices = torch.arange(len(pooled), device=pooled.device)
        features, sentence_attention = sentence_level.pool(
            sentence_level.project_items(pooled.to(vectors.scale.dtype)), sentence_indices, sentence_counts
        )
        return features, torch.stack([word_attention, sentence_attention.repeat_interleave(lengths)], 1)

    def forward(self, tokens: PackedBatch, vectors: TokenVectors) -> EncoderOutput:
        """Return the features, `(batch_size, output_size)`, and both attention weights, each `(token_count,)`."""
        if len(self.caches) == 1:
            features, attention = self.encode(tokens, vectors, 0)
        else:
            features = torch.zeros(len(tokens), self.output_size, device=tokens.ids.device)
            attention = features.new_zeros(len(tokens.ids), 2)
            for language in tokens.languages.unique().tolist():
                indices = (tokens.languages == language).nonzero()[:, 0]
                positions = concatenate_ranges(tokens.starts[indices], tokens.lengths[indices])
                features[indices], attention[positions] = self.encode(tokens.select(indices), vectors, language)
        return EncoderOutput(features, *attention.unbind(1))
