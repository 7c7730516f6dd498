"""A `torchrun` worker that trains and resumes both models, and saves each rank's final weights."""

import itertools
import sys
from pathlib import Path
from unittest import mock

import pyarrow
import torch
import toy
from hub.helpers import create_trainer, weights

import hf_dann
from hf_dann.adaptation.embeddings import compute_embeddings
from hf_dann.models.extractors import EncoderExtractor
from hf_dann.processes import broadcast_from_main_process

output_directory, results = Path(sys.argv[1]), {}
for kind in ("dann", "mhan"):
    options = {
        "use_cpu": torch.cuda.is_available(),
        "gradient_accumulation_steps": 2,
        "save_strategy": "steps",
        "save_steps": 4,
        "save_total_limit": None,
    }
    push_options = {"push_to_hub": True, "hub_model_id": kind, "hub_strategy": "all_checkpoints"}
    trainer = create_trainer(kind, output_directory / kind, **options, **push_options)
    initial_weights = weights(trainer.model)
    trainer.train()
    trainer.accelerator.wait_for_everyone()
    resumed_trainer = create_trainer(kind, output_directory / f"{kind}-resumed", **options)
    resumed_trainer.train(output_directory / kind / "checkpoint-8")
    results[kind] = {
        "initial": initial_weights,
        "uninterrupted": weights(trainer.model),
        "resumed": weights(resumed_trainer.model),
    }
    results[kind]["accuracy"] = resumed_trainer.evaluate(toy.reviews("books", 51, seed=1))["eval_accuracy"]

source, target = toy.reviews("books", 80), toy.unlabelled(toy.reviews("kitchen", 80))
classifier = hf_dann.train(
    source, target, output_directory / "paper", recipe="paper", vectors=toy.vectors(), max_steps=4
)
results |= {"paper": weights(classifier.model), "world_size": trainer.args.world_size}

# Each rank embeds a shard of the rows for the teacher, and rank 0 decides when an MHAN stops early.
encoder, batch_sizes, rank = output_directory / "encoder", [], trainer.args.process_index
encode = EncoderExtractor.encode
with mock.patch.object(
    EncoderExtractor, "encode", lambda self, tokens: batch_sizes.append(len(tokens)) or encode(self, tokens)
):
    model, tokenizer = hf_dann.new_dann(toy.LABELS, encoder=encoder)
    tokens = tokenizer.pack(pyarrow.array(source.text, pyarrow.string()))
    results |= {"features": compute_embeddings(model, tokens, verbose=False), "encoded_row_count": sum(batch_sizes)}
    results["local_features"] = model.dann.encode(tokens).features.detach()
results["encoder"] = weights(
    hf_dann.train(source, target, output_directory / "tuned", encoder=encoder, max_steps=4).model
)
results["student"] = weights(
    hf_dann.train(source, target, teacher=output_directory / "tuned", vectors=toy.vectors(), max_steps=4).model
)
losses = itertools.count(1.0, 1.0 if rank == 0 else -0.01)  # the loss increases only on rank 0
with mock.patch(
    "hf_dann.pipeline.mhan_rounds.broadcast_from_main_process",
    lambda _: broadcast_from_main_process(lambda: next(losses)),
):
    early_stopping_trainer = create_trainer("mhan", output_directory / "stopping", patience=1)
    early_stopping_trainer.args.rounds = 6
    results["stop_step"] = early_stopping_trainer.train().global_step
torch.save(results, output_directory / f"rank-{trainer.args.process_index}.pt")
torch.distributed.destroy_process_group()
