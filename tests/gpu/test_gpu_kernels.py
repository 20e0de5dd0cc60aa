"""Cairn's own GPU kernels within real runs. scripts/gpu-check.sh runs it on GPUs or stand-ins."""

import pytest
from tasks import set_task

from harness import GPUS, ON_CUDA, assert_same_run

pytestmark = pytest.mark.skipif(GPUS == 0, reason="needs a GPU or a stand-in")
# Eight channels are the fewest that the kernels take in 16 bits.
KERNELS = ["train.gpu_kernels=true", "model.width=8", "scaler.initial_scale=256"]
MIXING = ["augment.mixup=0.8", "augment.cutmix=1", "augment.mixup_prob=0.8"]


@pytest.mark.parametrize(
    "model", ["resnet18", "mobilenetv3_large_100", "detection", "yolo", "autoencoder"]
)
def test_they_give_atens_loss_and_gradient(project, model):
    words = ["train.tf32=none", "train.micro_batch=24", "data.val=null", "--stop-at-step", 1]
    # On a CPU, BatchNorm adds a thread's rows in one running sum, which drifts if it is long.
    words.append("threads=16")
    if model in ("detection", "yolo", "autoencoder"):
        set_task(project, model)
    else:
        words += [f"model.name={model}", "model.width=auto", "data.image_size=32", *MIXING]
    own, aten = (project.train(f"{on}", *words, f"train.gpu_kernels={on}") for on in (True, False))
    assert own.column("loss") == pytest.approx(aten.column("loss"), rel=1e-4)
    assert own.column("grad_norm") == pytest.approx(aten.column("grad_norm"), rel=1e-2)
    assert own.manifest()["files"] != aten.manifest()["files"]


@pytest.mark.parametrize(
    "words",
    [
        ["optimizer.name=adamw", "optimizer.lr=0.003", "train.freeze_epochs=1"],
        ["optimizer.momentum=0", "ema.on_host=true"],
    ],
    ids=" ".join,
)
def test_a_whole_run_follows_atens(project, words):
    words = [*words, *KERNELS, *MIXING, "train.tf32=none"]
    own, aten = (project.train(f"{on}", *words, f"train.gpu_kernels={on}") for on in (True, False))
    for kind, name in [("step", "loss"), ("eval", "loss"), ("eval", "ema_loss")]:
        assert own.column(name, kind) == pytest.approx(aten.column(name, kind), rel=2e-3)
    for part in ("optimizer", "ema"):
        assert own.manifest()[part] == aten.manifest()[part]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_with_graphs_and_mixing_a_run_resumes_exactly(project, precision):
    words = [*KERNELS, *MIXING, f"train.precision={precision}", "train.freeze_epochs=1", "--resume"]
    eager = project.train("eager", *words, ranks=2)
    assert not any(eager.column("skipped"))
    words.append("train.cuda_graphs=true")
    project.train("run", *words, "--stop-at-step", 6, ranks=2)
    # The choice of kernels is the checkpoint's.
    run = project.train("run", *words, "train.gpu_kernels=auto", ranks=2)
    assert "not bit for bit" not in run.stderr
    # A real GPU's dropout draws differently within a graph.
    assert_same_run(run, project.train("unbroken", *words, ranks=2) if ON_CUDA else eager)


def test_yolo_resumes_exactly_with_graphs(project):
    words = ["train={gpu_kernels: true, precision: fp16, epochs: 2, micro_batch: 6}", "--resume"]
    eager = set_task(project, "yolo").train("eager", *words)
    assert not all(eager.column("skipped"))
    words.append("train.cuda_graphs=true")
    project.train("run", *words, "--stop-at-step", 5)
    assert_same_run(
        project.train("run", *words), project.train("unbroken", *words) if ON_CUDA else eager
    )


def test_neither_the_layout_nor_activation_checkpointing_changes_a_bit(project):
    words = [*KERNELS, *MIXING, "train.precision=fp16", "--resume"]
    project.train("run", *words, "dist.bucket_mb=0.01", "--stop-at-step", 5, ranks=3)
    run = project.train("run", *words, "memory.activation_checkpointing=true")
    assert_same_run(run, project.train("unbroken", *words, ranks=2))


def test_the_plan_counts_the_graphs(project):
    words = [*KERNELS, *MIXING, "train.precision=fp16", "train.cuda_graphs=true", "train.epochs=2"]
    words += ["data.image_size=96", "train.global_batch=48", "train.micro_batch=48"]
    planned = project.plan(*words)["peak_bytes"]
    run = project.train("run", *words)
    print(f"measured: planned {planned >> 20} MiB, and reserved {run.peak() >> 20} MiB")
    assert planned == pytest.approx(run.peak(), rel=0.05)
    assert len(run.events("eval")) == 2
