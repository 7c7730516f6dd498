"""The `predict` command."""

import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from hf_dann_cli import options
from hf_dann_cli.model_loading import load_classifier
from hf_dann_cli.options import select_table_options

if TYPE_CHECKING:
    import pyarrow as pa
    from datasets import Dataset


def track_progress(batches: "Iterator[pa.Table]", total: int) -> "Iterator[pa.Table]":
    """Yield `batches`, and show a progress bar after two seconds."""
    from tqdm import tqdm

    with tqdm(
        desc="Predicting", total=total, unit="text", delay=2, mininterval=0.2 if sys.stderr.isatty() else 10
    ) as bar:
        for batch in batches:
            bar.update(len(batch))
            yield batch


def predict(
    context: Context,
    model: options.Model,
    file: options.Table,
    output: Annotated[
        str | None,
        Option(
            help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file, or - for JSON lines on standard output. "
            "It also gets the input's columns."
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the output file even if columns, sheets or formulas are lost.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN...", help="Put just these input columns before each prediction.")
    ] = None,
    top_k: Annotated[int | None, Option(min=1, help="List this many labels, the most probable first.")] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="Omit labels whose score is below this threshold.")] = 0.0,
    language: options.Language = None,
    revision: options.Revision = None,
    text_column: options.TextColumn = None,
    language_column: options.LanguageColumn = None,
    encoding: options.Encoding = None,
    format: options.Format = None,
) -> None:
    """Predict labels, as JSON lines on standard output or in a file. A pipe is processed as its lines arrive."""
    from hf_dann.data import check_writable, load_table, write_table
    from hf_dann.data.overwrite_checks import check_replaceable
    from hf_dann.data.provenance import Provenance
    from hf_dann.data.tables import stream_texts
    from hf_dann.data.writing import iter_json_lines
    from hf_dann.inference.input_columns import join_input_columns, select_input_columns

    get_classifier = cache(partial(load_classifier, model, revision))

    def select_inputs(table: "Dataset") -> "pa.Table":
        return select_input_columns(table, keep) if keep else table.data.table

    def iter_predictions(table: "Dataset") -> "Iterator[pa.Table]":
        inputs = select_inputs(table)
        batches = track_progress(
            get_classifier().predict_batches(table, language, min_score=min_score, top_k=top_k), len(table)
        )
        return join_input_columns(batches, inputs) if keep or output else batches

    if output and output != "-":
        check_writable(output)
        table = load_table(file, texts_only=True, **select_table_options(context))
        output_path = Path(output).expanduser()
        is_input = output_path.resolve() == Path(file).expanduser().resolve()
        if output_path.exists() and not overwrite:
            inputs = select_inputs(table)
            empty_output = next(join_input_columns(get_classifier().predict_batches([], language, top_k=top_k), inputs))
            keeps_all_columns = inputs.num_columns >= len(Provenance.from_table(table).inputs)
            check_replaceable(output_path, empty_output.column_names, is_input and keeps_all_columns)
        # Without the byte-order mark, a rerun would decode the rewritten UTF-8 input with `encoding`.
        write_table(iter_predictions(table), output, byte_order_mark=is_input and encoding is not None)
        return
    if file == "-":  # load eagerly, so that the first line has low latency and loading errors precede any input
        get_classifier()
    for table in stream_texts(file, **select_table_options(context)):
        sys.stdout.writelines(f"{line}\n" for line in iter_json_lines(iter_predictions(table), ascii_only=True))
        sys.stdout.flush()
