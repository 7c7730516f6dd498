"""Supervised fine-tuning of a teacher on the source."""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import get_linear_schedule_with_warmup

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.precision import configure_encoder_training, select_autocast
from hf_dann.data.batch_sampler import CyclicBatchSampler
from hf_dann.errors import InputError
from hf_dann.models import DannForSequenceClassification
from hf_dann.models.packing import PackedBatch
from hf_dann.processes import get_process_count
from hf_dann.progress import create_progress_bar


class Schedule(NamedTuple):
    """The number of steps of a fine-tuning, and its peak learning rates."""

    step_count: int
    extractor_learning_rate: float
    head_learning_rate: float


def fine_tune(
    context: TrainingContext[DannForSequenceClassification], tokens: PackedBatch, labels: Tensor, schedule: Schedule
) -> None:
    """Train the extractor and the head of `context.model` on labelled documents, with linear warmup and decay.

    Raises:
        InputError: The loss is not finite.
    """
    model, step_count = context.model, schedule.step_count
    torch.manual_seed(context.seed)
    extractor_weights = [weight for weight in model.dann.extractor.parameters() if weight.requires_grad]
    groups = [
        {"params": extractor_weights, "lr": schedule.extractor_learning_rate},
        {"params": list(model.classifier.parameters()), "lr": schedule.head_learning_rate},
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    scheduler = get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
    sampler = CyclicBatchSampler(
        torch.arange(len(tokens)), context.config.teacher_batch_size, context.seed, lengths=tokens.lengths
    )
    model.train()
    with (
        create_progress_bar("Training the teacher", step_count, "step", context.verbose) as bar,
        configure_encoder_training(model),
    ):
        for step in range(step_count):
            indices = sampler.get_batch(step)
            with select_autocast(model):
                _, logits = model.compute_neural_outputs(tokens.select(indices).to(model.device))
            loss = context.task.compute_loss(logits, labels[indices].to(model.device))
            if not loss.isfinite():
                raise InputError(
                    f"The loss became {loss.item()} at the teacher's step {step + 1}. Lower learning_rate."
                )
            loss.backward()
            optimizer.step()
            scheduler.step()
            model.zero_grad()
            bar.update()
    if get_process_count() > 1:  # GPU reductions are not deterministic, and each process embeds a part of the rows next
        for weight in [*extractor_weights, *model.classifier.parameters()]:
            torch.distributed.broadcast(weight.data, src=0)
