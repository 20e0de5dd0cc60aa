"""Joins several exported programs into one PT2 archive, in which they share their weights."""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from cairn.errors import CairnError
from cairn.program import StrPath

FORMAT_VERSION = 1
MAIN = "model"


def without_traces(value: dict[str, Any]) -> dict[str, Any]:
    """Stack traces have this machine's paths, and would make equal models differ."""
    return {key: item for key, item in value.items() if key not in ("stack_trace", "from_node")}


def records_of(name: str, part: zipfile.ZipFile, is_model: bool) -> Iterator[tuple[str, bytes]]:
    """Yields the records of an archive with one program, as those of the program `name`."""
    for entry in part.infolist():
        path = Path(*Path(entry.filename).parts[1:])
        is_tensor = path.parent.name in ("weights", "constants") and path.suffix != ".json"
        shares = is_model and path.parent.name == "weights"
        if path.parts[0] not in ("data", "models"):
            if name == MAIN and path.name != "serialization_id":
                yield str(path), part.read(entry)
        elif is_tensor:
            if name == MAIN or not shares:
                yield str(path.with_name(f"{path.name}_{name}")), part.read(entry)
        else:
            contents = part.read(entry)
            if path.suffix == ".json":
                value = json.loads(contents, object_hook=without_traces)
                for tensor in value.get("config", {}).values():
                    tensor["path_name"] = f"{tensor['path_name']}_{MAIN if shares else name}"
                contents = json.dumps(value, separators=(",", ":")).encode()
            yield str(path.with_name(name + path.name.removeprefix(MAIN))), contents


def write_archive(
    path: StrPath, programs: dict[str, torch.export.ExportedProgram], description: dict[str, Any]
) -> None:
    """Equal models give equal bytes. The file is replaced in one step."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        joined, single = Path(folder, "joined.pt2"), Path(folder, "single.pt2")
        with zipfile.ZipFile(joined, "w") as archive:

            def add(record: str, contents: bytes) -> None:
                archive.writestr(zipfile.ZipInfo(f"{MAIN}/{record}"), contents)

            for name, program in programs.items():
                try:
                    torch.export.save(program, single)
                except Exception as error:
                    raise CairnError(f"torch.export cannot save the graph: {error}") from error
                with zipfile.ZipFile(single) as part:
                    for record in records_of(name, part, is_model="loss" not in name):
                        add(*record)
            add("extra/cairn.json", json.dumps({"version": FORMAT_VERSION, **description}).encode())
        os.replace(joined, target)
