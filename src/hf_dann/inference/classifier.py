"""`Classifier`, the public API to load, run, evaluate, export and push a trained model."""

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hf_dann.errors import InputError
from hf_dann.hub.loading import SavedModel
from hf_dann.inference.decisions import check_options
from hf_dann.inference.predictor import Predictor
from hf_dann.runs.exports import ExportConfig

ROWS_PER_TABLE = 32_768


class Classifier(Predictor):
    """A trained DANN or MHAN with its tokenizer.

    In every method, `texts` is one text, a list, or a table with a `text` column, which may be a file's `Path`.
    `language` is one code, or one per text. Only a model with language-specific parameters requires it, and a table's
    `language` column takes precedence.

    Attributes:
        run: The content of `run.json`, including the `verdict`, or `None` if no hf_dann trainer saved the model.

    Example:
        >>> classifier = hf_dann.Classifier.from_pretrained("model")
        >>> classifier.predict("The kettle leaks.") in {"negative", "positive"}
        True
    """

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], device: str | None = None, **hub_options: Any
    ) -> "Classifier":
        """Load a classifier from a model directory or a Hub repository.

        Args:
            name: The directory path or Hub id.
            device: The torch device. The default is CUDA if it is available, else the CPU.
            **hub_options: Hub download options, such as `revision` and `token`.

        Returns:
            The classifier, with its model in evaluation mode.

        Raises:
            InputError: The model is not found, is unfinished or an ONNX export, or has a missing or corrupt file.
        """
        saved = SavedModel(name, **hub_options)
        config = saved.load_config()
        tokenizer = saved.load_tokenizer(config)
        model = saved.load_model(config).to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(model, tokenizer, saved.load_run(), saved.load_training_hashes())

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Save the model, tokenizer, code and card, and the run record and training hashes if they are known.

        Args:
            save_directory: The model directory to write.

        Raises:
            InputError: `save_directory` cannot be written.
        """
        from hf_dann.hub.saving import save_model  # deferred: prediction does not need the card modules

        save_model(self.model, self.tokenizer, save_directory, self.run, self.training_hashes)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload the model, tokenizer, code and card to the Hub.

        Args:
            repo_id: The id of the Hub repository.
            **options: Arguments of `hub.push.push_classifier`, such as `private`, `revision` and `token`.

        Returns:
            The URL of the commit.

        Raises:
            InputError: The card is invalid, or the repository cannot be used as requested.
        """
        from hf_dann.hub.push import push_classifier

        return push_classifier(self, repo_id, **options)

    def export(
        self,
        output_directory: str | os.PathLike[str],
        vocabulary: Any = None,
        *,
        language: str | None = None,
        overwrite: bool = False,
        **table_options: Any,
    ) -> ExportConfig:
        """Export the model as an ONNX graph and a tokenizer that run without torch. Requires the `onnx` extra.

        The export is validated against this classifier before its files are moved into `output_directory`.

        Args:
            output_directory: The directory for the export's files.
            vocabulary: Texts representative of the inference data, as a table or a list of files. The vocabulary is
                pruned to the tokens that such texts need, and an encoder is quantized to the lowest bit width that
                still agrees with this classifier.
            language: The language code of the `vocabulary` rows that have none.
            overwrite: Whether to replace an existing export in `output_directory`.
            **table_options: Arguments of `load_table`, applied to `vocabulary`.

        Returns:
            The content of `config.json`, including the `agreement` on held-out texts of `vocabulary`.

        Raises:
            InputError: The extra is not installed, the model is not exportable, `vocabulary` has too few texts,
                existing files would be replaced, or the export fails validation.
        """
        if missing_packages := [name for name in ("onnx", "onnxruntime", "onnxscript") if find_spec(name) is None]:
            raise InputError(
                f"An export needs the extra 'onnx' of hf-dann. Run: pip install {' '.join(missing_packages)}"
            )
        from hf_dann.inference.export.exporter import export_classifier

        return export_classifier(self, output_directory, vocabulary, language, overwrite, **table_options)

    def predict(self, texts: Any, language: Any = None, *, min_score: float = 0.0, top_k: int | None = None) -> Any:
        """Predict the label of each text, or its list of labels for a multi-label model.

        Args:
            texts: One text, a list of texts, or a table.
            language: One language code, or one per text.
            min_score: The minimum probability of a returned label. `evaluate` finds the value for a target precision.
            top_k: If set, return a list of up to this many labels per text, in descending order of probability.

        Returns:
            One prediction if `texts` is a string, else a list with one per text. The prediction is `None` or `[]` for
            a text that is empty or has no known token.

        Raises:
            InputError: `texts` cannot be read, `language` is invalid, or `min_score` or `top_k` is out of range.

        Example:
            >>> [sorted(labels) for labels in classifier.predict(["The kettle leaks.", ""], top_k=2)]
            [['negative', 'positive'], []]
        """
        check_options(min_score, top_k)
        predictions = self.compute_predictions(*self.parse_inputs(texts, language))
        labels = (
            predictions.get_labels(min_score)
            if top_k is None
            else predictions.get_label_lists(min_score, top_k)[0].to_pylist()
        )
        return labels[0] if isinstance(texts, str) else labels

    def predict_proba(self, texts: Any, language: Any = None) -> np.ndarray:
        """Predict the probability of each label, in the order of `labels`.

        Args:
            texts: One text, a list of texts, or a table.
            language: One language code, or one per text.

        Returns:
            An array of shape `(text_count, num_labels)`, or `(num_labels,)` if `texts` is a string.

        Raises:
            InputError: `texts` cannot be read, or `language` is invalid for the model.
        """
        probabilities = self.compute_predictions(*self.parse_inputs(texts, language)).probabilities
        return probabilities[0] if isinstance(texts, str) else probabilities

    def predict_batches(
        self,
        texts: Any,
        language: Any = None,
        *,
        min_score: float = 0.0,
        top_k: int | None = None,
        keep: Sequence[str] = (),
    ) -> Iterator[pa.Table]:
        """Yield predictions as Arrow tables, for inputs of any size.

        Args:
            texts: One text, a list of texts, or a table.
            language: One language code, or one per text.
            min_score: The minimum probability of a returned label.
            top_k: If set, `labels` and `scores` hold up to this many most probable labels, for either task type.
            keep: Columns of the input table, such as its ids, to insert before the prediction columns.

        Yields:
            Tables in input order with the columns `label` and `score`, or `labels` and `scores` for a multi-label
            model. An empty text has no score.

        Raises:
            InputError: As in `predict`, or a column in `keep` does not exist.
        """
        check_options(min_score, top_k)
        if keep:
            from hf_dann.data import load_table
            from hf_dann.inference.input_columns import join_input_columns, select_input_columns

            table = load_table(texts, texts_only=True)
            input_columns = select_input_columns(table, [keep] if isinstance(keep, str) else keep)
            yield from join_input_columns(
                self.predict_batches(table, language, min_score=min_score, top_k=top_k), input_columns
            )
            return
        text_column, language_ids = self.parse_inputs(texts, language)
        for start in range(0, max(1, len(text_column)), ROWS_PER_TABLE):
            predictions = self.compute_predictions(
                text_column.slice(start, ROWS_PER_TABLE), language_ids[start : start + ROWS_PER_TABLE]
            )
            yield predictions.to_table(min_score, top_k)

    def features(self, texts: Any, language: Any = None) -> np.ndarray:
        """Compute the output of the feature extractor.

        Args:
            texts: One text, a list of texts, or a table.
            language: One language code, or one per text.

        Returns:
            A float32 array of shape `(text_count, output_size)`.

        Raises:
            InputError: `texts` cannot be read, or `language` is invalid for the model.
        """
        base_model = self.model.base_model
        feature_batches = self.run_batches(
            lambda tokens: base_model(**tokens.to_inputs()).pooler_output.float().cpu(),
            *self.parse_inputs(texts, language),
        )
        return torch.cat([torch.zeros(0, base_model.output_size), *feature_batches]).numpy()

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        language: Any = None,
        *,
        precision: float | None = None,
        **table_options: Any,
    ) -> dict[str, Any]:
        """Compute metrics on the labeled rows of a table, or on texts and their `labels`.

        Args:
            data: A labeled table, or the texts if `labels` is passed.
            labels: The label names of the texts in `data`, or a `Dataset`'s `ClassLabel` column.
            language: One language code, or one per text.
            precision: A target precision for which to find the `min_score` of `predict`.
            **table_options: Arguments of `load_table`.

        Returns:
            `accuracy` and its 95% `interval`, `macro_f1`, `micro_f1`, `majority`, `rows` and `distinct_texts`; the
            same `by_domain` and `by_language`; metrics `by_label`, with their `label_intervals`; `overlap`, the number
            of rows that occur in the training data, or `None` if that is unknown; and the row counts of any
            `unknown_labels`, which count as errors. With `precision`, `threshold` has `min_score`, `coverage` and
            `precision`, or is `None` if no threshold reaches it with confidence. Intervals and the threshold count
            each distinct text once.

        Raises:
            InputError: No row has a label, none of the labels is one of the model's, or `precision` is not in (0, 1).

        Example:
            >>> scores = classifier.evaluate("examples/kitchen_test.csv")
            >>> sorted(scores["by_label"])
            ['negative', 'positive']
        """
        from hf_dann.inference.evaluation import convert_labels, evaluate_table  # scikit-learn is slow to import

        data = data if labels is None else {"text": list(data), "label": convert_labels(labels)}
        return evaluate_table(self, data, language, precision, **table_options)

    def explain(self, texts: Any, language: Any = None) -> Any:
        """Predict each text's label and compute an attribution weight for each of its words.

        Args:
            texts: One text, a list of texts, or a table.
            language: One language code, or one per text.

        Returns:
            An `Explanation` if `texts` is a string, else a list with one per text. Both render in a notebook.

        Raises:
            InputError: `texts` cannot be read, or `language` is invalid for the model.
        """
        from hf_dann.inference.explanation import explain_texts

        return explain_texts(self, texts, language)
