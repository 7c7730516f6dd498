"""`train_mhan`: from labelled text in several languages to a saved MHAN."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from datasets import Dataset

from hf_dann.adaptation.config import AdaptationConfig
from hf_dann.building.extractor_choice import find_mhan_encoder_reason
from hf_dann.building.new_models import extend_model, new_mhan
from hf_dann.data import load_tables
from hf_dann.data.multiple_tables import TableSources
from hf_dann.data.new_classes import find_new_classes
from hf_dann.downloads import resolve_revisions
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models import MhanConfig
from hf_dann.pipeline.data_checks import check_retained_classes, collect_labels_by_language
from hf_dann.pipeline.fingerprint import compute_fingerprint
from hf_dann.pipeline.inputs import RunInputs
from hf_dann.pipeline.mhan_stages import fit_mhan
from hf_dann.pipeline.migration import load_checkpoint, migrate_options
from hf_dann.pipeline.options import ModelOptions, parse_options
from hf_dann.pipeline.run import (
    begin_run,
    get_base_hashes,
    load_base_model,
    open_run_directory,
    save_run,
    select_hub_ids,
)
from hf_dann.runs.record import Choices
from hf_dann.training.arguments import MhanTrainingArguments
from hf_dann.training.step_trainer import StepTrainer
from hf_dann.vectors.loading import DEFAULT_VECTORS, MAX_WORDS
from hf_dann.vectors.selection import VectorsSpec, choose_vocabulary, parse_vector_specs

PAPER_SETTINGS = {"share", "layer", "architecture"}  # naming one requests the paper's network without an encoder


def check_updated_labels(
    base: Classifier, labels: dict[str, list[str]], tables: list[Dataset], new_labels: Sequence[str]
) -> None:
    """Refuse data that misspells or lacks a label which the base model has for one of the data's languages."""
    config = base.model.config
    # A new language may well spell a label almost like another language.
    accepted = [name for language in labels if language not in config.languages for name in labels[language]]
    find_new_classes(base.labels, tables, [*new_labels, *accepted])
    for language, label_ids in zip(config.languages, config.label_sets, strict=False):
        if language in labels:
            base_labels = [base.labels[label_id] for label_id in label_ids]
            check_retained_classes(base_labels, labels[language], f"The {language!r} text")


def train_mhan(
    data: TableSources,
    output_dir: PathLike | None = None,
    *,
    vectors: VectorsSpec = None,
    encoder: PathLike | None = None,
    model: PathLike | Classifier | None = None,
    align: bool = True,
    max_words: int = MAX_WORDS,
    ngrams: bool = True,
    new_labels: Sequence[str] | None = None,
    language: str | None = None,
    adaptation: AdaptationConfig | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **keywords: Any,
) -> Classifier:
    """Train an MHAN on labelled text in several languages, each with its own labels, and save it.

    Args:
        data: Anything that `load_table` takes, or a list of files or tables.
        output_dir: The model directory. Without it nothing is kept on disk.
        vectors: What `load_vectors` takes, or a dictionary of such by language.
        encoder: A Hugging Face encoder whose logits are added to the network's. Short or few texts get the default
            one, unless `share`, `layer`, `architecture`, `vectors` or `ngrams=False` requests the paper's network.
        model: A trained MHAN to update. Languages and labels that it lacks are added.
        align: Whether vectors that are given for each language are aligned first.
        max_words: How many words to read from each vector file, besides those that the data uses.
        ngrams: Whether the model has the n-gram branch.
        new_labels: Labels that are meant as new classes, although they look like misspellings of known ones.
        language: The language of rows that name none.
        adaptation: The hyperparameters of the linear fits and of calibration.
        resume: Whether to resume the run in `output_dir`.
        overwrite: Whether to replace the model in `output_dir`, once the new one is complete.
        verbose: Whether to print progress and the summary to standard error.
        **keywords: Arguments of `load_table`, `MhanConfig` (such as `share` and `layer`), `MhanTrainingArguments`, and
            the Trainer's `eval_dataset`, `callbacks`, `compute_metrics` and `compute_loss_func`.

    Returns:
        The trained model. Its `run["verdict"]` has the validation scores of each language.

    Raises:
        TypeError: A keyword is unknown.
        InputError: An option cannot take effect, a table or model cannot be used, or `output_dir` holds other data.

    Example:
        >>> classifier = hf_dann.train_mhan("examples/topics.csv", "topics-model", verbose=False)
        >>> classifier.model.config.languages
        ['de', 'en']
    """
    options = parse_options(keywords, MhanConfig, MhanTrainingArguments)
    model_options = ModelOptions(config=options.config, vectors=vectors, ngrams=ngrams)
    with open_run_directory(output_dir, resume, overwrite) as directory:
        # Load
        base = load_base_model(model, MhanConfig, model_options.list_new_model_options() + ["encoder"] * bool(encoder))
        checkpoint = load_checkpoint(directory.find_resume_checkpoint())
        model_options = migrate_options(model_options, checkpoint)
        tables = load_tables(data, language, **options.table.to_keywords(base))
        labels, multi_label = collect_labels_by_language(tables)

        # Build the model and its Trainer
        args, choices = options.create_arguments(directory.path, {}), Choices(base_models=select_hub_ids([model]))
        if base:
            check_updated_labels(base, labels, tables, new_labels or [])
            network, tokenizer = extend_model(base.model, base.tokenizer, labels)
        else:
            choices.base_models = select_hub_ids([encoder] if encoder else parse_vector_specs(vectors).values())
            if (
                model_options.auto_encoder
                and ngrams
                and not (encoder or vectors or options.config.keys() & PAPER_SETTINGS)
            ):
                choices.encoder_reason = find_mhan_encoder_reason(tables)
                encoder = DEFAULT_VECTORS if choices.encoder_reason else None
            vocabulary = vectors or None
            if not encoder:
                vocabulary = choose_vocabulary(vectors, list(labels), align, None, max_words, tables)
                choices.alignments = vocabulary.alignments
            network, tokenizer = new_mhan(
                labels,
                multi_label=multi_label,
                vectors=vocabulary,
                encoder=encoder,
                ngrams=ngrams,
                **model_options.config,
            )
        trainer = StepTrainer(network, args, processing_class=tokenizer, **vars(options.trainer))
        inputs = RunInputs(
            sources=tables,
            seen_hashes=get_base_hashes(base),
            adaptation=adaptation,
            checkpoint=checkpoint,
            choices=replace(choices, revisions=resolve_revisions(choices.base_models or []) or None),
            verbose=verbose and trainer.is_world_process_zero(),
        )
        files = {"vectors": parse_vector_specs(vectors), "base model": model, "encoder model": encoder}
        fingerprint = compute_fingerprint(network.config, options.arguments | {"align": align}, files)
        if not begin_run(trainer, inputs, directory, fingerprint):
            return Classifier.from_pretrained(directory.path)

        # Split, gradient steps, calibration and summary
        fit_mhan(trainer, inputs)

        # Save
        return save_run(trainer, directory, inputs.verbose)
