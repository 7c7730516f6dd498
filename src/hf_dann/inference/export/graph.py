"""Tracing of a model's modules to an ONNX graph, and quantization of that graph."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import onnx
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import Tensor, nn
from torch.nn import functional

from hf_dann.errors import InputError
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.models.padding import PaddedBatch

OPSET = 18
BLOCK_SIZE = 32  # number of weights per quantization scale
INT8_ACCURACY_LEVEL = 4  # int8 arithmetic. Inputs are quantized per row, so results do not depend on the batch.


class ExportWrapper(nn.Module):
    """A module that maps padded token ids `(text_count, length)` to probabilities `(text_count, num_labels)`.

    Args:
        model: The model to trace.
        original_ids: For a pruned vocabulary, the model's id of each kept token.
    """

    original_ids: Tensor | None

    def __init__(self, model: ClassificationModel, original_ids: Tensor | None) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("original_ids", original_ids)

    @override
    def forward(self, input_ids: Tensor, attention_mask: Tensor, language_ids: Tensor | None = None) -> Tensor:
        if not self.model.config.special_tokens:  # a batch of empty texts would have sequence length 0
            input_ids, attention_mask = functional.pad(input_ids, (0, 1)), functional.pad(attention_mask, (0, 1))
        ids = input_ids if self.original_ids is None else self.original_ids[input_ids]
        languages = ids.new_zeros(ids.shape[0]) if language_ids is None else language_ids
        tokens = PaddedBatch(ids, attention_mask != 0, languages)
        return self.model.compute_probabilities(self.model.classify(tokens).logits)  # type: ignore[arg-type]


@contextmanager
def suppress_converter_output() -> Iterator[None]:
    """Suppress the ONNX converters' Python warnings, and log records up to the WARNING level."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def trace_model(model: ClassificationModel, original_ids: Tensor | None) -> onnx.ModelProto:
    """Trace a CPU `model` to an ONNX graph with dynamic batch size and sequence length."""
    example_inputs = {name: torch.ones(3, 40, dtype=torch.long) for name in ("input_ids", "attention_mask")}
    dynamic_shapes = {name: {0: "texts", 1: "tokens"} for name in example_inputs}
    if len(model.config.languages) > 1:
        example_inputs["language_ids"], dynamic_shapes["language_ids"] = torch.zeros(3, dtype=torch.long), {0: "texts"}
    try:
        with torch.no_grad(), suppress_converter_output():
            program = torch.onnx.export(
                ExportWrapper(model, original_ids).eval(),
                kwargs=example_inputs,
                dynamic_shapes=dynamic_shapes,
                output_names=["probabilities"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"This model cannot be exported, because torch cannot trace it: {cause}") from error
    assert program is not None
    graph = program.model_proto
    # The exporter stores each node's source location in its metadata, which would leak local paths.
    body = graph.graph
    protos: list[Any] = [graph, body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer]
    for proto in protos:
        proto.ClearField("metadata_props")
    return graph


def quantize_graph(graph: onnx.ModelProto, bits: int) -> onnx.ModelProto:
    """Return a copy of `graph` with its weight matrices quantized to `bits` bits."""
    with suppress_converter_output():
        quantizer = MatMulNBitsQuantizer(
            copy.deepcopy(graph),
            bits=bits,
            block_size=BLOCK_SIZE,
            is_symmetric=True,
            accuracy_level=INT8_ACCURACY_LEVEL,
        )
        quantizer.process()
    return quantizer.model.model
