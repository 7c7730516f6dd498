"""Model card generation from a model's configuration and run record."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_dann.hub.markup import escape_markdown, format_string_literal, format_table
from hf_dann.hub.metadata import METRICS, Scores, build_card_header, collect_held_out_scores, list_base_models
from hf_dann.metrics import get_accuracy_interval
from hf_dann.models.configuration import TextConfig
from hf_dann.runs.privacy import anonymize_run
from hf_dann.runs.record import RunRecord
from hf_dann.runs.summary_formatting import (
    collect_verdict_facts,
    collect_verdict_warnings,
    format_interval,
    format_verdict_headline,
    has_evidence,
)
from hf_dann.runs.trained_model import TrainedModel

MAX_LISTED_NAMES = 40  # limit on each list of labels or of data groups
EXTRACTORS = {
    "avg": "averaged token vectors",
    "tfidf": "tf-idf weighted token vectors",
    "cnn": "a convolutional network",
    "han": "a hierarchical attention network",
    "encoder": "a pretrained encoder",
}
GENERAL_LIMITATIONS = [
    "It learned from one body of text, with that text's biases. Measure it on labelled rows of your own first.",
    "It knows only its labels, and a text that fits none can still get a high score.",
    "The model holds no training text, but can show which words and short phrases occurred in it.",
]
MODEL_SETTINGS = ("extractor", "critic", "projection", "architecture", "layer", "share", "hidden_size", "dropout")


def format_names(names: Sequence[str]) -> str:
    """Format `names` as escaped Markdown, truncated to `MAX_LISTED_NAMES` entries."""
    return ", ".join(map(escape_markdown, names[:MAX_LISTED_NAMES])) + (
        f", and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    )


def build_introduction(config: TextConfig, run: RunRecord | None) -> list[str]:
    """Build the Markdown blocks that describe the architecture, labels and base models."""
    if config.model_type == "dann":
        architecture = f"a domain-adversarial network (DANN) on {EXTRACTORS[config.extractor]}"
    else:
        architecture = "a multilingual hierarchical attention network (MHAN)"
        architecture += " beside a frozen pretrained encoder" if config.encoder_config else ""
    ngram_clause = ", with an n-gram branch" if config.token_ngrams else ""
    output_description = "any number of its labels" if config.multi_label else "one label"
    lines = [f"- Labels: {format_names(config.label_names)}"]
    label_sets = getattr(config, "label_sets", [])
    if any(len(label_ids) < len(config.label_names) for label_ids in label_sets):
        for language, label_ids in zip(config.languages, label_sets, strict=True):
            names = [config.label_names[label_id] for label_id in label_ids]
            lines.append(f"- Labels in {escape_markdown(language)}: {format_names(names)}")
    if base_models := list_base_models(run):
        lines.append(f"- Built on: {format_names(base_models)}")
    summary = f"A text classifier made with `hf_dann`: {architecture}{ngram_clause}."
    return [f"{summary} It gives each text {output_description}.", "\n".join(lines)]


def build_usage_section(config: TextConfig, repo_id: str | None) -> list[str]:
    """Build the section with the inference snippets."""
    model_literal = format_string_literal(repo_id or ".")
    language_argument = f", language={format_string_literal(config.languages[0])}" if config.languages else ""
    top_k_argument = ", top_k=None" if config.multi_label else ""
    return [
        "## Use",
        "With `hf_dann` installed:" if repo_id else "In the model's directory, with `hf_dann` installed:",
        "```python\n"
        "import hf_dann\n\n"
        f"classifier = hf_dann.Classifier.from_pretrained({model_literal})\n"
        f'print(classifier.predict(["A text to classify."]{language_argument}))\n'
        "```",
        "Or with only `transformers`, `torch` and `pyarrow`. This runs the code that comes with the model:",
        "```python\n"
        "from transformers import pipeline\n\n"
        f'classify = pipeline("text-classification", {model_literal}, trust_remote_code=True)\n'
        f'print(classify(["A text to classify."]{language_argument}{top_k_argument}))\n'
        "```",
    ]


def build_scores_section(run: RunRecord | None, tests: Scores) -> list[str]:
    """Build the section with the test and held-out scores, or no blocks if none is informative."""
    test_scores = []
    for name, scores in tests.items():
        test_scores.append((name, scores))
        for scores_by_group in (scores.get("by_domain", {}), scores.get("by_language", {})):
            test_scores += [
                (f"{name}: {group}", group_scores)
                for group, group_scores in scores_by_group.items()
                if len(scores_by_group) > 1
            ]
    held_out_scores = collect_held_out_scores(run)
    table_rows = []
    for name, scores in [*test_scores, *held_out_scores.items()]:
        if has_evidence(scores):
            accuracy, *other_metrics = (f"{scores[key]:.1%}" for key in (*METRICS, "majority"))
            table_rows.append(
                [name, f"{scores['rows']:,}", accuracy, format_interval(get_accuracy_interval(scores)), *other_metrics]
            )
    notes = [
        f"Of the rows of {escape_markdown(name)}, {scores['overlap']:,} also stand in the training data."
        for name, scores in tests.items()
        if scores.get("overlap")
    ]
    if held_out_scores:
        notes.append("Validation rows come from the training tables and steer calibration, so their scores run high.")
    headings = ["Scored on", "Rows", "Accuracy", "95% interval", "Macro-F1", "Micro-F1", "Majority baseline"]
    return ["## Scores", format_table(headings, table_rows), *notes] if table_rows else []


def build_data_section(run: RunRecord) -> list[str]:
    """Build the section with the training row counts per language and domain."""
    rows = []
    for side, groups in run.data.items():
        for group in groups[:MAX_LISTED_NAMES]:
            rows.append([side, group.language or "-", group.domain or "-", f"{group.rows:,}", f"{group.labelled:,}"])
    blocks = ["## Training data", format_table(["Side", "Language", "Domain", "Rows", "Labelled"], rows)]
    if omitted_count := sum(map(len, run.data.values())) - len(rows):
        blocks.append(f"`run.json` lists {omitted_count:,} more groups.")
    return blocks


def build_recipe_section(config: TextConfig, run: RunRecord) -> list[str]:
    """Build the section with the model and training hyperparameters."""
    model_settings = {name: getattr(config, name, None) for name in MODEL_SETTINGS}
    rows = []
    for name, value in {"recipe": run.choices.recipe, **model_settings, **run.settings}.items():
        if value is not None:
            rows.append([name, f"{value:g}" if isinstance(value, float) else value])
    return ["## Recipe", format_table(["Setting", "Value"], rows)]


def build_training_sections(config: TextConfig, run: RunRecord) -> list[str]:
    """Build the verdict, data and recipe sections, which require a finished run."""
    return [
        "## Verdict",
        escape_markdown(format_verdict_headline(run)),
        format_table(["Check", "Finding"], collect_verdict_facts(run)),
        *map(escape_markdown, collect_verdict_warnings(run)),
        *build_data_section(run),
        *build_recipe_section(config, run),
    ]


def build_limitations_section(config: TextConfig) -> list[str]:
    """Build the section that lists the model's limitations."""
    lines = [
        *GENERAL_LIMITATIONS,
        f"It reads the first {config.max_length:,} tokens of a text.",
    ]
    if len(config.languages) > 1:
        lines.append(f"It must be told each text's language, one of: {format_names(config.languages)}.")
    if config.multi_label:
        lines.append("The pipeline scores every label. `Classifier` also applies the `thresholds` in `config.json`.")
    return ["## Limits", "\n".join(f"- {line}" for line in lines)]


