"""Ranks, validation, reports and errors of a run."""

import json
import os
import pty
import re
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from tasks import make_scenes, make_tiles

from harness import CAIRN, ROOT, assert_same_run, fashion, write_folder

EVERY_STEP = ["checkpoint.every_steps=1", "checkpoint.keep=12"]


def assert_close_runs(run, single, first_step):
    """The first step that differs agrees to rounding. Later, rounding may tip a ReLU over."""
    assert run.column("lr") == single.column("lr")
    assert run.column("loss") == pytest.approx(single.column("loss"), rel=1e-3)
    for name in ("model", "optimizer", "ema"):
        file = f"{name}.safetensors"
        ours, theirs = (load_file(r.checkpoint(first_step) / file) for r in (run, single))
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=3e-7)
        ours, theirs = (load_file(r.checkpoint() / file) for r in (run, single))
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize(("ranks", "micro_batch"), [(2, "auto"), (3, "auto"), (3, 4), (3, 20)])
@pytest.mark.long(but=["2-auto", "3-4"])
def test_several_ranks_equal_one_on_the_same_global_batch(project, ranks, micro_batch):
    settings = [
        "model.batch_norm=false",
        "model.dropout=0",
        "train.global_batch=25",
        "train.clip_grad=null",
        "dist.bucket_mb=0.001",
        "schedule.warmup_epochs=0",
        *EVERY_STEP,
    ]
    single = project.train("single", *settings, "train.micro_batch=25")
    run = project.train("several", *settings, f"train.micro_batch={micro_batch}", ranks=ranks)
    assert_close_runs(run, single, first_step=1)
    assert ("1 rank will be idle" in run.stderr) == (micro_batch == 20)


def test_batch_norm_and_dropout_follow_the_micro_batches_when_the_ranks_change(project):
    project.train("moved", "--stop-at-step", 6)
    project.train("moved", *EVERY_STEP, "--resume", "--stop-at-step", 9, ranks=3)
    run = project.train("moved", *EVERY_STEP, "--resume", ranks=2)
    assert_close_runs(run, project.train("single", *EVERY_STEP), first_step=7)


def test_eval_gives_the_logged_score_on_any_number_of_ranks(project):
    run = project.train("run", "train.micro_batch=auto", "train.precision=bf16", ranks=2)
    logged = run.events("eval")[-1]
    del logged["epoch"]
    assert logged["samples"] == 37
    assert logged["loss"] != logged["ema_loss"]
    for launcher in ([], ["run", "--nproc-per-node=3"], ["run", "--nproc-per-node=5"]):
        assert (
            json.loads(project.cairn(*launcher, "eval", run.path, "--json", cwd="/").stdout)
            == logged
        )
    assert f"top1 {logged['top1']:.2f}" in project.cairn("eval", run.checkpoint()).stdout


def test_eval_labels_other_data_by_the_runs_classes(project):
    project.train("run")
    images, labels = fashion("t10k", 37)
    write_folder(project.path / "all", images, labels)
    whole = json.loads(project.cairn("eval", "run", "--json").stdout)
    (project.path / "part").mkdir()
    (project.path / "all/1").rename(project.path / "part/1")
    parts = [
        json.loads(project.cairn("eval", "run", "--data", name, "--json").stdout)
        for name in ("all", "part")
    ]
    for metric in ("loss", "top1"):
        assert sum(part[metric] * part["samples"] for part in parts) == pytest.approx(
            whole[metric] * 37
        )
    (project.path / "part/1").rename(project.path / "part/hat")
    assert '"hat"' in project.cairn("eval", "run", "--data", "part", code=2).stderr


def test_validation_lines_explain_early_scores(project):
    def lines(name, *settings):
        return re.findall(r"validation:.*(?:\n  .*)*", project.train(name, *settings).stdout)

    early = lines("a", "schedule.warmup_epochs=2", "ema.warmup=false", "ema.decay=0.85")
    assert ["warmup is still running" in line for line in early] == [True, True, False]
    # The first half's share is 0.85^2, 0.85^4 = 0.52 and 0.85^6.
    assert ["mostly early weights" in line for line in early] == [True, True, False]
    assert not any(
        "still" in line for line in lines("b", "schedule.warmup_epochs=0", "ema.decay=null")
    )


def test_validating_and_saving_do_not_touch_the_run(project):
    busy = project.train("busy", "checkpoint.every_steps=1")
    quiet = project.train("quiet", "data.val=null")
    assert busy.manifest()["files"] == quiet.manifest()["files"]
    assert quiet.steps() == [12]


def test_checkpoints_come_by_step_and_by_time_and_are_logged(project):
    run = project.train("steps", "data.val=null", "checkpoint.every_steps=5", "checkpoint.keep=2")
    assert run.steps() == [10, 12]
    assert run.column("step", "checkpoint") == [5, 10, 12]
    saved = run.events("checkpoint")[-1]
    assert saved["bytes"] == sum(
        path.stat().st_size for path in run.checkpoint().glob("*.safetensors")
    )
    assert saved["stall_s"] > 0
    timed = project.train("time", "checkpoint.every_minutes=1e-9", ranks=2)
    assert timed.column("step", "checkpoint") == list(range(1, 13))


