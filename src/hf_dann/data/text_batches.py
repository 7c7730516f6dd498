"""Batching of texts for tokenization, shared by training and prediction."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hf_dann.errors import InputError
from hf_dann.files import TABLE_SUFFIXES
from hf_dann.models import DannTokenizer
from hf_dann.models.tokenization import replace_lone_surrogates

BATCH_BYTES = 2**20
BATCH_ROWS = 4096
MAX_SUFFIX_LENGTH = max(map(len, TABLE_SUFFIXES))


def compute_batch_bounds(sizes: np.ndarray, budget: int, max_rows: int = BATCH_ROWS) -> Iterator[tuple[int, int]]:
    """Yield `(start, stop)` ranges whose `sizes` sum to at most `budget`. An oversized row forms its own batch."""
    cumulative_sizes, start = np.cumsum(sizes), 0
    while start < len(sizes):
        budget_stop = int(
            np.searchsorted(cumulative_sizes, cumulative_sizes[start] - sizes[start] + budget, side="right")
        )
        stop = min(max(budget_stop, start + 1), start + max_rows)
        yield start, stop
        start = stop


def iter_text_batches(
    texts: pa.ChunkedArray, language_ids: Tensor, max_bytes: int = BATCH_BYTES
) -> Iterator[tuple[pa.Array, Tensor]]:
    """Yield the arguments of `DannTokenizer.pack` for each batch."""
    if len(texts) == 1:
        yield texts.combine_chunks(), language_ids
        return
    for start, stop in compute_batch_bounds(pc.binary_length(texts).to_numpy(), max_bytes):
        yield texts.slice(start, stop - start).combine_chunks(), language_ids[start:stop]


def encode_languages(
    tokenizer: DannTokenizer, codes: pa.ChunkedArray, default_code: str | None, source_name: str
) -> Tensor:
    """Return each row's language id, with shape `(row_count,)`. `default_code` replaces a missing code."""
    ids = torch.zeros(len(codes), dtype=torch.long)
    for code in codes.unique().to_pylist() if tokenizer.languages else []:
        row_mask = (codes.is_null() if code is None else pc.equal(codes, code).fill_null(False)).to_numpy()
        try:
            ids[torch.tensor(row_mask)] = tokenizer.get_language_id(code or default_code)
        except ValueError as error:
            advice = "" if code else " Add a language column, or pass --language."
            raise InputError(f"{source_name}, row {row_mask.argmax() + 1}: {error}{advice}") from None
    return ids


def to_text_column(texts: Any) -> pa.ChunkedArray:
    """Convert a string or a sequence of strings to an Arrow column. A missing value becomes an empty string."""
    if isinstance(texts, str):
        # A string is never opened as a file, because it may be untrusted input.
        if texts[-MAX_SUFFIX_LENGTH:].lower().endswith(TABLE_SUFFIXES) and os.path.isfile(texts):  # noqa: PTH113 (a long text makes Path raise)
            raise InputError(f"{texts!r} is a file's name. Pass a Path to read that file, or a list to label the name.")
        texts = [texts]
    try:
        try:
            column = pa.array(texts, pa.string(), from_pandas=True)
        except UnicodeError:
            column = pa.array(list(map(replace_lone_surrogates, texts)), pa.string(), from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"Expected a text, a list of texts or a table: {error}.") from error
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    return column.fill_null("") if column.null_count else column


def get_string_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return the column `name` of a loaded table, or a column of nulls if it is absent."""
    return table.column(name) if name in table.column_names else pa.chunked_array([pa.nulls(len(table), pa.string())])
