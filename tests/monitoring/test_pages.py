"""The pages of `cairn report` and `cairn lr-find`, as a browser draws them."""

import html
import json
import math
import re
import shutil
import subprocess

import pytest
from tasks import set_task

from harness import ENDLESS, fashion, skip_for_want_of, write_folder

HOSTILE = ["<b>bold", "<img src=x onerror=alert(1)>", "a&amp;b <!--", "%{z} ü"]


def drawn(page):
    """The page's elements once its script has run, without the scripts."""
    if not shutil.which("chromium"):
        skip_for_want_of("chromium")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={page.parent}/browser"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--virtual-time-budget=20000"]
    flags += ["--enable-logging=stderr", "--dump-dom"]
    result = subprocess.run(
        ["chromium", *flags, page.as_uri()], capture_output=True, text=True, check=True
    )
    assert "CONSOLE" not in result.stderr
    return re.search(r"(?s)<main data-drawn.*?</main>", result.stdout)[0]


def texts(page, tag):
    return [html.unescape(text) for text in re.findall(rf"<{tag}\b[^>]*>([^<]*)</{tag}>", page)]


def test_a_report_marks_interruptions_compares_runs_and_keeps_names_as_text(project):
    images, labels = fashion("train", 100)
    write_folder(project.path / "images", images, [HOSTILE[label % 4] for label in labels])
    words = ["data={train: images, val: images}", "checkpoint={every_steps: 2, keep: 100}"]
    project.train("<i>run", *words, "--stop-at-step", 5)
    killed = project.start_training(
        "<i>run", *words, ENDLESS[0], "--resume", "--allow-changes", until_step=9
    )
    killed.kill()
    killed.communicate()
    project.cairn("train", "--resume", "<i>run/checkpoints/step-00000004")
    project.train("other", *words, "optimizer.lr=0.01")
    project.cairn("report", "<i>run", "other", "-o", "pages/report.html")

    page = drawn(project.path / "pages/report.html")
    labels = texts(page, "text")
    assert {"stopped", "resume", "lost", "rollback", "<i>run, training"} <= set(labels)
    charts = re.findall(r'class="gtitle"[^>]*>([^<]*)', page)
    assert charts[:2] == ["val/top1", "loss"]
    assert not {"val/loss", "val/top5"} & set(charts)
    assert {"forward", "validation", "validate", "Confusion matrix"} <= set(labels)
    assert {HOSTILE[0], HOSTILE[2], HOSTILE[3]} <= set(labels)
    cells = texts(page, "td")
    assert set(HOSTILE) <= set(cells)
    assert cells[cells.index("optimizer.lr") :][:3] == ["optimizer.lr", "0.05", "0.01"]
    assert "seed" not in cells
    assert page.count(' src="data:image/png') == page.count(' src="') == 24
    assert not re.search(r"<(b|i)>", re.sub(r'"[^"]*"', "", page))
    assert "must end in .html" in project.cairn("report", "other", "-o", "run.yaml", code=2).stderr


@pytest.mark.long
def test_the_sweep_rises_until_the_loss_explodes_and_suggests_a_rate_that_learns(project):
    words = ["lr-find", "-c", "run.yaml", "--set=train.clip_grad=null", "--end=1e4"]
    sweep = json.loads(project.cairn(*words, "--json", "-o", "sweep.html").stdout)
    rates, smooth = sweep["lr"], sweep["smooth_loss"]
    assert rates == pytest.approx([1e-7 * 1e11 ** (step / 100) for step in range(len(rates))])
    assert max(smooth[:-1]) <= 4 * min(smooth) < (smooth[-1] or math.inf)
    shares = [0.98**age for age in reversed(range(20))]
    average = sum(share * loss for share, loss in zip(shares, sweep["loss"], strict=False))
    assert smooth[19] == pytest.approx(average / sum(shares))
    assert not (project.path / "run").exists()
    assert "smoothed" in texts(drawn(project.path / "sweep.html"), "text")

    assert sweep["suggestion"] < rates[smooth.index(min(smooth[:-1]))]
    words = [f"optimizer.lr={sweep['suggestion']}", "train={epochs: 20, clip_grad: null}"]
    losses = project.train("run", *words).column("loss")
    assert sum(losses[-8:]) < 0.97 * sum(losses[:8])


@pytest.mark.long
def test_a_report_plots_a_regressions_predictions_against_the_truth(project):
    set_task(project, "regression").train("run", "train.epochs=1")
    project.cairn("report", "run", "-o", "report.html")
    page = drawn(project.path / "report.html")
    assert {"area", "level", "truth", "predicted", "val/r2"} <= set(texts(page, "text"))
    assert page.count(' src="data:image/png') == 7
