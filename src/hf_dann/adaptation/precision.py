"""The numeric precision and kernels under which a pretrained encoder runs during training."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

from hf_dann.models.modeling_base import ClassificationModel


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the device multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def select_autocast(model: ClassificationModel) -> AbstractContextManager[object]:
    """Return bfloat16 autocast for an encoder extractor on a device that has it. Small networks gain nothing."""
    if model.config.has_encoder_extractor and has_native_bfloat16(model.device):
        return torch.autocast(model.device.type, torch.bfloat16)
    return nullcontext()


@contextmanager
def configure_encoder_training(model: ClassificationModel) -> Iterator[None]:
    """Configure an encoder extractor for a short training run, and restore it afterwards.

    Dropout is disabled, which saves a quarter of the time. On a CPU attention is eager, because the backward pass of
    the fused kernel takes as long there as the rest of the step.
    """
    if not model.config.has_encoder_extractor:
        yield
        return
    encoder = model.base_model.extractor.encoder
    dropout_rates = {module: module.p for module in encoder.modules() if isinstance(module, nn.Dropout)}
    attention = encoder.config._attn_implementation
    for module in dropout_rates:
        module.p = 0.0
    if model.device.type == "cpu":
        encoder.set_attn_implementation("eager")
    try:
        yield
    finally:
        encoder.set_attn_implementation(attention)
        for module, rate in dropout_rates.items():
            module.p = rate
