"""Two fast paths for a SentencePiece (Unigram) tokenizer, which return exactly the backend's ids.

A word of plain characters, which the normalizer and pre-tokenizer leave unchanged, is passed directly to the model.
Chinese and Japanese text, which has no spaces, is split into short segments that can be cached like words: no token can
span two characters that are not adjacent in any vocabulary piece.
"""

import re
import string

import numpy as np
from tokenizers import Tokenizer, models

WORD_START = "▁"
UNKNOWN_CHARACTER = "\uffff"  # a Unicode noncharacter
MIN_LEAD_BYTE, MAX_LEAD_BYTE = 0xE3, 0xE9  # UTF-8 lead bytes of U+3000 to U+9FFF: kana, ideographs, punctuation
CHARACTER_BYTES = 3
COMBINING_MARKS = "\u302a\u302b\u302c\u302d\u302e\u302f\u3099\u309a"  # these modify the preceding character
PAIR_BUCKET_COUNT = 2**22


def find_cjk_characters(utf8: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the byte offset and the code point of each Chinese or Japanese character."""
    offsets = np.flatnonzero((utf8 >= MIN_LEAD_BYTE) & (utf8 <= MAX_LEAD_BYTE))
    first, second, third = (utf8[offsets + index].astype(np.uint32) for index in range(CHARACTER_BYTES))
    return offsets, (first & 0x0F) << 12 | (second & 0x3F) << 6 | third & 0x3F


def hash_character_pairs(code_points: np.ndarray) -> np.ndarray:
    """Hash each pair of adjacent code points. A collision only omits a split."""
    return (code_points[:-1] * 40_503 + code_points[1:]) % PAIR_BUCKET_COUNT


class Unigram:
    """The vocabulary lookup tables for the Unigram fast paths.

    Attributes:
        model: The backend without its normalizer and pre-tokenizer.
        is_plain: By code point, whether a character has a token and is unchanged by normalization.
    """

    def __init__(self, backend: Tokenizer) -> None:
        self.model = Tokenizer(backend.model)
        (self.unknown_id,) = self.model.encode(UNKNOWN_CHARACTER).ids
        # Quotes delimit the pieces in the model's JSON, and scanning it is ten times faster than `get_vocab`.
        offsets, code_points = find_cjk_characters(np.frombuffer(backend.model.__getstate__(), np.uint8))
        self.is_pair_in_piece = np.zeros(PAIR_BUCKET_COUNT, bool)
        self.is_pair_in_piece[hash_character_pairs(code_points)[np.diff(offsets) == CHARACTER_BYTES]] = True

        candidates = {*string.ascii_lowercase, *string.digits, *map(chr, np.unique(code_points).tolist())} - {
            *COMBINING_MARKS
        }
        plain_characters = {
            character
            for character in candidates
            if self.model.token_to_id(character) is not None
            and backend.normalizer.normalize_str(character) == character
            and not character.isspace()
        }
        self.is_plain = np.zeros(2**16, bool)
        self.is_plain[list(map(ord, plain_characters))] = True
        self.plain_word_pattern = re.compile(f" ?[{''.join(sorted(plain_characters))}]+")

    @staticmethod
    def is_supported(backend: Tokenizer) -> bool:
        """Return whether `backend` is a Unigram model that only marks word starts and has an unknown token."""
        if not isinstance(backend.model, models.Unigram) or backend.token_to_id(WORD_START) is None:
            return False
        words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(" a12 日本の。ア")]
        only_special = all(token.special for token in backend.get_added_tokens_decoder().values())
        unknown_tokens = backend.model.tokenize(UNKNOWN_CHARACTER)
        return words == ["▁a12", "▁日本の。ア"] and only_special and len(unknown_tokens) == 1

    def select_plain_words(self, words: list[str]) -> list[str]:
        """Return the words that consist of plain characters, with an optional leading space."""
        return list(filter(self.plain_word_pattern.fullmatch, words))

    def find_boundaries(self, utf8: np.ndarray) -> np.ndarray:
        """Return the byte offsets within Chinese or Japanese text that no token spans."""
        offsets, code_points = find_cjk_characters(utf8)
        is_plain = self.is_plain[code_points]
        plain_pairs = is_plain[:-1] & is_plain[1:] & (np.diff(offsets) == CHARACTER_BYTES)
        is_boundary = plain_pairs & ~self.is_pair_in_piece[hash_character_pairs(code_points)]
        # The character after the pair must be plain too, or it might combine with the second.
        return offsets[1:-1][is_boundary[:-1] & plain_pairs[1:]]
