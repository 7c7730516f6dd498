"""A summary of the loaded data, which exposes a wrong column or an unexpected label before training starts."""

from collections import Counter
from collections.abc import Sequence

from datasets import Dataset

from hf_dann.data.columns import format_list
from hf_dann.data.labels import count_rows_by_label
from hf_dann.data.provenance import Provenance

MAX_LISTED_CLASSES = 30


def get_named_columns(tables: Sequence[Dataset]) -> list[str]:
    """Return the roles among `domain` and `language` whose column the user specified in every table that has one."""
    roles = []
    for role in ("domain", "language"):
        provenances = [Provenance.from_table(table) for table in tables if role in table.column_names]
        if provenances and all(role in provenance.chosen for provenance in provenances):
            roles.append(role)
    return roles


def format_data_summary(tables: Sequence[Dataset]) -> str:
    """Format the row count of each class, and any domains and languages."""
    counts = sum(map(count_rows_by_label, tables), Counter[str]()).most_common()
    classes = ", ".join(f"{name!r:.40} ({row_count:,})" for name, row_count in counts[:MAX_LISTED_CLASSES])
    suffix = f", and {len(counts) - MAX_LISTED_CLASSES:,} more" if len(counts) > MAX_LISTED_CLASSES else ""
    lines = [f"Classes, with their labelled rows: {classes}{suffix}"]
    for role in ("domain", "language"):
        columns = [table.data.column(role) for table in tables if role in table.column_names]
        if names := dict.fromkeys(name for column in columns for name in column.drop_null().unique().to_pylist()):
            lines.append(f"{role.capitalize()}s: {format_list(names)}")
    return "\n".join(lines)
