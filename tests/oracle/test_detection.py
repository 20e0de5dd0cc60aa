"""The detector against torchvision's SSDlite, and its scores against pycocotools'."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tasks import make_scenes, predict, set_task
from torch import nn
from torchvision.models import mobilenet_v3_large
from torchvision.models.detection import ssdlite
from torchvision.transforms.functional import pil_to_tensor

from harness import fashion, write_idx
from reference import create_model, judge_by_coco, probe

MEAN, DEVIATION = (
    255
    * torch.from_numpy(np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]))[..., None, None]
)


def torchvision_twin(weights, size):
    """Its SSDlite with these weights, and Cairn's name for each of its tensors."""
    usual = ssdlite.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=11)
    backbone = ssdlite._mobilenet_extractor(
        mobilenet_v3_large(norm_layer=nn.BatchNorm2d), 6, nn.BatchNorm2d
    )
    anchors = usual.anchor_generator
    head = ssdlite.SSDLiteHead(
        [672, 960, 512, 256, 256, 128], anchors.num_anchors_per_location(), 11, nn.BatchNorm2d
    )
    limits = {
        name: getattr(usual, name) for name in ("score_thresh", "nms_thresh", "topk_candidates")
    }
    model = ssdlite.SSD(
        backbone,
        anchors,
        (size, size),
        11,
        [0, 0, 0],
        [1, 1, 1],
        head,
        detections_per_img=100,
        **limits,
    )

    def block(name, layers, last):
        norm = nn.BatchNorm2d(1).state_dict()
        parts = [
            f"layers.{i}.{part}"
            for i in range(layers)
            for part in ["conv.weight", *(f"bn.{key}" for key in norm)]
        ]
        return [f"head.{name}.{part}" for part in parts + ["conv.weight", "conv.bias"] * last]

    names = [key for key in create_model("mobilenetv3_large_100", 1).state_dict() if key in weights]
    names += [key for i in range(4) for key in block(f"extra.{i}", 3, False)]
    names += [
        key
        for kind in ("classes", "boxes")
        for i in range(6)
        for key in block(f"{kind}.{i}", 1, True)
    ]
    assert sorted(names) == sorted(weights)
    names = dict(zip(model.state_dict(), names, strict=True))
    model.load_state_dict({theirs: weights[ours] for theirs, ours in names.items()})
    return model.to(memory_format=torch.channels_last), names


def read_scenes(folder, split):
    coco = json.loads((folder / f"{split}.json").read_text())
    images, targets = [], []
    for entry in coco["images"]:
        levels = pil_to_tensor(Image.open(folder / "images" / split / entry["file_name"]))
        images.append((levels - MEAN.float()) * (1 / DEVIATION).float())
        own = [a for a in coco["annotations"] if a["image_id"] == entry["id"]]
        boxes = torch.tensor([a["bbox"] for a in own]).view(-1, 4).float()
        boxes[:, 2:] += boxes[:, :2]
        targets.append(
            {"boxes": boxes, "labels": torch.tensor([a["category_id"] for a in own]).long()}
        )
    return images, targets


@pytest.mark.parametrize("size", [128, 150])
@pytest.mark.long(but=["128"])
def test_loss_gradients_and_detections_are_torchvisions(project, size):
    scenes = make_scenes(
        set_task(project, "detection").path / "square", "--size", str(size), str(size), train=16
    )
    coco = json.loads((scenes / "train.json").read_text())
    # No boxes; one that only its best anchor takes; two that want the same anchor; the whole image.
    coco["annotations"] = [a for a in coco["annotations"] if a["image_id"] != 1] + [
        {"image_id": 2, "category_id": 1 + i, "bbox": box}
        for i, box in enumerate([[3, 4, 5, 3], [64, 64, 6, 7], [65, 64, 6, 7], [0, 0, size, size]])
    ]
    (scenes / "train.json").write_text(json.dumps(coco))
    settings = [
        "data={train: square/train.json, val: square/train.json}",
        f"data.image_size={size}",
        "train.empty_negatives=0",  # As torchvision has it.
        "train={epochs: 40, global_batch: 16, micro_batch: 16}",
        "augment={crop: none, flip: 0}",
        f"threads={torch.get_num_threads()}",
        "--stop-at-step",
    ]
    start = (
        project.train("start", *settings, 12, "data.val=null").checkpoint() / "model.safetensors"
    )
    weights = load_file(start)
    model, names = torchvision_twin(weights, size)
    images, targets = read_scenes(scenes, "train")

    sgd = "optimizer={name: momentum, lr: 0, weight_decay: 0}"
    run = project.train("run", *settings, 1, sgd, f"model.weights={start}")
    # This network magnifies rounding, so both sides need the same order of samples and of sums.
    write_idx(project.path / "order-images", fashion("train", 16)[0], range(16))
    order = probe(project.path, "batches", 1, "data.train=order-images")["0.labels"]
    loss = sum(model.train()(*([side[i] for i in order] for side in (images, targets))).values())
    loss.backward()
    assert run.column("loss") == [pytest.approx(loss.item(), rel=1e-6)]
    gradients = load_file(run.checkpoint() / "optimizer.safetensors")
    for part in ("backbone.features", "backbone.extra", "head.classification", "head.regression"):
        pairs = [
            (gradients[f"{names[key]}.momentum_buffer"], p.grad)
            for key, p in model.named_parameters()
            if key.startswith(part)
        ]
        ours, theirs = (
            torch.cat([tensor.flatten() for tensor in side]) for side in zip(*pairs, strict=True)
        )
        assert (ours - theirs).norm() < 1e-4 * theirs.norm(), part

    # Statistics that fit the weights, without which all scores would be alike.
    for module in model.modules():
        module.momentum = 1
    model(images, targets)
    save_file(
        {names[key]: value.contiguous() for key, value in model.state_dict().items()},
        project.path / "fit.safetensors",
    )
    project.train(
        "fit", *settings, 1, sgd, "model.weights=fit.safetensors", "train.freeze_epochs=40"
    )
    model = torchvision_twin(
        load_file(project.folder("fit").checkpoint() / "model.safetensors"), size
    )[0]
    answers = predict(project, "fit", scenes / "images/train", "--min-score=0")
    with torch.no_grad():
        expected = model.eval()(images)
    for answer, theirs in zip(answers, expected, strict=True):
        ours = torch.tensor(
            [[*box["box"], 100 * box["score"], box["index"] + 1] for box in answer["boxes"]]
        )
        theirs = torch.column_stack([theirs["boxes"], 100 * theirs["scores"], theirs["labels"]])
        assert len(ours) == len(theirs) == 100
        # Nearly equal scores may change places, also with the 101st.
        assert (ours[:97, None] - theirs).abs().amax(2).amin(1).max() < 0.02


