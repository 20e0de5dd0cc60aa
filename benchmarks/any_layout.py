#!/usr/bin/env python3
"""Time a step of ResNet-18 at 224 pixels with the ordered sum, and with the all-reduce."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODES = ["same-layout", "any-layout"]


def step_seconds(args: argparse.Namespace, mode: str, micro_batch: int) -> list[float]:
    batch = micro_batch * args.ranks * args.rounds
    settings = {
        "model.name": "resnet18",
        "data.train": ROOT / "data/fashion-mnist/train-images-idx3-ubyte.gz",
        "data.image_size": 224,
        "threads": 1,
        "train.global_batch": batch,
        "train.micro_batch": micro_batch,
        "train.reproducible": mode,
        "train.precision": args.precision,
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [args.cairn, "run", f"--nproc-per-node={args.ranks}", "train", "--output", folder]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(
            [*command, f"--stop-at-step={args.steps + 1}"], check=True, stdout=subprocess.DEVNULL
        )
        events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [batch / e["samples_per_s"] for e in events if e["event"] == "step" and e["step"] > 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--micro-batch", type=int, nargs="+", default=[16, 4])
    parser.add_argument("--rounds", type=int, default=2, help="micro-batches for each rank")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for micro_batch in args.micro_batch:
        times: dict[str, list[float]] = {mode: [] for mode in MODES}
        for _ in range(args.repeats):
            for mode in MODES:
                times[mode] += step_seconds(args, mode, micro_batch)
        plain, ordered = (statistics.median(times[mode]) for mode in MODES)
        spreads = ", ".join(f"{min(times[mode]):.3f} to {max(times[mode]):.3f}" for mode in MODES)
        print(f"micro-batch {micro_batch}: {ordered / plain - 1:+.1%}", end=", from ")
        print(f"{plain:.3f} s to {ordered:.3f} s a step ({spreads})")


if __name__ == "__main__":
    main()
