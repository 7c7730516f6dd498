"""The implementation of `Classifier.export`, which builds an export and validates it against the classifier."""

import copy
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer

from hf_dann.data import compute_text_hashes, get_table_name, load_tables
from hf_dann.data.overlap import EMPTY_HASH
from hf_dann.data.text_batches import iter_text_batches
from hf_dann.errors import InputError
from hf_dann.hub.export_card import build_export_card
from hf_dann.hub.metadata import list_base_models
from hf_dann.hub.saving import save_card
from hf_dann.inference.export.graph import quantize_graph, trace_model
from hf_dann.inference.export.runtime import Runtime
from hf_dann.inference.export.vocabulary import (
    FREQUENT_PIECE_COUNT,
    build_standalone_backend,
    prune_embeddings,
    select_token_ids,
)
from hf_dann.inference.predictor import Predictor
from hf_dann.models.configuration import TextConfig
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.models.tokenization import CHARACTERS_PER_TOKEN
from hf_dann.runs.exports import GRAPH_FILE, TOKENIZER_FILE, ExportConfig, stage_export_directory

PROBABILITY_TOLERANCE = 1e-4  # maximum absolute difference between an export and its model
MIN_AGREEMENT = 0.99  # between a quantized encoder and its unquantized model
QUANTIZATION_BITS = (4, 8)
MAX_WEIGHT_BYTES = 2**31 - 2**23  # the size limit of a protobuf message, less 8 MiB for the nodes of the graph
VALIDATION_ROW_COUNT = 32
MIN_VOCABULARY_TEXTS = 20
HELD_OUT_FRACTION, MAX_HELD_OUT_ROWS = 0.2, 1000
EDGE_CASE_TEXTS = ["", " ", "Café, cafe\u0301 and CAFÉ!", "<s> [UNK] <pad>", "日本語の文。", "a b " * 2000]


@dataclass
class TextDataset:
    """A text column with its language ids, of shape `(text_count,)`."""

    column: pa.ChunkedArray
    language_ids: torch.Tensor

    def select(self, indices: np.ndarray) -> "TextDataset":
        """Return the texts at `indices`."""
        return TextDataset(self.column.take(indices), self.language_ids[indices])

    def predict_probabilities(self, runtime: Runtime) -> np.ndarray:
        """Return the probabilities from `runtime`, with shape `(text_count, num_labels)`."""
        return runtime.predict_probabilities(self.column.to_pylist(), self.language_ids.numpy())


def check_exportable(config: TextConfig) -> None:
    """Raise `InputError` if an ONNX graph cannot represent the model of `config`."""
    if getattr(config, "extractor", "han") == "han":
        raise InputError(
            "HAN and MHAN cannot be exported: they loop over a text's sentences and languages, which an ONNX graph "
            "cannot represent. Serve this model with hf_dann.Classifier, or train with --extractor cnn or encoder."
        )
    if config.character_ngrams:
        raise InputError("A model with character n-grams cannot be exported. Train it without character_ngrams.")


def check_size(model: ClassificationModel, is_pruned: bool) -> None:
    """Raise `InputError` if the weights, with floating-point ones as float32, exceed `MAX_WEIGHT_BYTES`."""
    tensors = [*model.parameters(), *model.buffers()]
    byte_count = sum(4 * tensor.numel() if tensor.is_floating_point() else tensor.nbytes for tensor in tensors)
    if byte_count > MAX_WEIGHT_BYTES:
        advice = "Train" if is_pruned else "Pass --vocabulary FILE to prune the token table, train"
        raise InputError(
            f"The export would have {byte_count / 1e9:.2f} GB of weights, and an ONNX file holds at most "
            f"{MAX_WEIGHT_BYTES / 1e9:.2f} GB. {advice} with a smaller --encoder or --extractor cnn, or serve the "
            "model with hf_dann.Classifier."
        )


def generate_test_texts(classifier: Predictor) -> TextDataset:
    """Return edge-case texts and random token sequences, cycling through the model's languages."""
    backend, rng = classifier.tokenizer.backend_tokenizer, np.random.default_rng(0)
    id_sequences = (
        rng.integers(backend.get_vocab_size(), size=3 * index).tolist() for index in range(VALIDATION_ROW_COUNT)
    )
    texts = [*EDGE_CASE_TEXTS, *map(backend.decode, id_sequences)]
    return TextDataset(
        pa.chunked_array([texts]), torch.arange(len(texts)) % max(1, len(classifier.tokenizer.languages))
    )


