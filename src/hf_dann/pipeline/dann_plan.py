"""Planning a DANN's gradient steps: the trainable weights, the critic's domains, the batches and their number."""

from collections.abc import Callable
from functools import partial
from typing import override

import torch
from torch import Tensor
from transformers import Trainer

from hf_dann.adaptation.calibrator import BranchLogits
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.final_calibration import calibrate_dann
from hf_dann.adaptation.splits import DataSplit
from hf_dann.adaptation.stage_outputs import PseudoLabels
from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.errors import InputError
from hf_dann.models import DannForSequenceClassification
from hf_dann.pipeline.inputs import TokenizedData
from hf_dann.pipeline.migration import Checkpoint
from hf_dann.pipeline.stage_cache import save_stage_output
from hf_dann.runs.directory import PSEUDO_LABELS_FILE
from hf_dann.training.arguments import DannTrainingArguments
from hf_dann.training.collator import DannCollator
from hf_dann.training.plan import StepHooks, StepPlan
from hf_dann.training.unsupported import enable_checkpointing, is_checkpointing_enabled

MAX_DOMAINS = 256


class DannCalibration(StepHooks):
    """Ends on the averaged weights and calibrates them. `diagnostic` then holds the result of `calibrate_dann`."""

    def __init__(
        self, context: TrainingContext, split: DataSplit, pseudo_labels: PseudoLabels, fit_weights: bool
    ) -> None:
        super().__init__()
        self.context, self.split, self.pseudo_labels, self.fit_weights = context, split, pseudo_labels, fit_weights
        self.diagnostic: BranchLogits | None = None

    @override
    def finalize(self, trainer: Trainer, apply_average: Callable[[], None]) -> None:
        apply_average()
        self.context.model.round_encoder()
        self.diagnostic = calibrate_dann(self.context, self.split, self.pseudo_labels, self.fit_weights)
        self.finalized_step = trainer.state.global_step


def prepare_student(
    context: TrainingContext[DannForSequenceClassification], split: DataSplit, args: DannTrainingArguments
) -> Tensor | None:
    """Count a new extractor's idf, freeze an encoder's input table, and give the critic one output for each domain.

    Returns:
        The critic's class of every example, which combines its side, language and domain, or `None` without a critic.

    Raises:
        InputError: There are too many such classes.
    """
    model, examples, extractor = context.model, context.examples, context.model.dann.extractor
    idf = getattr(extractor, "idf", None)
    if idf is not None and idf.eq(1).all():  # a trained extractor keeps its own
        idf.copy_(examples.compute_idf(len(idf)))
    if model.config.has_encoder_extractor:
        extractor.encoder.get_input_embeddings().requires_grad_(False)
    if is_checkpointing_enabled(args):  # the stock loop would enable it only after the teacher's training
        enable_checkpointing(extractor.encoder)

    domains, domain_ids = (examples.subset_ids * 2 + split.is_target).unique(return_inverse=True)
    has_critic = bool(args.adversarial_weight) and len(domains) > 1
    if has_critic and len(domains) > MAX_DOMAINS:
        raise InputError(
            f"The data has {len(domains):,} combinations of language and domain, and the limit is {MAX_DOMAINS}. "
            "The domain column may hold ids or addresses: rename it, or name another with --domain-column."
        )
    if has_critic:
        model.set_critic(model.config.critic, len(domains))
    model.critic.requires_grad_(False)
    return domain_ids if has_critic else None


def compute_domain_weights(context: TrainingContext, split: DataSplit, pseudo_labels: PseudoLabels) -> Tensor | None:
    """Weight the source to the target's class prior, or the critic would tell the two sides apart by their classes."""
    if not len(pseudo_labels.indices) or not context.task.has_exclusive_classes:
        return None
    labels = context.examples.labels
    source_prior = context.task.compute_class_prior(labels[split.source])
    class_weights = pseudo_labels.probabilities.mean(0) / source_prior.clamp(min=1e-6)
    return torch.where(split.is_target, 1.0, class_weights[labels.clamp(min=0)])


def plan_dann_steps(
    data: TokenizedData,
    split: DataSplit,
    pseudo_labels: PseudoLabels,
    domain_ids: Tensor | None,
    hooks: StepHooks,
    args: DannTrainingArguments,
    checkpoint: Checkpoint | None,
) -> StepPlan:
    """Plan batches of source rows, labelled target rows and unlabelled ones, and the number of steps."""
    context, examples, batch_size = data.context, data.context.examples, args.per_device_train_batch_size
    has_encoder, unlabeled = context.model.config.has_encoder_extractor, pseudo_labels.training_indices
    if not args.self_training_rounds and domain_ids is not None:  # only the critic sees the unlabelled rows
        unlabeled = split.unlabeled_target
    sizes = [(split.source, batch_size), (split.target, (batch_size + 1) // 2), (unlabeled, batch_size)]
    lengths = examples.tokens.lengths if has_encoder else None
    samplers = [CyclicBatchSampler(*part, args.batch_seed, index, lengths=lengths) for index, part in enumerate(sizes)]
    sides = torch.cat([split.source, split.unlabeled_source]), torch.cat([split.target, unlabeled])
    critic_samplers = [
        CyclicBatchSampler(indices, batch_size, args.batch_seed, 3, side) for side, indices in enumerate(sides)
    ]
    if domain_ids is not None and len(domain_ids[torch.cat(sides)].unique()) < 2:
        domain_ids = None

    epoch_steps = args.count_epoch_steps(len(split.source))
    if checkpoint is not None and args.max_steps < 0:
        max_steps = checkpoint.max_steps
    elif args.budgeted and has_encoder:
        lengths = examples.tokens.lengths.float()
        batch_tokens = sum(
            sampler.size * lengths[sampler.indices].mean().item() for sampler in samplers if sampler.size
        )
        step_tokens = batch_tokens * args.world_size * args.gradient_accumulation_steps
        max_steps = args.resolve_max_steps(epoch_steps, 2, bounds=(1, max(1, int(args.token_budget / 2 / step_tokens))))
    else:
        max_steps = args.resolve_max_steps(epoch_steps, 6, bounds=(300, 6000))

    collator = DannCollator(examples, pseudo_labels, domain_ids, compute_domain_weights(context, split, pseudo_labels))
    files = data.checkpoint_files | {PSEUDO_LABELS_FILE: partial(save_stage_output, pseudo_labels)}
    return StepPlan(
        examples, samplers, collator, epoch_steps, max_steps, max_steps / 6, hooks, files, critic_samplers, domain_ids
    )
