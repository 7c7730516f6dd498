"""Resuming, overwrite protection and integrity checks of model directories."""

import errno
import gc
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import toy
from safetensors.torch import load_file
from transformers import TrainerCallback

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.vectors import Vectors


class InterruptCallback(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def train(directory, kind="adapt", **options):
    options = {"vectors": toy.vectors(), "max_steps": 24, "save_steps": 5, "hidden_size": 8, "verbose": False} | options
    if kind == "mhan":
        return hf_dann.train_mhan(toy.multi_label(toy.multilingual()), directory, patience=99, **options)
    return hf_dann.train(
        toy.reviews("books"), toy.unlabelled(toy.reviews("kitchen")), directory, recipe=kind, filter_maps=4, **options
    )


def train_until_interrupt(directory, step, *arguments, **options):
    with pytest.raises(KeyboardInterrupt):
        train(directory, *arguments, callbacks=[InterruptCallback(step)], **options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("adapt", {}), ("paper", {}), ("mhan", {}), ("adapt", {"gradient_accumulation_steps": 2, "bf16": True})],
)
def test_resumed_run_matches_uninterrupted_run(tmp_path, kind, options):
    uninterrupted = train(tmp_path / "uninterrupted", kind, **options)
    train_until_interrupt(tmp_path / "interrupted", 2, kind, **options)
    for step in (7, 12, 22):
        train_until_interrupt(tmp_path / "interrupted", step, kind, resume=True, **options)
    # A process killed during a save leaves a checkpoint with a truncated trainer_state.json.
    (tmp_path / "interrupted/checkpoint-23").mkdir()
    (tmp_path / "interrupted/checkpoint-23/trainer_state.json").write_text('{"global')
    resumed = train(tmp_path / "interrupted", kind, resume=True, **options)
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("uninterrupted", "interrupted")), atol=0, rtol=0
    )
    assert resumed.run["verdict"] == uninterrupted.run["verdict"]
    assert resumed.model.config.thresholds == uninterrupted.model.config.thresholds
    assert not list((tmp_path / "interrupted").glob("checkpoint-*"))


@pytest.mark.parametrize("extractor", ["auto", "cnn"])
@pytest.mark.parametrize("interrupted_stage", ["self-training", "step 2", "step 7"])
def test_resume_skips_finished_stages(default_encoder, tmp_path, monkeypatch, extractor, interrupted_stage):
    def run_training(directory, **options):
        source, target = toy.reviews("books"), toy.unlabelled(toy.reviews("kitchen"))
        options |= {"extractor": extractor, "max_steps": 12, "save_steps": 5, "verbose": False}
        return hf_dann.train(source, target, tmp_path / directory, **options)

    uninterrupted = run_training("uninterrupted")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if interrupted_stage == "self-training":
            patch.setattr("hf_dann.adaptation.pseudo_labeler.PseudoLabeler.fit", Mock(side_effect=KeyboardInterrupt))
        run_training("interrupted", callbacks=[InterruptCallback(2 if interrupted_stage == "step 2" else 7)])
    with pytest.raises(InputError, match="unfinished run"):
        run_training("interrupted")
    with pytest.raises(InputError, match="started with other seed"):
        run_training("interrupted", resume=True, seed=1)

    monkeypatch.delattr("hf_dann.teachers.encoder.fit_encoder")
    if interrupted_stage != "self-training":
        monkeypatch.delattr("hf_dann.adaptation.pseudo_labeler.PseudoLabeler.fit")
    assert run_training("interrupted", resume=True).run["verdict"] == uninterrupted.run["verdict"]
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("uninterrupted", "interrupted")), atol=0, rtol=0
    )
    assert [file.name for file in (tmp_path / "interrupted").glob("*.safetensors")] == ["model.safetensors"]


def test_overwrite_discards_stage_cache(tmp_path):
    train_until_interrupt(tmp_path / "reused", 2, seed=1)
    fresh, reused = train(tmp_path / "fresh"), train(tmp_path / "reused", overwrite=True)
    torch.testing.assert_close(fresh.model.state_dict(), reused.model.state_dict(), atol=0, rtol=0)


def test_unfinished_directory_requires_resume(tmp_path):
    train_until_interrupt(tmp_path, 7)
    with pytest.raises(InputError, match=r"unfinished.*--resume"):
        Classifier.from_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"unfinished run.*--resume"):
        train(tmp_path)
    with pytest.raises(InputError, match="started with other seed"):
        train(tmp_path, resume=True, seed=1)
    assert (tmp_path / "checkpoint-5/model.safetensors").is_file()


def test_overwrite_keeps_model_until_run_completes(tmp_path):
    train(tmp_path)
    weights = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="already holds a model"):
        train(tmp_path, seed=1)
    train(tmp_path, resume=True)
    train_until_interrupt(tmp_path, 7, seed=1, overwrite=True)
    assert Classifier.from_pretrained(tmp_path).run["settings"]["seed"] == 42
    assert (tmp_path / "model.safetensors").read_bytes() == weights
    train(tmp_path, seed=1, resume=True)
    assert Classifier.from_pretrained(tmp_path).run["settings"]["seed"] == 1


