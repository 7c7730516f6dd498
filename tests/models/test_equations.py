"""Comparison of the optimized extractors' outputs and gradients with direct implementations of the papers."""

from unittest import mock

import plain
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dann import DannConfig, DannForSequenceClassification, DannModel, MhanConfig, MhanModel
from hf_dann.models.critic import Critic
from hf_dann.models.layers import Gru

SIZES = {"vocab_size": 30, "vector_size": 7, "hidden_size": 5, "max_sentence_length": 4}
SENTENCE_END_IDS = {1, 2}
DOCUMENTS = st.lists(st.lists(st.integers(0, 29), min_size=1, max_size=40), min_size=1, max_size=5)
few_examples = settings(max_examples=15, deadline=None, derandomize=True)


def identity(tensor):
    return tensor


def get_vectors(model):
    return model.vectors.table * model.vectors.scale[:, None]


def assert_matches_reference(model, reference, links, documents):
    """Compare outputs and gradients. Each link is (reference parameter, optimized parameter, layout conversion)."""
    with torch.no_grad():
        for reference_parameter, optimized, convert in links:
            reference_parameter.copy_(convert(optimized))
    ids, mask = plain.pad(documents)
    actual, expected = model(ids, mask).pooler_output, reference(documents)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(actual)
    ((actual + expected) * direction).sum().backward()
    for reference_parameter, optimized, convert in links:
        torch.testing.assert_close(convert(optimized.grad), reference_parameter.grad, atol=1e-4, rtol=1e-3)
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(ids, mask).pooler_output, expected, atol=1e-5, rtol=1e-4)


def link_parameters(reference, optimized):
    return [
        (reference_parameter, optimized_parameter, identity)
        for reference_parameter, optimized_parameter in zip(reference.parameters(), optimized.parameters(), strict=True)
    ]


@pytest.mark.parametrize("extractor", ["avg", "tfidf"])
@few_examples
@given(documents=DOCUMENTS)
def test_averages(extractor, documents):
    torch.manual_seed(0)
    model = DannModel(DannConfig(extractor=extractor, **SIZES))
    idf = model.extractor.idf.uniform_(1, 5) if extractor == "tfidf" else None
    reference = plain.Average(get_vectors(model), 5, idf)
    assert_matches_reference(model, reference, link_parameters(reference.dense, model.extractor.dense), documents)


@pytest.mark.parametrize("projection", [False, True])
@few_examples
@given(documents=DOCUMENTS)
def test_cnn(projection, documents):
    torch.manual_seed(0)
    model = DannModel(DannConfig(filter_maps=4, projection=projection, **SIZES))
    optimized, reference, links, start = model.extractor, plain.Cnn(get_vectors(model), [3, 4, 5], 4), [], 0
    optimized.bias.data.normal_(0, 0.3)
    for index, (layer, width) in enumerate(zip(reference.convolutions, [3, 4, 5], strict=True)):
        filter_slice, bias_slice = slice(start, start := start + 4 * width), slice(4 * index, 4 * index + 4)
        links.append(
            (
                layer.weight,
                optimized.filters,
                lambda values, filter_slice=filter_slice: values[filter_slice].view(-1, 4, 7).permute(1, 2, 0),
            )
        )
        links.append((layer.bias, optimized.bias, lambda values, bias_slice=bias_slice: values[bias_slice]))
    if projection:
        reference.projection = torch.nn.Linear(7, 7, bias=False)
        links.append((reference.projection.weight, model.vectors.projection, lambda matrices: matrices[0].T))
        model.vectors.projection.data.normal_()
    assert_matches_reference(model, reference, links, documents)


def link_level_parameters(reference, optimized):
    links = link_parameters(reference.hidden, optimized.attention.hidden) + link_parameters(
        reference.context, optimized.attention.context
    )
    if not isinstance(reference.encoder, torch.nn.GRU):
        return links + link_parameters(reference.encoder, optimized.encoder.inputs)
    for direction, (input_weight, weight, input_bias, bias) in enumerate(reference.encoder.all_weights):
        links += [
            (
                input_weight,
                optimized.encoder.inputs.weight,
                lambda stacked, direction=direction: stacked.split(15)[direction],
            ),
            (
                input_bias,
                optimized.encoder.inputs.bias,
                lambda stacked, direction=direction: stacked.split(15)[direction],
            ),
            (weight, optimized.encoder.weight, lambda stacked, direction=direction: stacked[direction].T),
            (bias, optimized.encoder.bias, lambda stacked, direction=direction: stacked[direction, 0]),
        ]
    return links


