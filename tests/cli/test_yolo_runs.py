"""The promise and the loader's rules, for YOLOv5 with mosaics."""

import pytest
from tasks import set_task

from harness import assert_same_run


def test_mosaics_end_at_their_epoch_through_a_resume_and_a_cache(project):
    set_task(project, "yolo")
    words = ["augment.mosaic_off_epochs=1", "data.val=null", "--resume"]
    always = project.train("always", *words[1:]).column("loss")
    unbroken = project.train("unbroken", *words)
    same = [ours == theirs for ours, theirs in zip(unbroken.column("loss"), always, strict=True)]
    assert same == [True] * 8 + [False] * 4
    project.train("run", *words, "data={cache: cache, workers: 3}", "--stop-at-step", 7)
    assert_same_run(project.train("run", *words, "data.cache=cache"), unbroken)


def test_a_bad_image_in_a_mosaic_is_named_or_replaced(project):
    set_task(project, "yolo")
    for number in range(0, 46, 3):
        (project.path / f"scenes/images/train/{number:05}.png").write_bytes(b"no picture")
    assert ".png: " in project.train("run", code=2).stderr
    words = ["data.bad_images=skip", "train.epochs=1", "--resume"]
    project.train("run", *words, "--stop-at-step", 2)
    assert_same_run(project.train("run", *words), project.train("unbroken", *words))


@pytest.mark.parametrize(
    ("task", "setting", "message"),
    [
        ("yolo", "data.image_size=100", "is 100, but YOLOv5 needs a multiple of 32"),
        ("yolo", "data.mean=[0.5,0.5,0.5]", "data.mean does not apply to YOLOv5"),
        ("yolo", "augment.scale=[0.5,1]", "does not apply to a run with data.letterbox"),
        ("yolo", "train.empty_negatives=3", "does not apply to yolov5n"),
        ("yolo", "schedule.warmup_momentum=0.5", "does not apply to this optimizer"),
        ("detection", "augment.mosaic=1", "does not apply to a run without data.letterbox"),
        ("detection", "train.loss_gains=[1,1,1]", "does not apply to ssdlite_mobilenetv3"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(project, task, setting, message):
    assert message in set_task(project, task).train("run", setting, code=2).stderr


def test_too_little_room_for_boxes_is_reported(project):
    run = set_task(project, "yolo").train("run", "data.max_boxes=2", "--stop-at-step", 1)
    assert "data.max_boxes is 2, but a sample may have" in run.stderr


@pytest.mark.parametrize("task", ["detection", "yolo"])
def test_images_without_objects_teach(project, task):
    set_task(project, task)
    for path in sorted(project.path.glob("scenes/labels/train/*.txt"))[1:]:
        path.write_text("")
    run = project.train("run", "data.val=null", "train.epochs=1")
    assert min(run.column("loss")) > 0
    assert min(run.column("grad_norm")) > 0
