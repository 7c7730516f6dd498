"""The export layouts of the annotation tools doccano and Label Studio."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_dann.data.cells import is_list_type
from hf_dann.data.columns import Columns, format_list, normalize_column_name
from hf_dann.data.label_cells import EMPTY_LABELS_ADVICE, LabelOptions, clean_labels
from hf_dann.errors import InputError

_DOCCANO_MARKERS = {"id", "Comments"}
_LABEL_STUDIO_MARKERS = {"annotation_id", "annotator"}
_LABEL_STUDIO_METADATA = {*_LABEL_STUDIO_MARKERS, "id", "created_at", "updated_at", "lead_time", "agreement"}


def is_label_studio_task(record: object) -> bool:
    """Return whether `record` is a task of Label Studio's full JSON export."""
    return (
        isinstance(record, dict)
        and isinstance(record.get("data"), dict)
        and isinstance(record.get("annotations"), list)
    )


def flatten_tasks(records: Iterable[Any], source_name: str, columns: Columns) -> Iterator[Any]:
    """Convert Label Studio tasks to its JSON_MIN layout, with one row per annotation. Other records are unchanged."""
    for row_number, record in enumerate(records, 1):
        if not is_label_studio_task(record) or any(map(columns.is_text, record)):
            yield record
            continue
        try:
            annotations = [annotation for annotation in record["annotations"] if not annotation.get("was_cancelled")]
            for annotation in annotations or [{}]:
                row = {"id": record.get("id"), **record["data"], "annotation_id": annotation.get("id")}
                row["annotator"] = annotation.get("completed_by")
                for result in annotation.get("result", []):
                    if choices := result.get("value", {}).get("choices"):
                        row[result["from_name"]] = choices[0] if len(choices) == 1 else {"choices": choices}
                yield row
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{source_name}, row {row_number}: not a valid Label Studio task ({error!r}).") from error


def find_annotation_column(column_names: Sequence[str], columns: Columns, source_name: str) -> str | None:
    """Return the label column of a Label Studio export, which is named after the project's `Choices` tag.

    Raises:
        InputError: Several columns could hold the labels.
    """
    if not _LABEL_STUDIO_MARKERS.issubset(column_names):
        return None
    candidates = [
        name
        for name in column_names
        if name not in _LABEL_STUDIO_METADATA and normalize_column_name(name) not in columns.keys
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{source_name} is a Label Studio export, and columns {format_list(candidates)} could each hold the label. "
            "Name one with --label-column."
        )
    return candidates[0] if candidates else None


def clean_exported_labels(table: pa.Table, column: pa.Array, options: LabelOptions, location: str) -> pa.Array:
    """Apply `clean_labels` with the conventions of the tool that exported `table`, if any.

    Raises:
        InputError: A multi-label doccano export has rows without labels, and `empty_labels` is not set.
    """
    if _LABEL_STUDIO_MARKERS.issubset(table.column_names):
        return clean_labels(column, [], replace(options, partly_labelled=True), location)
    labels = clean_labels(column, [], options, location)
    if not (_DOCCANO_MARKERS.issubset(table.column_names) and is_list_type(labels.type)):
        return labels
    lengths = pc.list_value_length(labels)
    # doccano also writes lists for a single-label project.
    if pc.max(lengths).as_py() in (0, 1) and not options.splits_cells and options.empty_labels != "none":
        return pc.if_else(pc.equal(lengths, 0), None, pc.binary_join(labels, ""))
    if not options.empty_labels and (index := pc.index(lengths, 0).as_py()) >= 0:
        raise InputError(
            f"{location}, row {index + 1}: doccano also exports an empty label for a row that was not annotated. "
            f"{EMPTY_LABELS_ADVICE}"
        )
    return labels
