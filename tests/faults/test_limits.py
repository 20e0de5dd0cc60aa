"""Inputs on which a careless reader's time or memory grows faster than the file.

The program runs under caps that are far above what it needs, and far below what such a reader
would take.
"""

import io
import json
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from datasets_on_disk import put, require_parquet, tar_of
from harness import CAIRN, png_chunk

CAPS = ("--cpu=40", f"--data={1 << 30}")


def capped(project, *words, code):
    result = project.cairn(*CAPS, CAIRN, *words, program="prlimit", code=code)
    return result.stdout + result.stderr


def encoded(kind, **options):
    buffer = io.BytesIO()
    Image.radial_gradient("L").resize((16, 16)).save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("text", ['{"seed": 1},\n', ",path,label\n0,a.png,x\n", "[1] ,"])
def test_a_stray_comma_in_a_config_is_refused(project, text):
    put(project, {"c.yaml": text})
    said = capped(project, "train", "-c", "c.yaml", code=2)
    assert "c.yaml:1: not valid YAML: a comma is out of place" in said


@pytest.mark.parametrize("setting", ["data.val_split=,", "augment.scale=[0.5,1],[0.2,1]"])
def test_no_part_of_an_override_is_passed_over(project, setting):
    said = capped(project, *project.train_words("out", setting), code=2)
    assert f"--set {setting}: the value is not valid YAML" in said


@pytest.mark.parametrize("kind", ["values", "aliases"])
def test_class_names_that_would_fill_the_memory_are_refused(project, kind):
    text, cause = {
        "values": ("names: [" + "a," * 7_000_000 + "]", "more than 250000 values"),
        "aliases": (f"a: &a {'x' * 10**6}\nnames: [{'*a,' * 10**5}]", "expand to over 32.0 MiB"),
    }[kind]
    put(project, {"scenes/a.png": encoded("PNG")})
    put(project, {"scenes/a.txt": "0 0.5 0.5 0.2 0.2"})
    put(project, {"scenes/data.yaml": text})
    said = capped(project, "data", "check", "scenes", "--set=task=detection", code=2)
    assert "data.yaml:" in said
    assert cause in said


def test_a_row_of_commas_is_refused(project):
    put(project, {"t.csv": "path,label\n" + "," * 100_000_000})
    assert "t.csv:2: more than 100000 columns" in capped(project, "data", "check", "t.csv", code=2)


def test_compressed_text_in_a_png_is_not_unpacked(project):
    plain = encoded("PNG")
    text = png_chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(7_000_000), 9))
    for number in range(8):
        put(project, {f"images/{number % 2}/{number}.png": plain[:33] + text * 900 + plain[33:]})
    assert "8 images" in capped(project, "data", "check", "images", code=0)


def test_a_jpeg_with_endless_scans_is_named(project):
    plain = encoded("JPEG", progressive=True)
    last_scan = plain[plain.rindex(b"\xff\xda") : -2]
    put(project, {"images/a/plain.jpg": plain})
    put(project, {"images/b/scans.jpg": plain[:-2] + last_scan * 500 + plain[-2:]})
    said = capped(project, "data", "check", "images", code=2)
    [line] = [line for line in said.splitlines() if ".jpg" in line]
    assert "scans.jpg" in line
    assert "more than 500 scans" in line


def test_a_safetensors_header_of_many_tensors_is_read(project):
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({f"t{number}": entry for number in range(200_000)}).encode()
    put(project, {"w.safetensors": struct.pack("<Q", len(header)) + header})
    said = capped(project, *project.train_words("out", "model.weights=w.safetensors"), code=2)
    assert "w.safetensors" in said
    assert "is missing" in said


def test_a_published_config_of_many_keys_is_read(project):
    labels = {f"{number:07}": {} for number in range(500_000)}
    put(project, {"model/config.json": json.dumps({"id2label": labels})})
    said = capped(project, *project.train_words("out", "model.weights=model"), code=2)
    assert "names no architecture" in said


@pytest.mark.parametrize("inside", [False, True])
def test_json_with_an_object_for_each_image_is_not_coco(project, inside):
    entries = {f"{number}.png": {} for number in range(500_000)}
    put(project, {"a.json": json.dumps({"project": {"files": entries}} if inside else entries)})
    said = capped(project, "data", "check", "a.json", "--set=task=detection", code=2)
    assert "a.json is not COCO's JSON" in said


def test_a_table_of_very_many_classes_is_reported(project):
    put(
        project,
        {"a.png": encoded("PNG"), "t.csv": "".join(f"a.png,c{n}\n" for n in range(150_000))},
    )
    assert "150000 of 150000 classes" in capped(project, "data", "check", "t.csv", code=2)


def test_a_class_name_of_many_numbers_and_lines_is_sorted_and_shown(project):
    name = "1a\n" * 3_000_000
    put(project, {"a.png": encoded("PNG"), "t.csv": f'a.png,"{name}"\n'})
    assert "the one class 1a" in capped(project, "data", "check", "t.csv", code=2)


@pytest.mark.parametrize("place", ['{"images": [%s]}', '{"images": [{"bbox": [%s]}]}'])
def test_coco_lists_that_mix_numbers_and_objects_are_read(project, place):
    put(project, {"a.json": place.replace("images", "other") % ",".join(["1,[],{}"] * 500_000)})
    assert "is not COCO's JSON" in capped(
        project, "data", "check", "a.json", "--set=task=detection", code=2
    )


def test_a_manifest_and_metrics_of_very_many_keys_are_passed_over(project):
    run = project.train("run", "--stop-at-step", 1)
    keys = json.dumps(dict.fromkeys(map(hex, range(70_000)), 0))
    with (run.path / "metrics.jsonl").open("a") as metrics:
        metrics.write(f"{keys}\n" * 20)
    capped(project, *project.train_words("run", "--resume", "--stop-at-step", 2), code=0)
    text = '",' + json.dumps(dict.fromkeys(map(hex, range(1_000_000)), 0))[1:]
    manifest = run.checkpoint() / "manifest.json"
    manifest.write_text(manifest.read_text()[:33] + text)
    assert "manifest.json" in capped(project, "verify", run.checkpoint(), code=1)


def test_a_tensors_name_of_many_wrappers_is_read(project):
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({"module._orig_mod." * 900_000: entry}).encode()
    put(project, {"w.safetensors": struct.pack("<Q", len(header)) + header})
    assert "is missing" in capped(
        project, *project.train_words("out", "model.weights=w.safetensors"), code=2
    )


def test_a_sample_of_very_many_members_is_read(project):
    members = [("a.png", encoded("PNG")), ("a.cls", "0"), *((f"a.{n}", "") for n in range(50_000))]
    put(project, {"a.tar": tar_of(members)})
    assert "the one class 0" in capped(project, "data", "check", "a.tar", code=2)


def test_a_parquet_file_that_expands_without_end_is_refused(project):
    require_parquet()
    image = pa.DictionaryArray.from_arrays([0] * 100_000, [bytes(1 << 20)])
    table = pa.table({"image": image, "label": [0] * 100_000})
    pq.write_table(table, project.path / "a.parquet", store_schema=False)
    assert "a.parquet: it is damaged, or expands" in capped(
        project, "data", "check", "a.parquet", code=2
    )


@pytest.mark.parametrize("pattern", ["{0..99999999999}.tar", "0" + "{,}" * 60 + ".tar"])
def test_a_pattern_for_endless_shards_is_refused(project, pattern):
    put(project, {"0.tar": tar_of([])})
    assert "data.train" in capped(project, "data", "check", pattern, code=2)
