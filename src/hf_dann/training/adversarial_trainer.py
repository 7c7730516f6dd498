"""The Trainer that trains a DANN on labels and pseudo-labels against the critic."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor
from transformers.trainer_utils import TrainOutput

from hf_dann.adaptation.precision import configure_encoder_training, select_autocast
from hf_dann.models import DannForSequenceClassification
from hf_dann.tasks import create_task
from hf_dann.training.arguments import DannTrainingArguments
from hf_dann.training.collator import apply_word_dropout
from hf_dann.training.critic_optimizer import CriticBatch, CriticOptimizer
from hf_dann.training.plan import StepPlan
from hf_dann.training.step_trainer import StepTrainer


class AdversarialTrainer(StepTrainer):
    """Adds the pseudo-label loss and the critic's loss to each step, and takes the critic's own steps."""

    args: DannTrainingArguments
    model: DannForSequenceClassification

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.critic_optimizer: CriticOptimizer | None = None
        self.critic_batch: CriticBatch | None = None

    @override
    def take_gradient_steps(self, plan: StepPlan, checkpoint: Path | None = None, **train_options: Any) -> TrainOutput:
        rate, clip = self.args.critic_learning_rate, self.args.critic_clip
        self.critic_optimizer = CriticOptimizer(self.model.critic, self.accelerator, rate, clip)
        with configure_encoder_training(self.model):
            return super().take_gradient_steps(plan, checkpoint, **train_options)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Create the stock optimizer, with a separate learning rate for an encoder or for the projections."""
        dann, args, is_new = self.model.dann, self.args, self.optimizer is None
        optimizer = super().create_optimizer()
        weights = set((dann.vectors or dann.extractor).parameters())
        learning_rate = args.projection_learning_rate if dann.vectors else args.encoder_learning_rate
        for group in list(optimizer.param_groups) if is_new and weights else []:
            moved = [weight for weight in group["params"] if weight in weights]
            group["params"] = [weight for weight in group["params"] if weight not in weights]
            optimizer.add_param_group({**group, "params": moved, "lr": learning_rate})
        return optimizer

    @override
    def get_extra_state(self) -> dict[str, Any]:
        assert self.critic_optimizer is not None
        return {**super().get_extra_state(), "critic": self.critic_optimizer.optimizer.state_dict()}

    @override
    def set_extra_state(self, state: dict[str, Any]) -> None:
        assert self.critic_optimizer is not None
        super().set_extra_state(state)
        self.critic_optimizer.optimizer.load_state_dict(state["critic"])

    def draw_critic_batches(self, batch_index: int, domain_ids: Tensor) -> list[CriticBatch]:
        """Return the features of `n_critic` new batches. The extractor is fixed between them, so they share a pass."""
        count, device = self.args.n_critic, self.args.device
        batch_indices = range(batch_index * count, (batch_index + 1) * count)
        indices = torch.cat(
            [sampler.get_batch(index) for index in batch_indices for sampler in self.plan.critic_samplers]
        )
        with torch.no_grad(), self.accelerator.autocast():
            features = self.model.dann.train().encode(self.plan.examples.tokens.select(indices).to(device)).features
        chunks = zip(features.chunk(count), domain_ids[indices].to(device).chunk(count), strict=True)
        return [(*chunk, None) for chunk in chunks]

    def run_batch(self, model: torch.nn.Module, inputs: dict[str, Any], batch_index: int) -> Tensor:
        """Run the model's forward and backward pass, and once for each update the critic's steps."""
        args, domain_ids, optimizer = self.args, self.plan.domain_ids, self.critic_optimizer
        if "soft_targets" in inputs and not self.model.config.has_encoder_extractor:
            inputs = apply_word_dropout(inputs, args.word_dropout)
        if optimizer is None or domain_ids is None or self.micro_batch_index or not args.n_critic:
            return super().run_batch(model, inputs, batch_index)
        if args.fresh_critic_batches:
            optimizer.take_steps(self.draw_critic_batches(batch_index, domain_ids))
        loss = super().run_batch(model, inputs, batch_index)
        if not args.fresh_critic_batches and self.critic_batch:
            optimizer.take_steps([self.critic_batch] * args.n_critic)
        return loss

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return the sum of the label loss, the critic's loss and the pseudo-label loss."""
        if not inputs.get("neural_only"):  # evaluation
            return super().compute_loss(model, inputs, return_outputs)
        soft_targets = inputs.pop("soft_targets", None)
        inputs["adversarial_weight"] = self.args.adversarial_weight
        with nullcontext() if self.args.bf16 or self.args.fp16 else select_autocast(self.model):
            label_loss, outputs = super().compute_loss(model, inputs, return_outputs=True)
        losses = {"label_loss": label_loss}
        if "domain_ids" in inputs:
            losses["domain_loss"] = outputs.domain_loss
            self.critic_batch = outputs.features.detach(), inputs["domain_ids"], inputs.get("domain_weights")
        if soft_targets is not None:
            logits = outputs.logits[-len(soft_targets) :]
            losses["pseudo_label_loss"] = create_task(self.model.config).compute_soft_loss(logits, soft_targets)
        for name, loss in losses.items():
            self.loss_parts[name].append(loss.detach())
        return (sum(losses.values()), outputs) if return_outputs else sum(losses.values())

    @override
    def after_update(self) -> None:
        self.model.apply_max_norm()
        super().after_update()
