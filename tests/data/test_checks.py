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
    voc,
    yolo,
)
from harness import ROOT, fashion, write_folder
from reference import probe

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


# The files, the settings, and a pattern for the message.
REFUSALS = {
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
    "two columns of labels": (
        PAIR | {"d/t.csv": "path,class,label\na.png,x,0\nb.png,y,1\n"},
        ["d/t.csv"],
        'both "label" and "class".*data.label_column',
    ),
    "extra cells": (
        PAIR | {"d/t.csv": "path,label\na.png,x\nb.png,y,z\n"},
        ["d/t.csv"],
        r't.csv has more cells than columns in: line 3 \("z"\)',
    ),
    "images in two folders": (
        table("x", "y") | {"d/images/0.png": None, "d/images/1.png": None},
        ["d/t.csv"],
        "in d or those in d/images; set data.images",
    ),
    "an id with two images": (
        PAIR | {"d/a.jpg": None, "d/t.csv": "id,label\na,x\nb,y\n"},
        ["d/t.csv"],
        "only in the extension: d/a.jpg",
    ),
    "a band of infrared": (
        classes("d")
        | {
            "d/ant/0.tif": encoded(
                Image.merge("RGBA", [*picture(1).split(), picture(2).split()[0]]), "TIFF"
            )
        },
        ["d"],
        "further channel.*d/ant/0.tif",
    ),
    "12-bit PNG": (
        {f"d/{name}/0.png": twelve_bits("PNG", seed) for seed, name in enumerate("ab")},
        ["d", "data.float_levels=false"],
        "level 16 of 255: d/a/0.png.*data.white_level",
    ),
    "12-bit TIFF among others": (
        classes("d") | {"d/ant/deep.tif": twelve_bits("TIFF", 0)},
        ["d"],
        "d/ant/deep.tif; set data.white_level",
    ),
    "two label files": (
        yolo("d") | {"d/Annotations/1.xml": voc()},
        ["d", DETECTION],
        "d/labels/1.txt and d/Annotations/1.xml.*data.labels",
    ),
    "two images of one label file": (
        yolo("d") | {"d/images/1.jpg": None},
        ["d", DETECTION],
        "more than one image: d/labels/1.txt",
    ),
    "two files of names": (
        yolo("d") | {"d/labels/classes.txt": "kite", "d/data.yaml": "names: [crab]"},
        ["d", DETECTION],
        "d/data.yaml give the classes other names; set data.class_names",
    ),
    "a blank line among names": (
        yolo("d") | {"d/classes.txt": "kite\n\ncrab\n"},
        ["d", DETECTION],
        "classes.txt:2: this blank line",
    ),
    "too few names": (
        yolo("d") | {"d/data.yaml": "nc: 2\nnames: [a]"},
        ["d", DETECTION],
        "nc is 2",
    ),
    "shares in place of pixels": (
        KITES | {"d/Annotations/0.xml": voc(box=(0.2, 0.2, 0.7, 0.7))},
        ["d", DETECTION],
        "within the first pixel: d/Annotations/0.xml",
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
    "a class of images that cannot be read": (
        classes("d") | {"d/cow/0.heic": b"?"},
        ["d"],
        "d/cow has only images",
    ),
    "labels that miss their images": (
        {f"d/images/{n}.png": None for n in range(8)}
        | {f"d/labels/x{n}.txt": BOX for n in range(8)}
        | yolo("d"),
        ["d", DETECTION],
        "d/labels/x0.txt",
    ),
}
WARNINGS = {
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
    "a class that validation lacks": (
        classes("d") | classes("v", ["ant"]),
        ["d", "data.val=v"],
        'v has no validation images.*"bee"',
    ),
    "an unlisted image": (
        table("x", "y") | {"d/new.png": None},
        ["d/t.csv"],
        "leaves out 1 image.*d/new.png",
    ),
    "an unlisted image beside one for testing": (
        table("x", "y") | {"d/new.png": None, "d/held.png": None, "d/test.csv": "held.png,x\n"},
        ["d/t.csv"],
        "leaves out 1 image.*: d/new.png;",
    ),
    "an unlisted namesake of an image for testing": (
        table("x", "y") | {"d/new.png": None, "d/e/new.png": None, "d/test.csv": "e/new.png,x\n"},
        ["d/t.csv"],
        "leaves out 1 image.*: d/new.png;",
    ),
    "an unlisted image beside COCO's for testing": (
        {f"d/{name}.png": None for name in ("a", "held", "new")}
        | {"d/train.json": coco(["a.png"]), "d/test.json": coco(["held.png"])},
        ["d/train.json", DETECTION],
        "leaves out 1 image.*: d/new.png;",
    ),
    "a blank image": (
        classes("d") | {"d/ant/0.png": encoded(Image.new("RGB", (9, 9)))},
        ["d"],
        "one colour: d/ant/0.png",
    ),
    "an augmentation without effect": (
        classes("d"),
        ["d", "augment.crop=padded", "augment.scale=[0.5,1]"],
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
    "an image of another format": (
        yolo("d") | {"d/images/2.gif": None},
        ["d", DETECTION],
        "images/2.gif",
    ),
    "an empty name": (
        yolo("d") | {"d/data.yaml": "names:\n- \n"},
        ["d", DETECTION],
        'empty one: "null"',
    ),
    "a name twice": (
        yolo("d") | {"d/data.yaml": "names: [a, a]"},
        ["d", DETECTION],
        'count as one: "a"',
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
}
DOUBTS = REFUSALS | WARNINGS


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_is_named_with_its_file(project, case):
    files, settings, pattern = DOUBTS[case]
    put(project, files)
    said = check(project, *settings, code=2 if case in REFUSALS else 0)
    assert re.search(("error" if case in REFUSALS else "warning") + ": .*" + pattern, said.stderr)


@pytest.mark.long(but=["an image in two classes", "splits as classes", "labels for another size"])
@pytest.mark.parametrize("case", DOUBTS)
def test_training_says_what_the_check_does(project, case):
    files, (path, *settings), _ = DOUBTS[case]
    put(project, files)
    model = "ssdlite_mobilenetv3" if DETECTION in settings else "smallnet"
    settings = [f"model.name={model}", "data.image_size=32", *settings]
    checked = check(project, path, *settings, code=2 if case in REFUSALS else 0)
    wanted = [line for line in checked.stderr.splitlines() if line.startswith(("warning", "error"))]
    words = [f"--set={word}" for word in (f"data.train={path}", "train.global_batch=1", *settings)]
    training = project.start("train", "--stop-at-step=1", *words)
    said = training.communicate()[1].replace(f"{project.path}/", "")
    assert set(wanted) <= set(said.splitlines())


def test_a_drawing_keeps_the_outlines_that_only_its_alpha_shows(project):
    put(project, classes("d") | {"d/ant/0.png": outlined_drawing()})
    pixels = probe(project.path, "batches", 0, "data.train=d", "data.image_size=16")["val.images"][
        0
    ]
    assert pixels[:, 0, 0].sum() > 0 > pixels[:, 4, 4].sum()


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_sound_data_gets_no_warning(project, task):
    make = yolo if task == "detection" else classes
    put(project, make("d") | make("v"))
    assert check(project, "d", f"task={task}", "data.val=v").warnings == []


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


def test_a_run_from_before_keeps_its_split_and_is_refused_when_that_would_leak(project):
    fixture = ROOT / "tests/fixtures/split-by-position"
    write_folder(project.path / "images", *fashion("train", 60))
    shutil.copytree(fixture, project.path / "run")
    words = ["train", "--resume=run", "--set=data.train=images", "--set=device=cpu"]
    project.cairn(*words, "--stop-at-step=2")
    run = project.folder("run")
    saved = json.loads((fixture / "checkpoints/step-00000001/manifest.json").read_text())
    assert all(
        saved["data"][k].items() <= run.manifest(2)["data"][k].items() for k in saved["data"]
    )
    assert run.manifest(2)["config"]["data"]["split_by"] == "position"
    put(project, ["images/0/new.png"])
    assert "has trained on" in project.cairn(*words, "--allow-changes", code=2).stderr


def test_trials_stay_whole_and_a_twelve_bit_range_is_named(project):
    lengths = [2**power for power in range(8)]
    with h5py.File(project.path / "v.h5", "w") as file:
        for length in lengths:
            values = np.random.default_rng(length).integers(0, 4096, (length, 8, 8), np.uint16)
            file[f"trial_{length}"] = values
    words = ["task=autoencoder", "data.val_split=0.4"]
    said = check(project, "v.h5", *words, code=2)
    assert "set data.white_level" in said.stderr
    words.append("data.white_level=4095")
    said = check(project, "v.h5", *words)
    assert not said.warnings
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
