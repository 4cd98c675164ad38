"""Runs and pretrained networks in a Hugging Face repository, which a local server stands in for."""

import hashlib
import io
import os

import pytest
import torch
from huggingface_hub import constants

import sgp
from sgp.data.hub import PROCESSOR, read_json, weights_checksum
from tests.data.server import Handler, serving
from tests.prediction.lines import read

COMMIT, BOXES = "c" * 40, [[5, 5, 30, 30], [20, 20, 60, 50]]


class HubHandler(Handler):
    def do_HEAD(self):
        content = self.server.files.get(self.path.lstrip("/"))
        if content is None and self.server.plain_error:
            return self.send_error(self.server.plain_error)
        self.send_response(404 if content is None else 200)
        if content is not None:
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        else:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """With a `plain_error`, it answers for a missing file as a mirror does: by that status, and no hub's headers."""
    with serving() as server:
        server.RequestHandlerClass, server.plain_error = HubHandler, None
        monkeypatch.setattr(constants, "ENDPOINT", server.url("").rstrip("/"))
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url("{repo_id}/resolve/{revision}/{filename}")
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.chdir(tmp_path)
        yield server


@pytest.fixture
def hub(server, gpi_run):
    """It has the run as lab/scenes."""
    files = {name: (gpi_run / name).read_bytes() for name in ("run.json", "best.pt", "config.yaml")}
    for name, content in (files | {"helper.py": b"raise SystemExit"}).items():
        for revision in ("main", "v1", COMMIT):
            server.files[f"lab/scenes/resolve/{revision}/{name}"] = content
    return server


def downloads(hub):
    return [name.rpartition("/")[2] for name, _ in hub.requests if "/resolve/" in name]


def test_a_repository_predicts_as_its_run_does_and_is_downloaded_once(hub, predictor, predict, image, images, out):
    expected = predictor.predict(image, BOXES).to_json()
    for name in ("lab/scenes", "lab/scenes@v1", "hf://lab/scenes"):
        assert sgp.load(name).predict(image, BOXES).to_json() == expected
    image.save(images / "a.png")
    assert COMMIT in predict(checkpoint="lab/scenes").err
    assert read(out / "graphs.jsonl")[0]["relations"]
    assert downloads(hub) == ["run.json", "best.pt", "config.yaml"]


def test_a_repository_needs_no_config_and_a_cached_one_no_network(hub, monkeypatch):
    del hub.files[f"lab/scenes/resolve/{COMMIT}/config.yaml"]
    vocabulary = sgp.load("lab/scenes").vocabulary
    hub.files.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert sgp.load("lab/scenes").vocabulary == vocabulary


def test_a_mistyped_path_is_not_looked_up_and_a_missing_repository_is_named(hub, tmp_path):
    with pytest.raises(sgp.SgpError, match="lab/other is not a run directory, nor a Hugging Face repository"):
        sgp.load("lab/other")
    (tmp_path / "lab").mkdir()
    for name in ("lab/scenes", "runs/scenes"):
        with pytest.raises(sgp.SgpError, match="no such folder"):
            sgp.load(name)
    assert not downloads(hub)


def test_a_checkpoint_that_holds_code_is_refused_unrun(hub, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"version": 2, "model": MakesAFolder()}, content := io.BytesIO())
    hub.files[f"lab/scenes/resolve/{COMMIT}/best.pt"] = content.getvalue()
    with pytest.raises(sgp.SgpError, match="holds more than tensors"):
        sgp.load("lab/scenes")
    assert not (tmp_path / "made").exists()


@pytest.fixture
def network(server):
    """lab/net has a config.json, and no other file."""
    server.files[f"lab/net/resolve/{COMMIT}/config.json"] = b'{"model_type": "vit"}'
    return server


@pytest.mark.parametrize("plain_error", [None, 404])
def test_a_file_that_a_hub_or_a_mirror_lacks_is_absent(network, plain_error):
    network.plain_error = plain_error
    assert (read_json("lab/net", PROCESSOR, COMMIT), weights_checksum("lab/net", COMMIT)) == ({}, None)


def test_offline_a_file_is_absent_only_if_the_hub_once_said_so(network, monkeypatch):
    read_json("lab/net", PROCESSOR, COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_json("lab/net", PROCESSOR, COMMIT) == {}
    with pytest.raises(sgp.SgpError, match="cannot load lab/net"):
        read_json("lab/net", "never_asked_for.json", COMMIT)


@pytest.mark.parametrize("status", [403, 503])
def test_a_failing_hub_does_not_give_the_default_normalisation(network, status, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's attempts
    network.plain_error = status
    with pytest.raises(sgp.SgpError, match="cannot load lab/net"):
        read_json("lab/net", PROCESSOR, COMMIT)


def test_a_timm_network_needs_only_the_files_that_timm_fetches(server, monkeypatch):
    server.files[f"lab/net/resolve/{COMMIT}/config.json"] = b'{"pretrained_cfg": {"mean": [0.5, 0.5, 0.5]}}'
    config = read_json("lab/net", "config.json", COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [read_json("lab/net", name, COMMIT) for name in ("config.json", PROCESSOR)] == [config, {}]
