"""Loading of pretrained Hugging Face encoders, and initialization of an MHAN from one."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import torch
from tokenizers import normalizers
from transformers import AutoModel, AutoTokenizer, PreTrainedModel
from transformers.models.auto import modeling_auto

from hf_dann.downloads import ModelSource, translate_hub_read_errors
from hf_dann.errors import InputError
from hf_dann.models import MhanConfig, MhanForSequenceClassification
from hf_dann.models.embeddings import BLOCK_ROWS
from hf_dann.models.pooling import Pooling, PoolingSettings
from hf_dann.models.pretrained import extract_encoder
from hf_dann.models.tokenization import get_boundary_tokens, set_boundary_tokens
from hf_dann.vectors.sentence_modules import EncoderSettings, get_first_subfolder, list_modules, read_modules
from hf_dann.vectors.vocabulary import Vocabulary

FALLBACK_MAX_LENGTH = 256  # tokens, if the repository specifies no length
DEFAULT_MAX_LENGTH_LIMIT = 512  # some repositories specify tens of thousands of tokens, which would take hours


@dataclass
class PretrainedEncoder:
    """A pretrained encoder, its tokenizer (padding and truncation disabled) and its repository's `settings`."""

    name: str
    model: Any
    tokenizer: Any
    settings: EncoderSettings
    config: Any  # of the whole model, of which `model` may be only the encoder

    @property
    def config_dict(self) -> dict[str, Any]:
        """The configuration, without its source path or any reference to remote code."""
        return {key: value for key, value in self.config.to_dict().items() if key not in ("_name_or_path", "auto_map")}

    @property
    def max_length(self) -> int:
        """The position limit in tokens. A model with relative positions specifies none or -1, and is unlimited."""
        position_count = getattr(self.model.config, "max_position_embeddings", -1)
        # RoBERTa-style models start their position ids at padding_idx + 1.
        position_offset = 1 + getattr(getattr(self.model, "embeddings", None), "padding_idx", -1)
        return position_count - position_offset if position_count > 0 else sys.maxsize

    @property
    def default_max_length(self) -> int:
        """The sequence length in tokens that applies if the user sets none."""
        length = self.settings.max_length or min(FALLBACK_MAX_LENGTH, self.tokenizer.model_max_length)
        return min(length, self.max_length, DEFAULT_MAX_LENGTH_LIMIT)

    @property
    def pooling_settings(self) -> dict[str, Any]:
        """The value of the configuration field `encoder_pooling`."""
        return {} if self.settings.pooling == PoolingSettings() else self.settings.pooling.to_dict()

    @property
    def has_standard_embedding(self) -> bool:
        """Whether the input layer is exactly `nn.Embedding`, and so replaceable. A subclass may scale its output."""
        return type(self.model.get_input_embeddings()) is torch.nn.Embedding

    def copy_into(self, encoder: torch.nn.Module, pooling: Pooling, with_table: bool) -> None:
        """Copy the weights into `encoder` and `pooling`, including the input embeddings if `with_table`."""
        table, weights = self.model.get_input_embeddings().weight, self.model.state_dict(keep_vars=True)
        state_dict = {name: value for name, value in weights.items() if with_table or value is not table}
        encoder.load_state_dict(state_dict, strict=False)
        pooling.load_state_dict(self.settings.pooling_weights)

    def get_mhan_config_fields(self) -> dict[str, Any]:
        """Return the `MhanConfig` fields that describe this encoder."""
        if not self.has_standard_embedding:
            raise InputError(f"MHAN cannot use the encoder {self.name}, whose input layer is not a torch.nn.Embedding.")
        opening, closing = get_boundary_tokens(self.tokenizer.backend_tokenizer)
        return {
            "encoder_config": self.config_dict,
            "encoder_pooling": self.pooling_settings,
            "encoder_opening": opening,
            "encoder_closing": closing,
            "encoder_length": min(MhanConfig.encoder_length, self.default_max_length - len(opening) - len(closing)),
        }

    @torch.no_grad()
    def initialize_mhan(self, model: MhanForSequenceClassification, vocabulary: Vocabulary) -> None:
        """Copy the weights into `model`, with the mean and scales that restore the embeddings from `vocabulary`."""
        branch, table = model.pretrained, self.model.get_input_embeddings().weight
        assert branch is not None
        self.copy_into(branch.encoder, branch.pooling, with_table=False)
        model.round_encoder()
        table = table[: len(vocabulary.table)]
        branch.centre.copy_(table.mean(0))
        # The largest element of each int8 row is 127.
        branch.scale[: len(table)] = (
            torch.cat([(block - branch.centre).abs_().amax(1) for block in table.split(BLOCK_ROWS)]) / 127
        )


