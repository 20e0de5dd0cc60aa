"""Hands the datasets and functions of a script or a notebook to Cairn's workers."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cairn.errors import CairnError

KEYS = ("data.train", "data.val", "data.collate")
METRICS = "train.metrics."
LOADER = """\
import pathlib, pickle, sys

sys.path[:0] = {paths!r}


def __getattr__(name):
    file = pathlib.Path(__file__).with_name(name + ".pickle")
    if not file.exists():
        raise AttributeError(name)
    globals()[name] = pickle.loads(file.read_bytes())
    return globals()[name]
"""


def is_object(key: str, value: Any) -> bool:
    takes_one = key in KEYS or key.startswith(METRICS)
    is_paths = isinstance(value, list | tuple) and all(isinstance(one, str | Path) for one in value)
    is_plain = value is None or isinstance(value, str) or hasattr(value, "__fspath__")
    return takes_one and not (is_paths or is_plain)


def store(key: str, value: Any, folder: Path) -> str:
    import cloudpickle

    name = key.replace(".", "_") if key in KEYS else f"metric_{len(list(folder.iterdir()))}"
    try:
        with (folder / f"{name}.pickle").open("wb") as file:
            cloudpickle.dump(value, file)
    except Exception as error:
        raise CairnError(
            f"{key} cannot be pickled for the workers ({error}); make it in a function of a file, "
            'and give that as "job.py:NAME"'
        ) from error
    paths = [str(Path(path).resolve()) for path in sys.path]
    (folder / "objects.py").write_text(LOADER.format(paths=paths), encoding="utf-8")
    return f"{folder}/objects.py:{name}"


def with_stored_objects(
    config: Mapping[str, Any], folder: Path, prefix: str = ""
) -> dict[str, Any]:
    """Returns the config with FILE.py:NAME for each object, which it writes into the folder."""
    stored = dict(config)
    for name, value in config.items():
        if is_object(key := f"{prefix}{name}", value):
            stored[name] = store(key, value, folder)
        elif isinstance(value, Mapping):
            stored[name] = with_stored_objects(value, folder, f"{key}.")
    return stored
