"""Weights in and out: PyTorch's files, the hub, `export` and `predict`."""

import argparse
import json
import os
import pickle
import zipfile
from collections import OrderedDict

import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timm.data import create_transform, resolve_data_config

from harness import fashion
from reference import create_model, probe

# With these, the checkpoint of step 1 holds the weights that the run began with.
STILL = ["train.freeze_epochs=1", "optimizer.lr=0", "schedule.warmup_epochs=0", "--stop-at-step", 1]


def weights(classes=10):
    torch.manual_seed(classes)
    state = create_model("smallnet", classes).to(memory_format=torch.channels_last).state_dict()
    for tensor in state.values():
        tensor.copy_(torch.rand(tensor.shape) * 3)
    return state


def loaded(project, path, *words):
    run = project.train("run", f"model.weights={path}", *STILL, *words)
    return load_file(run.checkpoint() / "model.safetensors"), run


def prefixed(prefix, state):
    return OrderedDict((prefix + key, value) for key, value in state.items())


def as_views(state):
    flat = torch.cat([value.flatten().float() for value in state.values()])
    parts = flat.split([value.numel() for value in state.values()])
    return {key: part.view(state[key].shape) for key, part in zip(state, parts, strict=True)}


class Exploit:
    def __reduce__(self):
        return os.mkdir, ("ran",)


FORMS = {
    "bare": lambda state: state,
    "timm": lambda state: {"epoch": 3, "args": argparse.Namespace(lr=0.1), "state_dict": state},
    "lightning": lambda state: {
        "state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(10)},
        "hyper_parameters": {"sizes": {1, 2}, "seed": 2**100, "raw": b"\xff", "call": Exploit()},
    },
    "ddp": lambda state: prefixed("module.", state),
    "compiled": lambda state: {"model": prefixed("_orig_mod.module.", state)},
    "parameters": lambda state: {k: torch.nn.Parameter(v, False) for k, v in state.items()},
    "views": as_views,
}


@pytest.mark.parametrize("nested", [False, True])
def test_the_user_chooses_among_several_sets_of_weights(project, nested):
    live = {key: value.contiguous() for key, value in weights().items()}
    sets = {"live": live, "average": {key: value + 1 for key, value in live.items()}}
    if nested:
        torch.save(sets, project.path / "w")
    else:
        save_file(
            prefixed("live.", live) | prefixed("average.", sets["average"]), project.path / "w"
        )
    said = project.train("run", "model.weights=w", code=2).stderr
    assert all(word in said for word in ('"live', '"average', "model.weights_prefix"))
    project.train("run", "model.weights=w", "model.weights_prefix=other", code=2)
    found, _ = loaded(project, "w", "model.weights_prefix=live")
    torch.testing.assert_close(found, live, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spans", "length", "message"),
    [
        ([(0, 4), (8, 12)], 12, "belongs to no tensor"),
        ([(0, 4)], 8, "belongs to no tensor"),
        ([(0, 4), (0, 4)], 4, "two tensors overlap"),
    ],
)
def test_a_safetensors_file_must_be_covered_by_its_tensors(project, spans, length, message):
    entries = {
        f"t{n}": {"dtype": "F32", "shape": [1], "data_offsets": s} for n, s in enumerate(spans)
    }
    header = json.dumps(entries).encode()
    (project.path / "w").write_bytes(len(header).to_bytes(8, "little") + header + bytes(length))
    assert message in project.train("run", "model.weights=w", code=2).stderr


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (False, 2), (True, 5)])
def test_pytorch_files_are_read_as_they_come_and_nothing_is_run(project, form, zipped, protocol):
    state = weights()
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save(FORMS[form](state), project.path / "w.pth.tar", **options)
    torch.testing.assert_close(loaded(project, "w.pth.tar")[0], dict(state), rtol=0, atol=0)
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_from_a_gpu_in_a_repacked_archive(project, dtype):
    state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in weights().items()}
    torch.save(state, project.path / "cpu.pt")
    with (
        zipfile.ZipFile(project.path / "cpu.pt") as source,
        zipfile.ZipFile(project.path / "gpu.pt", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:7"))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(project.path / "gpu.pt")
    torch.testing.assert_close(
        loaded(project, "gpu.pt")[0], state, rtol=0, atol=0, check_dtype=False
    )


def test_the_ema_of_a_checkpoint_can_be_chosen(project):
    average = {key: value + 1 for key, value in weights().items()}
    torch.save({"state_dict": weights(), "state_dict_ema": average}, project.path / "w.pt")
    torch.testing.assert_close(loaded(project, "w.pt", "model.weights_ema=true")[0], average)


def test_a_head_for_other_classes_is_replaced(project):
    state = weights(classes=1000)
    torch.save(state, project.path / "w.pt")
    ours, run = loaded(project, "w.pt")
    assert "new head, since fc.weight is [1000, 16] and should be [10, 16]" in run.stdout
    fresh = load_file(project.train("fresh", *STILL).checkpoint() / "model.safetensors")
    wanted = {key: (fresh if key.startswith("fc.") else state)[key] for key in state}
    torch.testing.assert_close(ours, wanted, rtol=0, atol=0)


def test_missing_extra_and_mismatched_tensors_are_listed(project):
    state = weights() | {"stage2.0.conv.weight": torch.ones(2), "extra.bias": torch.ones(1)}
    del state["stage1.1.bn.bias"]
    torch.save(state, project.path / "w.pt")
    error = project.train("run", "model.weights=w.pt", code=2).stderr
    for part in ("stage1.1.bn.bias is missing", "stage2.0.conv.weight is [2]", "has extra.bias"):
        assert part in error


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("cut", "cut short"),
        ("script", "model.script"),
        ("pickle", "not a safetensors"),
    ],
)
def test_other_files_are_refused_by_name(project, kind, message):
    path = project.path / "w.pt"
    torch.save(weights(), path)
    if kind == "cut":
        path.write_bytes(path.read_bytes()[:-300])
    if kind == "script":
        torch.jit.script(torch.nn.Linear(2, 2)).save(path)
    if kind == "pickle":
        path.write_bytes(pickle.dumps(Exploit()))
    error = project.train("run", "model.weights=w.pt", code=2).stderr
    assert str(path) in error
    assert message in error


