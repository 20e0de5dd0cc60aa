"""What a newcomer meets first: init, the keys, completion, the schema and the console."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess

import jsonschema
import pytest
import yaml
from PIL import Image

from datasets_on_disk import BOX, classes, coco, encoded, put, voc, yolo
from harness import CAIRN, ROOT

NUMBERS = range(12)
PICTURES = {f"d/images/{number}.png": None for number in NUMBERS}


def table(header, cell):
    return "".join([f"{header}\n", *(f"images/{n}.png,{cell(n)}\n" for n in NUMBERS)])


def masks(images, folder):
    half = Image.new("L", (16, 16))
    half.paste(1, (0, 0, 8, 16))
    return {f"{images}/{n}.png": None for n in NUMBERS} | {
        f"{folder}/{n}.png": encoded(half) for n in NUMBERS
    }


# The files and the path that is given, and then the task and the splits that must be chosen.
LAYOUTS = {
    "classes": (classes("d", each=6), "d", "classification", "d", 0.2),
    "splits": (
        classes("d/Training", each=6) | classes("d/valid") | classes("d/test"),
        *("d", "classification", "d/Training", "d/valid"),
    ),
    "only-test": (
        classes("d/train", each=6) | classes("d/test"),
        "d",
        "classification",
        "d/train",
        0.2,
    ),
    "class-of-masks": (classes("d", ("masks", "none"), 6), "d", "classification", "d", 0.2),
    "table": (
        PICTURES | {"d/labels.csv": table("path,label", lambda n: ("ant", "bee")[n % 2])},
        *("d", "classification", "d/labels.csv", 0.2),
    ),
    "table-with-splits": (
        PICTURES
        | {
            "d/t.csv": table(
                "path,label,split", lambda n: f"{'ab'[n % 2]},{'val' if n > 7 else 'train'}"
            )
        },
        *("d/t.csv", "classification", "d/t.csv", None),
    ),
    "tags": (
        PICTURES | {"d/t.csv": table("path,tags", lambda n: ("ant;bee", "bee", "ant;cat")[n % 3])},
        *("d/t.csv", "multilabel", "d/t.csv", 0.2),
    ),
    "flags": (
        PICTURES | {"d/t.csv": table("path,ant,bee", lambda n: f"{n % 2},{int(n < 7)}")},
        *("d/t.csv", "multilabel", "d/t.csv", 0.2),
    ),
    "numbers": (
        PICTURES | {"d/t.csv": table("path,weight", lambda n: n * 1.37)},
        *("d/t.csv", "regression", "d/t.csv", 0.2),
    ),
    "masks": (
        masks("d/images/train", "d/masks/train") | masks("d/images/val", "d/masks/val"),
        *("d", "segmentation", "d/images/train", "d/images/val"),
    ),
    "capital-masks": (masks("d/Images", "d/Masks"), "d", "segmentation", "d/Images", 0.2),
    "capital-labels": (yolo("d", 12, BOX, "Images", "Labels"), "d", "detection", "d/Images", 0.2),
    "boxes-and-masks": (
        masks("d/JPEGImages", "d/SegmentationClass")
        | {f"d/Annotations/{n}.xml": voc() for n in NUMBERS},
        *("d", "detection", "d/JPEGImages", 0.2),
    ),
    "masks-beside": (masks("d/images", "d/labels"), "d/images", "segmentation", "d/images", 0.2),
    "data-yaml": (
        yolo("d/train", 12)
        | yolo("d/valid")
        | {"d/data.yaml": "train: train/images\nval: valid/images\nnames: [kite]"},
        *("d", "detection", "d/data.yaml", "d/data.yaml"),
    ),
    "yolo": (
        yolo("d/train", 12) | yolo("d/val") | {"d/classes.txt": "kite"},
        *("d", "detection", "d/train", "d/val"),
    ),
    "imgs": (yolo("d", 12, images="imgs"), "d", "detection", "d/imgs", 0.2),
    "img-in-images": (
        yolo("d", 12, images="images/img", labels="labels/img"),
        *("d", "detection", "d/images", 0.2),
    ),
    "voc": (
        {f"d/JPEGImages/{n}.png": None for n in NUMBERS}
        | {f"d/Annotations/{n}.xml": voc() for n in NUMBERS}
        | {"d/ImageSets/Main/train.txt": "\n".join(map(str, range(10)))}
        | {"d/ImageSets/Main/val.txt": "10\n11", "d/ImageSets/Main/trainval.txt": "0"},
        *("d", "detection", "d/ImageSets/Main/train.txt", "d/ImageSets/Main/val.txt"),
    ),
    "coco": (
        PICTURES | {"d/annotations/instances_train2017.json": coco([f"{n}.png" for n in NUMBERS])},
        *("d", "detection", "d/annotations/instances_train2017.json", 0.2),
    ),
}


def load_yaml(path):
    """As an editor reads it, for which 1e-4 is a number."""
    return yaml.safe_load(re.sub(r"(?<= )(\d)e-", r"\1.0e-", path.read_text()))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_init_finds_the_task_and_the_splits_and_its_config_trains(project, layout):
    files, given, task, train, val = LAYOUTS[layout]
    put(project, files)
    project.cairn("init", given)
    config = load_yaml(project.path / "cairn.yaml")
    assert (config["task"], config["data"]["train"]) == (task, train)
    assert config["data"].get("val", config["data"].get("val_split")) == val
    assert ("weights" in config["model"]) == (task != "detection")
    if layout in ("splits", "flags", "numbers", "masks", "voc"):
        quick = ["--set=model.weights=null", "--set=threads=1", "--set=checkpoint.background=false"]
        project.cairn("train", "cairn.yaml", "--stop-at-step=1", *quick)


@pytest.mark.parametrize(
    ("cell", "others", "error"),
    [
        ("#DIV/0!", lambda n: n * 1.37, "t.csv:5: .*#DIV/0!"),
        ("inf", lambda n: n * 1.37, "t.csv:5: .*inf"),
        ("about 3", lambda n: n * 1.37, "t.csv:5: .*about 3"),
        ("", lambda n: ("ant", "bee")[n % 2], "t.csv:5: this row has no label"),
        ("ant;", lambda n: ("ant", "bee")[n % 2], '"ant;", which looks like a list'),
        ("ant;bee", lambda n: ("ant", "bee")[n % 2], 'look like lists.*"ant;bee"'),
        ("ant;wasp", lambda n: ("ant", "bee")[n % 2], '"ant;wasp", which looks like a list'),
    ],
)
def test_init_names_a_bad_cell_and_takes_no_other_task_for_it(project, cell, others, error):
    rows = table("path,target", lambda n: cell if n == 3 else others(n))
    put(project, PICTURES | {"d/t.csv": rows})
    assert re.search(error, project.cairn("init", "d/t.csv", code=2).stderr)


def test_init_keeps_names_as_text_follows_the_user_and_replaces_nothing(project):
    data, file = "it's: #1 $(ü)", "my run.yaml"
    put(project, classes(data, each=10))
    words = ["init", data, "-o", file, "--set=model.name=smallnet", "--set=train.epochs=2"]
    command = project.cairn(*words).stdout.splitlines()[-1]
    assert shlex.split(command) == ["cairn", "train", file, "--resume"]
    assert "finished at step" in project.cairn(*shlex.split(command)[1:]).stdout
    assert "resuming from" in project.cairn("train", "--resume", file).stdout
    assert project.folder("runs/my run").manifest()["progress"]["epochs_done"] == 2
    assert project.cairn("status", "runs").stdout.startswith("runs/my run: finished")

    written = (project.path / file).read_text()
    assert "exists already" in project.cairn(*words, code=2).stderr
    assert (project.path / file).read_text() == written
    assert "does not exist" in project.cairn("init", "nowhere", code=2).stderr
    assert not (project.path / "cairn.yaml").exists()
    schema = project.path / re.search(r"\$schema=(\S+)", written)[1]
    jsonschema.validate(yaml.safe_load(written), json.loads(schema.read_text()))


def test_the_schema_takes_what_cairn_takes(project):
    schema = json.loads(project.cairn("keys", "--schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    run = project.train("run", "--stop-at-step", 1)
    for path in [*ROOT.glob("configs/*.yaml"), run.path / "config.yaml"]:
        validator.validate(load_yaml(path))
    validator.validate({"optimizer.lr": "auto", "data": {"image_size": [320, 240], "val": None}})
    for wrong in [{"epoch": 3}, {"epochs": 0}, {"epochs": 1.5}, {"precision": "fp8"}]:
        assert not validator.is_valid({"train": wrong}), wrong


def test_a_word_finds_its_keys_and_a_slip_gets_a_suggestion(project):
    found = project.cairn("keys", "Warmup").stdout
    assert found.startswith("schedule.warmup_epochs: 0")
    assert "ema.warmup" in found
    assert "train.epochs:" not in project.cairn("keys", "mosaic").stdout
    assert max(map(len, found.splitlines())) <= 80
    assert 'did you mean "mosaic"' in project.cairn("keys", "mosiac", code=2).stderr
    assert 'did you mean "train"' in project.cairn("trian", code=2).stderr
    unknown = project.train("run", "model.name=convnext_tiny", code=2)
    assert "cairn.save_model" in unknown.stderr


def test_tab_completes_commands_flags_and_keys(project):
    lines = {
        "cairn tr": "train",
        "cairn data pr": "preview",
        "cairn data pack --sh": "--shard-samples",
        "cairn run --nnodes 2 ev": "eval",
        "cairn run --nnodes 2 train run.yaml --res": "--resume",
        "cairn plan --set ema.dec": "ema.decay=",
        "cairn train ru": "",  # The shell then offers files.
    }
    script = project.cairn("completion", "bash").stdout
    for line in lines:
        script += f"COMP_WORDS=({line}) COMP_CWORD={line.count(' ')}; _cairn; echo $COMPREPLY\n"
    assert project.cairn("-c", script, program="bash").stdout.splitlines() == list(lines.values())


def test_a_terminal_of_80_columns_has_whole_lines_that_lead_with_the_deciding_score(project):
    put(project, classes("images", each=15) | classes("val"))
    ours, theirs = pty.openpty()
    words = project.train_words("run", "data={train: images, val: val}", "train.best_metric=f1")
    process = subprocess.Popen(
        [CAIRN, *words], cwd=project.path, stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(4096):
            shown += block
    assert process.wait() == 0
    text = shown.decode().replace("\x1b[K", "")
    assert [line for line in text.splitlines() if len(line) > 80 and " " in line.strip()] == []
    assert re.search(r"epoch 1 validation: f1 [\d.]+ \(EMA [\d.]+\); best so far\r\n +loss ", text)
    assert "top5" not in text
    assert project.cairn("eval", "run").stdout.startswith("step 3: f1 ")


def test_tables_and_help_fit_80_columns(project):
    text = project.cairn("plan", "run.yaml").stdout.split("\n\n")[0]
    assert re.search(r"^activations( +[\d.]+ \w+){5}$", text, re.MULTILINE)
    for words in [[], ["train"], ["run"], ["export"], ["data", "pack"]]:
        text += "\n" + project.cairn(*words, "--help").stdout
    assert [line for line in text.splitlines() if len(line) > 80] == []
