"""Tar and Parquet shards, on a disk and in a real MinIO."""

import io
import json
import os
import time
import urllib.parse

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image
from tasks import set_multilabel

from datasets_on_disk import check, classes, encoded, picture, put, require_parquet, tar_of
from harness import ENDLESS, assert_same_run, fashion, write_folder
from local_bucket import BUCKET, FaultyProxy

NAMES = [f"kind {letter}" for letter in "jihgfedcba"]
IMAGE = encoded(picture("shard"))
# About 130 blocks of the 384, so two lanes of three windows.
WINDOW = "data.shuffle_window=90KiB"
RUN = ["data.val=null", "train.epochs=2", "train.global_batch=48", "train.micro_batch=12"]


@pytest.fixture(autouse=True)
def _needs_arrow():
    require_parquet()


def samples(count=384):
    """PNG files and their labels, sorted by class."""
    images, labels = fashion("train", count)
    files = [encoded(Image.frombytes("L", (28, 28), image)) for image in images]
    return sorted(zip(files, labels, strict=True), key=lambda pair: pair[1])


def write_tars(project, folder, pairs, each):
    for number in range(len(pairs) // each):
        members = []
        for index in range(number * each, (number + 1) * each):
            members += [(f"{index}.cls", f"{pairs[index][1]}\n"), (f"{index}.png", pairs[index][0])]
        put(project, {f"{folder}/{number:03}.tar": tar_of(members)})


def parquet_of(pairs, names=NAMES, rows=1, **more_columns):
    """As Hugging Face's `datasets` writes an image set."""
    images = [{"bytes": data, "path": f"{index}.png"} for index, (data, _) in enumerate(pairs)]
    table = pa.table({"image": images, "label": [label for _, label in pairs], **more_columns})
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(metadata), buffer, row_group_size=rows)
    return buffer.getvalue()


def test_shards_that_fit_in_memory_train_as_loose_files_do(project):
    pairs = samples(96)
    put(
        project,
        {f"loose/{label}/{index:03}.png": data for index, (data, label) in enumerate(pairs)},
    )
    write_tars(project, "tars", pairs, 8)
    put(
        project, {f"hub/train-{n}.parquet": parquet_of(pairs[48 * n : 48 * n + 48]) for n in (0, 1)}
    )
    loose = project.train("a", "data.train=loose", "data.val=loose")
    keep = "data.val_copies=keep"
    assert_same_run(
        project.train("b", keep, "data.train=tars", "data.val=tars/{000..011}.tar"), loose
    )
    hub = project.train(
        "c", keep, "data.train=hub/train-*", "data.val=[hub/*0.parquet, hub/*1.parquet]"
    )
    assert hub.manifest()["files"] == loose.manifest()["files"]
    assert hub.column("loss", "eval") == loose.column("loss", "eval")
    assert hub.manifest()["classes"] == NAMES


@pytest.mark.parametrize("more", ["data.workers=3", "data.val_split=0.2", "data.cache=cache"])
@pytest.mark.long(but=["data.cache=cache"])
def test_the_order_is_the_same_on_any_ranks_and_across_a_resume(project, more):
    put(project, {"set.parquet": parquet_of(samples())})
    words = [
        "data.train=set.parquet",
        WINDOW,
        *RUN,
        more,
        "--resume",
    ]
    unbroken = project.train("unbroken", *words)
    project.train("run", *words, "--stop-at-step", 3, ranks=3)
    assert_same_run(project.train("run", *words, ranks=2), unbroken)
    other = project.train("other", *words, "data.shuffle_window=auto", "--stop-at-step", 1)
    assert other.column("loss") != unbroken.column("loss")[:1]


def test_an_index_is_built_once_and_follows_its_shards(project):
    write_tars(project, "tars", samples(96), 8)
    assert "index: reading 12 shards" in check(project, "tars").stderr
    assert "index:" not in check(project, "tars").stderr
    shard = project.path / "tars/000.tar"
    before = shard.stat()
    shard.write_bytes(shard.read_bytes().replace(b"0\n\0", b"9\n\0", 1))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    said = check(project, "tars")
    assert "index: reading 1 shard" in said.stderr
    assert said.classes["9"] == fashion("train", 96)[1].count(9) + 1
    (index,) = project.path.glob("user-cache/cairn/*.index")
    index.write_bytes(index.read_bytes()[:-30] + b"?" + index.read_bytes()[-29:])
    again = check(project, "tars")
    assert "index: reading 1 shard" in again.stderr
    assert again.classes == said.classes


