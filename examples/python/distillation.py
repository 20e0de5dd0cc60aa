"""Teaches a small network the features of a frozen ResNet-50, beside the labels.

usage: python distillation.py, beside the class folders train and val
needs: pip install timm torchmetrics
"""

import os

import timm
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate
from torchmetrics.classification import MulticlassF1Score
from torchvision.datasets import ImageFolder

import cairn

TEACHER = os.environ.get("BASE_MODEL", "hf-hub:timm/resnet50.a1_in1k")


def train_set() -> ImageFolder:
    return ImageFolder("train", timm.data.create_transform(64, is_training=True))


def val_set() -> ImageFolder:
    return ImageFolder("val", timm.data.create_transform(64))


def collate(pairs: list[tuple[Tensor, int]]) -> dict[str, Tensor]:
    images, labels = default_collate(pairs)
    return {"images": images, "labels": labels}


def f1() -> MulticlassF1Score:
    return MulticlassF1Score(len(val_set().classes))


class Lesson(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.teacher = timm.create_model(TEACHER, pretrained=True, num_classes=0)
        self.teacher.requires_grad_(False).eval()
        self.student = timm.create_model("resnet10t", num_classes=0)
        self.projection = nn.Linear(self.student.num_features, self.teacher.num_features)
        self.head = nn.Linear(self.student.num_features, classes)

    def forward(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        features = self.student(images)
        logits = self.head(features)
        hard = nn.functional.cross_entropy(logits, labels)
        soft = 1 - torch.cosine_similarity(self.projection(features), self.teacher(images)).mean()
        return {"loss": hard + soft, "label_loss": hard, "teacher_loss": soft, "logits": logits}


def make_job() -> tuple[nn.Module, dict[str, object]]:
    torch.manual_seed(0)
    data = val_set()
    model = Lesson(len(data.classes))
    cairn.save_model(model, "distillation.pt2", collate([data[0], data[1]]))
    return model, {
        "model": {"name": "distillation.pt2"},
        "data": {name: f"{__file__}:{name}_set" for name in ("train", "val")}
        | {"collate": f"{__file__}:collate"},
        "train": {"global_batch": 32, "metrics": {"f1": f"{__file__}:f1"}, "best_metric": "f1"},
    }


if __name__ == "__main__":
    model, config = make_job()
    run = cairn.train(config, output="runs/distillation", resume=True)
    cairn.load_weights(model, run.best)
