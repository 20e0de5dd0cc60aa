"""Whatever can change the bits on a GPU is pinned or reported."""

import json
import struct
import zlib

import pytest
from tasks import set_task
from test_strictness import reads_in_each_step

from harness import assert_same_run

MIB = 1 << 20
# From 12 images on, a convolution's first choice of kernel wants more than everything else needs.
GREEDY = {"greedy_from": 12, "greedy_bytes": 100 * MIB}
TIGHT = "memory.limit=64MiB"


def contents(path):
    """The size and CRC-32 of each tensor of a safetensors file, as a trace has them."""
    data = path.read_bytes()
    (length,) = struct.unpack("<Q", data[:8])
    entries = [e for name, e in json.loads(data[8 : 8 + length]).items() if name != "__metadata__"]
    tensors = [data[8 + length :][slice(*entry["data_offsets"])] for entry in entries]
    return sorted(f"{len(tensor)} {zlib.crc32(tensor)}" for tensor in tensors)


def test_a_resume_restores_in_order_and_no_rank_touches_anothers_device(project):
    device_map = [3, 1, 2]
    project.machine["devices"] = ["stand-in"] * 4
    words = [f"device_map={device_map}", "train.precision=fp16", "optimizer.name=adamw"]
    words += ["scaler.initial_scale=4194304", "scaler.growth_interval=2", "train.epochs=5"]
    unbroken = project.train("unbroken", *words, ranks=3)
    stopped = project.train("run", *words, "--stop-at-step", 10, ranks=3)
    assert 0 < stopped.manifest()["optimizer"]["updates"] < 10
    parts = [
        contents(stopped.checkpoint() / f"{n}.safetensors") for n in ("model", "optimizer", "ema")
    ]
    assert parts[0] != parts[2]

    project.keep_traces()
    run = project.train("run", *words, "--resume", ranks=3)
    assert "restore: model, optimizer, ema, scaler, progress of step 10" in run.stdout
    assert_same_run(run, unbroken)
    for rank, device in enumerate(device_map):
        trace = project.trace(rank)
        assert {event.device for event in trace} == {device}
        assert {"allocate", "kernel", "collective"} <= {e.kind for e in trace}
        # The last writes from the host are the checkpoint's tensors, a part at a time.
        writes = [i for i, event in enumerate(trace) if event.kind == "write"]
        writes = writes[-sum(map(len, parts)) :]
        sent = iter(trace[i].detail for i in writes)
        assert [sorted(next(sent) for _ in part) for part in parts] == parts
        assert {event.kind for event in trace[writes[0] : writes[-1]]} == {"write"}
        assert run.peak(rank=rank) <= unbroken.peak(rank=rank)


@pytest.mark.parametrize("task", ["autoencoder", "detection", "yolo"])
def test_a_step_of_the_other_tasks_reads_once_too(project, task):
    project.keep_traces()
    set_task(project, task).train("run", "device=cuda", "data.val=null", "--stop-at-step", 3)
    assert reads_in_each_step(project.trace()) == ["r"] * 2


def test_a_kernel_taken_for_want_of_memory_is_reported_then_and_on_resume(project):
    project.machine |= GREEDY
    words = ["train.reproducible=same-layout", "train.micro_batch=12", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=2)
    assert "cuDNN" not in unbroken.stderr
    project.train("run", *words, "--stop-at-step", 2, ranks=2)
    run = project.train(
        "run", *words, "memory.limit_by_rank=[1GiB,64MiB]", "--stop-at-step", 6, ranks=2
    )
    assert run.stderr.count("at step 3, cuDNN had no room for a workspace") == 1
    assert run.column("step", "kernel_fallback") == [3]
    run = project.train("run", *words, ranks=2)
    assert 'kernels: "some taken for want of memory" -> "first choices"' in run.stderr
    assert run.manifest()["files"] != unbroken.manifest()["files"]


def test_a_kernel_that_validation_takes_is_reported(project):
    project.machine |= GREEDY
    run = project.train("run", "train.val_batch=20", TIGHT)
    assert run.column("step", "kernel_fallback") == [4]
    scores = project.cairn("eval", "run", "--json", "--set", TIGHT).stdout
    assert json.loads(scores)["kernel_fallback"]


def test_the_plan_runs_the_size_that_will_run(project):
    # No smaller rehearsal shows this workspace.
    project.machine |= {"greedy_from": 90, "greedy_bytes": 300 * MIB}
    words = ["train.global_batch=96", "train.micro_batch=96", "train.epochs=1"]
    plan, run = project.plan(*words), project.train("run", *words)
    assert plan["peak_bytes"] == pytest.approx(run.peak(), rel=0.02)
    assert run.peak() > 300 * MIB

    words += ["train.micro_batch=auto", "memory.limit=300MiB"]
    auto = project.train("auto", *words)
    assert auto.manifest()["layout"]["micro_batch"] == project.plan(*words)["micro_batch"] == 48
    assert auto.events("micro_batch") == auto.events("kernel_fallback") == []


def test_by_default_no_other_kernel_is_taken(project):
    project.machine |= GREEDY
    words = ["train.micro_batch=12"]
    run = project.train("run", *words, TIGHT, code=1)
    assert "out of memory in phase train" in run.stderr
    assert "--set train.micro_batch=8\n" in run.stderr
    assert run.events("step") == []


