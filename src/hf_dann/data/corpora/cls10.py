"""Webis CLS-10: Amazon reviews in four languages (Prettenhofer and Stein 2010)."""

import html
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import iterparse

import pyarrow as pa

from hf_dann.data.corpora.corpus import Corpus, Part, iter_review_batches, open_bytes

_URL = "https://zenodo.org/record/3251672/files/cls-acl10-unprocessed.tar.gz"
_DIRECTORIES = {"en": "en", "de": "de", "fr": "fr", "ja": "jp"}


def _iter_reviews(path: Path) -> Iterator[tuple[str, str, float]]:
    with open_bytes(path) as file:
        for _, item in iterparse(file):
            if item.tag == "item":
                # Some entities are escaped twice. "title" is the product's name, and "summary" the review's headline.
                headline, body = (html.unescape(item.findtext(tag, "")) for tag in ("summary", "text"))
                yield headline, body, float(item.findtext("rating") or 3)
                item.clear()


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    return iter_review_batches(_iter_reviews(path), path, part)


CORPUS = Corpus(
    parts=[
        Part(language, domain, f"{directory}/{domain}/{split}.review", split, _URL)
        for language, directory in _DIRECTORIES.items()
        for domain in ("books", "dvd", "music")
        for split in ("train", "test", "unlabeled")
    ],
    read_part=_read_part,
    download_instructions=f"Download {_URL}",
    sample_size=2000,
    sample_group_column="language",
)
