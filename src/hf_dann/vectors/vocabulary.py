"""Construction of a model's tokenizer and embedding table from the vectors of one or more languages."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor
from torch.nn import functional

from hf_dann.models import DannTokenizer
from hf_dann.models.embeddings import BLOCK_ROWS, TokenVectors, quantize
from hf_dann.models.tokenization import decode_vocabulary
from hf_dann.models.words import MARKS
from hf_dann.vectors.alignment import align_vectors
from hf_dann.vectors.loading import Vectors

VECTOR_NORM = 5.0
UNKNOWN_TOKEN = "[UNK]"
LETTERS_PATTERN = r"[^\W\p{Han}\p{Hiragana}\p{Katakana}]+"
WORD_PATTERN = Regex(
    rf"{LETTERS_PATTERN}(?=n't)|n't|{LETTERS_PATTERN}|\S"
)  # each punctuation mark or CJK character is a token
MARK_PATTERN = Regex(f"▁?[{re.escape(MARKS)}]")
WHITESPACE_PRE_TOKENIZERS = {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"}


@dataclass
class Vocabulary:
    """A tokenizer backend and an int8 embedding table.

    `rows[language_id, token_id]` is an index into `table`. If `rows` is `None`, token ids index `table` directly.
    """

    backend: Tokenizer
    table: Tensor
    scale: Tensor
    rows: Tensor | None = None
    languages: list[str] = field(default_factory=list)
    alignments: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_default: bool = False  # whether `table` holds the default encoder's input embeddings

    def get_config_fields(self) -> dict[str, Any]:
        """Return the configuration fields that define the embedding table's shape."""
        has_language_rows = self.rows is not None
        return {
            "vocab_size": len(self.table) if self.rows is None else self.rows.shape[1],
            "vector_size": self.table.shape[1],
            "vector_rows": len(self.table) if has_language_rows else None,
        }

    def build_tokenizer(self, languages: Sequence[str], max_length: int) -> DannTokenizer:
        """Build the tokenizer of a model with this vocabulary."""
        return DannTokenizer(
            tokenizer_object=self.backend,
            languages=languages,
            by_word=is_whitespace_tokenizer(self.backend) and not has_phrases(self.backend),
            model_max_length=max_length,
            pad_token=select_padding_token(self.backend),
            split_special_tokens=True,
        )

    def assign_buffers(self, vectors: TokenVectors) -> None:
        """Assign `table`, `scale` and `rows` to the buffers of `vectors`, which then share their memory."""
        vectors.table, vectors.scale = self.table, self.scale
        if self.rows is not None:
            vectors.rows = self.rows.flatten()


def is_whitespace_tokenizer(backend: Tokenizer) -> bool:
    """Return whether the first pre-tokenizer of `backend` splits on whitespace."""
    state = json.loads(backend.pre_tokenizer.__getstate__()) if backend.pre_tokenizer else {}
    while "pretokenizers" in state:
        state = state["pretokenizers"][0]
    return state.get("type") in WHITESPACE_PRE_TOKENIZERS


def has_phrases(backend: Tokenizer) -> bool:
    """Return whether an added token, such as model2vec's "new york", spans a word boundary."""
    added_tokens = backend.get_added_tokens_decoder().values()
    return any(not token.special and not token.content.isalnum() for token in added_tokens)


def get_special_ids(backend: Tokenizer) -> list[int]:
    """Return the ids of the special tokens of `backend`."""
    return [index for index, token in backend.get_added_tokens_decoder().items() if token.special]


def select_padding_token(backend: Tokenizer) -> str:
    """Return the padding token or, since padding is masked, any other special token."""
    special_tokens = [str(backend.id_to_token(index)) for index in get_special_ids(backend) or [0]]
    return next((token for token in special_tokens if "pad" in token.lower()), special_tokens[0])


def standardize_vectors(matrix: Tensor, dimension: int, mean: Tensor | None = None) -> Tensor:
    """Center the rows of `matrix`, normalize them to unit length and zero-pad them to `dimension` columns."""
    normalized = matrix - (matrix.mean(0) if mean is None else mean)
    normalized /= normalized.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return (
        functional.pad(normalized, (0, dimension - normalized.shape[1]))
        if dimension > normalized.shape[1]
        else normalized
    )


