"""The YAML header of a model card. The Hub rejects a push with an invalid header."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from hf_dann.hub.markup import to_single_line
from hf_dann.metrics import get_accuracy_interval
from hf_dann.models.configuration import TextConfig
from hf_dann.runs.record import RunRecord
from hf_dann.runs.summary_formatting import UNADAPTED_HEADING, collect_scores, has_evidence

METRICS = {"accuracy": ("accuracy", "Accuracy"), "macro_f1": ("f1", "Macro-F1"), "micro_f1": ("f1", "Micro-F1")}
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)

Scores = Mapping[str, Mapping[str, Any]]  # keyed by dataset name


def collect_held_out_scores(run: RunRecord | None) -> Scores:
    """Return the run's informative held-out scores, keyed by their heading in the verdict."""
    by_heading = collect_scores(run.verdict) if run else {}
    return {name: scores for name, scores in by_heading.items() if name != UNADAPTED_HEADING and has_evidence(scores)}


def list_base_models(run: RunRecord | None) -> list[str]:
    """Return the Hub ids of the run's base models, without revisions."""
    if run is None or run.choices.base_models is None:
        return []
    repo_ids = (spec.partition("@")[0] for spec in run.choices.base_models)
    return [repo_id for repo_id in repo_ids if HUB_ID.fullmatch(repo_id)]


def to_iso_codes(languages: Iterable[str | None]) -> list[str]:
    """Convert `languages` to the ISO 639 codes that the Hub requires: `pt-BR` becomes `pt`; `English` is dropped."""
    codes = (re.split("[-_]", language or "")[0].lower() for language in languages)
    return list(dict.fromkeys(code for code in codes if re.fullmatch("[a-z]{2,3}", code)))


def build_dataset_ids(names: Iterable[str]) -> dict[str, str]:
    """Map each dataset name to a unique slug, because results with the same id would be merged."""
    ids: dict[str, str] = {}
    for index, name in enumerate(names, 1):
        slug = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-") or "rows"
        ids[name] = f"{slug}_{index}" if slug in ids.values() else slug
    return ids


def describe_interval(scores: Mapping[str, Any]) -> dict[str, float]:
    """Return the accuracy's 95% interval as the `args` of a `model-index` metric."""
    low, high = get_accuracy_interval(scores)
    return {"interval_low": round(low, 4), "interval_high": round(high, 4), "rows": scores["rows"]}


def build_eval_results(scores_by_dataset: Scores, split: str) -> list[EvalResult]:
    """Build the `model-index` entries for the informative scores."""
    dataset_ids = build_dataset_ids(scores_by_dataset)
    return [
        EvalResult(
            task_type="text-classification",
            dataset_type=dataset_ids[name],
            dataset_name=to_single_line(name),
            dataset_split=split,
            metric_type=metric_type,
            metric_name=metric_name,
            metric_value=round(float(scores[key]), 4),
            metric_args=describe_interval(scores) if key == "accuracy" else None,
        )
        for name, scores in scores_by_dataset.items()
        if has_evidence(scores)
        for key, (metric_type, metric_name) in METRICS.items()
    ]


def build_card_header(
    config: TextConfig, run: RunRecord | None, name: str, tests: Scores, license: str | None, tags: Sequence[str]
) -> str:
    """Build the card's YAML header, with the scores, languages, license and base models that the Hub displays."""
    languages: list[str | None] = [*config.languages]
    default_tags = ["hf-dann", config.model_type]
    if config.multi_label:
        default_tags.append("multi-label")
    if run is not None:
        languages += [group.language for groups in run.data.values() for group in groups]
        if run.verdict.outcome == "adapted":
            default_tags.append("domain-adaptation")
    card_data = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        license=license or "unknown",
        language=to_iso_codes(languages) or None,
        base_model=list_base_models(run) or None,
        tags=[*default_tags, *tags],
        model_name=to_single_line(name),
        eval_results=build_eval_results(tests, "test") + build_eval_results(collect_held_out_scores(run), "validation")
        or None,
    )
    if card_data.eval_results is None:
        card_data.model_name = None
    return f"---\n{card_data.to_yaml()}\n---"
