"""YOLOv5 against the numbers of its release 7.0, and against the same network in PyTorch."""

import json
import math
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tasks import make_scenes, predict, set_task
from torchvision.ops import batched_nms, box_convert
from torchvision.transforms.functional import to_tensor

from harness import ROOT, fashion, write_idx
from reference import judge_by_coco, probe
from yolo_twin import STRIDES, DetectionModel, yolo_loss

REFERENCE = json.loads((ROOT / "tests/fixtures/yolov5-reference.json").read_text())


def pattern(number, shape):
    i = torch.arange(math.prod(shape))
    return (((2731 * i * i + 7919 * i + 12347 * number) % 65521).double() / 32760 - 1).view(shape)


def reference_weights():
    weights = DetectionModel("n", 3).state_dict()
    assert [[name, list(t.shape)] for name, t in weights.items()] == REFERENCE["tensors"]
    for number, (name, tensor) in enumerate(weights.items()):
        values = pattern(number, tensor.shape)
        if tensor.ndim == 4:
            tensor.copy_(values * math.sqrt(6 / tensor[0].numel()))
        elif tensor.ndim == 1:
            tensor.copy_(values / 4 + name.endswith(("bn.weight", "running_var")))
    return weights


def run_detector(folder, weights, images, targets, *settings):
    save_file(weights, folder / "weights.safetensors")
    labels = torch.cat([targets[:, :2], box_convert(targets[:, 2:], "cxcywh", "xyxy")], 1)
    classes = torch.tensor(len(weights["model.24.m.0.bias"]) // 3 - 5)
    save_file({"images": images, "labels": labels, "classes": classes}, folder / "in.safetensors")
    words = ["model={name: yolov5n, weights: weights.safetensors}", "data.max_boxes=40"]
    words += [f"train.global_batch={len(images)}", *settings]
    return probe(folder, "detector", "in.safetensors", *words)


@pytest.mark.parametrize("own_kernels", [True, False])
@pytest.mark.parametrize("case", ["loss_largest_wins", "loss_no_targets"])
def test_training_gives_the_numbers_of_the_release(tmp_path, case, own_kernels):
    expected = REFERENCE[case]
    targets = torch.tensor(REFERENCE["targets"])[: 0 if case == "loss_no_targets" else None]
    images = pattern(1000, REFERENCE["input_shape"]).float()
    found = run_detector(
        tmp_path, reference_weights(), images, targets, f"train.own_kernels={own_kernels}"
    )
    assert found["loss"].item() == pytest.approx(expected["total"], rel=1e-5)
    assert found["terms"][3:6].tolist() == expected["matches"]
    assert (found["terms"][6] / 2).item() == pytest.approx(expected["obj"], rel=1e-5)
    for name, norm in expected["grad_norms"].items():
        assert found[name].norm().item() == pytest.approx(norm, rel=5e-4), name
    heads = REFERENCE["train_heads"]
    levels = found["logits"].split([math.prod(head["shape"][1:4]) for head in heads], 1)
    for level, head in zip(levels, heads, strict=True):
        ours = [level.mean(), level.std(correction=0), *level.flatten()[head["flat_index"]]]
        theirs = [head["mean"], head["std"], *head["values"]]
        assert [value.item() for value in ours] == pytest.approx(theirs, rel=5e-4, abs=5e-4)
    for name, values in REFERENCE["running_stats_after_one_pass"].items():
        assert found[name][:4].tolist() == pytest.approx(values, rel=5e-4, abs=5e-4)


@pytest.mark.parametrize(
    ("case", "shape"), [("eval", "input_shape"), ("eval_wide", "wide_input_shape")]
)
def test_evaluation_gives_the_rows_of_the_release(tmp_path, case, shape):
    images = pattern(1000, REFERENCE[shape]).float()
    rows = run_detector(tmp_path, reference_weights(), images, torch.zeros(0, 6))["eval_logits"]
    assert list(rows.shape) == REFERENCE[case]["shape"]
    for row in REFERENCE[case]["rows"]:
        found = rows[row["image"], row["row"]].tolist()
        assert found == pytest.approx(row["values"], rel=2e-5, abs=2e-5)


@pytest.mark.parametrize("size", "nsml")
@pytest.mark.long(but=["n", "m"])
def test_each_size_has_the_published_tensors_and_starts_as_the_release_does(tmp_path, size):
    inputs = {"images": torch.rand(2, 3, 32, 32), "labels": torch.zeros(0, 6)}
    save_file(inputs | {"classes": torch.tensor(80)}, tmp_path / "in.safetensors")
    found = probe(tmp_path, "detector", "in.safetensors", f"model.name=yolov5{size}")
    twin = DetectionModel(size, 80)
    assert {name: t.shape for name, t in found.items() if name.startswith("model.")} == {
        name: t.shape for name, t in twin.state_dict().items()
    }
    assert len(twin.state_dict()) == REFERENCE["tensor_counts"][size]
    count = sum(p.numel() for p in twin.parameters())
    assert count == REFERENCE["parameter_counts_80_classes"][size]
    # Before any training, the features are faint and the head's biases decide.
    odds = found["eval_logits"][0].logit().split([48, 12, 3])
    for level, stride in zip(odds, STRIDES, strict=True):
        assert level[:, 4].mean().item() == pytest.approx(
            math.log(8 * (stride / 640) ** 2), abs=0.15
        )
        assert level[:, 5:].mean().item() == pytest.approx(math.log(0.6 / 79), abs=0.05)


@pytest.mark.parametrize("classes", [1, 7])
def test_crowded_boxes_on_the_edges_of_cells_give_pytorchs_loss(tmp_path, classes):
    torch.manual_seed(classes)
    model = DetectionModel("n", classes)
    model.anchors().mul_(torch.rand(3, 3, 2) + 0.3)
    centres = torch.randint(0, 65, (90, 2)) / 64
    sizes = torch.randint(1, 40, (90, 2)) / 64
    targets = torch.column_stack([torch.arange(90) % 3, torch.arange(90) % classes, centres, sizes])
    images = torch.rand(4, 3, 128, 128)
    found = run_detector(tmp_path, model.state_dict(), images, targets)
    loss = yolo_loss(model(images), model.anchors(), targets)
    loss.backward()
    assert found["loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    for name, parameter in model.named_parameters():
        assert (found[name] - parameter.grad).norm() <= 2e-3 * parameter.grad.norm(), name


@pytest.mark.parametrize("own_kernels", [True, False])
def test_the_recipe_makes_the_steps_of_yolov5(project, own_kernels):
    """The rates, momenta and decays are worked out here from the release's formulas."""
    scenes = make_scenes(project.path / "scenes", "--size", "64", "64", train=8)
    (project.path / "run.yaml").write_text((ROOT / "configs/yolov5.yaml").read_text())
    torch.manual_seed(0)
    model = DetectionModel("n", 10)
    save_file(model.state_dict(), project.path / "start.safetensors")
    run = project.train(
        "run",
        "model={name: yolov5n, weights: start.safetensors}",
        "data={train: scenes/images/train, image_size: 64}",
        "augment={mosaic: 0, zoom: 0, translate: 0, flip: 0, hsv: [0, 0, 0]}",
        "train={epochs: 4, global_batch: 4, micro_batch: 4, clip_grad: 0.3}",
        f"train.own_kernels={own_kernels}",
        "schedule={warmup_epochs: 1, warmup_steps: 5}",
        "optimizer.weight_decay=0.01",
        "ema.ramp_steps=4",
        "checkpoint={every_steps: 1, keep: 8}",
    )
    write_idx(project.path / "order-images", fashion("train", 8)[0], range(8))
    orders = probe(project.path, "batches", 4, "data.train=order-images")
    optimizer = torch.optim.SGD(model.groups(0.01), 0.01, 0.937, nesterov=True)
    average = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for step in range(8):
        rate, warm = 0.01 * ((1 - step // 2 / 4) * 0.99 + 0.01), min(step / 5, 1)
        for group, first in zip(optimizer.param_groups, (0.1, 0, 0), strict=True):
            group.update(lr=first * (1 - warm) + rate * warm, momentum=0.8 + 0.137 * warm)
        assert run.column("lr")[step] == pytest.approx(rate * warm)
        stems = [f"{i:05}" for i in orders[f"{step // 2}.labels"].view(2, 4)[step % 2]]
        images = [
            to_tensor(Image.open(scenes / f"images/train/{stem}.png").convert("RGB"))
            for stem in stems
        ]
        targets = [
            [number, *map(float, line.split())]
            for number, stem in enumerate(stems)
            for line in (scenes / f"labels/train/{stem}.txt").read_text().splitlines()
        ]
        before = {name: p.detach().clone() for name, p in model.named_parameters()}
        optimizer.zero_grad()
        loss = yolo_loss(model(torch.stack(images)), model.anchors(), torch.tensor(targets))
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3) > 0.3
        optimizer.step()
        assert run.column("loss")[step] == pytest.approx(loss.item(), rel=1e-4)
        ours = load_file(run.checkpoint(step + 1) / "model.safetensors")
        for name, tensor in model.state_dict().items():
            moved = (
                (tensor - before[name]).norm() if name in before else tensor.float().norm() / 100
            )
            assert (ours[name] - tensor).float().norm() <= 0.01 * moved + 1e-6, (step, name)
        model.load_state_dict(ours)  # So that rounding does not grow from step to step.
        decay = 0.9999 * (1 - math.exp(-(step + 1) / 4))
        for name, tensor in ours.items():
            average[name] = decay * average[name] + (1 - decay) * tensor
    for name, tensor in load_file(run.checkpoint() / "ema.safetensors").items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, average[name])


def suppressed(rows, max_iou, most, best_class_only):
    """The boxes of a letterboxed scene, each with its score in percent and its class."""
    scores = rows[:, 4:5] * rows[:, 5:]
    if best_class_only:
        scores = scores * (scores == scores.amax(1, keepdim=True))
    slots, labels = (scores > 0.001).nonzero().unbind(1)
    boxes, scores = box_convert(rows[slots, :4], "cxcywh", "xyxy"), scores[slots, labels]
    kept = batched_nms(boxes.double(), scores.double(), labels, max_iou)[:most]
    boxes = (boxes - torch.tensor([0, 16, 0, 16])).clamp(
        torch.zeros(4), torch.tensor([96.0, 64, 96, 64])
    )
    return torch.column_stack([boxes, 100 * scores, labels])[kept]


@pytest.mark.long
def test_it_learns_and_its_boxes_are_those_of_onnx_runtime_and_torchvision(project, monkeypatch):
    scenes = make_scenes(set_task(project, "yolo").path / "wide", "--size", "96", "64", train=16)
    project.train(
        "run",
        "data={train: wide/train.json, val: null, image_size: 96}",
        "augment={mosaic: 0, zoom: 0, translate: 0, flip: 0, hsv: [0, 0, 0]}",
        "train={epochs: 150, global_batch: 16, micro_batch: 16, loss_gains: [0.05, 10, 2]}",
    )
    words = ["eval", "run", "--data", scenes / "train.json", "--json", "--set=train.val_batch=3"]
    scores = json.loads(project.cairn(*words, "--coco", "found.json").stdout)
    assert json.loads(project.cairn("run", "--nproc-per-node", 3, *words).stdout) == scores
    judge = judge_by_coco(scenes / "train.json", str(project.path / "found.json"))
    assert [scores["map50_95"], scores["map50"]] == pytest.approx(judge.stats[:2], abs=1e-6)
    assert scores["map50"] > 0.15

    monkeypatch.setenv("CAIRN_PYTHON", sys.executable)
    project.cairn("export", "run", "-o", "model.onnx")
    session = onnxruntime.InferenceSession(project.path / "model.onnx")
    preprocessing = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    assert [preprocessing[key] for key in ("resize", "mean", "std")] == [
        "letterbox",
        [0] * 3,
        [1] * 3,
    ]
    images = np.full((16, 3, 96, 96), 114 / 255, np.float32)
    for image, path in zip(images, sorted(scenes.glob("images/train/*")), strict=True):
        image[:, 16:80] = to_tensor(Image.open(path))
    outputs = torch.from_numpy(session.run(None, {"images": images})[0])
    results = json.loads((project.path / "found.json").read_text())
    answers = predict(project, "run", scenes / "images/train", "--min-score=0.05")
    for number, (rows, answer) in enumerate(zip(outputs, answers, strict=True)):
        shown = [[*box["box"], 100 * box["score"], box["index"]] for box in answer["boxes"]]
        scored = [
            [
                *box["bbox"][:2],
                *np.add(box["bbox"][:2], box["bbox"][2:]),
                100 * box["score"],
                box["category_id"] - 1,
            ]
            for box in results
            if box["image_id"] == number and box["score"] > 0.05
        ]
        for ours, rules in [(shown, (0.45, 1000, True)), (scored, (0.6, 300, False))]:
            theirs = suppressed(rows, *rules)
            theirs = theirs[theirs[:, 4] > 5]
            assert len(ours) == len(theirs)
            for box in torch.tensor(ours):
                assert (theirs - box).abs().amax(1).min() < 0.01
    assert sum(len(answer["boxes"]) for answer in answers) > 16
