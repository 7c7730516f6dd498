"""The stage that turns a teacher's logits into pseudo-labels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hf_dann.adaptation.calibrator import Calibrator
from hf_dann.adaptation.class_prior import PriorConstraint
from hf_dann.adaptation.clusters import cluster_examples
from hf_dann.adaptation.co_training import CoTrainingEnsemble
from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.few_labels import CorrectedSelfTraining
from hf_dann.adaptation.final_calibration import sample_diagnostic_indices
from hf_dann.adaptation.ngram_fit import compute_sample_weights, create_dann_ngram_fit
from hf_dann.adaptation.probes import EmbeddingRidge, fit_logistic
from hf_dann.adaptation.splits import DataSplit
from hf_dann.adaptation.stage_outputs import PseudoLabels, TeacherOutput
from hf_dann.adaptation.weights import copy_trainable_weights
from hf_dann.metrics import Scores, compute_kappa
from hf_dann.models import DannForSequenceClassification
from hf_dann.models.modeling_base import IGNORE_INDEX
from hf_dann.runs.record import COLLAPSE_FRACTION


def compute_majority_fraction(decisions: Tensor) -> float:
    """Return the fraction of the rows that has the most frequent label, or set of labels."""
    return int(decisions.unique(dim=0, return_counts=True)[1].max()) / len(decisions)


def find_discard_reason(
    config: AdaptationConfig,
    decisions: Tensor,
    teacher_decisions: Tensor,
    scores: Scores | None = None,
    teacher_scores: Scores | None = None,
) -> str | None:
    """Return why the teacher's decisions should replace the self-trained ones, or `None` if they should not."""
    if scores and teacher_scores:
        before, after = teacher_scores["micro_f1"], scores["micro_f1"]
        if before - after > config.max_score_drop / scores["rows"] ** 0.5:
            return f"it lowered micro-F1 on the labelled target rows from {before:.1%} to {after:.1%}"
        if after > before:
            return None
    if compute_majority_fraction(teacher_decisions) > COLLAPSE_FRACTION:  # a collapsed teacher is no better
        return None
    if (majority_fraction := compute_majority_fraction(decisions)) > COLLAPSE_FRACTION:
        return f"it gave {majority_fraction:.1%} of the target one answer"
    if (agreement := compute_kappa(decisions.numpy(), teacher_decisions.numpy())) < config.min_teacher_kappa:
        return f"it agreed with the teacher hardly more than by chance (Cohen's kappa {agreement:.2f})"
    return None


