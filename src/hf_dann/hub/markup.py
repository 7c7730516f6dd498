"""Escaping of user-supplied text for Markdown and Python source."""

import re
from collections.abc import Iterable, Sequence

# Characters that start Markdown markup, HTML, math, an autolinked URL or an :emoji: shortcode.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def to_single_line(text: str) -> str:
    """Replace control characters, including line breaks and bidirectional controls, with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]", " ", text)


def escape_markdown(text: object) -> str:
    """Escape `text` for any position in a Markdown line except the start."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", to_single_line(str(text)))


def format_string_literal(text: str) -> str:
    """Format `text` as a Python string literal that cannot close the enclosing code fence."""
    literal = repr(text).replace("`", r"\x60")
    return literal if '"' in literal or "'" in text else f'"{literal[1:-1]}"'


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table. The cells of `rows` are escaped, and `headings` are not."""
    lines = [headings, ["---"] * len(headings)]
    for row in rows:
        lines.append([escape_markdown(cell) for cell in row])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
