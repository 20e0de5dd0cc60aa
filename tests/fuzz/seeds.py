"""Writes valid files for the fuzzers to start from, into a folder for each reader."""

import gzip
import struct
import sys
from pathlib import Path

import safetensors.torch
import torch

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/run/checkpoints/step-00000006"
IDX = struct.pack(">4I", 0x803, 2, 3, 3) + bytes(range(18))
TENSORS = {
    "a.weight": torch.arange(6.0).view(2, 3),
    "a.count": torch.tensor(3),
    "empty": torch.zeros(0, 4, dtype=torch.float16),
}
SEEDS = {
    "manifest": [(FIXTURE / "manifest.json").read_bytes()],
    "safetensors": [safetensors.torch.save(TENSORS, {"format": "pt"})],
    "idx": [IDX, gzip.compress(IDX), gzip.compress(IDX[:9]) + gzip.compress(IDX[9:])],
}

for reader, seeds in SEEDS.items():
    folder = Path(sys.argv[1], reader)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
