"""`data.cache` makes loading faster, and whether an image was cached changes no bit."""

import json
import os
import random
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from tasks import set_task

from harness import CAIRN, ENDLESS, assert_same_run, skip_for_want_of

DATA = ["data.train=photos/train", "data.val=photos/val", "data.image_size=28", "data.crop_pct=0.8"]
CROPS = [*DATA, "augment.crop=random_resized", "train.global_batch=12", "train.epochs=2"]
CROPS += ["augment.padding=4"]  # The default, since any other value would have no effect.
CACHED = [*CROPS, "data.cache=cache"]
# Among them are one that is decoded at a quarter, one below the bound, and a panorama.
SIZES = [(90, 60), (50, 75), (260, 200), (20, 24), (200, 40), (64, 64)]


def write_photo(path, size, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(coarse).resize(size, Image.BICUBIC).save(path)


@pytest.fixture
def photos(project):
    for split, count in [("train", 48), ("val", 12)]:
        for i in range(count):
            name = f"photos/{split}/{i % 3}/{i:02}.{'png' if i % 5 == 0 else 'jpg'}"
            write_photo(project.path / name, SIZES[i % 6], count + i)
    return project


def cache_file(project, split="train"):
    (path,) = (project.path / "cache").glob(f"{split}-*")
    return path


def preview(project, *words):
    words = [f"--set={word}" for word in words]
    project.cairn("data", "preview", "-c", "run.yaml", *words, "--count=48", "-o", "sheet.png")
    return np.asarray(Image.open(project.path / "sheet.png"), int)


def test_an_empty_a_full_and_no_cache_give_the_same_run(photos):
    assert photos.plan(*CACHED)["fits"]
    assert not (photos.path / "cache").exists()
    unbroken = photos.train("unbroken", *CACHED, ranks=2)
    stated = re.search(r"48 training images take about ([\d.]+) KiB, and at most", unbroken.stdout)
    taken = cache_file(photos).stat().st_blocks / 2
    assert float(stated[1]) == pytest.approx(taken, rel=0.3)
    assert unbroken.stdout.index("cache: 12 validation images") < unbroken.stdout.index(" loss ")

    written = cache_file(photos).stat().st_mtime_ns
    photos.train("run", *CACHED, "--stop-at-step", 3, ranks=2)
    assert cache_file(photos).stat().st_mtime_ns == written
    shutil.rmtree(photos.path / "cache")
    photos.train("run", *CACHED, "--resume", "--stop-at-step", 6, ranks=2)
    run = photos.train("run", *CROPS, "--resume", ranks=2)
    assert run.stderr == ""
    assert_same_run(run, unbroken)
    scores = json.loads(photos.cairn("eval", "unbroken", "--json").stdout)
    assert scores | {"epoch": 2} == unbroken.events("eval")[-1]


@pytest.mark.long(but=["autoencoder", "classification"])
@pytest.mark.parametrize("task", ["classification", "autoencoder", "detection"])
def test_only_random_crops_have_other_pixels_than_without_a_cache(photos, task):
    words = [*DATA, "train.global_batch=12", "augment.crop=padded"]
    if task != "classification":
        set_task(photos, task)
        words = ["data.cache_side=56"]
    if task == "autoencoder":
        words = [*DATA[:2], "data.frame_size=[24,20]", "augment.flip=0.5"]
    words.append("train.epochs=2")
    cached = photos.train("cached", *words, "data.cache=cache")
    assert all(cache_file(photos, split).stat().st_blocks > 0 for split in ("train", "val"))
    assert_same_run(cached, photos.train("plain", *words))


def test_a_crop_shows_the_same_part_as_without_a_cache(photos):
    plain = preview(photos, *CROPS)
    gap = np.abs(preview(photos, *CACHED) - plain).mean()
    assert 0 < gap < np.abs(preview(photos, *CROPS, "seed=2") - plain).mean() / 8


def test_a_cache_is_not_added_silently_to_a_run_that_crops(photos):
    photos.train("run", *CROPS, "--stop-at-step", 1)
    error = photos.train("run", *CACHED, "--resume", code=2).stderr
    assert 'data.cache_side: "auto" -> 32' in error
    photos.train("run", *CACHED, "--resume", "--allow-changes", "--stop-at-step", 2)


def test_a_kill_damage_and_a_cut_lose_only_time(photos):
    process = photos.start_training("killed", *CACHED, *ENDLESS, ranks=2, until_step=1)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    expected = preview(photos, *CROPS, "data.cache_side=32")
    assert np.array_equal(preview(photos, *CACHED), expected)
    path, whole, dice = cache_file(photos), cache_file(photos).read_bytes(), random.Random(1)
    flipped = bytearray(whole)
    for _ in range(60):
        flipped[dice.randrange(len(whole))] ^= 1 << dice.randrange(8)
    slot = len(whole) // 48
    for contents in [flipped, whole[:-5000], whole[slot:], dice.randbytes(len(whole)), b""]:
        path.write_bytes(contents)
        assert np.array_equal(preview(photos, *CACHED), expected)


def test_changed_images_are_noticed_even_with_their_old_length_and_time(photos):
    first, second = (photos.path / f"photos/train/0/{name}.bmp" for name in "ab")
    write_photo(first, (40, 40), 1)
    before = preview(photos, *CACHED, "seed=3")
    old = first.stat()
    write_photo(first, (40, 40), 2)
    os.utime(first, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert first.stat().st_size == old.st_size
    after = preview(photos, *CACHED, "seed=3")
    assert not np.array_equal(before, after)
    assert np.array_equal(after, preview(photos, *CROPS, "data.cache_side=32", "seed=3"))
    # A new file moves the later ones to other slots of the same cache.
    write_photo(second, (40, 40), 3)
    assert np.array_equal(preview(photos, *CACHED), preview(photos, *CROPS, "data.cache_side=32"))
    assert cache_file(photos).exists()


def test_a_bad_image_is_reported_as_without_a_cache(photos):
    photos.train("sound", *CACHED, "train.epochs=1")
    (photos.path / "photos/train/1/01.jpg").write_bytes(b"\xff\xd8 no more")
    assert "01.jpg" in photos.train("run", *CACHED, code=2).stderr
    words = [f"--set={word}" for word in CACHED]
    assert "01.jpg" in str(photos.cairn("data", "check", "-c", "run.yaml", *words, code=2))


def assert_warns_once_and_trains_alike(photos, run, cause):
    warnings = re.findall(r"data.cache takes no more images, because (.*); the rest", run.stderr)
    assert 1 <= len(warnings) <= 2  # One for each split.
    assert all(cause in warning for warning in warnings)
    assert_same_run(run, photos.train("plain", *CROPS, "data.cache_side=32"))


def test_a_full_disk_gives_a_warning_and_keeps_some_room(photos):
    disk = photos.path / "cache"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", disk]).returncode:
        skip_for_want_of("the right to mount a small file system")
    try:
        run = photos.train("run", *CACHED, "data.workers=0")
        assert 0 < shutil.disk_usage(disk).free < 20_000
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert_warns_once_and_trains_alike(photos, run, "is nearly full")


def test_a_refused_write_gives_a_warning(photos):
    words = photos.train_words("run", *CACHED)
    run = photos.folder("run")
    run.stderr = photos.cairn("--fsize=200000", CAIRN, *words, program="prlimit").stderr
    assert_warns_once_and_trains_alike(photos, run, "File too large")


def test_a_folder_that_cannot_be_made_gives_a_warning(photos):
    (photos.path / "cache").write_text("a file")
    assert_warns_once_and_trains_alike(photos, photos.train("run", *CACHED), "/cache")
    assert (photos.path / "cache").read_text() == "a file"


def test_data_that_needs_no_decoding_is_left_alone(project):
    run = project.train("run", "data.cache=cache", "--stop-at-step", 1)
    assert "training images are not image files" in run.stdout
    assert not (project.path / "cache").exists()
