#!/usr/bin/env python3
"""Time a stop until the bucket has its checkpoint, with each rank's link capped alike.

It compares four ranks that all upload with four of which only rank 0 may. It needs minio and boto3.
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from email.message import Message
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "scripts"))

from local_bucket import ANSWERS, BUCKET, Answer, FaultyProxy, Minio  # noqa: E402

RANKS = 4


def capped_link(minio: Minio, mib_per_s: float, uploads: bool) -> FaultyProxy:
    link, busy = FaultyProxy(minio.port), threading.Lock()

    def pass_on(method: str, path: str, headers: Message) -> Answer | None:
        if not uploads:
            return ANSWERS["deny"]
        with busy:
            time.sleep(int(headers["Content-Length"] or 0) / 2**20 / mib_per_s)
        return None

    link.store = pass_on
    return link


def time_stop(args: argparse.Namespace, minio: Minio, writers: int) -> float:
    settings = {
        "model.name": args.model,
        "data.train": ROOT / "data/fashion-mnist/train-images-idx3-ubyte.gz",
        "data.image_size": 32,
        "train.global_batch": RANKS,
        "train.micro_batch": 1,
        "optimizer.name": "adamw",
        "ema.decay": 0.999,
        "checkpoint.every_minutes": 0,
        "checkpoint.grace_period_s": 600,
        "threads": 1,
    }
    command = [args.cairn, "train", f"--output=s3://{BUCKET}/{writers}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    with socket.create_server(("127.0.0.1", 0)) as spare:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(spare.getsockname()[1])}
    group |= {"WORLD_SIZE": str(RANKS), "LOCAL_WORLD_SIZE": str(RANKS)}
    links = [capped_link(minio, args.mib_per_s, rank < writers) for rank in range(RANKS)]
    ranks = [
        subprocess.Popen(
            command,
            env=os.environ | link.environment | group | {"RANK": str(i), "LOCAL_RANK": str(i)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for i, link in enumerate(links)
    ]
    next(line for line in ranks[0].stdout or () if " step 1/" in line)
    ranks[0].terminate()
    start = time.monotonic()
    print(ranks[0].communicate()[0], end="")
    seconds = time.monotonic() - start
    if {rank.wait() for rank in ranks} != {75}:
        sys.exit("the stop has failed")
    for link in links:
        link.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cairn", default=ROOT / "build/cpu/bin/cairn")
    parser.add_argument("--model", default="vit_base_patch16_224")
    parser.add_argument("--mib-per-s", type=float, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Minio(Path(name))) as minio:
        shared, alone = (time_stop(args, minio, writers) for writers in (RANKS, 1))
    print(f"{shared:.1f} s with {RANKS} writers and {alone:.1f} s with one: {alone / shared:.2f}")


if __name__ == "__main__":
    main()
