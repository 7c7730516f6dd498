import pytest
import torch

from hf_dann import MhanConfig, MhanForSequenceClassification
from hf_dann.models.hierarchy import split_sentences
from hf_dann.models.packing import PackedBatch


def create_mhan(language_count, **config):
    torch.manual_seed(0)
    return MhanForSequenceClassification(
        MhanConfig(languages=[f"l{index}" for index in range(language_count)], **config)
    ).eval()


@pytest.mark.parametrize(
    ("language_count", "share", "expected"), [(1, "none", 50_257), (2, "attention", 40_056), (8, "attention", 32_405)]
)
def test_parameter_count_matches_published_slides(language_count, share, expected):
    assert (
        round(
            create_mhan(language_count, share=share, vector_size=40, num_labels=155).num_parameters() / language_count
        )
        == expected
    )


@pytest.mark.parametrize(
    ("share", "shared"),
    [("none", set()), ("attention", {"attentions"}), ("encoders", {"encoders"}), ("both", {"attentions", "encoders"})],
)
def test_gradients_reach_language_and_shared_modules(share, shared):
    model = create_mhan(2, share=share, vector_size=8, hidden_size=16)
    model(
        torch.randint(1000, (3, 70)), language_ids=torch.ones(3).long(), labels=torch.tensor([0, 1, 0])
    ).loss.backward()
    with_gradient = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
    assert {name.split(".")[2].split("_")[1] for name in with_gradient if "s.0." in name} == shared
    assert "heads.1.weight" in with_gradient


def test_masked_labels_have_zero_probability():
    model = create_mhan(2, id2label=dict(enumerate("abc")), language_labels=[["a", "b"], ["b", "c"]])
    probabilities = model(
        torch.tensor([[4, 5], [4, 5], [0, 0]]), torch.tensor([[1, 1], [1, 1], [0, 0]]), torch.tensor([0, 1, 1])
    ).logits.softmax(1)
    assert (probabilities == 0).nonzero().tolist() == [[0, 2], [1, 0], [2, 0]]


def test_baselines_use_mean_pooling():
    ids = torch.tensor([[3, 4, 5, 6]])
    model = create_mhan(1, architecture="nn", vector_size=8).mhan
    torch.testing.assert_close(model(ids).pooler_output[0], model.vectors(ids[0]).mean(0))
    model = create_mhan(1, architecture="hnn", vector_size=8, max_sentence_length=3).mhan
    words = model.extractor.word_encoders[0].inputs(model.vectors(ids[0])).relu()
    sentences = model.extractor.sentence_encoders[0].inputs(torch.stack([words[:3].mean(0), words[3]])).relu()
    torch.testing.assert_close(model(ids).pooler_output[0], sentences.mean(0))


@pytest.mark.parametrize("end", [".", "?", "!", "؟", "۔", "।", "。", "！", '."'])
def test_sentence_splitting_supports_all_scripts(end):
    model = create_mhan(1, vocab_size=3)
    model.read_vocabulary([" word", end, ","])
    tokens = PackedBatch(torch.tensor([0, 2, 0, 1, 1, 0, 0, 1]), torch.tensor([6, 0, 2]), torch.zeros(3).long())
    lengths, counts = split_sentences(tokens, model.mhan.extractor.is_end, 30)
    assert (lengths.tolist(), counts.tolist()) == ([5, 1, 2], [2, 0, 1])
