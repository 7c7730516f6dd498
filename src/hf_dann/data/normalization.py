"""Conversion of a raw Arrow table to a `Dataset` with the canonical columns."""

import uuid
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, Features, Value
from datasets.table import InMemoryTable

from hf_dann.data.annotation_tools import clean_exported_labels, find_annotation_column
from hf_dann.data.categories import clean_categories, get_class_names
from hf_dann.data.cells import BATCH_ROWS, build_text_column
from hf_dann.data.columns import ROLES, Columns, find_unused_name, format_list, normalize_column_name
from hf_dann.data.label_cells import LabelOptions, clean_labels
from hf_dann.data.provenance import Provenance
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000


def normalize_table(table: pa.Table, provenance: Provenance, columns: Columns, label_options: LabelOptions) -> Dataset:
    """Rename and clean the columns that have a role. Unchanged columns are not copied."""
    if len(set(table.column_names)) < table.num_columns:
        raise InputError(f"{provenance.name}: the column names repeat: {format_list(table.column_names)}.")
    explicit_roles = [role for role in ROLES if getattr(columns, role) or role in provenance.chosen]
    columns = _resolve_renamed_columns(columns, provenance, table.column_names)
    role_columns = columns.resolve_roles(table.column_names, provenance.name)
    is_reloaded = bool(provenance.columns)
    label_options = replace(label_options, literal=label_options.literal or provenance.literal_labels)
    needs_label_column = not ("label" in role_columns or label_options.texts_only or is_reloaded)
    if needs_label_column and (
        annotation_column := find_annotation_column(table.column_names, columns, provenance.name)
    ):
        role_columns["label"] = annotation_column
    text_names = [
        role_columns["text"],
        *(
            columns.match("text", name, table.column_names, provenance.name) or ""
            for name in columns.extra_text_columns
        ),
    ]
    table = _convert_to_plain_types(table)
    features = Features.from_arrow_schema(table.schema)

    output_columns = {"text": _clean_texts(table, text_names, provenance.name)}
    classes = provenance.classes if role_columns.get("label") == "label" else []
    for role in [role for role in ROLES[1:] if role in role_columns]:
        column, class_names = (
            table.column(role_columns[role]).combine_chunks(),
            get_class_names(features[role_columns[role]]),
        )
        location = f"{provenance.name}, column {role_columns[role]!r}"
        if label_options.texts_only and role != "language" and not class_names:
            output_columns[role] = column
        elif role == "label" and (class_names or is_reloaded):
            classes = class_names or classes
            # The names of a ClassLabel were accepted when the table was first loaded.
            output_columns[role] = clean_labels(
                column, class_names, replace(label_options, literal=label_options.literal or bool(classes)), location
            )
        elif role == "label":
            output_columns[role] = clean_exported_labels(table, column, label_options, location)
        else:
            output_columns[role] = clean_categories(column, class_names, location)

    output_features = Features.from_arrow_schema(pa.table(output_columns).schema)
    # Columns that are concatenated into the text are also kept unchanged.
    new_names = {name: role for role, name in role_columns.items() if role != "text" or not columns.extra_text_columns}
    for name in [name for name in table.column_names if name not in new_names]:
        new_name = (
            find_unused_name(f"input_{name}", table.column_names) if normalize_column_name(name) in ROLES else name
        )
        output_columns[new_name], output_features[new_name] = table.column(name), features[name]
        new_names[name] = new_name

    role_columns["text"] = "\n".join(text_names)
    original_names = {
        role: provenance.columns.get(role, name) if name == role else name for role, name in role_columns.items()
    }
    input_names = {name: new_names[name] for name in table.column_names}
    info = Provenance(
        provenance.name, original_names, classes, input_names, explicit_roles, label_options.literal
    ).to_dataset_info(output_features)
    # Without a fingerprint, `datasets` would hash the whole table to compute one.
    return Dataset(InMemoryTable(pa.table(output_columns)), info=info, fingerprint=uuid.uuid4().hex[:16])


def _resolve_renamed_columns(columns: Columns, provenance: Provenance, column_names: list[str]) -> Columns:
    """Reset the names in `columns` that refer to the original columns of an already loaded table."""
    for role, original_name in provenance.columns.items():
        requested_name = columns.get_name(role) + "".join(columns.extra_text_columns if role == "text" else ())
        if normalize_column_name(original_name) == normalize_column_name(requested_name) and role in column_names:
            defaults: dict[str, Any] = {"text": None, "extra_text_columns": ()} if role == "text" else {role: None}
            columns = replace(columns, **defaults)
    return columns


def _convert_to_plain_types(table: pa.Table) -> pa.Table:
    """Decode dictionary columns, and cast the types that `datasets` does not support to strings."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(index, field.name, table.column(index).cast(field.type.value_type))
        elif not _is_supported_type(field):
            table = table.set_column(index, field.name, _cast_to_text(table.column(index)))
    return table


def _is_supported_type(field: pa.Field) -> bool:
    try:
        feature = Features.from_arrow_schema(pa.schema([field]))[field.name]
    except (ValueError, NotImplementedError):
        return False
    return feature != Value("string_view")


def _cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    def convert_chunk(chunk: pa.ChunkedArray) -> pa.Table:
        strings = chunk.cast(pa.string()) if chunk.type == pa.large_string() else chunk
        if strings.type != pa.string():
            strings = build_text_column(chunk.to_pylist())
        return pa.table({"text": strings.fill_null("")})

    starts = range(0, len(column) or 1, BATCH_ROWS)
    return spool_batches(convert_chunk(column.slice(start, BATCH_ROWS)) for start in starts)["text"]


def _join_texts(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    def join_batch(start: int) -> pa.Table:
        rows = zip(*(column.slice(start, BATCH_ROWS).to_pylist() for column in columns), strict=True)
        return pa.table({"text": pa.array(["\n".join(filter(None, cells)) for cells in rows], pa.string())})

    return spool_batches(map(join_batch, range(0, len(columns[0]) or 1, BATCH_ROWS)))["text"]


def _clean_texts(table: pa.Table, column_names: list[str], source_name: str) -> pa.ChunkedArray:
    """Return the columns `column_names` as strings, joined by newlines. Empty cells are skipped."""
    text_columns = []
    for name in column_names:
        column = table.column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"{source_name}, column {name!r} must contain one text in each cell, got {column.type}.")
        text_columns.append(_cast_to_text(column) if column.type != pa.string() or column.null_count else column)
    column = text_columns[0] if len(text_columns) == 1 else _join_texts(text_columns)
    # The byte length is available without reading the texts, and is an upper bound on the character count.
    if (pc.max(pc.binary_length(column)).as_py() or 0) > MAX_TEXT_CHARACTERS:
        row_index = pc.index(pc.greater(pc.utf8_length(column), MAX_TEXT_CHARACTERS), True).as_py()
        if row_index >= 0:
            raise InputError(
                f"{source_name}, row {row_index + 1}: "
                f"the text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
                "It may be several concatenated documents: put each in a separate row."
            )
    return column
