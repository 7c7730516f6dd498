"""Corpus loaders, on synthetic files in the native formats and on real excerpts if available."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import aiohttp
import datasets
import numpy as np
import pytest
from fsspec.implementations.http import HTTPFileSystem

from hf_dann.data import get_table_name, load_corpus, load_deutsche_welle_vectors, load_table, specs
from hf_dann.data.corpora.loading import CORPORA
from hf_dann.errors import InputError

EXCERPTS = Path(__file__).parents[3] / "shared" / "data" / "native"
VECTORS = np.arange(8, dtype=np.float32).reshape(4, 2)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_archive(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


def build_reviews(count, text_key="reviewText", rating_key="overall"):
    return "\n".join(
        json.dumps({text_key: f"{index % 5 + 1} stars, {index}", rating_key: index % 5 + 1.0}) for index in range(count)
    )


def get_labeled_rows(corpus):
    return sorted((row["text"], row["label"]) for split in ("train", "test") for row in corpus[split])


@pytest.fixture(autouse=True)
def server_directory(tmp_path, monkeypatch):
    """Serve a directory on the loopback interface in place of every corpus host."""
    (directory := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    host = f"http://127.0.0.1:{server.server_port}"
    for name, corpus in CORPORA.items():
        parts = [replace(part, url=part.url and f"{host}/{Path(part.url).name}") for part in corpus.parts]
        monkeypatch.setitem(CORPORA, name, replace(corpus, parts=parts))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    for setting in ("DOWNLOADED_DATASETS_PATH", "EXTRACTED_DATASETS_PATH", "HF_DATASETS_CACHE"):
        monkeypatch.setattr(datasets.config, setting, tmp_path / setting)
    yield directory
    server.shutdown()
    server.server_close()


def test_amazon_download_cache_and_splits(server_directory):
    write_file(server_directory / "reviews_Automotive_5.json.gz", build_reviews(1000))
    corpus = load_corpus("amazon", domain="Automotive")
    assert corpus.num_rows == {"train": 640, "test": 160, "low_resource": 500}
    assert Counter((text[0], label) for text, label in set(get_labeled_rows(corpus))) == {
        ("1", "negative"): 200,
        ("2", "negative"): 200,
        ("4", "positive"): 200,
        ("5", "positive"): 200,
    }
    assert set(corpus["low_resource"]["text"]) < set(corpus["train"]["text"])

    (server_directory / "reviews_Automotive_5.json.gz").unlink()
    reseeded = load_corpus("amazon", domain="automotive", seed=1)
    assert reseeded["test"].to_dict() == corpus["test"].to_dict()
    assert reseeded["low_resource"].to_dict() != corpus["low_resource"].to_dict()
    with pytest.raises(InputError, match=r"could not be downloaded from .*Baby.* data_dir"):
        load_corpus("amazon", domain="baby")


def test_partial_corpus_loads_available_files(tmp_path, caplog):
    write_file(tmp_path / "a,b" / "reviews_Baby_5.json", build_reviews(50))
    write_file(tmp_path / "a,b" / "deeper" / "reviews_Beauty_5.json.gz", build_reviews(100))
    corpus = load_corpus("amazon", tmp_path / "a,b", sample=10)
    assert Counter(corpus["low_resource"]["domain"]) == {"baby": 10, "beauty": 10}
    assert "loading 2 of 5 files. Missing: 'reviews_Electronics_5.json'" in caplog.text

    spec = f"corpus:amazon,data_dir={tmp_path}/a,b,domain=baby,sample=10"
    table = load_table(spec)
    assert table.to_list() == [row for row in corpus["low_resource"] if row["domain"] == "baby"]
    assert get_table_name(table) == spec
    assert len(load_table(f"corpus:amazon,domain=baby+beauty,split=test,data_dir={tmp_path}/a,b")) == 24


def test_yelp_limits_rows_per_rating(tmp_path, monkeypatch):
    write_file(tmp_path / "yelp_academic_dataset_review.json", build_reviews(200, "text", "stars"))
    monkeypatch.setitem(CORPORA, "yelp", replace(CORPORA["yelp"], train_group_limit=("stars", 10)))
    corpus = load_corpus("yelp", tmp_path)
    assert Counter(corpus["train"]["label"]) == {"negative": 20, "neutral": 10, "positive": 20}
    assert len(corpus["test"]) == 40


def test_bbn_loads_from_xls(server_directory):
    workbook = pytest.importorskip("xlwt").Workbook()
    sheet = workbook.add_sheet("posts")
    cells = [("Arabic_text", "ar:manual_sentiment"), ("جميل", "Positive"), ("ربما", "Both"), ("نص", "Neutral")]
    for row_index, row in enumerate(cells):
        for column_index, cell in enumerate(row):
            sheet.write(row_index, column_index, cell)
    workbook.save(server_directory / "bbn_shared-2.xls")
    assert get_labeled_rows(load_corpus("bbn")) == [("جميل", "positive"), ("نص", "neutral")]


def test_cls10_loads_from_archive(server_directory):
    item = "<item><title>Product</title><summary>{}</summary><rating>{}</rating><text>a &amp;quot;b</text></item>"
    files = {
        f"cls-acl10-unprocessed/jp/dvd/{split}.review": f"<items>{item.format(split, stars)}</items>"
        for split, stars in (("train", 1.0), ("test", 4.0), ("unlabeled", 5.0))
    }
    write_archive(server_directory / "cls-acl10-unprocessed.tar.gz", files)
    for data_dir in (None, server_directory):
        corpus = load_corpus("cls10", data_dir, language="ja")
        assert corpus["test"][0] == {"text": 'test\na "b', "label": "positive", "domain": "dvd", "language": "ja"}
        assert (corpus["train"]["label"], corpus["unlabeled"]["label"]) == (["negative"], [None])


@pytest.mark.parametrize("is_archived", [True, False])
def test_cls10_ignores_translations(server_directory, is_archived):
    """Use the full archive layout, with 2,000 reviews in each original test file."""
    item = "<item><summary>{}</summary><rating>5.0</rating><text>{}</text></item>"
    files = {}
    for language, domain in product(("en", "de", "fr", "jp"), ("books", "dvd", "music")):
        directory = f"cls-acl10-unprocessed/{language}/{domain}"
        for split in ("train", "test", "unlabeled"):
            count = 2000 if split == "test" else 1
            files[f"{directory}/{split}.review"] = f"<items>{item.format(language, 'word ' * 100) * count}</items>"
        if language != "en":
            files[f"{directory}/trans/en/{domain}/test.review"] = f"<items>{item.format('translated', '')}</items>"
    if is_archived:
        write_archive(server_directory / "cls-acl10-unprocessed.tar.gz", files)
    for name, text in () if is_archived else files.items():
        write_file(server_directory / name, text)
    test = load_corpus("cls10", server_directory, language="en", split="test")["test"]
    assert Counter(text.split()[0] for text in test["text"]) == {"en": 6000}


def test_download_has_no_total_timeout(server_directory, monkeypatch):
    def copy_slowly(handler, source, destination):
        while block := source.read(100):
            destination.write(block)
            time.sleep(0.05)

    write_file(server_directory / "reviews_Baby_5.json.gz", build_reviews(400))
    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", copy_slowly)
    monkeypatch.setattr("aiohttp.client.DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
    HTTPFileSystem.clear_instance_cache()
    assert len(get_labeled_rows(load_corpus("amazon", domain="baby"))) == 320


def test_blitzer_ignores_unrelated_files(server_directory):
    review = "<review>\n<rating>\n{}\n</rating>\n<review_text>\n{}\n</review_text>\n</review>\n"
    files = {"sorted_data/stopwords": "a", "sorted_data/summary.txt": "b"}
    for directory in ("apparel", "books", "camera_&_photo", "dvd", "electronics", "kitchen_&_housewares", "video"):
        for name, stars, count in (("all", 5, 1), ("positive", 5, 1000), ("negative", 1, 1000), ("unlabeled", 5, 3)):
            files[f"sorted_data/{directory}/{name}.review"] = (
                review.format(stars, f"{directory} {'word ' * 150}") * count
            )
        files[f"sorted_data/{directory}/processed.review.balanced"] = "word:1 #label#:positive"
    write_archive(server_directory / "unprocessed.tar.gz", files)
    corpus = load_corpus("blitzer")
    assert corpus.num_rows == {"train": 6400, "test": 1600, "low_resource": 2000, "unlabeled": 12}
    assert all(row["text"].startswith(row["domain"]) for row in corpus["test"])


def test_blitzer_parses_malformed_xml(server_directory):
    review = "<review>\n<rating>\n{}\n</rating>\n<title>\nPots & pans\n</title>\n"
    review += "<review_text>\n{}\n</review_text>\n</review>\n"
    files = {
        "sorted_data/kitchen_&_housewares/positive.review": review.format(5.0, "a <3\x1a\n\n&quot;b"),
        "sorted_data/kitchen_&_housewares/negative.review": review.format(2.0, "c"),
    }
    write_archive(server_directory / "unprocessed.tar.gz", files)
    assert get_labeled_rows(load_corpus("blitzer")) == [
        ('Pots & pans\na <3\n\n"b', "positive"),
        ("Pots & pans\nc", "negative"),
    ]


def build_python2_pickle(words, matrix):
    """The opcodes that Python 2 writes for (words, array), where a `str` is bytes."""

    def encode_string(value):
        return pickle.BINSTRING + struct.pack("<i", len(value)) + value

    dtype = b"cnumpy\ndtype\n(" + encode_string(b"f4") + b"K\0K\1tR(K\3" + encode_string(b"<") + b"NNNtb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\0t" + encode_string(b"b") + b"tR"
    state = b"(K\1(K%cK%ct" % matrix.shape + dtype + pickle.NEWFALSE + encode_string(matrix.tobytes()) + b"tb"
    return b"((" + b"".join(encode_string(word.encode()) for word in words) + b"l" + array + state + b"t."


def test_deutsche_welle(tmp_path):
    write_file(tmp_path / "word_vectors/german.pkl.gz", build_python2_pickle(["die", "wahl", "für", "europa"], VECTORS))
    data = {"X_ids": [[[0, 1], [2, 3]], [[3]]] * 600, "Y_ids": [[1, 0, 1], []] * 600, "label_ids": ["3", "0_1"]}
    for directory in ("dw_general/train", "dw_general/dev", "dw_specific/test"):
        write_file(tmp_path / directory / "german.json", json.dumps(data))
    corpus = load_corpus("deutsche_welle", tmp_path, language="de", sample=0.1)
    assert corpus.num_rows == {"train": 1200, "low_resource": 120, "validation": 1200}
    assert corpus["train"][-2:] == {
        "text": ["die wahl . für europa", "europa"],
        "label": [["die wahl", "europa"], []],
        "domain": ["news"] * 2,
        "language": ["de"] * 2,
    }
    assert list(load_corpus("deutsche_welle", tmp_path, variant="specific")) == ["test"]
    assert load_deutsche_welle_vectors("de", tmp_path)[1].tolist() == VECTORS.tolist()


def test_deutsche_welle_large_file_in_repository_clone(tmp_path):
    write_file(tmp_path / "word_vectors/english.pkl.gz", build_python2_pickle(list("abcd"), VECTORS))
    data = {"Y_ids": [[0]] * 5000, "X_ids": [[[0, 1, 2, 3] * 7] * 10] * 5000, "label_ids": ["3"]}
    write_file(tmp_path / "dw_general/train/english.json", json.dumps(data))
    write_file(tmp_path / "data_urls/dw_general/train/english.json", '{"urls": []}')
    train = load_corpus("deutsche_welle", tmp_path, language="en", split="train")["train"]
    assert (len(train), train[-1]["label"], train[-1]["text"].count(" . ")) == (5000, ["d"], 9)


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    "vectors", [VECTORS, np.asfortranarray(VECTORS, ">f8"), list(VECTORS), VECTORS.tolist(), list(map(list, VECTORS))]
)
def test_pickled_vectors(tmp_path, protocol, vectors):
    write_file(tmp_path / "word_vectors/english.pkl.gz", pickle.dumps((list("abcé"), vectors), protocol))
    words, matrix = load_deutsche_welle_vectors("en", tmp_path)
    assert (words, matrix.tolist(), matrix.dtype) == (list("abcé"), VECTORS.tolist(), np.float32)


def test_pickle_cannot_execute_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for vectors, message in ((Touch(), "is not allowed"), (np.array([[None]]), "not of floats")):
        write_file(tmp_path / "word_vectors/english.pkl.gz", pickle.dumps((["a"], vectors)))
        with pytest.raises(InputError, match=message):
            load_deutsche_welle_vectors("en", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("corpus:imdb,split=test", "Unknown corpus 'imdb'"),
        ("hf:", "a name should follow"),
        ("corpus:amazon", "name a split"),
        ("corpus:amazon,split=dev", "no split 'dev'. It has 'train', 'test', 'low_resource'"),
        ("corpus:cls10,split=test,language=jp", "no language 'jp'. It has 'en', 'de', 'fr', 'ja'"),
        ("corpus:amazon,size=5", "unknown option 'size'"),
        ("corpus:amazon,sample=many", "should be a number"),
        ("corpus:amazon,sample=1.5", "a fraction up to 1.0"),
        ("corpus:yelp,split=test", "cannot be downloaded. Expected 'yelp_academic_dataset_review.json'. Accept"),
        ("corpus:deutsche_welle,split=test", "Ask its authors"),
        ("corpus:bbn,split=test,data_dir={}/absent", "directory not found"),
        ("corpus:amazon,split=test,data_dir={}", "reviews_Baby_5.json is damaged.* missing field 'overall'"),
        ("corpus:cls10,split=test,data_dir={}", "test.review is damaged"),
    ],
)
def test_invalid_spec_is_rejected(tmp_path, spec, message):
    write_file(tmp_path / "reviews_Baby_5.json", '{"reviewText": "a"}')
    write_file(tmp_path / "en/dvd/test.review", "<items><item>")
    with pytest.raises(InputError, match=message):
        load_table(spec.format(tmp_path))


def test_hub_datasets(monkeypatch):
    features = datasets.Features({"review": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "ja"])})
    splits = datasets.DatasetDict.fromkeys(["train", "test"])
    splits["test"] = datasets.Dataset.from_dict({"review": ["gut"], "label": [1]}, features)

    def load_dataset(path, name, split=None, revision=None):
        if (path, name) != ("owner/reviews", "de") or revision not in (None, "v1"):
            raise datasets.exceptions.DatasetNotFoundError("no such dataset")
        return splits[split] if split else splits

    monkeypatch.setattr(specs, "load_dataset", load_dataset)
    table = load_table("hf:owner/reviews,config=de,split=test", text_column="review")
    assert table.to_list() == [{"text": "gut", "label": "ja"}]
    assert len(load_table("hf:owner/reviews@v1,config=de,split=test", text_column="review")) == 1
    with pytest.raises(InputError, match="could not be loaded"):
        load_table("hf:owner/reviews@v2,config=de,split=test")
    with pytest.raises(InputError, match="has the splits 'train', 'test'"):
        load_table("hf:owner/reviews,config=de")
    with pytest.raises(InputError, match="hf:owner/other could not be loaded: no such dataset"):
        load_table("hf:owner/other")


@pytest.mark.skipif(not EXCERPTS.is_dir(), reason="the real excerpts are not beside the repository")
@pytest.mark.parametrize(
    ("name", "row_count", "label_count"),
    [("amazon", 1, 1), ("yelp", 100, 3), ("bbn", 1199, 3), ("cls10", 180, 2), ("blitzer", 20, 2)],
)
def test_real_excerpts(name, row_count, label_count):
    rows = get_labeled_rows(load_corpus(name, EXCERPTS))
    assert (len(rows), len({label for _, label in rows})) == (row_count, label_count)
    assert all(text and "&quot;" not in text and "&amp;" not in text for text, _ in rows)
