"""Configuration classes for DANN and MHAN."""

from dataclasses import field
from typing import TYPE_CHECKING, Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 3
EXTRACTORS = ("avg", "tfidf", "cnn", "han", "encoder")
CRITICS = ("wasserstein", "cross-entropy")
SHARING = ("none", "attention", "encoders", "both")
LAYERS = ("dense", "gru", "bigru")
ARCHITECTURES = ("han", "hnn", "nn")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise `ValueError` if `value` is not in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(choices)}.")


class TextConfig(PreTrainedConfig):
    """Configuration fields that DANN and MHAN share.

    Args:
        format_version: Version of the saved model format.
        vocab_size: Number of token ids.
        vector_size: Dimension of a token vector.
        vector_rows: Row count of the vector table with per-language vectors. If `None`, token ids index the table.
        languages: Languages with language-specific parameters, in the order of `language_ids`.
        hidden_size: Width of the dense, recurrent and attention layers.
        dropout: Dropout probability of the document features in training.
        max_length: Maximum number of tokens per document. Longer documents are truncated.
        special_tokens: Number of ids that the tokenizer returns for an empty text.
        max_sentence_length: Maximum number of tokens per sentence. Longer sentences are split.
        token_ngrams: Lengths of the token n-grams. An empty list disables the n-gram branch.
        lead_length: Number of leading tokens whose token n-grams get additional, separate weights.
        character_ngrams: Lengths of the character n-grams in the n-gram branch.
        ngram_features: Number of n-grams that have weights.
        spelling_size: Total number of characters in the vocabulary, used by character n-grams.
        encoder_pooling: `PoolingSettings` fields for a model with an encoder. Empty selects mean pooling.
        thresholds: Decision threshold on the probability for each label head of a multi-label model.
        pad_token_id: Id of the padding token.
        unknown_token_ids: Ids without content. A text with only these ids is treated as empty.

    Raises:
        ValueError: `format_version` is later than `FORMAT_VERSION`.
    """

    format_version: int = FORMAT_VERSION
    vocab_size: int = 1000
    vector_size: int = 384
    vector_rows: int | None = None
    languages: list[str] = field(default_factory=list)
    hidden_size: int = 100
    dropout: float | int = 0.5
    max_length: int = 1024
    special_tokens: int = 0
    max_sentence_length: int = 30
    token_ngrams: list[int] = field(default_factory=list)
    lead_length: int = 0
    character_ngrams: list[int] = field(default_factory=list)
    ngram_features: int = 0
    spelling_size: int = 0
    encoder_pooling: dict = field(default_factory=dict)
    thresholds: list[float] = field(default_factory=lambda: [0.5])
    pad_token_id: int | None = None
    unknown_token_ids: list[int] = field(default_factory=list)

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format version {self.format_version}, and this hf_dann reads up to version "
                f"{FORMAT_VERSION}. Upgrade hf_dann to open it."
            )
        # Each version only added fields, whose defaults match the earlier versions.
        self.format_version = FORMAT_VERSION
        super().__post_init__(**kwargs)
        # `save_pretrained` maps only the saved class, but a model directory must load with every Auto class.
        module, name = f"modeling_{self.model_type}", self.model_type.capitalize()
        self.auto_map = {
            "AutoConfig": f"configuration.{name}Config",
            "AutoModel": f"{module}.{name}Model",
            "AutoModelForSequenceClassification": f"{module}.{name}ForSequenceClassification",
        }

    if TYPE_CHECKING:  # narrows the base class's `int | None`

        @property  # type: ignore[misc]
        def num_labels(self) -> int:
            """The number of labels."""

    @property
    def multi_label(self) -> bool:
        """Whether the task is multi-label classification."""
        return self.problem_type == "multi_label_classification"

    @property
    def has_encoder_extractor(self) -> bool:
        """Whether the feature extractor is a pretrained encoder."""
        return getattr(self, "extractor", None) == "encoder"

    @property
    def label_names(self) -> list[str]:
        """The label names, ordered by id."""
        return [name for _, name in sorted((self.id2label or {}).items())]


@strict
class DannConfig(TextConfig):
    """Configuration of a domain-adversarial network. `TextConfig` documents the other arguments.

    Args:
        extractor: Feature extractor: `avg`, `tfidf`, `cnn`, `han` or `encoder`.
        filter_widths: Kernel widths of the CNN.
        filter_maps: Number of feature maps per kernel width.
        max_norm: Upper bound on the L2 norm of each row of the label head's weights, or `None`.
        projection: Whether each language's vectors are multiplied by a trainable K x K matrix.
        encoder_config: For `encoder`, the configuration of the Hugging Face encoder as a dictionary.
        int8_table: For `encoder`, whether its input embeddings are frozen and stored as int8.
        default_vectors: Whether the vectors are the input embeddings of the default encoder, which is then the teacher.
        critic: Critic loss: `wasserstein` or `cross-entropy`.
        num_domains: Number of domains that the critic discriminates.

    Raises:
        ValueError: `extractor` or `critic` is invalid, or `format_version` is later than `FORMAT_VERSION`.
    """

    model_type = "dann"

    extractor: str = "cnn"
    filter_widths: list[int] = field(default_factory=lambda: [3, 4, 5])
    filter_maps: int = 100
    max_norm: float | int | None = 3.0
    projection: bool = False
    encoder_config: dict | None = None
    int8_table: bool = False
    default_vectors: bool = False
    critic: str = "wasserstein"
    num_domains: int = 2

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        check_choice("extractor", self.extractor, EXTRACTORS)
        check_choice("critic", self.critic, CRITICS)


@strict
class MhanConfig(TextConfig):
    """Configuration of a multilingual hierarchical attention network. `TextConfig` documents the other arguments.

    Args:
        share: Components shared across languages: `none`, `attention`, `encoders` or `both`.
        layer: Encoder type of the word and sentence levels: `dense`, `gru` or `bigru`.
        architecture: `han`, or a baseline: `hnn` replaces attention by mean pooling, and `nn` is a label head on the
            mean token vector.
        tie_labels: Whether to add the logits of a shared head, which ties labels of the same name across languages.
        language_labels: Label names of each language, whose union is `id2label`. If `None`, or after `id2label` is
            replaced, every language has every label.
        encoder_config: Configuration, as a dictionary, of a frozen Hugging Face encoder whose logits are added to the
            network's. Its input embeddings must be the model's vectors.
        encoder_opening: Special token ids that the encoder expects before a text.
        encoder_closing: Special token ids that the encoder expects after a text.
        encoder_length: Maximum number of text tokens passed to the encoder.

    Raises:
        ValueError: `share`, `layer` or `architecture` is invalid, or `format_version` is later than `FORMAT_VERSION`.
    """

    model_type = "mhan"

    share: str = "both"
    layer: str = "dense"
    architecture: str = "han"
    tie_labels: bool = False
    language_labels: list[list[str]] | None = None
    encoder_config: dict | None = None
    encoder_opening: list[int] = field(default_factory=list)
    encoder_closing: list[int] = field(default_factory=list)
    encoder_length: int = 126

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        check_choice("share", self.share, SHARING)
        check_choice("layer", self.layer, LAYERS)
        check_choice("architecture", self.architecture, ARCHITECTURES)

    @property
    def label_sets(self) -> list[list[int]]:
        """The label ids of each language."""
        ids = {name: index for index, name in enumerate(self.label_names)}
        if self.language_labels and set().union(*self.language_labels) == set(ids):
            return [[ids[name] for name in names] for names in self.language_labels]
        return [list(ids.values()) for _ in self.languages or [""]]
