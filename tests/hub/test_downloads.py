"""Hub failures, revisions and the download cache."""

import json
import shutil
import threading

import numpy as np
import pytest
import torch
import toy
import transformers
from hub.helpers import run_command
from hub.mock_hub import Handler
from huggingface_hub import constants
from training import tiny_encoders

import hf_dann
from hf_dann import Classifier, InputError, revisions
from hf_dann.building.encoders import load_encoder
from hf_dann.downloads import resolve_revisions
from hf_dann.runs.summary_formatting import LABSE_ENCODER
from hf_dann.teachers.external import ExternalTeacher
from hf_dann.vectors.loading import DEFAULT_VECTORS

ENCODER = "owner/encoder"
SENTENCE_FILES = {
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
        {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
    ],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True},
    "sentence_bert_config.json": {"max_seq_length": 20},
    "config_sentence_transformers.json": {"prompts": {}},
}


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)


@pytest.fixture
def encoder_directory(base_encoder_directory, tmp_path):
    directory = shutil.copytree(base_encoder_directory, tmp_path / "encoder")
    for filename, content in SENTENCE_FILES.items():
        (directory / filename).parent.mkdir(exist_ok=True)
        (directory / filename).write_text(json.dumps(content))
    return directory


@pytest.fixture
def commit(hub, encoder_directory):
    return hub.publish(ENCODER, encoder_directory)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("filename", [*SENTENCE_FILES, "tokenizer_config.json", "added_tokens.json"])
def test_failed_encoder_download_raises(hub, commit, filename, status):
    hub.failures = {filename: status}
    with pytest.raises(InputError, match="Cannot load the encoder"):
        load_encoder(ENCODER)
    hub.failures = {}
    assert load_encoder(ENCODER).pooling_settings["modes"] == ["cls"]


def test_offline_partial_cache_raises(commit, monkeypatch):
    hf_dann.load_vectors(ENCODER)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hf_dann.load_vectors(ENCODER).words
    with pytest.raises(InputError, match="Cannot load the encoder"):
        load_encoder(ENCODER)


@pytest.mark.parametrize("filename", ["modules.json", "tokenizer.json", "model.safetensors"])
def test_failed_vectors_download_raises(hub, commit, filename):
    hub.failures = {filename: 503}
    with pytest.raises(InputError, match="Cannot load the vectors"):
        hf_dann.load_vectors(ENCODER)


@pytest.mark.parametrize("filename", ["run.json", "tokenizer.json", "model.safetensors"])
def test_failed_classifier_download_raises(hub, trained, filename):
    hub.publish("owner/model", trained("avg"))
    hub.failures = {filename: 503}
    with pytest.raises(InputError, match="Hub cannot be reached"):
        Classifier.from_pretrained("owner/model")


@pytest.mark.parametrize("failing_path", ["", "modules.json"])
def test_mirror_404_for_existing_file_raises(hub, commit, failing_path):
    hub.is_mirror, hub.failures = True, {failing_path: 404}
    with pytest.raises(InputError, match="Cannot load the encoder"):
        load_encoder(f"{ENCODER}@{commit}")
    hub.failures = {}
    assert load_encoder(ENCODER).pooling_settings["modes"] == ["cls"]


def test_module_path_outside_repository_raises(hub, encoder_directory):
    modules = [{"path": "a/../../other", "type": "sentence_transformers.models.Transformer"}]
    (encoder_directory / "modules.json").write_text(json.dumps(modules))
    hub.publish(ENCODER, encoder_directory)
    with pytest.raises(InputError, match="outside the repository"):
        load_encoder(ENCODER)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_cached_commit_makes_no_request(hub, commit, trained, is_mirror):
    hub.is_mirror = is_mirror
    model_commit = hub.publish("owner/model", trained("avg"))
    for _ in range(2):
        hub.request_bodies.clear()
        load_encoder(f"{ENCODER}@{commit}")
        hf_dann.load_vectors(f"{ENCODER}@{commit}")
        Classifier.from_pretrained(f"owner/model@{model_commit}")
    assert not hub.request_bodies


@pytest.mark.parametrize("repo_id", [DEFAULT_VECTORS, LABSE_ENCODER])
def test_default_encoder_uses_pinned_commit(hub, encoder_directory, base_encoder_directory, repo_id):
    original, pinned = hub.publish(repo_id, encoder_directory), revisions.PINNED_COMMITS[repo_id]
    hub.repos[repo_id].commits[pinned] = hub.repos[repo_id].get_files(original)
    hub.publish(repo_id, base_encoder_directory)
    assert load_encoder(repo_id).pooling_settings["modes"] == ["cls"]
    assert load_encoder(f"{repo_id}@main").pooling_settings == {}
    hub.request_bodies.clear()
    load_encoder(repo_id)
    assert resolve_revisions([repo_id]) == {repo_id: pinned}
    assert not hub.request_bodies


