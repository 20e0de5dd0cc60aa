"""`task: custom` against PyTorch, scikit-learn and ONNX Runtime."""

import copy
import csv
import json
import math

import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import cairn

from harness import assert_same_run
from python_jobs import (
    PADDING,
    SEQUENCES,
    namespace_of,
    predictions,
    save_scorer,
    save_tagger,
    write_job,
)

METRICS = """
from sklearn.metrics import roc_auc_score
def auc(logit, y): return roc_auc_score(y, logit)
def spread(seen): return seen.std()
def ap(logit, y):
    from torchmetrics.classification import BinaryAveragePrecision  # It takes seconds.
    return BinaryAveragePrecision()(logit.sigmoid(), y)
def val_set(): return [{"x": row, "y": int(row[0] + row[1] > 0)} for row in Numbers(37).rows]
"""


def test_scores_and_predictions_are_those_of_the_whole_validation(project):
    model = save_scorer(project)
    write_job(project, METRICS, val=True)
    words = [
        "train.metrics={auc: 'job.py:auc', ap: 'job.py:ap', spread: 'job.py:spread'}",
        "train.best_metric=auc",
    ]
    run = project.train("run", *words, "ema.decay=0.5", ranks=3)
    batch = default_collate(namespace_of(project)["val_set"]())
    scores = run.events("eval")[-1]
    for prefix in ("ema_", ""):
        with torch.no_grad():
            found = cairn.load_weights(model, run.path, ema=bool(prefix)).eval()(**batch)
        assert scores[prefix + "auc"] == pytest.approx(roc_auc_score(batch["y"], found["logit"]))
        assert scores[prefix + "ap"] == pytest.approx(
            average_precision_score(batch["y"], found["logit"])
        )
        assert scores[prefix + "loss"] == pytest.approx(found["loss"].item(), 1e-5)
        assert scores[prefix + "sureness"] == pytest.approx(found["sureness"].item(), 1e-5)
    best = max(run.column("auc", "eval") + run.column("ema_auc", "eval"))
    assert run.manifest()["progress"]["best"]["value"] == best
    assert all(value > 0 for value in run.column("sureness"))
    alone = json.loads(project.cairn("eval", "run", "--data", "job.py:val_set", "--json").stdout)
    assert alone.items() <= scores.items()

    write_job(project, "def test_set(): return [{'x': row} for row in Numbers(37).rows]")
    project.cairn("predict", "run", "job.py:test_set")
    with (project.path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["path", "logit", "seen_0", "seen_1", "seen_2"]
    assert [float(row["logit"]) for row in rows] == pytest.approx(found["logit"].tolist(), abs=1e-5)
    project.cairn("report", "run", "-o", "report.html")
    assert "sureness" in (project.path / "report.html").read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.best_metric=sureness"], "set train.higher_is_better"),
        (["train.metrics={auc: 'job.py:wrong'}"], "has the parameter 'scores'"),
        (["train.metrics={loss: 'job.py:wrong'}"], "which is taken"),
        (["train.metrics={auc: job.py}"], "as in job.py:NAME"),
        (["data.padding={x: 0}"], "not among the `varying`"),
        (["data.train=train-images-idx3-ubyte"], "takes a Python dataset"),
        (["task=classification"], "is a dictionary, which is for task: custom"),
        (["augment.flip=0.5"], "does not apply to task: custom"),
    ],
)
def test_a_job_that_could_mislead_is_refused(project, words, message):
    save_scorer(project)
    write_job(project, "def wrong(scores, y): return 0", val=True)
    assert message in project.train("run", *words, code=2).stderr


def padded(items):
    fill = {"tokens": 0, "tags": -100}
    return {
        name: pad_sequence([torch.as_tensor(i[name]) for i in items], True, fill[name])
        for name in fill
    }


