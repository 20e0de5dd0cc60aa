"""Optimizers, losses and clipping against timm's and PyTorch's, step by step."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from timm.layers import resample_abs_pos_embed
from timm.loss import BinaryCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import dispatch_clip_grad
from torch import nn

import cairn

from harness import ROOT, assert_same_run, fashion, write_folder, write_idx
from modules import EXPORTED
from reference import create_model, probe

DATA = ["data.train=train-images-idx3-ubyte", "data.image_size=16", "augment.padding=2"]
# One micro-batch a step, and nothing that Python would have to draw.
STEADY = ["train.micro_batch=24", "model.dropout=0", "schedule.name=constant"]
STEADY += ["schedule.warmup_epochs=0", "train.clip_grad=null", "train.label_smoothing=0"]
STEADY += ["optimizer.lr=0.01", "optimizer.weight_decay=0.05", "model.weights=w.safetensors"]
STEADY += ["data.mean=[0.485, 0.456, 0.406]", "data.std=[0.229, 0.224, 0.225]"]
STEADY += ["data.crop_pct=1", "data.interpolation=bilinear"]
WEIGHTS = torch.tensor([1, 1, 5, 1, 1, 1, 1, 0.25, 1, 1])
WEIGHTED = "train.class_weights={2: 5, 7: 0.25}"
# Cairn's settings, and what stands for them in Python.
RECIPES = {
    "lamb": (["optimizer.name=lamb"], {"opt": "lamb"}),
    # Its iteration rounds to bf16, and each step magnifies that.
    "muon": (["optimizer.name=muon"], {"opt": "muon", "tolerance": 0.05, "steps": 2}),
    "agc": (["train.clip_grad=0.01", "train.clip_mode=agc"], {"clip": (0.01, "agc")}),
    "value": (["train.clip_grad=0.02", "train.clip_mode=value"], {"clip": (0.02, "value")}),
    "bce": (
        ["train.loss=bce", "train.label_smoothing=0.1", "train.bce_sum=true"],
        {"loss": BinaryCrossEntropy(0.1, sum_classes=True)},
    ),
    "bce_threshold": (
        ["train.loss=bce", "train.label_smoothing=0.1", "train.bce_threshold=0.2", WEIGHTED],
        {"loss": BinaryCrossEntropy(0.1, 0.2, pos_weight=WEIGHTS)},
    ),
    "weights": (
        [WEIGHTED, "train.label_smoothing=0.1"],
        {"loss": nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1)},
    ),
    **{
        name: (
            [f"model.name={name}", "model.width=auto", "optimizer.layer_decay=0.7"],
            {"model": name, "layer_decay": 0.7, "steps": 1},
        )
        for name in ("vit_tiny_patch16_224", "resnet18", "mobilenetv3_large_100")
    },
    "exported": (
        [*EXPORTED, "optimizer.layer_decay=0.5"],
        {"model": "test_efficientnet", "layer_decay": 0.5, "steps": 1},
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_the_steps_are_pythons(project, name):
    settings, python = RECIPES[name]
    architecture, steps = python.get("model", "smallnet"), python.get("steps", 4)
    torch.manual_seed(0)
    model = create_model(architecture, 10, **({"img_size": 16} if "vit" in architecture else {}))
    if name == "exported":
        cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, 16, 16))
    start = {key: value.clone() for key, value in model.state_dict().items()}
    save_file(start, project.path / "w.safetensors")
    run = project.train("run", *STEADY, *settings, "--stop-at-step", steps)

    batches = probe(project.path, "batches", 1, *DATA)
    optimizer = create_optimizer_v2(
        model, python.get("opt", "sgd"), 0.01, 0.05, layer_decay=python.get("layer_decay")
    )
    for group in optimizer.param_groups:  # timm's scheduler would do this.
        group["lr"] *= group.get("lr_scale", 1)
    losses = []
    for step in range(steps):
        images, labels = (batches[f"0.{part}"][24 * step :][:24] for part in ("images", "labels"))
        optimizer.zero_grad()
        loss = python.get("loss", nn.CrossEntropyLoss())(model(images), labels)
        loss.backward()
        if "clip" in python:
            limit, mode = python["clip"]
            dispatch_clip_grad(
                list(model.parameters())[: -2 if mode == "agc" else None], limit, mode
            )
        optimizer.step()
        losses.append(loss.item())
    tolerance = python.get("tolerance", 0.01)
    assert run.column("loss") == pytest.approx(losses, rel=tolerance / 10)
    ours = load_file(run.checkpoint() / "model.safetensors")
    for key, theirs in model.named_parameters():
        assert (ours[key] - theirs).norm() <= tolerance * (theirs - start[key]).norm() + 1e-6, key


@pytest.mark.parametrize("optimizer", ["lamb", "muon"])
def test_all_of_it_together_resumes_exactly(project, optimizer):
    words = [f"optimizer.name={optimizer}", "optimizer.layer_decay=0.8", "train.clip_mode=agc"]
    words += ["train.loss=bce", "train.balance_classes=true", "data.sampler=balanced"]
    words += ["augment={repeats: 3, vflip: 0.5, mixup: 0.5, mixup_off_epoch: 2}"]
    words += ["schedule={warmup_prefix: true, cooldown_epochs: 1}", "train.freeze_epochs=1"]
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 7, ranks=2)
    assert project.cairn("train", "--resume", "run").stderr == ""
    assert_same_run(project.folder("run"), unbroken)


def test_mixing_stops_at_its_epoch(project):
    still = ["optimizer.lr=0", "schedule.warmup_epochs=0", "model.dropout=0"]
    plain = project.train("plain", *still).column("loss")
    mixed = project.train("mixed", *still, "augment.mixup=8", "augment.mixup_off_epoch=2").column(
        "loss"
    )
    assert [one == other for one, other in zip(plain, mixed, strict=True)] == [False] * 8 + [
        True
    ] * 4


def test_flips_repeats_and_balanced_sampling_choose_the_right_images(project):
    def epoch(*settings):
        found = probe(
            project.path, "batches", 1, DATA[0], "data.image_size=28", "augment.flip=0", *settings
        )
        return found["0.images"], found["0.labels"]

    images, labels = epoch("augment.crop=none")
    assert torch.equal(epoch("augment.crop=none", "augment.vflip=1")[0], images.flip(2))
    repeated, their_labels = epoch("augment.repeats=3")
    assert torch.equal(their_labels, labels.repeat_interleave(3)[:100])
    assert sum(torch.equal(*repeated[i : i + 2]) for i in range(0, 99, 3)) < 4

    write_idx(
        project.path / "train-images-idx3-ubyte", fashion("train", 100)[0], [0] * 95 + [1] * 5
    )
    images, labels = epoch("augment.crop=none", "data.sampler=balanced")
    assert labels.sum() == 50
    assert [len(images[labels == label].unique(dim=0)) for label in (0, 1)] == [50, 5]


def test_weights_and_balanced_sampling_find_a_rare_class(project):
    """Shirts are a twentieth of the training images, among T-shirts."""
    for name, split, counts in [("train", "train", (570, 30)), ("val", "t10k", (90, 90))]:
        pairs = list(zip(*fashion(split, 6000 if name == "train" else 1000), strict=True))
        for label, count in zip((0, 6), counts, strict=True):
            images = [image for image, own in pairs if own == label][:count]
            write_folder(project.path / name, images, [label] * len(images))
    words = [
        "data={train: train, val: val}",
        "train={global_batch: 60, micro_batch: 60, epochs: 6}",
    ]
    plain, weighted, sampled = (
        project.train(f"run{number}", *words, extra).events("eval")[-1]["per_class"][1]["recall"]
        for number, extra in enumerate(
            ["seed=1", "train.balance_classes=true", "data.sampler=balanced"]
        )
    )
    assert plain + 30 < min(weighted, sampled)
    error = project.train("bad", *words, "train.class_weights={7: 2}", code=2).stderr
    assert 'train.class_weights names "7", which is no class' in error


@pytest.mark.parametrize("name", ["cosine", "step"])
def test_a_schedule_ends_where_timm_s_does(project, name):
    cooldown = 2 * (name == "cosine")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    options = {"warmup_epochs": 1, "warmup_prefix": True, "cooldown_epochs": cooldown}
    schedule, epochs = create_scheduler_v2(
        optimizer, name, 3, decay_epochs=2, min_lr=1e-3, **options
    )
    words = [f"schedule={{name: {name}, update: epoch, decay_epochs: 2, min_lr: 1e-3}}"]
    words += [f"schedule.{key}={str(value).lower()}" for key, value in options.items()]
    rates = project.train("run", *words).column("lr")
    assert rates[::4] == pytest.approx([schedule._get_lr(epoch)[0] for epoch in range(epochs)])


def test_more_epochs_on_resume_are_warned_of_with_both_rates(project):
    last = project.train("run").column("lr")[-1]
    longer = project.train("run", "train.epochs=6", "--resume", "--allow-changes")
    assert f"goes from {last:g} to {longer.column('lr')[12]:g} at step 13" in longer.stderr


def test_a_vit_s_positions_are_resized_as_in_timm(project):
    model = create_model("vit_tiny_patch16_224", 10, img_size=64)
    save_file(model.state_dict(), project.path / "w.safetensors")
    words = [*STEADY, "model.name=vit_tiny_patch16_224", "model.width=auto", "optimizer.lr=0"]
    for side in (2, 5):
        run = project.train(
            f"run{side}", *words, f"data.image_size={16 * side}", "--stop-at-step", 1
        )
        ours = load_file(run.checkpoint() / "model.safetensors")["pos_embed"]
        torch.testing.assert_close(ours, resample_abs_pos_embed(model.pos_embed, [side, side]))


@pytest.mark.parametrize("name", ["resnet50-a2", "vit-finetune"])
def test_the_shipped_recipes_run(project, name):
    settings = [
        "model.weights=null",
        "data={train: train-images-idx3-ubyte, val: null, image_size: 32}",
    ]
    settings += ["train={global_batch: 4, precision: fp32}", "output=run"]
    words = [f"--set={setting}" for setting in settings]
    result = project.cairn(
        "train", "-c", ROOT / f"configs/{name}.yaml", *words, "--stop-at-step", 1
    )
    assert result.stderr == ""
    assert project.folder("run").column("skipped") == [False]
