"""Writes valid files for the fuzzers to start from, into a folder for each reader."""

import gzip
import io
import json
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from PIL import Image

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/run/checkpoints/step-00000006"
IDX = struct.pack(">4I", 0x803, 2, 3, 3) + bytes(range(18))
TENSORS = {
    "a.weight": torch.arange(6.0).view(2, 3),
    "a.count": torch.tensor(3),
    "empty": torch.zeros(0, 4, dtype=torch.float16),
}


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


class Branches(torch.nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            parts = (x * len(x)).chunk(2, 1)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (parts[0],))


def exported_graph():
    """Only what Cairn reads, so that it stays within the fuzzer's length."""
    buffer = io.BytesIO()
    torch.export.save(torch.export.export(Branches(1, 1), (torch.ones(2, 2),)), buffer)
    unread = {"metadata", "tensor_values", "module_call_graph", "kind"}
    program = json.loads(
        zipfile.ZipFile(buffer).read("archive/models/model.json"),
        object_hook=lambda fields: {k: v for k, v in fields.items() if k not in unread},
    )
    return json.dumps(program, separators=(",", ":")).encode()


def encoded(kind, mode):
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.radial_gradient("L").resize((5, 4)).convert(mode).save(buffer, kind, exif=exif)
    return buffer.getvalue()


def tar_shard(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member in (f"{name}.jpg", f"{name}.cls", "b.png", "b.cls"):
            entry = tarfile.TarInfo(member)
            entry.size = 1
            archive.addfile(entry, io.BytesIO(b"7"))
    return buffer.getvalue()[:7680]


def parquet_shard():
    buffer = io.BytesIO()
    table = pa.table({"image": [{"bytes": b"BM", "path": "a"}] * 3, "label": [0, 1, 0]})
    names = '{"info": {"features": {"label": {"names": ["a", "b"]}}}}'
    pq.write_table(table.replace_schema_metadata({"huggingface": names}), buffer, row_group_size=2)
    return buffer.getvalue()


def npy(kind, channels):
    file = io.BytesIO()
    np.save(file, np.ones((channels, 4, 5), kind))
    return file.getvalue()


STATE = TENSORS | {"view": torch.nn.Parameter(torch.ones(2, 3, 2).permute(2, 0, 1)[1:])}
KINDS = [("JPEG", "RGB"), ("PNG", "P"), ("WEBP", "RGB"), ("BMP", "RGB"), ("BMP", "P"), ("BMP", "1")]
KINDS += [("PNG", "RGBA"), ("PNG", "I;16"), ("TIFF", "RGBA"), ("TIFF", "P"), ("TIFF", "I;16")]
TABLE = 'path;label\r\n"a.png";"café ""b"""\r\n'
OTHER_TABLES = [b"id,label\na,1\n", b"x/a.png 3\n", b"file,a,b\na.png,0,1\n"]
LABELS = [
    "3 0.5 0.5 0.25 1e-1\r\n0 0.1 0.1 0.4 0.2 0.3 0.9\n",
    "names:\n  0: cat\n  2: dog\nkpt_shape: [1, 3]\nnc: 3\n",
    "./a.png\n./x/a\n",
    "<annotation><size><width>8</width></size><object><name>a&amp;b</name><difficult>1</difficult>"
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4.5</xmax><ymax>6</ymax></bndbox>"
    "</object></annotation>",
    '{"images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 6}], '
    '"categories": [{"id": "c", '
    '"name": "cat"}], "annotations": [{"image_id": 1, "category_id": "c", "bbox": [1, 1, 2, 3]}]}',
]
CONFIG = """\
model: {name: smallnet, width: 4}
data:
  <<: &shared {train: "images", mean: [0.5, 0.5, 0.5]}
  val_split: 0.1  # a tenth
memory.limit: 8GiB
"""
SEEDS = {
    "config": [CONFIG.encode(), CONFIG.encode("utf-16"), b'{"seed": 1}'],
    "torch": [
        saved(
            {"state_dict": STATE, "epoch": 2**40},
            _use_new_zipfile_serialization=zipped,
            pickle_protocol=protocol,
        )
        for zipped in (False, True)
        for protocol in (2, 4)
    ]
    + [saved({"model": torch.nn.Sequential(torch.nn.BatchNorm1d(1))})],
    "image": [encoded(*kind) for kind in KINDS] + [npy("<u2", 3), npy(">f4", 2)],
    "csv": [TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")]
    + OTHER_TABLES,
    "shard": [tar_shard("a"), tar_shard("é"), parquet_shard()],
    "description": [
        b"path: .\ntrain: [../a.png]\nnames: [a]\n",
        b"#\ntrain = x/a.png\nnames=a.png\n",
    ],
    "graph": [exported_graph()],
    "labels": [text.encode() for text in LABELS],
    "manifest": [(FIXTURE / "manifest.json").read_bytes()],
    "safetensors": [safetensors.torch.save(TENSORS, {"format": "pt"})],
    "idx": [IDX, gzip.compress(IDX), gzip.compress(IDX[:9]) + gzip.compress(IDX[9:])],
}

for reader, seeds in SEEDS.items():
    folder = Path(sys.argv[1], reader)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
