"""Finds out what Cairn must know of a module, and its graphs do not say."""

import fnmatch
from typing import Any

import torch
from torch import nn

from cairn.errors import CairnError
from cairn.tracing import Programs, size_bounds


def is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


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
    buffers = [name for name in state if name not in own and name not in aliases]
    frozen = [name for name in parameters if not own[name].requires_grad]
    frozen += [name for name in buffers if is_narrow(state[name])]
    return {
        "max_batch": min(size_bounds(program, -1, 0)[1] for program in programs.values()),
        "head": choose_head(module, programs["model"], trained),
        "parameters": parameters,
        "buffers": buffers,
        "aliases": aliases,
        "untrained": untrained,
        "no_weight_decay": [n for n in parameters if any(fnmatch.fnmatch(n, p) for p in patterns)],
        "layers": number_layers(module),
        **({"frozen": frozen} if frozen else {}),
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
