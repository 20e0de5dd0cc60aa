"""Finds the native program that suits this environment's PyTorch, and runs it."""

import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from cairn.errors import CairnError

NATIVE = Path(__file__).with_name("native")
StrPath = str | os.PathLike[str]


def is_in_worker() -> bool:
    """Whether Cairn has started this Python, to import a script for its datasets or metrics."""
    return "CAIRN_WORKER" in os.environ


def python_for_helpers() -> str:
    """Datasets need the project's packages, which a tool's own environment lacks."""
    marks = ("uv-receipt.toml", "pipx_metadata.json")
    project = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if project and any(Path(sys.prefix, mark).exists() for mark in marks):
        return shutil.which("python", path=Path(project, "bin")) or sys.executable
    return sys.executable


def choose_program(torch: Path) -> Path:
    programs = json.loads((NATIVE / "programs.json").read_text())
    version = runpy.run_path(str(torch / "version.py"))
    release = ".".join(version["__version__"].split(".")[:2])
    by_cuda = {one["cuda"]: one["name"] for one in programs if one["torch"] == release}
    if not by_cuda:
        releases = list(dict.fromkeys(one["torch"] for one in programs))
        raise CairnError(
            f"this cairn-train was built for torch {' and '.join(releases)}, and torch is "
            f'{version["__version__"]}; run `pip install "torch=={releases[-1]}.*" torchvision`, '
            "or give the program an environment of its own with `uv tool install`"
        )
    # A program links libraries whose names have CUDA's minor version too.
    cuda = version.get("cuda")
    if cuda not in by_cuda and shutil.which("nvidia-smi"):
        print(
            f"warning: this cairn-train has no program for CUDA {cuda}, which torch is for, so it "
            "can train only on the CPU; install cairn-train again from its source",
            file=sys.stderr,
        )
    return NATIVE / "bin" / str(by_cuda.get(cuda, by_cuda[None]))


def find_program() -> tuple[str, dict[str, str]]:
    """Returns the program's path and the environment that it needs."""
    environment = {"CAIRN_PYTHON": python_for_helpers(), **os.environ}
    if own := os.environ.get("CAIRN_PROGRAM"):
        return own, environment
    if not NATIVE.is_dir():
        if elsewhere := shutil.which("cairn"):
            return elsewhere, environment
        raise CairnError(
            "this package has only the Python API, and no `cairn` is on the PATH; install "
            "cairn-train with `uv tool install` or pipx, or name the program in CAIRN_PROGRAM"
        )

    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CairnError("Cairn runs on the libraries of torch, which is missing; install it again")
    torch = Path(spec.origin).parent
    # In conda's package, the libraries are links to where those that they need are.
    folders = [(torch / "lib/libtorch_cpu.so").resolve().parent]
    folders += sorted(torch.parent.glob("nvidia/*/lib"))
    before = os.environ.get("LD_LIBRARY_PATH", "")
    environment["LD_LIBRARY_PATH"] = ":".join([*map(str, folders), *filter(None, [before])])
    environment["CAIRN_USERS_LIBRARY_PATH"] = f"={before}"  # The program gives it back to Python.
    return str(choose_program(torch)), environment


def failure(output: str, exit_code: int) -> CairnError:
    """Returns the error that the program has printed at the end of its output."""
    _, found, message = f"\n{output}".rpartition("\nerror: ")
    if not found:
        message = f"cairn ended with code {exit_code}\n{output}"
    return CairnError(message.strip(), exit_code)


def run_program(*words: StrPath) -> str:
    """Runs a command that ends soon, and returns its standard output."""
    program, environment = find_program()
    result = subprocess.run(
        [program, *words], env=environment, capture_output=True, encoding="utf-8", errors="replace"
    )
    if result.returncode != 0:
        raise failure(result.stderr, result.returncode)
    print(result.stderr, end="", file=sys.stderr)
    return result.stdout
