"""Runs on the stand-in accelerator or on the null runtime, and reads what they saw.

CAIRN_CUDA names a CUDA build of the program, which has the target cairn_null_cuda beside it.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tasks import set_task

from harness import CONFIG, ROOT, STANDIN, Project

CUDA_PROGRAM = Path(os.environ.get("CAIRN_CUDA", ROOT / "build/null-cuda13/bin/cairn"))
NULL_CUDA = CUDA_PROGRAM.with_name("cairn_null_cuda")


class Event(NamedTuple):
    kind: str
    device: int
    detail: str


class SimulatedProject(Project):
    """`machine` has the simulator's settings for the next start."""

    def __init__(self, path, program, variable):
        super().__init__(path)
        self.program, self.variable = program, variable
        self.machine = {}
        (path / "run.yaml").write_text(CONFIG.replace("device: cpu", "device: cuda"))

    def environment(self, more):
        return super().environment({self.variable: json.dumps(self.machine)} | (more or {}))

    def keep_traces(self):
        self.machine["trace"] = str(self.path)

    def trace(self, rank=0):
        """The events of that rank in the last start."""
        lines = (self.path / f"rank-{rank}").read_text().split("\n")[:-1]
        return [
            Event(kind, int(device), rest)
            for kind, device, rest in (x.split(" ", 2) for x in lines)
        ]


class StandInProject(SimulatedProject):
    """tests/standin/runtime.h lists the settings."""

    def __init__(self, path):
        super().__init__(path, STANDIN, "CAIRN_STANDIN")


def is_read_of_step(event):
    """A step reads its loss, its weight, the gradient's norm and a sum of the buffers."""
    return (event.kind, event.detail) == ("read", "16")


class NullCudaProject(SimulatedProject):
    """tests/null_cuda/machine.h lists the settings."""

    def __init__(self, path):
        super().__init__(path, NULL_CUDA, "CAIRN_NULL_CUDA")

    def check(self, result, code):
        # LibTorch might catch the error for a broken rule, and go on.
        assert code != 0 or "null runtime:" not in result.stderr, result.stderr
        return super().check(result, code)

    def set_task(self, task):
        config = set_task(self, task).path / "run.yaml"
        config.write_text(config.read_text().replace("device: cpu", "device: cuda"))
