"""A Python dataset resumes exactly, or is refused."""

import collections
import json
import shutil
import sys

import pytest
import torch
from PIL import Image

import cairn

from harness import assert_same_run, fashion, write_folder
from python_jobs import PRELUDE, namespace_of, predictions, save_scorer, write_job
from reference import create_model

OWN_GENERATORS = """
shared = np.random.RandomState()
def make_draw():
    hidden = random.Random()
    return lambda: hidden.random()
class Own(Numbers):
    def __init__(self, count=100):
        super().__init__(count)
        self.rows = self.rows[np.random.permutation(count)][random.sample(range(count), count)]
        self.rows[:, 2] += torch.tensor([int(word) for word in {str(i) for i in range(count)}])
        self.more = {"numpy": np.random.default_rng(), "torch": torch.Generator()}
        self.draw = make_draw()
        self.file = open("run.yaml", "rb", buffering=0)
    def noise(self, index):
        self.file.seek(index)
        time.sleep(0.001)
        kept = self.more["numpy"].random() + torch.rand((), generator=self.more["torch"]).item()
        own = [kept + self.file.read(1)[0], shared.rand(), self.draw()]
        return np.add(super().noise(index), own)
def train_set(): return Own()
def val_set(): return Own(37)
"""


def test_a_resume_in_mid_epoch_has_the_bits_on_other_ranks_and_workers(project):
    save_scorer(project)
    write_job(project, OWN_GENERATORS, val=True)
    unbroken = project.train("unbroken", "ema.decay=0.9")
    project.train("run", "ema.decay=0.9", "data.workers=3", "--stop-at-step", 6)
    assert_same_run(
        project.train("run", "ema.decay=0.9", "data.workers=0", "--resume", ranks=2), unbroken
    )


FLIPS = {
    "albumentations": """
        import albumentations as A
        flips = A.Compose([A.HorizontalFlip(), A.VerticalFlip()], seed=137)
        def flip(image): return flips(image=image)["image"]
    """,
    "MONAI": """
        from monai.transforms import Compose, RandFlip
        flips = Compose([RandFlip(0.5, 0), RandFlip(0.5, 1)])
        def flip(image): return flips(image[None])[0]
    """,
    "the global generators": """
        def flip(image): return image[:: random.choice([1, -1]), :: np.random.choice([1, -1])]
    """,
}


@pytest.mark.parametrize("library", FLIPS)
@pytest.mark.long
def test_two_flips_are_independent_and_differ_between_epochs(project, library):
    save_scorer(project)
    code = """
        class Flipped(Numbers):
            def __getitem__(self, index):
                corner = float(flip(np.arange(4, dtype=np.float32).reshape(2, 2))[0, 0])
                with open("seen", "a") as file:
                    print(index, corner, file=file)
                return {"x": [corner, index, 0], "y": index % 2}
        def train_set(): return Flipped(480)
    """
    write_job(project, FLIPS[library] + code)
    project.train("run", "train.global_batch=48", "train.micro_batch=48")
    lines = (project.path / "seen").read_text().splitlines()[-960:]
    counts = collections.Counter(line.split()[1] for line in lines)
    assert len(counts) == 4
    assert all(190 < count < 290 for count in counts.values())
    assert 70 < len(set(lines[:480]) & set(lines[480:])) < 170


INEXACT = {
    "a counter": (
        "self.calls = getattr(self, 'calls', 0) + 1; return [self.calls] * 3",
        "keeps state",
    ),
    "a cache": ("return vars(self).setdefault(str(index), np.random.rand(3))", "keeps state"),
    "a change in place": ("self.rows[index] *= -2; return [0] * 3", "keeps state"),
    "a new generator": ("return np.random.default_rng().random(3)", "makes without a seed"),
    "the process id": ("return [os.getpid()] * 3", "on the process id"),
    "a draw on import": ("return [ONCE] * 3", "shuffles, splits or names"),
}


@pytest.mark.parametrize("name", INEXACT)
@pytest.mark.long(but=["a cache", "a new generator"])
def test_a_dataset_that_cannot_resume_exactly_is_refused_with_the_cause(project, name):
    body, cause = INEXACT[name]
    save_scorer(project)
    write_job(
        project,
        f"def noise(self, index): {body}\nNumbers.noise = noise\nONCE = time.time() % 1",
    )
    run = project.train("run", code=2)
    assert "job.py:train_set could not resume exactly" in run.stderr
    assert cause in run.stderr
    assert run.steps() == []


