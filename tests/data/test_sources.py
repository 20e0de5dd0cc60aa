"""The layouts in which tools export data, and the keys for those that are not standard."""

import re
import struct

import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps

from datasets_on_disk import BOX, DETECTION, check, classes, coco, encoded, picture, put, voc, yolo
from harness import assert_same_run, fashion, write_folder
from reference import RAW, levels, probe

IDS = {"d/photos/x0.jpg": None, "d/photos/x1.PNG": None}
TWO = {"d/a.png": None, "d/b.png": None}
VOC = {f"d/JPEGImages/p{n}.png": None for n in range(2)} | {
    f"d/Annotations/p{n}.xml": voc() for n in range(2)
}
ROBOFLOW = yolo("d/train") | yolo("d/valid", 1)
DARKNET = yolo("d", images="obj", labels="obj") | {
    "d/obj.names": "kite\n",
    "d/train.txt": "data/obj/0.png\r\ndata/obj/1.png\r\n",
}
KITES = {"kite": 2}
PETS = {"ant": 1, "bee": 1}

# The files, the settings, and the classes' counts.
LAYOUTS = {
    "roboflow's data.yaml": (
        ROBOFLOW | {"d/data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [kite]"},
        ["d/data.yaml", DETECTION],
        KITES,
    ),
    "a data.yaml with a path and a list": (
        yolo("set/a", 1)
        | yolo("set/b", 1)
        | {"c/my.yml": "path: ../set\ntrain: [a/images, b/images]\nnames:\n  0: kite"},
        ["c/my.yml", DETECTION],
        KITES,
    ),
    "a data.yaml from another machine": (
        yolo("d", images="images/train", labels="labels/train")
        | {"d/data.yaml": "path: /content/gone\ntrain: images/train\nnames: [kite]"},
        ["d/data.yaml", DETECTION],
        KITES,
    ),
    "darknet's list": (DARKNET, ["d/train.txt", DETECTION], KITES),
    "darknet's .data": (
        DARKNET | {"d/obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n"},
        ["d/obj.data", DETECTION],
        KITES,
    ),
    "roboflow's darknet": (
        yolo("d", images=".", labels=".") | {"d/_darknet.labels": "kite"},
        ["d", DETECTION],
        KITES,
    ),
    "roboflow's coco": (
        TWO | {"d/_annotations.coco.json": coco(["a.png", "b.png"])},
        ["d", DETECTION],
        KITES,
    ),
    "roboflow's classes": (
        TWO | {"d/_classes.csv": "filename, ant, bee\na.png, 0, 1\nb.png, 1, 0\n"},
        ["d/_classes.csv"],
        PETS,
    ),
    "pandas' classes": (
        TWO | {"d/c.csv": ",image,ant,bee,\n0,a.png,0.0,True,\n1,b.png,1.0,False,\n"},
        ["d/c.csv"],
        PETS,
    ),
    "pandas' several classes": (
        TWO | {"d/c.csv": ",image,ant,bee\n0,a.png,1.0,1.0\n1,b.png,0.0,1.0\n"},
        ["d/c.csv", "task=multilabel"],
        {"ant": 1, "bee": 2},
    ),
    "voc's list for a class": (
        VOC | {"d/ImageSets/Main/kite_train.txt": "p0  1\np1 -1\n"},
        ["d/ImageSets/Main/kite_train.txt", DETECTION],
        KITES,
    ),
    "voc in annots": (
        {f"d/images/{n}.png": None for n in "01"} | {f"d/annots/{n}.xml": voc() for n in "01"},
        ["d", DETECTION],
        KITES,
    ),
    "voc in GBK": (
        VOC
        | dict.fromkeys(
            ["d/Annotations/p0.xml", "d/Annotations/p1.xml"],
            ('<?xml version="1.0" encoding="GB2312"?>' + voc("風箏")).encode("gbk"),
        ),
        ["d", DETECTION],
        {"風箏": 2},
    ),
    "coco with a server's paths": (
        {"d/images/a.png": None, "d/images/b.png": None}
        | {"d/r.json": coco(["..\\media\\7\\a.png", "/data/upload/12/x/b.png"])},
        ["d/r.json", DETECTION],
        KITES,
    ),
    "coco with data.images": (
        TWO | {"far/away/r.json": coco(["a.png", "b.png"])},
        ["far/away/r.json", DETECTION, "data.images=d"],
        KITES,
    ),
    "data.labels and data.class_names": (
        yolo("d", images="pics/day", labels="../boxes/day") | {"n.txt": "kite\n"},
        ["d/pics", DETECTION, "data.labels=boxes", "data.class_names=n.txt"],
        KITES,
    ),
    "keypoints by their shape": (
        yolo("d", text=BOX[:-1] + " 0.4 0.4 0.6 0.6")
        | {"d/d.yaml": "kpt_shape: [2, 2]\nnames: [kite]"},
        ["d", DETECTION],
        KITES,
    ),
    "paths and labels with spaces": (
        {"d/my a.png": None, "d/b.png": None, "d/t.txt": "my a.png red ant\nb.png  7\n"},
        ["d/t.txt"],
        {"7": 1, "red ant": 1},
    ),
    "numbers with data.class_names": (
        {
            "d/t/n/a.png": None,
            "d/t/n/b.png": None,
            "d/t.txt": "n/a.png 1\nn/b.png 0\n",
            "n.txt": "bee\nant",
        },
        ["d/t.txt", "data.class_names=n.txt"],
        {"bee": 1, "ant": 1},
    ),
    "ids": (IDS | {"d/l.csv": "id,label\nx0,ant\nx1,bee\n"}, ["d/l.csv"], PETS),
    "columns by their keys": (
        IDS | {"far/l.csv": "Nr;Foto;Art\n1;x0;ant\n2;x1;bee\n"},
        ["far/l.csv", "data.images=d/photos", "data.image_column=Foto", "data.label_column=art"],
        PETS,
    ),
    "a table with data.encoding": (
        TWO | {"d/t.csv": "a.png,猫\nb.png,犬\n".encode("shift_jis")},
        ["d/t.csv", "data.encoding=Shift_JIS"],
        {"犬": 1, "猫": 1},
    ),
    "sources of two kinds": (
        classes("e", ["bee", "cow"], 1) | TWO | {"d/t.csv": "a.png,ant\nb.png,cow\n"},
        ["[e, d/t.csv]"],
        {"ant": 1, "bee": 1, "cow": 2},
    ),
    "sources that number their classes differently": (
        yolo("a") | yolo("b", 1) | {"a/classes.txt": "kite\ncrab", "b/classes.txt": "crab\nkite"},
        ["[a, b]", DETECTION],
        {"kite": 2, "crab": 1},
    ),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_a_layout_is_read_without_a_warning(project, case):
    files, settings, counts = LAYOUTS[case]
    put(project, files)
    said = check(project, *settings)
    assert list(said.classes.items()) == list(counts.items())
    assert said.warnings == []


REFUSALS = {
    "remarks among the classes": (
        TWO | {"d/c.csv": "image,ant,bee,note\na.png,1,0,ok\nb.png,0,1,ok\n"},
        ["d/c.csv", "task=multilabel"],
        'c.csv:2: the column "note" has "ok", but a class needs a 0 or a 1',
    ),
    "an uncertain class": (
        TWO | {"d/c.csv": "image,ant,bee\na.png,1,0\nb.png,-1.0,1\n"},
        ["d/c.csv", "task=multilabel"],
        'c.csv:3: the column "ant" has "-1.0"',
    ),
    "units below the classes": (
        TWO | {"d/c.csv": "image,ant,bee\n,-,-\na.png,1,0\nb.png,0,1\n"},
        ["d/c.csv", "task=multilabel"],
        "c.csv:2: cannot tell which column has the label",
    ),
    "ids in two folders": (
        IDS | {"d/masks/x0.png": None, "d/masks/x1.png": None, "d/l.csv": "id,label\nx0,a\nx1,b\n"},
        ["d/l.csv"],
        "could be those in d/masks or those in d/photos; set data.images",
    ),
    "a namesake in another split": (
        classes("d/train")
        | classes("d/val", each=1)
        | {"d/v.csv": "val/ant/0.png,a\nval/ant/1.png,a\n"},
        ["d/v.csv"],
        "v.csv:2: there is no file d/val/ant/1.png; data.images",
    ),
    "labels elsewhere": (yolo("d", labels="boxes"), ["d", DETECTION], "set data.labels"),
    "validation images elsewhere": (
        classes("d") | {"far/v.csv": "0.png,ant\n"},
        ["d", "data.val=far/v.csv"],
        "data.val_images",
    ),
    "a key that does nothing": (classes("d"), ["d", "data.labels=d"], "data.labels does not apply"),
    "a data.yaml that points nowhere": (
        {"d/data.yaml": "train: gone/images\nnames: [a]"},
        ["d/data.yaml", DETECTION],
        'names "gone/images", but there is no d/gone/images',
    ),
    "a data.yaml that names itself": ({"d.yaml": "train: d.yaml"}, ["d.yaml"], "must name images"),
    "a source twice": (classes("d"), ["[d, ./d]"], "data.train has d twice"),
    "two classes in a row": (
        TWO | {"d/c.csv": "filename,a,b\na.png,0,1\nb.png,1,1\n"},
        ["d/c.csv"],
        "c.csv:3: this row marks 2 classes",
    ),
    "keypoints of another shape": (
        yolo("d", text=BOX[:-1] + " 0.4 0.4") | {"d/d.yaml": "kpt_shape: [2, 2]\nnames: [kite]"},
        ["d", DETECTION],
        "0.txt:1: this line has 7 numbers, but a class, a box and the keypoints of kpt_shape are 9",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_points_to_the_remedy(project, case):
    files, settings, message = REFUSALS[case]
    put(project, files)
    assert message in check(project, *settings, code=2).stderr


def test_a_data_yaml_brings_its_validation_unless_told_otherwise(project):
    files, settings, _ = LAYOUTS["roboflow's data.yaml"]
    put(project, files)
    assert check(project, *settings).report["val"]["samples"] == 1
    assert "val" not in check(project, *settings, "data.val=null").report


@pytest.mark.parametrize(
    ("points", "shape"), [("0.4 0.4 0.6 0.6", "kpt_shape: [2, 2]"), ("0.4 0.4 2 0 0 0", "")]
)
def test_keypoints_leave_the_box_as_it_is(project, points, shape):
    def seen(text):
        put(project, yolo("d", text=text) | {"d/d.yaml": f"{shape}\nnames: [kite]"})
        project.cairn("data", "preview", "d", f"--set={DETECTION}", "--set=data.image_size=64")
        return (project.path / "preview.png").read_bytes()

    assert seen(f"{BOX[:-1]} {points}") == seen(BOX) != seen("0 0.4 0.4 0.2 0.2")


def test_repeated_boxes_count_once(project):
    put(project, yolo("d", text=BOX * 2))
    assert check(project, "d", DETECTION).classes == {"0": 2}


@pytest.mark.parametrize("encoding", ["Windows-1252", "GBK", "UTF-16LE"])
def test_text_is_read_by_data_encoding_and_never_by_a_guess(project, encoding):
    names = ["猫", "狗"] if encoding == "GBK" else ["bee", "café"]
    table = f"a.png,{names[0]}\nb.png,{names[1]}\n"
    put(project, TWO | {"d/t.csv": table.encode(encoding)})
    error = check(project, "d/t.csv", code=2).stderr
    assert re.search(r"d/t.csv:[12]: this is not text in UTF-8.*data.encoding", error)
    setting = f"data.encoding={encoding}"
    assert check(project, "d/t.csv", setting).classes == dict.fromkeys(names, 1)
    for marked in ("utf-8-sig", "utf-16", "utf-32"):
        put(project, {"d/t.csv": table.encode(marked)})
        assert check(project, "d/t.csv", setting).classes == dict.fromkeys(names, 1)


def test_the_named_encoding_counts_for_bytes_that_are_valid_utf8_too(project):
    assert "猫".encode("gbk") == "è".encode()
    put(project, TWO | {"d/t.csv": "a.png,猫\nb.png,dog\n".encode("gbk")})
    assert check(project, "d/t.csv", "data.encoding=GBK").classes == {"猫": 1, "dog": 1}


def test_an_xml_declaration_comes_before_data_encoding(project):
    def declared(name, encoding):
        text = f'<?xml version="1.0" encoding="{name}"?>' + voc("café")
        put(project, VOC | {f"d/Annotations/p{n}.xml": text.encode(encoding) for n in range(2)})

    for name in ("ISO-8859-1", "UTF-8"):
        declared(name, name)
        assert check(project, "d", DETECTION, "data.encoding=GBK").classes == {"café": 2}
    declared("UTF-8", "cp1252")
    put(project, {"d/Annotations/p1.xml": voc()})
    assert "first line declares" in check(project, "d", DETECTION, code=2).stdout


def test_data_delimiter_settles_a_table_that_has_two(project):
    put(project, TWO | {"d/t.csv": "a.png,ant;bee\nb.png,bee;cat\n"})
    assert "data.delimiter" in check(project, "d/t.csv", "task=multilabel", code=2).stderr
    said = check(project, "d/t.csv", "task=multilabel", "data.delimiter=','")
    assert said.classes == {"ant": 1, "bee": 2, "cat": 1}


def test_a_list_of_sources_trains_as_their_union_and_resumes(project):
    write_folder(project.path / "all", *fashion("train", 100))
    unbroken = project.train("unbroken", "data.train=all", "data.val=null")
    for label in range(10):
        part = project.path / ("low" if label < 4 else "high")
        part.mkdir(exist_ok=True)
        (project.path / f"all/{label}").rename(part / str(label))
    project.train("run", "data.train=[low, high]", "data.val=null", "--stop-at-step", 5)
    project.cairn("train", "--resume", "run")
    assert_same_run(project.folder("run"), unbroken)


def pixels_read(project, *settings):
    return levels(probe(project.path, "batches", 0, "data.train=d", *RAW, *settings)["val.images"])


def tiled_tiff(pixels):
    """Big-endian, with a plane for each colour in tiles of 16 x 16, which Pillow cannot write."""
    tiles = [
        pixels[top : top + 16, left : left + 16, plane].astype(">u2").tobytes()
        for plane in range(3)
        for top in (0, 16)
        for left in (0, 16)
    ]
    offsets = struct.pack(">12I", *range(8, 8 + 12 * 512, 512)) + struct.pack(">12I", *[512] * 12)
    end = 8 + 12 * 512
    fields = {256: 32, 257: 32, 258: 16, 259: 1, 262: 2, 277: 3, 284: 2, 322: 16, 323: 16}
    entries = [struct.pack(">HHIHH", tag, 3, 1, value, 0) for tag, value in fields.items()]
    entries += [struct.pack(">HHII", 324, 4, 12, end), struct.pack(">HHII", 325, 4, 12, end + 48)]
    directory = struct.pack(">H", len(entries)) + b"".join(entries) + bytes(4)
    return b"MM\0*" + struct.pack(">I", end + 96) + b"".join(tiles) + offsets + directory


def test_tiff_is_read_as_pillow_does(project):
    image = picture("tiff", 32)
    files = {
        f"{mode} {compression}.tif": encoded(image.convert(mode), "TIFF", compression=compression)
        for mode in ("1", "L", "LA", "RGB", "RGBA")
        for compression in ("raw", "tiff_lzw")
    }
    files["strips.TIFF"] = encoded(image, "TIFF", compression="tiff_adobe_deflate", strip_size=500)
    files["palette.tif"] = encoded(image.convert("P"), "TIFF")
    files["cmyk.tif"] = encoded(image.convert("CMYK"), "TIFF")
    files["jpeg.tif"] = encoded(image, "TIFF", compression="jpeg")
    for orientation in (3, 6, 7):
        for mode in ("RGB", "P"):
            tags = {274: orientation}
            files[f"turned {orientation} {mode}.tif"] = encoded(
                image.convert(mode), "TIFF", tiffinfo=tags
            )
    put(project, {f"d/a/{name}": data for name, data in files.items()})
    for name, found in zip(sorted(files), pixels_read(project), strict=True):
        wanted = ImageOps.exif_transpose(Image.open(project.path / "d/a" / name)).convert("RGB")
        np.testing.assert_array_equal(found, wanted, name)


def test_deep_images_are_scaled_by_the_white_level(project):
    values = np.random.default_rng(0).integers(0, 4096, (32, 32, 3), np.uint16)
    grey = Image.fromarray(values[..., 0])
    floats = Image.fromarray(values[..., 0].astype(np.float32))
    files = [encoded(grey), encoded(grey, "TIFF"), encoded(floats, "TIFF"), tiled_tiff(values)]
    put(project, {f"d/a/{number}.tif": data for number, data in enumerate(files)})
    wanted = (values / 4095 * 255).round()
    found = pixels_read(project, "data.white_level=4095")
    np.testing.assert_array_equal(found, [*[wanted[..., [0, 0, 0]]] * 3, wanted])
    put(project, ["d/b/0.png"])
    (problem,) = check(project, "d", "data.float_levels=false", code=2).report["train"]["bad"]
    assert "2.tif: it has the value" in problem


def test_a_stack_of_pages_is_not_taken_for_its_first(project):
    stack = encoded(picture(1), "TIFF", save_all=True, append_images=[picture(2)])
    put(
        project,
        classes("d")
        | {"d/ant/stack.tif": stack, "d/ant/cut.tif": encoded(picture(1), "TIFF")[:400]},
    )
    cut, pages = check(project, "d", code=2).report["train"]["bad"]
    assert "cut.tif" in cut
    assert "stack.tif: it has several pages" in pages


@pytest.mark.parametrize(("ink", "paper"), [("black", "white"), ("white", "black")])
def test_a_picture_in_alpha_alone_is_drawn(project, ink, paper):
    drawing = Image.new("RGBA", (32, 32), ink)
    drawing.putalpha(picture("alpha", 32).convert("L"))
    files = [encoded(drawing, kind, lossless=True, exact=True) for kind in ("PNG", "WEBP", "TIFF")]
    files.append(encoded(drawing.convert("LA")))
    put(project, {f"d/a/{number}.png": data for number, data in enumerate(files)})
    wanted = Image.alpha_composite(Image.new("RGBA", (32, 32), paper), drawing).convert("RGB")
    np.testing.assert_array_equal(pixels_read(project), [wanted] * 4)


@pytest.mark.parametrize("axes", ["vyx", "yxv", "vyxc", "vcyx"])
def test_camera_views_stand_side_by_side(project, axes):
    views = np.random.default_rng(0).integers(0, 256, (1, 2, 20, 24, 3), np.uint8)
    if "c" not in axes:
        views[..., 1:] = views[..., :1]
    with h5py.File(project.path / "v.h5", "w") as file:
        file["frames"] = np.einsum(
            f"nvyx{'c' * ('c' in axes)}->n{axes}", views if "c" in axes else views[..., 0]
        )
    project.cairn("data", "preview", "v.h5", "--set=task=autoencoder", "--count=1")
    np.testing.assert_array_equal(Image.open(project.path / "preview.png"), np.hstack(views[0]))
