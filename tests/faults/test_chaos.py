"""Short runs of scripts/chaos.py."""

import sys

import pytest

from harness import CAIRN, ROOT


@pytest.mark.parametrize(
    "flags",
    [
        ["--seed=1", "--flip-bits"],
        ["--seed=4", "--bucket", "--flip-bits"],
        ["--seed=2", "--shards"],
        ["--seed=3", "--set=train.precision=fp16"],
    ],
    ids=" ".join,
)
@pytest.mark.long
def test_a_dozen_faults_change_no_bit(project, flags):
    words = [ROOT / "scripts/chaos.py", f"--cairn={CAIRN}", "--faults=12", *flags]
    assert "are bit-identical" in project.cairn(*words, program=sys.executable).stdout


def test_a_few_faults_change_no_bit(project):
    words = [ROOT / "scripts/chaos.py", f"--cairn={CAIRN}", "--faults=3"]
    assert "are bit-identical" in project.cairn(*words, program=sys.executable).stdout
