"""Regression against PyTorch and scikit-learn."""

import csv
import json

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn import metrics
from tasks import predict, set_task
from torch import nn
from torch.nn import functional

import cairn

from harness import assert_same_run

SHORT = ["train.epochs=1", "ema.decay=null"]


@pytest.fixture(autouse=True)
def _tiles(project):
    set_task(project, "regression")


def read_table(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return rows, np.array(
        [[float(row[name] or "nan") for name in ("area", "level")] for row in rows]
    )


def inputs_of(project, rows):
    images = [
        Image.open(project.path / "tiles" / row["image"]).resize(
            (24, 16), Image.Resampling.BILINEAR
        )
        for row in rows
    ]
    levels = (np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.tensor(levels).float().permute(0, 3, 1, 2)


def test_it_resumes_on_other_ranks_and_answers_in_the_tables_units(project):
    unbroken = project.train("unbroken")
    project.train("run", "--stop-at-step", 6, ranks=3)
    run = project.train("run", "--resume", "data.cache=cache", ranks=2)
    assert_same_run(run, unbroken)
    assert project.plan()["peak_bytes"] == pytest.approx(unbroken.peak(), rel=0.05)

    rows, truth = read_table(project.path / "tiles/val.csv")
    project.cairn("export", "run", "-o", "exported", "--no-ema")
    project.cairn("predict", "exported", "tiles/images/val", "-o", "found.csv")
    found = read_table(project.path / "found.csv")[1]
    event, known = run.events("eval")[-1], ~np.isnan(truth)
    scores = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
    }
    for name, score in scores.items():
        expected = [score(truth[known[:, i], i], found[known[:, i], i]) for i in range(2)]
        assert [row[name] for row in event["per_class"]] == pytest.approx(
            expected, rel=1e-3, abs=1e-5
        )
        assert event[name] == pytest.approx(np.mean(expected), rel=1e-3, abs=1e-5)
    plot = json.loads(next(run.path.rglob("latest.json")).read_text())["scatter"][0]
    assert (plot["name"], plot["truth"]) == ("area", truth[:, 0].tolist())

    project.cairn("export", "run", "-o", "model.onnx", "--no-ema")
    session = onnxruntime.InferenceSession(project.path / "model.onnx")
    assert session.run(None, {"images": inputs_of(project, rows).numpy()})[0] == pytest.approx(
        found, rel=1e-5
    )


@pytest.mark.parametrize("name", ["mse", "l1", "huber"])
def test_the_gradient_leaves_out_missing_targets_for_any_micro_batch(project, name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 24, 2))
    rows, truth = read_table(project.path / "tiles/train.csv")
    images = inputs_of(project, rows)
    cairn.save_model(model, project.path / "model.pt2", images[:2])
    targets = torch.tensor((truth - np.nanmean(truth, 0)) / np.nanstd(truth, 0)).float()
    loss = getattr(functional, f"{name}_loss")(
        model(images)[~targets.isnan()], targets[~targets.isnan()]
    )
    loss.backward()
    words = [
        "model.name=model.pt2",
        "model.width=auto",
        "train.global_batch=46",
        f"train.loss={name}",
    ]
    words += [
        "optimizer.name=sgd",
        "optimizer.momentum=0",
        "optimizer.lr=1",
        "optimizer.weight_decay=0",
    ]
    run = project.train("run", *words, "--stop-at-step", 1)
    assert run.column("loss") == [pytest.approx(loss.item(), rel=1e-4)]
    after = load_file(run.checkpoint() / "model.safetensors")["1.weight"]
    torch.testing.assert_close(model[1].weight - after, model[1].weight.grad, atol=1e-5, rtol=1e-3)


def test_other_tables_shards_and_python_give_the_same_targets(project):
    expected = project.train("run", *SHORT)
    table = project.path / "tiles/train.csv"
    plain = table.read_text()
    european = (
        plain.replace(",", ";").replace(";0.", ";0,").replace(";;", ";NA;").replace("\n", "\r\n")
    )
    table.write_text(european.replace(";5", ";5.", 1))
    assert "may group thousands" in project.train("european", code=2).stderr
    table.write_text(european, "utf-8-sig")
    assert project.train("european", *SHORT).column("loss") == expected.column("loss")

    project.cairn("data", "pack", "tiles/val.csv", "-c", "run.yaml", "--keep-order", "-o", "packed")
    rows, truth = read_table(project.path / "tiles/val.csv")
    images = [(project.path / "tiles" / row["image"]).read_bytes() for row in rows]
    pq.write_table(
        pa.table({"image": images, "target": truth.tolist()}), project.path / "val.parquet"
    )
    (project.path / "job.py").write_text(
        f"from math import nan\nfrom PIL import Image\nNAMES = {[row['image'] for row in rows]}\n"
        "images = [Image.open('tiles/' + name).copy() for name in NAMES]\n"
        f"def val_set(): return list(zip(images, {truth.tolist()}))"
    )
    for data in ("packed", "val.parquet", "job.py:val_set"):
        found = json.loads(project.cairn("eval", "run", "--data", data, "--json").stdout)
        assert found["per_class"] == expected.events("eval")[0]["per_class"], data


def test_what_cannot_be_regressed_is_refused_and_so_is_a_classifier_of_measurements(project):
    for words, message in [
        (["data.label_column=note"], 'train.csv:2: the column "note" has "plain"'),
        (["data.label_column=null"], "set data.label_column"),
        (["data.train=tiles/images"], "has no numbers to learn"),
        (["train.loss=bce"], "must be mse, l1 or huber"),
        (
            ["task=classification", "data.label_column=area", "data.val=null"],
            "set task: regression",
        ),
        (["task=classification"], "set task: regression"),
    ]:
        assert message in project.train("run", *words, code=2).stderr
    project.train("run", "--stop-at-step", 1)
    table = project.path / "tiles/train.csv"
    table.write_text(table.read_text().replace(",5", ",6", 1))
    assert "data.train: 46 samples" in project.train("run", "--resume", code=2).stderr
    assert set(predict(project, "run", "tiles/images/val/100.png")[0]["targets"]) == {
        "area",
        "level",
    }
