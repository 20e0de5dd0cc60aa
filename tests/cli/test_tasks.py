"""What the commands do for the autoencoder and the detector alike."""

import json

import pytest
from PIL import Image
from tasks import predict, set_task

from harness import GPUS, fashion, write_folder

TASKS = ["autoencoder", "detection", "yolo"]


@pytest.mark.parametrize("task", TASKS)
def test_every_command_works_on_a_run(project, task):
    run = set_task(project, task).train("run", "train.epochs=1", "checkpoint.keep=1", ranks=2)
    logged = run.events("eval")[-1]
    for launcher in ([], ["run", "--nproc-per-node", 3]):
        shared = [f"--set=device_map={[rank % GPUS for rank in range(3)]}"] if GPUS else []
        scores = json.loads(project.cairn(*launcher, "eval", "run", "--json", *shared).stdout)
        assert scores | {"epoch": 1} == logged
    described = {
        "autoencoder": "28x28 pixels, grey",
        "detection": "10 classes, 48 pixels",
        "yolo": "10 classes, 64 pixels",
    }[task]
    assert described in project.cairn("inspect", "run").stdout
    project.cairn("verify", "run")
    project.cairn("data", "preview", "-c", "run.yaml", "--count", 9)
    side = {"autoencoder": 30, "detection": 50, "yolo": 66}[task]
    assert Image.open(project.path / "preview.png").size == (8 * side - 2, 2 * side - 2)

    write_folder(project.path / "new", *fashion("t10k", 3))
    project.cairn("export", "run", "-o", "exported", "--ema")
    answers = predict(project, "exported", "new", "--min-score=0", "--set=threads=1")
    assert len(answers) == 3
    assert all(answer.get("latent") or answer["boxes"] for answer in answers)
    assert answers == predict(project, "run", "new", "--ema", "--min-score=0")
    assert not {"predictions", "latents.csv"} & {path.name for path in project.path.iterdir()}

    tuned = project.train(
        "tuned", "model.weights=exported", "train.freeze_epochs=1", "train.epochs=2"
    )
    assert "new head" not in tuned.stdout
    assert tuned.column("skipped") == [False] * 8


@pytest.mark.parametrize(
    ("task", "setting", "message"),
    [
        ("autoencoder", "augment.mixup=0.2", "augment.mixup does not apply to task: autoencoder"),
        ("autoencoder", "data.image_size=32", "data.image_size does not apply"),
        ("autoencoder", "augment.crop=padded", "augment.crop must be none"),
        ("autoencoder", "data.channels=2", "data.channels must be 1 or 3"),
        ("autoencoder", "task=classification", "which is for task: autoencoder"),
        ("detection", "model.name=resnet18", "which is for task: classification"),
        ("detection", "train.label_smoothing=0.1", "does not apply to task: detection"),
        ("detection", "augment.crop=padded", "must be random_resized or none"),
        ("detection", "data.train=train-images-idx3-ubyte", "but detection reads"),
        ("detection", "train.micro_batch=1", "raise train.micro_batch"),
        (None, "model.latent=4", "model.latent does not apply to smallnet"),
        (None, "data.downsample=2", "does not apply to task: classification"),
    ],
)
def test_a_setting_that_does_not_suit_the_task_is_refused(project, task, setting, message):
    if task:
        set_task(project, task)
    assert message in project.train("run", setting, code=2).stderr


def test_the_plan_counts_what_validation_keeps_of_each_image(project):
    set_task(project, "detection")
    for number in range(1100):
        for kind, ending in (("images", "png"), ("labels", "txt")):
            folder = project.path / "scenes" / kind / "val"
            (folder / f"x{number}.{ending}").hardlink_to(folder / f"00000.{ending}")
    for count in (100, 1100):
        names = (f"scenes/images/val/x{number}.png\n" for number in range(count))
        (project.path / f"{count}.txt").write_text("".join(names))
    few, many = (
        project.plan(f"data.val={count}.txt", "train.val_batch=2")["peak_bytes"]
        for count in (100, 1100)
    )
    # The live model and the EMA, each with 100 detections of 6 floats.
    assert many - few == pytest.approx(1000 * 2 * 100 * 6 * 4, rel=0.02)
