"""Exports a module with a free batch size, and checks that the graph does what the module does."""

import contextlib
import functools
import io
import os
import pickle
import random
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from cairn.errors import CairnError

Inputs = tuple[Tensor, ...]
State = dict[str, Tensor]
Programs = dict[str, ExportedProgram]
UNBOUNDED = 2**31
# It is prime, so that no row or column of a weight falls on one place.
FOLDED_SIZE = 65537


@dataclass
class Trace:
    program: ExportedProgram
    reached: set[str]
    """The parameters that get a gradient, and the inputs that do, as "input 0" and so on."""

    def constants(self) -> list[Tensor]:
        return [value for value in self.program.constants.values() if isinstance(value, Tensor)]


@dataclass
class Outcome:
    """All that one forward and backward pass has given, by names for the user."""

    values: State = field(default_factory=dict)
    gradients: State = field(default_factory=dict)
    """Each is folded."""
    changed: list[str] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    has_outsiders: bool = False
    """Whether a gradient goes to a tensor that is neither an input nor one of the module's."""


@contextlib.contextmanager
def replace_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """A wrapper around the module would change the names of its tensors."""
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


def state_of(module: nn.Module) -> State:
    named = module.named_parameters(remove_duplicate=False)
    return dict([*named, *module.named_buffers(remove_duplicate=False)])


def folded(tensor: Tensor) -> Tensor:
    """Returns a copy for comparing. In that of a large tensor, each number is a sum of several."""
    if tensor.numel() <= FOLDED_SIZE:
        return tensor.detach().clone()
    total = torch.zeros(FOLDED_SIZE, dtype=torch.float64, device=tensor.device)
    for row in torch.split(tensor.detach().flatten(), FOLDED_SIZE):
        total[: len(row)] += row
    return total


def shaken(weights: Tensor) -> Tensor:
    """The noise repeats in a large tensor, since drawing it would take most of a save's time."""
    noise = 0.01 * torch.randn(min(weights.numel(), FOLDED_SIZE), device=weights.device)
    repeated = noise.repeat(weights.numel() // FOLDED_SIZE + 1)[: weights.numel()]
    return weights.detach().clone().add_(repeated.view(weights.shape))


@contextlib.contextmanager
def stand_ins(module: nn.Module) -> Iterator[None]:
    """Gives the module copies of its tensors, and the same random numbers, for a while.

    The weights are shaken, since a layer that starts at zero would hide what lies behind it.
    """
    tables: list[dict[str, Any]] = []
    for layer in module.modules():
        tables += [layer._parameters, layer._buffers]
    originals = [dict(table) for table in tables]
    devices = {tensor.device for tensor in state_of(module).values() if tensor.is_cuda}
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(0)
        for device in devices:
            torch.cuda.default_generators[device.index].manual_seed(0)
        copies = {id(buffer): buffer.detach().clone() for buffer in module.buffers()}
        for weights in module.parameters():
            copy = shaken(weights) if weights.requires_grad else weights.detach().clone()
            copies[id(weights)] = nn.Parameter(copy, weights.requires_grad)
        for table in tables:
            table.update({key: copies[id(old)] for key, old in table.items() if old is not None})
        try:
            yield
        finally:
            for table, original in zip(tables, originals, strict=True):
                table.update(original)
            forget_caches(module)


def forget_caches(module: nn.Module) -> None:
    """Some layers keep what they work out from their weights, until they next train."""
    if not module.training:
        module.train().eval()


def run_aside(module: nn.Module, *inputs: Tensor) -> Any:
    """Returns the module's outputs, and leaves its buffers as they were."""
    try:
        with stand_ins(module), torch.no_grad():
            return module(*(tensor.clone() for tensor in inputs))
    except CairnError:
        raise
    except Exception as error:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in inputs)
        raise CairnError(f"the module fails on inputs of {shapes}: {error}") from error


def foreign_randomness() -> object:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and pickle.dumps(numpy.get_state())


