"""A sharded state has the bits of a whole one, and lasts through what its ranks live through."""

import os
import re
import signal

import pytest

from harness import BAD_DISK, ENDLESS, STANDIN, assert_same_run, fashion, ranks_of, write_folder

SHARDED = "memory.shard_state=true"
UNSAVED = [*ENDLESS, "checkpoint.every_steps=0", "--resume"]
# Most of this job's memory is its state.
WIDE = ["model.width=64", "optimizer.name=adamw", "optimizer.lr=1e-3", "data.image_size=8"]
WIDE += ["train.max_steps=2", "checkpoint.background=false"]
LARGER = ["data.image_size=32", "train.micro_batch=12"]
FP16 = ["train.precision=fp16", "scaler.initial_scale=4194304", "scaler.growth_interval=2"]
RECIPES = {
    "adamw": ["optimizer.name=adamw", "optimizer.lr=0.01", "train.freeze_epochs=1", *FP16],
    "lamb": ["optimizer.name=lamb", "train.clip_mode=agc", "checkpoint.background=false"],
    "muon": ["optimizer.name=muon", "dist.bucket_mb=0.001", "ema.on_host=true"],
    "sgd": ["optimizer.name=sgd", "train.clip_mode=value"],
    "adam": ["optimizer.name=adam", "optimizer.lr=0.01", "ema.decay=null"],
    "rmsproptf": ["optimizer.name=rmsproptf"],
    "plain-adamw": ["optimizer.name=adamw", "optimizer.lr=0.01", "train.own_kernels=false"],
    "plain-rmsproptf": ["optimizer.name=rmsproptf", "train.own_kernels=false"],
    "device": ["device=cuda", "optimizer.name=adamw", "optimizer.lr=0.01"],
    "device-graphs": ["device=cuda", "train.gpu_kernels=true", "train.cuda_graphs=true", *FP16],
    "device-host": ["device=cuda", "ema.on_host=true", "checkpoint.pinned=true"],
}


def is_sharded(run):
    return "keeps only its share" in run.stdout


def assert_continues_the_run(project, words):
    end = ["--stop-at-step", project.folder("run").steps()[-1] + 2]
    run = project.train("run", *words, SHARDED, *end, ranks=2)
    assert run.stderr == ""
    assert_same_run(run, project.train("unbroken", *words, *end))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.long(but=["adamw", "lamb", "muon", "device-graphs"])
def test_the_bits_are_those_of_one_process_however_a_run_is_resumed(project, recipe):
    words = [*RECIPES[recipe], "--resume"]
    if recipe.startswith("device"):
        project.program = STANDIN
    assert is_sharded(project.train("run", *words, SHARDED, "--stop-at-step", 5, ranks=3))
    assert not is_sharded(project.train("run", *words, "--stop-at-step", 7, ranks=2))
    run = project.train("run", *words, SHARDED, ranks=2)
    assert_same_run(run, project.train("unbroken", *words))


def test_four_ranks_hold_and_snapshot_a_quarter_each(project):
    words = [*WIDE, "model.name=resnet18", "model.width=auto", "checkpoint.background=true"]
    run = project.train("run", *words, SHARDED, "--stop-at-step", 1, ranks=4)
    rows = [e for e in run.events("memory") if e["phase"] == "save"]
    parameters = rows[0]["gradients_bytes"] / 4
    parts = ("parameters", "gradients", "optimizer", "ema")
    assert max(sum(e[f"{part}_bytes"] for part in parts) for e in rows) <= 11.2 * parameters
    assert sum(e["optimizer_bytes"] for e in rows) == 8 * parameters
    assert max(e["snapshot_bytes"] for e in rows) <= 4.3 * parameters
    assert run.column("background", "checkpoint") == [True]


