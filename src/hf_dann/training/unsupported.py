"""Validation that rejects unsupported `Trainer` options, with the reason, before training starts."""

import os
from typing import Any

from transformers import TrainingArguments

from hf_dann.errors import InputError
from hf_dann.models.configuration import TextConfig

SHARDING_REASON = "the critic, n-grams and calibration need an unsharded model in each process. Use plain torchrun"
SAMPLER_REASON = "the trainer samples its own batches, from the source and the target or from every language"
METRICS_REASON = "accuracy and F1 are computed from all predictions at once"
DYNAMIC_SHAPES_REASON = "batch shapes vary, so every step would be recompiled"
PRECISION_REASON = "it casts the weights in place, so training would continue at lower precision. Use bf16 or fp16"

# Argument name -> (the values that leave the feature disabled, the reason for rejecting any other value).
UNSUPPORTED_ARGUMENTS: dict[str, tuple[tuple[Any, ...], str]] = {
    "fsdp": ((None, False, "", []), SHARDING_REASON),
    "deepspeed": ((None,), SHARDING_REASON),
    "parallelism_config": ((None,), SHARDING_REASON),
    "auto_find_batch_size": ((False,), "the batches and the number of steps are planned before the first step"),
    "train_sampling_strategy": (("random",), SAMPLER_REASON),
    "neftune_noise_alpha": ((None,), "the embeddings are frozen, and most extractors embed each distinct token once"),
    "use_liger_kernel": ((False,), "Liger has no kernels for these models"),
    "torch_compile": ((False,), DYNAMIC_SHAPES_REASON),
    "torch_compile_backend": ((None,), DYNAMIC_SHAPES_REASON),
    "label_names": ((None, ["labels"]), "labels come from a table's label column"),
    "bf16_full_eval": ((False,), PRECISION_REASON),
    "fp16_full_eval": ((False,), PRECISION_REASON),
    "batch_eval_metrics": ((False,), METRICS_REASON),
    "eval_do_concat_batches": ((True,), METRICS_REASON),
    "dataloader_in_order": ((True,), "resuming and evaluation rely on the order of the batches"),
}
# `accelerate launch` enables these features through the environment, without setting any argument.
UNSUPPORTED_VARIABLES = {
    "ACCELERATE_DYNAMO_BACKEND": DYNAMIC_SHAPES_REASON,
    "ACCELERATE_USE_FSDP": SHARDING_REASON,
    "ACCELERATE_USE_DEEPSPEED": SHARDING_REASON,
    "ACCELERATE_USE_MEGATRON_LM": SHARDING_REASON,
    "ACCELERATE_USE_PARALLELISM_CONFIG": SHARDING_REASON,
}


def reject_option(name: str, reason: str) -> None:
    """Raise `InputError` for the unsupported option `name`."""
    raise InputError(f"{name} is not supported: {reason}.")


def check_arguments(args: TrainingArguments) -> None:
    """Raise `InputError` for training arguments and launcher settings that no model supports."""
    for name, (allowed_values, reason) in UNSUPPORTED_ARGUMENTS.items():
        if getattr(args, name, allowed_values[0]) not in allowed_values:
            reject_option(f"{name}={getattr(args, name)!r}", reason)
    for name, reason in UNSUPPORTED_VARIABLES.items():
        if os.environ.get(name, "").lower() not in ("", "no", "false", "0"):
            reject_option(f"{name}={os.environ[name]}, from the options or configuration of accelerate launch,", reason)
    accelerator_config: Any = args.accelerator_config
    for name in ("split_batches", "dispatch_batches"):
        option = (
            accelerator_config.get(name)
            if isinstance(accelerator_config, dict)
            else getattr(accelerator_config, name, None)
        )
        if option:
            reject_option(f"{name} in accelerator_config", SAMPLER_REASON)


def is_checkpointing_enabled(args: TrainingArguments) -> bool:
    """Return whether gradient checkpointing is on. Newer transformers also call it `activation_checkpointing`."""
    return bool(args.gradient_checkpointing or getattr(args, "activation_checkpointing", False))


def enable_checkpointing(encoder: Any) -> None:
    """Enable gradient checkpointing on a pretrained encoder, or raise `InputError` if it is unsupported."""
    if not encoder.supports_gradient_checkpointing:
        reject_option("gradient_checkpointing", f"a {encoder.config.model_type} encoder does not implement it")
    getattr(encoder, "activation_checkpointing_enable", encoder.gradient_checkpointing_enable)()


def check_options_for_model(args: TrainingArguments, config: TextConfig) -> None:
    """Raise `InputError` for training arguments that the model of `config` does not support."""
    if is_checkpointing_enabled(args) and not config.has_encoder_extractor:
        reject_option(
            "gradient_checkpointing", "it requires extractor='encoder', the only extractor with layers to recompute"
        )
    if args.label_smoothing_factor and config.multi_label:
        reject_option(
            "label_smoothing_factor", "it requires single-label classification, and this model is multi-label"
        )
