"""Batched output of tables to files."""

import csv
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dann.data import excel
from hf_dann.data.cells import BATCH_ROWS, FORMULA, LIST_SEPARATOR, build_text_column, format_cell_text, is_missing
from hf_dann.errors import InputError
from hf_dann.files import write_atomically

OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
DELIMITERS = {".csv": ",", ".tsv": "\t"}


def check_writable(path: str | os.PathLike[str]) -> None:
    """Check that `write_table` can write to `path`, so that callers can fail before any computation.

    Args:
        path: The output file.

    Raises:
        InputError: The suffix is unsupported, `path` is a directory, or its parent is missing or read-only.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"Cannot write {path}: its suffix must be one of {', '.join(OUTPUT_SUFFIXES)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the directory {path.parent} is read-only.")


def write_table(batches: Iterable[pa.Table], path: str | os.PathLike[str], byte_order_mark: bool = False) -> None:
    """Write batches atomically, in the format of the path's suffix. After a failure, an existing file is unchanged.

    Args:
        batches: Tables with the same columns.
        path: The output file. An existing file is replaced.
        byte_order_mark: Start a text format with the UTF-8 byte-order mark, which overrides `encoding` on reading.

    Raises:
        InputError: The file cannot be written.
    """
    check_writable(path)
    path = Path(path).expanduser()
    suffix, encoding = path.suffix.lower(), "utf-8-sig" if byte_order_mark else "utf-8"
    with write_atomically(path) as temporary_path:
        remaining = iter(batches)
        first_batch = next(remaining, pa.table({}))
        batches = chain([first_batch], remaining)
        if suffix == ".parquet":
            _write_parquet(batches, first_batch.schema, temporary_path)
        elif suffix == ".xlsx":
            excel.write_predictions(_iter_flat_rows(batches, first_batch.schema), temporary_path)
        else:
            with temporary_path.open("w", encoding=encoding, newline="") as file:
                if suffix in DELIMITERS:
                    rows = (map(escape_formula, row) for row in _iter_flat_rows(batches, first_batch.schema))
                    csv.writer(file, delimiter=DELIMITERS[suffix]).writerows(rows)
                else:
                    _write_json(batches, file, as_array=suffix == ".json")


def write_labelling_sheet(
    table: pa.Table, path: str | os.PathLike[str], labels: Sequence[str], input_encoding: str | None
) -> None:
    """Write rows for annotation in the last column. In a workbook, its cells offer `labels` in a drop-down list."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".xlsx":
        # Excel needs the mark in CSV. Other parsers reject it in JSON, where only `input_encoding` requires it.
        write_table([table], path, byte_order_mark=path.suffix.lower() in DELIMITERS or input_encoding is not None)
        return
    with write_atomically(path) as temporary_path:
        excel.write_for_labelling(list(_iter_flat_rows([table], table.schema)), labels, temporary_path)


def _iter_records(batches: Iterable[pa.Table]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for record_batch in batch.to_batches(BATCH_ROWS):
            yield from record_batch.to_pylist()


def _iter_flat_rows(batches: Iterable[pa.Table], schema: pa.Schema) -> Iterator[list[Any]]:
    """Yield the header, then rows that contain only numbers, strings and None."""

    def flatten_value(value: Any) -> Any:
        if isinstance(value, list):
            return LIST_SEPARATOR.join(format_cell_text(item) or "" for item in value)
        return value if isinstance(value, str | int | float) and not is_missing(value) else format_cell_text(value)

    yield schema.names
    for record in _iter_records(batches):
        yield [flatten_value(record[name]) for name in schema.names]


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def iter_json_lines(batches: Iterable[pa.Table], ascii_only: bool = False) -> Iterator[str]:
    """Return an iterator over the rows, each serialized as a JSON object."""
    encode = json.JSONEncoder(ensure_ascii=ascii_only, default=format_cell_text).encode
    return (encode(_replace_non_finite(record)) for record in _iter_records(batches))


def _write_json(batches: Iterable[pa.Table], file: TextIO, as_array: bool) -> None:
    file.write("[" if as_array else "")
    for index, line in enumerate(iter_json_lines(batches)):
        file.write(f"{',' if index else ''}\n{line}" if as_array else f"{line}\n")
    file.write("\n]\n" if as_array else "")


def _has_empty_struct(data_type: pa.DataType) -> bool:
    child_types = [data_type.field(index).type for index in range(data_type.num_fields)]
    return data_type == pa.struct([]) or any(map(_has_empty_struct, child_types))


def _write_parquet(batches: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
    # Parquet cannot represent a struct without fields, so a column that contains one is written as JSON text.
    json_names = [field.name for field in schema if _has_empty_struct(field.type)]
    schema = pa.schema(field.with_type(pa.string()) if field.name in json_names else field for field in schema)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            columns = {name: batch[name] for name in schema.names}
            columns.update({name: build_text_column(batch[name].to_pylist()) for name in json_names})
            writer.write_table(pa.table(columns).cast(schema))
