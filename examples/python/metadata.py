"""Classifies photographs with the help of a table's other columns, and chooses the best by AUC.

usage: python metadata.py, beside train.csv and val.csv with the columns path, age, sex and label
needs: pip install timm albumentations scikit-learn
"""

import csv

import albumentations as A
import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

import cairn

Item = dict[str, object]


class Patients(Dataset[Item]):
    def __init__(self, table: str, augmentations: list[A.BasicTransform]) -> None:
        with open(table, newline="") as file:
            self.rows = list(csv.DictReader(file))
        self.transform = A.Compose(
            [A.Resize(64, 64), *augmentations, A.Normalize(), A.ToTensorV2()]
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Item:
        row = self.rows[index]
        pixels = np.array(Image.open(row["path"]).convert("RGB"))
        return {
            "image": self.transform(image=pixels)["image"],
            "facts": torch.tensor([float(row["age"]) / 100, float(row["sex"] == "female")]),
            "label": int(row["label"]),
        }


def train_set() -> Patients:
    return Patients(
        "train.csv", [A.HorizontalFlip(), A.VerticalFlip(), A.RandomBrightnessContrast()]
    )


def val_set() -> Patients:
    return Patients("val.csv", [])


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet10t", num_classes=16)
        self.head = nn.Linear(16 + 2, 1)

    def forward(self, image: Tensor, facts: Tensor, label: Tensor) -> dict[str, Tensor]:
        logit = self.head(torch.cat([self.backbone(image).relu(), facts], 1))[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logit, label.float())
        return {"loss": loss, "logit": logit}


def auc(logit: Tensor, label: Tensor) -> float:
    return float(roc_auc_score(label, logit))


def make_job() -> tuple[nn.Module, dict[str, object]]:
    torch.manual_seed(0)
    model = Model()
    cairn.save_model(model, "metadata.pt2", default_collate([val_set()[i] for i in range(2)]))
    return model, {
        "model": {"name": "metadata.pt2"},
        "data": {"train": f"{__file__}:train_set", "val": f"{__file__}:val_set"},
        "train": {"global_batch": 32, "metrics": {"auc": f"{__file__}:auc"}, "best_metric": "auc"},
    }


if __name__ == "__main__":
    model, config = make_job()
    run = cairn.train(config, output="runs/metadata", resume=True)
    cairn.load_weights(model, run.best)
