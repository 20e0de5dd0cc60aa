"""`cairn run`, scripts/launch.sh and torchrun."""

import os
import signal
import socket
from pathlib import Path

import pytest

from harness import (
    CAIRN,
    ENDLESS,
    ROOT,
    assert_same_run,
    environment_of,
    fashion,
    free_port,
    is_alive,
    ranks_of,
    torchrun,
    wait_until,
    write_folder,
    write_idx,
)


def start_nodes(project, *words, per_node=1):
    flags = [
        "--nnodes=2",
        f"--nproc_per_node={per_node}",
        "--master_addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    return [
        project.start(
            "run",
            *flags,
            "--node-rank",
            node,
            *project.train_words("nodes", *words),
            cwd=project.path / f"node{node}",
        )
        for node in range(2)
    ]


def make_nodes(project):
    """Two working folders. Only the first has the config."""
    for node in ("node0", "node1"):
        (project.path / node).mkdir()
    for path in [*project.path.glob("*-ubyte*"), project.path / "run.yaml"]:
        (project.path / "node0" / path.name).symlink_to(path)


def test_every_launcher_gives_the_same_run(project):
    unbroken = project.train("unbroken", ranks=2)
    words = project.train_words("run", "--resume", "--stop-at-step")
    project.cairn(
        "--standalone",
        "--nproc_per_node",
        2,
        *words,
        3,
        program=ROOT / "scripts/launch.sh",
        env={"CAIRN": str(CAIRN)},
    )
    project.cairn(
        "--standalone", "--nproc-per-node=2", "--no-python", CAIRN, *words, 6, program=torchrun()
    )
    static = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    project.cairn(
        *static, "--nproc-per-node=2", "--no-python", CAIRN, *words, 9, program=torchrun()
    )
    project.cairn(
        "run", "--nnodes=1:1", f"--master_port={free_port()}", "--nproc-per-node=2", *words, 12
    )
    assert_same_run(project.folder("run"), unbroken)


def test_plain_training_equals_one_launched_rank(project):
    assert_same_run(project.train("plain"), project.train("launched", ranks=1))


def test_two_nodes_equal_one_and_only_the_first_reads_the_config(project):
    make_nodes(project)
    for words in (["--stop-at-step", 5], ["--resume"]):
        for node in start_nodes(project, *words, per_node=2):
            project.finish(node)
    assert_same_run(project.folder("node0/nodes"), project.train("single", ranks=4))
    assert list((project.path / "node1").iterdir()) == []


def test_nodes_with_different_data_are_refused_on_both(project):
    make_nodes(project)
    write_idx(project.path / "node1/train-images-idx3-ubyte", *fashion("train", 100, first=1))
    # One path that names another file in each working folder.
    for node in start_nodes(project, "data.train=/proc/self/cwd/train-images-idx3-ubyte"):
        error = project.finish(node, code=2).stderr
        assert "rank 1" in error
        assert "every node needs the same data" in error


def test_ranks_get_torchruns_variables(project):
    words = project.train_words("run", *ENDLESS, "--resume")
    seen = []
    for program, prefix in [
        (CAIRN, ["run", "--nproc-per-node=2"]),
        (torchrun(), ["--nproc-per-node=2", "--standalone", "--no-python", CAIRN]),
    ]:
        launcher = project.start(*prefix, *words, program=program)
        project.wait_for_step(launcher, "run", len(project.folder("run").events("step")) + 3)
        pids = ranks_of(launcher)
        seen.append(environment_of(pids[1]))
        launcher.kill()
        wait_until(
            lambda pids=pids: not any(map(is_alive, pids)), "the ranks to die with their launcher"
        )
    ours, theirs = seen
    assert set(theirs) - set(ours) <= {
        "TORCHELASTIC_ERROR_FILE",
        "TORCHELASTIC_SIGNALS_TO_HANDLE",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING",  # Each rank sets it for itself.
        "KMP_INIT_AT_FORK",
        "KMP_DUPLICATE_LIB_OK",
    } | {name for name in theirs if name.startswith("_")}
    for name in theirs:
        if name.endswith(("RANK", "WORLD_SIZE", "ROLE_NAME", "_COUNT")):
            assert ours[name] == theirs[name]


