#!/usr/bin/env python3
"""Make data/fashion-mnist: the first images of each split of the whole set, unchanged."""

import argparse
import gzip
import math
import struct
from pathlib import Path

COUNTS = {"train": 6000, "t10k": 1000}


def first_rows(idx: bytes, rows: int) -> bytes:
    dimensions = idx[3]
    start = 4 + 4 * dimensions
    row_bytes: int = math.prod(struct.unpack(f">{dimensions - 1}I", idx[8:start]))
    return idx[:4] + struct.pack(">I", rows) + idx[8 : start + rows * row_bytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("whole", type=Path, help="the folder with the four .gz files")
    parser.add_argument("target", type=Path)
    args = parser.parse_args()
    args.target.mkdir(parents=True, exist_ok=True)
    for split, rows in COUNTS.items():
        for name in (f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"):
            whole = gzip.decompress((args.whole / name).read_bytes())
            (args.target / name).write_bytes(gzip.compress(first_rows(whole, rows), mtime=0))


if __name__ == "__main__":
    main()
