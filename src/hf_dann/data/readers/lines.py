"""Readers for plain text with one document per line, and for the fastText format."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import pyarrow as pa
import pyarrow.compute as pc

from hf_dann.data.cells import iter_record_batches
from hf_dann.data.columns import Columns
from hf_dann.data.normalization import MAX_TEXT_CHARACTERS
from hf_dann.data.readers.decoding import iter_bounded_lines
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
# doccano writes each record as one CSV cell: the labels, the text and the comments, with a space between them.
_QUOTED_RECORD = re.compile(r'"__label__|" ([^"]|"")* "$')


def _iter_lines(stream: io.TextIOWrapper, name: str) -> Iterator[str]:
    """Yield lines as `wc -l` counts them. A lone CR is a line terminator only if the file has no other kind."""
    stream.read(MAX_TEXT_CHARACTERS)
    has_cr_newlines = stream.newlines == "\r"
    stream.seek(0)
    stream.reconfigure(newline=None if has_cr_newlines else "\n")
    return (line.rstrip("\r\n") for line in iter_bounded_lines(stream, name))


def _drop_trailing_blanks(texts: Iterable[str]) -> Iterator[str]:
    """Yield `texts` with blank ones replaced by empty strings, omitting trailing blanks."""
    blank_count = 0
    for text in texts:
        if not text.strip():
            blank_count += 1
            continue
        yield from repeat("", blank_count)
        yield text
        blank_count = 0


def read_lines(stream: io.TextIOWrapper, name: str, columns: Columns) -> pa.Table:
    """Read one text per line. A blank line is an empty text, so that row numbers equal line numbers."""
    return spool_batches(
        iter_record_batches(_drop_trailing_blanks(_iter_lines(stream, name)), name, columns.get_name("text"))
    )


def parse_fasttext(lines: Iterator[str], name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the text and the labels of each fastText record in `lines`, which have no line terminators."""
    line_number = 0
    for line in lines:
        record, line_number = line, line_number + 1
        if _QUOTED_RECORD.match(line):
            reader = csv.reader((f"{part}\n" for part in chain([line], lines)), strict=True)
            try:
                record = ",".join(next(reader))
            except csv.Error as error:
                raise InputError(f"{name}, line {line_number}: {error}. A quote may not have been closed.") from error
            line_number += reader.line_num - 1
        if record.strip():
            record = record.partition(" __comment__")[0]
            yield _FASTTEXT_LABEL.sub("", record).strip(), _FASTTEXT_LABEL.findall(record)


def read_fasttext(stream: io.TextIOWrapper, name: str, columns: Columns) -> pa.Table:
    """Read fastText records. Labels are lists if any record has several; a record without one is unlabeled."""
    label_column = columns.get_name("label")
    records = (
        {columns.get_name("text"): document, label_column: labels or None}
        for document, labels in parse_fasttext(_iter_lines(stream, name), name)
    )
    table = spool_batches(iter_record_batches(records, name))
    if table[label_column].null_count == len(table):
        raise InputError(f"{name} has no __label__, so it is not in fastText's format.")
    if pc.max(pc.list_value_length(table[label_column])).as_py() > 1:
        return table
    return table.set_column(1, label_column, pc.binary_join(table[label_column], ""))
