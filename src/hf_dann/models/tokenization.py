"""The tokenizer of both models: any `tokenizers` backend, with language ids and a fast batch path."""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from tokenizers import decoders, normalizers, processors
from transformers import BatchEncoding, TokenizersBackend

from .packing import PackedBatch
from .visibility import PrivateByDefaultMixin
from .words import WordCache

NFD_PROBE_TEXT = unicodedata.normalize("NFD", "é が 한")
CHARACTERS_PER_TOKEN = 32  # texts are truncated to max_length times this, which bounds the tokenization cost


def decode_vocabulary(backend: Any) -> list[str]:
    """Return the text of every token id, with a leading space if the token starts a word."""
    tokens = (backend.id_to_token(index) or "" for index in range(backend.get_vocab_size()))
    if type(backend.model).__name__ in ("WordLevel", "WordPiece"):
        return [token[2:] if token.startswith("##") else " " + token for token in tokens]
    if backend.pre_tokenizer is not None and b'"ByteLevel"' in backend.pre_tokenizer.__getstate__():
        # A byte-level token with an incomplete UTF-8 sequence decodes to the replacement character.
        return [decoders.ByteLevel().decode([token]) for token in tokens]
    return [token.replace("▁", " ") for token in tokens]


def get_boundary_tokens(backend: Any) -> tuple[list[int], list[int]]:
    """Return the ids that `backend` adds before and after every text."""
    probe = backend.encode("a")
    text_indices = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None]
    return probe.ids[: text_indices[0]], probe.ids[text_indices[-1] + 1 :]


def set_boundary_tokens(backend: Any, prefix_ids: list[int], suffix_ids: list[int]) -> None:
    """Configure `backend` to add `prefix_ids` before and `suffix_ids` after every text."""
    special_tokens = [(f"id{index}", index) for index in dict.fromkeys(prefix_ids + suffix_ids)]
    template = [*(f"id{index}" for index in prefix_ids), "$A", *(f"id{index}" for index in suffix_ids)]
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=special_tokens)


def replace_lone_surrogates(text: Any) -> Any:
    """Replace lone surrogates with "?" in a text or a list of texts.

    They result from a truncated emoji, for example, and cannot be encoded as UTF-8.
    """
    if isinstance(text, list | tuple):
        return type(text)(map(replace_lone_surrogates, text))
    return text.encode(errors="replace").decode() if isinstance(text, str) and not text.isascii() else text


def compose_characters(backend: Any) -> None:
    """Add NFC normalization to `backend` if needed, so that decomposed text, as macOS writes it, gets the same ids."""
    normalizer = backend.normalizer
    if normalizer is None:
        backend.normalizer = normalizers.NFC()
    elif normalizer.normalize_str(NFD_PROBE_TEXT) != normalizer.normalize_str(
        unicodedata.normalize("NFC", NFD_PROBE_TEXT)
    ):
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), normalizer])


