"""Whole runs against a loop over timm's optimizers, schedules and EMA."""

import copy
import itertools

import pytest
import torch
from safetensors.torch import load_file, save_file
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import ModelEmaV3
from torch.nn.functional import cross_entropy

from reference import create_model, probe

EPOCHS, STEPS_PER_EPOCH, BATCH, MICRO_BATCHES = 5, 4, 24, [5, 5, 5, 5, 4]
DATA = ["data.image_size=16", "augment.padding=2"]


@pytest.mark.parametrize(
    ("name", "lr", "clip", "ema_warmup", "ranks"),
    [
        ("sgd", 0.05, None, False, 1),
        ("momentum", 0.05, 0.5, True, 2),
        ("adam", 0.003, None, False, 1),
        ("adamw", 0.003, None, True, 3),
        ("rmsproptf", 0.02, 0.5, False, 2),
    ],
)
def test_twenty_steps_match(project, name, lr, clip, ema_warmup, ranks):
    torch.manual_seed(1)
    model = create_model("smallnet", 10)
    save_file(model.state_dict(), project.path / "start.safetensors")
    run = project.train(
        "run",
        "model.weights=start.safetensors",
        "model.dropout=0",
        f"train.epochs={EPOCHS}",
        f"optimizer.name={name}",
        f"optimizer.lr={lr}",
        "optimizer.weight_decay=0.05",
        "optimizer.eps=1e-3",
        "optimizer.momentum=0.8",
        "optimizer.betas=[0.85,0.99]",
        f"train.clip_grad={clip or 'null'}",
        f"ema.warmup={ema_warmup}",
        "ema.decay=0.8",
        "checkpoint.every_steps=1",
        "checkpoint.keep=20",
        ranks=ranks,
    )

    epochs = probe(project.path, "batches", EPOCHS, "data.train=train-images-idx3-ubyte", *DATA)
    moments = {"eps": 1e-3, "betas": (0.85, 0.99)}
    extra = {"adam": moments, "adamw": moments, "rmsproptf": {"eps": 1e-3}}.get(name, {})
    optimizer = create_optimizer_v2(model, name, lr=lr, weight_decay=0.05, momentum=0.8, **extra)
    schedule, _ = create_scheduler_v2(
        optimizer,
        num_epochs=EPOCHS,
        warmup_epochs=1,
        warmup_lr=1e-5,
        step_on_epochs=False,
        updates_per_epoch=STEPS_PER_EPOCH,
    )
    ema = ModelEmaV3(model, decay=0.8, use_warmup=ema_warmup)
    losses, norms = [], []
    # The optimizer, EMA and statistics run freely, but gradients are taken at Cairn's weights.
    # Otherwise one ReLU that rounding tips the other way would part the two runs.
    twin = copy.deepcopy(model).to(memory_format=torch.channels_last)
    for step in range(EPOCHS * STEPS_PER_EPOCH):
        if step > 0:
            saved = load_file(run.checkpoint(step) / "model.safetensors")
            twin.load_state_dict(
                {key: saved[key] for key, _ in twin.named_parameters()}, strict=False
            )
        epoch, index = divmod(step, STEPS_PER_EPOCH)
        images, labels = (
            epochs[f"{epoch}.{part}"][index * BATCH :][:BATCH] for part in ("images", "labels")
        )
        images = images.contiguous(memory_format=torch.channels_last)
        logits = torch.cat([twin(part) for part in images.split(MICRO_BATCHES)])
        loss = cross_entropy(logits, labels, label_smoothing=0.1)
        gradients = torch.autograd.grad(loss, list(twin.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient.contiguous()
        model.load_state_dict(dict(twin.named_buffers()), strict=False)
        norms.append(
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip or float("inf")).item()
        )
        optimizer.step()
        ema.update(model, step=step + 1)
        schedule.step_update(step + 1)
        losses.append(loss.item())

    assert clip is None or max(norms) > clip
    assert run.column("loss") == pytest.approx(losses, rel=1e-5)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)
    slots = {
        f"{key}.{slot}": value
        for key, p in model.named_parameters()
        for slot, value in optimizer.state[p].items()
        if slot != "step"
    }
    for file, expected in {
        "model": model.state_dict(),
        "ema": ema.module.state_dict(),
        "optimizer": slots,
    }.items():
        torch.testing.assert_close(
            load_file(run.checkpoint() / f"{file}.safetensors"),
            dict(expected),
            rtol=1e-4,
            atol=1e-5,
        )

    val = probe(project.path, "batches", 0, "data.train=val-images-idx3-ubyte.gz", *DATA)
    logged = run.events("eval")[-1]
    for prefix, network in (("", model), ("ema_", ema.module)):
        logits = network.eval()(val["val.images"])
        assert logged[prefix + "loss"] == pytest.approx(
            cross_entropy(logits, val["val.labels"]).item(), rel=1e-5
        )
        assert logged[prefix + "top1"] == pytest.approx(
            100 * (logits.argmax(1) == val["val.labels"]).sum().item() / 37
        )


