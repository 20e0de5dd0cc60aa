"""What a run in a bucket has saved is not thrown away, and what it costs does not grow."""

import json
import os
import re
import shutil
import signal
import threading

import pytest
from buckets import read_until

from harness import BAD_DISK, ENDLESS, assert_same_run, fashion, wait_until, write_folder

UNSAVED = [*ENDLESS, "checkpoint.every_steps=0", "--resume"]


def last_step(result):
    return int(re.findall(r"step (\d+)/", result.stdout)[-1])


def start_training(project, bucket, *words, until=" 5/"):
    process = project.start(*project.train_words(bucket.url, *words))
    read_until(process, until, "stdout")
    return process


def test_a_stop_breaks_off_an_older_upload(project, bucket):
    holding, released = threading.Event(), threading.Event()

    def hold_the_first(method, path):
        if method == "PUT" and "step-00000005/model" in path:
            holding.set()
            released.wait(300)

    bucket.proxy.rule = hold_the_first
    process = start_training(project, bucket, *ENDLESS, "checkpoint.every_steps=5", until=" 7/")
    assert holding.wait(120)
    process.terminate()
    result = project.finish(process, code=75)
    assert f"stopped at step {bucket.steps()[-1]} " in result.stdout
    released.set()


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.long(but=["kill"])
def test_what_was_staged_in_an_outage_is_used_by_the_next_start(project, bucket, ending):
    words = ["train.epochs=100000", "checkpoint.grace_period_s=2", "--resume"]
    bucket.train(*words, "--stop-at-step", 2)
    process = start_training(project, bucket, *words, until=" 3/")
    bucket.proxy.rule = lambda method, path: "down"
    read_until(process, " 25/", "stdout")
    process.send_signal(signal.SIGTERM if ending == "stop" else signal.SIGKILL)
    result = project.finish(process, code=1 if ending == "stop" else -signal.SIGKILL)
    assert ("the next start on this machine takes it" in result.stderr) == (ending == "stop")
    staged = max(int(path.parent.name[5:]) for path in project.path.glob("tmp/*/*/manifest.json"))
    assert staged > bucket.steps()[-1]

    bucket.proxy.rule = lambda method, path: None
    end = ["--stop-at-step", staged + 1]
    assert (
        f"restore: model, optimizer, ema, progress of step {staged}"
        in bucket.train(*words, *end).stdout
    )
    run, unbroken = bucket.copy(), project.train("unbroken", *words, *end)
    assert_same_run(run, unbroken)
    assert (run.path / "best").read_text().strip() == os.readlink(unbroken.path / "best")
    assert os.listdir(project.path / "tmp") == []


def test_what_another_run_has_staged_is_not_used(project, bucket):
    process = start_training(project, bucket, *ENDLESS, "checkpoint.every_steps=5", until=" 1/")
    bucket.proxy.rule = lambda method, path: "down"
    read_until(process, "staged", "stdout")
    project.end_processes()
    bucket.proxy.rule = lambda method, path: None
    for key in bucket.minio.keys(f"{bucket.name}/"):
        bucket.minio.client.delete_object(Bucket="runs", Key=key)
    assert "starting at step 0" in bucket.train("--resume", "--stop-at-step", 1).stdout


def test_a_replacement_waits_for_the_last_upload_of_a_job_that_stops(project, bucket):
    old = start_training(project, bucket, *UNSAVED)
    released = threading.Event()
    bucket.proxy.rule = lambda method, path: (
        None if "safetensors" not in path or released.wait(300) else "down"
    )
    old.terminate()
    wait_until(
        lambda: json.loads(bucket.minio.read(f"{bucket.name}/status.json"))["stopping"], "a stop"
    )
    new = project.start(*project.train_words(bucket.url, *UNSAVED))
    read_until(new, "waiting for the last checkpoint", "stdout")
    released.set()
    project.finish(old, code=75)
    read_until(new, f"progress of step {bucket.steps()[0]}", "stdout")


