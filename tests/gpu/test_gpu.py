"""Training, saving and prediction on a GPU. Without CUDA these tests are skipped."""

import shutil

import numpy as np
import pytest
import torch
import toy
from transformers import TrainerCallback, pipeline

import hf_dann
from hf_dann import Classifier

pytestmark = pytest.mark.cuda

DEVICE = "cuda"
KINDS = ["avg", "tfidf", "cnn", "han", "encoder", "paper", "cnn+multi"]
KINDS += ["mhan-dense", "mhan-gru", "mhan-bigru", "mhan-encoder", "mhan-dense+multi"]
TEXTS = [*toy.reviews("books", 40, seed=3).text, "", "unheard-of ☃", "goodb wordc . " * 100]
TOLERANCE = 2e-3  # cuDNN multiplies in TF32


@pytest.fixture
def train(base_encoder_directory):
    def train_model(kind, directory=None, **options):
        name, _, multi_label = kind.partition("+")
        prepare = toy.multi_label if multi_label else lambda table: table
        options = {"hidden_size": 12, "max_steps": 40, "verbose": False, "use_cpu": False, **options}
        options |= {"encoder": base_encoder_directory} if name.endswith("encoder") else {"vectors": toy.vectors()}
        if name.startswith("mhan"):
            options |= {} if name == "mhan-encoder" else {"layer": name.removeprefix("mhan-"), "share": "attention"}
            return hf_dann.train_mhan(prepare(toy.multilingual()), directory, patience=10, **options)
        target = prepare(toy.reviews("kitchen"))
        target["label"] = [label if index < 20 else None for index, label in enumerate(target.label)]
        if name == "paper":
            options |= {"recipe": "paper", "projection": True}
        else:
            options |= {"extractor": name, "self_training_rounds": 3}
        return hf_dann.train(prepare(toy.reviews("books")), target, directory, filter_maps=8, **options)

    return train_model


def compute_micro_f1(classifier):
    table = toy.reviews("books", seed=1)
    return classifier.evaluate(toy.multi_label(table) if classifier.model.config.multi_label else table)["micro_f1"]


@pytest.mark.parametrize("kind", KINDS)
def test_gpu_predictions_match_cpu(kind, train, tmp_path):
    gpu_classifier = train(kind, tmp_path)
    assert gpu_classifier.model.device.type == DEVICE
    assert compute_micro_f1(gpu_classifier) > 0.7
    cpu_classifier = Classifier.from_pretrained(tmp_path, device="cpu")
    expected = cpu_classifier.predict_proba(TEXTS, "en")
    np.testing.assert_allclose(gpu_classifier.predict_proba(TEXTS, "en"), expected, atol=TOLERANCE)
    np.testing.assert_allclose(gpu_classifier.predict_proba(TEXTS[0], "en"), expected[0], atol=TOLERANCE)
    np.testing.assert_allclose(
        gpu_classifier.features(TEXTS, "en"), cpu_classifier.features(TEXTS, "en"), atol=10 * TOLERANCE
    )

    classify = pipeline("text-classification", str(tmp_path), device=DEVICE, batch_size=8)
    scores = [prediction["score"] for prediction in classify(TEXTS[:20], language="en")]
    np.testing.assert_allclose(scores, expected[:20].max(1), atol=TOLERANCE)

    gpu_explanations, cpu_explanations = (
        classifier.explain(TEXTS[:3], "en") for classifier in (gpu_classifier, cpu_classifier)
    )
    for actual, reference in zip(gpu_explanations, cpu_explanations, strict=True):
        assert [word.weight for word in actual.words] == pytest.approx(
            [word.weight for word in reference.words], abs=0.02
        )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", ["avg", "cnn", "han", "encoder", "paper", "mhan-bigru"])
def test_mixed_precision_trains_model_and_critic(kind, precision, train):
    critic_weights = []

    class CriticRecorder(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            critic_weights.append(model.critic.hidden.weight.clone() if hasattr(model, "critic") else None)

    classifier = train(kind, callbacks=[CriticRecorder()], **{precision: True})
    assert classifier.model.dtype == torch.float32
    assert compute_micro_f1(classifier) > 0.7
    if not kind.startswith("mhan"):
        assert critic_weights[-1].isfinite().all()
        assert not critic_weights[-1].equal(critic_weights[0])


@pytest.mark.parametrize("kind", ["cnn", "encoder", "mhan-bigru"])
def test_resume_on_gpu(kind, train, tmp_path):
    class CheckpointCopier(TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            if state.global_step == 20:
                shutil.copytree(args.output_dir, tmp_path / "unfinished")

    uninterrupted = train(kind, tmp_path / "whole", callbacks=[CheckpointCopier()])
    resumed = train(kind, tmp_path / "unfinished", resume=True)
    np.testing.assert_allclose(resumed.predict_proba(TEXTS, "en"), uninterrupted.predict_proba(TEXTS, "en"), atol=0.02)


def test_all_teacher_kinds_run_on_gpu(train, base_encoder_directory, tmp_path):
    train("avg", tmp_path)
    source, target = toy.reviews("books"), toy.unlabelled(toy.reviews("kitchen"))
    vectors = {"vectors": toy.vectors(), "extractor": "cnn"}
    for teacher_options in (
        {"teacher": tmp_path, **vectors},
        {"encoder": base_encoder_directory, **vectors},
        {"model": tmp_path},
    ):
        classifier = hf_dann.train(source, target, max_steps=20, verbose=False, use_cpu=False, **teacher_options)
        assert classifier.model.device.type == DEVICE
        assert compute_micro_f1(classifier) > 0.7
