"""A stop gets the newest whole step to lasting storage, whatever the job is waiting for."""

import http.server
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from harness import (
    BAD_DISK,
    ENDLESS,
    ROOT,
    assert_same_run,
    fashion,
    free_port,
    ranks_of,
    wait_until,
    write_folder,
)

UNSAVED = [*ENDLESS, "checkpoint.every_steps=0", "--resume"]
HASTE = "checkpoint.grace_period_s=6"
HANGING = {"program": BAD_DISK, "env": {"BAD_DISK": "hang hang-now"}}


def assert_last_step_is_saved(project, words, lost=0):
    run = project.folder("run")
    assert run.steps()[-1] >= run.column("step")[-1] - lost
    end = ["--stop-at-step", run.steps()[-1] + 2]
    assert_same_run(project.train("run", *words, *end), project.train("unbroken", *words, *end))


def start_two_nodes(project, *words, **options):
    flags = ["run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = project.train_words("run", "log.every_steps=1000", *words)
    nodes = [project.start(*flags, f"--node-rank={n}", *command, **options) for n in (0, 1)]
    project.wait_for_step(nodes[0], "run", 5)
    return nodes


@pytest.mark.parametrize("silent", [0, 1])
def test_a_stop_does_not_wait_for_a_frozen_rank(project, silent):
    launcher = project.start_training("run", *UNSAVED, ranks=2)
    os.kill(ranks_of(launcher)[silent], signal.SIGSTOP)
    launcher.terminate()
    project.finish(launcher, code=75)
    assert_last_step_is_saved(project, UNSAVED, lost=silent == 0)


def test_a_stop_ends_well_if_the_frozen_rank_0_has_saved_the_last_step(project):
    slow = ["checkpoint.every_steps=1", "data.image_size=256", "train.global_batch=100"]
    launcher = project.start_training("run", *UNSAVED, *slow, ranks=2, until_step=1)
    wait_until(project.folder("run").steps, "a checkpoint")
    os.kill(ranks_of(launcher)[0], signal.SIGSTOP)
    launcher.terminate()
    assert "saved all the same" in project.finish(launcher, code=75).stderr


@pytest.mark.long(but=["False-0", "True-1"])
@pytest.mark.parametrize("silent", [0, 1])
@pytest.mark.parametrize("stops", [False, True])
def test_a_silent_node_is_noticed_long_before_the_timeout(project, silent, stops):
    nodes = start_two_nodes(project, *UNSAVED, f"dist.silence_s={600 if stops else 4}")
    os.killpg(nodes[silent].pid, signal.SIGSTOP)
    if stops:
        nodes[1 - silent].terminate()
    error = project.finish(nodes[1 - silent], code=75 if stops else 1).stderr
    assert f"rank {silent} gives no sign of life" in error
    project.end_processes()
    assert_last_step_is_saved(project, UNSAVED, lost=silent == 0)


@pytest.mark.parametrize(
    "place",
    [{"MASTER_ADDR": "localhost"}, {"MASTER_ADDR": socket.gethostname(), "LOCAL_WORLD_SIZE": "2"}],
)
def test_a_job_on_one_node_listens_on_loopback_alone(project, place):
    place = place | {"WORLD_SIZE": "2", "MASTER_PORT": str(free_port())}
    project.start(*project.train_words("run", *UNSAVED), env=place | {"RANK": "1"})
    leader = project.start_training("run", *UNSAVED, env=place | {"RANK": "0"})
    own = {
        os.readlink(file) for file in Path(f"/proc/{leader.pid}/fd").iterdir() if file.is_socket()
    }
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()
    ]
    addresses = [row[1][:-5] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    assert len(addresses) >= 3
    assert set(addresses) <= {"0100007F", "0" * 24 + "01000000"}


def test_a_slow_rank_is_not_taken_for_lost(project):
    words = ["checkpoint.background=false", "dist.silence_s=3", "--stop-at-step", 1]
    project.train("disk/run", *words, ranks=2, program=BAD_DISK, env={"BAD_DISK": "slow 6"})


def hang_reads(project):
    (project.path / "hang-now").touch()
    wait_until((project.path / "hang-now.hangs").exists, "a read that hangs")


@pytest.mark.parametrize(("ranks", "workers"), [(None, 0), (2, 2)])
def test_a_stop_does_not_wait_for_a_read_that_hangs(project, ranks, workers):
    write_folder(project.path / "disk", *fashion("train", 100))
    words = [*UNSAVED, HASTE, "data.train=disk", f"data.workers={workers}"]
    process = project.start_training("run", *words, ranks=ranks, **HANGING)
    hang_reads(project)
    process.terminate()
    project.finish(process, code=75)
    assert_last_step_is_saved(project, words)


def test_a_stop_on_another_node_does_not_wait_for_a_validation_that_hangs(project):
    write_folder(project.path / "disk", *fashion("t10k", 40))
    words = [*UNSAVED, HASTE, "data.val=disk"]
    nodes = start_two_nodes(project, *words, **HANGING)
    hang_reads(project)
    nodes[1].terminate()
    assert "validation still to do" in project.finish(nodes[0], code=75).stdout
    project.finish(nodes[1], code=75)
    assert_last_step_is_saved(project, words)


def test_a_read_that_hangs_ends_the_run_with_a_save(project):
    write_folder(project.path / "disk", *fashion("train", 100))
    words = [*UNSAVED, "data.train=disk", "dist.timeout_s=5"]
    launcher = project.start_training("run", *words, ranks=1, **HANGING)
    hang_reads(project)
    assert "froze: it made no progress" in project.finish(launcher, code=1).stderr
    assert_last_step_is_saved(project, words)


def test_a_read_that_hangs_during_the_start_ends_the_run(project):
    write_folder(project.path / "disk", *fashion("train", 100))
    (project.path / "hang-now").touch()
    run = project.train("run", "data.train=disk", "dist.timeout_s=3", ranks=1, code=1, **HANGING)
    assert "froze: it made no progress" in run.stderr


def test_a_stop_overtakes_an_older_save_that_hangs(project):
    words = [*ENDLESS, HASTE, "checkpoint.every_steps=5"]
    stuck = {"program": BAD_DISK, "env": {"BAD_DISK": "stuck step-00000005"}}
    process = project.start_training("disk/run", *words, until_step=10, **stuck)
    process.terminate()
    project.finish(process, code=75)
    run = project.folder("disk/run")
    assert run.steps()[-1] == run.column("step")[-1]


def test_a_run_whose_saves_outlast_the_grace_period_says_so_and_saves_often(project):
    words = [*ENDLESS, "checkpoint.every_steps=0", "checkpoint.grace_period_s=1"]
    process = project.start_training(
        "disk/run", *words, program=BAD_DISK, env={"BAD_DISK": "slow 1"}
    )
    assert any("does not fit the grace period of 1 s" in line for line in process.stderr)
    wait_until(lambda: len(project.folder("disk/run").steps()) == 3, "three checkpoints")


def test_a_restart_pauses_after_a_start_that_failed(project):
    words = project.train_words("disk/run", "--max-restarts=3", ranks=1)
    launcher = project.start(*words, program=BAD_DISK, env={"BAD_DISK": "fail 0"})
    assert any("in 10s (restart 1 of 3)" in line for line in launcher.stderr)
    launcher.terminate()
    assert "restart 2" not in project.finish(launcher, code=1).stderr


class Metadata(http.server.BaseHTTPRequestHandler):
    """It answers as all three clouds' documents say, and gives notice after a few questions."""

    def do_PUT(self):
        self.answer("token" if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else None)

    def do_GET(self):
        if "compute/name" in self.path:
            return self.answer("own")
        self.server.questions += 1
        is_due = self.server.questions > 1
        if self.path == "/latest/meta-data/spot/instance-action":
            is_allowed = self.headers["X-aws-ec2-metadata-token"] == "token"
            return self.answer('{"action": "terminate"}' if is_due and is_allowed else None)
        if self.headers["Metadata-Flavor"] == "Google" and self.path.endswith("/preempted"):
            return self.answer("TRUE" if is_due else "FALSE")
        event = {"EventType": "Preempt", "Resources": ["own" if is_due else "other"]}
        return self.answer(json.dumps({"Events": [event]}) if self.headers["Metadata"] else None)

    def answer(self, text):
        self.send_response(404 if text is None else 200)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("cloud", ["aws", "azure", "google"])
def test_the_spot_example_waits_for_the_clouds_notice(cloud):
    script = ROOT / "examples/spot/await-notice.sh"
    assert subprocess.run([script, cloud], check=False, capture_output=True).returncode == 2
    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.questions = 0
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        subprocess.run(
            [script, cloud, f"http://127.0.0.1:{server.server_port}"], check=True, timeout=60
        )
        server.shutdown()
    assert server.questions == 2
