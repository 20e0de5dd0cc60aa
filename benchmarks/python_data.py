#!/usr/bin/env python3
"""Compare Cairn's workers with PyTorch's DataLoader, on the same datasets and as many workers.

It needs Cairn's Python package, or PYTHONPATH=python in the checkout.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from speed import write_photographs
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

import cairn

ROOT = Path(__file__).resolve().parents[1]
BATCH = 32  # That of `cairn data speed`.


class Trivial(Dataset[dict[str, Any]]):
    def __init__(self) -> None:
        self.rows = torch.randn(100_000, 16)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"x": self.rows[index], "y": index % 10}


class Linear(nn.Linear):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return nn.functional.cross_entropy(super().forward(x), y)


def photographs() -> Any:
    from timm.data import create_transform
    from torchvision.datasets import ImageFolder

    folder = ImageFolder("images", create_transform(224, is_training=True))
    return torch.utils.data.ConcatDataset([folder] * 100)


def pytorch_rate(dataset: Any, workers: int, seconds: float) -> float:
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
    batches = (batch for _ in range(10**6) for batch in loader)
    for _ in range(2 * workers + 2):
        next(batches)
    start, samples = time.monotonic(), 0
    while time.monotonic() - start < seconds:
        next(batches)
        samples += BATCH
    return samples / (time.monotonic() - start)


def cairn_rate(program: Path, config: str, workers: int, seconds: float) -> float:
    Path("run.yaml").write_text(config)
    words = [
        "data",
        "speed",
        "-c",
        "run.yaml",
        f"--set=data.workers={workers}",
        f"--seconds={seconds}",
    ]
    printed = subprocess.check_output(
        [program, *words], text=True, env=os.environ | {"CAIRN_PYTHON": sys.executable}
    )
    return float(printed.split()[-2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    program, file = args.cairn.resolve(), Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_photographs(Path("images"), 500, 375, 200)
        cairn.save_model(
            Linear(16, 10), "job.pt2", {"x": torch.ones(2, 16), "y": torch.tensor([0, 1])}
        )
        for name, model, make in (
            ("timm's transform", "resnet18", photographs),
            ("trivial", "job.pt2", Trivial),
        ):
            config = f"model.name: {model}\ndata.train: '{file}:{make.__name__}'"
            for workers in args.workers:
                pairs = [
                    (
                        cairn_rate(program, config, workers, args.seconds),
                        pytorch_rate(make(), workers, args.seconds),
                    )
                    for _ in range(args.repeats)
                ]
                ours, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
                print(
                    f"{name}, {workers} workers: {ours / theirs:.2f},",
                    f"{ours:.0f} against {theirs:.0f} samples/s",
                )


if __name__ == "__main__":
    main()
