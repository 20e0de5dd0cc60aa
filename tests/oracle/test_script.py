"""TorchScript files as models."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from families import create_family
from harness import assert_same_run, fashion, write_folder
from reference import create_model

PLAIN = ["model.width=auto", "model.dropout=0"]


class Odd(nn.Module):
    """What the built-in models lack: tied and unused weights, a mask and a fusible chain."""

    def __init__(self, classes=10):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=0.5)
        self.first, self.second, self.unused = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.register_buffer("mask", torch.arange(8) > 0)
        self.drop, self.out = nn.Dropout(0.3), nn.Linear(8, classes)

    def forward(self, images):
        x = self.first(self.norm(self.conv(images)).relu().mean((2, 3)))
        return self.out(self.drop(self.second(x * torch.sigmoid(x) + 1) * self.mask))


class Small(nn.Sequential):
    def __init__(self, model):
        super().__init__()
        for name in ("stage1", "stage2", "stage3"):
            self.add_module(name, getattr(model, name))
            self.add_module(
                f"{name}_pool", nn.AdaptiveAvgPool2d(1) if name == "stage3" else nn.MaxPool2d(2)
            )
        self.add_module("flatten", nn.Flatten())
        self.add_module("fc", model.fc)


def test_a_script_trains_as_the_same_model_in_cpp_and_goes_back_to_python(project):
    model = create_model("smallnet", 10)
    torch.jit.script(Small(model)).save(project.path / "small.pt")
    save_file(model.state_dict(), project.path / "small.safetensors")
    script = project.train("script", "model.name=small.pt", *PLAIN, ranks=2)
    native = project.train("native", "model.weights=small.safetensors", "model.dropout=0", ranks=2)
    assert script.column("loss") == pytest.approx(native.column("loss"), rel=1e-5)
    assert script.column("top1", "eval") == native.column("top1", "eval")
    model.load_state_dict(load_file(script.checkpoint() / "model.safetensors"), strict=True)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.long(but=["fp32"])
def test_a_script_resumes_exactly_on_other_ranks_and_notices_another_file(project, precision):
    torch.jit.script(Odd()).save(project.path / "odd.pt")
    words = ["model.name=odd.pt", *PLAIN, f"train.precision={precision}", "--resume"]
    words += ["train.freeze_epochs=1"]
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 6, ranks=3)
    assert_same_run(project.train("run", *words, ranks=2), unbroken)
    assert project.plan(*words[:4])["peak_bytes"] == pytest.approx(unbroken.peak(), rel=0.05)
    torch.jit.script(Odd()).save(project.path / "odd.pt")
    assert "model.script_hash" in project.train("run", *words, code=2).stderr
    kept = next((project.path / "run").glob("architecture-*.pt"))
    project.cairn("eval", "run", f"--set=model.script={kept}")
    error = project.cairn("eval", "run", "--set=model.script=odd.pt", code=2).stderr
    assert "is not the file" in error


@pytest.mark.parametrize("name", ["odd", "swin_tiny_patch4_window7_224"])
def test_an_export_is_the_state_dict_and_predicts_without_the_script(project, name):
    model, side = (Odd(), 16) if name == "odd" else create_family(name)
    torch.jit.script(model).save(project.path / "net.pt")
    words = ["model.name=net.pt", *PLAIN, f"data.image_size={side}", "train.freeze_epochs=1"]
    run = project.train("run", *words, "--stop-at-step", 1)
    assert run.stderr == ""
    assert f"head: {'out' if name == 'odd' else 'head.fc'};" in run.stdout
    write_folder(project.path / "images", *fashion("t10k", 1))
    answer = project.cairn("predict", "run", "images", "--set=model.script=net.pt").stdout
    project.cairn("export", "run", "-o", "out", "--set=model.script=net.pt")
    model.load_state_dict(load_file(project.path / "out/model.safetensors"), strict=True)
    shutil.rmtree(run.path)
    (project.path / "net.pt").unlink()
    advice = project.cairn("predict", "out", "images", code=2).stderr.split()[-2:]
    assert project.cairn("predict", "out", "images", *advice).stdout == answer


def test_micro_batches_move_the_statistics_by_the_layer_s_own_momentum(project):
    model = Odd()
    model.conv.weight.detach().zero_()
    torch.jit.script(model).save(project.path / "odd.pt")
    run = project.train("run", "model.name=odd.pt", *PLAIN, "--stop-at-step", 1)
    mean = load_file(run.checkpoint() / "model.safetensors")["norm.running_mean"]
    torch.testing.assert_close(mean, model.conv.bias.detach() * (1 - 0.5**5))


def test_a_traced_file_is_refused(project):
    torch.jit.trace(Odd().eval(), torch.zeros(2, 3, 16, 16)).save(project.path / "odd.pt")
    assert "odd.pt was traced" in project.train("run", "model.name=odd.pt", *PLAIN, code=2).stderr


def test_a_script_runs_only_if_the_user_names_it(project):
    torch.jit.script(Odd()).save(project.path / "odd.pt")
    project.train("run", "model.name=odd.pt", *PLAIN, "--stop-at-step", 1)
    write_folder(project.path / "images", *fashion("t10k", 1))
    for words in (["eval", "run"], ["predict", "run", "images"], ["train", "--resume=run"]):
        assert "--set model.script=" in project.cairn(*words, code=2).stderr
        project.cairn(*words, "--set=model.script=odd.pt")
    assert "--set model.script=" in project.cairn("replay", "run", code=2).stderr


def test_a_script_that_runs_out_of_memory_shrinks_its_micro_batch(project):
    torch.jit.script(Odd()).save(project.path / "odd.pt")
    words = [
        "model.name=odd.pt",
        *PLAIN,
        "train.micro_batch=auto",
        "data.image_size=64",
        "--resume",
    ]
    peak = project.train("run", *words, "--stop-at-step", 2).peak()
    run = project.train("run", *words, f"memory.limit={peak * 6 // 10}", "--allow-changes")
    assert run.events("micro_batch")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Odd(classes=3), "each of the 10 classes"),
        (Odd(classes=1000), "gives 1000 scores for an image, but the data has 10 classes"),
        (nn.Sequential(nn.Flatten(), nn.Linear(99, 10)), "check data.image_size"),
        (None, "torch.jit.script"),
    ],
)
def test_a_script_that_does_not_fit_is_refused(project, model, message):
    if model is None:
        torch.save(Odd().state_dict(), project.path / "bad.pt")
    else:
        torch.jit.script(model).save(project.path / "bad.pt")
    assert message in project.train("run", "model.name=bad.pt", *PLAIN, code=2).stderr
