"""The result of a training run, as stored in a model directory."""

import numpy as np

from hf_dann.models import DannTokenizer
from hf_dann.models.modeling_base import ClassificationModel
from hf_dann.runs.record import Json, RunRecord


class TrainedModel:
    """A model with its tokenizer and training metadata.

    Attributes:
        model: The network, in evaluation mode.
        tokenizer: The model's tokenizer.
        run: The content of `run.json`, including the `verdict`, or `None` if no hf_dann trainer saved the model.
        training_hashes: The hashes of the training texts, or `None` if they are unknown.
    """

    def __init__(
        self,
        model: ClassificationModel,
        tokenizer: DannTokenizer,
        run: Json | None = None,
        training_hashes: np.ndarray | None = None,
    ) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.run = run
        self.training_hashes = training_hashes

    @property
    def record(self) -> RunRecord | None:
        """The content of `run` as a `RunRecord`, or `None`."""
        return RunRecord.from_json(self.run) if self.run else None

    @property
    def labels(self) -> list[str]:
        """The label names, in the column order of `predict_proba`."""
        return self.model.config.label_names
