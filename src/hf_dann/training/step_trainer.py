"""The Trainer that takes the gradient steps of a `StepPlan`."""

import copy
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import TrainOutput

from hf_dann.data.label_tensors import is_labelled
from hf_dann.errors import InputError
from hf_dann.models.modeling_base import MASKED_LOGIT, ClassificationModel, ClassifierOutput
from hf_dann.training.arguments import TextTrainingArguments
from hf_dann.training.evaluation import EvaluatingTrainer
from hf_dann.training.plan import StepPlan
from hf_dann.training.unsupported import check_arguments, check_options_for_model, reject_option
from hf_dann.training.weight_average import WeightAverage

STATE_KEY = "hf_dann"  # in the optimizer's state dict


def compute_smoothed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Return the cross-entropy with label smoothing over those labels that each row's language has."""
    is_present = logits > MASKED_LOGIT
    uniform = is_present / is_present.sum(1, keepdim=True)
    return functional.cross_entropy(
        logits, functional.one_hot(labels, logits.shape[1]).float().lerp(uniform, smoothing)
    )


class HookCallback(TrainerCallback):
    """Calls back into the trainer, before any callback of the user's."""

    def __init__(self, trainer: "StepTrainer") -> None:
        self.trainer = trainer

    @override
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.trainer.after_update()

    @override
    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.trainer.plan.hooks.finalized_step is None and self.trainer.loaded_step is None:
            self.trainer.plan.hooks.finalize(self.trainer, self.trainer.apply_average)


class EpochBatchSampler:
    """The example indices of this process's batches in the current epoch.

    The epoch is derived from the trainer's step, because `set_epoch` gets a wrong one when several processes resume.
    """

    def __init__(self, trainer: "StepTrainer") -> None:
        self.trainer = trainer

    def __len__(self) -> int:
        return self.trainer.plan.epoch_steps * self.trainer.args.gradient_accumulation_steps

    def __iter__(self) -> Iterator[list[int]]:
        plan = self.trainer.plan
        epoch = self.trainer.state.global_step // plan.epoch_steps
        for position in range(epoch * len(self), (epoch + 1) * len(self)):
            batch_index = self.trainer.get_batch_index(position)
            yield torch.cat([sampler.get_batch(batch_index) for sampler in plan.samplers]).tolist()


