import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hub.helpers import TEXTS
from hub.stock_outputs import compute_stock_outputs

from hf_dann import Classifier, InputError

KINDS = ["avg", "tfidf", "cnn", "han", "encoder", "mhan-dense", "mhan-gru", "mhan-bigru", "mhan-dense+multi"]


def assert_equals_classifier(outputs, directory):
    classifier = Classifier.from_pretrained(directory)
    for api in ("auto", "pipeline"):
        np.testing.assert_allclose(outputs[api], classifier.predict_proba(TEXTS, "en"), atol=1e-5)
    np.testing.assert_allclose(outputs["features"], classifier.features(TEXTS, "en"), atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_stock_apis_match_classifier_silently(any_model_directory, monkeypatch, caplog):
    monkeypatch.setattr("builtins.input", lambda prompt: pytest.fail(prompt))
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.clear()
    with caplog.at_level(logging.WARNING, "transformers"):
        outputs = compute_stock_outputs(str(any_model_directory), TEXTS)
    assert not caplog.text
    assert outputs["module"].startswith("hf_dann.")
    assert_equals_classifier(outputs, any_model_directory)


def test_remote_code_loads_without_package(trained, tmp_path):
    directories = {str(trained(kind)): trained(kind) for kind in KINDS}
    Classifier.from_pretrained(trained("han")).push_to_hub("ours")
    stock_classifier = Classifier.from_pretrained(trained("mhan-gru"))
    stock_classifier.model.push_to_hub("plain")
    stock_classifier.tokenizer.push_to_hub("plain")
    directories |= {"owner/ours": trained("han"), "owner/plain": trained("mhan-gru")}
    job = {"names": list(directories), "texts": TEXTS, "copy": str(tmp_path)}
    script = Path(__file__).with_name("stock_outputs.py")
    process = subprocess.run(
        [sys.executable, script], input=json.dumps(job), capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    for outputs, directory in zip(
        json.loads(process.stdout), [*directories.values(), trained("mhan-gru")], strict=True
    ):
        assert outputs["module"].startswith("transformers_modules.")
        assert_equals_classifier(outputs, directory)
    assert_equals_classifier(outputs, tmp_path)


def test_newer_format_version_raises(trained, tmp_path):
    directory = shutil.copytree(trained("avg"), tmp_path / "model")
    config = json.loads((directory / "config.json").read_bytes())
    (directory / "config.json").write_text(json.dumps(config | {"format_version": 99, "extractor": "yet-to-come"}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade hf_dann"):
        Classifier.from_pretrained(directory)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade hf_dann"):
        compute_stock_outputs(str(directory), TEXTS)
