"""PyTorch's side of the comparisons."""

import os
import subprocess

import numpy as np
import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from torch import nn

from harness import CAIRN

RAW = ["data.mean=[0,0,0]", "data.std=[1,1,1]"]


def noise(width, height, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )


def levels(images):
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1).numpy()


class SmallNet(nn.Module):
    def __init__(self, width, classes):
        super().__init__()

        def block(inputs, outputs):
            layers = nn.Sequential()
            layers.add_module("conv", nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            layers.add_module("bn", nn.BatchNorm2d(outputs))
            layers.add_module("act", nn.ReLU())
            return layers

        self.stage1 = nn.Sequential(block(3, width), block(width, width))
        self.stage2 = nn.Sequential(block(width, 2 * width), block(2 * width, 2 * width))
        self.stage3 = nn.Sequential(block(2 * width, 4 * width), block(4 * width, 4 * width))
        self.fc = nn.Linear(4 * width, classes)

    def forward(self, images):
        pool = nn.MaxPool2d(2)
        return self.fc(self.stage3(pool(self.stage2(pool(self.stage1(images))))).mean((2, 3)))


def create_model(name, classes, **options):
    return (
        SmallNet(4, classes)
        if name == "smallnet"
        else timm.create_model(name, num_classes=classes, **options)
    )


def judge_by_coco(path, found):
    truth = COCO(path)
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return judge


def probe(folder, mode, argument, *settings):
    """The tensors that tests/oracle/probe.cpp writes."""
    out = folder / "probe.safetensors"
    subprocess.run(
        [CAIRN.with_name("cairn_probe"), mode, out, str(argument), *settings],
        cwd=folder,
        # The number of threads decides the order of sums.
        env=os.environ
        | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(torch.get_num_threads())),
        check=True,
    )
    return {name: tensor.clone() for name, tensor in load_file(out).items()}
