"""`cairn export -o model.onnx` against ONNX Runtime."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file

import cairn

from harness import fashion, write_folder
from modules import EXPORTED, Awkward, awkward_loss
from reference import create_model


@pytest.fixture(autouse=True)
def _this_python(monkeypatch):
    monkeypatch.setenv("CAIRN_PYTHON", sys.executable)


def export(project, *flags):
    project.cairn("export", "run", "-o", "model.onnx", *flags)
    session = onnxruntime.InferenceSession(project.path / "model.onnx")
    assert session.get_inputs()[0].shape[0] == "batch"
    return session, session.get_modelmeta().custom_metadata_map


@pytest.mark.parametrize(
    "name", ["smallnet", "resnet18", "mobilenetv3_large_100", "vit_tiny_patch16_224", "exported"]
)
@pytest.mark.long(but=["resnet18", "exported"])
def test_a_classifier_gives_pytorch_s_outputs_for_any_batch(project, name):
    words = [f"model.name={name}", *(["model.width=auto"] if name != "smallnet" else [])]
    if name == "exported":
        model, words = Awkward(), EXPORTED
        cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, 16, 16), awkward_loss)
    else:
        model = create_model(name, 10, **({"img_size": 16} if "vit" in name else {}))
    run = project.train("run", *words, "--stop-at-step", 3)
    session, metadata = export(project, "--ema")
    frozen = {name: one for name, one in model.named_parameters() if not one.requires_grad}
    model.load_state_dict(load_file(run.checkpoint() / "ema.safetensors") | frozen)
    for count in (1, 5):
        images = torch.randn(count, 3, 16, 16)
        expected = model.eval()(images)
        expected = expected["scores"] if name == "exported" else expected
        found = session.run(["output"], {"images": images.numpy()})[0]
        np.testing.assert_allclose(found, expected.detach(), atol=1e-4, rtol=0)
    assert json.loads(metadata["classes"]) == run.manifest()["classes"]
    assert json.loads(metadata["preprocessing"]) == {
        "input_size": [3, 16, 16],
        "resize": "center_crop",
        "crop_pct": 1,
        "interpolation": "bilinear",
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }


@pytest.mark.parametrize("task", ["autoencoder", "detection"])
@pytest.mark.long
def test_the_other_tasks_have_a_free_batch_size_too(project, task):
    write_folder(project.path / "frames", fashion("train", 8)[0], [0] * 8)
    for image in project.path.glob("frames/0/*.png"):
        image.with_suffix(".txt").write_text("0 0.5 0.5 0.4 0.4\n")
    name = {"autoencoder": "conv_autoencoder", "detection": "ssdlite_mobilenetv3"}[task]
    size = ", image_size: 64" if task == "detection" else ""
    (project.path / "run.yaml").write_text(
        f"task: {task}\nmodel: {{name: {name}}}\ndata: {{train: frames/0{size}}}\n"
        "train: {global_batch: 4, epochs: 1}\noptimizer: {lr: 0.001}\n"
    )
    project.train("run")
    session, metadata = export(project)
    images = np.random.default_rng(0).random(
        (4, *json.loads(metadata["preprocessing"])["input_size"]), np.float32
    )
    together, alone = (session.run(None, {"images": batch})[0] for batch in (images, images[3:]))
    assert len(together) == 4
    np.testing.assert_allclose(together[3:], alone, atol=1e-4)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("code-has-run",)


def with_pickle(name, record):
    pickled = io.BytesIO()
    torch.save(((torch.zeros(2, 3, 16, 16),), MakesFolder()), pickled)
    return pickled.getvalue() if "sample_inputs" in name else record


def with_code_in_graph(name, record):
    if not name.endswith("models/model.json"):
        return record
    code = "__import__('os').mkdir('code-has-run')"
    return json.dumps(json.loads(record) | {"guards_code": [code]})


def with_code_in_shape(name, record):
    code = b"__import__('os').mkdir('code-has-run') or Symbol("
    return record.replace(b"Symbol(", code) if name.endswith("models/model.json") else record


@pytest.mark.parametrize("change", [with_pickle, with_code_in_graph, with_code_in_shape])
@pytest.mark.long(but=["with_pickle"])
def test_nothing_in_a_pt2_file_is_run(project, change):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 10))
    cairn.save_model(model, project.path / "plain.pt2", torch.zeros(2, 3, 16, 16))
    with (
        zipfile.ZipFile(project.path / "plain.pt2") as plain,
        zipfile.ZipFile(project.path / "model.pt2", "w") as changed,
    ):
        for name in plain.namelist():
            changed.writestr(name, change(name, plain.read(name)))
    project.train("run", *EXPORTED, "--stop-at-step", 1)
    result = project.run("export", "run", "-o", "model.onnx")
    assert not (project.path / "code-has-run").exists()
    assert (
        "could be code" in result.stderr if change is with_code_in_shape else not result.returncode
    )


def test_what_cannot_be_written_is_refused_and_leaves_nothing(project):
    project.train("run", "--stop-at-step", 1)
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.path / "bare"], check=True
    )
    before = set(project.path.iterdir())
    for python, cause in {"bare/bin/python": "lacks onnx", "nowhere": "cannot be started"}.items():
        env = {"CAIRN_PYTHON": python}
        error = project.cairn("export", "run", "-o", "m.onnx", env=env, code=2).stderr
        assert f"{cause}; install them" in error
    for name in ("m.h5", "m.pt2", "m.tflite"):
        assert "does not write" in project.cairn("export", "run", "-o", name, code=2).stderr
    assert set(project.path.iterdir()) == before
    for name in ("pets.v2", "net.a1_in1k", "lr-0.1", "my.model/"):
        assert "at step 1" in project.cairn("export", "run", "-o", name).stdout
        assert (project.path / name / "config.json").exists()
