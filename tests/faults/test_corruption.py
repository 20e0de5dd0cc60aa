"""Errors that leave every number finite. bad_memory.cpp flips the bits."""

import json
import re
import shutil
import socket

import pytest

from harness import BAD_DISK, assert_same_run

OFTEN = ["checkpoint.every_steps=3", "checkpoint.keep=9", "data.val=null"]


def train_with_flip(project, rank, step, *words, **options):
    (project.path / f"flip-{rank}").write_text(f"{step} 12345")
    return project.train("run", *OFTEN, *words, program=BAD_DISK, **options)


@pytest.mark.parametrize("rank", [0, 1])
def test_the_odd_rank_is_named_and_a_restart_undoes_its_error(project, rank):
    run = train_with_flip(project, rank, 5, "--max-restarts=1", ranks=3)
    blame = f"step 6 was not saved, because the state of rank {rank} on {socket.gethostname()}"
    assert blame in run.stderr
    assert f"resuming from {run.checkpoint(3)}" in run.stdout
    assert_same_run(run, project.train("unbroken", *OFTEN, ranks=3))


def test_two_ranks_have_no_majority_and_save_nothing(project):
    run = train_with_flip(project, 1, 5, ranks=2, code=1)
    assert "there is no majority" in run.stderr
    assert run.steps() == [3]


def test_a_mismatch_sets_a_survivors_save_aside(project):
    words = [*OFTEN, "train.epochs=100000", "checkpoint.every_steps=0", "--resume"]
    run = project.train("run", *words, "--stop-at-step", 2, ranks=2)
    launcher = project.start_training("run", *words, ranks=2, until_step=6)
    project.kill_rank(launcher, 1)
    project.finish(launcher, code=1)
    saved = run.steps()[-1]
    train_with_flip(project, 1, 0, *words, "--stop-at-step", saved + 1, ranks=2, code=1)
    assert run.steps() == [2]
    assert (run.path / f"set-aside/step-{saved:08}").exists()


def test_a_replay_of_a_sound_run_is_equal_and_writes_nothing(project):
    run = project.train("run", "checkpoint.every_steps=3", "checkpoint.keep=9", ranks=2)
    before = run.snapshot()

    def equal(*flags):
        text = project.cairn("replay", "run", *flags).stdout
        return re.findall(r"equal: (\d+) logged steps? up to step (\d+), (and|which)", text)

    assert equal() == [("3", "12", "and")]
    assert equal("--from", 0, "--to", 4) == [("3", "3", "and"), ("1", "4", "and")]
    assert equal("--to", 11) == [("2", "11", "which")]
    assert run.snapshot() == before
    for flags in (["--from", 5], ["--from", 12], ["--to", 13], ["--from", 6, "--to", 3]):
        project.cairn("replay", "run", *flags, code=2)


@pytest.mark.parametrize(("flipped", "named"), [(4, "step 5 .*: loss"), (6, "step 6 .*model.safe")])
def test_a_replay_names_the_first_step_that_a_flipped_bit_shows_in(project, flipped, named):
    """One rank has nobody to compare with."""
    train_with_flip(project, 0, flipped)
    assert re.search(named, project.cairn("replay", "run", "--from", 0, "--to", 9, code=1).stderr)
    project.cairn("replay", "run", "--from", 6)


def test_a_replay_misses_no_line_of_the_metrics(project):
    path = project.train("run", *OFTEN).path / "metrics.jsonl"
    lines = [line for line in path.read_text().splitlines() if json.loads(line)["step"] != 11]
    path.write_text("\n".join(lines) + "\n")
    assert "step 11 is the first" in project.cairn("replay", "run", code=1).stderr


def test_a_loss_that_explodes_but_stays_finite_prunes_no_good_checkpoint(project):
    words = ["data.val=null", "checkpoint.every_steps=2", "checkpoint.keep=2", "train.epochs=9"]
    words += ["schedule.name=constant", "--resume"]
    project.train("run", *words, "--stop-at-step", 8)
    run = project.train("run", *words, "optimizer.lr=300", "--allow-changes")
    assert "the run is diverging" in run.stderr
    assert None not in run.column("loss")
    assert run.steps() == [6, 8, 34, 36]


def test_verify_names_damage_to_the_metrics(project):
    run = project.train("run", "--stop-at-step", 6)
    log = run.path / "metrics.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    third = next(n for n, line in enumerate(lines) if '"step","step":3,' in line)
    for damaged, message in [
        ([*lines[:third], "\0\0\0\n", *lines[third + 1 :]], f"line {third + 1} is no event"),
        (lines[:third] + lines[third + 1 :], "step 4 follows step 2"),
        (lines[:third], "lacks the steps from 3 to 6"),
    ]:
        log.write_text("".join(damaged))
        assert message in project.cairn("verify", "run", code=1).stdout
    assert "lacks the steps from 3 to 6" in project.train("run", "--resume").stderr


def test_a_best_checkpoint_that_is_lost_is_named(project):
    run = project.train("run", "--stop-at-step", 5)
    shutil.rmtree(run.checkpoint(4))
    error = project.train("run", "--resume", "--stop-at-step", 6).stderr
    assert "that of step 4, is no longer kept" in error