REFUSED = {
    "a stream": (
        "class train_set(torch.utils.data.IterableDataset):\n def __iter__(self): yield {}",
        "is an IterableDataset.*no index",
    ),
    "a shuffle by entropy": (
        "train_set = Numbers(); train_set.order = np.random.default_rng().permutation(100)",
        'its attribute "order" differs',
    ),
    "a loader": (
        "def train_set(): return torch.utils.data.DataLoader(Numbers())",
        "is a DataLoader",
    ),
    "no such name": ("del train_set", "job.py:train_set is not defined"),
    "a syntax error": ("def (", r'(?s)job.py", line \d+.*SyntaxError'),
    "no samples": ("def train_set(): return []", "has no samples"),
    "a missing key": (
        "def train_set(): return [{'x': [0.0] * 3}] * 50",
        "sample 0 of .* with 'y', but has only",
    ),
    "another shape": (
        "def train_set(): return [{'x': [0.0], 'y': 0}] * 50",
        r"'x' that has the shape \[1\].*`varying`",
    ),
    "a fraction": (
        "def train_set(): return [{'x': [0] * 3, 'y': 0.5}] * 50",
        "'y' that is float64, but .* int64",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.long(but=["a stream", "another shape"])
def test_what_is_no_fitting_dataset_is_refused(project, name):
    code, message = REFUSED[name]
    save_scorer(project)
    write_job(project, code)
    with pytest.raises(cairn.CairnError, match=message) as refusal:
        cairn.train("run.yaml")
    assert refusal.value.exit_code == 2


FILES = """
class Files(Numbers):
    def __init__(self):
        super().__init__(500)
        root = open("root").read()
        self.paths = [os.path.join(root, name) for name in os.listdir(root)]
    def noise(self, index):
        return [float(open(self.paths[index]).read()) * random.random()] * 3
def train_set(): return Files()
"""


@pytest.mark.parametrize("change", ["move", "file", "label", "transform"])
@pytest.mark.long(but=["file"])
def test_a_resume_notices_a_changed_dataset_but_not_one_that_has_moved(project, change):
    save_scorer(project)
    write_job(project, FILES)
    for folder, order in (("here", range(500)), ("there", reversed(range(500)))):
        (project.path / folder).mkdir()
        for number in order:
            (project.path / folder / f"{number:03}").write_text(str(number % 7))
    (project.path / "root").write_text(str(project.path / "here"))
    project.train("run", "--stop-at-step", 1)
    if change == "move":
        shutil.rmtree(project.path / "here")
        (project.path / "root").write_text(str(project.path / "there"))
        assert project.train("run", "--resume", "--stop-at-step", 2).steps() == [1, 2]
        return
    if change == "file":
        (project.path / "here/003").write_text("4")
    else:
        old, new = {
            "label": ("root = ", "self.rows[3] *= -1; root = "),
            "transform": ("] * 3", "* 2] * 3"),
        }[change]
        write_job(project, FILES.replace(old, new))
    assert "data.train: 500 samples" in project.train("run", "--resume", code=2).stderr


def test_python_runs_only_if_the_user_names_it(project):
    save_scorer(project)
    write_job(project, "open('ran', 'w')", val=True)
    project.train("run", "--stop-at-step", 4)
    (project.path / "ran").unlink()
    (project.path / "json.py").write_text("open('shadowed', 'w')")
    (project.path / "data.yaml").write_text(
        "train: job.py:train_set\nval: job.py:val_set\nnames: [a]"
    )
    for words in (["eval", "run"], ["replay", "run"], ["train", "--resume", "run"]):
        assert f"--set trust={project.path}/job.py" in project.cairn(*words, code=2).stderr
    project.cairn("data", "check", "data.yaml", code=2)
    project.cairn("export", "run", "-o", "weights.safetensors")
    assert not (project.path / "ran").exists()
    project.cairn("train", "--resume", "run", "--set", "trust=job.py", "--stop-at-step", 5)
    assert not (project.path / "shadowed").exists()
    # The checkpoint now has that key too.
    assert "is a program" in project.cairn("eval", "run", code=2).stderr


PICTURES = """
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
floats = [v2.Resize(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
floats.append(v2.Normalize([0.5] * 3, [0.25] * 3))
def train_set(): return ImageFolder("train", v2.Compose([v2.RandomHorizontalFlip(), *floats]))
def val_set(): return ImageFolder("val", v2.Compose(floats))
def pictures():
    folder = ImageFolder("val")
    return [(picture, np.int64(label)) for picture, label in folder]
"""
SMALLNET = "model={name: smallnet, width: 4}"


@pytest.fixture
def _pictures(project):
    write_folder(project.path / "train", *fashion("train", 100))
    write_folder(project.path / "val", *fashion("t10k", 37))
    write_job(project, PICTURES, val=True)


@pytest.mark.usefixtures("_pictures")
@pytest.mark.long
def test_images_of_floats_reach_a_built_in_model_as_they_are(project):

    run = project.train("run", SMALLNET, "augment.mixup=0.2")
    assert run.manifest()["classes"] == list("0123456789")
    model = cairn.load_weights(create_model("smallnet", 10), run.path).eval()
    images, labels = torch.utils.data.default_collate(list(namespace_of(project)["val_set"]()))
    logits = model(images)
    assert run.column("loss", "eval")[-1] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, labels).item(), 1e-4
    )
    answers = predictions(project, "run", "job.py:val_set")
    assert [one["top"][0]["index"] for one in answers] == logits.argmax(1).tolist()
    assert "prepared in Python" in project.cairn("predict", "run", "val", code=2).stderr


