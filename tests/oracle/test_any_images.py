"""Images of any shape, channels and depth reach the model as NumPy has them."""

import csv
import json

import numpy as np
import pytest
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tasks import predict, set_task
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import nn
from torch.nn import functional

import cairn

from harness import assert_same_run, fashion, write_folder

WIDTH, HEIGHT = 24, 20
DATA = ["data.train=images", "data.val=null", f"data.image_size=[{WIDTH}, {HEIGHT}]"]
STILL = ["model.name=model.pt2", "model.width=auto", "model.dropout=0", "optimizer.lr=0"]
STILL += ["schedule.warmup_epochs=0", "--stop-at-step", 1]


def save_png(path, values):
    Image.fromarray(values.squeeze()).save(path.with_suffix(".png"))


def saving_tiff(order=(0, 1, 2), **options):
    return lambda path, values: tifffile.imwrite(
        path.with_suffix(".tif"), values.transpose(order), **options
    )


# The channels, the type, the value for white, and how it is saved.
FORMS = {
    "png 16": (1, np.uint16, 65535, save_png),
    "png with infrared": (4, np.uint8, 255, save_png),
    "tiff with infrared": (4, np.uint16, 65535, saving_tiff()),
    "tiff planes": (
        6,
        np.int16,
        255,
        saving_tiff((2, 0, 1), photometric="minisblack", planarconfig="separate"),
    ),
    "tiff pages": (2, np.uint16, 65535, saving_tiff((2, 0, 1), photometric="minisblack")),
    "tiff tiles": (
        5,
        np.float32,
        1,
        saving_tiff(photometric="minisblack", planarconfig="contig", tile=(16, 16)),
    ),
    "npy": (13, np.float64, 1, np.save),
    "npy first": (2, ">u2", 65535, lambda path, values: np.save(path, values.transpose(2, 0, 1))),
    "npy by columns": (
        3,
        np.float16,
        1,
        lambda path, values: np.save(path, np.asfortranarray(values)),
    ),
}


def write_images(project, form):
    """Returns the levels, as N x C x H x W."""
    channels, kind, white, save = FORMS[form]
    random = np.random.default_rng(0)
    least, most = {"u": (1, min(4000, white)), "i": (-1000, 3000), "f": (-50, 900)}[
        np.dtype(kind).kind
    ]
    values = random.uniform(least, most, (30, HEIGHT, WIDTH, channels)).astype(kind)
    for number, one in enumerate(values):
        (folder := project.path / f"images/{number // 15}").mkdir(parents=True, exist_ok=True)
        save(folder / f"{number:02}", one)
    return torch.tensor(values.astype(float) / white).permute(0, 3, 1, 2)


