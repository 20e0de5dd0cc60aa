"""Nothing that is scored has been trained on."""

import re
import shutil
import statistics

import numpy as np
import pytest
from PIL import Image

from datasets_on_disk import check, classes, encoded, picture, put, require_parquet, tar_of
from harness import fashion, write_folder

ANT = encoded(picture("ant"))
# The counts of a side's images are then the sum of its groups' bits, and say which it has.
SIZES = [1, 2, 4, 8, 16, 32]
SMALL = ["train.global_batch=4", "train.epochs=1", "data.val=null"]


def counts(said):
    return said.report["train"]["samples"], said.report["val"]["samples"]


COPIES = {
    "the same file": (classes("v") | {"v/ant/x.png": ANT}, "v"),
    "another format and class": (
        classes("v") | {"v/bee/x.bmp": encoded(picture("ant"), "BMP")},
        "v",
    ),
    "a table": (
        classes("v") | {"v.csv": "d/ant/0.png,ant\nv/ant/0.png,ant\nv/bee/0.png,bee\n"},
        "v.csv",
    ),
    "a shard": (
        {
            "v.tar": tar_of(
                member
                for name in ("ant", "x", "y")
                for member in ((f"{name}.png", encoded(picture(name))), (f"{name}.cls", "bee"))
            )
        },
        "v.tar",
    ),
}


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_of_a_validation_image_is_left_out_unless_it_is_meant(project, case):
    files, val = COPIES[case]
    put(project, classes("d") | {"d/ant/0.png": ANT} | files)
    dropped = check(project, "d", f"data.val={val}")
    kept = check(project, "d", f"data.val={val}", "data.val_copies=keep")
    assert counts(dropped) == (3, counts(kept)[1])
    assert counts(kept)[0] == 4


def test_validation_that_is_mostly_copies_is_refused_but_the_same_path_is_meant(project):
    put(project, classes("d", each=5))
    shutil.copytree(project.path / "d", project.path / "v", ignore=shutil.ignore_patterns("0.*"))
    assert "data.val_copies" in check(project, "d", "data.val=v", code=2).stderr
    assert counts(check(project, "d", "data.val=v", "data.val_copies=drop")) == (2, 8)
    assert counts(check(project, "d", "data.val=d")) == (10, 10)


def test_copies_are_left_out_of_data_that_is_too_large_to_decode_at_the_start(project):
    write_folder(project.path / "d", *fashion("train", 2100))
    write_folder(project.path / "v", *fashion("t10k", 50))
    shutil.copy(sorted(project.path.glob("d/3/*"))[-1], project.path / "v/3/copy.png")
    (project.path / "v/3/link.png").symlink_to(sorted(project.path.glob("d/3/*"))[7])
    words = ["data.train=d", "data.val=v", "--resume", "--stop-at-step"]
    for step in (1, 2):
        assert "2098 training and 52 validation" in project.train("run", *words, step).stdout


def frame(video, number):
    scene = np.array(picture(video, side=4).resize((16, 16)), int)
    noise = np.random.default_rng([video, number]).integers(-3, 4, scene.shape)
    return encoded(Image.fromarray((scene + noise).clip(0, 255).astype(np.uint8)))


GROUPS = {
    "copies": lambda group, n: (f"{group}-{n}-x.png", encoded(picture(group))),
    "Roboflow's versions": lambda group, n: (f"p{group}_jpg.rf.{n:032x}.png", None),
    "flipped versions": lambda group, n: (f"p{group}{f'_flip{n}' * bool(n)}.png", None),
    "frames in folders": lambda group, n: (f"video{group}/{n:x}z.png", frame(group, n)),
    "numbered frames": lambda group, n: (f"video{group}_{n}.png", frame(group, n)),
}


@pytest.mark.parametrize(
    ("kind", "packs"), [(kind, False) for kind in GROUPS] + [(k, True) for k in list(GROUPS)[:3]]
)
def test_val_split_keeps_what_belongs_together_on_one_side(project, kind, packs):
    # With seven in each of the groups, a parted one would most likely leave a remainder.
    for group in range(24):
        named = dict(GROUPS[kind](group, number) for number in range(7))
        put(project, {f"d/{'ab'[group % 2]}/{name}": data for name, data in named.items()})
    if packs:
        project.cairn("data", "pack", "d", "-o", "shards")
    for seed in range(3):
        words = ["shards" if packs else "d", "data.val_split=0.4", f"data.split_seed={seed}"]
        train, val = counts(check(project, *words))
        assert (train + val, val % 7) == (24 * 7, 0)


