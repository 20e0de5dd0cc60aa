"""Hashes the lists and arrays in which a dataset keeps a row for each sample."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from cairn_seeding import attributes_of, contents_of, walk

MOST_ROWS = 200_000
MOST_BYTES = 64 << 20
MOST_FILES = 2000
MOST_DEPTH = 4


def is_frame(value: object) -> bool:
    return type(value).__name__ in ("DataFrame", "Series") and hasattr(value, "to_numpy")


def is_table(value: object) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim > 0
    return type(value) in (list, tuple) or is_frame(value)


class TableHash:
    """Takes a path by its last part and its file's contents, so that the data may move."""

    def __init__(self, table: Any) -> None:
        self.hash = hashlib.sha256()
        self.reads_files = len(table) <= MOST_FILES
        self.bytes_left = MOST_BYTES
        self.add(table, MOST_DEPTH)

    def add(self, value: Any, depth: int) -> None:
        if isinstance(value, str | os.PathLike):
            self.add_text(os.fsdecode(value))
        elif isinstance(value, int | float | bytes | np.generic):
            self.hash.update(str(value).encode() + b"\0")
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
            plain = value.detach().as_subclass(torch.Tensor)
            self.add(
                plain.float().numpy() if plain.dtype == torch.bfloat16 else plain.numpy(), depth
            )
        elif is_frame(value):
            self.add(value.iloc[:: 1 + len(value) // MOST_ROWS].to_numpy(), depth)
        elif isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
            rows = np.atleast_1d(value)[:: 1 + value.nbytes // MOST_BYTES]
            self.hash.update(rows.tobytes() if self.bytes_left > 0 else b"")
            self.bytes_left -= rows.nbytes
        elif depth > 0 and is_table(value):
            for row in value[:: 1 + len(value) // MOST_ROWS]:
                self.add(row, depth - 1)
        elif depth > 0 and isinstance(value, dict):
            self.add(list(value.values()), depth)

    def add_text(self, text: str) -> None:
        is_path = text.startswith(("/", "./", "../")) or " " not in text
        self.hash.update(ascii(os.path.basename(text) if is_path else text).encode())
        if not (is_path and self.reads_files and os.path.isfile(text)):
            return
        self.bytes_left -= os.path.getsize(text)
        if self.bytes_left > 0:
            with open(text, "rb") as file:
                self.hash.update(file.read())


def datasets_within(dataset: object) -> Iterator[Any]:
    """Yields it, and those that it wraps or joins."""
    for one in walk([dataset], lambda value: () if is_frame(value) else contents_of(value)):
        if one is dataset or issubclass(type(one), torch.utils.data.Dataset):
            yield one


def hash_tables(dataset: object) -> list[tuple[str, str]]:
    """Returns the name and the hash of each attribute that is as long as its dataset."""
    return [
        (name, TableHash(value).hash.hexdigest()[:16])
        for owner in datasets_within(dataset)
        if hasattr(owner, "__len__")
        for name, value in attributes_of(owner).items()
        if is_table(value) and len(value) == len(owner)
    ]
