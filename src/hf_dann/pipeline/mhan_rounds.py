"""MHAN's validation rounds: the linear fits, calibration and early stopping between gradient steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, override

import torch
from accelerate.utils import send_to_device
from torch import Tensor
from transformers import Trainer

from hf_dann.adaptation.calibrator import BranchLogits, Calibrator
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.encoder_heads import EncoderHeadFit
from hf_dann.adaptation.ngram_fit import NgramFit
from hf_dann.adaptation.weights import copy_fitted_weights
from hf_dann.models import MhanForSequenceClassification
from hf_dann.models.modeling_base import MASKED_LOGIT
from hf_dann.pipeline.summary import summarize_mhan
from hf_dann.processes import broadcast_from_main_process
from hf_dann.runs.record import Json, Verdict
from hf_dann.training.arguments import MhanTrainingArguments
from hf_dann.training.plan import StepHooks


class LanguageSplit(NamedTuple):
    """The example indices of one language, and a base model's confidence where too few rows are held out."""

    labeled: Tensor
    training: Tensor
    validation: Tensor
    diagnostic: Tensor
    confidence_limit: float | None


@dataclass
class EarlyStoppingState:
    """The state between rounds. Its field names are keys of the checkpoint format."""

    best_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    rounds_since_best: int = 0
    confidence_limits: dict[int, float] = field(default_factory=dict)
    verdict: Json | None = None


class ValidationRounds(StepHooks):
    """Measures the validation loss after each round, and ends on the best round's weights.

    Args:
        context: The run.
        splits: The examples of each trained language, by its id.
        args: The training arguments.
        max_steps: The number of optimizer steps.
    """

    def __init__(
        self,
        context: TrainingContext[MhanForSequenceClassification],
        splits: dict[int, LanguageSplit],
        args: MhanTrainingArguments,
        max_steps: int,
    ) -> None:
        super().__init__()
        model, examples, config = context.model, context.examples, context.config
        self.context, self.splits, self.args, self.calibrator = context, splits, args, Calibrator(context)
        self.end_steps = sorted({max(1, round(max_steps * index / args.rounds)) for index in range(1, args.rounds + 1)})
        self.validation = torch.cat([split.validation for split in splits.values()])
        self.training_labels = examples.mask_labels(torch.cat([split.training for split in splits.values()]))
        limits = {key: split.confidence_limit for key, split in splits.items() if split.confidence_limit is not None}
        self.state, self.are_ngrams_fitted = EarlyStoppingState(confidence_limits=limits), False

        self.ngram_fits: list[NgramFit] = []
        for split in splits.values() if model.ngrams is not None else []:
            max_tokens = config.max_ngram_tokens / 4 / len(splits) ** 0.5
            indices = examples.sample_indices(split.labeled, len(split.labeled), max_tokens, context.seed)
            self.ngram_fits.append(NgramFit(context, indices, config.max_ngram_weights // len(model.heads)))
        self.encoder_fit: EncoderHeadFit | None = None
        if model.pretrained is not None:
            length = model.pretrained.length
            limit = max(config.mhan_encoder_tokens / len(splits), length), context.seed, length
            samples = [
                examples.sample_indices(split.training, len(split.training), *limit) for split in splits.values()
            ]
            indices = torch.cat([*samples, self.validation]).sort().values
            self.encoder_fit = EncoderHeadFit(context, indices, fit_shared_head=len(splits) == len(model.heads))

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"memory": vars(self.state), "starts": [fit.prior for fit in self.ngram_fits]}

    @override
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = EarlyStoppingState(
            **{name: state["memory"].get(name, value) for name, value in vars(self.state).items()}
        )
        for fit, prior in zip(self.ngram_fits, send_to_device(state["starts"], "cpu"), strict=True):
            fit.prior.update(prior)

    def fit_linear_parts(self, labels: Tensor, include_encoder: bool = True) -> None:
        """Fit each language's n-grams, and the encoder's heads, to the `labels` of all examples."""
        for fit in self.ngram_fits:
            fit.fit(labels)
        if include_encoder and self.encoder_fit is not None:
            self.encoder_fit.fit(labels)

    def calibrate(self, encoder_fit: EncoderHeadFit | None = None) -> BranchLogits:
        """Calibrate on the validation rows, after fitting any `encoder_fit` to the others, and return their logits."""
        validation, config = self.calibrator.compute_branch_logits(self.validation), self.context.config
        if encoder_fit is not None:  # it has these rows' embeddings, so the encoder need not run again
            previous_logits, neural_logits = encoder_fit.predict_logits(self.validation), validation.logits[..., 0]
            encoder_fit.fit(self.training_labels)
            neural_logits += (encoder_fit.predict_logits(self.validation) - previous_logits) * (
                neural_logits > MASKED_LOGIT
            )
        if self.args.calibrate:
            # The encoder's heads estimate each language's class prior better than its validation rows do.
            bias_prior_std = config.bias_prior_std if encoder_fit is None else config.narrow_bias_prior_std
            self.calibrator.fit_labels(validation, list(self.splits), bias_prior_std)
        return validation

    @override
    def after_update(self, trainer: Trainer, apply_average: Callable[[], None]) -> None:
        if trainer.state.global_step in self.end_steps:
            self.end_round(trainer, apply_average, is_last=trainer.state.global_step == self.end_steps[-1])

    @override
    def finalize(self, trainer: Trainer, apply_average: Callable[[], None]) -> None:
        if self.state.verdict is None:
            self.end_round(trainer, apply_average, is_last=True)

    def end_round(self, trainer: Trainer, apply_average: Callable[[], None], is_last: bool) -> None:
        """Log the validation loss. After the last round, restore the best weights and refit the linear parts."""
        context, state, calibrator = self.context, self.state, self.calibrator
        apply_average()
        if not self.are_ngrams_fitted:
            self.fit_linear_parts(self.training_labels, include_encoder=False)
            self.are_ngrams_fitted = True
        logits, labels = calibrator.combine_branches(self.calibrate()), context.examples.labels[self.validation]
        # A process that stopped by its own loss would leave the others waiting.
        loss = broadcast_from_main_process(lambda: context.task.compute_loss(logits, labels).item())
        trainer.log({"validation_loss": loss})
        if loss <= state.best_loss:
            state.best_loss, state.best_weights, state.rounds_since_best = loss, copy_fitted_weights(context.model), 0
        else:
            state.rounds_since_best += 1
        if not is_last and state.rounds_since_best < self.args.patience:
            return

        trainer.control.should_training_stop = True
        context.model.load_state_dict(state.best_weights, strict=False)
        validation = self.calibrate(self.encoder_fit)
        for language_id, split in self.splits.items():
            sample = validation
            if language_id in state.confidence_limits or not len(split.validation):
                sample = calibrator.compute_branch_logits(split.diagnostic)
            if language_id in state.confidence_limits:
                calibrator.limit_confidence(sample, state.confidence_limits[language_id], language_id)
            calibrator.fit_threshold(validation if len(split.validation) else sample, language_id)
        state.best_weights, state.verdict = {}, summarize_mhan(calibrator, validation).to_json()
        self.finalized_step = trainer.state.global_step
        self.fit_linear_parts(context.examples.labels)

    def summarize(self, loaded_step: int | None) -> Verdict:
        """Return the scores from before the linear parts saw the validation rows, or those of a loaded checkpoint."""
        if self.state.verdict is not None and loaded_step in (None, self.finalized_step):
            return Verdict.from_json(self.state.verdict)
        return summarize_mhan(self.calibrator, self.calibrator.compute_branch_logits(self.validation))
