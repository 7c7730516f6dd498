"""Another text classifier as the teacher."""

import os
from collections.abc import Callable
from typing import Any, override

import torch
from datasets import Dataset
from torch import Tensor
from transformers import AutoConfig, pipeline

from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.data import collect_label_names
from hf_dann.data.columns import format_list
from hf_dann.downloads import ModelSource, translate_hub_read_errors
from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models.configuration import TextConfig
from hf_dann.processes import get_process_count, map_across_processes
from hf_dann.teachers.base import Teacher, TeacherInputs


class ExternalTeacher(Teacher):
    """A `Classifier`, or any text classifier in a directory or on the Hub.

    Args:
        model: The classifier, its directory or its Hub id.
        student: The student's configuration.
        sources: The source tables.

    Raises:
        InputError: It lacks a label of the source, or has one that the student lacks. Case is ignored.
    """

    def __init__(self, model: PathLike | Classifier, student: TextConfig, sources: list[Dataset]) -> None:
        if isinstance(model, Classifier):
            config = model.model.config
        else:
            with translate_hub_read_errors(os.fspath(model), "teacher"):
                source = ModelSource(model)
                config = AutoConfig.from_pretrained(source.fetch_config(), trust_remote_code=False)
            model = source.pinned_spec
        self.model, self.is_classifier = model, isinstance(config, TextConfig)
        self.labels = [config.id2label[index] for index in range(config.num_labels)]
        source_labels = collect_label_names(sources)
        keys, student_keys = ([name.casefold() for name in names] for names in (self.labels, student.label_names))
        if not {name.casefold() for name in source_labels} <= set(keys) <= set(student_keys):
            raise InputError(
                f"The teacher's labels are {format_list(self.labels)}, "
                f"but the source's are {format_list(source_labels)}."
            )
        self.label_ids = [student_keys.index(key) for key in keys]

    def load_model(self, device: torch.device, activation: str) -> Callable[[Dataset], Tensor]:
        """Return a function from a table to its probabilities, in the order of the teacher's labels."""
        if self.is_classifier:
            model = self.model
            classifier = model if isinstance(model, Classifier) else Classifier.from_pretrained(model, str(device))
            return lambda table: torch.from_numpy(classifier.predict_proba(table))
        with translate_hub_read_errors(str(self.model), "teacher"):
            source = ModelSource(str(self.model))
            source.fetch_tokenizer()
            classify: Any = pipeline(
                "text-classification", source.fetch_model(), device=device, trust_remote_code=False
            )
        options = {
            "max_length": min(512, classify.tokenizer.model_max_length),
            "batch_size": 1 if device.type == "cpu" else 32,
        }

        def predict_probabilities(table: Dataset) -> Tensor:
            results = classify(
                list(table["text"]), top_k=None, truncation=True, function_to_apply=activation, **options
            )
            rows = [{entry["label"]: entry["score"] for entry in result} for result in results]
            return torch.tensor([[row[name] for name in self.labels] for row in rows])

        return predict_probabilities

    @override
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        context, task, shards = inputs.context, inputs.context.task, []
        for table in context.examples.select_tables(inputs.target_indices):
            shard_count = min(len(table), get_process_count())
            shards += [table.shard(shard_count, index, contiguous=True) for index in range(shard_count)]
        predict = self.load_model(context.model.device, "softmax" if task.has_exclusive_classes else "sigmoid")
        probabilities = torch.zeros(len(inputs.target_indices), task.num_labels)
        probabilities[:, self.label_ids] = torch.cat(map_across_processes(predict, shards))
        logits = task.center_logits(task.to_logits(probabilities, floor=1e-7))
        unknown_classes = sorted(set(range(task.num_labels)) - set(self.label_ids))
        return TeacherOutput(inputs.target_indices, logits, "teacher", unknown_classes=unknown_classes)
