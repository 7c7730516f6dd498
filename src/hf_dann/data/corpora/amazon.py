"""Amazon product reviews, the 5-core subsets of 2014 (McAuley et al. 2015; He and McAuley 2016)."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_dann.data.corpora.corpus import Corpus, Part, iter_json_records, iter_review_batches

_BASE_URL = "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles"
_CATEGORIES = ("Electronics", "Home_and_Kitchen", "Beauty", "Baby", "Automotive")


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    reviews = (("", review.get("reviewText") or "", review["overall"]) for review in iter_json_records(path))
    return iter_review_batches(reviews, path, part)


CORPUS = Corpus(
    parts=[
        Part("en", category.lower(), f"reviews_{category}_5.json", url=f"{_BASE_URL}/reviews_{category}_5.json.gz")
        for category in _CATEGORIES
    ],
    read_part=_read_part,
    download_instructions=f"Download reviews_<Category>_5.json.gz from {_BASE_URL}/",
    sample_size=500,
)
