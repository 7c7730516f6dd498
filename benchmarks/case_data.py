"""The benchmark's cases: which rows of which corpora are the source, the target and the test set."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from experiments import read_split

TEST_ROWS = 1000
MAX_LABEL_COUNT = 100
SELECTIONS = ("random", "class", "margin")
SHORT_TEXT_LENGTH = 300  # characters, on average in the source


def build_language_entry(corpus: str, target: str, group: str, row_count: int, test_row_count: int) -> dict[str, Any]:
    """Return an entry in the format of `cases.json`, from English to the language `target`."""
    return {
        "name": f"{corpus}:en>{target}~{row_count}",
        "group": group,
        "source": {"corpus": corpus, "language": "en", "rows": row_count},
        "target": [{"corpus": corpus, "language": target, "rows": row_count, "test_rows": test_row_count}],
    }


OTHER_SETS = {
    "whole": [build_language_entry("cls10", code, "all of CLS-10", 6000, 6000) for code in ("de", "ja")],
    "clean": [
        {
            "name": "amazon:books>kitchen~clean",
            "group": "the filler case without its filler",
            "source": {"corpus": "amazon", "domain": "books", "rows": 2000},
            "target": [{"corpus": "amazon", "domain": "kitchen", "rows": 2000}],
        }
    ],
    "brighter": [build_language_entry("brighter", code, "multi-label", 3000, 800) for code in ("de", "es", "ru", "hi")],
}


@dataclass(frozen=True)
class Case:
    """A source, a target and a test set.

    `target` still has its labels. Defaults are tuned on them, and never on `test`. Training gets only those of
    `label_count` target rows, which are chosen by `selection`, one of `SELECTIONS`.
    """

    name: str
    group: str
    source: pd.DataFrame
    target: pd.DataFrame
    test: pd.DataFrame
    filler: list[str]
    label_count: int = 0
    selection: str = "random"

    @property
    def file_name(self) -> str:
        return re.sub(r"\W", "_", self.name) + (f"-{self.label_count}-{self.selection}" if self.label_count else "")

    @property
    def supports_labels(self) -> bool:
        """Whether the first target rows are a random sample, and others remain unlabelled."""
        return len(self.target) > MAX_LABEL_COUNT and self.group != "messy"

    @property
    def multi_label(self) -> bool:
        return not isinstance(self.source.label[0], str)

    @property
    def has_short_texts(self) -> bool:
        return bool(self.source.text.str.len().mean() < SHORT_TEXT_LENGTH)

    @property
    def training_source(self) -> pd.DataFrame:
        """The source table for training, without a domain or language column."""
        return self.source[["text", "label"]]

    def build_target(self, labeled_indices: list[int]) -> pd.DataFrame:
        """Return the target table for training, in which only `labeled_indices` have labels."""
        table = pd.DataFrame({"text": [*self.target.text, *self.filler]})
        return table.assign(label=self.target.label[labeled_indices]) if labeled_indices else table


def read_part(data: Path, part: dict[str, Any], split: str) -> pd.DataFrame:
    """Return the first rows of one domain or language, less the fraction of a class that `part` drops."""
    table = read_split(data, part["corpus"], split)
    for column in ("domain", "language"):
        if column in part:
            table = table[table[column] == part[column]]
    table = table.head(part["rows"] if split == "train" else part.get("test_rows", TEST_ROWS))
    if "drop" in part:
        label, fraction = part["drop"]
        table = table.drop(table[table.label == label].sample(frac=fraction, random_state=0).index)
    return table


def build_case(data: Path, entry: dict[str, Any]) -> Case:
    """Load the rows of one entry of `cases.json`."""
    source = read_part(data, entry["source"], "train").reset_index(drop=True)
    target = pd.concat([read_part(data, part, "train") for part in entry["target"]], ignore_index=True)
    test = pd.concat([read_part(data, part, "test") for part in entry["target"]], ignore_index=True)
    filler_text, copy_count = entry.get("filler", ("", 0))
    return Case(entry["name"], entry["group"], source, target, test, [filler_text] * copy_count)


def read_cases(data: Path, name: str = "main") -> list[Case]:
    """Return the cases that `cases.json` in the data directory lists, or those of one of `OTHER_SETS`."""
    entries = OTHER_SETS.get(name) or json.loads((data / "cases.json").read_bytes())
    return [build_case(data, entry) for entry in entries]
