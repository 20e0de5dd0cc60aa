"""Limits, `auto`, recovery, activation checkpointing, `plan` and `doctor`."""

import re
import resource
import shutil

import pytest
from hosts import with_gpus

from harness import FASHION, assert_same_run, ranks_of

# A snapshot gives way before anything else does, which would blur a limit.
NO_SNAPSHOT = "checkpoint.background=false"
# So do the activations.
NO_RECOMPUTING = "memory.activation_checkpointing=false"
NO_SHARDING = "memory.shard_state=false"
AUTO = ["train.micro_batch=auto", "data.image_size=28", "model.width=8"]


def test_the_memory_events_split_the_peak(project):
    run = project.train("run", "optimizer.name=adamw", "--stop-at-step", 4, ranks=2)
    weights = int(re.search(r"(\d+) parameters", run.stdout)[1]) * 4
    buffers = 2 * (4 + 8 + 16) * 2 * 4 + 6 * 8
    events = run.events("memory")
    assert sorted((e["rank"], e["phase"]) for e in events) == [
        (r, p) for r in (0, 1) for p in ("build", "restore", "save", "train", "validate")
    ]
    for event in events:
        assert event["parameters_bytes"] == event["ema_bytes"] == weights + buffers
        assert (event["gradients_bytes"], event["optimizer_bytes"]) == (weights, 2 * weights)
        assert (event["activations_bytes"] > 0) == (event["phase"] in ("train", "validate"))
        assert event["other_bytes"] > 0
        assert event["host_bytes"] > event["peak_bytes"] >= event["live_bytes"] > 5 * weights


def test_one_byte_too_few_is_an_error_whose_advice_works(project):
    settings = ["train.micro_batch=12", "data.image_size=64", "model.width=16", "--stop-at-step", 1]
    settings += [NO_RECOMPUTING, NO_SHARDING]
    peak = project.train("free", *settings, ranks=2).peak(rank=1)
    project.train("exact", *settings, f"memory.limit={peak}", ranks=2)
    error = project.train(
        "short", *settings, f"memory.limit_by_rank=[1GiB,{peak - 1}]", ranks=2, code=1
    ).stderr
    assert error.startswith("error: rank 1: out of memory in phase train")
    assert re.search(r"phase +train\n(.*\n)+  activations +[1-9]", error)

    limit = f"memory.limit={peak * 3 // 4}"
    error = project.train("short", *settings, limit, ranks=2, code=1).stderr
    offers = [
        re.findall(r"--set ([^\s,]+)", line)
        for line in error.splitlines()
        if line.startswith("  --set")
    ]
    assert [offer[0].split("=")[0] for offer in offers] == [
        "train.micro_batch",
        "memory.activation_checkpointing",
        "memory.limit",
    ]
    for number, offer in enumerate(offers):
        project.train(f"advised{number}", *settings, limit, *offer, ranks=2)


def test_auto_takes_the_largest_size_that_fits_and_a_resume_keeps_it(project):
    settings = [*AUTO, NO_SNAPSHOT, "train.global_batch=96"]
    limit = project.train("sizing", *settings, "train.micro_batch=32", "--stop-at-step", 1).peak()
    unbroken = project.train("unbroken", *settings, f"memory.limit={limit * 102 // 100}")
    assert unbroken.manifest()["layout"]["micro_batch"] == 32
    assert unbroken.events("micro_batch") == []
    tight = project.train(
        "tight", *settings, f"memory.limit={limit * 98 // 100}", "--stop-at-step", 1
    )
    assert tight.manifest()["layout"]["micro_batch"] == 24

    project.train("run", *settings, f"memory.limit={limit * 102 // 100}", "--stop-at-step", 1)
    assert_same_run(project.train("run", *settings, "--resume"), unbroken)


def test_auto_follows_the_rank_with_the_least_memory(project):
    words = [*AUTO, "train.global_batch=96"]
    limit = project.train("sizing", *words, "train.micro_batch=16", ranks=3).peak(rank=1)
    run = project.train("run", *words, f"memory.limit_by_rank=[1GiB,{limit * 102 // 100}]", ranks=3)
    assert_same_run(run, project.folder("sizing"))
    small = project.train(
        "small", *words, f"memory.limit_by_rank=[1GiB,{limit // 3}]", ranks=3, code=1
    )
    assert re.match(r"error: rank 1: .* BatchNorm learns badly", small.stderr)


@pytest.mark.parametrize("limit", ["4KiB", "400KiB"])
def test_when_nothing_fits_the_smallest_need_is_given(project, limit):
    run = project.train("run", *AUTO, f"memory.limit={limit}", ranks=2, code=1)
    assert "out of memory in phase build" in run.stderr
    assert "No micro-batch fits; the smallest needs" in run.stderr
    assert run.events("step") == []
    project.train("run", *AUTO, re.search(r"memory.limit=\w+", run.stderr)[0], ranks=2)


