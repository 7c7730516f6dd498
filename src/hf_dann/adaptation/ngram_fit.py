"""Fitting the n-gram branch by ridge regression, which is faster and more accurate than gradient steps."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.optimization import solve_ridge
from hf_dann.adaptation.splits import DataSplit
from hf_dann.models.modeling_base import IGNORE_INDEX
from hf_dann.tasks import Task


def encode_targets(task: Task, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indicator matrix of partly known labels, and a mask of the known ones that broadcasts to it."""
    return task.to_indicators(labels.clamp(min=0)), (labels != IGNORE_INDEX).reshape(len(labels), -1)


def compute_class_contrast(
    presence: sparse.csr_array, indicators: np.ndarray, weights: np.ndarray, smoothing: float
) -> np.ndarray:
    """Return each feature's largest naive Bayes log-ratio between a class and the rest (Wang and Manning 2012)."""
    inside, outside = (presence.T @ (weights * part).astype(np.float32) for part in (indicators, 1 - indicators))
    fraction = np.clip(inside.sum(0) / np.maximum(inside.sum(0) + outside.sum(0), 1), 1e-6, 1 - 1e-6)
    return np.abs(np.log((inside / fraction + smoothing) / (outside / (1 - fraction) + smoothing))).max(1)


class NgramSolution(NamedTuple):
    """Each n-gram's scale and weights, and the resulting logits of the fitted rows."""

    scale: np.ndarray
    weight: np.ndarray
    logits: Tensor


