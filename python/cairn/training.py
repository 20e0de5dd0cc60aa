"""Runs `cairn train` for a script or a notebook."""

import contextlib
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cairn.errors import CairnError
from cairn.objects import with_stored_objects
from cairn.program import StrPath, failure, find_program, is_in_worker, run_program

STOPPED = 75
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Run:
    """A run folder. It serves wherever a path does."""

    path: str
    finished: bool
    """It is false if the run has stopped with steps left, and `resume=True` would continue it."""

    def __fspath__(self) -> str:
        return self.path

    @property
    def best(self) -> str:
        """The path of the checkpoint with the best score."""
        return f"{self.path}/best"


class EndOfImport(BaseException):
    """Ends a script that a worker imports, where the script would start another run."""

    ends_import = True


class Console:
    """Shows the program's lines. In a notebook or a terminal, each step replaces the one before."""

    def __init__(self, shows_progress: bool, passing_file: Path | None) -> None:
        """`passing_file` holds a config that was given as a dictionary. Its name tells nothing."""
        self.shows_progress = shows_progress
        self.passing_file = passing_file
        self.overwrites = sys.stdout.isatty() or "ipykernel" in sys.modules
        self.width = 0
        self.last_lines: deque[str] = deque(maxlen=100)

    def show(self, line: str) -> None:
        if self.passing_file:
            line = re.sub(re.escape(str(self.passing_file)) + r"(:1)?\b", "config", line)
        self.last_lines.append(line)
        text = re.sub(r"^\d\d:\d\d:\d\d ", "", line)
        if not self.shows_progress and not line.startswith("warning: "):
            return
        is_step = self.overwrites and re.match(r"epoch \d+/\d+ +step ", text) is not None
        start = "\r" if self.width else ""
        print(start + line.ljust(self.width), end="" if is_step else "\n", flush=True)
        self.width = len(line) if is_step else 0

    def follow(self, process: "subprocess.Popen[str]") -> None:
        for line in process.stdout or ():
            self.show(line.rstrip("\n"))
        process.wait()


def as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):  # NumPy's and PyTorch's numbers
            return other.tolist()
        raise CairnError(f"a config cannot hold {other!r}")

    return json.dumps(value, default=plain, ensure_ascii=False)


def start(words: list[str]) -> "subprocess.Popen[str]":
    """The program saves and stops if this process dies, and hears of Ctrl-C only from it."""
    program, environment = find_program()
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        [program, *words],
        env=environment | {"CAIRN_SCRIPT": json.dumps(sys.argv or [""])},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM)),
    )


def train(
    config: Mapping[str, Any] | StrPath,
    *,
    output: StrPath | None = None,
    resume: bool = False,
    allow_changes: bool = False,
    stop_at_step: int | None = None,
    nproc_per_node: int | str = 1,
    progress: bool = True,
) -> Run:
    """Trains by a config, which is a YAML file or a dictionary with the same keys.

    A dictionary may have objects in `data.train`, `data.val`, `data.collate` and `train.metrics`.
    The other arguments are the flags of `cairn train` and `cairn run`. On Ctrl-C or a notebook's
    interrupt, the run saves its step and then KeyboardInterrupt is raised. A second interrupt ends
    the run without waiting.
    """
    if is_in_worker():
        raise EndOfImport
    words = [] if nproc_per_node == 1 else ["run", f"--nproc-per-node={nproc_per_node}"]
    words += ["train"]
    words += [] if output is None else ["--output", os.fspath(output)]
    words += [] if stop_at_step is None else [f"--stop-at-step={stop_at_step}"]
    words += ["--resume"] * resume + ["--allow-changes"] * allow_changes
    with contextlib.ExitStack() as cleanup:
        if isinstance(config, Mapping):
            file = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "config")
            file.write_text(as_json(with_stored_objects(config, file.parent)), encoding="utf-8")
        source = ["-c", os.fspath(file if isinstance(config, Mapping) else config)]
        console = Console(progress, file if isinstance(config, Mapping) else None)
        process = cleanup.enter_context(start([*words, *source]))
        cleanup.callback(process.kill)
        try:
            console.follow(process)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGTERM)
            console.follow(process)
            raise
        if process.returncode not in (0, STOPPED):
            raise failure("\n".join(console.last_lines), process.returncode)
        where = source if output is None else ["--", os.fspath(output)]
        status = json.loads(run_program("status", "--json", *where))
    return Run(status["run"], status["state"] == "finished")
