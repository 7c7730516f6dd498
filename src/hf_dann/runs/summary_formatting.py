"""Formatting of a run's verdict for the terminal, the model card and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from hf_dann.metrics import MIN_SCORED_TEXTS, count_scored_texts, get_accuracy_interval, is_informative
from hf_dann.runs.record import COLLAPSE_FRACTION, Choices, RunRecord, Verdict

OUTCOMES = {
    "adapted": "Adapted to the target.",
    "seed-only": "Self-training was discarded, because {collapse}. The model learned the seed's own labels.",
    "one-answer": "Do not rely on this model: it gives {commonest_answer:.1%} of the target the same answer.",
    "small-target": "Trained on the source alone: {unlabelled_rows:,} distinct target texts are too few to learn from.",
    "source-only": "Trained on the source alone, without adaptation.",
    "multilingual": "Trained on every language.",
    "collapsed": "Adaptation collapsed, so the unadapted model was kept: {collapse}.",  # only in format 1
}
EXTRACTOR_REASONS = {
    "long texts": "cnn, because the texts are long and many. "
    "--extractor encoder would be about as accurate, and a hundred times slower or more.",
    "short texts": "encoder, because the texts are short. "
    "--extractor cnn would predict a hundred times faster, and lose a few points.",
    "few texts": "encoder, because the texts are few. "
    "--extractor cnn would predict a hundred times faster, and lose a few points.",
}
NO_ENCODER_ADVICE = "--architecture han would leave it out, predict many times faster, and lose a few points."
LABSE_ENCODER, LABSE_ENCODER_SIZE = "sentence-transformers/LaBSE", "1.9 GB"
CLASS_PRIOR_SOURCES = {"given": "as given", "target labels": "corrected by the target's labels"}
SAMPLE_COMMAND = "hf-dann sample FILE --rows 20 --output to_label.xlsx --model MODEL"
TWENTY_LABELS_GAIN = "about 3"  # docs/benchmarks.md has the measurement
MAX_LISTED_CLASSES = 6
UNADAPTED_HEADING = "Unadapted, on those"
TRUNCATION_THRESHOLD = 0.05  # fraction of the text above which truncation is reported
COVERAGE_THRESHOLD = 0.995


Fact = tuple[str, str]  # (heading, text)


def format_class_prior(class_prior: dict[str, float]) -> str:
    """Format the most frequent classes of `class_prior`, as in "positive 60%, negative 40%"."""
    top_classes = sorted(class_prior, key=class_prior.__getitem__, reverse=True)[:MAX_LISTED_CLASSES]
    text = ", ".join(f"{name} {class_prior[name]:.0%}" for name in top_classes)
    if len(class_prior) > MAX_LISTED_CLASSES:
        text += f", and {len(class_prior) - MAX_LISTED_CLASSES} more"
    return text


def has_evidence(scores: Mapping[str, Any] | None) -> bool:
    """Return whether `scores` exist and are informative."""
    return scores is not None and is_informative(count_scored_texts(scores))


def format_interval(interval: Sequence[float]) -> str:
    """Format an interval, as in "81.6% to 97.2%"."""
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def format_sample_size(scores: Mapping[str, Any]) -> str:
    """Format the row count, with the number of distinct texts if that is lower."""
    row_count, text_count = scores["rows"], count_scored_texts(scores)
    text = f"{row_count:,} row{'s' * (row_count != 1)}"
    return text if text_count == row_count else f"{text} ({text_count:,} distinct)"


def format_scores(scores: Mapping[str, Any]) -> str:
    """Format scores as one line with the accuracy's interval, or only their sample size if that is too small."""
    if not has_evidence(scores):
        return f"no score on {format_sample_size(scores)}, because it needs {MIN_SCORED_TEXTS} distinct texts"
    context = f"95% interval {format_interval(get_accuracy_interval(scores))}; majority {scores['majority']:.1%}"
    text = f"accuracy {scores['accuracy']:.1%} ({context}), macro-F1 {scores['macro_f1']:.1%}"
    if abs(scores["micro_f1"] - scores["accuracy"]) > 1e-9:  # they differ for multi-label
        text += f", micro-F1 {scores['micro_f1']:.1%}"
    return f"{text} on {format_sample_size(scores)}"


