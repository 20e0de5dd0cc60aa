"""What the host has to do in a step, with and without Cairn's GPU kernels and graphs."""

import collections

import pytest

from harness import assert_same_run

RECIPE = ["train.precision=bf16", "augment.mixup=0.4", "data.val=null", "train.micro_batch=24"]


def last_step(project, name, *words, ranks=None):
    """The events from one step's read of its results to the next's."""
    project.keep_traces()
    project.train(name, *RECIPE, *words, "--stop-at-step", 2, ranks=ranks)
    trace = project.trace()
    reads = [i for i, event in enumerate(trace) if event.kind == "read"]
    first = next(
        i for i in reads if trace[i - 1].kind != "read" and "::cat" in str(trace[i - 4 : i])
    )
    return trace[first + 1 : next(i for i in reads if i > first)]


@pytest.mark.parametrize("model", ["resnet18", "mobilenetv3_large_100"])
@pytest.mark.long(but=["mobilenetv3_large_100"])
def test_the_kernels_halve_the_operations_and_graphs_leave_few(project, model):
    words = [f"model.name={model}", "model.width=auto", "data.image_size=32"]
    aten, own, graphs = (
        collections.Counter(event.kind for event in last_step(project, name, *words, *more))
        for name, more in [
            ("aten", []),
            ("own", ["train.gpu_kernels=true"]),
            ("graphs", ["train.gpu_kernels=true", "train.cuda_graphs=true"]),
        ]
    )
    assert own["kernel"] + own["send"] <= 0.55 * aten["kernel"]
    assert aten["launch"] == 0 < own["launch"]
    # One graph has the mixing and both passes, and one the update.
    assert (graphs["replay"], graphs["kernel"] < 30) == (2, True)
    assert aten["write"] == own["write"] == graphs["write"] == 0


def test_gradients_are_summed_while_the_kernels_still_run_backward(project):
    words = ["model.width=8", "dist.bucket_mb=0.001", "train.micro_batch=12"]
    step = last_step(project, "run", *words, "train.gpu_kernels=true", ranks=2)
    backward = [i for i, e in enumerate(step) if e.detail == "cairn::batch_norm_backward"]
    sums = [i for i, event in enumerate(step) if event.kind == "collective"]
    assert len([i for i in sums if i < backward[-1]]) >= 4


def test_graphs_mix_without_the_kernels_too(project):
    words = ["augment.mixup=0.8", "augment.cutmix=1", "augment.mixup_prob=0.7", "train.tf32=none"]
    eager = project.train("eager", *words)
    words += ["train.cuda_graphs=true", "--resume"]
    unbroken = project.train("unbroken", *words)
    assert unbroken.column("loss") == pytest.approx(eager.column("loss"), rel=1e-3)
    project.train("run", *words, "--stop-at-step", 5)
    assert_same_run(project.train("run", *words), unbroken)


@pytest.mark.long
def test_the_kernels_are_off_unless_asked_for_and_a_change_is_reported(project):
    run = project.train("run", "--stop-at-step", 1)
    assert run.manifest()["config"]["train"]["gpu_kernels"] is False
    run = project.train("run", "train.gpu_kernels=true", "--resume", "--stop-at-step", 2)
    assert "train.gpu_kernels: false -> true" in run.stderr


@pytest.mark.long
def test_doctor_times_the_kernels_and_names_those_that_are_wrong(project):
    text = project.cairn("doctor", "--set=train.precision=fp16").stdout
    assert "checks agree with ATen" in text
    timed = [line for line in text.splitlines() if " ms, ATen " in line]
    for name in ("BatchNorm, SiLU", "excite", "CutMix", "update with adamw", "casts"):
        assert any(name in line for line in timed)
    project.machine["drops_kernels"] = True
    error = project.cairn("doctor", code=1).stderr
    assert "DIFFER from ATen" in error
    assert "update with sgd" in error
