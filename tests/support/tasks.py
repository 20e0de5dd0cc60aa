"""Small runs of the tasks that are not classification."""

import json
import subprocess
import sys

import numpy as np
from PIL import Image

from harness import GPUS, ROOT, fashion, write_folder

COMMON = f"""\
device: {"cuda" if GPUS else "cpu"}
threads: 1
output: run
optimizer: {{name: adamw, lr: 2e-3, weight_decay: 1e-3}}
ema: {{decay: 0.9, warmup: true}}
log: {{every_steps: 1}}
"""

# All make 4 steps an epoch, in micro-batches of unequal size.
AUTOENCODER = """\
task: autoencoder
model: {name: conv_autoencoder, width: 8, latent: 6}
data: {train: train-images-idx3-ubyte, val: val-images-idx3-ubyte.gz}
train: {epochs: 3, global_batch: 24, micro_batch: 5}
"""
DETECTION = """\
task: detection
model: {name: ssdlite_mobilenetv3}
data: {train: scenes/images/train, val: scenes/images/val, image_size: 48}
train: {epochs: 3, global_batch: 11, micro_batch: 3}
"""
YOLO = """\
task: detection
model: {name: yolov5n}
data: {train: scenes/images/train, val: scenes/images/val, image_size: 64}
augment: {mosaic: 0.8, zoom: 0.5, translate: 0.1, hsv: [0.015, 0.7, 0.4]}
train: {epochs: 3, global_batch: 11, micro_batch: 3}
"""
SEGMENTATION = """\
task: segmentation
model: {name: unet, width: 8, depth: 2}
data: {train: tiles/images/train, val: tiles/images/val, image_size: [24, 16], window: [32, 24]}
augment: {vflip: 0.5, degrees: 20, zoom: 0.3, color_jitter: 0.2}
train: {epochs: 3, global_batch: 11, micro_batch: 3, dice_weight: 0.5}
"""
REGRESSION = """\
task: regression
model: {name: smallnet, width: 4}
data: {train: tiles/train.csv, val: tiles/val.csv, label_column: [area, level]}
data.image_size: [24, 16]
train: {epochs: 3, global_batch: 11, micro_batch: 3}
"""


def draw_tile(seed, width=40, height=30):
    """Returns noise with a red box of class 1 and a blue one of class 2, and its mask."""
    random = np.random.default_rng(seed)
    image = random.integers(0, 80, (height, width, 3), np.uint8)
    mask = np.zeros((height, width), np.uint8)
    for label, channel in ((1, 0), (2, 2)):
        top, left = random.integers(0, (height - 6, width - 6))
        box = np.s_[top : top + random.integers(6, 18), left : left + random.integers(6, 22)]
        image[box] %= 80
        image[(*box, channel)] += 160
        mask[box] = label
    return image, mask


def make_tiles(folder, train=46, val=7):
    """Some rows of each mask are ignored, and the validation images differ in size."""
    for split, seeds in (("train", range(train)), ("val", range(100, 100 + val))):
        rows = ["image,area,level,note"]
        for kind in ("images", "masks"):
            (folder / kind / split).mkdir(parents=True)
        for seed in seeds:
            size = (20 + 11 * (seed % 7), 51 - 6 * (seed % 7)) if split == "val" else ()
            image, mask = draw_tile(seed, *size)
            mask[: seed % 5 * 3] = 255
            Image.fromarray(image).save(folder / f"images/{split}/{seed:03}.png")
            Image.fromarray(mask).save(folder / f"masks/{split}/{seed:03}.png")
            level = "" if seed % 4 == 0 else f"{image.mean() / 1000:.6f}"
            rows.append(f"images/{split}/{seed:03}.png,{5000 + (mask == 1).sum()},{level},plain")
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
    return folder


def make_scenes(folder, *flags, train=46, val=13):
    words = [
        ROOT / "scripts/scenes.py",
        folder,
        f"--train={train}",
        f"--val={val}",
        "--size",
        80,
        64,
    ]
    subprocess.run([sys.executable, *map(str, words), *flags], check=True)
    return folder


def set_task(project, task):
    """Gives the project that task's data and run.yaml."""
    if task in ("segmentation", "regression"):
        make_tiles(project.path / "tiles")
    elif task != "autoencoder":
        make_scenes(project.path / "scenes")
    configs = {"autoencoder": AUTOENCODER, "detection": DETECTION, "yolo": YOLO}
    configs |= {"segmentation": SEGMENTATION, "regression": REGRESSION}
    (project.path / "run.yaml").write_text(COMMON + configs[task])
    return project


def predict(project, *words, code=0):
    output = project.cairn("predict", *words, "--json", code=code).stdout
    return [json.loads(line) for line in output.splitlines()]


def set_multilabel(project):
    """Gives the project a table of images with two labels each, and returns the settings for it."""
    write_folder(project.path / "images", *fashion("train", 100))
    rows = [
        f"{path},kind {path.parent.name};{'odd' if int(path.stem) % 2 else 'even'}\n"
        for path in sorted(project.path.glob("images/*/*.png"))
    ]
    (project.path / "labels.csv").write_text("".join(["image,labels\n", *rows]))
    words = ["task=multilabel", "data.train=labels.csv", "data.val=labels.csv"]
    return [*words, "train.label_smoothing=0"]
