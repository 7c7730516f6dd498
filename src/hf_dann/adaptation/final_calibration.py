"""The calibration of a DANN after its last gradient step."""

import math

from torch import Tensor

from hf_dann.adaptation.calibrator import DIAGNOSTIC_ROWS, BranchLogits, Calibrator
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.splits import DataSplit
from hf_dann.adaptation.stage_outputs import PseudoLabels

# An encoder is slow, so its diagnostic sample has fewer long texts.
DIAGNOSTIC_ENCODER_TOKENS, MIN_DIAGNOSTIC_ROWS = 16_000, 200


def sample_diagnostic_indices(context: TrainingContext, split: DataSplit, preferred_indices: Tensor) -> Tensor:
    """Return a sample that shows what the model predicts: of `preferred_indices`, else of the target or the source."""
    candidates = next(part for part in (preferred_indices, split.unlabeled_target, split.source) if len(part))
    row_count = DIAGNOSTIC_ROWS
    if context.model.config.has_encoder_extractor:
        affordable_count = int(DIAGNOSTIC_ENCODER_TOKENS / context.examples.tokens.lengths[candidates].float().mean())
        row_count = min(row_count, max(MIN_DIAGNOSTIC_ROWS, affordable_count))
    return context.examples.sample_indices(candidates, row_count, math.inf, context.seed)


def compute_calibration_logits(calibrator: Calibrator, pseudo_labels: PseudoLabels) -> BranchLogits:
    """Return the branch logits of the calibration split, which neither branch was fitted to."""
    branches = calibrator.compute_branch_logits(pseudo_labels.indices[pseudo_labels.is_calibration])
    branches.logits[..., 1] = pseudo_labels.calibration_ngram_logits
    return branches


def match_confidence(
    calibrator: Calibrator, split: DataSplit, pseudo_labels: PseudoLabels, branches: BranchLogits
) -> None:
    """Scale the logits so that the mean confidence is the expected accuracy. No decision changes.

    Without a random sample of target labels that accuracy is only an upper bound.
    """
    config, confidence, max_scale = calibrator.config, pseudo_labels.confidence_limit, 1
    if confidence is None:
        return
    is_measurable = len(pseudo_labels.indices) and not pseudo_labels.has_selection_bias
    if is_measurable and calibrator.task.has_exclusive_classes:
        scores = pseudo_labels.target_scores or calibrator.compute_scores(split.target_validation)
        if scores is not None:
            correct_count = config.accuracy_pseudo_count * confidence + scores["rows"] * scores["accuracy"]
            confidence = correct_count / (config.accuracy_pseudo_count + scores["rows"])
            max_scale = config.max_confidence_scale
    calibrator.limit_confidence(branches, confidence, 0, max_scale)


def calibrate_dann(
    context: TrainingContext, split: DataSplit, pseudo_labels: PseudoLabels, fit_weights: bool
) -> BranchLogits:
    """Weight the two branches, match a given class prior, limit the confidence, and set the multi-label threshold.

    After self-training the probabilities must suit the target, so they are fitted to the soft labels of the
    calibration split. Otherwise they are fitted to the validation rows.

    Args:
        context: The run.
        split: The roles of its examples.
        pseudo_labels: The result of self-training.
        fit_weights: Whether to fit the branch weights and the confidence.

    Returns:
        The branch logits of the diagnostic sample.
    """
    calibrator, config, class_prior = Calibrator(context), context.config, pseudo_labels.class_prior
    diagnostic = calibrator.compute_branch_logits(sample_diagnostic_indices(context, split, pseudo_labels.indices))
    confidence_sample = threshold_sample = diagnostic
    if not len(pseudo_labels.indices):
        validation = calibrator.compute_branch_logits(split.validation)
        threshold_sample = validation if len(split.validation) else diagnostic
        if fit_weights:
            calibrator.fit_labels(validation, [0], config.bias_prior_std)
    elif fit_weights:
        confidence_sample = compute_calibration_logits(calibrator, pseudo_labels)
        # On new rows a network is biased toward frequent classes. With a known class prior that is worth undoing.
        bias_prior_std = config.narrow_bias_prior_std if class_prior is None else config.bias_prior_std
        soft_labels = pseudo_labels.probabilities[pseudo_labels.is_calibration]
        calibrator.fit_soft_labels(confidence_sample, soft_labels, bias_prior_std)

    if class_prior is not None and (pseudo_labels.prior_source == "given" or not fit_weights):
        bias = context.task.fit_prior_bias(calibrator.combine_branches(diagnostic), class_prior)
        context.model.calibration.offsets[0] += bias.to(context.model.device)
    if fit_weights:
        match_confidence(calibrator, split, pseudo_labels, confidence_sample)
    calibrator.fit_threshold(threshold_sample, 0)
    return diagnostic
