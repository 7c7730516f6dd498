"""Self-training with a few labelled target rows, and its cross-validation on those rows.

The target is first self-trained without its labels. The labels then correct that result, and self-training runs again
from the corrected logits. Only the second part sees a label, so only that is repeated for each fold.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hf_dann.adaptation.class_prior import PriorConstraint
from hf_dann.adaptation.clusters import Clustering
from hf_dann.adaptation.co_training import CoTrainingEnsemble
from hf_dann.adaptation.correction import LogitCorrector
from hf_dann.adaptation.selection_bias import detect_selection_bias
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.data.label_tensors import is_labelled
from hf_dann.metrics import Scores
from hf_dann.models.modeling_base import IGNORE_INDEX


class CorrectedSelfTraining:
    """Self-training that can be repeated with any subset of the target's labels. The constructor runs the first part.

    Args:
        ensemble: The classifiers.
        labels: The true labels of all examples, with -100 for those that nothing may be fitted to.
        target: The labelled and the unlabelled target rows that the teacher has read.
        prior: The user's class prior, if there is one.
        pass_count: The number of passes of the first part.

    Attributes:
        has_selection_bias: Whether the labelled rows seem not to be a random sample.
    """

    def __init__(
        self,
        ensemble: CoTrainingEnsemble,
        labels: Tensor,
        target: Clustering,
        prior: PriorConstraint | None,
        pass_count: int,
    ) -> None:
        self.ensemble, self.labels, self.prior, self.pass_count = ensemble, labels, prior, pass_count
        self.indices, self.has_label = target.indices, is_labelled(labels[target.indices])
        self.unlabeled = target.select(~self.has_label)
        task, config, teacher, indices = ensemble.context.task, ensemble.context.config, ensemble.teacher, self.indices

        unsupervised = replace(ensemble, sample_weights=ensemble.sample_weights.index_fill(0, indices, 1.0))
        pseudo_labels = unsupervised.self_train(labels.index_fill(0, indices, IGNORE_INDEX), target, prior, pass_count)
        parts = [
            config.correction_teacher_weight * teacher.get_logits(indices),
            config.correction_self_trained_weight * unsupervised.predict_logits(pseudo_labels, indices, indices),
        ]
        positions = torch.searchsorted(teacher.indices, indices)
        embeddings = None if teacher.embeddings is None else teacher.embeddings[positions]
        self.corrector = LogitCorrector(task, config, torch.stack(parts, -1), embeddings, teacher.unknown_classes)

        probabilities = task.to_probabilities(self.corrector.parts.sum(-1))
        sample, population = probabilities[self.has_label], probabilities[~self.has_label]
        self.has_selection_bias = detect_selection_bias(
            task, config, labels[indices[self.has_label]], sample, population, teacher.unknown_classes
        )

    def fit(self, hidden_indices: Tensor) -> tuple[CoTrainingEnsemble, Tensor]:
        """Correct the teacher and self-train, without the labels of `hidden_indices`.

        Returns:
            The ensemble with the corrected teacher, and the labels and pseudo-labels of all examples.
        """
        task, config = self.corrector.task, self.corrector.config
        labels = self.labels.index_fill(0, hidden_indices, IGNORE_INDEX)
        positions = is_labelled(labels[self.indices]).nonzero()[:, 0]
        logits = self.corrector.correct_logits(positions, labels[self.indices[positions]], self.has_selection_bias)
        ensemble = replace(
            self.ensemble,
            teacher=TeacherOutput(self.indices, logits, "corrected teacher"),
            teacher_weight=config.corrected_teacher_weight,
            sample_weights=self.ensemble.sample_weights.clone(),
        )
        corrected_prior = task.to_probabilities(logits[~self.has_label]).mean(0)
        prior = self.prior or PriorConstraint(task, corrected_prior, config.corrected_prior_weight)
        # The corrected teacher is already close to the result, so half of the passes suffice.
        return ensemble, ensemble.self_train(labels, self.unlabeled, prior, (self.pass_count + 1) // 2)

    def cross_validate(self, indices: Tensor) -> tuple[Scores | None, Scores | None]:
        """Return the cross-validated scores of self-training and of the corrected teacher on the examples `indices`."""
        context = self.ensemble.context
        # Folds are assigned by text, so that duplicates are hidden together.
        _, text_ids = np.unique(context.examples.hashes[indices.numpy()], return_inverse=True)
        fold_ids = torch.from_numpy(text_ids % context.config.fold_count)
        logits, teacher_logits = torch.zeros(2, len(indices), context.task.num_labels)
        for fold_id in fold_ids.unique():
            mask = fold_ids == fold_id
            ensemble, labels = self.fit(indices[mask])
            logits[mask] = ensemble.predict_logits(labels, indices[mask], self.unlabeled.indices, self.prior)
            teacher_logits[mask] = ensemble.teacher.get_logits(indices[mask])
        labels = self.labels[indices]
        return context.task.compute_scores(logits, labels), context.task.compute_scores(teacher_logits, labels)