def test_padded_micro_batches_give_the_gradient_of_the_whole_batch(project):
    model = save_tagger(project)
    lengths = "def longest(logits, tags): return max(len(one) for one in logits) + len(tags) / 100"
    write_job(project, SEQUENCES + lengths, val=True)
    words = [
        PADDING,
        "train.global_batch=100",
        "train.micro_batch=7",
        "train.metrics={longest: 'job.py:longest'}",
    ]
    words += ["optimizer={name: sgd, lr: 0.5, momentum: 0}", "schedule.name=constant"]
    run = project.train("run", *words)
    data = namespace_of(project)
    batch = padded([data["train_set"]()[index] for index in range(100)])
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.5), []
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(model(**batch)["loss"])
        losses[-1].backward()
        optimizer.step()
    assert run.column("loss") == pytest.approx([loss.item() for loss in losses], 1e-5)
    torch.testing.assert_close(
        load_file(run.checkpoint() / "model.safetensors"), dict(model.state_dict())
    )
    scored = model(**padded([data["val_set"]()[index] for index in range(37)]))
    assert run.column("loss", "eval")[-1] == pytest.approx(scored["loss"].item(), 1e-5)
    assert run.column("longest", "eval") == [9.37, 9.37]
    project.cairn(
        "replay", "run", "--set=trust=job.py", "--set=memory.activation_checkpointing=true"
    )

    project.cairn("export", "run", "-o", "job.onnx")
    session = onnxruntime.InferenceSession(project.path / "job.onnx")
    (logits,) = session.run(["logits"], {"tokens": batch["tokens"][:7].numpy()})
    torch.testing.assert_close(
        torch.from_numpy(logits), model(**batch)["logits"][:7], atol=1e-5, rtol=0
    )


@pytest.mark.long
def test_sizes_need_padding_or_a_collate_function_and_must_suit_the_model(project):
    save_tagger(project)
    code = """
def collate(items):
    length = 9 + random.randrange(4)
    return {k: [[*i[k], *[0] * length][:length] for i in items] for k in ("tokens", "tags")}
def long(): return [{"tokens": [1] * 13, "tags": [1] * 13}] * 50
"""
    write_job(project, SEQUENCES + code)
    assert "as in data.padding: {tags: 0}" in project.train("run", code=2).stderr
    assert (
        "takes [1 to 12]" in project.train("run", PADDING, "data.train=job.py:long", code=2).stderr
    )
    unbroken = project.train("unbroken", "data.collate=job.py:collate")
    project.train("run", "data.collate=job.py:collate", "--stop-at-step", 3)
    assert_same_run(
        project.train("run", "data.collate=job.py:collate", "--resume", ranks=3), unbroken
    )
    assert len(predictions(project, "run", "job.py:val_set")) == 37


class Adapted(nn.Module):
    """A large frozen part, with a tied weight, under a small head."""

    def __init__(self, dtype):
        super().__init__()
        layers = [nn.Linear(3, 512), nn.BatchNorm1d(512), nn.Linear(512, 512), nn.Linear(512, 512)]
        layers[3].weight = layers[2].weight
        self.base = nn.Sequential(*layers).to(dtype).requires_grad_(False).eval()
        self.head, self.dtype = nn.Linear(512, 1), dtype

    def forward(self, x, y):
        return (self.head(self.base(x.to(self.dtype)).float())[:, 0] - y).square().mean()


@pytest.mark.parametrize("kind", ["fp32", "saved in 16 bits", "mixed precision"])
@pytest.mark.long(but=["mixed precision"])
def test_frozen_weights_cost_once(project, kind):
    torch.manual_seed(0)
    model = Adapted(torch.bfloat16 if kind == "saved in 16 bits" else torch.float32)
    cairn.save_model(model, "job.pt2", {"x": torch.randn(2, 3), "y": torch.ones(2)})
    write_job(project)
    words = [
        "ema.decay=0.9",
        "optimizer.lr=1e-3",
        *["train.precision=bf16"] * (kind == "mixed precision"),
    ]
    unbroken = project.train("unbroken", *words)
    frozen_bytes = 512 * 512 * (4 if kind == "fp32" else 2)
    assert unbroken.column("bytes", "checkpoint")[-1] < 30_000
    assert frozen_bytes < unbroken.peak(phase="restore") < 1.2 * frozen_bytes

    project.train("run", *words, "--stop-at-step", 3)
    (project.path / "job.pt2").rename(project.path / "moved.pt2")
    assert_same_run(project.train("run", *words, "--resume"), unbroken)
    project.cairn("export", "run", "--ema", "-o", "whole")
    assert load_file(project.path / "whole/model.safetensors").keys() == model.state_dict().keys()
    trained = cairn.load_weights(Adapted(model.dtype), "run")
    torch.testing.assert_close(trained.base.state_dict(), model.base.state_dict(), rtol=0, atol=0)
    assert torch.equal(
        trained.head.weight, load_file(unbroken.checkpoint() / "model.safetensors")["head.weight"]
    )


