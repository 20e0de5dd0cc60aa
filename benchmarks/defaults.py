#!/usr/bin/env python3
"""Compare each model's default optimizer and rate with other choices, in short runs.

The classifiers learn 1,000 images of Fashion-MNIST, and the detectors 600 composed scenes.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from accuracy import ROOT, last_scores, write_images


class Job(NamedTuple):
    settings: dict[str, object]
    rivals: list[tuple[str, float]]
    score: str = "top1"


def jobs_in(folder: Path) -> dict[str, Job]:
    train, val = write_images(folder, "train", 1000), write_images(folder, "t10k", 1000)
    scenes = [sys.executable, ROOT / "scripts/scenes.py", folder, "--train=600", "--val=100"]
    subprocess.run(list(map(str, scenes)), check=True, stdout=subprocess.DEVNULL)
    clothes: dict[str, object] = {
        "data": f"{{train: {train}, val: {val}, image_size: 32}}",
        "train": "{epochs: 4, global_batch: 64}",
    }
    boxes: dict[str, object] = {
        "task": "detection",
        "data": f"{{train: {folder}/images/train, val: {folder}/images/val, image_size: 96}}",
        "train": "{epochs: 6, global_batch: 16}",
    }
    resnet, vit = {"model.name": "resnet18"}, {"model.name": "vit_tiny_patch16_224"}
    tuning = clothes | {"data.image_size": 64}
    return {
        "resnet": Job(clothes | resnet, [("sgd", 0.01), ("adamw", 1e-3)]),
        "resnet-pretrained": Job(
            tuning | resnet | {"model.weights": "hf:timm/resnet18.a1_in1k"},
            [("sgd", 0.1), ("sgd", 0.01), ("adamw", 1e-4)],
        ),
        "vit": Job(clothes | vit, [("sgd", 0.1), ("adamw", 1e-3), ("adamw", 1e-4)]),
        "vit-pretrained": Job(
            tuning | vit | {"model.weights": "hf:timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"},
            [("sgd", 0.1), ("adamw", 1e-3), ("adamw", 2e-5)],
        ),
        "ssd": Job(
            boxes | {"model.name": "ssdlite_mobilenetv3"}, [("sgd", 0.1), ("adamw", 1e-3)], "map50"
        ),
        "yolo": Job(boxes | {"model.name": "yolov5n"}, [("sgd", 0.1), ("sgd", 0.01)], "map50"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="all by default")
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs = jobs_in(Path(folder))
        for name in args.jobs or jobs:
            job = jobs[name]
            choices: dict[str, dict[str, object]] = {"default": {}}
            for optimizer, rate in job.rivals:
                choices[f"{optimizer} {rate}"] = {"optimizer.name": optimizer, "optimizer.lr": rate}
            for label, choice in choices.items():
                try:
                    scores = last_scores(args.cairn, job.settings | choice)
                    outcome = f"{job.score} {scores[job.score]:.3f}, loss {scores['loss']}"
                except subprocess.CalledProcessError as error:
                    outcome = f"exit code {error.returncode}"
                print(f"{name}, {label}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
