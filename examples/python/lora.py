"""Fine-tunes DINOv2 with LoRA, and saves the adapter as peft does.

usage: python lora.py, beside the class folders train and val
needs: pip install transformers peft
"""

import os

import torch
from torch import nn
from torch.utils.data import Dataset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import cairn

BASE = os.environ.get("BASE_MODEL", "facebook/dinov2-small")
Item = dict[str, object]


class Pictures(Dataset[Item]):
    def __init__(self, folder: str, crop: nn.Module) -> None:
        floats = v2.ToDtype(torch.float32, scale=True)
        normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        self.folder = ImageFolder(folder, v2.Compose([crop, v2.ToImage(), floats, normalise]))

    def __len__(self) -> int:
        return len(self.folder)

    def __getitem__(self, index: int) -> Item:
        image, label = self.folder[index]
        return {"pixel_values": image, "labels": label}


def train_set() -> Pictures:
    return Pictures("train", v2.RandomResizedCrop(112, scale=(0.5, 1)))


def val_set() -> Pictures:
    return Pictures("val", v2.Resize((112, 112)))


def make_job() -> tuple[nn.Module, dict[str, object]]:
    # Cairn's workers import this file, and need neither library.
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForImageClassification

    torch.manual_seed(0)
    data = val_set()
    base = AutoModelForImageClassification.from_pretrained(
        BASE, num_labels=len(data.folder.classes)
    )
    # Releases of transformers have the first two names for these layers, or else the last two.
    layers = ["q_proj", "v_proj", "query", "value"]
    lora = LoraConfig(r=8, target_modules=layers, modules_to_save=["classifier"])
    model = get_peft_model(base, lora)
    cairn.save_model(model, "lora.pt2", default_collate([data[0], data[1]]))
    return model, {
        "model": {"name": "lora.pt2"},
        "data": {"train": f"{__file__}:train_set", "val": f"{__file__}:val_set"},
        "train": {"global_batch": 32, "epochs": 3},
        "optimizer": {"name": "adamw", "lr": 1e-3},
    }


if __name__ == "__main__":
    model, config = make_job()
    run = cairn.train(config, output="runs/lora", resume=True)
    cairn.load_weights(model, run.best).save_pretrained("adapter")  # type: ignore[operator]
