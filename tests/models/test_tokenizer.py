import pyarrow as pa
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from hf_dann import DannTokenizer, new_dann
from hf_dann.vectors import Vectors

PIECES = [
    "gooda",
    "Badb",
    "worda.",
    " ",
    "  ",
    "\n",
    "\t",
    "\u00a0",
    "\u3000",
    "é",
    "e\u0301",
    "良い。",
    "日本",
    "本か",
    "\u3099",
    "語",
    "！",
    "don't",
    "[UNK]",
    "<unk>",
    "İ",
    ".",
    "!?",
    "(",
    "3.5",
    "\u200b",
    "_",
]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), max_size=6)


def train_subword_vectors(model, trainer, pre_tokenizer):
    backend = Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizer
    backend.train_from_iterator([*toy.reviews("books", 30).text, *PIECES], trainer)
    size = backend.get_vocab_size()
    return Vectors([backend.id_to_token(index) for index in range(size)], toy.np.ones((size, 4), "float32"), backend)


@pytest.fixture(scope="module", params=["words", "unigram", "bytes"])
def tokenizer(request, tmp_path_factory):
    options = {"vocab_size": 90, "special_tokens": ["<unk>"], "show_progress": False}
    if request.param == "unigram":
        pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
        vectors = train_subword_vectors(
            models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options), pre_tokenizer
        )
    elif request.param == "bytes":
        vectors = train_subword_vectors(models.BPE(), trainers.BpeTrainer(**options), pre_tokenizers.ByteLevel())
    else:
        vectors = toy.vectors()
    directory = tmp_path_factory.mktemp("tokenizer")
    new_dann(toy.LABELS, vectors=vectors, max_length=12)[1].save_pretrained(directory)
    loaded = DannTokenizer.from_pretrained(directory)
    assert loaded.by_word == (request.param != "bytes")
    assert (loaded.by_word and loaded.words.unigram is not None) == (request.param == "unigram")
    return loaded


@pytest.fixture(scope="module")
def japanese_tokenizer():
    """Create a tokenizer with overlapping pieces, one with a composed character. 未 and 知 are unknown."""
    pieces = ["<unk>", "▁", *"日本語のかが。!.a1", "日本", "本語", "語の", "のが", "▁日", "かか", "a1"]
    backend = Tokenizer(models.Unigram([(piece, -3.0 - index / 8) for index, piece in enumerate(pieces)], 0))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    return new_dann(toy.LABELS, vectors=Vectors(pieces, toy.np.ones((len(pieces), 4), "float32"), backend))[1]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(texts=TEXTS)
def test_fast_paths_match_backend(tokenizer, texts):
    packed = tokenizer.pack(pa.array(texts, pa.string()))
    expected = tokenizer(texts)["input_ids"] if texts else []
    assert [row.tolist() for row in packed.ids.split(packed.lengths.tolist())] == expected
    assert [tokenizer(text, return_tensors="pt")["input_ids"][0].tolist() for text in texts] == expected


def test_case_is_folded(tokenizer):
    assert tokenizer("GoodA WORDB")["input_ids"] == tokenizer("gooda wordb")["input_ids"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(texts=st.lists(st.text("日本語のかが\u3099。！未知 a1", max_size=30), min_size=2, max_size=5))
def test_cjk_splitting_matches_backend(japanese_tokenizer, texts):
    packed = japanese_tokenizer.pack(pa.array(texts, pa.string()))
    assert [row.tolist() for row in packed.ids.split(packed.lengths.tolist())] == japanese_tokenizer(texts)["input_ids"]


def test_cjk_text_is_cached_in_segments(japanese_tokenizer):
    japanese_tokenizer.pack(pa.array(["語日本語の日本語。。", "の"]))
    assert "日本語の" in japanese_tokenizer.words.ids
