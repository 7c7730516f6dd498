"""Dataset specs, `KIND:NAME,OPTION=VALUE,...`, which identify a corpus or a Hub dataset instead of a file."""

import re
from collections.abc import Sequence
from typing import Any

from datasets import Dataset, load_dataset
from datasets.exceptions import DatasetsError

from hf_dann.data.columns import format_list
from hf_dann.data.corpora import LOW_RESOURCE, load_corpus
from hf_dann.errors import InputError
from hf_dann.revisions import split_revision

SPEC_PREFIXES = ("corpus:", "hf:")


def read_spec(spec: str) -> Dataset:
    """Load the dataset that a `corpus:` or `hf:` spec identifies."""
    kind, spec_body = spec.split(":", 1)
    return _load_corpus_spec(spec, spec_body) if kind == "corpus" else _load_hub_dataset(spec, spec_body)


def _parse_spec(spec: str, spec_body: str, option_names: Sequence[str]) -> tuple[str, dict[str, Any]]:
    # A comma that no "option=" follows is part of a value, such as a directory name.
    name, *pairs = re.split(r",\s*(?=[\w-]+=)", spec_body)
    if not name:
        raise InputError(f"{spec}: a name should follow the colon, as in hf:OWNER/NAME or corpus:amazon.")
    options = {}
    for pair in pairs:
        key, value = pair.split("=", 1)
        key = key.replace("-", "_")
        if key not in option_names:
            raise InputError(f"{spec}: unknown option {key!r}. The options: {format_list(option_names)}.")
        if key in options or not value:
            raise InputError(f"{spec}: give {key} once, with a value.")
        options[key] = value
    return name, options


def _load_corpus_spec(spec: str, spec_body: str) -> Dataset:
    name, options = _parse_spec(
        spec, spec_body, ["domain", "language", "split", "sample", "seed", "variant", "data_dir"]
    )
    for key in options.keys() & {"domain", "language"}:
        options[key] = options[key].split("+")
    for key in options.keys() & {"sample", "seed"}:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+" if key == "sample" else r"[0-9]+", options[key]):
            raise InputError(f"{spec}: {key} should be a number, got {options[key]!r}.")
        options[key] = float(options[key]) if "." in options[key] else int(options[key])
    if "sample" in options and options.get("split", "train") == "train":
        options["split"] = LOW_RESOURCE
    if "split" not in options:
        raise InputError(f"{spec}: name a split, as in {spec},split=train or split=test.")
    return load_corpus(name, **options)[options["split"]]


def _load_hub_dataset(spec: str, spec_body: str) -> Dataset:
    name, options = _parse_spec(spec, spec_body.removeprefix("//datasets/"), ["config", "split", "revision"])
    name, options["revision"] = split_revision(name, options.get("revision"))
    try:
        dataset = load_dataset(name, options.pop("config", None), **options)
    except (OSError, ValueError, RuntimeError, DatasetsError) as error:
        raise InputError(f"{spec} could not be loaded: {error}") from error
    if isinstance(dataset, Dataset):
        return dataset
    if len(dataset) > 1:
        raise InputError(f"{spec} has the splits {format_list(map(str, dataset))}. Name one, as in {spec},split=NAME.")
    return next(iter(dataset.values()))
