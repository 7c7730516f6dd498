"""The baselines. Each takes labelled source rows and target texts, and returns a function from texts to labels.

    pip install fasttext-wheel "model2vec[train]" sentence-transformers skada skorch

model2vec and skada read a model that is distilled once, in ten minutes. The distiller needs an older transformers, so
it has a separate environment:

    python -m venv runs/distiller && runs/distiller/bin/pip install "model2vec[distill]==0.13.0"
    runs/distiller/bin/python -c "from model2vec.distill import distill; distill(
        'sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2').save_pretrained('runs/model2vec')"
"""

import contextlib
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MultiLabelBinarizer

from hf_dann.vectors.loading import DEFAULT_VECTORS, load_vectors

Predict = Callable[[list[str]], Sequence[Any]]
DISTILLED_DIRECTORY = Path("runs/model2vec")
PUNCTUATION = re.compile(r"([.,!?;:()\"'/])")
UNSPACED = re.compile("[\u3000-\u9fff]+")  # Japanese and Chinese, which are split into characters for fastText


def fit_tfidf(source: pd.DataFrame, target: list[str], rounds: int = 0) -> Predict:
    """Fit logistic regression to word 1- and 2-grams, with `rounds` of class-balanced self-training."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit([*source.text, *target])
    source_features, target_features = vectorizer.transform(source.text), vectorizer.transform(target)
    model = LogisticRegression(alpha=0.1, max_iter=200).fit(source_features, source.label)
    for fraction in np.linspace(0.3, 0.9, rounds):
        rows_per_class = int(fraction * len(target) / len(model.classes_))
        indices = np.argsort(-model.predict_proba(target_features), axis=0)[:rows_per_class].T.ravel()
        model.fit(
            sparse.vstack([source_features, target_features[indices]]),
            [*source.label, *np.repeat(model.classes_, rows_per_class)],
        )
    return lambda texts: model.predict(vectorizer.transform(texts))


def fit_tfidf_self_training(source: pd.DataFrame, target: list[str]) -> Predict:
    return fit_tfidf(source, target, rounds=5)


def fit_character_ngrams(source: pd.DataFrame, target: list[str]) -> Predict:
    """Fit a class-balanced logistic regression per label to character 2- to 5-grams, for multi-label data."""
    vectorizer, binarizer = (
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        MultiLabelBinarizer(),
    )
    features, columns = vectorizer.fit_transform(source.text), binarizer.fit_transform(source.label).T
    models = [LogisticRegression(class_weight="balanced", max_iter=500).fit(features, column) for column in columns]

    def predict(texts: list[str]) -> Sequence[Any]:
        text_features = vectorizer.transform(texts)
        return binarizer.inverse_transform(np.stack([model.predict(text_features) for model in models], 1))

    return predict


def fit_fasttext(source: pd.DataFrame, target: list[str]) -> Predict:
    import fasttext

    def normalize_text(text: str) -> str:
        text = PUNCTUATION.sub(r" \1 ", text.lower()).replace("\n", " ")
        return text if text.isascii() else UNSPACED.sub(lambda match: f" {' '.join(match[0])} ", text)

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(
            f"__label__{label} {normalize_text(text)}\n" for text, label in zip(source.text, source.label, strict=True)
        )
        file.flush()
        model = fasttext.train_supervised(file.name, epoch=25, lr=0.5, wordNgrams=2, thread=1, verbose=0)
    return lambda texts: [
        labels[0].removeprefix("__label__") for labels in model.predict(list(map(normalize_text, texts)))[0]
    ]


@cache
def load_static_model() -> Any:
    from model2vec import StaticModel

    if not DISTILLED_DIRECTORY.is_dir():
        raise FileNotFoundError(
            f"{DISTILLED_DIRECTORY} is missing: the docstring of benchmarks/baselines.py shows how to create it."
        )
    return StaticModel.from_pretrained(DISTILLED_DIRECTORY)


@cache
def build_timing_model() -> Any:
    """Build a model of the distilled one's shape from the encoder's tokenizer and 256 columns of its embeddings."""
    from model2vec import StaticModel

    vectors = load_vectors()
    return StaticModel(vectors.matrix[:, :256].copy(), vectors.tokenizer, normalize=True)


def fit_model2vec(source: pd.DataFrame, target: list[str], static: Any = None, **options: Any) -> Predict:
    """Fit model2vec's classifier, which by default fine-tunes the vectors and stops early."""
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=static or load_static_model())
    with contextlib.redirect_stdout(sys.stderr):
        model.fit(list(source.text), list(source.label), device="cpu", **options)
    return model.to_pipeline().predict


def fit_timing_model2vec(source: pd.DataFrame) -> Predict:
    """Fit a model2vec classifier for one epoch on 100 rows. Its prediction speed does not depend on training."""
    return fit_model2vec(source[:100], [], build_timing_model(), max_epochs=1)


def fit_skada_dann(source: pd.DataFrame, target: list[str]) -> Predict:
    from skada.deep import DANN

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.features = torch.nn.Sequential(torch.nn.Linear(256, 100), torch.nn.ReLU())
            self.head = torch.nn.Linear(100, len(classes))

        def forward(self, inputs: torch.Tensor, sample_weight: Any = None) -> torch.Tensor:
            return self.head(self.features(inputs))

    classes, labels = np.unique(source.label, return_inverse=True)
    encode = lambda texts: 10 * load_static_model().encode(texts).astype(np.float32)  # noqa: E731
    torch.manual_seed(0)
    model = DANN(
        Network(),
        "features",
        reg=0.1,
        num_features=100,
        max_epochs=10,
        lr=1e-3,
        optimizer=torch.optim.Adam,
        train_split=None,
        verbose=0,
    )
    domains = np.repeat([1, -2], [len(source), len(target)])
    model.fit(
        encode([*source.text, *target]), np.concatenate([labels, np.full(len(target), -1)]), sample_domain=domains
    )
    return lambda texts: classes[model.predict(encode(texts), sample_domain=np.full(len(texts), -2))]


@cache
def load_encoder() -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoModel.from_pretrained(DEFAULT_VECTORS), AutoTokenizer.from_pretrained(DEFAULT_VECTORS)


@cache
def embed_texts(texts: tuple[str, ...]) -> np.ndarray:
    """Return the frozen multilingual MiniLM's mean state over 256 tokens. A core encodes about ten reviews a second."""
    encoder, tokenizer = load_encoder()
    token_ids = tokenizer(list(texts), truncation=True, max_length=256)["input_ids"]
    order, means = np.argsort(list(map(len, token_ids))), []
    for indices in np.array_split(order, -(-len(texts) // 8)):
        inputs = tokenizer.pad({"input_ids": [token_ids[index] for index in indices]}, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        with torch.inference_mode():
            means.append((encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(means).numpy()[order.argsort()]


def fit_minilm(source: pd.DataFrame, target: list[str]) -> Predict:
    model = LogisticRegression(max_iter=500).fit(embed_texts(tuple(source.text)), source.label)
    return lambda texts: model.predict(embed_texts(tuple(texts)))
