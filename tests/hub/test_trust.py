"""Privacy of pushes, removal of stale files, and translation of Hub errors."""

import pytest
import toy
from hub.mock_hub import Handler

import hf_dann
from hf_dann import Classifier, InputError

SENSITIVE_TABLE = toy.reviews("books").drop(columns=["domain", "language"])
SENSITIVE_TABLE = SENSITIVE_TABLE.assign(
    Domain=["alpha.example", "beta.example"] * 100, Language=["de", "Secret Project"] * 100
)


@pytest.mark.parametrize("explicit_columns", [False, True])
def test_push_anonymizes_implicit_columns(hub, tmp_path, explicit_columns):
    options = {"domain_column": "domain", "language_column": "language"} if explicit_columns else {}
    options |= {
        "eval_dataset": SENSITIVE_TABLE,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 2,
        "max_steps": 4,
    }
    options |= {"push_to_hub": True, "hub_model_id": "owner/trained", "hub_strategy": "checkpoint"}
    classifier = hf_dann.train(SENSITIVE_TABLE, None, tmp_path, vectors=toy.vectors(), verbose=False, **options)
    Classifier.from_pretrained(tmp_path).push_to_hub("owner/pushed")
    assert classifier.run["data"]["source"][0]["domain"] == "alpha.example"
    for repo in hub.repos.values():
        uploaded_bytes = b"".join(content for files in repo.commits.values() for content in files.values())
        assert (b"alpha.example" in uploaded_bytes, b"Secret Project" in uploaded_bytes) == (
            explicit_columns,
            explicit_columns,
        )
        assert b'"language": "de"' in uploaded_bytes


def test_push_deletes_stale_tokenizer_files(hub, trained):
    classifier = Classifier.from_pretrained(trained("avg"))
    classifier.push_to_hub("owner/model")
    hub.repos["owner/model"].commit("main", {"added_tokens.json": b'{"<new>": 30000}', "notes.txt": b"mine"})
    classifier.push_to_hub("owner/model")
    assert {"added_tokens.json", "notes.txt"} & set(hub.repos["owner/model"].get_files()) == {"notes.txt"}


@pytest.mark.parametrize("token", ["", "hf_wrong"])
def test_invalid_token_fails_before_training(hub, trained, tmp_path, monkeypatch, token):
    Classifier.from_pretrained(trained("avg")).push_to_hub("owner/model")
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.delattr("hf_dann.pipeline.dann.fit_dann")
    with pytest.raises(InputError, match="hf auth login"):
        hf_dann.train(
            SENSITIVE_TABLE, None, tmp_path, vectors=toy.vectors(), push_to_hub=True, hub_model_id="owner/model"
        )


def test_truncated_download_raises(hub, trained, monkeypatch):
    Classifier.from_pretrained(trained("avg")).push_to_hub("owner/model")
    resolve_file = Handler.resolve_file

    def truncate_response(handler, name, revision, path):
        content = resolve_file(handler, name, revision, path)
        handler.response_headers["Content-Length"] = len(content)
        return b"" if path == "model.safetensors" else content

    monkeypatch.setattr(Handler, "resolve_file", truncate_response)
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda _: None)
    with pytest.raises(InputError, match="Cannot load the model 'owner/model'"):
        Classifier.from_pretrained("owner/model")


def test_card_lists_explicit_language(tmp_path):
    options = {"vectors": toy.vectors(), "max_steps": 2, "verbose": False}
    hf_dann.train(SENSITIVE_TABLE[["text", "label"]], None, tmp_path, language="Low German", **options)
    assert "| Low German |" in (tmp_path / "README.md").read_text(encoding="utf-8")
