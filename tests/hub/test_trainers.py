"""Compatibility of the trainers with standard `Trainer` features."""

import pytest
import torch
import toy
from hub.helpers import changed, create_trainer, weights
from safetensors.torch import load_file
from transformers import EarlyStoppingCallback, TrainerCallback
from transformers.integrations import integration_utils

from hf_dann import Classifier, InputError, load_table

pytestmark = pytest.mark.parametrize("kind", ["dann", "mhan"])

TWO_STEP_INTERVALS = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}


class Recorder(TrainerCallback):
    def __init__(self):
        self.events, self.logs = [], []

    def on_substep_end(self, *args, **kwargs):
        self.events.append("substep")

    def on_step_end(self, *args, **kwargs):
        self.events.append("step")

    def on_log(self, *args, logs, **kwargs):
        self.logs.append(logs)


def mock_metrics(values):
    """Return trainer options whose `compute_metrics` returns `values` in sequence."""
    values = iter(values)
    return {"eval_dataset": toy.reviews("books", 20, seed=1), "compute_metrics": lambda _: {"custom": next(values)}}


def test_compute_metrics_gets_logits_and_labels(kind, tmp_path):
    def compute_accuracy(output):
        return {"custom": float((output.predictions.argmax(1) == output.label_ids).mean())}

    table = toy.reviews("books", 50, seed=1)
    trainer = create_trainer(kind, tmp_path, {"compute_metrics": compute_accuracy}, per_device_eval_batch_size=16)
    trainer.train()
    actual, expected = trainer.evaluate(table), Classifier(trainer.model, trainer.processing_class).evaluate(table)
    assert actual["eval_custom"] == actual["eval_accuracy"] == expected["accuracy"]


def test_report_to_receives_logs(kind, tmp_path, monkeypatch):
    monkeypatch.setitem(integration_utils.INTEGRATION_TO_CALLBACK, "recorder", Recorder)
    trainer = create_trainer(kind, tmp_path, report_to=["recorder"], logging_steps=3)
    trainer.train()
    logs = trainer.pop_callback(Recorder).logs
    assert sum("loss" in entry for entry in logs) == 4
    assert any({"dann": "domain_loss", "mhan": "validation_loss"}[kind] in entry for entry in logs)


def test_early_stopping_keeps_best_checkpoint(kind, tmp_path):
    options = {**mock_metrics([1, 2, 1, 1, 3, 3]), "callbacks": [EarlyStoppingCallback(2)]}
    trainer = create_trainer(
        kind, tmp_path, options, metric_for_best_model="custom", load_best_model_at_end=True, **TWO_STEP_INTERVALS
    )
    assert trainer.train().global_step == 8
    assert not changed(load_file(tmp_path / "checkpoint-4" / "model.safetensors"), weights(trainer.model))
    trainer.save_model()
    assert Classifier.from_pretrained(tmp_path).run["verdict"]


def test_load_best_model_at_end(kind, tmp_path):
    options = mock_metrics([1, 2, 1, 1, 1, 1])
    trainer = create_trainer(
        kind, tmp_path, options, metric_for_best_model="custom", load_best_model_at_end=True, **TWO_STEP_INTERVALS
    )
    assert trainer.train().global_step == 12
    assert not changed(load_file(tmp_path / "checkpoint-4" / "model.safetensors"), weights(trainer.model))


def test_gradient_accumulation_averages_loss(kind, tmp_path):
    losses = []
    for accumulation_steps in (1, 3):
        recorder = Recorder()
        trainer = create_trainer(
            kind, tmp_path, {"callbacks": [recorder]}, gradient_accumulation_steps=accumulation_steps
        )
        losses.append(trainer.train().training_loss)
        assert recorder.events == (["substep"] * (accumulation_steps - 1) + ["step"]) * 12
    assert losses[1] == pytest.approx(losses[0], rel=0.2)


def test_custom_optimizer_is_used(kind, tmp_path):
    def create_head_optimizer(model):
        head = model.classifier if kind == "dann" else model.heads
        return {"optimizers": (torch.optim.SGD(head.parameters(), 0.1, momentum=0.9), None)}

    trainer = create_trainer(kind, tmp_path, create_head_optimizer, average_weights=False)
    optimizer, initial_weights = trainer.optimizer, weights(trainer.model.base_model)
    trainer.train()
    assert all(state["momentum_buffer"].any() for state in optimizer.state.values()) and optimizer.state
    assert not changed(initial_weights, weights(trainer.model.base_model))


def test_bf16_trains_and_saves_full_precision(kind, tmp_path):
    trainers = [create_trainer(kind, tmp_path, bf16=False)]
    loss = trainers[0].train().training_loss
    trainers.append(create_trainer(kind, tmp_path, bf16=True))
    assert trainers[1].train().training_loss == pytest.approx(loss, rel=0.1)
    assert changed(*(weights(trainer.model) for trainer in trainers))
    trainers[1].save_model()
    saved = Classifier.from_pretrained(tmp_path)
    assert saved.model.dtype == torch.float32
    assert saved.evaluate(toy.reviews("books", seed=1))["accuracy"] > 0.8


def test_resume_rejects_different_data(kind, tmp_path):
    create_trainer(kind, tmp_path, save_strategy="steps", save_steps=6, save_total_limit=None).train()
    other = create_trainer(kind, tmp_path / "other")
    other.inputs.sources[:] = [load_table(table.select(range(1, len(table)))) for table in other.inputs.sources]
    with pytest.raises(InputError, match="checkpoint-6 was trained on other texts or labels"):
        other.train(tmp_path / "checkpoint-6")
