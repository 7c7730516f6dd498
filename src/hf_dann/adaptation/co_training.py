"""Self-training of two classifiers that teach each other, as in co-training.

Embeddings are strong on short texts and little data, and n-grams on long texts. Each pass labels the most confident
rows, fits both classifiers to those and to the true labels, and adds their logits to the teacher's.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hf_dann.adaptation.class_prior import PriorConstraint
from hf_dann.adaptation.clusters import Clustering, compute_balancing_weights
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.ngram_fit import NgramFit
from hf_dann.adaptation.probes import EmbeddingRidge
from hf_dann.adaptation.stage_outputs import TeacherOutput


@dataclass(frozen=True)
class CoTrainingEnsemble:
    """The classifiers whose logits are added. The `labels` of its methods are those of all examples.

    Attributes:
        context: The run.
        teacher: The teacher's predictions.
        teacher_weight: The weight of its logits, relative to 1 for the n-grams.
        ngram_fit: The classifier on n-grams, if the model has that branch.
        embedding_ridge: The classifier on embeddings, if the teacher has those.
        embedding_weight: The weight of its logits.
        sample_weights: The weight of every example in both fits. Self-training updates it in place.
    """

    context: TrainingContext
    teacher: TeacherOutput
    teacher_weight: float
    ngram_fit: NgramFit | None
    embedding_ridge: EmbeddingRidge | None
    embedding_weight: float
    sample_weights: Tensor

    def predict_neural_logits(self, labels: Tensor, indices: Tensor) -> Tensor:
        """Return the weighted sum of the teacher's and the embedding classifier's logits."""
        logits = self.teacher_weight * self.teacher.get_logits(indices)
        if self.embedding_ridge is None:
            return logits
        return logits + self.embedding_weight * self.embedding_ridge.predict_logits(
            labels, self.sample_weights, indices
        )

    def predict_ngram_logits(self, labels: Tensor, indices: Tensor, damp_rare: bool = False) -> Tensor:
        """Return the n-gram logits, which are zero for a model without that branch."""
        if self.ngram_fit is None:
            return torch.zeros(len(indices), self.context.task.num_labels)
        return self.ngram_fit.predict_logits(labels, self.sample_weights, indices, damp_rare)

    def predict_logits(
        self, labels: Tensor, indices: Tensor, unlabeled_indices: Tensor, prior: PriorConstraint | None = None
    ) -> Tensor:
        """Return the ensemble's logits for `indices`, with a bias that is fitted on `unlabeled_indices`."""
        task, all_indices = self.context.task, torch.cat([indices, unlabeled_indices])
        all_logits = self.predict_neural_logits(labels, all_indices) + self.predict_ngram_logits(labels, all_indices)
        logits, unlabeled_logits = all_logits.split([len(indices), len(unlabeled_indices)])
        if prior is not None:
            return logits + prior.fit_bias(unlabeled_logits)
        teacher_prior = task.to_probabilities(self.teacher.get_logits(unlabeled_indices)).mean(0)
        return logits + task.fit_ridge_bias(unlabeled_logits, teacher_prior)

    def self_train(
        self, labels: Tensor, unlabeled: Clustering, prior: PriorConstraint | None, pass_count: int
    ) -> Tensor:
        """Add pseudo-labels for the most confident unlabelled rows.

        Rows are ranked within their cluster. Otherwise a language or a topic on which the classifiers are biased would
        be learned as a class.

        Args:
            labels: The true labels of all examples, with -100 for those that nothing may be fitted to.
            unlabeled: The examples to label.
            prior: A constraint on the class prior. Without it each pass estimates the prior from its own logits.
            pass_count: The number of passes.

        Returns:
            A copy of `labels` with the pseudo-labels of the last pass.
        """
        task, config, indices = self.context.task, self.context.config, unlabeled.indices
        labels, teacher_logits = labels.clone(), self.teacher.get_logits(indices)
        # On few rows the n-grams mostly repeat their own labels, so the prior stays closer to the teacher's.
        pseudo_count = config.teacher_prior_pseudo_count if self.teacher.has_reliable_prior else 0
        pass_scale = config.pass_inverse_temperature / (1 + self.embedding_weight)
        for pass_index in range(pass_count):
            logits = self.predict_ngram_logits(labels, indices, damp_rare=True)
            if pass_index:
                logits += self.predict_neural_logits(labels, indices)
            else:
                logits += config.first_pass_teacher_weight * teacher_logits
            pass_weight = len(indices) / (len(indices) + pseudo_count) if pass_index else 0.0
            scales = pass_scale, config.teacher_inverse_temperature
            probabilities = task.blend_probabilities(logits, teacher_logits, pass_weight, scales)
            if prior is not None:
                probabilities = task.to_probabilities(prior.apply(task.to_logits(probabilities)))

            progress = pass_index / (pass_count - 1) if pass_count > 1 else 1.0
            fraction = config.first_pass_fraction + (config.last_pass_fraction - config.first_pass_fraction) * progress
            for cluster_id in unlabeled.cluster_ids.unique():
                mask = unlabeled.cluster_ids == cluster_id
                labels[indices[mask]] = task.select_confident_labels(
                    logits[mask], probabilities[mask].mean(0), fraction, config.selection_inverse_temperature
                )
            if unlabeled.language_ids.any() and task.has_exclusive_classes:
                weights = compute_balancing_weights(labels[indices], unlabeled.language_ids, task.num_labels)
                self.sample_weights[indices] = weights
        return labels
