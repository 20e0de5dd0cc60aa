"""Models from cairn.save_model, trained by the program."""

import copy
import json
import shutil
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torch.nn import functional

import cairn

from harness import assert_same_run, fashion, write_folder, write_idx
from modules import EXPORTED, Awkward, Coder, awkward_loss, coder_loss
from reference import RAW, create_model, probe

EXAMPLE = torch.zeros(2, 3, 16, 16)
# Every image in one batch, as it is, so that PyTorch can make the same steps.
AS_IT_IS = [
    *RAW,
    "data.crop_pct=1",
    "augment.crop=none",
    "augment.flip=0",
    "augment.padding=4",
    "data.image_size=auto",
]
PLAIN_SGD = ["train.clip_grad=null", "schedule.name=constant", "schedule.warmup_epochs=0"]


@pytest.fixture(scope="module")
def awkward_file(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("model") / "model.pt2"
    cairn.save_model(Awkward(), path, EXAMPLE, awkward_loss)
    return path


@pytest.fixture
def awkward(project, awkward_file):
    return shutil.copy(awkward_file, project.path)


def write_one_image(project, count):
    """Copies of an image, so that their order does not matter. Returns them as a batch."""
    image = fashion("train", 1)[0][0]
    write_idx(project.path / "train-images-idx3-ubyte", [image] * count, [0, 1] * (count // 2))
    write_idx(project.path / "val-images-idx3-ubyte.gz", [image] * count, [0, 1] * (count // 2))
    config = project.path / "run.yaml"
    config.write_text(config.read_text() + "data.val_copies: keep\n")
    return (torch.tensor(list(image)) / 255).view(1, 1, 28, 28).repeat(count, 3, 1, 1)


@pytest.mark.long
def test_the_same_network_trains_as_the_built_in_one_with_the_same_kernels(project):
    model = create_model("resnet18", 10)
    cairn.save_model(model, project.path / "model.pt2", EXAMPLE)
    save_file(model.state_dict(), project.path / "w.safetensors")
    words = ["model.width=auto", "model.dropout=0", "train.micro_batch=12", "--stop-at-step", 3]
    words += ["data.crop_pct=1", "data.interpolation=bilinear"]
    built_in = project.train(
        "built_in", *words, "model.name=resnet18", "model.weights=w.safetensors"
    )
    exported = project.train("exported", *words, "model.name=model.pt2")
    assert exported.column("loss") == built_in.column("loss")
    ours, theirs = (load_file(r.checkpoint() / "model.safetensors") for r in (exported, built_in))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    unfused = project.train("unfused", *words, "model.name=model.pt2", "train.own_kernels=false")
    assert unfused.manifest()["files"] != exported.manifest()["files"]
    assert unfused.column("loss")[0] == pytest.approx(exported.column("loss")[0], rel=1e-4)


def test_blocks_branches_constants_and_tied_weights_give_eager_s_bits(tmp_path, awkward_file):
    for seed in range(2):
        torch.manual_seed(0)
        model = Awkward()
        # The sign chooses the branch of torch.cond.
        images, labels = torch.rand(3, 3, 16, 16) - seed, torch.tensor([1, 5, 9])
        inputs = {"images": images, "labels": labels, "classes": torch.tensor(10)}
        save_file(inputs, tmp_path / "in.safetensors")
        words = [f"model.name={awkward_file}", "train.own_kernels=false"]
        ours = probe(tmp_path, "model", "in.safetensors", *words)
        theirs = {"eval_logits": model.eval()(images)["scores"]}
        torch.manual_seed(1)
        theirs["logits"] = model.train()(images)["scores"]
        functional.cross_entropy(theirs["logits"], labels).backward()
        theirs |= {key: p.grad for key, p in model.named_parameters() if p.grad is not None}
        theirs |= {key: b for key, b in model.named_buffers() if key not in ("mask", "table")}
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


class TwoMomenta(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(3, 8, 3, stride=2), nn.Linear(2, 2)
        self.slow, self.fast = nn.BatchNorm2d(8, momentum=0.01), nn.BatchNorm2d(8, momentum=0.6)
        self.out, self.side = nn.Linear(8, 2), nn.Linear(8, 1)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("level", torch.zeros(()))

    def forward(self, images):
        x = self.fast(self.fast(self.slow(self.conv(images)).relu()).sin()).amax((2, 3))
        if self.training:
            self.calls += 1
            self.level.mul_(0.7).add_(x.detach().mean())
        return self.out(x), self.side(x)


def test_steps_with_an_own_loss_and_own_momenta_are_those_of_pytorch(project):
    def loss(outputs, targets):
        scores, side = outputs
        return scores.square().mean() + (side - 1).abs().mean() + targets.float().mean()

    images, model = write_one_image(project, 12), TwoMomenta()
    cairn.save_model(model, project.path / "model.pt2", images, loss)
    words = [*EXPORTED, *AS_IT_IS, *PLAIN_SGD, "train.global_batch=12", "train.micro_batch=4"]
    run = project.train(
        "run", *words, "optimizer.momentum=0", "optimizer.weight_decay=0.5", ranks=2
    )
    assert "the model's own loss" in run.stdout

    groups = [{"params": p, "weight_decay": 0.5 * (p.dim() > 1)} for p in model.parameters()]
    optimizer, losses, scores = torch.optim.SGD(groups, lr=0.05), [], []
    for _ in range(3):
        optimizer.zero_grad()
        total = sum(loss(model.train()(images[:4]), torch.tensor([0, 1])) for _ in range(3)) / 3
        total.backward()
        optimizer.step()
        losses.append(total.item())
        scores.append(loss(model.eval()(images), torch.tensor([0, 1])).item())
    assert run.column("loss") == pytest.approx(losses, rel=1e-3)
    assert run.column("loss", "eval") == pytest.approx(scores, rel=1e-3)
    saved = load_file(run.checkpoint() / "model.safetensors")
    torch.testing.assert_close(saved, dict(model.state_dict()), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.long(but=["bf16"])
def test_it_resumes_exactly_on_other_ranks_and_loads_strictly(project, awkward, precision):
    words = [*EXPORTED, f"train.precision={precision}", "--resume", "augment.mixup=0.5"]
    words += ["train.freeze_epochs=1", "scaler.initial_scale=64"]
    unbroken = project.train("unbroken", *words)
    assert "head: out;" in unbroken.stdout
    assert unbroken.stderr == ""
    project.train("run", *words, "--stop-at-step", 6, ranks=3)
    run = project.train("run", *words, "memory.activation_checkpointing=true", ranks=2)
    assert_same_run(run, unbroken)
    assert run.stderr == ""
    # With a few small images, oneDNN's scratch of some kilobytes would be a tenth of the peak.
    words = [*(word for word in words if word != "--resume"), "train.micro_batch=24"]
    peak = project.train("large", *words).peak()
    assert project.plan(*words)["peak_bytes"] == pytest.approx(peak, rel=0.05)
    for name in ("model", "ema"):
        saved = load_file(run.checkpoint() / f"{name}.safetensors")
        assert Awkward().state_dict().keys() ^ saved.keys() == {"still.weight", "still.bias"}
    project.cairn("export", "run", "-o", "whole.safetensors")
    Awkward().load_state_dict(load_file(project.path / "whole.safetensors"), strict=True)


def test_a_frozen_backbone_runs_as_in_validation_and_does_not_change(project):
    images = write_one_image(project, 12)
    torch.manual_seed(0)
    model = create_model("test_efficientnet", 2, drop_path_rate=0.9)
    model.classifier.weight.data *= 100  # Its features are tiny, and the loss is to depend on them.
    before = copy.deepcopy(model.state_dict())
    cairn.save_model(model, project.path / "model.pt2", images)
    words = [*EXPORTED, *AS_IT_IS, "train.global_batch=12", "train.freeze_epochs=3"]
    run = project.train("run", *words)
    expected = functional.cross_entropy(model.eval()(images), torch.arange(12) % 2)
    assert run.column("loss")[0] == pytest.approx(expected.item(), rel=1e-5)
    after = load_file(run.checkpoint() / "model.safetensors")
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"classifier.weight", "classifier.bias"}


def test_activation_checkpointing_saves_memory_and_changes_no_bit(project):
    model = create_model("test_vit", 10, img_size=128, drop_path_rate=0.2)
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(1, 3, 128, 128))
    words = [*EXPORTED, "data.image_size=auto", "augment.padding=4", "train.micro_batch=24"]
    words += ["train.epochs=1", "optimizer.weight_decay=0.1"]
    plain = project.train("plain", *words)
    assert plain.manifest()["config"]["data"]["mean"] == [0.5, 0.5, 0.5]
    lean = project.train("lean", *words, "memory.activation_checkpointing=true")
    assert_same_run(lean, plain)
    assert lean.peak() < 0.6 * plain.peak()


def test_a_run_outlives_its_file_and_so_does_an_export(project, awkward):
    unbroken = project.train("unbroken", *EXPORTED)
    run = project.train("run", *EXPORTED, "--stop-at-step", 5)
    (project.path / "model.pt2").write_text("another model")
    project.cairn("train", "--resume", "run")
    assert_same_run(run, unbroken)
    assert "equal" in project.cairn("replay", "run").stdout

    write_folder(project.path / "images", *fashion("t10k", 2))
    answers = project.cairn("predict", "run", "images", "--json").stdout
    assert project.cairn("export", "run", "-o", "out").stderr == ""
    for folder in ("run", "unbroken"):
        shutil.rmtree(project.path / folder)
    moved = project.cairn(
        "predict", shutil.move(project.path / "out", project.path / "moved"), "images", "--json"
    )
    assert (moved.stdout, moved.stderr) == (answers, "")


def test_weights_load_from_a_file_that_has_a_tied_tensor_once(project, awkward):
    torch.manual_seed(0)
    other = Awkward()  # It has the file's frozen weights.
    other.first.weight.data += 1
    save_model(other, project.path / "w.safetensors")
    assert "first.weight" not in load_file(project.path / "w.safetensors")
    words = ["model.weights=w.safetensors", "optimizer.lr=0", "schedule.warmup_epochs=0"]
    run = project.train("run", *EXPORTED, *words, "--stop-at-step", 1)
    assert run.stderr == ""
    saved = load_file(run.checkpoint() / "model.safetensors")
    assert torch.equal(saved["first.weight"], other.first.weight)


def test_an_autoencoder_brings_its_task_its_size_its_loss_and_its_latents(project):
    frames, model = write_one_image(project, 12)[:, :1], Coder()
    cairn.save_model(model, project.path / "model.pt2", frames, coder_loss)
    config = "data: {train: train-images-idx3-ubyte, val: val-images-idx3-ubyte.gz}\n"
    config += "data.val_copies: keep\n"
    config += "model: {name: model.pt2}\ntrain: {global_batch: 12, epochs: 6}\nthreads: 1\n"
    (project.path / "run.yaml").write_text(config + "optimizer: {name: adamw, lr: 0.01}\n")
    unbroken = project.train("unbroken")
    project.train("run", "--stop-at-step", 2)
    assert_same_run(project.train("run", "--resume"), unbroken)

    model.load_state_dict(load_file(unbroken.checkpoint() / "model.safetensors"))
    outputs, scores = model.eval()(frames), unbroken.events("eval")
    assert scores[-1]["loss"] == pytest.approx(coder_loss(outputs, frames).item(), rel=1e-4)
    assert scores[-1]["mse"] == pytest.approx(
        (outputs[0] - frames).square().mean().item(), rel=1e-4
    )
    assert scores[-1]["mse"] < scores[0]["mse"]
    write_folder(project.path / "images", *fashion("train", 1))
    answer = json.loads(project.cairn("predict", "run", "images", "--json").stdout)
    assert answer["latent"] == pytest.approx(model.encode(frames)[0][0].tolist(), abs=1e-4)

    bare = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1))
    with pytest.warns(UserWarning, match="segmentation"):
        cairn.save_model(bare, project.path / "model.pt2", frames)
    assert "set that task if it is one" in project.train("unsure", code=2).stderr
    project.train("confirmed", "task=autoencoder", "--stop-at-step", 1)
    cairn.save_model(bare, project.path / "model.pt2", frames, task="autoencoder")
    project.train("bare", "--stop-at-step", 1)
    assert "mse" in project.cairn("predict", "bare", "images", "-o", "pictures").stdout
    assert len(list((project.path / "pictures").glob("*.reconstruction.png"))) == 1


def test_one_logit_serves_two_classes(project):
    def loss(logits, labels):
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())

    images, labels = fashion("train", 100)
    for name in ("train-images-idx3-ubyte", "val-images-idx3-ubyte.gz"):
        write_idx(project.path / name, images, [label in (5, 7, 9) for label in labels])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 1))
    cairn.save_model(model, project.path / "model.pt2", EXAMPLE, loss)
    assert project.train("run", *EXPORTED, "data.val_copies=keep").column("top1", "eval")[-1] > 85


