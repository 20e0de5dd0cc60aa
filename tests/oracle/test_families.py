"""Exported models of timm and torchvision against eager PyTorch."""

import pytest
import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

import cairn

from families import FAMILIES, create_family
from reference import probe


def eager_results(model, images, labels, onednn_backward=True):
    """What cairn_probe computes."""
    results = {"eval_logits": tree_leaves(model.eval()(images))[0]}
    torch.manual_seed(1)
    results["logits"] = tree_leaves(model.train()(images))[0]
    with torch.backends.mkldnn.flags(enabled=onednn_backward, allow_tf32=None):
        torch.nn.functional.cross_entropy(results["logits"], labels).backward()
    results |= {key: p.grad for key, p in model.named_parameters() if p.grad is not None}
    return results | {key: b for key, b in model.named_buffers() if key in model.state_dict()}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.long(but=["test_efficientnet", "resnet10t", "swin_tiny_patch4_window7_224"])
def test_outputs_gradients_and_buffers_equal_those_of_eager_pytorch(tmp_path, name):
    model, side = create_family(name)
    cairn.save_model(model, tmp_path / "model.pt2", torch.randn(1, 3, side, side))
    images, labels = torch.randn(7, 3, side, side), torch.arange(7)
    save_file(
        {"images": images, "labels": labels, "classes": torch.tensor(10)},
        tmp_path / "in.safetensors",
    )
    words = [tmp_path, "model", "in.safetensors", "model.name=model.pt2"]
    plain = probe(*words, "train.own_kernels=false")
    torch.testing.assert_close(plain, eager_results(model, images, labels), rtol=0, atol=0)

    # Dropout fills its mask in the order of memory, so the fused graph needs a twin in its layout.
    fused, twin = probe(*words), create_family(name)[0]
    if not torch.equal(fused["logits"], plain["logits"]):
        twin.to(memory_format=torch.channels_last)
        images = images.contiguous(memory_format=torch.channels_last)
    # In that layout, oneDNN's backward pass writes past its memory for some 1 x 1 convolutions.
    theirs = eager_results(twin, images, labels, onednn_backward=False)
    assert fused.keys() == theirs.keys()
    for key in ("eval_logits", "logits"):
        torch.testing.assert_close(fused[key], theirs[key], rtol=1e-3, atol=1e-3)
    # A gradient that is 0 by the mathematics, as for a bias before BatchNorm, is rounding alone.
    noise = 1e-5 * max(p.grad.norm() for p in twin.parameters() if p.grad is not None)
    for key, wanted in theirs.items():
        error = (fused[key] - wanted).double().norm()
        assert error <= 0.02 * wanted.double().norm() + noise, key
