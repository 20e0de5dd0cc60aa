"""The package's functions, on the program of this build."""

import json
import signal
import sys

import pytest
import torch
from safetensors.torch import load_file

import cairn

from harness import CAIRN, ENDLESS, ROOT, assert_same_run, children_of, is_alive, wait_until
from reference import create_model


@pytest.fixture(autouse=True)
def _in_project(project, monkeypatch):
    monkeypatch.setenv("CAIRN_PROGRAM", str(CAIRN))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.chdir(project.path)


def test_a_dictionary_trains_as_the_file_does_and_the_results_come_back(project, capsys):
    unbroken = cairn.train("run.yaml", output=project.path / "-un, broken", nproc_per_node=2)
    assert (unbroken.path, unbroken.finished) == (str(project.path / "-un, broken"), True)
    assert "step 12/12" in capsys.readouterr().out
    config = {
        "base": project.path / "run.yaml",
        "optimizer": {"lr": torch.tensor(0.05, dtype=torch.double)},
    }
    options = {"nproc_per_node": 2, "progress": False, "resume": True}
    assert not cairn.train(config, stop_at_step=5, **options).finished
    run = cairn.train(config, **options)
    assert (run.path, run.finished) == (str(project.path / "run"), True)
    assert capsys.readouterr().out == ""
    folder = project.folder("run")
    assert_same_run(folder, project.folder("-un, broken"))

    with (folder.path / "metrics.jsonl").open("a") as log:
        log.write('{"event": "ev')
    assert cairn.read_metrics(run, "eval") == folder.events("eval")
    model = cairn.load_weights(create_model("smallnet", 10), run, ema=True)
    saved = load_file(folder.checkpoint() / "ema.safetensors")
    torch.testing.assert_close(dict(model.state_dict()), saved, rtol=0, atol=0)
    with pytest.raises(cairn.CairnError, match="does not fit this module"):
        cairn.load_weights(create_model("smallnet", 3), run.best)
    with pytest.raises(cairn.CairnError, match="is not a run folder"):
        cairn.read_metrics("nowhere")
    with pytest.raises(cairn.CairnError, match=r'^config: .*did you mean "epochs"') as refusal:
        cairn.train({**config, "train": {"epoch": 3}})
    assert refusal.value.exit_code == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_run_saves_when_python_is_interrupted_or_killed(project, number):
    config = {"base": str(project.path / "run.yaml")}
    config |= {key: json.loads(value) for key, value in (word.split("=") for word in ENDLESS)}
    script = f"""
import signal, sys, cairn
sys.modules["ipykernel"] = sys
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    cairn.train({config})
except KeyboardInterrupt:
    sys.exit(9)
"""
    python = project.start("-c", script, program=sys.executable)
    project.wait_for_step(python, "run", 3)
    (trainer,) = children_of(python)
    python.send_signal(number)
    shown = project.finish(python, code=9 if number == signal.SIGINT else -number).stdout
    wait_until(lambda: not is_alive(trainer), "the trainer to end")
    run = project.folder("run")
    assert run.steps()[-1] == run.column("step")[-1]
    assert "step 2/" in shown
    assert ("continue with --resume" in shown) == (number == signal.SIGINT)