def photographs(folder):
    """JPEGs of several shapes, tinted so that the order of the channels matters."""
    paths = []
    for index, pixels in enumerate(fashion("t10k", 8)[0]):
        grey = Image.frombytes("L", (28, 28), pixels).resize((300 + 40 * index, 420), Image.BICUBIC)
        paths.append(folder / f"photo {index}.jpg")
        Image.merge(
            "RGB", [grey, grey.point(lambda v: v * 0.7), grey.point(lambda v: 200 - v // 2)]
        ).save(paths[-1])
    return paths


def assert_predicts_as(project, source, model, names, *flags):
    paths = photographs(project.path)
    transform = create_transform(**resolve_data_config(model.pretrained_cfg))
    logits = model.eval()(torch.stack([transform(Image.open(path)) for path in paths]))
    lines = project.cairn(
        "predict", source, *paths, "--json", "--top=3", *flags
    ).stdout.splitlines()
    for line, scores in zip(lines, logits, strict=True):
        top, wanted = json.loads(line)["top"], scores.topk(3)
        assert [answer["class"] for answer in top] == [names[index] for index in wanted.indices]
        assert [answer["logit"] for answer in top] == pytest.approx(
            wanted.values.tolist(), abs=1e-4
        )


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.long(but=["resnet18"])
def test_real_pretrained_weights_give_timms_logits_and_classes(project, name):
    source = f"hf:timm/{name}.a1_in1k"
    torch.manual_seed(0)
    images = torch.randn(2, 3, 224, 224)
    tensors = {"images": images, "labels": torch.tensor([1, 2]), "classes": torch.tensor(1000)}
    save_file(tensors, project.path / "in.safetensors")
    ours = probe(
        project.path, "model", "in.safetensors", f"model.name={name}", f"model.weights={source}"
    )
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    print("largest difference", (ours["eval_logits"] - model(images)).abs().max().item())
    torch.testing.assert_close(ours["eval_logits"], model(images), rtol=0, atol=1e-4)
    assert_predicts_as(project, source, model, [str(index) for index in range(1000)])


@pytest.mark.parametrize(("name", "size"), [("resnet18", 40), ("vit_tiny_patch16_224", 32)])
@pytest.mark.long(but=["resnet18-40"])
def test_exports_load_strictly_in_timm_and_predict_alike(project, name, size):
    names = ["shirt", 'a "bag", large', "靴"]
    for index, path in enumerate(photographs(project.path)):
        (project.path / "images" / names[index % 3]).mkdir(parents=True, exist_ok=True)
        path.rename(project.path / "images" / names[index % 3] / path.name)
    words = [f"model.name={name}", "model.width=auto", "data.train=images", "data.val=null"]
    words += [f"data.image_size={size}", "data.crop_pct=0.9", "data.mean=[0.1,0.2,0.3]"]
    run = project.train("run", *words, "train.global_batch=4", "optimizer.lr=0.002")
    classes = run.manifest()["classes"]
    extra = {"img_size": size} if name.startswith("vit") else {}
    for flags, saved in [([], "model"), (["--ema"], "ema")]:
        wanted = load_file(run.checkpoint() / f"{saved}.safetensors")
        for file in ("w.safetensors", "w.pth"):
            project.cairn("export", "run", "-o", file, *flags)
            model = timm.create_model(
                name, num_classes=3, checkpoint_path=project.path / file, **extra
            )
            torch.testing.assert_close(dict(model.state_dict()), wanted, rtol=0, atol=0)
        project.cairn("export", "run", "-o", "folder", *flags)
        model = timm.create_model(f"local-dir:{project.path / 'folder'}", pretrained=True)
        assert model.pretrained_cfg["label_names"] == classes
        assert_predicts_as(project, "run", model, classes, *flags)
    assert_predicts_as(project, "folder", model, classes)
    assert torch.load(project.path / "w.pth")["label_names"] == classes
    with safe_open(project.path / "w.safetensors", "pt") as file:
        assert json.loads(file.metadata()["config"])["pretrained_cfg"]["mean"] == [0.1, 0.2, 0.3]


def test_predict_goes_on_past_a_bad_file_and_export_spares_checkpoints(project):
    run = project.train("run", "ema.decay=null", "--stop-at-step", 1)
    good = photographs(project.path)[0]
    result = project.cairn("predict", "run", "run.yaml", "absent.jpg", good, code=2)
    assert [line.split()[-1] for line in result.stdout.splitlines()[:1]] == ["0.jpg"]
    assert len(result.stdout.splitlines()) == 6
    assert "cannot decode run.yaml" in result.stderr
    assert "absent.jpg" in result.stderr
    assert "no EMA" in project.cairn("export", "run", "-o", "w.pth", "--ema", code=2).stderr
    assert (
        "is a checkpoint" in project.cairn("export", "run", "-o", run.checkpoint(), code=2).stderr
    )