def collect_vocabulary_texts(
    classifier: Predictor, sources: Any, language: str | None, **table_options: Any
) -> TextDataset:
    """Load the distinct non-empty texts of `sources`."""
    tables = load_tables(sources, texts_only=True, **table_options)
    parsed_tables = [classifier.parse_inputs(table, language) for table in tables]
    column = pa.chunked_array([chunk for texts, _ in parsed_tables for chunk in texts.chunks], pa.string())
    hashes = np.concatenate([np.zeros(0, np.uint64), *map(compute_text_hashes, tables)])
    distinct_hashes, first_indices = np.unique(hashes, return_index=True)
    indices = np.sort(first_indices[distinct_hashes != EMPTY_HASH])
    if len(indices) < MIN_VOCABULARY_TEXTS:
        raise InputError(
            f"{', '.join(map(get_table_name, tables)) or 'The vocabulary'} has {len(indices)} distinct texts, and at "
            f"least {MIN_VOCABULARY_TEXTS} are required. Pass a few thousand representative texts."
        )
    return TextDataset(column, torch.cat([language_ids for _, language_ids in parsed_tables])).select(indices)


def collect_token_ids(classifier: Predictor, texts: TextDataset) -> set[int]:
    """Return the ids of all tokens in `texts`."""
    token_ids: set[int] = set()
    for batch in iter_text_batches(texts.column, texts.language_ids):
        token_ids.update(classifier.tokenizer.pack(*batch).ids.unique().tolist())
    return token_ids


