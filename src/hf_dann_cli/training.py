"""The `train` and `train-mhan` commands. Their parameter names match those of the library functions."""

from typing import Annotated, Literal

from typer import BadParameter, Context, Option

from hf_dann_cli import options
from hf_dann_cli.options import select_specified_options


def parse_class_prior_pairs(pairs: list[str]) -> dict[str, float]:
    """Parse `pairs` such as `positive=0.8` into a mapping from label to probability."""
    try:
        return {label: float(probability) for label, probability in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise BadParameter(
            f"Expected LABEL=SHARE, such as positive=0.8, got {pairs}.", param_hint="--target-shares"
        ) from None


def train(
    context: Context,
    source: Annotated[list[str], Option(metavar="FILE...", help="Labelled text.")],
    output_dir: options.Output,
    target: Annotated[
        list[str] | None, Option(metavar="FILE...", help="Text of the kind to classify, with any number of labels.")
    ] = None,
    extractor: Annotated[
        Literal["auto", "cnn", "avg", "tfidf", "han", "encoder"],
        Option(help="The feature extractor. auto is cnn for many long texts, and else encoder."),
    ] = "auto",
    recipe: Annotated[Literal["adapt", "paper", "source-only"], Option(help="How to train.")] = "adapt",
    vectors: options.Vectors = None,
    encoder: Annotated[
        str | None, Option(help="A Hugging Face encoder: the extractor, or with another --extractor the teacher.")
    ] = None,
    teacher: Annotated[str | None, Option(help="A classifier with the same labels, to use as the teacher.")] = None,
    model: options.Base = None,
    new_labels: options.NewLabels = None,
    adversarial_weight: Annotated[float | None, Option("--lambda", help="The weight of the critic.")] = None,
    critic: Annotated[
        Literal["wasserstein", "cross-entropy"] | None, Option(help="The critic's loss. [default: wasserstein]")
    ] = None,
    dictionary: Annotated[str | None, Option(help="Source and target words, a pair a line, to align vectors.")] = None,
    target_shares: Annotated[
        list[str] | None, Option(metavar="LABEL=X...", help="The target's class prior, if known.")
    ] = None,
    ngrams: options.Ngrams = True,
    max_words: options.MaxWords = None,
    max_length: options.MaxLength = None,
    max_steps: options.MaxSteps = None,
    token_budget: Annotated[
        int | None, Option(min=0, help="Tokens on which the encoder is fine-tuned as the teacher. [default: 64000]")
    ] = None,
    budgeted: Annotated[
        bool | None,
        Option("--budgeted", help="Keep all of a named encoder's training within the budget, as auto does."),
    ] = None,
    per_device_train_batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    seed: options.Seed = None,
    save_steps: options.SaveSteps = None,
    bf16: options.Bf16 = None,
    fp16: options.Fp16 = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    language: options.Language = None,
    source_language: Annotated[str | None, Option(help="The same, for the source.")] = None,
    target_language: Annotated[str | None, Option(help="The same, for the target.")] = None,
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
    """Train a DANN on a labelled source for a target with few labels or none."""
    class_prior = parse_class_prior_pairs(target_shares) if target_shares else None
    import hf_dann

    hf_dann.train(
        **select_specified_options(
            {
                **context.params,
                "source": options.to_paths(source),
                "target": options.to_paths(target),
                "target_shares": class_prior,
            }
        )
    )


def train_mhan(
    context: Context,
    data: Annotated[list[str], Option(metavar="FILE...", help="Labelled text with its language.")],
    output_dir: options.Output,
    share: Annotated[
        Literal["none", "attention", "encoders", "both"] | None,
        Option(help="What the languages share. [default: both]"),
    ] = None,
    layer: Annotated[
        Literal["dense", "gru", "bigru"] | None, Option(help="The encoder of both levels. [default: bigru]")
    ] = None,
    architecture: Annotated[
        Literal["han", "hnn", "nn"] | None, Option(help="hnn and nn are baselines without attention. [default: han]")
    ] = None,
    vectors: options.Vectors = None,
    encoder: Annotated[
        str | None,
        Option(
            help="A Hugging Face encoder beside the network. Short or few texts get the default one, unless --share, "
            "--layer, --architecture, --vectors or --no-ngrams is given."
        ),
    ] = None,
    align: Annotated[bool, Option(help="Whether vectors per language are aligned first.")] = True,
    model: options.Base = None,
    new_labels: options.NewLabels = None,
    ngrams: options.Ngrams = True,
    max_words: options.MaxWords = None,
    max_length: options.MaxLength = None,
    max_steps: options.MaxSteps = None,
    per_device_train_batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    seed: options.Seed = None,
    save_steps: options.SaveSteps = None,
    bf16: options.Bf16 = None,
    fp16: options.Fp16 = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    language: options.Language = None,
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
    """Train one MHAN for several languages, each with its own labels."""
    import hf_dann

    hf_dann.train_mhan(**select_specified_options({**context.params, "data": options.to_paths(data)}))
