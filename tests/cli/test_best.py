"""What `best` stands for, and what weights from another run bring along."""

import json

import pytest
import torch
from safetensors.torch import load_file

from harness import fashion, write_folder

STILL = ["optimizer.lr=0", "schedule.warmup_epochs=0"]


def weights(run, step=None, part="model"):
    return load_file(run.checkpoint(step) / f"{part}.safetensors")


def test_a_key_chooses_the_score_and_a_change_of_it_starts_afresh(project):
    run = project.train("run", "train.best_metric=loss", "--stop-at-step", 8)
    losses = run.column("loss", "eval") + run.column("ema_loss", "eval")
    assert run.manifest()["progress"]["best"]["value"] == min(losses)
    run = project.train("run", "train.best_metric=ema_f1", "--resume")
    best = {"step": 12, "metric": "ema_f1", "value": run.column("ema_f1", "eval")[-1], "epoch": 3}
    assert run.manifest()["progress"]["best"] == best
    assert 'did you mean "top1"' in project.train("bad", "train.best_metric=top_1", code=2).stderr


def test_best_gives_the_weights_that_earned_it(project):
    run = project.train("run", "train.best_metric=ema_loss")
    write_folder(project.path / "images", *fashion("t10k", 1))
    step = run.manifest()["progress"]["best"]["step"]
    for words, part in [(["run/best"], "ema"), (["run/best", "--no-ema"], "model")]:
        said = f"the {'EMA' if part == 'ema' else 'live'} weights of smallnet at step {step}"
        assert said in project.cairn("export", *words, "-o", "w.safetensors").stdout
        torch.testing.assert_close(
            load_file(project.path / "w.safetensors"), weights(run, step, part), rtol=0, atol=0
        )
        assert said in project.cairn("predict", *words, "images").stderr
    assert (
        "live weights of smallnet at step 12" in project.cairn("export", "run", "-o", "out").stdout
    )
    later = project.train("later", "model.weights=run/best", *STILL, "--stop-at-step", 1)
    assert torch.equal(weights(later)["fc.weight"], weights(run, step, "ema")["fc.weight"])


@pytest.mark.parametrize("source", ["first", "out", "out.safetensors", "out.pth"])
def test_weights_bring_their_settings_and_their_head_goes_by_name(project, source):
    images = fashion("train", 30)[0]
    write_folder(project.path / "old", images, ["ant", "bee", "cow"] * 10)
    write_folder(project.path / "new", images, ["bee", "cow", "elk"] * 10)
    data = "data={train: old, val: null, mean: [0.1, 0.2, 0.3], interpolation: bicubic, "
    data += "image_size: 24}"
    first = project.train("first", data, "model.batch_norm=false", "--stop-at-step", 1)
    if source != "first":
        project.cairn("export", "first", "-o", source)
    config = {"model": {"name": "smallnet", "weights": source}, "data": {"train": "new"}}
    (project.path / "run.yaml").write_text(json.dumps(config | {"train": {"global_batch": 8}}))
    project.train("second", *STILL, "--stop-at-step", 1)
    second = project.train("second", *STILL, "--resume", "--stop-at-step", 2)
    assert second.stderr == ""
    ours, theirs = (run.manifest()["config"] for run in (second, first))
    for section, key in [("data", "mean"), ("data", "image_size"), ("model", "width")]:
        assert ours[section][key] == theirs[section][key]
    old, new = (weights(run)["fc.weight"] for run in (first, second))
    assert torch.equal(new[:2], old[1:])
    assert not any(torch.equal(new[2], row) for row in old)


def test_patience_counts_epochs_after_the_warmup_whatever_the_batch(project):
    # Nothing learns, so the first score stays the best.
    words = ["optimizer.lr=0", "schedule.warmup_lr=0", "model.batch_norm=false", "ema.decay=null"]
    words += ["train={epochs: 20, patience: 3, best_metric: loss}", "--resume"]
    assert (
        project.train("warm", *words, "schedule.warmup_epochs=4").column("epoch", "eval")[-1] == 7
    )
    project.train("run", *words, "--stop-at-step", 12)
    run = project.train("run", *words, "train.global_batch=5", "--allow-changes")
    assert run.column("epoch", "eval") == [1, 2, 3, 4]
