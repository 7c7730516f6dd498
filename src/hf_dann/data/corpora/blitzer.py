"""The multi-domain sentiment corpus: Amazon reviews of four product categories (Blitzer et al. 2007)."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_dann.data.corpora.corpus import Corpus, Part, iter_review_batches, open_bytes

_URL = "https://www.cs.jhu.edu/~mdredze/datasets/sentiment/unprocessed.tar.gz"
_DIRECTORIES = {"books": "books", "dvd": "dvd", "electronics": "electronics", "kitchen": "kitchen*"}
# The files are not well-formed XML: they have no root element, and contain bare ampersands and control characters.
_FIELD = re.compile(r"^<(title|review_text|rating)>$(.*?)^</\1>$", re.MULTILINE | re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f]")


def _iter_reviews(path: Path) -> Iterator[tuple[str, str, float]]:
    lines = []
    with open_bytes(path) as file:
        for line in file:
            lines.append(line)
            if line.strip() == b"</review>":
                review = _CONTROL_CHARACTER.sub("", b"".join(lines).decode(errors="replace"))
                fields = {tag: html.unescape(value) for tag, value in _FIELD.findall(review)}
                yield fields.get("title", ""), fields["review_text"], float(fields["rating"])
                lines = []
    if b"".join(lines).strip():
        raise ValueError("it does not end with </review>")


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    return iter_review_batches(_iter_reviews(path), path, part)


CORPUS = Corpus(
    parts=[
        Part("en", domain, f"sorted_data*/{directory}/{file}.review", split, _URL)
        for domain, directory in _DIRECTORIES.items()
        for file, split in (("positive", None), ("negative", None), ("unlabeled", "unlabeled"))
    ],
    read_part=_read_part,
    download_instructions=f"Download {_URL}",
    sample_size=500,
)
