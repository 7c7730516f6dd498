"""Spooling of streamed batches into one memory-mapped table."""

import mmap
from collections.abc import Iterable
from itertools import pairwise

import pyarrow as pa

from hf_dann.data.cells import build_text_column, build_text_list_column, is_list_type
from hf_dann.files import open_temporary_file

# A memory map keeps a file descriptor open, so smaller tables are read into memory instead.
_MIN_MMAP_BYTES = 1 << 20


def spool_batches(batches: Iterable[pa.Table]) -> pa.Table:
    """Write batches to a temporary file and memory-map it. The batches may differ in columns and types.

    The file is unlinked, so the OS frees it with the last reference to the table, even if the process is killed.
    """
    with open_temporary_file() as file:
        offsets = [0]
        for batch in batches:
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_table(batch)
            offsets.append(file.tell())
        file.seek(0)
        is_small = offsets[-1] < _MIN_MMAP_BYTES
        data = pa.py_buffer(file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return _concat_tables([pa.ipc.open_stream(data[start:end]).read_all() for start, end in pairwise(offsets)])


def _concat_tables(tables: list[pa.Table]) -> pa.Table:
    if tables and all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    return pa.table({name: _concat_column(tables, name) for name in names})


def _concat_column(tables: list[pa.Table], name: str) -> pa.ChunkedArray:
    parts = [table.select([name] if name in table.column_names else []) for table in tables]
    try:
        return pa.concat_tables(parts, promote_options="permissive").column(name)
    except pa.ArrowException:
        columns = [part.column(0) if part.num_columns else pa.nulls(len(part)) for part in parts]
        has_lists = any(is_list_type(column.type) for column in columns)
        build_column = build_text_list_column if has_lists else build_text_column
        return pa.chunked_array([build_column(column.to_pylist()) for column in columns])
