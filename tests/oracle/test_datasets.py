"""Formats of data, bad images, and `cairn data`."""

import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import assert_same_run, fashion, write_folder
from reference import RAW, levels, noise, probe

NAMES = ["plain.png", "with space, comma.png", "café €.png", 'quote "x".png']
LABELS = ["dog", "cat; big", "été", "dog"]


def read(folder, path, *settings):
    result = probe(folder, "batches", 0, f"data.train={path}", *RAW, *settings)
    return levels(result["val.images"]), result["val.labels"].tolist()


def check(project, *words, code=0):
    return json.loads(project.cairn("data", "check", "--json", *words, code=code).stdout)


def test_webp_bmp_and_links_are_read_as_pillow_does(tmp_path):
    folder, image = tmp_path / "elsewhere", noise(32, 32)
    folder.mkdir()
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        image.convert(mode).save(folder / f"{mode}.bmp")
    image.save(folder / "lossy.webp")
    image.convert("RGBA").save(folder / "lossless 画像.WEBP", lossless=True)
    image.save(folder / "really a bmp.jpg", format="BMP")
    data = bytearray((folder / "RGB.bmp").read_bytes())
    data[22:26] = struct.pack("<i", -32)
    (folder / "top down.bmp").write_bytes(data)
    (folder / "link.bmp").symlink_to("P.bmp")
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a").symlink_to(folder)
    wanted = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(folder.iterdir())]
    np.testing.assert_array_equal(read(tmp_path, "images")[0], wanted)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
def test_every_exif_orientation_comes_out_upright(tmp_path, ending):
    (tmp_path / "images/a").mkdir(parents=True)
    wanted = []
    for orientation in range(1, 9):
        exif, path = Image.Exif(), tmp_path / f"images/a/{orientation}.{ending}"
        exif[0x112] = orientation
        exif.endian = "<>"[orientation % 2]
        noise(40, 32).save(path, exif=exif)
        upright = ImageOps.exif_transpose(Image.open(path))
        left, top = (upright.width - 32) // 2, (upright.height - 32) // 2
        wanted.append(np.asarray(upright.crop((left, top, left + 32, top + 32))))
    np.testing.assert_array_equal(read(tmp_path, "images")[0], wanted)


def table(delimiter=",", header=("path", "label"), end="\n", folder="pics/", extra=""):
    def cell(text):
        return '"' + text.replace('"', '""') + '"' if delimiter in text or '"' in text else text

    rows = [[folder + name, label] for name, label in zip(NAMES, LABELS, strict=True)]
    if header and header[0] == "Label":
        rows = [[label, "7", path] for path, label in rows]
    return "".join(delimiter.join(map(cell, row)) + end for row in [header, *rows] if row) + extra


@pytest.mark.parametrize(
    "data",
    [
        table().encode(),
        table(header=None).encode(),
        table(end="\r\n", extra=",\r\n,\r\n").encode("utf-8-sig"),
        table(";", end="\r\n", folder="pics\\").encode(),
        table("\t", end="\r\n").encode("utf-16"),
        ("sep=;\n" + table(";", end="\r")).encode(),
        ("My pets\n\n" + table(header=("Label", "id", "File Name"))).encode(),
        table(header=("Bild", "Klasse")).encode(),
    ],
    ids=["plain", "no header", "bom", "semicolons", "utf-16", "sep", "columns", "other header"],
)
def test_a_csv_is_read_as_spreadsheets_save_it(tmp_path, data):
    (tmp_path / "set/pics").mkdir(parents=True)
    images = [noise(32, 32, seed) for seed in range(4)]
    for name, image in zip(NAMES, images, strict=True):
        image.save(tmp_path / "set/pics" / name)
    (tmp_path / "set/list.csv").write_bytes(data)
    pixels, labels = read(tmp_path, "set/list.csv")
    np.testing.assert_array_equal(pixels, images)
    assert labels == [1, 0, 2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,x\nb.png,x\n", "list.csv:3: there is no file"),
        ("path,label\na.png,\n", "list.csv:2: this row has no label"),
        ('path,label\n"a.png,x\n', "list.csv:2: a quote is never closed"),
        ("a.png,1,x\n", "list.csv:1: cannot tell which column"),
        ("path,label\n", "has no rows"),
    ],
)
def test_a_bad_csv_is_named_by_line(project, text, message):
    noise(8, 8).save(project.path / "a.png")
    (project.path / "list.csv").write_text(text)
    assert message in project.train("run", "data.train=list.csv", code=2).stderr


