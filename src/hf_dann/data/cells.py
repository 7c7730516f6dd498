"""Conversion of Python values of mixed types to Arrow columns."""

import datetime
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hf_dann.errors import InputError

BATCH_ROWS = 4096
BATCH_CHARACTERS = 1 << 24
MAX_DEPTH = 20
LIST_SEPARATOR = "|"
# Matches a cell that a spreadsheet would evaluate. A signed number, such as the label -1, is safe and does not match.
FORMULA = re.compile(r"(?![+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?\Z)\s*[=+\-@]")

_LIST_TYPES = (list, tuple, set, np.ndarray)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, `pd.NA` or `pd.NaT`."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is pd.NA or value is pd.NaT


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an Arrow list, large list or fixed-size list."""
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )


def format_cell_text(value: Any) -> str | None:
    """Format `value` as a spreadsheet displays it: 1.0 is "1", and a datetime at midnight is a date."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        # A lone surrogate, which a JSON escape can produce, has no UTF-8 encoding.
        return value.encode(errors="replace").decode()
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dict | list):
        return format_cell_text(json.dumps(value, ensure_ascii=False, default=str))
    return str(value)


def build_text_column(values: Iterable[Any]) -> pa.Array:
    """Build a string column from values of any type."""
    return pa.array([format_cell_text(value) for value in values], pa.string())


def build_text_list_column(values: Iterable[Any]) -> pa.Array:
    """Build a column of string lists. A scalar becomes a list of length 1."""
    lists: list[list[str | None] | None] = []
    for value in values:
        if value is None:
            lists.append(None)
        else:
            items = value if isinstance(value, _LIST_TYPES) else [value]
            lists.append([format_cell_text(item) for item in items])
    return pa.array(lists, pa.list_(pa.string()))


def check_depth(values: Iterable[Any], location: str) -> None:
    """Reject values nested beyond `MAX_DEPTH`, which could exhaust Arrow's stack or memory."""
    for _ in range(MAX_DEPTH):
        containers = [value for value in values if isinstance(value, dict | list)]
        next_level: list[Any] = []
        for container in containers:
            next_level.extend(container.values() if isinstance(container, dict) else container)
        values = next_level
    if values:
        raise InputError(f"{location} is nested too deeply to be a table: the limit is {MAX_DEPTH} levels.")


def build_column(values: Sequence[Any], location: str) -> pa.Array:
    """Build a column of the values' common type, or of strings if they have none."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types & {dict, list}:
        check_depth(values, location)
    if value_types != {str}:
        values = [None if is_missing(value) else value for value in values]
        value_types = set(map(type, values)) - {type(None)}
    if len(value_types) <= 1 or value_types == {int, float}:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass
    if any(issubclass(value_type, _LIST_TYPES) for value_type in value_types):
        return build_text_list_column(values)
    return build_text_column(values)


def iter_batches(rows: Iterable[Any], get_size: Callable[[Any], int]) -> Iterator[list[Any]]:
    """Yield batches of `BATCH_ROWS` rows, ending a batch early once `get_size` sums to over `BATCH_CHARACTERS`."""
    batch, character_count = [], 0
    for row in rows:
        batch.append(row)
        character_count += get_size(row)
        if len(batch) == BATCH_ROWS or character_count > BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch


def iter_record_batches(records: Iterable[Any], source_name: str, text_key: str = "text") -> Iterator[pa.Table]:
    """Yield tables from dicts whose keys may vary. A string is read as `{text_key: string}`."""

    def to_mapping(row_number: int, record: Any) -> Mapping[Any, Any]:
        if isinstance(record, dict | Mapping):
            return record
        if isinstance(record, str) or is_missing(record):
            return {text_key: record}
        raise InputError(
            f"{source_name}, row {row_number}: expected a text or named fields such as {{'text': ..., 'label': ...}}, "
            f"got {record!r:.60}."
        )

    def count_characters(record: Mapping[Any, Any]) -> int:
        return sum([len(value) for value in record.values() if type(value) is str])

    for batch in iter_batches(
        (to_mapping(row_number, record) for row_number, record in enumerate(records, 1)), count_characters
    ):
        keys = dict.fromkeys(chain.from_iterable(batch)) or [text_key]
        columns = {}
        for key in keys:
            values = [record.get(key) for record in batch]
            columns[str(key)] = build_column(values, f"{source_name}, column {key!r}")
        yield pa.table(columns)


def iter_column_batches(columns: Mapping[Any, Any], source_name: str) -> Iterator[pa.Table]:
    """Yield tables from a dict of columns. A column may be a dict keyed by row, as in pandas' JSON output."""
    column_values = {}
    for key, column in columns.items():
        if isinstance(column, str | bytes) or not isinstance(column, Iterable):
            raise InputError(
                f"{source_name}: column {key!r} must be a list with one value per row, got {column!r:.60}."
            )
        column_values[str(key)] = list(column.values() if isinstance(column, Mapping) else column)
    lengths = {key: len(values) for key, values in column_values.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"{source_name}: the columns differ in length: {lengths}.")
    for start in range(0, max([1, *lengths.values()]), BATCH_ROWS):
        batch = {key: values[start : start + BATCH_ROWS] for key, values in column_values.items()}
        yield pa.table({key: build_column(values, f"{source_name}, column {key!r}") for key, values in batch.items()})
