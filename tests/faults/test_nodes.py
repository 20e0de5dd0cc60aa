"""Several nodes, each a network namespace with a disk of its own. These need root."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

from harness import (
    CAIRN,
    assert_same_run,
    is_alive,
    ranks_of,
    skip_for_want_of,
    torchrun,
    wait_until,
)

LONG = ["train.epochs=60", "checkpoint.every_steps=5", "log.every_steps=1000"]


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True, capture_output=True)


class Cluster:
    """Nodes on a bridge in a namespace of its own. `disk` is another folder on each node."""

    def __init__(self, project):
        self.project = project
        self.prefix = f"cairn{os.getpid()}-"
        self.names = []

    def build(self, nodes):
        switch = self.add("switch")
        ip("-n", switch, "link", "add", "name", "hub", "up", "type", "bridge")
        (self.project.path / "disk").mkdir()
        for node in range(nodes):
            name = self.add(node)
            ip(
                "-n",
                switch,
                "link",
                "add",
                f"port{node}",
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                name,
            )
            ip("-n", switch, "link", "set", f"port{node}", "master", "hub", "up")
            ip("-n", name, "address", "add", f"{self.address(node)}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", name, "link", "set", device, "up")
            (self.project.path / f"disk{node}").mkdir()

    def add(self, node):
        ip("netns", "add", f"{self.prefix}{node}")
        self.names.append(f"{self.prefix}{node}")
        return self.names[-1]

    def address(self, node):
        return f"192.0.2.{node + 1}"

    def set_link(self, node, state):
        ip("-n", f"{self.prefix}switch", "link", "set", f"port{node}", state)

    def start(self, node, *command, **options):
        own_disk = ["sh", "-c", f'mount --bind disk{node} disk && exec "$@"', "-"]
        words = ["netns", "exec", f"{self.prefix}{node}", *own_disk, *command]
        return self.project.start(*words, program="ip", **options)

    def launch(self, nodes, *words, per_node=1):
        """`cairn run` on those nodes, of which the first has rank 0."""
        _, *rest = self.project.train_words("disk/run", *words, ranks=per_node)
        flags = ["run", f"--nnodes={len(nodes)}", f"--master-addr={self.address(nodes[0])}"]
        return [
            self.start(node, CAIRN, *flags, f"--node-rank={rank}", *rest)
            for rank, node in enumerate(nodes)
        ]

    def join_elastic(self, node, output, *words):
        flags = ["--nnodes=2:3", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-id=job"]
        flags += [f"--rdzv-endpoint={self.address(0)}:29400", f"--local-addr={self.address(node)}"]
        flags += [f"--rdzv-conf=is_host={int(node == 0)},last_call_timeout=1", "--no-python"]
        command = [torchrun(), *flags, CAIRN, *self.project.train_words(output, *words)]
        return self.start(node, *command, env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})


@pytest.fixture
def cluster(project):
    made = Cluster(project)
    try:
        made.add("probe")
    except (FileNotFoundError, subprocess.CalledProcessError):
        skip_for_want_of("iproute2 and the right to make network namespaces")
    try:
        made.build(3)
        yield made
    finally:
        project.end_processes()
        for name in made.names:
            ip("netns", "delete", name)


def test_nodes_without_a_shared_disk_resume_exactly(project, cluster):
    for words in (["--stop-at-step", 5], ["--resume"]):
        for launcher in cluster.launch([0, 1], *words, per_node=2):
            project.finish(launcher)
    assert_same_run(project.folder("disk0/run"), project.train("single", ranks=4))
    assert os.listdir(project.path / "disk1") == []


def test_a_signal_on_one_node_stops_all(project, cluster):
    launchers = cluster.launch([0, 1, 2], *LONG, "--max-restarts=1")
    project.wait_for_step(launchers[0], "disk0/run", 3)
    launchers[2].terminate()
    for launcher in launchers:
        assert "restarting" not in project.finish(launcher, code=75).stderr


def test_a_cut_link_ends_every_node_at_the_timeout(project, cluster):
    launchers = cluster.launch([0, 1], *LONG, "dist.timeout_s=4")
    project.wait_for_step(launchers[0], "disk0/run", 8)
    pids = [pid for launcher in launchers for pid in ranks_of(launcher)]
    cluster.set_link(1, "down")
    for launcher in launchers:
        assert "lost contact" in project.finish(launcher, code=1).stderr
    assert not any(map(is_alive, pids))
    project.cairn("verify", "disk0/run")


@pytest.mark.long
def test_restarts_ride_out_a_cut_link_a_crash_and_a_freeze(project, cluster):
    launchers = cluster.launch([0, 1], *LONG, "dist.timeout_s=4", "--max-restarts=9")
    project.wait_for_step(launchers[0], "disk0/run", 8)
    cluster.set_link(1, "down")
    assert any("lost contact" in line for line in launchers[1].stderr)
    cluster.set_link(1, "up")
    for step, sent in [(50, signal.SIGKILL), (100, signal.SIGSTOP)]:
        project.wait_for_step(launchers[0], "disk0/run", step)
        os.kill(ranks_of(launchers[1])[0], sent)
    project.finish(launchers[0])
    error = launchers[1].stderr.read()
    assert launchers[1].wait() == 0
    assert "rank 1 was killed" in error
    assert "rank 1 froze" in error
    assert_same_run(project.folder("disk0/run"), project.train("single", *LONG, ranks=2))


@pytest.mark.parametrize("first_has", [None, 2])
def test_a_newer_checkpoint_on_another_node_is_not_passed_over(project, cluster, first_has):
    for launcher in cluster.launch([0, 1], "checkpoint.every_steps=2", "--stop-at-step", 5):
        project.finish(launcher)
    if first_has:
        shutil.copytree(
            project.folder("disk0/run").checkpoint(2), project.folder("disk1/run").checkpoint(2)
        )
    for launcher in cluster.launch([1, 0], "--resume"):
        error = project.finish(launcher, code=2).stderr
        assert "the node of rank 1 has a checkpoint of step 5" in error
    assert project.folder("disk1/run").events("step") == []


def test_torchrun_with_a_node_that_joins_and_one_that_leaves_changes_no_bit(project, cluster):
    # With no --resume: new members make a restart, although torchrun does not count one.
    words = ["train.epochs=100000", *LONG[1:], "dist.timeout_s=20"]
    run = project.folder("shared")

    def await_ranks(count):
        def is_reached():
            assert first.poll() is None, first.communicate()
            with contextlib.suppress(FileNotFoundError, IndexError):
                return run.manifest()["layout"]["ranks"] == count

        wait_until(is_reached, f"a checkpoint from {count} ranks")

    first = cluster.join_elastic(0, "shared", *words)
    second = cluster.join_elastic(1, "shared", *words)
    await_ranks(2)
    third = cluster.join_elastic(2, "shared", *words)
    await_ranks(3)
    second.terminate()
    await_ranks(2)
    for agent in (first, third):
        agent.terminate()
    output = project.finish(first, code=1).stdout
    project.finish(third, code=1)
    # If the stop put a validation off, this makes it.
    last = ["--resume", "--stop-at-step", run.steps()[-1] + 1]
    project.train("shared", *words, *last)
    assert re.search(r"ranks: 2 -> 3.*ranks: 3 -> 2", output, re.DOTALL)
    assert_same_run(run, project.train("single", *words, *last))
