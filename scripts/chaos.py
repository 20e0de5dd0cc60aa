#!/usr/bin/env python3
"""Train through a seeded series of faults, and compare the outcome with an unbroken run's.

The faults are kills, freezes and signals, of a rank or of the launcher, silent nodes and damaged
checkpoints. With --bucket there are also wiped disks, outages, slow uploads and jobs that come back
to life. Each start has another number of ranks, and each stop has 30 seconds. Faults come at the
start, between steps and during saves. The seed fixes which fault comes when; where exactly it lands
depends on timing.
"""

import argparse
import collections
import contextlib
import dataclasses
import gzip
import json
import os
import random
import shutil
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from chaos_job import ChaosError, Job

if TYPE_CHECKING:
    from local_bucket import Fault

ROOT = Path(__file__).resolve().parents[1]
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP]
FAULTS: dict[str, float] = {
    "kill rank": 6,
    "kill launcher": 3,
    "signal rank": 2,
    "signal launcher": 2,
}
FAULTS |= {"freeze rank": 0.5, "damage": 3, "signal, rank frozen": 1}
FAULTS |= {"silent node": 0.5, "signal, node silent": 1}
BUCKET_FAULTS = {"wipe disk": 4, "outage": 3, "revive": 2, "signal, uploads slow": 2}
SHARD_FAULTS = {"outage of a minute": 0.5}
GRACE_SECONDS = 30
MOMENTS = {"start": 1, "step": 3, "save": 3}
# These need a job that trains.
NOT_AT_START = {"outage", "outage of a minute", "revive", "flip bit", "freeze rank"}
NOT_AT_START |= {"signal, rank frozen", "signal, uploads slow"}
# These need several ranks.
NOT_ALONE = {"flip bit", "freeze rank", "signal, rank frozen"}

# BatchNorm, dropout, augmentation and an EMA. Five unequal micro-batches, and five steps an epoch.
# Saves are frequent so that faults land in them. All else about saving and stopping is the default.
CONFIG = """\
threads: 1
model: {name: smallnet, width: 4, dropout: 0.2}
data: {train: train-images-idx3-ubyte, val: t10k-images-idx3-ubyte, image_size: 16}
train: {global_batch: 24, micro_batch: 5, clip_grad: 1.0}
optimizer: {name: adamw, lr: 0.002, weight_decay: 0.05}
schedule: {warmup_epochs: 2}
scaler: {growth_interval: 30}
ema: {decay: 0.95}
checkpoint: {every_steps: 10}
"""


def write_data(folder: Path) -> None:
    for split, count in {"train": 130, "t10k": 40}.items():
        for name, header, size in (("images-idx3", 16, 784), ("labels-idx1", 8, 1)):
            source = ROOT / f"data/fashion-mnist/{split}-{name}-ubyte.gz"
            whole = gzip.decompress(source.read_bytes())
            cut = whole[:4] + struct.pack(">I", count) + whole[8 : header + count * size]
            (folder / source.stem).write_bytes(cut)


@dataclasses.dataclass
class Cost:
    """What one fault has cost."""

    fault: str
    began: float
    step_before: int
    steps_lost: int | None = None
    seconds: float | None = None


