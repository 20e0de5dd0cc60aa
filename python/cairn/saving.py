"""Saves a module, and perhaps a loss, as a file that Cairn can train."""

import contextlib
import fnmatch
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from cairn.archive import write_archive
from cairn.determinism import refused_on_gpus
from cairn.errors import CairnError
from cairn.program import StrPath
from cairn.tracing import Inputs, Trace, replace_forward, run_aside, trace

Loss = Callable[[Any, Tensor], Tensor]
Task = Literal["classification", "multilabel", "autoencoder"]
Programs = dict[str, torch.export.ExportedProgram]


def save_model(
    module: nn.Module,
    path: StrPath,
    example: Tensor,
    loss: Loss | None = None,
    *,
    task: Task | None = None,
) -> None:
    """Writes a .pt2 file for `model.name`. The module is left as it was.

    `example` is a batch of inputs, N x C x H x W, which fixes all but N. `loss(outputs, targets)`
    returns the mean loss of a batch, where the targets are the labels, or an autoencoder's inputs.
    For `task="multilabel"` they are N x classes zeros and ones.
    Without `task`, a module whose first output has the shape of its input is an autoencoder if it
    has a method `encode`. If it has none, the config must say `task: autoencoder`.
    It raises CairnError, and writes nothing, if the file would not train as the module does.
    """
    if Path(path).suffix != ".pt2":
        raise CairnError(f"{os.fspath(path)} must end in .pt2, by which Cairn knows such a file")
    if not isinstance(example, Tensor) or example.dim() != 4 or len(example) == 0:
        raise CairnError("the example must be a batch of images, as in torch.randn(2, 3, 224, 224)")
    if task not in (None, *get_args(Task)):
        raise CairnError(f"task must be one of {get_args(Task)}, not {task!r}")
    module = getattr(module, "_orig_mod", module)  # From torch.compile.
    require_trainable(module)
    # The graphs are made for the first batch, and are checked on the others.
    device = next(module.parameters()).device
    images = example.detach()[:5].to(device, torch.float32)
    batches = [images[torch.arange(size) % len(images)].contiguous() for size in (4, 5, 1)]

    with keeping_modes(module, loss), torch.inference_mode(False), torch.enable_grad():
        module.train()
        training = Outputs(module, batches[0], task)
        programs, untrained = trace_training(training, batches, loss)
        module.eval()
        programs |= trace_evaluation(training, batches, loss)
    if refused := refused_on_gpus(programs.values()):
        warnings.warn(
            f"LibTorch has no deterministic GPU kernel for this use of {', '.join(refused)}, so "
            "on a GPU Cairn will refuse the model unless train.deterministic is false",
            stacklevel=2,
        )
    description = describe(module, programs, untrained)
    if task is None and training.task == "autoencoder" and not hasattr(module, "encode"):
        warnings.warn(
            "the module returns the shape of its input, as an autoencoder does but also a model "
            "for segmentation, which Cairn does not train; if it is an autoencoder, pass "
            'task="autoencoder"',
            stacklevel=2,
        )
        description["task_is_unsure"] = True
    write_archive(path, programs, {"task": training.task, "input": images.shape[1:], **description})


def require_trainable(module: nn.Module) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise CairnError("save the module from before torch.jit.script or torch.jit.trace")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise CairnError("the module has no parameters to train")
    tensors = module.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise CairnError(f"{name} in the state_dict is not a tensor with a value")
        if tensor.dtype != torch.float32 and (tensor.is_floating_point() or tensor.is_complex()):
            raise CairnError(f"{name} is {tensor.dtype}; Cairn keeps float32, so call .float()")
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._NormBase) and (
            layer.track_running_stats and layer.momentum is None
        ):
            raise CairnError(
                f"{name} has momentum=None, which cannot be exported; give it a number"
            )


@contextlib.contextmanager
def keeping_modes(*owners: object) -> Iterator[None]:
    modules = [one for owner in owners if isinstance(owner, nn.Module) for one in owner.modules()]
    modes = [(module, module.training) for module in modules]
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


