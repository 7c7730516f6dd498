"""Word vectors before and after a language's learned projection (figure 3 of the DANN paper)."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hf_dann.inference.predictor import Predictor
from hf_dann.models.extractors import compute_mean_vectors
from hf_dann.models.packing import PackedBatch, compute_weighted_sums


class WordVectors(NamedTuple):
    """Words and their vectors of shape `(word_count, vector_size)` before and after projection."""

    words: list[str]
    before: np.ndarray
    after: np.ndarray


def word_vectors(classifier: Predictor, words: Sequence[str], language: str | None = None) -> WordVectors:
    """Look up word vectors before and after the projection of `language`.

    Args:
        classifier: The model. With the `encoder` extractor, the vectors come from the encoder's input embeddings.
        words: The words. A word of several tokens gets the mean of its token vectors.
        language: The language of `words`, for a model with language-specific parameters.

    Returns:
        The `words` that have a vector, and `before` and `after`, each of shape `(word_count, vector_size)`. For a model
        without projections, `after` equals `before`.
    """
    base_model = classifier.model.base_model
    vectors = base_model.vectors
    special_ids = torch.tensor(classifier.tokenizer.encode(""), dtype=torch.long)

    def embed_batch(tokens: PackedBatch) -> Tensor:
        tokens = tokens.filter_tokens(~torch.isin(tokens.ids, special_ids.to(tokens.ids)))
        table, table_indices = (
            base_model.get_token_vectors(tokens)
            if vectors is None
            else vectors.embed_distinct(tokens, vectors.get_frozen_vectors)
        )
        before = compute_weighted_sums(table, table_indices, tokens.lengths) / tokens.lengths.clamp(min=1)[:, None]
        return torch.stack([before, before if vectors is None else compute_mean_vectors(tokens, vectors)]).float().cpu()

    texts, languages = classifier.parse_inputs(words, language)
    batches = list(classifier.run_batches(embed_batch, texts, languages))
    before, after = torch.cat(batches or [torch.zeros(2, 0, classifier.model.config.vector_size)], 1).numpy()
    has_vector = before.any(1)
    return WordVectors(list(compress(texts.to_pylist(), has_vector)), before[has_vector], after[has_vector])