def test_a_replacement_takes_a_checkpoint_that_comes_while_it_starts(project, bucket):
    write_folder(project.path / "images", *fashion("train", 100))
    project.cairn("data", "pack", "images", "-o", f"{bucket.url}/data")
    words = [*UNSAVED, f"data.train={bucket.url}/data", "train.micro_batch=auto"]
    old = project.start(*project.train_words(bucket.url, *words, ranks=2))
    read_until(old, " 5/", "stdout")
    holding, released = threading.Event(), threading.Event()

    def hold_the_data(method, path):
        if "data" in path:
            holding.set()
            released.wait(300)

    bucket.proxy.rule = hold_the_data
    new = project.start(*project.train_words(bucket.url, *words))
    assert holding.wait(120)
    old.terminate()
    last = last_step(project.finish(old, code=75))
    released.set()
    read_until(new, f"progress of step {last}", "stdout")
    read_until(new, "2 micro-batches of up to 12", "stdout")


@pytest.mark.long
def test_training_waits_for_shards_through_an_outage(project, bucket):
    write_folder(project.path / "images", *fashion("train", 100))
    project.cairn("data", "pack", "images", "-o", f"{bucket.url}/data", "--shard-samples=1")
    words = [f"data.train={bucket.url}/data", "data.shuffle_window=4KiB", "train.epochs=9"]
    process = project.start(*project.train_words("run", *words))
    read_until(process, " 2/", "stdout")
    bucket.proxy.rule = lambda method, path: "deny"
    read_until(process, "training waits for it")
    bucket.proxy.rule = lambda method, path: None
    project.finish(process)
    assert_same_run(project.folder("run"), project.train("unbroken", *words))


@pytest.mark.long
def test_the_status_heartbeat_does_not_hide_a_frozen_job(project, bucket):
    write_folder(project.path / "disk", *fashion("train", 100))
    words = project.train_words(
        bucket.url, *UNSAVED, "data.train=disk", "dist.timeout_s=12", ranks=1
    )
    launcher = project.start(*words, program=BAD_DISK, env={"BAD_DISK": "hang hang-now"})
    read_until(launcher, " 2/", "stdout")
    (project.path / "hang-now").touch()
    assert "froze" in project.finish(launcher, code=1).stderr


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_run_whose_checkpoints_are_gone_does_not_start_again(project, bucket, place):
    output = bucket.url if place == "bucket" else "run"
    project.train(output, "--stop-at-step", 3)
    shutil.rmtree(project.path / "run/checkpoints", ignore_errors=True)
    (project.path / "run/status.json").unlink(missing_ok=True)
    for key in bucket.minio.keys(f"{bucket.name}/checkpoints/"):
        bucket.minio.client.delete_object(Bucket="runs", Key=key)
    for flags in (["--resume"], []):
        assert "had saved step 3" in project.train(output, *flags, code=2).stderr
    assert (bucket.copy() if place == "bucket" else project.folder("run")).column("step") == [
        1,
        2,
        3,
    ]


@pytest.mark.long
def test_a_resume_and_a_save_cost_the_same_with_many_checkpoints_and_a_long_log(project, bucket):
    words = [*UNSAVED, "checkpoint.keep=100", "--stop-at-step"]
    bucket.train(*words, 61)
    requests = []
    bucket.proxy.rule = lambda method, path: requests.append((method, path))

    def cost_up_to(step):
        requests.clear()
        before = bucket.proxy.relayed_bytes
        bucket.train(*words, step)
        return len(requests), bucket.proxy.relayed_bytes - before

    few = cost_up_to(62)
    assert sum(method == "GET" and "61/model" in path for method, path in requests) == 1
    for key in bucket.minio.keys(f"{bucket.name}/checkpoints/step-00000061/"):
        for step in range(1, 61):
            bucket.minio.write(key.replace("00000061", f"{step:08}"), b"old")
    log = bucket.minio.read(f"{bucket.name}/metrics.jsonl")
    padding = b'{"event":"note","step":0,"text":"%s"}\n' % (b"x" * 1000)
    bucket.minio.write(f"{bucket.name}/metrics.jsonl", padding * 30_000 + log)
    many = cost_up_to(63)
    assert many[0] < 1.3 * few[0]
    assert many[1] < few[1] + 5_000_000  # The log has 30 MB.

    def logged_steps():
        events = map(json.loads, project.cairn("metrics", bucket.url).stdout.splitlines())
        return [event["step"] for event in events if event["event"] == "step"]

    assert logged_steps() == list(range(1, 64))
    rollback = ["--resume", f"{bucket.url}/checkpoints/step-00000061", "--stop-at-step", 62]
    project.cairn("train", *rollback)
    assert logged_steps() == list(range(1, 63))