@pytest.mark.parametrize("failures", [{}, {"": 429}, {"": 503}], ids=str)
def test_cached_branch_makes_one_request(hub, commit, failures):
    expected = load_encoder(ENCODER).pooling_settings
    hub.request_bodies.clear()
    hub.failures = failures
    assert load_encoder(ENCODER).pooling_settings == expected
    assert len(hub.request_bodies) == 1


def test_resolve_timeout_uses_cache(hub, commit, base_encoder_directory, monkeypatch):
    resolve_revisions([ENCODER])
    hub.publish(ENCODER, base_encoder_directory)
    released, get_info = threading.Event(), Handler.get_model_info
    monkeypatch.setattr(revisions, "RESOLVE_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(Handler, "get_model_info", lambda *args: (released.wait(5), get_info(*args))[1])
    monkeypatch.setattr(hub, "handle_error", lambda *_: None)  # the client closes the connection before the response
    assert resolve_revisions([ENCODER]) == {ENCODER: commit}
    released.set()


def test_reuse_revisions_resolves_once(hub, commit, base_encoder_directory):
    with revisions.reuse_revisions():
        load_encoder(ENCODER)
        latest = hub.publish(ENCODER, base_encoder_directory)
        hub.request_bodies.clear()
        assert resolve_revisions([ENCODER, base_encoder_directory, None, toy.vectors()]) == {ENCODER: commit}
        assert not hub.request_bodies
    assert resolve_revisions([ENCODER]) == {ENCODER: latest}


def test_local_directory_takes_precedence(hub, default_encoder, encoder_directory):
    assert load_encoder(DEFAULT_VECTORS).pooling_settings == {}
    assert load_encoder(f"{DEFAULT_VECTORS}@main").pooling_settings == {}
    encoder_directory.rename("encoder@v2")
    assert load_encoder("encoder@v2").pooling_settings["modes"] == ["cls"]
    assert resolve_revisions([DEFAULT_VECTORS, "encoder@v2"]) == {}
    assert not hub.request_bodies


def test_classifier_accepts_revision_suffix(hub, trained, tmp_path):
    first = hub.publish("owner/model", trained("avg"))
    hub.publish("owner/model", trained("cnn"))
    assert Classifier.from_pretrained(f"owner/model@{first}").model.config.extractor == "avg"
    assert Classifier.from_pretrained("owner/model@main", cache_dir=tmp_path).model.config.extractor == "cnn"
    run_command(["push", f"owner/model@{first}", "copy"])
    assert json.loads(hub.repos["owner/copy"].get_files()["config.json"])["extractor"] == "avg"
    with pytest.raises(InputError, match="Pass only one"):
        Classifier.from_pretrained(f"owner/model@{first}", revision="main")
    with pytest.raises(InputError, match="owner/model@absent"):
        Classifier.from_pretrained("owner/model@absent")


def test_sharded_teacher_accepts_revision_suffix(hub, base_encoder_directory, tmp_path):
    model = transformers.BertForSequenceClassification.from_pretrained(
        base_encoder_directory, id2label=dict(enumerate(toy.LABELS))
    )
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    transformers.AutoTokenizer.from_pretrained(base_encoder_directory).save_pretrained(tmp_path)
    first = hub.publish("owner/teacher", tmp_path)
    hub.publish("owner/teacher", base_encoder_directory)
    student, tables = hf_dann.DannConfig(id2label=model.config.id2label), [hf_dann.load_table(toy.reviews("books", 8))]
    actual, expected = (
        ExternalTeacher(spec, student, tables).load_model(torch.device("cpu"), "softmax")(tables[0])
        for spec in (f"owner/teacher@{first}", str(tmp_path))
    )
    np.testing.assert_allclose(actual, expected)


def test_encoder_without_tokenizer_json(hub, tmp_path):
    hub.publish(ENCODER, tiny_encoders.write_encoder(tmp_path, "deberta-v2"))
    assert load_encoder(ENCODER).tokenizer.get_vocab() == load_encoder(str(tmp_path)).tokenizer.get_vocab()


def test_resume_detects_revision_change(hub, commit, encoder_directory, tmp_path):
    def resume_training(encoder):
        options = {"encoder": encoder, "max_steps": 1, "resume": True, "verbose": False}
        return hf_dann.train(toy.reviews("books", 40), None, tmp_path / "model", **options)

    expected = resume_training(ENCODER).run
    hub.publish(ENCODER, encoder_directory)
    with pytest.raises(InputError, match=f"other Hub revisions: {ENCODER}@{commit}"):
        resume_training(ENCODER)
    assert resume_training(f"{ENCODER}@{commit}").run["settings"] == expected["settings"]

    settings_file = tmp_path / "model" / "finished.json"
    settings = json.loads(settings_file.read_bytes())
    del settings["revisions"]  # as in earlier releases
    settings_file.write_text(json.dumps(settings))
    assert resume_training(ENCODER).run["settings"] == expected["settings"]
