"""What cairn.save_model refuses, and what it leaves alone."""

import copy
import random

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import cairn

from modules import Awkward, awkward_loss

EXAMPLE = torch.randn(2, 3, 8, 8)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Net(nn.Module):
    """`middle(self, x)` stands between two layers, of which the second starts at zero."""

    def __init__(self, middle):
        super().__init__()
        self.conv, self.out, self.middle = nn.Conv2d(3, 4, 3), nn.Linear(4, 10), middle
        self.out.weight.detach().zero_()
        self.register_buffer("hidden", torch.zeros(()), persistent=False)
        self.register_buffer("seen", torch.zeros(()))
        self.calls = 0

    def forward(self, images):
        return self.out(self.middle(self, self.conv(images)).mean((2, 3)))


def count_calls(net, x):
    net.calls += 1
    return x * net.calls


def pool_regions(_, x):
    rois = torch.cat([torch.arange(x.size(0))[:, None], x.new_ones(x.size(0), 4)], 1)
    return torch.ops.torchvision.roi_align(x, rois, 1.0, 2, 2, -1, False)


MIDDLES = {
    "the backward pass of Reverse": lambda _, x: Reverse.apply(x),
    "Python's or NumPy's random numbers": lambda _, x: x * random.random(),
    "state that would not be saved": count_calls,
    "changes hidden": lambda net, x: x + net.hidden.add_(1),
    "evaluation mode changes seen": lambda net, x: x + 0 * net.seen.add_(1),
    "cannot trace the model in training mode": lambda _, x: x if x.sum() > 0 else -x,
    "on a batch of 1": lambda _, x: -x if x.size(0) == 1 else x,
    "torchvision::roi_align": pool_regions,
}


@pytest.mark.parametrize("message", MIDDLES)
def test_a_module_that_a_graph_would_not_follow_is_refused_by_its_cause(tmp_path, message):
    assert torchvision.extension._has_ops()
    with pytest.raises(cairn.CairnError, match=message):
        cairn.save_model(Net(MIDDLES[message]), tmp_path / "model.pt2", EXAMPLE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("message", "spoil"),
    [
        ("differ in the gradient of table", lambda row: Reverse.apply(row)),
        ("changes table", lambda row: row.detach().add_(1e-3)),
    ],
)
def test_a_fault_in_one_row_of_a_large_weight_is_refused(tmp_path, message, spoil):
    net = Net(
        lambda net, x: spoil(net.table[70001])[:, None, None] + x * net.table.sin().mean(0).sum()
    )
    net.table = nn.Parameter(torch.randn(100_000, 4))
    with pytest.raises(cairn.CairnError, match=message):
        cairn.save_model(net, tmp_path / "model.pt2", EXAMPLE)


def test_wrong_arguments_are_refused(tmp_path):
    net, path = Net(lambda _, x: x), tmp_path / "model.pt2"
    entropy = nn.functional.cross_entropy
    for arguments, message in [
        ((net, tmp_path / "model.pt", EXAMPLE), "must end in .pt2"),
        ((net, path, EXAMPLE[0]), "must be a batch of images"),
        ((net, path, EXAMPLE[:, :1]), r"fails on inputs of \(4, 1, 8, 8\)"),
        ((nn.Sequential(net.conv, nn.Flatten(2)), path, EXAMPLE), "must be N x classes"),
        ((net.conv, path, EXAMPLE, nn.MSELoss()), "segmentation has Cairn's losses"),
        ((copy.deepcopy(net).half(), path, EXAMPLE), r"call \.float\(\)"),
        ((nn.Sequential(nn.BatchNorm2d(3, momentum=None)), path, EXAMPLE), "0 has momentum=None"),
        ((net, path, EXAMPLE, nn.CrossEntropyLoss(reduction="none")), "must return one number"),
        ((net, path, EXAMPLE, nn.L1Loss()), "the loss fails on tensors of"),
        ((net, path, EXAMPLE, lambda x, y: (x.argmax(1) != y).float().mean()), "has no gradient"),
        ((net, path, EXAMPLE, lambda x, y: entropy(x, y) + net.out.bias.sum()), "uses parameters"),
    ]:
        with pytest.raises(cairn.CairnError, match=message):
            cairn.save_model(*arguments)


def test_saving_leaves_the_module_alone_and_gives_the_same_bytes_again(tmp_path):
    model, images = Awkward(branches=False), torch.randn(1, 3, 16, 16)
    model.norm.eval()
    before, generator = copy.deepcopy(model), torch.get_rng_state()
    for name in ("first.pt2", "second.pt2"):
        with torch.no_grad():
            cairn.save_model(model, tmp_path / name, images, awkward_loss)
    assert (tmp_path / "first.pt2").read_bytes() == (tmp_path / "second.pt2").read_bytes()
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert all(parameter.grad is None for parameter in model.parameters())
    assert model.a_twin.weight is model.first.weight
    assert torch.equal(torch.get_rng_state(), generator)
    images = torch.randn(3, 3, 16, 16)
    loaded = torch.export.load(tmp_path / "first.pt2").module()
    assert torch.equal(loaded(images)[0], model.eval()(images)["scores"])


def test_it_warns_of_what_a_gpu_cannot_train_deterministically_and_of_nothing_else(tmp_path):
    def middle(_, x):
        x = functional.pad(
            functional.interpolate(x, scale_factor=2, mode="bicubic"), [1] * 4, "reflect"
        )
        x = functional.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False)
        classes = torch.zeros_like(x[:, 0]).long()
        x = x + functional.cross_entropy(x, classes) + x.median()
        return functional.adaptive_avg_pool2d(x, 3)

    with pytest.warns(
        UserWarning, match="this use of cross_entropy_loss, grid_sampler, so on a GPU"
    ):
        cairn.save_model(Net(middle), tmp_path / "model.pt2", EXAMPLE)
