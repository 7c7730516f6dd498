"""Batching for pretrained Hugging Face encoders, and MHAN's frozen encoder with linear heads."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, initialization

from .configuration import MhanConfig
from .embeddings import TokenVectors
from .linear import PackedLinear
from .packing import PackedBatch
from .pooling import Pooling, PoolingSettings

GROUP_TOKEN_BUDGETS = {"cpu": 1024}
MAX_PADDING_FRACTION = 1 / 8  # of the token budget; with more padding, another encoder pass is cheaper


def extract_encoder(model: Any) -> Any:
    """Return `model` without its decoder, if any, and without its pretraining pooler."""
    if hasattr(model, "decoder"):
        model = model.get_encoder()
    if getattr(model, "pooler", None) is not None:
        is_pooler_optional = "add_pooling_layer" in inspect.signature(type(model)).parameters
        model.pooler = None if is_pooler_optional else nn.Identity()
    return model


def create_encoder(settings: dict[str, Any], with_table: bool) -> Any:
    """Create a randomly initialized encoder. If `with_table` is false, its embedding table has the minimum size."""
    config = AutoConfig.for_model(**settings)
    if not with_table:
        config.vocab_size = 1 + (getattr(config, "pad_token_id", None) or 0)
    encoder = extract_encoder(AutoModel.from_config(config, dtype=torch.get_default_dtype()))
    PackedLinear.replace_in(encoder)
    return encoder


def pad_batch(tokens: PackedBatch, pad_id: int) -> tuple[Tensor, Tensor]:
    """Return right-padded ids and their attention mask, both `(batch_size, length)`."""
    mask = torch.arange(max(1, int(tokens.lengths.max())), device=tokens.ids.device) < tokens.lengths[:, None]
    return torch.full_like(mask, pad_id, dtype=torch.long).masked_scatter(mask, tokens.ids), mask


def embed_padded_batch(encoder: Any, pooling: Pooling, inputs: dict[str, Tensor], mask: Tensor) -> Tensor:
    """Return the pooled embeddings of a padded batch, `(batch_size, pooling.output_size)`."""
    return pooling(encoder(**inputs, attention_mask=mask.long()).last_hidden_state, mask)


def encode_by_length(encode: Callable[[PackedBatch], Tensor], tokens: PackedBatch) -> Tensor:
    """Apply `encode` to groups of similar length to minimize padding, and return the outputs in input order."""
    order = tokens.lengths.argsort(descending=True, stable=True)
    lengths, token_budget = tokens.lengths[order].tolist(), GROUP_TOKEN_BUDGETS.get(order.device.type, 16384)
    outputs, start = [], 0
    while start < len(order):
        max_stop = min(len(order), start + token_budget // max(1, lengths[start]))
        stop, padding_count = start + 1, 0
        while stop < max_stop and padding_count <= MAX_PADDING_FRACTION * token_budget:
            padding_count += lengths[start] - lengths[stop]
            stop += 1
        outputs.append(encode(tokens.select(order[start:stop])))
        start = stop
    return torch.cat(outputs).index_select(0, order.argsort())


class FrozenEncoder(nn.Module):
    """A frozen encoder with one shared linear head and one linear head per language.

    The model's token vectors are the encoder's input embeddings, centered and normalized to equal length. `centre` and
    `scale` invert that, so the embedding table, which is most of a multilingual encoder, is stored only once.

    Attributes:
        weight: The shared head followed by the language heads, with one row per label. The last column is the bias.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, config: MhanConfig) -> None:
        super().__init__()
        assert config.encoder_config is not None
        self.encoder = create_encoder(config.encoder_config, with_table=False)
        self.pooling = Pooling(PoolingSettings(**config.encoder_pooling), self.encoder.config.hidden_size)
        self.prefix_ids, self.suffix_ids = config.encoder_opening, config.encoder_closing
        self.length = config.encoder_length
        self.register_buffer("centre", torch.empty(config.vector_size))
        self.register_buffer("scale", torch.empty(config.vocab_size))
        head_count = 1 + max(1, len(config.languages))
        self.weight = nn.Parameter(torch.empty(head_count, config.num_labels, self.pooling.output_size + 1))

    def reset_parameters(self) -> None:
        """Initialize the heads and buffers to 0."""
        for tensor in (self.weight, self.centre, self.scale):
            initialization.zeros_(tensor)

    def add_special_tokens(self, tokens: PackedBatch) -> PackedBatch:
        """Add the encoder's special tokens before and after each document."""
        ids, mask = pad_batch(tokens, 0)
        prefix, suffix = (
            ids.new_tensor(special_ids).expand(len(ids), -1) for special_ids in (self.prefix_ids, self.suffix_ids)
        )
        mask = functional.pad(mask, (len(self.prefix_ids), len(self.suffix_ids)), value=True)
        return PackedBatch(torch.cat([prefix, ids, suffix], 1)[mask], mask.sum(1), tokens.languages)

    def compute_features(self, tokens: PackedBatch, vectors: TokenVectors) -> Tensor:
        """Return L2-normalized embeddings plus a bias column of ones, `(batch_size, pooling.output_size + 1)`."""

        def encode(group: PackedBatch) -> Tensor:
            ids, mask = pad_batch(group, 0)
            embeddings = self.centre + vectors.table[ids] * self.scale[ids, None]
            return embed_padded_batch(self.encoder, self.pooling, {"inputs_embeds": embeddings}, mask)

        embeddings = encode_by_length(encode, self.add_special_tokens(tokens.truncate(self.length)))
        return functional.pad(functional.normalize(embeddings.float()), (0, 1), value=1.0)

    def forward(self, tokens: PackedBatch, vectors: TokenVectors) -> Tensor:
        """Return the logits, `(batch_size, num_labels)`."""
        if not self.training and not self.weight.any():  # the heads are not fitted yet
            return torch.zeros(len(tokens), self.weight.shape[1], device=self.weight.device)
        return compute_language_logits(self.compute_features(tokens, vectors), self.weight.float(), tokens.languages)


def compute_language_logits(features: Tensor, weight: Tensor, languages: Tensor) -> Tensor:
    """Return the sum of the logits of the shared head, `weight[0]`, and of each row's language head."""
    logits = features @ weight[0].T
    for language in languages.unique().tolist():
        indices = (languages == language).nonzero()[:, 0]
        logits = logits.index_add(0, indices, features[indices] @ weight[1 + language].T)
    return logits
