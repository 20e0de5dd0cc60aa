"""Plans and limits under the real caching allocator, beside libraries that take memory too."""

import pytest

from harness import ENDLESS, wait_until

MIB = 1 << 20
LARGE = ["data.image_size=224", "model.width=16", "train.global_batch=96", "train.epochs=2"]


@pytest.mark.parametrize(
    "words",
    [
        ["model.name=resnet50", "train.precision=bf16"],
        ["model.name=vit_tiny_patch16_224", "optimizer.name=adamw"],
        ["model.name=mobilenetv3_large_100", "train.gpu_kernels=true", "train.cuda_graphs=true"],
    ],
    ids=" ".join,
)
def test_the_plan_is_what_the_allocator_reserves(project, words):
    project.machine["workspaces"] = [300 * MIB]
    words = [*LARGE, "model.width=auto", "train.micro_batch=96", "ema.on_host=true", *words]
    plan, run = project.plan(*words), project.train("run", *words)
    assert plan["rehearsed"]
    assert plan["peak_bytes"] == pytest.approx(run.peak(), rel=0.05)
    assert run.peak() > 1024 * MIB


def test_the_advice_after_running_out_works(project):
    words = [*LARGE, "train.micro_batch=96", "memory.limit=2GiB", "--stop-at-step", 1]
    assert "each block runs again" in project.train("auto", *words).stdout
    words.append("memory.activation_checkpointing=false")
    error = project.train("short", *words, code=1).stderr
    offers = [x.split(",")[0].split()[1::2] for x in error.splitlines() if x.startswith("  --set")]
    assert len(offers) >= 2
    for number, offer in enumerate(offers):
        assert project.train(f"advised{number}", *words, *offer).events("kernel_fallback") == []


@pytest.mark.parametrize("graphs", [False, True])
def test_when_one_of_three_ranks_runs_out_all_repeat_the_step_in_smaller_pieces(project, graphs):
    words = [*LARGE, f"train.cuda_graphs={graphs}", "train.micro_batch=auto", "--resume"]
    words += ["memory.activation_checkpointing=false", "--allow-changes"]
    peak = project.train("run", *words, "--stop-at-step", 1, ranks=3).peak(rank=1)
    limits = f"memory.limit_by_rank=[8GiB,{peak * 2 // 3},8GiB]"
    run = project.train("run", *words, limits, ranks=3)
    (change,) = run.events("micro_batch")
    assert (change["step"], change["rank"], change["from"]) == (2, 1, 32)
    assert ("in recording a graph" in run.stderr) == graphs
    assert run.column("step") == [1, 2]


def test_cudnns_silent_change_of_engine_is_seen(project):
    project.machine["workspaces"] = [500 * MIB, 0]
    project.keep_traces()
    assert "would change the bits" in project.train("run", "memory.limit=300MiB", code=1).stderr
    words = ["train.reproducible=same-layout", "--stop-at-step", 2]
    for limit, engine in [("1GiB", "0"), ("300MiB", "1")]:
        run = project.train(limit, f"memory.limit={limit}", *words)
        engines = {e.detail[-1] for e in project.trace() if e.detail.startswith("cuDNN's engine")}
        assert (engine in engines, bool(run.events("kernel_fallback"))) == (True, engine == "1")


def test_having_no_engine_left_counts_as_running_out_of_memory(project):
    words = ["train.micro_batch=12", "--resume"]
    project.train("run", *words, "--stop-at-step", 1)
    project.machine["workspaces"] = [500 * MIB]
    assert "out of memory" in project.train("run", *words, "memory.limit=300MiB", code=1).stderr


def test_autotuning_does_not_spoil_auto(project):
    words = [*LARGE, "train.micro_batch=auto", "--stop-at-step", 1]
    limit = project.train("lean", *words).peak() * 5 // 4
    project.machine["workspaces"] = [0, limit // 2]
    project.keep_traces()
    run = project.train("run", *words, f"memory.limit={limit}", "train.deterministic=false")
    assert "cuDNN's engine 1" in {event.detail for event in project.trace()}
    assert run.manifest()["layout"]["micro_batch"] == 96


def test_auto_leaves_room_for_the_libraries(project):
    project.machine["memory"] = 2560 * MIB
    project.keep_traces()
    run = project.train("run", *LARGE, "train.micro_batch=auto", ranks=2)
    assert run.manifest()["layout"]["micro_batch"] < 48
    assert run.events("micro_batch") == []
    # The context and NCCL's buffers were there before the limit was set, and most kernels not.
    taken = sum(int(event.detail) for event in project.trace() if event.kind == "library")
    assert 720 * MIB < taken < 2560 * MIB - run.peak()


def test_a_phase_does_not_report_the_cache_of_another(project):
    run = project.train("run", *LARGE, "train.micro_batch=96", "train.val_batch=8")
    train, validate, save = (run.peak(phase=phase) for phase in ("train", "validate", "save"))
    assert train == run.peak("reserved_bytes", phase="train")
    assert save < validate < train / 4
    assert run.peak("reserved_bytes", phase="save") >= train


def test_graphs_leave_room_for_validation_and_do_not_grow(project):
    words = [*LARGE, "train.micro_batch=96", "train.cuda_graphs=true", "train.epochs=3"]
    words += ["data.val=train-images-idx3-ubyte", "train.val_batch=100"]
    roomy = project.train("roomy", *words)
    assert roomy.peak(phase="train", epoch=3) <= roomy.peak(phase="train", epoch=2)
    run = project.train("run", *words, f"memory.limit={roomy.peak(phase='train')}")
    assert run.column("step", "eval") == [1, 2, 3]


def test_a_neighbour_that_takes_memory_mid_run_is_survived(project):
    neighbour = project.path / "neighbour"
    project.machine |= {"memory": 8192 * MIB, "neighbour": str(neighbour)}
    # A graph is recorded anew after each validation, and so needs the device's free memory.
    words = [*LARGE, "train.micro_batch=auto", "train.cuda_graphs=true", ENDLESS[0]]
    words += ["--resume", "--allow-changes"]
    process = project.start_training("run", *words, until_step=1)
    neighbour.write_text(str(6000 * MIB))
    run = project.folder("run")
    (change, *_) = wait_until(lambda: run.events("micro_batch"), "a smaller size")
    project.wait_for_step(process, "run", change["step"] + 1)
    process.terminate()
    assert "ran out of memory: in recording a graph" in project.finish(process, code=75).stderr


def test_the_plan_is_for_more_and_larger_devices_than_the_machine_has(project):
    words = [*LARGE, "train.micro_batch=auto"]
    alone = project.plan(*words)
    run = project.train("run", *words, "--stop-at-step", 1, ranks=3)
    project.machine["gpus"] = 1
    plan = project.plan("--nproc-per-node=3", "device_map=[2,1,0]", *words)
    assert (plan["micro_batch"], plan["peak_bytes"]) == (32, pytest.approx(run.peak(), rel=0.05))
    assert plan["limit_bytes"] == alone["limit_bytes"] - 512 * MIB
    assert project.plan("--nproc-per-node=8", "--nnodes=4", *words)["micro_batch"] == 8

    project.machine["memory"] = 2048 * MIB
    larger = project.plan(*words, "memory.limit=16GiB")
    assert (larger["micro_batch"], larger["fits"], larger["rehearsed"]) == (96, True, False)
    # What the allocator loses to fragmentation shows only in a rehearsal.
    ours, rehearsed = (one["phases"][2]["activations_bytes"] for one in (larger, alone))
    assert ours == pytest.approx(rehearsed, rel=0.02)
