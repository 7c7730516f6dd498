"""The record of a training run, serialized as `run.json`. It contains no user text and no file path.

A field that does not apply is `None` and is omitted from the file. Keys from other releases are ignored on load.
"""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:  # scikit-learn is slow to import, and loading a model does not need it
    from hf_dann.metrics import Scores

COLLAPSE_FRACTION = 0.95  # a majority prediction above this fraction of the target rules out "adapted"

Outcome = Literal["adapted", "seed-only", "one-answer", "small-target", "source-only", "multilingual", "collapsed"]
Json = dict[str, Any]


def select_known_fields(dataclass_type: Any, values: Json) -> Json:
    """Return the items of `values` whose key is a field of `dataclass_type`."""
    return {
        dataclass_field.name: values[dataclass_field.name]
        for dataclass_field in fields(dataclass_type)
        if dataclass_field.name in values
    }


def get_non_null_fields(record: Any) -> Json:
    """Return the fields of the dataclass `record` that are not `None`."""
    return {name: value for name, value in asdict(record).items() if value is not None}


class Estimate(TypedDict):
    """An accuracy with its 95% confidence interval and row count."""

    accuracy: float
    interval: list[float]
    rows: int


@dataclass
class Verdict:
    """The outcome and diagnostics of a run, computed without test labels. `docs/reference.md` describes each field."""

    outcome: Outcome
    source_validation: "Scores | None" = None
    target_validation: "Scores | None" = None
    target_estimate: Estimate | None = None
    unadapted_estimate: Estimate | None = None
    cross_validated: bool | None = None
    picked_labels: bool | None = None
    validation_by_language: "dict[str, Scores] | None" = None
    unlabelled_rows: int | None = None
    predicted_shares: dict[str, float] | None = None
    commonest_answer: float | None = None
    seed: str | None = None
    seed_validation: "Scores | None" = None
    seed_agreement: float | None = None
    unknown_language: bool | None = None
    assumed_shares: dict[str, float] | None = None
    shares_from: str | None = None
    collapse: str | None = None
    kept_step: int | None = None
    cut: dict[str, float] | None = None

    @classmethod
    def from_json(cls, values: Json) -> "Verdict":
        """Deserialize the output of `to_json`."""
        return cls(**select_known_fields(cls, values))

    def to_json(self) -> Json:
        """Serialize the verdict. A DANN's score keys are present, as `None`, even if they were not measured."""
        values = get_non_null_fields(self)
        if self.outcome != "multilingual":
            values.setdefault("source_validation", None)
            values.setdefault("target_validation", None)
        if self.seed is not None:
            values.setdefault("seed_validation", None)
        return values


@dataclass
class DataGroup:
    """The total and labeled row counts of one language and domain in the source or the target."""

    language: str | None
    domain: str | None
    rows: int
    labelled: int


@dataclass
class Choices:
    """The settings that `train` or `train_mhan` resolved before it built the trainer.

    Attributes:
        recipe: The name of the training recipe.
        extractor_reason: Why `auto` selected its extractor.
        encoder_reason: Why an encoder was added to an MHAN.
        wide_languages: The languages for which LaBSE was selected.
        may_choose_by_language: Whether the default encoder was selected for a target without a language code.
        new_classes: The labeled row count of each class that the source or the base model lacked.
        base_models: The Hub ids of the vectors, the encoder or the model that this one is built on.
        revisions: The commit hash of each Hub model that the run loaded, by its id.
        alignments: For each language whose vectors were rotated, the `method`, `seeds` and `precision`.
        unaligned: Whether the languages have separate vectors that were not aligned.
    """

    recipe: str | None = None
    extractor_reason: str | None = None
    encoder_reason: str | None = None
    wide_languages: list[str] | None = None
    may_choose_by_language: bool | None = None
    new_classes: dict[str, int] | None = None
    base_models: list[str] | None = None
    revisions: dict[str, str] | None = None
    alignments: dict[str, Json] | None = None
    unaligned: bool | None = None


@dataclass
class RunRecord:
    """The persisted metadata of a run.

    Attributes:
        verdict: The outcome and diagnostics.
        data: The groups of the `source` and of the `target`.
        settings: The training arguments that affect the model.
        choices: The settings that were resolved before training.
        named_columns: Those of `domain` and `language` whose column the user named explicitly.
        coverage: For each language, the fraction of the words that have a vector.
        all_texts_hashed: Whether the training texts of every base model are known.
        history: The trainer's logs.
    """

    verdict: Verdict
    data: dict[str, list[DataGroup]]
    settings: Json
    choices: Choices = field(default_factory=Choices)
    named_columns: list[str] = field(default_factory=list)
    coverage: dict[str, float] = field(default_factory=dict)
    all_texts_hashed: bool = True
    history: list[Json] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: Json) -> "RunRecord":
        """Deserialize the `run.json` content of this release or of an earlier one."""
        arguments = select_known_fields(cls, values)
        arguments["verdict"] = Verdict.from_json(values["verdict"])
        arguments["choices"] = Choices(**select_known_fields(Choices, values))
        arguments["data"] = {}
        for side, groups in values["data"].items():
            arguments["data"][side] = [DataGroup(**select_known_fields(DataGroup, group)) for group in groups]
        return cls(**arguments)

    def to_json(self) -> Json:
        """Serialize to the content of `run.json`, with the fields of `choices` flattened into the top level."""
        values = asdict(self) | {"verdict": self.verdict.to_json()}
        del values["choices"]
        history = values.pop("history")  # the longest value is serialized last
        return values | get_non_null_fields(self.choices) | {"history": history}
