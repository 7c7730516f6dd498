"""Matrix products for CPU inference, equivalent to torch's default kernels, which are half as fast on AMD cores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LARGE_BATCH_ROWS = 256  # smaller batches do not amortize the conversion to oneDNN's layout


def is_cpu_prediction(inputs: Tensor) -> bool:
    """Return whether `inputs` is float32 on a CPU, with gradients, autocast and tracing disabled."""
    has_special_mode = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return inputs.is_cpu and inputs.dtype == torch.float32 and not has_special_mode


def multiply_transposed(inputs: Tensor, matrix: Tensor) -> Tensor:
    """Return `inputs @ matrix.T`."""
    if is_cpu_prediction(inputs) and len(inputs) >= LARGE_BATCH_ROWS and torch.backends.mkldnn.is_available():
        return functional.linear(inputs.to_mkldnn(), matrix).to_dense()
    return functional.linear(inputs, matrix)


def has_fp16_operators() -> bool:
    """Return whether torch has FBGEMM's half-precision operators. Its quantized operators are deprecated."""
    engine = getattr(getattr(torch.backends, "quantized", None), "engine", None)
    operator_names = ("linear_prepack_fp16", "linear_dynamic_fp16")
    return engine in ("x86", "fbgemm") and all(hasattr(torch.ops.quantized, name) for name in operator_names)


class Fp16Weights:
    """A linear layer's weights, packed in half precision. `packed` is `None` if that is inexact or unsupported."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        is_packable = has_fp16_operators() and weight.half().float().equal(weight)
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight, bias) if is_packable else None
        # Fused optimizers change the values without changing the version, so a sample of values is compared too.
        self.sampled_values = [values.detach().numpy() for values in (weight[0], bias) if values is not None]
        self.version_key = self.get_version_key(weight)

    def get_version_key(self, weight: Tensor) -> object:
        """Return a key that changes when the weights change."""
        return (
            weight.data_ptr(),
            weight.is_inference() or weight._version,
            [values.tobytes() for values in self.sampled_values],
        )

    def is_current(self, weight: Tensor) -> bool:
        """Return whether the packed copy still matches `weight`."""
        return self.version_key == self.get_version_key(weight)


class PackedLinear(nn.Linear):
    """A linear layer that uses `Fp16Weights` for inference if the conversion is lossless.

    The arithmetic stays in float32. Inference on one short text is bound by memory bandwidth, so it becomes faster.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp16_weights: Fp16Weights | None = None

    @classmethod
    def replace_in(cls, model: nn.Module) -> None:
        """Replace each `nn.Linear` in `model` with a `PackedLinear` that shares its parameters."""
        for name, layer in list(model.named_modules()):
            if type(layer) is nn.Linear:
                replacement = cls(layer.in_features, layer.out_features, device="meta")
                replacement.weight, replacement.bias = layer.weight, layer.bias
                model.set_submodule(name, replacement)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "fp16_weights": None}

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer, repacking the weights first if they have changed."""
        if self.training or not is_cpu_prediction(input):
            return super().forward(input)
        fp16_weights = self.fp16_weights
        if fp16_weights is None or not fp16_weights.is_current(self.weight):
            self.fp16_weights = fp16_weights = Fp16Weights(self.weight, self.bias)
        if fp16_weights.packed is None:
            return super().forward(input)
        return torch.ops.quantized.linear_dynamic_fp16.default(input, fp16_weights.packed)
