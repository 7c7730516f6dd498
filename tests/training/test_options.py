"""Every option of the base `Trainer` takes effect or is rejected before training."""

import dataclasses
import inspect
import pickle
from pathlib import Path

import pytest
import torch
import toy
from hub.helpers import changed, create_trainer, weights
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments, pipeline

import hf_dann
from hf_dann import InputError
from hf_dann.training.step_trainer import compute_smoothed_loss
from hf_dann.training.unsupported import UNSUPPORTED_ARGUMENTS, UNSUPPORTED_VARIABLES

parametrize_model_kind = pytest.mark.parametrize("kind", ["dann", "mhan"])

WEIGHT_CHANGING_OPTIONS = {
    "per_device_train_batch_size": 5,
    "learning_rate": 0.01,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 3,
    "optim": "adafactor",
    "weight_decay": 0.1,
    "adam_beta1": 0.5,
    "adam_beta2": 0.9,
    "adam_epsilon": 0.01,
    "gradient_accumulation_steps": 2,
    "max_grad_norm": 0.01,
    "label_smoothing_factor": 0.2,
    "seed": 1,
    "data_seed": 1,
    "max_steps": 5,
}
REJECTED_OPTIONS = {
    "fsdp": "full_shard",
    "deepspeed": {"zero_optimization": {"stage": 2}},
    "parallelism_config": object(),
    "auto_find_batch_size": True,
    "train_sampling_strategy": "sequential",
    "neftune_noise_alpha": 5.0,
    "use_liger_kernel": True,
    "torch_compile": True,
    "torch_compile_backend": "inductor",
    "label_names": ["stars"],
    "bf16_full_eval": True,
    "fp16_full_eval": True,
    "batch_eval_metrics": True,
    "eval_do_concat_batches": False,
    "dataloader_in_order": False,
    "accelerator_config": {"split_batches": True},
    "gradient_checkpointing": True,
}
# The base `Trainer` implements these options, or they are tested separately here or in tests/hub.
INHERITED_PREFIXES = ("logging_", "log_", "eval_", "save_", "hub_", "ddp_", "dataloader_", "trackio_", "do_")
INHERITED_OPTIONS = """
output_dir num_train_epochs lr_scheduler_kwargs optim_args optim_target_modules average_tokens_across_devices bf16 fp16
tf32 activation_checkpointing activation_checkpointing_kwargs gradient_checkpointing_kwargs torch_compile_mode
liger_kernel_config use_cache torch_empty_cache_steps include_num_input_tokens_seen disable_tqdm report_to run_name
project per_device_eval_batch_size prediction_loss_only include_for_metrics enable_jit_checkpoint push_to_hub
load_best_model_at_end metric_for_best_model greater_is_better ignore_data_skip restore_callback_states_from_checkpoint
full_determinism use_cpu remove_unused_columns length_column_name fsdp_config debug skip_memory_metrics
resume_from_checkpoint local_rank warmup_ratio
"""
WORKER_OPTIONS = {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "fork"}
TRAINER_PARAMETERS = """
self model args data_collator train_dataset eval_dataset processing_class model_init compute_loss_func compute_metrics
callbacks optimizers optimizer_cls_and_kwargs preprocess_logits_for_metrics
"""


def train_and_get_weights(kind, directory, trainer_options=None, **arguments):
    trainer = create_trainer(kind, directory, trainer_options, **{"max_steps": 6, **arguments})
    trainer.train()
    return weights(trainer.model.base_model)


@pytest.fixture(scope="module")
def default_weights(tmp_path_factory):
    return {kind: train_and_get_weights(kind, tmp_path_factory.mktemp(kind)) for kind in ("dann", "mhan")}


def test_all_transformers_options_are_classified():
    names = {
        field.name for field in dataclasses.fields(TrainingArguments) if not field.name.startswith(INHERITED_PREFIXES)
    }
    assert names - {*WEIGHT_CHANGING_OPTIONS, *REJECTED_OPTIONS, *INHERITED_OPTIONS.split()} == set()
    assert set(inspect.signature(Trainer.__init__).parameters) <= set(TRAINER_PARAMETERS.split())
    assert set(UNSUPPORTED_ARGUMENTS) <= set(REJECTED_OPTIONS)


