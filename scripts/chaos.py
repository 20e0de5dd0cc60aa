#!/usr/bin/env python3
"""Train through a seeded series of faults, and compare the outcome with an unbroken run's.

The faults are kills, freezes and signals, of a rank or of the launcher, and damaged checkpoints.
They come at the start, between steps and during saves. The seed fixes which fault comes when; where
exactly it lands depends on timing.
"""

import argparse
import collections
import contextlib
import gzip
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]
FAULTS = {"kill rank": 5, "kill launcher": 4, "signal rank": 3, "signal launcher": 3}
FAULTS |= {"freeze rank": 2, "damage": 4}
MOMENTS = {"start": 1, "step": 3, "save": 3}
EPOCHS_PER_FAULT = 2

# BatchNorm, dropout, augmentation and an EMA. Five unequal micro-batches, and five steps an epoch.
CONFIG = """\
threads: 1
model: {name: smallnet, width: 4, dropout: 0.2}
data: {train: train-images-idx3-ubyte, val: t10k-images-idx3-ubyte, image_size: 16}
train: {global_batch: 24, micro_batch: 5, clip_grad: 1.0}
optimizer: {name: adamw, lr: 0.002, weight_decay: 0.05}
schedule: {warmup_epochs: 2}
scaler: {growth_interval: 30}
ema: {decay: 0.95}
checkpoint: {every_steps: 3, keep: 3}
dist: {timeout_s: 6}
"""


class ChaosError(Exception):
    pass


def write_data(folder: Path) -> None:
    for split, count in {"train": 130, "t10k": 40}.items():
        for name, header, size in (("images-idx3", 16, 784), ("labels-idx1", 8, 1)):
            source = ROOT / f"data/fashion-mnist/{split}-{name}-ubyte.gz"
            whole = gzip.decompress(source.read_bytes())
            cut = whole[:4] + struct.pack(">I", count) + whole[8 : header + count * size]
            (folder / source.stem).write_bytes(cut)


