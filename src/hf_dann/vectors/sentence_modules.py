"""Parsing of a sentence-transformers repository's modules into preprocessing and pooling settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from hf_dann.downloads import ModelSource
from hf_dann.errors import InputError
from hf_dann.models.pooling import ACTIVATIONS, POOLINGS, PoolingSettings

Json = dict[str, Any]

# The keys of a pooling module before sentence-transformers had one `pooling_mode`, in concatenation order.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
PROMPT_NAMES = ("classification", "Classification", "query")  # tried in order if there is no default prompt
# sentence-transformers reads the first of these that is not empty.
TRANSFORMER_CONFIG_FILES = tuple(
    f"sentence_{architecture}_config.json"
    for architecture in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
MODEL_CONFIG_FILE = "config_sentence_transformers.json"

# For each configuration: the keys that are implemented or cannot change the embedding, and those with one valid value.
MODEL_KEYS = {"__version__", "requirements", "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"}
MODEL_VALUES = {"model_type": "SentenceTransformer"}
TRANSFORMER_KEYS = {"max_seq_length", "do_lower_case", "unpad_inputs", "trust_remote_code"}
TRANSFORMER_VALUES = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
    "backend": "torch",
}
TOKENIZER_CALL_KEYS = {"max_length", "padding", "pad_to_multiple_of", "truncation"}
TOKENIZER_CALL_VALUES = {"add_special_tokens": True, "padding_side": "right"}
POOLING_KEYS = {"embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt", *POOLING_FLAGS}
DENSE_KEYS = {"in_features", "out_features", "bias", "activation_function", "use_residual"}
EMBEDDING_VALUES = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


class UnsupportedSettingError(ValueError):
    """A module or setting whose effect on the embedding is not implemented."""


class Module(NamedTuple):
    """An entry of `modules.json`."""

    package: str
    class_name: str
    subfolder: str


def list_modules(source: ModelSource) -> list[Module]:
    """Return the entries of `modules.json`. A plain Hugging Face repository has none."""
    modules = []
    for entry in source.read_json("modules.json"):
        parts = entry["type"].split(".")
        modules.append(Module(parts[0], parts[-1], entry["path"].removeprefix(".").strip("/")))
    return modules


def get_first_subfolder(source: ModelSource) -> str:
    """Return the subfolder that contains the tokenizer, and the embedding table or encoder."""
    return next((module.subfolder for module in list_modules(source)), "")


def check_settings(
    settings: Json, context: str, known_keys: Collection[str], required_values: Mapping[str, object]
) -> None:
    """Reject each non-empty setting that is not in `known_keys` and does not have its value in `required_values`."""
    for key, value in settings.items():
        if key not in known_keys and value not in (None, {}, [], required_values.get(key)):
            raise UnsupportedSettingError(f"{key}={value!r} in {context}")


def load_module_weights(source: ModelSource, subfolder: str) -> dict[str, Tensor]:
    """Load the state dictionary in a module's subfolder."""
    if path := source.find_file("model.safetensors", subfolder):
        return load_file(path)
    if path := source.find_file("pytorch_model.bin", subfolder):
        return torch.load(path, "cpu", weights_only=True)
    raise FileNotFoundError(f"{subfolder} has neither model.safetensors nor pytorch_model.bin.")


