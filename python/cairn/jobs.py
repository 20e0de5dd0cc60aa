"""Traces a module that takes named tensors and returns its own loss."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from cairn.describing import describe
from cairn.errors import CairnError
from cairn.tracing import (
    Inputs,
    Programs,
    compare,
    replace_forward,
    run_aside,
    size_bounds,
    trace,
    untrained_by,
)

Varying = Mapping[str, int | Sequence[int]]
# The fields of the events that the loss's terms go into.
TAKEN = {"event", "step", "epoch", "lr", "grad_norm", "skipped", "samples_per_s", "loss_scale"}
TAKEN |= {"samples", "kernel_fallback", "path", "error"}


class Example:
    """The module's arguments: tensors with a row for each sample, and flags."""

    def __init__(self, given: Mapping[str, Any], varying: Varying, device: torch.device) -> None:
        self.flags = {name: v for name, v in given.items() if v is None or isinstance(v, bool)}
        self.tensors: dict[str, Tensor] = {}
        for name, value in given.items():
            if isinstance(value, Tensor) and value.dim() > 0 and len(value) > 0:
                self.tensors[name] = value.detach().as_subclass(Tensor).to(device)
            elif name not in self.flags:
                raise CairnError(
                    f"{name!r} in the example must be a tensor with a row for each sample; the "
                    "dataset may have other keys, but leave them out of the example"
                )
        lengths = {name: len(tensor) for name, tensor in self.tensors.items()}
        if len(set(lengths.values())) != 1:
            raise CairnError(
                f"the example's tensors need a row for each sample, but have {lengths}"
            )
        self.axes: dict[str, list[int]] = {name: [] for name in self.tensors}
        for name, axes in varying.items():
            dims = self.tensors[name].dim() if name in self.tensors else 0
            listed = [axes] if isinstance(axes, int) else axes
            self.axes[name] = [axis + dims * (axis < 0) for axis in listed]
            if not all(
                0 < axis < dims and self.tensors[name].size(axis) > 1 for axis in self.axes[name]
            ):
                raise CairnError(
                    f"`varying` must name tensors of the example, and axes after the batch's that "
                    f"are at least 2 long there, and not {name!r}: {axes}"
                )

    def batch(self, size: int, resize: Callable[[int], int] = int) -> Inputs:
        """Repeats or cuts the example, to that many samples and other varying sizes."""
        batch = []
        for name, tensor in self.tensors.items():
            lengths = {0: size} | {axis: resize(tensor.size(axis)) for axis in self.axes[name]}
            for axis, length in lengths.items():
                places = torch.arange(length, device=tensor.device) % tensor.size(axis)
                tensor = tensor.index_select(axis, places)
            batch.append(tensor.contiguous())
        return tuple(batch)


class CrossEntropies(TorchFunctionMode):
    """Notes each mean cross-entropy over class numbers, with what it was divided by."""

    def __init__(self) -> None:
        self.found: list[tuple[Tensor, Tensor, Tensor | None, int]] = []

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        result = call(*args, **options)
        if call is nn.functional.cross_entropy and options["reduction"] == "mean":
            self.found.append((result, args[1], options["weight"], options["ignore_index"]))
        return result

    def weight_of(self, loss: Tensor) -> Tensor | None:
        for result, targets, weights, ignored in self.found:
            if result is loss and not targets.is_floating_point():
                counts = targets != ignored
                each = counts if weights is None else weights[targets * counts] * counts
                return each.sum(dtype=torch.float32)
        return None