@parametrize_model_kind
def test_supported_arguments_change_weights(kind, default_weights, tmp_path):
    assert not changed(default_weights[kind], train_and_get_weights(kind, tmp_path))
    results = {
        name: train_and_get_weights(kind, tmp_path, **{name: value}) for name, value in WEIGHT_CHANGING_OPTIONS.items()
    }
    assert [name for name, actual in results.items() if not changed(default_weights[kind], actual)] == []


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated:FutureWarning")
@pytest.mark.parametrize("name", REJECTED_OPTIONS)
def test_unsupported_arguments_are_rejected(name, tmp_path):
    with pytest.raises(InputError, match=f"{name.removesuffix('_backend')}.* is not supported: "):
        create_trainer("dann", tmp_path, **{name: REJECTED_OPTIONS[name]})


@pytest.mark.parametrize("name", UNSUPPORTED_VARIABLES)
def test_launcher_features_are_rejected(name, tmp_path, monkeypatch):
    monkeypatch.setenv(name, "INDUCTOR" if "DYNAMO" in name else "true")
    with pytest.raises(InputError, match=f"{name}=.*accelerate launch"):
        create_trainer("dann", tmp_path)
    monkeypatch.setenv(name, "NO" if "DYNAMO" in name else "false")
    assert create_trainer("dann", tmp_path).args.max_steps == 12


@parametrize_model_kind
def test_loader_gets_multiprocessing_context(kind, tmp_path):
    trainer = create_trainer(kind, tmp_path, max_steps=1)
    trainer.train()
    trainer.args.dataloader_num_workers, trainer.args.dataloader_multiprocessing_context = 1, "spawn"
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader(toy.reviews("books", 5))):
        assert loader.multiprocessing_context.get_start_method() == "spawn"
        assert len(pickle.loads(pickle.dumps(loader.collate_fn))([0, 1])["labels"]) == 2


def test_none_is_kept_for_nullable_options(tmp_path):
    options = {"recipe": "paper", "vectors": toy.vectors(), "max_steps": 1, "verbose": False}
    assert hf_dann.train(toy.reviews("books", 20), max_norm=None, **options).model.config.max_norm is None
    assert hf_dann.train(toy.reviews("books", 20), dropout=None, **options).model.config.dropout == 0.5


@pytest.mark.parametrize(
    "option", [{"vocab_size": 9}, {"num_domains": 5}, {"problem_type": "regression"}, {"encoder_pooling": {"a": 1}}]
)
def test_derived_settings_are_rejected(option):
    for train in (hf_dann.train, hf_dann.train_mhan)[: 1 if "num_domains" in option else 2]:
        with pytest.raises(InputError, match=f"{next(iter(option))} cannot be set"):
            train(toy.reviews("books", 20), vectors=toy.vectors(), **option)


def test_length_above_encoder_limit_is_rejected(base_encoder_directory):
    with pytest.raises(InputError, match=r"max_length is 2,048, but the encoder .* at most 66 tokens"):
        hf_dann.train(toy.reviews("books", 20), encoder=base_encoder_directory, max_length=2048)
    with pytest.raises(InputError, match=r"encoder_length is 65, but the encoder .* at most 64 tokens"):
        hf_dann.new_mhan({"en": toy.LABELS}, encoder=base_encoder_directory, encoder_length=65)
    assert (
        hf_dann.new_mhan({"en": toy.LABELS}, encoder=base_encoder_directory, encoder_length=9)[0].pretrained.length == 9
    )


@pytest.mark.parametrize("option", [{"problem_type": "regression"}, {"num_labels": 1}])
def test_regression_is_rejected_at_load(option, trained):
    with pytest.raises(ValueError, match="only classify"):
        AutoModelForSequenceClassification.from_pretrained(trained("avg"), ignore_mismatched_sizes=True, **option)


