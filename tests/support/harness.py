"""Runs the real program on small data, as a user would.

CAIRN names the program. CAIRN_TEST_GPUS, a count, runs the tests on that many GPUs, which are
stand-ins if the program is cairn_standin.
"""

import contextlib
import functools
import gzip
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
import zlib
from pathlib import Path
from typing import ClassVar

import pytest

ROOT = Path(__file__).resolve().parents[2]
CAIRN = Path(os.environ.get("CAIRN", ROOT / "build/cpu/bin/cairn")).resolve()
GPUS = int(os.environ.get("CAIRN_TEST_GPUS", "0"))
STANDIN = CAIRN.with_name("cairn_standin")
ON_STANDIN = CAIRN == STANDIN
# Real GPUs can take images of a real size.
ON_CUDA = GPUS > 0 and not ON_STANDIN
DEVICE_KIND = "standin" if ON_STANDIN else "cuda" if GPUS else "cpu"
GPU_BACKEND = "stand-in links" if ON_STANDIN else "nccl"
BAD_DISK = CAIRN.with_name("cairn_bad_disk")
FORK_SERVER = CAIRN.with_name("libcairn_fork_server.so")
FASHION = ROOT / "data/fashion-mnist"
LAUNCHER_FLAGS = ("--max-restarts=", "--grace-period=")
ENDLESS = ["train.epochs=100000", "data.val=null"]

# 100 images in batches of 24 make 4 steps an epoch, with a short batch to drop. Five micro-batches
# of unequal size make every number of ranks accumulate, and unevenly.
CONFIG = f"""\
device: {"cuda" if GPUS else "cpu"}
threads: 1
output: run
model: {{name: smallnet, width: 4, dropout: 0.2}}
data: {{train: train-images-idx3-ubyte, val: val-images-idx3-ubyte.gz, image_size: 16}}
augment: {{padding: 2}}
train: {{epochs: 3, global_batch: 24, micro_batch: 5, label_smoothing: 0.1, clip_grad: 0.5}}
optimizer: {{lr: 0.05, weight_decay: 1e-3}}
schedule: {{warmup_epochs: 1}}
ema: {{decay: 0.9, warmup: true}}
log: {{every_steps: 1}}
"""


def cmake_setting(name):
    """A variable of the build that the program comes from."""
    cache = (CAIRN.parents[1] / "CMakeCache.txt").read_text()
    found = re.search(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)
    return found[1] if found else ""


def skip_for_want_of(what):
    """Skips the test. Under CAIRN_NO_SKIPS, as in CI, the test fails instead."""
    (pytest.fail if os.environ.get("CAIRN_NO_SKIPS") else pytest.skip)(f"needs {what}")


@functools.cache
def unpacked(name):
    return gzip.decompress((FASHION / name).read_bytes())


def fashion(split, count, first=0):
    """Images of 28 x 28 bytes, and their labels."""
    pixels = unpacked(f"{split}-images-idx3-ubyte.gz")[16:]
    labels = unpacked(f"{split}-labels-idx1-ubyte.gz")[8:]
    chosen = range(first, first + count)
    return [pixels[i * 784 : (i + 1) * 784] for i in chosen], [labels[i] for i in chosen]