@pytest.mark.long
@pytest.mark.usefixtures("_pictures")
def test_keys_that_a_python_dataset_would_ignore_are_refused(project):
    for words in (
        ["augment.erase=0.5"],
        ["data.cache=cache"],
        ["data.val=null", "data.val_split=0.2"],
    ):
        assert words[-1].split("=")[0] in project.train("run", SMALLNET, *words, code=2).stderr


@pytest.mark.usefixtures("_pictures")
def test_pictures_from_python_train_as_their_files_do(project):
    words = [SMALLNET, "data.image_size=28", "data.val=null"]
    files = project.train("files", *words, "data.train=val")
    assert_same_run(project.train("run", *words, "data.train=job.py:pictures"), files)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "model", "target"),
    [
        ("multilabel", "smallnet", "torch.tensor([index % 2, 1.0, index % 3 == 0])"),
        ("autoencoder", "conv_autoencoder", "None"),
        (
            "detection",
            "yolov5n",
            "{'boxes': torch.tensor([[8.0, 8, 30, 40]]), 'labels': [index % 2]}",
        ),
    ],
)
def test_the_other_tasks_take_pairs_too(project, task, model, target):
    code = f"""
        class Pairs(Numbers):
            def __getitem__(self, index):
                return np.random.randint(256, size=(64, 64, 3), dtype=np.uint8), {target}
        def train_set(): return Pairs(48)
        def val_set(): return Pairs(9)
    """
    write_job(project, code, val=True)
    words = [f"task={task}", f"model.name={model}", "train.micro_batch=12"]
    words += ["data.image_size=64", "augment.mosaic=0.5"] if task == "detection" else []
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 1)
    assert_same_run(project.train("run", *words, "--resume", ranks=2), unbroken)
    assert len(predictions(project, "run", "job.py:val_set")) == 9


@pytest.mark.long
def test_the_commands_for_data_and_the_plan_take_a_python_dataset(project):
    save_scorer(project)
    write_job(
        project,
        """
        Numbers.noise = lambda self, index: [1 / (index != 3)] * 3
        ballast = np.ones(2**24)
        def train_set(): return Numbers(1000)
        """,
    )
    report = json.loads(project.cairn("data", "check", "-c", "run.yaml", "--json", code=2).stdout)
    (problem,) = report["train"]["bad"]
    assert "sample 3 of" in problem
    assert "ZeroDivisionError" in problem
    assert project.plan("data.workers=4")["worker_bytes"] > 2**27


@pytest.mark.long
@pytest.mark.usefixtures("_pictures")
def test_preview_and_speed_take_a_python_dataset(project):
    project.cairn("data", "preview", "job.py:train_set", "--count=8")
    assert Image.open(project.path / "preview.png").width >= 8 * 16
    assert (
        " samples/s" in project.cairn("data", "speed", "job.py:train_set", "--seconds=0.1").stdout
    )


SCRIPTS = {
    "a file that names itself": """
data = {"train": "job.py:train_set", "val": "job.py:val_set"}
metrics = {"mean": "job.py:mean"}
""",
    "objects, as in a notebook": """
data = {"train": train_set(), "val": val_set()}
metrics = {"mean": mean}
""",
}


@pytest.mark.long(but=["objects, as in a notebook"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_without_a_main_guard_trains_its_own_datasets(project, name):
    script = f"""{PRELUDE}
import sys, cairn
class Model(torch.nn.Linear):
    def forward(self, x, y): return (super().forward(x)[:, 0] - y).square().mean()
def val_set(): return Numbers(int(sys.argv[1]))
def mean(y): return y.float().mean()
cairn.save_model(Model(3, 1), "job.pt2", {{"x": torch.ones(2, 3), "y": torch.ones(2)}})
{SCRIPTS[name]}
train = {{"global_batch": 50, "epochs": 1, "metrics": metrics}}
cairn.train({{"model": {{"name": "job.pt2"}}, "data": data, "train": train}}, output="run")
print("the end")
"""
    words = ["-c", script]
    if "file" in name:
        (project.path / "job.py").write_text(script)
        words = ["job.py"]
    assert project.cairn(*words, 7, program=sys.executable).stdout.count("the end") == 1
    (scores,) = project.folder("run").events("eval")
    rows = torch.randn(7, 3, generator=torch.Generator().manual_seed(7))
    assert (scores["samples"], scores["mean"]) == (7, (rows[:, 0] > 0).float().mean().item())


@pytest.mark.long
@pytest.mark.parametrize("named", [False, True])
def test_validation_labels_follow_the_names_of_the_training_classes_if_it_has_any(project, named):
    code = f"""
        class Shades(Numbers):
            def __getitem__(self, index):
                return torch.full((3, 8, 8), index % 2 - 0.5), self.order[index % 2]
        train_set, val_set = Shades(), Shades(10)
        train_set.order, val_set.order = (0, 1), {(1, 0) if named else (0, 1)}
        train_set.classes = {["dark", "bright"] if named else None}
        val_set.classes = ["{"bright" if named else "1"}", "{"dark" if named else "0"}"]
    """
    write_job(project, code, val=True)
    run = project.train("run", SMALLNET, "train.epochs=8", "train.micro_batch=24")
    assert run.column("top1", "eval")[-1] == 100
