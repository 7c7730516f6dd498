import ast

import numpy as np
import pytest
import toy
from hub.helpers import TEXTS, changed, create_trainer, run_command, snippets, weights
from hub.mock_hub import TOKEN
from huggingface_hub import ModelCard
from transformers import AutoModelForSequenceClassification, AutoTokenizer, TrainerCallback

import hf_dann
from hf_dann import Classifier, InputError
from hf_dann.hub.checkpoints import pull_checkpoint
from hf_dann.hub.push import push_export
from hf_dann_cli import main

MODEL_FILES = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md"}
STATE_FILES = {
    "pseudo_labels.safetensors",
    "data_digest.txt",
    "optimizer.pt",
    "scheduler.pt",
    "rng_state.pth",
    "trainer_state.json",
}
PUSH_OPTIONS = {"push_to_hub": True, "hub_model_id": "model", "save_strategy": "steps", "save_steps": 4}


def list_filenames(files, directory=""):
    split_paths = [path.rpartition("/") for path in files]
    return {name for parent, _, name in split_paths if parent == directory and not name.endswith(".py")}


def assert_no_secrets_uploaded(hub, tmp_path_factory):
    files = [content for repo in hub.repos.values() for commit in repo.commits.values() for content in commit.values()]
    secrets = [TOKEN, str(tmp_path_factory.getbasetemp()), toy.reviews("books").text[0], toy.reviews("kitchen").text[0]]
    assert files
    assert not [
        secret for secret in secrets for content_bytes in files + hub.request_bodies if secret.encode() in content_bytes
    ]


def assert_equal_predictions(actual, expected):
    np.testing.assert_array_equal(actual.predict_proba(TEXTS, "en"), expected.predict_proba(TEXTS, "en"))


def test_push_round_trip(any_model_directory, hub, tmp_path_factory):
    classifier = Classifier.from_pretrained(any_model_directory, token=TOKEN)
    assert classifier.push_to_hub("model").startswith(f"{hub.url}/owner/model/commit/")
    pulled = Classifier.from_pretrained("owner/model", token=TOKEN)
    assert_equal_predictions(pulled, classifier)
    # Domain names are anonymized, because domain_column was not passed.
    assert pulled.run | {"data": None} == classifier.run | {"data": None}
    assert pulled.run["data"]["source"][0] == classifier.run["data"]["source"][0] | {"domain": "domain 1"}
    pulled.push_to_hub("copy")
    assert (
        list_filenames(hub.repos["owner/model"].get_files())
        == list_filenames(hub.repos["owner/copy"].get_files())
        == {*MODEL_FILES, "run.json"}
    )
    assert_no_secrets_uploaded(hub, tmp_path_factory)


def test_pushed_card_snippets_run(trained, hub, capsys):
    Classifier.from_pretrained(trained("mhan-dense")).push_to_hub("model", license="mit")
    card = ModelCard.load("owner/model")
    assert (card.data.license, card.data.model_name) == ("mit", "model")
    for snippet in snippets(card.text):
        exec(snippet, {})
    classifier_output, pipeline_output = map(ast.literal_eval, capsys.readouterr().out.splitlines())
    assert classifier_output == [pipeline_output[0]["label"]]


def test_private_repositories_and_revisions(trained, hub, capsys):
    run_command(["push", str(trained("avg")), "owner/model", "--private"])
    first_commit = capsys.readouterr().out.strip().rpartition("/")[2]
    run_command(["push", str(trained("cnn")), "owner/model", "--private", "--revision", "next/one"])
    Classifier.from_pretrained(trained("han")).push_to_hub("owner/model", create_pr=True)
    with pytest.raises(InputError, match="your login"):
        Classifier.from_pretrained("owner/model", token=False, force_download=True)
    for revision, kind in ((None, "avg"), (first_commit, "avg"), ("next/one", "cnn"), ("refs/pr/1", "han")):
        assert Classifier.from_pretrained("owner/model", revision=revision).model.config.extractor == kind


def test_private_push_rejects_public_repository(trained, hub):
    classifier = Classifier.from_pretrained(trained("avg"))
    classifier.push_to_hub("model", private=False)
    with pytest.raises(InputError, match="is public, so nothing was pushed"):
        classifier.push_to_hub("model", private=True)
    assert len(hub.repos["owner/model"].messages) == 1


@pytest.mark.parametrize(("flags", "is_private"), [([], True), (["--private"], True), (["--public"], False)])
def test_command_sets_visibility(trained, hub, flags, is_private):
    run_command(["push", str(trained("avg")), "model", *flags])
    run_command(["push", str(trained("avg")), "model"])
    assert hub.repos["owner/model"].private == is_private
    assert len(hub.repos["owner/model"].messages) == 2


def test_conflicting_visibility_flags_fail(trained, hub, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["push", str(trained("avg")), "model", "--private", "--public"])
    assert "mutually exclusive" in capsys.readouterr().err
    assert not hub.repos


