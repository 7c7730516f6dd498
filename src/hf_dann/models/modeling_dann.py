"""The domain-adversarial network of Grießhaber, Vu and Maucher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .configuration import DannConfig
from .critic import Critic, reverse_gradient
from .embeddings import TokenVectors
from .extractors import AverageExtractor, ConvolutionExtractor, EncoderExtractor
from .hierarchy import EncoderOutput, HierarchicalEncoder
from .modeling_base import ClassificationModel, ClassifierOutput, FeatureModel
from .packing import PackedBatch

EXTRACTOR_FACTORIES: dict[str, Callable[[DannConfig], Any]] = {
    "avg": AverageExtractor,
    "tfidf": AverageExtractor,
    "cnn": ConvolutionExtractor,
    "han": lambda config: HierarchicalEncoder(config, "bigru"),
    "encoder": EncoderExtractor,
}


class DannModel(FeatureModel):
    """Frozen vectors, an optional per-language projection, and the feature extractor F.

    Args:
        config: The model configuration.

    Raises:
        ValueError: `config.extractor` is `encoder` and `config.encoder_config` is `None`.
    """

    config: DannConfig
    base_model_prefix = "dann"

    def __init__(self, config: DannConfig) -> None:
        super().__init__(config)
        self.vectors = None if config.extractor == "encoder" else TokenVectors(config, config.projection)
        self.extractor = extractor = EXTRACTOR_FACTORIES[config.extractor](config)
        self.output_size = extractor.output_size
        self.post_init()

    def encode(self, tokens: PackedBatch) -> EncoderOutput:
        """Return the extractor's features, `(batch_size, output_size)`, and for `han` its attention weights."""
        return self.extractor(tokens, self.vectors)

    def get_token_vectors(self, tokens: PackedBatch) -> tuple[Tensor, Tensor]:
        """Return a table of the extractor's input vectors, and each token's index into it, `(token_count,)`."""
        if self.vectors is not None:
            return self.vectors.embed_distinct(tokens)
        ids, indices = tokens.ids.unique(return_inverse=True)
        return self.extractor.encoder.get_input_embeddings()(ids), indices


class DannForSequenceClassification(ClassificationModel):
    """`DannModel` with the label head P, the critic Q and the n-gram branch.

    Args:
        config: The model configuration.

    Raises:
        ValueError: `config` specifies regression, or the `encoder` extractor without `encoder_config`.
    """

    config: DannConfig
    base_model_prefix = "dann"
    encoder_prefix = "dann.extractor.encoder."
    supports_gradient_checkpointing = True  # applies to a pretrained encoder

    def __init__(self, config: DannConfig) -> None:
        super().__init__(config)
        self.dann = DannModel(config)
        self.classifier = nn.Linear(self.dann.output_size, config.num_labels)
        self.critic = Critic(config, self.dann.output_size)
        self.dropout, self.ngrams, self.calibration = self.create_output_modules(head_count=1)
        self.post_init()

    def compute_head_logits(self, features: Tensor, languages: Tensor) -> Tensor:
        """Return the logits of P, `(batch_size, num_labels)`, which do not depend on `languages`."""
        return self.classifier(features)

    def set_critic(self, kind: str, num_domains: int) -> None:
        """Reinitialize the critic if `kind` or `num_domains` differs from the configuration."""
        if (kind, num_domains) != (self.config.critic, self.config.num_domains):
            self.config.critic, self.config.num_domains = kind, num_domains
            self.critic = Critic(self.config, self.dann.output_size).to(self.device)

    @torch.no_grad()
    def apply_max_norm(self) -> None:
        """Apply Kim's max-norm constraint to the label head. Call it after each optimizer step."""
        if self.config.max_norm is not None:
            self.classifier.weight.renorm_(2, 0, self.config.max_norm)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        language_ids: Tensor | None = None,
        lengths: Tensor | None = None,
        labels: Tensor | None = None,
        domain_ids: Tensor | None = None,
        domain_weights: Tensor | None = None,
        adversarial_weight: float = 1.0,
        neural_only: bool = False,
    ) -> ClassifierOutput:
        """Compute the logits, and the losses for any `labels` and `domain_ids`.

        Args:
            input_ids: Token ids, `(batch_size, length)`, or `(token_count,)` together with `lengths`.
            attention_mask: 1 at tokens and 0 at padding, `(batch_size, length)`. `None` means no padding.
            language_ids: Each document's index in `config.languages`, `(batch_size,)`.
            lengths: Token count of each document for flat `input_ids`, `(batch_size,)`.
            labels: Class ids, `(batch_size,)`, or multi-hot rows, `(batch_size, num_labels)`. -100 means unlabeled.
            domain_ids: Each document's domain index, `(batch_size,)`. If given, the critic's loss is added.
            domain_weights: Each document's weight in the critic's loss, `(batch_size,)`.
            adversarial_weight: The paper's lambda. It scales only the reversed gradient into the features.
            neural_only: Whether to return the label head's logits, without the n-gram branch and the calibration.

        Returns:
            A `ClassifierOutput` with logits of shape `(batch_size, num_labels)`.

        Raises:
            ValueError: `language_ids` is `None` and the model has several languages.
        """
        fields = self.build_output_fields(
            self.pack_inputs(input_ids, attention_mask, lengths, language_ids), labels, neural_only
        )
        if domain_ids is not None:
            features = reverse_gradient(fields["features"], adversarial_weight)
            fields["domain_loss"] = self.critic.compute_loss(features, domain_ids, domain_weights)
            fields["loss"] = fields["domain_loss"] + (0 if labels is None else fields["label_loss"])
        elif not neural_only:
            return ClassifierOutput(fields["loss"], fields["logits"])
        return ClassifierOutput(**fields)
