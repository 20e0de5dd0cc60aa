"""Decoding and transforms against Pillow and timm."""

import io
import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from timm.data.readers.reader_image_folder import find_images_and_targets
from timm.data.transforms import RandomResizedCropAndInterpolation

from reference import RAW, levels, noise, probe


def class_folder(root, name="a"):
    folder = root / "images" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("size", "crop_pct"), [(224, 0.875), (33, 0.95), (64, 1.0)])
def test_validation_input_is_timms(tmp_path, interpolation, size, crop_pct):
    folder = class_folder(tmp_path)
    for index, shape in enumerate([(500, 375), (333, 501), (64, 64), (20, 9), (1, 1), (1200, 70)]):
        noise(*shape, seed=index).save(folder / f"{index}.{'png' if index % 2 else 'jpg'}")
    ours = probe(
        tmp_path,
        "batches",
        0,
        "data.train=images",
        f"data.image_size={size}",
        f"data.crop_pct={crop_pct}",
        f"data.interpolation={interpolation}",
    )
    transform = create_transform(size, crop_pct=crop_pct, interpolation=interpolation)
    theirs = torch.stack([transform(Image.open(path)) for path in sorted(folder.iterdir())])
    torch.testing.assert_close(ours["val.images"], theirs, rtol=0, atol=1e-5)


def test_files_are_decoded_by_content_as_pillow_does(tmp_path):
    folder, image = class_folder(tmp_path), noise(32, 32)
    for mode in ("L", "P", "1", "LA", "RGBA"):
        image.convert(mode).save(folder / f"{mode}.png")
    image.convert("P").save(folder / "transparent.png", transparency=3)
    image.convert("L").save(folder / "grey.JPEG")
    image.convert("CMYK").save(folder / "cmyk.jpg")
    image.save(folder / "progressive é.jpg", progressive=True)
    image.save(folder / "really a png.jpg", format="PNG")
    (folder / "trailing.jpg").write_bytes((folder / "grey.JPEG").read_bytes() + b"after the end")
    paths = sorted(folder.iterdir())
    theirs = [np.asarray(Image.open(path).convert("RGBA").convert("RGB")) for path in paths]
    grey = np.asarray(image.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "zz 16 bits.png")
    theirs.append(np.stack([grey] * 3, axis=-1))
    np.testing.assert_array_equal(
        levels(probe(tmp_path, "batches", 0, "data.train=images", *RAW)["val.images"]), theirs
    )


def test_random_resized_crops_are_distributed_as_timms(tmp_path):
    # Red is x and green is y, so a crop's corners can be read from its pixels.
    x, y = np.meshgrid(np.arange(256, dtype=np.uint8), np.arange(192, dtype=np.uint8))
    image = Image.fromarray(np.stack([x, y, x], axis=-1))
    image.save(class_folder(tmp_path) / "ramp.png")
    count = 1500
    result = probe(
        tmp_path, "batches", count, "data.train=images", "augment.crop=random_resized", *RAW
    )
    crops = levels(torch.cat([result[f"{epoch}.images"] for epoch in range(count)])).astype(float)
    left, right, top, bottom = (
        crops[:, 0, 0, 0],
        crops[:, 0, -1, 0],
        crops[:, 0, 0, 1],
        crops[:, -1, 0, 1],
    )
    ours = np.stack(
        [
            (left + right) / 2,
            (top + bottom) / 2,
            abs(right - left) * 32 / 31,
            (bottom - top) * 32 / 31,
        ]
    )
    assert np.mean(right < left) == pytest.approx(0.5, abs=0.04)

    random.seed(0)
    draws = [
        RandomResizedCropAndInterpolation.get_params(image, (0.08, 1), (3 / 4, 4 / 3))
        for _ in range(20000)
    ]
    top, left, height, width = np.array(draws, float).T
    theirs = np.stack([left + (width - 1) / 2, top + (height - 1) / 2, width, height])
    quantiles = [0.1, 0.25, 0.5, 0.75, 0.9]
    np.testing.assert_allclose(
        np.quantile(ours, quantiles, axis=1), np.quantile(theirs, quantiles, axis=1), atol=5
    )


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
def test_decoding_only_the_crop_changes_no_pixel(tmp_path, subsampling, progressive):
    path = class_folder(tmp_path) / "1.jpg"
    noise(203, 157).save(path, subsampling=subsampling, progressive=progressive)
    words = ["data.train=images", "augment.crop=random_resized", "data.reduced_decoding=false"]
    parts = probe(tmp_path, "batches", 200, *words)
    Image.open(io.BytesIO(path.read_bytes())).save(path, format="PNG")
    torch.testing.assert_close(parts, probe(tmp_path, "batches", 200, *words), rtol=0, atol=0)


def test_reduced_decoding_stays_close_to_the_full_one(tmp_path):
    noise(100, 75).resize((1600, 1200), Image.BICUBIC).save(
        class_folder(tmp_path) / "1.jpg", quality=90
    )
    # The whole image, since the edges of another crop would also move to whole decoded pixels.
    words = [
        "data.train=images",
        "augment={crop: random_resized, scale: [1, 1], ratio: [1.3333, 1.3334]}",
    ]
    full, reduced = (
        probe(tmp_path, "batches", 1, *words, "data.image_size=96", f"data.reduced_decoding={on}")[
            "0.images"
        ]
        for on in (False, True)
    )
    assert 0 < (full - reduced).abs().mean() < 0.1 * full.std()


def test_classes_are_timms_and_hidden_files_are_not_samples(project):
    names = [
        "b",
        "A",
        "class10",
        "class9",
        "class 8",
        "9",
        "10",
        "n01",
        "ü",
        'say "hi"',
        "c_1",
        "c-2",
    ]
    for name in names:
        for number in (1, 2):
            noise(8, 8).save(class_folder(project.path, name) / f"{number}.png")
    _, theirs = find_images_and_targets(str(project.path / "images"))
    noise(8, 8).save(class_folder(project.path, ".ipynb_checkpoints") / "1.png")
    (project.path / "images/b/._1.png").write_text("a resource fork")
    (project.path / "images/b/notes.txt").write_text("not an image")
    run = project.train(
        "run", "data.train=images", "data.val=null", "train.global_batch=12", "--stop-at-step", 1
    )
    assert run.manifest()["classes"] == list(theirs)
    assert run.manifest()["data"]["train"]["samples"] == 2 * len(names)
    assert "b/notes.txt" in run.stderr


def encoded(kind):
    buffer = io.BytesIO()
    noise(64, 64).save(buffer, format=kind)
    return buffer.getvalue()


def huge_jpeg():
    data = encoded("JPEG")
    size = data.index(b"\xff\xc0") + 5
    return data[:size] + b"\xf0\x00\xf0\x00" + data[size + 4 :]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<html>", "neither"),
        (encoded("JPEG")[:-900], "Premature end"),
        (encoded("PNG")[:-900], "cut short"),
        (huge_jpeg(), "61440x61440 pixels"),
    ],
    ids=["empty", "text", "short jpeg", "short png", "huge"],
)
def test_a_bad_image_is_named(project, data, message):
    (class_folder(project.path) / "bad.jpg").write_bytes(data)
    noise(8, 8).save(class_folder(project.path, "b") / "good.png")
    error = project.train(
        "run", "data.train=images", "data.val=null", "train.global_batch=1", code=2
    ).stderr
    assert "images/a/bad.jpg" in error
    assert message in error
