"""Each class's scores against scikit-learn's, for one label and for several."""

import json
import shutil

import numpy as np
import pytest
from sklearn import metrics

from harness import assert_same_run, fashion, write_folder

NAMES = ["a dark one", "boot", "left", "never"]


def logits_of(project, run, folder, classes):
    """The names of the folder's images, and the scores that `predict` gives them."""
    lines = project.cairn("predict", run, folder, "--json", "--top", classes).stdout.splitlines()
    rows = [json.loads(line) for line in lines]
    scores = [
        [one["logit"] for one in sorted(row["top"], key=lambda one: one["index"])] for row in rows
    ]
    return [row["path"] for row in rows], np.array(scores)


def column(scores, name):
    return [row[name] for row in scores["per_class"]]


def test_a_classifier_s_scores_are_scikit_learn_s_on_any_number_of_ranks(project):
    write_folder(project.path / "val", *fashion("t10k", 60))
    shutil.rmtree(project.path / "val/3")
    run = project.train("run", "data.val=val")
    scores = json.loads(project.cairn("eval", "run", "--json").stdout)
    assert (
        json.loads(project.cairn("run", "--nproc-per-node=3", "eval", "run", "--json").stdout)
        == scores
    )
    assert scores | {"epoch": 3} == run.events("eval")[-1]

    paths, logits = logits_of(project, "run", "val", 10)
    actual, predicted = [int(path.split("/")[1]) for path in paths], logits.argmax(1)
    each = metrics.precision_recall_fscore_support(
        actual, predicted, labels=range(10), zero_division=0
    )
    for name, values in zip(("precision", "recall", "f1"), each, strict=False):
        assert column(scores, name) == pytest.approx(100 * values)
    assert column(scores, "samples") == each[3].tolist()
    macro = metrics.precision_recall_fscore_support(
        actual, predicted, average="macro", zero_division=0
    )
    assert (scores["recall"], scores["f1"]) == pytest.approx((100 * macro[1], 100 * macro[2]))
    top5 = metrics.top_k_accuracy_score(actual, logits, k=5, labels=range(10))
    assert scores["top5"] == pytest.approx(100 * top5)
    matrix = metrics.confusion_matrix(actual, predicted, labels=range(10))
    assert scores["confusion"] == [
        [*pair, matrix[tuple(pair)]] for pair in np.argwhere(matrix).tolist()
    ]
    assert "The most frequent confusions" in project.cairn("eval", "run").stdout
    assert "weakest class: " in run.stdout


def test_two_classes_have_the_area_under_their_roc_curve(project):
    for name, split in [("images", "train"), ("val", "t10k")]:
        images, labels = fashion(split, 60)
        write_folder(project.path / name, images, [label % 2 for label in labels])
    run = project.train("run", "data={train: images, val: val}", "train.best_metric=auc")
    paths, logits = logits_of(project, "run", "val", 2)
    area = metrics.roc_auc_score(
        [path.split("/")[1] for path in paths], logits[:, 1] - logits[:, 0]
    )
    assert run.events("eval")[-1]["auc"] == pytest.approx(100 * area)


def test_twenty_thousand_classes_take_little_memory_and_output(project):
    write_folder(project.path / "images", fashion("train", 50)[0], [0] * 50)
    rows = [f"images/0/{index:04}.png,{index * 400}\n" for index in range(50)]
    (project.path / "table.csv").write_text("path,label\n" + "".join(rows))
    (project.path / "names.txt").write_text("".join(f"kind {n}\n" for n in range(20_000)))
    run = project.train("run", "data={train: table.csv, val: table.csv, class_names: names.txt}")
    assert run.peak(phase="validate") < 2**25
    assert max(map(len, (run.path / "metrics.jsonl").read_text().splitlines())) < 1000
    assert len(project.cairn("eval", "run").stdout.splitlines()) < 50
    assert len(json.loads(project.cairn("eval", "run", "--json").stdout)["per_class"]) == 20_000
    project.cairn("report", "run")
    assert (project.path / "report.html").stat().st_size < 6 * 2**20


def write_tables(project):
    """The same labels in each of the usual forms. Returns them as zeros and ones, by path."""
    images, labels = fashion("train", 96)
    write_folder(project.path / "images", images, [0] * 96)
    marks = {
        f"images/0/{i:04}.png": [
            sum(image) < 45_000,
            label in (5, 7, 9),
            sum(image[:392]) > 25_000,
            False,
        ]
        for i, (image, label) in enumerate(zip(images, labels, strict=True))
    }
    lists = {
        path: [n for n, on in zip(NAMES, row, strict=True) if on] for path, row in marks.items()
    }
    assert {0, 1, 2} <= set(map(len, lists.values())) | {0}
    tables = {
        "flags": ["image," + ",".join(NAMES)]
        + [f"{path}," + ",".join(str(int(on)) for on in row) for path, row in marks.items()],
        "lists": ["path,labels"] + [f"{path},{'; '.join(own)}" for path, own in lists.items()],
        "pandas": ["path,tags"] + [f'{path},"{own}"' for path, own in lists.items()],
        "rows": ["path,label"]
        + [f"{path},{one}" for path, own in lists.items() for one in own or [""]],
    }
    for name, lines in tables.items():
        (project.path / f"{name}.csv").write_text("\n".join(lines))
    return marks


def test_several_labels_train_resume_and_score_as_in_scikit_learn(project):
    marks = write_tables(project)
    words = ["task=multilabel", "data={train: flags.csv, val: lists.csv}", "augment.mixup=0.2"]
    words += ["train.balance_classes=true", "train.epochs=6", "data.val_copies=keep", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=2)
    project.train("run", *words, "--stop-at-step", 9, ranks=2)
    assert_same_run(project.train("run", *words, ranks=2), unbroken)

    scores = unbroken.events("eval")[-1]
    project.cairn("export", "run", "-o", "out")
    paths, logits = logits_of(project, "out", "images", 4)
    actual = np.array([marks[path] for path in paths])
    assert column(scores, "name") == NAMES
    areas = metrics.average_precision_score(actual[:, :3], logits[:, :3], average=None)
    assert column(scores, "ap") == [*map(pytest.approx, areas), None]
    assert scores["map"] == pytest.approx(areas.mean())
    assert scores["map"] > actual[:, :3].mean() + 0.2
    each = metrics.f1_score(actual, logits > 0, average=None, zero_division=0)
    assert column(scores, "f1") == pytest.approx(100 * each)
    assert scores["micro_f1"] == pytest.approx(
        100 * metrics.f1_score(actual, logits > 0, average="micro")
    )
    for table, *flags in [("flags",), ("pandas",), ("rows", "--set=data.label_separator=;")]:
        other = project.cairn("eval", "run", "--json", f"--data={table}.csv", *flags).stdout
        assert json.loads(other)["per_class"] == scores["per_class"]
    rows = project.train("bad", *words[:1], "data={train: rows.csv, val: null}", code=2)
    assert "set data.label_separator" in rows.stderr
    assert "set task: multilabel" in project.train("one", "data.train=flags.csv", code=2).stderr