@pytest.fixture
def proxy(minio, monkeypatch):
    made = FaultyProxy(minio.port)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    yield made
    made.close()


def upload(project, minio, folder, prefix):
    for path in (project.path / folder).rglob("*.*"):
        minio.write(f"{prefix}/{path.relative_to(project.path / folder)}", path.read_bytes())
    return f"s3://{BUCKET}/{prefix}"


def test_a_resume_on_another_machine_reads_only_the_shards_that_it_needs(project, minio, proxy):
    write_tars(project, "tars", samples(), 2)
    url = upload(project, minio, "tars", "data/tars")
    words = ["data.shuffle_window=24KiB", *RUN, "train.epochs=1", "--resume"]
    unbroken = project.train("unbroken", "data.train=tars", *words)
    project.train("run", f"data.train={url}", *words, "--stop-at-step", 6)
    read = []
    proxy.rule = lambda method, path: (
        read.append(path) if method == "GET" and ".tar" in path else None
    )
    elsewhere = {"XDG_CACHE_HOME": str(project.path / "elsewhere")}
    assert_same_run(project.train("run", f"data.train={url}", *words, env=elsewhere), unbroken)
    # The last two of eight steps have 48 shards, and their first window may have 18 more.
    assert 48 <= len(read) <= 48 + 18
    assert len(set(read)) == len(read)


@pytest.mark.long
def test_other_ranks_wait_for_an_index_that_takes_longer_than_their_timeout(project, minio, proxy):
    write_tars(project, "tars", samples(96), 3)
    url = upload(project, minio, "tars", "data/slow")
    seen = set()

    def delay(method, path):
        if method == "GET" and ".tar" in path and path not in seen:
            seen.add(path)
            time.sleep(1.5)

    proxy.rule = delay
    run = project.train(
        "run", f"data.train={url}", *RUN, "dist.timeout_s=5", "--stop-at-step", 1, ranks=2
    )
    assert run.steps() == [1]


def test_parquet_tables_and_folders_are_read_from_a_bucket(project, minio, proxy):
    put(
        project,
        classes("up/d")
        | {
            "up/t.csv": "d/ant/0.png,x\nd/bee/0.png,y\n",
            "up/p/a b.parquet": parquet_of(samples(20)),
        },
    )
    url = upload(project, minio, "up", "data/kinds")
    for name in ("d", "t.csv", "p/*.parquet"):
        assert check(project, f"{url}/{name}").report == check(project, f"up/{name}").report
    proxy.rule = lambda method, path: (
        "deny" if ".parquet" in urllib.parse.unquote(path) and method == "GET" else None
    )
    said = check(
        project, f"{url}/p", code=2, env={"XDG_CACHE_HOME": str(project.path / "new")}
    ).stderr
    assert "AccessDenied" in said
    assert "damaged" not in said


def test_a_shard_that_is_cut_short_during_a_run_is_bad_data(project):
    write_tars(project, "tars", samples(96), 1)
    words = [*ENDLESS, "data.train=tars", "data.shuffle_window=4KiB"]
    process = project.start_training("run", *words)
    for path in project.path.glob("tars/*.tar"):
        os.truncate(path, 600)
    assert "is not as it was when the shard was indexed" in project.finish(process, code=2).stderr


def test_packed_shards_hold_the_files_and_the_classes(project):
    files = classes("d", ["b.c", "é 10", "é 9"], 3) | {
        "d/b.c/0.jpg": None,
        f"d/é 9/{'long' * 40}.v2.png": encoded(picture("big", 1000)),
        "d/é 9/big.bmp": encoded(picture("bigger", 900), "BMP"),
        "d/é 10/big.png": encoded(picture("biggest", 1000)),
    }
    put(project, files)
    project.cairn("data", "pack", "d", "-o", "packed", "--shard-samples=7")
    shards = sorted(map(str, project.path.glob("packed/*.tar")))
    assert len(shards) == 2
    names = (project.path / "packed/classes.txt").read_text().splitlines()
    found = [
        (names[int(sample["cls"])], sample.get("png") or sample.get("jpg") or sample["bmp"])
        for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]
    assert sorted(found) == sorted(
        (name.split("/")[1], (project.path / name).read_bytes()) for name in files
    )
    said = check(project, "packed")
    assert (said.report, said.warnings) == (check(project, "d").report, [])
    assert "already has" in project.cairn("data", "pack", "d", "-o", "packed", code=2).stderr
    os.remove(shards[0])
    assert "has only 1 of the 2 shards" in check(project, "packed", code=2).stderr


