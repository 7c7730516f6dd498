"""Aggregation of token weights to the words of the original text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

# Thai and Lao; Myanmar; Khmer; kana and Han. These are written without spaces, so each token counts as a word.
UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
WORD_JOINERS = "'’\u00ad\u200c\u200d"


class Word(NamedTuple):
    """A word in its original spelling, with its character offsets and attribution weight."""

    text: str
    start: int
    end: int
    weight: float


def is_word_character(character: str) -> bool:
    """Return whether `character` is a letter, mark or number of a script that separates words with spaces."""
    return (
        bool(character) and unicodedata.category(character)[0] in "LMN" and not UNSPACED_SCRIPT_PATTERN.match(character)
    )


def find_word_end(text: str, index: int) -> int:
    """Return the exclusive end index of the word that contains `text[index - 1]`."""
    while index < len(text):
        is_in_word = is_word_character(text[index - 1])
        if unicodedata.category(text[index])[0] == "M" or (is_in_word and is_word_character(text[index])):
            index += 1
        elif is_in_word and text[index] in WORD_JOINERS and is_word_character(text[index + 1 : index + 2]):
            index += 2
        else:
            break
    return index


def compute_word_weights(text: str, offsets: Iterable[tuple[int, int]], weights: Iterable[float]) -> list[Word]:
    """Sum the token `weights` of each word, and scale the sums to a maximum absolute value of 1."""
    spans: list[tuple[int, int, float]] = []
    for (start, end), weight in zip(offsets, weights, strict=True):
        token_text = text[start:end]
        if not token_text.strip():
            continue
        start, end = end - len(token_text.lstrip()), start + len(token_text.rstrip())
        if spans and start < spans[-1][1]:
            start, previous_end, previous_weight = spans.pop()
            end, weight = max(end, previous_end), weight + previous_weight
        spans.append((start, find_word_end(text, end), weight))
    max_magnitude = max((abs(weight) for *_, weight in spans), default=0) or 1
    return [Word(text[start:end], start, end, weight / max_magnitude) for start, end, weight in spans]