@pytest.mark.parametrize("private", [None, False])
def test_python_sets_visibility(trained, hub, tmp_path, private):
    Classifier.from_pretrained(trained("avg")).push_to_hub("classifier", private=private)
    create_trainer("mhan", tmp_path, push_to_hub=True, hub_model_id="arguments", hub_private_repo=private)
    create_trainer("dann", tmp_path / "trainer").push_to_hub(private=private)
    assert [repo.private for repo in hub.repos.values()] == [private is None] * 3


@pytest.mark.parametrize("auto_class", [AutoModelForSequenceClassification, AutoTokenizer])
@pytest.mark.parametrize("options", [{}, {"private": False}], ids=str)
def test_stock_methods_set_visibility(trained, hub, tmp_path, auto_class, options):
    component = auto_class.from_pretrained(trained("avg"))
    component.push_to_hub("pushed", **options)
    component.save_pretrained(tmp_path / "saved", push_to_hub=True, **options)
    assert [repo.private for repo in hub.repos.values()] == [not options] * 2


@pytest.mark.parametrize("header", ["license: My Own", "license: [mit", "- mit"])
def test_invalid_card_creates_no_repository(trained, hub, tmp_path, header):
    (tmp_path / "card.md").write_text(f"---\n{header}\n---\nText\n")
    with pytest.raises(InputError, match=r"license must be|not valid YAML|should be a dict"):
        Classifier.from_pretrained(trained("avg")).push_to_hub("model", card=tmp_path / "card.md")
    assert not hub.repos


def test_invalid_license_creates_no_repository(trained, hub, tmp_path):
    with pytest.raises(InputError, match="license must be"):
        Classifier.from_pretrained(trained("avg")).push_to_hub("model", license="My Own")
    with pytest.raises(InputError, match="license must be"):
        create_trainer("dann", tmp_path).push_to_hub(license="My Own")
    assert not hub.repos


def test_push_deletes_only_stale_model_files(trained, hub):
    Classifier.from_pretrained(trained("mhan-dense")).push_to_hub("model")
    repo, classifier = hub.repos["owner/model"], Classifier.from_pretrained(trained("avg"))
    repo.commit("main", repo.get_files() | {"LICENSE": b"mine", "onnx/config.json": b"{}"})
    Classifier(classifier.model, classifier.tokenizer).push_to_hub("model")
    assert list_filenames(repo.get_files()) == {*MODEL_FILES, "LICENSE"}
    assert "modeling_mhan.py" not in repo.get_files() and "onnx/config.json" in repo.get_files()


def test_edited_card_requires_card_option(trained, hub, tmp_path, capsys):
    Classifier.from_pretrained(trained("avg")).save_pretrained(tmp_path)
    run_command(["push", str(tmp_path), "model"])
    assert "--card" not in capsys.readouterr().err
    (tmp_path / "README.md").write_text("# My own words\n")
    (tmp_path / "notes.txt").write_text("stray")
    run_command(["push", str(tmp_path), "model"])
    assert "--card" in capsys.readouterr().err
    run_command(["push", str(tmp_path), "model", "--card", str(tmp_path / "README.md")])
    files = hub.repos["owner/model"].get_files()
    assert files["README.md"] == b"# My own words\n" and "notes.txt" not in files


@pytest.mark.parametrize(
    ("repo_id", "options", "outage", "message"),
    [
        ("model", {"token": "hf_wrong"}, None, "Invalid token.*hf auth login"),
        ("others/model", {}, None, "write access to this repository"),
        ("a/b/c", {}, None, "not a repository id"),
        ("model", {"license": "My Own"}, None, "license must be"),
        ("model", {"card": "absent.md"}, None, "Cannot read the card"),
        ("model", {"card": "absent.md", "license": "mit"}, None, "write its license into it"),
        ("model", {}, 500, "Service unavailable.*try again"),
        ("model", {}, "disconnect", "Check the network"),
    ],
)
def test_failures_are_input_errors(trained, hub, repo_id, options, outage, message):
    hub.outage = outage
    with pytest.raises(InputError, match=message):
        Classifier.from_pretrained(trained("avg")).push_to_hub(repo_id, **options)


@pytest.mark.parametrize("kind", ["cnn", "mhan-gru"])
def test_stock_push_round_trip(trained, kind, hub, tmp_path_factory):
    AutoModelForSequenceClassification.from_pretrained(trained(kind)).push_to_hub("model")
    AutoTokenizer.from_pretrained(trained(kind)).push_to_hub("model")
    assert_equal_predictions(Classifier.from_pretrained("owner/model"), Classifier.from_pretrained(trained(kind)))
    assert_no_secrets_uploaded(hub, tmp_path_factory)