def test_packing_takes_any_source_and_leaves_nothing_after_a_bad_image(project):
    project.cairn("data", "pack", "train-images-idx3-ubyte", "-o", "packed", "--keep-order")
    assert_same_run(project.train("a", "data.train=packed"), project.train("b"))
    write_folder(project.path / "d", *fashion("train", 30))
    put(project, {"d/9/zz.png": b"?"})
    words = ["data", "pack", "d", "-o", "out", "--shard-samples=10", "--keep-order"]
    assert "zz.png" in project.cairn(*words, code=2).stderr
    assert list((project.path / "out").iterdir()) == []
    assert "packed 30 images" in project.cairn(*words, "--set=data.bad_images=skip").stdout


def test_several_labels_train_from_packed_shards_as_from_their_table(project):
    words = set_multilabel(project)
    with (project.path / "labels.csv").open("a") as table:
        table.write("none.png,\n")
    put(project, {"none.png": None})
    project.cairn(
        "data", "pack", "labels.csv", "-o", "packed", "--keep-order", "--set=task=multilabel"
    )
    shards = [*words, "data.train=packed", "data.val=packed"]
    project.train("run", *shards, "--stop-at-step", 5, ranks=2)
    resumed = project.train("run", *shards, "--resume", ranks=2)
    assert_same_run(resumed, project.train("table", *words, ranks=2))


def parquet_with_lists(lists, feature):
    images = [{"bytes": encoded(picture(str(n))), "path": f"{n}.png"} for n in range(len(lists))]
    features = {"image": {"_type": "Image"}, "labels": feature}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    table = pa.table({"image": images, "labels": lists})
    pq.write_table(table.replace_schema_metadata(metadata), buffer)
    return {"s/1.parquet": buffer.getvalue()}


def tar_with(extension, *labels):
    members = []
    for key, label in enumerate(labels):
        members += [(f"{key}.png", encoded(picture(str(key)))), (f"{key}.{extension}", label)]
    return {"s/1.tar": tar_of(members)}


BIRDS = {"names": ["owl", "sea gull", "tit"], "_type": "ClassLabel"}
NUMBERED = [[0, 1], [1], [], [1, 2]]
NAMED = [[BIRDS["names"][number] for number in own] for own in NUMBERED]
LABEL_LISTS = {
    "a sequence of Hugging Face's": (
        parquet_with_lists(NUMBERED, {"feature": BIRDS, "_type": "Sequence"}),
        [],
    ),
    "a list of Hugging Face's": (parquet_with_lists(NUMBERED, [BIRDS]), []),
    "names in Parquet": (parquet_with_lists(NAMED, {}), []),
    "numbers in a tar file": (
        tar_with("cls", "0 1", "1\n", "", "1, 2") | {"s/classes.txt": "owl\nsea gull\ntit"},
        [],
    ),
    "names in a tar file": (tar_with("cls", *map(";".join, NAMED)), ["data.label_separator=;"]),
    "a field of JSON": (
        tar_with("json", *(json.dumps({"tags": own}) for own in NAMED)),
        ["data.label_column=json:tags"],
    ),
}


@pytest.mark.parametrize("case", LABEL_LISTS)
def test_shards_have_several_labels_as_tools_write_them(project, case):
    files, settings = LABEL_LISTS[case]
    put(project, files)
    said = check(project, "s", "task=multilabel", *settings)
    assert (said.classes, said.warnings) == ({"owl": 1, "sea gull": 3, "tit": 1}, [])


def test_labels_that_could_be_read_in_two_ways_are_refused(project):
    for labels, remedy in {
        ("tench, Tinca tinca", "owl"): "data.label_separator",
        ("[0, 1, 0]", "[1, 1, 0]"): "not have a 0 or a 1",
    }.items():
        put(project, tar_with("cls", *labels))
        assert remedy in check(project, "s", "task=multilabel", code=2).stderr
    put(project, tar_with("json", '{"tags": ["owl"]}'))
    assert "task: multilabel" in check(project, "s", "data.label_column=json:tags", code=2).stderr


def sample(key, label="0"):
    return [(f"{key}.png", encoded(picture(key))), (f"{key}.cls", label)]


