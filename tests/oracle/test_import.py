"""`cairn import` of checkpoints that timm's own saver wrote."""

import argparse

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file
from timm.loss import BinaryCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import CheckpointSaver, ModelEmaV3, NativeScaler

from harness import fashion, write_folder
from reference import probe

BATCH, STEPS_PER_EPOCH, EPOCHS_DONE, EPOCHS = 12, 3, 2, 5
PREPROCESSING = ["data.image_size=32", "data.crop_pct=1", "data.interpolation=bilinear"]


def arguments(project, **changes):
    """What train.py's parser would hold, of those that matter here."""
    values = {
        "data_dir": str(project.path / "set"),
        "train_split": "train",
        "val_split": "validation",
    }
    values |= {"model": "resnet18", "img_size": 32, "crop_pct": 1.0, "interpolation": "bilinear"}
    values |= {
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
        "no_aug": True,
        "seed": 42,
    }
    values |= {"batch_size": BATCH, "world_size": 1, "epochs": EPOCHS, "smoothing": 0.1, "lr": 0.01}
    values |= {
        "opt": "sgd",
        "momentum": 0.8,
        "weight_decay": 0.05,
        "opt_eps": 1e-3,
        "clip_grad": None,
    }
    values |= {"sched": "cosine", "warmup_epochs": 1, "warmup_lr": 1e-5, "min_lr": 0, "amp": False}
    values |= {"model_ema": True, "model_ema_decay": 0.9, "model_ema_warmup": True}
    return argparse.Namespace(**values | changes)


class TimmRun:
    def __init__(self, project, args):
        write_folder(project.path / "set/train", *fashion("train", BATCH * STEPS_PER_EPOCH + 4))
        write_folder(project.path / "set/val", *fashion("t10k", 8))
        settings = ["data.train=set/train", "augment.crop=none", "augment.flip=0", "seed=42"]
        self.batches = probe(project.path, "batches", EPOCHS, *settings, *PREPROCESSING)
        torch.manual_seed(0)
        extra = {"img_size": 32} if args.model.startswith("vit") else {}
        self.model = timm.create_model(args.model, num_classes=10, **extra)
        self.model.to(memory_format=torch.channels_last)
        settings = {"lr": args.lr, "weight_decay": args.weight_decay, "momentum": args.momentum}
        settings["layer_decay"] = getattr(args, "layer_decay", None)
        self.optimizer = create_optimizer_v2(self.model, args.opt, eps=args.opt_eps, **settings)
        self.schedule, _ = create_scheduler_v2(self.optimizer, num_epochs=EPOCHS, warmup_epochs=1)
        self.ema = ModelEmaV3(self.model, decay=0.9, use_warmup=True)
        self.loss = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
        if getattr(args, "bce_loss", False):
            self.loss = BinaryCrossEntropy(0.1)
        self.scaler = NativeScaler("cpu") if args.amp else None
        for step in range(EPOCHS_DONE * STEPS_PER_EPOCH):
            self.step(step)
        (project.path / "timm").mkdir()
        saver = CheckpointSaver(
            self.model,
            self.optimizer,
            args,
            self.ema,
            self.scaler,
            checkpoint_dir=project.path / "timm",
        )
        saver.save_checkpoint(EPOCHS_DONE - 1, metric=10.0)

    def step(self, done):
        epoch, index = divmod(done, STEPS_PER_EPOCH)
        self.schedule.step(epoch)
        images, labels = (
            self.batches[f"{epoch}.{p}"][index * BATCH :][:BATCH] for p in ("images", "labels")
        )
        logits = self.model(images.contiguous(memory_format=torch.channels_last))
        loss = self.loss(logits, labels)
        self.optimizer.zero_grad()
        if self.scaler:
            self.scaler(loss, self.optimizer)
        else:
            loss.backward()
            self.optimizer.step()
        self.ema.update(self.model, step=done + 1)
        return loss.item()


@pytest.mark.parametrize(
    "changes",
    [
        {"opt": "sgd"},
        {"opt": "momentum", "weight_decay": 0},
        {"opt": "adam"},
        {"opt": "adamw"},
        {"opt": "adamw", "model": "vit_tiny_patch16_224", "lr": 0.001},
        {"opt": "rmsproptf", "model": "mobilenetv3_large_100"},
        {"opt": "lamb", "bce_loss": True},
        {"opt": "adamw", "model": "vit_tiny_patch16_224", "layer_decay": 0.75},
    ],
    ids=str,
)
@pytest.mark.long(
    but=[
        "{'opt': 'adamw', 'model': 'vit_tiny_patch16_224', 'layer_decay': 0.75}",
        "{'opt': 'rmsproptf', 'model': 'mobilenetv3_large_100'}",
    ]
)
def test_the_next_step_is_pythons(project, changes, threads):
    theirs = TimmRun(project, arguments(project, **changes))
    project.cairn("import", "timm/last.pth.tar", "-o", "run")
    done = EPOCHS_DONE * STEPS_PER_EPOCH
    before = {key: value.clone() for key, value in theirs.model.state_dict().items()}
    project.cairn(
        "train", "--resume", "run", "--stop-at-step", done + 1, f"--set=threads={threads}"
    )

    run = project.folder("run")
    assert run.column("loss") == [pytest.approx(theirs.step(done), rel=1e-5)]
    assert run.column("lr") == [pytest.approx(theirs.optimizer.param_groups[-1]["lr"])]
    for name, model in {"model": theirs.model, "ema": theirs.ema.module}.items():
        ours = load_file(run.checkpoint() / f"{name}.safetensors")
        torch.testing.assert_close(ours, dict(model.state_dict()), rtol=1e-4, atol=1e-5)
    # The step itself is far larger than that tolerance.
    moved = [(before[key] - value).abs().max() for key, value in theirs.model.named_parameters()]
    assert max(moved) > 5e-4
    project.cairn("train", "--resume", "run", "--stop-at-step", done + STEPS_PER_EPOCH)
    assert run.column("samples", "eval") == [8]


