"""Reads what a run has left, on a disk or in a bucket."""

import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cairn.errors import CairnError
from cairn.program import StrPath, run_program

if TYPE_CHECKING:
    import torch

Module = TypeVar("Module", bound="torch.nn.Module")


def read_metrics(run: StrPath, event: str | None = None) -> list[dict[str, Any]]:
    """Returns the lines of the run's metrics.jsonl, or those of one event, such as "eval"."""
    lines = run_program("metrics", "--", run).split("\n")[:-1]
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


def load_weights(module: Module, source: StrPath, *, ema: bool | None = None) -> Module:
    """Loads trained weights into `module`, whose names must all match, and returns it.

    `source` is a run folder, its `best`, a checkpoint or an exported folder. Unless `ema` says,
    `best` gives the weights that earned that place, and the others their live weights.
    """
    import torch

    flags = [] if ema is None else ["--ema" if ema else "--no-ema"]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "weights.pth")
        run_program("export", "-o", file, *flags, "--", source)
        saved = torch.load(file, weights_only=True)["state_dict"]
    # TorchScript cannot tell which buffers a state_dict leaves out.
    for name in dict(module.named_buffers()).keys() - module.state_dict().keys():
        saved.pop(name, None)
    try:
        module.load_state_dict(saved, strict=True)
    except RuntimeError as error:
        raise CairnError(f"{os.fspath(source)} does not fit this module: {error}") from error
    return module