def test_settings_that_the_file_cannot_honour_are_refused(project, awkward):
    for setting, message in {
        "data.image_size=32": "model.pt2 was saved for [3, 16, 16]",
        "train.label_smoothing=0.1": "does not apply to a model with a loss of its own",
        "model.dropout=0.1": "does not apply to exported",
        "model.name=other.pt2": "other.pt2 is not a file",
    }.items():
        assert message in project.train("run", *EXPORTED, setting, code=2).stderr
    write_one_image(project, 24)
    error = project.train("run", *EXPORTED, code=2).stderr
    assert "gives 10 scores for an image, but the data has 2 classes" in error


def replace_text(old, new):
    return lambda text: text.replace(old.encode(), new.encode())


RELU = "aten.relu.default"
# Which record is changed, how, and what the error then says.
DAMAGE = [
    (
        "train.json",
        replace_text(RELU, "aten.from_file.default"),
        "from_file.default is not allowed",
    ),
    ("model.json", replace_text(RELU, "aten._print.default"), "_print.default is not allowed"),
    ("train.json", replace_text(RELU, "c10d.allreduce_.default"), "c10d.allreduce_.default is not"),
    ("train.json", replace_text(RELU, "aten.novel.default"), "novel.default is not in this"),
    ("train.json", replace_text(f"torch.ops.{RELU}", "os.system"), "os.system is a function"),
    ("train.json", replace_text("order.cond", "order.while_loop"), "higher_order.while_loop"),
    ("loss.json", replace_text('"name":"self"', '"name":"x"'), "lacks its argument self"),
    ("train.json", lambda _: b"[" * 100_000, "nested too deeply"),
    ("train.json", lambda text: text + b" " * 2**26, "is over 64"),
    ("cairn.json", replace_text('"version": 1', '"version": 2'), "use a newer Cairn"),
    ("weight_0_model", lambda values: values[:-4], "lies outside"),
    ("model_weights_config.json", replace_text("false", "true"), "is not a plain tensor"),
]


