"""The stages of a DANN's run between loading and saving. `docs/method.md` describes each."""

import sys
from dataclasses import replace

import torch
from torch import Tensor
from transformers.trainer_utils import TrainOutput

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.pseudo_labeler import PseudoLabeler
from hf_dann.adaptation.splits import DataSplit, split_examples
from hf_dann.adaptation.stage_outputs import PseudoLabels, TeacherOutput
from hf_dann.errors import InputError
from hf_dann.pipeline.dann_plan import DannCalibration, plan_dann_steps, prepare_student
from hf_dann.pipeline.inputs import RunInputs, beats_chance, tokenize_inputs
from hf_dann.pipeline.migration import migrate_weights
from hf_dann.pipeline.summary import record_run, summarize_dann
from hf_dann.teachers.base import Teacher, TeacherInputs
from hf_dann.teachers.selection import select_default_teacher
from hf_dann.training.adversarial_trainer import AdversarialTrainer
from hf_dann.training.arguments import DannTrainingArguments


def fit_dann(trainer: AdversarialTrainer, inputs: RunInputs) -> TrainOutput:
    """Train `trainer.model` in place, and give the trainer the run's record.

    Args:
        trainer: The model, its tokenizer and the training arguments.
        inputs: The tables, the teacher, and what to resume from.

    Returns:
        The result of the stock training loop.

    Raises:
        InputError: The data does not suit the options or the checkpoint, or the loss is not finite.
    """
    args, model, checkpoint, cache = trainer.args, trainer.model, inputs.checkpoint, inputs.cache

    # Split
    data = tokenize_inputs(trainer, inputs)
    context, is_target = data.context, data.context.examples.table_ids >= len(inputs.sources)
    is_trained = beats_chance(context, inputs, (data.usable_mask & ~is_target).nonzero()[:, 0])
    may_self_train = args.self_training_rounds > 0 and args.max_target_rows >= context.config.min_unlabeled_rows
    limits = args.validation_share, args.max_validation_rows, inputs.get_seen_hashes(is_trained)
    split = split_examples(context, is_target, *limits, allow_cross_validation=may_self_train)
    requires_target = inputs.prior is not None or (inputs.teacher is not None and inputs.teacher.requires_target)
    if requires_target and not (args.self_training_rounds and len(split.unlabeled_target)):
        raise InputError("teacher and target_shares need unlabelled target rows and the recipe 'adapt'.")
    domain_ids = prepare_student(context, split, args)

    pseudo_labels = (checkpoint.pseudo_labels if checkpoint else None) or cache.load(PseudoLabels)
    if pseudo_labels is None:
        # Teacher
        teacher = inputs.teacher or select_default_teacher(model.config, is_trained, args.runs_teacher)
        unlabeled_indices, teacher_inputs = sample_teacher_inputs(teacher, context, split, args)
        teacher_output = None
        if len(unlabeled_indices) or teacher.initializes_student:
            teacher_output = cache.load(TeacherOutput) or cache.store(teacher.predict_logits(teacher_inputs))

        # Pseudo-labels
        labeler = PseudoLabeler(context, split, unlabeled_indices, args.self_training_rounds, inputs.prior, is_trained)
        pseudo_labels = cache.store(labeler.fit(teacher_output))
        del teacher_output  # it holds a copy of the encoder and all embeddings
    model.load_state_dict(pseudo_labels.student_weights, strict=False)
    if model.ngrams is not None:
        model.ngrams.restore(pseudo_labels.ngram_state)
    pseudo_labels = replace(pseudo_labels, student_weights={})  # a checkpoint has later ones

    # Gradient steps, and calibration. That is a hook on the last step, so that its evaluation and checkpoint have it.
    calibration = DannCalibration(context, split, pseudo_labels, args.calibrate)
    plan = plan_dann_steps(data, split, pseudo_labels, domain_ids, calibration, args, checkpoint)
    with migrate_weights(model, checkpoint):
        output = trainer.take_gradient_steps(plan, checkpoint.path if checkpoint else None, **inputs.train_options)

    # Summary
    record_run(trainer, inputs, data, summarize_dann(trainer, calibration))
    return output


def sample_teacher_inputs(
    teacher: Teacher, context: TrainingContext, split: DataSplit, args: DannTrainingArguments
) -> tuple[Tensor, TeacherInputs]:
    """Return the unlabelled examples for self-training, which are none if too few, and all that the teacher reads."""
    config = context.config
    unlabeled = teacher.sample_indices(
        context, split.unlabeled_target, args.max_target_rows, config.teacher_unlabeled_tokens
    )
    if not args.self_training_rounds or len(unlabeled) < config.min_unlabeled_rows:
        unlabeled = unlabeled[:0]
    source, target = (
        teacher.sample_indices(context, indices, config.teacher_max_labeled_rows, config.teacher_labeled_tokens)
        for indices in (split.source, split.target)
    )
    target = torch.cat([target, split.target_validation, unlabeled]).sort().values
    max_steps = args.max_steps if args.max_steps > 0 else sys.maxsize
    return unlabeled, TeacherInputs(context, split, source, target, args.token_budget, max_steps, args.learning_rate)
