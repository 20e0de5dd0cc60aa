"""Each model against timm's."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from reference import create_model, probe

TIMM_MODELS = ["resnet18", "resnet34", "resnet50", "mobilenetv3_large_100"]


@pytest.mark.parametrize("name", [*TIMM_MODELS, "smallnet"])
def test_logits_gradients_and_statistics_match(tmp_path, name):
    torch.manual_seed(0)
    model = create_model(name, 7)
    # New BatchNorm layers are ones and zeros, which would hide a whole branch or a swapped tensor.
    for key, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(*((0.4, 0.9) if key.endswith(("weight", "var")) else (-0.2, 0.2)))
    images, labels = torch.randn(4, 3, 65, 72), torch.tensor([0, 6, 3, 3])
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    save_file(
        {"images": images, "labels": labels, "classes": torch.tensor(7)},
        tmp_path / "in.safetensors",
    )
    width = ["model.width=4"] if name == "smallnet" else []
    ours = probe(
        tmp_path,
        "model",
        "in.safetensors",
        f"model.name={name}",
        "model.weights=weights.safetensors",
        *width,
    )

    model.to(memory_format=torch.channels_last)
    images = images.contiguous(memory_format=torch.channels_last)
    theirs = {"eval_logits": model.eval()(images), "logits": model.train()(images)}
    torch.nn.functional.cross_entropy(theirs["logits"], labels).backward()
    theirs |= {key: parameter.grad for key, parameter in model.named_parameters()}
    theirs |= dict(model.named_buffers())
    assert all(tensor.any() for tensor in theirs.values())
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", TIMM_MODELS)
def test_timm_loads_a_checkpoint_strictly_and_would_start_alike(project, name):
    settings = [
        f"model.name={name}",
        "model.width=auto",
        "optimizer.lr=0",
        "schedule.warmup_epochs=0",
        "train.global_batch=2",
    ]
    saved = project.train("run", *settings, "--stop-at-step", 1).checkpoint()
    torch.manual_seed(0)
    model = create_model(name, 10)
    ours = load_file(saved / "model.safetensors")
    for key, fresh in model.named_parameters():
        if fresh.numel() >= 1000 or fresh.std() == 0:
            assert ours[key].std().item() == pytest.approx(fresh.std().item(), rel=0.1), key
            assert ours[key].mean().item() == pytest.approx(
                fresh.mean().item(), abs=0.2 * fresh.std().item()
            ), key

    assert {key: value.dtype for key, value in ours.items()} == {
        key: value.dtype for key, value in model.state_dict().items()
    }
    model.load_state_dict(ours, strict=True)
    model.load_state_dict(load_file(saved / "ema.safetensors"), strict=True)
    state = {key: value.shape for key, value in load_file(saved / "optimizer.safetensors").items()}
    assert state == {
        f"{key}.momentum_buffer": value.shape for key, value in model.named_parameters()
    }
