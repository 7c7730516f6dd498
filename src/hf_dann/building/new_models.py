"""Construction of untrained models and their tokenizers, and extension of trained ones to new languages and labels."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch

from hf_dann.building.encoders import load_encoder
from hf_dann.errors import InputError
from hf_dann.models import (
    DannConfig,
    DannForSequenceClassification,
    DannTokenizer,
    MhanConfig,
    MhanForSequenceClassification,
)
from hf_dann.models.configuration import TextConfig
from hf_dann.models.embeddings import BLOCK_ROWS, quantize
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.models.tokenization import decode_vocabulary
from hf_dann.models.unknown_tokens import find_unknown_token_ids
from hf_dann.vectors.loading import DEFAULT_VECTORS
from hf_dann.vectors.selection import choose_vocabulary
from hf_dann.vectors.vocabulary import Vocabulary, select_padding_token

NGRAM_DEFAULTS = {"token_ngrams": [1, 2], "lead_length": 16}
DANN_DEFAULTS = {**NGRAM_DEFAULTS, "filter_widths": [1, 2, 3], "max_norm": None}
MHAN_DEFAULTS = {
    **NGRAM_DEFAULTS,
    "character_ngrams": [2, 3, 4, 5],
    "max_length": 900,
    "dropout": 0.3,
    "layer": "bigru",
}
NO_NGRAMS = {"token_ngrams": [], "lead_length": 0, "character_ngrams": []}

# These are derived from the labels, the vectors, the encoder or the fitted n-grams.
DERIVED_SETTINGS = {
    *("format_version", "id2label", "label2id", "problem_type", "language_labels"),
    *("vocab_size", "vector_size", "vector_rows", "default_vectors", "special_tokens", "pad_token_id"),
    *("encoder_config", "encoder_opening", "encoder_closing", "ngram_features", "spelling_size"),
}


def check_settings(settings: Mapping[str, Any], extra_derived: Collection[str] = ()) -> None:
    """Reject `settings` that model construction would overwrite: `DERIVED_SETTINGS` and `extra_derived`."""
    rejected = [name for name in settings if name in DERIVED_SETTINGS or name in extra_derived]
    if settings.get("encoder_pooling"):  # only {} has an effect, which is mean pooling
        rejected.append("encoder_pooling")
    if rejected:
        raise InputError(
            f"{', '.join(rejected)} cannot be set: the data, the vectors or the encoder determine it. Leave it out."
        )


def resolve_length(settings: Mapping[str, Any], name: str, default: int, limit: int, encoder: str) -> int:
    """Return the length setting `name` or `default`, rejecting a value above the encoder's `limit`."""
    length = settings.get(name, default)
    if length > limit:
        raise InputError(
            f"{name} is {length:,}, but the encoder {encoder} supports at most {limit:,} tokens. Lower it, or choose a "
            "model without an encoder, such as --extractor cnn."
        )
    return int(length)


def build_label_config(labels: Sequence[str], multi_label: bool) -> dict[str, Any]:
    """Return the configuration fields that define the labels and the problem type."""
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {name: index for index, name in enumerate(labels)},
        "problem_type": "multi_label_classification" if multi_label else "single_label_classification",
    }


def attach_vocabulary(model: ClassificationModel, vocabulary: Vocabulary) -> DannTokenizer:
    """Assign the vectors of `vocabulary` to a new `model`, and return the matching tokenizer."""
    vocabulary.assign_buffers(model.base_model.vectors)
    tokenizer = vocabulary.build_tokenizer(model.config.languages, model.config.max_length)
    model.config.pad_token_id = tokenizer.pad_token_id
    if model.config.character_ngrams or getattr(model.config, "extractor", "han") == "han":
        spellings = decode_vocabulary(vocabulary.backend)
        model.read_vocabulary(spellings + [""] * (model.config.vocab_size - len(spellings)))
    return tokenizer


