"""examples/own_model, built outside the tree in each way that a user can get Cairn."""

import json
import re
import shutil
import subprocess

import pytest

from harness import CAIRN, ROOT, assert_same_run

BUILD = CAIRN.parents[1]


def cached(name):
    found = re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def call(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def from_prefix(folder):
    call(cached("CMAKE_COMMAND"), "--install", BUILD, "--prefix", folder / "prefix")
    call(folder / "prefix/bin/cairn", "--version")
    return [f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"]


def from_archive(folder):
    call(
        cached("CMAKE_CPACK_COMMAND"),
        "--config",
        BUILD / "CPackConfig.cmake",
        "-B",
        folder / "packed",
    )
    shutil.unpack_archive(next(folder.glob("packed/*.tar.gz")), folder / "unpacked", filter="data")
    (prefix,) = (folder / "unpacked").iterdir()
    call(prefix / "bin/cairn", "--version")
    return [f"-DCMAKE_PREFIX_PATH={prefix}"]


def from_git(folder):
    repository = folder / "repository"
    for name in ("apps", "cmake", "lib"):
        shutil.copytree(ROOT / name, repository / name)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *words, cwd=repository)
    libraries = [
        f"-D{name}={cached(name)}"
        for name in ("CMAKE_PREFIX_PATH", "CAIRN_CUDA", "CUDAToolkit_ROOT")
    ]
    return [f"-DCAIRN_GIT_URL={repository.as_uri()}", *libraries]


@pytest.mark.parametrize("obtain", [from_git, from_prefix, from_archive])
def test_the_example_gets_every_subcommand_ranks_and_an_exact_resume(project, obtain):
    source = shutil.copytree(ROOT / "examples/own_model", project.path / "example")
    toolchain = [
        f"-D{name}={cached(name)}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM")
    ]
    cmake, build = cached("CMAKE_COMMAND"), project.path / "build"
    call(
        cmake,
        "-S",
        source,
        "-B",
        build,
        "-G",
        cached("CMAKE_GENERATOR"),
        *toolchain,
        *obtain(project.path),
    )
    call(cmake, "--build", build, "--parallel", "2", "--target", "stripes")

    options = {"program": build / "stripes"}
    shutil.copy(source / "stripes.yaml", project.path / "run.yaml")
    unbroken = project.train("unbroken", ranks=2, **options)
    project.train("run", "--stop-at-step", 20, ranks=2, **options)
    assert_same_run(project.train("run", "--resume", ranks=2, **options), unbroken)
    assert json.loads(project.cairn("eval", "run", "--json", **options).stdout)["top1"] > 95
    for words in [
        "plan -c run.yaml",
        "data check -c run.yaml",
        "data preview -c run.yaml",
        "export run -o out",
    ]:
        project.cairn(*words.split(), **options)
    assert "across" in project.cairn("predict", "out", "preview.png", **options).stdout
    shutil.rmtree(build)
