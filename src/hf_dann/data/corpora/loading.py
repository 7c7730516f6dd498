"""Loading of corpus files into dataset splits."""

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import DatasetDict

from hf_dann.data.cells import BATCH_ROWS
from hf_dann.data.columns import Columns, format_list
from hf_dann.data.corpora import amazon, bbn, blitzer, cls10, deutsche_welle, yelp
from hf_dann.data.corpora.corpus import Corpus, Part
from hf_dann.data.corpora.file_lookup import locate_files, translate_corpus_errors
from hf_dann.data.label_cells import LabelOptions
from hf_dann.data.normalization import normalize_table
from hf_dann.data.provenance import Provenance
from hf_dann.data.spool import spool_batches
from hf_dann.errors import InputError

LOW_RESOURCE = "low_resource"
CORPORA = {
    "amazon": amazon.CORPUS,
    "yelp": yelp.CORPUS,
    "bbn": bbn.CORPUS,
    "cls10": cls10.CORPUS,
    "blitzer": blitzer.CORPUS,
    "deutsche_welle": deutsche_welle.CORPUS,
}

_TEST_FRACTION = 0.2


def load_corpus(
    name: str,
    data_dir: str | os.PathLike[str] | None = None,
    *,
    domain: str | Sequence[str] | None = None,
    language: str | Sequence[str] | None = None,
    split: str | None = None,
    sample: int | float | None = None,
    seed: int = 0,
    variant: str | None = None,
) -> DatasetDict:
    """Load a corpus of the DANN or MHAN paper, with the columns `text`, `label`, `domain` and `language`.

    Args:
        name: One of amazon, yelp, bbn, cls10, blitzer and deutsche_welle.
        data_dir: A directory that contains all or some of the corpus's native files. If None, a public corpus is
            downloaded into the `datasets` cache.
        domain: The domain or domains to load. Defaults to all.
        language: The language or languages to load. Defaults to all.
        split: The only split to load. Defaults to all.
        sample: The size of the `low_resource` split: a row count, or a fraction as a float. It is sampled from `train`
            per domain (per language in cls10 and deutsche_welle). Defaults to the size in the paper.
        seed: The random seed of the `low_resource` sample. The other splits do not depend on it.
        variant: The label set of deutsche_welle: "general" (the default) or "specific".

    Returns:
        The splits `train`, `test` and `low_resource`, plus `validation` and `unlabeled` if the corpus has them.

    Raises:
        InputError: An argument is invalid for the corpus, none of its files is available, or a file cannot be parsed.
    """
    if name not in CORPORA:
        raise InputError(f"Unknown corpus {name!r}. The corpora: {format_list(CORPORA)}.")
    corpus = CORPORA[name]
    sample = corpus.sample_size if sample is None else sample
    if sample <= 0 or (isinstance(sample, float) and sample > 1) or seed < 0:
        raise InputError(
            f"{name}: sample must be a positive row count or a fraction up to 1.0, and seed must be non-negative, "
            f"got sample={sample} and seed={seed}."
        )
    parts = corpus.parts
    for field, requested in (("variant", variant or parts[0].variant), ("domain", domain), ("language", language)):
        parts = _filter_parts(name, parts, field, requested)
    available_splits = dict.fromkeys(split_name for part in parts for split_name in _get_splits(part))
    if split is not None and split not in available_splits:
        raise InputError(f"{name} has no split {split!r}. It has {format_list(available_splits)}.")
    requested_splits = {split} if split else set(available_splits)
    parts = [part for part in parts if requested_splits & set(_get_splits(part))]

    paths = locate_files(name, corpus, parts, None if data_dir is None else Path(data_dir))
    tables = _read_splits(corpus, paths, requested_splits)
    if "train" in tables:
        if corpus.train_group_limit:
            tables["train"] = _sample_groups(tables["train"], *corpus.train_group_limit, seed=0)
        if LOW_RESOURCE in requested_splits:
            tables[LOW_RESOURCE] = _sample_groups(tables["train"], corpus.sample_group_column, sample, seed)
    return DatasetDict(
        {
            split_name: normalize_table(
                tables[split_name], Provenance(f"{name} ({split_name})"), Columns(), LabelOptions()
            )
            for split_name in available_splits
            if split_name in tables and split_name in requested_splits
        }
    )


def _filter_parts(
    name: str, parts: Sequence[Part], field: str, requested: str | Sequence[str] | None
) -> Sequence[Part]:
    if requested is None:
        return parts
    available = dict.fromkeys(getattr(part, field) for part in parts if getattr(part, field))
    requested_values = [requested] if isinstance(requested, str) else requested
    values = [value.lower() for value in requested_values]
    if not values or set(values) - set(available):
        raise InputError(
            f"{name} has no {field} {format_list(set(values) - set(available))}. It has {format_list(available)}."
        )
    return [part for part in parts if getattr(part, field) in values]


def _get_splits(part: Part) -> list[str]:
    splits = [part.split] if part.split else ["train", "test"]
    return [*splits, LOW_RESOURCE] if "train" in splits else splits


def _read_splits(corpus: Corpus, paths: dict[Part, Path], requested_splits: set[str]) -> dict[str, pa.Table]:
    tables_by_split = defaultdict(list)
    for part, path in paths.items():
        with translate_corpus_errors(path):
            table = spool_batches(corpus.read_part(path, part))
            if len(table) == 0:
                raise ValueError("it contains no documents")
        for column in ("domain", "language"):
            table = table.append_column(column, pa.repeat(getattr(part, column), len(table)))
        if part.split:
            tables_by_split[part.split].append(table)
            continue
        test_mask = _sample_mask(
            len(table), round(len(table) * _TEST_FRACTION), 0, f"test {part.language} {part.domain}"
        )
        if "test" in requested_splits:
            tables_by_split["test"].append(_select_rows(table, test_mask))
        if requested_splits != {"test"}:
            tables_by_split["train"].append(_select_rows(table, ~test_mask))
    return {split: pa.concat_tables(tables, promote_options="default") for split, tables in tables_by_split.items()}


def _sample_mask(row_count: int, sample_size: int, seed: int, group: str) -> np.ndarray:
    """Return a boolean mask of shape `(row_count,)` that selects `sample_size` random rows.

    The mask is independent of other groups, and a larger `sample_size` selects a superset of a smaller one.
    """
    # NumPy guarantees that the `RandomState` stream is stable across versions.
    rng = np.random.RandomState([seed, zlib.crc32(group.encode())])
    return rng.permutation(row_count) < sample_size


def _sample_groups(table: pa.Table, column: str, size: int | float, seed: int) -> pa.Table:
    """Sample at most `size` rows per value of `column`, or that fraction if `size` is a float."""
    groups = table[column].combine_chunks().dictionary_encode()
    mask = np.zeros(len(table), bool)
    for index, value in enumerate(groups.dictionary.to_pylist()):
        indices = np.flatnonzero(groups.indices.to_numpy() == index)
        sample_size = max(1, round(size * len(indices))) if isinstance(size, float) else size
        mask[indices] = _sample_mask(len(indices), sample_size, seed, str(value))
    return table if mask.all() else _select_rows(table, mask)


def _select_rows(table: pa.Table, mask: np.ndarray) -> pa.Table:
    starts = range(0, len(table) or 1, BATCH_ROWS)
    return spool_batches(table.slice(start, BATCH_ROWS).filter(mask[start : start + BATCH_ROWS]) for start in starts)