def build_encoder_dann(name: str, settings: dict[str, Any]) -> tuple[DannForSequenceClassification, DannTokenizer]:
    """Build a DANN whose extractor is the pretrained encoder `name`, and its tokenizer."""
    pretrained = load_encoder(name, use_mean_pooling=settings.get("encoder_pooling") == {})
    encoder, backend = pretrained.model, pretrained.tokenizer.backend_tokenizer
    length = resolve_length(settings, "max_length", pretrained.default_max_length, pretrained.max_length, name)
    tokenizer = DannTokenizer(
        tokenizer_object=backend,
        model_max_length=length,
        pad_token=pretrained.tokenizer.pad_token or select_padding_token(backend),
    )
    embedding = encoder.get_input_embeddings()
    settings.setdefault("unknown_token_ids", find_unknown_token_ids(backend))
    settings |= {
        "encoder_config": pretrained.config_dict,
        "encoder_pooling": pretrained.pooling_settings,
        "vocab_size": encoder.config.vocab_size,
        "max_length": length,
        "special_tokens": len(backend.encode("").ids),
        "int8_table": pretrained.has_standard_embedding and settings.get("int8_table", True),
        "pad_token_id": tokenizer.pad_token_id,
    }
    model = DannForSequenceClassification(DannConfig(**{"dropout": 0.1, **settings}))
    extractor = model.dann.extractor
    pretrained.copy_into(extractor.encoder, extractor.pooling, with_table=not model.config.int8_table)
    if model.config.int8_table:
        quantized_embedding = extractor.encoder.get_input_embeddings()
        quantized_embedding.table, quantized_embedding.scale = quantize(embedding.weight.detach().split(BLOCK_ROWS))
    return model, tokenizer


def new_dann(
    labels: Sequence[str],
    *,
    multi_label: bool = False,
    vectors: Any = None,
    encoder: str | os.PathLike[str] | None = None,
    languages: Sequence[str] = (),
    ngrams: bool = True,
    **config: Any,
) -> tuple[DannForSequenceClassification, DannTokenizer]:
    """Create an untrained DANN of the `adapt` recipe, and its tokenizer.

    Args:
        labels: The label names, in id order.
        multi_label: Whether a text can have several labels.
        vectors: Any input of `load_vectors`, or a dictionary of such inputs by language, which are aligned to the
            first.
        encoder: The directory or Hub id of a Hugging Face encoder to use as the extractor.
        languages: The language codes, source first, if they have language-specific vectors or projections.
        ngrams: Whether the model has the n-gram branch.
        **config: Any other argument of `DannConfig`.

    Returns:
        The model and its tokenizer.

    Raises:
        InputError: If `config` sets a derived field, `max_length` exceeds the encoder's limit, or `vectors` or
            `encoder` cannot be loaded.

    Example:
        >>> model, tokenizer = hf_dann.new_dann(["negative", "positive"], extractor="cnn")
    """
    check_settings(config)
    settings = {**DANN_DEFAULTS, **({} if ngrams else NO_NGRAMS), **build_label_config(labels, multi_label), **config}
    if encoder is not None or settings.get("extractor") == "encoder":
        return build_encoder_dann(str(encoder or DEFAULT_VECTORS), {**settings, "extractor": "encoder"})
    vocabulary = choose_vocabulary(vectors, languages)
    has_language_parameters = vocabulary.rows is not None or settings.get("projection")
    languages = list(vocabulary.languages or languages) if has_language_parameters else []
    settings |= {**vocabulary.get_config_fields(), "languages": languages, "default_vectors": vocabulary.is_default}
    settings.setdefault("unknown_token_ids", find_unknown_token_ids(vocabulary.backend))
    model = DannForSequenceClassification(DannConfig(**settings))
    return model, attach_vocabulary(model, vocabulary)


