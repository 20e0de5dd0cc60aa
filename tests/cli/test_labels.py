"""Boxes in YOLO's, VOC's and COCO's formats, as people have them."""

import json
import shutil

import pytest
from PIL import Image
from tasks import make_scenes, set_task

from harness import assert_same_run

SHORT = ["--stop-at-step", 2, "data.val=null"]


@pytest.fixture
def scenes(project):
    return set_task(project, "detection").path / "scenes"


def check(project, path, code=0):
    words = ["data", "check", path, "--set", "task=detection", "--json"]
    return json.loads(project.cairn(*words, code=code).stdout)["train"]


def true_counts(scenes):
    coco = json.loads((scenes / "train.json").read_text())
    return {
        c["name"]: sum(a["category_id"] == c["id"] for a in coco["annotations"])
        for c in coco["categories"]
    }


def test_the_three_formats_hold_the_same_boxes(project, scenes):
    voc = make_scenes(project.path / "voc", "--voc")
    yolo = project.train("yolo", "train.epochs=1", ranks=2)
    assert_same_run(
        project.train(
            "coco",
            "train.epochs=1",
            "data.train=scenes/train.json",
            "data.val=scenes/val.json",
            ranks=2,
        ),
        yolo,
    )
    assert check(project, voc / "images/train")["classes"] == true_counts(scenes)
    scores = json.loads(
        project.cairn("eval", "yolo", "--data", voc / "images/val", "--json").stdout
    )
    assert scores | {"epoch": 1} == yolo.events("eval")[-1]


def test_yolo_data_as_tools_export_it(project, scenes):
    counts = true_counts(scenes)
    root = project.path / "export"
    shutil.copytree(scenes / "images/train", root / "train/images")
    shutil.copytree(scenes / "labels/train", root / "train/labels")
    for number, path in enumerate(sorted(root.glob("train/labels/*"))):
        text = path.read_text()
        if not text:
            path.unlink()
            continue
        variants = [
            text.replace("\n", "\r\n"),
            "\ufeff" + text.replace(" ", "\t "),
            f"\n{text}\n\n",
            text.strip(),
        ]
        path.write_text(
            variants[number % 4], encoding="utf-16" if number % 8 == 3 else "utf-8", newline=""
        )
    assert len(list(root.glob("train/labels/*"))) < 46
    assert check(project, root / "train")["classes"] == {
        str(i): count for i, count in enumerate(counts.values())
    }
    for names in (
        json.dumps(list(counts)),
        "".join(f"\n  {i}: {name}" for i, name in enumerate(counts)),
    ):
        (root / "data.yaml").write_text(f"train: ../train/images\nnc: 10\nnames: {names}\n")
        assert list(check(project, root / "train/images")["classes"].items()) == list(
            counts.items()
        )
    (root / "train.txt").write_text(
        "".join(f"./train/images/{index:05}.png\r\n" for index in range(46))
    )
    assert check(project, root / "train.txt")["classes"] == counts


def test_an_outline_counts_as_the_box_around_it(project, scenes):
    for path in scenes.glob("labels/train/*"):
        path.write_text("3 0.5 0.375 0.5 0.25\n")
    boxes = project.train("boxes", *SHORT)
    for path in scenes.glob("labels/train/*"):
        path.write_text("3 0.25 0.3 0.5 0.25 0.75 0.4 0.6 0.5\n")
    assert_same_run(project.train("outlines", *SHORT), boxes)


def test_voc_data_as_it_is_published(project, scenes):
    made, root = make_scenes(project.path / "made", "--voc"), project.path / "VOC2012"
    shutil.copytree(made / "images/train", root / "JPEGImages")
    shutil.copytree(made / "images/val", root / "SegmentationClass")
    shutil.copytree(made / "Annotations/train", root / "Annotations")
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/train.txt").write_text("".join(f"{index:05}\n" for index in range(46)))
    before = project.train("before", f"data.train={root}", *SHORT)
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part><name>"
    for path in root.glob("Annotations/*"):
        text = (
            path.read_text()
            .replace("<width>80", "<width>0")
            .replace("<name>", hand)
            .replace("</xmin><ymin>", ".0 </xmin><ymin>\n")
        )
        path.write_text('<?xml version="1.0" encoding="utf-8"?>\n<!-- café -->' + text)
    assert_same_run(
        project.train("after", f"data.train={root}/ImageSets/Main/train.txt", *SHORT), before
    )


