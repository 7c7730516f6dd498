"""The frozen and the fine-tuned baseline on the default encoder. They use none of this package's code."""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Predict = Callable[[Sequence[str]], np.ndarray]


@cache
def load_tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(ENCODER)


def iter_length_batches(texts: Sequence[str], max_length: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the indices and the padded ids of batches of 32 texts of similar length."""
    ids = load_tokenizer()(list(texts), truncation=True, max_length=max_length).input_ids
    order = np.argsort([len(row) for row in ids], kind="stable")
    for start in range(0, len(order), 32):
        indices = order[start : start + 32]
        yield indices, load_tokenizer().pad({"input_ids": [ids[index] for index in indices]}, return_tensors="pt")


def compute_mean_states(encoder: Any, batch: Any) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        states = encoder(**batch).last_hidden_state.float()
    mask = batch["attention_mask"][..., None]
    return (states * mask).sum(1) / mask.sum(1)


@torch.no_grad()
def embed_texts(encoder: Any, texts: Sequence[str], max_length: int) -> np.ndarray:
    embeddings = np.zeros((len(texts), encoder.config.hidden_size), np.float32)
    for indices, batch in iter_length_batches(texts, max_length):
        embeddings[indices] = compute_mean_states(encoder.eval(), batch)
    return embeddings


@cache
def load_cached_embeddings(cache_directory: Path) -> dict[str, np.ndarray]:
    return {
        text: row for file in cache_directory.glob("*.pickle") for text, row in pickle.loads(file.read_bytes()).items()
    }


def compute_frozen_embeddings(texts: Sequence[str], cache_directory: Path) -> np.ndarray:
    """Embed the first 128 tokens of each text. The result is cached, because many cases share texts."""
    cached = load_cached_embeddings(cache_directory)
    if missing := [text for text in dict.fromkeys(texts) if text not in cached]:
        added = dict(zip(missing, embed_texts(AutoModel.from_pretrained(ENCODER), missing, 128), strict=True))
        cached |= added
        cache_directory.mkdir(parents=True, exist_ok=True)
        temporary_file = cache_directory / f"{uuid.uuid4()}.part"
        temporary_file.write_bytes(pickle.dumps(added))
        temporary_file.replace(temporary_file.with_suffix(".pickle"))
    return np.stack([cached[text] for text in texts])


def fit_frozen(source: pd.DataFrame, cache_directory: Path, target: pd.DataFrame | None = None) -> Predict:
    """Fit logistic regression to the standardized embeddings. A labelled `target` row has weight 5."""
    table = pd.concat([source, target])
    weights = np.where(np.arange(len(table)) < len(source), 1, 5)
    classifier = make_pipeline(Normalizer(), StandardScaler(), LogisticRegression(alpha=100, max_iter=500))
    classifier.fit(
        compute_frozen_embeddings(list(table.text), cache_directory),
        table.label,
        logisticregression__sample_weight=weights,
    )
    return lambda texts: classifier.predict(compute_frozen_embeddings(texts, cache_directory))


def fit_fine_tuned(source: pd.DataFrame) -> Predict:
    """Fine-tune the encoder and a linear head on 64 tokens per text, for three epochs and at least 80 steps."""
    torch.manual_seed(0)
    label_names, labels = np.unique(source.label, return_inverse=True)
    encoder = AutoModel.from_pretrained(ENCODER, attn_implementation="eager").train()
    encoder.get_input_embeddings().requires_grad_(False)
    head = torch.nn.Linear(encoder.config.hidden_size, len(label_names))
    batches = list(iter_length_batches(list(source.text), 64))
    step_count = max(80, 3 * len(batches))
    groups = [{"params": encoder.parameters(), "lr": 5e-5}, {"params": head.parameters(), "lr": 5e-3}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    scheduler = get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
    order = torch.cat([torch.randperm(len(batches)) for _ in range(step_count // len(batches) + 1)])
    for index in order[:step_count].tolist():
        indices, batch = batches[index]
        logits = head(compute_mean_states(encoder, batch))
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[indices])).backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return lambda texts: label_names[head(torch.from_numpy(embed_texts(encoder, texts, 64))).argmax(1).numpy()]
