#!/usr/bin/env python3
"""Train a ViT with AdamW and an EMA on several ranks, with a whole state and with a sharded one."""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MIB = 2**20
COPIES = 8
Event = dict[str, Any]


def train(args: argparse.Namespace, folder: str, shards: bool, last_step: int) -> list[Event]:
    """Returns the events of this start."""
    settings = {
        "model.name": args.model,
        "data.train": ROOT / "data/fashion-mnist/train-images-idx3-ubyte.gz",
        "data.image_size": args.size,
        "threads": 1,
        "train.global_batch": args.micro_batch * args.ranks,
        "train.micro_batch": args.micro_batch,
        "optimizer.name": "adamw",
        "ema.decay": 0.999,
        "checkpoint.every_minutes": 0,
        "memory.shard_state": str(shards).lower(),
    }
    metrics = Path(folder, "metrics.jsonl")
    before = len(metrics.read_text().splitlines()) if metrics.exists() else 0
    command = [args.cairn, "run", f"--nproc-per-node={args.ranks}", "train", "--output", folder]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    command += ["--resume", f"--stop-at-step={last_step}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return [json.loads(line) for line in metrics.read_text().splitlines()[before:]]


def time_copy(size: int) -> float:
    source, target = bytearray(b"1") * size, bytearray(b"2") * size
    start = time.perf_counter()
    for _ in range(COPIES):
        target[:] = source
    return (time.perf_counter() - start) / COPIES


def describe(args: argparse.Namespace, events: list[Event]) -> str:
    batch = args.micro_batch * args.ranks
    steps = [batch / e["samples_per_s"] for e in events if e["event"] == "step"][1:]
    memory = [e for e in events if e["event"] == "memory"]
    parts = ("parameters", "gradients", "optimizer", "ema")
    state = max(sum(e[f"{part}_bytes"] for part in parts) for e in memory)
    peaks = [
        max(e["host_peak_bytes"] for e in memory if e["rank"] == rank) // MIB
        for rank in range(args.ranks)
    ]
    save = next(e for e in events if e["event"] == "checkpoint")
    with multiprocessing.Pool(args.ranks) as pool:
        copy = statistics.mean(pool.map(time_copy, [save["bytes"] // args.ranks] * args.ranks))
    return (
        f"{statistics.median(steps):.2f} s a step, "
        f"{4 * state / memory[0]['gradients_bytes']:.2f} bytes of state for a parameter, "
        f"resident peaks of {peaks} MiB; a save stalls for {save['stall_s']:.2f} s, of which "
        f"{save['check_s']:.2f} s compare the ranks, and is written in {save['write_s']:.2f} s; "
        f"the ranks copy a share each in {copy:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--model", default="vit_base_patch16_224")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--micro-batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()
    for shards in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            for number, start in enumerate(("start", "resume"), 1):
                events = train(args, folder, shards, number * args.steps)
                name = "sharded" if shards else "whole"
                print(f"{name}, {start}: {describe(args, events)}", flush=True)


if __name__ == "__main__":
    main()