class Outputs:
    """What a module returns in its present mode, as tensors with the main one first."""

    def __init__(self, module: nn.Module, images: Tensor, task: Task | None) -> None:
        self.module, self.forward = module, module.forward
        self.leaves, self.structure = pytree.tree_flatten(run_aside(module, images))
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, Tensor)]
        shapes = [tuple(self.leaves[place].shape) for place in self.places]
        if task is None:
            task = "autoencoder" if shapes[:1] == [images.shape] else "classification"
        self.task = task
        if task == "autoencoder" and images.shape in shapes:
            self.places.insert(0, self.places.pop(shapes.index(images.shape)))
        elif task == "autoencoder" or not shapes or shapes[0][:-1] != images.shape[:1]:
            raise CairnError(
                f"for images of {tuple(images.shape)}, the module returns the tensors {shapes}; "
                "the first must be N x classes, or have the shape of the images. It may be in a "
                "tuple, a list or a dictionary"
            )
        channels, height, width = images.shape[1:]
        if task != "autoencoder" and (channels != 3 or height != width):
            raise CairnError(
                f"Cairn gives a classifier square images with 3 channels, and the example is "
                f"{channels} x {height} x {width}; a model for grey images can begin with "
                "x.mean(1, keepdim=True)"
            )
        if channels not in (1, 3):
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
    traced = trace("the loss", flat, [outputs.loss_inputs(images) for images in batches[:2]])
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
    names = [name for name, _ in outputs.module.named_parameters()]
    untrained = [name for name in names if name not in traced.reached]
    if untrained == names:
        raise CairnError("the loss has no gradient for any of the module's parameters")
    return {"train": traced.program, **programs}, untrained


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


def choose_head(module: nn.Module, program: torch.export.ExportedProgram, names: list[str]) -> str:
    """Returns timm's classifier, or the decoder, or the module of the last parameter to be used."""
    classifier = getattr(module, "get_classifier", lambda: None)()
    for path, layer in module.named_modules():
        is_known = layer is classifier or (path == "decoder" and classifier is None)
        if is_known and any(name.startswith(f"{path}.") for name in names):
            return str(path)
    targets = program.graph_signature.inputs_to_parameters
    used = [targets.get(x.name) for node in program.graph.nodes for x in node.all_input_nodes]
    last = next((name for name in reversed(used) if name in names), names[-1])
    return last.rpartition(".")[0] or last


def number_layers(module: nn.Module) -> dict[str, int]:
    """Returns the layer of each parameter by timm's rules, if the module is one of timm's."""
    if not hasattr(module, "group_matcher"):
        return {}
    from timm.models import group_parameters

    matcher: Any = module.group_matcher
    return dict(group_parameters(module, matcher(coarse=False), reverse=True))


def describe(module: nn.Module, programs: Programs, untrained: list[str]) -> dict[str, Any]:
    """Returns what the graphs do not say. docs/python.md lists the fields."""
    state = module.state_dict(keep_vars=True)
    parameters = [name for name, _ in module.named_parameters()]
    first_names = {id(state.get(name)): name for name in reversed([*parameters, *state])}
    own = dict(module.named_parameters(remove_duplicate=False))
    own_names = own.keys() | dict(module.named_buffers(remove_duplicate=False)).keys()
    if strange := sorted((state.keys() - own_names) | (own.keys() - state.keys())):
        raise CairnError(f"the module's state_dict renames or leaves out {', '.join(strange[:5])}")
    aliases = {name: first_names[id(tensor)] for name, tensor in state.items()}
    aliases = {name: first for name, first in aliases.items() if name != first}

    patterns: set[str] = getattr(module, "no_weight_decay", set)()
    trained = [name for name in parameters if name not in untrained]
    limits = [r.upper for p in programs.values() for r in batch_ranges(p) if r.upper.is_Integer]
    return {
        "max_batch": int(min([2**31, *limits])),
        "head": choose_head(module, programs["model"], trained),
        "parameters": parameters,
        "buffers": [name for name in state if name not in own and name not in aliases],
        "aliases": aliases,
        "untrained": untrained,
        "no_weight_decay": [n for n in parameters if any(fnmatch.fnmatch(n, p) for p in patterns)],
        "layers": number_layers(module),
        **published_preprocessing(module),
    }


def published_preprocessing(module: nn.Module) -> dict[str, Any]:
    """Returns how timm's models in the module want their images, also from within a wrapper."""
    found: list[dict[str, Any]] = []
    for part in module.modules():
        published = getattr(part, "pretrained_cfg", None) or {}
        values = {name: list(published.get(name, [])) for name in ("mean", "std")}
        if 0.25 <= published.get("crop_pct", 0) <= 1:
            values["crop_pct"] = published["crop_pct"]
        if published.get("interpolation") in ("bilinear", "bicubic"):
            values["interpolation"] = published["interpolation"]
        if len(values["mean"]) == len(values["std"]) == 3:
            found.append(values)
    if len({(*one["mean"], *one["std"]) for one in found}) == 1:
        return found[0]
    # Those of transformers know where they come from, but leave the images to a processor.
    names = [
        getattr(getattr(part, "config", None), "name_or_path", "") for part in module.modules()
    ]
    return {"mean": [], "std": [], "lacks_preprocessing": bool(found) or any(names)}


def batch_ranges(program: torch.export.ExportedProgram) -> list[Any]:
    """Returns the range of batch sizes for which the graph holds, or nothing if it is not known."""
    last_input = [node for node in program.graph.nodes if node.op == "placeholder"][-1]
    size = last_input.meta["val"].shape[0].node.expr
    return [bounds for symbol, bounds in program.range_constraints.items() if symbol == size]
