"""Run folders on storage that lacks a POSIX operation. mount.cpp imitates it."""

import json
import shutil

import pytest

from harness import CAIRN, ENDLESS, ROOT, assert_same_run

MOUNTS = {
    "mountpoint-s3": "links locks renames appends",
    "gcsfuse": "folder-renames",
    "drive": "links",
    "cray": "locks",
}
OFTEN = ["checkpoint.every_steps=2"]


@pytest.fixture(params=MOUNTS)
def mount(request):
    library = CAIRN.with_name("libcairn_mount.so")
    return {"LD_PRELOAD": str(library), "MOUNT_LACKS": MOUNTS[request.param]}


@pytest.mark.long(but=["mountpoint-s3", "gcsfuse"])
def test_a_run_resumes_rolls_back_and_keeps_its_best(project, mount):
    run = project.train("mount/run", *OFTEN, "--stop-at-step", 10, env=mount)
    assert ("no locks" in run.stderr) == ("locks" in mount["MOUNT_LACKS"])
    assert len(run.stderr.splitlines()) <= 1
    project.cairn("train", "--resume", run.checkpoint(6), "--stop-at-step", 7, env=mount)
    assert run.column("step")[-1] == run.steps()[-1] == 7
    project.cairn("train", "--resume", run.path / "set-aside/step-00000010", env=mount)

    unbroken = project.train("unbroken", *OFTEN)
    assert_same_run(run, unbroken)
    assert (run.path / "best").is_symlink() == ("links" not in mount["MOUNT_LACKS"])
    best = json.loads(project.cairn("inspect", "--json", run.path / "best", env=mount).stdout)
    assert best["step"] == unbroken.manifest()["progress"]["best"]["step"]
    assert not list(run.path.rglob(".partial-*"))


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.long(but=["mountpoint-s3-0", "cray-1"])
def test_one_survivor_saves(project, mount, victim):
    words = [*ENDLESS, "checkpoint.every_steps=0", "--resume"]
    launcher = project.start(*project.train_words("mount/run", *words, ranks=3), env=mount)
    while " 10/" not in (line := launcher.stdout.readline()):
        assert line
    project.kill_rank(launcher, victim)
    project.finish(launcher, code=1)
    (saved,) = project.folder("mount/run").steps()
    assert saved >= 9
    end = ["--stop-at-step", saved + 1]
    run = project.train("mount/run", *words, *end, ranks=3, env=mount)
    assert_same_run(run, project.train("unbroken", *words, *end, ranks=3))


@pytest.mark.long(but=["mountpoint-s3"])
def test_a_folder_of_format_1_is_resumed_there(project, mount):
    shutil.copytree(ROOT / "tests/fixtures/format-1/run", project.path / "mount/run", symlinks=True)
    run = project.folder("mount/run")
    before = run.events("step")
    moved = ["--set=data.train=train-images-idx3-ubyte", "--set=data.val=val-images-idx3-ubyte.gz"]
    project.cairn("run", "--nproc-per-node=2", "train", "--resume", run.path, *moved, env=mount)
    assert run.events("step")[:6] == before
    assert run.steps()[-1] == 12
    project.cairn("verify", run.path)


def test_without_renames_a_folder_that_lacks_its_manifest_is_only_unfinished(project):
    env = {"LD_PRELOAD": str(CAIRN.with_name("libcairn_mount.so")), "MOUNT_LACKS": "renames"}
    run = project.train("mount/run", "checkpoint.every_steps=1", "--stop-at-step", 2, env=env)
    (run.checkpoint(2) / "manifest.json").unlink()
    run = project.train("mount/run", "--resume", env=env)
    assert "progress of step 1\n" in run.stdout
    assert "damaged" not in run.stderr
    assert 2 not in run.steps()
    assert_same_run(run, project.train("unbroken"))