@pytest.mark.long
def test_starting_weights_must_have_the_same_frozen_ones(project):
    model, example = Adapted(torch.float32), {"x": torch.randn(2, 3), "y": torch.ones(2)}
    cairn.save_model(model, "job.pt2", example)
    write_job(project)
    project.train("first", "optimizer.lr=1e-3")
    project.train("same", "model.weights=first", "--stop-at-step", 1)
    cairn.save_model(copy.deepcopy(model).requires_grad_(), "job.pt2", example)
    project.train("thawed", "model.weights=first", "--stop-at-step", 1)
    cairn.save_model(Adapted(torch.float32), "job.pt2", example)
    assert "which is frozen" in project.train("other", "model.weights=first", code=2).stderr


def test_max_steps_ends_the_run_and_its_schedule_within_an_epoch(project):
    words = ["train.max_steps=14", "schedule.warmup_epochs=0"]
    unbroken = project.train("unbroken", *words)
    assert unbroken.column("step", "eval") == [4, 8, 12, 14]
    assert unbroken.column("lr") == pytest.approx(
        [0.025 * (1 + math.cos(math.pi * s / 14)) for s in range(14)]
    )
    project.train("run", *words, "--stop-at-step", 13)
    project.cairn("train", "--resume", "run")
    assert_same_run(project.folder("run"), unbroken)
    project.cairn("train", "--resume", "run", "--set=train.max_steps=21", "--allow-changes")
    assert project.folder("run").steps()[-1] == 21


class Matching(nn.Linear):
    def forward(self, x):
        from scipy.optimize import linear_sum_assignment

        costs = super().forward(x)
        return costs[linear_sum_assignment(costs.detach().numpy())].sum()


class Unreduced(nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x)}


@pytest.mark.parametrize(
    ("kind", "example", "message"),
    [
        (Matching, {}, r"(?s)reads a tensor's values in Python.*linear_sum_assignment\(costs"),
        (Unreduced, {}, r"must return the batch's mean loss.*\(4, 3\)"),
        (Unreduced, {"name": ["a", "b"]}, "'name' in the example must be a tensor"),
        (Unreduced, {"y": torch.ones(3)}, "need a row for each sample"),
    ],
)
def test_a_job_that_cannot_be_saved_is_refused_with_the_cause(project, kind, example, message):
    with pytest.raises(cairn.CairnError, match=message):
        cairn.save_model(kind(3, 3), "job.pt2", {"x": torch.randn(2, 3), **example})
    assert not (project.path / "job.pt2").exists()


@pytest.mark.long
def test_a_language_model_of_transformers_weighs_its_micro_batches_by_their_tokens(project):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=10, num_hidden_layers=1, **sizes))
    fill = {"input_ids": 0, "attention_mask": 0, "labels": -100}
    example = {name: torch.ones(2, 6, dtype=torch.long) for name in fill}
    cairn.save_model(model, "job.pt2", example, varying=dict.fromkeys(fill, 1))
    code = """
def texts():
    rows = [[1, *Sequences()[index]["tokens"]] for index in range(40)]
    return [{"input_ids": row, "attention_mask": [1] * len(row), "labels": row} for row in rows]
"""
    write_job(project, SEQUENCES + code)
    words = ["data.train=job.py:texts", f"data.padding={fill}", "train.global_batch=40"]
    run = project.train("run", *words, "train.micro_batch=3", "--stop-at-step", 1)
    items = namespace_of(project)["texts"]()
    batch = {k: pad_sequence([torch.tensor(i[k]) for i in items], True, fill[k]) for k in fill}
    assert run.column("loss") == pytest.approx([model(**batch).loss.item()], 1e-5)
    assert len(predictions(project, "run", "job.py:texts")) == 40
    project.cairn("export", "run", "-o", "job.onnx")


class Choosy(nn.Linear):
    """It fails on a batch of zeros."""

    def forward(self, x, y):
        return super().forward(x)[x.abs() > 0].max() + (y * 0).sum()


@pytest.mark.long
def test_the_dry_runs_that_choose_the_micro_batch_get_real_samples(project):
    cairn.save_model(Choosy(3, 3), "job.pt2", {"x": torch.randn(2, 3), "y": torch.ones(2)})
    write_job(project)
    assert project.train("run", "train.micro_batch=auto").steps() == [8]
