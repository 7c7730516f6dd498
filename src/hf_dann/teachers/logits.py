"""Computing a teacher's logits from embeddings, and correcting them for the domain shift."""

import torch
from torch import Tensor
from torch.nn import functional

from hf_dann.adaptation.clusters import is_different_language
from hf_dann.adaptation.probes import fit_logistic
from hf_dann.models.packing import PackedBatch
from hf_dann.teachers.base import TeacherInputs


def is_cross_lingual(inputs: TeacherInputs, tokens: PackedBatch) -> bool:
    """Return whether the target is in another language than the source, given the `tokens` of `inputs.indices`."""
    source, target = torch.arange(len(tokens)).split([len(inputs.source_indices), len(inputs.target_indices)])
    return len(target) > 0 and is_different_language(
        tokens.select(source), tokens.select(target), inputs.context.config
    )


def compute_probe_logits(inputs: TeacherInputs, embeddings: Tensor) -> Tensor:
    """Fit a logistic regression on the source, and return its logits for the `embeddings` of `inputs.indices`."""
    task, config, labels = inputs.context.task, inputs.context.config, inputs.source_labels
    probe = fit_logistic(task, embeddings[~inputs.is_target], task.to_indicators(labels), config.logistic_penalty)
    return task.discount_class_prior(functional.linear(embeddings, **probe), labels, config.source_prior_discount)


def remove_domain_shift(inputs: TeacherInputs, logits: Tensor, fraction: float) -> Tensor:
    """Subtract a fraction of the difference between the two sides' mean logits from the target's logits.

    That difference is partly label shift, which must stay, and partly due to the domain or language. `fraction` is
    clamped between `min_shift_correction` and 1.
    """
    is_target = inputs.is_target
    if not is_target.any():
        return logits
    shift = logits[is_target].mean(0) - logits[~is_target].mean(0)
    return logits - min(1.0, max(inputs.context.config.min_shift_correction, fraction)) * shift * is_target[:, None]
