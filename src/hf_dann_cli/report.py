"""The `report` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from hf_dann_cli import options
from hf_dann_cli.model_loading import load_classifier
from hf_dann_cli.options import select_table_options


def report(
    context: Context,
    model: options.Model,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Texts to report on, with or without labels.")],
    output: Annotated[str, Option(help="The page to write.")] = "report.html",
    title: Annotated[str | None, Option(help="The page's heading. [default: the model's name]")] = None,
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
    """Write one HTML page with the verdict, scores, charts and coloured examples."""
    from hf_dann.analysis import write_report

    classifier = load_classifier(model, revision)
    title = title or f"Report on {Path(model).resolve().name if Path(model).is_dir() else model}"
    path = write_report(
        classifier, options.to_paths(files), output, language=language, title=title, **select_table_options(context)
    )
    print(f"Wrote {path}", file=sys.stderr)
