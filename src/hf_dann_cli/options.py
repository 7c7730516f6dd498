"""Options shared by several commands."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

Model = Annotated[str, Argument(help="A model directory or a Hub id.")]
Table = Annotated[str, Argument(help="A file, - for standard input, corpus:NAME,... or hf:OWNER/NAME,...")]
Revision = Annotated[str | None, Option(help="The branch, tag or commit on the Hub.")]

Language = Annotated[str | None, Option(help="The language of rows that specify none.")]
TextColumn = Annotated[
    list[str] | None, Option(metavar="NAME...", help="The column of the texts, or several to join. [default: text]")
]
LabelColumn = Annotated[str | None, Option(help="The column of the labels. [default: label]")]
DomainColumn = Annotated[str | None, Option(help="The column of the domains. [default: domain]")]
LanguageColumn = Annotated[str | None, Option(help="The column of the languages. [default: language]")]
MultiLabel = Annotated[bool | None, Option("--multi-label", help="Split label cells at |; [] means that none applies.")]
LabelSeparator = Annotated[str | None, Option(help="Split label cells at this string, such as # for doccano's CSV.")]
EmptyLabels = Annotated[
    Literal["none", "unlabelled", "unlabelled-in-target"] | None,
    Option(help="Whether an empty list of labels means that none applies, or that the row is unlabelled."),
]
LiteralLabels = Annotated[
    bool | None,
    Option("--literal-labels", help="Accept labels that look like vectors, objects, combinations or placeholders."),
]
Encoding = Annotated[str | None, Option(help="The encoding of a file that is not UTF-8, such as cp1252.")]
Format = Annotated[
    Literal["csv", "tsv", "json", "parquet", "excel", "text", "fasttext"] | None,
    Option(help="The format of a file whose suffix does not identify it."),
]

Output = Annotated[str, Option("--output", help="The model directory to write.")]
Vectors = Annotated[
    list[str] | None, Option(metavar="[LANG=]HUB_ID_OR_PATH...", help="Token vectors, for all languages or for each.")
]
MaxWords = Annotated[int | None, Option(min=1, help="Words to read from each vector file. [default: 200000]")]
Base = Annotated[str | None, Option("--model", help="A trained model to continue training.")]
NewLabels = Annotated[
    list[str] | None, Option(metavar="LABEL...", help="New classes whose names look like misspellings of known ones.")
]
Ngrams = Annotated[bool, Option(help="Whether the model has the n-gram branch.")]
MaxLength = Annotated[int | None, Option(min=1, help="Tokens to read from each document.")]
MaxSteps = Annotated[int | None, Option(min=1, help="Training steps. [default: by the size of the data]")]
BatchSize = Annotated[int | None, Option("--batch-size", min=1, help="Rows per step and domain or language.")]
LearningRate = Annotated[float | None, Option(help="The learning rate.")]
Seed = Annotated[int | None, Option(min=0, max=2**32 - 1, help="The random seed. [default: 42]")]
SaveSteps = Annotated[int | None, Option(min=1, help="Steps between checkpoints. [default: a quarter of the run]")]
Bf16 = Annotated[bool | None, Option("--bf16", help="Train in bfloat16 mixed precision.")]
Fp16 = Annotated[bool | None, Option("--fp16", help="Train in float16 mixed precision, on a GPU.")]
Resume = Annotated[bool, Option("--resume", help="Resume from the last checkpoint in the output directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the model in the output directory.")]


def select_specified_options(options: dict[str, Any], *excluded_names: str) -> dict[str, Any]:
    """Return the options that the user set, so that the library applies its defaults to the others."""
    return {
        name: value for name, value in options.items() if value not in (None, (), []) and name not in excluded_names
    }


def to_paths(names: list[str] | None) -> list[str | Path] | None:
    """Convert `names` to paths, so that a mistyped one is never treated as a text. Dataset specs and - stay strings."""
    if not names:
        return None
    return [name if name == "-" or name.startswith(("corpus:", "hf:")) else Path(name) for name in names]


def select_table_options(context: Context) -> dict[str, Any]:
    """Return the command's options that are parameters of `load_table`."""
    suffixes = ("_column", "encoding", "format", "multi_label", "label_separator", "empty_labels", "literal_labels")
    return {name: value for name, value in context.params.items() if name.endswith(suffixes) and value}
