"""Fitting the linear heads on MHAN's frozen encoder."""

from functools import cached_property

import torch
from torch import Tensor

from hf_dann.adaptation.context import TrainingContext
from hf_dann.adaptation.embeddings import compute_moments, embed_by_length
from hf_dann.adaptation.optimization import minimize_lbfgs
from hf_dann.adaptation.precision import has_native_bfloat16
from hf_dann.data.label_tensors import is_labelled
from hf_dann.models import MhanForSequenceClassification
from hf_dann.models.modeling_base import MASKED_LOGIT
from hf_dann.models.pretrained import compute_language_logits


class EncoderHeadFit:
    """A logistic regression for the heads on MHAN's encoder, whose current weights are the prior mean.

    Args:
        context: The run. Its model must have an encoder.
        indices: The examples, in ascending order. They are embedded on first use.
        fit_shared_head: Whether the head that all languages share may change.
    """

    def __init__(
        self, context: TrainingContext[MhanForSequenceClassification], indices: Tensor, fit_shared_head: bool
    ) -> None:
        assert context.model.pretrained is not None
        self.context, self.indices, self.fit_shared_head = context, indices, fit_shared_head
        self.encoder, self.language_ids = context.model.pretrained, context.examples.tokens.languages[indices]
        self.prior_weight = self.encoder.weight.detach().cpu().float().clone()

    @cached_property
    @torch.no_grad()
    def embeddings(self) -> Tensor:
        """The normalized embedding of each example, followed by a constant 1."""
        model, tokens = self.context.model.eval(), self.context.examples.tokens
        lengths = tokens.lengths[self.indices].clamp(max=self.encoder.length)

        def embed(positions: Tensor) -> Tensor:
            return self.encoder.compute_features(
                tokens.select(self.indices[positions]).to(model.device), model.mhan.vectors
            )

        with torch.autocast(model.device.type, torch.bfloat16, enabled=has_native_bfloat16(model.device)):
            return embed_by_length(embed, lengths, self.context.verbose)

    def predict_logits(self, indices: Tensor) -> Tensor:
        """Return what the heads currently add to the logits of `indices`, which must be among the embedded ones."""
        positions, weight = torch.searchsorted(self.indices, indices), self.encoder.weight.detach().cpu().float()
        return compute_language_logits(self.embeddings[positions], weight, self.language_ids[positions])

    @torch.no_grad()
    def fit(self, labels: Tensor) -> None:
        """Fit the heads to the `labels` of all examples, where -100 leaves a row out."""
        task, config, mask = self.context.task, self.context.config, is_labelled(labels[self.indices])
        embeddings, language_ids, labels = self.embeddings[mask], self.language_ids[mask], labels[self.indices[mask]]
        lacks_label = torch.ones_like(self.prior_weight[1:, :, 0], dtype=torch.bool)
        for language_id, label_ids in enumerate(self.context.model.label_sets):
            lacks_label[language_id, label_ids] = False
        is_absent = lacks_label[language_ids]
        observation_count = task.count_observations(MASKED_LOGIT * is_absent)

        # The update is fitted to standardized embeddings, with a bias that is almost unpenalized.
        mean, scale = compute_moments(embeddings[:, :-1])
        head_scales = torch.tensor([float(self.fit_shared_head)] + [config.mhan_language_head_scale] * len(lacks_label))

        def compute_weight(update: Tensor) -> Tensor:
            slopes = update[..., :-1] / scale
            biases = config.intercept_scale * update[..., -1:] - slopes @ mean[:, None]
            prior_weight = self.prior_weight / config.mhan_encoder_logit_scale
            return prior_weight + head_scales[:, None, None] * torch.cat([slopes, biases], -1)

        def compute_loss(update: Tensor) -> Tensor:
            logits = compute_language_logits(embeddings, compute_weight(update), language_ids).masked_fill(
                is_absent, MASKED_LOGIT
            )
            penalty = config.logistic_penalty * update.square().sum() / (2 * observation_count)
            return task.compute_loss(logits, labels) + penalty

        (update,) = minimize_lbfgs(compute_loss, [torch.zeros_like(self.prior_weight)], max_steps=60)
        self.encoder.weight.copy_(config.mhan_encoder_logit_scale * compute_weight(update))
