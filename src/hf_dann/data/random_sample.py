"""Random sampling of rows for annotation."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_dann.data.columns import normalize_column_name
from hf_dann.data.overlap import EMPTY_HASH, compute_text_hashes
from hf_dann.data.provenance import Provenance, get_table_name
from hf_dann.data.spool import spool_batches
from hf_dann.data.text_batches import get_string_column
from hf_dann.errors import InputError

logger = logging.getLogger(__name__)


def collect_candidates(tables: Sequence[Dataset]) -> pd.DataFrame:
    """Return the `table`, `row`, `language` and `domain` of each distinct unlabelled text."""
    frames = []
    for table_index, table in enumerate(tables):
        language, domain, label = (
            get_string_column(table.data.table, role) for role in ("language", "domain", "label")
        )
        columns = {
            "table": table_index,
            "row": np.arange(len(table)),
            "language": language.fill_null("").to_numpy(),
            "domain": domain.fill_null("").to_numpy(),
            "text": compute_text_hashes(table),
            "labelled": pc.is_valid(label).to_numpy(),
        }
        frames.append(pd.DataFrame(columns))
    rows = pd.concat(frames, ignore_index=True)
    rows = rows[rows.text != EMPTY_HASH]
    if rows.empty:
        raise InputError(f"{', '.join(map(get_table_name, tables))}: there is no text to sample.")
    unlabelled_rows = rows[~rows.text.isin(rows.text[rows.labelled])]
    if unlabelled_rows.empty:
        logger.warning("Every text has a label already. Sampling from all of them, without their labels.")
    return (rows if unlabelled_rows.empty else unlabelled_rows).drop_duplicates("text")


def sample_stratified(rows: pd.DataFrame, sample_size: int, seed: int) -> pd.DataFrame:
    """Return a shuffled sample, stratified by language, domain and table.

    Systematic sampling over the shuffled strata gives every row the same inclusion probability.
    """
    rng = np.random.default_rng(seed)
    ordered = rows.sample(frac=1, random_state=rng).sort_values(["language", "domain", "table"], kind="stable")
    indices = (np.arange(sample_size) * len(rows) + rng.integers(len(rows))) // sample_size
    return ordered.iloc[rng.permutation(indices)]


def restore_input_columns(table: Dataset, row_indices: np.ndarray) -> pa.Table:
    """Return rows without labels and with the original column names, so that the input's options also read them."""
    selected = table.with_format("arrow")[row_indices.tolist()]
    return pa.table(
        {
            original_name: selected[current_name]
            for original_name, current_name in Provenance.from_table(table).inputs.items()
            if current_name != "label"
        }
    )


def draw_sample(tables: Sequence[Dataset], sample_size: int, seed: int, label_column: str) -> pa.Table:
    """Return `sample_size` distinct unlabelled texts with their other columns, followed by an empty `label_column`."""
    if sample_size < 1 or not tables:
        raise InputError(
            f"A sample needs at least one table and one row, got {len(tables)} tables and rows={sample_size}."
        )
    candidates = collect_candidates(tables)
    if len(candidates) < sample_size:
        logger.warning("There are only %d distinct texts to sample.", len(candidates))
    sampled = sample_stratified(candidates, min(sample_size, len(candidates)), seed).reset_index(drop=True)
    by_table = sampled.sort_values("table", kind="stable")
    sample = spool_batches(
        restore_input_columns(tables[table_index], group.row.to_numpy())
        for table_index, group in by_table.groupby("table")
    )
    sample = sample.take(np.argsort(by_table.index))
    sample = sample.drop_columns(
        [name for name in sample.column_names if normalize_column_name(name) == normalize_column_name(label_column)]
    )
    return sample.append_column(label_column, pa.nulls(len(sample), pa.string()))
