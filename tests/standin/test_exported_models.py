"""Models from cairn.save_model on the stand-in accelerator."""

import sys

import pytest
import torch

import cairn

from families import FAMILIES, create_family
from harness import assert_same_run
from modules import EXPORTED, Awkward, awkward_loss
from python_jobs import PADDING, SEQUENCES, save_tagger, write_job


def test_devices_that_were_baked_in_become_the_rank_s_own(project):
    model = Awkward(branches=False)
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, 16, 16), awkward_loss)
    words = [*EXPORTED, "train.precision=bf16", "train.freeze_epochs=1", "augment.cutmix=1"]
    words += ["train.gpu_kernels=true", "train.cuda_graphs=true", "ema.on_host=true", "--resume"]
    unbroken = project.train("unbroken", *words, ranks=2)
    project.train("run", *words, "--stop-at-step", 6, ranks=2)
    assert_same_run(project.train("run", *words, ranks=2), unbroken)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.long(but=["mobilenetv3_small_050"])
def test_a_family_trains_in_mixed_precision_as_it_does_on_the_cpu(project, name):
    model, side = create_family(name)
    for layer in model.modules():  # The two devices draw other numbers.
        for chance in {"p", "drop_prob", "drop_rate"} & vars(layer).keys():
            setattr(layer, chance, 0.0)
    cairn.save_model(model, project.path / "model.pt2", torch.zeros(2, 3, side, side))
    words = [*EXPORTED, "data.image_size=auto", "augment.padding=4", "train.global_batch=8"]
    words += ["train.micro_batch=8", "train.deterministic=false", "--stop-at-step", 1]
    host = project.train("host", *words, "device=cpu")
    device = project.train("device", *words, "train.precision=bf16", "train.gpu_kernels=true")
    assert device.column("loss") == pytest.approx(host.column("loss"), rel=0.1)
    assert device.column("skipped") == [False]


@pytest.mark.long
def test_a_job_with_padded_batches_from_python_resumes_on_other_ranks(project, monkeypatch):
    monkeypatch.setenv("CAIRN_PYTHON", sys.executable)
    save_tagger(project)
    write_job(project, SEQUENCES + "def mean(logits): return torch.cat(logits).mean()", val=True)
    words = ["device=cuda", PADDING, "train.precision=fp16", "train.metrics={mean: 'job.py:mean'}"]
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 3)
    assert_same_run(project.train("run", *words, "--resume", ranks=2), unbroken)
