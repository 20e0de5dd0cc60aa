"""Several ranks over the real ProcessGroupNCCL."""

import itertools
import os
import signal

import pytest
from planted import plant
from simulators import is_read_of_step

from harness import ENDLESS, fashion, free_port, ranks_of, wait_until, write_idx

MIB = 1 << 20
# No tensor of this model has the size of a step's read.
UNSAVED = [*ENDLESS, "checkpoint.every_steps=0", "model.width=5", "--resume"]


def most_reserved(trace):
    """By the runtime's own account of what the allocator took and gave back."""
    signs = {"reserve": 1, "release": -1}
    return max(
        itertools.accumulate(signs[e.kind] * int(e.detail) for e in trace if e.kind in signs)
    )


def test_on_eight_cards_of_11_gib_a_resume_reserves_no_more_and_no_rank_strays(project):
    device_map = [5, 2, 7, 1, 0, 6, 3, 4]
    project.machine["memory"] = 11 * 1024 * MIB
    project.keep_traces()
    write_idx(project.path / "train-images-idx3-ubyte", *fashion("train", 2048))
    words = ["model.name=mobilenetv3_large_100", "model.width=auto", "data.image_size=224"]
    words += ["optimizer.name=rmsproptf", "ema.decay=0.9999", "train.precision=fp16"]
    words += ["train.global_batch=1024", "train.micro_batch=128", f"device_map={device_map}"]
    peaks = []
    for step in (2, 4):
        run = project.train("run", *words, "--resume", "--stop-at-step", step, ranks=8)
        traces = [project.trace(rank) for rank in range(8)]
        for trace, device in zip(traces, device_map, strict=True):
            assert {event.device for event in trace} == {device}
            assert {"context", "reserve", "pin", "collective"} <= {event.kind for event in trace}
        peaks.append([most_reserved(trace) for trace in traces])
    assert "8 ranks over nccl" in run.stdout
    assert "restore: model, optimizer, ema, scaler, progress of step 2" in run.stdout
    assert run.column("step", "eval") == [2, 4]
    print("measured: MiB at the start and on resume", *([p >> 20 for p in one] for one in peaks))
    for rank, (started, resumed) in enumerate(zip(*peaks, strict=True)):
        assert 1024 * MIB < resumed <= started == run.peak("reserved_bytes", rank=rank)


@pytest.mark.parametrize(("model", "mib"), [("tiny", None), ("large", 6144)])
@pytest.mark.long(but=["tiny-None"])
def test_a_vit_fits_four_cards_only_when_sharded_and_is_planned_saved_and_resumed(
    project, model, mib
):
    words = [f"model.name=vit_{model}_patch16_224", "model.width=auto", "optimizer.name=adamw"]
    words += ["train.precision=bf16", "train.global_batch=16", "train.micro_batch=4"]
    if mib:
        project.machine["memory"] = mib * MIB
        words += ["data.image_size=224"]
        assert (
            "out of memory"
            in project.train("whole", *words, "memory.shard_state=false", ranks=4, code=1).stderr
        )
    else:
        words += ["memory.shard_state=true"]
    plan = project.plan(*words, "--nproc-per-node=4")
    assert (plan["fits"], plan["shard_state"]) == (True, True)
    project.keep_traces()
    peaks = []
    for step in (6, 12):
        run = project.train("run", *words, "--resume", "--stop-at-step", step, ranks=4)
        peaks.append([most_reserved(project.trace(rank)) for rank in range(4)])
    assert "restore: model, optimizer, ema, progress of step 6" in run.stdout
    assert run.column("step", "eval") == [6, 12]
    print("measured: MiB planned, started and resumed", plan["peak_bytes"] >> 20, end=" ")
    print(*([peak >> 20 for peak in one] for one in peaks))
    assert all(resumed <= started for started, resumed in zip(*peaks, strict=True))
    # Before it settles on recomputing, a start tries a pass without, in whatever room there is.
    assert plan["peak_bytes"] == pytest.approx(run.peak("reserved_bytes", phase="train"), rel=0.05)


