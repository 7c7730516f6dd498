"""The stages of an MHAN's run between loading and saving."""

import math

import numpy as np
import torch
from torch import Tensor
from transformers.trainer_utils import TrainOutput

from hf_dann.adaptation.calibrator import DIAGNOSTIC_ROWS, Calibrator
from hf_dann.adaptation.context import TrainingContext
from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.errors import InputError
from hf_dann.models import MhanForSequenceClassification
from hf_dann.pipeline.inputs import RunInputs, TokenizedData, beats_chance, tokenize_inputs
from hf_dann.pipeline.mhan_rounds import LanguageSplit, ValidationRounds
from hf_dann.pipeline.summary import record_run
from hf_dann.training.arguments import MhanTrainingArguments
from hf_dann.training.plan import StepPlan
from hf_dann.training.step_trainer import StepTrainer


def fit_mhan(trainer: StepTrainer, inputs: RunInputs) -> TrainOutput:
    """Train `trainer.model` in place, and give the trainer the run's record.

    Args:
        trainer: The model, its tokenizer and the training arguments.
        inputs: The tables, and what to resume from.

    Returns:
        The result of the stock training loop.

    Raises:
        InputError: The data does not suit the model or the checkpoint, or the loss is not finite.
    """
    args, model, checkpoint = trainer.args, trainer.model, inputs.checkpoint
    assert isinstance(args, MhanTrainingArguments) and isinstance(model, MhanForSequenceClassification)

    # Split
    data = tokenize_inputs(trainer, inputs)
    examples, splits = data.context.examples, split_languages(data, inputs, args)
    for language_id in set(range(len(model.heads))) - set(splits):  # the other languages' predictions must not change
        for weight in model.get_language_parameters(language_id):
            weight.requires_grad_(False)
    if model.pretrained is not None:
        model.pretrained.requires_grad_(False)

    # Gradient steps, with the linear fits and calibration as hooks after each validation round
    max_row_count, samplers = max(len(split.training) for split in splits.values()), []
    for index, split in enumerate(splits.values()):
        scale = min(1, len(split.training) / max_row_count / args.small_share)
        samplers.append(
            CyclicBatchSampler(
                split.training, math.ceil(args.per_device_train_batch_size * scale), args.batch_seed, index
            )
        )
    epoch_steps = args.count_epoch_steps(max_row_count)
    max_steps = args.resolve_max_steps(epoch_steps, 12, bounds=(400, 20_000))
    rounds = ValidationRounds(data.context, splits, args, max_steps)
    if checkpoint is None and args.eval_strategy != "no":  # evaluation may come before the first round ends
        rounds.fit_linear_parts(rounds.training_labels)
    average_steps, files = min(np.diff([0, *rounds.end_steps])) / 3, data.checkpoint_files
    plan = StepPlan(
        examples, samplers, examples.build_packed_inputs, epoch_steps, max_steps, average_steps, rounds, files
    )
    output = trainer.take_gradient_steps(plan, checkpoint.path if checkpoint else None, **inputs.train_options)

    # Summary
    record_run(trainer, inputs, data, rounds.summarize(trainer.loaded_step))
    return output


def split_languages(data: TokenizedData, inputs: RunInputs, args: MhanTrainingArguments) -> dict[int, LanguageSplit]:
    """Hold out validation rows of each language that has labelled text, and return the splits by language id."""
    context, examples, usable_mask = data.context, data.context.examples, data.usable_mask
    language_ids = examples.tokens.languages[usable_mask].unique().tolist()
    parts = [(usable_mask & (examples.tokens.languages == language_id)).nonzero()[:, 0] for language_id in language_ids]
    held_out = []
    for language_id, indices in zip(language_ids, parts, strict=True):
        check_language_labels(context, language_id, indices)
        is_trained = beats_chance(context, inputs, indices)
        limits = args.validation_share, args.max_validation_rows, args.seed, inputs.get_seen_hashes(is_trained)
        validation = examples.sample_validation_indices(indices, *limits)
        diagnostic = examples.sample_indices(indices, DIAGNOSTIC_ROWS, math.inf, args.seed)
        is_unchecked = is_trained and len(validation) < context.config.min_validation_rows
        held_out.append(
            (validation, diagnostic, Calibrator(context).compute_confidence(diagnostic) if is_unchecked else None)
        )
    all_validation = torch.cat([validation for validation, _, _ in held_out])
    return {
        language_id: LanguageSplit(indices, examples.exclude_duplicates_of(indices, all_validation), *rest)
        for language_id, indices, rest in zip(language_ids, parts, held_out, strict=True)
    }


def check_language_labels(context: TrainingContext, language_id: int, indices: Tensor) -> None:
    """Refuse examples with a label that their language lacks in the model."""
    config = context.model.config
    label_ids = context.task.compute_class_prior(context.examples.labels[indices]).nonzero()[:, 0].tolist()
    if unknown_ids := sorted(set(label_ids) - set(context.model.label_sets[language_id])):
        names = ", ".join(repr(config.label_names[label_id]) for label_id in unknown_ids)
        raise InputError(f"The model's language {config.languages[language_id]!r} does not have the labels {names}.")