def test_adaptation_config_is_applied_and_compared(tmp_path):
    def train(**options):
        source, target = toy.reviews("books", 40), toy.unlabelled(toy.reviews("kitchen", 30))
        return hf_dann.train(source, target, tmp_path, vectors=toy.vectors(), max_steps=2, verbose=False, **options)

    assert train().run["verdict"]["outcome"] == "small-target"
    adaptation = hf_dann.AdaptationConfig(min_unlabeled_rows=20)
    with pytest.raises(InputError, match="started with other min_unlabeled_rows"):
        train(adaptation=adaptation, resume=True)
    run = train(adaptation=adaptation, overwrite=True).run
    assert (run["verdict"]["seed"], run["settings"]["min_unlabeled_rows"]) == ("source-only model", 20)
    for value in (-1, 2.5, "4"):
        with pytest.raises(InputError, match="max_clusters must be a non-negative int"):
            hf_dann.AdaptationConfig(max_clusters=value)


def test_adaptation_config_documents_and_uses_every_field():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(hf_dann.__file__).parent.rglob("*.py"))
    names = [field.name for field in dataclasses.fields(hf_dann.AdaptationConfig)]
    assert [name for name in names if f" {name}: " not in hf_dann.AdaptationConfig.__doc__] == []
    assert [name for name in names if f"config.{name}" not in source] == []


def test_collator_and_checkpoint_arguments_are_rejected(tmp_path):
    with pytest.raises(InputError, match="data_collator is not supported"):
        create_trainer("mhan", tmp_path, {"data_collator": lambda rows: rows})
    with pytest.raises(InputError, match="resume=True"):
        hf_dann.train(toy.reviews("books"), resume_from_checkpoint="checkpoint-1")


def compute_cross_entropy(outputs, labels, num_items_in_batch):
    return functional.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    "options", [{"label_smoothing_factor": 0.1}, {"trainer_options": {"compute_loss_func": compute_cross_entropy}}]
)
def test_critic_is_active_with_custom_label_loss(options, tmp_path):
    weak, strong = (
        train_and_get_weights("dann", tmp_path, adversarial_weight=value, **options) for value in (0.1, 2.0)
    )
    assert changed(weak, strong)


@parametrize_model_kind
def test_compute_loss_func_replaces_only_label_loss(kind, tmp_path):
    def train_with_loss(loss_function):
        return train_and_get_weights(
            kind, tmp_path, {"compute_loss_func": loss_function}, gradient_accumulation_steps=2
        )

    def compute_class_weighted_loss(outputs, labels, **_):
        return (functional.cross_entropy(outputs.logits, labels, reduction="none") * (1 + (labels == 0))).mean()

    torch.testing.assert_close(train_with_loss(compute_cross_entropy), train_with_loss(None), atol=1e-5, rtol=0)
    assert changed(train_with_loss(compute_class_weighted_loss), train_with_loss(None))


def test_label_smoothing_ignores_masked_labels():
    logits, labels = torch.randn(9, 4), torch.arange(9) % 4
    with_absent_label = functional.pad(logits, (0, 1), value=-1e4)
    expected = functional.cross_entropy(logits, labels, label_smoothing=0.2)
    torch.testing.assert_close(compute_smoothed_loss(with_absent_label, labels, 0.2), expected)


def test_activation_checkpointing_preserves_weights(base_encoder_directory):
    def train_and_count_forwards(**options):
        training_flags = []

        class ForwardCounter(TrainerCallback):
            def on_train_begin(self, args, state, control, model, **kwargs):
                model.dann.extractor.encoder.encoder.layer[0].intermediate.register_forward_pre_hook(
                    lambda module, _: training_flags.append(module.training)
                )

        source, target = toy.reviews("books", 60), toy.unlabelled(toy.reviews("kitchen", 60))
        options |= {
            "encoder": base_encoder_directory,
            "max_steps": 3,
            "callbacks": [ForwardCounter()],
            "verbose": False,
        }
        return weights(hf_dann.train(source, target, **options).model), sum(training_flags)

    (expected, default_forward_count), (actual, checkpointed_forward_count) = (
        train_and_count_forwards(),
        train_and_count_forwards(activation_checkpointing=True),
    )
    assert checkpointed_forward_count == 2 * default_forward_count > 0
    torch.testing.assert_close(actual, expected)


