"""Builds the wheel's native programs, and names the releases of torch that they run on.

By default there is one program, for this machine and the environment's torch. CAIRN_BUILD names a
finished build to take in its place. CAIRN_TORCH_RELEASES lists releases, for each of which the
wheel is to have a program for CPUs and one for CUDA.
"""

import contextlib
import importlib.util
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parents[1]
TRIED = (ROOT / "torch-releases.txt").read_text().split()
FOR_RELEASE = os.environ.get("CAIRN_TORCH_RELEASES", "").split()


def ask_scripts(function: str) -> str:
    command = ["bash", "-c", f"source scripts/common.sh && {function}"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def find_torch() -> Path | None:
    """pip hides the environment that it installs into, but that is the torch which counts."""
    installed = Path(sysconfig.get_path("purelib"), "torch")
    if (installed / "version.py").exists():
        return installed
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def about(torch: Path) -> dict[str, Any]:
    return runpy.run_path(str(torch / "version.py"))


def chosen_releases() -> list[str]:
    if FOR_RELEASE:
        return FOR_RELEASE
    torch = find_torch()
    if torch is None:
        return [ask_scripts("default_torch_release")]
    release = ".".join(about(torch)["__version__"].split(".")[:2])
    if release not in TRIED:
        sys.exit(
            f"error: this environment has torch {release}, and Cairn's program has been tried only "
            f"with {', '.join(TRIED)}. Give it an environment of its own with `uv tool install .` "
            "or `pipx install .`, and here run `pip install ./python` for the Python API."
        )
    return [release]


def requirement_for(releases: list[str]) -> str:
    minors = sorted(int(release.split(".")[1]) for release in releases)
    gaps = [f",!=2.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
    return f"torch>=2.{minors[0]},<2.{minors[-1] + 1}{''.join(gaps)}"


def fetch_torch(release: str, with_cuda: bool) -> Path:
    """Returns a torch to compile against. Only a build for CUDA needs its dependencies."""
    folder = ROOT / f".deps/torch-{release}"
    if not (folder / ("nvidia" if with_cuda else "torch")).exists():
        words = ["install", "--quiet", "--no-compile", "--upgrade", "--target", str(folder)]
        words += [f"torch=={release}.*", *([] if with_cuda else ["--no-deps"])]
        subprocess.run([sys.executable, "-m", "pip", *words], check=True)
    return folder / "torch"


def announce(with_cuda: bool) -> None:
    """Installers hide a build's output, so this goes to the terminal too."""
    lines = [
        f"Compiling Cairn for {'CUDA and the CPU' if with_cuda else 'the CPU'}. That takes 10 to "
        f"20 CPU minutes, shared among",
        f"{len(os.sched_getaffinity(0))} cores, and about {9 if with_cuda else 4} GB of disk. "
        "With -v, the installer shows the progress.",
        *ask_scripts("say_what_is_left_out").splitlines(),
    ]
    print(*lines, sep="\n", file=sys.stderr)
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        print("", *lines, sep="\n", file=terminal)


def build(flavor: str, release: str, torch: Path, *options: str) -> Path:
    folder = ROOT / f"build/package-{release}-{flavor}"
    command = [ROOT / "scripts/build.sh", flavor, "--torch", torch, "--into", folder, *options]
    subprocess.run([str(word) for word in command], check=True)
    return folder


def builds_for(release: str) -> dict[str | None, Path]:
    """Returns the builds by their release of CUDA. That for the CPU serves any torch."""
    if finished := os.environ.get("CAIRN_BUILD"):
        return {None: Path(finished).resolve()}
    own = None if FOR_RELEASE else find_torch()
    is_wanted = FOR_RELEASE or "CAIRN_CUDA_VERSION" in os.environ
    with_cuda = bool(is_wanted or ask_scripts("default_flavor") == "cuda")
    with_cuda = with_cuda and (own is None or bool(about(own).get("cuda")))
    announce(with_cuda)
    torch = own or fetch_torch(release, with_cuda)
    builds: dict[str | None, Path] = {None: build("cpu", release, torch)}
    if with_cuda:
        reuse = [f"-DCMAKE_PROJECT_INCLUDE={ROOT}/cmake/reuse_objects.cmake"]
        reuse += [f"-DCAIRN_CPU_BUILD={builds[None]}"]
        builds[about(torch)["cuda"]] = build("cuda", release, torch, *reuse)
    return builds


def setting_of(folder: Path, name: str) -> str:
    cache = (folder / "CMakeCache.txt").read_text()
    return str(re.findall(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[0])


def install(folder: Path, prefix: Path, name: str) -> None:
    for component in ("program", "package_libraries"):
        words = ["--install", str(folder), "--prefix", str(prefix), "--component", component]
        cmake = setting_of(folder, "CMAKE_COMMAND")
        subprocess.run([cmake, *words], check=True, stdout=subprocess.DEVNULL)
    (prefix / "bin/cairn").rename(prefix / "bin" / name)


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        # Without a torchvision at hand, installing timm would bring the newest, and its torch too.
        torch = [requirement_for(chosen_releases()), "torchvision"]
        metadata["dependencies"] = [*self.config["others"], *torch]


class NativePrograms(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        prefix = ROOT / "build/package"
        shutil.rmtree(prefix, ignore_errors=True)
        programs = []
        platform = "manylinux_2_28"  # conda's compiler has the C library of that.
        for release in chosen_releases():
            for cuda, folder in builds_for(release).items():
                name = f"cairn-{release}" + (f"-cuda{cuda}" if cuda else "")
                install(folder, prefix, name)
                programs.append({"name": name, "torch": release, "cuda": cuda})
                if "conda-linux" not in setting_of(folder, "CMAKE_CXX_COMPILER"):
                    platform = "linux"
        (prefix / "programs.json").write_text(json.dumps(programs))
        build_data["force_include"][str(prefix)] = "cairn/native"
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}_x86_64"}
