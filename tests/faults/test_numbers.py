"""Losses, gradients and state that are not finite."""

import pytest
import safetensors.torch
import torch

from harness import assert_same_run, fashion, write_idx


def all_finite(checkpoint):
    files = [safetensors.torch.load_file(path) for path in checkpoint.glob("*.safetensors")]
    assert len(files) == 3
    return all(torch.isfinite(tensor).all() for file in files for tensor in file.values())


@pytest.mark.parametrize("mode", ["same-layout", "any-layout"])
def test_an_overflow_in_one_micro_batch_leaves_buffers_and_ema_clean(project, mode):
    # One white image among black ones, and a deviation by which only white overflows fp16.
    _, labels = fashion("train", 96)
    images = [bytes([255 if index == 0 else 0]) * 784 for index in range(96)]
    write_idx(project.path / "train-images-idx3-ubyte", images, labels)
    words = ["data.mean=[0,0,0]", "data.std=[1e-5,1e-5,1e-5]", "train.precision=fp16"]
    words += [
        "scaler.initial_scale=4",
        "data.val=null",
        "model.dropout=0",
        f"train.reproducible={mode}",
    ]
    run = project.train("run", *words, "checkpoint.every_steps=1", "checkpoint.keep=99", ranks=3)
    skipped = [event["step"] for event in run.events("step") if event["skipped"]]
    assert [(step - 1) // 4 for step in skipped] == [0, 1, 2]
    assert all(all_finite(run.checkpoint(step)) for step in run.steps())
    saved = safetensors.torch.load_file(run.checkpoint() / "model.safetensors")
    counts = {int(value) for name, value in saved.items() if name.endswith("num_batches_tracked")}
    assert counts == {9 * 5}
    assert run.manifest()["ema"]["updates"] == 9
    if mode == "any-layout":
        assert_same_run(run, project.train("one", *words))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_lasting_nan_stops_the_run_and_displaces_no_good_checkpoint(project, precision):
    words = [
        "train.epochs=50",
        "model.batch_norm=false",
        "data.val=null",
        "checkpoint.every_steps=1",
    ]
    words += [
        f"train.precision={precision}",
        "scaler.initial_scale=64",
        "train.max_skipped_steps=5",
    ]
    good = project.train("run", *words, "--stop-at-step", 6, ranks=2).manifest()
    ruin = ["--resume", "--allow-changes", "optimizer.lr=1e30"]
    run = project.train("run", *words, *ruin, ranks=2, code=1)
    assert "not finite in 5 steps in a row" in run.stderr
    backing_off = 6 if precision == "fp16" else 0
    assert run.column("skipped")[6:] == [False] + [True] * (backing_off + 5)
    assert run.manifest(6) == good


@pytest.mark.parametrize("background", ["true", "false"])
def test_weights_that_overflow_in_the_update_are_never_committed(project, background):
    words = ["data.val=null", "checkpoint.every_steps=1", f"checkpoint.background={background}"]
    project.train("run", *words, "--stop-at-step", 6, ranks=2)
    ruin = ["--resume", "--allow-changes", "optimizer.lr=1e38", "optimizer.weight_decay=1e6"]
    run = project.train("run", *words, *ruin, ranks=2, code=1)
    assert "step 7 was not saved, because " in run.stderr
    assert "in the model is not finite" in run.stderr
    assert run.steps() == [4, 5, 6]
    assert all_finite(run.checkpoint())
