"""Detection of labels that are not class names: vectors, objects, combinations and placeholders."""

import re
from collections.abc import Collection, Mapping
from statistics import median

LITERAL_ADVICE = "If it is a class name, pass --literal-labels (literal_labels=True in Python)."
EMPTY_LIST = "[]"

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|true|false", re.IGNORECASE)
_PROBABILITY = re.compile(r"0(\.\d*)?|1(\.0*)?|\.\d+|true|false", re.IGNORECASE)
# The brackets must pair up, so that an interval such as "(0, 10]" is a class name.
_CONTAINER = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)|[\w.]+\(\[(.*)\].*\)")
_PLACEHOLDER = re.compile(
    r"[?¿？؟.…_\-\u2013\u2014]+|#[a-z/0]+[!?]|\w.*\?\?+"
    r"|[#<(\[]?(n[/.]?a\.?|nan|none|null|nil|undefined|unlabell?ed|unsure|not sure|to ?do|tbd|skip(ped)?)[>)\]]?",
    re.IGNORECASE,
)
_SENTINELS = {"-1", "-100"}
# These rarely occur in a class name, so one known part suffices. The others need every part to be known.
_LIST_SEPARATORS = ("|", "#", ";")
_AMBIGUOUS_SEPARATORS = (",", "/", "+", "&", "、", "，")
_MIN_SPACE_COMBINATIONS = 3
_RARE_FRACTION = 0.01


def is_number(label: str) -> bool:
    """Return whether `label` is a number or a Boolean."""
    return bool(_NUMBER.fullmatch(label))


def is_serialized_value(label: str) -> bool:
    """Return whether `label` is the text form of a vector, a list or an object."""
    container = _CONTAINER.fullmatch(label)
    content = container[container.lastindex or 0] if container else label
    items = re.split(r"[\s,;|]+", content.strip())
    if not container:
        return len(items) > 1 and all(map(_PROBABILITY.fullmatch, items))
    is_vector = len(items) > 1 and all(map(is_number, items))
    return is_vector or bool(re.search(r"""[,:"]|^'|^object """, content)) or label == "{}"


def is_placeholder(label: str) -> bool:
    """Return whether `label` is a common way to write "no label"."""
    return label in _SENTINELS or bool(_PLACEHOLDER.fullmatch(label))


def is_rare_placeholder(label: str, counts: Mapping[str, int]) -> bool:
    """Return whether `label` is a placeholder with too few rows in `counts` to be a class."""
    if not _PLACEHOLDER.fullmatch(label) or label.replace("-", "+") in counts.keys() - {label}:
        return False
    is_rare = counts[label] <= max(2, _RARE_FRACTION * sum(counts.values()))
    return is_rare and 2 * counts[label] <= median([count for name, count in counts.items() if name != label] or [0])


def find_combinations(labels: Collection[str]) -> dict[str, str]:
    """Map each label that joins other labels to its separator."""
    known_labels = {label.casefold() for label in labels}

    def is_combination(label: str, separator: str) -> bool:
        is_known_part = [part.strip() in known_labels for part in label.casefold().split(separator) if part.strip()]
        return len(is_known_part) > 1 and (any if separator in _LIST_SEPARATORS else all)(is_known_part)

    # A single match is likely a compound, such as "science fiction" alongside "science" and "fiction".
    space_combinations = [label for label in labels if is_combination(label, " ")]
    return dict.fromkeys(space_combinations if len(space_combinations) >= _MIN_SPACE_COMBINATIONS else [], " ") | {
        label: separator
        for separator in (*_AMBIGUOUS_SEPARATORS, *_LIST_SEPARATORS)
        for label in labels
        if is_combination(label, separator)
    }
