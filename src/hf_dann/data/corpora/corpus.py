"""Corpus descriptors and parsing helpers shared by several corpora."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from hf_dann.data.cells import iter_record_batches
from hf_dann.data.readers.formats import GZIP_SIGNATURE
from hf_dann.data.readers.json_rows import iter_json_values


@dataclass(frozen=True)
class Part:
    """One corpus file, which contains the rows of one language and domain."""

    language: str
    domain: str
    pattern: str
    """A glob that matches the end of the file's path, with or without a ".gz" suffix."""
    split: str | None = None
    """None if the corpus has no predefined splits; the rows are then split 80/20 into train and test."""
    url: str | None = None
    """The URL of the file, or of an archive that contains it."""
    variant: str | None = None


@dataclass(frozen=True)
class Corpus:
    """The files of a corpus, their parser, and the parameters of its low-resource sample."""

    parts: Sequence[Part]
    read_part: Callable[[Path, Part], Iterable[pa.Table]]
    """The parser, which yields batches with `text`, `label` and any other columns."""
    download_instructions: str
    """How to obtain the files, for error messages."""
    sample_size: int | float
    """The size of the paper's low-resource sample: a row count, or a fraction as a float."""
    sample_group_column: str = "domain"
    """The column to group by. One sample is drawn per group."""
    train_group_limit: tuple[str, int] | None = None
    """A column to group by, and the maximum number of training rows per group."""


def open_bytes(path: Path) -> IO[bytes]:
    """Open a plain or gzipped file. Cached downloads have no suffix, so gzip is detected by its signature."""
    with path.open("rb") as file:
        is_gzipped = file.read(2) == GZIP_SIGNATURE
    return cast(IO[bytes], gzip.open(path)) if is_gzipped else path.open("rb")


def iter_json_records(path: Path) -> Iterator[Any]:
    """Yield the JSON values of a plain or gzipped file."""
    with io.TextIOWrapper(open_bytes(path), "utf-8") as stream:
        yield from iter_json_values(stream.read, str(path))


def get_polarity(stars: float) -> str:
    """Map a rating of one to five `stars` to a sentiment label."""
    if stars == 3:
        return "neutral"
    return "negative" if stars < 3 else "positive"


def iter_review_batches(reviews: Iterable[tuple[str, str, float]], path: Path, part: Part) -> Iterator[pa.Table]:
    """Yield binary sentiment batches from (headline, body, stars). Labels are None in the `unlabeled` split."""

    def iter_records() -> Iterator[dict[str, str | None]]:
        for headline, body, stars in reviews:
            text = f"{headline.strip()}\n{body.strip()}".strip()
            if part.split == "unlabeled":
                yield {"text": text, "label": None}
            elif stars != 3:
                yield {"text": text, "label": get_polarity(stars)}

    return iter_record_batches(iter_records(), str(path))
