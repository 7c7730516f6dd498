"""Backward compatibility: models and checkpoints of every released format must load completely.

The fixture directories beside this file are immutable. `making.py` generated them.
"""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from formats.making import KINDS, TEXTS, train
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import TrainerCallback

import hf_dann
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.models.configuration import FORMAT_VERSION
from hf_dann.pipeline.migration import load_checkpoint, migrate_options
from hf_dann.pipeline.options import ModelOptions
from hf_dann.pipeline.stage_cache import load_stage_output, save_stage_output

FIXTURE_DIRECTORY = Path(__file__).parent
MODEL_DIRECTORIES = sorted(file.parent for file in FIXTURE_DIRECTORY.rglob("expected.json"))
UNFINISHED_RUNS = sorted(FIXTURE_DIRECTORY.rglob("*-unfinished"))
# This head has weights above 1,000, which amplify float32 rounding: its recorded probabilities are themselves 1.1e-5
# from a float64 evaluation.
TOLERANCES = {FIXTURE_DIRECTORY / "v3/encoder-pooled": 3e-5}


def get_fixture_id(directory):
    return str(directory.relative_to(FIXTURE_DIRECTORY))


@pytest.mark.parametrize("directory", MODEL_DIRECTORIES, ids=get_fixture_id)
def test_saved_model_reproduces_recorded_outputs(directory):
    classifier, expected = (
        hf_dann.Classifier.from_pretrained(directory),
        json.loads((directory / "expected.json").read_text()),
    )
    tolerance = TOLERANCES.get(directory, 1e-5)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS, "de"), expected["probabilities"], atol=tolerance)
    assert classifier.predict(TEXTS, "de") == expected["labels"]


def test_current_format_has_all_fixtures():
    assert {directory.name for directory in MODEL_DIRECTORIES if directory.parent.name == f"v{FORMAT_VERSION}"} == set(
        KINDS
    )


class ResumeRecorder(TrainerCallback):
    """Callback that records the restored weights and optimizer state, and the steps taken after resuming."""

    def __init__(self):
        self.weights, self.optimizer, self.steps = None, None, []

    def on_train_begin(self, args, state, control, model, optimizer, **kwargs):
        self.weights, self.optimizer = copy.deepcopy(model.state_dict()), copy.deepcopy(optimizer.state_dict())

    def on_step_end(self, args, state, control, **kwargs):
        self.steps.append(state.global_step)


@pytest.mark.parametrize("run_directory", UNFINISHED_RUNS, ids=get_fixture_id)
def test_checkpoint_restores_weights_and_optimizers(run_directory, tmp_path):
    kind, version, recorder = (
        run_directory.name.removesuffix("-unfinished"),
        int(run_directory.parent.name[1:]),
        ResumeRecorder(),
    )
    resumed = train(kind, shutil.copytree(run_directory, tmp_path / "run"), version, resume=True, callbacks=[recorder])
    assert recorder.steps == [10, 11, 12]
    assert json.loads((tmp_path / "run/config.json").read_text())["format_version"] == FORMAT_VERSION

    # A DANN of format 1 resumes with a different recipe, which refits its n-grams and calibration.
    new_recipe = version == 1 and not kind.startswith("mhan")
    for name, value in load_file(run_directory / "checkpoint-9/model.safetensors").items():
        if not (new_recipe and name.startswith(("ngrams.", "calibration."))):
            assert value.to(recorder.weights[name].dtype).equal(recorder.weights[name]), name
    optimizer = torch.load(run_directory / "checkpoint-9/optimizer.pt")
    torch.testing.assert_close(recorder.optimizer["state"], optimizer["state"])
    if kind.startswith("mhan"):
        assert (
            recorder.optimizer["hf_dann"]["memory"]["best_loss"] == optimizer["hf_dann"]["memory"]["best_loss"] < np.inf
        )
    else:
        critic = optimizer["hf_dann"]["critic"]["state"]
        assert critic
        torch.testing.assert_close(recorder.optimizer["hf_dann"]["critic"]["state"], critic)
    if new_recipe:
        assert resumed.evaluate(toy.reviews("books", seed=1))["accuracy"] > 0.8
    else:
        expected = json.loads((run_directory.with_name(kind) / "expected.json").read_text())
        np.testing.assert_allclose(resumed.predict_proba(TEXTS, "de"), expected["probabilities"], atol=0.05)


def test_format_1_checkpoint_pins_its_extractor():
    checkpoints = [
        load_checkpoint(FIXTURE_DIRECTORY / name / "cnn-unfinished/checkpoint-9") for name in ("v1", "v2", "v3")
    ]
    options = [migrate_options(ModelOptions(), checkpoint) for checkpoint in checkpoints]
    assert [(migrated.extractor, migrated.auto_encoder) for migrated in options] == [
        ("cnn", False),
        ("auto", False),
        ("auto", True),
    ]


def test_stage_outputs_keep_their_stored_keys(tmp_path):
    released = FIXTURE_DIRECTORY / "v3/cnn-unfinished/checkpoint-9"
    save_stage_output(load_checkpoint(released).pseudo_labels, tmp_path / "pseudo_labels.safetensors")
    with (
        safe_open(released / "pseudo_labels.safetensors", "pt") as expected,
        safe_open(tmp_path / "pseudo_labels.safetensors", "pt") as actual,
    ):
        assert actual.keys() == expected.keys()
        assert json.loads(actual.metadata()["fields"]) == json.loads(expected.metadata()["fields"])

    tensors = {name: torch.zeros(2) for name in ("rows", "logits", "features", "head_inputs", "weights/bias")}
    fields = json.dumps({"kind": "frozen encoder", "unknown_language": True, "unknown_classes": []})
    save_file(tensors, tmp_path / "seed.safetensors", {"format_version": "3", "fields": fields})
    assert list(load_stage_output(TeacherOutput, tmp_path).student_weights) == ["bias"]


def test_format_1_checkpoint_rejects_changed_settings(tmp_path):
    with pytest.raises(hf_dann.InputError, match="started with other dropout"):
        train(
            "cnn",
            shutil.copytree(FIXTURE_DIRECTORY / "v1/cnn-unfinished", tmp_path / "run"),
            1,
            resume=True,
            dropout=0.1,
        )


@pytest.mark.parametrize("directory", MODEL_DIRECTORIES, ids=get_fixture_id)
def test_resaving_preserves_verdict(directory, tmp_path):
    hf_dann.Classifier.from_pretrained(directory).save_pretrained(tmp_path)
    assert hf_dann.Classifier.from_pretrained(tmp_path).run == json.loads((directory / "run.json").read_text())
    assert "## Verdict" in (tmp_path / "README.md").read_text(encoding="utf-8")
