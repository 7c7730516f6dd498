"""The multilingual hierarchical attention network of Pappas and Popescu-Belis."""

from typing import Any

import torch
from torch import Tensor, nn

from .configuration import MhanConfig
from .embeddings import TokenVectors
from .extractors import compute_mean_vectors
from .hierarchy import EncoderOutput, HierarchicalEncoder
from .modeling_base import MASKED_LOGIT, ClassificationModel, ClassifierOutput, FeatureModel
from .packing import PackedBatch
from .pretrained import FrozenEncoder


class MhanModel(FeatureModel):
    """Frozen vectors and a hierarchical encoder, shared across languages according to `config.share`.

    Args:
        config: The model configuration.
    """

    config: MhanConfig
    base_model_prefix = "mhan"

    def __init__(self, config: MhanConfig) -> None:
        super().__init__(config)
        language_count = max(1, len(config.languages))
        encoder_count = 1 if config.share in ("encoders", "both") else language_count
        attention_count = 1 if config.share in ("attention", "both") else language_count
        self.vectors = TokenVectors(config)
        self.extractor = None
        if config.architecture != "nn":
            attention_count *= config.architecture == "han"
            self.extractor = HierarchicalEncoder(config, config.layer, encoder_count, attention_count, tanh=False)
        self.output_size = self.extractor.output_size if self.extractor else config.vector_size
        self.post_init()

    def encode(self, tokens: PackedBatch) -> EncoderOutput:
        """Return the document features, `(batch_size, output_size)`, and for `han` the attention weights."""
        if self.extractor is None:
            return EncoderOutput(compute_mean_vectors(tokens, self.vectors))
        encoded = self.extractor(tokens, self.vectors)
        return encoded if self.config.architecture == "han" else EncoderOutput(encoded.features)


class MhanForSequenceClassification(ClassificationModel):
    """`MhanModel` with one label head per language.

    Logits are ordered by `id2label`. A label outside the document's language gets the logit -10,000.

    Args:
        config: The model configuration.

    Raises:
        ValueError: `config` specifies regression.
    """

    config: MhanConfig
    base_model_prefix = "mhan"
    encoder_prefix = "pretrained.encoder."

    def __init__(self, config: MhanConfig) -> None:
        super().__init__(config)
        self.mhan = MhanModel(config)
        self.label_sets = config.label_sets
        self.heads = nn.ModuleList(nn.Linear(self.mhan.output_size, len(labels)) for labels in self.label_sets)
        self.tied_head = nn.Linear(self.mhan.output_size, config.num_labels, bias=False) if config.tie_labels else None
        self.pretrained = None if config.encoder_config is None else FrozenEncoder(config)
        self.dropout, self.ngrams, self.calibration = self.create_output_modules(head_count=len(self.heads))
        self.post_init()

    def get_language_parameters(self, language: int) -> list[Tensor]:
        """Return the language-specific and shared neural parameters that `language` uses."""
        levels = self.mhan.extractor.get_levels(language) if self.mhan.extractor else []
        modules: list[Any] = [self.heads[language], self.tied_head, *levels]
        return [weight for module in modules if module is not None for weight in module.parameters()]

    def compute_head_logits(self, features: Tensor, languages: Tensor) -> Tensor:
        """Return the logits of each document's language head plus any tied head, `(batch_size, num_labels)`."""
        logits = torch.full((len(features), self.config.num_labels), MASKED_LOGIT, device=features.device)
        for language in languages.unique().tolist():
            indices = (languages == language).nonzero()
            logits[indices, indices.new_tensor(self.label_sets[language])] = self.heads[language](
                features[indices[:, 0]]
            ).float()
        return logits if self.tied_head is None else logits + self.tied_head(features) * (logits > MASKED_LOGIT)

    def compute_branch_logits(self, tokens: PackedBatch, neural_logits: Tensor) -> Tensor:
        """Stack the branch logits, after adding a pretrained encoder's logits to the neural branch."""
        if self.pretrained is not None:
            neural_logits = neural_logits + self.pretrained(tokens, self.mhan.vectors) * (neural_logits > MASKED_LOGIT)
        return super().compute_branch_logits(tokens, neural_logits)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        language_ids: Tensor | None = None,
        lengths: Tensor | None = None,
        labels: Tensor | None = None,
        neural_only: bool = False,
    ) -> ClassifierOutput:
        """Compute the logits, and the loss for any `labels`.

        Args:
            input_ids: Token ids, `(batch_size, length)`, or `(token_count,)` together with `lengths`.
            attention_mask: 1 at tokens and 0 at padding, `(batch_size, length)`. `None` means no padding.
            language_ids: Each document's index in `config.languages`, `(batch_size,)`.
            lengths: Token count of each document for flat `input_ids`, `(batch_size,)`.
            labels: Class ids, `(batch_size,)`, or multi-hot rows, `(batch_size, num_labels)`. -100 means unlabeled.
            neural_only: Whether to return the label head's logits, without the n-gram branch and the calibration.

        Returns:
            A `ClassifierOutput` with logits of shape `(batch_size, num_labels)`.

        Raises:
            ValueError: `language_ids` is `None` and the model has several languages.
        """
        fields = self.build_output_fields(
            self.pack_inputs(input_ids, attention_mask, lengths, language_ids), labels, neural_only
        )
        return ClassifierOutput(**fields) if neural_only else ClassifierOutput(fields["loss"], fields["logits"])
