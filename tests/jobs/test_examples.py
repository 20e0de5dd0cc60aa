"""The jobs of examples/python, killed and resumed, and against a plain PyTorch loop.

They have tiny models with random weights, and with --long also the pretrained ones.
"""

import importlib
import json
import sys

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import cairn

from harness import ROOT, assert_same_run, fashion, wait_until, write_folder

EXAMPLES = ROOT / "examples/python"
# It notes the items for the plain loop, and hangs at the number that HANG_AT gives.
RECORDER = """
import os, sys, time, torch
sys.path.insert(0, {folder!r})
from {name} import train_set as whole

class Recorded(torch.utils.data.Dataset):
    def __init__(self):
        self.data = whole()
    def __len__(self):
        return len(self.data)
    def __getitem__(self, index):
        item = self.data[index]
        if os.path.isdir("items"):
            number = len(os.listdir("items"))
            time.sleep(1e6 if os.environ.get("HANG_AT") == str(number) else 0)
            torch.save(item, f"items/{{number:04}}")
        return item
"""


def write_data(project):
    for name, split, count in (("train", "train", 32), ("val", "t10k", 12)):
        images, labels = fashion(split, count)
        write_folder(project.path / name, images, [label % 2 for label in labels])
        rows = ["path,age,sex,text,label"]
        for number, path in enumerate(sorted((project.path / name).rglob("*.png"))):
            text = ("good " if path.parent.name == "1" else "bad ") * (1 + number % 7)
            rows.append(f"{path},{20 + number},{'fe' * (number % 2)}male,{text},{path.parent.name}")
        (project.path / f"{name}.csv").write_text("\n".join(rows))


def write_tiny_base(name, folder):
    if name == "distillation":
        import timm

        timm.models._hub.save_for_hf(
            timm.create_model("test_resnet"), folder, safe_serialization=True
        )
        return f"local-dir:{folder}"
    import transformers

    if name == "lora":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    else:
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "."]
        sizes = {"vocab_size": 8, "dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
        transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained(folder)
        transformers.DistilBertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(
            folder
        )
    return str(folder)


def load_example(project, monkeypatch, name, size):
    write_data(project)
    if size == "tiny" and name in ("lora", "distillation", "text"):
        monkeypatch.setenv("BASE_MODEL", write_tiny_base(name, project.path / "base"))
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.delitem(sys.modules, name, raising=False)
    return importlib.import_module(name)


def without_dropout(save_model):
    """The plain loop could not draw the same masks."""

    def save(model, *arguments, **options):
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0.0
        save_model(model, *arguments, **options)

    return save


def plain_losses(model, example, items):
    model.train()
    if hasattr(model, "teacher"):
        model.teacher.eval()
    optimizer = torch.optim.SGD([one for one in model.parameters() if one.requires_grad], 0.002)
    for first in range(0, len(items), 16):
        optimizer.zero_grad()
        total = 0
        for part in (items[first : first + 8], items[first + 8 : first + 16]):
            if example.__name__ == "text":
                batch = {
                    k: pad_sequence([torch.tensor(i[k]) for i in part], True)
                    for k in ("input_ids", "attention_mask")
                }
                batch["labels"] = torch.tensor([item["labels"] for item in part])
            else:
                batch = getattr(example, "collate", default_collate)(part)
            result = model(**batch)
            loss = (result if isinstance(result, torch.Tensor) else result["loss"]) / 2
            loss.backward()
            total += loss.item()
        optimizer.step()
        yield total


CASES = [f"{name}, tiny" for name in ("metadata", "lora", "distillation", "simclr", "text")]


@pytest.mark.parametrize("case", [*CASES, "lora, real", "distillation, real", "text, real"])
@pytest.mark.long(but=["lora, tiny"])
def test_an_example_follows_a_plain_loop_and_survives_a_kill(project, monkeypatch, case):
    name, size = case.split(", ")
    example = load_example(project, monkeypatch, name, size)
    monkeypatch.setattr(cairn, "save_model", without_dropout(cairn.save_model))
    model, config = example.make_job()
    (project.path / "recorder.py").write_text(RECORDER.format(folder=str(EXAMPLES), name=name))
    config["data"] |= {"train": "recorder.py:Recorded", "workers": 1}
    config["train"] |= {"global_batch": 16, "micro_batch": 8, "max_steps": 4}
    config |= {"threads": 1, "device": "cpu", "schedule": {"name": "constant"}}
    config["optimizer"] = {"name": "sgd", "lr": 0.002, "momentum": 0}
    (project.path / "run.yaml").write_text(json.dumps(config))

    (project.path / "items").mkdir()
    unbroken = project.train("unbroken")
    files = sorted((project.path / "items").rename(project.path / "loaded").iterdir())
    items = [torch.load(file, weights_only=False) for file in files[-64:]]
    assert unbroken.column("loss") == pytest.approx(list(plain_losses(model, example, items)), 2e-3)

    (project.path / "items").mkdir()
    hang = {"HANG_AT": str(len(files) - 4)}
    job = project.start_training("run", "checkpoint.every_steps=1", env=hang)
    wait_until(project.folder("run").steps, "a checkpoint")
    job.kill()
    project.finish(job, code=-9)
    (project.path / "items").rename(project.path / "killed")
    assert_same_run(project.train("run", "--resume", "data.workers=2", ranks=2), unbroken)

    if name == "lora":
        from peft import PeftModel
        from transformers import AutoModelForImageClassification

        adapter = sum(one.nbytes for one in model.parameters() if one.requires_grad)
        assert (unbroken.checkpoint() / "model.safetensors").stat().st_size < adapter + 20_000
        cairn.load_weights(model, "run").eval().save_pretrained("adapter")
        base = AutoModelForImageClassification.from_pretrained(example.BASE, num_labels=2)
        batch = default_collate([example.val_set()[index] for index in range(12)])
        loss = PeftModel.from_pretrained(base, "adapter")(**batch).loss.item()
        assert unbroken.column("loss", "eval")[-1] == pytest.approx(loss, 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", ["metadata", "lora", "distillation", "text"])
def test_an_example_runs_as_a_script_and_exports_to_onnx(project, monkeypatch, name):
    load_example(project, monkeypatch, name, "tiny")
    project.cairn(EXAMPLES / f"{name}.py", program=sys.executable)
    assert (
        "ONNX Runtime's outputs are within"
        in project.cairn("export", f"runs/{name}/best", "-o", "job.onnx").stdout
    )
