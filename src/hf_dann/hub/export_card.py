"""The model card of an ONNX export."""

from huggingface_hub import ModelCardData

from hf_dann.hub.card import EXTRACTORS, GENERAL_LIMITATIONS, describe_weights_license, format_names
from hf_dann.hub.markup import escape_markdown, format_string_literal
from hf_dann.hub.metadata import to_iso_codes
from hf_dann.runs.exports import ExportConfig


def build_usage_snippet(config: ExportConfig) -> str:
    """Build the Python snippet that runs an export from its directory."""
    lines = [
        "import json, numpy as np, onnxruntime, tokenizers",
        "",
        'config = json.load(open("config.json"))',
        'tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")',
        'session = onnxruntime.InferenceSession("model.onnx")',
        'texts = ["A text to classify."]',
        'rows = tokenizer.encode_batch_fast([text[: config["max_characters"]] for text in texts])',
        'inputs = {"input_ids": np.array([row.ids for row in rows], np.int64)}',
        'inputs["attention_mask"] = np.array([row.attention_mask for row in rows], np.int64)',
    ]
    if config.languages:
        language = f'config["languages"].index({format_string_literal(config.languages[0])})'
        lines.append(f'inputs["language_ids"] = np.full(len(texts), {language}, np.int64)')
    lines.append('(probabilities,) = session.run(["probabilities"], inputs)')
    if config.threshold is None:
        lines.append('print([config["labels"][best] for best in probabilities.argmax(1)])')
    else:
        lines.append('print([np.array(config["labels"])[row > config["threshold"]].tolist() for row in probabilities])')
    return "\n".join(lines)


def build_export_card(config: ExportConfig, repo_id: str | None = None, license: str | None = None) -> str:
    """Build an export's `README.md`. `license` is the Hub identifier of the weights' license."""
    header = ModelCardData(
        library_name="onnx",
        pipeline_tag="text-classification",
        license=license or "unknown",
        language=to_iso_codes(config.languages) or None,
        base_model=config.base_models or None,
        tags=["hf-dann", "onnx"],
    )
    output_description = "one label" if config.threshold is None else "any number of its labels"
    location = (
        f"in a copy of this repository (`hf download {repo_id} --local-dir .`)" if repo_id else "in this directory"
    )
    limitations = [
        *GENERAL_LIMITATIONS,
        f"It reads the first {config.max_length:,} tokens of a text. A batch must be padded on the right.",
        f"An empty text, which has {config.special_tokens} token ids, has no label. Its probabilities mean nothing.",
    ]
    if config.unknown_token_ids:
        limitations.append(
            f"The same holds for a text whose other ids are all unknown tokens: {config.unknown_token_ids}."
        )
    if config.languages:
        limitations.append(f"It must be told each text's language, one of: {format_names(config.languages)}.")
    if config.agreement is not None:
        limitations.append(
            "Its vocabulary shows which words were in the texts that it was cut to, and suits only such texts."
        )
    blocks = [
        f"---\n{header.to_yaml()}\n---",
        f"# {escape_markdown((repo_id or 'ONNX text classifier').split('/')[-1])}",
        f"The ONNX export of a text classifier made with `hf_dann`, on {EXTRACTORS[config.extractor]}. "
        f"It gives each text {output_description}. {config.format_summary()}",
        f"Labels: {format_names(config.labels)}",
        "## Use",
        f"After `pip install onnxruntime tokenizers`, {location}:",
        f"```python\n{build_usage_snippet(config)}\n```",
        "## Limits",
        "\n".join(f"- {line}" for line in limitations),
        "## Licence",
        describe_weights_license(license),
    ]
    return "\n\n".join(blocks) + "\n"
