"""Loading of word vector files and of the input embeddings of encoders and model2vec models."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer

from hf_dann.downloads import ModelSource, translate_hub_read_errors
from hf_dann.errors import InputError
from hf_dann.vectors.files import read_vector_file
from hf_dann.vectors.sentence_modules import get_first_subfolder

DEFAULT_VECTORS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_WORDS = 200_000
TABLE_SUFFIXES = (".vec", ".txt", ".bin", ".gz", ".zip")
# Tensor names of the input embeddings in model2vec and BERT-style checkpoints, which are read without the model.
TABLE_NAMES = ("embeddings", "embedding.weight")
TABLE_SUFFIX = "word_embeddings.weight"


@dataclass
class Vectors:
    """Static word or subword vectors.

    Attributes:
        words: The words or subwords.
        matrix: Their vectors, with shape `(word_count, dimension)`. Rows are normalized to equal length before use.
        tokenizer: The tokenizer, if `words` are subwords.
        weights: Optional scale factors of shape `(word_count,)`, applied after normalization.
    """

    words: list[str]
    matrix: np.ndarray
    tokenizer: Tokenizer | None = None
    weights: np.ndarray | None = None


def read_embedding_table(source: ModelSource, subfolder: str) -> tuple[torch.Tensor, np.ndarray | None]:
    """Read a repository's input embeddings, with shape `(token_count, dimension)`, and its token weights, if any."""
    if path := source.find_file("model.safetensors", subfolder):
        with safe_open(path, "pt") as file:
            keys = file.keys()
            if table_keys := [key for key in keys if key in TABLE_NAMES or key.endswith(TABLE_SUFFIX)]:
                table = file.get_tensor(table_keys[0]).float()
                # model2vec may map several tokens to one row and store a weight per token.
                table = table[file.get_tensor("mapping").long()] if "mapping" in keys else table
                return table, file.get_tensor("weights").float().numpy() if "weights" in keys else None
    model = AutoModel.from_pretrained(source.fetch_model(subfolder), trust_remote_code=False)
    return model.get_input_embeddings().weight.detach().float(), None


def read_tokenizer(name: str, subfolder: str = "") -> Tokenizer:
    """Load a repository's tokenizer with padding and truncation disabled."""
    source = ModelSource(name)
    if path := source.find_file("tokenizer.json", subfolder):
        tokenizer = Tokenizer.from_file(os.fspath(path))
    else:
        directory = source.fetch_tokenizer(subfolder)
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_vectors(
    spec: "str | os.PathLike[str] | Vectors" = DEFAULT_VECTORS,
    max_words: int = MAX_WORDS,
    extra_words: Collection[str] = (),
) -> Vectors:
    """Load a vector file, or the input embeddings of an encoder or a static model.

    Args:
        spec: A file, directory, Hub id or `ID@REVISION`. A `Vectors` instance is returned unchanged.
        max_words: The number of words to read from a file. An embedding table is always read in full.
        extra_words: Words to read from a file even if they occur after the first `max_words`.

    Returns:
        The `words` and their `matrix` of shape `(word_count, dimension)`, with the model's `tokenizer`, if any.

    Raises:
        InputError: If `spec` does not exist, cannot be read, or is malformed.
    """
    if isinstance(spec, Vectors):
        return spec
    name = os.path.expanduser(spec)  # noqa: PTH111 (it may be a Hub id)
    if Path(name).is_file():
        return Vectors(*read_vector_file(Path(name), max_words, extra_words))
    if name.endswith(TABLE_SUFFIXES) and not Path(name).is_dir():
        raise InputError(f"{name}: file not found.")
    with translate_hub_read_errors(name, "vectors"):
        source = ModelSource(name)
        subfolder = get_first_subfolder(source)
        tokenizer, (table, weights) = (
            read_tokenizer(source.pinned_spec, subfolder),
            read_embedding_table(source, subfolder),
        )
    vocab_size = min(len(table), tokenizer.get_vocab_size())
    words = [tokenizer.id_to_token(index) or "" for index in range(vocab_size)]
    return Vectors(words, table[:vocab_size].numpy(), tokenizer, None if weights is None else weights[:vocab_size])
