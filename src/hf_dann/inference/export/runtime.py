"""Inference with an export, as its model card shows it. The exporter uses this for validation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

BATCH_SIZE = 16


class Runtime:
    """An ONNX Runtime session with its tokenizer.

    Args:
        graph: The path or serialized bytes of the graph.
        backend: The export's tokenizer.
        max_characters: The number of characters to which each text is truncated.
        original_ids: If the tokenizer is pruned further than the graph, the graph's id for each tokenizer id.
    """

    def __init__(
        self, graph: Path | bytes, backend: Tokenizer, max_characters: int, original_ids: np.ndarray | None = None
    ) -> None:
        self.session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        self.backend, self.max_characters, self.original_ids = backend, max_characters, original_ids

    def run(self, texts: Sequence[str], language_ids: np.ndarray) -> np.ndarray:
        """Return the probabilities of one batch, with shape `(text_count, num_labels)`."""
        encodings = self.backend.encode_batch_fast([text[: self.max_characters] for text in texts])
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        inputs = {
            "input_ids": ids if self.original_ids is None else self.original_ids[ids],
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
            "language_ids": language_ids,
        }
        return self.session.run(
            None, {graph_input.name: inputs[graph_input.name] for graph_input in self.session.get_inputs()}
        )[0]

    def predict_probabilities(self, texts: Sequence[str], language_ids: np.ndarray) -> np.ndarray:
        """Return probabilities of shape `(text_count, num_labels)`, batching by text length to minimize padding."""
        order = np.argsort(list(map(len, texts)))
        batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
        probabilities = []
        for indices in batches:
            probabilities.append(self.run([texts[index] for index in indices.tolist()], language_ids[indices]))
        return np.concatenate(probabilities)[order.argsort()]