def quantize_vectors(blocks: Iterable[Tensor], weights: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
    """Return int8 rows and the scales that give them the norm `VECTOR_NORM` (on average, with `weights`)."""
    table, scale = quantize(blocks)
    if weights is not None:
        scale *= torch.from_numpy(weights / weights.mean())
    return table, scale * VECTOR_NORM


def build_subword_vocabulary(vectors: Vectors, source: Tokenizer) -> Vocabulary:
    """Build the vocabulary of a pretrained embedding table.

    Its tokenizer is a copy of `source` that lowercases, isolates punctuation marks and inserts no special tokens.
    """
    normalizer = normalizers.Sequence([*filter(None, [source.normalizer]), normalizers.Lowercase()])
    original, source = source, Tokenizer(source.model)
    source.normalizer, source.pre_tokenizer, source.decoder = normalizer, original.pre_tokenizer, original.decoder
    if is_whitespace_tokenizer(source):
        source.pre_tokenizer = pre_tokenizers.Sequence(
            [source.pre_tokenizer, pre_tokenizers.Split(MARK_PATTERN, "isolated")]
        )
    source.add_tokens([token for _, token in sorted(original.get_added_tokens_decoder().items())])
    matrix = torch.from_numpy(vectors.matrix)
    mean = matrix.mean(0)
    table, scale = quantize_vectors(
        (standardize_vectors(block, 0, mean) for block in matrix.split(BLOCK_ROWS)), vectors.weights
    )
    missing_count = max(0, source.get_vocab_size() - len(table))
    if missing_count:
        table, scale = functional.pad(table, (0, 0, 0, missing_count)), functional.pad(scale, (0, missing_count))
    scale[get_special_ids(source)] = 0
    return Vocabulary(source, table, scale)


def build_lowercase_index(vectors: Vectors, counts: Counter[str]) -> dict[str, int]:
    """Map each lowercased word to its index in `vectors`, by descending frequency.

    Continuation subwords get the prefix `##`.
    Frequency is taken from `counts`, the training text. File order only breaks ties, as not every file is sorted.
    """
    words = vectors.words
    if vectors.tokenizer is not None:
        words = [piece[1:] if piece.startswith(" ") else "##" + piece for piece in decode_vocabulary(vectors.tokenizer)]
    word_to_index: dict[str, int] = {}
    for index in sorted(range(min(len(words), len(vectors.matrix))), key=lambda index: -counts[words[index]]):
        word_to_index.setdefault(words[index].lower(), index)
    return word_to_index


def build_word_backend(words: list[str], use_wordpiece: bool) -> Tokenizer:
    """Build a lowercasing tokenizer for `words`: WordPiece if `use_wordpiece`, else word-level."""
    ids = {word: index for index, word in enumerate(words)}
    backend = Tokenizer((models.WordPiece if use_wordpiece else models.WordLevel)(ids, unk_token=UNKNOWN_TOKEN))
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace("’", "'"), normalizers.Lowercase()]
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(WORD_PATTERN, "isolated")]
    )
    backend.add_special_tokens([UNKNOWN_TOKEN])
    return backend


def find_anchor_pairs(
    moving_indices: dict[str, int], fixed_indices: dict[str, int], dictionary: Sequence[tuple[str, str]] | None
) -> Tensor:
    """Return the alignment's `(moving, fixed)` index pairs. Without `dictionary`, identical spellings are paired."""
    if dictionary is None:
        dictionary = [(word, word) for word in moving_indices]
    pairs = []
    for fixed_word, moving_word in dictionary:
        if moving_word in moving_indices and fixed_word in fixed_indices:
            pairs.append((moving_indices[moving_word], fixed_indices[fixed_word]))
    return torch.tensor(pairs).reshape(-1, 2)


def build_vocabulary(
    vectors: Mapping[str, Vectors],
    counts: Mapping[str, Counter[str]],
    align: bool,
    dictionary: Sequence[tuple[str, str]] | None,
) -> Vocabulary:
    """Merge the `vectors` of all languages into one vocabulary, rotated onto the first language's if `align`.

    A spelling that occurs in several languages keeps a vector for each. A single entry is shared by all languages.
    """
    first, *others = vectors.values()
    if not others and first.tokenizer is not None:
        return build_subword_vocabulary(first, first.tokenizer)
    dimension = max(entry.matrix.shape[1] for entry in vectors.values())
    lowercase_indices = [build_lowercase_index(entry, counts[language]) for language, entry in vectors.items()]
    words = [UNKNOWN_TOKEN, *sorted(set(".!?").union(*lowercase_indices))]
    backend = build_word_backend(words, use_wordpiece=any(entry.tokenizer for entry in vectors.values()))

    table_indices: list[list[int]] = []  # per language, each word's index in the concatenated table
    quantized_blocks, alignments, offset = [quantize_vectors([torch.zeros(1, dimension)])], {}, 1
    for (language, entry), file_indices in zip(vectors.items(), lowercase_indices, strict=True):
        indices = list(file_indices.values())
        matrix = standardize_vectors(torch.from_numpy(entry.matrix)[indices], dimension)
        word_to_index = {word: word_index for word_index, word in enumerate(file_indices)}
        if not table_indices:
            fixed, fixed_word_to_index = matrix, word_to_index
        elif align:
            alignment = align_vectors(matrix, fixed, find_anchor_pairs(word_to_index, fixed_word_to_index, dictionary))
            matrix = matrix @ alignment.rotation
            alignments[language] = {
                "method": alignment.method,
                "seeds": alignment.anchor_count,
                "precision": alignment.precision,
            }
        quantized_blocks.append(
            quantize_vectors(matrix.split(BLOCK_ROWS), None if entry.weights is None else entry.weights[indices])
        )
        table_indices.append([offset + word_to_index[word] if word in word_to_index else 0 for word in words])
        offset += len(matrix)
    table, scale = (torch.cat(tensors) for tensors in zip(*quantized_blocks, strict=True))
    lookup = torch.tensor(table_indices, dtype=torch.int32)
    if not others:
        return Vocabulary(backend, table[lookup[0]], scale[lookup[0]])
    return Vocabulary(backend, table, scale, lookup, list(vectors), alignments)