def test_auto_takes_no_size_that_needs_another_kernel(project):
    project.machine |= GREEDY
    run = project.train("run", "train.micro_batch=auto", TIGHT)
    assert run.manifest()["layout"]["micro_batch"] == 8
    assert run.events("kernel_fallback") == run.events("micro_batch") == []
    assert_same_run(run, project.train("roomy", "train.micro_batch=8"))


def test_having_no_kernel_left_counts_as_running_out_of_memory(project):
    project.machine |= GREEDY | {"lean_bytes": 90 * MIB}
    words = ["train.micro_batch=auto", "--resume"]
    project.train("run", *words, "--stop-at-step", 2)
    run = project.train("run", *words, TIGHT, "--allow-changes")
    assert "no convolution kernel had room for its workspace" in run.stderr
    assert run.column("to", "micro_batch") == [8]
    assert run.events("kernel_fallback") == []


def test_another_order_of_summation_is_reported(project):
    unbroken = project.train("unbroken", "train.reproducible=same-layout", ranks=3)
    project.train("run", "train.reproducible=same-layout", "--stop-at-step", 3, ranks=3)
    assert project.train("run", "--resume", "--stop-at-step", 6, ranks=3).stderr == ""
    project.machine["reverses_sums"] = True
    run = project.train("run", "--resume", ranks=3)
    assert "not bit for bit, because the all-reduce adds" in run.stderr
    assert run.manifest()["files"] != unbroken.manifest()["files"]


@pytest.mark.parametrize(("ranks", "mode"), [(2, "same-layout"), (3, "any-layout")])
@pytest.mark.long(but=["3-any-layout"])
def test_where_the_order_cannot_matter_nothing_is_reported(project, ranks, mode):
    words = [f"train.reproducible={mode}", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=ranks)
    project.train("run", *words, "--stop-at-step", 3, ranks=ranks)
    project.machine["reverses_sums"] = True
    run = project.train("run", *words, ranks=ranks)
    assert run.stderr == ""
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(
    ("machine", "variables", "message"),
    [
        ({"libraries": "stand-in kernels 2"}, {}, 'libraries: "stand-in kernels 1'),
        ({"capability": 90}, {}, 'processor: "capability 80" -> "capability 90"'),
        ({"devices": ["stand-in", "other"]}, {}, '-> "other (rank 1); stand-in (rank 0)"'),
        ({}, {"NVIDIA_TF32_OVERRIDE": "0"}, 'variables: "" -> "NVIDIA_TF32_OVERRIDE=0"'),
    ],
)
def test_a_change_of_library_or_of_any_ranks_hardware_is_reported(
    project, machine, variables, message
):
    project.train("run", "--stop-at-step", 2, ranks=2)
    project.machine |= machine
    run = project.train("run", "--resume", "--stop-at-step", 3, ranks=2, env=variables)
    assert message in run.stderr.split("not bit for bit")[1]


def test_unlike_ranks_are_named_and_may_not_change_places_unnoticed(project):
    project.machine["devices"] = ["A", "A", "B"]
    run = project.train("run", "--stop-at-step", 2, ranks=3)
    assert (
        "not alike, and may round differently:\n  hardware: A (ranks 0-1); B (rank 2)" in run.stderr
    )
    words = ["--resume", "--stop-at-step"]
    assert "not bit for bit" not in project.train("run", *words, 3, ranks=3).stderr
    run = project.train("run", "device_map=[0,2,1]", *words, 4, ranks=3)
    assert '-> "A (ranks 0, 2); B (rank 1)"' in run.stderr


def test_tf32_is_a_key_whose_default_is_convolutions_alone(project):
    files = {
        choice: project.train(choice, f"train.tf32={choice}", "--stop-at-step", 2).manifest()[
            "files"
        ]
        for choice in ("none", "convolutions", "all")
    }
    assert files["none"] != files["convolutions"] != files["all"] != files["none"]
    assert (
        project.train("default", "--stop-at-step", 2).manifest()["files"] == files["convolutions"]
    )
    assert 'train.tf32: "none" -> "convolutions"' in project.train("none", "--resume").stderr


def test_bf16_before_ampere_gets_a_warning(project):
    assert project.train("new", "train.precision=bf16", "--stop-at-step", 1).stderr == ""
    project.machine["capability"] = 75
    assert (
        project.train("half", "train.precision=fp16", "--stop-at-step", 1).stderr.count("bf16") == 0
    )
    run = project.train("old", "train.precision=bf16", "--stop-at-step", 1, ranks=2)
    assert run.stderr.count("older than Ampere") == 1
    assert "use fp16" in run.stderr


@pytest.mark.long
def test_doctor_says_whether_a_resume_on_all_devices_kept_the_bits(project):
    text = project.cairn("doctor").stdout
    assert "resume: the bits match between an unbroken run and a run on 3 ranks (standin" in text
    project.machine["is_unsteady"] = True
    error = project.cairn("run", "--nproc-per-node=2", "doctor", "-c", "run.yaml", code=1).stderr
    assert "resume: the bits DIFFER between an unbroken run and a run on 2 ranks" in error
