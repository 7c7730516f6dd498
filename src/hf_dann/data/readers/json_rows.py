"""Streaming reader for JSON and JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa

from hf_dann.data.annotation_tools import flatten_tasks, is_label_studio_task
from hf_dann.data.cells import iter_column_batches, iter_record_batches
from hf_dann.data.columns import Columns
from hf_dann.data.readers.formats import COMMENT_PREFIXES
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

MAX_VALUE_CHARACTERS = 100_000_000
_BLOCK_CHARACTERS = 1 << 20
_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")
# Only string tokens can be longer, so an error further from the end of a block is not caused by truncation.
_MAX_TOKEN_LENGTH = 32


def read_json(stream: TextIO, name: str, columns: Columns) -> pa.Table:
    """Read a sequence or an array of records, or one object that contains the columns or the records."""
    values = iter_json_values(stream.read, name)
    head = list(islice(values, 2))
    if not head:
        return pa.table({columns.get_name("text"): []})
    if len(head) == 1 and isinstance(head[0], dict):
        texts = [value for key, value in head[0].items() if columns.is_text(key)]
        arrays = [
            value for value in head[0].values() if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        if texts and isinstance(texts[0], list | dict):
            return spool_batches(iter_column_batches(head[0], name))
        if not texts and len(arrays) == 1 and not is_label_studio_task(head[0]):
            head = arrays[0]
    return spool_batches(
        iter_record_batches(flatten_tasks(chain(head, values), name, columns), name, columns.get_name("text"))
    )


def _is_possibly_truncated(error: json.JSONDecodeError) -> bool:
    """Return whether more input could resolve `error`. No token continues past a line end."""
    if error.msg.startswith("Unterminated string"):
        return True
    return error.pos > len(error.doc) - _MAX_TOKEN_LENGTH and "\n" not in error.doc[error.pos :]


def iter_json_values(read: Callable[[int], str], name: str) -> Iterator[Any]:
    """Yield the top-level JSON values, or the items of a top-level array, reading one block at a time."""
    decode = json.JSONDecoder().raw_decode
    block, offset, consumed_line_count = "", 0, 0
    started = in_array = False

    def read_next_block() -> bool:
        nonlocal block, offset, consumed_line_count
        if len(block) - offset > MAX_VALUE_CHARACTERS:
            line_number = consumed_line_count + block.count("\n", 0, offset) + 1
            raise InputError(
                f"{name}, line {line_number}: one JSON value is longer than the limit of "
                f"{MAX_VALUE_CHARACTERS:,} characters. Write the rows as JSON lines, or as an array."
            )
        chunk = read(max(_BLOCK_CHARACTERS, (len(block) - offset) // 2))
        if chunk:
            consumed_line_count += block.count("\n", 0, offset)
            block, offset = block[offset:] + chunk, 0
        return bool(chunk)

    while True:
        match = _NEXT_VALUE.search(block, offset)
        if match is None:
            offset = len(block)
            if read_next_block():
                continue
            break
        offset = match.start()
        if match[0] in "#/" and block.find("\n", offset) < 0 and read_next_block():
            continue
        if block.startswith(COMMENT_PREFIXES, offset):
            offset = block.find("\n", offset) + 1 or len(block)
            continue
        if (match[0] == "[" and not started) or (match[0] == "]" and in_array):
            in_array = not in_array
            offset += 1
        else:
            try:
                value, offset = decode(block, offset)
            except json.JSONDecodeError as error:
                if _is_possibly_truncated(error) and read_next_block():
                    continue
                raise InputError(
                    f"{name}, line {consumed_line_count + error.lineno}: not valid JSON "
                    f"({error.msg.removesuffix(' at')} at {block[error.pos : error.pos + 30]!r}). "
                    "To read each line as a text, pass --format text."
                ) from error
            except RecursionError:
                raise InputError(f"{name}: the JSON is nested too deeply to be a table.") from None
            yield value
        started = True
    if in_array:
        raise InputError(f"{name} is truncated: its JSON array is never closed.")