@pytest.mark.parametrize(("where", "share"), [("forward", 0.6), ("backward", 0.99)])
@pytest.mark.parametrize("short", [[1], [0, 1, 2]])
@pytest.mark.long(but=["short0-backward-0.99", "short1-forward-0.6"])
def test_running_out_in_a_step_repeats_it_as_if_the_smaller_size_had_been_set(
    project, short, where, share
):
    settings = [*AUTO, NO_SNAPSHOT, NO_RECOMPUTING, "dist.bucket_mb=0.001", "train.global_batch=72"]
    settings += [NO_SHARDING, "train.epochs=9", "--resume", "--allow-changes"]
    first = project.train("run", *settings, "--stop-at-step", 5, ranks=3)
    shutil.copytree(first.path, project.path / "set", symlinks=True)
    limits = [int(first.peak(rank=rank) * share) if rank in short else 1 << 30 for rank in range(3)]
    run = project.train("run", *settings, f"memory.limit_by_rank={limits}", ranks=3)
    (change,) = run.events("micro_batch")
    assert (change["step"], change["rank"], change["from"]) == (6, short[0], 24)
    assert f"rank {short[0]} ran out of memory: in {where}" in run.stderr
    assert "BatchNorm" in run.stderr
    assert run.manifest()["layout"]["micro_batch"] == change["to"] < 24
    # Equal bits mean the same samples, once each, and no trace of the dropped attempt.
    assert_same_run(
        run, project.train("set", *settings, f"train.micro_batch={change['to']}", ranks=3)
    )


@pytest.mark.long
# Without Cairn's kernels, oneDNN runs backward too, as it does by default with AVX-512.
@pytest.mark.parametrize("own_kernels", [True, False])
@pytest.mark.usefixtures("default_malloc")
def test_memory_that_the_system_takes_away_mid_run_is_survived(project, own_kernels):
    settings = [
        f"train.own_kernels={own_kernels}",
        *AUTO,
        "data.image_size=400",
        "data.val=null",
        "train.global_batch=32",
        "train.epochs=2",
        "--allow-changes",
    ]
    launcher = project.start_training("run", *settings, ranks=2, until_step=1)
    victim = ranks_of(launcher)[1]
    with open(f"/proc/{victim}/status") as status:
        kib = dict(re.findall(r"(\w+):\s+(\d+) kB", status.read()))
    # More than the allocator's cache, which gives way first.
    left = int(kib["VmPeak"]) - int(kib["VmHWM"]) * 2 // 5
    resource.prlimit(victim, resource.RLIMIT_AS, (left * 1024,) * 2)
    assert "rank 1 ran out of memory" in project.finish(launcher).stderr
    assert project.folder("run").column("step") == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("size", [128, 224])
@pytest.mark.long
def test_checkpointing_halves_resnet50s_activations_and_changes_no_bit(project, size):
    settings = [
        "model.name=resnet50",
        "model.width=auto",
        f"data.image_size={size}",
        "data.val=null",
        "train.global_batch=4",
        "threads=2",
        "--stop-at-step",
        2,
    ]
    plain = project.train("plain", *settings)
    lean = project.train("lean", *settings, "memory.activation_checkpointing=true")
    assert_same_run(lean, plain)
    assert (
        max(lean.column("activations_bytes", "memory"))
        <= max(plain.column("activations_bytes", "memory")) / 2
    )


@pytest.mark.parametrize(
    "settings",
    [
        ["train.precision=bf16"],
        ["train.precision=fp16"],
        [
            "model.name=mobilenetv3_large_100",
            "model.width=auto",
            "data.image_size=40",
            "train.epochs=1",
        ],
    ],
)
@pytest.mark.long(but=["settings1", "settings2"])
def test_checkpointing_and_a_host_ema_change_no_bit_on_two_ranks(project, settings):
    lean = project.train(
        "lean", *settings, "memory.activation_checkpointing=true", "ema.on_host=true", ranks=2
    )
    assert_same_run(lean, project.train("plain", *settings, ranks=2))


def test_validation_has_its_own_batch_which_the_plan_covers(project):
    settings = [NO_SNAPSHOT, "data.image_size=64", "train.micro_batch=2", "train.epochs=1"]
    small = project.train("small", *settings)
    large = project.train("large", *settings, "train.val_batch=37")
    assert large.column("top1", "eval") == small.column("top1", "eval")
    assert large.peak(phase="validate") > 2 * small.peak()
    assert project.plan(*settings, "train.val_batch=37")["peak_bytes"] == pytest.approx(
        large.peak(phase="validate"), rel=0.05
    )
    limit = f"memory.limit={large.peak() - 1}"
    error = project.train("short", *settings, "train.val_batch=37", limit, code=1).stderr
    assert "in phase validate" in error


