"""Running a model on training examples, and fitting its calibration and thresholds to the result."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hf_dann.adaptation.calibration import fit_inverse_temperature, fit_map_calibration, fit_threshold
from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.precision import select_autocast
from hf_dann.data.label_tensors import is_labelled
from hf_dann.metrics import Scores, compute_metrics
from hf_dann.models.packing import PackedBatch
from hf_dann.processes import map_across_processes

DIAGNOSTIC_ROWS = 1000  # the size of the sample that shows what a model predicts


class BranchLogits(NamedTuple):
    """The neural and n-gram `logits` of the examples `indices`, with shape `(row_count, num_labels, 2)`."""

    indices: Tensor
    logits: Tensor


class Calibrator:
    """Changes a model's calibration, using branch logits that are computed once. MHAN has a head for each language."""

    def __init__(self, context: TrainingContext) -> None:
        self.model, self.examples, self.task, self.config = (
            context.model,
            context.examples,
            context.task,
            context.config,
        )
        self.prior_weights = torch.tensor([context.config.neural_branch_weight, 1.0])

    @torch.no_grad()
    def compute_branch_logits(self, indices: Tensor) -> BranchLogits:
        """Run the model on the examples `indices`, with the batches divided among the processes."""
        model = self.model.eval()

        def run_batch(batch: PackedBatch) -> Tensor:
            with select_autocast(model):
                return model.classify(batch.to(model.device)).branch_logits.cpu()

        parts = map_across_processes(run_batch, self.examples.iter_batches(indices))
        return BranchLogits(indices, torch.cat([torch.zeros(0, model.config.num_labels, 2), *parts]))

    def combine_branches(self, branches: BranchLogits) -> Tensor:
        """Return the logits under the model's current calibration."""
        device, language_ids = self.model.device, self.examples.tokens.languages[branches.indices]
        return self.model.calibration(branches.logits.to(device), language_ids.to(device)).cpu()

    def decide(self, branches: BranchLogits) -> Tensor:
        """Return the model's decisions under its current calibration and thresholds."""
        return self.model.decide(self.combine_branches(branches), self.examples.tokens.languages[branches.indices])

    def get_head_ids(self, indices: Tensor) -> Tensor:
        """Return the label head of each example."""
        return self.model.calibration.get_head_indices(self.examples.tokens.languages[indices])

    def compute_scores(self, indices: Tensor) -> Scores | None:
        """Return the model's scores on labelled examples, or `None` if there are none."""
        if not len(indices):
            return None
        return compute_metrics(
            self.examples.labels[indices].numpy(), self.decide(self.compute_branch_logits(indices)).numpy()
        )

    def compute_confidence(self, indices: Tensor) -> float:
        """Return the model's mean confidence on the examples `indices`."""
        return self.task.compute_mean_confidence(self.combine_branches(self.compute_branch_logits(indices)))

    def fit_labels(self, validation: BranchLogits, head_ids: list[int], bias_prior_std: float) -> None:
        """Calibrate each head on its own validation rows, with a prior mean that is fitted to those of all heads."""
        labels, calibration = self.examples.labels[validation.indices], self.model.calibration

        def fit_rows(selection: Tensor | slice, prior_weights: Tensor, bias_std: float) -> tuple[Tensor, Tensor]:
            loss = partial(self.task.compute_loss, labels=labels[selection])
            prior_stds = self.config.branch_weight_prior_std, bias_std
            return fit_map_calibration(self.task, validation.logits[selection], loss, prior_weights, prior_stds)

        weights = self.prior_weights
        if len(head_ids) > 1:
            weights, _ = fit_rows(slice(None), weights, self.config.bias_prior_std)
        for head_id in head_ids:
            mask = self.get_head_ids(validation.indices) == head_id
            calibration.weights[head_id], calibration.offsets[head_id] = fit_rows(mask, weights, bias_prior_std)

    def fit_soft_labels(self, branches: BranchLogits, probabilities: Tensor, bias_prior_std: float) -> None:
        """Calibrate a model with one head so that the rows of `branches` get about these probabilities."""
        loss = partial(self.task.compute_soft_loss, probabilities=probabilities.double())
        prior_stds, calibration = (self.config.branch_weight_prior_std, bias_prior_std), self.model.calibration
        solution = fit_map_calibration(self.task, branches.logits, loss, self.prior_weights, prior_stds)
        calibration.weights[0], calibration.offsets[0] = solution

    def fit_threshold(self, validation: BranchLogits, head_id: int) -> None:
        """Set the probability above which a label applies in one head of a multi-label model."""
        if self.task.has_exclusive_classes:
            return
        mask, thresholds = self.get_head_ids(validation.indices) == head_id, self.model.get_thresholds().tolist()
        logits, labels = self.combine_branches(validation)[mask], self.examples.labels[validation.indices[mask]]
        has_enough_labels = len(labels) >= self.config.min_threshold_rows and is_labelled(labels).all()
        thresholds[head_id] = fit_threshold(logits, labels if has_enough_labels else logits.sigmoid())
        self.model.config.thresholds = [round(value, 3) for value in thresholds]

    def limit_confidence(self, branches: BranchLogits, confidence: float, head_id: int, max_scale: int = 1) -> None:
        """Scale one head's logits, by at most `max_scale`, to a mean confidence of at most `confidence`."""
        factor = fit_inverse_temperature(self.task, self.combine_branches(branches), confidence, max_scale)
        self.model.calibration.weights[head_id] *= factor
        self.model.calibration.offsets[head_id] *= factor
