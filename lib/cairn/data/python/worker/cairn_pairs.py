"""Turns items into the images and targets of the built-in tasks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from cairn_batches import as_tensor
from cairn_channel import Channel, Message, Refusal, name_of

MOST_CLASSES = 1_000_000
IGNORED = 255


def as_image(value: Any, *, keeps_grey: bool) -> torch.Tensor:
    """Returns bytes as height x width x 3, and floats as channels x height x width."""
    if hasattr(value, "getbands"):  # Pillow's
        if value.mode.startswith(("I", "F")):
            raise Refusal(f"has an image of mode {value.mode}; convert it to bytes or to a tensor")
        value = np.array(value.convert("RGB"))
    try:
        image = as_tensor(value)
    except Refusal as problem:
        raise Refusal(f"has an image that {problem}") from None
    if image.dim() == 2:
        image = image[None] if isinstance(value, torch.Tensor) else image[..., None]
    axes = (0, 2) if isinstance(value, torch.Tensor) else (2, 0)
    axis = next((one for one in axes if image.dim() == 3 and image.shape[one] in (1, 3)), None)
    is_bytes = image.dtype == torch.uint8
    if axis is None and image.dim() == 3 and not is_bytes:
        axis = axes[0]
    if axis is None or image.numel() == 0 or not (is_bytes or image.is_floating_point()):
        raise Refusal(
            f"has an image of {list(image.shape)} in {name_of(image.dtype)}, but it must have one "
            "or three channels of bytes, or any of floats; for other inputs, use task: custom"
        )
    wanted = 2 if is_bytes else 0
    if axis != wanted:
        image = image.movedim(axis, wanted)
    if image.shape[wanted] == 1 and (is_bytes or not keeps_grey):
        image = image.expand((-1, -1, 3) if is_bytes else (3, -1, -1))
    return image


def as_class(value: Any) -> int:
    number = value.item() if hasattr(value, "item") and np.prod(value.shape) == 1 else value
    if not isinstance(number, int | float) or not 0 <= number < MOST_CLASSES or number % 1:
        raise Refusal(f"has the label {value!r:.60}, which is not the number of a class")
    return int(number)


def as_marks(value: Any) -> list[int]:
    marks = np.asarray(value)
    if marks.ndim != 1 or not np.isin(marks, (0, 1)).all():
        raise Refusal("must have a 0 or a 1 for each class as its labels")
    return [int(mark) for mark in marks]


def as_numbers(value: Any) -> list[float | None]:
    """A missing one is None, since JSON has no NaN."""
    try:
        numbers = np.asarray(value, dtype=float).reshape(-1)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.size == 0 or np.isinf(numbers).any():
        raise Refusal(f"has the target {value!r:.60}, which is not a number or a list of them")
    return [None if np.isnan(number) else number for number in numbers.tolist()]


def as_mask(value: Any) -> torch.Tensor:
    """Returns height x width class numbers."""
    mask = np.asarray(value)
    if mask.ndim == 3 and 1 in (mask.shape[0], mask.shape[2]):
        mask = mask[0] if mask.shape[0] == 1 else mask[..., 0]
    if mask.ndim != 2 or mask.size == 0 or mask.dtype.kind not in "biuf":
        raise Refusal(f"has a mask of {list(mask.shape)}, but it must be height x width numbers")
    numbers = mask.astype(np.int16)
    if (numbers != mask).any():
        raise Refusal("has a mask with values that are no class numbers; do not scale or smooth it")
    return torch.from_numpy(np.ascontiguousarray(numbers))


def highest_class(mask: torch.Tensor) -> int:
    return int(mask.masked_fill(mask == IGNORED, 0).max().clamp(min=0))


def as_boxes(value: Any, image: torch.Tensor) -> list[list[float]]:
    """Returns each box in shares of the image, then its class, and whether it is a crowd."""
    if not isinstance(value, Mapping) or not {"boxes", "labels"} <= value.keys():
        raise Refusal("must have a dictionary of 'boxes' and 'labels' as its target")
    height, width, _ = image.shape
    boxes = np.asarray(value["boxes"], dtype=float).reshape(-1, 4)
    crowds = value.get("iscrowd", [0] * len(boxes))
    if not len(boxes) == len(value["labels"]) == len(crowds):
        raise Refusal("has other numbers of boxes and of labels")
    is_other_format = getattr(getattr(value["boxes"], "format", None), "name", "XYXY") != "XYXY"
    is_in_shares = len(boxes) > 0 and boxes.max() <= 1
    if is_other_format or is_in_shares or not (boxes[:, 2:] >= boxes[:, :2]).all():
        raise Refusal("has a box that is not left, top, right and bottom in pixels")
    shares = boxes / [width, height, width, height]
    rows = zip(shares.tolist(), value["labels"], crowds, strict=True)
    return [[*box, as_class(label), int(crowd)] for box, label, crowd in rows]


def class_names(dataset: Any) -> list[str]:
    """Returns the attribute `classes` of the dataset, or of the one that it is a part of."""
    while isinstance(dataset, torch.utils.data.Subset | torch.utils.data.ConcatDataset):
        dataset = (
            dataset.dataset if isinstance(dataset, torch.utils.data.Subset) else dataset.datasets[0]
        )
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return []
    return list(map(str, names))


def listed_labels(dataset: Any) -> list[int]:
    """Returns the attribute `targets`, in which torchvision's datasets have every label."""
    if type(dataset) is torch.utils.data.Subset:
        whole = listed_labels(dataset.dataset)
        return [whole[index] for index in dataset.indices] if whole else []
    if not getattr(type(dataset).__getitem__, "__module__", "").startswith("torchvision."):
        return []
    is_plain = hasattr(dataset, "targets") and dataset.target_transform is None
    labels = np.asarray(dataset.targets if is_plain else [], dtype=object).tolist()
    return labels if all(type(label) is int for label in labels) else []


