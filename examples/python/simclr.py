"""Learns features from pictures without labels, by SimCLR.

usage: python simclr.py, beside a folder train with pictures at any depth
needs: pip install timm
"""

from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate
from torchvision.transforms import v2

import cairn


class TwoViews(Dataset[dict[str, Tensor]]):
    def __init__(self, folder: str) -> None:
        self.files = [path for path in Path(folder).rglob("*") if path.suffix in (".jpg", ".png")]
        self.view = v2.Compose(
            [
                v2.RandomResizedCrop(64, scale=(0.2, 1)),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
                v2.RandomGrayscale(0.2),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        picture = Image.open(self.files[index]).convert("RGB")
        return {"one": self.view(picture), "other": self.view(picture)}


def train_set() -> TwoViews:
    return TwoViews("train")


class SimClr(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet10t", num_classes=0)
        self.projection = nn.Sequential(nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 64))

    def forward(self, one: Tensor, other: Tensor) -> Tensor:
        points = nn.functional.normalize(self.projection(self.encoder(torch.cat([one, other]))))
        places = torch.arange(points.size(0))
        likeness = (points @ points.T / 0.5).masked_fill(places[:, None] == places, -torch.inf)
        return nn.functional.cross_entropy(likeness, (places + one.size(0)) % points.size(0))


def make_job() -> tuple[nn.Module, dict[str, object]]:
    torch.manual_seed(0)
    model, data = SimClr(), train_set()
    cairn.save_model(model, "simclr.pt2", default_collate([data[0], data[1]]))
    return model, {
        "model": {"name": "simclr.pt2"},
        "data": {"train": f"{__file__}:train_set"},
        # A view is contrasted with the others of its micro-batch, so that size is part of the loss.
        "train": {"global_batch": 64, "micro_batch": 32, "max_steps": 200},
    }


if __name__ == "__main__":
    model, config = make_job()
    cairn.load_weights(model, cairn.train(config, output="runs/simclr", resume=True))
