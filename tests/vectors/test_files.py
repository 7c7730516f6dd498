import gzip

import numpy as np
import pytest
import toy
from safetensors.numpy import save_file

from hf_dann import InputError, load_vectors

WORDS = ["the", "New York", "größe", "1990", "route 66"]
MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3) / 4 - 1
LINES = [" ".join([word, *map(str, row)]) for word, row in zip(WORDS, MATRIX, strict=True)]
FILE_CONTENTS = {
    "fasttext.vec": ("5 3\n" + " \n".join(LINES) + " \n").encode(),
    "glove.txt": "\n".join(LINES).encode(),
    "windows.txt": ("\ufeff5 3\r\n" + "\r\n".join(LINES) + "\r\n\r\n").encode(),
    "muse.vec.gz": gzip.compress(("5 3\n" + "\n".join(LINES)).encode()),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_text_formats(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name])
    vectors = load_vectors(tmp_path / name)
    assert vectors.words == WORDS
    np.testing.assert_array_equal(vectors.matrix, MATRIX)


def test_binary_word2vec(tmp_path):
    words = [word.replace(" ", "_") for word in WORDS]
    entries = (word.encode() + b" " + row.tobytes() + b"\n" for word, row in zip(words, MATRIX, strict=True))
    (tmp_path / "w.bin.gz").write_bytes(gzip.compress(b"5 3\n" + b"".join(entries)))
    vectors = load_vectors(tmp_path / "w.bin.gz")
    assert vectors.words == words
    np.testing.assert_array_equal(vectors.matrix, MATRIX)


@pytest.mark.parametrize("line", ["short 0.5 0.5", "long 0.5 0.5 0.5 0.5", "word 0.5 x 0.5", "word nan 0.5 0.5"])
def test_malformed_line_is_reported(tmp_path, line):
    (tmp_path / "v.vec").write_text("\n".join(["6 3", *LINES[:2], line, *LINES[2:]]), encoding="utf-8")
    with pytest.raises(InputError, match=r"v\.vec, line 4: expected"):
        load_vectors(tmp_path / "v.vec")


def test_reading_stops_at_max_words(tmp_path):
    (tmp_path / "v.vec").write_text("".join(f"w{number} 1 2\n" for number in range(9000)) + "broken\n")
    assert load_vectors(tmp_path / "v.vec", max_words=10).words == [f"w{number}" for number in range(10)]
    assert load_vectors(tmp_path / "v.vec", 2, extra_words={"w1", "w8000", "absent"}).words == ["w0", "w1", "w8000"]


def test_encoder_and_model2vec_directories(tmp_path, base_encoder_directory):
    vectors = load_vectors(base_encoder_directory)
    assert vectors.words[4:] == toy.vectors().words
    np.testing.assert_array_equal(vectors.matrix[4:], toy.vectors().matrix)

    vectors.tokenizer.save(str(tmp_path / "tokenizer.json"))
    mapping = np.arange(len(vectors.words)) % 5
    save_file(
        {"embeddings": MATRIX, "mapping": mapping, "weights": np.full(len(mapping), 2.0)},
        tmp_path / "model.safetensors",
    )
    loaded = load_vectors(tmp_path)
    np.testing.assert_array_equal(loaded.matrix * loaded.weights[:, None], 2 * MATRIX[mapping])


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"gone\.vec: file not found"):
        load_vectors(tmp_path / "gone.vec")
