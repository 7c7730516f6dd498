"""The callbacks that `train` and `train_mhan` add to their Trainer."""

from typing import Any, override

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_dann.progress import create_progress_bar


class StderrProgressCallback(TrainerCallback):
    """A progress bar. The stock one prints its logs to standard output, which is reserved for results."""

    def __init__(self) -> None:
        self.bar = tqdm(disable=True)

    @override
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar = create_progress_bar("Training", state.max_steps, "step", enabled=True, initial=state.global_step)

    @override
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.update()

    @override
    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self.bar.set_postfix(loss=kwargs["logs"]["loss"], refresh=False)

    @override
    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.close()


class SkipFinalCheckpointCallback(TrainerCallback):
    """Skips the checkpoint of the last step, because the finished model is saved right after it."""

    @override
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save &= args.load_best_model_at_end or not control.should_training_stop
