"""The `sample` command."""

import sys
from typing import Annotated

from typer import Argument, Context, Option

from hf_dann_cli import options
from hf_dann_cli.options import select_specified_options, select_table_options


def sample(
    context: Context,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Texts to sample from. Labelled ones are skipped.")],
    output: Annotated[str, Option(help="A new .xlsx, .csv, .tsv, .jsonl, .json or .parquet file.")],
    rows: Annotated[int, Option(min=1, help="The number of texts to sample.")] = 100,
    model: Annotated[str | None, Option(help="A model whose labels a workbook offers as a list.")] = None,
    seed: options.Seed = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    domain_column: options.DomainColumn = None,
    language_column: options.LanguageColumn = None,
    label_separator: options.LabelSeparator = None,
    empty_labels: options.EmptyLabels = None,
    literal_labels: options.LiteralLabels = None,
    encoding: options.Encoding = None,
    format: options.Format = None,
) -> None:
    """Sample random texts for labelling, stratified by language and domain."""
    import hf_dann

    settings = select_specified_options({"rows": rows, "model": model, "seed": seed}) | select_table_options(context)
    sampled = hf_dann.sample(options.to_paths(files), output, **settings)
    print(
        f"Wrote {len(sampled):,} rows to {output}. Label them from the top, and add the file to --target.",
        file=sys.stderr,
    )
