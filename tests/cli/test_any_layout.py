"""Other numbers of ranks. scripts/gpu-check.sh runs this file on GPUs."""

import pytest
from tasks import set_task

from harness import GPUS, assert_same_run, bytes_in_flight

SAME = "train.reproducible=same-layout"


def test_with_the_all_reduce_other_ranks_keep_the_batches_and_rates_but_not_the_bits(project):
    unbroken = project.train("unbroken", SAME, ranks=3)
    project.train("run", SAME, "--stop-at-step", 3, ranks=4)
    assert "ranks: 4 -> 1" in project.train("run", "--resume", "--stop-at-step", 7).stderr
    run = project.train("run", "--resume", ranks=2)
    assert "ranks: 1 -> 2" in run.stderr
    assert run.column("lr") == unbroken.column("lr")
    assert run.column("loss") == pytest.approx(unbroken.column("loss"), rel=1e-3)
    assert run.manifest()["files"] != unbroken.manifest()["files"]


@pytest.mark.parametrize(
    "settings",
    [
        ["optimizer.name=sgd"],
        ["train.precision=bf16", "optimizer.name=rmsproptf", "train.micro_batch=2"],
        ["train.precision=fp16", "optimizer.name=adamw", "scaler.initial_scale=1048576"],
        ["train.micro_batch=12", "threads=2", "memory.activation_checkpointing=true"],
    ],
    ids=" ".join,
)
@pytest.mark.long(but=["optimizer.name=sgd"])
def test_begun_on_four_and_finished_on_one_equals_three(project, settings):
    words = [*settings, "optimizer.lr=0.01", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=3)
    assert unbroken.manifest()["optimizer"]["updates"] >= 5
    project.train("run", *words, "--stop-at-step", 5, ranks=4)
    run = project.train("run", *words, "--stop-at-step", 9, "dist.bucket_mb=0.001", ranks=2)
    assert "ranks: 4 -> 2, which changes no bit" in run.stdout
    assert "not bit for bit" not in run.stderr
    assert_same_run(project.train("run", *words), unbroken)


@pytest.mark.parametrize("model", ["resnet18", "mobilenetv3_large_100"])
@pytest.mark.long(but=["mobilenetv3_large_100"])
def test_real_models_have_the_same_bits_on_one_rank_and_three(project, model):
    words = [f"model.name={model}", "model.width=auto", "data.image_size=40", "train.epochs=1"]
    assert_same_run(project.train("one", *words), project.train("three", *words, ranks=3))


@pytest.mark.parametrize("task", ["autoencoder", "detection", "yolo"])
@pytest.mark.long(but=["autoencoder"])
def test_the_other_tasks_begun_on_four_and_finished_on_one_equal_three(project, task):
    unbroken = set_task(project, task).train("unbroken", ranks=3)
    project.train("run", "--stop-at-step", 3, ranks=4)
    project.train("run", "--resume", "--stop-at-step", 9, ranks=2)
    run = project.train("run", "--resume", "memory.activation_checkpointing=true")
    assert_same_run(run, unbroken)
    ours, theirs = (
        {path.name: path.read_bytes() for path in (one.path / "validation").iterdir()}
        for one in (run, unbroken)
    )
    assert sorted(ours) == [
        "best.json",
        "latest.json",
        *(f"step-{step:08}.png" for step in (4, 8, 12)),
    ]
    assert ours == theirs


def test_the_ordered_sum_is_that_of_plain_accumulation(project):
    assert_same_run(project.train("ordered", ranks=3), project.train("plain", SAME))


@pytest.mark.parametrize("change", ["threads=2", "train.micro_batch=4"])
def test_what_would_change_bits_is_refused(project, change):
    project.train("run", "--stop-at-step", 2, ranks=2)
    error = project.train("run", change, "--resume", code=2).stderr
    assert change.split("=")[0].split(".")[-1] in error
    project.train("run", change, "--resume", "--allow-changes")


@pytest.mark.parametrize(("first", "then"), [(1, 3), (3, 1)])
def test_a_run_keeps_what_it_chose_for_its_first_machine(project, first, then):
    words = ["train.micro_batch=auto", "threads=auto", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=first)
    assert unbroken.manifest()["layout"]["micro_batch"] == 24 // first
    project.train("run", *words, "--stop-at-step", 5, ranks=first)
    run = project.train("run", *words, ranks=then)
    assert ("--set train.micro_batch=8 and --allow-changes" in run.stderr) == (then > first)
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(("batch_norm", "size"), [(True, 8), (False, 4)])
def test_auto_leaves_batchnorm_eight_samples(project, batch_norm, size):
    words = ["train.micro_batch=auto", "train.global_batch=16", f"model.batch_norm={batch_norm}"]
    run = project.train("run", *words, "--stop-at-step", 1, ranks=4)
    assert run.manifest()["layout"]["micro_batch"] == size
    assert f"can use up to {16 // size} ranks" in run.stdout


def test_with_less_memory_a_run_recomputes_or_stops_and_keeps_its_bits(project):
    words = ["train.micro_batch=auto", "data.image_size=96", "data.val=null", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=2)
    peak = project.train("run", *words, "--stop-at-step", 2, ranks=2).peak(rank=1)
    run = project.train("run", *words, f"memory.limit_by_rank=[1GiB,{peak // 2}]", ranks=2, code=1)
    assert "rank 1: out of memory in phase train" in run.stderr
    assert "--allow-changes" in run.stderr
    run = project.train("run", *words, f"memory.limit_by_rank=[1GiB,{peak * 9 // 10}]", ranks=2)
    assert "runs again in the backward pass" in run.stdout
    assert_same_run(run, unbroken)


def test_the_extra_memory_is_planned_and_does_not_grow_with_the_micro_batches(project):
    words = ["model.width=64", "train.micro_batch=2", "data.image_size=8", "dist.bucket_mb=0.5"]
    few, many, plain = (
        project.train(name, *words, *more, "--stop-at-step", 1, ranks=2)
        for name, more in {
            "few": ["train.global_batch=4"],
            "many": ["train.global_batch=96"],
            "plain": [SAME, "train.global_batch=96"],
        }.items()
    )
    # Not the reserved bytes, which a GPU takes in segments of 2 and 20 MiB.
    assert plain.peak("allocated_bytes") < few.peak("allocated_bytes")
    assert abs(few.peak("allocated_bytes") - many.peak("allocated_bytes")) <= bytes_in_flight(few)
    plan = project.plan("--nproc-per-node=2", *words)
    assert plan["peak_bytes"] == pytest.approx(many.peak(), rel=0.01 if not GPUS else 0.05)
