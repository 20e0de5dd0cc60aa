#!/usr/bin/env python3
"""Compare accuracy on the slice of Fashion-MNIST in data/.

finetune:  the pretrained ResNet-18 against one from scratch, on 1,000 images.
imbalance: class weights and balanced sampling, with 19 T-shirts for each shirt.
recipe:    Cairn against timm's loader, Mixup, optimizer and schedule, with all augmentation on.
"""

import argparse
import gzip
import json
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import Mixup, create_dataset, create_loader
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
EPOCHS, BATCH, WIDTH = 8, 64, 16


def write_images(folder: Path, split: str, count: int) -> Path:
    def read(kind: str, header: int) -> bytes:
        path = ROOT / f"data/fashion-mnist/{split}-{kind}-ubyte.gz"
        return gzip.decompress(path.read_bytes())[header:]

    pixels = read("images-idx3", 16)
    for index, label in enumerate(read("labels-idx1", 8)[:count]):
        (folder / split / str(label)).mkdir(parents=True, exist_ok=True)
        image = Image.frombytes("L", (28, 28), pixels[index * 784 : (index + 1) * 784])
        image.save(folder / split / str(label) / f"{index}.png")
    return folder / split


def last_scores(cairn: Path, settings: Mapping[str, object], *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        words = [f"--set={key}={value}" for key, value in settings.items()]
        command = [str(cairn), "train", "--output", run, *flags, *words]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        events = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return dict([event for event in events if event["event"] == "eval"][-1])


def cairn_top1(cairn: Path, settings: Mapping[str, object], *flags: str) -> float:
    return float(last_scores(cairn, settings, *flags)["top1"])


def smallnet() -> nn.Module:
    """Cairn's, with its initialisation."""
    layers: list[nn.Module] = []
    channels = 3
    for stage in range(3):
        for _ in range(2):
            conv = nn.Conv2d(channels, WIDTH << stage, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            channels = conv.out_channels
            layers += [conv, nn.BatchNorm2d(channels), nn.ReLU()]
        layers.append(nn.MaxPool2d(2) if stage < 2 else nn.AdaptiveAvgPool2d(1))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels, 10))


def timm_top1(train: Path, val: Path, seed: int) -> float:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    common = {"input_size": 28, "batch_size": BATCH, "num_workers": 0, "use_prefetcher": False}
    common |= {"persistent_workers": False}
    augmented = {
        "scale": (0.6, 1),
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "re_prob": 0.25,
        "re_mode": "pixel",
    }
    batches = create_loader(
        create_dataset("", str(train)),
        is_training=True,
        interpolation="random",
        **augmented,
        **common,
    )
    model = smallnet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    mix = Mixup(0.2, 1.0, label_smoothing=0.1, num_classes=10)
    optimizer = create_optimizer_v2(model, "sgd", lr=0.2, weight_decay=1e-4)
    schedule, _ = create_scheduler_v2(
        optimizer,
        num_epochs=EPOCHS,
        warmup_epochs=1,
        step_on_epochs=False,
        updates_per_epoch=len(batches),
    )
    for epoch in range(EPOCHS):
        for step, batch in enumerate(batches, epoch * len(batches) + 1):
            images, targets = mix(*batch)
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images), targets))
            optimizer.step()
            schedule.step_update(step)
    with torch.no_grad():
        batches = create_loader(create_dataset("", str(val)), crop_pct=1.0, **common)
        hits = torch.cat([model.eval()(images).argmax(1) == labels for images, labels in batches])
    return 100 * hits.float().mean().item()


def compare_recipe(cairn: Path, folder: Path) -> None:
    train, val = write_images(folder, "train", 6000), write_images(folder, "t10k", 10000)
    settings = {
        "threads": 1,
        "model": f"{{name: smallnet, width: {WIDTH}}}",
        "data": f"{{train: {train}, val: {val}, image_size: 28, workers: 0}}",
        "augment": "{crop: random_resized, scale: [0.6, 1], random_interpolation: true,"
        " rand_ops: 2, rand_increasing: true, erase: 0.25, mixup: 0.2, cutmix: 1}",
        "train": f"{{epochs: {EPOCHS}, global_batch: {BATCH}, label_smoothing: 0.1}}",
        "optimizer": "{name: sgd, lr: 0.2, weight_decay: 1e-4}",
        "schedule.warmup_epochs": 1,
    }
    for name in ("Cairn", "timm"):
        scores = [
            cairn_top1(cairn, settings | {"seed": seed})
            if name == "Cairn"
            else timm_top1(train, val, seed)
            for seed in (1, 2, 3)
        ]
        print(
            f"{name}: mean {statistics.mean(scores):.2f} of",
            *(f"{s:.2f}" for s in scores),
            flush=True,
        )


def compare_finetuning(cairn: Path, folder: Path) -> None:
    train, val = write_images(folder, "train", 1000), write_images(folder, "t10k", 1000)
    settings = {
        "data": f"{{train: {train}, val: {val}, val_split: null, image_size: 64}}",
        "train.epochs": 4,
    }
    scratch = {"model.weights": "null", "train.freeze_epochs": 0, "optimizer.backbone_lr_scale": 1}
    for name, changes in {"pretrained": {}, "from scratch": scratch}.items():
        top1 = cairn_top1(cairn, {**settings, **changes}, "-c", str(ROOT / "configs/finetune.yaml"))
        print(f"{name}: {top1:.1f}", flush=True)


def compare_imbalance(cairn: Path, folder: Path) -> None:
    for split, counts in {"train": {0: 551, 6: 29}, "t10k": {0: 1000, 6: 1000}}.items():
        images = write_images(folder, split, 10000)
        rows = [
            f"{path},{label}\n"
            for label, count in counts.items()
            for path in sorted((images / str(label)).iterdir())[:count]
        ]
        (folder / f"{split}.csv").write_text("path,label\n" + "".join(rows))
    settings: dict[str, object] = {
        "threads": 1,
        "model": f"{{name: smallnet, width: {WIDTH}}}",
        "data": f"{{train: {folder}/train.csv, val: {folder}/t10k.csv, image_size: 28}}",
        "train": f"{{epochs: {EPOCHS}, global_batch: {BATCH}}}",
        "optimizer": "{name: adamw, lr: 3e-3}",
    }
    for remedy in ({}, {"train.balance_classes": "true"}, {"data.sampler": "balanced"}):
        runs = [last_scores(cairn, {**settings, **remedy, "seed": seed}) for seed in (1, 2, 3)]
        common, rare = ([round(run["per_class"][i]["recall"], 1) for run in runs] for i in (0, 1))
        print(f"{remedy or 'plain'}: recall of shirts {rare}, of T-shirts {common}", flush=True)


def run_comparison(
    description: str | None, comparisons: Mapping[str, Callable[[Path, Path], None]]
) -> None:
    """Calls the one that the command line names, with the program and a temporary folder."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparisons[args.comparison](args.cairn, Path(folder))


if __name__ == "__main__":
    run_comparison(
        __doc__,
        {"finetune": compare_finetuning, "imbalance": compare_imbalance, "recipe": compare_recipe},
    )
