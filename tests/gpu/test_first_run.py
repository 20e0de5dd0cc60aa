"""What a first run on a GPU must get right. scripts/gpu-check.sh runs it on GPUs or stand-ins."""

import json
import shutil

import pytest
from tasks import predict, set_multilabel, set_task

from harness import ENDLESS, GPUS, ON_CUDA, assert_same_run, fashion, write_folder

pytestmark = pytest.mark.skipif(GPUS == 0, reason="needs a GPU or a stand-in")
SIZE = 224 if ON_CUDA else 32


@pytest.mark.parametrize("task", [None, "autoencoder", "detection", "yolo"])
def test_the_device_gives_the_cpus_loss_and_gradient(project, task):
    if task:
        set_task(project, task)
    # Dropout draws differently on each kind of device.
    words = ["model.dropout=0", "train.tf32=none", "train.micro_batch=12", "--stop-at-step", 1]
    # On a CPU, BatchNorm adds a thread's rows in one running sum, which drifts if it is long.
    words.append("threads=16")
    device, cpu = project.train("device", *words), project.train("cpu", *words, "device=cpu")
    assert device.column("loss") == pytest.approx(cpu.column("loss"), rel=1e-4)
    assert device.column("grad_norm") == pytest.approx(cpu.column("grad_norm"), rel=1e-2)


def script_a_model(path, classes=10):
    import torch

    layers = [
        torch.nn.Conv2d(3, 8, 3),
        torch.nn.BatchNorm2d(8),
        torch.nn.ReLU(),
        torch.nn.Dropout(),
    ]
    head = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(8, classes)]
    torch.jit.script(torch.nn.Sequential(*layers, *head)).save(path)


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("vit_base_patch16_224", "fp32"),
        ("resnet50", "bf16"),
        ("vit_small_patch16_224", "fp32"),
        ("resnet34", "fp16"),
        ("resnet18", "fp32"),
        ("mobilenetv3_large_100", "bf16"),
        ("vit_tiny_patch16_224", "bf16"),
        ("script.pt", "fp16"),
        ("smallnet", "fp16"),
    ],
)
def test_every_classifier_trains_is_scored_and_predicts(project, model, precision):
    images, labels = fashion("train", 8)
    write_folder(project.path / "images", images, labels)
    if model == "script.pt":
        script_a_model(project.path / model, classes=len(set(labels)))
    words = [f"model.name={model}", "model.width=auto", "model.dropout=0", "ema.decay=null"]
    words += ["data.train=images", "data.val=images", f"data.image_size={SIZE}", "train.epochs=1"]
    words += ["train.global_batch=8", "train.micro_batch=4", f"train.precision={precision}"]
    run = project.train("run", *words, "scaler.initial_scale=16", "augment.cutmix=1")
    assert run.column("skipped") == [False]
    named = ["--set=model.script=script.pt"] * (model == "script.pt")
    scores = json.loads(project.cairn("eval", "run", "--json", *named).stdout)
    assert scores | {"epoch": 1} == run.events("eval")[-1]
    image = next((project.path / "images").rglob("*.png"))
    on_device, on_cpu = (
        {
            one["index"]: one["logit"]
            for one in predict(project, "run", image, "--top=10", word, *named)[0]["top"]
        }
        for word in ("--set=train.tf32=none", "--set=device=cpu")
    )
    assert on_device == pytest.approx(on_cpu, rel=1e-3, abs=1e-3)


def test_torchscript_and_the_memory_savers_resume_exactly(project):
    script_a_model(project.path / "script.pt")
    recipes = {
        "script": ["model.name=script.pt", "model.width=auto", "model.dropout=0"],
        "lean": ["memory.activation_checkpointing=true", "augment.mixup=0.4", "ema.on_host=true"],
    }
    for name, recipe in recipes.items():
        words = [
            *recipe,
            "train.precision=fp16",
            "scaler.initial_scale=64",
            "train.freeze_epochs=1",
        ]
        project.train(name, *words, "--stop-at-step", 6)
        assert_same_run(
            project.train(name, *words, "--resume"), project.train(f"{name}-unbroken", *words)
        )


