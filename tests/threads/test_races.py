"""The loader and the background save under ThreadSanitizer."""

import contextlib

from harness import CAIRN, fashion, write_folder
from local_bucket import BUCKET, Minio, environment_for

TSAN = CAIRN.with_name("cairn_tsan")
OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1 exitcode=66"}
BUSY = ["data.workers=3", "checkpoint.every_steps=1", "checkpoint.keep=1"]


def test_loading_caching_skipping_and_saving_have_no_data_race(project):
    write_folder(project.path / "images", *fashion("train", 100))
    (project.path / "images/0/broken.png").write_text("not an image")
    data = ["data.train=images", "data.val=images", "data.cache=cache", "data.bad_images=skip"]
    words = [*BUSY, *data, "augment.crop=random_resized", "augment.rand_ops=2", "--resume"]
    project.train("run", *words, "--stop-at-step", 6, program=TSAN, env=OPTIONS)
    run = project.train("run", *words, program=TSAN, env=OPTIONS)
    assert run.column("background", "checkpoint")[-6:] == [True] * 6
    assert run.events("bad_image")


def test_reading_shards_has_no_data_race(project):
    project.cairn("data", "pack", "train-images-idx3-ubyte", "-o", "shards", "--shard-samples=2")
    data = ["data.train=shards", "data.val_split=0.2", "data.val=null", "data.shuffle_window=8KiB"]
    assert project.train("run", *BUSY, *data, program=TSAN, env=OPTIONS).events("eval")


def test_uploading_has_no_data_race(project):
    # The sanitizer cannot see the atomic operations by which AWS's libraries share their objects.
    (project.path / "unseen").write_text("race:libaws-\n")
    options = {"TSAN_OPTIONS": OPTIONS["TSAN_OPTIONS"] + " suppressions=unseen"}
    with contextlib.closing(Minio(project.path)) as minio:
        env = options | environment_for(minio.port)
        run = project.train(f"s3://{BUCKET}/run", *BUSY, program=TSAN, env=env)
    assert "uploaded" in run.stdout


def test_a_planted_race_is_reported(project):
    run = project.train("run", *BUSY, program=TSAN, env=OPTIONS | {"PLANT_RACE": "1"}, code=66)
    assert "data race" in run.stderr
    assert "RacingSink" in run.stderr