@pytest.mark.parametrize("update", ["step", "epoch"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cosine", {"warmup_epochs": 0}),
        ("cosine", {"warmup_epochs": 3, "warmup_lr": 0.001, "min_lr": 0.002}),
        ("cosine", {"warmup_epochs": 2, "warmup_prefix": True}),
        ("step", {"warmup_epochs": 1, "decay_epochs": 2.4, "decay_rate": 0.973}),
        (
            "step",
            {"warmup_epochs": 2, "warmup_prefix": True, "decay_epochs": 0.1, "decay_rate": 0.99},
        ),
        ("multistep", {"warmup_epochs": 2, "decay_milestones": [4, 9], "decay_rate": 0.5}),
        ("constant", {"warmup_epochs": 2}),
    ],
)
def test_each_schedule_matches(project, name, options, update):
    settings = [f"schedule.{key}={value}" for key, value in options.items()]
    run = project.train(
        "run",
        f"schedule.name={name}",
        f"schedule.update={update}",
        "train.epochs=20",
        "train.global_batch=50",
        "train.micro_batch=50",
        "data.val=null",
        *settings,
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    if name == "constant":  # timm has none: it is a step schedule that does not decay.
        name, options = "step", {**options, "decay_rate": 1}
    schedule, epochs = create_scheduler_v2(
        optimizer,
        name,
        num_epochs=20,
        step_on_epochs=update == "epoch",
        updates_per_epoch=2,
        **options,
    )
    rates = []
    for step in range(2 * epochs):
        schedule.step(step // 2)
        schedule.step_update(step)
        rates.append(optimizer.param_groups[0]["lr"])
    assert run.column("lr") == pytest.approx(rates, rel=1e-12)


def test_the_loss_scale_follows_grad_scaler_and_leaves_the_gradient_as_it_was(project):
    settings = [
        "train.epochs=8",
        "scaler.growth_interval=3",
        "model.dropout=0",
        "model.batch_norm=false",
    ]
    run = project.train("half", *settings, "train.precision=fp16", "scaler.initial_scale=4194304")
    scaler = torch.amp.GradScaler("cpu", init_scale=4194304, growth_interval=3)
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for event in run.events("step"):
        assert event["loss_scale"] == scaler.get_scale()
        optimizer.zero_grad()
        scaler.scale(weight * (float("inf") if event["skipped"] else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    scales = run.column("loss_scale")
    assert {after / before for before, after in itertools.pairwise(scales)} == {
        0.5,
        1,
        2,
    }

    half = project.train(
        "steady", *settings, "train.precision=fp16", "scaler.initial_scale=256", "--stop-at-step", 1
    )
    full = project.train("full", *settings, "--stop-at-step", 1)
    ours, theirs = (load_file(r.checkpoint() / "optimizer.safetensors") for r in (half, full))
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=3e-3)
