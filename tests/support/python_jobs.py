"""Small jobs from Python."""

import json
import textwrap
from pathlib import Path

import torch
from torch import nn

import cairn

from harness import GPUS

PRELUDE = """\
import os, random, time
import numpy as np, torch
from torch.utils.data import Dataset

class Numbers(Dataset):
    '''An item has a draw from each of the global generators.'''
    def __init__(self, count=100):
        self.rows = torch.randn(count, 3, generator=torch.Generator().manual_seed(count))
    def __len__(self):
        return len(self.rows)
    def noise(self, index):
        return [random.random(), np.random.rand(), torch.rand(()).item()]
    def __getitem__(self, index):
        row = self.rows[index]
        noise = torch.tensor(self.noise(index)).float()
        return {"x": row + 0.1 * noise, "y": int(row[0] > 0), "name": str(index)}

def train_set(): return Numbers()
def val_set(): return Numbers(37)
"""


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(8, 1)

    def forward(self, x, y):
        logit = self.head(self.body(x))[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logit, y.float())
        return {"loss": loss, "sureness": logit.abs().mean(), "logit": logit, "seen": x * 1}


class Tagger(nn.Module):
    """Gives each token of a sequence a class, and ignores those labelled -100."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 8)
        self.places = nn.Parameter(torch.randn(12, 8))
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(6)))
        self.head = nn.Linear(8, 3)

    def forward(self, tags, tokens):
        logits = self.head(self.layers(self.words(tokens) + self.places[: tokens.size(1)]))
        return {
            "loss": nn.functional.cross_entropy(logits.flatten(0, 1), tags.flatten()),
            "logits": logits,
        }


SEQUENCES = """
class Sequences(Numbers):
    def __getitem__(self, index):
        tokens = [(index + place * place) % 10 for place in range(1 + index % 9)]
        return {"tokens": tokens, "tags": np.array(tokens) % 3}
def train_set(): return Sequences()
def val_set(): return Sequences(37)
"""
PADDING = "data.padding={tokens: 0, tags: -100}"


def write_job(project, code="", *, val=False):
    """Writes job.py, in which `code` follows the prelude, and a run.yaml for it."""
    (project.path / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    config = {
        "device": "cuda" if GPUS else "cpu",
        "threads": 1,
        "model": {"name": "job.pt2"},
        "data": {
            "train": "job.py:train_set",
            "val": "job.py:val_set" if val else None,
            "workers": 1,
        },
        "train": {"epochs": 2, "global_batch": 24, "micro_batch": 5},
        "optimizer": {"name": "adamw", "lr": 0.02},
    }
    (project.path / "run.yaml").write_text(json.dumps(config))


def save_scorer(project):
    torch.manual_seed(0)
    model = Scorer()
    cairn.save_model(
        model, project.path / "job.pt2", {"x": torch.randn(2, 3), "y": torch.tensor([0, 1])}
    )
    return model


def save_tagger(project):
    torch.manual_seed(0)
    model, tokens = Tagger(), torch.arange(12).view(2, 6) % 10
    example = {"tags": tokens % 3, "tokens": tokens}
    cairn.save_model(model, project.path / "job.pt2", example, varying={"tags": 1, "tokens": 1})
    return model


def namespace_of(project):
    """Runs job.py in this process."""
    names = {}
    exec((project.path / "job.py").read_text(), names)
    return names


def predictions(project, *words):
    return [
        json.loads(line) for line in project.cairn("predict", "--json", *words).stdout.splitlines()
    ]


def pythons_in(project):
    """The ids of the workers that run in the project's folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_worker = b"Cairn's worker" in (process / "cmdline").read_bytes()
            if is_worker and (process / "cwd").resolve() == project.path:
                found.append(int(process.name))
        except OSError:
            continue
    return sorted(found)
