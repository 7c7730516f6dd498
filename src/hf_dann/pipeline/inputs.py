"""The inputs of a run's stages, and their tokenization."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from hf_dann.adaptation.calibrator import Calibrator
from hf_dann.adaptation.class_prior import PriorConstraint
from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.adaptation.context import TrainingContext
from hf_dann.data import get_table_name
from hf_dann.data.examples import Examples, tokenize_tables
from hf_dann.data.label_tensors import is_labelled
from hf_dann.errors import InputError
from hf_dann.metrics import compute_kappa
from hf_dann.pipeline.fingerprint import compute_data_digest
from hf_dann.pipeline.migration import Checkpoint
from hf_dann.pipeline.stage_cache import StageCache
from hf_dann.runs.directory import DATA_DIGEST_FILE
from hf_dann.runs.record import Choices
from hf_dann.teachers.base import Teacher
from hf_dann.training.step_trainer import StepTrainer
from hf_dann.vectors.selection import compute_coverage

PROBED_ROWS, MIN_TRAINED_KAPPA = 200, 0.2  # of the test whether a model beats chance
COVERAGE_ROWS, COVERAGE_TOKENS = 200, 10_000


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """What the stages get besides the trainer, which has the model and the training arguments.

    Attributes:
        sources: The labelled tables.
        targets: A DANN's target tables.
        seen_hashes: Hashes of the texts that the model is already fitted to, or `None` if those are unknown.
        adaptation: The hyperparameters, or `None` for the defaults.
        teacher: A DANN's teacher, or `None` for the default.
        prior: The target's class prior, if the user gave it.
        checkpoint: The checkpoint to resume from.
        cache: Where the stages before the gradient steps keep their outputs.
        choices: What was chosen for the user, for the run's record.
        verbose: Whether to show progress.
        train_options: Further arguments of `Trainer.train`.
    """

    sources: list[Dataset]
    targets: list[Dataset] = field(default_factory=list)
    seen_hashes: np.ndarray | None
    adaptation: AdaptationConfig | None = None
    teacher: Teacher | None = None
    prior: PriorConstraint | None = None
    checkpoint: Checkpoint | None = None
    cache: StageCache = field(default_factory=StageCache)
    choices: Choices = field(default_factory=Choices)
    verbose: bool = False
    train_options: Mapping[str, Any] = field(default_factory=dict)

    def get_seen_hashes(self, is_trained: bool) -> np.ndarray | None:
        """Return the texts that must not be held out. A model that is at chance has not been fitted to any."""
        return np.zeros(0, np.uint64) if self.seen_hashes is None and not is_trained else self.seen_hashes


@dataclass(frozen=True)
class TokenizedData:
    """The run's `context`, a hash of its texts and labels, and the vectors' coverage of each language's words."""

    context: TrainingContext
    digest: str
    coverage: dict[str, float]

    @property
    def checkpoint_files(self) -> dict[str, Callable[[Path], object]]:
        """The writer of the digest, with which a checkpoint refuses other data."""
        return {DATA_DIGEST_FILE: lambda path: path.write_text(self.digest)}

    @property
    def usable_mask(self) -> Tensor:
        """A mask of the examples that have both a text and a label."""
        examples = self.context.examples
        return is_labelled(examples.labels) & (examples.tokens.lengths > self.context.model.config.special_tokens)


def tokenize_inputs(trainer: StepTrainer, inputs: RunInputs) -> TokenizedData:
    """Tokenize the tables, seed the RNG, and exclude the n-gram branch from the gradient steps.

    Raises:
        InputError: A table has no text, the source has no labelled text, the vectors do not cover a language, or the
            checkpoint was trained on other data.
    """
    model, tables, checkpoint = trainer.model, inputs.sources + inputs.targets, inputs.checkpoint
    if not inputs.sources:
        raise InputError("Training needs a train_dataset.")
    torch.manual_seed(trainer.args.seed)
    if model.ngrams is not None:
        model.ngrams.requires_grad_(False)
    examples = tokenize_tables(tables, trainer.processing_class, model.config)
    for table_id, table in enumerate(tables):
        if not examples.tokens.lengths[examples.table_ids == table_id].gt(model.config.special_tokens).any():
            raise InputError(f"{get_table_name(table)} has no text to train on.")
    context = TrainingContext(
        model, examples, inputs.adaptation or AdaptationConfig(), trainer.args.seed, inputs.verbose
    )
    data = TokenizedData(
        context, compute_data_digest(examples.hashes, examples.labels), measure_coverage(trainer, examples)
    )
    if checkpoint is not None and checkpoint.data_digest not in (None, data.digest):
        raise InputError(
            f"{checkpoint.path} was trained on other texts or labels. Resume it with the same tables in the same "
            "order, or load it as a model and start a new run from that."
        )
    if not data.usable_mask[examples.table_ids < len(inputs.sources)].any():
        raise InputError(f"{', '.join(map(get_table_name, inputs.sources))}: no row has both a text and a label.")
    return data


def measure_coverage(trainer: StepTrainer, examples: Examples) -> dict[str, float]:
    """Return, for each language, the fraction of the words in a sample that have a vector."""
    vectors, fractions = trainer.model.base_model.vectors, {}
    codes = [language or "all" for language, _ in examples.subsets]
    for code in dict.fromkeys(codes) if vectors is not None else []:
        indices = torch.tensor([other == code for other in codes])[examples.subset_ids].nonzero()[:, 0]
        max_tokens = COVERAGE_TOKENS + trainer.model.config.max_length
        tokens = examples.tokens.select(examples.sample_indices(indices, COVERAGE_ROWS, max_tokens, 0))
        ids, inverse = tokens.ids.unique(return_inverse=True)
        pieces = trainer.processing_class.convert_ids_to_tokens(ids.tolist())
        is_word = torch.tensor([any(map(str.isalpha, piece or "")) for piece in pieces], dtype=torch.bool)
        fractions[code] = compute_coverage(
            vectors, tokens, is_word[inverse], "the text" if code == "all" else f"the {code!r} text"
        )
    return fractions


def beats_chance(context: TrainingContext, inputs: RunInputs, labeled_indices: Tensor) -> bool:
    """Return whether the model is already trained for these examples. One with a new head is not."""
    if inputs.seen_hashes is not None and not len(inputs.seen_hashes):
        return False
    calibrator = Calibrator(context)
    indices = context.examples.sample_indices(labeled_indices, PROBED_ROWS, math.inf, context.seed)
    decisions = calibrator.decide(calibrator.compute_branch_logits(indices)).long()
    return compute_kappa(context.examples.labels[indices].numpy(), decisions.numpy()) > MIN_TRAINED_KAPPA