@pytest.mark.parametrize(
    ("strategy", "directories"),
    [
        ("end", []),
        ("every_save", []),
        ("checkpoint", ["last-checkpoint"]),
        ("all_checkpoints", ["checkpoint-4", "checkpoint-8", "checkpoint-12"]),
    ],
)
def test_hub_strategies(strategy, directories, hub, tmp_path, tmp_path_factory, monkeypatch):
    class StrayFileWriter(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            for directory in (tmp_path, tmp_path / "checkpoint-4"):
                directory.mkdir(exist_ok=True)
                (directory / "notes.py").write_text(TOKEN)

    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    options = {"eval_dataset": toy.reviews("kitchen", 20, seed=1), "callbacks": [StrayFileWriter()]}
    best_model_options = {"eval_strategy": "steps", "eval_steps": 4, "load_best_model_at_end": True}
    push_options = {
        **PUSH_OPTIONS,
        "hub_token": TOKEN,
        "hub_private_repo": True,
        "hub_revision": "run",
        "hub_always_push": True,
    }
    trainer = create_trainer("dann", tmp_path, options, hub_strategy=strategy, **push_options, **best_model_options)
    trainer.train()
    trainer.save_model()
    repo = hub.repos["owner/model"]
    assert repo.private and not repo.get_files("main")
    assert len(repo.messages) == (1 if strategy == "end" else 4)
    assert {path.rpartition("/")[0] for path in repo.get_files("run")} == {"", *directories}
    assert list_filenames(repo.get_files("run")) == {*MODEL_FILES, "run.json"}
    assert all(
        list_filenames(repo.get_files("run"), directory) == MODEL_FILES | STATE_FILES for directory in directories
    )
    assert_no_secrets_uploaded(hub, tmp_path_factory)
    assert_equal_predictions(
        Classifier.from_pretrained("owner/model", revision="run", token=TOKEN), Classifier.from_pretrained(tmp_path)
    )


@pytest.mark.parametrize("kind", ["dann", "mhan"])
def test_pulled_checkpoint_resumes_exactly(kind, tmp_path):
    uninterrupted = create_trainer(kind, tmp_path / "first", hub_strategy="all_checkpoints", **PUSH_OPTIONS)
    uninterrupted.train()
    checkpoint = pull_checkpoint("owner/model", tmp_path / "second", "checkpoint-8")
    resumed = create_trainer(kind, tmp_path / "second")
    assert Classifier.from_pretrained(checkpoint).run is None
    resumed.train(checkpoint)
    assert not changed(weights(uninterrupted.model), weights(resumed.model))
    with pytest.raises(InputError, match="has no last-checkpoint"):
        pull_checkpoint("owner/model", tmp_path / "third")


def test_train_pushes_and_resumes_checkpoint(hub, tmp_path, tmp_path_factory):
    class StepRecorder(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            steps.append(state.global_step)

    data, steps = (toy.reviews("books"), toy.unlabelled(toy.reviews("kitchen"))), []
    options = {"vectors": toy.write_vectors(tmp_path / "toy.vec"), "max_steps": 12, "self_training_rounds": 2}
    push_options = {**PUSH_OPTIONS, "hub_strategy": "checkpoint", "hub_always_push": True}
    uninterrupted = hf_dann.train(*data, tmp_path / "first", **options, **push_options)
    assert_equal_predictions(Classifier.from_pretrained("owner/model"), uninterrupted)
    assert_no_secrets_uploaded(hub, tmp_path_factory)
    pull_checkpoint("owner/model", tmp_path / "second")
    assert_equal_predictions(
        hf_dann.train(*data, tmp_path / "second", resume=True, callbacks=[StepRecorder()], **options), uninterrupted
    )
    assert steps == [9, 10, 11, 12]


def test_training_continues_during_outage(hub, tmp_path, caplog):
    trainer = create_trainer("mhan", tmp_path, **PUSH_OPTIONS)
    hub.outage = 500
    assert trainer.train().global_step == 12
    with pytest.raises(InputError, match="Service unavailable"):
        trainer.push_to_hub()
    assert "training continues" in caplog.text
    hub.outage = None
    trainer.push_to_hub("Done", blocking=False, license="mit").result()
    assert hub.repos["owner/model"].messages == ["Done"]
    assert ModelCard.load("owner/model").data.license == "mit"


def test_export_push_does_not_overwrite_model(trained, hub, tmp_path):
    classifier = Classifier.from_pretrained(trained("avg"))
    classifier.export(tmp_path)
    (tmp_path / "notes.txt").write_text("private")
    with pytest.raises(InputError, match="license must be"):
        push_export(tmp_path, "owner/small", license="My Own")
    assert not hub.repos
    run_command(["push", str(tmp_path), "owner/small", "--license", "mit"])
    assert hub.repos["owner/small"].private
    files = hub.repos["owner/small"].get_files()
    assert set(files) == {"model.onnx", "tokenizer.json", "config.json", "README.md"}
    assert files["model.onnx"] == (tmp_path / "model.onnx").read_bytes()
    assert ModelCard.load("owner/small").data.license == "mit"
    classifier.push_to_hub("model")
    with pytest.raises(InputError, match="contains a model, which an export would replace"):
        push_export(tmp_path, "owner/model")
    with pytest.raises(InputError, match="contains an ONNX export"):
        classifier.push_to_hub("small")
    push_export(tmp_path, "owner/model", revision="onnx")
    assert_equal_predictions(Classifier.from_pretrained("owner/model"), classifier)
