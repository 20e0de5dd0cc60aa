"""What --resume takes, refuses and reports."""

import math
import shutil

import pytest

from harness import assert_same_run, fashion, write_folder, write_idx


def test_a_folder_with_checkpoints_is_never_overwritten(project):
    run = project.train("run", "--stop-at-step", 2)
    before = run.snapshot()
    assert "--resume" in project.train("run", code=2).stderr
    assert run.snapshot() == before


def test_a_users_own_config_in_the_output_folder_is_kept(project):
    (project.path / "run").mkdir()
    (project.path / "run/config.yaml").write_text("# my notes")
    for stop in (1, 2):
        project.train("run", "--resume", "--stop-at-step", stop)
    assert [path.read_text() for path in project.path.glob("run/set-aside/*")] == ["# my notes"]


def test_resume_with_nothing_to_resume_says_so_and_starts(project):
    run = project.train("run", "--resume")
    assert "no checkpoint yet, starting at step 0" in run.stdout
    assert run.steps()[-1] == 12


def test_a_changed_config_is_refused_with_every_difference(project):
    run = project.train("run", "--stop-at-step", 2)
    before = run.snapshot()
    error = project.train(
        "run",
        "--resume",
        "optimizer.lr=0.5",
        "train.epochs=4",
        "seed=3",
        "checkpoint.keep=9",
        ranks=2,
        code=2,
    ).stderr
    for text in (
        "optimizer.lr: 0.05 -> 0.5",
        "train.epochs: 3 -> 4",
        "seed: 1 -> 3",
        "--allow-changes",
    ):
        assert error.count(text) == 1
    assert "checkpoint.keep" not in error
    assert run.snapshot() == before


def test_a_changed_model_class_list_and_dataset_are_each_named(project):
    write_folder(project.path / "images", *fashion("train", 100))
    settings = ["data.train=images", "data.val=null"]
    project.train("run", *settings, "--stop-at-step", 2)
    (project.path / "images/9").rename(project.path / "images/boot")
    error = project.train(
        "run", *settings, "model.width=8", "--resume", "--allow-changes", code=2
    ).stderr
    assert "model.width: 4 -> 8" in error
    assert 'with "boot", without "9"' in error
    assert "data.train: 100 samples" in error


@pytest.mark.parametrize("split", ["train", "val"])
def test_data_of_the_same_size_that_differs_is_refused(project, split):
    project.train("run", "--stop-at-step", 2)
    path = next(project.path.glob(f"{split}-images*"))
    write_idx(path, *fashion("train", 100 if split == "train" else 37, first=200))
    assert f"data.{split}:" in project.train("run", "--resume", code=2).stderr
    assert project.train("run", "--resume", "--allow-changes").steps()[-1] == 12


def test_more_epochs_and_a_new_rate_take_effect_on_request(project):
    first = project.train("run").events("step")
    changes = ["train.epochs=5", "optimizer.lr=0.02"]
    run = project.train("run", "--resume", "--allow-changes", *changes, "--stop-at-step", 15)
    assert "optimizer.lr: 0.05 -> 0.02" in run.stderr
    project.cairn("train", "--resume", "run")  # The changed config is now the run's own.
    assert run.events("step")[:12] == first
    assert run.column("lr")[12:] == pytest.approx(
        [0.01 * (1 + math.cos(math.pi * t / 20)) for t in range(12, 20)]
    )
    assert "lr: 0.02" in (run.path / "config.yaml").read_text()


def test_a_rate_of_zero_on_resume_reaches_the_optimizer(project):
    settings = ["model.batch_norm=false", "checkpoint.keep=9"]
    project.train("run", *settings, "--stop-at-step", 5)
    run = project.train("run", *settings, "--resume", "--allow-changes", "optimizer.lr=0")
    assert (
        run.manifest(12)["files"]["model.safetensors"]
        == run.manifest(5)["files"]["model.safetensors"]
    )


def test_a_new_batch_size_keeps_the_place_in_the_epoch(project):
    project.train("run", "--stop-at-step", 6)  # 48 images into epoch 2
    run = project.train("run", "--resume", "--allow-changes", "train.global_batch=12")
    assert run.column("epoch") == [1] * 4 + [2] * (2 + 4) + [3] * 8


