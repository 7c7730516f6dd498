"""Text decoding and line iteration with a length limit."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from typing import IO

from hf_dann.data.normalization import MAX_TEXT_CHARACTERS
from hf_dann.errors import InputError

MAX_LINE_CHARACTERS = 10 * MAX_TEXT_CHARACTERS
# UTF-32 comes first, because its BOM starts with the UTF-16 BOM.
_BOM_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
ENCODING_HINT = (
    "Save the file as UTF-8, or specify its encoding. For a CSV file from Excel in a Western language, pass "
    "--encoding cp1252."
)
_BLOCK_BYTES = 1 << 20


def open_decoder(file: IO[bytes], prefix: bytes, name: str, encoding: str | None) -> io.TextIOWrapper:
    """Wrap `file` in a decoder for the byte-order mark in `prefix`, falling back to `encoding`, then UTF-8."""
    bom_encoding = next((codec for bom, codec in _BOM_ENCODINGS.items() if prefix.startswith(bom)), None)
    try:
        return io.TextIOWrapper(file, bom_encoding or encoding or "utf-8")
    except LookupError:
        raise InputError(f"{name}: unknown encoding {encoding!r}. Examples: utf-8, cp1251, shift_jis.") from None


def check_nul_bytes(head: str, name: str) -> None:
    """Reject `head` if over a quarter of it is NUL, as when UTF-16 is decoded with an 8-bit encoding."""
    if head.count("\0") > len(head) / 4:
        raise InputError(f"{name} contains over 25% NUL bytes. If it is UTF-16 text, pass --encoding utf-16-le.")


def build_encoding_error(file: IO[bytes], name: str, error: UnicodeDecodeError) -> InputError:
    """Build an `InputError` with the line number of `error`, which occurred in the last block read from `file`."""
    remaining_bytes, line_number = file.tell() - len(error.object) + error.start, 1
    file.seek(0)
    while remaining_bytes > 0 and (block := file.read(min(remaining_bytes, _BLOCK_BYTES))):
        remaining_bytes, line_number = remaining_bytes - len(block), line_number + block.count(b"\n")
    excerpt = error.object[max(error.start - 20, 0) : error.end + 10]
    return InputError(f"{name}, line {line_number}: {excerpt!r} cannot be decoded as {error.encoding}. {ENCODING_HINT}")


def iter_bounded_lines(stream: IO[str], name: str) -> Iterator[str]:
    """Yield the lines of `stream` from its start. A line over `MAX_LINE_CHARACTERS` raises before it is fully read."""
    if stream.seekable():
        stream.seek(0)
    for line_number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}, line {line_number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Several documents may be concatenated: write one document per line."
            )
        yield line
