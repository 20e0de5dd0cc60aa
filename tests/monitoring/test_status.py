"""`cairn status` for each way in which a run can stand."""

import json
import os
import shutil
import signal

from harness import ENDLESS, ROOT, wait_until
from local_bucket import BUCKET, environment_for


def status(project, *runs, **options):
    lines = project.cairn("status", "--json", *runs, **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_the_five_states_are_told_apart(project):
    finished = project.train("finished")
    project.train("stopped", "--stop-at-step", 5)
    project.train(
        "failed", "optimizer.lr=1e30", "train.clip_grad=null", "train.max_skipped_steps=2", code=1
    )
    lost = project.start_training("lost", *ENDLESS)
    lost.kill()
    lost.communicate()
    running = project.start_training("running", *ENDLESS)
    wait_until(lambda: status(project, "running")[0]["seconds_left"], "the first heartbeat")

    names = ["finished", "stopped", "failed", "lost", "running"]
    found = dict(zip(names, status(project, *names), strict=True))
    assert [one["state"] for one in found.values()] == names
    assert found["finished"]["best"] == finished.manifest()["progress"]["best"]
    assert [found["stopped"][key] for key in ("step", "last_step", "saved_step")] == [5, 12, 5]
    assert "not finite" in found["failed"]["error"]
    assert found["lost"]["step"] == project.folder("lost").column("step")[-1]
    assert found["running"]["samples_per_s"] > 0
    result = project.cairn("status", "nowhere", "failed", code=2)
    assert "nowhere is not a run folder" in result.stderr
    assert "failed: failed, step" in result.stdout

    # From another machine, only the silence tells.
    os.kill(running.pid, signal.SIGSTOP)
    path = project.path / "running/status.json"
    elsewhere = json.loads(path.read_text()) | {"process": "elsewhere 1"}
    for silence, state in [(0, "running"), (200, "lost")]:
        path.write_text(json.dumps(elsewhere | {"updated": elsewhere["updated"] - silence}))
        (found,) = status(project, "running")
        assert (found["state"], found["seconds_left"] is None) == (state, state == "lost")


def test_a_run_of_the_first_release_has_a_status_and_a_report(project):
    shutil.copytree(ROOT / "tests/fixtures/format-1/run", project.path / "old", symlinks=True)
    assert [(one["state"], one["step"]) for one in status(project, "old")] == [("stopped", 6)]
    project.cairn("report", "old")
    page = (project.path / "report.html").read_text()
    loss = project.folder("old").column("loss")[0]
    assert f'"train/loss":{{"x":[1.0,2.0,3.0,4.0,5.0,6.0],"y":[{loss},' in page
    assert '"data.split_by":"position"' in page


def test_it_works_on_a_bucket(project, minio):
    bucket = f"s3://{BUCKET}/status"
    options = {"env": environment_for(minio.port)}
    project.train(f"{bucket}/run", "--stop-at-step", 5, **options)
    (found,) = status(project, f"{bucket}/run", **options)
    assert (found["state"], found["step"], found["saved_step"]) == ("stopped", 5, 5)
    project.cairn("report", f"{bucket}/run", **options)
    assert '"mistakes":[{' in (project.path / "report.html").read_text()
