"""A model starts with its own optimizer, preprocessing and anchors, or is refused."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import cairn

from datasets_on_disk import put, yolo
from modules import EXPORTED
from reference import create_model

PLAIN = """\
threads: 1
data: {train: train-images-idx3-ubyte, image_size: 32}
train: {epochs: 10, global_batch: 8}
"""
VIT = "model.name=vit_tiny_patch16_224"
ONE_STEP = ["--stop-at-step", 1]
EXAMPLE = torch.zeros(2, 3, 16, 16)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["model.name=smallnet"], ("sgd", 0.1, 0)),
        ([VIT], ("adamw", 3e-4, 1)),
        ([VIT, "optimizer.lr=0.02"], ("sgd", 0.02, 0)),
        ([VIT, "optimizer.name=adamw", "schedule.warmup_epochs=0"], ("adamw", 3e-4, 0)),
    ],
)
def test_the_optimizer_follows_the_model_unless_it_is_set(project, words, expected):
    (project.path / "run.yaml").write_text(PLAIN)
    project.train("run", *words, *ONE_STEP)
    config = project.train("run", *words, "--resume", "--stop-at-step", 2).manifest()["config"]
    optimizer = config["optimizer"]
    assert (optimizer["name"], optimizer["lr"], config["schedule"]["warmup_epochs"]) == expected


def test_weights_of_a_deeper_network_are_refused(project):
    save_file(create_model("resnet34", 10).state_dict(), project.path / "deep.safetensors")
    words = ["model.name=resnet18", "model.width=auto", "model.weights=deep.safetensors"]
    assert "no place for layer1.2" in project.train("run", *words, code=2).stderr


def test_a_resume_notices_other_weights_but_needs_none(project):
    for name in "ab":
        save_file(create_model("smallnet", 10).state_dict(), project.path / f"{name}.safetensors")
    project.train("run", "model.weights=a.safetensors", *ONE_STEP)
    error = project.train("run", "model.weights=b.safetensors", "--resume", code=2).stderr
    assert "model.weights is now" in error
    (project.path / "a.safetensors").rename(project.path / "moved.safetensors")
    project.train("run", "model.weights=moved.safetensors", "--resume", "--stop-at-step", 2)
    project.train("run", "model.weights=a.safetensors", "--resume")


def test_a_vits_file_needs_a_mean_which_a_config_beside_it_gives(project):
    (project.path / "run.yaml").write_text(PLAIN)
    (project.path / "vit").mkdir()
    model = create_model("vit_tiny_patch16_224", 10, img_size=32)
    save_file(model.state_dict(), project.path / "vit/model.safetensors")
    words = [VIT, "model.weights=vit/model.safetensors", *ONE_STEP]
    assert "set data.mean and data.std" in project.train("run", *words, code=2).stderr
    published = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    description = {"architecture": "vit_tiny_patch16_224", "num_classes": 10}
    put(project, {"vit/config.json": json.dumps(description | {"pretrained_cfg": published})})
    config = project.train("run", *words).manifest()["config"]
    assert published.items() <= config["data"].items()
    assert config["optimizer"]["lr"] == 1e-4


def test_a_model_within_a_wrapper_brings_its_preprocessing(project):
    backbone = timm.create_model("test_resnet", num_classes=7)
    published = {"mean": [0.1, 0.2, 0.3], "crop_pct": 0.9, "interpolation": "bicubic"}
    backbone.pretrained_cfg = backbone.pretrained_cfg | published
    cairn.save_model(nn.Sequential(backbone, nn.Linear(7, 10)), project.path / "model.pt2", EXAMPLE)
    run = project.train("run", *EXPORTED, *ONE_STEP)
    assert published.items() <= run.manifest()["config"]["data"].items()
    run = project.train("set", *EXPORTED, "data.crop_pct=1", *ONE_STEP)
    assert run.manifest()["config"]["data"]["crop_pct"] == 1


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(1)], ids=["sigmoid", "softmax"])
def test_a_model_that_gives_probabilities_is_refused(project, last):
    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 10), last, nn.Flatten())
    cairn.save_model(model, project.path / "model.pt2", EXAMPLE)
    error = project.train("run", *EXPORTED, code=2).stderr
    assert f"ends in a {type(last).__name__.lower()}" in error


@pytest.mark.parametrize(("height", "is_fitted"), [(0.03, True), (0.6, False)])
def test_yolov5_fits_its_anchors_only_to_boxes_that_need_it(project, height, is_fitted):
    put(project, yolo("d", 4, f"0 0.5 0.5 0.94 {height}\n"))
    (project.path / "run.yaml").write_text(PLAIN)
    words = ["task=detection", "model.name=yolov5n", "data.train=d", "data.image_size=128"]
    run = project.train("run", *words, "train.global_batch=2", *ONE_STEP)
    assert ("anchors: fitted" in run.stdout) == is_fitted
    anchors = load_file(run.checkpoint() / "model.safetensors")["model.24.anchors"]
    ratios = (
        anchors * torch.tensor([8, 16, 32]).view(3, 1, 1) / (128 * torch.tensor([0.94, height]))
    )
    assert ratios.maximum(1 / ratios).amax(-1).min() < 4
    assert run.manifest()["config"]["train"]["clip_grad"] == 10


def test_the_gradient_under_class_weights_does_not_depend_on_the_micro_batch(project):
    words = ["model.batch_norm=false", "model.dropout=0", "train.class_weights={2: 5, 7: 0.2}"]
    whole, *parts = (
        project.train(f"run{size}", *words, f"train.micro_batch={size}", *ONE_STEP).events("step")[
            0
        ]
        for size in (24, 5, 1)
    )
    for step in parts:
        for name in ("loss", "grad_norm"):
            assert step[name] == pytest.approx(whole[name], rel=1e-5)


def test_what_auto_derived_from_the_image_size_follows_a_new_one(project):
    (project.path / "run.yaml").write_text(PLAIN)
    words = ["model.name=smallnet", "model.width=4"]
    project.train("run", *words, *ONE_STEP)
    change = ["--allow-changes", "--set=data.image_size=96", "--stop-at-step", 2]
    project.cairn("train", "--resume=run", *change)
    ours = project.folder("run").manifest()["config"]
    fresh = project.train("fresh", *words, "data.image_size=96", *ONE_STEP).manifest()["config"]
    assert (ours["data"], ours["augment"]) == (fresh["data"], fresh["augment"])
