"""Segmentation against PyTorch, scikit-learn and Pillow."""

import base64
import io
import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score, jaccard_score
from tasks import predict, set_task
from torch import nn
from torch.nn import functional
from unet_twin import UNet

import cairn

from families import EXPORTED_SEGMENTER, SEGMENTERS
from harness import assert_same_run

WHOLE = ["data.image_size=[40, 30]", "augment.flip=0", "augment.vflip=0", "augment.degrees=0"]
WHOLE += ["augment.zoom=0", "augment.color_jitter=0", "train.global_batch=46", "ema.decay=null"]
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def _tiles(project):
    set_task(project, "segmentation")


def read_split(project, split):
    paths = sorted(project.path.glob(f"tiles/images/{split}/*"))
    images = [(torch.tensor(np.array(Image.open(path))) / 255 - MEAN) / STD for path in paths]
    masks = [np.array(Image.open(project.path / "tiles/masks" / split / p.name)) for p in paths]
    return [image.permute(2, 0, 1) for image in images], masks


def assert_scores(event, truth, found):
    truth, found = (np.concatenate([mask.ravel() for mask in masks]) for masks in (truth, found))
    truth, found = truth[truth != 255], found[truth != 255]
    for name, mean, score in (("iou", "miou", jaccard_score), ("dice", "dice", f1_score)):
        expected = score(truth, found, average=None)
        assert [row[name] for row in event["per_class"]] == pytest.approx(expected, abs=1e-12)
        assert event[mean] == pytest.approx(expected.mean(), abs=1e-12)


def test_it_learns_resumes_on_other_ranks_and_scores_what_it_predicts(project):
    words = ["train.epochs=12", "optimizer.lr=0.01"]
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 6, ranks=3)
    run = project.train("run", *words, "--resume", "data.cache=cache", ranks=2)
    assert_same_run(run, unbroken)
    event = run.events("eval")[-1]
    assert (event["samples"], event["miou"] > 0.7) == (7, True)

    answers = predict(project, "run", "tiles/images/val", "-o", "out", "--no-ema")
    found = [np.array(Image.open(answer["mask"])) for answer in answers]
    assert_scores(event, read_split(project, "val")[1], found)
    assert Image.open(answers[0]["picture"]).size == found[0].shape[::-1]
    assert [one["pixels"] for one in answers[0]["classes"]] == np.bincount(
        found[0].ravel()
    ).tolist()
    worst = json.loads(next(run.path.rglob("latest.json")).read_text())["mistakes"][0]
    width, height = Image.open(project.path / "tiles/images/val" / worst["name"]).size
    assert Image.open(io.BytesIO(base64.b64decode(worst["png"]))).size == (2 * width + 2, height)


def test_windows_give_what_the_model_makes_of_the_whole_image(project):
    torch.manual_seed(0)
    model = nn.Conv2d(3, 3, 3, padding=1)
    cairn.save_model(
        model, project.path / "model.pt2", torch.randn(2, 3, 16, 24), task="segmentation"
    )
    words = [*EXPORTED_SEGMENTER, "optimizer.lr=0", "train.epochs=1", "data.mean=[0.4, 0.4, 0.4]"]
    event = project.train("run", *words, ranks=2).events("eval")[0]
    images, masks = read_split(project, "val")
    shift = ((MEAN - 0.4) / STD)[:, None, None]
    assert_scores(event, masks, [model(image + shift).argmax(0).numpy() for image in images])


