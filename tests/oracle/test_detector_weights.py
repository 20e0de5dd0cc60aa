"""Starting from the files of YOLOv5 and of torchvision's SSDlite."""

import collections
import copy
import json
import os
import sys
import types

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tasks import make_scenes, predict, set_task
from torch import nn
from torchvision.models.detection import ssdlite
from torchvision.transforms.functional import to_tensor

import yolo_twin

STILL = ["optimizer={lr: 0, weight_decay: 0}", "schedule.warmup_lr=0", "--stop-at-step", 1]


@pytest.fixture
def yolo(project, monkeypatch):
    """A project, with the twin's classes pickled under YOLOv5's names."""
    places = {"yolo": ["DetectionModel", "Detect"], "common": ["Conv", "C3", "Bottleneck", "SPPF"]}
    monkeypatch.setitem(sys.modules, "models", types.ModuleType("models"))
    for place, names in places.items():
        monkeypatch.setitem(sys.modules, f"models.{place}", yolo_twin)
        for name in names:
            monkeypatch.setattr(getattr(yolo_twin, name), "__module__", f"models.{place}")
    set_task(project, "yolo")
    coco = json.loads((project.path / "scenes/train.json").read_text())
    project.classes = [category["name"] for category in coco["categories"]]
    return project


def trained_network(names, size="n"):
    model = yolo_twin.DetectionModel(size, len(names))
    model.anchors().mul_(torch.rand(3, 3, 2) + 0.5)
    model.names = names
    return model.half()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def save_checkpoint(path, model, ema=None):
    moments = {i: {"momentum_buffer": p.float()} for i, p in enumerate(model.parameters())}
    optimizer = {"state": moments, "param_groups": [{"lr": np.float64(0.01)}]} if ema else None
    fields = {"epoch": 3, "best_fitness": np.array([0.4]), "optimizer": optimizer, "git": Trap()}
    torch.save(fields | {"model": model, "ema": ema}, path)


def unequal_parameters(run, model):
    ours = load_file(run.checkpoint() / "model.safetensors")
    theirs = dict(model.named_parameters()) | {"model.24.anchors": model.anchors()}
    return {name for name, tensor in theirs.items() if not torch.equal(ours[name], tensor.float())}


def test_a_checkpoint_gives_its_average_with_its_anchors_and_nothing_in_it_runs(yolo):
    model, ema = trained_network(yolo.classes), trained_network(dict(enumerate(yolo.classes)))
    save_checkpoint(yolo.path / "last.pt", model, ema)
    run = yolo.train("ema", "model.weights=last.pt", *STILL)
    assert "last.pt, its EMA" in run.stdout
    assert "passing over" not in run.stderr
    assert not unequal_parameters(run, ema)
    run = yolo.train("live", "model={weights: last.pt, weights_ema: false}", *STILL)
    assert not unequal_parameters(run, model)
    # Older releases of PyTorch keep the members in another kind of dictionary.
    for module in model.modules():
        module._modules = collections.OrderedDict(module._modules)
    save_checkpoint(yolo.path / "best.pt", model)
    assert not unequal_parameters(yolo.train("best", "model.weights=best.pt", *STILL), model)
    assert not (yolo.path / "sprung").exists()


@pytest.mark.parametrize("change", ["fewer", "reordered"])
def test_a_head_for_other_classes_starts_anew_and_the_anchors_stay(yolo, change):
    model = trained_network(yolo.classes[:4] if change == "fewer" else yolo.classes[::-1])
    save_checkpoint(yolo.path / "best.pt", model)
    run = yolo.train("run", "model.weights=best.pt", *STILL)
    assert "starting a new head" in run.stdout
    head = {f"model.24.m.{level}.{part}" for level in range(3) for part in ("weight", "bias")}
    assert unequal_parameters(run, model) == head


def test_another_network_is_refused_by_name(yolo):
    leaky, circular = trained_network(yolo.classes), trained_network(yolo.classes)
    leaky.model[3].act = nn.LeakyReLU()
    circular.model[0].add_module("all", circular.model)
    for model, message in [
        (trained_network(yolo.classes, "s"), "is a yolov5s, but model.name is yolov5n"),
        (leaky, "torch.nn.modules.activation.LeakyReLU, and not a detector of YOLOv5"),
        (circular, "has a model with over 200000 members, or with a name of over 1000 bytes"),
    ]:
        torch.save({"model": model}, yolo.path / "other.pt")
        assert message in yolo.train("run", "model.weights=other.pt", code=2).stderr


