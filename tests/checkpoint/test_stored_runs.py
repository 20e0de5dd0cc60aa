"""What earlier releases stored opens whole. tests/fixtures/make_release.py describes it all."""

import json
import os
import shutil
import tarfile

import pytest
import xxhash

from harness import ROOT

FIXTURES = ROOT / "tests/fixtures"
RUNS = [
    "classification",
    "multilabel",
    "val_split",
    "short_warmup",
    "autoencoder",
    "ssd",
    "yolo",
    "exported",
    "torchscript",
]
IMAGE = "folders/val/red/0.png"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(FIXTURES / "release-0.2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(project, unpacked):
    """Returns a function that gives the project the data and one of the runs, and returns that."""

    def take(name):
        others = set(RUNS) - {name}
        shutil.copytree(
            unpacked,
            project.path,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda folder, names: others if folder == str(unpacked) else (),
        )
        return project.folder(name)

    return take


def moved_data(run):
    config = run.manifest()["config"]
    before = os.path.dirname(config["output"])
    paths = {key: config["data"][key] for key in ("train", "val")}
    return [
        f"--set=data.{key}={os.path.relpath(path, before)}" for key, path in paths.items() if path
    ]


def assert_close(ours, theirs):
    """Kernels round differently on other processors. Fields may have been added since."""
    if isinstance(theirs, dict):
        for name in theirs.keys() - {"samples_per_s"}:
            assert_close(ours[name], theirs[name])
    elif isinstance(theirs, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_close(one, other)
    else:
        assert ours == (
            pytest.approx(theirs, rel=2e-3, abs=1e-5) if isinstance(theirs, float) else theirs
        )


def assert_goes_on_as_expected(project, run):
    lines = (project.path / f"expected/{run.path.name}.jsonl").read_text().splitlines()
    for kind in ("step", "eval"):
        expected = [event for event in map(json.loads, lines) if event["event"] == kind]
        assert_close(run.events(kind), expected)
    assert (run.steps()[-1], run.manifest()["format_version"]) == (6, 2)


def assert_predicts_as_expected(project, source, name, *words):
    answer = json.loads(project.cairn("predict", source, IMAGE, "--json", *words).stdout)
    assert_close(answer, json.loads((project.path / f"expected/{name}.predicted").read_text()))


def rewrite_manifest(run, change):
    manifest = run.manifest()
    change(manifest)
    head, rest = json.dumps(manifest, indent=2).split(manifest["checksum"], 1)
    (run.checkpoint() / "manifest.json").write_text(head + xxhash.xxh3_64_hexdigest(rest) + rest)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_the_last_release_opens_and_goes_on_as_it_did_there(project, stored, name):
    run = stored(name)
    assert run.manifest()["format_version"] == 1
    script = ["--set=model.script=script.pt"] * (name == "torchscript")
    project.cairn("verify", name)
    assert "(format 1)" in project.cairn("inspect", f"{name}/best").stdout
    assert_predicts_as_expected(project, name, name, *script)
    resumed = project.cairn(
        "train", "--resume", name, *moved_data(run), *script, "--stop-at-step=6"
    )
    assert_goes_on_as_expected(project, run)
    assert ("--stop-at-step 6 ends the run" in resumed.stderr) == (name == "short_warmup")


@pytest.mark.parametrize("config", ["exported.yaml", "exported/config.yaml"])
def test_a_resume_with_a_config_needs_neither_the_models_file_nor_todays_keys(
    project, stored, config
):
    run = stored("exported")
    assert not (project.path / "gone.pt2").exists()
    assert "reader_version" in (run.path / "config.yaml").read_text()
    project.cairn("train", "-c", config, "--output=exported", "--resume", *moved_data(run))
    assert_goes_on_as_expected(project, run)


@pytest.mark.parametrize("name", ["classification", "multilabel", "autoencoder", "exported"])
def test_an_export_of_the_last_release_predicts_as_its_run_did(project, stored, name):
    stored(name)
    assert_predicts_as_expected(project, f"exports/{name}", name)


@pytest.mark.parametrize("source", ["exports/classification", "exports/classification.pth"])
def test_such_an_export_brings_its_settings_to_a_new_run(project, stored, source):
    stored("classification")
    words = [
        "--set=model.name=smallnet",
        "--set=data.train=folders/train",
        "--set=train.global_batch=6",
    ]
    project.cairn(
        "train", *words, f"--set=model.weights={source}", "--output=new", "--stop-at-step=1"
    )
    assert project.folder("new").manifest()["config"]["model"]["width"] == 2


def test_keys_that_a_run_lacks_or_has_under_old_names_keep_their_meaning(project, stored):
    def as_in_the_first_release(manifest):
        config = manifest["config"]
        for key in ("extensions", "split_by", "reduced_decoding", "letterbox", "reader_version"):
            del config["data"][key]
        del config["train"]["empty_negatives"], config["train"]["gpu_kernels"]
        del config["schedule"]["pct_start"], manifest["progress"]["best"]["epoch"]
        config["schedule"]["rise"] = 0.125

    run = stored("ssd")
    best = run.manifest()["progress"]["best"]
    rewrite_manifest(run, as_in_the_first_release)
    assert json.loads(project.cairn("inspect", "ssd", "--json").stdout)["progress"]["best"] == best
    words = ["--resume", "--set=schedule.pct_start=0.125", "--stop-at-step=5"]
    project.cairn("train", "-c", "ssd.yaml", *words)
    config = run.manifest()["config"]
    assert config["train"]["empty_negatives"] == 0
    assert (config["data"]["split_by"], config["data"]["reduced_decoding"]) == ("position", False)
    assert config["data"]["extensions"] == ["jpg", "jpeg", "jpe", "jfif", "png"]


def test_a_replay_from_the_start_has_the_stored_runs_settings(project, stored):
    run = stored("val_split")
    by_position = ["--set=data.split_by=position", "--stop-at-step=3"]
    shutil.rmtree(run.path)
    project.cairn("train", "-c", "val_split.yaml", *by_position)

    def without_the_key(manifest):
        manifest["format_version"] = 1
        del manifest["config"]["data"]["split_by"]

    rewrite_manifest(run, without_the_key)
    assert "equal: 3 logged steps" in project.cairn("replay", "val_split", "--from=0").stdout


def names_in(value, prefix=""):
    if not isinstance(value, dict) or not value:
        return {prefix[:-1]}
    return {name for key, inner in value.items() for name in names_in(inner, f"{prefix}{key}.")}


def test_the_stored_fields_are_those_that_their_version_lists(project):
    """A change needs a step in config/migration.cpp, and after a release a new version and list."""
    words = ["train.precision=fp16", "train.freeze_epochs=1", "--stop-at-step", 5]
    words.append("train.reproducible=same-layout")  # Only that has a `sum_order`.
    manifest = project.train("run", *words, ranks=3).manifest()
    listed = FIXTURES / f"format-{manifest['format_version']}-fields.txt"
    assert sorted(names_in(manifest)) == listed.read_text().split()

    oldest = json.loads(project.cairn("inspect", FIXTURES / "format-1/run", "--json").stdout)
    assert names_in(oldest["config"]) == names_in(manifest["config"])
