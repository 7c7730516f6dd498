"""The inputs of a DANN's gradient step."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hf_dann.adaptation.stage_outputs import PseudoLabels
from hf_dann.data.examples import Examples
from hf_dann.data.label_tensors import is_labelled
from hf_dann.models.packing import PackedBatch


@dataclass(frozen=True)
class DannCollator:
    """Converts example indices to model inputs. Pseudo-labelled rows must come last in a batch.

    Attributes:
        examples: The tokenized examples.
        pseudo_labels: The source of `soft_targets`.
        domain_ids: The critic's class of every example, or `None` without a critic.
        domain_weights: The weight of every example in the critic's loss, or `None` for equal weights.
    """

    examples: Examples
    pseudo_labels: PseudoLabels
    domain_ids: Tensor | None
    domain_weights: Tensor | None

    def __call__(self, batch: list[int]) -> dict[str, Any]:
        """Return the keyword arguments of the model's `forward`, and `soft_targets`."""
        indices, inputs = torch.tensor(batch), self.examples.build_packed_inputs(batch)
        if len(self.pseudo_labels.indices):
            positions = torch.searchsorted(self.pseudo_labels.indices, indices[~is_labelled(inputs["labels"])])
            inputs["soft_targets"] = self.pseudo_labels.probabilities[positions]
        if self.domain_ids is not None:
            inputs["domain_ids"] = self.domain_ids[indices]
            if self.domain_weights is not None:
                inputs["domain_weights"] = self.domain_weights[indices]
        return inputs


def apply_word_dropout(inputs: dict[str, Any], rate: float) -> dict[str, Any]:
    """Drop the fraction `rate` of the tokens of the pseudo-labelled rows, so that the student must generalize."""
    tokens = PackedBatch(inputs["input_ids"], inputs["lengths"], inputs["language_ids"])
    rates = rate * ~is_labelled(inputs["labels"])
    return inputs | tokens.filter_tokens(torch.rand(len(tokens.ids)) >= rates[tokens.documents]).to_inputs()