def write_patients(project, container):
    """Returns the settings for data in which patient i has SIZES[i] images."""
    rows = [(f"{size}-{n}", "ab"[n % 2], f"p{size}") for size in SIZES for n in range(size)]
    images = [encoded(picture(key)) for key, _, _ in rows]
    if container == "tar":
        members = [
            ((f"{key}.png", image), (f"{key}.cls", label), (f"{key}.json", f'{{"who": "{who}"}}'))
            for (key, label, who), image in zip(rows, images, strict=True)
        ]
        put(project, {"d.tar": tar_of(member for sample in members for member in sample)})
        return ["d.tar", "data.group_column=json:who"]
    if container == "parquet":
        require_parquet()
        import pyarrow.parquet

        _, labels, patients = zip(*rows, strict=True)
        table = pyarrow.table({"image": images, "label": labels, "who": patients})
        pyarrow.parquet.write_table(table, project.path / "d.parquet")
        return ["d.parquet", "data.group_column=who"]
    put(project, {f"d/{row[0]}.png": image for row, image in zip(rows, images, strict=True)})
    lines = ["image,label,who", *(f"{key}.png,{label},{who}" for key, label, who in rows)]
    put(project, {"d/t.csv": "\n".join(lines)})
    if container == "table":
        return ["d/t.csv", "data.group_column=who"]
    project.cairn("data", "pack", "d/t.csv", "-o", "shards", "--set=data.group_column=who")
    return ["shards", "data.group_column=group"]


@pytest.mark.parametrize("container", ["table", "tar", "parquet", "packed"])
def test_each_group_is_in_exactly_one_fold(project, container):
    words = [*write_patients(project, container), "data.val_split=0.333"]
    folds = [counts(check(project, *words, f"data.fold={fold}"))[1] for fold in range(3)]
    assert sum(folds) == folds[0] | folds[1] | folds[2] == sum(SIZES)
    assert "counts from 0" in check(project, *words, "data.fold=3", code=2).stderr


def test_a_group_that_a_validation_table_has_is_not_trained_on(project):
    words = write_patients(project, "table")
    put(project, {"d/x.png": None, "d/v.csv": "image,label,who\nx.png,a,p8\n"})
    assert counts(check(project, *words, "data.val=d/v.csv")) == (sum(SIZES) - 8, 1)
    assert "no such column" in check(project, words[0], "data.group_column=ward", code=2).stderr


def test_a_report_gives_the_mean_and_the_spread_of_the_folds(project):
    words = [*SMALL, "data.val_split=0.333"]
    runs = [project.train(f"fold{fold}", *words, f"data.fold={fold}") for fold in range(3)]
    assert sum(run.column("samples", "eval")[0] for run in runs) == 100
    scores = [run.manifest()["progress"]["best"]["value"] for run in runs]
    said = project.cairn("report", "fold0", "fold1", "fold2").stdout
    found = re.search(r"3 of 3 has a mean of (\S+) and a standard deviation of (\S+)", said)
    expected = [statistics.mean(scores), statistics.stdev(scores)]
    assert list(map(float, found.groups())) == pytest.approx(expected, rel=1e-4)


def test_renamed_files_do_not_draw_another_split_for_eval_or_a_resume(project):
    write_folder(project.path / "d", *fashion("train", 60))
    words = [*SMALL, "data.train=d", "data.val_split=0.3", "--resume"]
    project.train("run", *words, "--stop-at-step", 2)
    project.cairn("eval", "run")
    for path in list(project.path.glob("d/*/*")):
        path.rename(path.with_stem("new" + path.stem))
    assert "may have trained on these" in project.cairn("eval", "run", code=2).stderr
    assert "has trained on" in project.train("run", *words, "--allow-changes", code=2).stderr


@pytest.mark.parametrize("kind", ["BMP", "TIFF"])
def test_a_resume_notices_an_edit_that_keeps_the_length_but_not_a_new_time(project, kind):
    names = [f"d/{label}/{number}.{kind.lower()}" for label in "ab" for number in range(300)]
    put(project, names)
    words = [*SMALL, "data.train=d", "--resume", "--stop-at-step"]
    project.train("run", *words, 1)
    put(project, names)
    project.train("run", *words, 2)
    put(project, {names[301]: encoded(picture("other"), kind)})
    assert "contents" in project.train("run", *words, 3, code=2).stderr