def test_a_file_that_cannot_be_run_is_refused_before_anything_is_written(project, awkward_file):
    def refusal():
        error = project.train("run", *EXPORTED, code=2).stderr
        assert "model.pt2" in error
        assert not (project.path / "run/metrics.jsonl").exists()
        return error

    path = project.path / "model.pt2"
    for record, change, message in DAMAGE:
        with zipfile.ZipFile(awkward_file) as whole, zipfile.ZipFile(path, "w") as damaged:
            for name in whole.namelist():
                contents = whole.read(name)
                damaged.writestr(
                    name, change(contents) if name.endswith(f"/{record}") else contents
                )
        assert message in refusal()
    path.write_bytes(awkward_file.read_bytes()[:-100])
    assert "cut short" in refusal()
    torch.export.save(torch.export.export(nn.Conv2d(3, 3, 1), (EXAMPLE,)), path)
    assert "write it with cairn.save_model" in refusal()


def test_damage_to_the_file_or_to_the_runs_copy_is_named(project, awkward):
    project.train("run", *EXPORTED, "--stop-at-step", 1)
    with zipfile.ZipFile(awkward) as archive:
        weights = max((archive.read(n) for n in archive.namelist() if "weight_" in n), key=len)
    sound = (project.path / "model.pt2").read_bytes()
    damaged = sound.replace(weights[:512], bytes(512))
    (project.path / "bad.pt2").write_bytes(damaged)
    error = project.train("new", *EXPORTED, "model.name=bad.pt2", code=2).stderr
    assert "does not match its checksum" in error
    kept = next(project.path.glob("run/architecture-*"))
    kept.write_bytes(damaged)
    assert kept.name in project.cairn("verify", "run", code=1).stdout
    project.train("run", *EXPORTED, "--resume", "--stop-at-step", 2)
    assert kept.read_bytes() == sound
