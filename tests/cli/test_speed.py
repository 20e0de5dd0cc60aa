"""What is there for speed changes no result, and says where the time goes."""

import collections
import json
import re

import pytest

from harness import GPUS, ON_CUDA, assert_same_run, fashion, write_folder

STAGES = ["data", "forward", "backward", "all_reduce", "update"]


def test_the_stages_add_up_to_the_steps_and_a_profile_shows_them(project):
    run = project.train("run", "--profile", "data.val=null", ranks=2)
    assert run.column("steps", "timing") == [2, 4, 4]
    last = run.events("timing")[-1]
    seconds = sum(24 / rate for rate in run.column("samples_per_s")[-4:])
    assert 0 < 4 * sum(last[f"{stage}_s"] for stage in STAGES) <= seconds

    events = json.loads((run.path / "trace.json").read_text())["traceEvents"]
    counts = collections.Counter((event["pid"], event["name"]) for event in events)
    # Five steps, of three micro-batches on rank 0 and two on rank 1. On a GPU, the step's read from
    # the device is one more wait for the sums.
    waits = 20 if GPUS else 15
    assert (counts[0, "forward"], counts[1, "backward"], counts[1, "all_reduce"]) == (15, 10, waits)
    assert counts[0, "aten::_fused_sgd_" if GPUS else "cairn::update"] > 0
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert_same_run(run, project.train("plain", "data.val=null", ranks=2))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.long(but=["fp16"])
def test_recorded_passes_and_a_pinned_snapshot_resume_exactly(project, precision):
    words = [f"train.precision={precision}", "scaler.initial_scale=256", "train.freeze_epochs=1"]
    plain = project.train("plain", *words, ranks=2)
    words += ["train.cuda_graphs=true", "checkpoint.pinned=true", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=2)
    assert unbroken.column("loss") == pytest.approx(
        plain.column("loss"), rel=1e-2 if ON_CUDA else 1e-6
    )
    project.train("run", *words, "--stop-at-step", 6, ranks=2)
    assert_same_run(project.train("run", *words, ranks=2), unbroken)


@pytest.mark.skipif(GPUS > 0, reason="the kernels are for the CPU")
@pytest.mark.parametrize("model", ["resnet50", "mobilenetv3_large_100"])
def test_own_kernels_give_atens_loss_and_gradient(project, model):
    words = [f"model.name={model}", "model.width=auto", "data.image_size=64", "threads=2"]
    words += ["train.micro_batch=24", "--stop-at-step", 1]
    own, aten = (
        project.train(f"own-{on}", *words, f"train.own_kernels={on}") for on in (True, False)
    )
    assert own.column("loss") == aten.column("loss")
    assert own.column("grad_norm") == pytest.approx(aten.column("grad_norm"), rel=1e-5)
    assert own.manifest()["files"] != aten.manifest()["files"]


def test_the_loader_can_be_timed_alone(project):
    write_folder(project.path / "images", *fashion("train", 10))
    words = ["data", "speed", "images", "--seconds=0.1"]
    assert re.search(r"(?m)^[1-9]\d* samples/s\n\Z", project.cairn(*words).stdout)
    # It decodes what it counts, with the run's settings.
    damaged = next(project.path.glob("images/*/*.png"))
    damaged.write_bytes(b"?")
    assert damaged.name in project.cairn(*words, code=2).stderr
    project.cairn(*words, "--set=data.bad_images=skip")
