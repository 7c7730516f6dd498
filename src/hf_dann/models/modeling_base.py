"""Base classes of DANN and MHAN: inputs, outputs, n-gram branch, calibration and label loss."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .configuration import TextConfig
from .hierarchy import EncoderOutput
from .ngrams import NgramBranch
from .packing import PackedBatch
from .unknown_tokens import count_known_tokens
from .visibility import PrivateByDefaultMixin

IGNORE_INDEX = -100  # the label of an unlabeled document
MASKED_LOGIT = -1e4  # the logit of a label that the document's language does not have


@dataclass
class FeatureOutput(ModelOutput):
    """The output of `DannModel` and `MhanModel`.

    Attributes:
        pooler_output: Document features, `(batch_size, output_size)`.
        word_attention: For attention models, each token's weight, with the shape of `input_ids` and 0 at padding.
        sentence_attention: The weight of each token's sentence, in the same layout.
    """

    pooler_output: Tensor | None = None
    word_attention: Tensor | None = None
    sentence_attention: Tensor | None = None


@dataclass
class ClassifierOutput(ModelOutput):
    """The output of the classifiers. `features` and the loss terms are set only with `domain_ids` or `neural_only`.

    Attributes:
        loss: The scalar sum of `label_loss` and `domain_loss`.
        logits: Label logits, `(batch_size, num_labels)`.
        features: Document features, `(batch_size, output_size)`.
        label_loss: Mean cross-entropy over the labeled documents.
        domain_loss: The critic's loss.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    features: Tensor | None = None
    label_loss: Tensor | None = None
    domain_loss: Tensor | None = None


class Classification(NamedTuple):
    """The result of `ClassificationModel.classify`.

    Attributes:
        features: Document features, `(batch_size, output_size)`.
        branch_logits: Neural and n-gram logits, `(batch_size, num_labels, 2)`.
        logits: The calibrated sum of both branches, `(batch_size, num_labels)`.
        is_empty: Whether each document has no known token, `(batch_size,)`.
    """

    features: Tensor
    branch_logits: Tensor
    logits: Tensor
    is_empty: Tensor


def compute_label_loss(logits: Tensor, labels: Tensor, multi_label: bool) -> Tensor:
    """Return the mean cross-entropy over labeled documents, or for multi-label over their unmasked labels."""
    is_labeled = labels != IGNORE_INDEX
    if not multi_label:
        return functional.cross_entropy(logits, labels, reduction="sum") / is_labeled.sum().clamp(min=1)
    is_labeled &= logits > MASKED_LOGIT
    losses = functional.binary_cross_entropy_with_logits(logits, labels.clamp(min=0).to(logits), reduction="none")
    return (losses * is_labeled).sum() / is_labeled.sum().clamp(min=1)


def to_probabilities(logits: Tensor, multi_label: bool) -> Tensor:
    """Apply a softmax over the classes, or a sigmoid per label if `multi_label`."""
    return logits.sigmoid() if multi_label else logits.softmax(-1)


