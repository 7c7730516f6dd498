"""A pretrained encoder as the teacher: the student's own extractor, or a separate one."""

from dataclasses import dataclass, replace
from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.embeddings import compute_embeddings, standardize_embeddings
from hf_dann.adaptation.probes import fit_logistic
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.adaptation.weights import copy_trainable_weights
from hf_dann.building.new_models import new_dann
from hf_dann.data.examples import tokenize_tables
from hf_dann.models import DannForSequenceClassification
from hf_dann.models.packing import PackedBatch
from hf_dann.teachers.base import Teacher, TeacherInputs
from hf_dann.teachers.fine_tuning import Schedule, fine_tune
from hf_dann.teachers.logits import compute_probe_logits, is_cross_lingual, remove_domain_shift


def compute_embedding_gap(source: Tensor, target: Tensor) -> tuple[float, float]:
    """Return the squared distance of the mean embeddings over the target's variance, and the ratio of the variances.

    An encoder maps an unsupported language into one small region, far from the text that it supports.
    """
    source, target = functional.normalize(source), functional.normalize(target)
    source_variance, target_variance = (side.var(0, correction=0).sum().clamp(min=1e-9) for side in (source, target))
    squared_distance = (source.mean(0) - target.mean(0)).square().sum()
    return float(squared_distance / target_variance), float(target_variance / source_variance)


def fit_encoder(model: DannForSequenceClassification, tokens: PackedBatch, inputs: TeacherInputs) -> TeacherOutput:
    """Fine-tune an encoder on the source within the token budget, and fit a probe to its embeddings.

    The head is fitted before the encoder is updated (Kumar et al. 2022), so the few steps are not spent on it. The
    probe reads the sum of the embeddings before and after, which keeps what fine-tuning forgets of other domains.

    Args:
        model: The model with the encoder extractor, which is trained in place.
        tokens: The examples `inputs.indices`, as its tokenizer encodes them.
        inputs: The rows and the budget.
    """
    context, is_target, labels = replace(inputs.context, model=model), inputs.is_target, inputs.source_labels
    task, config, source = context.task, context.config, tokens.select(torch.arange(len(labels)))
    frozen = tuned = compute_embeddings(model, tokens, context.verbose)
    gap, variance_ratio = 0.0, 1.0
    if is_cross_lingual(inputs, tokens):
        gap, variance_ratio = compute_embedding_gap(frozen[~is_target], frozen[is_target])

    budget_steps = int(inputs.token_budget / (source.lengths.float().mean().item() * config.teacher_batch_size))
    step_count = min(budget_steps, inputs.max_steps, config.teacher_epochs * len(source) // config.teacher_batch_size)
    if is_tuned := step_count > 0 and budget_steps >= config.teacher_min_steps:
        head = fit_logistic(task, frozen[~is_target], task.to_indicators(labels), config.teacher_head_penalty)
        model.classifier.load_state_dict(head)
        schedule = Schedule(step_count, config.teacher_encoder_learning_rate, config.teacher_head_learning_rate)
        fine_tune(context, source, labels, schedule)
        tuned = compute_embeddings(model, tokens, context.verbose)

    embeddings = standardize_embeddings(frozen + tuned, ~is_target)
    # The worse the encoder supports the target's language, the more of the shift is its own error.
    logits = remove_domain_shift(inputs, compute_probe_logits(inputs, embeddings), gap / config.unknown_language_gap)
    return TeacherOutput(
        inputs.indices,
        logits,
        "fine-tuned encoder" if is_tuned else "frozen encoder",
        embeddings,
        student_embeddings=tuned,
        unknown_language=gap > config.unknown_language_gap and variance_ratio < config.unknown_language_variance_ratio,
        unknown_classes=inputs.find_missing_classes(),
    )


class StudentEncoderTeacher(Teacher):
    """The encoder extractor of a new student, which then continues from the fine-tuned weights."""

    initializes_student = True

    @override
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        model = inputs.context.model
        output = fit_encoder(model, inputs.context.examples.tokens.select(inputs.indices), inputs)
        return replace(output, student_weights=copy_trainable_weights(model))


@dataclass(frozen=True)
class EncoderTeacher(Teacher):
    """The encoder with the directory or Hub id `name`, for a student with another extractor."""

    requires_target = False
    name: str

    @override
    def sample_indices(self, context: TrainingContext, indices: Tensor, max_rows: int, encoder_tokens: int) -> Tensor:
        max_length = context.config.teacher_max_length
        indices = context.examples.sample_indices(indices, max_rows, encoder_tokens, context.seed, max_length)
        return super().sample_indices(context, indices, max_rows, encoder_tokens)

    @override
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        context, student = inputs.context, inputs.context.model
        labels, multi_label = student.config.label_names, student.config.multi_label
        model, tokenizer = new_dann(labels, multi_label=multi_label, encoder=self.name)
        config = model.config
        config.max_length = tokenizer.model_max_length = min(context.config.teacher_max_length, config.max_length)
        mapped_tokens = tokenize_tables(context.examples.select_tables(inputs.indices), tokenizer, config).tokens
        tokens = mapped_tokens.select(torch.arange(len(mapped_tokens)))  # a copy in memory
        return replace(fit_encoder(model.to(student.device), tokens, inputs), student_embeddings=None)