class DannTokenizer(PrivateByDefaultMixin, TokenizersBackend):
    """A fast tokenizer that also accepts the `language` argument, which the stock pipeline forwards.

    Args:
        languages: The model's languages with language-specific parameters, or empty if it has none.
        by_word: Whether the backend tokenizes words independently, as `WordCache` requires.
        **kwargs: Passed to `TokenizersBackend`.
    """

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init__(self, languages: Sequence[str] = (), by_word: bool = False, **kwargs: Any) -> None:
        super().__init__(languages=list(languages), by_word=by_word, **kwargs)
        self.languages, self.by_word = list(languages), by_word
        compose_characters(self.backend_tokenizer)
        self.words = WordCache(self.backend_tokenizer) if by_word else None

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """Load a tokenizer without parsing its file a second time for the added tokens, which the backend has.

        Args:
            *args: Passed to `TokenizersBackend.from_pretrained`.
            **kwargs: Passed to `TokenizersBackend.from_pretrained`.

        Returns:
            The tokenizer.
        """
        return super().from_pretrained(*args, **{"added_tokens_decoder": {}, **kwargs})

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Use `tokenizer.json` unchanged. The base class would rebuild a subclass from its vocabulary alone."""
        return kwargs

    def get_language_id(self, language: str | None) -> int:
        """Return the index of a language in `languages`.

        Args:
            language: A language code. It may be `None` if the model has at most one language.

        Returns:
            The index, or 0 if `languages` is empty.

        Raises:
            ValueError: `language` is not in `languages`, or is `None` and the model has several.
        """
        if not self.languages or (language is None and len(self.languages) == 1):
            return 0
        if language not in self.languages:
            description = "no language" if language is None else f"the language {language!r}"
            raise ValueError(f"A text has {description}, and this model needs one of: {', '.join(self.languages)}.")
        return self.languages.index(language)

    def __call__(self, text: Any = None, *args: Any, language: Any = None, **kwargs: Any) -> BatchEncoding:
        """Tokenize texts, with truncation enabled by default.

        Args:
            text: A text or a list of texts.
            *args: Passed to `TokenizersBackend.__call__`.
            language: One language code for all texts, or one per text.
            **kwargs: Passed to `TokenizersBackend.__call__`.

        Returns:
            The encoding. If `languages` is not empty, it includes `language_ids`, with one index per text.

        Raises:
            ValueError: A language is not in `languages`, or is `None` and the model has several.
        """
        is_single_text = isinstance(text, str)
        if is_single_text and len(text) > (max_characters := self.model_max_length * CHARACTERS_PER_TOKEN):
            text = text[:max_characters]
        text = replace_lone_surrogates(text)
        # Fast path for the arguments that the stock pipeline passes.
        if is_single_text and self.words and not args and kwargs == {"return_tensors": "pt"}:
            ids = self.words.tokenize_one(text)[None, : self.model_max_length]
            encoding = BatchEncoding(
                {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(np.ones_like(ids))}
            )
        else:
            encoding = super().__call__(text, *args, **{"truncation": True, **kwargs})
        if self.languages:
            row_count = 1 if is_single_text else len(encoding["input_ids"])
            codes = [language] * row_count if language is None or isinstance(language, str) else language
            language_ids = [self.get_language_id(code) for code in codes]
            tensor_type = kwargs.get("return_tensors")
            converted = BatchEncoding({"language_ids": language_ids}, tensor_type=tensor_type)["language_ids"]
            encoding["language_ids"] = converted[0] if is_single_text and isinstance(converted, list) else converted
        return encoding

    def prepare_backend(self) -> Any:
        """Return the backend with truncation to `model_max_length`, and with padding from earlier calls disabled."""
        backend = self.backend_tokenizer
        if backend.padding:
            backend.no_padding()
        if (backend.truncation or {}).get("max_length") != self.model_max_length:
            backend.enable_truncation(self.model_max_length)
        return backend

    def pack(self, texts: pa.Array, language_ids: torch.Tensor | None = None) -> PackedBatch:
        """Tokenize texts into a packed batch.

        Args:
            texts: An Arrow string array.
            language_ids: The language index of each text, `(len(texts),)`. The default is 0.

        Returns:
            A batch with the ids that `__call__` returns, concatenated to shape `(token_count,)`.
        """
        max_characters = self.model_max_length * CHARACTERS_PER_TOKEN
        if texts.nbytes > max_characters and pc.max(pc.binary_length(texts)).as_py() > max_characters:
            texts = pc.utf8_slice_codeunits(texts, 0, max_characters)
        languages = torch.zeros(len(texts), dtype=torch.long) if language_ids is None else language_ids
        if self.words is None or not len(texts):
            id_lists = [encoding.ids for encoding in self.prepare_backend().encode_batch_fast(texts.to_pylist())]
            lengths = torch.tensor(list(map(len, id_lists)), dtype=torch.long)
            return PackedBatch(torch.tensor(list(chain.from_iterable(id_lists)), dtype=torch.long), lengths, languages)
        ids, counts = self.words.tokenize(texts)
        return PackedBatch(torch.from_numpy(ids), torch.from_numpy(counts), languages).truncate(self.model_max_length)
