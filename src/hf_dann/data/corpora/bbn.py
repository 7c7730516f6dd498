"""The BBN Arabic sentiment corpus: posts from social media, in three classes (Salameh et al. 2015)."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_dann.data.columns import Columns
from hf_dann.data.corpora.corpus import Corpus, Part
from hf_dann.data.readers import FileOptions, read_file

_URL = "https://saifmohammad.com/WebDocs/Arabic-Sentiment-Corpora/bbn_shared-2.xls"
_COLUMNS = Columns(text="Arabic_text", label="ar:manual_sentiment")


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    table = read_file(path, FileOptions(_COLUMNS))
    columns_by_role = _COLUMNS.resolve_roles(table.column_names, str(path))
    labels = pc.utf8_lower(pc.utf8_trim_whitespace(table[columns_by_role["label"]]))
    # One post is labeled "Both". Excluding it leaves the 1,199 rows that the paper uses.
    yield pa.table({"text": table[columns_by_role["text"]], "label": labels}).filter(pc.not_equal(labels, "both"))


CORPUS = Corpus(
    parts=[Part("ar", "social_media", "bbn_shared?2.*", url=_URL)],
    read_part=_read_part,
    download_instructions=f"Download {_URL}",
    sample_size=500,
)
