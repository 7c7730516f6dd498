import socket
import subprocess
import sys
from pathlib import Path

import torch
import toy
from hub.helpers import changed, weights

from hf_dann import Classifier


def test_ddp_synchronizes_weights_and_resumes(hub, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(listener.getsockname()[1])]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("PYTHONPATH", str(Path(toy.__file__).parent), prepend=":")
    toy.write_encoder(tmp_path / "encoder")
    script = Path(__file__).with_name("two_processes.py")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, script, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr

    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2))
    assert first["world_size"] == second["world_size"] == 2
    for kind in ("dann", "mhan"):
        assert not changed(first[kind]["uninterrupted"], second[kind]["uninterrupted"])
        assert not changed(first[kind]["uninterrupted"], first[kind]["resumed"])
        assert not changed(first[kind]["uninterrupted"], second[kind]["resumed"])
        assert first[kind]["accuracy"] == second[kind]["accuracy"] > 0.7
        repo = hub.repos[f"owner/{kind}"]
        assert len(repo.messages) == 3
        assert {"checkpoint-8/rng_state_0.pth", "checkpoint-8/rng_state_1.pth"} <= set(repo.get_files())
    initial_weight, final_weight = (
        first["dann"][stage]["critic.hidden.weight"] for stage in ("initial", "uninterrupted")
    )
    assert not torch.equal(initial_weight.clamp(-0.01, 0.01), final_weight), "the critic weights were not updated"
    assert not changed(first["paper"], second["paper"])
    assert not changed(first["paper"], weights(Classifier.from_pretrained(tmp_path / "paper").model))

    assert first["encoded_row_count"] + second["encoded_row_count"] == 80
    assert min(first["encoded_row_count"], second["encoded_row_count"]) > 25
    torch.testing.assert_close(second["features"], first["local_features"])
    assert not changed(first["encoder"], second["encoder"])
    assert not changed(first["student"], second["student"])
    assert first["stop_step"] == second["stop_step"] == 4
