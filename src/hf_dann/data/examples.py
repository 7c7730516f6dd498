"""Tokenized training examples, with sampling, deduplication and validation splits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import torch
from datasets import Dataset
from torch import Tensor

from hf_dann.data import compute_text_hashes, get_table_name
from hf_dann.data.label_tensors import encode_table_labels, is_labelled
from hf_dann.data.text_batches import compute_batch_bounds, encode_languages, get_string_column, iter_text_batches
from hf_dann.files import open_temporary_file
from hf_dann.models import DannTokenizer
from hf_dann.models.configuration import TextConfig
from hf_dann.models.modeling_base import IGNORE_INDEX
from hf_dann.models.packing import PackedBatch

BATCH_TOKENS = 2**17


@dataclass
class Examples:
    """The concatenated rows of several tables, with token ids in a memory-mapped temporary file.

    `subsets` lists the distinct (language, domain) pairs, and `subset_ids` holds each row's index into it.
    """

    tables: Sequence[Dataset]
    tokens: PackedBatch
    labels: Tensor
    table_ids: Tensor
    subset_ids: Tensor
    subsets: list[tuple[str | None, str | None]]
    text_bytes: Tensor

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def hashes(self) -> np.ndarray:
        """The hash of each row's text. Duplicate texts have equal hashes."""
        return np.concatenate([compute_text_hashes(table) for table in self.tables])

    def select_tables(self, indices: Tensor) -> list[Dataset]:
        """Return the rows at `indices` with all their columns, grouped by table. `indices` must be sorted."""
        table_ids = self.table_ids[indices]
        row_indices = indices - torch.searchsorted(self.table_ids, table_ids)
        tables = []
        for table_id in table_ids.unique().tolist():
            table = self.tables[table_id]
            selected = table.with_format("arrow")[row_indices[table_ids == table_id].tolist()]
            tables.append(Dataset(selected, info=table.info))
        return tables

    def mask_labels(self, indices: Tensor) -> Tensor:
        """Return the labels of all examples, with `IGNORE_INDEX` everywhere except at `indices`."""
        labels = torch.full_like(self.labels, IGNORE_INDEX)
        labels[indices] = self.labels[indices]
        return labels

    def deduplicate(self, indices: Tensor, by_label: bool = False) -> Tensor:
        """Return the first of `indices` for each distinct text, or for each (text, label) pair if `by_label` is set."""
        keys = pd.DataFrame({"text": self.hashes[indices.numpy()]})
        if by_label and len(indices):
            labels = pd.DataFrame(self.labels[indices].reshape(len(indices), -1).numpy())
            keys["label"] = pd.util.hash_pandas_object(labels, index=False)
        return indices[torch.tensor(~keys.duplicated().to_numpy())]

    def exclude_hashes(self, indices: Tensor, hashes: np.ndarray) -> Tensor:
        """Return the `indices` whose text hash is not in `hashes`."""
        return indices[torch.from_numpy(np.isin(self.hashes[indices.numpy()], hashes, invert=True))]

    def exclude_duplicates_of(self, indices: Tensor, other_indices: Tensor) -> Tensor:
        """Return the `indices` whose text does not occur at `other_indices`."""
        return self.exclude_hashes(indices, self.hashes[other_indices.numpy()])

    def iter_batches(self, indices: Tensor) -> Iterator[PackedBatch]:
        """Yield the tokens at `indices` in batches with a budget of `BATCH_TOKENS`."""
        for start, stop in compute_batch_bounds(self.tokens.lengths[indices].numpy(), BATCH_TOKENS):
            yield self.tokens.select(indices[start:stop])

    def build_packed_inputs(self, indices: list[int]) -> dict[str, Any]:
        """Build unpadded model inputs for a gradient step on the neural branch."""
        inputs = self.tokens.select(torch.tensor(indices)).to_inputs()
        return {**inputs, "labels": self.labels[indices].long(), "neural_only": True}

    def build_padded_inputs(self, indices: list[int]) -> dict[str, Tensor]:
        """Build padded model inputs with one row per document, as distributed evaluation requires."""
        tokens, labels = self.tokens.select(torch.tensor(indices)), self.labels[indices]
        mask = torch.arange(max(1, int(tokens.lengths.max()))) < tokens.lengths[:, None]
        ids = torch.zeros_like(mask, dtype=torch.long).masked_scatter(mask, tokens.ids)
        return {"input_ids": ids, "attention_mask": mask, "language_ids": tokens.languages, "labels": labels.long()}

    def sample_indices(
        self, indices: Tensor, max_rows: int, max_tokens: float, seed: int, max_length: int | None = None
    ) -> Tensor:
        """Sample at most `max_rows` indices and `max_tokens` tokens, counting at most `max_length` tokens per row."""
        shuffled = indices[torch.randperm(len(indices), generator=torch.Generator().manual_seed(seed))][:max_rows]
        lengths = self.tokens.lengths[shuffled].clamp(min=0, max=max_length)
        return shuffled[lengths.cumsum(0) <= max_tokens].sort().values

    def sample_validation_indices(
        self, indices: Tensor, fraction: float, max_rows: int, seed: int, seen_hashes: np.ndarray | None
    ) -> Tensor:
        """Sample a stratified validation split of distinct texts. A rare class stays entirely in the training split.

        Args:
            indices: The candidate example indices.
            fraction: The fraction of each class to hold out.
            max_rows: The approximate maximum size of the split, which caps `fraction`.
            seed: The random seed.
            seen_hashes: Hashes of the texts that the model was already trained on, which are excluded.
                `None` means that it may have been trained on any text, so the split is empty.
        """
        indices = indices[:0] if seen_hashes is None else self.exclude_hashes(self.deduplicate(indices), seen_hashes)
        fraction = min(fraction, max_rows / max(1, len(indices)))
        indices = indices[torch.randperm(len(indices), generator=torch.Generator().manual_seed(seed))]
        classes = self.labels[indices] if self.labels.ndim == 1 else torch.zeros_like(indices)
        is_held_out = torch.zeros_like(indices, dtype=torch.bool)
        for class_id in classes.unique():
            class_indices = (classes == class_id).nonzero()[:, 0]
            is_held_out[class_indices[: min(len(class_indices) - 1, round(fraction * len(class_indices)))]] = True
        return indices[is_held_out].sort().values

    def compute_idf(self, vocab_size: int) -> Tensor:
        """Return the smoothed inverse document frequency of every token id, with shape `(vocab_size,)`."""
        document_frequency = torch.zeros(vocab_size)
        for tokens in self.iter_batches(torch.arange(len(self))):
            unique_ids = (tokens.documents * vocab_size + tokens.ids).unique() % vocab_size
            document_frequency += unique_ids.bincount(minlength=vocab_size)
        return torch.log((1 + len(self)) / (1 + document_frequency)) + 1

    def measure_truncation(self, max_length: int) -> dict[str, float]:
        """Return the fraction of documents that reach `max_length`, and the estimated fraction of text truncated."""
        is_truncated, byte_counts = self.tokens.lengths >= max_length, self.text_bytes.double()
        bytes_per_token = (
            byte_counts[~is_truncated].sum() / self.tokens.lengths[~is_truncated].sum()
            if self.tokens.lengths[~is_truncated].any()
            else 4
        )
        truncated_bytes = (byte_counts[is_truncated] - max_length * bytes_per_token).clamp(min=0).sum()
        return {
            "documents": is_truncated.float().mean().item(),
            "text": (truncated_bytes / byte_counts.sum().clamp(min=1)).item(),
        }

    def count_subsets(self, indices: Tensor) -> list[tuple[str | None, str | None, int, int]]:
        """Return `(language, domain, row_count, labelled_count)` for each subset that occurs at `indices`."""
        labelled_indices = indices[is_labelled(self.labels[indices])]
        counts = self.subset_ids[indices].bincount(minlength=len(self.subsets)).tolist()
        labelled_counts = self.subset_ids[labelled_indices].bincount(minlength=len(self.subsets)).tolist()
        return [
            (*subset, counts[index], labelled_counts[index])
            for index, subset in enumerate(self.subsets)
            if counts[index]
        ]


