"""The papers' networks in plain PyTorch, on padded batches: the reference for the tests and the benchmarks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence


def pad(documents: list[list[int]], device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
    ids = pad_sequence([torch.tensor(row, dtype=torch.long) for row in documents], batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in documents])[:, None]
    return ids.to(device), mask.to(device)


def split_sentences(document: list[int], ends: set[int], limit: int) -> list[list[int]]:
    sentences: list[list[int]] = [[]]
    length = 0
    for index, token in enumerate(document):
        if index and document[index - 1] in ends and token not in ends:
            length = 0
        if index and length % limit == 0:
            sentences.append([])
        sentences[-1].append(token)
        length += 1
    return sentences


class Average(nn.Module):
    """Equations 2 and 3."""

    def __init__(self, vectors: Tensor, hidden: int, idf: Tensor | None = None) -> None:
        super().__init__()
        self.embedding, self.dense, self.idf = (
            nn.Embedding.from_pretrained(vectors),
            nn.Linear(vectors.shape[1], hidden),
            idf,
        )

    def forward(self, documents: list[list[int]]) -> Tensor:
        ids, mask = pad(documents, self.embedding.weight.device)
        weights = mask if self.idf is None else mask * self.idf[ids]
        return self.dense((self.embedding(ids) * weights[..., None]).sum(1) / mask.sum(1, keepdim=True)).relu()


class Cnn(nn.Module):
    """Kim's network. A window starts at every token, and reads zeros past the end."""

    def __init__(self, vectors: Tensor, widths: list[int], maps: int) -> None:
        super().__init__()
        self.embedding, self.projection = nn.Embedding.from_pretrained(vectors), nn.Identity()
        self.convolutions = nn.ModuleList(nn.Conv1d(vectors.shape[1], maps, width) for width in widths)

    def forward(self, documents: list[list[int]]) -> Tensor:
        ids, mask = pad(documents, self.embedding.weight.device)
        words = (self.projection(self.embedding(ids)) * mask[..., None]).transpose(1, 2)
        maps = [layer(functional.pad(words, (0, layer.kernel_size[0] - 1))).relu() for layer in self.convolutions]
        return torch.cat([(responses * mask[:, None]).amax(2) for responses in maps], 1)


class Level(nn.Module):
    """An encoder and equations 4 to 6."""

    def __init__(self, layer: str, size: int, hidden: int, tanh: bool) -> None:
        super().__init__()
        bidirectional = layer == "bigru"
        self.encoder = (
            nn.Linear(size, hidden)
            if layer == "dense"
            else nn.GRU(size, hidden, batch_first=True, bidirectional=bidirectional)
        )
        self.size = hidden * (1 + bidirectional)
        self.hidden, self.context = nn.Linear(self.size, hidden), nn.Linear(hidden, 1, bias=not tanh)
        self.activation = torch.tanh if tanh else torch.relu

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        if isinstance(self.encoder, nn.GRU):
            lengths = mask.sum(1).clamp(min=1).cpu()
            packed = pack_padded_sequence(items, lengths, batch_first=True, enforce_sorted=False)
            states = pad_packed_sequence(self.encoder(packed)[0], batch_first=True, total_length=mask.shape[1])[0]
        else:
            states = self.encoder(items).relu()
        scores = self.context(self.activation(self.hidden(states)))[..., 0]
        self.attention = scores.masked_fill(~mask, -1e9).softmax(1)
        return (self.attention[..., None] * states).sum(1)


class Han(nn.Module):
    """The hierarchical attention network, on a padded tensor of documents, sentences and words."""

    def __init__(self, vectors: Tensor, layer: str, hidden: int, tanh: bool, ends: set[int], limit: int) -> None:
        super().__init__()
        self.embedding, self.ends, self.limit = nn.Embedding.from_pretrained(vectors), ends, limit
        self.words = Level(layer, vectors.shape[1], hidden, tanh)
        self.sentences = Level(layer, self.words.size, hidden, tanh)

    def forward(self, documents: list[list[int]]) -> Tensor:
        split = [split_sentences(document, self.ends, self.limit) for document in documents]
        max_sentence_count = max(map(len, split))
        grid = [sentence for document in split for sentence in document + [[]] * (max_sentence_count - len(document))]
        ids, mask = pad(grid, self.embedding.weight.device)
        sentences = self.words(self.embedding(ids), mask).view(len(documents), max_sentence_count, -1)
        return self.sentences(sentences, mask.any(1).view(len(documents), max_sentence_count))


def build_reference(model: Any) -> nn.Module:
    """Build the plain extractor with the sizes and the vectors of `model`, on its device."""
    base, config = model.base_model, model.config
    vectors, kind = base.vectors.table * base.vectors.scale[:, None], getattr(config, "extractor", "mhan")
    if kind == "cnn":
        return Cnn(vectors, config.filter_widths, config.filter_maps).to(model.device)
    if kind in ("avg", "tfidf"):
        return Average(vectors, config.hidden_size, base.extractor.idf).to(model.device)
    ends, layer = set(base.extractor.is_end.nonzero()[:, 0].tolist()), getattr(config, "layer", "bigru")
    return Han(vectors, layer, config.hidden_size, kind == "han", ends, config.max_sentence_length).to(model.device)
