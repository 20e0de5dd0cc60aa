"""Resuming needs no more memory than starting, and `plan` foresees it.

scripts/gpu-check.sh runs this file on GPUs.
"""

import functools
import shutil
import subprocess

import pytest
from tasks import set_task

from harness import GPUS, ON_CUDA, assert_same_run, bytes_in_flight

MIB = 1 << 20
MODELS = [
    "smallnet",
    "resnet18",
    "resnet34",
    "resnet50",
    "mobilenetv3_large_100",
    "vit_tiny_patch16_224",
]


@pytest.mark.long(but=["None-1-settings0", "None-2-settings1", "autoencoder-3-settings3"])
@pytest.mark.parametrize(
    ("task", "ranks", "settings"),
    [
        (None, 1, ["train.micro_batch=auto", "optimizer.name=adamw"]),
        (None, 2, ["train.micro_batch=auto", "train.precision=fp16", "ema.on_host=true"]),
        (None, 3, ["train.micro_batch=12", "optimizer.name=rmsproptf"]),  # Rank 2 is idle.
        ("autoencoder", 3, ["augment.flip=0.5"]),
        ("detection", 3, ["model.width=auto", "model.drop_path=0.2", "augment.color_jitter=0.3"]),
        ("yolo", 2, ["model.width=auto", "train.precision=bf16"]),
    ],
)
def test_a_run_resumes_within_one_percent_of_its_fresh_peak(project, task, ranks, settings):
    if task:
        set_task(project, task)
    settings = ["model.width=16", *settings, "train.epochs=5", "checkpoint.every_steps=3"]
    fresh = project.train("fresh", *settings, ranks=ranks)
    project.train("resumed", *settings, "--stop-at-step", 6, ranks=ranks)
    before = len(project.folder("resumed").events("memory"))
    limits = [int(fresh.peak("reserved_bytes", rank=rank) * 1.01) for rank in range(ranks)]
    run = project.train(
        "resumed", *settings, "--resume", f"memory.limit_by_rank={limits}", ranks=ranks
    )
    assert_same_run(run, fresh)
    slack = bytes_in_flight(fresh)
    for rank in range(ranks):
        events = [event for event in run.events("memory")[before:] if event["rank"] == rank]
        assert {event["phase"] for event in events} == {
            "build",
            "restore",
            "train",
            "validate",
            "save",
        }
        # What a GPU reserves for the tensors comes in segments, and is held by the limit above.
        allocated = functools.partial(fresh.peak, "allocated_bytes", rank=rank)
        assert max(event["allocated_bytes"] for event in events) <= allocated() + slack
        for phase in ("train", "validate"):
            assert abs(allocated(phase=phase, epoch=4) - allocated(phase=phase, epoch=2)) <= slack
            # After the last epoch, no next batch is waiting on a GPU.
            assert allocated(phase=phase, epoch=5) <= allocated(phase=phase, epoch=2) + slack
    assert "has grown" not in fresh.stderr + run.stderr


@pytest.mark.long(but=["400-0.3"])
@pytest.mark.parametrize(("width", "gigabytes"), [(400, 0.3), (1000, 2)])
@pytest.mark.usefixtures("default_malloc")
def test_restoring_adds_at_most_64_mib_of_host_memory(project, width, gigabytes):
    settings = [
        f"model.width={width}",
        "ema.decay=null",
        "data.val=null",
        "data.image_size=8",
        "train.global_batch=2",
        "--stop-at-step",
        1,
    ]
    try:
        assert project.train("run", *settings).events("checkpoint")[-1]["bytes"] > gigabytes * 1e9
        build, restore = project.train("run", *settings, "--resume").events("memory")[-2:]
    finally:
        shutil.rmtree(project.path / "run/checkpoints")
    assert (build["phase"], restore["phase"]) == ("build", "restore")
    assert restore["host_peak_bytes"] - build["host_peak_bytes"] <= 64 * MIB
    assert restore["host_bytes"] - build["host_bytes"] <= 64 * MIB
    if not GPUS:  # There, building's own peak is higher, and could hide restoring's.
        assert restore["host_peak_bytes"] - build["host_bytes"] <= 64 * MIB