def tokenize_tables(tables: Sequence[Dataset], tokenizer: DannTokenizer, config: TextConfig) -> Examples:
    """Tokenize loaded tables, and encode their labels for a model with `config`."""
    labels = torch.cat([encode_table_labels(table, config) for table in tables])
    lengths, language_ids, byte_counts, subset_ids = [torch.zeros(0, dtype=torch.long)], [], [], []
    subsets: dict[tuple[str | None, str | None], int] = {}
    with open_temporary_file() as file:
        file.write(bytes(4))  # an empty file cannot be memory-mapped
        for table in tables:
            arrow_table = table.data.table
            language_codes, domains, texts = (
                get_string_column(arrow_table, "language"),
                get_string_column(arrow_table, "domain"),
                arrow_table.column("text"),
            )
            language_ids.append(encode_languages(tokenizer, language_codes, None, get_table_name(table)))
            byte_counts.append(torch.tensor(pc.binary_length(texts).to_numpy()))
            subset_ids += [
                subsets.setdefault(pair, len(subsets))
                for pair in zip(language_codes.to_pylist(), domains.to_pylist(), strict=True)
            ]
            for batch in iter_text_batches(texts, language_ids[-1]):
                tokens = tokenizer.pack(*batch).truncate(config.max_length)
                file.write(tokens.ids.int().numpy().data)
                lengths.append(tokens.lengths)
        file.flush()
        ids = torch.from_numpy(np.memmap(file, np.int32, mode="r+"))[1:]
    table_ids = torch.repeat_interleave(torch.tensor([len(table) for table in tables]))
    tokens = PackedBatch(ids, torch.cat(lengths), torch.cat(language_ids))
    return Examples(tables, tokens, labels, table_ids, torch.tensor(subset_ids), list(subsets), torch.cat(byte_counts))