def test_unrelated_files_are_preserved(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        train(tmp_path, resume=True)
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.parametrize("name", ["README.md", "config.json", "layers.py", "checkpoint-5/notes.txt"])
def test_overwrite_rejects_conflicting_files(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"would replace {name.split('/')[0]}"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "{}"


def test_overwrite_preserves_other_files_and_default_permissions(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    train(tmp_path, max_steps=3, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len({file.stat().st_mode for file in tmp_path.iterdir() if file.suffix != ".py"}) == 1


def test_empty_output_path_is_rejected():
    with pytest.raises(InputError, match="name is empty"):
        train("")


@pytest.mark.parametrize(
    "file", ["model.safetensors", "tokenizer.json", "config.json", "run.json", "training_hashes.npy"]
)
def test_truncated_file_is_reported(tmp_path, file):
    train(tmp_path, max_steps=3)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-200])
    with pytest.raises(InputError, match=f"its {file} is damaged"):
        Classifier.from_pretrained(tmp_path)


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json"])
def test_missing_file_is_reported(trained, tmp_path, file):
    shutil.copytree(trained("avg"), tmp_path / "model", ignore=shutil.ignore_patterns(file))
    with pytest.raises(InputError, match=f"has no {file}"):
        Classifier.from_pretrained(tmp_path / "model")


def test_mismatched_model_files_are_reported(trained, tmp_path):
    vectors = toy.vectors()
    other_model = hf_dann.new_dann(
        toy.LABELS, vectors=Vectors(vectors.words[:50], vectors.matrix[:50]), extractor="avg"
    )
    Classifier(*other_model).save_pretrained(tmp_path / "other")
    for file, message in (("tokenizer.json", "belongs to another model"), ("model.safetensors", "does not fit")):
        directory = shutil.copytree(trained("avg"), tmp_path / file)
        shutil.copy(tmp_path / "other" / file, directory)
        with pytest.raises(InputError, match=f"{file} .*{message}"):
            Classifier.from_pretrained(directory)


def test_concurrent_training_is_locked_out(tmp_path):
    class ConcurrentTrainingCallback(TrainerCallback):
        def on_train_begin(self, *arguments, **options):
            with pytest.raises(InputError, match="Another training or export is writing"):
                train(tmp_path, seed=1, overwrite=True)

    train(tmp_path, max_steps=3, callbacks=[ConcurrentTrainingCallback()])
    assert Classifier.from_pretrained(tmp_path).run["settings"]["seed"] == 42
    assert not list(tmp_path.glob(".*"))


def test_resume_of_finished_run_validates_data(tmp_path):
    finished = train(tmp_path, max_steps=3)
    assert (
        train(tmp_path, max_steps=3, resume=True, callbacks=[InterruptCallback(0)]).run["verdict"]
        == finished.run["verdict"]
    )
    options = {"vectors": toy.vectors(), "max_steps": 3, "hidden_size": 8, "filter_maps": 4, "resume": True}
    for source, message in (("gone.csv", "file not found"), (toy.reviews("books", seed=1), "started with other data")):
        with pytest.raises(InputError, match=message):
            hf_dann.train(source, toy.unlabelled(toy.reviews("kitchen")), tmp_path, **options)


def test_resume_compares_vectors_by_content(tmp_path):
    train_until_interrupt(tmp_path / "run", 7, vectors=toy.write_vectors(tmp_path / "a.vec"))
    with pytest.raises(InputError, match="started with other vectors"):
        train(tmp_path / "run", resume=True, vectors=toy.write_vectors(tmp_path / "a.vec", toy.pretrained_vectors()))
    train(tmp_path / "run", resume=True, vectors=toy.write_vectors(tmp_path / "moved.vec"))


def test_encoder_run_resumes_after_transformers_upgrade(tmp_path, base_encoder_directory, monkeypatch):
    options = {"encoder": base_encoder_directory, "max_steps": 6, "save_steps": 2, "verbose": False}
    with pytest.raises(KeyboardInterrupt):
        hf_dann.train(toy.reviews("books"), None, tmp_path, callbacks=[InterruptCallback(3)], **options)
    monkeypatch.setattr("transformers.configuration_utils.__version__", "5.999.0")
    resumed = hf_dann.train(toy.reviews("books"), None, tmp_path, resume=True, **options)
    assert resumed.model.config.encoder_config["transformers_version"] == "5.999.0"


def test_save_pretrained_removes_stale_files(trained, tmp_path):
    directory = shutil.copytree(trained("cnn"), tmp_path / "model")
    (directory / "added_tokens.json").write_text('{"<new>": 30000}')
    Classifier(*hf_dann.new_dann(toy.LABELS, vectors=toy.vectors())).save_pretrained(directory)
    stale_files = {"added_tokens.json", "run.json", "training_hashes.npy", "finished.json"}
    assert not stale_files & {file.name for file in directory.iterdir()}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs the list of this process's mapped files")
def test_loaded_model_releases_memory_map(trained, tmp_path):
    classifier = Classifier.from_pretrained(shutil.copytree(trained("cnn"), tmp_path / "model"))
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert classifier.predict("gooda goodb") == "good"


def test_failed_replacement_rolls_back(tmp_path, monkeypatch):
    train(tmp_path, max_steps=3)
    original_replace = Path.replace

    def replace_unless_in_use(path, target):
        if tmp_path / "model.safetensors" in (path, target):
            raise PermissionError(errno.EACCES, "The file is used by another process")
        return original_replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Cannot replace .*model\.safetensors"):
        patch.setattr(Path, "replace", replace_unless_in_use)
        train(tmp_path, seed=1, overwrite=True)
    assert Classifier.from_pretrained(tmp_path).run["settings"]["seed"] == 42
    assert train(tmp_path, seed=1, resume=True).run["settings"]["seed"] == 1
