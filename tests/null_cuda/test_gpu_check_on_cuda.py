"""The branches that scripts/gpu-check.sh takes on real cards."""

import re

from hosts import with_gpus
from simulators import NULL_CUDA

from harness import ROOT


def check(project, cards, *words):
    """Returns the report, and the end of the output."""
    project.machine |= {"gpus": cards, "memory": 8000 << 20, "lags": True}
    host = with_gpus(project, *[("580.65.06", "9.0")] * cards, mebibytes=8000)
    report = project.path / "report.md"
    words = ["--program", NULL_CUDA, "--report", report, "--minutes=30", *words]
    script = ROOT / "scripts/gpu-check.sh"
    result = project.cairn(*words, program=script, env={"PATH": host["PATH"]})
    text = report.read_text()
    assert f"cuda: {cards} visible GPU" in text
    return text, result.stdout[-3000:]


def passed(report):
    return re.findall(r"\*\*passed\*\* `tests/\S+::(.+?)`", report)


def test_one_card_that_lags_is_tested_and_timed(project):
    tests = "(fresh_peak and None-1) or the_extra_memory or (five_percent and resnet18-bf16-large)"
    report, end = check(project, 1, "-k", tests, "--benchmark")
    assert len(passed(report)) == 3
    summary = end.split("### Benchmark")[1]
    assert re.search(r"ResNet-50.*not deterministic.*data.cache.*ViT-B/16", summary, re.DOTALL)
    assert (summary.count("Cairn"), "nan" in summary) == (7, False)


def test_eight_cards_have_every_telling_check_and_run_one_on_all(project):
    report, _ = check(project, 8, "-k", "anywhere and 8-bf16")
    assert passed(report) == ["test_stopping_anywhere_changes_no_bit[8-bf16]"]