class Disk:
    """Where the run folder is."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = str(folder / "chaos")
        self.environment = {**os.environ, "TMPDIR": str(folder / "tmp")}
        self.environment["XDG_CACHE_HOME"] = str(folder / "cache")

    def is_saving(self) -> bool:
        return any(name.startswith(".") for name in os.listdir(f"{self.output}/checkpoints"))

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def replace(self, path: str, data: bytes | None) -> None:
        Path(path).unlink()
        if data is not None:
            Path(path).write_bytes(data)

    def close(self) -> None:
        """Leaves the run in the folder `chaos`."""


class Bucket(Disk):
    def __init__(self, folder: Path) -> None:
        import local_bucket  # It needs boto3.

        super().__init__(folder)
        self.minio = local_bucket.Minio(folder)
        self.proxy = local_bucket.FaultyProxy(self.minio.port)
        self.proxy.rule = self.judge
        self.output = f"s3://{local_bucket.BUCKET}/chaos"
        self.environment |= self.proxy.environment
        self.outage: Fault | None = None
        self.uploaded = threading.Event()
        self.seconds_for_a_file = 0.0

    def judge(self, method: str, path: str) -> "Fault | None":
        if method == "PUT" and path.endswith(".safetensors"):
            self.uploaded.set()
            time.sleep(self.seconds_for_a_file)
        return self.outage

    def is_saving(self) -> bool:
        self.uploaded.clear()
        return self.uploaded.wait(1)

    def read(self, path: str) -> bytes:
        return self.minio.read(path.split("/", 3)[3])

    def replace(self, path: str, data: bytes | None) -> None:
        self.minio.write(path.split("/", 3)[3], data or b"")

    def close(self) -> None:
        self.minio.download("chaos", self.folder / "chaos")
        self.proxy.close()
        self.minio.close()


class Campaign:
    """One run, and its faults."""

    def __init__(self, args: argparse.Namespace, seed: str, store: Disk) -> None:
        self.args, self.store, self.folder = args, store, store.folder
        self.random = random.Random(seed)
        self.jobs: list[Job] = []
        self.costs: list[Cost] = []
        self.reached = 0
        self.damaged: set[str] = set()
        self.faults = FAULTS | (BUCKET_FAULTS if args.bucket else {})
        self.faults |= SHARD_FAULTS if args.shards else {}
        self.faults |= {"flip bit": 3} if args.flip_bits else {}

    def launch(self, output: str, *flags: str, ranks: int = 0, launching: str = "") -> Job:
        settings = ["train.epochs=100000", "log.every_steps=1", *self.args.set]
        if self.args.shards:
            # With so small a window, training goes on reading the bucket.
            settings += [f"data.train={self.store.output}-data", "data.shuffle_window=8KiB"]
        command = [str(self.args.cairn), "train", "-c", "run.yaml", "--output", output, "--resume"]
        command += [*flags, *(f"--set={setting}" for setting in settings)]
        log = self.folder / f"job-{len(self.jobs):04}.log"
        restarts = 0 if ranks else self.random.randint(0, 3)
        ranks = ranks or self.args.ranks or self.random.randint(1, 4)
        self.jobs.append(
            Job(command, log, ranks, restarts, self.store.environment, launching.split())
        )
        return self.jobs[-1]

    def running_job(self) -> Job:
        if self.jobs and self.jobs[-1].is_running():
            return self.jobs[-1]
        return self.launch(self.store.output)

    def wipe_disk(self) -> None:
        shutil.rmtree(self.folder / "tmp")
        (self.folder / "tmp").mkdir()

    def preempt(self, job: Job, victim: int, stop: int, *, lacks_rank: bool = False) -> None:
        """The machine goes, with its disk, when the job has ended or the grace period has."""
        os.kill(victim, stop)
        try:
            job.process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            raise ChaosError(f"the job did not stop within {GRACE_SECONDS} s") from None
        # A sharded state cannot be saved without all of its ranks.
        may_lose_steps = lacks_rank and "memory.shard_state=true" in self.args.set
        job.expect_end(75, *([1] if may_lose_steps else []))
        if job.steps():
            self.wipe_disk()

    def silence_node(self, fault: str) -> None:
        """Starts two nodes, and freezes one whole, which closes none of its connections."""
        if self.jobs and self.jobs[-1].is_running():
            self.await_training(self.jobs[-1])
            self.preempt(self.jobs[-1], self.jobs[-1].process.pid, signal.SIGTERM)
            self.reached = max(self.reached, *self.jobs[-1].steps())
        with socket.create_server(("127.0.0.1", 0)) as spare:
            flags = f"--nnodes=2 --master-addr=127.0.0.1 --master-port={spare.getsockname()[1]}"
        nodes = [
            self.launch(self.store.output, ranks=1, launching=f"{flags} --node-rank={n}")
            for n in (0, 1)
        ]
        self.await_moment(nodes[0], "step")
        silent, other = self.random.sample(nodes, 2)
        os.killpg(silent.process.pid, signal.SIGSTOP)
        cost = Cost(fault, time.monotonic(), step_before=0)
        self.costs.append(cost)
        if fault == "silent node":
            other.expect_end(1)
            if time.monotonic() - cost.began > GRACE_SECONDS:
                raise ChaosError(f"a silent node went unnoticed for over {GRACE_SECONDS} s")
        else:
            self.preempt(other, other.process.pid, signal.SIGTERM, lacks_rank=True)
        os.killpg(silent.process.pid, signal.SIGKILL)
        silent.expect_end(-signal.SIGKILL)
        cost.step_before = nodes[0].steps()[-1]
        self.reached = max(self.reached, cost.step_before)

    def draw(self, weights: Mapping[str, float]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def await_training(self, job: Job) -> None:
        """Notes the last fault's cost, unless another has come before any step."""
        job.wait_while_running(job.steps, "a step")
        if self.costs and (cost := self.costs[-1]).steps_lost is None and cost.step_before:
            cost.steps_lost = max(0, cost.step_before + 1 - job.steps()[0])
            cost.seconds = time.monotonic() - cost.began

    def await_moment(self, job: Job, moment: str) -> None:
        pause, steps = self.random.random(), self.random.randint(1, 12)
        job.wait_while_running(lambda: len(job.ranks()) == job.rank_count, "the ranks to start")
        if moment == "start" and not job.steps():
            deadline = time.monotonic() + pause
            job.wait_while_running(
                lambda: time.monotonic() > deadline or "schedule:" in job.output(), "the start"
            )
            return
        self.await_training(job)
        job.wait_while_running(lambda: len(job.steps()) >= steps, f"{steps} steps")
        if moment == "save":
            while job.is_running() and not self.store.is_saving():
                time.sleep(0.001)  # A save takes only a few milliseconds.
        else:
            time.sleep(pause / 100)

    def damage(self) -> bool:
        """Damages the newest checkpoint, if an intact one would remain."""
        choice, place = self.random.randrange(3), self.random.random()
        name = self.random.choice(["manifest.json", "model.safetensors", "optimizer.safetensors"])
        verify = [self.args.cairn, "verify", self.store.output]
        lines = subprocess.run(
            verify, env=self.store.environment, capture_output=True, text=True, check=False
        ).stdout
        intact = [line.split(maxsplit=1)[1] for line in lines.splitlines() if line[:6] == "intact"]
        if len(intact) < 2:
            return False
        path = f"{intact[-1]}/{name}"
        self.damaged.add(Path(intact[-1]).name)
        data = bytearray(self.store.read(path))
        at = int(place * len(data))
        data[at] ^= 1 << at % 8
        self.store.replace(path, [bytes(data), bytes(data[:at]), None][choice])
        return True

    def interrupt_bucket(self, job: Job, cost: Cost) -> None:
        assert isinstance(self.store, Bucket)
        before = len(job.steps())
        self.store.outage = self.random.choice(["down", "throttle", "deny", "cut", "lose answer"])
        time.sleep(self.random.uniform(0.3, 1.5) if cost.fault == "outage" else 60)
        if not self.args.shards:
            job.wait_while_running(lambda: len(job.steps()) > before, "a step in the outage")
        self.store.outage = None
        uploads = job.output().count("uploaded")
        job.wait_while_running(lambda: job.output().count("uploaded") > uploads, "an upload")
        cost.steps_lost, cost.seconds = 0, 0  # The same attempt has trained through it.

    def stop_in_slow_uploads(self, job: Job, stop: int) -> None:
        """A checkpoint has three files, and so takes up to 12 seconds."""
        assert isinstance(self.store, Bucket)
        self.store.seconds_for_a_file = self.random.uniform(1, 4)
        job.wait_while_running(self.store.is_saving, "an upload")
        time.sleep(self.random.random())
        self.preempt(job, job.process.pid, stop)
        self.store.seconds_for_a_file = 0

    def replace_and_revive(self, job: Job, cost: Cost) -> None:
        os.killpg(job.process.pid, signal.SIGSTOP)
        cost.step_before = job.steps()[-1]
        self.await_training(self.launch(self.store.output))
        os.killpg(job.process.pid, signal.SIGCONT)
        job.expect_end(1, 2)

    def flip_bit(self, job: Job, rank: int) -> list[int]:
        (self.folder / "order").write_text(f"0 {self.random.randrange(10**9)}")
        (self.folder / "order").rename(self.folder / f"flip-{rank}")
        return job.expect_failure("no majority" if job.rank_count == 2 else f"of rank {rank} on")

    def inject(self, job: Job, fault: str, moment: str) -> None:
        stop, rank = self.random.choice(STOP_SIGNALS), self.random.randrange(job.rank_count)
        self.await_moment(job, moment)
        victim = job.ranks()[rank]
        cost = Cost(fault, time.monotonic(), step_before=0)
        self.costs.append(cost)
        steps = None
        if fault == "kill rank":
            os.kill(victim, signal.SIGKILL)
            steps = job.expect_failure("killed by signal 9")
        elif fault == "freeze rank":
            os.kill(victim, signal.SIGSTOP)
            steps = job.expect_failure("froze")
        elif fault == "flip bit":
            steps = self.flip_bit(job, rank)
        elif fault.startswith("outage"):
            self.interrupt_bucket(job, cost)
        elif fault == "revive":
            self.replace_and_revive(job, cost)
        elif fault == "signal, uploads slow":
            self.stop_in_slow_uploads(job, stop)
        elif fault.startswith("signal"):
            if freezes := fault == "signal, rank frozen":
                os.kill(victim, signal.SIGSTOP)
            target = victim if fault == "signal rank" else job.process.pid
            self.preempt(job, target, stop, lacks_rank=freezes)
        else:
            job.process.kill()
            job.expect_end(-signal.SIGKILL)
        cost.step_before = max(job.steps() if steps is None else steps, default=0)
        self.reached = max(self.reached, cost.step_before)
        if fault == "wipe disk":
            self.wipe_disk()
        if fault == "damage" and not self.damage():
            cost.fault = "kill launcher"

    def run(self, count: int) -> None:
        while len(self.costs) < count:
            fault, moment = self.draw(self.faults), self.draw(MOMENTS)
            if "node" in fault:
                print(f"{len(self.costs) + 1}: {fault}", flush=True)
                self.silence_node(fault)
                continue
            job = self.running_job()
            if fault in NOT_ALONE and job.rank_count == 1:
                continue
            if moment == "start" and fault in NOT_AT_START:
                moment = "step"
            print(
                f"{len(self.costs) + 1}: {fault} at a {moment}, of {job.rank_count} ranks",
                flush=True,
            )
            self.inject(job, fault, moment)
        job = self.running_job()
        self.await_training(job)
        job.process.terminate()
        job.expect_end(75)
        end = f"--stop-at-step={max(self.reached, *job.steps()) + 5}"
        self.launch(self.store.output, end).finish()
        self.launch("unbroken", end, ranks=1).finish()

    def outcome(self, name: str) -> tuple[dict[str, object], list[dict[str, object]]]:
        last = max((self.folder / name).glob("checkpoints/step-*"))
        state: dict[str, object] = {p.name: p.read_bytes() for p in last.glob("*.safetensors")}
        manifest = json.loads((last / "manifest.json").read_text())
        state |= {part: manifest.get(part) for part in ("optimizer", "ema", "scaler", "progress")}
        lines = (self.folder / name / "metrics.jsonl").read_text().splitlines()
        events = [{**json.loads(line), "samples_per_s": 0} for line in lines]
        return state, [event for event in events if event["event"] in ("step", "eval")]

    def compare_best(self) -> str:
        wanted = (self.folder / "unbroken/best").resolve()
        best = self.folder / "chaos/best"
        found = best.parent / best.read_text().strip() if best.is_file() else best.resolve()
        if found.name == wanted.name:
            if (found / "model.safetensors").read_bytes() == (
                wanted / "model.safetensors"
            ).read_bytes():
                return "is the unbroken run's"
            if found.name in self.damaged:
                return "is the unbroken run's, but was damaged on purpose"
        elif f"that of step {int(wanted.name[5:])}, is no longer kept" in self.jobs[-2].output():
            return "was lost, as the log says"
        raise ChaosError(f"the best checkpoint is {found.name}, and not the unbroken run's")

    def compare(self) -> str:
        (state, events), (wanted, wanted_events) = self.outcome("chaos"), self.outcome("unbroken")
        if differing := [part for part in wanted if state.get(part) != wanted[part]]:
            raise ChaosError(f"these differ from the unbroken run's: {', '.join(differing)}")
        steps = [event["step"] for event in events if event["event"] == "step"]
        if steps != list(range(1, len(steps) + 1)) or events != wanted_events:
            raise ChaosError("metrics.jsonl differs from the unbroken run's")
        return (
            f"After {len(self.costs)} faults, the weights are bit-identical, each of "
            f"{len(steps)} steps is logged once, and no process is left. "
            f"The best checkpoint {self.compare_best()}."
        )