@dataclass(frozen=True)
class PseudoLabeler:
    """Self-trains the target from a teacher's logits, and initializes the student with the result.

    Attributes:
        context: The run.
        split: The roles of its examples.
        unlabeled_indices: The target examples to label. It is empty for a run without self-training.
        pass_count: The number of self-training passes.
        prior: The user's class prior, if there is one.
        is_trained: Whether the student is a trained model that is being updated.
    """

    context: TrainingContext[DannForSequenceClassification]
    split: DataSplit
    unlabeled_indices: Tensor
    pass_count: int
    prior: PriorConstraint | None = None
    is_trained: bool = False

    def fit(self, teacher: TeacherOutput | None) -> PseudoLabels:
        """Label the target, and fit the student's n-gram branch and, if it starts from the teacher, its head.

        Args:
            teacher: The teacher's predictions. It may be `None` if there are no examples to label.

        Returns:
            The soft labels, and the student's state after these fits.
        """
        context, split, model = self.context, self.split, self.context.model
        base_confidence = None
        if self.is_trained and len(split.validation) + len(split.cross_validated) < context.config.min_validation_rows:
            # No held-out row would show that the update has made the model overconfident.
            indices = sample_diagnostic_indices(context, split, split.unlabeled_target)
            base_confidence = Calibrator(context).compute_confidence(indices)
        if teacher is not None:
            model.load_state_dict(teacher.student_weights, strict=False)

        result = PseudoLabels()
        if teacher is not None and len(self.unlabeled_indices):
            result = self.label_target(teacher)
        elif ngram_fit := create_dann_ngram_fit(context, split, self.unlabeled_indices):
            ngram_fit.fit(context.examples.labels, compute_sample_weights(context, split))
        if teacher is not None and teacher.student_embeddings is not None:
            self.fit_student_head(teacher.indices, teacher.student_embeddings, result)
            result = replace(result, student_weights=copy_trainable_weights(model))

        ngram_state = {} if model.ngrams is None else model.ngrams.state_dict()
        return replace(
            result,
            ngram_state={name: value.cpu().clone() for name, value in ngram_state.items()},
            confidence_limit=min(filter(None, [base_confidence, result.confidence_limit]), default=None),
        )

    def build_ensemble(self, teacher: TeacherOutput) -> CoTrainingEnsemble:
        """Return the classifiers that teach each other."""
        context, config, split = self.context, self.context.config, self.split
        teacher_weight, ridge, embedding_weight = config.teacher_weight, None, 0.0
        if teacher.embeddings is not None:
            is_target = split.is_target[teacher.indices]
            ridge = EmbeddingRidge(context.task, config, teacher.indices, teacher.embeddings, is_target)
            mean_length = context.examples.tokens.lengths[self.unlabeled_indices].float().mean().item()
            embedding_weight = min(1.0, config.short_text_length / mean_length)
            if teacher.embeddings.shape[1] >= config.strong_teacher_size:
                teacher_weight = config.strong_teacher_weight
        ngram_fit = create_dann_ngram_fit(context, split, self.unlabeled_indices)
        sample_weights = compute_sample_weights(context, split)
        return CoTrainingEnsemble(context, teacher, teacher_weight, ngram_fit, ridge, embedding_weight, sample_weights)

    def label_target(self, teacher: TeacherOutput) -> PseudoLabels:
        """Self-train with the available target labels, check the result against the teacher, and fit the n-grams."""
        context, split, prior, indices = self.context, self.split, self.prior, self.unlabeled_indices
        task, config, labels = context.task, context.config, context.examples.mask_labels(split.training)
        labeled_indices = teacher.intersect(split.target)
        target = cluster_examples(context, torch.cat([indices, labeled_indices]).sort().values)
        ensemble = self.build_ensemble(teacher)
        scores, corrected_scores, has_selection_bias = None, None, False
        if len(labeled_indices):
            self_training = CorrectedSelfTraining(ensemble, labels, target, prior, self.pass_count)
            scores, corrected_scores = self_training.cross_validate(teacher.intersect(split.cross_validated))
            ensemble, labels = self_training.fit(hidden_indices=indices[:0])
            has_selection_bias = self_training.has_selection_bias
        else:
            labels = ensemble.self_train(labels, target, prior, self.pass_count)
        logits = ensemble.predict_logits(labels, indices, indices, prior)
        initial_logits = ensemble.teacher.get_logits(indices)

        # Scores on a biased sample say little about the other rows, so they decide nothing.
        evidence = () if has_selection_bias else (scores, corrected_scores)
        if discard_reason := find_discard_reason(config, task.decide(logits), task.decide(initial_logits), *evidence):
            logits = prior.apply(initial_logits) if prior else initial_logits
            labels[indices], scores = task.decide(initial_logits).to(labels), corrected_scores
        if ensemble.ngram_fit is not None:
            ensemble.ngram_fit.fit(labels, ensemble.sample_weights)

        calibration_count = min(config.max_calibration_rows, round(config.calibration_fraction * len(indices)))
        order = torch.randperm(len(indices), generator=torch.Generator().manual_seed(context.seed))
        is_calibration, probabilities = order < calibration_count, task.to_probabilities(logits)
        labels[indices[is_calibration]] = IGNORE_INDEX
        scored_indices = teacher.intersect(torch.cat([split.cross_validated, split.target_validation]))
        prior_source = (
            "given" if prior else "target labels" if len(labeled_indices) and not has_selection_bias else None
        )
        return PseudoLabels(
            indices,
            probabilities,
            teacher_decisions=task.decide(teacher.get_logits(indices)),
            is_calibration=is_calibration,
            calibration_ngram_logits=ensemble.predict_ngram_logits(labels, indices[is_calibration]),
            class_prior=probabilities.mean(0) if prior_source else None,
            prior_source=prior_source,
            teacher_kind=teacher.kind,
            unknown_language=teacher.unknown_language,
            target_scores=scores,
            teacher_scores=task.compute_scores(
                teacher.get_logits(scored_indices), context.examples.labels[scored_indices]
            ),
            has_selection_bias=has_selection_bias,
            discard_reason=discard_reason,
            confidence_limit=self.estimate_accuracy(logits, initial_logits, is_calibrated=len(labeled_indices) > 0),
        )

    def estimate_accuracy(self, logits: Tensor, teacher_logits: Tensor, is_calibrated: bool) -> float | None:
        """Return the mean probability that the teacher gives the self-trained classes, or `None` for multi-label.

        Self-training becomes confident in its own errors, whereas the teacher is not fitted to its labels.
        """
        task = self.context.task
        if not task.has_exclusive_classes:
            return None
        if not is_calibrated:
            teacher_logits = self.context.config.teacher_inverse_temperature * teacher_logits
        if self.prior is not None:
            teacher_logits = self.prior.apply(teacher_logits)
        return task.compute_likelihoods(teacher_logits, task.decide(logits)).mean().item()

    def fit_student_head(self, indices: Tensor, embeddings: Tensor, pseudo_labels: PseudoLabels) -> None:
        """Fit the student's head to the labels and pseudo-labels, given its `embeddings` of the examples `indices`."""
        context = self.context
        labeled_indices = indices[torch.isin(indices, self.split.training)]
        repeat_counts = compute_sample_weights(context, self.split)[labeled_indices].long()
        labeled_indices = labeled_indices.repeat_interleave(repeat_counts)
        soft_targets = pseudo_labels.probabilities[~pseudo_labels.is_calibration]
        targets = torch.cat([context.task.to_indicators(context.examples.labels[labeled_indices]), soft_targets])
        positions = torch.searchsorted(indices, torch.cat([labeled_indices, pseudo_labels.training_indices]))
        state = fit_logistic(context.task, embeddings[positions], targets, context.config.logistic_penalty)
        context.model.classifier.load_state_dict(state)
