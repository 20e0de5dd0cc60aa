#!/usr/bin/env python3
"""Measure reading from shards.

speed:   the loader on one core, against loose files and the webdataset package.
scale:   the start and the memory on 250,000 to 2,500,000 indexed samples.
shuffle: accuracy from shards that are sorted by class, against a full shuffle.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import webdataset
from accuracy import ROOT, cairn_top1, run_comparison, write_images
from PIL import Image
from speed import write_photographs
from torchvision import transforms

sys.path.append(str(ROOT / "scripts"))
from local_bucket import BUCKET, FaultyProxy, Minio

LATENCY_S = 0.03


def pack(cairn: Path, source: Path | str, folder: Path) -> Path:
    command = [str(cairn), "data", "pack", str(source), "-o", str(folder)]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def write_parquet(images: Path, path: Path, rows: int) -> Path:
    """The rows are sorted by class."""
    files = sorted(images.glob("*/*"))
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    table = pa.table({"image": cells, "label": [int(file.parent.name) for file in files]})
    pq.write_table(table, path, row_group_size=rows, use_dictionary=False)
    return path


def cairn_rate(cairn: Path, source: Path | str, seconds: float, env: Mapping[str, str]) -> float:
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), str(cairn), "data", "speed"]
    command += [str(source), f"--seconds={seconds}", "--set=data.workers=1"]
    printed = subprocess.check_output(command, text=True, env={**os.environ, **env})
    return float(printed.split()[-2])


def webdataset_rate(shards: Path, seconds: float) -> float:
    """It does what Cairn's loader does: a random crop to 224 pixels and a flip, as bytes."""
    torch.set_num_threads(1)
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    batches = (
        webdataset.WebDataset(sorted(map(str, shards.glob("*.tar"))), shardshuffle=100)
        .shuffle(1000)
        .decode("pil")
        .to_tuple("jpg", "cls")
        .map_tuple(transforms.Compose([*steps, transforms.PILToTensor()]), int)
        .batched(32)
    )
    start, count = time.monotonic(), 0
    while True:
        for images, _ in batches:
            count += len(images)
            if time.monotonic() - start > seconds:
                return count / (time.monotonic() - start)


def compare_speed(cairn: Path, folder: Path) -> None:
    seconds = 10
    loose = Path(write_photographs(folder / "loose", 500, 375, 16_000))
    shards = pack(cairn, loose, folder / "shards")
    parquet = write_parquet(loose, folder / "set.parquet", rows=100)
    with (
        contextlib.closing(Minio(folder)) as minio,
        contextlib.closing(FaultyProxy(minio.port)) as proxy,
    ):
        for path in [*shards.iterdir(), parquet]:
            minio.write(f"{path.parent.name}/{path.name}", path.read_bytes())
        proxy.rule = lambda method, path: time.sleep(LATENCY_S)
        sources: dict[str, Path | str] = {
            "loose files": loose,
            "tar": shards,
            "Parquet": parquet,
            "tar in a bucket": f"s3://{BUCKET}/shards",
            "Parquet in a bucket": f"s3://{BUCKET}/{folder.name}/set.parquet",
        }
        contenders: dict[str, Callable[[], float]] = {}
        for name, source in sources.items():
            cairn_rate(cairn, source, 0.01, proxy.environment)  # It builds the index.
            contenders[name] = functools.partial(
                cairn_rate, cairn, source, seconds, proxy.environment
            )
        contenders["webdataset"] = functools.partial(webdataset_rate, shards, seconds)
        rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(5)]
    for name in contenders:
        loose_ratio, peer_ratio = (
            statistics.median(rates[name] / rates[other] for rates in rounds)
            for other in ("loose files", "webdataset")
        )
        rates = ", ".join(f"{one[name]:.0f}" for one in rounds)
        print(f"{name}: {rates} images/s", end=", ")
        print(f"{loose_ratio:.2f} of loose files, {peer_ratio:.2f} of webdataset")


def timed_start(cairn: Path, source: str, folder: Path, steps: int) -> tuple[float, float]:
    """The seconds up to the first step, and the highest resident memory in MiB after `steps`."""
    settings = [f"data.train={source}", "model.name=smallnet", "model.width=2", "data.image_size=8"]
    settings += ["train.global_batch=1024", "train.micro_batch=256", "log.every_steps=1"]
    with tempfile.TemporaryDirectory(dir=folder) as run:
        command = [str(cairn), "train", f"--output={run}", f"--stop-at-step={steps}"]
        command += [f"--set={setting}" for setting in settings]
        start, first, peak = time.monotonic(), 0.0, 0.0
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as job:
            for line in job.stdout or []:
                if " loss " not in line:
                    continue
                first = first or time.monotonic() - start
                status = Path(f"/proc/{job.pid}/status").read_text().partition("VmHWM:")[2]
                peak = max(peak, float((status or "0").split()[0]) / 1024)
    assert job.returncode == 0
    return first, peak


def compare_scale(cairn: Path, folder: Path) -> None:
    # Each image has 2 kB, so that the smallest set is already more than is kept in memory.
    images = write_images(folder, "train", 5000)
    for path in images.glob("*/*"):
        Image.open(path).convert("RGB").save(path, "BMP")
    (shard,) = pack(cairn, images, folder / "one").glob("*.tar")
    for number in range(500):
        os.link(shard, folder / f"{number:03}.tar")
    for shards in (50, 200, 500):
        source = f"{folder}/{{000..{shards - 1:03}}}.tar"
        indexing, _ = timed_start(cairn, source, folder, 1)
        starts = ", ".join(f"{timed_start(cairn, source, folder, 1)[0]:.1f}" for _ in range(3))
        _, peak = timed_start(cairn, source, folder, 300)
        print(
            f"{5000 * shards} samples: the first step after {starts} s, or {indexing:.1f} s "
            f"without an index; {peak:.0f} MiB over 300 steps"
        )


def compare_shuffles(cairn: Path, folder: Path) -> None:
    rows = 9  # as many as a tar block has of ImageNet's images
    images = write_images(folder, "train", 6000)
    block = rows * (128 + statistics.mean(f.stat().st_size + 8 for f in images.glob("*/*")))
    settings = {
        "model.name": "smallnet",
        "model.width": 16,
        "threads": 1,
        "data.workers": 0,
        "data.train": write_parquet(images, folder / "sorted.parquet", rows),
        "data.val": write_images(folder, "t10k", 1000),
        "data.image_size": 28,
        "train.epochs": 4,
        "train.global_batch": 128,
        "train.micro_batch": 32,
    }
    windows = {"a full shuffle": "1GiB", "the default window": "auto", "16 blocks": int(16 * block)}

    def score(window: object, seed: int) -> float:
        return cairn_top1(cairn, settings | {"data.shuffle_window": window, "seed": seed})

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name, window in windows.items():
            scores = list(pool.map(functools.partial(score, window), range(6, 18)))
            print(
                f"{name}: {statistics.mean(scores):.1f}% +- {statistics.stdev(scores):.1f} {scores}"
            )


if __name__ == "__main__":
    comparisons = {"speed": compare_speed, "scale": compare_scale, "shuffle": compare_shuffles}
    with tempfile.TemporaryDirectory() as indexes:
        os.environ["XDG_CACHE_HOME"] = indexes
        run_comparison(__doc__, comparisons)
