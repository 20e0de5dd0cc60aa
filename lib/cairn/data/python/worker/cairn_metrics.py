"""Scores a whole validation with a function or a torchmetrics object of the user's."""

import inspect
import json
from typing import Any

import torch
from cairn_channel import HEADER_BYTES, Channel, Message, Refusal

Batch = dict[str, torch.Tensor]


def the_one_among(names: list[str], usual: tuple[str, ...], what: str) -> str:
    found = [name for name in names if name in usual] or names
    if len(found) != 1:
        raise Refusal(
            f"is a torchmetrics object, and Cairn cannot tell which of {names} is its {what}; "
            "call it from a function whose parameters are named after the two tensors"
        )
    return found[0]


class Metric:
    def __init__(self, metric: Any, request: Message) -> None:
        if isinstance(metric, type) or (
            inspect.isfunction(metric) and not inspect.signature(metric).parameters
        ):
            metric = metric()
        self.metric = metric
        self.accumulates = hasattr(metric, "update") and hasattr(metric, "compute")
        outputs, inputs = request["outputs"], request["inputs"]
        self.varying = request["varying"]
        if self.accumulates:
            targets = ("label", "labels", "target", "targets", "y")
            self.needs = [
                the_one_among(outputs, ("logits", "preds"), "prediction"),
                the_one_among(outputs + inputs, targets, "target"),
            ]
            return
        parameters = inspect.signature(metric).parameters.values()
        self.needs = [
            one.name
            for one in parameters
            if one.name in outputs + inputs or one.default is one.empty
        ]
        if unknown := [name for name in self.needs if name not in outputs + inputs]:
            raise Refusal(
                f"has the parameter {unknown[0]!r}, but each must be named after one of the "
                f"model's outputs {outputs} or inputs {inputs}"
            )

    def describe(self) -> Message:
        direction = getattr(self.metric, "higher_is_better", None)
        return {
            "needs": self.needs,
            "higher_is_better": None if direction is None else bool(direction),
        }

    def score(self, batches: list[Batch]) -> float:
        if self.accumulates:
            self.metric.reset()
            for batch in batches:
                self.metric.update(*(batch[name] for name in self.needs))
            value = self.metric.compute()
        else:
            columns = {name: [batch[name] for batch in batches] for name in self.needs}
            value = self.metric(
                **{
                    name: [row for part in parts for row in part]
                    if name in self.varying
                    else torch.cat(parts)
                    for name, parts in columns.items()
                }
            )
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            raise Refusal(f"must give one number, and not {value!r:.100}") from None


def read_batches(channel: Channel, sizes: list[int]) -> list[Batch]:
    """Each batch is a line of JSON that lists its tensors, and then their bytes."""
    batches, start = [], HEADER_BYTES
    for size in sizes:
        line, _, data = channel.view(start, start + size).numpy().tobytes().partition(b"\n")
        batch, offset = {}, 0
        for name, dtype, shape in json.loads(line):
            batch[name] = tensor = torch.empty(shape, dtype=getattr(torch, dtype))
            tensor.view(-1).view(torch.uint8).numpy().data[:] = data[
                offset : offset + tensor.nbytes
            ]
            offset += tensor.nbytes
        batches.append(batch)
        start += size
    return batches
