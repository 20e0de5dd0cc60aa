"""Hub names, against a server on loopback that answers as the hub does."""

import hashlib
import http.server
import json
import os
import pty
import subprocess
import threading

import huggingface_hub
import pytest
import safetensors.torch

from harness import CAIRN, assert_same_run
from reference import create_model

COMMIT = "c0ffee" + "0" * 34
NAME = "model.weights=hf:someone/tiny"
PREPROCESSING = {
    "mean": [0.1, 0.2, 0.3],
    "std": [0.4, 0.5, 0.6],
    "crop_pct": 0.8,
    "interpolation": "bicubic",
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers["Authorization"]))
        body = server.files.get(self.path.rsplit("/", 1)[1])
        if body is None or not self.path.startswith(("/someone/tiny/", "/storage/")):
            self.send_error(404 if self.path.startswith("/someone/tiny/") else 401)
            return None
        etag = hashlib.sha256(body).hexdigest()
        stored = self.path.endswith("safetensors") and not self.path.startswith("/storage/")
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{etag}"', "Content-Length": len(body)}
        if stored:  # Large files are on another host, here under another name.
            location = f"http://localhost:{server.server_port}/storage/model.safetensors"
            headers |= {"ETag": "other", "X-Linked-Etag": f'"{etag}"', "X-Linked-Size": len(body)}
            headers |= {"Location": location, "Content-Length": 0}
        self.send_response(302 if stored else 200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return None if stored else body

    def do_GET(self):
        if body := self.do_HEAD():
            self.wfile.write(body[:5000] if self.server.cuts else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(project, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    description = {"architecture": "smallnet", "num_classes": 5, "pretrained_cfg": PREPROCESSING}
    server.files = {
        "config.json": json.dumps(description).encode(),
        "model.safetensors": safetensors.torch.save(create_model("smallnet", 5).state_dict()),
    }
    server.requests, server.cuts = [], False
    server.downloads = lambda: [
        r for r in server.requests if r[:2] == ("GET", "/storage/model.safetensors")
    ]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(project.path / "hf"))
    yield server
    server.shutdown()
    server.server_close()


def test_weights_are_fetched_once_into_the_hubs_own_cache_with_their_preprocessing(project, hub):
    words = [project.train_words(name, NAME, "data.std=[1,1,1]", ranks=2) for name in "ab"]
    for job in [project.start(*command, env={"HF_TOKEN": "secret"}) for command in words]:
        project.finish(job)
    assert hub.downloads() == [("GET", "/storage/model.safetensors", None)]
    assert {token for _, path, token in hub.requests if "/resolve/" in path} == {"Bearer secret"}
    data = project.folder("a").manifest()["config"]["data"]
    assert {key: data[key] for key in PREPROCESSING} == PREPROCESSING | {"std": [1, 1, 1]}
    cache = project.path / "hf/hub"
    path = huggingface_hub.hf_hub_download(
        "someone/tiny", "model.safetensors", cache_dir=cache, local_files_only=True
    )
    assert path == str(cache / f"models--someone--tiny/snapshots/{COMMIT}/model.safetensors")


def test_the_cache_serves_offline_and_a_resume_needs_neither(project, hub):
    for file in hub.files:  # The hub's own client fills the cache.
        endpoint = os.environ["HF_ENDPOINT"]
        huggingface_hub.hf_hub_download(
            "someone/tiny", file, cache_dir=project.path / "hf/hub", endpoint=endpoint
        )
    hub.requests.clear()
    unbroken = project.train("unbroken", NAME, env={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == []
    hub.shutdown()
    hub.server_close()
    assert "from the cache" in project.train("run", NAME, "--stop-at-step", 3).stderr
    (project.path / "hf").rename(project.path / "gone")
    assert_same_run(project.train("run", NAME, "--resume"), unbroken)
    assert "which is not in" in project.train("new", NAME, code=1).stderr


def test_a_cut_download_leaves_nothing_and_a_terminal_sees_a_bar(project, hub):
    hub.cuts = True
    assert "cannot download model.safetensors" in project.train("run", NAME, code=1).stderr
    assert len(list(project.path.glob("hf/hub/models--*/blobs/*"))) == 1
    hub.cuts = False
    screen, terminal = pty.openpty()
    command = [CAIRN, *project.train_words("run", NAME, "--stop-at-step", 1)]
    subprocess.run(
        command, cwd=project.path, stdout=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"\rmodel.safetensors [" in os.read(screen, 1 << 16)
    for end in (screen, terminal):
        os.close(end)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:someone/other", "HF_TOKEN"),
        ("hf:tiny", "not a hub name"),
        ("hf:../tiny", "not a hub name"),
    ],
)
def test_a_wrong_name_is_refused(project, hub, name, message):
    assert message in project.train("run", f"model.weights={name}", code=2).stderr
