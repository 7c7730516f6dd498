"""Anonymization of a run record for publication.

A column named `domain` or `language` is detected automatically and may hold sensitive values, such as customers'
host names. Its values are published only if the user named the column explicitly, or if they are language codes.
"""

import re
from collections.abc import Collection
from typing import Any

LANGUAGE_CODE_PATTERN = re.compile(r"[a-z]{2,3}([-_][A-Za-z]{2,4})?")
# Matches names such as eval_en_kitchen_accuracy.
GROUP_METRIC_PATTERN = re.compile(r"[a-z]+_.+_(accuracy|macro_f1|micro_f1)", re.DOTALL)


def anonymize_history(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the trainer's log `history` without the metrics whose names contain a domain or a language."""
    anonymized_history = []
    for entry in history:
        anonymized_history.append(
            {name: value for name, value in entry.items() if not GROUP_METRIC_PATTERN.fullmatch(name)}
        )
    return anonymized_history


def anonymize_run(run: dict[str, Any] | None, model_languages: Collection[str]) -> dict[str, Any] | None:
    """Return `run` with numbered pseudonyms for the domain and language names of automatically detected columns.

    Args:
        run: The content of `run.json`, or `None`.
        model_languages: The languages that the model requires as input, which are therefore preserved.
    """
    if run is None:
        return None
    pseudonym_ids: dict[str, dict[str, int]] = {"domain": {}, "language": {}}

    def anonymize_name(column: str, name: str | None) -> str | None:
        if name is None or column in run.get("named_columns", []):
            return name
        if column == "language" and (name in model_languages or LANGUAGE_CODE_PATTERN.fullmatch(name)):
            return name
        return f"{column} {pseudonym_ids[column].setdefault(name, len(pseudonym_ids[column]) + 1)}"

    def anonymize_group(group: dict[str, Any]) -> dict[str, Any]:
        return group | {
            "domain": anonymize_name("domain", group["domain"]),
            "language": anonymize_name("language", group["language"]),
        }

    data = {side: list(map(anonymize_group, groups)) for side, groups in run.get("data", {}).items()}
    coverage = {anonymize_name("language", code): fraction for code, fraction in run.get("coverage", {}).items()}
    anonymized_fields = {"data": data, "coverage": coverage, "history": anonymize_history(run.get("history", []))}
    return {key: anonymized_fields.get(key, value) for key, value in run.items()}
