"""Finds the native program that suits this environment's PyTorch, and runs it."""

import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

from cairn.errors import CairnError

NATIVE = Path(__file__).with_name("native")
StrPath = str | os.PathLike[str]


def is_in_worker() -> bool:
    """Whether Cairn has started this Python, to import a script for its datasets or metrics."""
    return "CAIRN_WORKER" in os.environ


def find_program() -> tuple[str, dict[str, str]]:
    """Returns the program's path and the environment that it needs."""
    environment = {"CAIRN_PYTHON": sys.executable, **os.environ}
    if own := os.environ.get("CAIRN_PROGRAM"):
        return own, environment
    if not NATIVE.is_dir():
        raise CairnError("this copy of the package has no program; name one in CAIRN_PROGRAM")

    built = json.loads((NATIVE / "build.json").read_text())
    remedy = f'run `pip install "torch=={built["torch"]}.*"`'
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CairnError(f"Cairn runs on PyTorch's libraries, and there is no torch; {remedy}")
    torch = Path(spec.origin).parent
    version = runpy.run_path(str(torch / "version.py"))
    if version["__version__"].split(".")[:2] != built["torch"].split("."):
        raise CairnError(
            f"this cairn-train was built for torch {built['torch']}, and torch is "
            f"{version['__version__']}; {remedy}, or install cairn-train again from its source"
        )

    # The program links libraries whose names have CUDA's minor version too.
    cuda = version.get("cuda")
    if cuda and cuda != built["cuda"]:
        have = f"is for CUDA {built['cuda']}" if built["cuda"] else "was built without CUDA"
        print(
            f"warning: torch is for CUDA {cuda} and this cairn-train {have}, so it can train only "
            "on the CPU; install cairn-train again from its source",
            file=sys.stderr,
        )
    # In conda's package, the libraries are links to where those that they need are.
    folders = [(torch / "lib/libtorch_cpu.so").resolve().parent]
    folders += sorted(torch.parent.glob("nvidia/*/lib"))
    paths = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    name = "cairn-cuda" if cuda and cuda == built["cuda"] else "cairn"
    return str(NATIVE / "bin" / name), environment | {"LD_LIBRARY_PATH": ":".join(paths)}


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
