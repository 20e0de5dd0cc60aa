"""Saves a module, and perhaps a loss, as a file that Cairn can train."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn

from cairn.archive import write_archive
from cairn.describing import is_narrow
from cairn.determinism import refused_on_gpus
from cairn.errors import CairnError
from cairn.image_models import Loss, Task, trace_image_model
from cairn.jobs import Varying, trace_job
from cairn.program import StrPath, is_in_worker


def save_model(
    module: nn.Module,
    path: StrPath,
    example: Tensor | Mapping[str, Any],
    loss: Loss | None = None,
    *,
    task: Task | None = None,
    varying: Varying | None = None,
) -> None:
    """Writes a .pt2 file for `model.name`. The module is left as it was.

    With a dictionary of tensors as `example`, it saves a job of `task: custom`: `module(**batch)`
    returns the mean loss, or a mapping with `loss`. The example fixes all sizes but the batch's and
    the axes that `varying` gives, as in `{"input_ids": 1}`.

    Otherwise `example` is a batch of images, N x C x H x W. `loss(outputs, targets)` then
    returns the mean loss of a batch, where the targets are the labels, or an autoencoder's inputs.
    For `task="multilabel"` they are N x classes zeros and ones.
    Without `task`, a module that returns a map for each class is for segmentation. One whose first
    output has the shape of its input is an autoencoder if it has a method `encode`. If nothing
    tells the two apart, the config must give the task.

    It raises CairnError, and writes nothing, if the file would not train as the module does.
    """
    if is_in_worker():
        return
    if Path(path).suffix != ".pt2":
        raise CairnError(f"{os.fspath(path)} must end in .pt2, by which Cairn knows such a file")
    require_fitting_arguments(example, loss, task, varying)
    module = getattr(module, "_orig_mod", module)  # From torch.compile.
    require_trainable(module)
    with keeping_modes(module, loss), torch.inference_mode(False), torch.enable_grad():
        resting = list(resting_parts(module))
        module.train()
        for part in resting:
            part.eval()
        if isinstance(example, Mapping):
            programs, description = trace_job(module, example, varying or {})
        else:
            programs, description = trace_image_model(module, example, loss, task)
    if refused := refused_on_gpus(programs.values()):
        warnings.warn(
            f"LibTorch has no deterministic GPU kernel for this use of {', '.join(refused)}, so "
            "on a GPU Cairn will refuse the model unless train.deterministic is false",
            stacklevel=2,
        )
    write_archive(path, programs, description)


def require_fitting_arguments(example: Any, loss: Any, task: Any, varying: Any) -> None:
    if isinstance(example, Mapping):
        if loss is not None or task not in (None, "custom"):
            raise CairnError(
                "with a dictionary as the example, the module returns its own loss and the task is "
                "custom; leave out `loss` and `task`"
            )
    elif not isinstance(example, Tensor) or example.dim() != 4 or len(example) == 0 or varying:
        raise CairnError(
            "the example must be a batch of images, as in torch.randn(2, 3, 224, 224), or for "
            "other inputs and varying sizes a dictionary of the module's arguments"
        )
    elif task not in (None, *get_args(Task)):
        raise CairnError(f"task must be one of {get_args(Task)}, not {task!r}")


def resting_parts(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the frozen parts in evaluation mode within one that trains, such as a teacher."""
    for part in module.children() if module.training else ():
        trains = [parameter.requires_grad for parameter in part.parameters()]
        if not part.training and trains and not any(trains):
            yield part
        yield from resting_parts(part)


def require_trainable(module: nn.Module) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise CairnError("save the module from before torch.jit.script or torch.jit.trace")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise CairnError("the module has no parameters to train")
    tensors = module.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise CairnError(f"{name} in the state_dict is not a tensor with a value")
        is_plain = tensor.dtype == torch.float32 or (is_narrow(tensor) and not tensor.requires_grad)
        if not is_plain and (tensor.is_floating_point() or tensor.is_complex()):
            raise CairnError(
                f"{name} is {tensor.dtype}; Cairn keeps float32, or 16 bits for what is frozen, so "
                "call .float()"
            )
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