def write_idx(path, images, labels):
    pack = gzip.compress if path.suffix == ".gz" else bytes
    path.write_bytes(pack(struct.pack(">4I", 0x803, len(images), 28, 28) + b"".join(images)))
    labels_name = path.name.replace("images", "labels").replace("idx3", "idx1")
    path.with_name(labels_name).write_bytes(
        pack(struct.pack(">2I", 0x801, len(labels)) + bytes(labels))
    )


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_folder(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        rows = b"".join(b"\0" + image[y * 28 : (y + 1) * 28] for y in range(28))
        header = png_chunk(b"IHDR", struct.pack(">2I5B", 28, 28, 8, 0, 0, 0, 0))
        path = root / str(label) / f"{index:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            b"\x89PNG\r\n\x1a\n"
            + header
            + png_chunk(b"IDAT", zlib.compress(rows))
            + png_chunk(b"IEND", b"")
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def environment_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def children_of(launcher):
    pids = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(stat.read_text().rsplit(")", 1)[1].split()[1]) == launcher.pid:
                pids.append(int(stat.parent.name))
    return pids


def ranks_of(launcher):
    """The process ids of a launcher's ranks, in rank order."""
    return sorted(children_of(launcher), key=lambda pid: int(environment_of(pid)["RANK"]))


def torchrun():
    path = shutil.which("torchrun")
    assert path, "torchrun is not on PATH; run the tests through scripts/test.sh"
    return path


class RunFolder:
    def __init__(self, path):
        self.path = path

    def steps(self):
        return sorted(int(path.name[5:]) for path in self.path.glob("checkpoints/step-*"))

    def checkpoint(self, step=None):
        return self.path / f"checkpoints/step-{step or self.steps()[-1]:08}"

    def manifest(self, step=None):
        return json.loads((self.checkpoint(step) / "manifest.json").read_text())

    def events(self, kind):
        path = self.path / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def column(self, name, kind="step"):
        return [event[name] for event in self.events(kind)]

    def peak(self, of="peak_bytes", **fields):
        """The highest peak among the `memory` events that have these fields."""
        return max(e[of] for e in self.events("memory") if fields.items() <= e.items())

    def snapshot(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}


def assert_same_run(run, unbroken):
    """Every saved bit and every logged figure but the timings are equal."""
    assert run.steps()[-1] == unbroken.steps()[-1]
    names = sorted(path.name for path in unbroken.checkpoint().glob("*.safetensors"))
    assert {"model.safetensors", "optimizer.safetensors"} <= set(names)
    for name in names:
        same = (run.checkpoint() / name).read_bytes() == (unbroken.checkpoint() / name).read_bytes()
        assert same, f"{name} differs"
    for part in ("optimizer", "ema", "scaler", "progress"):
        assert run.manifest().get(part) == unbroken.manifest().get(part)
    assert run.column("step") == list(range(1, unbroken.steps()[-1] + 1))
    for kind in ("step", "eval"):
        ours, theirs = (
            [{**e, "samples_per_s": 0} for e in r.events(kind)] for r in (run, unbroken)
        )
        assert ours == theirs


def bytes_in_flight(run):
    """How far two counts of the same tensors may differ, which is by two batches on CUDA.

    There a batch counts until the GPU has passed it, and how far the GPU lags varies.
    """
    if not ON_CUDA:
        return 0
    manifest = run.manifest()
    side = manifest["config"]["data"]["image_size"]
    side = side if isinstance(side, int) else max(manifest["config"]["data"]["frame_size"])
    boxes = 8192 * (manifest["config"]["task"] == "detection")
    return 2 * manifest["layout"]["micro_batch"] * (3 * side * side + 64 + boxes)


class Project:
    """A working folder with data and run.yaml."""

    # By program. conftest.py fills it.
    fork_servers: ClassVar = {}

    def __init__(self, path):
        self.path = path
        self.processes = []
        self.program = CAIRN
        write_idx(path / "train-images-idx3-ubyte", *fashion("train", 100))
        write_idx(path / "val-images-idx3-ubyte.gz", *fashion("t10k", 37))
        (path / "run.yaml").write_text(CONFIG)

    def folder(self, name):
        return RunFolder(self.path / name)

    def environment(self, more):
        return {**os.environ, **(more or {})}

    def start(self, *args, program=None, env=None, cwd=None):
        process = subprocess.Popen(
            [str(word) for word in (program or self.program, *args)],
            cwd=cwd or self.path,
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def check(self, result, code):
        assert result.returncode == code, f"{result.stdout}\n{result.stderr}"
        return result

    def wait(self, process):
        out, err = process.communicate(timeout=300)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def finish(self, process, code=0):
        return self.check(self.wait(process), code)

    def run(self, *args, program=None, env=None, cwd=None):
        """Runs a command to its end, whatever its exit code."""
        words, environment = list(map(str, (program or self.program, *args))), self.environment(env)
        server = self.fork_servers.get(words[0])
        if server and server.suits(words, environment):
            return server.run(words, cwd or self.path, environment, timeout=300)
        return self.wait(self.start(*args, program=program, env=env, cwd=cwd))

    def cairn(self, *args, code=0, **options):
        return self.check(self.run(*args, **options), code)

    def train_words(self, name, *words, ranks=None):
        """`words` are flags, or KEY=VALUE for --set. With `ranks`, it goes through `cairn run`."""
        launching = [word for word in words if str(word).startswith(LAUNCHER_FLAGS)]
        words = [word for word in words if word not in launching]
        command = [] if ranks is None else ["run", "--nproc-per-node", ranks, *launching]
        command += ["train", "-c", "run.yaml", "--output", name]
        if GPUS and ranks and ranks > GPUS:
            words = (*words, f"device_map={[rank % GPUS for rank in range(ranks)]}")
        for word in map(str, words):
            command += ["--set", word] if "=" in word and not word.startswith("-") else [word]
        return command

    def train(self, name, *words, ranks=None, code=0, **options):
        result = self.cairn(*self.train_words(name, *words, ranks=ranks), code=code, **options)
        run = self.folder(name)
        run.stdout, run.stderr = result.stdout, result.stderr
        return run

    def plan(self, *settings, **options):
        words = [word if word.startswith("-") else f"--set={word}" for word in settings]
        return json.loads(self.cairn("plan", "-c", "run.yaml", "--json", *words, **options).stdout)

    def start_training(self, name, *words, ranks=None, until_step=3, **options):
        """Starts a run, and returns its process once it has made that step."""
        process = self.start(
            *self.train_words(name, "log.every_steps=1000", *words, ranks=ranks), **options
        )
        self.wait_for_step(process, name, until_step)
        return process

    def wait_for_step(self, process, name, step):
        run = self.folder(name)
        wait_until(
            lambda: process.poll() is not None or len(run.events("step")) >= step, f"step {step}"
        )
        assert process.poll() is None, process.communicate()

    def kill_rank(self, launcher, rank):
        os.kill(ranks_of(launcher)[rank], signal.SIGKILL)

    def end_processes(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
