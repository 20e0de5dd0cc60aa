"""Traces a model of images, and perhaps a loss for it."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from cairn.describing import describe, published_preprocessing
from cairn.errors import CairnError
from cairn.tracing import Inputs, Programs, Trace, replace_forward, run_aside, trace, untrained_by

Loss = Callable[[Any, Tensor], Tensor]
Task = Literal["classification", "multilabel", "regression", "segmentation", "autoencoder"]
# The numbers of dimensions that a main output may have, unless it has the shape of the images.
RANKS = {
    "classification": [2],
    "multilabel": [2],
    "regression": [1, 2],
    "segmentation": [4],
    "autoencoder": [],
}


def likely_task(
    module: nn.Module, images: Tensor, output: Any, shapes: list[tuple[int, ...]]
) -> Task:
    if not shapes or len(shapes[0]) != 4:
        return "classification"
    # segmentation_models_pytorch and transformers have these heads, and torchvision this key.
    has_head = hasattr(module, "segmentation_head") or hasattr(module, "decode_head")
    has_key = isinstance(output, dict) and "out" in output
    segments = has_head or has_key or images.shape[1] not in (1, 3)
    return "autoencoder" if shapes[0] == images.shape and not segments else "segmentation"


class Outputs:
    """What a module returns in its present mode, as tensors with the main one first."""

    def __init__(self, module: nn.Module, images: Tensor, task: Task | None) -> None:
        self.module, self.forward = module, module.forward
        output = run_aside(module, images)
        self.leaves, self.structure = pytree.tree_flatten(output)
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, Tensor)]
        shapes = [tuple(self.leaves[place].shape) for place in self.places]
        self.task = task = task or likely_task(module, images, output, shapes)
        if task == "autoencoder" and images.shape in shapes:
            self.places.insert(0, self.places.pop(shapes.index(images.shape)))
        elif not shapes or shapes[0][:1] != images.shape[:1] or len(shapes[0]) not in RANKS[task]:
            raise CairnError(
                f"for images of {tuple(images.shape)}, the module returns the tensors {shapes}; "
                "the first must be N x classes, or N x classes x H x W for segmentation, or have "
                "the shape of the images. It may be in a tuple, a list or a dictionary"
            )
        if task == "autoencoder" and (channels := images.shape[1]) not in (1, 3):
            raise CairnError(f"an autoencoder's frames have 1 or 3 channels, and not {channels}")

    def flat(self, images: Tensor) -> Any:
        leaves = pytree.tree_leaves(self.forward(images))
        tensors = tuple(leaves[place] for place in self.places)
        return tensors[0] if self.structure.is_leaf() else tensors

    def rebuild(self, tensors: tuple[Tensor, ...]) -> Any:
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        return pytree.tree_unflatten(leaves, self.structure)

    def loss_inputs(self, images: Tensor) -> tuple[Tensor, ...]:
        with replace_forward(self.module, self.flat):
            tensors = pytree.tree_leaves(run_aside(self.module, images))
        labels = torch.arange(len(images), device=images.device) % max(tensors[0].shape[1], 2)
        targets = images if self.task == "autoencoder" else labels
        if self.task == "multilabel":
            targets = (labels[:, None] == torch.arange(tensors[0].shape[1]).to(labels)).float()
        return (*(tensor.contiguous().clone() for tensor in tensors), targets.clone())


class FlatLoss(nn.Module):
    def __init__(self, loss: Loss, outputs: Outputs) -> None:
        super().__init__()
        self.loss, self.rebuild = loss, outputs.rebuild

    def forward(self, *tensors: Tensor) -> Tensor:
        value = self.loss(self.rebuild(tensors[:-1]), tensors[-1])
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise CairnError(f"the loss must return one number, the batch's mean, and not {found}")
        return value.reshape(())


def trace_loss(loss: Loss, outputs: Outputs, batches: list[Tensor]) -> Trace:
    flat = FlatLoss(loss, outputs).train(outputs.module.training)
    inputs = [outputs.loss_inputs(images) for images in batches[:2]]
    traced = trace("the loss", flat, inputs, follows_inputs=True)
    # A function that reaches into the model would see its initial weights for ever.
    held = {tensor.data_ptr() for tensor in outputs.module.state_dict().values() if tensor.numel()}
    if any(
        t.requires_grad or t.data_ptr() in held for t in [*flat.parameters(), *traced.constants()]
    ):
        raise CairnError(
            "the loss uses parameters or the model's tensors, which it would not see change; keep "
            "them in the model, and return what the loss needs among the outputs"
        )
    return traced


def trace_training(
    outputs: Outputs, batches: list[Tensor], loss: Loss | None
) -> tuple[Programs, list[str]]:
    """Returns the graphs, and the names of the parameters that the loss does not reach."""
    programs, used = {}, [0]
    if loss is not None:
        traced = trace_loss(loss, outputs, batches)
        programs["loss"] = traced.program
        used = [i for i in range(len(outputs.places)) if f"input {i}" in traced.reached]
    inputs: list[Inputs] = [(images,) for images in batches[:2]]
    with replace_forward(outputs.module, outputs.flat):
        traced = trace("the model in training mode", outputs.module, inputs, used, has_state=True)
    return {"train": traced.program, **programs}, untrained_by(traced, outputs.module)


def trace_evaluation(training: Outputs, batches: list[Tensor], loss: Loss | None) -> Programs:
    module = training.module
    inputs: list[Inputs] = [(images,) for images in batches]
    outputs = Outputs(module, batches[0], training.task)
    with replace_forward(module, outputs.flat):
        programs = {"model": trace("the model in evaluation mode", module, inputs, []).program}
    # A loss that was written for other outputs could misread these without an error.
    if loss is not None and (outputs.structure, outputs.places) == (
        training.structure,
        training.places,
    ):
        programs["validation_loss"] = trace_loss(loss, outputs, batches).program
    encode = getattr(module, "encode", None) or getattr(module, "encoder", None)
    if training.task == "autoencoder" and callable(encode):
        with replace_forward(module, lambda images: pytree.tree_leaves(encode(images))[0]):
            programs["encode"] = trace("the model's encoder", module, inputs, []).program
    return programs


def trace_image_model(
    module: nn.Module, example: Tensor, loss: Loss | None, task: Task | None
) -> tuple[Programs, dict[str, Any]]:
    """Returns the graphs and their description. The module must be in training mode."""
    # The graphs are made for the first batch, and are checked on the others.
    images = example.detach()[:5].to(next(module.parameters()).device, torch.float32)
    batches = [images[torch.arange(size) % len(images)].contiguous() for size in (4, 5, 1)]
    training = Outputs(module, batches[0], task)
    if loss is not None and training.task in ("regression", "segmentation"):
        raise CairnError(
            f"task: {training.task} has Cairn's losses; for one of your own, return it from the "
            "module, and give a dictionary as the example"
        )
    programs, untrained = trace_training(training, batches, loss)
    module.eval()
    programs |= trace_evaluation(training, batches, loss)
    description = describe(module, programs, untrained) | published_preprocessing(module)
    if task is None and training.task == "autoencoder" and not hasattr(module, "encode"):
        warnings.warn(
            "the module returns the shape of its input, as an autoencoder does but also a model "
            'for segmentation; pass task="autoencoder" for the one, or task="segmentation" for '
            "the other",
            stacklevel=3,
        )
        description["task_is_unsure"] = True
    return programs, {"task": training.task, "input": images.shape[1:], **description}