class NgramFit:
    """The n-grams of some examples, which can be refitted to new labels.

    The constructor extends the model's n-gram branch by the most frequent n-grams that occur in two documents.
    N-grams that the branch already has keep their scale, and their weights are the prior mean of a fit.

    Args:
        context: The run. Its model must have an n-gram branch.
        indices: The examples, in ascending order.
        max_weights: Upper bound on the number of added weights.
    """

    def __init__(self, context: TrainingContext, indices: Tensor, max_weights: int) -> None:
        self.context, self.indices, self.branch = context, indices, context.model.ngrams
        branch, config = self.branch, context.config
        buckets, counts = np.unique(self.collect_ngrams(as_rows=False)[0].numpy(), return_counts=True)
        is_new = (counts >= 2) & np.isin(buckets, branch.buckets.cpu().numpy(), invert=True)
        new_buckets = buckets[is_new][np.argsort(-counts[is_new], kind="stable")]
        branch.extend(torch.from_numpy(new_buckets[: max_weights // branch.weight.shape[1]]))

        weight_rows, self.counts = self.collect_ngrams(as_rows=True)
        frequencies = weight_rows.bincount(minlength=1)
        self.used_rows = frequencies.nonzero()[:, 0]
        self.columns = ((frequencies > 0).cumsum(0) - 1).int().index_select(0, weight_rows)
        frequencies = frequencies[self.used_rows]
        self.idf = (torch.log(len(indices) / frequencies).clamp(min=0) + 1).pow(config.idf_power).numpy()
        self.damping = (frequencies / (config.rare_ngram_fraction * len(indices))).clamp(max=1).numpy()
        self.prior = {
            name: getattr(branch, name).detach().cpu()[self.used_rows].float() for name in ("scale", "weight")
        }

    def collect_ngrams(self, as_rows: bool) -> tuple[Tensor, Tensor]:
        """Return the nonzero weight rows or buckets of each document and family in turn, and their counts."""
        members, counts = [], []
        for tokens in self.context.examples.iter_batches(self.indices):
            values, sizes = (
                part.cpu() for part in self.branch.collect_sets(tokens.to(self.branch.scale.device), as_rows)
            )
            members.append(values[values > 0].int())
            counts.append(sizes - torch.repeat_interleave(sizes)[values == 0].bincount(minlength=len(sizes)))
        return torch.cat(members), torch.cat(counts)

    def build_matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Return the matrix of documents and n-grams that has `values` at the n-grams of each document."""
        pointers = functional.pad(self.counts.cumsum(0), (1, 0))[:: len(self.branch.families)].int().numpy()
        return sparse.csr_array((values, self.columns.numpy(), pointers), (len(self.indices), len(self.used_rows)))

    def solve(self, labels: Tensor, weights: Tensor | None = None, damp_rare: bool = False) -> NgramSolution:
        """Fit the n-grams without changing the model.

        Args:
            labels: The labels of all examples, where -100 leaves a row or a label out.
            weights: The sample weights of all examples, by default 1.
            damp_rare: Whether to damp rare n-grams. Those are mostly names, which would spread a wrong pseudo-label
                to all texts on one subject.
        """
        task, config = self.context.task, self.context.config
        prior_scale, prior_weight = self.prior["scale"].numpy(), self.prior["weight"].numpy()
        if not len(self.used_rows):
            return NgramSolution(prior_scale, prior_weight, torch.zeros(len(self.indices), task.num_labels))
        indicators, is_known = (part.float().numpy() for part in encode_targets(task, labels[self.indices]))
        row_weights = is_known if weights is None else is_known * weights[self.indices, None].numpy()
        is_binary = task.has_exclusive_classes and task.num_labels == 2  # the second column mirrors the first
        indicators = indicators[:, :1] if is_binary else indicators
        presence = self.build_matrix(np.ones(len(self.columns), np.float32))
        contrast = compute_class_contrast(presence, indicators, row_weights, config.contrast_smoothing)
        new_scale = self.idf * (contrast + 0.1) ** config.contrast_power
        scale = np.where(prior_scale > 0, prior_scale, new_scale).astype(np.float32)
        scale = scale * self.damping if damp_rare else scale
        del presence  # it is as large as the matrix below

        values = torch.from_numpy(scale).index_select(0, self.columns)
        divisors = self.branch.compute_divisors(torch.from_numpy(scale), self.columns, self.counts, values)
        matrix = self.build_matrix(values.div_(divisors.repeat_interleave(self.counts)).numpy())
        means = (indicators * row_weights).sum(0) / np.maximum(row_weights.sum(0), 1)
        targets = config.ridge_logit_scale * (indicators - means)
        if prior_weight.any():
            targets -= matrix @ prior_weight[:, : indicators.shape[1]]
        update = solve_ridge(matrix, targets, row_weights, config.ngram_penalty, config.ngram_solver_steps)
        weight = prior_weight + (np.hstack([update, -update]) if is_binary else update)
        return NgramSolution(scale, weight, torch.from_numpy(matrix @ weight))

    def predict_logits(self, labels: Tensor, weights: Tensor, indices: Tensor, damp_rare: bool = False) -> Tensor:
        """Return the logits that `solve` gives the examples `indices`, which must be among the fitted ones."""
        return self.solve(labels, weights, damp_rare).logits[torch.searchsorted(self.indices, indices)]

    @torch.no_grad()
    def fit(self, labels: Tensor, weights: Tensor | None = None) -> None:
        """Write the result of `solve` into the model's n-gram branch."""
        solution = self.solve(labels, weights)
        self.branch.scale[self.used_rows] = torch.from_numpy(solution.scale).to(self.branch.scale)
        self.branch.weight[self.used_rows] = torch.from_numpy(solution.weight).to(self.branch.weight)


def create_dann_ngram_fit(context: TrainingContext, split: DataSplit, more_indices: Tensor) -> NgramFit | None:
    """Return a fit to a sample of the labelled rows and to `more_indices`, if the model has an n-gram branch."""
    model, config = context.model, context.config
    if model.ngrams is None:
        return None
    samples = [
        context.examples.sample_indices(indices, len(indices), config.max_ngram_tokens, context.seed)
        for indices in (split.source, split.target)
    ]
    max_weights = config.max_encoder_ngram_weights if model.config.has_encoder_extractor else config.max_ngram_weights
    return NgramFit(context, torch.cat([*samples, more_indices]).unique(), max_weights)


def compute_sample_weights(context: TrainingContext, split: DataSplit) -> Tensor:
    """Return the weight of every example in the linear fits, which is higher for a labelled target row."""
    return torch.ones(len(context.examples)).index_fill(0, split.target, context.config.target_label_weight)