def run_campaign(args: argparse.Namespace, seed: str, count: int) -> list[Cost]:
    folder = Path(tempfile.mkdtemp(prefix="cairn-chaos-")).resolve()
    write_data(folder)
    (folder / "run.yaml").write_text(CONFIG)
    (folder / "tmp").mkdir()
    campaign = Campaign(args, seed, Bucket(folder) if args.bucket else Disk(folder))
    try:
        with contextlib.closing(campaign.store):
            if args.shards:
                pack = ["data", "pack", "train-images-idx3-ubyte", "--shard-samples=3"]
                subprocess.run(
                    [args.cairn, *pack, "-o", f"{campaign.store.output}-data"],
                    cwd=folder,
                    env=campaign.store.environment,
                    check=True,
                    stdout=subprocess.DEVNULL,
                )
            campaign.run(count)
        print(campaign.compare(), flush=True)
    except ChaosError as error:
        print(f"error: {error}; see the logs in {folder}", file=sys.stderr, flush=True)
        sys.exit(1)
    finally:
        for job in campaign.jobs:
            if job.is_running():
                os.killpg(job.process.pid, signal.SIGKILL)
    shutil.rmtree(folder)
    return campaign.costs


def print_costs(costs: list[Cost]) -> None:
    """A fault has a cost of its own if training came both before and after it."""
    print("| Fault | Count | Measured | Steps lost, mean | Most | Seconds to train again, median |")
    print("| --- | --- | --- | --- | --- | --- |")
    for fault, count in sorted(collections.Counter(cost.fault for cost in costs).items()):
        own = [cost for cost in costs if cost.fault == fault and cost.steps_lost is not None]
        lost, seconds = [cost.steps_lost or 0 for cost in own], [cost.seconds or 0 for cost in own]
        figures = (
            f"{statistics.mean(lost):.1f} | {max(lost)} | {statistics.median(seconds):.1f}"
            if own
            else "| |"
        )
        print(f"| {fault} | {count} | {len(own)} | {figures} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--faults-per-run", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ranks", type=int, help="by default from 1 to 4 at each start")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--shards", action="store_true", help="--bucket, with the data in it too")
    parser.add_argument("--bucket", action="store_true", help="needs minio and boto3")
    parser.add_argument("--flip-bits", action="store_true", help="needs the test programs")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the jobs would ignore it too.
    args.cairn = args.cairn.resolve()
    if args.flip_bits:
        args.cairn = args.cairn.with_name("cairn_bad_disk")

    args.bucket |= args.shards

    with ProcessPoolExecutor(args.jobs) as pool:
        runs = [
            pool.submit(
                run_campaign,
                args,
                f"{args.seed} {done}",
                min(args.faults - done, args.faults_per_run),
            )
            for done in range(0, args.faults, args.faults_per_run)
        ]
        print_costs([cost for run in runs for cost in run.result()])


if __name__ == "__main__":
    main()
