"""A tokenization cache that encodes each distinct word once.

It requires a backend that folds case, splits at whitespace, and then isolates each of `MARKS`. The ids of a text are
then the concatenated ids of its words.
"""

import re
import string
import threading
import unicodedata
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import AddedToken, Tokenizer, normalizers

from .unigram import UNKNOWN_CHARACTER, WORD_START, Unigram

MARKS = "".join(mark for mark in string.punctuation if mark not in "'_")
SEPARATOR = "|\0|\0"  # cannot occur in a word, because a word ends at its first punctuation mark
ID_BYTES = 4
MAX_CACHED_WORDS = 500_000
CACHE_TOKENS = 4_000_000

OTHER, LETTER, MARK, SPACE = range(4)


def classify_byte(byte: int) -> int:
    """Classify a UTF-8 byte as `SPACE`, `MARK` (in `MARKS`), `LETTER` (ASCII alphanumeric) or `OTHER`."""
    character = chr(byte)
    if character == " ":
        return SPACE
    if character in MARKS:
        return MARK
    return LETTER if character.isascii() and character.isalnum() else OTHER


BYTE_CLASSES = bytes(map(classify_byte, range(256)))

# The `split_words` boundaries for a single text, where array overhead would dominate. ASCII words match first.
WORD_PATTERN = re.compile(
    r"(?s) [A-Za-z]++(?![^ M])|[M]|.(?:(?<![M])(?:[^ M]+|(?<![A-Za-z0-9])[^ ]))*".replace("M", re.escape(MARKS))
)


def split_words(texts: pa.Array, unigram: Unigram | None) -> tuple[pa.DictionaryArray, np.ndarray]:
    """Return the words of all texts, including any leading space, and the word offset of each text."""
    prefixed_texts = pc.ascii_lower(pc.binary_replace_slice(texts, 0, 0, " "))
    _, offsets, data = prefixed_texts.buffers()
    text_offsets = np.frombuffer(offsets, np.int32, len(texts) + 1)
    byte_classes = np.frombuffer(data.to_pybytes().translate(BYTE_CLASSES), np.uint8, text_offsets[-1])
    is_mark, is_word_start = byte_classes == MARK, np.ones(len(byte_classes) + 1, bool)
    # A mark after an `OTHER` byte stays attached, because that character may be treated as whitespace.
    is_word_start[1:-1] = (byte_classes[1:] == SPACE) | is_mark[:-1] | (is_mark[1:] & (byte_classes[:-1] == LETTER))
    if unigram is not None:
        is_word_start[unigram.find_boundaries(np.frombuffer(data, np.uint8, text_offsets[-1]))] = True
    word_offsets = np.flatnonzero(is_word_start).astype(np.int32)
    words = pa.StringArray.from_buffers(len(word_offsets) - 1, pa.py_buffer(word_offsets), data)
    return words.dictionary_encode(), np.searchsorted(word_offsets, text_offsets)


def remove_nfc(normalizer: Any) -> Any:
    """Return `normalizer` without a leading NFC step, which `unicodedata` performs many times faster."""
    if isinstance(normalizer, normalizers.Sequence) and isinstance(normalizer[0], normalizers.NFC):
        return normalizers.Sequence([normalizer[step] for step in range(1, len(normalizer))])
    return normalizer


def encode_joined(backend: Tokenizer, words: list[str], separator: str, separator_id: int) -> list[bytes]:
    """Return each word's int32 ids as bytes. Words are joined, because the backend's per-text overhead dominates."""
    chunk_size = 64 + len(words) // 64
    joined = [
        separator.join(words[start : start + chunk_size]) + separator for start in range(0, len(words), chunk_size)
    ]
    encodings = backend.encode_batch_fast(joined) if len(joined) > 1 else [backend.encode(joined[0])]
    ids = np.concatenate([np.array(encoding.ids, np.int32) for encoding in encodings])
    data, ends = ids.tobytes(), (ID_BYTES * np.flatnonzero(ids == separator_id)).tolist()
    return [data[previous_end + ID_BYTES : end] for previous_end, end in pairwise([-ID_BYTES, *ends])]