@pytest.mark.parametrize("kind", ["exported", "lamb", "muon", "multilabel"])
def test_the_remaining_kinds_of_run_resume_exactly(project, kind):
    if kind == "exported":
        from modules import use_resampler

        words = use_resampler(set_task(project, "autoencoder"))
    elif kind == "multilabel":
        words = set_multilabel(project)
    else:
        words = [f"optimizer.name={kind}", "optimizer.lr=0.005"]
    words += ["train.precision=bf16", "train.epochs=2", "--resume"]
    unbroken = project.train("unbroken", *words)
    assert not any(unbroken.column("skipped"))
    project.train("run", *words, "--stop-at-step", 3)
    assert_same_run(project.train("run", *words), unbroken)


def test_what_the_survivors_of_three_ranks_save_is_whole(project):
    """With three GPUs, this aborts NCCL's kernels while they wait."""
    words = [*ENDLESS, "checkpoint.every_steps=0", "dist.bucket_mb=0.001", "--resume"]
    ranks = max(min(GPUS, 4), 3)
    launcher = project.start_training("run", *words, ranks=ranks, until_step=10)
    project.kill_rank(launcher, 2)
    project.finish(launcher, code=1)
    (saved,) = project.folder("run").steps()
    assert saved >= 10
    words += ["--stop-at-step", saved + 2]
    assert_same_run(*(project.train(name, *words, ranks=ranks) for name in ("run", "unbroken")))


LARGE = ["data.image_size=96", "model.width=16", "train.global_batch=48", "train.epochs=2"]


@pytest.mark.parametrize("graphs", [False, True])
def test_running_out_of_memory_repeats_the_step_as_if_the_smaller_size_had_been_set(
    project, graphs
):
    words = [*LARGE, f"train.cuda_graphs={graphs}", "train.micro_batch=auto", "--resume"]
    words += ["memory.activation_checkpointing=false", "--allow-changes"]
    first = project.train("run", *words, "--stop-at-step", 1, ranks=2)
    shutil.copytree(first.path, project.path / "set", symlinks=True)
    training = max(first.column("activations_bytes", "memory"))
    limit = first.peak("allocated_bytes", rank=1) - training // 5
    run = project.train("run", *words, f"memory.limit_by_rank=[8GiB,{limit}]", ranks=2)
    change = run.events("micro_batch")[-1]
    assert (change["step"], change["rank"]) == (2, 1)
    assert ("in recording a graph" in run.stderr) == graphs
    chosen = project.train("set", *words, f"train.micro_batch={change['to']}", ranks=2)
    if run.events("kernel_fallback"):
        print("measured: cuDNN fell back after the shortage, and Cairn said so")
    else:
        assert_same_run(run, chosen)


def test_auto_under_a_tight_limit_has_the_bits_of_a_run_with_room(project):
    words = [*LARGE, "train.micro_batch=auto"]
    free = project.train("free", *words)
    limit = free.peak("reserved_bytes") * 2 // 3
    tight = project.train("tight", *words, f"memory.limit={limit}")
    size = tight.manifest()["layout"]["micro_batch"]
    print(f"measured: {limit >> 20} MiB gave {size}, and reserved {tight.peak() >> 20} MiB")
    assert size < 48
    # The size was rehearsed, so the run neither shrank nor took other kernels.
    assert tight.events("micro_batch") == tight.events("kernel_fallback") == []
    assert_same_run(tight, project.train("roomy", *words, f"train.micro_batch={size}"))


@pytest.mark.skipif(not ON_CUDA, reason="it is a setting of CUDA's allocator")
def test_expandable_segments_change_no_bit(project):
    words = ["model.name=resnet50", "model.width=auto", "data.image_size=224", "train.epochs=1"]
    words += ["train.micro_batch=24", "train.precision=fp16", "scaler.initial_scale=16"]
    plain = project.train("plain", *words)
    other = project.train(
        "other", *words, env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    )
    sizes = [run.peak("reserved_bytes") >> 20 for run in (plain, other)]
    print(f"measured: {sizes[0]} MiB reserved, and {sizes[1]} MiB with expandable segments")
    assert_same_run(other, plain)