def processes_in(folder: Path) -> dict[int, int]:
    """The parent of each live process whose working folder is `folder`."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if Path(os.readlink(entry / "cwd")) == folder:
                found[int(entry.name)] = int(
                    (entry / "stat").read_text().rsplit(")")[-1].split()[1]
                )
    return found


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise ChaosError(f"waited two minutes for {what}")
        time.sleep(0.001)


class Job:
    """One launcher, and what it has printed."""

    def __init__(self, folder: Path, command: list[str], ranks: int, restarts: int) -> None:
        self.folder, self.rank_count, self.restarts_left = folder, ranks, restarts
        self.log = folder / "job.log"
        self.attempts = 1
        flags = ["run", f"--nproc-per-node={ranks}", f"--max-restarts={restarts}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [command[0], *flags, *command[1:]], cwd=folder, stdout=log, stderr=log
            )

    def ranks(self) -> list[int]:
        parents = processes_in(self.folder)
        return sorted(pid for pid, parent in parents.items() if parent == self.process.pid)

    def wait_while_running(self, condition: Callable[[], object], what: str) -> None:
        wait_for(lambda: self.process.poll() is not None or condition(), what)
        if self.process.poll() is not None:
            raise ChaosError(f"the job ended with {self.process.returncode} before {what}")

    def count(self, text: str) -> int:
        """In the output of the current attempt."""
        return self.log.read_text().split("restarting from")[self.attempts - 1].count(text)

    def expect_end(self, code: int) -> None:
        wait_for(lambda: self.process.poll() is not None, "the launcher to end")
        if self.process.returncode != code:
            raise ChaosError(f"the launcher ended with {self.process.returncode}, and not {code}")
        wait_for(lambda: not processes_in(self.folder), "the ranks to end")

    def finish(self) -> None:
        self.process.wait()
        self.expect_end(0)

    def expect_failure(self, blame: str) -> None:
        if self.restarts_left == 0:
            self.expect_end(1)
        else:
            self.wait_while_running(
                lambda: self.log.read_text().count("restarting from") == self.attempts, "a restart"
            )
        if self.count(blame) != 1:
            raise ChaosError(f'the error does not say "{blame}"')
        self.restarts_left -= 1
        self.attempts += 1


class Chaos:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.random = random.Random(args.seed)
        self.checkpoints = folder / "chaos/checkpoints"
        self.tally: collections.Counter[str] = collections.Counter()

    def launch(self, output: str, restarts: int = 0) -> Job:
        settings = [f"train.epochs={20 + self.args.faults * EPOCHS_PER_FAULT}", *self.args.set]
        ranks = self.args.ranks
        if self.args.any_layout:
            settings.append("train.reproducible=any-layout")
            # The tool does the restarting, so that it can draw the number of ranks each time.
            ranks, restarts = self.random.randint(1, 4), 0
        command = [str(self.args.cairn), "train", "-c", "run.yaml", "--output", output, "--resume"]
        command += [f"--set={setting}" for setting in ["log.every_steps=1", *settings]]
        return Job(self.folder, command, ranks, restarts)

    def draw(self, weights: dict[str, int]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def await_moment(self, job: Job, moment: str) -> None:
        pause, steps = self.random.random(), self.random.randint(1, 6)
        job.wait_while_running(lambda: len(job.ranks()) == job.rank_count, "the ranks to start")
        if moment == "start":
            deadline = time.monotonic() + 2 * pause
            job.wait_while_running(
                lambda: time.monotonic() > deadline or job.count("schedule:"), "the start"
            )
            return
        job.wait_while_running(lambda: job.count(" loss ") >= steps, f"{steps} steps")
        if moment == "save":
            while job.process.poll() is None and not any(
                name.startswith(".") for name in os.listdir(self.checkpoints)
            ):
                pass  # A save takes a few milliseconds, so any pause could miss it.
        else:
            time.sleep(pause / 100)

    def damage(self) -> bool:
        """Damages the newest checkpoint, if an intact one would remain."""
        choice, place = self.random.randrange(3), self.random.random()
        name = self.random.choice(["manifest.json", "model.safetensors", "optimizer.safetensors"])
        verify = [self.args.cairn, "verify", self.checkpoints]
        lines = subprocess.run(verify, capture_output=True, text=True, check=False).stdout
        intact = [line.split(maxsplit=1)[1] for line in lines.splitlines() if line[:6] == "intact"]
        if len(intact) < 2:
            return False
        path = Path(intact[-1], name)
        data = bytearray(path.read_bytes())
        at = int(place * len(data))
        data[at] ^= 1 << at % 8
        path.write_bytes(data if choice == 0 else data[:at])
        if choice == 2:
            path.unlink()
        return True

    def inject(self, job: Job, fault: str, moment: str) -> bool:
        stop, share = self.random.choice(STOP_SIGNALS), self.random.random()
        self.await_moment(job, moment)
        victim = job.ranks()[int(share * job.rank_count)]
        if fault == "kill rank":
            os.kill(victim, signal.SIGKILL)
            job.expect_failure("killed by signal 9")
        elif fault == "freeze rank":
            os.kill(victim, signal.SIGSTOP)
            job.expect_failure("froze")
        elif fault.startswith("signal"):
            os.kill(victim if fault == "signal rank" else job.process.pid, stop)
            job.expect_end(75)
        else:
            job.process.kill()
            job.expect_end(-signal.SIGKILL)
        return fault != "damage" or self.damage()

    def run(self) -> None:
        job = None
        while (done := sum(self.tally.values())) < self.args.faults:
            if job is None or job.process.poll() is not None:
                job = self.launch("chaos", restarts=self.random.randint(0, 3))
            fault, moment = self.draw(FAULTS), self.draw(MOMENTS)
            if (fault, moment, job.rank_count) == ("freeze rank", "start", 1):
                moment = "step"  # Until a rank has read the timeout, the launcher's is ten minutes.
            print(f"{done + 1}: {fault} at a {moment}, of {job.rank_count} ranks", flush=True)
            if self.inject(job, fault, moment):
                self.tally[fault] += 1
        if job is None or job.process.poll() is not None:
            job = self.launch("chaos")
        job.finish()
        self.launch("unbroken").finish()

    def outcome(self, name: str) -> tuple[dict[str, object], list[dict[str, object]]]:
        last = max((self.folder / name).glob("checkpoints/step-*"))
        state: dict[str, object] = {p.name: p.read_bytes() for p in last.glob("*.safetensors")}
        manifest = json.loads((last / "manifest.json").read_text())
        state |= {part: manifest.get(part) for part in ("optimizer", "ema", "scaler", "progress")}
        lines = (self.folder / name / "metrics.jsonl").read_text().splitlines()
        events = [{**json.loads(line), "samples_per_s": 0} for line in lines]
        return state, [event for event in events if event["event"] in ("step", "eval")]

    def compare(self) -> str:
        (state, events), (wanted, wanted_events) = self.outcome("chaos"), self.outcome("unbroken")
        if differing := [part for part in wanted if state.get(part) != wanted[part]]:
            raise ChaosError(f"these differ from the unbroken run's: {', '.join(differing)}")
        steps = [event["step"] for event in events if event["event"] == "step"]
        if steps != list(range(1, len(steps) + 1)) or events != wanted_events:
            raise ChaosError("metrics.jsonl differs from the unbroken run's")
        faults = ", ".join(f"{count} {fault}" for fault, count in sorted(self.tally.items()))
        return (
            f"After {self.args.faults} faults ({faults}), the weights are bit-identical, each of "
            f"{len(steps)} steps is logged once, and no process is left."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--any-layout", action="store_true", help="1 to 4 ranks at each start")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    args.cairn = args.cairn.resolve()

    folder = Path(tempfile.mkdtemp(prefix="cairn-chaos-")).resolve()
    write_data(folder)
    (folder / "run.yaml").write_text(CONFIG)
    chaos = Chaos(args, folder)
    try:
        chaos.run()
        print(chaos.compare())
    except ChaosError as error:
        print(f"error: {error}; see {folder}/job.log", file=sys.stderr)
        return 1
    finally:
        for pid in processes_in(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
