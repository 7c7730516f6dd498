"""Automatic selection of the encoder, for `--extractor auto` and for MHAN, where its cost is justified."""

from statistics import fmean

import numpy as np
from datasets import Dataset

from hf_dann.building.language_choice import count_rows_by_language
from hf_dann.downloads import translate_hub_read_errors
from hf_dann.vectors.loading import DEFAULT_VECTORS, read_tokenizer

MIN_CNN_MEAN_LENGTH = 64  # tokens
MIN_ROWS_WITHOUT_ENCODER = 500
SAMPLE_SIZE = 1000
MAX_TEXT_CHARACTERS = 1000  # texts are truncated so that outliers do not dominate the mean length


def find_mhan_encoder_reason(tables: list[Dataset]) -> str | None:
    """Return why a default MHAN uses the encoder (`short texts`, or `few texts` in any language), or `None`."""
    extractor, reason = choose_extractor(tables)
    if extractor == "encoder":
        return reason
    return "few texts" if min(count_rows_by_language(tables).values()) < MIN_ROWS_WITHOUT_ENCODER else None


def choose_extractor(tables: list[Dataset]) -> tuple[str, str]:
    """Return the extractor for `tables` and the reason: `long texts`, `short texts` or `few texts`.

    The CNN is trained from scratch and needs many tokens. The encoder is pretrained, and is fast on the short texts
    that benefit from it.
    """
    with translate_hub_read_errors(DEFAULT_VECTORS, "encoder"):
        tokenizer = read_tokenizer(DEFAULT_VECTORS)
    row_count, texts = sum(map(len, tables)), []
    for table in tables:
        sample_size = min(len(table), round(SAMPLE_SIZE * len(table) / max(1, row_count)))
        indices = np.random.default_rng(0).choice(len(table), sample_size, replace=False)
        texts += table.data.column("text").take(indices).to_pylist()
    distinct_texts = [text[:MAX_TEXT_CHARACTERS] for text in dict.fromkeys(texts) if text.strip()]
    lengths = [len(encoding.ids) for encoding in tokenizer.encode_batch_fast(distinct_texts)]
    if fmean(lengths or [0]) < MIN_CNN_MEAN_LENGTH:
        return "encoder", "short texts"
    if row_count * len(distinct_texts) / len(texts) < MIN_ROWS_WITHOUT_ENCODER:
        return "encoder", "few texts"
    return "cnn", "long texts"
