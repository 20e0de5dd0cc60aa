#!/usr/bin/env python3
"""Time YOLOv5n in Cairn and in eager PyTorch, at 320 pixels with a batch of 16.

Cairn trains on DATA with configs/yolov5.yaml. PyTorch has no loader: it repeats one batch.
"""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from yolo_twin import DetectionModel, yolo_loss

ROOT = Path(__file__).resolve().parents[1]
BATCH, SIZE, BOXES, WARMUP, STEPS = 16, 320, 20, 13, 24


def time_cairn(args: argparse.Namespace, *settings: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [f"data.train={args.data}", "data.val=null", "model.name=yolov5n", "device=cpu"]
        words += [f"data.image_size={SIZE}", f"train.micro_batch={BATCH}", f"output={folder}/run"]
        words += [word.replace("FOLDER", folder) for word in settings]
        command = [args.cairn, "train", "-c", ROOT / "configs/yolov5.yaml"]
        command += [f"--stop-at-step={WARMUP + STEPS}", *(f"--set={word}" for word in words)]
        subprocess.run(command, check=True, capture_output=True)
        events = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
        rates = [event["samples_per_s"] for event in events if event["event"] == "step"]
    return float(statistics.harmonic_mean(rates[WARMUP:]))


def time_pytorch(layout: torch.memory_format) -> float:
    model = DetectionModel("n", 3).to(memory_format=layout)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.groups(1.25e-4), 1e-3, 0.937, nesterov=True, fused=True)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))  # type: ignore[no-untyped-call]
    images = torch.rand(BATCH, 3, SIZE, SIZE).contiguous(memory_format=layout)
    targets = torch.rand(BATCH * BOXES, 6) * torch.tensor([BATCH, 3, 1, 1, 0.3, 0.3])
    times = []
    for _ in range(3 + STEPS // 2):
        start = time.perf_counter()
        torch.autograd.backward(yolo_loss(model(images), model.anchors(), targets))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        optimizer.zero_grad()
        ema.update_parameters(model)
        times.append(time.perf_counter() - start)
    return BATCH / statistics.mean(times[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="images with boxes, as data.train takes them")
    parser.add_argument("--cairn", type=Path, default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    measures: dict[str, Callable[[], float]] = {
        "Cairn": functools.partial(time_cairn, args),
        "Cairn with data.cache": functools.partial(time_cairn, args, "data.cache=FOLDER/cache"),
        "PyTorch": functools.partial(time_pytorch, torch.contiguous_format),
        "PyTorch, channels-last": functools.partial(time_pytorch, torch.channels_last),
    }
    rounds = [[measure() for measure in measures.values()] for _ in range(args.repeats)]
    columns = list(zip(*rounds, strict=True))
    peer = max(map(statistics.median, columns[2:]))
    print("samples/s: the median, the least and the most, and the ratio to the faster PyTorch")
    for name, rates in zip(measures, columns, strict=True):
        median = statistics.median(rates)
        print(f"{median:7.1f} ({min(rates):.1f} to {max(rates):.1f})  {median / peer:.2f}  {name}")


if __name__ == "__main__":
    main()