def test_the_trace_shows_a_byte_on_another_device(project):
    project.keep_traces()
    project.train("run", *plant(project, "x + torch.ones([1], device='cuda:2').item()"))
    assert {event.kind for event in project.trace() if event.device == 2} >= {"context", "reserve"}


@pytest.mark.parametrize("order", ["same-layout", "any-layout"])
def test_three_ranks_stop_together_on_a_signal_and_resume(project, order):
    project.keep_traces()
    words = [*UNSAVED, f"train.reproducible={order}", "dist.bucket_mb=0.001"]
    launcher = project.start_training("run", *words, ranks=3)
    os.kill(ranks_of(launcher)[2], signal.SIGTERM)
    project.finish(launcher, code=75)
    (saved,) = project.folder("run").steps()
    run = project.train("run", *words, "--stop-at-step", saved + 2, ranks=3)
    assert (run.stderr, run.column("step")) == ("", list(range(1, saved + 3)))
    used = {event.detail for event in project.trace() if event.kind == "collective"}
    assert ("ncclSend" in used) == (order == "any-layout")


def test_ranks_that_share_a_gpu_go_over_gloo(project):
    run = project.train("run", "device_map=[3,3]", "--stop-at-step", 2, ranks=2)
    assert "2 ranks over gloo" in run.stdout


def test_an_nccl_header_that_is_older_than_libtorchs_is_refused(project):
    project.machine["nccl_ahead"] = 50
    assert "-DCAIRN_NCCL_INCLUDE_DIR" in project.train("run", ranks=2, code=2).stderr
    project.train("run", "dist.backend=gloo", "--stop-at-step", 1, ranks=2)


def stall(project, rank):
    """Holds up that rank's sums, and returns the last step whose sums it has had."""
    (project.path / f"stall-{rank}").touch()
    wait_until(lambda: any(e.kind == "stall" for e in project.trace(rank)), "the stall")
    return sum(map(is_read_of_step, project.trace(rank))) - 1


@pytest.fixture
def stalling(project):
    project.keep_traces()
    project.machine["stalls"] = str(project.path)
    return project


@pytest.mark.parametrize("victim", [0, 1])
def test_a_survivor_whose_kernels_wait_aborts_them_and_saves(stalling, victim):
    launcher = stalling.start_training("run", *UNSAVED, ranks=3)
    saver = 1 - victim
    whole = stall(stalling, saver)
    stalling.kill_rank(launcher, victim)
    assert f"rank {victim} was killed" in stalling.finish(launcher, code=1).stderr
    assert stalling.folder("run").steps() == [whole]
    assert "abort" in {event.kind for event in stalling.trace(saver)}


def test_a_timeout_of_c10ds_watchdog_ends_in_a_save(stalling):
    launcher = stalling.start_training("run", *UNSAVED, "dist.timeout_s=5", ranks=2)
    whole = stall(stalling, 0)
    assert "lost contact" in stalling.finish(launcher, code=1).stderr
    assert stalling.folder("run").steps() == [whole]


def test_sums_that_finish_here_but_not_on_another_rank_are_not_committed(stalling):
    """That is what a rank sees when its neighbours abort first: numbers, and no error."""
    place = {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    place |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    words = stalling.train_words("run", *UNSAVED, "log.every_steps=1000")
    ranks = [stalling.start(*words, env=place | {"RANK": str(rank)}) for rank in range(3)]
    stalling.wait_for_step(ranks[0], "run", 3)
    whole = stall(stalling, 1)
    wait_until(lambda: sum(map(is_read_of_step, stalling.trace(0))) > whole, "rank 0's sums")
    ranks[1].kill()
    assert "lost contact" in stalling.finish(ranks[0], code=1).stderr
    assert stalling.folder("run").steps() == stalling.folder("run").column("step")[-1:] == [whole]
