"""`load_table`, the entry point for all text and label input."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, IterableDatasetDict

from hf_dann.data.cells import BATCH_ROWS, iter_column_batches, iter_record_batches
from hf_dann.data.columns import Columns, format_list
from hf_dann.data.label_cells import EmptyLabels, LabelOptions
from hf_dann.data.normalization import normalize_table
from hf_dann.data.provenance import Provenance, get_table_name
from hf_dann.data.readers import FileOptions, read_file, read_standard_input
from hf_dann.data.readers.pipes import read_pipe
from hf_dann.data.specs import SPEC_PREFIXES, read_spec
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

logger = logging.getLogger(__name__)

type TableSource = str | os.PathLike[str] | Dataset | pd.DataFrame | pa.Table | Mapping[str, Any] | Iterable[Any]


def load_table(
    source: TableSource,
    *,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    domain_column: str | None = None,
    language_column: str | None = None,
    multi_label: bool = False,
    label_separator: str | None = None,
    empty_labels: EmptyLabels | None = None,
    literal_labels: bool = False,
    encoding: str | None = None,
    format: str | None = None,
    labels_optional: bool = False,
    partly_labelled: bool = False,
    texts_only: bool = False,
) -> Dataset:
    """Load texts and their labels as a `Dataset` with one row per input row, in input order.

    Column names are matched regardless of case and spacing. A column that is specified explicitly must exist.

    Args:
        source: A file path, "-" for standard input, a spec such as "corpus:cls10,language=de,split=test" or
            "hf:owner/name,split=train", a `Dataset`, a DataFrame, a list of texts or dicts, or a dict of columns.
        text_column: The name of the text column. Several columns are joined by a newline.
        label_column: The name of the label column.
        domain_column: The name of the domain column.
        language_column: The name of the language column.
        multi_label: Split label cells at "|", and read "[]" as "no label applies". List columns do not need it. An
            empty cell equals "[]", unless the column is `partly_labelled`, contains a "[]", or is entirely empty.
        label_separator: Split label cells at this string instead of "|". It implies `multi_label`.
        empty_labels: The meaning of an empty list: `none` (no label applies), `unlabelled`, or `unlabelled-in-target`
            (unlabelled only if `partly_labelled`). By default no label applies, and ambiguous tables are rejected.
        literal_labels: Accept labels that look like vectors, objects, combinations of labels or placeholders.
        encoding: The encoding of a text file that is neither UTF-8 nor UTF-16 with a byte-order mark.
        format: `csv`, `tsv`, `json`, `parquet`, `excel`, `text` or `fasttext`, if the suffix does not determine it.
        labels_optional: Read an input that lacks `label_column` as unlabelled.
        partly_labelled: With `multi_label`, read every empty cell as unlabelled. Training sets it for a target.
        texts_only: Skip the validation and normalization of labels and domains. Prediction sets it.

    Returns:
        A `Dataset` with the column `text` (never null); then, if the input has them, `label` (a string or a list of
        strings; null if unlabelled), `domain` and `language` (a string or null); then the input's other columns. Large
        files are memory-mapped from a temporary file that is freed with the table.

    Raises:
        InputError: The input is unreadable, invalid or ambiguous.

    Example:
        >>> hf_dann.load_table("examples/books.csv").column_names
        ['text', 'label']
    """
    columns = Columns.from_arguments(text_column, label_column, domain_column, language_column, labels_optional)
    label_options = LabelOptions(
        multi_label, partly_labelled, texts_only, empty_labels, label_separator, literal_labels
    )
    table = normalize_table(*_read_source(source, FileOptions(columns, encoding, format)), columns, label_options)
    if isinstance(source, str | os.PathLike):
        _report_empty_texts(table)
    return table


def stream_texts(
    source: TableSource,
    *,
    text_column: str | Sequence[str] | None = None,
    language_column: str | None = None,
    encoding: str | None = None,
    format: str | None = None,
) -> Iterator[Dataset]:
    """Yield the result of `load_table(texts_only=True)`, in incremental batches if the source is a pipe on stdin."""
    options = FileOptions(Columns.from_arguments(text_column, None, None, language_column, False), encoding, format)
    if not (isinstance(source, str) and source == "-") or sys.stdin.buffer.seekable():
        column_options: dict[str, Any] = {"text_column": text_column, "language_column": language_column}
        yield load_table(source, **column_options, encoding=encoding, format=format, texts_only=True)
        return
    # A thread blocked on the buffered stream would hold its lock and prevent interpreter shutdown.
    unbuffered = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    row_count, first_names = 0, None
    for table in read_pipe(unbuffered.read, "standard input", options):
        first_names = first_names or table.column_names
        for name in first_names:  # JSON rows may omit keys
            table = table if name in table.column_names else table.append_column(name, pa.nulls(len(table)))
        name = f"standard input (after its first {row_count:,} rows)" if row_count else "standard input"
        yield normalize_table(table, Provenance(name), options.columns, LabelOptions(texts_only=True))
        row_count += len(table)


def _report_empty_texts(table: Dataset) -> None:
    """Warn about empty texts, which in a file often indicate a totals row or a misspelled key."""
    is_empty = pc.equal(pc.binary_length(table.data.column("text")), 0)
    if empty_count := pc.sum(is_empty).as_py():
        first_row = pc.index(is_empty, True).as_py() + 1
        logger.warning(
            "%s: no text in %d of %d rows, first in row %d.", get_table_name(table), empty_count, len(table), first_row
        )


def _read_source(source: TableSource, options: FileOptions) -> tuple[pa.Table, Provenance]:
    if isinstance(source, str) and source == "-":
        return read_standard_input(options), Provenance("standard input")
    if isinstance(source, str) and source.startswith(SPEC_PREFIXES):
        return _convert_dataset(read_spec(source)), Provenance(source)
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), options), Provenance(str(source))
    if isinstance(source, Dataset):
        return _convert_dataset(source), Provenance.from_table(source)
    if isinstance(source, DatasetDict | IterableDatasetDict):
        raise InputError(f"Expected one table, got the splits {format_list(map(str, source))}. Pass one of them.")
    if isinstance(source, pa.Table):
        return source, Provenance("the table")
    if isinstance(source, pd.DataFrame):
        if source.columns.has_duplicates:
            raise InputError(f"The DataFrame's column names repeat: {format_list(map(str, source.columns))}.")
        return spool_batches(iter_column_batches(dict(source.items()), "the DataFrame")), Provenance("the DataFrame")
    if isinstance(source, Mapping):
        return spool_batches(iter_column_batches(source, "the dict")), Provenance("the dict")
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        text_name = options.columns.get_name("text")
        table = spool_batches(iter_record_batches(source, "the list", text_name))
        return table if table.num_columns else pa.table({text_name: []}), Provenance("the list")
    raise InputError(f"Expected a file name, a Dataset, a DataFrame or a list, got {type(source).__name__}.")


def _convert_dataset(dataset: Dataset) -> pa.Table:
    """Return `dataset` as an Arrow table, applying the indices mapping that `select` or `shuffle` creates."""
    table = dataset.data.table
    if len(dataset) == 0:
        table = table.slice(0, 0)
    elif dataset._indices is not None:
        table = spool_batches(batch.combine_chunks() for batch in dataset.with_format("arrow").iter(BATCH_ROWS))
    return table.replace_schema_metadata(dataset.features.arrow_schema.metadata)