def backward_nodes(outputs: Sequence[Tensor]) -> list[Any]:
    nodes = [output.grad_fn for output in outputs if output.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:
        following = {one for one, _ in node.next_functions if one is not None} - seen
        seen |= following
        nodes += following
    return nodes


def custom_functions(nodes: list[Any]) -> set[str]:
    kinds = {type(node) for node in nodes}
    written = [
        kind for kind in kinds if issubclass(kind, torch.autograd.function.BackwardCFunction)
    ]
    return {kind.__name__.removesuffix("Backward") for kind in written}


def folded_gradients(ends: list[Tensor], slopes: list[Tensor], leaves: State) -> State:
    """Each whole gradient is freed at once, so they never take as much memory as the weights."""
    found: State = {}

    def take(name: str, leaf: Tensor) -> None:
        if leaf.grad is not None:
            found[name], leaf.grad = folded(leaf.grad), None

    for name, leaf in leaves.items():
        hook = functools.partial(take, name)
        leaf.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
    torch.autograd.backward(ends, slopes, inputs=list(leaves.values()))
    return {name: found[name] for name in leaves if name in found}


def observe(
    module: nn.Module, call: Callable[..., Any], inputs: Inputs, used: list[int]
) -> Outcome:
    """Runs `call` on the module's stand-ins, and takes the gradients of the `used` outputs."""
    outcome = Outcome()
    with stand_ins(module), torch.set_grad_enabled(bool(used)):
        before = {name: folded(tensor) for name, tensor in state_of(module).items()}
        leaves: State = dict(module.named_parameters())
        for index, given in enumerate(inputs):
            leaves[f"input {index}"] = given.detach().clone().requires_grad_(given.requires_grad)
        outputs = pytree.tree_leaves(
            call(*(leaves[f"input {index}"].clone() for index in range(len(inputs))))
        )
        outcome.values = {f"output {i}": output.detach() for i, output in enumerate(outputs)}
        for name, tensor in state_of(module).items():
            if name in before and not are_close(folded(tensor), before[name], 0):
                outcome.changed.append(name)
                outcome.values[name] = tensor.detach()
        ends = [outputs[index] for index in used if outputs[index].requires_grad]
        leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        if ends and leaves:
            nodes = backward_nodes(ends)
            outcome.functions = custom_functions(nodes)
            ends_in = {id(node.variable) for node in nodes if hasattr(node, "variable")}
            outcome.has_outsiders = bool(ends_in - set(map(id, leaves.values())))
            slopes = [
                torch.arange(end.numel(), device=end.device).cos().to(end.dtype).view(end.shape)
                for end in ends
            ]
            outcome.gradients = folded_gradients(ends, slopes, leaves)
    return outcome


def are_close(one: Tensor, other: Tensor, tolerance: float, floor: float = 0) -> bool:
    if one.shape != other.shape:
        return False
    if torch.equal(one, other):
        return True
    margin = tolerance * largest([other]) + floor
    return torch.allclose(one.double(), other.double(), rtol=0, atol=margin, equal_nan=True)


def largest(tensors: Sequence[Tensor]) -> float:
    finite = [t.detach().double().nan_to_num(0, 0, 0).abs().max() for t in tensors if t.numel()]
    return float(max(finite, default=0))


def first_difference(ours: State, theirs: State, floor: float = 0) -> str | None:
    for name in [*theirs, *ours]:
        if name not in ours or name not in theirs:
            return name
        if not are_close(ours[name], theirs[name], 1e-3, floor):
            return name
    return None


def explain(error: Exception) -> str:
    """Returns the start of the message, and the last line outside PyTorch that led to it."""
    cause = str(error).strip().split("\n\n")[0][:1000]
    if "data-dependent" in cause.lower() or "numpy() is not supported" in cause:
        cause = (
            "it reads a tensor's values in Python, as an `if`, a loop, NumPy or SciPy do, and a "
            "graph cannot follow that; use PyTorch's operators, such as torch.where, or move the "
            "work into the dataset"
        )
    own = tuple(os.path.dirname(module) + os.sep for module in (torch.__file__, __file__))
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(own)
    ]
    return f"{cause}\n{''.join(traceback.format_list(frames[-1:]))}".rstrip()


def size_bounds(program: ExportedProgram, place: int, axis: int) -> tuple[int, int]:
    """Returns the least and the greatest size of an input's axis for which the graph holds."""
    name = program.graph_signature.user_inputs[place]
    size = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[axis]
    if isinstance(size, int):
        return size, size
    bounds = program.range_constraints.get(size.node.expr)
    if bounds is None:
        return 1, UNBOUNDED
    # Tracing takes every size for at least 2.
    least = int(bounds.lower) if bounds.lower > 2 else 1
    return least, min(int(bounds.upper), UNBOUNDED) if bounds.upper.is_Integer else UNBOUNDED


def untrained_by(traced: Trace, module: nn.Module) -> list[str]:
    """Returns the names of the parameters that the loss does not reach."""
    names = [name for name, _ in module.named_parameters()]
    if not traced.reached.intersection(names):
        raise CairnError("the loss has no gradient for any of the module's parameters")
    return [name for name in names if name not in traced.reached]


def export(what: str, module: nn.Module, inputs: Inputs, others: Inputs) -> ExportedProgram:
    """The sizes that differ between the two sets of inputs are left free."""
    zeros = tuple(torch.zeros_like(tensor) for tensor in inputs)  # They are saved in the file.
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for zero, other in zip(zeros, others, strict=True):
        shapes[zero] = {i: Dim.DYNAMIC for i in range(zero.dim()) if zero.size(i) != other.size(i)}
    varies = any(a.shape[1:] != b.shape[1:] for a, b in zip(inputs, others, strict=True))
    try:
        # It prints the graph so far when it fails. What it assumes of sizes becomes a check.
        with contextlib.redirect_stderr(io.StringIO()):
            return torch.export.export(
                module,
                zeros,
                dynamic_shapes=shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=varies,
            )
    except CairnError:
        raise
    except Exception as error:
        cause = error if os.environ.get("CAIRN_TRACE") == "1" else None  # It fills many screens.
        raise CairnError(f"torch.export cannot trace {what}: {explain(error)}") from cause
    finally:
        forget_caches(module)


