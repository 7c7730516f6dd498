"""Word-level attributions of a model's predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from hf_dann.data.text_batches import iter_text_batches
from hf_dann.inference.predictor import Predictor
from hf_dann.inference.word_weights import Word, compute_word_weights
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.models.packing import PackedBatch
from hf_dann.models.tokenization import CHARACTERS_PER_TOKEN
from hf_dann.rendering import render_template

BATCH_BYTES = 2**14  # smaller than for prediction, because autograd stores several vectors per token
MAX_RENDERED_TEXTS = 100


@dataclass(frozen=True)
class Explanation:
    """A text's prediction, and the attribution weight of each word within the model's length limit.

    Attributes:
        text: The input text.
        label: The prediction, as returned by `Classifier.predict`.
        score: The label's probability, or that of each label for multi-label.
        words: The weighted words, in text order.
        method: `attention`, with weights from 0 to 1, or `contribution`, from -1 (against the label) to 1 (for it).
        cut: Whether the text was truncated at the model's length limit.
    """

    text: str
    label: str | list[str] | None
    score: float | list[float]
    words: list[Word]
    method: str
    cut: bool

    def split_segments(self, max_characters: int) -> Iterator[tuple[str, float]]:
        """Yield `(segment, weight)` for the words and the text between them, in order.

        A text longer than `max_characters` yields an excerpt that contains the word with the largest absolute weight.
        """
        top_word = max(self.words, key=lambda word: abs(word.weight), default=None)
        position = 0
        if top_word and top_word.end > max_characters:
            min_start = min(top_word.start - max_characters // 2, len(self.text) - max_characters)
            position = next(word.start for word in self.words if word.start >= min_start)
        stop = position + max_characters
        if position:
            yield "… ", 0
        for word in self.words:
            if word.start >= position and word.start < stop:
                yield self.text[position : word.start], 0
                yield word.text[:max_characters], word.weight
                position = word.end
        yield self.text[position:stop] + " …" * (len(self.text) > max(position, stop)), 0

    def _repr_html_(self) -> str:
        return Explanations([self])._repr_html_()


class Explanations(list[Explanation]):
    """A list of `Explanation` objects that renders in a notebook."""

    def _repr_html_(self) -> str:
        return str(render_template("explanations.html", shown=self[:MAX_RENDERED_TEXTS], total=len(self)))


def compute_logit_directions(logits: Tensor, decisions: Tensor) -> Tensor:
    """Return the coefficients of the `logits` combination to attribute, with shape `(text_count, num_labels)`.

    For single-label, they are the gradient of the predicted class's log-odds. For multi-label, they sum the predicted
    labels, or select the most probable label if none is predicted.
    """
    argmax_one_hot = torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)
    if decisions.ndim == 2:
        return torch.where(decisions.any(1, keepdim=True), decisions.to(logits), argmax_one_hot)
    return argmax_one_hot - logits.masked_fill(argmax_one_hot.bool(), -torch.inf).softmax(1).nan_to_num()


@torch.inference_mode(False)
@torch.no_grad()
def compute_token_weights(model: ClassificationModel, tokens: PackedBatch) -> tuple[Tensor, str]:
    """Return the attribution weights, with shape `(token_count,)`, and the name of the attribution method."""
    # Autograd cannot save inference-mode tensors for the backward pass, so they are cloned.
    tokens = PackedBatch(tokens.ids.clone(), tokens.lengths.clone(), tokens.languages.clone())
    if not len(tokens.ids):
        return torch.zeros(0), "contribution"
    outputs = model.base_model(**tokens.to_inputs())
    if outputs.word_attention is not None:
        return outputs.word_attention * outputs.sentence_attention, "attention"  # the numerator of equation 10
    logits = model(**tokens.to_inputs()).logits
    return model.compute_contributions(
        tokens, compute_logit_directions(logits, model.decide(logits, tokens.languages))
    ), "contribution"


def explain_texts(classifier: Predictor, texts: Any, language: Any = None) -> Explanation | Explanations:
    """Return an `Explanation` if `texts` is a string, else a list with one per text."""
    model, tokenizer = classifier.model, classifier.tokenizer
    max_tokens = min(model.config.max_length, tokenizer.model_max_length)
    explanations = Explanations()
    for batch, language_ids in iter_text_batches(*classifier.parse_inputs(texts, language), BATCH_BYTES):
        predictions = classifier.compute_predictions(pa.chunked_array([batch]), language_ids)
        probabilities, decisions = predictions.probabilities, predictions.decisions
        tokens = tokenizer.pack(batch, language_ids).truncate(max_tokens).to(model.device)
        weights, method = compute_token_weights(model, tokens)
        weights = weights * tokens.broadcast_to_tokens(torch.from_numpy(~predictions.is_empty).to(model.device)).to(
            weights
        )
        rows = zip(batch.to_pylist(), weights.split(tokens.lengths.tolist()), predictions.get_labels(), strict=True)
        for index, (text, token_weights, label) in enumerate(rows):
            truncated_text = text[: tokenizer.model_max_length * CHARACTERS_PER_TOKEN]
            words = compute_word_weights(
                truncated_text,
                tokenizer.prepare_backend().encode(truncated_text).offsets[: len(token_weights)],
                token_weights.tolist(),
            )
            is_at_limit = len(token_weights) == max_tokens or len(truncated_text) < len(text)
            is_truncated = is_at_limit and len(text.rstrip()) > (words[-1].end if words else 0)
            score = probabilities[index, decisions[index]] if decisions.ndim == 2 else probabilities[index].max()
            explanations.append(Explanation(text, label, score.tolist(), words, method, is_truncated))
    return explanations[0] if isinstance(texts, str) else explanations