SOUND = tar_of([*sample("a"), *sample("b", "1"), *sample("c")])
THIRD = SOUND.index(b"c.png")
PARQUET = parquet_of([(IMAGE, 0), (IMAGE, 1)])
FAULTS = {
    "cut within a member": ({"1.tar": SOUND[: THIRD + 700]}, "s/1.tar: it is cut short"),
    "cut between samples": ({"1.tar": SOUND[:THIRD]}, "s/1.tar: it is cut short"),
    "a zeroed header": (
        {"1.tar": SOUND[:THIRD] + bytes(1024) + SOUND[THIRD + 1024 :]},
        "s/1.tar: it is damaged",
    ),
    "a damaged header": (
        {"1.tar": SOUND.replace(b"c.png", b"d.png")},
        "s/1.tar: it is cut short or damaged",
    ),
    "empty": ({"1.tar": b""}, "s/1.tar: it is cut short"),
    "compressed": ({"1.tar.gz": b"\x1f\x8b"}, "s/1.tar.gz is compressed"),
    "no label": ({"1.tar": tar_of(sample("a")[:1])}, 'the sample "a" has no .cls'),
    "no image": ({"1.tar": tar_of(sample("a")[1:])}, 'the sample "a" has no image'),
    "two images": (
        {"1.tar": tar_of([*sample("a"), ("a.mask.png", IMAGE)])},
        "a.png and a.mask.png are two images of one sample",
    ),
    "a label past the names": ({"classes.txt": "ant"}, 'the label is "1", but s/classes.txt names'),
    "two splits": ({"train-0.tar": SOUND, "test-0.tar": SOUND}, "several splits"),
    "cut parquet": ({"1.parquet": PARQUET[:-9]}, "s/1.parquet: it is cut short"),
    "a test set": ({"1.parquet": parquet_of([(IMAGE, -1)])}, "s/1.parquet: 0.png has no label"),
    "paths for images": (
        {"1.parquet": parquet_of([(IMAGE, 0), (None, 0)])},
        "the path of an image",
    ),
    "two columns of labels": (
        {"1.parquet": parquet_of([(IMAGE, 0)], cls=[1])},
        "(image, label, cls) has the label; set data.label_column",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_bad_shard_is_named(project, case):
    files, message = FAULTS[case]
    put(project, {f"s/{name}": data for name, data in ({"0.tar": SOUND} | files).items()})
    assert message in check(project, "s", code=2).stderr


def test_a_gap_in_a_range_and_a_bad_image_are_named(project):
    put(project, {"s/08.tar": SOUND, "s/10.tar": tar_of([("x/k.jpg", "?"), ("x/k.cls", "1")])})
    assert "no .tar or .parquet file s/09.tar" in check(project, "s/{08..10}.tar", code=2).stderr
    (problem,) = check(project, "s/{08,10}.tar", code=2).report["train"]["bad"]
    assert "s/10.tar/x/k.jpg" in problem


def test_keys_choose_the_columns(project):
    members = []
    for key, kind in (("ä", "ant"), ("b", "bee")):
        members += [*sample(key), (f"._{key}.png", "?"), (f"{key}.depth.png", IMAGE)]
        members.append((f"{key}.json", json.dumps({"kind": kind})))
    pairs = [(encoded(picture(n)), 0) for n in range(2)]
    coded = pa.array(["ant", "bee"]).dictionary_encode()
    put(project, {"s.tar": tar_of(members), "s.parquet": parquet_of(pairs, kind=coded)})
    tar = check(project, "s.tar", "data.image_column=png", "data.label_column=json:kind")
    parquet = check(project, "s.parquet", "data.label_column=kind")
    assert tar.classes == parquet.classes == {"ant": 1, "bee": 1}
    assert tar.warnings == parquet.warnings == []
    assert "passing over each sample's kind" in check(project, "s.parquet").stderr


def test_a_shard_that_changes_under_a_run_stops_it(project):
    write_tars(project, "tars", samples(), 2)
    words = ["data.train=tars", "data.shuffle_window=24KiB", *RUN, "train.epochs=1000"]
    process = project.start_training("run", *words)
    shard = project.path / "tars/100.tar"
    with shard.open("r+b") as file:
        file.seek(shard.read_bytes().index(b"IDAT") + 20)
        file.write(b"??")
    assert f"{shard}: 200.png is not as it was" in project.finish(process, code=2).stderr
    assert project.folder("run").steps()


def test_the_plan_counts_the_window(project):
    put(project, {"set.parquet": parquet_of(samples())})
    small, whole = (
        project.plan("data.train=set.parquet", *RUN, f"data.shuffle_window={size}")[
            "shard_buffer_bytes"
        ]
        for size in ("24KiB", "1GiB")
    )
    assert 48 << 10 < small < sum(len(data) for data, _ in samples()) < whole
    assert project.plan()["shard_buffer_bytes"] == 0