@parametrize_model_kind
def test_hyperparameter_trials_match_independent_runs(kind, tmp_path):
    import optuna

    options = {"max_steps": -1, "trainer_options": {"eval_dataset": toy.reviews("books", 40, seed=1)}}
    template, results = create_trainer(kind, tmp_path, **options), []

    class TrialRecorder(TrainerCallback):
        def on_train_end(self, args, state, control, model, **kwargs):
            results.append((args.learning_rate, args.num_train_epochs, state.global_step, weights(model)))

    data = {"target_dataset": template.inputs.targets} if kind == "dann" else {}
    search_trainer = type(template)(
        model_init=lambda: create_trainer(kind, tmp_path).model,
        args=template.args,
        train_dataset=template.inputs.sources,
        eval_dataset=template.eval_dataset,
        processing_class=template.processing_class,
        callbacks=[TrialRecorder()],
        **data,
    )
    grid = {"learning_rate": [0.001, 0.01], "num_train_epochs": [1.0, 2.5]}
    best = search_trainer.hyperparameter_search(
        lambda trial: {name: trial.suggest_categorical(name, values) for name, values in grid.items()},
        lambda metrics: metrics["eval_accuracy"],
        n_trials=4,
        direction="maximize",
        sampler=optuna.samplers.GridSampler(grid, seed=0),
    )
    assert set(best.hyperparameters) == set(grid)
    assert len({result[:2] for result in results}) == 4
    for learning_rate, epoch_count, step_count, actual in results:
        reference_trainer = create_trainer(
            kind, tmp_path, learning_rate=learning_rate, num_train_epochs=epoch_count, **options
        )
        assert reference_trainer.train().global_step == step_count
        assert not changed(actual, weights(reference_trainer.model))


@parametrize_model_kind
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_evaluation_loader_and_optimizer_options(kind, default_weights, tmp_path):
    table = toy.reviews("books", 20, seed=1)
    assert "eval_accuracy" not in create_trainer(kind, tmp_path, prediction_loss_only=True).evaluate(table)
    options = {
        "preprocess_logits_for_metrics": lambda logits, _: logits.argmax(1),
        "compute_metrics": lambda output: {"axes": output.predictions.ndim, "inputs": len(output.inputs)},
    }
    metrics = create_trainer(kind, tmp_path, options, include_for_metrics=["inputs"]).evaluate(table)
    assert (metrics["eval_axes"], metrics["eval_inputs"]) == (1, 20)
    assert not changed(default_weights[kind], train_and_get_weights(kind, tmp_path, **WORKER_OPTIONS))
    sgd = {"optimizer_cls_and_kwargs": (torch.optim.SGD, {"lr": 0.1})}
    assert changed(default_weights[kind], train_and_get_weights(kind, tmp_path, sgd))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_pipeline_supports_half_precision(any_model_directory, dtype):
    texts = list(toy.reviews("kitchen", 5, seed=3).text)
    float32_pipeline, half_pipeline = (
        pipeline("text-classification", str(any_model_directory), dtype=model_dtype)
        for model_dtype in (torch.float32, dtype)
    )
    assert half_pipeline.model.dtype == dtype
    for expected, actual in zip(
        *(classify(texts, language="de", top_k=None) for classify in (float32_pipeline, half_pipeline)), strict=True
    ):
        by_label = {entry["label"]: entry["score"] for entry in expected}
        assert {entry["label"]: entry["score"] for entry in actual} == pytest.approx(by_label, abs=0.05)


def test_checkpoint_push_uses_overridden_hook(tmp_path, monkeypatch):
    """The inherited `_push_from_checkpoint` would upload all of `output_dir`, including the pickled arguments."""
    calls = []
    monkeypatch.setattr(hf_dann.DannTrainer, "init_hf_repo", lambda *args, **kwargs: None)
    monkeypatch.setattr(hf_dann.DannTrainer, "_push_from_checkpoint", lambda _, directory: calls.append(directory))
    create_trainer("dann", tmp_path, push_to_hub=True, save_strategy="steps", save_steps=6).train()
    assert calls == [str(tmp_path / f"checkpoint-{step}") for step in (6, 12)]
