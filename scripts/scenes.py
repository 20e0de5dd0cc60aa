#!/usr/bin/env python3
"""Compose scenes of Fashion-MNIST items, with their boxes in YOLO's, VOC's and COCO's formats.

The validation scenes are made of test items, which no training scene has.
"""

import argparse
import gzip
import json
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

ITEMS = Path(__file__).resolve().parents[1] / "data/fashion-mnist"
NAMES = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
Item = tuple[Image.Image, int]


@dataclass
class Box:
    label: int
    left: int
    top: int
    width: int
    height: int

    def touches(self, other: "Box") -> bool:
        return (
            -self.width < self.left - other.left < other.width
            and -self.height < self.top - other.top < other.height
        )


def read_items(folder: Path, split: str) -> list[Item]:
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return [
        (Image.frombytes("L", (28, 28), pixels[784 * i : 784 * (i + 1)]), label)
        for i, label in enumerate(labels)
    ]


def compose(
    items: list[Item], size: tuple[int, int], draw: random.Random
) -> tuple[Image.Image, list[Box]]:
    """Up to four tinted items that do not overlap, on a dark ground. One scene in 20 has none."""
    scene = Image.new("RGB", size, tuple(draw.randrange(60) for _ in range(3)))
    boxes: list[Box] = []
    for _ in range(0 if draw.random() < 0.05 else draw.randint(1, 4)):
        item, label = draw.choice(items)
        side = round(min(size) * draw.uniform(0.3, 0.5))
        item = item.resize((side, side), Image.Resampling.BILINEAR)
        item = item.crop(item.point(lambda level: 255 * (level > 16)).getbbox())
        for _ in range(20):
            left, top = (
                draw.randint(0, room - own) for room, own in zip(size, item.size, strict=True)
            )
            box = Box(label, left, top, *item.size)
            if not any(map(box.touches, boxes)):
                scene.paste(tuple(draw.randint(180, 255) for _ in range(3)), (left, top), item)
                boxes.append(box)
                break
    return scene, boxes


def yolo_text(boxes: list[Box], width: int, height: int) -> str:
    return "".join(
        f"{b.label} {(b.left + b.width / 2) / width} {(b.top + b.height / 2) / height} "
        f"{b.width / width} {b.height / height}\n"
        for b in boxes
    )


def voc_text(boxes: list[Box], width: int, height: int) -> str:
    objects = "".join(
        f"  <object>\n    <name>{NAMES[b.label]}</name>\n"
        f"    <bndbox><xmin>{b.left}</xmin><ymin>{b.top}</ymin>"
        f"<xmax>{b.left + b.width}</xmax><ymax>{b.top + b.height}</ymax></bndbox>\n  </object>\n"
        for b in boxes
    )
    size = f"  <size><width>{width}</width><height>{height}</height></size>\n"
    return f"<annotation>\n{size}{objects}</annotation>\n"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_split(args: argparse.Namespace, split: str, items: list[Item], count: int) -> None:
    draw = random.Random(f"{args.seed} {split}")
    width, height = args.size
    images, annotations = [], list[dict[str, object]]()
    (args.folder / "images" / split).mkdir(parents=True)
    for index in range(count):
        scene, boxes = compose(items, (width, height), draw)
        name = f"{index:05}"
        scene.save(args.folder / "images" / split / f"{name}.png")
        if args.voc:
            write(
                args.folder / "Annotations" / split / f"{name}.xml", voc_text(boxes, width, height)
            )
        else:
            write(args.folder / "labels" / split / f"{name}.txt", yolo_text(boxes, width, height))
        images.append({"id": index, "file_name": f"{name}.png", "width": width, "height": height})
        for b in boxes:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": index,
                    "category_id": b.label + 1,
                    "bbox": [b.left, b.top, b.width, b.height],
                    "area": b.width * b.height,
                    "iscrowd": 0,
                }
            )
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(NAMES)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    write(args.folder / f"{split}.json", json.dumps(coco, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--train", type=int, default=8000, help="how many scenes")
    parser.add_argument("--val", type=int, default=500)
    parser.add_argument("--size", type=int, nargs=2, default=(96, 96), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument(
        "--voc", action="store_true", help="write VOC's XML in place of YOLO's text"
    )
    parser.add_argument("--items", type=Path, default=ITEMS, help="Fashion-MNIST's four files")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if (args.folder / "images").exists():
        parser.error(f"{args.folder} already has scenes")
    write_split(args, "train", read_items(args.items, "train"), args.train)
    write_split(args, "val", read_items(args.items, "t10k"), args.val)
    write(args.folder / "classes.txt", "\n".join(NAMES) + "\n")


if __name__ == "__main__":
    main()
