"""How the saved models and checkpoints beside this file were made, and how a test resumes them.

A new format version adds a folder of its own: `python tests/formats/making.py tests/formats/vN`, with `tests` on
PYTHONPATH. With names of kinds after the folder only those are made. This uses only the package's public names, so it
also runs on the code of an earlier release, which is how `more/` got the kinds that earlier folders lack.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
import toy
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import TokenizersBackend, TrainerCallback

import hf_dann
from hf_dann.models.configuration import FORMAT_VERSION

TEXTS = ["gooda kitchengoodb wordc . wordd", "BADA, booksa badb! wordf", "unknown", ""]
KINDS = [
    *["avg", "tfidf", "cnn", "han", "encoder", "paper", "mhan-dense", "mhan-gru", "mhan-bigru", "mhan-encoder"],
    *["cnn-unigram", "encoder-unigram", "encoder-pooled"],
]
WITH_CHECKPOINT = ("cnn", "encoder", "mhan-encoder", "mhan-bigru")
TINY = {"hidden_size": 4, "max_steps": 12, "verbose": False}


def write_unigram_encoder(folder):
    """An encoder with the default one's kind of tokenizer: SentencePiece, which cuts words into pieces."""
    toy.write_encoder(folder)
    stems = ["▁good", "▁bad", "▁books", "▁kitchen", "▁word", "good", "bad", "▁", ".", *"abcdefghijklmnopqrstuvwxyz"]
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    backend = Tokenizer(models.Unigram([(piece, -3.0) for piece in special + stems], unk_id=3))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    backend.add_special_tokens(special)
    pieces = json.loads(backend.to_str())
    pieces["model"]["vocab"] += [[f"▁spare{index}", -9.0] for index in range(len(toy.vectors().words) - len(stems))]
    backend = Tokenizer.from_str(json.dumps(pieces))  # as many tokens as the encoder's table has rows
    TokenizersBackend(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>").save_pretrained(folder)
    return folder


def write_pooled_encoder(folder):
    """An encoder that is read as LaBSE is, with a prompt as well."""
    toy.write_encoder(folder)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "2_Dense/config.json": {"out_features": 6, "activation_function": "torch.nn.modules.activation.Tanh"},
        "config_sentence_transformers.json": {"prompts": {"query": "worda "}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    dense = {"linear.weight": torch.randn(6, toy.SIZE), "linear.bias": torch.randn(6)}
    save_file(dense, folder / "2_Dense/model.safetensors")
    return folder


def train(kind, folder, version=FORMAT_VERSION, **options):
    scratch = Path(tempfile.mkdtemp())
    if kind.startswith("mhan"):
        data = toy.multilingual(20)
        data = toy.multi_label(data) if kind == "mhan-dense" else data
        if kind in WITH_CHECKPOINT:
            options["patience"] = 10  # so that the run reaches its checkpoint
        if kind == "mhan-encoder":
            options["encoder"] = toy.write_encoder(scratch)
        else:
            options |= {"layer": kind.removeprefix("mhan-"), "share": "attention", "vectors": toy.vectors()}
        return hf_dann.train_mhan(data, folder, **TINY, **options)

    source, target = toy.reviews("books", 40), toy.unlabelled(toy.reviews("kitchen", 40 if version == 1 else 60))
    if version >= 3 and kind == "cnn":
        target = pd.concat([target, toy.reviews("kitchen", 10, seed=1)])
    extractor, _, variant = kind.partition("-")
    writers = {"": toy.write_encoder, "unigram": write_unigram_encoder, "pooled": write_pooled_encoder}
    if extractor == "encoder":
        options["encoder"] = writers[variant](scratch)
    elif kind == "paper":
        options |= {"recipe": "paper", "vectors": {"en": toy.vectors(), "de": toy.vectors()}}
        extractor, target = "cnn", target.assign(language="de")
    else:
        options["vectors"] = str(writers[variant](scratch)) if variant else toy.vectors()
    return hf_dann.train(source, target, folder, extractor=extractor, filter_maps=2, **TINY, **options)


class KeepCheckpoint(TrainerCallback):
    def on_save(self, args, state, control, **kwargs):
        if state.global_step == 9:
            shutil.copytree(args.output_dir, f"{args.output_dir}-unfinished")


def freeze(root, kinds):
    root.mkdir(parents=True)
    for kind in kinds:
        classifier = train(kind, root / kind, callbacks=[KeepCheckpoint()] if kind in WITH_CHECKPOINT else [])
        probabilities, labels = classifier.predict_proba(TEXTS, "de").tolist(), classifier.predict(TEXTS, "de")
        (root / kind / "expected.json").write_text(json.dumps({"probabilities": probabilities, "labels": labels}))
    for file in [*root.rglob("*.py"), *root.rglob("README.md"), *root.glob("*-unfinished/*.safetensors")]:
        file.unlink()


if __name__ == "__main__":
    freeze(Path(sys.argv[1]), sys.argv[2:] or KINDS)
