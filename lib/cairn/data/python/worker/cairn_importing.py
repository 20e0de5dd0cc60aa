"""Imports the user's file so that it does the same in every process, on every machine."""

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# The workers share the cores already, and the GPUs are the ranks'.
os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TOKENIZERS_PARALLELISM": "false", "CAIRN_WORKER": "1"}
for threads in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM"):
    os.environ[f"{threads}_THREADS"] = "1"
os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
# Cairn deals the samples to the ranks, so a dataset must not.
for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
    os.environ.pop(variable, None)


class SortedEntries:
    """Stands for `os.scandir`, whose order differs between two copies of a folder."""

    unsorted = staticmethod(os.scandir)

    def __init__(self, path: Any = ".") -> None:
        with self.unsorted(path) as entries:
            self.rest = iter(sorted(entries, key=lambda entry: entry.name))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self.rest)

    def __enter__(self) -> "SortedEntries":
        return self

    def close(self, *_: object) -> None:
        self.rest = iter(())

    __exit__ = close


# This module comes first, because pathlib and glob may keep these as they find them.
vars(os)["scandir"] = SortedEntries
vars(os)["listdir"] = functools.partial(lambda read, path=".": sorted(read(path)), os.listdir)


@functools.cache
def import_file(path: str) -> ModuleType:
    folder, file = os.path.split(path)
    stem = file.removesuffix(".py")
    name = f"{stem}_of_user" if stem in sys.modules else stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder)
    # A script that has called cairn.train parses the arguments that it had then.
    script = json.loads(os.environ.get("CAIRN_SCRIPT", '[""]'))
    sys.argv = script if os.path.realpath(script[0]) == os.path.realpath(path) else [path]
    try:
        spec.loader.exec_module(module)
    except BaseException as error:
        if not hasattr(error, "ends_import"):  # cairn.train raises that in a worker.
            raise
    return module
