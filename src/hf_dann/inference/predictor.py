"""The shared inference path: input parsing, batching, tokenization and the forward pass."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hf_dann.data.text_batches import (
    BATCH_BYTES,
    encode_languages,
    get_string_column,
    iter_text_batches,
    to_text_column,
)
from hf_dann.errors import InputError
from hf_dann.inference.decisions import Predictions
from hf_dann.inference.parallel import get_worker_count, map_in_order
from hf_dann.models.packing import PackedBatch
from hf_dann.runs.trained_model import TrainedModel

MIN_PARALLEL_BYTES = 2**15  # for smaller inputs, the threading overhead exceeds the gain
TOKEN_STATE_BATCH_BYTES = 2**17  # batch size for models that store a hidden state per token


def is_table(texts: Any) -> bool:
    """Return whether `texts` is a file path, a dictionary of columns, a `Dataset` or a DataFrame."""
    return isinstance(texts, dict | os.PathLike) or hasattr(texts, "column_names") or hasattr(texts, "columns")


class Predictor(TrainedModel):
    """The base of prediction, evaluation, explanation and export. `Classifier` adds the public methods."""

    def parse_inputs(self, texts: Any, language: Any = None) -> tuple[pa.ChunkedArray, Tensor]:
        """Return the text column and the language ids, with shape `(text_count,)`."""
        if is_table(texts):
            from hf_dann.data import (  # `datasets` is slow to import, and lists do not need it
                get_table_name,
                load_table,
            )

            table = load_table(texts, texts_only=True)
            source_name, text_column = get_table_name(table), table.data.column("text")
            language_codes = get_string_column(table.data.table, "language")
        else:
            source_name, text_column = "the texts", to_text_column(texts)
            language_codes = pa.chunked_array([pa.nulls(len(text_column), pa.string())])

        if language is None or isinstance(language, str):
            return text_column, encode_languages(self.tokenizer, language_codes, language, source_name)
        if len(language) != len(text_column):
            raise InputError(f"There are {len(text_column)} texts but {len(language)} languages.")
        default_codes = pa.chunked_array([pa.array(list(language), pa.string(), from_pandas=True)])
        return text_column, encode_languages(self.tokenizer, language_codes.fill_null(default_codes), None, source_name)

    def run_batches(
        self, compute_batch: Callable[[PackedBatch], Any], texts: pa.ChunkedArray, language_ids: Tensor
    ) -> Iterator[Any]:
        """Tokenize `texts` in batches, and return an iterator over `compute_batch` of each, in order."""
        if self.model.training:
            self.model.eval()
        device = self.model.calibration.weights.device
        extractor = getattr(self.model.config, "extractor", "han")
        text_bytes, worker_count, max_batch_bytes = texts.nbytes, 1, BATCH_BYTES
        if device.type == "cpu":
            # An encoder's matrix products already use all cores through intra-op parallelism.
            if len(texts) > 1 and text_bytes > MIN_PARALLEL_BYTES and extractor != "encoder":
                worker_count = get_worker_count()
            if extractor in ("han", "encoder"):
                max_batch_bytes = TOKEN_STATE_BATCH_BYTES

        def run_batch(batch: tuple[pa.Array, Tensor]) -> Any:
            with torch.inference_mode():
                return compute_batch(self.tokenizer.pack(*batch).to(device))

        # `batch_count` is a multiple of `worker_count`, which balances the load across the workers.
        batch_count = worker_count * max(1, math.ceil(text_bytes / (worker_count * max_batch_bytes)))
        return map_in_order(
            run_batch, iter_text_batches(texts, language_ids, text_bytes // batch_count + 1), worker_count
        )

    def compute_predictions(self, texts: pa.ChunkedArray, language_ids: Tensor) -> Predictions:
        """Compute the predictions for the `texts` and `language_ids` that `read` returns."""
        model, config = self.model, self.model.config
        if not len(texts):
            empty_logits = torch.zeros(0, config.num_labels)
            empty_decisions = model.decide(empty_logits, language_ids)
            return Predictions(self.labels, empty_logits.numpy(), empty_decisions.numpy(), np.zeros(0, bool))

        def classify_batch(tokens: PackedBatch) -> tuple[Tensor, Tensor, Tensor]:
            *_, logits, is_empty = model.classify(tokens)
            decisions = model.decide(logits, tokens.languages)
            if not config.multi_label:
                decisions[is_empty] = -1
            return model.compute_probabilities(logits).cpu(), decisions.cpu(), is_empty.cpu()

        probabilities, decisions, is_empty = zip(*self.run_batches(classify_batch, texts, language_ids), strict=True)
        return Predictions(
            self.labels, torch.cat(probabilities).numpy(), torch.cat(decisions).numpy(), torch.cat(is_empty).numpy()
        )