def test_a_full_checkpoint_and_bare_weights_start_with_the_same_peak(project):
    source = project.train("source", "optimizer.name=adamw")
    shutil.copy(source.checkpoint() / "model.safetensors", project.path / "bare.safetensors")
    bare = project.train("bare", "model.weights=bare.safetensors", ranks=2)
    assert bare.column("loss")[0] < source.column("loss")[0]
    # Spoiling the other files shows that they are not read.
    for name in ("optimizer", "ema"):
        (source.checkpoint() / f"{name}.safetensors").write_text("spoiled")
    for name, path in {"step": source.checkpoint(), "folder": source.path}.items():
        full = project.train(name, f"model.weights={path}", ranks=2)
        assert full.column("peak_bytes", "memory") == bare.column("peak_bytes", "memory")
        assert_same_run(full, bare)


@pytest.mark.parametrize("size", [160, 224] if ON_CUDA else [32, 48], ids=["small", "large"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.long(
    but=[
        "smallnet-fp32-small",
        "resnet18-fp32-large",
        "mobilenetv3_large_100-bf16-small",
        "vit_tiny_patch16_224-bf16-large",
    ]
)
def test_the_plan_is_within_five_percent(project, model, precision, size):
    batch = 100 if ON_CUDA else 34  # On the CPU, this is beyond what `plan` rehearses.
    settings = [
        f"model.name={model}",
        "model.width=auto",
        f"train.precision={precision}",
        f"data.image_size={size}",
        f"train.global_batch={batch}",
        f"train.micro_batch={batch}",
        "threads=2",
    ]
    plan = project.plan(*settings)
    run = project.train("run", *settings, "--stop-at-step", 1)
    shutil.rmtree(run.path / "checkpoints")
    print(f"measured: plan / peak = {plan['peak_bytes'] / run.peak():.4f}")
    assert plan["peak_bytes"] == pytest.approx(run.peak(), rel=0.05)
    assert plan["rehearsed"] == (GPUS > 0)


@pytest.mark.long(but=["yolo-data.image_size=96-fp32"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("task", "shape"),
    [
        ("autoencoder", "data.frame_size=[28, 28]"),
        ("autoencoder", "data.frame_size=[131, 97]"),
        ("detection", "data.image_size=48"),
        ("detection", "data.image_size=100"),
        ("yolo", "data.image_size=96"),
    ],
)
def test_the_plan_is_within_five_percent_for_the_other_tasks(project, task, shape, precision):
    batch = ["train.global_batch=34", "train.micro_batch=34"]
    settings = [shape, *batch, f"train.precision={precision}", "threads=2"]
    plan = set_task(project, task).plan(*settings)
    first_epoch = 2 if task == "autoencoder" else 1
    run = project.train("run", *settings, "--stop-at-step", first_epoch)
    print(f"measured: plan / peak = {plan['peak_bytes'] / run.peak():.4f}")
    assert plan["peak_bytes"] == pytest.approx(run.peak(), rel=0.05)
    validating = next(phase for phase in plan["phases"] if phase["phase"] == "validate")
    assert validating["peak_bytes"] == pytest.approx(run.peak(phase="validate"), rel=0.05)


@pytest.mark.skipif(GPUS < 2 or not ON_CUDA, reason="needs two real GPUs")
def test_no_rank_holds_a_context_on_anothers_gpu(project):
    def contexts():
        query = ["nvidia-smi", "--query-compute-apps=gpu_uuid,pid", "--format=csv,noheader"]
        return {
            tuple(line.split(", "))
            for line in subprocess.check_output(query, text=True).splitlines()
        }

    settings = ["train.epochs=100000", "train.micro_batch=1", "--resume"]
    project.train("run", *settings, "--stop-at-step", 2, ranks=GPUS)
    others = contexts()
    project.start_training("run", *settings, ranks=GPUS, until_step=10)
    ours = contexts() - others
    assert len(ours) == len({gpu for gpu, _ in ours}) == len({pid for _, pid in ours}) == GPUS