@pytest.mark.parametrize("short_of", ["state", "step"])
def test_auto_shards_only_what_would_not_fit(project, short_of):
    words = [*WIDE, "data.val=null", *([] if short_of == "state" else LARGER)]

    def plan(*more):
        return project.plan(*words, *more, "--nproc-per-node=2")

    whole = plan("memory.activation_checkpointing=true")
    assert not whole["shard_state"]
    need = whole["phases"][0 if short_of == "state" else 2]["peak_bytes"]
    limit = f"memory.limit={int(need * 0.95)}"
    assert {"shard_state": True, "fits": True}.items() <= plan(limit).items()
    run = project.train("run", *words, limit, ranks=2)
    assert run.stdout.count("memory: it is short, so each rank keeps only its share") == 1
    assert (run.stdout.index("its share") < run.stdout.index("build:")) == (short_of == "state")
    assert_same_run(run, project.train("unbroken", *words))
    if short_of == "state":
        refused = project.train("off", *words, limit, "memory.shard_state=false", ranks=2, code=1)
        assert "--set memory.shard_state=true\n" in refused.stderr


def test_a_signal_to_one_rank_loses_no_step(project):
    launcher = project.start_training("run", *UNSAVED, SHARDED, ranks=3)
    os.kill(ranks_of(launcher)[2], signal.SIGTERM)
    project.finish(launcher, code=75)
    run = project.folder("run")
    assert run.steps() == run.column("step")[-1:]
    assert_continues_the_run(project, UNSAVED)


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.long(but=["2"])
def test_a_killed_rank_takes_the_run_back_to_a_whole_checkpoint(project, victim):
    words = [*UNSAVED, "checkpoint.every_steps=1", "checkpoint.keep=1000"]
    launcher = project.start_training("run", *words, SHARDED, ranks=3, until_step=6)
    project.kill_rank(launcher, victim)
    assert f"rank {victim} was killed" in project.finish(launcher, code=1).stderr
    run = project.folder("run")
    assert run.steps()[-1] >= run.column("step")[-1] - 2
    assert all("agreed" not in run.manifest(step) for step in run.steps())
    assert_continues_the_run(project, words)


def test_an_error_that_all_ranks_live_through_saves_the_last_step(project):
    write_folder(project.path / "images", *fashion("train", 100))
    words = [*UNSAVED, "data.train=images"]
    launcher = project.start_training("run", *words, SHARDED, ranks=3, until_step=5)
    image = next((project.path / "images").rglob("*.png"))
    intact = image.read_bytes()
    image.write_bytes(intact + b"more")
    assert image.name in project.wait(launcher).stderr
    run = project.folder("run")
    assert run.steps() == run.column("step")[-1:]
    image.write_bytes(intact)
    assert_continues_the_run(project, words)


@pytest.mark.parametrize(("rank", "step"), [(0, 5), (1, 5), (2, 5), (0, 4), (1, 4), (2, 4)])
@pytest.mark.long(but=["0-5", "1-4"])
def test_a_flipped_bit_is_caught_before_sharing_hides_it(project, rank, step):
    """One of the ranks owns the tensor. After step 4 comes a validation, which shares the EMA."""
    (project.path / f"flip-{rank}").write_text(f"{step} 12345")
    run = project.train(
        "run", SHARDED, "checkpoint.every_steps=3", program=BAD_DISK, ranks=3, code=1
    )
    assert f"step {step} was not saved, because the state of rank {rank} on" in run.stderr
    assert run.steps()[-1] < step


def test_a_disk_that_fails_within_a_share_leaves_the_ranks_in_step(project):
    words = [SHARDED, *ENDLESS, "--stop-at-step", 2, "log.tensorboard=false"]
    options = {"program": BAD_DISK, "ranks": 2}
    listed = project.train("disk/list", *words, env={"BAD_DISK": "list"}, **options)
    writes = re.findall(r"operation (\d+) \w+ .*optimizer.safetensors", listed.stderr)
    assert len(writes) > 6
    run = project.train("disk/run", *words, env={"BAD_DISK": f"fail {writes[-3]}"}, **options)
    assert "trying again" in run.stderr
    assert_same_run(run, listed)