def test_an_ema_and_a_scaler_can_be_added_on_resume(project):
    project.train("run", "ema.decay=null", "--stop-at-step", 5)
    changes = ["train.precision=fp16", "scaler.initial_scale=8"]
    saved = project.train(
        "run", "--resume", "--allow-changes", *changes, "--stop-at-step", 6
    ).manifest()
    assert saved["ema"] == {"updates": 1}
    assert saved["scaler"] == {"scale": 8, "growth_counter": 1}
    assert saved["files"]["ema.safetensors"] == saved["files"]["model.safetensors"]


def test_automatic_choices_are_used_again_and_real_changes_refused(project):
    settings = ["threads=auto", "train.micro_batch=auto", "--resume"]
    project.train("run", *settings, "--stop-at-step", 2, ranks=2, env={"OMP_NUM_THREADS": "2"})
    run = project.train("run", *settings, "--stop-at-step", 3, env={"OMP_NUM_THREADS": "1"})
    layout = run.manifest()["layout"]
    assert (layout["threads"], layout["micro_batch"]) == (2, 12)
    assert run.stderr == ""
    assert "threads: 2 -> 1" in project.train("run", *settings, "threads=1", code=2).stderr


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "model.safetensors": flip_a_bit,
    "manifest.json": flip_a_bit,
    "optimizer.safetensors": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "ema.safetensors": lambda path: path.unlink(),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_the_checkpoint_before_is_used(project, name):
    run = project.train("run", "checkpoint.every_steps=1", "--stop-at-step", 7)
    assert project.cairn("verify", "run").stdout.count("intact") == len(run.steps())
    DAMAGE[name](run.checkpoint(7) / name)
    assert f"step-00000007/{name}" in project.cairn("verify", "run", code=1).stdout
    assert name in project.train("run", "--resume", run.checkpoint(7), code=1).stderr

    run = project.train("run", "--resume")
    assert f"step-00000007/{name}" in run.stderr
    assert (run.path / "set-aside/step-00000007").is_dir()
    assert_same_run(run, project.train("unbroken"))


def test_with_no_intact_checkpoint_it_fails_and_changes_nothing(project):
    run = project.train("run", "--stop-at-step", 2)
    flip_a_bit(run.checkpoint() / "model.safetensors")
    before = run.snapshot()
    assert "none is intact" in project.train("run", "--resume", code=2).stderr
    assert run.snapshot() == before


def test_resuming_an_earlier_checkpoint_sets_the_later_ones_aside(project):
    run = project.train("run", "checkpoint.every_steps=5", "checkpoint.keep=9")
    shutil.copytree(run.path, project.path / "unbroken", symlinks=True)
    project.cairn("train", "--resume", run.checkpoint(5))
    assert_same_run(run, project.folder("unbroken"))
    project.cairn("verify", run.path / "set-aside/step-00000012")


def test_a_run_continues_in_a_new_folder_and_leaves_the_old_one_alone(project):
    old = project.train("old", "--stop-at-step", 6)
    before = old.snapshot()
    project.cairn("train", "--resume", "old", "--output", "new", "--stop-at-step", 7)
    new = project.folder("new")
    assert new.steps() == [4, 6, 7]
    assert (
        "already holds"
        in project.cairn("train", "--resume", "old", "--output", "new", code=2).stderr
    )
    project.cairn("train", "--resume", "--output", "new")
    assert_same_run(new, project.train("unbroken"))
    assert old.snapshot() == before


def test_a_checkpoint_copied_out_of_its_run_is_enough(project):
    unbroken = project.train("unbroken")
    shutil.copytree(project.train("old", "--stop-at-step", 6).checkpoint(), project.path / "loose")
    shutil.rmtree(project.path / "old")
    project.cairn("train", "--resume", "loose", "--output", "new")
    assert project.folder("new").manifest()["files"] == unbroken.manifest()["files"]


def test_two_jobs_cannot_share_a_folder(project):
    project.start_training("run", "train.epochs=100000")
    assert "in use by another job" in project.train("run", "--resume", code=2).stderr
