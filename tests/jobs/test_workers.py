"""Workers that raise, die or hang."""

import os
import signal

import pytest

from harness import assert_same_run, wait_until
from python_jobs import pythons_in, save_scorer, write_job

# The start tries other samples than these.
TROUBLE = """
class Troubled(Numbers):
    def noise(self, index):
        acts = {"raise": lambda: {}["gone"], "die": os.abort, "hang": lambda: time.sleep(1e6)}
        for name, act in acts.items():
            if os.path.exists(f"{name}-{index}"):
                if not os.path.exists("again"):
                    os.remove(f"{name}-{index}")
                act()
        return super().noise(index)
def train_set(): return Troubled(1200)
"""
WORDS = ["train.epochs=1", "train.global_batch=120", "train.micro_batch=30", "data.workers=2"]


@pytest.fixture(autouse=True)
def _job(project):
    save_scorer(project)
    write_job(project, TROUBLE)


def cause(project, *names):
    for name in names:
        (project.path / name).touch()


def test_an_error_is_shown_after_a_save_and_lost_workers_are_replaced(project):
    unbroken = project.train("unbroken", *WORDS)
    cause(project, "raise-5")
    run = project.train("run", *WORDS, code=1)
    assert "sample 5 of" in run.stderr
    assert 'job.py", line' in run.stderr
    assert "KeyError: 'gone'" in run.stderr
    assert "cairn_serving" not in run.stderr
    assert run.steps() == run.column("step")[-1:] != []

    cause(project, "die-5", "hang-7")
    (project.path / "run").rename(project.path / "first")
    run = project.train("run", *WORDS, "data.timeout_s=1")
    assert "killed by signal 6 (Aborted) at sample 5" in run.stderr
    assert "hung for 1 s (data.timeout_s) at sample 7" in run.stderr
    assert_same_run(run, unbroken)
    assert pythons_in(project) == []


@pytest.mark.long
@pytest.mark.parametrize("name", ["die", "hang"])
def test_a_sample_that_ends_every_worker_is_named(project, name):
    cause(project, f"{name}-5", "again")
    run = project.train("run", *WORDS, "data.timeout_s=0.5", code=1, ranks=2)
    assert "at sample 5, and so had the two before it" in run.stderr
    assert run.steps() == run.column("step")[-1:] != []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_job_even_if_it_hangs(project, number):
    cause(project, "hang-5")
    job = project.start_training("run", *WORDS, "checkpoint.grace_period_s=4", until_step=1)
    wait_until(lambda: not (project.path / "hang-5").exists(), "the worker to hang")
    workers = pythons_in(project)
    assert len(workers) >= 3
    for pid in [job.pid, *workers] if number == signal.SIGTERM else [job.pid]:
        os.kill(pid, number)
    stderr = project.finish(job, code=75 if number == signal.SIGTERM else -number).stderr
    wait_until(lambda: not pythons_in(project), "the workers to end")
    if number == signal.SIGTERM:
        assert project.folder("run").steps() == project.folder("run").column("step")[-1:]
        assert "another takes its place" not in stderr


@pytest.mark.parametrize("victim", [0, 1], ids=["the importer", "the holder"])
@pytest.mark.long
def test_the_processes_that_the_workers_are_forks_of_are_replaced_too(project, victim):
    unbroken = project.train("unbroken", *WORDS)
    cause(project, "hang-5")
    job = project.start_training("run", *WORDS, until_step=1)
    wait_until(lambda: not (project.path / "hang-5").exists(), "the worker to hang")
    os.kill(pythons_in(project)[victim], signal.SIGKILL)
    project.finish(job)
    assert_same_run(project.folder("run"), unbroken)
