"""The directory of an ONNX export, and its `config.json`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hf_dann.errors import InputError
from hf_dann.files import create_staging_directory, translate_write_errors
from hf_dann.runs.directory import CARD_FILE, CONFIG_FILE, lock_directory
from hf_dann.runs.record import select_known_fields

MODEL_TYPE = "dann-onnx"
GRAPH_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
EXPORT_FILES = (GRAPH_FILE, TOKENIZER_FILE, CARD_FILE, CONFIG_FILE)  # in publication order


@dataclass
class ExportConfig:
    """The settings required to run an export, and the results of its validation.

    Attributes:
        labels: The label names, in the column order of the graph's `probabilities`.
        threshold: For a multi-label model, the probability above which a label is predicted.
        languages: The language codes that `language_ids` index, if the graph has that input.
        max_length: The number of tokens to which a text is truncated.
        max_characters: The number of characters to which a text is truncated.
        special_tokens: The number of token ids of an empty text, which has no label.
        extractor: The name of the model's feature extractor.
        vocab_size: The number of tokens in the exported tokenizer.
        largest_difference: The maximum absolute difference from the model's probabilities, before quantization, on
            texts whose tokens the export has.
        base_models: The Hub ids of the models that this one is built on.
        weight_bits: The bit width of an encoder's weight matrices.
        agreement: With a pruned vocabulary, the fraction of held-out texts that get the model's prediction.
        held_out_rows: The number of texts on which `agreement` was measured.
        unknown_token_ids: A text with only these ids besides the special tokens has no label either.
    """

    labels: list[str]
    threshold: float | None
    languages: list[str]
    max_length: int
    max_characters: int
    special_tokens: int
    extractor: str
    vocab_size: int
    largest_difference: float
    base_models: list[str] = field(default_factory=list)
    weight_bits: int = 32
    agreement: float | None = None
    held_out_rows: int = 0
    unknown_token_ids: list[int] = field(default_factory=list)

    def save(self, directory: Path) -> None:
        """Write `config.json` to `directory`, adding the standard Hugging Face keys `id2label` and `problem_type`."""
        task_prefix = "single" if self.threshold is None else "multi"
        hugging_face_fields = {
            "id2label": dict(enumerate(self.labels)),
            "problem_type": f"{task_prefix}_label_classification",
        }
        settings = {"model_type": MODEL_TYPE, **hugging_face_fields, **asdict(self)}
        (directory / CONFIG_FILE).write_text(json.dumps(settings, indent=1), encoding="utf-8")

    @classmethod
    def load_if_present(cls, directory: str | os.PathLike[str]) -> "ExportConfig | None":
        """Load the configuration of the export in `directory`, or return `None` if it holds no export."""
        try:
            settings = json.loads(Path(directory, CONFIG_FILE).expanduser().read_bytes())
        except (OSError, ValueError):
            return None
        if not isinstance(settings, dict) or settings.get("model_type") != MODEL_TYPE:
            return None
        return cls(**select_known_fields(cls, settings))

    def format_summary(self) -> str:
        """Format the measured difference or agreement between the export and its model."""
        if self.agreement is None:
            return f"Its probabilities are the model's to within {self.largest_difference:.0e}."
        quantization_note = (
            f", and the encoder's weights have {self.weight_bits} bits" if self.extractor == "encoder" else ""
        )
        summary = f"The vocabulary is cut to {self.vocab_size:,} tokens{quantization_note}."
        from hf_dann.metrics import compute_interval, is_informative  # loading a model does not need scikit-learn

        if not is_informative(self.held_out_rows):
            return f"{summary} The {self.held_out_rows} held-out texts are too few to measure its agreement."
        low, high = compute_interval(round(self.agreement * self.held_out_rows), self.held_out_rows)
        return (
            f"{summary} It gives the model's answer for {self.agreement:.1%} of {self.held_out_rows:,} held-out texts "
            f"(95% interval {low:.1%} to {high:.1%})."
        )


@contextmanager
def stage_export_directory(output_directory: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory, and move the export's files from it into `output_directory` on success."""
    if output_directory == "":
        raise InputError("The output directory's name is empty. Name a directory.")
    path = Path(output_directory).expanduser()
    with translate_write_errors(path), lock_directory(path):
        if ExportConfig.load_if_present(path) is not None:
            if not overwrite:
                raise InputError(f"{path} already holds an export. Choose another directory, or pass --overwrite.")
        elif conflicts := [name for name in EXPORT_FILES if (path / name).exists()]:
            raise InputError(f"An export would replace {', '.join(conflicts)} in {path}. Choose another directory.")
        with create_staging_directory(path) as staging_directory:
            yield staging_directory
            for name in EXPORT_FILES:
                (staging_directory / name).replace(path / name)