@pytest.mark.parametrize("weights", [None, [1.0, 5.0, 1.0]])
def test_the_loss_and_its_gradient_do_not_depend_on_the_micro_batch(project, weights):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.Tanh(), nn.Conv2d(4, 3, 1))
    cairn.save_model(model, project.path / "model.pt2", torch.randn(2, 3, 30, 40))
    Image.new("L", (40, 30), 255).save(project.path / "tiles/masks/train/000.png")
    images, masks = read_split(project, "train")
    truth = torch.tensor(np.stack(masks)).long()
    scores = functional.interpolate(model(torch.stack(images)), (30, 40), mode="bilinear")
    each = torch.tensor(weights or [1.0] * 3)
    own = truth[:, None] == torch.arange(3)[:, None, None]
    probs = scores.softmax(1) * (truth != 255)[:, None]
    dice = (2 * (probs * own).sum((2, 3)) + 1) / ((probs + own).sum((2, 3)) + 1)
    counts = own.sum((2, 3)).float() @ each
    loss = functional.cross_entropy(scores, truth, each, ignore_index=255)
    loss = loss + 0.5 * ((1 - dice.mean(1)) * counts).sum() / counts.sum()
    loss.backward()

    words = [*WHOLE, *EXPORTED_SEGMENTER, "optimizer.name=sgd", "optimizer.momentum=0"]
    words += ["optimizer.lr=1", "optimizer.weight_decay=0", "--stop-at-step", 1]
    words += ["train.class_weights={1: 5}"] if weights else []
    for micro in (1, 20):
        run = project.train(f"run{micro}", *words, f"train.micro_batch={micro}")
        assert run.column("loss") == [pytest.approx(loss.item(), rel=1e-5)]
        for name, after in load_file(run.checkpoint() / "model.safetensors").items():
            before = model.get_parameter(name)
            torch.testing.assert_close(before - after, before.grad, atol=1e-6, rtol=1e-4)


def test_the_unet_is_its_twin_in_a_step_in_its_plan_and_in_onnx(project):
    torch.manual_seed(0)
    twin = UNet(3, width=8, depth=2)
    save_file(twin.state_dict(), project.path / "twin.safetensors")
    words = [
        *WHOLE,
        "train.micro_batch=46",
        "train.dice_weight=0",
        "model.weights=twin.safetensors",
    ]
    words += ["data.window=[96, 64]", "train.val_batch=7"]
    run = project.train("run", *words)
    images, masks = read_split(project, "train")
    truth = torch.tensor(np.stack(masks)).long()
    loss = functional.cross_entropy(twin(torch.stack(images)), truth, ignore_index=255)
    assert run.column("loss")[0] == pytest.approx(loss.item(), rel=1e-5)
    steps = [
        project.train(
            f"{own}",
            *words,
            "data.image_size=[48, 32]",
            "optimizer.name=sgd",
            "optimizer.lr=1",
            f"train.own_kernels={own}",
            f"memory.activation_checkpointing={own}",
            "--stop-at-step",
            1,
        )
        for own in ("true", "false")
    ]
    fused, plain = (load_file(one.checkpoint() / "model.safetensors") for one in steps)
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-3)
    assert project.plan(*words)["peak_bytes"] == pytest.approx(run.peak(), rel=0.05)

    project.cairn("export", "run", "-o", "unet.onnx")
    twin.load_state_dict(load_file(run.checkpoint() / "model.safetensors"))
    windows = torch.randn(2, 3, 64, 96)
    session = onnxruntime.InferenceSession(project.path / "unet.onnx")
    found = torch.tensor(session.run(None, {"images": windows.numpy()})[0])
    torch.testing.assert_close(found, twin.eval()(windows), atol=1e-4, rtol=1e-4)


def test_the_encoder_takes_timms_weights_and_an_export_predicts(project):
    resnet = timm.create_model("resnet34")
    timm.models._hub.save_for_hf(resnet, project.path / "published", safe_serialization=True)
    words = ["model.weights=published", "model.width=auto", "train.freeze_epochs=1"]
    run = project.train("run", *words, "train.precision=bf16", "--stop-at-step", 1)
    saved = load_file(run.checkpoint() / "model.safetensors")
    assert torch.equal(saved["layer2.3.conv2.weight"], resnet.layer2[3].conv2.weight)
    project.cairn("export", "run", "-o", "exported")
    image = "tiles/images/val/100.png"
    assert predict(project, "exported", image) == predict(project, "run", image)