def coco_scores(path, answers):
    found = [
        {
            "image_id": image,
            "category_id": box["index"] + 1,
            "score": box["score"],
            "bbox": [*box["box"][:2], *np.subtract(box["box"][2:], box["box"][:2])],
        }
        for image, answer in enumerate(answers)
        for box in answer["boxes"]
    ]
    judge = judge_by_coco(path, found)
    return {"map50": judge.stats[1], "map50_95": judge.stats[0]}


@pytest.mark.long
def test_it_learns_and_its_scores_are_pycocotools_on_any_ranks(project):
    scenes = set_task(project, "detection").path / "scenes"
    settings = [
        "train={epochs: 50, global_batch: 15, micro_batch: 15}",
        "data={image_size: 64, val: null}",
        "optimizer.lr=4e-3",
        "augment={crop: none, flip: 0}",
    ]
    project.train("run", *settings)
    # Scenes that it has learnt by heart, but with moved boxes, crowds, and a class left out.
    coco = json.loads((scenes / "train.json").read_text())
    random = np.random.default_rng(0)
    coco["annotations"] = [a for a in coco["annotations"] if a["category_id"] != 4]
    for entry in coco["annotations"]:
        entry["bbox"] = (entry["bbox"] + random.normal(0, 1.2, 4)).tolist()
        if random.random() < 0.15:
            entry |= {"iscrowd": 1, "bbox": [0, 0, 60.5, 64]}
    # A box around nothing keeps every score below 1, however well this processor's run has learnt.
    nothing = {"id": 10**6, "iscrowd": 0, "bbox": [0, 40, 2, 22]}
    coco["annotations"].append(coco["annotations"][0] | nothing)
    (scenes / "train.json").write_text(json.dumps(coco))

    words = ["eval", "run", "--data", scenes / "train.json", "--json"]
    scores = json.loads(project.cairn(*words).stdout)
    assert json.loads(project.cairn("run", "--nproc-per-node", 3, *words).stdout) == scores
    for prefix, flags in {"": [], "ema_": ["--ema"]}.items():
        answers = predict(project, "run", scenes / "images/train", "--min-score=0", *flags)
        for name, theirs in coco_scores(scenes / "train.json", answers).items():
            assert 0.2 < theirs < 0.999
            assert scores[prefix + name] == pytest.approx(theirs, abs=1e-4)

    project.cairn(*words, "--coco", "found.json")
    judge = judge_by_coco(scenes / "train.json", str(project.path / "found.json"))
    assert judge.stats[0] == pytest.approx(scores["map50_95"], abs=1e-6)
    precision = judge.eval["precision"][..., 0, -1]
    assert [row["boxes"] == 0 for row in scores["per_class"]].count(True) == 1
    for index, row in enumerate(scores["per_class"]):
        theirs = [precision[0, :, index].mean(), precision[..., index].mean()]
        ours = [-1 if row[name] is None else row[name] for name in ("ap50", "ap50_95")]
        assert ours == pytest.approx(theirs, abs=1e-6)

    path = scenes / "images/train/00000.png"
    text = project.cairn("predict", "run", path, path).stdout
    boxes = predict(project, "run", path)[0]["boxes"]
    assert boxes
    assert f"%  {boxes[0]['class']}  at " in text
    assert sorted(p.name for p in (project.path / "predictions").iterdir()) == [
        "00000-2.boxes.png",
        "00000.boxes.png",
    ]
    drawn = (
        np.array(Image.open(project.path / "predictions/00000.boxes.png"))
        != np.array(Image.open(path))
    ).any(2)
    assert drawn.mean() < 0.7
    for box in boxes:
        left, top, right, bottom = map(round, box["box"])
        assert drawn[top:bottom, [left, right - 1]].all()
        assert drawn[[top, bottom - 1], left:right].all()


def test_timms_mobilenet_weights_make_the_backbone(project):
    source = create_model("mobilenetv3_large_100", 1000).state_dict()
    torch.save(source, project.path / "timm.pth")
    run = set_task(project, "detection").train(
        "run", "model.weights=timm.pth", "train.freeze_epochs=1", "--stop-at-step", 2
    )
    backbone = {
        key: value
        for key, value in load_file(run.checkpoint() / "model.safetensors").items()
        if not key.startswith("head.")
    }
    assert {key.split(".")[0] for key in source.keys() - backbone.keys()} == {
        "conv_head",
        "classifier",
    }
    assert all(torch.equal(value, source[key]) for key, value in backbone.items())
