"""Loading a DANN's tables, and choosing and building its model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from datasets import Dataset

from hf_dann.building.extractor_choice import choose_extractor
from hf_dann.building.language_choice import find_labse_languages
from hf_dann.building.new_models import extend_model, new_dann
from hf_dann.data import load_tables
from hf_dann.data.empty_labels import check_empty_labels
from hf_dann.data.multiple_tables import TableSources
from hf_dann.data.new_classes import find_new_classes
from hf_dann.errors import InputError
from hf_dann.inference.classifier import Classifier
from hf_dann.models import DannTokenizer
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.pipeline.data_checks import (
    check_alignment,
    check_retained_classes,
    collect_languages,
    collect_source_labels,
    collect_used_labels,
)
from hf_dann.pipeline.options import ModelOptions, TableOptions
from hf_dann.pipeline.run import select_hub_ids
from hf_dann.runs.record import Choices
from hf_dann.runs.summary_formatting import LABSE_ENCODER
from hf_dann.training.recipes import get_recipe_config
from hf_dann.vectors.loading import DEFAULT_VECTORS
from hf_dann.vectors.selection import ANY_LANGUAGE, choose_vocabulary, parse_vector_specs

CNN_SETTINGS = {"filter_widths", "filter_maps", "projection"}


@dataclass(frozen=True)
class DannData:
    """A DANN's tables, labels and languages.

    Attributes:
        sources: The labelled tables.
        targets: The target tables, which the model is chosen for.
        trained_targets: The same, or none under the recipe `source-only`.
        labels: All label names, those of a base model first.
        multi_label: Whether a text can have several labels.
        languages: The languages of all tables, the source's first.
        new_classes: The row count of each label that the source or the base model lacks.
    """

    sources: list[Dataset]
    targets: list[Dataset]
    trained_targets: list[Dataset]
    labels: list[str]
    multi_label: bool
    languages: list[str]
    new_classes: dict[str, int]


def load_dann_data(
    tables: tuple[TableSources, TableSources],
    default_languages: tuple[str | None, str | None],
    table_options: TableOptions,
    options: ModelOptions,
    base: Classifier | None,
    new_labels: Sequence[str],
) -> DannData:
    """Load the source and the target, given as pairs, and check their labels.

    Raises:
        InputError: A table cannot be read, or its labels do not suit the other tables or the base model.
    """
    keywords = table_options.to_keywords(base)
    sources = load_tables(tables[0], default_languages[0], **keywords)
    targets = load_tables(tables[1], default_languages[1], **keywords, labels_optional=True, partly_labelled=True)
    trained_targets = [] if options.recipe == "source-only" else targets
    labels, multi_label = collect_source_labels(sources)
    check_empty_labels(sources, trained_targets, table_options.empty_labels)
    languages = collect_languages(
        sources + targets, required=set(parse_vector_specs(options.vectors)) != {ANY_LANGUAGE}
    )
    labels = base.labels if base else labels
    added_classes = find_new_classes(labels, sources + trained_targets, new_labels)
    if base:
        check_retained_classes(labels, collect_used_labels(sources + trained_targets), "The training data")
    return DannData(sources, targets, trained_targets, [*labels, *added_classes], multi_label, languages, added_classes)


def resolve_dann_options(
    options: ModelOptions, data: DannData, base: Classifier | None
) -> tuple[ModelOptions, Choices]:
    """Choose the extractor and the encoder that the user left open, and return the reasons.

    Raises:
        InputError: An option has no effect with the extractor.
    """
    extractor, choices = options.extractor, Choices(options.recipe, new_classes=data.new_classes or None)
    cnn_options = options.vectors, options.teacher, options.dictionary, options.config.keys() & CNN_SETTINGS
    if base:
        extractor = str(base.model.config.extractor)
    elif extractor == "auto" and (options.encoder or any(cnn_options) or options.recipe == "paper"):
        extractor = "encoder" if options.encoder else "cnn"
    elif extractor == "auto":
        extractor, choices.extractor_reason = choose_extractor(data.targets or data.sources)
    options = replace(options, extractor=extractor)
    if options.vectors and options.has_encoder_extractor:
        raise InputError("--vectors goes with every extractor but 'encoder', which has its own.")
    if options.encoder and not options.has_encoder_extractor and options.recipe != "adapt":
        raise InputError("--encoder with another extractor is the teacher, which only the recipe 'adapt' has.")

    is_user_choice = base or options.encoder or options.vectors or options.teacher
    if options.auto_encoder and not is_user_choice and (options.recipe == "adapt" or options.has_encoder_extractor):
        if languages := find_labse_languages(data.sources, data.targets):
            options, choices.wide_languages = replace(options, encoder=LABSE_ENCODER), languages
        elif not collect_languages(data.targets, required=False):
            choices.may_choose_by_language = True
    return options, choices


def build_dann(
    options: ModelOptions, data: DannData, base: Classifier | None, choices: Choices
) -> tuple[ClassificationModel, DannTokenizer, Choices]:
    """Return the extended base model or a new one, its tokenizer, and `choices` with what it is built on."""
    if base:
        languages = data.languages or base.model.config.languages or [ANY_LANGUAGE]
        return *extend_model(base.model, base.tokenizer, dict.fromkeys(languages, data.labels)), choices
    vocabulary, encoder = None, None
    if options.has_encoder_extractor:
        encoder = options.encoder or DEFAULT_VECTORS
        choices = replace(choices, base_models=select_hub_ids([encoder]))
    else:
        tables, align = data.sources + data.trained_targets, options.recipe != "paper"
        vocabulary = choose_vocabulary(
            options.vectors, data.languages, align, options.dictionary, options.max_words, tables
        )
        check_alignment(vocabulary, tables)
        base_models = select_hub_ids(parse_vector_specs(options.vectors).values())
        is_unaligned = not align and vocabulary.rows is not None
        choices = replace(choices, base_models=base_models, alignments=vocabulary.alignments, unaligned=is_unaligned)
    config = get_recipe_config(options.recipe, options.extractor, is_cross_lingual=len(data.languages) > 1)
    model, tokenizer = new_dann(
        data.labels,
        multi_label=data.multi_label,
        vectors=vocabulary,
        encoder=encoder,
        languages=data.languages,
        ngrams=options.ngrams,
        **{**config, **options.config, "extractor": options.extractor},
    )
    return model, tokenizer, choices
