"""The reviews of the Yelp Open Dataset, in three classes."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_dann.data.cells import iter_record_batches
from hf_dann.data.corpora.corpus import Corpus, Part, get_polarity, iter_json_records


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    records = (
        {"text": review["text"], "label": get_polarity(review["stars"]), "stars": int(review["stars"])}
        for review in iter_json_records(path)
    )
    return iter_record_batches(records, str(path))


CORPUS = Corpus(
    parts=[Part("en", "yelp", "yelp_academic_dataset_review.json")],
    read_part=_read_part,
    download_instructions=(
        "Accept Yelp's agreement at https://www.yelp.com/dataset, download the JSON archive and unpack it"
    ),
    sample_size=500,
    train_group_limit=("stars", 120_000),
)