def format_label_scores(scores: Mapping[str, Any], intervals: Mapping[str, list[float]]) -> list[tuple[str, str]]:
    """Format one label's precision, recall and F1 as pairs of value and interval, with "-" where there is none."""
    return [
        (f"{scores[metric]:.1%}", format_interval(intervals[metric])) if metric in intervals else ("-", "-")
        for metric in ("precision", "recall", "f1")
    ]


def format_labse_reason(languages: list[str]) -> str:
    """Format the reason why LaBSE was selected for `languages`, with its download size."""
    return (
        f"{LABSE_ENCODER} (a download of {LABSE_ENCODER_SIZE}), because the default one lacks {', '.join(languages)}."
    )


def get_target_heading(verdict: Verdict) -> str:
    """Return the heading of the target score, which names its validation method."""
    return "Cross-validated target" if verdict.cross_validated else "Held-out target"


def describe_choices(choices: Choices) -> list[Fact]:
    """Return a fact for each automatically selected setting, with its reason."""
    facts = []
    if choices.extractor_reason:
        facts.append(("Extractor", EXTRACTOR_REASONS[choices.extractor_reason]))
    if choices.encoder_reason:
        facts.append(("Encoder", f"added for the {choices.encoder_reason}. {NO_ENCODER_ADVICE}"))
    if choices.wide_languages:
        facts.append(("Encoder", format_labse_reason(choices.wide_languages)))
    if choices.new_classes:
        new_classes = [f"{name} ({row_count:,} labelled)" for name, row_count in choices.new_classes.items()]
        facts.append(("New classes", ", ".join(new_classes)))
    return facts


def collect_scores(verdict: Verdict) -> dict[str, Mapping[str, Any]]:
    """Return the held-out and cross-validated scores by heading, each with its stored interval if it has one."""
    entries = [
        ("Held-out source", verdict.source_validation, None),
        (get_target_heading(verdict), verdict.target_validation, verdict.target_estimate),
        (UNADAPTED_HEADING, verdict.seed_validation, verdict.unadapted_estimate),
        *((f"Held-out {code}", scores, None) for code, scores in (verdict.validation_by_language or {}).items()),
    ]
    return {heading: {**scores, **(estimate or {})} for heading, scores, estimate in entries if scores}


def describe_scores(verdict: Verdict) -> list[Fact]:
    """Return a line for each informative score, and one line that names the omitted ones."""
    facts, omitted = [], []
    for heading, scores in collect_scores(verdict).items():
        if has_evidence(scores):
            facts.append((heading, format_scores(scores)))
        elif heading != UNADAPTED_HEADING:
            omitted.append(f"{heading} ({format_sample_size(scores)})")
    if omitted:
        facts.append(("Not scored", f"{', '.join(omitted)}: a score needs {MIN_SCORED_TEXTS} rows"))
    return facts


def describe_target(verdict: Verdict) -> list[Fact]:
    """Return the facts about the predictions of the model and its teacher on the unlabeled target."""
    facts = []
    if verdict.predicted_shares is not None:
        facts.append(("Predicted target shares", format_class_prior(verdict.predicted_shares)))
    if verdict.assumed_shares is not None:
        origin = CLASS_PRIOR_SOURCES.get(str(verdict.shares_from), verdict.shares_from)
        facts.append(("Shares assumed", f"{format_class_prior(verdict.assumed_shares)} ({origin})"))
    if verdict.seed is not None:
        agreement = f"{verdict.seed_agreement:.0%} of the model's target labels are the seed's"
        facts.append(("Seed", f"the {verdict.seed}; {agreement}"))
    return facts


def describe_input_coverage(run: RunRecord) -> list[Fact]:
    """Return the facts about vector coverage, alignment precision and truncation."""
    facts = []
    for language, fraction in run.coverage.items():
        if fraction < COVERAGE_THRESHOLD:
            facts.append((f"Vectors cover ({language})", f"{fraction:.0%} of the tokens"))
    for language, alignment in (run.choices.alignments or {}).items():
        fact = alignment["method"]
        if alignment["precision"] is not None:
            fact += f"; {alignment['precision']:.0%} of held-out seed words find their partner"
        facts.append((f"Alignment ({language})", fact))
    truncation = run.verdict.cut
    if truncation and truncation["text"] > TRUNCATION_THRESHOLD:
        document_fraction, text_fraction = truncation["documents"], truncation["text"]
        fact = f"{document_fraction:.0%} of the documents, about {text_fraction:.0%} of the text; see --max-length"
        facts.append(("Cut by the length limit", fact))
    return facts


