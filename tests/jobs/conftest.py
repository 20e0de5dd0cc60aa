import os
import sys

import pytest

from harness import CAIRN, ROOT


@pytest.fixture(autouse=True)
def _with_package(project, monkeypatch):
    monkeypatch.setenv("CAIRN_PROGRAM", str(CAIRN))
    monkeypatch.setenv("CAIRN_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.chdir(project.path)


os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
