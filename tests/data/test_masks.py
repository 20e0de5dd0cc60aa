"""Masks as people save them give the classes of the plain ones, or are named before training."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image
from tasks import set_task

COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 64], *[[224, 224, 192]] * 253], np.uint8)
SHORT = ["train.epochs=1", "ema.decay=null"]


@pytest.fixture(autouse=True)
def _tiles(project):
    set_task(project, "segmentation")


def rewrite(project, change, pattern="*/*"):
    """`change` returns an array or an image, or saves the mask itself."""
    for path in sorted(project.path.glob(f"tiles/masks/{pattern}")):
        mask = np.array(Image.open(path))
        path.unlink()
        if (new := change(mask, path)) is not None:
            (Image.fromarray(new) if isinstance(new, np.ndarray) else new).save(path)


def with_palette(mask, palette=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(palette.tobytes())
    return image


def scores_of(run):
    event = run.events("eval")[-1]
    return run.column("loss"), event["miou"], [row["pixels"] for row in event["per_class"]]


def test_every_way_of_saving_masks_gives_the_same_run(project):
    plain = {path: path.read_bytes() for path in project.path.glob("tiles/masks/*/*")}
    expected = scores_of(project.train("plain", *SHORT))
    void = 'data.ignore_values=["#e0e0c0"]'
    tables = {
        "labelmap.txt": "# label:color_rgb:parts:actions\n"
        "sky:0,0,0::\nred car:128,0,0::\nsea:0,128,64::\n",
        "class_dict.csv": "\ufeffname, r, g, b\r\n"
        "sky, 0, 0, 0\r\nred car, 128, 0, 0\r\nsea, 0, 128, 64\r\n",
        "classes.txt": "0 0 0\tsky\n128 0 0\tred car\n0 128 64\tsea\n",
    }
    forms = [
        (lambda mask, _: with_palette(mask), [], None),
        (lambda mask, _: with_palette(mask), [], "labelmap.txt"),
        (lambda mask, _: mask, [], "class_dict.csv"),
        (lambda mask, _: COLOURS[mask], [void], "class_dict.csv"),
        (lambda mask, _: Image.fromarray(COLOURS[mask]).convert("RGBA"), [void], "classes.txt"),
        (
            lambda mask, _: COLOURS[mask],
            ['data.mask_values=["#000000", "128,0,0", "#008040"]', "data.ignore_values=[others]"],
            None,
        ),
        (lambda mask, _: Image.fromarray(mask).convert("RGB"), [], None),
        (lambda mask, _: Image.fromarray(mask).quantize(), [], None),
        (lambda mask, _: mask.astype(np.uint16), [], None),
        (
            lambda mask, _: mask + np.uint8(1),
            ["data.mask_values=[1, 2, 3]", "data.ignore_values=[0]"],
            None,
        ),
        (
            lambda mask, path: np.save(path.with_suffix(".npy"), mask.astype(np.int8).astype(int)),
            [],
            None,
        ),
        (
            lambda mask, path: tifffile.imwrite(path.with_name(f"{path.stem}_mask.tif"), mask),
            [],
            None,
        ),
        (lambda mask, path: with_palette(mask).save(path.with_suffix(".tif")), [], None),
    ]
    for number, (change, words, table) in enumerate(forms):
        rewrite(project, change)
        if table:
            (project.path / "tiles" / table).write_text(tables[table])
        run = project.train(f"run{number}", *SHORT, *words)
        assert scores_of(run) == expected, number
        if table:
            assert run.manifest()["classes"] == ["sky", "red car", "sea"]
            (project.path / "tiles" / table).unlink()
        for path in list(project.path.glob("tiles/masks/*/*")):
            path.unlink()
        for path, contents in plain.items():
            path.write_bytes(contents)


def test_0_and_255_are_two_classes_and_a_resume_reads_them_so(project):
    rewrite(project, lambda mask, _: (mask == 1).astype(np.uint8))
    expected = scores_of(project.train("plain", *SHORT))
    rewrite(project, lambda mask, _: mask * np.uint8(255))
    project.train("run", *SHORT, "--stop-at-step", 2)
    run = project.train("run", *SHORT, "--resume")
    assert (scores_of(run), run.manifest()["classes"]) == (expected, ["background", "foreground"])
    rewrite(project, lambda mask, _: mask > 0)
    assert scores_of(project.train("bits", *SHORT)) == expected


def turn_by_exif(mask, path):
    exif = Image.Exif()
    exif[0x112] = 3
    image = path.parents[2] / "images/train" / path.name
    Image.open(image).save(image, exif=exif)
    return mask


def save_twice(mask, path):
    Image.fromarray(mask).save(path.with_suffix(".tif"))
    return mask


FAULTS = {
    "missing": ("train/007*", lambda *_: None, "has no mask for these images: .*007.png"),
    "twice": ("train/007*", save_twice, "several masks: 007.png"),
    "size": (
        "val/103*",
        lambda mask, _: mask[1:],
        r"103.png has 75x21 pixels, but its mask has 75x20",
    ),
    "no class": (
        "val/103*",
        lambda mask, _: mask | 4,
        "103.png has the value 4, but the classes are 0 to 2",
    ),
    "255 in val": (
        "val/*",
        lambda mask, _: (mask == 1) * np.uint8(255),
        "only the first class and 255",
    ),
    "jpeg": (
        "*/*",
        lambda mask, path: Image.fromarray(mask).save(path.with_suffix(".jpg")),
        "000.jpg is a JPEG",
    ),
    "colours": ("*/*", lambda mask, _: COLOURS[mask], 'no table says.*"#008040"'),
    "greys": (
        "*/*",
        lambda mask, _: np.minimum(mask, 2) * np.uint8(100),
        "values 0, 100, 200.*data.mask_values",
    ),
    "smoothed": (
        "*/*",
        lambda mask, _: (
            Image.fromarray((mask == 1) * np.uint8(255)).resize((33, 21)).resize((40, 30))
        ),
        "smoothed",
    ),
    "1 or 255": (
        "*/*",
        lambda mask, path: (mask == 1) * np.uint8(1 if int(path.stem) % 2 else 255),
        "255 may be a class or be ignored",
    ),
    "palettes": (
        "*/*",
        lambda mask, path: with_palette(mask, np.roll(COLOURS, int(path.stem) % 2, 1)),
        "different colours",
    ),
    "fractions": (
        "train/007*",
        lambda mask, path: tifffile.imwrite(path.with_suffix(".tif"), mask / 2),
        "007.tif has the value .*whole numbers",
    ),
    "one-hot": (
        "*/*",
        lambda mask, path: np.save(path.with_suffix(".npy"), np.eye(5)[mask % 5]),
        "000.npy has 5 channels",
    ),
    "exif": ("train/007*", turn_by_exif, "007.png is turned by its EXIF data"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_mask_is_named_before_training(project, fault):
    pattern, change, message = FAULTS[fault]
    rewrite(project, change, pattern)
    run = project.train("run", code=2)
    assert re.search(message, run.stderr), run.stderr
    assert not run.events("step")


def test_bad_masks_are_listed_or_skipped_and_a_changed_one_is_noticed(project):
    rewrite(project, lambda mask, _: mask[1:], "val/103*")
    rewrite(project, lambda *_: None, "train/007*")
    report = json.loads(project.cairn("data", "check", "-c", "run.yaml", "--json", code=2).stdout)
    assert [len(report[split]["bad"]) for split in ("train", "val")] == [1, 1]
    words = ["data.bad_images=skip"]
    assert project.train("run", *words, "--stop-at-step", 4).events("eval")[0]["samples"] == 6
    rewrite(project, lambda mask, _: mask[::-1].copy(), "train/008*")
    assert "data.train: 46 samples" in project.train("run", *words, "--resume", code=2).stderr


def test_shards_and_a_split_keep_each_mask_with_its_image(project):
    rewrite(project, lambda mask, _: COLOURS[np.minimum(mask, 2)])
    (project.path / "tiles/classes.txt").write_text("sky #000000\ncar #800000\nsea #008040\n")
    expected = project.train("run", *SHORT).events("eval")[0]
    project.cairn("data", "pack", "tiles/images/val", "--set=task=segmentation", "-o", "packed")
    cells = {
        column: [
            {"bytes": path.read_bytes(), "path": path.name}
            for path in sorted(project.path.glob(f"tiles/{kind}/val/*"))
        ]
        for column, kind in (("pixel_values", "images"), ("annotation", "masks"))
    }
    pq.write_table(pa.table(cells), project.path / "val.parquet", row_group_size=3)
    for data in ("packed", "val.parquet"):
        found = json.loads(project.cairn("eval", "run", "--data", data, "--json").stdout)
        assert found["per_class"] == expected["per_class"]
    words = ["data.train=packed", "data.val=null", "data.val_split=0.3", "train.global_batch=2"]
    assert project.train("shards", *SHORT, *words).manifest()["classes"] == ["sky", "car", "sea"]


def test_the_defaults_follow_the_data_and_stay_on_a_resume(project):
    (project.path / "run.yaml").write_text(
        "task: segmentation\nthreads: 1\nmodel: {name: unet, width: 8}\n"
        "data: {train: tiles/images/train}\n"
    )
    project.train("run", "--stop-at-step", 1)
    project.train("run", "--resume", "--stop-at-step", 2)
    project.cairn("train", "--resume", "run", "--stop-at-step", 3)
    config = project.folder("run").manifest(3)["config"]
    assert (config["data"]["image_size"], config["data"]["window"]) == ([40, 30], [40, 30])
    assert (config["train"]["global_batch"], config["train"]["epochs"]) == (8, 100)
