"""Parsing the keyword arguments of `train` and `train_mhan` into typed options."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig, TrainerCallback

from hf_dann.building.new_models import check_settings
from hf_dann.data.label_cells import EmptyLabels
from hf_dann.data.tables import TableSource
from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models.configuration import TextConfig
from hf_dann.training.arguments import TextTrainingArguments, get_field_names
from hf_dann.vectors.loading import MAX_WORDS
from hf_dann.vectors.selection import VectorsSpec

NULLABLE_OPTIONS = {"max_norm", "save_total_limit", "ddp_broadcast_buffers"}  # for the others, None means the default
FITTED_SETTINGS = {"num_domains", "thresholds", "languages", "unknown_token_ids"}  # training determines these


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `load_table` that apply to all tables of a run."""

    text_column: str | Sequence[str] | None = None
    label_column: str | None = None
    domain_column: str | None = None
    language_column: str | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    empty_labels: EmptyLabels | None = None
    literal_labels: bool = False
    encoding: str | None = None
    format: str | None = None

    def to_keywords(self, base: Classifier | None) -> dict[str, Any]:
        """Return the arguments of `load_tables`. `multi_label` defaults to that of the `base` model."""
        default = base is not None and base.model.config.multi_label
        return vars(self) | {"multi_label": default if self.multi_label is None else self.multi_label}


@dataclass(frozen=True)
class TrainerOptions:
    """The arguments of the stock `Trainer` that a run passes on."""

    eval_dataset: TableSource | None = None
    callbacks: list[TrainerCallback] | None = None
    compute_metrics: Callable[..., dict[str, float]] | None = None
    compute_loss_func: Callable[..., torch.Tensor] | None = None


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options that determine the model. `train` and `train_mhan` describe those that are not listed here.

    Attributes:
        config: The user's overrides of the model's configuration.
        auto_encoder: Whether the data may decide the encoder. The runs of earlier formats did not let it.
    """

    config: Mapping[str, Any] = field(default_factory=dict)
    recipe: str = "adapt"
    extractor: str = "auto"
    vectors: VectorsSpec = None
    encoder: PathLike | None = None
    teacher: PathLike | Classifier | None = None
    dictionary: PathLike | None = None
    max_words: int = MAX_WORDS
    ngrams: bool = True
    auto_encoder: bool = True

    @property
    def has_encoder_extractor(self) -> bool:
        """Whether the feature extractor is a pretrained encoder."""
        return self.extractor == "encoder"

    def list_new_model_options(self) -> list[str]:
        """Return the names of the given options that only a new model can take."""
        is_given = {"vectors": self.vectors, "dictionary": self.dictionary, "ngrams": not self.ngrams}
        return [*self.config, *(name for name in is_given if is_given[name])]


@dataclass(frozen=True)
class Options[Arguments: TextTrainingArguments]:
    """The keyword arguments of a run, by their recipient. `config` and `arguments` override a recipe's defaults."""

    table: TableOptions
    trainer: TrainerOptions
    config: dict[str, Any]
    arguments: dict[str, Any]
    arguments_class: type[Arguments]

    def create_arguments(self, output_directory: Path, recipe_arguments: dict[str, Any]) -> Arguments:
        """Return the training arguments, and seed the RNG for the model that is built next."""
        defaults: dict[str, Any] = {"disable_tqdm": True, "use_cpu": not torch.cuda.is_available()}
        try:
            args = self.arguments_class(os.fspath(output_directory), **defaults | recipe_arguments | self.arguments)
        except ValueError as error:
            raise InputError(str(error)) from error
        torch.manual_seed(args.seed)
        return args


def parse_options[Arguments: TextTrainingArguments](
    keywords: dict[str, Any], config_class: type[TextConfig], arguments_class: type[Arguments]
) -> Options[Arguments]:
    """Sort keyword arguments by the dataclass that has a field of their name.

    Raises:
        TypeError: A keyword is unknown.
        InputError: A keyword cannot take effect, or is an invalid setting of the model.
    """
    recipients = [get_field_names(kind) for kind in (TableOptions, TrainerOptions, config_class, arguments_class)]
    if unknown := set(keywords).difference(*recipients):
        raise TypeError(f"Unknown arguments: {', '.join(sorted(unknown))}.")
    if keywords.get("resume_from_checkpoint"):
        raise InputError("resume_from_checkpoint is not supported here. Pass resume=True with the same output_dir.")
    given = {name: value for name, value in keywords.items() if value is not None or name in NULLABLE_OPTIONS}
    table, trainer, config, arguments = ({name: given[name] for name in given if name in names} for names in recipients)
    check_settings(config, FITTED_SETTINGS | get_field_names(PreTrainedConfig))
    try:
        config_class(**config)
    except (ValueError, StrictDataclassError) as error:
        raise InputError(str(error)) from error
    return Options(TableOptions(**table), TrainerOptions(**trainer), config, arguments, arguments_class)