def test_coco_data_as_it_is_published(project, scenes):
    before = project.train("before", *SHORT)
    coco = json.loads((scenes / "train.json").read_text())
    first = coco["annotations"][0]
    coco["annotations"] += [
        first | {"id": 900, "iscrowd": "1"},
        first | {"id": 901, "bbox": [5, 5, 0, 9]},
    ]
    for entry in coco["annotations"]:
        entry |= {"category_id": 7 * entry["category_id"], "segmentation": [[1.5, 2, 3, 4, 5, 6]]}
    first["bbox"] = list(map(str, first["bbox"]))
    coco["categories"] = [entry | {"id": 7 * entry["id"]} for entry in reversed(coco["categories"])]
    path = project.path / "coco/annotations/instances_train2017.json"
    path.parent.mkdir(parents=True)
    path.write_text(
        json.dumps(
            {"info": {"year": {"a": 1}}, "licenses": [{"id": 1}]} | dict(sorted(coco.items()))
        )
    )
    shutil.copytree(scenes / "images/train", project.path / "coco/train2017")
    after = project.train("after", f"data.train={path}", *SHORT)
    assert "no area" in after.stderr
    assert "annotation 901" in after.stderr
    assert_same_run(after, before)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0.5 0.5 0.2", "this line has 4 numbers"),
        ("1 0.5 0.5 0.2 0.2 0.9", "this line has 6 numbers"),
        ("1 0,5 0,5 0,2 0,2", '"0,5" is not a number'),
        ("1 nan 0.5 0.2 0.2", '"nan" is not a number'),
        ("10 0.5 0.5 0.2 0.2", "the class is 10, but must be a whole number from 0 to 9"),
        ("1 40 30 10 10", "this box lies outside the image; its numbers are shares"),
        ("1 0.5 0.5 -0.2 0.2", "this box has a negative width or height"),
    ],
)
def test_a_bad_yolo_label_is_named_by_file_and_line(project, scenes, line, message):
    path = scenes / "labels/train/00007.txt"
    path.write_text(f"0 0.5 0.5 0.2 0.2\n\n{line}\n")
    assert f"{path}:3: {message}" in project.train("run", code=2).stderr


BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin>\n<xmax>{}</xmax><ymax>9</ymax></bndbox>"


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        (
            f"<name>bag</name>{BOX.format('ten')}",
            ":4: this object's <bndbox> needs a number in <xmax>",
        ),
        ("<name>bag</name>", ":2: this object's <bndbox> needs a number in <xmin>"),
        (f"<name>bag</name>{BOX.format(0)}", ":2: this box has a negative width"),
        (
            f"<name>bag</name>{BOX.format(900)}",
            ":2: this box lies outside the image, which is 80x64",
        ),
        (BOX.format(9), ":2: this object's class has no name"),
        (f"<name>hat</name>{BOX.format(9)}", ':2: the training data lacks the class "hat"'),
        ("<name>bag</nom>", ":3: this is not XML"),
    ],
)
def test_a_bad_voc_label_is_named_by_file_and_line(project, scenes, inside, message):
    (scenes / "labels/val/00007.txt").unlink()
    path = scenes / "images/val/00007.xml"
    path.write_text(f"<annotation>\n<object>\n{inside}</object></annotation>")
    assert f"{path}{message}" in project.train("run", code=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, '"bbox" must be 4 numbers'),
        ({"bbox": [1, 2, -3, 4]}, "this box has a negative width"),
        ({"category_id": 77}, "no category has the id 77"),
        ({"image_id": "x"}, 'no image has the id "x"'),
        ({"area": float("nan")}, "this is not JSON"),
        ({"deep": json.loads("[" * 40 + "]" * 40)}, "nested more than 32 deep"),
    ],
)
def test_a_bad_coco_label_is_named_by_file_and_line(project, scenes, change, message):
    path = scenes / "train.json"
    coco = json.loads(path.read_text())
    coco["annotations"][4] |= change
    lines = ",\n".join(map(json.dumps, coco.pop("annotations")))
    path.write_text(f'{json.dumps(coco)[:-1]},\n"annotations": [\n{lines}]}}')
    error = project.train("run", f"data.train={path}", code=2).stderr
    assert f"{path}:7" in error
    assert message in error


def test_bad_labels_can_be_listed_and_skipped(project, scenes):
    paths = [
        scenes / "labels/train/00003.txt",
        scenes / "labels/train/00020.txt",
        scenes / "labels/val/00001.txt",
    ]
    for path in paths:
        path.write_text("bag\n")
    assert "2 images in all" in project.train("run", code=2).stderr
    assert check(project, scenes / "images/train", code=2)["bad"] == [
        f'{path}:1: "bag" is not a number' for path in paths[:2]
    ]
    run = project.train("run", "data.bad_images=skip", "train.epochs=2", ranks=2)
    assert run.column("samples", "eval") == [12, 12]
    assert sorted(error.split(":")[0] for error in run.column("error", "bad_image")) == list(
        map(str, paths)
    )


def test_labels_for_the_image_before_it_was_turned_upright_are_refused(project, scenes):
    path = scenes / "images/train/00002.png"
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path)
    assert check(project, scenes / "train.json", code=2)["bad"] == [
        f"{path} is 64x80 when upright, but its labels are for 80x64"
    ]


def test_a_resume_notices_a_changed_label_but_not_a_move(project, scenes):
    project.train("run", *SHORT)
    moved = scenes.rename(project.path / "moved")
    project.train("run", *SHORT, "--resume", f"data.train={moved}/images/train")
    with (moved / "labels/train/00030.txt").open("a") as labels:
        labels.write("0 0.5 0.5 0.2 0.2\n")
    assert (
        "data.train: 46 samples"
        in project.train(
            "run", *SHORT, "--resume", f"data.train={moved}/images/train", code=2
        ).stderr
    )


def test_a_batch_without_a_box_trains_and_data_without_one_is_refused(project, scenes):
    for path in scenes.glob("labels/*/*"):
        path.write_text("")
    assert "has no boxes" in project.train("run", code=2).stderr
    (scenes / "labels/train/00000.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert "no validation boxes" in project.train("run", code=2).stderr
    run = project.train("run", "train.epochs=1", "data.val=null")
    assert run.column("skipped") == [False] * 4
    assert min(run.column("loss")) > 0
