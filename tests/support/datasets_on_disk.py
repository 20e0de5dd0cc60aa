"""Small datasets in the layouts that people have, and what `cairn data check` says of them."""

import io
import json
import tarfile
import zlib

import numpy as np
from PIL import Image

from harness import CAIRN, skip_for_want_of

BOX = "0 0.5 0.5 0.4 0.4\n"
DETECTION = "task=detection"


def require_parquet():
    if not (CAIRN.parents[1] / "modules/libcairn_parquet.so").exists():
        skip_for_want_of("a build with Arrow")


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def picture(name, side=16):
    """Noise that follows from the name."""
    random = np.random.default_rng(zlib.crc32(str(name).encode()))
    return Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))


def put(project, files):
    """Writes text, bytes or JSON to each path, or a picture of its own for None."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        path = project.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            picture(name).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))


def classes(root, names=("ant", "bee"), each=2):
    return {f"{root}/{name}/{number}.png": None for name in names for number in range(each)}


def yolo(root, count=2, text=BOX, images="images", labels="labels"):
    return {f"{root}/{images}/{number}.png": None for number in range(count)} | {
        f"{root}/{labels}/{number}.txt": text for number in range(count)
    }


def voc(name="kite", box=(4, 4, 12, 12), size=(16, 16), tag="object"):
    edges = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{edge}>{value}</{edge}>" for edge, value in edges)
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<{tag}><name>{name}</name><bndbox>{corners}</bndbox></{tag}></annotation>"
    )


def coco(names, box=(4, 4, 8, 8)):
    return {
        "images": [
            {"id": number, "file_name": name, "width": 16, "height": 16}
            for number, name in enumerate(names)
        ],
        "categories": [{"id": 1, "name": "kite"}],
        "annotations": [
            {"id": number, "image_id": number, "category_id": 1, "bbox": box}
            for number in range(len(names))
        ],
    }


def tar_of(members, **options):
    """`members` are pairs of a name and its bytes or text."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", **options) as archive:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def check(project, path, *settings, code=0, **options):
    """The finished process, with the `report` and its training `classes`."""
    words = [f"--set={setting}" for setting in (f"data.train={path}", *settings)]
    result = project.cairn("data", "check", "--json", *words, code=code, **options)
    result.stderr = result.stderr.replace(f"{project.path}/", "")
    result.warnings = [line for line in result.stderr.splitlines() if line.startswith("warning")]
    result.report = json.loads(result.stdout) if result.stdout else None
    result.classes = result.report and result.report["train"]["classes"]
    return result