@pytest.mark.usefixtures("default_malloc")
def test_a_full_checkpoint_peaks_no_higher_than_bare_weights(yolo):
    model = trained_network(yolo.classes, "s")
    save_checkpoint(yolo.path / "full.pt", model, copy.deepcopy(model))
    torch.save(model.state_dict(), yolo.path / "bare.pt")
    extra = (yolo.path / "full.pt").stat().st_size - (yolo.path / "bare.pt").stat().st_size
    assert extra > 40e6
    full, bare = (
        yolo.train(name, f"model={{name: yolov5s, weights: {name}.pt}}", "--stop-at-step", 1)
        for name in ("full", "bare")
    )
    assert full.manifest()["files"] == bare.manifest()["files"]
    for phase in ("restore", "train"):
        assert full.peak(phase=phase) <= bare.peak(phase=phase)
        # The process also holds the pickle for a while, which is far less than the tensors.
        assert (
            full.peak("host_bytes", phase=phase) < bare.peak("host_bytes", phase=phase) + extra / 4
        )


def torchvision_ssdlite(classes, images, is_reduced, monkeypatch):
    build = ssdlite.mobilenet_v3_large
    monkeypatch.setattr(
        ssdlite, "mobilenet_v3_large", lambda **given: build(**given | {"reduced_tail": is_reduced})
    )
    torch.manual_seed(0)
    model = ssdlite.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes + 1)
    # Statistics that fit the weights, without which all scores would be alike.
    for module in model.modules():
        module.momentum = 1
    model(images, [{"boxes": torch.zeros(0, 4), "labels": torch.zeros(0).long()}] * len(images))
    return model.eval()


@pytest.mark.parametrize("is_reduced", [True, False])
@pytest.mark.long(but=["True"])
def test_torchvisions_ssdlite_gives_its_boxes(project, is_reduced, monkeypatch):
    scenes = make_scenes(
        set_task(project, "detection").path / "large", "--size", "320", "320", train=4
    )
    images = [
        to_tensor(Image.open(path).convert("RGB")) for path in sorted(scenes.glob("images/train/*"))
    ]
    model = torchvision_ssdlite(10, images, is_reduced, monkeypatch)
    torch.save({"model": model.state_dict(), "epoch": 3}, project.path / "ssd.pth")
    words = ["model.weights=ssd.pth", "data={image_size: 320, val: null}", "train.global_batch=2"]
    # The average of this one step is a copy of the file, statistics included.
    words += ["ema={warmup: false, decay: 0.999999999, ramp_steps: 1e-9}"]
    run = project.train("run", *words, *STILL)
    assert "new head" not in run.stdout
    project.cairn("export", "run", "--ema", "-o", "exported")
    with torch.no_grad():
        expected = model(images)
    answers = predict(project, "exported", scenes / "images/train", "--min-score=0")
    for answer, theirs in zip(answers, expected, strict=True):
        ours = torch.tensor(
            [[*b["box"], 100 * b["score"], b["index"] + 1] for b in answer["boxes"]]
        )
        theirs = torch.column_stack([theirs["boxes"], 100 * theirs["scores"], theirs["labels"]])
        assert len(ours) == 100
        assert (ours[:, None] - theirs).abs().amax(2).amin(1).max() < 0.05
    project.train("run", *words, *STILL[:-1], 2, "--resume")


def test_an_ssdlite_for_other_classes_gives_all_but_its_class_layers(project):
    source = ssdlite.ssdlite320_mobilenet_v3_large(weights_backbone=None).state_dict()
    torch.save(source, project.path / "coco.pth")
    run = set_task(project, "detection").train("run", "model.weights=coco.pth", *STILL)
    ours = load_file(run.checkpoint() / "model.safetensors")
    for mine, theirs, is_taken in [
        ("blocks.6.0.conv", "backbone.features.1.3.0", True),
        ("head.extra.3.layers.2.conv", "backbone.extra.3.2.0", True),
        ("head.boxes.5.conv", "head.regression_head.module_list.5.1", True),
        ("head.classes.0.layers.0.conv", "head.classification_head.module_list.0.0.0", False),
    ]:
        assert torch.equal(ours[f"{mine}.weight"], source[f"{theirs}.weight"]) == is_taken
