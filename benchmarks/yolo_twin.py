"""YOLOv5 and its loss in plain PyTorch, for the benchmark and the tests to compare with."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d, one_hot

SIZES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1.0, 1.0)}
STRIDES = (8, 16, 32)
ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
# For each layer that joins two maps, the earlier layer that it reads.
JOINS = {12: 6, 16: 4, 19: 14, 22: 10}


class Conv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.act = nn.SiLU(inplace=True)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, has_shortcut: bool) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(channels, channels), Conv(channels, channels, 3)
        self.has_shortcut = has_shortcut

    def forward(self, x: Tensor) -> Any:
        branch = self.cv2(self.cv1(x))
        return branch + x if self.has_shortcut else branch


class C3(nn.Module):
    def __init__(self, inputs: int, outputs: int, count: int, has_shortcuts: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.cv1, self.cv2, self.cv3 = (
            Conv(inputs, half),
            Conv(inputs, half),
            Conv(outputs, outputs),
        )
        self.m = nn.Sequential(*(Bottleneck(half, has_shortcuts) for _ in range(count)))

    def forward(self, x: Tensor) -> Any:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class SPPF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Any:
        maps = [self.cv1(x)]
        while len(maps) < 4:
            maps.append(max_pool2d(maps[-1], 5, 1, 2))
        return self.cv2(torch.cat(maps, 1))


class Detect(nn.Module):
    anchors: Tensor

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        cells = torch.tensor(ANCHORS).view(3, 3, 2) / torch.tensor(STRIDES).view(3, 1, 1)
        self.register_buffer("anchors", cells)
        self.m = nn.ModuleList(nn.Conv2d(width, 3 * (classes + 5), 1) for width in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = [conv(x) for conv, x in zip(self.m, maps, strict=True)]
        return [x.unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2).contiguous() for x in levels]


class DetectionModel(nn.Module):
    """It returns each level's logits, as images x anchors x rows x columns x fields."""

    def __init__(self, size: str, classes: int) -> None:
        super().__init__()
        depth, width = SIZES[size]
        self.yaml = {"nc": classes, "depth_multiple": depth, "width_multiple": width}
        c = [8 * math.ceil(base * width / 8) for base in (64, 128, 256, 512, 1024)]
        n = round(3 * depth)
        layers: list[nn.Module] = [Conv(3, c[0], 6, 2)]
        for i, count in enumerate((3, 6, 9, 3), 1):
            layers += [Conv(c[i - 1], c[i], 3, 2), C3(c[i], c[i], round(count * depth), True)]
        layers.append(SPPF(c[4]))
        for i in (3, 2):
            layers += [Conv(c[i + 1], c[i]), nn.Upsample(scale_factor=2), nn.Identity()]
            layers.append(C3(c[i + 1], c[i], n, False))
        for i in (2, 3):
            layers += [Conv(c[i], c[i], 3, 2), nn.Identity(), C3(c[i + 1], c[i + 1], n, False)]
        self.model = nn.ModuleList([*layers, Detect(c[2:], classes)])

    def forward(self, x: Tensor) -> Any:
        outputs: list[Tensor] = []
        for number in range(24):
            joined = number in JOINS
            x = torch.cat([x, outputs[JOINS[number]]], 1) if joined else self.model[number](x)
            outputs.append(x)
        return self.model[24](outputs[17::3])

    def anchors(self) -> Tensor:
        return self.get_buffer("model.24.anchors")

    def groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """The optimizer's groups: the biases, the convolutions, and BatchNorm's weights."""
        biases = [p for name, p in self.named_parameters() if name.endswith("bias")]
        weights = [p for name, p in self.named_parameters() if name.endswith("weight")]
        return [
            {"params": biases},
            {"params": [p for p in weights if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in weights if p.ndim == 1]},
        ]


def complete_iou(found: Tensor, truth: Tensor) -> Tensor:
    """Both have rows of a centre and a size."""
    lows = [box[:, :2] - box[:, 2:] / 2 for box in (found, truth)]
    highs = [box[:, :2] + box[:, 2:] / 2 for box in (found, truth)]
    shared = (torch.minimum(*highs) - torch.maximum(*lows)).clamp(min=0).prod(1)
    iou = shared / (found[:, 2:].prod(1) + truth[:, 2:].prod(1) - shared + 1e-7)
    diagonal = (torch.maximum(*highs) - torch.minimum(*lows)).square().sum(1) + 1e-7
    angles = [(box[:, 2] / box[:, 3]).atan() for box in (found, truth)]
    skew = 4 / math.pi**2 * (angles[0] - angles[1]).square()
    weight = (skew / (skew - iou + (1 + 1e-7))).detach()
    return iou - (found[:, :2] - truth[:, :2]).square().sum(1) / diagonal - weight * skew


def yolo_loss(levels: list[Tensor], anchors: Tensor, targets: Tensor) -> Tensor:
    """A target is its image's number, its class, and its centre and size in shares."""
    total = torch.zeros(())
    for logits, sizes, stride, balance in zip(levels, anchors, STRIDES, (4, 1, 0.4), strict=True):
        images, _, rows, columns, fields = logits.shape
        cells = torch.tensor([columns, rows])
        boxes = targets[:, 2:] * cells.repeat(2)
        ratio = boxes[:, None, 2:] / sizes
        fits = torch.maximum(ratio, 1 / ratio).amax(2) < 4
        ends = torch.cat([boxes[:, :2], cells - boxes[:, :2]], 1)
        is_near = torch.cat([torch.ones(len(ends), 1).bool(), (ends % 1 < 0.5) & (ends > 1)], 1)
        target, anchor, way = (fits[:, :, None] & is_near[:, None]).nonzero().unbind(1)
        shifts = torch.cat([torch.zeros(1, 2), -torch.eye(2) / 2, torch.eye(2) / 2])
        cell = torch.minimum((boxes[target, :2] + shifts[way]).long(), cells - 1)
        slot = ((targets[target, 0].long() * 3 + anchor) * rows + cell[:, 1]) * columns + cell[:, 0]

        flat = logits.float().flatten(0, 3)
        wanted = torch.zeros(len(flat))
        if len(slot):
            chosen = flat[slot]
            shares = 2 * chosen[:, :4].sigmoid()
            iou = complete_iou(
                torch.cat([shares[:, :2] - 0.5, shares[:, 2:].square() * sizes[anchor]], 1),
                torch.cat([boxes[target, :2] - cell, boxes[target, 2:]], 1),
            )
            wanted.scatter_reduce_(0, slot, iou.detach(), "amax")
            total = total + 0.05 * (1 - iou).mean()
            if (classes := fields - 5) > 1:
                labels = one_hot(targets[target, 1].long(), classes).float()
                total = total + classes / 160 * binary_cross_entropy_with_logits(
                    chosen[:, 5:], labels
                )
        gain = balance * (max(rows, columns) * stride / 640) ** 2
        total = total + gain * binary_cross_entropy_with_logits(flat[:, 4], wanted)
    return total * images
