import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy
from torch import nn
from torch.nn import functional

from hf_dann import Classifier
from hf_dann.models.linear import LARGE_BATCH_ROWS, PackedLinear, has_fp16_operators, multiply_transposed


def assert_matches_linear(layer, inputs):
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), functional.linear(inputs, layer.weight, layer.bias))


@pytest.fixture
def layer():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(24, 40)).half().float()
    PackedLinear.replace_in(model)
    return model[0].eval()


def test_packed_linear_matches_linear_after_deepcopy(layer):
    assert_matches_linear(layer, torch.randn(3, 5, 24))
    assert (layer.fp16_weights.packed is not None) == has_fp16_operators()
    assert_matches_linear(copy.deepcopy(layer), torch.randn(1, 24))


@pytest.mark.parametrize("namespace", [torch.ops, torch.backends], ids=["operators", "backend"])
def test_model_predicts_without_quantized_operators(namespace, trained, monkeypatch):
    texts = list(toy.reviews("kitchen", 5).text)
    expected = Classifier.from_pretrained(trained("encoder")).predict_proba(texts)
    monkeypatch.setattr(namespace, "quantized", SimpleNamespace())
    classifier = Classifier.from_pretrained(trained("encoder"))
    np.testing.assert_allclose(classifier.predict_proba(texts), expected, atol=1e-5)
    layers = [layer for layer in classifier.model.modules() if isinstance(layer, PackedLinear)]
    assert {layer.fp16_weights.packed for layer in layers} == {None}


def test_packed_linear_tracks_weight_updates(layer):
    inputs = torch.randn(5, 24)
    layer(inputs).sum().backward()
    assert_matches_linear(layer, inputs)
    torch.optim.Adam(layer.parameters(), fused=True).step()
    assert_matches_linear(layer, inputs)
    layer.half().float()
    assert_matches_linear(layer, inputs)
    with torch.no_grad():
        layer.bias += 1
    assert_matches_linear(layer, inputs)


@pytest.mark.parametrize("row_count", [0, 3, LARGE_BATCH_ROWS])
def test_multiply_transposed_matches_matmul(row_count):
    inputs, matrix = torch.randn(row_count, 16), torch.randn(7, 16)
    with torch.inference_mode():
        torch.testing.assert_close(multiply_transposed(inputs, matrix), inputs @ matrix.T)
