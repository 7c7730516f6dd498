"""Grouping texts by language and topic, without a language detector."""

from dataclasses import dataclass
from itertools import product

import torch
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.adaptation.context import TrainingContext
from hf_dann.models.packing import PackedBatch, compute_weighted_sums


@dataclass(frozen=True)
class Clustering:
    """Examples in ascending order, with the cluster and language of each. A language consists of whole clusters."""

    indices: Tensor
    cluster_ids: Tensor
    language_ids: Tensor

    def select(self, mask: Tensor) -> "Clustering":
        """Return the rows where `mask` is true."""
        return Clustering(self.indices[mask], self.cluster_ids[mask], self.language_ids[mask])


def is_different_language(source: PackedBatch, target: PackedBatch, config: AdaptationConfig) -> bool:
    """Return whether most of the source's tokens are rare in the target."""
    vocab_size = 1 + int(max(source.ids.max(), target.ids.max()))
    source_rates, target_rates = (side.ids.bincount(minlength=vocab_size) / len(side.ids) for side in (source, target))
    is_foreign = target_rates * config.foreign_rate_ratio < source_rates
    return bool(source_rates[is_foreign].sum() > config.foreign_token_fraction)


@torch.no_grad()
def assign_clusters(context: TrainingContext, indices: Tensor) -> Tensor:
    """Return a cluster id for each example, by k-means on mean token vectors. Languages separate before topics."""
    model, config, task = context.model, context.config, context.task
    class_count = task.num_labels if task.has_exclusive_classes else 2
    cluster_count = min(config.max_clusters, len(indices) // (config.cluster_rows_per_class * class_count))
    if cluster_count < 2:
        return torch.zeros_like(indices)
    sums = []
    for batch in context.examples.iter_batches(indices):
        tokens = batch.to(model.device)
        table, rows = model.base_model.get_token_vectors(tokens)
        sums.append(compute_weighted_sums(table, rows, tokens.lengths).float().cpu())
    kmeans = KMeans(cluster_count, n_init=3, random_state=context.seed)
    cluster_ids = torch.from_numpy(kmeans.fit_predict(functional.normalize(torch.cat(sums)).numpy()))
    return cluster_ids.unique(return_inverse=True)[1]


def cluster_examples(context: TrainingContext, indices: Tensor) -> Clustering:
    """Cluster the examples, and merge the clusters that share their tokens into one language."""
    cluster_ids = assign_clusters(context, indices)
    clusters = [context.examples.tokens.select(indices[cluster_ids == value]) for value in cluster_ids.unique()]
    is_large = torch.tensor([len(cluster.ids) >= context.config.min_language_tokens for cluster in clusters])
    pairs = product(clusters, repeat=2)
    is_linked = torch.tensor([not is_different_language(first, second, context.config) for first, second in pairs])
    # A small cluster joins the largest, and links no others.
    is_linked = is_linked.view(len(clusters), -1) & is_large[:, None] & is_large[None, :]
    is_linked[~is_large, cluster_ids.bincount().argmax()] = True
    _, cluster_languages = connected_components(is_linked.numpy(), directed=False)
    return Clustering(indices, cluster_ids, torch.from_numpy(cluster_languages).long()[cluster_ids])


def compute_balancing_weights(labels: Tensor, language_ids: Tensor, class_count: int) -> Tensor:
    """Return sample weights under which all languages have the same class prior, so that none predicts a class."""
    is_known = labels >= 0
    counts = torch.ones(int(language_ids.max()) + 1, class_count)  # add-one smoothing bounds the weights
    counts.index_put_((language_ids[is_known], labels[is_known]), torch.tensor(1.0), accumulate=True)
    overall_prior, language_priors = counts.sum(0) / counts.sum(), counts / counts.sum(1, keepdim=True)
    return (overall_prior / language_priors)[language_ids, labels.clamp(min=0)]