def test_the_resolved_config_starts_the_same_run(project):
    run = project.train("run")
    project.cairn(
        "train", "-c", run.path / "config.yaml", "--output", project.path / "again", cwd="/"
    )
    assert_same_run(project.folder("again"), run)


def test_tensors_that_the_model_lacks_are_named_and_passed_over(project):
    weights = load_file(project.train("source").checkpoint() / "model.safetensors")
    save_file(weights, project.path / "bare.safetensors")
    save_file({**weights, "a.teacher": torch.ones(1000)}, project.path / "more.safetensors")
    more = project.train("more", "model.weights=more.safetensors")
    assert "a.teacher" in more.stderr
    assert_same_run(more, project.train("bare", "model.weights=bare.safetensors"))


def test_inspect_shows_a_checkpoint(project):
    run = project.train("run", "--stop-at-step", 6)
    about = json.loads(project.cairn("inspect", "run", "--json").stdout)
    assert about == {"path": str(run.checkpoint()), **run.manifest(), "run_steps": [4, 6]}
    assert "step 4 of 12" in project.cairn("inspect", "run/best").stdout
    assert "neither" in project.cairn("inspect", ".", code=2).stderr


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(project):
    piped = project.train("piped", "log.every_steps=5").stdout
    assert [line.split()[4] for line in piped.splitlines() if " left" in line] == [
        "1/12",
        "5/12",
        "10/12",
        "12/12",
    ]
    assert "\r" not in piped
    assert "\x1b" not in piped

    ours, theirs = pty.openpty()
    words = map(str, project.train_words("shown", ranks=2))
    process = subprocess.Popen(
        [CAIRN, *words], cwd=project.path, stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    try:
        while block := os.read(ours, 4096):
            shown += block
    except OSError:  # The terminal has closed.
        os.close(ours)
    assert process.wait() == 0
    bar = next(line for line in shown.decode().split("\r") if "#] 12/12" in line)
    assert all(word in bar for word in ("loss", "lr", "samples/s", "left"))
    assert len(bar.removesuffix("\x1b[K")) < 80


def test_a_run_that_diverges_fails_and_logs_null(project):
    run = project.train(
        "run",
        "optimizer.lr=1e30",
        "model.batch_norm=false",
        "train.max_skipped_steps=3",
        ranks=2,
        code=1,
    )
    assert "not finite in 3 steps in a row" in run.stderr
    assert run.column("loss")[-3:] == [None] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.name=resnet-18"], 'did you mean "resnet18"?'),
        (["model.name=resnet18"], "run.yaml:4: model.width does not apply"),
        (["optimizer.name=adamww"], 'did you mean "adamw"?'),
        (["schedule.name=cos"], 'did you mean "cosine"?'),
        (["task=tracking"], "choose from classification"),
        (["data.mean=[0.5]"], "needs one for each of the 3 channels"),
        (["data.mean=[124, 116, 104]"], "must have numbers from 0 to 1"),
        (["train.global_batch=101"], "only 100 samples"),
        (["data.train=train-images-idx3-ubyte.gz"], 'did you mean "train-images-idx3-ubyte"?'),
        (["data.train=run.yaml"], "this is not a YOLO data.yaml"),
        ([f"data.train={ROOT}/README.md"], "neither a folder of class folders nor an IDX file"),
        ([f"data.train={__file__}"], "as in job.py:NAME"),
        (["data.train=."], "no class folders"),
        (["model.weights=run.yaml"], "not a PyTorch or safetensors file"),
        (["dist.backend=nccl"], "needs a GPU"),
        (
            ["model.name=resnet18", "model.width=auto", "train.micro_batch=1"],
            "raise train.micro_batch",
        ),
        (["--stop-at-step", "0"], "at least 1"),
        (["--resume", "nowhere"], "does not exist"),
        (["--epochs", "3"], "--help"),
    ],
)
def test_bad_input_exits_2_and_says_why(project, settings, message):
    run = project.train("run", *settings, code=2)
    assert message in run.stderr
    assert run.steps() == []


def test_the_key_reference_is_current(project):
    assert project.cairn("keys").stdout in (ROOT / "docs/config.md").read_text(), (
        "paste `cairn keys` into it"
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name
)
def test_each_shipped_config_makes_a_step(project, path):
    small = [
        "data.train=train-images-idx3-ubyte",
        "data.val=null",
        "data.val_split=0.2",
        "train.global_batch=4",
        "train.precision=fp32",
    ]
    if "task: autoencoder" not in path.read_text():
        small.append("data.image_size=32")
    if "vit" in path.name:  # Its weights are on the Hub.
        small.append("model.weights=null")
    if "task: segmentation" in path.read_text():
        small.append(f"data.train={make_tiles(project.path / 'tiles')}/images/train")
    if "task: detection" in path.read_text():
        small.append(f"data.train={make_scenes(project.path / 'scenes')}/images/train")
    project.cairn(
        "train",
        "-c",
        path,
        "--output",
        "run",
        "--stop-at-step",
        1,
        *(f"--set={word}" for word in small),
    )
    assert project.folder("run").column("skipped") == [False]
