"""Source metadata of a loaded table, stored in the `DatasetInfo` that `select`, `filter` and `map` propagate."""

import json
from dataclasses import asdict, dataclass, field, replace

from datasets import Dataset, DatasetInfo, Features

_PREFIX = "Loaded by hf-dann: "


@dataclass(frozen=True)
class Provenance:
    """A table's source name, such as its file path, and its original column names."""

    name: str
    columns: dict[str, str] = field(default_factory=dict)
    """The original column name of each role."""
    classes: list[str] = field(default_factory=list)
    """The names of the source's `ClassLabel`, in its order."""
    inputs: dict[str, str] = field(default_factory=dict)
    """A map from original to current column names, in source order."""
    chosen: list[str] = field(default_factory=list)
    """The roles whose column the user specified explicitly."""
    literal_labels: bool = False
    """Whether the user declared every label to be a class name."""

    @classmethod
    def from_table(cls, table: Dataset) -> "Provenance":
        """Read the provenance of `table`. Only `name` is set if it does not come from `load_table`."""
        # Concatenating datasets joins their descriptions, one per line.
        records = [line for line in (table.info.description or "").splitlines() if line.startswith(_PREFIX)]
        if not records:
            return cls(table.info.dataset_name or "the dataset")
        provenances = [cls(**json.loads(record.removeprefix(_PREFIX))) for record in records]
        return replace(provenances[0], name=" + ".join(provenance.name for provenance in provenances))

    def to_dataset_info(self, features: Features) -> DatasetInfo:
        """Return a `DatasetInfo` with this provenance serialized in its description."""
        return DatasetInfo(description=_PREFIX + json.dumps(asdict(self)), features=features)


def get_table_name(table: Dataset) -> str:
    """Return the name of a table's source, for use in messages.

    Args:
        table: Any `Dataset`.

    Returns:
        The file path or spec that `load_table` read, or else the dataset's name or a generic description.
    """
    return Provenance.from_table(table).name
