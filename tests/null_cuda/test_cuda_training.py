"""Every kind of run goes to its end under the real libtorch_cuda."""

import collections
import json
import sys

import pytest
import torch
from planted import ALLOWED, REFUSED, plant
from simulators import StandInProject, is_read_of_step
from tasks import predict, set_multilabel

import cairn

from families import EXPORTED_SEGMENTER, FAMILIES, SEGMENTERS, create_family
from harness import fashion, write_folder
from modules import EXPORTED, Awkward, awkward_loss, use_resampler
from python_jobs import PADDING, SEQUENCES, save_scorer, save_tagger, write_job

FAST = ["train.gpu_kernels=true", "train.cuda_graphs=true", "checkpoint.pinned=true"]
PRECISIONS = ["fp32", "bf16", "fp16"]


def stop_and_resume(project, *words, **options):
    project.train("run", *words, "train.epochs=1", "--stop-at-step", 1, **options)
    run = project.train("run", *words, "train.epochs=1", "--resume", **options)
    assert run.column("step") == [1, 2, 3, 4]
    assert run.manifest()["layout"]["hardware"] == "Null GPU"
    assert "not bit for bit" not in run.stderr
    return run


def count_in_last_step(project):
    """Counts the kinds of events between the last two steps' reads."""
    trace = project.trace()
    reads = [i for i, event in enumerate(trace) if is_read_of_step(event)]
    return collections.Counter(event.kind for event in trace[reads[-2] : reads[-1]])


@pytest.mark.parametrize("words", [[], FAST], ids=["defaults", "kernels and graphs"])
@pytest.mark.parametrize(
    ("task", "precision"),
    [
        ("multilabel", "bf16"),
        ("autoencoder", "fp32"),
        ("detection", "bf16"),
        ("yolo", "fp16"),
        ("segmentation", "fp16"),
        ("regression", "bf16"),
    ],
)
def test_a_task_resumes_is_scored_and_predicts(project, task, precision, words):
    if task == "multilabel":
        words = [*words, *set_multilabel(project)]
    else:
        project.set_task(task)
    run = stop_and_resume(project, *words, f"train.precision={precision}")
    scores = json.loads(project.cairn("eval", "run", "--json").stdout)
    assert scores["samples"] == run.events("eval")[-1]["samples"]
    write_folder(project.path / "new", *fashion("t10k", 3))
    assert len(predict(project, "run", "new")) == 3


@pytest.mark.parametrize("name", SEGMENTERS)
@pytest.mark.long(but=["smp PSPNet"])
def test_a_segmenter_from_python_trains_deterministically(project, name):
    project.set_task("segmentation")
    cairn.save_model(SEGMENTERS[name](), project.path / "model.pt2", torch.randn(2, 3, 64, 64))
    project.train("run", *EXPORTED_SEGMENTER, "train.precision=bf16", "--stop-at-step", 4)


@pytest.mark.parametrize("words", [[], FAST], ids=["defaults", "kernels and graphs"])
@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("resnet18", "fp32"),
        ("resnet50", "bf16"),
        ("mobilenetv3_large_100", "fp16"),
        ("vit_tiny_patch16_224", "fp32"),
        ("vit_tiny_patch16_224", "bf16"),
    ],
)
def test_a_step_of_a_built_in_model_waits_for_the_device_once(project, model, precision, words):
    project.keep_traces()
    words = [*words, f"model.name={model}", "model.width=auto", f"train.precision={precision}"]
    words += ["data.image_size=32", "train.micro_batch=24", "augment.mixup=0.4", "augment.cutmix=1"]
    project.train("run", *words, "ema.decay=null", "--stop-at-step", 3)
    step = count_in_last_step(project)
    assert (step["wait"], step["read"], step["reserve"]) == (1, 1, 0)
    if "train.cuda_graphs=true" in words:
        # One graph has the mixing and both passes, and one the update.
        assert (step["replay"], step["kernel"] < 30) == (2, True)
        assert any("cairn" in event.detail for event in project.trace())
    else:
        assert (step["replay"], step["kernel"] > 100) == (0, True)


def test_lamb_and_muon_take_many_tensors_to_a_launch(project):
    project.keep_traces()
    words = ["model.name=vit_tiny_patch16_224", "model.width=auto", "train.micro_batch=24"]
    launches = {}
    for name in ("adamw", "lamb", "muon"):
        project.train(name, *words, f"optimizer.name={name}", "--stop-at-step", 3)
        launches[name] = count_in_last_step(project)["kernel"]
    # The model has 152 tensors, of which 50 are matrices in six shapes.
    assert launches["lamb"] - launches["adamw"] < 100
    assert launches["muon"] - launches["adamw"] < 130


