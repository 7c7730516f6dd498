"""Selection of each language's vectors, and the check of their coverage of the data."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from datasets import Dataset
from torch import Tensor

from hf_dann.data.text_batches import get_string_column
from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.models.embeddings import TokenVectors
from hf_dann.models.packing import PackedBatch
from hf_dann.vectors.alignment import read_dictionary
from hf_dann.vectors.loading import DEFAULT_VECTORS, MAX_WORDS, Vectors, load_vectors
from hf_dann.vectors.vocabulary import Vocabulary, build_vocabulary

ANY_LANGUAGE = "*"
MIN_COVERAGE = 0.2
MAX_COUNTED_ROWS = 20_000

type VectorsSource = PathLike | Vectors | Vocabulary
type VectorsSpec = VectorsSource | Sequence[VectorsSource] | Mapping[str, VectorsSource] | None


def parse_vector_specs(vectors: VectorsSpec) -> dict[str, Any]:
    """Parse one spec, a list of `[LANG=]SPEC` or a mapping into specs by language. `ANY_LANGUAGE` is the fallback."""
    if isinstance(vectors, Mapping):
        return dict(vectors)
    specs: dict[str, Any] = {}
    for spec in vectors if isinstance(vectors, list | tuple) else [vectors or DEFAULT_VECTORS]:
        language = ANY_LANGUAGE
        if isinstance(spec, str) and "=" in spec and not Path(spec).exists():
            language, spec = spec.split("=", 1)
        if language in specs:
            raise InputError("Vectors are given twice for one language. Write LANG=PATH for each.")
        specs[language] = spec
    return specs or {ANY_LANGUAGE: DEFAULT_VECTORS}


def count_words(tables: Sequence[Dataset], language: str) -> Counter[str]:
    """Count the case-sensitive words in the first `MAX_COUNTED_ROWS` texts of `language` in each table."""
    counts: Counter[str] = Counter()
    for table in tables:
        arrow_table = table.data.table
        is_selected = pc.equal(get_string_column(arrow_table, "language"), language).fill_null(False).to_numpy() | (
            language == ANY_LANGUAGE
        )
        for index in is_selected.nonzero()[0][:MAX_COUNTED_ROWS].tolist():
            counts.update(re.findall(r"\w+|\S", arrow_table["text"][index].as_py()))
    return counts


def choose_vocabulary(
    vectors: VectorsSpec,
    languages: Sequence[str],
    align: bool = True,
    dictionary: str | os.PathLike[str] | None = None,
    max_words: int = MAX_WORDS,
    tables: Sequence[Dataset] = (),
) -> Vocabulary:
    """Build the vocabulary for `languages`, with word frequencies from `tables`. A `Vocabulary` is returned as is."""
    if isinstance(vectors, Vocabulary):
        return vectors
    specs = parse_vector_specs(vectors)
    languages = list(languages) or [language for language in specs if language != ANY_LANGUAGE] or [ANY_LANGUAGE]
    if missing_languages := [language for language in languages if language not in specs and ANY_LANGUAGE not in specs]:
        raise InputError(
            f"The data has the language {missing_languages[0]!r}, but vectors are given only for {', '.join(specs)}."
        )
    language_specs: dict[str, Any] = {language: specs.get(language, specs.get(ANY_LANGUAGE)) for language in languages}
    if len({id(spec) if isinstance(spec, Vectors) else spec for spec in language_specs.values()}) == 1:
        language_specs = {ANY_LANGUAGE: language_specs[languages[0]]}
    if dictionary is not None and (len(language_specs) != 2 or not align):
        raise InputError(
            "A dictionary aligns two languages' vectors: give --vectors LANG=PATH for each, and not --recipe paper."
        )
    word_pairs = None if dictionary is None else read_dictionary(Path(dictionary).expanduser())
    is_embedding_table = (
        len(language_specs) == 1
        and isinstance(spec := language_specs[ANY_LANGUAGE], str)
        and not Path(spec).expanduser().is_file()
    )
    word_counts = {code: count_words(() if is_embedding_table else tables, code) for code in language_specs}
    language_vectors = {code: load_vectors(spec, max_words, word_counts[code]) for code, spec in language_specs.items()}
    vocabulary = build_vocabulary(language_vectors, word_counts, align, word_pairs)
    return replace(vocabulary, is_default=is_embedding_table and language_specs[ANY_LANGUAGE] == DEFAULT_VECTORS)


def compute_coverage(vectors: TokenVectors, tokens: PackedBatch, is_word: Tensor, name: str) -> float:
    """Return the fraction of word tokens, including unknown ones, that have a vector. Raise below `MIN_COVERAGE`."""
    has_vector = vectors.get_frozen_vectors(vectors.compute_keys(tokens).to(vectors.scale.device)).any(1).cpu()[is_word]
    coverage = has_vector.float().mean().item() if len(has_vector) else 1.0
    if coverage < MIN_COVERAGE:
        raise InputError(f"The vectors cover only {coverage:.1%} of the words in {name}. Are they for its language?")
    return coverage
