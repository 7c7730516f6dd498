"""`sample`, which selects rows for annotation."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from hf_dann.data import check_writable, load_tables
from hf_dann.data.random_sample import draw_sample
from hf_dann.data.writing import write_labelling_sheet
from hf_dann.errors import InputError
from hf_dann.hub.loading import SavedModel
from hf_dann.inference.classifier import Classifier


def sample(
    data: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    rows: int = 100,
    model: str | os.PathLike[str] | Classifier | None = None,
    seed: int = 42,
    **table_options: Any,
) -> pd.DataFrame:
    """Sample distinct texts at random, stratified by language and domain, with an empty label column.

    Texts that have a label in any of the tables are excluded, so an earlier labeling sheet can be passed in `data`.

    Args:
        data: Any input of `load_table`, or a list of files or tables.
        output: A new file to write the rows to, in any format that `predict` writes.
        rows: The number of texts to sample.
        model: A classifier whose labels a workbook offers as a drop-down list. It does not affect the sample.
        seed: The seed of the random number generator.
        **table_options: Arguments of `load_table`.

    Returns:
        A DataFrame with the input's columns, followed by the empty label column.

    Raises:
        InputError: `output` exists or is not writable, or `data` or `model` cannot be loaded.

    Example:
        >>> len(hf_dann.sample("export.csv", "to_label.xlsx", rows=20, model="model"))
        20
    """
    if output is not None:
        check_writable(output)
        if Path(output).expanduser().exists():
            raise InputError(f"{output} exists already, and may hold labels. Name a new file.")
    config = None
    if model is not None:
        config = model.model.config if isinstance(model, Classifier) else SavedModel(model).load_config()
    tables = load_tables(data, **table_options, labels_optional=True, partly_labelled=True)
    sampled_table = draw_sample(tables, rows, seed, table_options.get("label_column") or "label")
    if output is not None:
        write_labelling_sheet(
            sampled_table, output, config.label_names if config else [], table_options.get("encoding")
        )
    return sampled_table.to_pandas()