class WordCache:
    """A cache from words to token ids, cleared when it is full."""

    def __init__(self, backend: Tokenizer) -> None:
        self.source_backend = backend
        self.backend = Tokenizer(backend.model)
        self.backend.normalizer, self.backend.pre_tokenizer = remove_nfc(backend.normalizer), backend.pre_tokenizer
        self.backend.encode_special_tokens = True
        added_tokens = [token for _, token in sorted(backend.get_added_tokens_decoder().items())]
        self.backend.add_tokens([*added_tokens, AddedToken(SEPARATOR, normalized=False)])
        (self.separator_id,), self.mark_length = self.backend.encode(SEPARATOR).ids, len(self.backend.encode("."))
        self.unigram = Unigram(backend) if Unigram.is_supported(backend) else None
        self.lock = threading.Lock()
        self.ids: dict[str, bytes] = {}
        self.token_count = 0

    def __reduce__(self) -> tuple[type, tuple[Tokenizer]]:
        return type(self), (self.source_backend,)

    def encode(self, words: list[str]) -> dict[str, bytes]:
        """Encode uncached `words`, and return their int32 ids as bytes by word."""
        encoded = {}
        if self.unigram is not None and (plain_words := self.unigram.select_plain_words(words)):
            pieces = [word.replace(" ", WORD_START) for word in plain_words]
            plain_ids = encode_joined(self.unigram.model, pieces, UNKNOWN_CHARACTER, self.unigram.unknown_id)
            encoded = dict(zip(plain_words, plain_ids, strict=True))
        if other_words := [word for word in words if word not in encoded]:
            # A word without a leading space continues another, so it gets the prefix ".", whose ids are then dropped.
            prefixed_words = [
                unicodedata.normalize("NFC", word if word[0] == " " else "." + word) for word in other_words
            ]
            for word, ids in zip(
                other_words, encode_joined(self.backend, prefixed_words, SEPARATOR, self.separator_id), strict=True
            ):
                encoded[word] = ids if word[0] == " " else ids[ID_BYTES * self.mark_length :]
        return encoded

    def lookup(self, words: list[str]) -> list[bytes]:
        """Return each word's int32 ids as bytes, encoding and caching any missing words."""
        word_ids: list[Any] = list(map(self.ids.get, words))
        if None not in word_ids:
            return word_ids
        # Cache misses are serialized, because threads mostly miss the same words and the backend uses all cores.
        with self.lock:
            cache = self.ids
            missing_indices = [index for index, ids in enumerate(word_ids) if ids is None]
            if new_words := [words[index] for index in missing_indices if words[index] not in cache]:
                encoded = self.encode(new_words)
                cache.update(encoded)
                self.token_count += sum(map(len, encoded.values())) // ID_BYTES
            for index in missing_indices:
                word_ids[index] = cache[words[index]]
            if len(cache) > MAX_CACHED_WORDS or self.token_count > CACHE_TOKENS:
                self.ids, self.token_count = {}, 0
        return word_ids

    def tokenize_one(self, text: str) -> np.ndarray:
        """Return the token ids of one text."""
        return np.frombuffer(b"".join(self.lookup(WORD_PATTERN.findall(" " + text))), np.int32).astype(np.int64)

    def tokenize(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated token ids of `texts`, and the token count of each text."""
        if len(texts) == 1:
            ids = self.tokenize_one(texts[0].as_py())
            return ids, np.array([len(ids)])
        words, text_offsets = split_words(texts, self.unigram)
        word_ids = pa.array(self.lookup(words.dictionary.to_pylist()), pa.binary()).take(words.indices)
        _, offsets, data = word_ids.buffers()
        ends = np.frombuffer(offsets, np.int32)[text_offsets].astype(np.int64) // ID_BYTES
        return np.frombuffer(data, np.int32, ends[-1]).astype(np.int64), ends[1:] - ends[:-1]
