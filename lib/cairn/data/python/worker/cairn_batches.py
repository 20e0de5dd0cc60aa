"""Turns items into the named tensors of a custom task."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from cairn_channel import Channel, Message, Refusal, name_of


def as_tensor(value: Any) -> torch.Tensor:
    if type(value) is torch.Tensor:
        return value
    if isinstance(value, torch.Tensor):  # MONAI and torchvision have subclasses.
        return value.as_subclass(torch.Tensor)
    # A flipped array has negative strides, which a tensor cannot have.
    array = np.require(value, requirements=["C", "W"])
    if array.dtype.kind not in "biufc":
        raise Refusal(f"is a {type(value).__name__} that does not hold numbers")
    return torch.from_numpy(array)


class Input:
    """One of the tensors that the model was saved for."""

    def __init__(self, described: Message, padding: float | None) -> None:
        self.name, self.padding = described["name"], padding
        self.dtype: torch.dtype = getattr(torch, described["type"])
        self.bounds = list(zip(described["least"], described["most"], strict=True))
        self.seen: set[tuple[torch.Size, torch.dtype]] = set()

    def take(self, item: Any) -> Any:
        try:
            return item[self.name]
        except (KeyError, TypeError, IndexError):
            is_mapping = isinstance(item, Mapping)
            has = f"has only {list(item)}" if is_mapping else f"is a {type(item).__name__}"
            raise Refusal(f"must be a dictionary with {self.name!r}, but {has}") from None

    def check(self, shape: torch.Size, dtype: torch.dtype, *, is_whole: bool) -> None:
        """Padding may still lengthen a sample that is not whole."""
        if dtype.is_floating_point and not (self.dtype.is_floating_point or self.dtype.is_complex):
            raise Refusal(f"is {name_of(dtype)}, but the example's is {name_of(self.dtype)}")
        if dtype == torch.uint8 and len(shape) > 1 and self.dtype.is_floating_point:
            raise Refusal("is uint8, but the example's has floats; scale it as the model expects")
        if len(shape) == len(self.bounds) and all(
            (least if is_whole or least == most else 0) <= size <= most
            for size, (least, most) in zip(shape, self.bounds, strict=True)
        ):
            return
        wanted = [
            str(least)
            if least == most
            else f"{least} or more"
            if most >= 2**31
            else f"{least} to {most}"
            for least, most in self.bounds
        ]
        hint = "; if its size varies, say so with `varying` in cairn.save_model"
        raise Refusal(
            f"has the shape {list(shape)}, but the model takes [{', '.join(wanted)}]"
            + (hint if all(least == most for least, most in self.bounds) else "")
        )

    def tensor_of(self, item: Any) -> torch.Tensor:
        value = self.take(item)
        try:
            tensor = as_tensor(value)
            if (kind := (tensor.shape, tensor.dtype)) not in self.seen:
                self.check(*kind, is_whole=False)
                self.seen.add(kind)
        except Refusal as problem:
            raise Refusal(f"has a {self.name!r} that {problem}") from None
        return tensor

    def stack(self, rows: list[torch.Tensor], channel: Channel) -> None:
        shapes = {row.shape for row in rows}
        shape = [
            max(least, *sizes) for (least, _), *sizes in zip(self.bounds, *shapes, strict=True)
        ]
        batch = channel.place([len(rows), *shape], self.dtype)
        if shapes == {batch.shape[1:]} and all(row.dtype == self.dtype for row in rows):
            torch.stack(rows, out=batch)
            return
        if shapes != {batch.shape[1:]}:
            if self.padding is None:
                raise Refusal(
                    f"has sizes of {self.name!r} that differ; give the value that fills the rest, "
                    f"as in data.padding: {{{self.name}: 0}}, or name a function in data.collate"
                )
            batch.fill_(self.padding if self.dtype.is_floating_point else int(self.padding))
        for place, row in zip(batch, rows, strict=True):
            place[tuple(map(slice, row.shape))].copy_(row)

    def copy(self, collated: Any, count: int, channel: Channel) -> None:
        value = self.take(collated)
        try:
            tensor = as_tensor(value)
            if tensor.shape[:1] != (count,):
                raise Refusal(f"has the shape {list(tensor.shape)}, and not a row for each sample")
            self.check(tensor.shape[1:], tensor.dtype, is_whole=True)
        except Refusal as problem:
            raise Refusal(f"has a {self.name!r} that {problem}") from None
        channel.place(tensor.shape, self.dtype).copy_(tensor)


class Batches:
    def __init__(self, request: Message, collate: Callable[[list[Any]], Any] | None) -> None:
        self.inputs = [Input(one, request["padding"].get(one["name"])) for one in request["inputs"]]
        self.collate = collate

    def convert(self, item: Any) -> Any:
        return item if self.collate else [one.tensor_of(item) for one in self.inputs]

    def hand_over(self, items: list[Any], channel: Channel) -> Message:
        collated = self.collate(items) if self.collate else None
        with torch.no_grad():
            for number, one in enumerate(self.inputs):
                if self.collate:
                    one.copy(collated, len(items), channel)
                else:
                    one.stack([item[number] for item in items], channel)
        return {}