def require_plain_operators(what: str, program: ExportedProgram) -> None:
    blocks = ("cond", "wrap_with_autocast", "wrap_with_set_grad_enabled")
    graphs = [
        m.graph for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)
    ]
    targets = {node.target for graph in graphs for node in graph.nodes}
    foreign = sorted(
        name
        for target in targets
        if isinstance(target, torch._ops.OpOverload | torch._ops.HigherOrderOperator)
        and not (name := str(target.name())).startswith("aten::")  # type: ignore[no-untyped-call]
        and name not in blocks
    )
    if foreign:
        raise CairnError(
            f"{what} uses {', '.join(foreign)}, and Cairn can run only LibTorch's own operators"
        )


def call_graph(program: ExportedProgram, module: nn.Module, *inputs: Tensor) -> Any:
    tensors = program.constants | state_of(module)
    names = [spec.target for spec in program.graph_signature.input_specs if spec.target]
    return program.graph_module(*(tensors[name] for name in names), *inputs)


def compare(
    what: str, module: nn.Module, program: ExportedProgram, inputs: Inputs, used: list[int]
) -> Outcome:
    """Returns what the module does with these inputs, if the graph does the same."""
    generators, sizes = foreign_randomness(), f"a batch of {len(inputs[-1])}"
    eager, again = (observe(module, module, inputs, used) for _ in range(2))
    if foreign_randomness() != generators:
        raise CairnError(
            f"{what} draws from Python's or NumPy's random numbers, and a graph would keep one "
            "draw for ever; use torch.rand and the like"
        )
    if name := first_difference(again.values, eager.values):
        raise CairnError(
            f"{what} gives another {name} when it is called again, so it has state that would not "
            "be saved; keep that in a buffer"
        )
    try:
        graph = observe(module, lambda *x: call_graph(program, module, *x), inputs, used)
    except Exception as error:
        raise CairnError(f"the graph of {what} fails on {sizes}: {error}") from error
    if name := first_difference(graph.values, eager.values):
        raise CairnError(
            f"{what} and its graph differ in {name} on {sizes}; the code must "
            "not branch on the batch size, or keep values outside its parameters and buffers"
        )
    # Some gradients are only rounding errors, such as that of a bias before BatchNorm.
    noise = 1e-6 * largest(list(eager.gradients.values()))
    if name := first_difference(graph.gradients, eager.gradients, noise):
        cause = ", ".join(sorted(eager.functions)) or "a hook"
        raise CairnError(
            f"{what} and its graph differ in the gradient of {name}, because a graph cannot hold "
            f"the backward pass of {cause}; write that with plain operators and detach()"
        )
    return eager


def trace(
    what: str,
    module: nn.Module,
    inputs: list[Inputs],
    used: list[int] | None = None,
    *,
    has_state: bool = False,
    follows_inputs: bool = False,
) -> Trace:
    """Exports the module for the first inputs, and checks it on the others.

    Gradients are checked through the `used` outputs, which by default are just the first. Only with
    `has_state` may the module change its buffers. With `follows_inputs`, they get gradients too.
    """
    if follows_inputs:
        inputs = [tuple(t.requires_grad_(t.is_floating_point()) for t in one) for one in inputs]
    used = [0] if used is None else used
    try:
        observe(module, module, inputs[0], [])
    except CairnError:
        raise
    except Exception as error:
        shapes = [tuple(tensor.shape) for tensor in inputs[0]]
        raise CairnError(f"{what} fails on tensors of {shapes}: {error}") from error
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The checks below cover what it warns of.
        traced = Trace(export(what, module, inputs[0], inputs[1]), set())
    require_plain_operators(what, traced.program)

    state = state_of(module)
    constants = {
        name: value
        for name, value in traced.program.constants.items()
        if isinstance(value, Tensor) and name not in state
    }
    versions = {name: value._version for name, value in constants.items()}
    saved = (
        module.state_dict().keys() - dict(module.named_parameters(remove_duplicate=False)).keys()
    )
    for given in inputs[1:]:
        outcome = compare(what, module, traced.program, given, used)
        if outcome.has_outsiders:
            raise CairnError(
                f"{what} uses parameters that are not its own, which would not be trained; "
                "register them in the model, and return what a loss needs among the outputs"
            )
        traced.reached |= outcome.gradients.keys()
        changed = [name for name, value in constants.items() if value._version != versions[name]]
        for name in changed + outcome.changed:
            if not has_state or name not in saved or state[name].dtype == torch.bool:
                raise CairnError(
                    f"{what} changes {name}, but only the model in training mode may change "
                    "anything, and only buffers of numbers that are in its state_dict"
                )
    return traced