class Dependence(TorchDispatchMode):
    """Follows whose values, of the inputs', have gone into each tensor."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        # The storages are kept, so that no other gets the address of one.
        self.sources: dict[int, tuple[object, set[int]]] = {}
        for place, tensor in enumerate(inputs):
            self.add(tensor, {place})

    def of(self, values: Any) -> set[int]:
        tensors = [one for one in pytree.tree_leaves(values) if isinstance(one, Tensor)]
        found = [self.sources.get(one.untyped_storage().data_ptr()) for one in tensors]
        return {place for one in found if one for place in one[1]}

    def add(self, tensor: Tensor, places: set[int]) -> None:
        storage = tensor.untyped_storage()
        self.sources.setdefault(storage.data_ptr(), (storage, set()))[1].update(places)

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        places = self.of((args, kwargs))
        for one in pytree.tree_leaves(result):
            if isinstance(one, Tensor):
                self.add(one, places)
        return result


class Job:
    """A module in its present mode, as a function from a flat list of tensors to another."""

    def __init__(self, module: nn.Module, example: Example) -> None:
        self.module, self.forward, self.example = module, module.forward, example
        self.first, self.second = example.batch(4), self.resized_batch()
        seen = [self.aside(self.call, batch) for batch in (self.first, self.second)]
        tensors = {name: one for name, one in seen[0].items() if name not in ("loss", "weight")}
        self.has_weight = "weight" in seen[0]
        self.terms = [name for name, one in tensors.items() if one.shape == ()]
        shapes = {name: [one[name].shape for one in seen] for name in tensors}
        self.outputs = [name for name, (a, b) in shapes.items() if (a[:1], b[:1]) == ((4,), (5,))]
        self.varying_outputs = [n for n in self.outputs if shapes[n][0][1:] != shapes[n][1][1:]]
        self.rows = {n: shapes[n][0][1:] for n in self.outputs if n not in self.varying_outputs}
        if taken := [n for n in self.terms + self.outputs if n in TAKEN or n.startswith("ema_")]:
            raise CairnError(f"the module returns {taken[0]!r}, a name that Cairn uses; rename it")

    def aside(self, function: Callable[..., Any], batch: Inputs) -> Any:
        with replace_forward(self.module, function):
            return run_aside(self.module, *batch)

    def resized_batch(self) -> Inputs:
        """Models have a longest input, and images must often divide by some number."""
        shorter = self.example.batch(5, lambda size: size // 2 if size > 3 else 2 * size)
        try:
            self.aside(self.call, shorter)
        except CairnError:
            return self.example.batch(5, lambda size: 2 * size)
        return shorter

    def call(self, *tensors: Tensor) -> dict[str, Tensor]:
        """Returns the tensors and the numbers among the module's results, by their names."""
        arguments = dict(zip(self.example.tensors, tensors, strict=True))
        with CrossEntropies() as entropies:
            result = self.forward(**arguments, **self.example.flags)
        results = dict(result) if isinstance(result, Mapping) else {"loss": result}
        loss = results.get("loss")
        if not isinstance(loss, Tensor) or loss.shape not in ((), (1,)):
            found = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise CairnError(
                "the module must return the batch's mean loss, or a mapping with that as 'loss', "
                f"but it gives {found if 'loss' in results else list(results)}"
            )
        if "weight" not in results:
            results["weight"] = entropies.weight_of(loss)
        for name, value in results.items():
            if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
                results[name] = loss.new_zeros((), dtype=torch.float32) + cast(float, value)
        results["loss"] = loss.reshape(())
        if isinstance(results["weight"], Tensor):
            results["weight"] = results["weight"].reshape(())
        return {name: one for name, one in results.items() if isinstance(one, Tensor)}

    def outputs_in(self, results: dict[str, Tensor]) -> list[Tensor]:
        """For a single sample, `squeeze()` takes the batch's axis too, so that is put back."""
        return [
            results[name].reshape(-1, *self.rows[name]) if name in self.rows else results[name]
            for name in self.outputs
        ]

    def scalars(self) -> dict[str, Any]:
        return {"has_weight": self.has_weight, "terms": self.terms}

    def flat(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = self.call(*tensors)
        scalars = ["loss", *["weight"] * self.has_weight, *self.terms]
        outputs = [] if self.module.training else self.outputs_in(results)
        return (*(results[name].float() for name in scalars), *outputs)

    def batches(self) -> list[Inputs]:
        """The graph is made for the first, and is checked on the others."""
        single = self.example.batch(1)
        try:
            self.aside(self.call, single)
        except CairnError:
            return [self.first, self.second]
        return [self.first, self.second, single]

    def inputs_of_outputs(self) -> list[int]:
        def follow(*tensors: Tensor) -> Any:
            with Dependence(tensors) as dependence:
                results = self.call(*tensors)
            return dependence.of([results[name] for name in self.outputs])

        needed = self.aside(follow, self.first)
        # A model may skip a mask that hides nothing, or an input that is all alike.
        blank = tuple(torch.zeros_like(tensor) for tensor in self.first)
        try:
            needed |= self.aside(follow, blank)
        except CairnError:  # Then only some of its inputs may be zeros.
            for place, zeros in enumerate(blank):
                with contextlib.suppress(CairnError):
                    mixed = (*self.first[:place], zeros, *self.first[place + 1 :])
                    needed |= self.aside(follow, mixed)
        return sorted(needed)

    def trace_prediction(self, needed: list[int], batches: list[Inputs]) -> ExportedProgram:
        """The other inputs are made up as zeros, and then drop out with the loss."""
        tensors, axes = list(self.example.tensors.values()), list(self.example.axes.values())
        partners = {
            tensors[p].size(axis): (i, axis) for i, p in enumerate(needed) for axis in axes[p]
        }

        def predict(*given: Tensor) -> tuple[Tensor, ...]:
            def blank(place: int) -> Tensor:
                shape = [given[0].size(0), *tensors[place].shape[1:]]
                for axis in axes[place]:
                    if partner := partners.get(shape[axis]):
                        shape[axis] = given[partner[0]].size(partner[1])
                return given[0].new_zeros(shape, dtype=tensors[place].dtype)

            inputs = dict(zip(needed, given, strict=True))
            results = self.call(
                *(inputs[p] if p in inputs else blank(p) for p in range(len(tensors)))
            )
            return tuple(self.outputs_in(results))

        what = "the model's predictions"
        inputs = [tuple(batch[place] for place in needed) for batch in batches]
        with replace_forward(self.module, predict):
            program = trace(what, self.module, inputs, []).program
            drop_unused_steps(program)
            compare(what, self.module, program, inputs[1], [])
        return program


def drop_unused_steps(program: ExportedProgram) -> None:
    """A step that writes to a tensor stays, since it may write through a view."""
    for node in program.graph.nodes:
        for source in node.all_input_nodes:
            source.users.setdefault(node)  # torch.export leaves some out.
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()


def describe_inputs(
    example: Example, programs: Programs, needed: list[int]
) -> list[dict[str, Any]]:
    described = []
    for place, (name, tensor) in enumerate(example.tensors.items()):
        bounds = [
            [size_bounds(programs[mode], place, axis) for mode in ("train", "model")]
            for axis in range(1, tensor.dim())
        ]
        described.append(
            {
                "name": name,
                "type": str(tensor.dtype).removeprefix("torch."),
                "sizes": tensor.shape[1:],
                "least": [max(least for least, _ in both) for both in bounds],
                "most": [min(most for _, most in both) for both in bounds],
                "is_for_prediction": place in needed,
            }
        )
    return described


def trace_job(
    module: nn.Module, given: Mapping[str, Any], varying: Varying
) -> tuple[Programs, dict[str, Any]]:
    """Returns the graphs and their description. The module must be in training mode."""
    example = Example(given, varying, next(module.parameters()).device)
    training = Job(module, example)
    batches = training.batches()
    with replace_forward(module, training.flat):
        traced = trace("the model in training mode", module, batches, has_state=True)
    programs = {"train": traced.program}

    module.eval()
    scoring = Job(module, example)
    batches = scoring.batches()
    with replace_forward(module, scoring.flat):
        programs["model"] = trace("the model in evaluation mode", module, batches, []).program
    if needed := scoring.inputs_of_outputs():
        programs["predict"] = scoring.trace_prediction(needed, batches)
    job = {
        "inputs": describe_inputs(example, programs, needed),
        "training": training.scalars(),
        "validation": scoring.scalars(),
        "outputs": scoring.outputs,
        "varying_outputs": scoring.varying_outputs,
    }
    description = describe(module, programs, untrained_by(traced, module))
    return programs, {
        "task": "custom",
        "input": [],
        "mean": [],
        "std": [],
        "job": job,
        **description,
    }
