"""Brings PyTorch models to the Cairn trainer, runs it, and takes the results back."""

import importlib
from typing import TYPE_CHECKING, Any

from cairn.errors import CairnError
from cairn.runs import load_weights, read_metrics
from cairn.training import Run, train

if TYPE_CHECKING:
    from cairn.saving import save_model

__all__ = ["CairnError", "Run", "load_weights", "read_metrics", "save_model", "train"]


def __getattr__(name: str) -> Any:
    # The `cairn` command imports this package too, and must not wait for PyTorch to load.
    if name == "save_model":
        return importlib.import_module("cairn.saving").save_model
    raise AttributeError(f"module 'cairn' has no attribute {name!r}")
