"""Deutsche Welle news in eight languages, with journalists' topic labels (Pappas and Popescu-Belis 2017)."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dann.data.cells import build_text_column, iter_batches
from hf_dann.data.columns import format_list
from hf_dann.data.corpora.corpus import Corpus, Part, open_bytes
from hf_dann.data.corpora.file_lookup import DirectoryIndex, translate_corpus_errors
from hf_dann.data.corpora.pickled_vectors import unpickle_vectors
from hf_dann.data.readers.json_rows import iter_json_values
from hf_dann.errors import InputError

_LANGUAGES = {
    "en": "english",
    "de": "german",
    "es": "spanish",
    "pt": "portuguese",
    "uk": "ukrainian",
    "ru": "russian",
    "ar": "arabic",
    "fa": "persian",
}
_DOCUMENTS = re.compile(rb'"X_ids"\s*:\s*(\[[0-9\s,\[\]]*\])')


def load_deutsche_welle_vectors(language: str, data_dir: str | os.PathLike[str]) -> tuple[list[str], np.ndarray]:
    """Load the word vectors that are distributed with the Deutsche Welle corpus.

    The file is read with a restricted unpickler, so it cannot execute code.

    Args:
        language: One of en, de, es, pt, uk, ru, ar and fa.
        data_dir: A directory that contains the corpus's `word_vectors` directory, at any depth.

    Returns:
        The words, and their float32 vectors with shape `(word_count, dimension)`.

    Raises:
        InputError: `language` is unknown, `data_dir` or the vector file does not exist, or the file is invalid.
    """
    if language not in _LANGUAGES:
        raise InputError(f"deutsche_welle has no language {language!r}. It has {format_list(_LANGUAGES)}.")
    pattern = f"word_vectors/{_LANGUAGES[language]}.pkl"
    path = DirectoryIndex(Path(data_dir)).find(pattern)
    if path is None:
        raise InputError(
            f"{data_dir} does not contain {pattern}.gz, the vocabulary of deutsche_welle. "
            f"{CORPUS.download_instructions}."
        )
    with translate_corpus_errors(path), open_bytes(path) as file:
        return unpickle_vectors(file.read())


def _read_part(path: Path, part: Part) -> Iterator[pa.Table]:
    """Yield batches whose texts are space-separated words, with a period between sentences."""
    root = next((directory for directory in path.parents if (directory / "word_vectors").is_dir()), path.parents[2])
    words = load_deutsche_welle_vectors(part.language, root)[0]
    with open_bytes(path) as file:
        data = file.read()
    # A file is one JSON object. Its documents are parsed one at a time, since all their ids would take gigabytes.
    match = _DOCUMENTS.search(data)
    if match is None:
        raise KeyError("X_ids")
    metadata = json.loads(data[: match.start(1)] + b"[]" + data[match.end(1) :])

    def decode_word_ids(word_ids: Iterable[int | str]) -> str:
        return " ".join(words[int(word_id)] for word_id in word_ids)

    label_names = [decode_word_ids(label.split("_")) for label in metadata["label_ids"]]
    documents = iter_json_values(io.TextIOWrapper(io.BytesIO(match[1]), "ascii").read, str(path))
    for batch in iter_batches(zip(documents, metadata["Y_ids"], strict=True), lambda pair: sum(map(len, pair[0]))):
        texts, labels = [], []
        for sentences, label_ids in batch:
            texts.append(" . ".join(map(decode_word_ids, sentences)))
            labels.append(list(dict.fromkeys(label_names[label_id] for label_id in label_ids)))
        yield pa.table({"text": build_text_column(texts), "label": pa.array(labels, pa.list_(pa.string()))})


CORPUS = Corpus(
    parts=[
        Part(language, "news", f"dw_{variant}/{directory}/{name}.json", split, variant=variant)
        for variant in ("general", "specific")
        for language, name in _LANGUAGES.items()
        for directory, split in (("train", "train"), ("dev", "validation"), ("test", "test"))
    ],
    read_part=_read_part,
    download_instructions=(
        "Ask its authors for the processed corpus (see https://github.com/idiap/mhan): "
        "the directories dw_general, dw_specific and word_vectors"
    ),
    sample_size=0.05,
    sample_group_column="language",
)
