"""The systems that the cases compare. Each returns its predictions for a case, and further fields for the report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import encoder_baselines
import pandas as pd
from case_data import Case
from sklearn.preprocessing import MultiLabelBinarizer
from teacher_cache import PACKAGE_DIRECTORY, compute_code_digest, install_teacher_cache
from transformers import TrainerCallback

VARIANTS: dict[str, dict[str, Any]] = {
    "auto": {},
    "cnn": {"extractor": "cnn"},
    "auto-no-critic": {"adversarial_weight": 0.0},
    "cnn-no-critic": {"extractor": "cnn", "adversarial_weight": 0.0},
    "source-only": {"recipe": "source-only"},
    "language": {"pass_language": True},
    "cnn-language": {"pass_language": True, "extractor": "cnn"},
    "labse": {"encoder": "sentence-transformers/LaBSE", "budgeted": True},
    "mpnet": {"encoder": "sentence-transformers/paraphrase-multilingual-mpnet-base-v2", "budgeted": True},
}
BASELINES = ("frozen", "fine-tuned")
STAGES = ("teacher", "self-training")


def compute_system_digest(system: str) -> str:
    """Hash the code that produces a system's results, which are cached under that digest."""
    files = [Path(encoder_baselines.__file__)] if system in BASELINES else PACKAGE_DIRECTORY.rglob("*.py")
    return compute_code_digest(files)


@lru_cache(maxsize=1)
def fine_tune_baseline(rows: tuple[tuple[str, str], ...]) -> encoder_baselines.Predict:
    """Fine-tune on `(text, label)` rows. The last model is cached, because consecutive cases often share a source."""
    return encoder_baselines.fit_fine_tuned(pd.DataFrame(rows, columns=["text", "label"]))


def select_labeled_indices(case: Case, cache_directory: Path) -> list[int]:
    """Return the target rows that keep their labels: the first, equally many per class, or those of lowest margin."""
    if case.selection == "class":
        order = case.target.groupby("label").cumcount().sort_values(kind="stable").index
    elif case.selection == "margin":
        result = run_system(
            "self-training", replace(case, label_count=0, selection="random"), "target", cache_directory
        )
        order = pd.Series(result["margins"], result["rows"]).sort_values(kind="stable").index
    else:
        order = case.target.index
    return order[: case.label_count].tolist()


def run_baseline(
    name: str, case: Case, labeled_indices: list[int], texts: list[str], cache_directory: Path
) -> dict[str, Any]:
    if name == "fine-tuned":
        predict = fine_tune_baseline(tuple(zip(case.source.text, case.source.label, strict=True)))
        return {"predicted": predict(texts).tolist()}
    directory = cache_directory / "frozen"
    if not case.multi_label:
        predict = encoder_baselines.fit_frozen(case.source, directory, case.target.iloc[labeled_indices])
        return {"predicted": predict(texts).tolist()}
    binarizer = MultiLabelBinarizer().fit(case.source.label)
    columns = [
        encoder_baselines.fit_frozen(case.source.assign(label=indicators), directory)(texts)
        for indicators in binarizer.transform(case.source.label).T
    ]
    return {"predicted": binarizer.inverse_transform(pd.DataFrame(columns).T.to_numpy())}


def train_classifier(
    case: Case, cache_directory: Path, labeled_indices: Sequence[int] = (), pass_language: bool = False, **options: Any
) -> Any:
    """Run `hf_dann.train` on a case, with the teacher cache. `pass_language` sets `target_language`."""
    import hf_dann

    install_teacher_cache(cache_directory / "encoder")
    target = case.build_target(list(labeled_indices))
    if pass_language:
        (options["target_language"],) = set(case.target.language)
    if labeled_indices:  # some targets have a class that the source lacks, with a name close to that of another
        options["new_labels"] = sorted(set(target.label.explode().dropna()) - set(case.source.label.explode()))
    if case.multi_label:  # in BRIGHTER an empty list means that no emotion applies
        options["empty_labels"] = "none"
    return hf_dann.train(case.training_source, target, **{"verbose": False, "save_strategy": "no"} | options)


def run_variant(
    name: str, case: Case, labeled_indices: list[int], texts: list[str], cache_directory: Path
) -> dict[str, Any]:
    classifier = train_classifier(case, cache_directory, labeled_indices, **VARIANTS[name])
    predictions = classifier.compute_predictions(*classifier.parse_inputs(texts))
    return {
        "predicted": predictions.get_labels(),
        "confidence": float(predictions.probabilities.max(1).mean()),
        "extractor": classifier.model.config.extractor,
        "verdict": classifier.run["verdict"],
    }


class StopTraining(Exception):
    """Ends a run before its first gradient step. The argument is the model's configuration."""


class StopTrainingCallback(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        raise StopTraining(kwargs["model"].config)


def run_stage(name: str, case: Case, labeled_indices: list[int], cache_directory: Path) -> dict[str, Any]:
    """Return the labels that the teacher or self-training gives the unlabelled target. The student is not trained."""
    from hf_dann.adaptation.stage_outputs import PseudoLabels, TeacherOutput
    from hf_dann.pipeline.stage_cache import StageCache
    from hf_dann.tasks import create_task

    with TemporaryDirectory() as output_directory:
        # A run that saves checkpoints also writes its stages' outputs.
        options = {"output_dir": output_directory, "save_strategy": "steps", "callbacks": [StopTrainingCallback()]}
        try:
            train_classifier(case, cache_directory, labeled_indices, **options)
        except StopTraining as stop:
            (config,) = stop.args
        teacher, pseudo_labels = map(StageCache(Path(output_directory)).load, (TeacherOutput, PseudoLabels))
    probabilities = pseudo_labels.probabilities
    if name == "teacher":
        probabilities = create_task(config).to_probabilities(teacher.get_logits(pseudo_labels.indices))
    target_indices = pseudo_labels.indices - len(case.source)
    is_scored = target_indices < len(case.target)  # excludes the filler rows
    label_names, probabilities = pd.Series(config.label_names), probabilities[is_scored]
    if case.multi_label:
        predicted = [label_names[mask].tolist() for mask in probabilities.gt(0.5).numpy()]
    else:
        predicted = label_names[probabilities.argmax(1).numpy()].tolist()
    return {
        "predicted": predicted,
        "rows": target_indices[is_scored].tolist(),
        "confidence": probabilities.amax(1).mean().item(),
        "margins": probabilities.topk(2).values.diff().neg().flatten().tolist(),
    }


def run_system(name: str, case: Case, split: str, cache_directory: Path) -> dict[str, Any]:
    """Return a system's predictions for the case's `test` rows, or for its unlabelled `target` rows."""
    labeled_indices = select_labeled_indices(case, cache_directory)
    if name in STAGES:
        return run_stage(name, case, labeled_indices, cache_directory)
    table = case.test if split == "test" else case.target.drop(labeled_indices)
    run = run_baseline if name in BASELINES else run_variant
    return run(name, case, labeled_indices, list(table.text), cache_directory) | {"rows": table.index.tolist()}
