"""The summary of a run: what it can tell about itself without test labels. It holds no text and no path."""

import math
from dataclasses import replace

import numpy as np
import torch

from hf_dann.adaptation.calibration import fit_inverse_temperature
from hf_dann.adaptation.calibrator import BranchLogits, Calibrator
from hf_dann.adaptation.final_calibration import compute_calibration_logits, sample_diagnostic_indices
from hf_dann.adaptation.pseudo_labeler import compute_majority_fraction
from hf_dann.adaptation.stage_outputs import PseudoLabels
from hf_dann.data.summary import get_named_columns
from hf_dann.metrics import Scores, compute_scores_by_group, get_accuracy_interval
from hf_dann.pipeline.dann_plan import DannCalibration
from hf_dann.pipeline.inputs import RunInputs, TokenizedData
from hf_dann.runs.record import COLLAPSE_FRACTION, DataGroup, Estimate, Outcome, RunRecord, Verdict
from hf_dann.training.adversarial_trainer import AdversarialTrainer
from hf_dann.training.step_trainer import StepTrainer

MIN_COLLAPSE_ROWS = 20  # fewer texts may well all have one label


def estimate_student_error(calibrator: Calibrator, pseudo_labels: PseudoLabels) -> float:
    """Return the expected accuracy that the student loses where it departs from the soft labels."""
    task = calibrator.task
    logits = task.to_logits(pseudo_labels.probabilities[pseudo_labels.is_calibration])
    if pseudo_labels.confidence_limit is not None:
        logits = logits * fit_inverse_temperature(task, logits, pseudo_labels.confidence_limit)
    decisions = calibrator.decide(compute_calibration_logits(calibrator, pseudo_labels))
    return (
        (task.compute_likelihoods(logits, task.decide(logits)) - task.compute_likelihoods(logits, decisions))
        .mean()
        .item()
    )


def estimate_accuracy(scores: Scores, extra_error: float = 0.0) -> Estimate:
    """Return the accuracy with its 95% interval, widened in quadrature by an independent `extra_error`."""
    accuracy, (low, high) = scores["accuracy"], get_accuracy_interval(scores)
    if extra_error:
        low = max(0.0, accuracy - math.hypot(accuracy - low, extra_error))
        high = min(1.0, accuracy + math.hypot(high - accuracy, extra_error))
    return {"accuracy": accuracy, "interval": [low, high], "rows": scores["rows"]}


def summarize_dann(trainer: AdversarialTrainer, calibration: DannCalibration) -> Verdict:
    """Score a trained DANN on the held-out rows, and describe its predictions for the unlabelled target."""
    context, split, pseudo_labels = calibration.context, calibration.split, calibration.pseudo_labels
    calibrator, names = Calibrator(context), context.model.config.label_names
    outcome: Outcome = "source-only"
    if any(sampler.size for sampler in trainer.plan.samplers[1:]):
        outcome = "adapted"
    elif trainer.args.self_training_rounds and len(split.unlabeled_target):
        outcome = "small-target"
    verdict = Verdict(
        outcome,
        source_validation=calibrator.compute_scores(split.source_validation),
        target_validation=pseudo_labels.target_scores or calibrator.compute_scores(split.target_validation),
        picked_labels=pseudo_labels.has_selection_bias or None,
    )
    if verdict.target_validation is not None:
        verdict.cross_validated = pseudo_labels.target_scores is not None
        # Cross-validation scores self-training, whose labels the student only approximates.
        student_error = estimate_student_error(calibrator, pseudo_labels) if verdict.cross_validated else 0.0
        verdict.target_estimate = estimate_accuracy(verdict.target_validation, student_error)
        if pseudo_labels.teacher_scores:
            verdict.unadapted_estimate = estimate_accuracy(pseudo_labels.teacher_scores)
    if not len(split.unlabeled_target):
        return verdict

    sample = calibration.diagnostic
    if sample is None or trainer.loaded_step is not None:
        sample = calibrator.compute_branch_logits(sample_diagnostic_indices(context, split, pseudo_labels.indices))
    decisions = calibrator.decide(sample)
    verdict.unlabelled_rows = len(split.unlabeled_target)
    verdict.predicted_shares = dict(zip(names, context.task.compute_class_prior(decisions).tolist(), strict=True))
    verdict.commonest_answer = compute_majority_fraction(decisions)
    verdict.unknown_language = pseudo_labels.unknown_language or None
    if len(pseudo_labels.indices):
        teacher_decisions = pseudo_labels.teacher_decisions[torch.searchsorted(pseudo_labels.indices, sample.indices)]
        verdict.seed, verdict.seed_validation = pseudo_labels.teacher_kind, pseudo_labels.teacher_scores
        verdict.seed_agreement = (
            decisions.eq(teacher_decisions).reshape(len(decisions), -1).all(1).float().mean().item()
        )
    if pseudo_labels.class_prior is not None:
        verdict.assumed_shares = dict(zip(names, pseudo_labels.class_prior.tolist(), strict=True))
        verdict.shares_from = pseudo_labels.prior_source
    if pseudo_labels.discard_reason:
        verdict.outcome, verdict.collapse = "seed-only", pseudo_labels.discard_reason
    if outcome == "adapted" and verdict.commonest_answer > COLLAPSE_FRACTION and len(decisions) >= MIN_COLLAPSE_ROWS:
        verdict.outcome = "one-answer"
    return verdict


def summarize_mhan(calibrator: Calibrator, validation: BranchLogits) -> Verdict:
    """Score an MHAN on each language's validation rows."""
    examples, language_names = calibrator.examples, np.array(calibrator.model.config.languages or ["all"])
    languages = language_names[examples.tokens.languages[validation.indices].numpy()]
    labels, decisions = examples.labels[validation.indices].numpy(), calibrator.decide(validation).numpy()
    return Verdict("multilingual", validation_by_language=compute_scores_by_group(labels, decisions, languages))


def record_run(trainer: StepTrainer, inputs: RunInputs, data: TokenizedData, verdict: Verdict) -> None:
    """Give the trainer the record and the text hashes that it saves with the model."""
    examples, groups = data.context.examples, {}
    is_source = examples.table_ids < len(inputs.sources)
    for side, mask in (("source", is_source), ("target", ~is_source)):
        groups[side] = [DataGroup(*group) for group in examples.count_subsets(mask.nonzero()[:, 0])]
    kept_step = None if trainer.loaded_step == trainer.plan.hooks.finalized_step else trainer.loaded_step
    record = RunRecord(
        verdict=replace(verdict, kept_step=kept_step, cut=examples.measure_truncation(trainer.model.config.max_length)),
        data=groups,
        settings=trainer.args.get_recorded_settings() | data.context.config.get_overrides(),
        choices=inputs.choices,
        named_columns=get_named_columns(examples.tables),
        coverage=data.coverage,
        all_texts_hashed=inputs.seen_hashes is not None,
        history=trainer.state.log_history,
    )
    hashes = examples.hashes if inputs.seen_hashes is None else np.concatenate([examples.hashes, inputs.seen_hashes])
    trainer.set_run(record.to_json(), np.unique(hashes))
