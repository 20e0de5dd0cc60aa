"""The examples and the public headers, built outside the tree as a user builds them."""

import json
import re
import shutil
import signal
import subprocess

import pytest

from harness import (
    CAIRN,
    CONFIG,
    FASHION,
    ROOT,
    assert_same_run,
    cmake_setting,
    fashion,
    write_folder,
)

BUILD = CAIRN.parents[1]


def call(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def from_prefix(folder):
    call(cmake_setting("CMAKE_COMMAND"), "--install", BUILD, "--prefix", folder / "prefix")
    call(folder / "prefix/bin/cairn", "--version")
    return [f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"]


def from_archive(folder):
    call(
        cmake_setting("CMAKE_CPACK_COMMAND"),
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
    for name in ("CMakeLists.txt", "torch-releases.txt"):
        shutil.copy(ROOT / name, repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *words, cwd=repository)
    libraries = [
        f"-D{name}={cmake_setting(name)}"
        for name in ("CMAKE_PREFIX_PATH", "CAIRN_CUDA", "CUDAToolkit_ROOT")
    ]
    return [f"-DCAIRN_GIT_URL={repository.as_uri()}", *libraries]


def build(project, source, target, obtain=from_prefix):
    toolchain = [
        f"-D{name}={cmake_setting(name)}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM")
    ]
    cmake, folder = cmake_setting("CMAKE_COMMAND"), project.path / "build"
    generator = ["-G", cmake_setting("CMAKE_GENERATOR")]
    call(cmake, "-S", source, "-B", folder, *generator, *toolchain, *obtain(project.path))
    call(cmake, "--build", folder, "--parallel", "2", "--target", target)
    return folder / target


def build_example(project, name, target, obtain=from_prefix):
    """Returns the options that run the example's program."""
    source = shutil.copytree(ROOT / "examples" / name, project.path / "example")
    return {"program": build(project, source, target, obtain)}


@pytest.mark.long
def test_each_public_header_compiles_alone(project):
    source = project.path / "headers"
    source.mkdir()
    public = re.findall(r'#include "(.+)"', (ROOT / "lib/cairn/cairn.h").read_text())
    assert len(public) > 20
    for number, header in enumerate([*public, "cairn/cairn.h"]):
        (source / f"header_{number}.cpp").write_text(f'#include "{header}"\n')
    (source / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.22)
project(headers LANGUAGES CXX)
find_package(cairn REQUIRED)
file(GLOB sources *.cpp)
add_library(headers OBJECT ${sources})
target_link_libraries(headers PRIVATE cairn::cairn)
target_compile_options(headers PRIVATE -fsyntax-only -Wall -Wextra -Werror)
""")
    build(project, source, "headers")
    assert not (project.path / "prefix/include/cairn/train/trainer.h").exists()


@pytest.mark.long(but=["from_prefix"])
@pytest.mark.parametrize("obtain", [from_git, from_prefix, from_archive])
def test_a_model_of_ones_own_gets_every_subcommand_ranks_and_an_exact_resume(project, obtain):
    options = build_example(project, "own_model", "stripes", obtain)
    shutil.copy(project.path / "example/stripes.yaml", project.path / "run.yaml")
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
    shutil.rmtree(project.path / "build")


@pytest.mark.long
def test_a_task_and_a_key_of_ones_own_train_resume_and_predict(project):
    options = build_example(project, "own_task", "dots")
    shutil.copy(project.path / "example/dots.yaml", project.path / "run.yaml")
    unbroken = project.train("unbroken", ranks=2, **options)
    project.train("run", "--stop-at-step", 45, ranks=2, **options)
    error = project.train("run", "--resume", "loss.delta=0.5", code=2, **options).stderr
    assert "loss.delta: 0.2 -> 0.5" in error
    assert_same_run(project.train("run", "--resume", ranks=2, **options), unbroken)

    # Always answering with the middle would be 6.1 pixels off.
    scores = unbroken.column("pixels_off", "eval")
    assert unbroken.manifest()["progress"]["best"]["value"] == min(scores) < 3
    evaluation = json.loads(project.cairn("eval", "run", "--json", **options).stdout)
    assert evaluation["pixels_off"] == scores[-1]
    other = project.train("other", "loss.delta=0.01", "--stop-at-step", 1, ranks=2, **options)
    assert other.column("loss")[0] < unbroken.column("loss")[0] / 2

    for words in [
        "plan -c run.yaml",
        "data check -c run.yaml",
        "data preview -c run.yaml",
        "export run -o out",
    ]:
        project.cairn(*words.split(), **options)
    exported, saved = (
        project.cairn("predict", model, "preview.png", **options).stdout for model in ("out", "run")
    )
    assert re.fullmatch(r'preview.png: {"x":\S+,"y":\S+}\n', exported)
    assert exported == saved
    for setting, message in {
        "loss.delta=2": "must be a number from 0.001 to 1",
        "augment.mixup=1": "does not apply to task: find_the_dot",
        "task=classification": "loss.delta does not apply to task: classification",
        "model.name=conv_autoencoder": "which is for task: autoencoder",
    }.items():
        assert message in project.train("bad", setting, code=2, **options).stderr


@pytest.mark.long
def test_a_sampler_a_sink_and_a_callback_of_ones_own_resume_exactly(project):
    options = build_example(project, "own_hooks", "hooks")
    # Nine tenths of the images are of class 0, which the sampler draws half of the time.
    write_folder(project.path / "images", fashion("train", 1)[0] * 100, [0] * 90 + [1] * 10)
    (project.path / "run.yaml").write_text(
        CONFIG + "data.sampler: with_replacement\ntrain.target_top1: 0\ncheckpoint.every_steps: 2\n"
    )
    unbroken = project.train("unbroken", ranks=2, **options)
    assert "finished at step 8, early, by train.target_top1" in unbroken.stdout

    run = project.train("run", "--stop-at-step", 7, ranks=2, **options)
    assert run.manifest()["callbacks"] == {"stop_on_target": 1}
    shutil.rmtree(run.checkpoint(7))  # As if it had been killed before that save.
    assert_same_run(project.train("run", "--resume", ranks=2, **options), unbroken)
    assert "finished at step 8" in project.train("run", "--resume", ranks=2, **options).stdout
    rows = [line.split(",") for line in (run.path / "loss.csv").read_text().splitlines()]
    assert [(int(step), float(loss)) for step, loss in rows] == list(
        enumerate(unbroken.column("loss"), start=1)
    )

    # All images are the same, so a model can only learn how often each class comes.
    skewed = ["data.train=images", "data.val=null", "train.label_smoothing=0", "train.epochs=8"]
    balanced, shuffled = (
        sum(project.train(name, *skewed, f"data.sampler={name}", **options).column("loss")[-8:]) / 8
        for name in ("with_replacement", "shuffle")
    )
    assert shuffled < 0.5 < 0.65 < balanced

    # A validation that a stop left to the resume reaches the callback's saved state too.
    slow = ["data.val=" + str(FASHION / "train-images-idx3-ubyte.gz"), "train.val_batch=1"]
    slow.append("data.val_copies=keep")
    process = project.start_training("late", *slow, until_step=4, **options)
    process.send_signal(signal.SIGTERM)
    project.finish(process, code=75)
    assert project.folder("late").manifest()["callbacks"] == {"stop_on_target": 0}
    late = project.train("late", slow[0], "--resume", "--stop-at-step", 4, **options)
    assert late.manifest()["callbacks"] == {"stop_on_target": 1}

    plain = ["train", "--resume", "run", "--set", "data.sampler=shuffle"]
    error = project.cairn(*plain, code=2).stderr
    assert "train.target_top1: the run has this key, but this program does not" in error
