"""Run folders in a real MinIO, behind a proxy that makes faults."""

import contextlib
import json
import os
import re
import signal
import ssl
import threading
import time

import pytest
import yaml
from buckets import read_until

from harness import ENDLESS, ROOT, assert_same_run
from local_bucket import KEY_ID, SECRET, FaultyProxy

LONG = ["train.epochs=30", "checkpoint.every_steps=5"]


def test_a_signalled_run_goes_on_from_the_bucket_alone(project, bucket):
    words = [*LONG, "train.epochs=100000", "--resume"]
    launcher = bucket.start(*words, ranks=2)
    launcher.terminate()
    first = project.finish(launcher, code=75)
    assert f"stopped at step {bucket.steps()[-1]} " in first.stdout
    assert os.listdir(project.path / "tmp") == []
    assert not (project.path / "s3:").exists()

    end = bucket.steps()[-1] + 21
    words += ["--stop-at-step", end]
    second = bucket.train(*words, ranks=2)
    run, unbroken = bucket.copy(), project.train("unbroken", *words, ranks=2)
    assert first.stderr == second.stderr == ""
    assert_same_run(run, unbroken)
    assert run.steps() == unbroken.steps()
    assert run.column("step", "checkpoint")[-1] == end
    assert (run.path / "best").read_text().strip() == os.readlink(unbroken.path / "best")
    assert len(list(run.path.glob("tensorboard/*"))) == 2
    everything = b"".join(run.snapshot().values()) + (first.stdout + second.stdout).encode()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        assert os.environ[name].encode() not in everything


def test_every_command_takes_a_bucket(project, bucket):
    bucket.train("checkpoint.every_steps=2")
    url, local = bucket.url, project.train("local", "checkpoint.every_steps=2")
    assert project.cairn("verify", url + "/").stdout.count("intact") == len(local.steps())
    best = json.loads(project.cairn("inspect", "--json", f"{url}/best").stdout)
    assert best["step"] == local.manifest()["progress"]["best"]["step"]
    scores = [json.loads(project.cairn("eval", "--json", path).stdout) for path in (url, "local")]
    assert scores[0] == scores[1]
    assert "and its checkpoint" in project.cairn("replay", url).stdout

    project.cairn("export", url, "-o", f"{url}/weights.safetensors")
    project.cairn("export", "local", "-o", "weights.safetensors")
    exported = (project.path / "weights.safetensors").read_bytes()
    assert bucket.minio.read(f"{bucket.name}/weights.safetensors") == exported
    assert_same_run(
        project.train("a", f"model.weights={url}/weights.safetensors", "train.epochs=1"),
        project.train("b", "model.weights=weights.safetensors", "train.epochs=1"),
    )
    project.cairn("train", "--resume", f"{url}/checkpoints/step-00000010", "--output", "moved")
    assert_same_run(project.folder("moved"), local)


def test_a_start_cuts_the_metrics_in_the_bucket_at_once(project, bucket):
    """Otherwise a survivor would complete a log that has an earlier start's steps."""
    bucket.train("--stop-at-step", 3)
    key = f"{bucket.name}/metrics.jsonl"
    bucket.minio.write(key, bucket.minio.read(key) + b'{"event":"step","step":4,"loss":-1}\n')
    words = [*ENDLESS, "checkpoint.every_steps=0", "--resume", "--allow-changes"]
    process = project.start(*project.train_words(bucket.url, *words))
    while " loss " not in (line := process.stdout.readline()):
        assert line
    assert bucket.copy().column("step") == [1, 2, 3]


def test_a_rollback_in_a_bucket_can_be_undone(project, bucket):
    words = ["checkpoint.every_steps=2"]
    bucket.train(*words, "--stop-at-step", 10)
    earlier, later = "checkpoints/step-00000006", "set-aside/step-00000010"
    project.cairn("train", "--resume", f"{bucket.url}/{earlier}", "--stop-at-step", 7)
    assert bucket.copy().column("step")[-1] == bucket.steps()[-1] == 7
    project.cairn("train", "--resume", f"{bucket.url}/{later}")
    assert_same_run(bucket.copy(), project.train("unbroken", *words))