def combine_logits(branch_logits: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Return the weighted sum of `branch_logits`, `(batch_size, num_labels, branch_count)`, plus a per-label `bias`."""
    return ((branch_logits * weights).sum(-1) + bias).masked_fill(branch_logits[..., 0] == MASKED_LOGIT, MASKED_LOGIT)


class TextPreTrainedModel(PrivateByDefaultMixin, PreTrainedModel):
    """The base of models that accept padded `input_ids` with `attention_mask`, or flat `input_ids` with `lengths`."""

    config: TextConfig
    accepts_loss_kwargs = False

    def _init_weights(self, module: nn.Module) -> None:
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()  # type: ignore[operator]

    def pack_inputs(
        self, input_ids: Tensor, attention_mask: Tensor | None, lengths: Tensor | None, language_ids: Tensor | None
    ) -> PackedBatch:
        """Convert the arguments of `forward` to a `PackedBatch`.

        Raises:
            ValueError: `language_ids` is `None` and the model has several languages.
        """
        if language_ids is None and len(self.config.languages) > 1:
            raise ValueError(f"This model needs each text's language, one of: {', '.join(self.config.languages)}.")
        return PackedBatch.from_inputs(input_ids, attention_mask, lengths, language_ids)


class FeatureModel(TextPreTrainedModel):
    """The base of models that map token ids to document features."""

    output_size: int
    _keys_to_ignore_on_load_unexpected = [r"^(classifier|heads|critic|tied_head|ngrams|calibration|pretrained)\."]  # noqa: RUF012

    def encode(self, tokens: PackedBatch) -> EncoderOutput:
        """Return the document features, `(batch_size, output_size)`, and any attention weights."""
        raise NotImplementedError

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        language_ids: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> FeatureOutput:
        """Compute the features of documents, truncated to `config.max_length` tokens.

        Args:
            input_ids: Token ids, `(batch_size, length)`, or `(token_count,)` together with `lengths`.
            attention_mask: 1 at tokens and 0 at padding, `(batch_size, length)`. `None` means no padding.
            language_ids: Each document's index in `config.languages`, `(batch_size,)`.
            lengths: Token count of each document for flat `input_ids`, `(batch_size,)`.

        Returns:
            The features, `(batch_size, output_size)`, and any attention weights, with the shape of `input_ids`.

        Raises:
            ValueError: `language_ids` is `None` and the model has several languages.
        """
        tokens = self.pack_inputs(input_ids, attention_mask, lengths, language_ids)
        encoded = self.encode(tokens.truncate(self.config.max_length))
        if encoded.word_attention is None or encoded.sentence_attention is None:
            return FeatureOutput(encoded.features)
        token_mask = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        retained_mask = token_mask.masked_scatter(token_mask, tokens.positions < self.config.max_length)
        zeros = encoded.word_attention.new_zeros(retained_mask.shape)
        attentions = (
            zeros.masked_scatter(retained_mask, weights)
            for weights in (encoded.word_attention, encoded.sentence_attention)
        )
        return FeatureOutput(encoded.features, *attentions)


class Calibration(nn.Module):
    """The weights of the neural and n-gram logits, and a per-label bias (`offsets`), for each label head."""

    weights: Tensor
    offsets: Tensor

    def __init__(self, head_count: int, label_count: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.empty(head_count, 2))
        self.register_buffer("offsets", torch.empty(head_count, label_count))

    def reset_parameters(self) -> None:
        """Initialize the branch weights to 1 and the bias to 0."""
        initialization.ones_(self.weights)
        initialization.zeros_(self.offsets)

    def get_head_indices(self, languages: Tensor) -> Tensor:
        """Return the head index of each language index. MHAN has one head per language, and DANN a single head."""
        return languages % len(self.weights)

    def forward(self, branch_logits: Tensor, languages: Tensor) -> Tensor:
        """Combine `branch_logits`, `(batch_size, num_labels, 2)`, into logits of shape `(batch_size, num_labels)`."""
        head_indices = self.get_head_indices(languages)
        return combine_logits(branch_logits, self.weights[head_indices, None], self.offsets[head_indices])


class ClassificationModel(TextPreTrainedModel):
    """The base of classifiers that calibrate and sum the logits of a label head and the n-gram branch."""

    base_model: Any
    encoder_prefix: str  # state-dict key prefix of the pretrained encoder, if the model has one
    dropout: nn.Dropout
    ngrams: NgramBranch | None
    calibration: Calibration

    def create_output_modules(self, head_count: int) -> tuple[nn.Dropout, NgramBranch | None, Calibration]:
        """Create the dropout, the n-gram branch and the calibration for `head_count` label heads.

        Raises:
            ValueError: `problem_type` and `num_labels` specify regression.
        """
        config = self.config
        # This is checked here, because `from_pretrained` sets its keyword arguments after the config's validation.
        if config.problem_type == "regression" or (config.num_labels == 1 and not config.multi_label):
            raise ValueError(
                f"problem_type={config.problem_type!r} with num_labels={config.num_labels} is regression, but these "
                "models only classify. Set num_labels to 2 or more."
            )
        ngrams = NgramBranch(config, head_count) if config.token_ngrams else None
        return nn.Dropout(config.dropout), ngrams, Calibration(head_count, config.num_labels)

    def compute_head_logits(self, features: Tensor, languages: Tensor) -> Tensor:
        """Return the label head's logits, `(batch_size, num_labels)`."""
        raise NotImplementedError

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Save the model, storing encoder matrices in half precision if the conversion is lossless.

        Args:
            save_directory: Output directory.
            *args: Passed to `PreTrainedModel.save_pretrained`.
            **kwargs: Passed to `PreTrainedModel.save_pretrained`. An explicit `state_dict` is not converted.
        """
        if kwargs.get("state_dict") is None and (matrices := self.get_encoder_matrices()):
            weights = self.state_dict()
            for name, matrix in matrices.items():
                if matrix.half().to(matrix.dtype).equal(matrix):
                    weights[name] = matrix.detach().half()
            kwargs["state_dict"] = weights
        super().save_pretrained(save_directory, *args, **kwargs)

    def get_encoder_matrices(self) -> dict[str, Tensor]:
        """Return the weight matrices of the pretrained encoder by parameter name."""
        weights = self.named_parameters()
        return {name: weight for name, weight in weights if name.startswith(self.encoder_prefix) and weight.ndim == 2}

    @torch.no_grad()
    def round_encoder(self) -> None:
        """Round the encoder matrices to half precision, so that they can be saved losslessly in it."""
        for matrix in self.get_encoder_matrices().values():
            matrix.copy_(matrix.half())

    def read_vocabulary(self, spellings: list[str]) -> None:
        """Set the sentence-end mask and the character buffers from `spellings`, the text of each token id."""
        for module in self.modules():
            if module is not self and hasattr(module, "read_vocabulary"):
                module.read_vocabulary(spellings)  # type: ignore[operator]

    def compute_neural_outputs(self, tokens: PackedBatch) -> tuple[Tensor, Tensor]:
        """Return the features, `(batch_size, output_size)`, and the label head's logits, `(batch_size, num_labels)`."""
        features = self.base_model.encode(tokens).features
        inputs = self.dropout(features).to(self.calibration.weights.dtype)  # for half-precision models
        return features, self.compute_head_logits(inputs, tokens.languages).float()

    def compute_branch_logits(self, tokens: PackedBatch, neural_logits: Tensor) -> Tensor:
        """Stack the neural and n-gram logits to shape `(batch_size, num_labels, 2)`."""
        return torch.stack(
            [neural_logits, torch.zeros_like(neural_logits) if self.ngrams is None else self.ngrams(tokens)], -1
        )

    def classify(self, tokens: PackedBatch) -> Classification:
        """Run the full model on a batch. All predictions use this method, including those made during training."""
        tokens = tokens.truncate(self.config.max_length)
        features, neural_logits = self.compute_neural_outputs(tokens)
        branch_logits = self.compute_branch_logits(tokens, neural_logits)
        logits = self.calibration(branch_logits, tokens.languages)
        # A text without a known token gets uniform class probabilities, or no label in a multi-label model.
        unknown_token_ids = [] if self.training else self.config.unknown_token_ids
        is_empty = count_known_tokens(tokens, unknown_token_ids) <= self.config.special_tokens
        logits = logits.masked_fill(
            is_empty[:, None] & (logits > MASKED_LOGIT), -10.0 if self.config.multi_label else 0.0
        )
        return Classification(features, branch_logits, logits, is_empty)

    def build_output_fields(self, tokens: PackedBatch, labels: Tensor | None, neural_only: bool) -> dict[str, Any]:
        """Return the fields of a `ClassifierOutput`, except `domain_loss`."""
        if neural_only:
            features, logits = self.compute_neural_outputs(tokens.truncate(self.config.max_length))
        else:
            features, _, logits, _ = self.classify(tokens)
        loss = (
            None if labels is None else compute_label_loss(logits, labels, self.config.multi_label or labels.ndim == 2)
        )
        return {"loss": loss, "logits": logits, "features": features, "label_loss": loss}

    def get_thresholds(self) -> Tensor:
        """Return the multi-label decision threshold of each label head, `(head_count,)`."""
        thresholds = self.config.thresholds
        head_count = len(self.calibration.weights)
        return torch.tensor([*thresholds, *[0.5] * head_count][:head_count])  # heads added later get 0.5

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Convert `logits` to probabilities of the same shape."""
        return to_probabilities(logits, self.config.multi_label)

    def decide(self, logits: Tensor, languages: Tensor) -> Tensor:
        """Return class ids, `(batch_size,)`, or for multi-label a boolean mask, `(batch_size, num_labels)`."""
        if not self.config.multi_label:
            return logits.argmax(-1)
        return logits.sigmoid() > self.get_thresholds().to(logits)[self.calibration.get_head_indices(languages), None]

    def compute_contributions(self, tokens: PackedBatch, directions: Tensor) -> Tensor:
        """Return each token's contribution to `(logits * directions).sum(1)`, with shape `(token_count,)`.

        A contribution is gradient times input, plus the weights of the token's n-grams.
        """
        weights = self.calibration.weights[self.calibration.get_head_indices(tokens.languages)]
        with torch.enable_grad():
            gates = torch.ones_like(tokens.ids, dtype=directions.dtype, requires_grad=True)
            _, logits = self.compute_neural_outputs(replace(tokens, gates=gates))
            (contributions,) = torch.autograd.grad(
                (logits * directions * weights[:, :1]).sum(), gates, materialize_grads=True
            )
        return (
            contributions
            if self.ngrams is None
            else contributions + self.ngrams.compute_contributions(tokens, directions * weights[:, 1:])
        )
