"""Readers for word vector files: fastText `.vec`, MUSE, GloVe and word2vec; text or binary; plain, gzip or zip."""

import gzip
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from hf_dann.errors import InputError

CHUNK_LINES = 4096
FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")

Chunks = Iterator[tuple[list[str], np.ndarray]]


def is_number(field: bytes) -> bool:
    """Return whether `field` parses as a float."""
    try:
        float(field)
    except ValueError:
        return False
    return True


def parse_vectors(vector_strings: list[bytes], line_numbers: list[int], dimension: int, path: Path) -> np.ndarray:
    """Parse a matrix of shape `(line_count, dimension)`. On failure, retry line by line to report the line number."""
    try:
        matrix = np.loadtxt(vector_strings, dtype=np.float32, ndmin=2, comments=None)
        if matrix.shape == (len(vector_strings), dimension) and np.isfinite(matrix).all():
            return matrix
    except ValueError:
        pass
    if len(vector_strings) == 1:
        raise InputError(f"{path}, line {line_numbers[0]}: expected a word and then {dimension} finite numbers.")
    return np.concatenate(
        [
            parse_vectors([vector_string], [line_number], dimension, path)
            for vector_string, line_number in zip(vector_strings, line_numbers, strict=True)
        ]
    )


def iter_text_chunks(lines: Iterator[tuple[int, bytes]], dimension: int, path: Path) -> Chunks:
    """Yield chunks of words and vectors. A line's last `dimension` fields are its vector; a word may contain spaces."""
    while chunk := list(islice(lines, CHUNK_LINES)):
        words, vector_strings = [], []
        for line_number, line in chunk:
            line = line.rstrip().replace(b"\t", b" ")
            extra_field_count = line.count(b" ") - dimension
            *word_parts, vector_string = line.split(b" ", max(extra_field_count, 0) + 1)
            if extra_field_count < 0 or (
                extra_field_count > 0 and all(map(is_number, word_parts[1:])) and b"." in word_parts[-1]
            ):
                value_count = line.count(b" ")
                raise InputError(
                    f"{path}, line {line_number}: expected a word and {dimension} numbers, found {value_count} numbers."
                )
            words.append(b" ".join(word_parts).decode(errors="replace"))
            vector_strings.append(vector_string)
        yield words, parse_vectors(vector_strings, [line_number for line_number, _ in chunk], dimension, path)


def iter_binary_chunks(file: IO[bytes], word_count: int, dimension: int, path: Path) -> Chunks:
    """Yield chunks of words and vectors from a binary word2vec file."""
    for start in range(0, word_count, CHUNK_LINES):
        words, vectors = [], []
        for index in range(start, min(word_count, start + CHUNK_LINES)):
            word = b"".join(iter(lambda: file.read(1).strip(b" "), b""))
            vector_bytes = file.read(4 * dimension)
            if len(vector_bytes) < 4 * dimension or not np.isfinite(vector := np.frombuffer(vector_bytes, "<f4")).all():
                raise InputError(f"{path}, entry {index + 1}: expected a word and {dimension} finite binary numbers.")
            words.append(word.strip().decode(errors="replace"))
            vectors.append(vector)
        yield words, np.stack(vectors)


def read_chunks(file: IO[bytes], path: Path, max_words: int, extra_words: Collection[str]) -> Chunks:
    """Detect the format and return its chunks. Text lines after `max_words` are parsed only for `extra_words`."""
    first_line = file.readline(2**20).removeprefix(b"\xef\xbb\xbf")
    if first_line.startswith(FASTTEXT_MAGIC):
        raise InputError(f"{path} is a full fastText model. Pass the corresponding .vec file instead.")
    fields = first_line.split()
    encoded_extra_words = {word.encode() for word in extra_words}
    nonblank_lines = ((line_number, line) for line_number, line in enumerate(file, 2) if not line.isspace())
    lines = chain(
        islice(nonblank_lines, max_words),
        (
            entry
            for entry in nonblank_lines
            if encoded_extra_words and entry[1].split(None, 1)[0] in encoded_extra_words
        ),
    )
    if len(fields) == 2 and all(map(bytes.isdigit, fields)):
        word_count, dimension = map(int, fields)
        return (
            iter_binary_chunks(file, word_count, dimension, path)
            if ".bin" in path.suffixes
            else iter_text_chunks(lines, dimension, path)
        )
    dimension = next(
        (index for index, field in enumerate(reversed(fields[1:])) if not is_number(field)), len(fields) - 1
    )
    if dimension < 1:
        raise InputError(f"{path}, line 1: expected a header such as '2000000 300', or a word and its numbers.")
    return iter_text_chunks(chain([(1, first_line)], lines), dimension, path)


@contextmanager
def open_vector_file(path: Path) -> Iterator[tuple[Any, Path]]:
    """Yield the decompressed stream and its path. A zip archive must contain exactly one file, as fastText's do."""
    if path.suffix != ".zip":
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            yield file, path
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(
                f"{path} contains {len(names)} files ({', '.join(names[:5])}). Extract it and pass one file."
            )
        with archive.open(names[0]) as member:
            yield member, path / Path(names[0]).name


def read_vector_file(path: Path, max_words: int, extra_words: Collection[str]) -> tuple[list[str], np.ndarray]:
    """Read the first `max_words` words and any later ones in `extra_words`, with their vectors."""
    words: list[str] = []
    matrices = []
    try:
        with open_vector_file(path) as (file, name):
            for chunk, matrix in read_chunks(file, name, max_words, extra_words):
                indices = [
                    index for index, word in enumerate(chunk) if len(words) + index < max_words or word in extra_words
                ]
                matrices.append(matrix[indices])
                words += [chunk[index] for index in indices]
                if len(words) >= max_words and not extra_words:
                    break
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    if not words:
        raise InputError(f"{path} contains no vectors.")
    return words, np.concatenate(matrices)
