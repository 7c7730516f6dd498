"""The `hf-dann` command: argument parsing and printing only.

It is a separate package because importing `hf_dann` loads torch and transformers, which would slow down `--help`.
"""

import atexit
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import NoReturn

import typer

from hf_dann_cli import evaluate, export, predict, push, report, sample, training

MULTI_VALUE_OPTIONS = {"--source", "--target", "--data", "--vectors", "--target-shares", "--new-labels"}
MULTI_VALUE_OPTIONS_AFTER_ARGUMENTS = {"--text-column", "--keep", "--vocabulary"}
GC_THRESHOLD = 50_000
STDOUT_FILENO = 1
POSITIONAL_ARGUMENT_COUNTS = {"sample": 1, "predict": 2, "evaluate": 2, "report": 2, "export": 1}

app = typer.Typer(
    help="Text classifiers for a domain or language with few labels or none.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    training.train,
    training.train_mhan,
    sample.sample,
    predict.predict,
    evaluate.evaluate,
    report.report,
    export.export,
    push.push,
):
    app.command()(command)


def expand_multi_value_options(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--source a b` as `--source a --source b`, the only form that Typer accepts."""
    # Positional arguments that follow an option must not be parsed as additional values of that option.
    command, *positionals = [*takewhile(lambda argument: argument == "-" or argument[:1] != "-", arguments)] or [""]
    multi_value_options = MULTI_VALUE_OPTIONS | (
        MULTI_VALUE_OPTIONS_AFTER_ARGUMENTS if len(positionals) >= POSITIONAL_ARGUMENT_COUNTS.get(command, 0) else set()
    )
    expanded: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-") and argument != "-" and not re.match(r"-\d", argument):  # -1 can be a label
            option = argument if argument in multi_value_options else None
        elif option and expanded[-1] != option:
            expanded.append(option)
        expanded.append(argument)
    return expanded


def exit_with_error(message: str) -> NoReturn:
    """Print `message` to standard error and exit with status 2, the status for user errors."""
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


def skip_final_collection() -> None:
    """Exempt all objects from the garbage collection at exit, unless triton would then report its own as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `hf-dann` command.

    Args:
        arguments: The command-line arguments, without the program name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: With status 0 on success, 1 on a broken pipe, and 2 on invalid input or an I/O error.
    """
    if arguments is None:
        # Imports create a million long-lived objects, which each collection would scan again.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(skip_final_collection)
        arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):  # if redirected on Windows, its encoding may not cover a label
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        try:
            app(expand_multi_value_options(arguments), prog_name="hf-dann")
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.filename is None and sys.stdout is sys.__stdout__:
            # Python would otherwise retry flushing the buffered output at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT_FILENO)
        if isinstance(error, BrokenPipeError):  # the consumer, such as `head`, closed the pipe
            sys.exit(1)
        exit_with_error(f"{error.filename or 'Reading or writing failed'}: {error.strerror or error}.")
    except ValueError as error:
        from hf_dann import InputError

        if not isinstance(error, InputError):
            raise
        exit_with_error(str(error))
