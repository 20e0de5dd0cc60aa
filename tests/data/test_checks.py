"""Data that can be read, but probably not as its owner means it."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from datasets_on_disk import (
    BOX,
    DETECTION,
    check,
    classes,
    coco,
    encoded,
    picture,
    put,
    tar_of,
    voc,
    yolo,
)
from harness import ROOT, fashion, write_folder

ANT = encoded(picture("ant"))
PAIR = {"d/a.png": None, "d/b.png": None}
KITES = {"d/images/0.png": None, "d/Annotations/0.xml": voc()}


def table(*labels):
    rows = "".join(f"{number}.png,{label}\n" for number, label in enumerate(labels))
    return {f"d/{number}.png": None for number in range(len(labels))} | {"d/t.csv": rows}


def outlined_drawing():
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[4:12, 4:12] = (0, 0, 0, 255)
    pixels[6:10, 6:10] = (200, 0, 0, 255)
    return encoded(Image.fromarray(pixels))


def twelve_bits(kind, seed):
    values = np.random.default_rng(seed).integers(0, 4096, (16, 16), np.uint16)
    return encoded(Image.fromarray(values), kind)


# The files, the settings, and a pattern for the warning.
DOUBTS = {
    "a copy in both splits": (
        classes("d") | classes("v") | {"d/ant/0.png": ANT, "v/ant/x.png": ANT},
        ["d", "data.val=v"],
        r"1 validation image is in the training data too.*v/ant/x.png \(d/ant/0.png\)",
    ),
    "a copy in another format": (
        classes("d")
        | classes("v")
        | {"d/ant/0.png": ANT, "v/bee/x.bmp": encoded(picture("ant"), "BMP")},
        ["d", "data.val=v"],
        r"training data too.*v/bee/x.bmp \(d/ant/0.png\)",
    ),
    "a copy in a shard": (
        classes("d", "01") | {"d/0/0.png": ANT, "v.tar": tar_of([("k.png", ANT), ("k.cls", "0")])},
        ["d", "data.val=v.tar"],
        r"training data too.*v.tar/k.png \(d/0/0.png\)",
    ),
    "a row in both tables": (
        table("x", "y") | {"d/v.csv": "./1.png,y\n"},
        ["d/t.csv", "data.val=d/v.csv"],
        r"training data too.*1.png",
    ),
    "an image in two classes": (
        classes("d") | {"d/ant/0.png": ANT, "d/bee/9.png": ANT},
        ["d"],
        r"other labels: d/bee/9.png \(d/ant/0.png\)",
    ),
    "a repeated row": (
        PAIR | {"d/t.csv": "a.png,x\nb.png,y\na.png,x\n"},
        ["d/t.csv"],
        "count twice: d/a.png",
    ),
    "splits as classes": (classes("d/train") | classes("d/val"), ["d"], "the classes train, val"),
    "splits within classes": (
        classes("d/ant", ["train", "test"]) | classes("d/bee", ["train"]),
        ["d"],
        "several splits, such as d/ant/test/0.png",
    ),
    "masks as a class": (classes("d", ["images", "masks"]), ["d"], "the classes images, masks"),
    "one class": (classes("d", ["photos"]), ["d"], "the one class photos"),
    "ids as classes": (table(*range(100, 109)), ["d/t.csv"], "9 of 9 classes have a single image"),
    "measurements": (table(0.5, 1.25), ["d/t.csv"], "measurements.*0.5, 1.25"),
    "several labels": (table("cat", "dog", "cat dog"), ["d/t.csv"], 'lists.*"cat dog"'),
    "a no-break space": (classes("d", ["a b", "a\xa0b"]), ["d"], "count as two classes"),
    "two spellings of an accent": (
        table("caf\xe9", "cafe\u0301"),
        ["d/t.csv"],
        "count as two classes",
    ),
    "a missing label": (table("cat", "NaN"), ["d/t.csv"], 'stand for an empty one: "NaN"'),
    "a class that validation lacks": (
        classes("d") | classes("v", ["ant"]),
        ["d", "data.val=v"],
        'v has no validation images.*"bee"',
    ),
    "an unused column": (
        PAIR | {"d/t.csv": "path,label,split\na.png,x,train\nb.png,y,test\n"},
        ["d/t.csv"],
        'passing over: "split".*data.label_column',
    ),
    "two columns of labels": (
        PAIR | {"d/t.csv": "path,class,label\na.png,x,0\nb.png,y,1\n"},
        ["d/t.csv"],
        'the label in "label", passing over: "class"',
    ),
    "extra cells": (
        PAIR | {"d/t.csv": "path,label\na.png,x\nb.png,y,z\n"},
        ["d/t.csv"],
        r't.csv: passing over the extra cells of: line 3 \("z"\)',
    ),
    "an unlisted image": (
        table("x", "y") | {"d/new.png": None},
        ["d/t.csv"],
        "leaves out 1 image.*d/new.png",
    ),
    "images in two folders": (
        table("x", "y") | {"d/images/0.png": None, "d/images/1.png": None},
        ["d/t.csv"],
        "although d/images has images of those names too; data.images",
    ),
    "an id with two images": (
        PAIR | {"d/a.jpg": None, "d/t.csv": "id,label\na,x\nb,y\n"},
        ["d/t.csv"],
        "only in the extension: d/a.jpg",
    ),
    "12-bit PNG": (
        {f"d/{name}/0.png": twelve_bits("PNG", seed) for seed, name in enumerate("ab")},
        ["d"],
        "level 16 of 255: d/a/0.png.*data.white_level",
    ),
    "12-bit TIFF among others": (
        classes("d") | {"d/ant/deep.tif": twelve_bits("TIFF", 0)},
        ["d"],
        "d/ant/deep.tif; set data.white_level",
    ),
    "a blank image": (
        classes("d") | {"d/ant/0.png": encoded(Image.new("RGB", (9, 9)))},
        ["d"],
        "one colour: d/ant/0.png",
    ),
    "outlines that need their alpha": (
        classes("d") | {"d/ant/0.png": outlined_drawing()},
        ["d"],
        "transparency: d/ant/0.png",
    ),
    "an augmentation without effect": (
        classes("d"),
        ["d", "data.image_size=32", "augment.scale=[0.5,1]"],
        "augment.scale and augment.ratio have no effect",
    ),
    "a repeated box": (
        yolo("d", text=BOX * 2),
        ["d", DETECTION],
        "repeat an earlier one: d/labels/0.txt:2",
    ),
    "a box of two classes": (
        yolo("d", text=BOX + "1" + BOX[1:]),
        ["d", DETECTION],
        "another class: d/labels/0.txt:2",
    ),
    "a misnamed label file": (
        yolo("d") | {"d/images/2.png": None, "d/labels/2.png.txt": BOX},
        ["d", DETECTION],
        "no image uses these label files: d/labels/2.png.txt",
    ),
    "two label files": (
        yolo("d") | {"d/Annotations/1.xml": voc()},
        ["d", DETECTION],
        "d/labels/1.txt and not d/Annotations/1.xml.*data.labels",
    ),
    "two images of one label file": (
        yolo("d") | {"d/images/1.jpg": None},
        ["d", DETECTION],
        "more than one image: d/labels/1.txt",
    ),
    "an image of another format": (
        yolo("d") | {"d/images/2.gif": None},
        ["d", DETECTION],
        "images/2.gif",
    ),
    "two files of names": (
        yolo("d") | {"d/labels/classes.txt": "kite", "d/data.yaml": "names: [crab]"},
        ["d", DETECTION],
        "although d/data.yaml has others; data.class_names",
    ),
    "an empty name": (
        yolo("d") | {"d/data.yaml": "names:\n- \n"},
        ["d", DETECTION],
        'empty one: "null"',
    ),
    "a blank line among names": (
        yolo("d") | {"d/classes.txt": "kite\n\ncrab\n"},
        ["d", DETECTION],
        "classes.txt:2: this blank line",
    ),
    "a name twice": (
        yolo("d") | {"d/data.yaml": "names: [a, a]"},
        ["d", DETECTION],
        'count as one: "a"',
    ),
    "too few names": (
        yolo("d") | {"d/data.yaml": "nc: 2\nnames: [a]"},
        ["d", DETECTION],
        "nc is 2",
    ),
    "keypoints without their shape": (
        yolo("d", text="0 0.5 0.5 0.4 0.4 0.4 0.4 0.6 0.6\n"),
        ["d", DETECTION],
        "d/labels/0.txt:1.*kpt_shape",
    ),
    "corners in place of sizes": (
        {"d/0.png": None, "d/a.json": coco(["0.png"], box=(8, 8, 14, 14))},
        ["d/a.json", DETECTION],
        "past the image's edge: d/a.json",
    ),
    "shares in place of pixels": (
        KITES | {"d/Annotations/0.xml": voc(box=(0.2, 0.2, 0.7, 0.7))},
        ["d", DETECTION],
        "within the first pixel: d/Annotations/0.xml",
    ),
    "labels for another size": (
        KITES | {"d/Annotations/0.xml": voc(size=(96, 64))},
        ["d", DETECTION],
        "d/images/0.png is 16x16, but its labels are for 96x64",
    ),
    "a box in an unknown element": (
        KITES | {"d/images/1.png": None, "d/Annotations/1.xml": voc(tag="Object")},
        ["d", DETECTION],
        r"d/Annotations/1.xml \(a <bndbox>",
    ),
    "an export's top folder": (
        yolo("d/train") | yolo("d/valid"),
        ["d", DETECTION],
        "several splits",
    ),
    "validation without boxes": (
        yolo("d") | yolo("v", text=""),
        ["d", DETECTION, "data.val=v"],
        "v has no validation boxes",
    ),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_is_named_with_its_file(project, case):
    files, settings, pattern = DOUBTS[case]
    put(project, files)
    said = check(project, *settings)
    assert [line for line in said.warnings if re.search(pattern, line)], said.stderr


@pytest.mark.long(but=["a copy in another format", "splits as classes", "labels for another size"])
@pytest.mark.parametrize("case", DOUBTS)
def test_training_gives_the_warnings_that_the_check_does(project, case):
    files, (path, *settings), _ = DOUBTS[case]
    put(project, files)
    model = "ssdlite_mobilenetv3" if DETECTION in settings else "smallnet"
    settings = [f"model.name={model}", "data.image_size=32", *settings]
    wanted = check(project, path, *settings).warnings
    words = [f"--set={word}" for word in (f"data.train={path}", "train.global_batch=1", *settings)]
    training = project.start("train", "--stop-at-step=1", *words)
    said = training.communicate()[1].replace(f"{project.path}/", "")
    assert set(wanted) <= set(said.splitlines())


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_sound_data_gets_no_warning(project, task):
    make = yolo if task == "detection" else classes
    put(project, make("d") | make("v"))
    assert check(project, "d", f"task={task}", "data.val=v").warnings == []


def test_copies_are_found_in_data_that_is_too_large_to_decode_at_the_start(project):
    write_folder(project.path / "d", *fashion("train", 2100))
    write_folder(project.path / "v", *fashion("t10k", 50))
    original = sorted(project.path.glob("d/3/*"))[-1]
    shutil.copy(original, project.path / "v/3/copy.png")
    (project.path / "v/3/link.png").symlink_to(sorted(project.path.glob("d/3/*"))[7])
    words = ["data.train=d", "data.val=v", "--resume", "--stop-at-step"]
    said = project.train("run", *words, 1).stderr
    assert "2 validation images are in the training data too" in said
    assert f"copy.png ({original})" in said
    assert "training data too" not in project.train("run", *words, 2).stderr


def held_out(project, *settings):
    """`check` names each empty file under its side of the split."""
    report = check(project, "d", "data.val_split=0.25", *settings, code=2).report
    return {re.search(r"\w+/[\w.]+\.png", line)[0] for line in report["val"]["bad"]}


def test_a_new_file_moves_no_other_across_the_split(project):
    put(project, dict.fromkeys(classes("d", each=200), b""))
    before = held_out(project)
    assert 70 < len(before) < 130  # 100, give or take 3.5 standard deviations
    new = {"ant/00.png", "aardvark/0.png", *(f"bee/x{number}.png" for number in range(30))}
    put(project, {f"d/{name}": b"" for name in new})
    (project.path / "d/ant/7.png").unlink()
    assert held_out(project) - new == before - {"ant/7.png"}
    assert held_out(project, "data.split_seed=1") - new != before - {"ant/7.png"}


def test_augmented_copies_of_one_photograph_stay_on_one_side(project):
    copies = [f"d/{c}/p{n}_jpg.rf.{copy}.png" for c in "ab" for n in range(20) for copy in "xyz"]
    put(project, dict.fromkeys(copies, b""))
    found = held_out(project)
    assert len(found) == 3 * len({name.split(".rf.")[0] for name in found})


def test_a_run_from_before_keeps_its_split_and_is_told_when_that_leaks(project):
    fixture = ROOT / "tests/fixtures/split-by-position"
    write_folder(project.path / "images", *fashion("train", 60))
    shutil.copytree(fixture, project.path / "run")
    words = ["train", "--resume=run", "--set=data.train=images", "--set=device=cpu"]
    project.cairn(*words, "--stop-at-step=2")
    run = project.folder("run")
    saved = json.loads((fixture / "checkpoints/step-00000001/manifest.json").read_text())
    assert run.manifest(2)["data"] == saved["data"]
    assert run.manifest(2)["config"]["data"]["split_by"] == "position"
    put(project, ["images/0/new.png"])
    assert "has trained on" in project.cairn(*words, "--allow-changes", "--stop-at-step=3").stderr


def test_trials_stay_whole_and_a_twelve_bit_range_is_named(project):
    lengths = [2**power for power in range(8)]
    with h5py.File(project.path / "v.h5", "w") as file:
        for length in lengths:
            values = np.random.default_rng(length).integers(0, 4096, (length, 8, 8), np.uint16)
            file[f"trial_{length}"] = values
    words = ["task=autoencoder", "data.val_split=0.4"]
    said = check(project, "v.h5", *words)
    assert "set data.white_level" in said.stderr
    assert not check(project, "v.h5", *words, "data.white_level=4095").warnings
    # The count's bits are the trials that were held out. Emptying one takes exactly it away.
    count = said.report["val"]["samples"]
    for length in (128, 64, 32):
        with h5py.File(project.path / "v.h5", "a") as file:
            del file[f"trial_{length}"]
        assert check(project, "v.h5", *words).report["val"]["samples"] == count % length


def test_bad_labels_are_not_called_undecodable(project):
    put(project, yolo("d", 3) | {"d/labels/0.txt": "kite\n", "d/images/1.png": b"?"})
    said = project.cairn("data", "check", "d", f"--set={DETECTION}", code=2).stdout
    assert "3 images, of which 1 cannot be decoded and 1 has bad labels" in said
