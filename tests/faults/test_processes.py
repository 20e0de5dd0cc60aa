"""Signals, kills, freezes and restarts on one node."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import time

import pytest

from harness import (
    BAD_DISK,
    CAIRN,
    ENDLESS,
    FASHION,
    assert_same_run,
    children_of,
    environment_of,
    free_port,
    is_alive,
    ranks_of,
    torchrun,
    wait_until,
)

LONG = ["train.epochs=30", "checkpoint.every_steps=5"]


def kill_all(pids):
    """None survives to save."""
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, sent)


def start_saving_slowly(project, seconds, *words, ranks=2):
    """Returns the launcher in the middle of its first save."""
    command = project.train_words("disk/run", "log.every_steps=1000", *words, ranks=ranks)
    launcher = project.start(*command, program=BAD_DISK, env={"BAD_DISK": f"slow {seconds}"})
    assert launcher.stderr.readline() == "saving\n"
    return launcher


@pytest.mark.parametrize("victim", ["launcher", 0, 2])
@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.long(but=["15-launcher", "2-0", "10-2"])
def test_a_signal_to_any_one_process_saves_and_is_not_restarted(project, sent, victim):
    launcher = project.start_training("run", *ENDLESS, "--max-restarts=3", ranks=3)
    os.kill(launcher.pid if victim == "launcher" else ranks_of(launcher)[victim], sent)
    assert project.finish(launcher, code=75).stderr == ""
    run = project.folder("run")
    assert run.steps()[-1] == run.column("step")[-1]


@pytest.mark.parametrize("background", ["true", "false"])
@pytest.mark.long(but=["true"])
def test_a_signal_during_a_save_lets_it_end_and_saves_again(project, background):
    words = [*LONG, f"checkpoint.background={background}"]
    launcher = start_saving_slowly(project, 1, *words)
    os.kill(ranks_of(launcher)[1], signal.SIGTERM)
    project.finish(launcher, code=75)
    run = project.folder("disk/run")
    assert run.steps()[0] == 4
    assert run.steps()[-1] == run.column("step")[-1]
    run = project.train("disk/run", *words, "--resume", ranks=2)
    assert_same_run(run, project.train("unbroken", *LONG, ranks=2))


def test_training_goes_on_during_a_save_which_holds_the_earlier_state(project):
    words = ["data.val=null", "train.epochs=9", "checkpoint.every_steps=20"]
    launcher = start_saving_slowly(project, 4, *words)
    project.wait_for_step(launcher, "disk/run", 36)
    run = project.folder("disk/run")
    assert run.steps() == []
    project.finish(launcher)
    waiting = project.train("waiting", *words, "checkpoint.background=false", ranks=2)
    assert run.manifest(20)["files"] == waiting.manifest(20)["files"]
    assert run.column("background", "checkpoint") == [True, True]
    assert waiting.column("background", "checkpoint") == [False, False]


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.long(but=["1"])
def test_a_signal_during_validation_leaves_it_to_the_resume(project, epochs):
    words = [f"data.val={FASHION}/train-images-idx3-ubyte.gz", f"train.epochs={epochs}", "--resume"]
    words.append("data.val_copies=keep")
    launcher = project.start_training("run", *words, "ema.on_host=true", ranks=2, until_step=4)
    time.sleep(0.1)
    launcher.terminate()
    assert "validation still to do" in project.finish(launcher, code=75).stdout
    run = project.folder("run")
    assert (run.steps(), run.events("eval")) == ([4], [])

    run = project.train("run", *words, "ema.on_host=true", ranks=2)
    unbroken = project.train("unbroken", *words, "ema.on_host=true", ranks=2)
    assert_same_run(run, unbroken)
    assert (run.path / "best").resolve().name == (unbroken.path / "best").resolve().name
    project.cairn("verify", "run")


def test_a_kill_during_a_save_leaves_the_checkpoint_before(project):
    project.train("disk/run", *LONG, "--stop-at-step", 2, ranks=2)
    launcher = start_saving_slowly(project, 60, *LONG, "--resume")
    pids = ranks_of(launcher)
    launcher.kill()
    wait_until(lambda: not any(map(is_alive, pids)), "the ranks to die")
    run = project.folder("disk/run")
    assert sorted(os.listdir(run.path / "checkpoints")) == [
        ".partial-step-00000004",
        "step-00000002",
    ]
    run = project.train("disk/run", *LONG, "--resume", "--stop-at-step", 3, ranks=2)
    assert sorted(os.listdir(run.path / "checkpoints")) == ["step-00000002", "step-00000003"]


@pytest.mark.parametrize(("grace", "code"), [(0.5, 1), (60, 75)])
def test_the_grace_period_decides_whether_a_slow_save_ends(project, grace, code):
    launcher = start_saving_slowly(project, 2, *LONG, f"--grace-period={grace}", "--max-restarts=1")
    pids = ranks_of(launcher)
    launcher.terminate()
    error = project.finish(launcher, code).stderr
    assert ("grace period of 0.5 s" in error) == (code == 1)
    assert bool(project.folder("disk/run").steps()) == (code == 75)
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_second_ctrl_c_does_not_wait_for_the_save(project, ranks):
    restarts = ["--max-restarts=1"] if ranks else []
    launcher = start_saving_slowly(project, 600, *LONG, *restarts, ranks=ranks)
    for _ in range(2):
        assert launcher.poll() is None
        os.killpg(launcher.pid, signal.SIGINT)
        time.sleep(0.3)
    error = project.finish(launcher, code=1 if ranks else -signal.SIGINT).stderr
    assert "restarting" not in error
    assert ("interrupted twice" in error) == bool(ranks)


def test_the_time_limit_acts_as_a_signal(project):
    run = project.train("run", *ENDLESS, "train.time_limit_minutes=0.04", ranks=2, code=75)
    assert "by train.time_limit_minutes" in run.stdout
    assert run.steps()[-1] == run.column("step")[-1]
    assert project.train("run", *ENDLESS, "--resume", "--stop-at-step", run.steps()[-1] + 2)


def test_restarts_name_the_rank_at_fault_and_change_no_bit(project):
    words = [*LONG, "dist.timeout_s=6"]
    launcher = project.start_training("run", *words, "--max-restarts=2", ranks=3, until_step=12)
    first = ranks_of(launcher)
    os.kill(first[0], signal.SIGKILL)
    project.wait_for_step(launcher, "run", 40)
    second = ranks_of(launcher)
    assert environment_of(second[0])["TORCHELASTIC_RESTART_COUNT"] == "1"
    os.kill(second[2], signal.SIGSTOP)
    result = project.finish(launcher)
    assert re.findall(r"warning: (rank \d \w+)", result.stderr) == ["rank 0 was", "rank 2 froze"]
    assert result.stdout.count("resuming from") == 2
    assert not any(map(is_alive, first + second))
    assert_same_run(project.folder("run"), project.train("unbroken", *words, ranks=3))


@pytest.mark.parametrize(("ranks", "victim"), [(1, 0), (2, 0), (2, 1)])
@pytest.mark.long(but=["2-1"])
def test_a_frozen_rank_is_named_at_the_timeout(project, ranks, victim):
    launcher = project.start_training("run", *ENDLESS, "dist.timeout_s=4", ranks=ranks)
    pids = ranks_of(launcher)
    os.kill(pids[victim], signal.SIGSTOP)
    assert project.finish(launcher, code=1).stderr.startswith(f"error: rank {victim} froze")
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_rank_that_hangs_on_its_disk_is_named_at_the_timeout(project, ranks):
    launcher = start_saving_slowly(project, 600, *LONG, "dist.timeout_s=4", ranks=ranks)
    assert "rank 0: froze: it made no progress" in project.finish(launcher, code=1).stderr


def test_a_job_that_was_suspended_whole_is_not_taken_for_frozen(project):
    launcher = project.start_training("run", *LONG, "dist.timeout_s=3", ranks=1)
    os.killpg(launcher.pid, signal.SIGSTOP)
    time.sleep(4)
    os.killpg(launcher.pid, signal.SIGCONT)
    project.finish(launcher)


def test_restarts_run_out_and_are_not_spent_on_bad_input(project):
    diverging = ["optimizer.lr=1e30", "model.batch_norm=false", "train.max_skipped_steps=2"]
    run = project.train("run", *diverging, "--max-restarts=2", ranks=2, code=1)
    assert re.findall(r"restart (\d) of 2", run.stderr) == ["1", "2"]
    run = project.train("bad", "data.train=nowhere", "--max-restarts=2", ranks=2, code=2)
    assert "restarting" not in run.stderr


@pytest.mark.parametrize("node", [0, 1])
def test_joining_is_bounded_by_the_timeout(project, node):
    with open(project.path / "run.yaml", "a") as config:
        config.write("dist: {timeout_s: 2}\n")
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    result = project.cairn(
        "run", *flags, f"--node-rank={node}", *project.train_words("run"), code=1
    )
    assert ["rank 1 did not come", "Connection refused"][node] in result.stderr
    assert "within 2 s (dist.timeout_s)" in result.stderr


@pytest.mark.parametrize("lost", ["run", "run/checkpoints"])
@pytest.mark.parametrize("launcher_name", ["cairn", "torchrun"])
@pytest.mark.long(but=["cairn-run", "torchrun-run/checkpoints"])
def test_a_restart_that_finds_its_folder_gone_does_not_start_again(project, launcher_name, lost):
    flags = ["--standalone", "--nproc-per-node=2", "--max-restarts=1"]
    words = project.train_words("run", *ENDLESS, "checkpoint.every_steps=3", "log.every_steps=1000")
    if launcher_name == "cairn":
        launcher = project.start("run", *flags, *words)
    else:
        launcher = project.start(*flags, "--no-python", CAIRN, *words, program=torchrun())
    project.wait_for_step(launcher, "run", 8)
    pids = ranks_of(launcher)
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    (project.path / lost).rename(project.path / "lost")
    kill_all(pids)
    error = project.finish(launcher, code=2 if launcher_name == "cairn" else 1).stderr
    assert re.search(r"had saved step \d+, but its checkpoints in .* are gone", error)
    assert not (project.path / lost).exists()


@pytest.mark.long
def test_a_restart_before_the_first_save_starts_again(project):
    words = ["train.epochs=40", "data.val=null", "checkpoint.every_steps=0"]
    launcher = project.start_training("run", *words, "--max-restarts=1", ranks=2)
    kill_all(ranks_of(launcher))
    assert "no checkpoint yet" in project.finish(launcher).stdout
    assert_same_run(project.folder("run"), project.train("unbroken", *words, ranks=2))

    # A launcher that keeps no notes cannot vouch for a missing folder.
    shutil.rmtree(project.path / "run")
    place = {"WORLD_SIZE": "1", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}
    place |= {"MASTER_PORT": str(free_port()), "TORCHELASTIC_RESTART_COUNT": "1"}
    assert "is gone" in project.train("run", "--resume", env=place, code=2).stderr


def test_a_restart_makes_the_rollback_that_the_first_start_did_not_reach(project):
    words = ["checkpoint.every_steps=2", "checkpoint.keep=9"]
    run = project.train("run", *words)
    command = [
        "run",
        "--max-restarts=1",
        "train",
        "--resume",
        run.checkpoint(2),
        "--stop-at-step",
        3,
    ]
    # With the folder locked, a restart waits for the lock, and the first start cannot get past it.
    with open(run.path / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        launcher = project.start(*command)
        os.kill(wait_until(lambda: children_of(launcher), "the rank")[0], signal.SIGKILL)
        assert "killed by signal" in launcher.stderr.readline()
    assert f"resuming from {run.checkpoint(2)}" in project.finish(launcher).stdout
    assert run.steps() == [2, 3]
