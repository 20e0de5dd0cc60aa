"""MLflow, with a real server on loopback, and what TensorBoard gets beside the curves."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness import ROOT, assert_same_run, free_port, skip_for_want_of, wait_until

MLFLOW = ROOT / ".deps/mlflow/bin"
LOGGED = "log.mlflow_experiment=it's a test"


def ask(server, method, body=None):
    data = body and json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{server}/api/2.0/mlflow/{method}", data, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


@pytest.fixture
def server(tmp_path):
    if not (MLFLOW / "mlflow").exists():
        skip_for_want_of("MLflow's server")
    port = free_port()
    flags = [f"--port={port}", "--workers=1", f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(
        [MLFLOW / "mlflow", "server", "--host=127.0.0.1", *flags],
        cwd=tmp_path,
        env=os.environ | quiet | {"PATH": f"{MLFLOW}:{os.environ['PATH']}"},
        start_new_session=True,
    )
    address = f"http://127.0.0.1:{port}"

    def answers():
        with contextlib.suppress(OSError):
            return ask(address, "experiments/search", {"max_results": 1})

    wait_until(answers, "MLflow's server")
    yield address
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_a_run_continues_in_mlflow_and_makes_up_for_an_outage(project, server):
    def train(uri, *words):
        return project.train("run", LOGGED, "--resume", *words, env={"MLFLOW_TRACKING_URI": uri})

    def logged():
        (run,) = ask(server, "runs/search", {"experiment_ids": ["1"]})["runs"]
        return run

    def history(key):
        query = f"metrics/get-history?run_id={logged()['info']['run_id']}&metric_key={key}"
        query += "&max_results=1000"
        return sorted((point["step"], point["value"]) for point in ask(server, query)["metrics"])

    assert train(server, "--stop-at-step", 3).stderr == ""
    assert logged()["info"]["status"] == "KILLED"
    assert (
        "cannot log to MLflow"
        in train(f"http://127.0.0.1:{free_port()}", "--stop-at-step", 6).stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hung = train(f"http://127.0.0.1:{silent.getsockname()[1]}", "--stop-at-step", 9)
    assert "MLflow lacks the last steps" in hung.stderr
    run = train(server + "/", "checkpoint.keep=5")
    assert_same_run(run, project.train("unbroken"))
    assert logged()["info"]["status"] == "FINISHED"
    assert history("train/loss") == list(enumerate(run.column("loss"), start=1))
    assert history("val/top1") == [(one["step"], one["top1"]) for one in run.events("eval")]
    assert {"key": "optimizer.lr", "value": "0.05"} in logged()["data"]["params"]
    assert {"key": "changed.checkpoint.keep", "value": "5"} in logged()["data"]["tags"]

    rollback = ["train", "--resume", run.checkpoint(9)]
    project.cairn(*rollback, env={"MLFLOW_TRACKING_URI": server})
    assert [step for step, _ in history("train/loss")][8:] == [9, 10, 10, 11, 11, 12, 12]
    assert "nothing is logged to MLflow" in train("file:mlruns").stderr
    ask(server, "experiments/delete", {"experiment_id": "1"})
    assert "is deleted; restore it" in train(server).stderr


@pytest.mark.long
def test_a_branch_has_its_own_run_in_mlflow_and_a_moved_folder_keeps_its_run(project, server):
    options = {"env": {"MLFLOW_TRACKING_URI": server}}
    project.train("trunk", "log.mlflow_experiment=branches", "--stop-at-step", 3, **options)
    for name in ("left", "right"):
        project.cairn("train", "--resume=trunk", "--output", name, **options)
    (project.path / "trunk").rename(project.path / "moved")
    project.cairn("train", "--resume=moved", **options)

    found = ask(server, "experiments/get-by-name?experiment_name=branches")["experiment"]
    runs = ask(server, "runs/search", {"experiment_ids": [found["experiment_id"]]})["runs"]
    assert sorted(run["info"]["run_name"] for run in runs) == ["left", "right", "trunk"]
    for run in runs:
        query = f"metrics/get-history?run_id={run['info']['run_id']}&metric_key=train/loss"
        points = ask(server, query + "&max_results=1000")["metrics"]
        assert sorted(point["step"] for point in points) == list(range(1, 13))


def test_tensorboard_has_the_config_and_each_picture_once(project):
    project.train("run", "--stop-at-step", 8)
    run = project.train("run", "--resume")
    events = EventAccumulator(str(run.path / "tensorboard"), {"images": 0}).Reload()
    assert "      lr: 0.05\n" in events.Tensors("config")[-1].tensor_proto.string_val[0].decode()
    assert events.SummaryMetadata("config").plugin_data.plugin_name == "text"
    pictures = events.Images("val/mistakes")
    assert [picture.step for picture in pictures] == [4, 8, 12]
    assert Image.open(io.BytesIO(pictures[0].encoded_image_string)).width > 6 * 28
