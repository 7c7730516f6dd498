"""Joining of predictions with the columns of their input table."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from datasets import Dataset

from hf_dann.data.columns import format_list, normalize_column_name
from hf_dann.data.provenance import Provenance
from hf_dann.errors import InputError


def select_input_columns(table: Dataset, names: Sequence[str]) -> pa.Table:
    """Select the columns `names` of a loaded table under their source names, ignoring case and spacing."""
    provenance, selected_columns = Provenance.from_table(table), {}
    for name in names:
        matches = [name]
        if name not in provenance.inputs:
            matches = [
                column for column in provenance.inputs if normalize_column_name(column) == normalize_column_name(name)
            ]
        if len(matches) != 1:
            raise InputError(
                f"{provenance.name} has no column {name!r} to keep. Its columns: {format_list(provenance.inputs)}."
            )
        selected_columns[matches[0]] = table.data.column(provenance.inputs[matches[0]])
    return pa.table(selected_columns)


def join_input_columns(predictions: Iterable[pa.Table], inputs: pa.Table) -> Iterator[pa.Table]:
    """Yield each batch of `predictions` appended to its rows of `inputs`, renaming a conflict to `input_NAME`."""
    start = 0
    for batch in predictions:
        joined = inputs.slice(start, len(batch)).replace_schema_metadata()
        start += len(batch)
        for name in batch.column_names:
            unique_name = name
            while unique_name in joined.column_names:
                unique_name = f"input_{unique_name}"
            column_names = [unique_name if column_name == name else column_name for column_name in joined.column_names]
            joined = joined.rename_columns(column_names).append_column(name, batch[name])
        yield joined
