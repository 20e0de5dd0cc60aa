#!/usr/bin/env python3
"""Train configs/segmentation.yaml in Cairn and in eager PyTorch, and compare scores and speed.

DATA has images/SPLIT and masks/SPLIT for train and val. Its PNG images have one size, and its masks
have class numbers. PyTorch keeps the decoded files in memory, and Cairn reads them each time.
"""

import argparse
import json
import math
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import ColorJitter
from unet_twin import UNet

ROOT = Path(__file__).resolve().parents[1]
IGNORED = 255


class Tiles(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, root: Path, split: str, config: dict[str, Any]) -> None:
        self.pairs = [
            (Image.open(path).convert("RGB"), Image.open(root / "masks" / split / path.name).copy())
            for path in sorted(root.glob(f"images/{split}/*.png"))
        ]
        self.data, self.augment = config["data"], config["augment"] if split == "train" else None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, mask = self.pairs[index]
        if self.augment:
            image, mask = self.augmented(image, mask, self.augment)
        mean, std = torch.tensor(self.data["mean"]), torch.tensor(self.data["std"])
        levels = (torch.from_numpy(np.array(image)) / 255 - mean) / std
        return levels.permute(2, 0, 1), torch.from_numpy(np.array(mask)).long()

    def augmented(self, image: Any, mask: Any, augment: dict[str, Any]) -> tuple[Any, Any]:
        side = self.data["image_size"]
        seen = side / random.uniform(1 - augment["zoom"], 1 + augment["zoom"])
        x, y = (random.randint(*sorted((0, int(n - seen)))) + seen / 2 for n in image.size)
        angle = math.radians(random.uniform(-augment["degrees"], augment["degrees"]))
        across, down = (
            seen / side * (-1 if random.random() < augment[flip] else 1)
            for flip in ("flip", "vflip")
        )
        a, b = across * math.cos(angle), -down * math.sin(angle)
        c, d = across * math.sin(angle), down * math.cos(angle)
        view = (
            (side, side),
            Image.Transform.AFFINE,
            (a, b, x - (a + b) * side / 2, c, d, y - (c + d) * side / 2),
        )
        grey = tuple(round(255 * level) for level in self.data["mean"])
        image = image.transform(*view, Image.Resampling.BILINEAR, fillcolor=grey)
        return ColorJitter(*[augment["color_jitter"]] * 3)(image), mask.transform(
            *view, fillcolor=IGNORED
        )


def train_in_pytorch(root: Path, run: dict[str, Any]) -> float:
    """Returns the last epoch's mIoU."""
    config = run["config"]
    random.seed(config["seed"])
    torch.manual_seed(config["seed"])
    model = UNet(len(run["classes"]), config["model"]["width"], config["model"]["depth"])
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch, peak = config["train"]["global_batch"], config["optimizer"]["lr"]
    loader = DataLoader(Tiles(root, "train", config), batch, shuffle=True, drop_last=True)
    validation = list(DataLoader(Tiles(root, "val", config), batch))
    groups = [
        {
            "params": [one for one in model.parameters() if (one.dim() > 1) == decays],
            "weight_decay": decays * config["optimizer"]["weight_decay"],
        }
        for decays in (False, True)
    ]
    optimizer = torch.optim.AdamW(groups, peak, fused=True)
    steps, warmup = (
        config["train"]["epochs"] * len(loader),
        config["schedule"]["warmup_epochs"] * len(loader),
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: n / warmup if n < warmup else (1 + math.cos(math.pi * n / steps)) / 2
    )
    for _ in range(config["train"]["epochs"]):
        model.train()
        for images, masks in loader:
            scores = model(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, masks, ignore_index=IGNORED)
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        model.eval()
        with torch.no_grad():
            found = [
                model(images.contiguous(memory_format=torch.channels_last)).argmax(1)
                for images, _ in validation
            ]
    truth = torch.cat([masks for _, masks in validation])
    counts = truth != IGNORED
    return float(jaccard_score(truth[counts], torch.cat(found)[counts], average="macro"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--output", type=Path, help="where Cairn's run is kept")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = args.output or Path(folder, "run")
        words = [f"data.{split}={args.data}/images/{split}" for split in ("train", "val")]
        words += ["device=cpu", f"output={output}", *args.set]
        command = [args.cairn, "train", "-c", ROOT / "configs/segmentation.yaml"]
        start = time.monotonic()
        subprocess.run([*command, *(f"--set={w}" for w in words)], check=True, capture_output=True)
        ours = time.monotonic() - start
        events = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        score = [event["miou"] for event in events if event["event"] == "eval"][-1]
        run = json.loads(max(output.glob("checkpoints/*/manifest.json")).read_text())
    print(f"Cairn:   {score:.3f} mIoU in {ours:.0f} s", flush=True)
    start = time.monotonic()
    score = train_in_pytorch(args.data, run)
    theirs = time.monotonic() - start
    print(
        f"PyTorch: {score:.3f} mIoU in {theirs:.0f} s; Cairn is {theirs / ours:.2f} times as fast"
    )


if __name__ == "__main__":
    main()