def test_one_node_listens_on_loopback_only(project):
    launcher = project.start_training("run", *ENDLESS, ranks=2)
    owned = {
        os.readlink(fd) for pid in ranks_of(launcher) for fd in Path(f"/proc/{pid}/fd").iterdir()
    }
    tables = [
        path.read_text()
        for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
        if path.exists()
    ]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    listening = {
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in owned
    }
    assert listening == {"0100007F"}


def test_a_bad_image_on_one_rank_is_the_only_error_shown(project):
    write_folder(project.path / "images", *fashion("train", 96))
    victim = next((project.path / "images/3").iterdir())
    victim.write_bytes(victim.read_bytes()[:60])
    error = project.train("run", "data.train=images", ranks=3, code=2).stderr
    assert len(error.splitlines()) == 1
    assert error.startswith("error: rank ")
    assert f"cannot decode {victim}" in error


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named_and_the_rest_are_ended(project, victim):
    launcher = project.start_training("run", *ENDLESS, ranks=3)
    pids = ranks_of(launcher)
    os.kill(pids[victim], signal.SIGKILL)
    error = project.finish(launcher, code=1).stderr
    assert error == f"error: rank {victim} was killed by signal 9 (Killed)\n"
    assert not any(map(is_alive, pids))


def test_ctrl_c_saves_and_exits_75(project):
    launcher = project.start_training("run", *ENDLESS, ranks=2)
    os.killpg(launcher.pid, signal.SIGINT)  # A terminal signals the whole group.
    assert "continue with --resume" in project.finish(launcher, code=75).stdout
    run = project.folder("run")
    assert run.steps()[-1] == run.column("step")[-1]


def test_a_signal_before_training_exits_75(project):
    # The second node never comes, so the first is still waiting to join.
    flags = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    port = free_port()
    launcher = project.start("run", *flags, f"--master-port={port}", *project.train_words("run"))

    def store_is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_until(store_is_up, "rank 0 to listen")
    pids = ranks_of(launcher)
    os.kill(pids[0], signal.SIGUSR1)
    project.finish(launcher, code=75)
    assert not any(map(is_alive, pids))


@pytest.mark.long
def test_a_restart_by_torchrun_resumes(project):
    settings = ["train.epochs=25", "checkpoint.every_steps=3"]
    flags = ["--standalone", "--nproc-per-node=2", "--max-restarts=1", "--no-python", CAIRN]
    launcher = project.start(*flags, *project.train_words("run", *settings), program=torchrun())
    project.wait_for_step(launcher, "run", 8)
    os.kill(ranks_of(launcher)[1], signal.SIGKILL)
    assert "resuming from" in project.finish(launcher).stdout
    assert_same_run(project.folder("run"), project.train("unbroken", *settings, ranks=2))


def test_auto_starts_a_rank_for_each_core_where_there_is_no_gpu(project):
    core = min(os.sched_getaffinity(0))
    words = ["run", "--nproc-per-node=auto", *project.train_words("run")]
    project.cairn("-c", core, CAIRN, *words, program="taskset", env={"CUDA_VISIBLE_DEVICES": ""})
    assert project.folder("run").manifest()["layout"]["ranks"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nproc-per-node=0"], "number from 1"),
        (["--nproc-per-node=gpu"], "no GPU is usable"),
        (["--nproc-per-nod=2"], "--nproc-per-nod"),
        (["--nnodes=2"], "--master-addr"),
        (["--nnodes=1:4"], "torchrun"),
        (["--node-rank=1"], "below --nnodes"),
        (["--standalone", "--nnodes=2"], "one node"),
        (["--master-port=70000"], "65535"),
    ],
)
def test_bad_flags_exit_2(project, flags, message):
    result = project.cairn(
        "run", *flags, *project.train_words("run"), code=2, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert message in result.stderr


def test_a_taken_port_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = project.cairn("run", "--master-port", port, *project.train_words("run"), code=1)
    assert f"port {port}" in result.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_cuda_without_a_gpu_is_refused(project, ranks):
    run = project.train("run", "device=cuda", ranks=ranks, code=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.stderr.count("device is cuda, but no GPU is usable") == 1


def test_the_fork_server_is_used_and_gives_the_run_of_fresh_processes(project, request):
    """Without it all other tests would pass too, but take much longer."""
    server = project.fork_servers.get(str(CAIRN))
    assert request.config.getoption("--long") or server.suits([], project.environment({}))
    project.finish(project.start(*project.train_words("fresh", ranks=2)))
    assert_same_run(project.train("forked", ranks=2), project.folder("fresh"))
