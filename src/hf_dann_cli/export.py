"""The `export` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from hf_dann_cli import options
from hf_dann_cli.model_loading import load_classifier
from hf_dann_cli.options import select_table_options


def export(
    context: Context,
    model: options.Model,
    output: Annotated[str, Option("--output", help="The output directory.")],
    vocabulary: Annotated[
        list[str] | None,
        Option(metavar="FILE...", help="Keep only the tokens that such texts need, and quantize an encoder."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an export in the output directory.")] = False,
    language: options.Language = None,
    revision: options.Revision = None,
    text_column: options.TextColumn = None,
    language_column: options.LanguageColumn = None,
    encoding: options.Encoding = None,
    format: options.Format = None,
) -> None:
    """Write a model as an ONNX graph, which runs with onnxruntime and tokenizers alone."""
    from hf_dann.runs.exports import EXPORT_FILES

    exported = load_classifier(model, revision).export(
        output, options.to_paths(vocabulary), language=language, overwrite=overwrite, **select_table_options(context)
    )
    megabytes = sum(Path(output, name).expanduser().stat().st_size for name in EXPORT_FILES) / 1e6
    print(f"Exported to {output} ({megabytes:,.1f} MB). {exported.format_summary()}")
    print("Its README.md has the code that runs it.", file=sys.stderr)
