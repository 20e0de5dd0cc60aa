"""A process's link to Cairn: lines of JSON on a socket, and tensors in shared memory."""

import json
import mmap
import os
import socket
from collections.abc import Sequence
from typing import Any

import torch

Message = dict[str, Any]
HEADER_BYTES = 64


class Refusal(Exception):
    """The user's code has given something that Cairn cannot take. The message says why."""


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Channel:
    """The shared memory begins with the number of samples begun, and the index of the last."""

    def __init__(self, link: int, memory: int) -> None:
        self.link, self.memory = socket.socket(fileno=link), memory
        self.progress = memoryview(mmap.mmap(memory, HEADER_BYTES)).cast("q")
        self.mapping = torch.empty(0, dtype=torch.uint8)
        self.end = HEADER_BYTES
        self.placed: list[tuple[int, Sequence[int]]] = []

    def receive(self) -> tuple[Message, list[int]] | None:
        """Returns a request and the descriptors that came with it, or None once Cairn has left."""
        text, descriptors = b"", []
        while not text.endswith(b"\n"):
            piece, more, _, _ = socket.recv_fds(self.link, 1 << 16, 2)
            if not piece:
                return None
            text += piece
            descriptors += more
        self.end, self.placed = HEADER_BYTES, []
        return json.loads(text), descriptors

    def send(self, answer: Message) -> None:
        answer |= {"sample": self.progress[1], "tensors": self.placed, "end": self.end}
        self.progress[1] = -1
        self.link.sendall(json.dumps(answer).encode() + b"\n")

    def begin_sample(self, index: int) -> None:
        self.progress[0] += 1
        self.progress[1] = index

    def view(self, start: int, end: int) -> torch.Tensor:
        if end > len(self.mapping):
            # Pages that are never written take no memory.
            size = max(2 * end, os.fstat(self.memory).st_size)
            os.ftruncate(self.memory, size)
            self.mapping = torch.frombuffer(mmap.mmap(self.memory, size), dtype=torch.uint8)
        return self.mapping[start:end]

    def place(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Returns a tensor to fill, which goes to Cairn with the next answer."""
        start, size = self.end, torch.Size(shape).numel() * dtype.itemsize
        self.end += -(-size // HEADER_BYTES) * HEADER_BYTES
        self.placed.append((start, shape))
        return self.view(start, self.end)[:size].view(dtype).view(shape)

    def close(self) -> None:
        self.link.close()
        os.close(self.memory)