def new_mhan(
    labels: Mapping[str, Sequence[str]],
    *,
    multi_label: bool = False,
    vectors: Any = None,
    encoder: str | os.PathLike[str] | None = None,
    ngrams: bool = True,
    **config: Any,
) -> tuple[MhanForSequenceClassification, DannTokenizer]:
    """Create an untrained MHAN and its tokenizer.

    Args:
        labels: The label names of each language.
        multi_label: Whether a text can have several labels.
        vectors: Any input of `load_vectors`, or a dictionary of such inputs by language, which are aligned to the
            first.
        encoder: The directory or Hub id of a Hugging Face encoder whose logits are added to the network's. Its input
            embeddings become the vectors.
        ngrams: Whether the model has the n-gram branch.
        **config: Any other argument of `MhanConfig`.

    Returns:
        The model and its tokenizer.

    Raises:
        InputError: If `config` sets a derived field, `encoder` is combined with `vectors` or a baseline `architecture`,
            `encoder_length` exceeds the encoder's limit, or `vectors` or `encoder` cannot be loaded.
    """
    check_settings(config, extra_derived=["languages", "encoder_pooling"])
    if encoder is not None and vectors is not None:
        raise InputError("An MHAN with an encoder uses its input embeddings. Pass --encoder or --vectors, not both.")
    if encoder is not None and config.get("architecture", "han") != "han":
        raise InputError(f"architecture={config['architecture']!r} is a baseline and must be used without an encoder.")
    pretrained = None if encoder is None else load_encoder(os.fspath(encoder))
    if pretrained is not None:
        encoder_fields = pretrained.get_mhan_config_fields()
        limit = pretrained.max_length - len(encoder_fields["encoder_opening"]) - len(encoder_fields["encoder_closing"])
        length = resolve_length(
            config, "encoder_length", encoder_fields["encoder_length"], limit, os.fspath(encoder or "")
        )
        config |= encoder_fields | {"encoder_length": length}
        pretrained = replace(pretrained, tokenizer=None)  # a multilingual tokenizer uses 300 MB
    vocabulary = choose_vocabulary(vectors if encoder is None else os.fspath(encoder), list(labels))
    # A tied label head requires a feature space that all languages share.
    config.setdefault("tie_labels", config.get("share", "both") in ("encoders", "both") and len(labels) > 1)
    languages = list(vocabulary.languages or labels)
    label_sets = [list(labels[language]) for language in languages]
    has_same_labels = all(names == label_sets[0] for names in label_sets)
    all_labels = label_sets[0] if has_same_labels else sorted(set().union(*label_sets))
    settings = {
        **MHAN_DEFAULTS,
        **({} if ngrams else NO_NGRAMS),
        **build_label_config(all_labels, multi_label),
        **config,
    }
    settings.setdefault("unknown_token_ids", find_unknown_token_ids(vocabulary.backend))
    model = MhanForSequenceClassification(
        MhanConfig(**settings, **vocabulary.get_config_fields(), languages=languages, language_labels=label_sets)
    )
    if pretrained is not None:
        pretrained.initialize_mhan(model, vocabulary)
    del pretrained  # before the tokenizer is built, which lowers the peak memory
    return model, attach_vocabulary(model, vocabulary)


def compute_config_changes(config: TextConfig, labels: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the fields of `config` that change when the languages and labels in `labels` are added.

    Existing languages and labels keep their indices.
    """
    new_languages = []
    if config.languages:  # a model without language-specific parameters accepts any language
        new_languages = [code for code in labels if code not in config.languages]
    if new_languages and config.vector_rows is not None:
        raise InputError(
            f"This model has language-specific vectors for {', '.join(config.languages)}, and none for "
            f"{', '.join(new_languages)}. Train a new one with --vectors for every language."
        )
    languages = [*config.languages, *new_languages]
    all_labels = list(dict.fromkeys(chain(config.label_names, *labels.values())))
    changes: dict[str, Any] = {"languages": languages, **build_label_config(all_labels, config.multi_label)}
    if isinstance(config, MhanConfig) and config.languages:
        existing_labels = {}
        for code, label_ids in zip(config.languages, config.label_sets, strict=True):
            existing_labels[code] = [config.label_names[label] for label in label_ids]
        changes["language_labels"] = [
            list(dict.fromkeys([*existing_labels.get(code, []), *labels.get(code, [])])) for code in languages
        ]
    return {name: value for name, value in changes.items() if value != getattr(config, name)}


@torch.no_grad()
def extend_model(
    model: ClassificationModel, tokenizer: DannTokenizer, labels: Mapping[str, Sequence[str]]
) -> tuple[ClassificationModel, DannTokenizer]:
    """Return a copy of `model` extended to the languages and labels in `labels`, or `model` if it has them all.

    Existing weights are preserved. In a DANN, the classifier weights of a new label are initialized to 0.
    """
    config = model.config
    config.unknown_token_ids = config.unknown_token_ids or find_unknown_token_ids(tokenizer.backend_tokenizer)
    changes = compute_config_changes(config, labels)
    if not changes:
        return model, tokenizer
    extended_model = type(model)(type(config).from_dict({**config.to_dict(), **changes}))
    if isinstance(extended_model, DannForSequenceClassification):
        extended_model.classifier.weight.zero_()
        extended_model.classifier.bias.zero_()
    weights = extended_model.state_dict()
    for name, value in model.state_dict().items():
        weights[name][tuple(map(slice, value.shape))] = value
    tokenizer = DannTokenizer(
        tokenizer_object=tokenizer.backend_tokenizer,
        languages=extended_model.config.languages,
        **{
            key: getattr(tokenizer, key) for key in ("by_word", "model_max_length", "pad_token", "split_special_tokens")
        },
    )
    return extended_model, tokenizer
