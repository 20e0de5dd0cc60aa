"""The wheel and the archive, as they work for someone who has no checkout."""

import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from datasets_on_disk import encoded, picture, require_parquet
from harness import CAIRN, ROOT, assert_same_run, cmake_setting, skip_for_want_of
from python_jobs import save_scorer, write_job

BUILD = CAIRN.parents[1]
# Runs a command with an empty folder in place of the checkout.
WITHOUT_CHECKOUT = ["--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(project, source, **options):
    words = ["-m", "hatchling", "build", "-t", "wheel", "-d", project.path]
    run(sys.executable, *words, cwd=source, **options)


def hiding_the_checkout(project, program):
    if os.geteuid() != 0:
        skip_for_want_of("root")
    return lambda *words: project.cairn(*WITHOUT_CHECKOUT, program, *words, program="unshare")


def shard_words(project):
    """Settings that make the program load its module for Parquet."""
    require_parquet()
    images = [{"bytes": encoded(picture(index)), "path": f"{index}.png"} for index in range(50)]
    (project.path / "shards").mkdir()
    pq.write_table(
        pa.table({"image": images, "label": [0, 1] * 25}), project.path / "shards/a.parquet"
    )
    return ["data.train=shards", "data.val=null"]


@pytest.mark.parametrize("kind", ["component", "archive"])
@pytest.mark.long(but=["component"])
def test_the_archive_runs_without_the_checkout(project, kind):
    prefix = project.path / "unpacked/cairn"
    if kind == "archive":
        cpack = cmake_setting("CMAKE_CPACK_COMMAND")
        run(cpack, "--config", BUILD / "CPackConfig.cmake", "-B", project.path / "packed")
        shutil.unpack_archive(
            next(project.path.glob("packed/*.tar.gz")), prefix.parent, filter="data"
        )
        (prefix,) = prefix.parent.iterdir()
    for component in ["program", "all_libraries"] * (kind == "component"):
        run(
            cmake_setting("CMAKE_COMMAND"),
            "--install",
            BUILD,
            "--prefix",
            prefix,
            "--component",
            component,
        )
    alone = hiding_the_checkout(project, prefix / "bin/cairn")
    words = shard_words(project)
    alone(*project.train_words("alone", *words, ranks=2))
    assert_same_run(project.folder("alone"), project.train("usual", *words, ranks=2))
    if kind == "archive":
        assert "identical: ema.safetensors" in alone("quickstart").stdout
    shutil.rmtree(prefix)


def test_a_wheel_runs_on_the_libraries_of_torch_and_names_one_that_does_not_suit(project):
    build_wheel(project, ROOT, env=os.environ | {"CAIRN_BUILD": str(BUILD)})
    venv = project.path / "venv"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", venv)
    python = venv / "bin/python"
    run(python, "-m", "pip", "install", "--no-index", next(project.path.glob("cairn_train-*.whl")))
    project.program = venv / "bin/cairn"
    # Python passes over this torch, so the program must too.
    beside = next(venv.glob("lib/*/site-packages")) / "torch/lib"
    beside.mkdir(parents=True)
    (beside / "libc10.so").write_text("of another release")

    words = project.train_words("run", *shard_words(project), ranks=2)
    trace = project.cairn(*words, env={"LD_DEBUG": "libs"}).stderr
    loaded = [
        line.split("calling init: ")[1] for line in trace.split("\n") if "calling init" in line
    ]
    assert os.path.realpath(f"{torch.__path__[0]}/lib/libtorch_cpu.so") in loaded
    assert any(path.endswith("libcairn_parquet.so") for path in loaded)
    assert [path for path in loaded if path.startswith((str(BUILD), f"{ROOT}/.deps/cpu"))] == []
    script = "import cairn; print(len(cairn.read_metrics('run', 'step')))"
    assert project.cairn("-c", script, program=python).stdout == "6\n"

    other = project.path / "other/torch"
    other.mkdir(parents=True)
    (other / "__init__.py").touch()
    (other / "version.py").write_text("__version__ = '2.4.1+cpu'\ncuda = None\n")
    error = project.cairn("--version", env={"PYTHONPATH": str(other.parent)}, code=2).stderr
    release = torch.__version__.rsplit(".", 1)[0]
    assert f'torch is 2.4.1+cpu; run `pip install "torch=={release}.*" torchvision`' in error

    # A program for one release of CUDA does not start on another's libraries.
    (other / "version.py").write_text(f"__version__ = '{release}.0'\ncuda = '12.6'\n")
    (other / "lib").symlink_to(f"{torch.__path__[0]}/lib")
    (other / "nvidia-smi").touch(mode=0o755)
    without_gpu = {"PYTHONPATH": str(other.parent), "PATH": "/nowhere"}
    assert project.cairn("--version", env=without_gpu).stderr == ""
    result = project.cairn("--version", env=without_gpu | {"PATH": str(other)})
    assert "has no program for CUDA 12.6" in result.stderr

    # As a tool of uv's, it runs a dataset in the project's Python, and on that one's libraries.
    (venv / "uv-receipt.toml").touch()
    facts = "sys.prefix, os.environ['LD_LIBRARY_PATH']"
    write_job(project, f"import os, sys; assert ({facts}) == {sys.prefix, '/mine'}")
    save_scorer(project)
    activated = {"VIRTUAL_ENV": sys.prefix, "LD_LIBRARY_PATH": "/mine"}
    project.cairn("data", "check", "-c", "run.yaml", env=activated)
    shutil.rmtree(venv)


@pytest.mark.long
def test_pip_builds_it_for_the_newest_torch_which_other_packages_then_leave_alone(project):
    """It downloads PyTorch's default wheel."""
    venv = project.path / "venv"
    run(sys.executable, "-m", "venv", venv)
    for_cuda = os.environ | {"CAIRN_CUDA_VERSION": "13"}
    run(venv / "bin/pip", "install", f"git+{ROOT.as_uri()}", env=for_cuda)
    (program,) = venv.glob("lib/*/site-packages/cairn/native/bin/cairn-*-cuda*")
    assert "libtorch_cuda.so" in run("ldd", program)
    run(venv / "bin/pip", "install", "timm", "transformers", "peft", "segmentation-models-pytorch")
    run(venv / "bin/pip", "check")
    newest = (ROOT / "torch-releases.txt").read_text().split()[-1]
    assert list(venv.glob(f"lib/*/site-packages/torch-{newest}.*"))
    quickstart = project.cairn("quickstart", program=venv / "bin/cairn")
    assert "identical: ema.safetensors" in quickstart.stdout

    # Each release trains and resumes the files of the other.
    saving = "import cairn, sys, timm, torch\n"
    saving += "model = timm.create_model('test_vit', img_size=32, num_classes=10)\n"
    saving += "cairn.save_model(model, sys.argv[1], torch.randn(2, 3, 32, 32))"
    run(venv / "bin/python", "-c", saving, project.path / "new.pt2")
    run(sys.executable, "-c", saving, project.path / "old.pt2", cwd=ROOT / "python")
    for project.program, name in [(venv / "bin/cairn", "old"), (CAIRN, "new")]:
        words = [
            f"model={{name: {name}.pt2, width: auto, dropout: 0}}",
            "data.image_size=32",
            "--resume",
        ]
        project.train(name, *words, "--stop-at-step", 5, ranks=2)
        assert_same_run(
            project.train(name, *words, ranks=3), project.train(f"{name}-unbroken", *words)
        )
    shutil.rmtree(venv)


def test_the_python_api_alone_runs_the_program_on_the_path(project):
    build_wheel(project, ROOT / "python")
    (wheel,) = project.path.glob("cairn_python-*-py3-none-any.whl")
    script = "import cairn; print(cairn.train('run.yaml', progress=False).finished)"
    options = {"program": sys.executable, "env": {"PYTHONPATH": str(wheel), "PATH": "/nowhere"}}
    assert "no `cairn` is on the PATH" in project.cairn("-c", script, code=1, **options).stderr
    options["env"]["PATH"] = str(CAIRN.parent)
    assert project.cairn("-c", script, **options).stdout == "True\n"


def test_a_build_refuses_a_release_of_torch_that_has_not_been_tried(project):
    config = project.path / "torch/share/cmake/Torch"
    config.mkdir(parents=True)
    (config / "TorchConfig.cmake").touch()
    (config / "TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "2.13.0")\n')
    words = [f"-DTorch_DIR={config}", "-P", ROOT / "cmake/libtorch.cmake"]
    error = project.cairn(*words, program=cmake_setting("CMAKE_COMMAND"), code=1).stderr
    assert "2.13.0, and Cairn has been tried only with 2.10, 2.11" in " ".join(error.split())
