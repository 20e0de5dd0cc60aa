"""Cairn's unet in PyTorch, with the same names for its tensors."""

import itertools
from collections import OrderedDict

import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional


def convolution(channels: int, out: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


def residual_block(channels: int, out: int, stride: int) -> nn.Module:
    shortcut = nn.Sequential(convolution(channels, out, 1, stride), nn.BatchNorm2d(out))
    block: nn.Module = BasicBlock(channels, out, stride, shortcut if stride > 1 else None)
    block.conv1, block.conv2 = convolution(channels, out, 3, stride), convolution(out, out, 3)
    nn.init.zeros_(block.get_parameter("bn2.weight"))
    return block


def decoder_layer(channels: int, out: int) -> nn.Module:
    layers = {
        "conv": convolution(channels, out, 3),
        "bn": nn.BatchNorm2d(out),
        "act": nn.ReLU(True),
    }
    return nn.Sequential(OrderedDict(layers))


class UNet(nn.Module):
    """Its encoder is a ResNet-18."""

    def __init__(self, classes: int, width: int = 64, depth: int = 4) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, width, 7, 2), nn.BatchNorm2d(width)
        widths = [width, *(width << stage for stage in range(depth))]
        self.stages = []
        for number, (before, own) in enumerate(itertools.pairwise(widths), 1):
            first = residual_block(before, own, 1 if number == 1 else 2)
            self.stages.append(nn.Sequential(first, residual_block(own, own, 1)))
            self.add_module(f"layer{number}", self.stages[-1])
        blocks, channels = nn.ModuleList(), widths[-1]
        for level in range(depth, -1, -1):
            out, skipped = max((width << level) // 4, 8), widths[level - 1] if level else 0
            layers = decoder_layer(channels + skipped, out), decoder_layer(out, out)
            blocks.append(nn.Sequential(*layers))
            channels = out
        classifier = nn.Conv2d(channels, classes, 1)
        nn.init.normal_(classifier.weight, std=channels**-0.5)
        self.decoder = nn.ModuleDict({"blocks": blocks, "classifier": classifier})

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.bn1(self.conv1(images)).relu_()]
        x = functional.max_pool2d(skips[0], 3, 2, 1)
        for stage in self.stages:
            skips.append(x := stage(x))
        skips.pop()
        for block in self.decoder["blocks"].children():
            x = functional.interpolate(x, (skips[-1] if skips else images).shape[2:])
            x = block(torch.cat([x, skips.pop()], 1) if skips else x)
        scores: Tensor = self.decoder["classifier"](x)
        return scores