def test_labels_that_look_alike_are_refused_until_they_are_listed(project):
    for seed, name in enumerate("abc"):
        noise(8, 8, seed).save(project.path / f"{name}.png")
    (project.path / "list.csv").write_text("a.png,cat\nb.png,Cat.\nc.png,dog\n")
    error = project.cairn("data", "check", "list.csv", code=2).stderr
    assert '"cat" and "Cat." count as two classes' in error
    (project.path / "names.txt").write_text("dog\ncat\nCat.")
    report = check(project, "list.csv", "--set=data.class_names=names.txt")
    assert list(report["train"]["classes"]) == ["dog", "cat", "Cat."]


@pytest.mark.parametrize("hundred", [False, True])
def test_cifars_binary_files(project, hundred):
    images = np.stack([noise(32, 32, seed) for seed in range(6)])
    labels = [3, 9, 0, 1, 1, 99 if hundred else 5]
    records = [
        bytes([7] * hundred + [n]) + i.transpose(2, 0, 1).tobytes()
        for n, i in zip(labels, images, strict=True)
    ]
    folder = project.path / "cifar"
    folder.mkdir()
    files = {"data_batch_1": records[:4], "data_batch_2": records[4:], "test_batch": records[:2]}
    for name, part in ({"train": records, "test": records[:2]} if hundred else files).items():
        (folder / f"{name}.bin").write_bytes(b"".join(part))
    names = [f"class {200 - n}" for n in range(100 if hundred else 10)]
    (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text(
        "\n".join(f"{n}!" for n in names) + "\n\n"
    )
    pixels, found = read(project.path, "cifar")
    np.testing.assert_array_equal(pixels, images)
    assert found == labels
    report = check(project, "cifar", "--set=data={val: cifar, val_copies: keep}")
    assert list(report["train"]["classes"]) == [f"{name}!" for name in names]
    assert report["val"]["samples"] == 2
    next(folder.glob("test*")).write_bytes(records[0][:-1])
    assert (
        "cut short"
        in project.cairn("data", "check", "cifar", "--set=data.val=cifar", code=2).stderr
    )


def test_a_split_by_position_is_by_class_disjoint_and_follows_its_own_seed(project):
    write_folder(project.path / "images", *fashion("train", 120))
    words = ["data.train=images", "data.val=null", "data.val_split=0.25", "data.split_by=position"]
    whole = check(project, "images")["train"]["classes"]
    report = check(project, *(f"--set={word}" for word in words))
    for name, count in whole.items():
        assert report["val"]["classes"][name] == int(count * 0.25 + 0.5)
        assert report["train"]["classes"][name] + report["val"]["classes"][name] == count
    run = project.train("run", *words, ranks=2)
    assert (
        json.loads(project.cairn("eval", "run", "--json").stdout)["loss"]
        == run.column("loss", "eval")[-1]
    )
    assert (
        json.loads(project.cairn("eval", "run", "--json", "--data=images").stdout)["samples"] == 120
    )
    for setting, same in {"seed=5": True, "data.split_seed=5": False}.items():
        other = project.train(f"other{same}", *words, setting, "--stop-at-step", 1)
        assert (other.manifest()["data"] == run.manifest()["data"]) == same

    # With every file spoiled, `check` names each on the side where it is.
    for path in project.path.glob("images/*/*"):
        path.write_text("")
    report = check(project, *(f"--set={word}" for word in words), code=2)
    assert len(set(report["train"]["bad"]) | set(report["val"]["bad"])) == 120


def test_bad_images_are_named_counted_and_skipped_alike_on_any_ranks(project):
    for name, split, count in (("train", "train", 96), ("val", "t10k", 30)):
        write_folder(project.path / name, *fashion(split, count))
    cut, empty, dangling = sorted(project.path.glob("train/3/*"))[:3]
    unreadable = next(project.path.glob("val/1/*"))
    for path in (cut, unreadable):
        path.write_bytes(path.read_bytes()[:70])
    empty.write_bytes(b"")
    dangling.unlink()
    dangling.symlink_to("nowhere")
    bad = [str(path) for path in (cut, empty, dangling, unreadable)]
    before = project.folder("train").snapshot()

    words = ["data.train=train", "data.val=val"]
    listing = project.cairn("data", "check", *(f"--set={word}" for word in words), code=2).stdout
    assert all(path in listing for path in bad)
    assert "train: 96 images, of which 3 cannot be decoded" in listing
    words += ["data.bad_images=skip", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=3)
    assert sorted(error.split()[2][:-1] for error in unbroken.column("error", "bad_image")) == bad
    assert "4 bad images" in unbroken.stderr
    assert unbroken.column("samples", "eval") == [29] * 3
    project.train("run", *words, "--stop-at-step", 5)
    assert_same_run(project.train("run", *words, "data.workers=0", ranks=2), unbroken)
    assert project.folder("train").snapshot() == before

    unreadable.unlink()
    sound = json.loads(project.cairn("eval", "run", "--json").stdout)
    assert sound["loss"] == pytest.approx(unbroken.column("loss", "eval")[-1], rel=1e-6)


@pytest.mark.parametrize("kind", ["BMP", "PNG"])
def test_an_image_past_the_limit_is_refused_from_its_header(project, kind):
    for name in "ab":
        (project.path / "images" / name).mkdir(parents=True)
    noise(8, 8, 0).save(project.path / "images/b/small.png")
    path = project.path / "images/a/huge.png"
    Image.new("1", (12000, 11000)).save(path, kind)
    path.write_bytes(path.read_bytes()[:200])
    (problem,) = check(project, "images", code=2)["train"]["bad"]
    assert "12000x11000 pixels, and the limit is 128 million" in problem


def test_a_run_from_before_webp_and_bmp_keeps_its_files(project):
    write_folder(project.path / "images", *fashion("train", 50))
    noise(8, 8).save(project.path / "images/3/new.bmp")
    words = ["data.train=images", "data.val=null", "--resume"]
    project.train("run", *words, "data.extensions=[png]", "--stop-at-step", 1)
    assert project.train("run", *words).manifest()["data"]["train"]["samples"] == 50
    assert project.train("new", *words).manifest()["data"]["train"]["samples"] == 51


def test_the_preview_shows_the_runs_first_samples(project):
    words = ["augment.rand_ops=2", "augment.erase=0.5", "data.image_size=16", "augment.padding=2"]
    flags = [f"--set={word}" for word in words]
    project.cairn("data", "preview", "-c", "run.yaml", *flags, "--count=11", "-o", "new/sheet.png")
    sheet = np.asarray(Image.open(project.path / "new/sheet.png"))
    assert sheet.shape == (2 * 18 - 2, 8 * 18 - 2, 3)
    first = probe(project.path, "batches", 1, "data.train=train-images-idx3-ubyte", *words)[
        "0.images"
    ]
    mean, std = (
        np.reshape(values, (3, 1, 1)) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    for index, image in enumerate(levels(first[:11] * std + mean)):
        np.testing.assert_array_equal(sheet[index // 8 * 18 :, index % 8 * 18 :][:16, :16], image)