def test_the_plan_answers_for_a_batch_too_large_to_run(project):
    settings = [
        "model.width=32",
        "data.image_size=96",
        f"data.train={FASHION}/train-images-idx3-ubyte.gz",
        "train.global_batch=6000",
        "train.micro_batch=6000",
        "memory.limit=2GiB",
    ]
    text = project.cairn("plan", "-c", "run.yaml", *(f"--set={word}" for word in settings)).stdout
    assert re.search(r"peaks at \d\d\.\d GiB, which does not fit in 2.0 GiB", text)
    assert text.splitlines()[0].split() == [
        "phase",
        "build",
        "restore",
        "train",
        "validate",
        "save",
    ]
    assert not (project.path / "run").exists()


def test_the_plans_largest_micro_batch_runs_and_the_next_does_not(project):
    settings = [*AUTO, NO_RECOMPUTING, "memory.limit=12MiB", "train.global_batch=100"]
    plan = project.plan(*settings)
    assert plan["fits"]
    for extra in (0, 1):
        size = plan["largest_micro_batch"] + extra
        project.train(
            f"run{extra}",
            *settings,
            f"train.global_batch={size}",
            f"train.micro_batch={size}",
            "--stop-at-step",
            1,
            code=extra,
        )


def test_without_a_limit_the_plan_goes_by_what_is_free(project):
    before = project.plan()["limit_bytes"]
    taken = bytearray(b"x") * (1 << 30)
    assert before - project.plan()["limit_bytes"] > len(taken) / 2
    del taken


@pytest.mark.parametrize("model", ["smallnet", "resnet18", "mobilenetv3_large_100"])
def test_shapes_follow_the_image_size_or_the_key_is_named(project, model):
    settings = [f"model.name={model}", "model.width=auto", "--resume", "--allow-changes"]
    for step, size in enumerate([8, 45], start=1):
        run = project.train("run", *settings, f"data.image_size={size}", "--stop-at-step", step)
    assert run.column("skipped") == [False, False]
    assert (
        "data.image_size must be"
        in project.train("run", *settings, "data.image_size=3", code=2).stderr
    )


def test_doctor_reports_the_host_the_ranks_and_a_self_test(project):
    result = project.cairn("doctor")
    assert "warning" not in result.stderr
    text = result.stdout
    for part in (
        "build: Cairn",
        "LibTorch 2.",
        "held by process",
        "cuda: unusable: ",
        "rank 1: local rank 1 on cpu",
        "all-reduce: correct on 2 ranks",
        "resume: the bits match between an unbroken run and a run on 2 ranks (cpu, fp32)",
    ):
        assert text.count(part) >= 1
    assert (
        "correct on 3 ranks"
        in project.cairn("run", "--nproc-per-node=3", "doctor", "-c", "run.yaml").stdout
    )
    assert "no GPU is usable" in project.cairn("doctor", "--set", "device=cuda", code=2).stderr


def test_doctor_names_who_holds_each_gpu(project):
    text = project.cairn("doctor", env=with_gpus(project, ("580.1", "9.0"))).stdout
    assert (
        "driver: 580.1\ngpu 0: Tesla, 900.0 MiB free of 1000.0 MiB\n"
        "gpu 1: Tesla, 1.0 MiB free of 1000.0 MiB\n"
        "  999.0 MiB held by process 42 (python a, b)\n" in text
    )


@pytest.mark.parametrize("phase", ["build", "train", "validate"])
def test_a_snapshot_that_does_not_fit_gives_way_and_changes_no_bit(project, phase):
    settings = {
        "build": ["model.width=64", "optimizer.name=adamw", "data.image_size=8"],
        "train": ["data.image_size=64", "train.micro_batch=auto"],
        "validate": ["data.image_size=64", "train.micro_batch=2", "train.val_batch=37"],
    }[phase] + ["checkpoint.every_steps=2", "train.epochs=2"]
    roomy = project.train("roomy", *settings)
    plan = project.plan(*settings)
    snapshot = roomy.events("memory")[0]["snapshot_bytes"]
    assert plan["background_saves"]
    assert (
        plan["snapshot_bytes"]
        == snapshot
        == pytest.approx(roomy.column("bytes", "checkpoint")[0], abs=12_000)
    )
    waiting = project.train("waiting", *settings, NO_SNAPSHOT)
    assert waiting.peak() == roomy.peak() - snapshot

    settings.append(f"memory.limit={waiting.peak() + snapshot // 4}")
    plan = project.plan(*settings)
    assert (plan["fits"], plan["background_saves"]) == (True, False)
    run = project.train("run", *settings)
    assert "training will wait for each save" in run.stderr
    early = phase == "validate"  # The save of step 2 comes before the first validation.
    assert run.column("background", "checkpoint") == [early, False, False, False]
    assert_same_run(run, roomy)