def resolve_pooling(settings: EncoderSettings, backend: Any) -> PoolingSettings:
    """Return the pooling settings, with `skipped_tokens` if they exclude the prompt. `backend` has no prompt yet."""
    if not settings.prompt or settings.pools_prompt:
        return settings.pooling
    opening, _ = get_boundary_tokens(backend)
    prompt = settings.prompt.lower() if settings.lower_case else settings.prompt
    # As in sentence-transformers, the count includes any trailing space of the prompt.
    prompt_length = len(backend.encode(prompt, add_special_tokens=False))
    return replace(settings.pooling, skipped_tokens=len(opening) + prompt_length)


def configure_backend(settings: EncoderSettings, backend: Any) -> None:
    """Add the lowercasing and prompt of `settings` to `backend`, so that both are saved with the tokenizer."""
    prepended_normalizers: list[Any] = [normalizers.Lowercase()] if settings.lower_case else []
    if settings.prompt:
        opening, closing = get_boundary_tokens(backend)
        prompt = settings.prompt.lower() if settings.lower_case else settings.prompt
        opening += backend.encode(prompt.removesuffix(" "), add_special_tokens=False).ids
        if prompt.endswith(" ") and backend.encode(" a").ids != backend.encode("a").ids:
            prepended_normalizers.append(
                normalizers.Prepend(" ")
            )  # the prompt's trailing space belongs to the next token
        set_boundary_tokens(backend, opening, closing)
    if prepended_normalizers:
        backend.normalizer = normalizers.Sequence([*prepended_normalizers, *filter(None, [backend.normalizer])])


def load_native_model(source: ModelSource, subfolder: str) -> PreTrainedModel:
    """Load a model with the classes of transformers, and reject one that needs `trust_remote_code`."""
    settings = source.read_json("config.json", subfolder)
    model_type, has_remote_code = settings.get("model_type"), "AutoModel" in settings.get("auto_map", {})
    remote_code_error = InputError(
        f"The encoder {source.name} comes with code of its own, which hf_dann does not run, and could not save with a "
        "model. Choose one of an architecture that transformers has."
    )
    # Remote code on a decoder type usually removes the causal mask, which the weights do not reveal.
    is_decoder = (
        model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
    if has_remote_code and (model_type not in modeling_auto.MODEL_MAPPING_NAMES or is_decoder):
        raise remote_code_error
    model, loading_info = AutoModel.from_pretrained(
        source.fetch_model(subfolder), dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # Remote code may reuse a native model_type for a different architecture.
    if has_remote_code and any(not key.startswith("pooler.") for key in loading_info["missing_keys"]):
        raise remote_code_error
    return model


def check_forward_pass(encoder: PretrainedEncoder) -> None:
    """Raise `InputError` unless the encoder maps token ids to one hidden state per token."""
    ids = torch.tensor([encoder.tokenizer.backend_tokenizer.encode("a short text").ids])
    try:
        with torch.no_grad():
            states = encoder.model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        if states.shape != (*ids.shape, encoder.model.config.hidden_size):
            raise ValueError("it does not return one hidden state per token")
    except Exception as error:  # the exception type depends on the architecture
        model_type = encoder.model.config.model_type
        raise InputError(
            f"{encoder.name} is a {model_type} model, which cannot be used as a text encoder: {error}"
        ) from error


def load_encoder(name: str, use_mean_pooling: bool = False) -> PretrainedEncoder:
    """Load the encoder `name` from a directory or the Hub. `use_mean_pooling` ignores the repository's modules."""
    with translate_hub_read_errors(name, "encoder"):
        source = ModelSource(name)
        settings, subfolder = (
            EncoderSettings() if use_mean_pooling else read_modules(source),
            get_first_subfolder(source),
        )
        model = load_native_model(source, subfolder)
        tokenizer = AutoTokenizer.from_pretrained(source.fetch_tokenizer(subfolder), trust_remote_code=False)
        has_modules = bool(list_modules(source))
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"The encoder {name} has no fast tokenizer (one backed by the `tokenizers` library).")
    if has_modules and not use_mean_pooling:  # newer repositories store the length only in the tokenizer
        settings = replace(settings, max_length=settings.max_length or tokenizer.model_max_length)
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    settings = replace(settings, pooling=resolve_pooling(settings, tokenizer.backend_tokenizer))
    configure_backend(settings, tokenizer.backend_tokenizer)
    encoder = PretrainedEncoder(name, extract_encoder(model), tokenizer, settings, model.config)
    check_forward_pass(encoder)
    return encoder
