"""Synthetic data on which everything trains in a second: two classes, two domains, and matching vectors."""

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BertConfig, BertModel, TokenizersBackend

from hf_dann.vectors import Vectors

LABELS = ["bad", "good"]
DOMAINS = ["books", "kitchen"]
SIZE = 16
CLASSES, TOPICS = list("abcdef"), 4  # of the texts in two languages


def make_words(name, count=8):
    return [f"{name}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"[:count]]


# Words of a class in every domain, words of a class in one domain alone, words of a domain, and fillers.
WORDS = {
    **{label: make_words(label) for label in LABELS},
    **{(domain, label): make_words(domain + label) for domain in DOMAINS for label in LABELS},
    **{domain: make_words(domain) for domain in DOMAINS},
    "filler": [*make_words("word", 20), "."],
}


def vectors():
    """Shared class words and domain words cluster. A domain's own class words say nothing of their class."""
    random = np.random.default_rng(0)
    centres = {name: 1.5 * random.normal(size=SIZE) for name in [*LABELS, *DOMAINS]}
    rows = [centres.get(name, 0) + random.normal(size=SIZE) for name, words in WORDS.items() for _ in words]
    return Vectors([word for words in WORDS.values() for word in words], np.array(rows, dtype=np.float32))


def pretrained_vectors():
    """Return vectors in which only the domain-independent class words are distinct, as in a good encoder."""
    table = vectors()
    shared = np.array([word.startswith(tuple(LABELS)) for word in table.words])[:, None]
    return Vectors(table.words, np.where(shared, table.matrix, np.cos(np.arange(SIZE))).astype(np.float32))


def reviews(domain, count=200, seed=0, good=0.5, language="en"):
    """Texts of which about a third have no shared class word, so that only adaptation can label them."""
    random = np.random.default_rng([seed, DOMAINS.index(domain)])
    rows = []
    for _ in range(count):
        label = LABELS[int(random.random() < good)]
        sizes = {label: random.integers(3), (domain, label): 2, domain: 3, "filler": random.integers(3, 12)}
        words = [word for name, size in sizes.items() for word in random.choice(WORDS[name], size)]
        rows.append((" ".join(random.permutation(words)), label, domain, language))
    return pd.DataFrame(rows, columns=["text", "label", "domain", "language"])


def unlabelled(table):
    return table.drop(columns="label")


def multilingual(count=120, seed=0):
    """Two languages whose labels have one name in common."""
    german = reviews("kitchen", count, seed, language="de").replace({"label": {"bad": "schlecht"}})
    return pd.concat([reviews("books", count, seed), german], ignore_index=True)


def multi_label(table):
    """Lists of labels: the class if it is not "bad", and "long" for a long text."""
    lists = [
        [label] * (label != "bad") + ["long"] * (text.count(" ") > 13)
        for text, label in zip(table.text, table.label, strict=True)
    ]
    return table.assign(label=lists)


def two_languages():
    """Each word has a noisy translation, and all of a language's vectors share an offset."""
    random = np.random.default_rng(0)
    groups = [*CLASSES, *(f"topic{topic}" for topic in range(TOPICS)), "filler"]
    meanings = {
        f"{group}x{word}": centre + random.normal(size=32)
        for group, centre in zip(groups, 0.7 * random.normal(size=(len(groups), 32)), strict=True)
        for word in range(30)
    }
    rows = {
        language + word: meaning + offset + 0.5 * random.normal(size=32)
        for language, offset in zip(("en", "de"), 0.3 * random.normal(size=(2, 32)), strict=True)
        for word, meaning in meanings.items()
    }
    return Vectors(list(rows), np.array(list(rows.values()), dtype=np.float32))


def foreign_texts(language, shares, count=900, seed=0):
    """Words of the class, of any class, of a topic that says nothing about it, and fillers."""
    random, names = np.random.default_rng([seed, language == "de"]), CLASSES[: len(shares)]
    labels = random.choice(names, count, p=shares)

    def make_text(label):
        groups = [label] * 4 + [random.choice(names)] + [f"topic{random.integers(TOPICS)}"] * 3 + ["filler"] * 4
        return " ".join(f"{language}{group}x{random.integers(30)}" for group in random.permutation(groups))

    return pd.DataFrame({"text": list(map(make_text, labels)), "label": labels})


def write_vectors(path, table=None):
    table = table or vectors()
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(table.words, table.matrix, strict=True)]
    path.write_text("\n".join([f"{len(lines)} {table.matrix.shape[1]}", *lines]) + "\n", encoding="utf-8")
    return path


def write_encoder(directory, table=None, positions=66):
    """A one-layer BERT whose input table is the toy vectors."""
    table, special = table or vectors(), ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    backend = Tokenizer(models.WordPiece({word: index for index, word in enumerate(special + table.words)}))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    backend.add_special_tokens(special)
    TokenizersBackend(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {
        "hidden_size": table.matrix.shape[1],
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    encoder = BertModel(BertConfig(vocab_size=backend.get_vocab_size(), max_position_embeddings=positions, **sizes))
    encoder.get_input_embeddings().weight.data[len(special) :] = torch.from_numpy(table.matrix)
    encoder.save_pretrained(directory)
    return directory
