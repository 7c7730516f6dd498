"""`train`: from a source and a target to a saved DANN."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hf_dann.adaptation.class_prior import parse_class_prior
from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.data.multiple_tables import TableSources
from hf_dann.downloads import resolve_revisions
from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models import DannConfig
from hf_dann.pipeline.dann_setup import build_dann, load_dann_data, resolve_dann_options
from hf_dann.pipeline.dann_stages import fit_dann
from hf_dann.pipeline.fingerprint import compute_fingerprint
from hf_dann.pipeline.inputs import RunInputs
from hf_dann.pipeline.migration import load_checkpoint, migrate_options
from hf_dann.pipeline.options import ModelOptions, parse_options
from hf_dann.pipeline.run import (
    begin_run,
    format_sample_command,
    get_base_hashes,
    load_base_model,
    open_run_directory,
    save_run,
    select_hub_ids,
)
from hf_dann.pipeline.stage_cache import StageCache
from hf_dann.runs.summary_formatting import format_labse_reason
from hf_dann.teachers.selection import create_teacher
from hf_dann.training.adversarial_trainer import AdversarialTrainer
from hf_dann.training.arguments import DannTrainingArguments
from hf_dann.training.recipes import RECIPE_ARGUMENTS, get_recipe_arguments
from hf_dann.vectors.loading import MAX_WORDS
from hf_dann.vectors.selection import VectorsSpec, parse_vector_specs


def train(
    source: TableSources,
    target: TableSources = None,
    output_dir: PathLike | None = None,
    *,
    recipe: str = "adapt",
    extractor: str | None = "auto",
    vectors: VectorsSpec = None,
    encoder: PathLike | None = None,
    teacher: PathLike | Classifier | None = None,
    model: PathLike | Classifier | None = None,
    dictionary: PathLike | None = None,
    max_words: int = MAX_WORDS,
    ngrams: bool = True,
    new_labels: Sequence[str] | None = None,
    language: str | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    adaptation: AdaptationConfig | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **keywords: Any,
) -> Classifier:
    """Train a DANN on a labelled source for a target with any number of labels, and save it.

    Args:
        source: Anything that `load_table` takes, or a list of files or tables.
        target: The same, with or without labels.
        output_dir: The model directory. Without it nothing is kept on disk.
        recipe: `adapt`, `paper` or `source-only`.
        extractor: `avg`, `tfidf`, `cnn`, `han` or `encoder`. `auto` is `cnn` for many long texts, else `encoder`.
        vectors: What `load_vectors` takes, or a dictionary of such by language.
        encoder: A Hugging Face encoder to be the extractor, or with another `extractor` the teacher.
        teacher: A classifier with the source's labels, which gives the target its first logits.
        model: A trained DANN to update.
        dictionary: A file of source and target words from which two languages' vectors are aligned.
        max_words: How many words to read from each vector file, besides those that the data uses.
        ngrams: Whether the model has the n-gram branch.
        new_labels: Labels that are meant as new classes, although they look like misspellings of known ones.
        language: The language of rows that name none.
        source_language: The same for the source.
        target_language: The same for the target.
        adaptation: The hyperparameters of the teacher, self-training and calibration.
        resume: Whether to resume the run in `output_dir`.
        overwrite: Whether to replace the model in `output_dir`, once the new one is complete.
        verbose: Whether to print progress and the summary to standard error.
        **keywords: Arguments of `load_table`, `DannConfig` (such as `dropout`), `DannTrainingArguments` (such as
            `max_steps`), and the Trainer's `eval_dataset`, `callbacks`, `compute_metrics` and `compute_loss_func`.

    Returns:
        The trained model. Its `run["verdict"]` says what is known of its quality.

    Raises:
        TypeError: A keyword is unknown.
        InputError: An option cannot take effect, a table or model cannot be used, or `output_dir` holds other data.

    Example:
        >>> classifier = hf_dann.train("examples/books.csv", "examples/kitchen.csv", "kitchen-model", verbose=False)
        >>> classifier.labels
        ['negative', 'positive']
    """
    if recipe not in RECIPE_ARGUMENTS:
        raise InputError(f"recipe must be one of {', '.join(RECIPE_ARGUMENTS)}, got {recipe!r}.")
    keywords["extractor"] = None if extractor == "auto" else extractor  # it is validated with the configuration
    options = parse_options(keywords, DannConfig, DannTrainingArguments)
    model_options = ModelOptions(
        config=options.config,
        recipe=recipe,
        extractor=extractor or "auto",
        vectors=vectors,
        encoder=encoder,
        teacher=teacher,
        dictionary=dictionary,
        max_words=max_words,
        ngrams=ngrams,
    )
    with open_run_directory(output_dir, resume, overwrite) as directory:
        # Load
        base = load_base_model(model, DannConfig, model_options.list_new_model_options())
        checkpoint = load_checkpoint(directory.find_resume_checkpoint())
        languages = source_language or language, target_language or language
        data = load_dann_data((source, target), languages, options.table, model_options, base, new_labels or [])

        # Build the model and its Trainer
        model_options, choices = resolve_dann_options(migrate_options(model_options, checkpoint), data, base)
        if verbose and choices.wide_languages:  # before the download
            print(f"The encoder is {format_labse_reason(choices.wide_languages)}", file=sys.stderr)
        defaults = get_recipe_arguments(recipe, model_options.extractor, is_cross_lingual=len(data.languages) > 1)
        args = options.create_arguments(directory.path, defaults | {"budgeted": choices.extractor_reason is not None})
        choices = replace(choices, base_models=select_hub_ids([model]))
        student, tokenizer, choices = build_dann(model_options, data, base, choices)
        trainer = AdversarialTrainer(student, args, processing_class=tokenizer, **vars(options.trainer))
        teacher_encoder = model_options.encoder if base or not model_options.has_encoder_extractor else None
        revisions = resolve_revisions([*(choices.base_models or []), teacher, teacher_encoder])
        inputs = RunInputs(
            sources=data.sources,
            targets=data.trained_targets,
            seen_hashes=get_base_hashes(base),
            adaptation=adaptation,
            teacher=create_teacher(teacher, teacher_encoder, student.config, data.sources),
            prior=parse_class_prior(args.target_shares, student.config),
            checkpoint=checkpoint,
            cache=StageCache(None if args.save_strategy == "no" else directory.path),
            choices=replace(choices, revisions=revisions or None),
            verbose=verbose and trainer.is_world_process_zero(),
        )
        files = {"vectors": parse_vector_specs(vectors), "base model": model, "encoder model": model_options.encoder}
        files |= {"teacher model": teacher, "dictionary": dictionary}
        fingerprint = compute_fingerprint(student.config, options.arguments | {"recipe": recipe}, files)
        if not begin_run(trainer, inputs, directory, fingerprint):
            return Classifier.from_pretrained(directory.path)

        # Split, teacher, pseudo-labels, gradient steps, calibration and summary
        fit_dann(trainer, inputs)

        # Save
        return save_run(
            trainer, directory, inputs.verbose, format_sample_command(inputs.targets, options.table, output_dir)
        )
