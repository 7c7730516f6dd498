"""Trainer factories on toy data, and helpers that compare their outputs."""

import re

import pytest
import torch
import toy

import hf_dann
from hf_dann_cli import main

TEXTS = [*toy.reviews("kitchen", 5, seed=3).text, "", "unheard-of ☃", "goodb wordc . " * 500]


def create_trainer(kind, output_directory, trainer_options=None, **arguments):
    """Create a deterministic `DannTrainer` or `MhanTrainer` that trains for 12 steps."""
    torch.manual_seed(0)
    arguments = {"max_steps": 12, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, **arguments}
    if kind == "mhan":
        labels = {"en": ["bad", "good"], "de": ["good", "schlecht"]}
        model, tokenizer = hf_dann.new_mhan(labels, vectors=toy.vectors(), hidden_size=8)
        trainer_class, args = (
            hf_dann.MhanTrainer,
            hf_dann.MhanTrainingArguments(str(output_directory), rounds=2, **arguments),
        )
        datasets = {"train_dataset": toy.multilingual(60)}
    else:
        model, tokenizer = hf_dann.new_dann(toy.LABELS, vectors=toy.vectors(), hidden_size=8, filter_maps=4)
        arguments = {"self_training_rounds": 2, "adversarial_weight": 0.5, **arguments}
        trainer_class, args = hf_dann.DannTrainer, hf_dann.DannTrainingArguments(str(output_directory), **arguments)
        datasets = {
            "train_dataset": toy.reviews("books", 80),
            "target_dataset": toy.unlabelled(toy.reviews("kitchen", 80)),
        }
    options = trainer_options(model) if callable(trainer_options) else trainer_options or {}
    return trainer_class(model, args, processing_class=tokenizer, **datasets, **options)


def run_command(arguments):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert not raised.value.code


def weights(model):
    return {name: value.detach().clone() for name, value in model.state_dict().items()}


def changed(before, after):
    """Return the names of the tensors that are not exactly equal."""
    return {name for name in before | after if not torch.equal(before[name], after[name])}


def snippets(card):
    return re.findall(r"^```python\n(.*?)^```$", card, re.DOTALL | re.MULTILINE)