class Exporter:
    """The builder of one export. With `texts`, it prunes the vocabulary to them and quantizes an encoder."""

    def __init__(self, classifier: Predictor, texts: TextDataset | None) -> None:
        self.classifier, self.config = classifier, classifier.model.config
        self.max_characters = classifier.tokenizer.model_max_length * CHARACTERS_PER_TOKEN
        self.kept_ids: list[int] | None = None
        self.held_out_texts, self.validation_texts = None, generate_test_texts(classifier)
        if texts is not None:
            order = np.random.default_rng(0).permutation(len(texts.column))
            held_out_indices, remaining_indices = np.split(
                order, [min(MAX_HELD_OUT_ROWS, int(HELD_OUT_FRACTION * len(order)))]
            )
            self.held_out_texts, self.validation_texts = (
                texts.select(held_out_indices),
                texts.select(order[:VALIDATION_ROW_COUNT]),
            )
            # The export keeps the tokens of all texts. Agreement is measured without those of the held-out texts.
            seen_ids, backend = (
                collect_token_ids(classifier, texts.select(np.sort(remaining_indices))),
                classifier.tokenizer.prepare_backend(),
            )
            frequent_piece_count = FREQUENT_PIECE_COUNT if self.config.extractor == "encoder" else 0
            self.agreement_token_ids = select_token_ids(backend, seen_ids, frequent_piece_count)
            all_text_token_ids = select_token_ids(
                backend, seen_ids | collect_token_ids(classifier, self.held_out_texts), frequent_piece_count
            )
            self.kept_ids = sorted({*self.agreement_token_ids, *all_text_token_ids})
        self.backend = build_standalone_backend(classifier.tokenizer, self.kept_ids)

    def build_graph(self) -> Any:
        """Trace the model to an ONNX graph, pruning its embedding table if the vocabulary is pruned."""
        model = copy.deepcopy(self.classifier.model).to("cpu", torch.float32)
        if self.kept_ids is None:
            return trace_model(model, None)
        prune_embeddings(model, kept_ids := torch.tensor(self.kept_ids))
        check_size(model, is_pruned=True)
        return trace_model(model, kept_ids)

    def validate_graph(self, graph: bytes) -> float:
        """Return the maximum probability difference from the classifier, or raise `InputError` above the tolerance."""
        backend = Tokenizer.from_str(self.backend.to_str())  # round trip, to match loading from a file
        actual = self.validation_texts.predict_probabilities(Runtime(graph, backend, self.max_characters))
        expected = self.classifier.compute_predictions(
            self.validation_texts.column, self.validation_texts.language_ids
        ).probabilities
        difference = float(np.abs(actual - expected).max())
        if not difference <= PROBABILITY_TOLERANCE:
            raise InputError(
                f"The export's probabilities differ from the model's by {difference:.2g}, so it was discarded. "
                "Upgrade torch, onnxscript and onnxruntime, or serve the model with hf_dann.Classifier."
            )
        return difference

    def compute_agreement(self, actual: np.ndarray, expected: np.ndarray) -> float:
        """Return the fraction of texts for which the `actual` and `expected` probabilities give the same prediction."""
        if not self.config.multi_label:
            # Uniform probabilities indicate a text without a known token, which has no label.
            labels = [
                np.where(np.ptp(probabilities, axis=1) > 0, probabilities.argmax(1), -1)
                for probabilities in (actual, expected)
            ]
            return float(np.mean(labels[0] == labels[1]))
        threshold = self.classifier.model.get_thresholds().item()
        return float(np.mean(((actual > threshold) == (expected > threshold)).all(1)))

    def select_smallest_graph(self, graph: Any, texts: TextDataset, expected: np.ndarray) -> tuple[bytes, int]:
        """Return the serialized graph with the lowest bit width that meets `MIN_AGREEMENT`, and that bit width."""
        for bits in QUANTIZATION_BITS if self.config.extractor == "encoder" else ():
            candidate = quantize_graph(graph, bits).SerializeToString()
            actual = texts.predict_probabilities(Runtime(candidate, self.backend, self.max_characters))
            # Labels can agree by chance on a small sample, so the mean probability difference is bounded too.
            mean_difference = np.abs(actual - expected).max(1).mean()
            if min(self.compute_agreement(actual, expected), 1 - mean_difference) >= MIN_AGREEMENT:
                return candidate, bits
        return graph.SerializeToString(), 32

    def write_export(self, output_directory: Path) -> ExportConfig:
        """Build and validate the export, and write its files to `output_directory`."""
        graph = self.build_graph()
        graph_bytes = graph.SerializeToString()
        export_config = self.build_config(self.validate_graph(graph_bytes))
        if self.held_out_texts is not None and self.kept_ids is not None:
            expected = self.classifier.compute_predictions(
                self.held_out_texts.column, self.held_out_texts.language_ids
            ).probabilities
            graph_bytes, weight_bits = self.select_smallest_graph(graph, self.held_out_texts, expected)
            backend = build_standalone_backend(self.classifier.tokenizer, self.agreement_token_ids)
            runtime = Runtime(
                graph_bytes, backend, self.max_characters, np.searchsorted(self.kept_ids, self.agreement_token_ids)
            )
            agreement = self.compute_agreement(self.held_out_texts.predict_probabilities(runtime), expected)
            export_config = replace(
                export_config, weight_bits=weight_bits, agreement=agreement, held_out_rows=len(expected)
            )
        (output_directory / GRAPH_FILE).write_bytes(graph_bytes)
        self.backend.save(str(output_directory / TOKENIZER_FILE), pretty=False)
        save_card(output_directory, build_export_card(export_config))
        export_config.save(output_directory)
        return export_config

    def build_config(self, max_difference: float) -> ExportConfig:
        """Build the export's configuration, without the results of quantization and the agreement."""
        config = self.config
        unknown_ids = config.unknown_token_ids
        return ExportConfig(
            labels=config.label_names,
            threshold=round(self.classifier.model.get_thresholds().item(), 6) if config.multi_label else None,
            languages=config.languages if len(config.languages) > 1 else [],
            max_length=config.max_length,
            max_characters=self.max_characters,
            special_tokens=config.special_tokens,
            unknown_token_ids=unknown_ids if self.kept_ids is None else list(map(self.kept_ids.index, unknown_ids)),
            extractor=config.extractor,
            vocab_size=self.backend.get_vocab_size(),
            base_models=list_base_models(self.classifier.record),
            largest_difference=max_difference,
        )


def export_classifier(
    classifier: Predictor,
    output_directory: str | os.PathLike[str],
    vocabulary: Any,
    language: str | None,
    overwrite: bool,
    **table_options: Any,
) -> ExportConfig:
    """Export `classifier` to `output_directory`. See `Classifier.export` for the arguments."""
    check_exportable(classifier.model.config)
    if vocabulary is None:
        check_size(classifier.model, is_pruned=False)
    with stage_export_directory(output_directory, overwrite) as staging_directory:
        texts = (
            None if vocabulary is None else collect_vocabulary_texts(classifier, vocabulary, language, **table_options)
        )
        return Exporter(classifier, texts).write_export(staging_directory)
