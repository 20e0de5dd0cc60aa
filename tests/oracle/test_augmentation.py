"""RandAugment, colour jitter, erasing and mixing against timm's and torchvision's."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.data import Mixup, auto_augment, create_transform

from reference import probe

QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]


def picture(size):
    """Smooth, colourful and short of the full range, so that every operation changes it."""
    coarse = np.random.default_rng(0).integers(30, 200, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.BICUBIC)


def test_each_operation_is_pillows_at_timms_strength(tmp_path, monkeypatch):
    image = picture((53, 40))
    image.save(tmp_path / "in.png")
    results = probe(tmp_path, "operations", "in.png")
    assert len(results) == 15 * 4 * 8
    for key, ours in results.items():
        name, magnitude, sign, increasing, cubic = key.split(".")
        if increasing == "1" and f"{name}Increasing" in auto_augment.NAME_TO_OP:
            name += "Increasing"
        settings = {
            "img_mean": (124, 116, 104),
            "interpolation": [Image.BILINEAR, Image.BICUBIC][int(cubic)],
        }
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, s=int(sign): value * s)
        theirs = np.asarray(auto_augment.AugmentOp(name, 1, int(magnitude), settings)(image))
        # Warps are in single precision here.
        is_warp = name.startswith(("Rotate", "Shear", "Translate"))
        assert np.abs(ours.numpy().astype(int) - theirs).max() <= is_warp, key


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["augment.rand_ops=2"], {"auto_augment": "rand-m9-mstd0.5"}),
        (
            ["augment.rand_ops=3", "augment.rand_increasing=true", "augment.rand_magnitude=5"],
            {"auto_augment": "rand-n3-m5-mstd0.5-inc1"},
        ),
        (["augment.color_jitter=0.4"], {"color_jitter": 0.4}),
        (["augment.erase=0.7"], {"re_prob": 0.7, "re_mode": "pixel"}),
    ],
    ids=["rand", "increasing", "jitter", "erase"],
)
@pytest.mark.long(but=["rand"])
def test_whole_pipelines_are_distributed_as_timms(tmp_path, ours, theirs):
    image, count = picture((32, 32)), 4000
    (tmp_path / "images/a").mkdir(parents=True)
    image.save(tmp_path / "images/a/1.png")
    result = probe(
        tmp_path,
        "batches",
        count,
        "data.train=images",
        "augment.crop=none",
        "augment.flip=0",
        *ours,
    )
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    options = {"scale": (1, 1), "ratio": (1, 1), "hflip": 0, "color_jitter": None} | theirs
    transform = create_transform(32, is_training=True, interpolation="bilinear", **options)

    def figures(images):
        change = images - result["val.images"]
        changed = (change.abs() > 1e-4).float().mean((1, 2, 3))
        return [changed, change.mean((1, 2, 3)), change.std((1, 2, 3)), images.std(1).mean((1, 2))]

    drawn = torch.cat([result[f"{epoch}.images"] for epoch in range(count)])
    wanted = torch.stack([transform(image) for _ in range(count)])
    for a, b in zip(figures(drawn), figures(wanted), strict=True):
        # Each of timm's quantiles lies between Cairn's neighbouring ones.
        low, high = (np.quantile(a, np.add(QUANTILES, shift)) for shift in (-0.04, 0.04))
        assert (low - 0.015 <= np.quantile(b, QUANTILES)).all()
        assert (high + 0.015 >= np.quantile(b, QUANTILES)).all()


@pytest.mark.parametrize(("mixup", "cutmix", "chance"), [(0.2, 0, 1), (0, 1, 1), (2, 0.5, 0.8)])
def test_mixing_is_distributed_as_timms_and_its_share_is_true(tmp_path, mixup, cutmix, chance):
    images = torch.tensor([200, 0], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 20, 20, 3)
    save_file({"images": images}, tmp_path / "in.safetensors")
    settings = [
        f"augment.mixup={mixup}",
        f"augment.cutmix={cutmix}",
        f"augment.mixup_prob={chance}",
    ]
    result = probe(tmp_path, "mixing", "in.safetensors", *settings)
    shares = torch.stack([result[f"{step}.share"] for step in range(1, 2001)])
    means = torch.stack(
        [result[f"{step}.images"].float().mean((1, 2, 3)) for step in range(1, 2001)]
    )
    torch.testing.assert_close(
        means / 200, torch.stack([shares, 1 - shares], 1), rtol=0, atol=0.003
    )

    np.random.seed(0)
    mix = Mixup(mixup, cutmix, prob=chance, label_smoothing=0, num_classes=2)
    wanted = np.array(
        [mix(torch.zeros(2, 3, 20, 20), torch.arange(2))[1][0, 0] for _ in range(8000)]
    )
    for level in (0.011, 0.21, 0.51, 0.81, 0.991):
        assert (shares < level).float().mean().item() == pytest.approx(
            (wanted < level).mean(), abs=0.035
        )
