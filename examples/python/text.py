"""Fine-tunes DistilBERT to classify texts of any length.

usage: python text.py, beside train.csv and val.csv with the columns text and label
needs: pip install transformers torchmetrics
"""

import csv
import os

import torch
from torch import nn
from torch.utils.data import Dataset
from torchmetrics.classification import MulticlassAccuracy
from transformers import AutoTokenizer

import cairn

BASE = os.environ.get("BASE_MODEL", "distilbert/distilbert-base-uncased")
tokenizer = AutoTokenizer.from_pretrained(BASE)
accuracy = MulticlassAccuracy(2, average="micro")
Item = dict[str, object]


class Texts(Dataset[Item]):
    def __init__(self, table: str) -> None:
        with open(table, newline="", encoding="utf-8") as file:
            self.rows = list(csv.DictReader(file))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Item:
        row = self.rows[index]
        return {**tokenizer(row["text"], truncation=True), "labels": int(row["label"])}


def train_set() -> Texts:
    return Texts("train.csv")


def val_set() -> Texts:
    return Texts("val.csv")


def make_job() -> tuple[nn.Module, dict[str, object]]:
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=2)
    # Cairn plans its memory for the example's length, or for the longest text that it has seen.
    tokens = tokenizer(["Good.", "Bad."], padding="max_length", max_length=64, return_tensors="pt")
    padding = {"input_ids": tokenizer.pad_token_id, "attention_mask": 0}
    example = {name: tokens[name] for name in padding} | {"labels": torch.tensor([1, 0])}
    cairn.save_model(model, "text.pt2", example, varying=dict.fromkeys(padding, 1))
    return model, {
        "model": {"name": "text.pt2"},
        "data": {
            "train": f"{__file__}:train_set",
            "val": f"{__file__}:val_set",
            "padding": padding,
        },
        "train": {"global_batch": 16, "epochs": 2, "metrics": {"accuracy": f"{__file__}:accuracy"}},
        "optimizer": {"name": "adamw", "lr": 3e-5},
    }


if __name__ == "__main__":
    model, config = make_job()
    run = cairn.train(config, output="runs/text", resume=True)
    cairn.load_weights(model, run.best).save_pretrained("classifier")  # type: ignore[operator]
