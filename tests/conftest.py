import gc
import os

# Set before the libraries load: no test reaches the Hub, and tiny models are quickest on one thread.
os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
os.environ["OMP_NUM_THREADS"] = "1"
# The local Hub server is tested with the client's default timeouts.
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)
os.environ.pop("HF_HUB_DOWNLOAD_TIMEOUT", None)

import pytest
import torch
import toy
from filelock import FileLock

import hf_dann
from hf_dann.vectors.loading import DEFAULT_VECTORS

DANN_KINDS = ["avg", "tfidf", "cnn", "han", "encoder"]
MHAN_KINDS = ["mhan-dense", "mhan-gru", "mhan-bigru", "mhan-encoder"]
SMALL = {"hidden_size": 12, "max_steps": 30, "verbose": False}


def pytest_collection_finish():
    # Every `Trainer.train` runs a full garbage collection, which would otherwise scan all the imported modules.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports the frozen objects as leaks


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def base_encoder_directory(tmp_path_factory):
    return toy.write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def default_encoder(tmp_path, monkeypatch):
    """A tiny encoder under the default one's name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    return toy.write_encoder(tmp_path / DEFAULT_VECTORS, toy.pretrained_vectors(), positions=258)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, base_encoder_directory):
    """Map a kind to the directory of a small model, which is trained once and shared between the xdist workers.

    A kind is an extractor or "mhan-LAYER", with "+multi" for multi-label.
    """
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory

    def train_model(kind, output):
        name, _, multi = kind.partition("+")
        prepare = toy.multi_label if multi else lambda table: table
        if name.startswith("mhan"):
            options = {"layer": name.removeprefix("mhan-"), "share": "attention", "vectors": toy.vectors()}
            options = {"encoder": base_encoder_directory} if name == "mhan-encoder" else options
            hf_dann.train_mhan(prepare(toy.multilingual()), output, **options, **SMALL)
        else:
            options = {"encoder": base_encoder_directory} if name == "encoder" else {"vectors": toy.vectors()}
            source, target = prepare(toy.reviews("books")), toy.unlabelled(toy.reviews("kitchen"))
            hf_dann.train(
                source, target, output, extractor=name, filter_maps=8, self_training_rounds=3, **options, **SMALL
            )

    def get_model_directory(kind):
        output = shared_directory / f"model-{kind.replace('+', '-')}"
        with FileLock(output.with_suffix(".lock")):
            if not (output / "config.json").exists():
                train_model(kind, output)
        return output

    return get_model_directory


@pytest.fixture(params=["cnn+multi", "encoder", "mhan-gru"])
def typical_model_directory(request, trained):
    """Cover the branches outside the extractors: DANN and MHAN, vectors and an encoder, single- and multi-label."""
    return trained(request.param)


@pytest.fixture(params=[*DANN_KINDS, *MHAN_KINDS, "cnn+multi", "mhan-dense+multi"])
def any_model_directory(request, trained):
    """Cover every network, for tests of what each one computes itself."""
    return trained(request.param)
