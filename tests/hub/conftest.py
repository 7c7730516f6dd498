from importlib import import_module

import pytest
from hub.mock_hub import TOKEN, MockHub
from huggingface_hub import constants


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path_factory):
    """Start a mock Hub with an empty download cache, and authenticate this process and its subprocesses."""
    server, home = MockHub(), tmp_path_factory.mktemp("hub-home")
    settings = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": 1}
    for name, value in {
        **settings,
        "HF_HUB_OFFLINE": 0,
        "NO_PROXY": "127.0.0.1",
        "TRANSFORMERS_VERBOSITY": "warning",
    }.items():
        monkeypatch.setenv(name, str(value))
    # The libraries read the environment when they are imported.
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(import_module("huggingface_hub.hf_api").api, "endpoint", server.url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    yield server
    server.shutdown()
    server.server_close()