@pytest.mark.parametrize(
    "optimizer", ["sgd", "momentum", "adam", "adamw", "lamb", "muon", "rmsproptf"]
)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_optimizer_updates_in_every_precision(project, optimizer, precision):
    words = [f"optimizer.name={optimizer}", f"train.precision={precision}", "model.width=8"]
    words += {
        "fp32": ["ema.on_host=true", "memory.activation_checkpointing=true"],
        "bf16": FAST,
        "fp16": ["train.freeze_epochs=1", "train.deterministic=false"],
    }[precision]
    run = project.train("run", *words, "--stop-at-step", 5)
    assert run.manifest()["optimizer"]["updates"] == 5


def test_a_vit_takes_cudnns_attention_when_it_may(project):
    words = ["model.name=vit_tiny_patch16_224", "model.width=auto", "train.precision=bf16"]
    project.train("run", *words, "train.deterministic=false", "--stop-at-step", 1)


def test_a_warmup_may_begin_without_momentum(project):
    run = project.train("run", "schedule.warmup_momentum=0", "--stop-at-step", 2)
    assert run.manifest()["optimizer"]["updates"] == 2


def test_an_exported_model_with_devices_baked_in_runs_as_a_graph(project):
    model = Awkward(branches=False)
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, 16, 16), awkward_loss)
    stop_and_resume(project, *EXPORTED, *FAST, "train.precision=bf16", "device_map=[5]")


def test_an_exported_unet_with_binary_cross_entropy_trains_deterministically(project):
    project.set_task("autoencoder")
    words = use_resampler(project)
    stop_and_resume(project, *words, "train.precision=bf16")
    project.train("graphs", *words, *FAST, "train.precision=fp16", "--stop-at-step", 2)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.long(but=["test_convnext", "test_vit"])
def test_an_exported_family_trains_deterministically(project, name):
    model, side = create_family(name)
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, side, side))
    words = [*EXPORTED, "data.image_size=auto", "train.precision=bf16", "train.gpu_kernels=true"]
    words += ["ema.decay=null", "optimizer.momentum=0", "--stop-at-step", 1]
    assert project.train("run", *words).column("step") == [1]


@pytest.fixture(params=["cuda", "stand-in"])
def either(request, project):
    """The stand-in has a list of what CUDA refuses, which these tests hold to the real thing."""
    if request.param == "stand-in":
        project.program = StandInProject(project.path).program
    return project


def test_what_has_a_deterministic_gradient_runs_and_is_captured(either):
    either.train("run", *plant(either, *ALLOWED), "train.cuda_graphs=true", "optimizer.lr=1e-9")


@pytest.mark.parametrize("operator", REFUSED)
def test_what_has_none_is_refused_by_name(either, operator):
    error = either.train("run", *plant(either, REFUSED[operator]), code=2).stderr
    assert operator in error.split("does not have a deterministic implementation")[0]
    assert "set train.deterministic to false" in error


def test_without_deterministic_mode_nothing_is_refused(either):
    either.train("run", *plant(either, *REFUSED.values()), "train.deterministic=false")


def test_autocast_bans_binary_cross_entropy(either):
    words = plant(either, "torch.binary_cross_entropy(x.sigmoid(), x.detach().sigmoid())")
    assert (
        "unsafe to autocast" in either.train("run", *words, "train.precision=bf16", code=2).stderr
    )


@pytest.mark.parametrize("read", ["x / float(x.detach().max())", "x[x > 0]", "x.mean().cpu()"])
def test_a_read_is_refused_during_a_capture(either, read):
    run = either.train("run", *plant(either, read), "train.cuda_graphs=true", code=2)
    assert "capture" in run.stderr


def test_the_count_of_waits_notices_another(project):
    project.keep_traces()
    project.train("run", *plant(project, "x / float(x.detach().max())"), "train.micro_batch=24")
    assert count_in_last_step(project)["wait"] == 2


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.long(but=["True"])
def test_a_job_from_python_resumes_and_its_workers_touch_no_device(project, monkeypatch, varies):
    monkeypatch.setenv("CAIRN_PYTHON", sys.executable)
    (save_tagger if varies else save_scorer)(project)
    write_job(project, SEQUENCES * varies + "assert not os.environ['CUDA_VISIBLE_DEVICES']")
    words = ["device=cuda", "train.precision=bf16", "ema.decay=0.9"]
    stop_and_resume(project, *words, *([PADDING] if varies else FAST))
