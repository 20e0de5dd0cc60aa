"""A run that was stopped equals one that was not. scripts/gpu-check.sh runs this file on GPUs."""

import array
import json
import os
import shutil
import signal
import struct

import pytest

from harness import (
    DEVICE_KIND,
    GPU_BACKEND,
    GPUS,
    ON_CUDA,
    assert_same_run,
    fashion,
    ranks_of,
    write_folder,
    write_idx,
)

# In warmup, at an epoch's end (which ends the warmup too), mid-epoch in decay, before the last
# step, and at it.
STOPS = [2, 4, 6, 11, 12]
OPTIMIZERS = ["sgd", "adamw", "rmsproptf"]
PRECISIONS = ["fp32", "bf16", "fp16"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("ranks", sorted({1, 2, 3, GPUS} - {0}))
@pytest.mark.long(but=["1-fp32", "2-bf16", "3-fp16"])
def test_stopping_anywhere_changes_no_bit(project, ranks, precision):
    optimizer = OPTIMIZERS[(ranks + PRECISIONS.index(precision)) % 3]
    settings = [
        f"train.precision={precision}",
        f"optimizer.name={optimizer}",
        "optimizer.lr=0.01",
        "scaler.initial_scale=1024",
    ]
    unbroken = project.train("unbroken", *settings, ranks=ranks)
    backend = GPU_BACKEND if ranks <= GPUS else "gloo"
    assert f"over {backend}" in unbroken.stdout
    assert unbroken.manifest()["layout"]["device"] == DEVICE_KIND
    assert unbroken.manifest()["optimizer"]["updates"] >= 10

    for workers, stop in enumerate(STOPS):
        run = project.train(
            "stopped",
            *settings,
            f"data.workers={workers}",
            "--resume",
            "--stop-at-step",
            stop,
            ranks=ranks,
        )
        assert run.steps()[-1] == stop
    assert_same_run(run, unbroken)
    run = project.train("stopped", *settings, "--resume", ranks=ranks)
    assert "finished at step 12" in run.stdout
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(
    "setting",
    [
        "seed=2",
        "model.dropout=0",
        "augment.flip=0",
        "augment.padding=0",
        "train.precision=bf16",
        "train.clip_grad=null",
    ],
)
def test_the_comparison_notices_each_source_of_difference(project, setting):
    with pytest.raises(AssertionError, match="safetensors differs"):
        assert_same_run(project.train("other", setting), project.train("unbroken"))


@pytest.mark.parametrize(
    ("model", "precision"),
    [("resnet18", "fp32"), ("mobilenetv3_large_100", "fp32")]
    + [
        (name, half)
        for name in ("resnet50", "mobilenetv3_large_100")
        for half in PRECISIONS[1:]
        if GPUS
    ],
)
@pytest.mark.long
def test_a_real_model_on_image_files_resumes_exactly(project, model, precision):
    write_folder(project.path / "images", *fashion("train", 50))
    settings = [
        f"model.name={model}",
        "model.width=auto",
        "data.train=images",
        "data.val=null",
        f"data.image_size={224 if ON_CUDA else 40}",
        "augment.crop=random_resized",
        "train.epochs=2",
        "train.micro_batch=6",
        "threads=2",
        "dist.bucket_mb=2",
        f"train.precision={precision}",
        "scaler.initial_scale=128",
    ]
    unbroken = project.train("unbroken", *settings, ranks=2)
    project.train("stopped", *settings, "--stop-at-step", 1, ranks=2)
    assert_same_run(project.train("stopped", *settings, "--resume", ranks=2), unbroken)
    assert unbroken.manifest()["optimizer"]["updates"] > 0


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.long(but=["2"])
def test_a_loss_scale_that_backed_off_skips_the_same_steps(project, ranks):
    settings = [
        "train.precision=fp16",
        "scaler.initial_scale=4194304",
        "scaler.growth_interval=2",
        "train.epochs=8",
    ]
    unbroken = project.train("unbroken", *settings, ranks=ranks)
    skipped = unbroken.column("skipped")
    stop = skipped.index(False) + 1
    assert stop > 1
    assert any(skipped[stop:])

    saved = project.train("stopped", *settings, "--stop-at-step", stop, ranks=ranks).manifest()
    assert saved["scaler"] == {"scale": 4194304 / 2 ** (stop - 1), "growth_counter": 1}
    assert saved["ema"]["updates"] == saved["optimizer"]["updates"] == 1
    assert_same_run(project.train("stopped", *settings, "--resume", ranks=ranks), unbroken)


def test_a_skipped_step_leaves_no_trace(project):
    settings = ["train.precision=fp16", "scaler.initial_scale=1e20", "checkpoint.every_steps=1"]
    run = project.train("run", *settings, "--stop-at-step", 3, ranks=2)
    assert run.column("skipped") == [True] * 3
    assert run.manifest(1)["files"] == run.manifest(3)["files"]
    assert (
        run.manifest()["files"]["ema.safetensors"] == run.manifest()["files"]["model.safetensors"]
    )
    assert len(set(run.column("lr"))) == 3


def test_adams_tiny_second_moments_survive(project):
    settings = ["optimizer.name=adamw", "train.precision=bf16", "train.clip_grad=1e-6"]
    stopped = project.train("stopped", *settings, "--stop-at-step", 5)
    data = (stopped.checkpoint() / "optimizer.safetensors").read_bytes()
    (length,) = struct.unpack("<Q", data[:8])
    entry = json.loads(data[8 : 8 + length])["fc.weight.exp_avg_sq"]
    moments = array.array("f", data[8 + length :][slice(*entry["data_offsets"])])
    assert entry["dtype"] == "F32"
    assert 0 < max(moments) < 1e-12
    assert_same_run(
        project.train("stopped", *settings, "--resume"), project.train("unbroken", *settings)
    )


def test_the_best_checkpoint_and_score_outlive_a_resume(project):
    # With wrong labels, the score does not rise as the model learns.
    images, labels = fashion("t10k", 200)
    write_idx(
        project.path / "val-images-idx3-ubyte.gz", images, [(label + 5) % 10 for label in labels]
    )
    settings = ["train.epochs=12", "checkpoint.keep=1", "checkpoint.every_steps=3"]
    unbroken = project.train("unbroken", *settings, ranks=2)
    scores = {e["step"]: max(e["top1"], e["ema_top1"]) for e in unbroken.events("eval")}
    best = max(scores, key=scores.get)
    assert best < 44

    project.train("stopped", *settings, "--stop-at-step", best + 3, ranks=2)
    run = project.train("stopped", *settings, "--resume", ranks=2)
    assert_same_run(run, unbroken)
    assert run.steps() == [best, 48]
    assert run.manifest()["progress"]["best"]["value"] == scores[best]
    assert run.manifest(best)["files"] == unbroken.manifest(best)["files"]
    assert (run.path / "best").resolve() == run.checkpoint(best)


def test_a_run_whose_folder_and_data_moved_needs_no_config(project):
    unbroken = project.train("unbroken")
    project.train("stopped", "--stop-at-step", 6)
    (project.path / "far away").mkdir()
    for path in [project.path / "stopped", *project.path.glob("train-*")]:
        shutil.move(path, project.path / "far away")
    (project.path / "run.yaml").unlink()
    project.cairn(
        "train",
        "--resume",
        "stopped",
        "--set",
        "data.train=train-images-idx3-ubyte",
        cwd=project.path / "far away",
    )
    assert_same_run(project.folder("far away/stopped"), unbroken)


def test_signals_and_kills_change_no_bit(project):
    settings = ["train.epochs=100000", "checkpoint.every_steps=7", "--resume"]
    run = project.folder("stopped")
    for victim, sent, code in [
        ("launcher", signal.SIGTERM, 75),
        ("rank", signal.SIGUSR1, 75),
        ("rank", signal.SIGKILL, 1),
    ]:
        launcher = project.start_training(
            "stopped", *settings, ranks=2, until_step=len(run.events("step")) + 10
        )
        os.kill(launcher.pid if victim == "launcher" else ranks_of(launcher)[1], sent)
        project.finish(launcher, code)
        if code == 75:
            assert run.steps()[-1] == run.column("step")[-1]
    settings += ["--stop-at-step", run.steps()[-1] + 8]
    assert_same_run(*(project.train(name, *settings, ranks=2) for name in ("stopped", "unbroken")))