@pytest.mark.parametrize("form", FORMS)
def test_every_level_reaches_the_model_normalised_by_the_datas_own_statistics(project, form):
    levels = write_images(project, form)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(levels[0].numel(), 2))
    cairn.save_model(model, project.path / "model.pt2", levels[:2].float())
    words = [
        *DATA,
        "augment.crop=none",
        "augment.padding=4",
        "augment.flip=0",
        "train.global_batch=30",
    ]
    run = project.train("run", *words, "train.label_smoothing=0", *STILL)
    mean, std = levels.mean((0, 2, 3)), levels.std((0, 2, 3), correction=0)
    saved = run.manifest()["config"]["data"]
    assert (saved["mean"], saved["std"]) == (
        pytest.approx(mean.tolist()),
        pytest.approx(std.tolist()),
    )
    expected = model(((levels - mean[:, None, None]) / std[:, None, None]).float())
    loss = functional.cross_entropy(expected, torch.arange(30) // 15)
    assert run.column("loss") == [pytest.approx(loss.item(), rel=1e-5)]
    found = [
        {one["index"]: one["logit"] for one in a["top"]}[0]
        for a in predict(project, "run", "images")
    ]
    assert found == pytest.approx(expected[:, 0].tolist(), abs=1e-5)


def test_bands_are_found_and_survive_augmentation_the_cache_shards_and_a_resume(project):
    write_images(project, "tiff tiles")
    words = ["data.train=images", "data.val=null", "data.val_split=0.2", "train.global_batch=8"]
    words += ["data.image_size=[16, 12]", "augment.degrees=30", "augment.color_jitter=0.2"]
    words += ["augment.erase=0.5", "augment.cutmix=1", "augment.vflip=0.5"]
    unbroken = project.train("unbroken", *words)
    assert unbroken.manifest()["config"]["data"]["channels"] == 5
    project.train("run", *words, "data.cache=cache", "--stop-at-step", 4)
    assert_same_run(project.train("run", *words, "data.cache=cache", "--resume", ranks=2), unbroken)
    project.cairn("data", "pack", "images", "--keep-order", "-o", "packed")
    scores = [
        project.cairn("eval", "run", "--data", data, "--json").stdout
        for data in ("images", "packed")
    ]
    assert scores[0] == scores[1]

    assert (
        "data.float_levels to false"
        in project.train("bad", *words, "augment.rand_ops=2", code=2).stderr
    )
    Image.new("RGB", (9, 9)).save(project.path / "rgb.png")
    assert (
        "has 3 channels, but the run takes 5"
        in predict(project, "run", "rgb.png", code=2)[0]["error"]
    )


def test_levels_are_resized_as_pillow_resizes_floats(project):
    levels = write_images(project, "png 16")
    model = nn.Sequential(nn.Flatten(), nn.Linear(10 * 12, 2))
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 1, 10, 12))
    words = [
        "data.image_size=auto",
        "data.mean=[0.03]",
        "data.std=[0.02]",
        "data.interpolation=bicubic",
    ]
    project.train("run", *DATA, *words, *STILL)
    small = Image.fromarray(levels[0, 0].float().numpy()).resize((12, 10), Image.Resampling.BICUBIC)
    found = predict(project, "run", "images/0/00.png", "--embeddings")[0]["embedding"]
    assert found == pytest.approx(((np.array(small) - 0.03) / 0.02).ravel().tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("form", "name"), [("png 16", "resnet18"), ("tiff tiles", "vit_tiny_patch16_224")]
)
def test_pretrained_weights_are_adapted_as_timm_adapts_them_and_go_back(project, form, name):
    channels = write_images(project, form).shape[1]
    before = timm.create_model(name, num_classes=2).state_dict()
    save_file(before, project.path / "weights.safetensors")
    words = [
        *DATA,
        *STILL,
        f"model.name={name}",
        "model.weights=weights.safetensors",
        "data.image_size=[48, 32]",
    ]
    words += [
        f"data.channels={channels}",
        "data.normalise=measured",
        "data.mean=[0.5]",
        "data.std=[0.5]",
    ]
    after = load_file(project.train("run", *words).checkpoint() / "model.safetensors")
    first = "conv1.weight" if name == "resnet18" else "patch_embed.proj.weight"
    torch.testing.assert_close(after[first], adapt_input_conv(channels, before[first].clone()))
    if "pos_embed" in before:
        torch.testing.assert_close(
            after["pos_embed"], resample_abs_pos_embed(before["pos_embed"], [2, 3])
        )

    project.cairn("export", "run", "-o", "exported")
    model = timm.create_model(f"local-dir:{project.path / 'exported'}", pretrained=True).eval()
    image = np.random.default_rng(1).random((32, 48, channels), np.float32) / 20
    np.save(project.path / "new.npy", image)
    levels = (image - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    features = model.forward_features(torch.tensor(levels).float().permute(2, 0, 1)[None])
    found = predict(project, "exported", "new.npy", "--embeddings")[0]["embedding"]
    assert found == pytest.approx(
        model.forward_head(features, pre_logits=True)[0].tolist(), abs=1e-4
    )


@pytest.mark.parametrize("task", ["detection", "yolo"])
def test_a_detector_takes_an_oblong_input(project, task):
    set_task(project, task)
    words = [
        "data.image_size=[96, 64]",
        "train.epochs=1",
        *["augment.degrees=10"] * (task == "yolo"),
    ]
    project.train("run", *words, "data.cache=cache", "--stop-at-step", 2)
    run = project.train("run", *words, "--resume")
    assert (
        json.loads(project.cairn("eval", "run", "--json").stdout)["loss"]
        == run.events("eval")[0]["loss"]
    )
    project.cairn("data", "preview", "-c", "run.yaml", "--set", words[0], "--count", 1)
    assert Image.open(project.path / "preview.png").size == (96, 64)


def test_a_classifier_writes_a_table_in_which_names_stay_text(project):
    write_folder(project.path / "images", *fashion("train", 60))
    (project.path / "images/0").rename(project.path / 'images/=a,"b"')
    project.train(
        "run", "data.train=images", "data.val=null", "augment.hue=0.1", "--stop-at-step", 2
    )
    answers = predict(project, "run", "images/3", "--top", 10, "-o", "table.csv")
    rows = list(csv.DictReader((project.path / "table.csv").read_text().splitlines()))
    for answer, row in zip(answers, rows, strict=True):
        named = {one["class"].replace("=", "'="): one["probability"] for one in answer["top"]}
        assert (row.pop("path"), row.pop("class")) == (answer["path"], next(iter(named)))
        assert {name: float(text) for name, text in row.items()} == pytest.approx(named)
