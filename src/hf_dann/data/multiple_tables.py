"""Loading of one or more tables from a single argument."""

import os
from dataclasses import replace
from pathlib import PurePath
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from datasets import Dataset

from hf_dann.data.provenance import Provenance
from hf_dann.data.specs import SPEC_PREFIXES
from hf_dann.data.tables import TableSource, load_table
from hf_dann.files import TABLE_SUFFIXES

type TableSources = TableSource | None  # includes a list of table sources


def _is_table_source(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike | Dataset | pd.DataFrame | pa.Table)
    return (
        item == "-"
        or item.startswith(SPEC_PREFIXES)
        or PurePath(item).suffix.lower() in TABLE_SUFFIXES
        or os.path.isfile(item)  # noqa: PTH113 (a long text makes Path.is_file raise)
    )


def load_tables(sources: TableSources, language: str | None = None, **options: Any) -> list[Dataset]:
    """Load one table source, or each source in a list, with `load_table`.

    Args:
        sources: A source, a list of paths, specs and tables, or None. Any other list is read as the rows of one table.
        language: The default language code for rows that have none.
        **options: Keyword arguments of `load_table`.

    Returns:
        One `Dataset` per source, or an empty list if `sources` is None.

    Raises:
        InputError: A source is unreadable, invalid or ambiguous.
    """
    if sources is None:
        return []
    is_source_list = isinstance(sources, list | tuple) and all(map(_is_table_source, sources))
    tables = []
    for source in cast(list[TableSource], sources if is_source_list else [sources]):
        table = load_table(source, **options)
        tables.append(_add_language(table, language) if language else table)
    return tables


def _add_language(table: Dataset, language: str) -> Dataset:
    if "language" not in table.column_names:
        provenance, table = Provenance.from_table(table), table.add_column("language", pa.repeat(language, len(table)))
        table.info.description = (
            replace(provenance, chosen=[*provenance.chosen, "language"]).to_dataset_info(table.features).description
        )
        return table
    language_codes = table.data.column("language").fill_null(language)
    return table.remove_columns("language").add_column("language", language_codes.combine_chunks())