@pytest.mark.parametrize("kind", ["han", "dense", "gru", "bigru"])
@few_examples
@given(documents=DOCUMENTS)
def test_hierarchical_attention(kind, documents):
    check_hierarchical_attention(kind, documents)


@pytest.mark.parametrize("kind", ["gru", "bigru"])
@few_examples
@given(documents=DOCUMENTS)
def test_fused_gru(kind, documents):
    with mock.patch.object(Gru, "is_fused", True):
        check_hierarchical_attention(kind, documents)


def check_hierarchical_attention(kind, documents):
    torch.manual_seed(0)
    model = (
        DannModel(DannConfig(extractor=kind, **SIZES)) if kind == "han" else MhanModel(MhanConfig(layer=kind, **SIZES))
    )
    model.extractor.is_end[list(SENTENCE_END_IDS)] = True
    reference = plain.Han(get_vectors(model), "bigru" if kind == "han" else kind, 5, kind == "han", SENTENCE_END_IDS, 4)
    words, sentences = model.extractor.get_levels(0)
    assert_matches_reference(
        model,
        reference,
        link_level_parameters(reference.words, words) + link_level_parameters(reference.sentences, sentences),
        documents,
    )

    ids, mask = plain.pad(documents)
    output = model(ids, mask)
    split_sentences = [
        sentence for document in documents for sentence in plain.split_sentences(document, SENTENCE_END_IDS, 4)
    ]
    first_attention = reference.words.attention[0, : len(split_sentences[0])]
    torch.testing.assert_close(output.word_attention[0, : len(split_sentences[0])], first_attention)
    torch.testing.assert_close(output.sentence_attention[:, 0], reference.sentences.attention[:, 0])
    torch.testing.assert_close((output.word_attention * output.sentence_attention).sum(1), torch.ones(len(documents)))
    assert not output.word_attention[~mask].any()


@pytest.mark.parametrize("domain_count", [2, 4])
def test_wasserstein_loss_is_mean_one_vs_rest_difference(domain_count):
    torch.manual_seed(0)
    critic, features, ids = (
        Critic(DannConfig(num_domains=domain_count), 6),
        torch.randn(21, 6),
        torch.arange(21) % domain_count,
    )
    differences = [
        critic(features[ids == domain])[:, domain].mean() - critic(features[ids != domain])[:, domain].mean()
        for domain in range(domain_count)
    ]
    torch.testing.assert_close(critic.compute_loss(features, ids), -torch.stack(differences).mean())
    repeats = torch.arange(21) % 3
    repeated = critic.compute_loss(features.repeat_interleave(repeats, 0), ids.repeat_interleave(repeats))
    torch.testing.assert_close(critic.compute_loss(features, ids, repeats.float()), repeated)


@pytest.mark.parametrize("critic", ["wasserstein", "cross-entropy"])
def test_adversarial_weight_scales_only_feature_gradient(critic):
    torch.manual_seed(0)
    model = DannForSequenceClassification(DannConfig(extractor="avg", critic=critic, **{**SIZES, "hidden_size": 20}))
    ids, domain_ids = torch.randint(30, (8, 6)), torch.arange(8) % 2
    weights = [model.dann.extractor.dense.weight, model.critic.hidden.weight]
    expected = torch.autograd.grad(model.critic.compute_loss(model.dann(ids).pooler_output, domain_ids), weights)
    actual = torch.autograd.grad(model(ids, domain_ids=domain_ids, adversarial_weight=0.3).loss, weights)
    assert expected[0].abs().max() > 1e-4
    torch.testing.assert_close(actual[0], -0.3 * expected[0])
    torch.testing.assert_close(actual[1], expected[1])