def collect_verdict_facts(run: RunRecord) -> list[Fact]:
    """Return all facts of the verdict. Their label and language names are unescaped user text."""
    return (
        describe_choices(run.choices)
        + describe_scores(run.verdict)
        + describe_target(run.verdict)
        + describe_input_coverage(run)
    )


def collect_score_warnings(verdict: Verdict) -> list[str]:
    """Return warnings for scores and prediction statistics that indicate a poor model."""
    warnings = []
    adapted, unadapted = verdict.target_validation, verdict.seed_validation
    if adapted and unadapted and has_evidence(adapted) and adapted["micro_f1"] < unadapted["micro_f1"]:
        warnings.append(
            "On the labelled target rows the model scores under the unadapted one. Label more rows to be sure."
        )
    for split_name, scores in (("held-out source", verdict.source_validation), ("labelled target", adapted)):
        # Rows that all have one label cannot show a gain over the baseline.
        if scores and has_evidence(scores) and scores["accuracy"] <= scores["majority"] < 1:
            warnings.append(f"On the {split_name} rows the model is no better than the majority baseline.")
    if verdict.outcome == "one-answer":
        warnings.append("If the target is not really like that, give --target-shares or label some of its rows.")
    elif (verdict.commonest_answer or 0) > COLLAPSE_FRACTION and is_informative(verdict.unlabelled_rows or 0):
        warnings.append(f"The model gives {verdict.commonest_answer:.1%} of the target the same answer.")
    return warnings


def format_language_warning(choices: Choices) -> str:
    """Format the warning that the encoder does not appear to support the target language."""
    advice = "Label some target rows, or name an --encoder that knows the language."
    if choices.may_choose_by_language:
        advice = (
            "If you know the language, run the same command again with its code, as in: hf-dann train ... "
            f"--target-language sw --overwrite. For sixty more languages that chooses {LABSE_ENCODER} (a download "
            f"of {LABSE_ENCODER_SIZE}), which is far more accurate in them."
        )
    return f"The encoder seems not to know the target's language, or its texts are very unlike the source's. {advice}"


def format_label_advice(run: RunRecord, sample_command: str) -> list[str]:
    """Return advice for target labels that are missing, too few or subject to selection bias."""
    if run.verdict.picked_labels:
        return [
            "The labelled target rows do not look like a random draw. The model learned from them, but took neither "
            "its class shares nor its confidence from them, and their score may be far from that of other rows. "
            f"To draw rows at random: {sample_command}"
        ]
    if run.verdict.predicted_shares is None or has_evidence(run.verdict.target_validation):
        return []
    if any(group.labelled for group in run.data["target"]):
        return [
            "The labelled target rows are too few or were trained on before, so the accuracy there is not measured."
        ]
    return [
        "Without target labels the accuracy on the target is unknown. Twenty labels give a first estimate of it, and "
        f"in our benchmark add {TWENTY_LABELS_GAIN} points on average. To draw them: {sample_command}"
    ]


def collect_verdict_warnings(run: RunRecord, sample_command: str = SAMPLE_COMMAND) -> list[str]:
    """Return all warnings and recommendations of the verdict."""
    verdict = run.verdict
    warnings = collect_score_warnings(verdict)
    if verdict.unknown_language:
        warnings.append(format_language_warning(run.choices))
    if run.choices.unaligned and not verdict.target_validation:
        warnings.append("The vectors were not aligned and the target has no labels: expect chance accuracy there.")
    if verdict.kept_step is not None:
        warnings.append(f"This is the checkpoint of step {verdict.kept_step:,}, as it was saved.")
    if not run.all_texts_hashed and not describe_scores(verdict):
        warnings.append("No row was held out, because the texts that the base model was fitted to are not known.")
    return warnings + format_label_advice(run, sample_command)


def format_verdict_headline(run: RunRecord) -> str:
    """Format the outcome of `run` as one sentence."""
    return OUTCOMES[run.verdict.outcome].format_map(vars(run.verdict))


def format_verdict(run: RunRecord, sample_command: str = SAMPLE_COMMAND) -> str:
    """Format the verdict for the terminal."""
    facts = collect_verdict_facts(run)
    width = max((len(heading) for heading, _ in facts), default=0)
    lines = [f"  {heading:<{width}}  {fact}" for heading, fact in facts]
    return "\n".join(
        [f"Verdict: {format_verdict_headline(run)}", *lines, *collect_verdict_warnings(run, sample_command)]
    )