def test_an_image_and_its_mask_move_together(project):
    """The model reads the classes off the colours, so only the boxes' edges can be wrong."""
    model = nn.Conv2d(3, 3, 1)
    with torch.no_grad():
        model.weight[..., 0, 0] = 20 * torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 1]])
        model.bias[:] = torch.tensor([0, 0, -6])
    cairn.save_model(
        model, project.path / "model.pt2", torch.randn(2, 3, 32, 48), task="segmentation"
    )
    words = [*EXPORTED_SEGMENTER, "optimizer.lr=0", "train.dice_weight=0", "augment.degrees=180"]
    for levels in ("false", "true"):
        more = [f"data.float_levels={levels}", "data.normalise=given", "augment.color_jitter=0"]
        assert max(project.train(levels, *words, *more).column("loss")) < 0.03
    project.cairn("data", "preview", "-c", "run.yaml", "--count", 8)
    assert Image.open(project.path / "preview.png").size == (8 * 26 - 2, 16)


@pytest.mark.long(but=["smp PSPNet"])
@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_from_python_is_scored_as_it_predicts_there(project, name):
    model = SEGMENTERS[name]()
    cairn.save_model(model, project.path / "model.pt2", torch.randn(2, 3, 64, 96))
    config = (project.path / "run.yaml").read_text()
    (project.path / "run.yaml").write_text(config.replace("task: segmentation\n", ""))
    words = [*EXPORTED_SEGMENTER, "data.mean=[0.4, 0.4, 0.4]", "train.epochs=1", "ema.decay=null"]
    run = project.train("run", *words)
    model.load_state_dict(load_file(run.checkpoint() / "model.safetensors"))
    total = pixels = 0
    for image, mask in zip(*read_split(project, "val"), strict=True):
        height, width = mask.shape
        window = functional.pad(
            image + ((MEAN - 0.4) / STD)[:, None, None], (0, 96 - width, 0, 64 - height)
        )
        scores = model.eval()(window[None])
        scores = (scores["out"] if isinstance(scores, dict) else scores)[..., :height, :width]
        total += functional.cross_entropy(
            scores, torch.tensor(mask)[None].long(), ignore_index=255, reduction="sum"
        )
        pixels += (mask != 255).sum()
    assert run.events("eval")[0]["loss"] == pytest.approx(total.item() / pixels, rel=1e-3)


@pytest.mark.long
def test_a_dataset_from_python_gives_the_run_that_its_files_give(project):
    (project.path / "job.py").write_text("""
from pathlib import Path
import numpy as np, torch
from PIL import Image

def pairs(split, convert=lambda image: image):
    paths = sorted(Path("tiles/images", split).iterdir())
    masks = [np.array(Image.open(Path("tiles/masks", split, path.name))) for path in paths]
    return [(convert(Image.open(path).copy()), mask) for path, mask in zip(paths, masks)]

def floats(image):
    levels = torch.tensor(np.array(image)).permute(2, 0, 1) / 255
    return torch.cat([levels, levels[:2]])

train_set, val_set = lambda: pairs("train"), lambda: pairs("val")
five_train, five_val = lambda: pairs("train", floats), lambda: pairs("val", floats)
""")
    files = project.train("files", "train.epochs=1")
    words = ["data.train=job.py:train_set", "data.val=job.py:val_set", "train.epochs=1"]
    python = project.train("python", *words)
    assert python.column("loss") == files.column("loss")
    assert python.events("eval") == files.events("eval")

    words = [*WHOLE, "data.train=job.py:five_train", "data.val=job.py:five_val"]
    event = project.train("five", *words).events("eval")[-1]
    answers = predict(project, "five", "job.py:five_val", "-o", "out")
    assert_scores(
        event, read_split(project, "val")[1], [np.array(Image.open(a["mask"])) for a in answers]
    )
