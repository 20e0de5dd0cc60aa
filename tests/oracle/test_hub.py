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
        if server.busy:
            self.send_response(server.busy.pop())
            for name, value in server.busy_headers.items():
                self.send_header(name, value)
            self.end_headers()
            return None
        if self.path.startswith("/mirror/"):
            self.send_response(307)
            self.send_header("Location", self.path.removeprefix("/mirror"))
            self.end_headers()
            return None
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
        first = int((self.headers["Range"] or "bytes=0-")[6:-1]) if server.has_ranges else 0
        if first and not stored:
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
            headers["Content-Length"], body = len(body) - first, body[first:]
        self.send_response(302 if stored else 206 if first else 200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return None if stored else body

    def do_GET(self):
        if body := self.do_HEAD():
            sent = self.server.spoil(body) if self.path.startswith("/storage/") else body
            self.server.sent += len(sent)
            self.wfile.write(sent)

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
    server.requests, server.busy, server.sent = [], [], 0
    server.busy_headers = {"Retry-After": 0}
    server.has_ranges, server.spoil = True, lambda body: body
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


def first_step(project, *words, name="run", **options):
    return project.train(name, NAME, *words, "--stop-at-step", 1, **options)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_busy_hub_and_cut_transfers_are_tried_again(project, hub, has_ranges):
    lengths = iter([5000, 9000])
    hub.busy, hub.has_ranges = [503, 429, 502], has_ranges
    hub.spoil = lambda body: body[: next(lengths, None)]
    first_step(project)
    assert len(hub.downloads()) == 3
    assert hub.sent == sum(map(len, hub.files.values())) + (0 if has_ranges else 14000)


def test_a_hub_that_stays_busy_is_a_failure_that_may_pass(project, hub):
    hub.busy = [503] * 6
    assert "answered 503" in first_step(project, code=1).stderr


def test_a_wrong_download_is_not_kept_and_a_spoiled_cache_is_not_used(project, hub):
    hub.spoil = lambda body: body[:-4] + b"oops"
    assert "SHA-256" in first_step(project, code=1).stderr
    assert len(list(project.path.glob("hf/hub/models--*/blobs/*"))) == 1
    hub.spoil = lambda body: body
    sound = first_step(project, name="sound")
    (weights,) = project.path.glob("hf/hub/models--*/snapshots/*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    assert "is damaged" in first_step(project, code=1, env={"HF_HUB_OFFLINE": "1"}).stderr
    assert_same_run(first_step(project), sound)


def test_a_cache_without_the_config_serves_offline_once_the_preprocessing_is_set(project, hub):
    first_step(project, name="online")
    next(project.path.glob("hf/hub/models--*/snapshots/*/config.json")).unlink()
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "preprocessing is not known" in first_step(project, env=offline, code=2).stderr
    words = [f"data.{key}={value}" for key, value in PREPROCESSING.items()]
    assert_same_run(first_step(project, *words, env=offline), project.folder("online"))


def test_the_pause_that_the_rate_limit_names_is_kept(project, hub):
    hub.busy, hub.busy_headers = [429], {"RateLimit": '"resolvers";r=0;t=1'}
    assert "trying again in 1 s" in first_step(project).stdout


def test_a_gated_model_and_a_mirrors_password_are_handled(project, hub):
    hub.busy, hub.busy_headers = [403], {"X-Error-Code": "GatedRepo"}
    env = {"HF_ENDPOINT": f"http://me:hunter2@127.0.0.1:{hub.server_port}"}
    error = first_step(project, env=env, code=2).stderr
    assert "is gated; accept its terms" in error
    assert "hunter2" not in error


def test_a_blob_that_is_a_link_to_a_shared_one_serves_offline(project, hub):
    online = first_step(project, name="online")
    blob = next(project.path.glob("hf/hub/models--*/snapshots/*/model.safetensors")).resolve()
    blob.symlink_to(blob.rename(project.path / ("ab" * 32)))
    assert_same_run(first_step(project, env={"TRANSFORMERS_OFFLINE": "1"}), online)


def test_the_token_stays_at_home_on_request(project, hub):
    first_step(project, env={"HF_TOKEN": "secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
    assert {token for _, _, token in hub.requests} == {None}


def test_two_jobs_share_a_cache_on_storage_without_locks_or_links(project, hub):
    env = {"LD_PRELOAD": str(CAIRN.with_name("libcairn_mount.so")), "MOUNT_LACKS": "links locks"}
    env["HF_HOME"] = str(project.path / "mount/hf")
    both = threading.Barrier(2, timeout=60)
    hub.spoil = lambda body: (both.wait(), body)[1]
    words = [project.train_words(name, NAME, "--stop-at-step", 1) for name in "ab"]
    for job in [project.start(*command, env=env) for command in words]:
        project.finish(job)
    (weights,) = project.path.glob("mount/hf/hub/models--*/snapshots/*/model.safetensors")
    assert not weights.is_symlink()
    assert weights.read_bytes() == hub.files["model.safetensors"]


def test_a_mirror_under_a_path_and_a_pull_request(project, hub):
    mirror = {"HF_ENDPOINT": os.environ["HF_ENDPOINT"] + "/mirror"}
    first_step(project, f"{NAME}@refs/pr/1", env=mirror)
    assert hub.requests[0][1] == "/mirror/someone/tiny/resolve/refs%2Fpr%2F1/config.json"
    assert next(project.path.glob("hf/hub/models--*/refs/refs/pr/1")).read_text() == COMMIT


def test_weights_of_another_architecture_are_refused(project, hub):
    hub.files["config.json"] = json.dumps({"architecture": "tf_mobilenetv3_large_100"}).encode()
    said = first_step(
        project, "model.name=mobilenetv3_large_100", "model.width=auto", code=2
    ).stderr
    assert "is a tf_mobilenetv3_large_100, but model.name is mobilenetv3_large_100" in said


def test_a_terminal_sees_a_bar(project, hub):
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
