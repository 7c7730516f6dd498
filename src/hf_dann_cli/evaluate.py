"""The `evaluate` command."""

import json
import sys
from typing import Annotated, Any

from typer import Context, Option

from hf_dann_cli import options
from hf_dann_cli.model_loading import load_classifier
from hf_dann_cli.options import select_table_options


def print_scores(result: dict[str, Any]) -> None:
    """Print the result of `Classifier.evaluate` in human-readable form."""
    from hf_dann.runs.summary_formatting import format_interval, format_label_scores, format_scores, has_evidence

    if not has_evidence(result):
        print(f"All: {format_scores(result)}. The accuracy's 95% interval is {format_interval(result['interval'])}.")
        return
    print(f"All: {format_scores(result)}")
    for role in ("domain", "language"):
        for name, group_scores in result[f"by_{role}"].items() if len(result[f"by_{role}"]) > 1 else []:
            print(f"{role.capitalize()} {name}: {format_scores(group_scores)}")
    table = [([(title, "95% interval") for title in ("Precision", "Recall", "F1")], "Rows", "Label")]
    for name, scores in result["by_label"].items():
        table.append((format_label_scores(scores, result["label_intervals"][name]), f"{scores['rows']:,}", name))
    print()
    for cells, row_count, name in table:
        print(*(f"{value:>9} {interval:>15}" for value, interval in cells), f"{row_count:>9}  {name}")


def evaluate(
    context: Context,
    model: options.Model,
    file: options.Table,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    precision: Annotated[
        float | None,
        Option(help="Find the --min-score at which this fraction of the predictions is correct, such as 0.95."),
    ] = None,
    language: options.Language = None,
    revision: options.Revision = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    domain_column: options.DomainColumn = None,
    language_column: options.LanguageColumn = None,
    multi_label: options.MultiLabel = None,
    label_separator: options.LabelSeparator = None,
    empty_labels: options.EmptyLabels = None,
    literal_labels: options.LiteralLabels = None,
    encoding: options.Encoding = None,
    format: options.Format = None,
) -> None:
    """Evaluate a model on labelled rows, and compare it with the majority baseline."""
    from hf_dann.inference.evaluation import format_threshold, format_unknown_labels

    classifier = load_classifier(model, revision)
    result = classifier.evaluate(file, language=language, precision=precision, **select_table_options(context))
    if result["overlap"]:
        print(
            f"{result['overlap']:,} of these {result['rows']:,} rows also stand in the training data.", file=sys.stderr
        )
    if result["unknown_labels"]:
        print(format_unknown_labels(result["unknown_labels"], classifier.labels), file=sys.stderr)
    if as_json:
        print(json.dumps(result))
    else:
        print_scores(result)
    if precision is not None:
        print(format_threshold(result, precision), file=sys.stderr if as_json else sys.stdout)
