"""Classification tasks: the loss, decision rule, class prior and metrics of single-label and multi-label data."""

from hf_dann.models.configuration import TextConfig
from hf_dann.tasks.base import Task
from hf_dann.tasks.multi_label import MultiLabelTask
from hf_dann.tasks.single_label import SingleLabelTask

__all__ = ["MultiLabelTask", "SingleLabelTask", "Task", "create_task"]


def create_task(config: TextConfig) -> Task:
    """Return the task of a model with this configuration."""
    return (MultiLabelTask if config.multi_label else SingleLabelTask)(config.num_labels)