@pytest.mark.long(but=["down"])
@pytest.mark.parametrize("fault", ["down", "throttle", "deny", "cut"])
def test_an_outage_costs_a_warning_and_no_step(project, bucket, fault):
    words = [*LONG, "dist.timeout_s=5"]
    launcher = bucket.start(*words, ranks=2)
    bucket.proxy.rule = lambda method, path: fault if fault != "cut" or method == "PUT" else None
    read_until(launcher, "an upload failed")
    while "staged step-00000120" not in (line := launcher.stdout.readline()):
        assert line
    time.sleep(6)  # Training has ended, and the ranks wait for longer than their timeout.
    assert launcher.poll() is None
    assert len(list(project.path.glob("tmp/*/step-*"))) <= 5
    bucket.proxy.rule = lambda method, path: None
    result = project.finish(launcher)
    assert SECRET not in result.stderr
    assert "answers again" in result.stdout
    run, unbroken = bucket.copy(), project.train("unbroken", *words, ranks=2)
    assert_same_run(run, unbroken)
    assert run.steps() == unbroken.steps()


def test_a_stop_whose_upload_fails_is_not_exit_75(project, bucket):
    words = [*ENDLESS, "checkpoint.every_steps=5", "checkpoint.max_outage_minutes=0.02"]
    launcher = bucket.start(*words, ranks=2)
    bucket.proxy.rule = lambda method, path: "deny" if method == "PUT" else None
    launcher.terminate()
    assert "(checkpoint.max_outage_minutes)" in project.finish(launcher, code=1).stderr
    project.cairn("verify", bucket.url)


def test_uploads_whose_answers_are_lost_count(project, bucket):
    seen = set()

    def lose_each_first_answer(method, path):
        is_first = method == "PUT" and path not in seen
        seen.add(path if is_first else None)
        return "lose answer" if is_first else None

    bucket.proxy.rule = lose_each_first_answer
    assert bucket.train("train.epochs=1").stderr == ""
    assert_same_run(bucket.copy(), project.train("unbroken", "train.epochs=1"))


def test_a_large_checkpoint_goes_in_parts_of_which_one_is_cut(project, bucket):
    parts = []

    def cut_a_part(method, path):
        parts.extend([path] * ("partNumber" in path))
        return "cut" if "partNumber" in path and len(parts) == 2 else None

    bucket.proxy.rule = cut_a_part
    words = ["model.name=resnet18", "model.width=auto", "ema.decay=null", "data.val=null"]
    for step in (1, 2):
        bucket.train(*words, "--resume", "--stop-at-step", step)
    assert len(parts) > len(set(parts)) >= 20
    assert_same_run(bucket.copy(), project.train("unbroken", *words, "--stop-at-step", 2))


@pytest.mark.long
def test_wrong_settings_are_refused_before_the_first_step(project, bucket):
    def refusal(output, *words, **env):
        run = project.train(output, *words, env=env, code=2)
        assert " loss " not in run.stdout
        assert "hunter2" not in run.stderr
        assert SECRET not in run.stderr
        return run.stderr

    root = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": ""}
    assert "AccessDenied" in refusal("s3://runs/another")
    assert "NoSuchBucket" in refusal("s3://no-such-bucket/run", **root)
    assert "status 403" in refusal(bucket.url, AWS_SECRET_ACCESS_KEY="hunter2")
    assert "no AWS credentials" in refusal(bucket.url, AWS_ACCESS_KEY_ID="")
    assert "must have the form" in refusal(
        bucket.url, AWS_ENDPOINT_URL="http://a:hunter2@127.0.0.1"
    )
    assert "s3://BUCKET/PREFIX" in refusal("s3://user:hunter2@runs/run")
    assert "is a URL" in refusal("gs://user:hunter2@runs/run")
    assert "which is not in the bucket" in refusal("run", f"data.train={bucket.url}/images")
    for denied in ("PUT", "DELETE"):
        bucket.proxy.rule = lambda method, path, denied=denied: "deny" if method == denied else None
        assert "AccessDenied" in refusal(bucket.url)


@pytest.mark.long
def test_https_needs_a_certificate_that_is_trusted(project, bucket):
    words = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=localhost"
    project.cairn(*words.split(), "-addext", "subjectAltName=DNS:localhost", program="openssl")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(project.path / "own.pem", project.path / "key.pem")
    with contextlib.closing(FaultyProxy(bucket.minio.port, tls)) as proxy:
        env = {"AWS_ENDPOINT_URL": f"https://localhost:{proxy.server_port}"}
        env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "localhost")
        assert "TLS" in project.cairn("verify", bucket.url, env=env, code=1).stderr
        bucket.train(env=env | {"AWS_CA_BUNDLE": "own.pem"})
    assert_same_run(bucket.copy(), project.train("unbroken"))


