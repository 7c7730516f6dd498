"""The public Trainers, whose `train` runs the same stages as `hf_dann.train` and `hf_dann.train_mhan`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, override

from transformers import set_seed
from transformers.trainer_utils import TrainOutput, get_last_checkpoint

from hf_dann.adaptation.class_prior import parse_class_prior
from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.data import load_tables
from hf_dann.data.multiple_tables import TableSources
from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.pipeline.dann_stages import fit_dann
from hf_dann.pipeline.inputs import RunInputs
from hf_dann.pipeline.mhan_stages import fit_mhan
from hf_dann.pipeline.migration import load_checkpoint
from hf_dann.runs.training_hashes import load_seen_hashes
from hf_dann.teachers.base import Teacher
from hf_dann.teachers.selection import create_teacher
from hf_dann.training.adversarial_trainer import AdversarialTrainer
from hf_dann.training.arguments import DannTrainingArguments, MhanTrainingArguments, TextTrainingArguments
from hf_dann.training.step_trainer import StepTrainer
from hf_dann.training.unsupported import check_arguments, check_options_for_model


class PipelineTrainer(StepTrainer, ABC):
    """Adapts the interface of the stock `Trainer` to the stage functions."""

    arguments_class: ClassVar[type[TextTrainingArguments]]
    model_init: Any  # Trainer's annotation does not allow None

    def __init__(
        self,
        model: ClassificationModel | None = None,
        args: TextTrainingArguments | None = None,
        *,
        train_dataset: TableSources = None,
        adaptation: AdaptationConfig | None = None,
        **kwargs: Any,
    ) -> None:
        args = self.arguments_class() if args is None else args
        if not isinstance(args, self.arguments_class):
            raise TypeError(f"{type(self).__name__} takes {self.arguments_class.__name__}, not {type(args).__name__}.")
        super().__init__(model, args, **kwargs)
        self.inputs = RunInputs(
            sources=load_tables(train_dataset),
            seen_hashes=load_seen_hashes(self.model),
            adaptation=adaptation,
            verbose=not args.disable_tqdm and self.is_world_process_zero(),
        )
        self.planned_steps: int | None = None

    @abstractmethod
    def run_stages(self, inputs: RunInputs) -> TrainOutput:
        """Call the model's stage function."""

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, **kwargs: Any) -> TrainOutput:  # type: ignore[override]
        """Run all stages from the data split to the summary. The arguments are those of `Trainer.train`.

        Raises:
            InputError: The data does not suit the options or the checkpoint, or the loss is not finite.
        """
        if self.args.max_steps == self.planned_steps:  # an earlier call planned it, and the user did not give it
            self.args.max_steps = -1
        if self.model_init is not None:
            self.reinitialize_model(trial)
        elif self.training_hashes is not None and self.inputs.seen_hashes is not None and not resume_from_checkpoint:
            self.inputs = replace(self.inputs, seen_hashes=self.training_hashes)  # this call continues the last one
        if resume_from_checkpoint is True and not (resume_from_checkpoint := get_last_checkpoint(self.args.output_dir)):
            raise InputError(f"{self.args.output_dir} holds no checkpoint to resume from.")
        checkpoint = load_checkpoint(Path(resume_from_checkpoint) if resume_from_checkpoint else None)
        self.set_run(None, None)
        is_planned = self.args.max_steps < 0
        model_init, self.model_init = self.model_init, None  # or the stock loop would replace the prepared model
        try:
            return self.run_stages(
                replace(self.inputs, checkpoint=checkpoint, train_options={"trial": trial, **kwargs})
            )
        finally:
            self.model_init, self.planned_steps = model_init, self.args.max_steps if is_planned else None

    def reinitialize_model(self, trial: Any) -> None:
        """Apply a trial's hyperparameters and call `model_init`, which the stock loop would do after the teacher."""
        self._hp_search_setup(trial)
        set_seed(self.args.seed)
        self.model = self.model_wrapped = self.call_model_init(trial).to(self.args.device)  # type: ignore[assignment]
        self.optimizer = self.lr_scheduler = None
        self.inputs = replace(self.inputs, seen_hashes=load_seen_hashes(self.model))
        self.tokenized_tables.clear()
        check_arguments(self.args)
        check_options_for_model(self.args, self.model.config)


class DannTrainer(PipelineTrainer, AdversarialTrainer):
    """Trains `DannForSequenceClassification` on a labelled source and a target with any number of labels.

    `train` runs the teacher and self-training before its first gradient step, as `docs/method.md` describes. It logs
    `label_loss`, `pseudo_label_loss` and `domain_loss`. Evaluation gives `accuracy`, `macro_f1` and `micro_f1`, also
    for each language and domain.

    Args:
        model: The model to train.
        args: The training arguments.
        target_dataset: The target: anything that `load_table` takes, or a list of such. Without it and with one source
            domain, this is plain supervised training.
        teacher: A `Teacher`, a `Classifier`, or the directory or Hub id of any text classifier.
        encoder: A Hugging Face encoder to be the teacher of a model with another extractor.
        **kwargs: The source as `train_dataset`, the tokenizer as `processing_class`, an `AdaptationConfig` as
            `adaptation`, and the other arguments of `Trainer`.

    Raises:
        InputError: An option is not supported, or the teacher has other labels than the source.
    """

    arguments_class = DannTrainingArguments

    def __init__(
        self,
        model: ClassificationModel | None = None,
        args: DannTrainingArguments | None = None,
        *,
        target_dataset: TableSources = None,
        teacher: PathLike | Classifier | Teacher | None = None,
        encoder: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, args, **kwargs)
        self.inputs = replace(
            self.inputs,
            targets=load_tables(target_dataset),
            teacher=create_teacher(teacher, encoder, self.model.config, self.inputs.sources),
            prior=parse_class_prior(self.args.target_shares, self.model.config),
        )

    @override
    def run_stages(self, inputs: RunInputs) -> TrainOutput:
        return fit_dann(self, inputs)


class MhanTrainer(PipelineTrainer):
    """Trains `MhanForSequenceClassification` on labelled text in several languages.

    It takes the arguments of `Trainer`, with the tokenizer as `processing_class`, anything that `load_table` takes as
    `train_dataset`, and an `AdaptationConfig` as `adaptation`. If the data lacks some of the model's languages, all
    weights that those use stay frozen. It logs `loss`, and `validation_loss` after each round. Evaluation gives
    `accuracy`, `macro_f1` and `micro_f1`, also for each language and domain.
    """

    arguments_class = MhanTrainingArguments

    @override
    def run_stages(self, inputs: RunInputs) -> TrainOutput:
        return fit_mhan(self, inputs)