class Pairs:
    def __init__(self, request: Message) -> None:
        self.labels, self.keeps_grey = request["labels"], request["keeps_grey"]

    def convert(self, item: Any) -> tuple[torch.Tensor, Any]:
        if isinstance(item, Mapping):
            raise Refusal(
                "is a dictionary, which is for task: custom and a model that was saved with one; "
                "the other tasks take (image, label)"
            )
        is_sequence = isinstance(item, tuple | list)
        if self.labels == "none":
            return as_image(item[0] if is_sequence else item, keeps_grey=self.keeps_grey), None
        if not is_sequence or len(item) != 2:
            raise Refusal("must be a pair of an image and its label")
        image = as_image(item[0], keeps_grey=self.keeps_grey)
        if self.labels == "boxes":
            return image, as_boxes(item[1], image)
        read: Any = {"class": as_class, "classes": as_marks, "numbers": as_numbers, "mask": as_mask}
        return image, read[self.labels](item[1])

    def hand_over(self, items: list[tuple[torch.Tensor, Any]], channel: Channel) -> Message:
        """Images that are alike go as one tensor, and others each as a batch of one."""
        images = [image for image, _ in items]
        are_alike = len({(image.shape, image.dtype) for image in images}) == 1
        groups = [images] if are_alike else [[image] for image in images]
        are_floats = [group[0].is_floating_point() for group in groups]
        with torch.no_grad():
            for group, has_floats in zip(groups, are_floats, strict=True):
                dtype = torch.float32 if has_floats else torch.uint8
                rows = group if group[0].dtype == dtype else [image.to(dtype) for image in group]
                torch.stack(rows, out=channel.place([len(rows), *rows[0].shape], dtype))
        targets = [target for _, target in items]
        if self.labels == "mask":
            for mask in targets:
                channel.place([1, *mask.shape], mask.dtype).copy_(mask)
            targets = list(map(highest_class, targets))
        return {"are_floats": are_floats, "targets": targets}
