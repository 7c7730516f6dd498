"""The non-hierarchical feature extractors F: vector averages, the CNN, and a Hugging Face encoder."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import initialization

from .cache import ProductCache
from .configuration import DannConfig
from .convolution import PooledConvolution, gather_window_indices, max_pool_windows
from .embeddings import Int8Embedding, TokenVectors
from .hierarchy import EncoderOutput
from .linear import multiply_transposed
from .packing import PackedBatch
from .padding import PaddedBatch
from .pooling import Pooling, PoolingSettings
from .pretrained import create_encoder, embed_padded_batch, encode_by_length, pad_batch


def compute_mean_vectors(
    tokens: PackedBatch | PaddedBatch, vectors: TokenVectors, weights: Tensor | None = None
) -> Tensor:
    """Return each document's mean vector, `(batch_size, vector_size)`.

    The projection commutes with the mean, so it is applied once per document.
    """
    table, indices = vectors.embed_distinct(tokens, vectors.get_frozen_vectors)
    means = tokens.sum_embeddings(table, indices, weights) / tokens.lengths.clamp(min=1)[:, None]
    return vectors.project(means, tokens.languages)


class AverageExtractor(nn.Module):
    """Equations 2 and 3 of the DANN paper: the unweighted or IDF-weighted mean vector, then a ReLU layer."""

    idf: Tensor | None

    def __init__(self, config: DannConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.vector_size, config.hidden_size)
        self.register_buffer("idf", torch.empty(config.vocab_size) if config.extractor == "tfidf" else None)
        self.output_size = config.hidden_size
        self.cache = ProductCache()

    def reset_parameters(self) -> None:
        """Initialize the IDF weights to 1."""
        if self.idf is not None:
            initialization.ones_(self.idf)

    def forward(self, tokens: PackedBatch | PaddedBatch, vectors: TokenVectors) -> EncoderOutput:
        """Return the document features, `(batch_size, output_size)`."""
        weights = None if self.idf is None else self.idf.index_select(0, tokens.ids.flatten()).view_as(tokens.ids)
        if not vectors.is_predicting:
            return EncoderOutput(functional.relu(self.dense(compute_mean_vectors(tokens, vectors, weights))))
        matrix = self.dense.weight
        table, indices = vectors.compute_products(
            tokens, partial(multiply_transposed, matrix=matrix), [matrix], self.cache
        )
        means = tokens.sum_embeddings(table, indices, weights) / tokens.lengths.clamp(min=1)[:, None]
        return EncoderOutput(functional.relu(means + self.dense.bias))


class ConvolutionExtractor(nn.Module):
    """Kim's CNN. `filters` has one row per kernel width, window offset and feature map, in that order."""

    def __init__(self, config: DannConfig) -> None:
        super().__init__()
        self.widths = list(config.filter_widths)
        self.output_size = len(self.widths) * config.filter_maps
        self.filters = nn.Parameter(torch.empty(sum(self.widths) * config.filter_maps, config.vector_size))
        self.bias = nn.Parameter(torch.empty(self.output_size))
        self.cache = ProductCache()

    def reset_parameters(self) -> None:
        """Initialize the filters uniformly and the bias to 0."""
        bound = (self.filters.shape[1] * min(self.widths)) ** -0.5
        nn.init.uniform_(self.filters, -bound, bound)
        nn.init.zeros_(self.bias)

    def forward(self, tokens: PackedBatch | PaddedBatch, vectors: TokenVectors) -> EncoderOutput:
        """Return the document features, `(batch_size, output_size)`."""
        compute_responses = partial(multiply_transposed, matrix=self.filters)
        if isinstance(tokens, PaddedBatch):
            table, indices = vectors.embed_distinct(tokens)
            maxima = tokens.pool(compute_responses(table), indices, self.widths)
        elif torch.is_grad_enabled():
            table, indices = vectors.embed_distinct(tokens)
            windows = gather_window_indices(indices, tokens, max(self.widths))
            maxima = PooledConvolution.apply(table, self.filters, *windows, self.widths)
        else:
            table, indices = vectors.compute_products(tokens, compute_responses, [self.filters], self.cache)
            maxima, _ = max_pool_windows(
                table.float(), *gather_window_indices(indices, tokens, max(self.widths)), self.widths
            )
        return EncoderOutput(functional.relu(maxima + self.bias))


class EncoderExtractor(nn.Module):
    """A pretrained encoder with pooling of its last hidden states."""

    def __init__(self, config: DannConfig) -> None:
        super().__init__()
        if config.encoder_config is None:
            raise ValueError("extractor='encoder' requires encoder_config, got None.")
        self.encoder = create_encoder(config.encoder_config, with_table=not config.int8_table)
        if config.int8_table:
            self.encoder.config.vocab_size = config.vocab_size
            embedding_size = self.encoder.get_input_embeddings().embedding_dim
            self.encoder.set_input_embeddings(Int8Embedding(config.vocab_size, embedding_size))
        self.pooling = Pooling(PoolingSettings(**config.encoder_pooling), self.encoder.config.hidden_size)
        self.output_size = self.pooling.output_size
        self.pad_id = config.pad_token_id or 0

    def encode(self, tokens: PackedBatch) -> Tensor:
        """Encode `tokens` as one padded batch, and return embeddings of shape `(batch_size, output_size)`."""
        ids, mask = pad_batch(tokens, self.pad_id)
        inputs = {"input_ids": ids}
        if tokens.gates is not None:
            gates = tokens.gates.new_zeros(mask.shape).masked_scatter(mask, tokens.gates)
            inputs = {"inputs_embeds": self.encoder.get_input_embeddings()(ids) * gates[..., None]}
        return embed_padded_batch(self.encoder, self.pooling, inputs, mask)

    def forward(self, tokens: PackedBatch | PaddedBatch, vectors: None) -> EncoderOutput:
        """Return the document features, `(batch_size, output_size)`."""
        if isinstance(tokens, PaddedBatch):
            return EncoderOutput(embed_padded_batch(self.encoder, self.pooling, {"input_ids": tokens.ids}, tokens.mask))
        return EncoderOutput(encode_by_length(self.encode, tokens))