def kubernetes_words():
    job = yaml.safe_load((ROOT / "examples/kubernetes/job.yaml").read_text())
    return job["spec"]["template"]["spec"]["containers"][0]["args"]


def spot_words():
    unit = (ROOT / "examples/spot/cairn.service").read_text().replace("\\\n", "")
    return re.search(r"ExecStart=\S+ (.*)", unit)[1].split()


@pytest.mark.parametrize("example", [kubernetes_words, spot_words])
def test_an_examples_command_saves_on_sigterm_and_goes_on(project, bucket, example):
    own = {"/etc/cairn/run.yaml": "run.yaml", "s3://my-bucket/my-run": bucket.url}
    own["--nproc-per-node=auto"] = "--nproc-per-node=2"
    words = [*(own.get(word, word) for word in example()), "--set=train.epochs=100000"]
    launcher = project.start(*words)
    while " loss " not in (line := launcher.stdout.readline()):
        assert line
    launcher.terminate()
    project.finish(launcher, code=75)
    saved = bucket.steps()[-1]
    assert f"step-{saved:08}" in project.cairn(*words, "--stop-at-step", saved + 1).stdout


def test_a_profile_gives_the_credentials_and_the_endpoint(project, bucket):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    (project.path / "config").write_text(f"[profile lab]\nendpoint_url = {endpoint}\n")
    (project.path / "credentials").write_text(
        f"[lab]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    )
    env = dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "")
    env |= {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    # If the profile's endpoint were missed, this would keep the request on loopback.
    env |= {"AWS_PROFILE": "lab", "https_proxy": endpoint, "HTTPS_PROXY": endpoint}
    bucket.train("--stop-at-step", 1, env=env)
    assert bucket.steps() == [1]


@pytest.mark.parametrize("held", ["metrics.jsonl", "model.safetensors", "crash"])
@pytest.mark.long(but=["model.safetensors"])
def test_a_job_that_comes_back_to_life_changes_nothing(project, bucket, held):
    """The old job is held in the middle of a write, after it has checked its claim."""
    words = [*ENDLESS, "checkpoint.every_steps=5", "--resume"]
    old = bucket.start(*words, "--max-restarts=2", ranks=1)
    holding, released = threading.Event(), threading.Event()
    held_paths = []

    def hold(method, path):
        name = "metrics.jsonl" if held == "crash" else held
        if method == "PUT" and path.endswith(name) and not holding.is_set():
            held_paths.append(path)
            os.killpg(old.pid, signal.SIGSTOP)
            holding.set()
            released.wait(120)

    bucket.proxy.rule = hold
    assert holding.wait(120)
    last = max([bucket.steps()[-1] + 2, *map(int, re.findall(r"step-(\d+)", held_paths[0]))])
    bucket.train(*words, "optimizer.lr=0.01", "--allow-changes", "--stop-at-step", last, ranks=1)
    before = bucket.copy().snapshot()
    if held == "crash":
        project.kill_rank(old, 0)
    released.set()
    os.killpg(old.pid, signal.SIGCONT)
    assert "another job" in project.finish(old, code=2).stderr
    assert bucket.copy().snapshot() == before


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.long(but=["0"])
def test_a_survivor_saves_to_the_bucket(project, bucket, victim):
    words = [*ENDLESS, "checkpoint.every_steps=0", "--resume"]
    bucket.train(*words, "--stop-at-step", 2, ranks=3)
    launcher = project.start(*project.train_words(bucket.url, *words, ranks=3))
    while " 20/" not in (line := launcher.stdout.readline()):
        assert line
    project.kill_rank(launcher, victim)
    project.finish(launcher, code=1)
    saved = bucket.steps()[-1]
    assert saved >= 19
    assert bucket.steps() == [2, saved]
    end = ["--stop-at-step", saved + 2]
    bucket.train(*words, *end, ranks=3)
    assert_same_run(bucket.copy(), project.train("unbroken", *words, *end, ranks=3))