@dataclass
class EncoderSettings:
    """An encoder's preprocessing and pooling settings. The defaults apply to a repository that specifies none.

    Attributes:
        pooling: The pooling modes and the layers that follow.
        pooling_weights: The state dictionary of `Pooling`.
        prompt: The prefix of every text.
        pools_prompt: Whether pooling includes the prompt's hidden states.
        lower_case: Whether texts are lowercased.
        max_length: The repository's maximum sequence length in tokens, if it specifies one.
    """

    pooling: PoolingSettings = field(default_factory=PoolingSettings)
    pooling_weights: dict[str, Tensor] = field(default_factory=dict)
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    max_length: int | None = None

    def add_transformer(self, settings: Json) -> None:
        """Apply the settings of a Transformer module. A later source of `max_length` overrides an earlier one."""
        self.max_length, self.lower_case = settings.get("max_seq_length"), settings.get("do_lower_case", False)
        for key in ("model_args", "model_kwargs", "config_args", "config_kwargs"):
            check_settings(settings.pop(key, None) or {}, key, {"trust_remote_code"}, {})
        for key in ("tokenizer_args", "processor_kwargs"):
            arguments = settings.pop(key, None) or {}
            check_settings(arguments, key, {"trust_remote_code", "model_max_length"}, {})
            self.max_length = arguments.get("model_max_length") or self.max_length
        processing = settings.pop("processing_kwargs", None) or {}
        check_settings(processing, "processing_kwargs", {"text", "common", "audio", "image", "video"}, {})
        arguments = (processing.get("text") or {}) | (processing.get("common") or {})
        check_settings(arguments, "processing_kwargs", TOKENIZER_CALL_KEYS, TOKENIZER_CALL_VALUES)
        if arguments.get("truncation") in (False, "do_not_truncate"):
            raise UnsupportedSettingError(f"truncation={arguments['truncation']!r} in processing_kwargs")
        self.max_length = arguments.get("max_length") or self.max_length
        check_settings(settings, "its Transformer module", TRANSFORMER_KEYS, TRANSFORMER_VALUES)

    def add_pooling(self, settings: Json) -> None:
        """Apply the settings of a Pooling module."""
        check_settings(settings, "its Pooling module", POOLING_KEYS, {})
        modes = settings.get("pooling_mode") or [mode for flag, mode in POOLING_FLAGS.items() if settings.get(flag)]
        self.pooling.modes = [modes] if isinstance(modes, str) else modes or ["mean"]
        self.pools_prompt = settings.get("include_prompt", True)
        if not {*self.pooling.modes} <= POOLINGS.keys():
            raise UnsupportedSettingError(f"pooling_mode={modes!r}")

    def add_dense(self, settings: Json, weights: dict[str, Tensor]) -> None:
        """Apply the settings and the weights of a Dense module."""
        check_settings(settings, "a Dense module", DENSE_KEYS, EMBEDDING_VALUES)
        function = settings.get("activation_function", "torch.nn.Tanh")
        activation = function.rpartition(".")[2]
        if not function.startswith("torch.") or activation not in ACTIVATIONS:
            raise UnsupportedSettingError(f"activation_function={function!r}")
        index = len(self.pooling.dense)
        prefixes = {"linear": f"dense.{2 * index}", "residual": f"residuals.{index}"}  # odd indices are activations
        for key, tensor in weights.items():
            prefix, _, parameter = key.partition(".")
            self.pooling_weights[f"{prefixes[prefix]}.{parameter}"] = tensor
        layer = {"out_features": settings["out_features"], "bias": settings.get("bias", True), "activation": activation}
        self.pooling.dense.append(layer)
        if settings.get("use_residual"):
            self.pooling.residual_layers.append(index)

    def add_normalize(self, settings: Json) -> None:
        """Apply the settings of a Normalize module."""
        check_settings(settings, "its Normalize module", (), EMBEDDING_VALUES)
        self.pooling.normalize = True

    def add_model(self, settings: Json) -> None:
        """Apply the model-level settings: the prompt and `truncate_dim`."""
        check_settings(settings, MODEL_CONFIG_FILE, MODEL_KEYS, MODEL_VALUES)
        prompts = settings.get("prompts") or {}
        prompt_name = settings.get("default_prompt_name") or next(
            (key for key in PROMPT_NAMES if prompts.get(key)), None
        )
        self.prompt = prompts.get(prompt_name, "")
        dimension = self.pooling.truncate_dim = settings.get("truncate_dim")
        if dimension is not None and not (isinstance(dimension, int) and dimension > 0):
            raise UnsupportedSettingError(f"truncate_dim={dimension!r}")


def read_modules(source: ModelSource) -> EncoderSettings:
    """Read the sentence-transformers configuration of an encoder.

    Args:
        source: The encoder's directory or repository.

    Returns:
        Its settings, or the defaults if it has no `modules.json`.

    Raises:
        InputError: If it has a module or setting that is not implemented and could change the embedding.
    """
    encoder_settings = EncoderSettings()
    modules = [module for module in list_modules(source) if module.class_name != "Dropout"]
    try:
        for index, (package, class_name, subfolder) in enumerate(modules):
            if class_name == "StaticEmbedding":
                raise InputError(f"{source.name} is a static embedding model, not an encoder. Give it as --vectors.")
            if package != "sentence_transformers":
                raise UnsupportedSettingError(f"a {class_name} module from the custom code {package!r}")
            if class_name == "Transformer" and index == 0:
                configs = (source.read_json(filename, subfolder) for filename in TRANSFORMER_CONFIG_FILES)
                encoder_settings.add_transformer(next(filter(None, configs), {}))
            elif class_name == "Pooling" and index == 1:
                encoder_settings.add_pooling(source.read_json("config.json", subfolder))
            elif class_name == "Dense":
                encoder_settings.add_dense(
                    source.read_json("config.json", subfolder), load_module_weights(source, subfolder)
                )
            elif class_name == "Normalize" and index == len(modules) - 1:
                encoder_settings.add_normalize(source.read_json("config.json", subfolder) if subfolder else {})
            else:
                raise UnsupportedSettingError(f"a {class_name} module at index {index}")
        if modules:
            encoder_settings.add_model(source.read_json(MODEL_CONFIG_FILE))
    except UnsupportedSettingError as error:
        raise InputError(f"The encoder {source.name} has {error}, which hf_dann does not support.") from error
    return encoder_settings