def describe_weights_license(license: str | None) -> str:
    """Return the license statement for the weights."""
    license_clause = f"are under the licence {escape_markdown(license)}" if license else "have no stated licence"
    return (
        f"The weights {license_clause}. The terms of the training data, and of the vectors or model that they are "
        "built on, may also apply."
    )


def build_license_section(license: str | None) -> list[str]:
    """Build the section with the licenses of the weights and the code."""
    code_license = "The Python files that come with them are those of `hf_dann`, under Apache-2.0."
    return ["## Licence", f"{describe_weights_license(license)} {code_license}"]


def build_model_card(
    config: TextConfig,
    run: dict[str, Any] | None,
    *,
    repo_id: str | None = None,
    name: str | None = None,
    description: str | None = None,
    tests: Scores | None = None,
    license: str | None = None,
    tags: Sequence[str] = (),
) -> str:
    """Build a model card.

    Args:
        config: The model's configuration.
        run: The content of `run.json`. With `None`, as for a checkpoint, the card omits the training sections.
        repo_id: The Hub id that the snippets load. With `None`, they load the working directory.
        name: The title. The default is the repository name, or else the model type.
        description: Custom Markdown, inserted after the title.
        tests: Results of `Classifier.evaluate`, keyed by test set name.
        license: The Hub identifier of the weights' license, such as `cc-by-4.0`. The default is `unknown`, because
            only the owner of the weights can choose one.
        tags: Additional Hub tags.

    Returns:
        The content of `README.md`, including its YAML header.
    """
    name = name or (repo_id or f"{config.model_type.upper()} text classifier").split("/")[-1]
    public_run, tests = anonymize_run(run, config.languages), tests or {}
    record = RunRecord.from_json(public_run) if public_run else None
    blocks = [
        build_card_header(config, record, name, tests, license, [tags] if isinstance(tags, str) else tags),
        f"# {escape_markdown(name)}",
        description,
        *build_introduction(config, record),
        None if record else "No finished run is on record: this is a checkpoint, or was not trained by `hf_dann`.",
        *build_usage_section(config, repo_id),
        *build_scores_section(record, tests),
        *(build_training_sections(config, record) if record else []),
        *build_limitations_section(config),
        *build_license_section(license),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def write_card(classifier: TrainedModel, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a classifier's model card to a file.

    Args:
        classifier: The classifier to describe.
        path: The output file. Missing parent directories are created.
        **options: Keyword arguments of `build_model_card`, such as `tests` and `license`.

    Raises:
        OSError: If `path` cannot be written.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(build_model_card(classifier.model.config, classifier.run, **options), encoding="utf-8")
