"""Training arguments with defaults for this package's small networks."""

import math
import os
from dataclasses import dataclass, fields
from typing import Any

import torch
from transformers import TrainingArguments

from hf_dann.errors import InputError
from hf_dann.training.unsupported import check_arguments

RECORDED_FIELDS = ("max_steps", "learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps", "seed")


def get_field_names(dataclass_or_instance: Any) -> set[str]:
    """Return the field names of a dataclass, such as a configuration or training arguments class."""
    return {field.name for field in fields(dataclass_or_instance)}


@dataclass
class TextTrainingArguments(TrainingArguments):
    """The arguments shared by both trainers.

    These defaults differ from those of `TrainingArguments`: `num_train_epochs` is 0, which without `max_steps` derives
    the step count from the dataset size; `learning_rate` is 2e-3 and constant; gradients are not clipped; a run logs 20
    times and saves 4 checkpoints, of which the last is kept; NaN losses are not filtered; buffers are not broadcast;
    and `report_to` is "none". `docs/trainers.md` lists the unsupported arguments.

    Args:
        validation_share: Fraction of the labeled rows held out for calibration, early stopping and the verdict.
        max_validation_rows: Maximum number of held-out rows per group.
        average_weights: Whether the final weights are the moving average of the weights.
        calibrate: Whether to fit the two branch weights and the label biases on the held-out rows.

    Raises:
        InputError: If an argument is out of range or unsupported.
    """

    num_train_epochs: float = 0.0
    learning_rate: float = 2e-3
    lr_scheduler_type: str = "constant_with_warmup"
    max_grad_norm: float = 0.0
    per_device_eval_batch_size: int = 256
    logging_steps: float = 0.05
    save_steps: float = 0.25
    save_total_limit: int | None = 1
    logging_nan_inf_filter: bool = False
    ddp_broadcast_buffers: bool | None = False
    dataloader_pin_memory: bool = False
    report_to: str | list[str] | None = "none"

    validation_share: float = 0.1
    max_validation_rows: int = 500
    average_weights: bool = True
    calibrate: bool = True

    @property
    def device(self) -> torch.device:
        """The device, but never "cpu:0", to which transformers 5.17 cannot load a checkpoint in distributed runs."""
        device = super().device
        return torch.device("cpu") if device.type == "cpu" else device

    @property
    def batch_seed(self) -> int:
        """The RNG seed of the batch sampler."""
        return self.seed if self.data_seed is None else self.data_seed

    def get_recorded_settings(self) -> dict[str, Any]:
        """Return the settings for the run record: `RECORDED_FIELDS`, and every field added to `TrainingArguments`."""
        added_names = get_field_names(self) - get_field_names(TrainingArguments)
        return {name: getattr(self, name) for name in (*RECORDED_FIELDS, *sorted(added_names))}

    def count_epoch_steps(self, row_count: int) -> int:
        """Return the number of optimizer steps in one pass over `row_count` rows."""
        return math.ceil(
            row_count / self.per_device_train_batch_size / self.world_size / self.gradient_accumulation_steps
        )

    def resolve_max_steps(self, epoch_steps: int, default_epochs: int, bounds: tuple[int, int]) -> int:
        """Return `max_steps` if given, else that of `num_train_epochs`, else `default_epochs` within `bounds`."""
        if self.max_steps > 0:
            return self.max_steps
        default_steps = min(bounds[1], max(bounds[0], default_epochs * epoch_steps))
        return math.ceil(self.num_train_epochs * epoch_steps) or default_steps

    def __post_init__(self) -> None:
        if not 0 <= self.validation_share < 1:
            raise InputError(f"validation_share is {self.validation_share}; expected at least 0 and less than 1.")
        for name in ("max_steps", "per_device_train_batch_size", "learning_rate"):
            if not (value := getattr(self, name)) > 0 and not (name == "max_steps" and value < 0):
                raise InputError(f"{name} must be positive, got {value}.")
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.accelerator.is_available():
            self.use_cpu = True  # otherwise each `torchrun` process would train an independent model
        check_arguments(self)  # before the base class, which requires the libraries of the unsupported features
        super().__post_init__()


@dataclass
class DannTrainingArguments(TextTrainingArguments):
    """Arguments of `DannTrainer`. The defaults are the `adapt` recipe; `TextTrainingArguments` lists the others.

    `per_device_train_batch_size` is 32, and applies to the source and the target separately.

    Args:
        adversarial_weight: The paper's lambda, which scales the critic's gradient with respect to the features. 0
            disables the critic.
        n_critic: Number of critic steps per model step.
        critic_learning_rate: Learning rate of the critic's separate Adam optimizer.
        critic_clip: Weight clipping bound of a Wasserstein critic.
        fresh_critic_batches: Whether each critic step samples a new batch instead of reusing the model step's features.
        self_training_rounds: Number of self-training rounds, each of which recomputes the target's pseudo-labels. 0
            disables self-training.
        token_budget: Maximum number of tokens for fine-tuning the encoder as the teacher.
        budgeted: Whether half of `token_budget` also limits the steps of an `encoder` model. `auto` sets it.
        word_dropout: Fraction of the tokens dropped from a pseudo-labeled text in the student's input.
        target_shares: The target's class prior, keyed by label, if it is known.
        max_target_rows: Maximum number of unlabeled rows sampled for self-training and the verdict.
        encoder_learning_rate: Learning rate of a pretrained encoder's weights.
        projection_learning_rate: Learning rate of the projections. At the paper's 0.01 they diverge, and the model
            does not learn.
    """

    per_device_train_batch_size: int = 32

    adversarial_weight: float = 2.0
    n_critic: int = 5
    critic_learning_rate: float = 5e-4
    critic_clip: float = 0.01
    fresh_critic_batches: bool = False
    self_training_rounds: int = 8
    token_budget: int = 64_000
    budgeted: bool = False
    word_dropout: float = 0.3
    target_shares: dict[str, float] | None = None
    max_target_rows: int = 20_000
    encoder_learning_rate: float = 5e-5
    projection_learning_rate: float = 3e-4

    @property
    def runs_teacher(self) -> bool:
        """Whether an encoder extractor is first fine-tuned as the teacher. A budgeted run alone has too few steps."""
        return self.self_training_rounds > 0 or self.budgeted


@dataclass
class MhanTrainingArguments(TextTrainingArguments):
    """Arguments of `MhanTrainer`; `TextTrainingArguments` lists the others.

    `per_device_train_batch_size` is 16, and applies to each language separately.

    Args:
        small_share: A language with less than this fraction of the largest language's row count gets proportionally
            smaller batches, so that the shared parameters do not overfit its rows.
        rounds: Number of times the validation loss is evaluated. The model of the best round is kept.
        patience: Number of rounds without improvement after which training stops early.
    """

    per_device_train_batch_size: int = 16

    small_share: float = 0.3
    rounds: int = 10
    patience: int = 3
