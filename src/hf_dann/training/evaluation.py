"""The evaluation of a Trainer whose datasets hold text."""

from typing import Any, override

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers.trainer_utils import EvalLoopOutput

from hf_dann.data import load_table
from hf_dann.data.examples import Examples, tokenize_tables
from hf_dann.data.label_tensors import is_labelled
from hf_dann.data.tables import TableSource
from hf_dann.errors import InputError
from hf_dann.metrics import compute_metrics, compute_scores_by_group
from hf_dann.training.hub_trainer import HubTrainer

LOADER_OPTIONS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "multiprocessing_context")


class EvaluatingTrainer(HubTrainer):
    """A Trainer that evaluates anything that `load_table` takes, and logs accuracy and F1."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The source is kept beside its examples, so that its id is not reused.
        self.tokenized_tables: dict[int, tuple[TableSource, Examples]] = {}
        self.eval_examples: Examples | None = None

    def get_loader_options(self) -> dict[str, Any]:
        """Return the `dataloader_*` arguments as keyword arguments of a `DataLoader`."""
        return {name: getattr(self.args, f"dataloader_{name}", None) for name in LOADER_OPTIONS}

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        """Return padded batches of a table, which is tokenized once."""
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict):
            eval_dataset = self.eval_dataset[eval_dataset]
        source = self.eval_dataset if eval_dataset is None else eval_dataset
        if source is None:
            raise InputError("Evaluation needs an eval_dataset.")
        if id(source) not in self.tokenized_tables:
            examples = tokenize_tables([load_table(source)], self.processing_class, self.model.config)
            self.tokenized_tables[id(source)] = source, examples
        self.eval_examples = examples = self.tokenized_tables[id(source)][1]
        indices: Any = range(len(examples))
        loader = DataLoader(
            indices, self.args.eval_batch_size, collate_fn=examples.build_padded_inputs, **self.get_loader_options()
        )
        return self.accelerator.prepare(loader)

    @override
    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        return self.get_eval_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: DataLoader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        """Add accuracy and F1, overall and for each language and domain, to the results of `compute_metrics`."""
        loss_only, examples = self.args.prediction_loss_only, self.eval_examples
        output = super().evaluation_loop(dataloader, description, loss_only, ignore_keys, metric_key_prefix)
        has_logits = not loss_only and self.preprocess_logits_for_metrics is None
        if has_logits and examples and output.metrics is not None and (mask := is_labelled(examples.labels)).any():
            decisions = self.model.decide(torch.tensor(output.predictions), examples.tokens.languages)[mask].numpy()
            labels, subset_names = (
                examples.labels[mask].numpy(),
                ["_".join(filter(None, pair)) for pair in examples.subsets],
            )
            by_subset = compute_scores_by_group(
                labels, decisions, np.array(subset_names)[examples.subset_ids[mask].numpy()]
            )
            for subset_name, subset_scores in {"": compute_metrics(labels, decisions), **by_subset}.items():
                for name in ("accuracy", "macro_f1", "micro_f1"):
                    key = "_".join(filter(None, [metric_key_prefix, subset_name, name]))
                    output.metrics.setdefault(key, subset_scores[name])
        return output