def test_the_scaler_and_the_recipe_come_along_and_the_rest_is_named(project):
    recipe = {
        "amp": True,
        "amp_dtype": "float16",
        "no_aug": False,
        "aa": "rand-m7-mstd0.5-inc1",
        "reprob": 0.2,
    }
    recipe |= {
        "mixup": 0.2,
        "drop_path": 0.1,
        "lr_noise": [0.42, 0.9],
        "jsd_loss": True,
        "color_jitter": 0.4,
    }
    theirs = TimmRun(project, arguments(project, **recipe))
    words = ["import", "timm/last.pth.tar", "--set=train.epochs=9"]
    assert "--jsd-loss true" in project.cairn(*words, "-o", "run", code=2).stderr
    words.append("--without=jsd-loss")
    project.cairn(*words, "-o", "run")
    manifest = project.folder("run").manifest()
    assert manifest["scaler"] == {"scale": theirs.scaler.state_dict()["scale"], "growth_counter": 6}
    assert manifest["progress"]["epochs_done"] == EPOCHS_DONE
    config = manifest["config"]
    wanted = {
        "rand_ops": 2,
        "rand_magnitude": 7,
        "rand_increasing": True,
        "erase": 0.2,
        "mixup": 0.2,
        "color_jitter": 0,
    }
    assert {key: config["augment"][key] for key in wanted} == wanted
    assert (config["train"]["epochs"], config["train"]["precision"]) == (9, "fp16")
    assert config["schedule"]["noise"] == [0.42, 0.9]

    assert "already holds" in project.cairn(*words, "-o", "run", code=2).stderr
    wrong = project.cairn(*words, "-o", "b", "--set=optimizer.name=adamw", code=2)
    assert "exp_avg is missing" in wrong.stderr
    torch.save(theirs.model.state_dict(), project.path / "bare.pth")
    assert "model.weights" in project.cairn("import", "bare.pth", "-c", "run.yaml", code=2).stderr


def test_args_yaml_becomes_a_config_and_leaves_out_what_would_mean_something_else(project):
    write_folder(project.path / "set/train", *fashion("train", 40))
    recipe = {"no_aug": False, "opt": "lamb", "lr": None, "lr_base": 0.005, "lr_base_size": 48}
    recipe |= {"bce_loss": True, "bce_target_thresh": 0.2, "aug_repeats": 3.0, "vflip": 0.5}
    recipe |= {"clip_grad": 0.01, "clip_mode": "agc", "mixup": 0.1, "mixup_off_epoch": 4}
    recipe |= {"reprob": 0.3, "remode": "const", "cutmix": 1.0, "cutmix_minmax": [0.2, 0.8]}
    recipe |= {"cooldown_epochs": 2, "model_kwargs": {}, "dataset": ""}
    args = vars(arguments(project, **recipe))
    del args["world_size"]
    (project.path / "args.yaml").write_text(yaml.safe_dump(args))
    words = ["import", "args.yaml", "-o", "a2.yaml", "--set=train.global_batch=3"]
    error = project.cairn(*words, code=2).stderr
    assert '--remode "const" (and so without augment.erase)' in error
    words += error.split()[-2:]
    project.cairn(*words)
    project.cairn("train", "-c", "a2.yaml", "--stop-at-step", 1)
    config = project.folder("a2").manifest()["config"]
    wanted = {
        "optimizer": {"name": "lamb", "lr": 0.005 * (3 / 48) ** 0.5},
        "train": {"loss": "bce", "bce_threshold": 0.2, "clip_grad": 0.01, "clip_mode": "agc"},
        "augment": {"repeats": 3, "vflip": 0.5, "mixup_off_epoch": 4, "erase": 0, "cutmix": 0},
        "schedule": {"cooldown_epochs": 2},
    }
    assert {
        name: {key: config[name][key] for key in keys} for name, keys in wanted.items()
    } == wanted
    assert "already exists" in project.cairn(*words, code=2).stderr

    typed = "model: resnet18\ndata_dir: set\namp: True\naug_repeats: "
    (project.path / "typed.YML").write_text(typed + "3")
    words = ["import", "typed.YML", "-o", "typed.yaml"]
    assert "how many GPUs" in project.cairn(*words, code=2).stderr
    project.cairn(*words, "--set=train.global_batch=256")
    # What is missing has timm's default.
    wanted = {"precision": "fp16", "epochs": 300, "label_smoothing": 0.1}
    assert (
        wanted.items() <= yaml.safe_load((project.path / "typed.yaml").read_text())["train"].items()
    )
    (project.path / "typed.YML").write_text(typed + "'3'")
    error = project.cairn("import", "typed.YML", "-o", "other.yaml", code=2).stderr
    assert 'aug_repeats must be a number, not "3"' in error
    assert "does not hold the arguments" in project.cairn("import", "run.yaml", code=2).stderr


def test_a_class_map_gives_the_heads_rows_their_names(project):
    names = list("3210456789")
    (project.path / "map.txt").write_text("\n".join(names))
    TimmRun(project, arguments(project, class_map=str(project.path / "map.txt")))
    project.cairn("import", "timm/last.pth.tar", "-o", "run")
    assert project.folder("run").manifest()["classes"] == names