class StepTrainer(EvaluatingTrainer):
    """Trains a model's neural branch on planned batches, such that a resumed run is exact."""

    args: TextTrainingArguments

    def __init__(self, model: ClassificationModel | None, args: TextTrainingArguments, **kwargs: Any) -> None:
        args = copy.copy(args)
        if kwargs.get("processing_class") is None:
            raise TypeError(f"{type(self).__name__} needs the model's tokenizer as processing_class.")
        if args.n_gpu > 1:
            args._n_gpu = 1  # DataParallel would split a packed batch anywhere; several GPUs need torchrun
        if kwargs.get("data_collator") is not None:
            reject_option("data_collator", "the trainer tokenizes the texts and builds batches without padding")
        check_arguments(args)  # they may have changed since their construction
        # The stock Trainer would use this as the whole loss, and so drop the critic and the pseudo-labels.
        self.label_loss_func = kwargs.pop("compute_loss_func", None)
        super().__init__(model=model, args=args, **kwargs)
        check_options_for_model(args, self.model.config)
        self._plan: StepPlan | None = None
        self.average: WeightAverage | None = None
        self.micro_batch_index = 0
        self.loss_parts: dict[str, list[Tensor]] = defaultdict(list)
        self.hooked_optimizer: torch.optim.Optimizer | None = None
        self.callback_handler.callbacks.insert(0, HookCallback(self))

    @property
    def plan(self) -> StepPlan:
        """The plan of the current or the last run."""
        if self._plan is None:
            raise RuntimeError("The batches are planned when training starts. Call train() first.")
        return self._plan

    @property
    def loaded_step(self) -> int | None:
        """The step of the checkpoint that `load_best_model_at_end` has loaded, if it has."""
        is_loaded = self.args.load_best_model_at_end and self.state.best_model_checkpoint is not None
        return (self.state.best_global_step or 0) if is_loaded else None

    def take_gradient_steps(self, plan: StepPlan, checkpoint: Path | None = None, **train_options: Any) -> TrainOutput:
        """Run the stock training loop.

        Args:
            plan: The batches, the number of steps and the hooks.
            checkpoint: The checkpoint to resume from.
            **train_options: Further arguments of `Trainer.train`.

        Raises:
            InputError: The loss is not finite.
        """
        self._plan, self.args.max_steps, self.micro_batch_index = plan, plan.max_steps, 0
        self.average = WeightAverage(self.model, plan.average_steps) if self.args.average_weights else None
        self.create_optimizer()
        optimizer: Any = getattr(self.optimizer, "optimizer", self.optimizer)
        if optimizer is not self.hooked_optimizer:
            self.hooked_optimizer = optimizer
            optimizer.register_state_dict_post_hook(lambda _, state: {**state, STATE_KEY: self.get_extra_state()})
            optimizer.register_load_state_dict_pre_hook(lambda _, state: self.set_extra_state(state.pop(STATE_KEY)))
        return super().train(None if checkpoint is None else os.fspath(checkpoint), **train_options)

    def get_extra_state(self) -> dict[str, Any]:
        """Return the state besides the model and its optimizer, which is saved inside the optimizer's state."""
        return {"means": self.average.means if self.average else [], **self.plan.hooks.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_extra_state`."""
        if self.average:
            self.average.load_means(state["means"])
        self.plan.hooks.load_state_dict(state)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model, and in a checkpoint also the plan's `checkpoint_files`."""
        super().save_model(output_dir, _internal_call)
        if self.is_in_train and _internal_call and output_dir and self.args.should_save:
            for name, write in self.plan.checkpoint_files.items():
                write(Path(output_dir, name))

    def get_batch_index(self, position: int) -> int:
        """Return the index, across all processes, of this process's batch at `position` in the run."""
        return position * self.args.world_size + self.args.process_index

    def get_train_dataloader(self) -> DataLoader:
        """Return this process's batches. The sampler shards them, so the loader bypasses the accelerator."""
        indices: Any = range(len(self.plan.examples))
        sampler = EpochBatchSampler(self)
        return DataLoader(indices, batch_sampler=sampler, collate_fn=self.plan.collate, **self.get_loader_options())

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return the loss on the labelled rows: the model's own, that with smoothing, or the user's."""
        outputs, smoothing = model(**inputs), self.args.label_smoothing_factor
        loss = outputs.loss if outputs.label_loss is None else outputs.label_loss
        if (self.label_loss_func or smoothing) and (mask := is_labelled(inputs["labels"])).any():
            logits, labels = outputs.logits[mask], inputs["labels"][mask]
            if self.label_loss_func is None:
                loss = compute_smoothed_loss(logits, labels, smoothing)
            else:
                loss = self.label_loss_func(ClassifierOutput(logits=logits), labels, num_items_in_batch=len(labels))
        return (loss, outputs) if return_outputs else loss

    def training_step(self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """Run one batch with dropout that depends only on its index, so that a resumed run repeats it."""
        args, step = self.args, self.state.global_step
        batch_index = self.get_batch_index(step * args.gradient_accumulation_steps + self.micro_batch_index)
        seed = int(np.random.SeedSequence([args.seed, batch_index]).generate_state(1)[0])
        (torch.default_generator if args.device.type == "cpu" else torch).manual_seed(seed)
        loss = self.run_batch(model, inputs, batch_index)
        self.micro_batch_index += 1
        if not loss.isfinite():
            raise InputError(
                f"The loss became {loss.item()} at step {step + 1}. Lower learning_rate (now {args.learning_rate:g}) "
                "or adversarial_weight, and check any vectors of your own for very large values."
            )
        return loss

    def run_batch(self, model: torch.nn.Module, inputs: dict[str, Any], batch_index: int) -> Tensor:
        """Run the forward and backward pass, and return the loss."""
        return super().training_step(model, inputs)

    def after_update(self) -> None:
        """Update the average and run the hooks, after each optimizer step."""
        self.micro_batch_index = 0
        if self.average:
            self.average.update()
        self.plan.hooks.after_update(self, self.apply_average)

    def apply_average(self) -> None:
        """Set the model's weights to their moving average, if that is enabled."""
        if self.average:
            self.average.apply()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log as the stock Trainer does, with the mean of each part of the loss."""
        if "loss" in logs:
            logs.update({name: torch.stack(parts).mean().item() for name, parts in self.loss_parts.items()})
            self.loss_parts.clear()
        super().log(logs, start_time)
