"""Loads an exported program without running anything that its file holds.

`torch.export.load` unpickles parts of a file, evaluates its shapes, and puts its names into source
code. So it gets a new file, with only raw tensors and a graph whose every text has been checked.
"""

import ast
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

NAME = re.compile(r"[\w.-]*", re.ASCII)
SHAPE_FUNCTIONS = {
    *("Symbol", "Integer", "Float", "Rational", "Add", "Mul", "Pow", "Min", "Max", "Mod"),
    *("FloorDiv", "CeilDiv", "CleanDiv", "PythonMod", "IntTrueDiv", "FloatTrueDiv", "ToFloat"),
    *("FloatPow", "PowByNatural", "Abs", "RoundToInt", "OpaqueUnaryFn_sqrt", "Where", "Identity"),
    *("TruncToInt", "FloorToInt", "CeilToInt", "Equality", "Unequality", "And", "Or", "Not"),
    *("LessThan", "GreaterThan", "StrictLessThan", "StrictGreaterThan"),
}


def require(holds: object, text: str) -> str:
    if not holds:
        raise ValueError(f"the model's file has {text[:80]!r}, which could be code")
    return text


def is_plain_shape(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(symbol))], options):
            is_symbol = re.fullmatch(r"[a-z]+\d+", symbol) is not None
            return is_symbol and all(is_plain_shape(option.value) for option in options)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))], options):
            is_number = re.fullmatch(r"[-+.\de]+", digits) is not None
            return is_number and all(is_plain_shape(option.value) for option in options)
        case ast.Call(ast.Name(name), arguments, []):
            return name in SHAPE_FUNCTIONS and all(map(is_plain_shape, arguments))
        case ast.UnaryOp(ast.USub(), operand):
            return is_plain_shape(operand)
        case ast.Constant(int() | float()) | ast.Name("true" | "false"):
            return True
    return False


def checked(value: Any, key: str = "") -> Any:
    """Returns the JSON value without its metadata. It raises for a text that is not plain."""
    if key in ("metadata", "treespec_namedtuple_fields"):
        return {}
    if isinstance(value, dict):
        return {require(NAME.fullmatch(k), k): checked(item, k) for k, item in value.items()}
    if isinstance(value, list):
        return [checked(item, key) for item in value]
    if not isinstance(value, str) or key in ("as_string", "as_strings"):
        return value  # An operator's text is quoted in the code.
    if key == "expr_str":
        return require(is_plain_shape(ast.parse(value, mode="eval").body), value)
    return require(NAME.fullmatch(value), value)


def plain_graph(program: dict[str, Any], inputs: int) -> dict[str, Any]:
    program |= {"guards_code": [], "torch_version": ""}
    program["graph_module"]["module_call_graph"] = []
    program = checked(program)
    module = program["graph_module"]
    count = sum("user_output" in spec for spec in module["signature"]["output_specs"])
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": pytree.treespec_dumps(pytree.tree_structure(((0,) * inputs, {}))),
        "out_spec": pytree.treespec_dumps(pytree.tree_structure((0,) * count)),
        "forward_arg_names": [f"input_{number}" for number in range(inputs)],
    }
    module["module_call_graph"] = [{"fqn": "", "signature": signature}]
    return program


def load_as_data(
    file: Path, program: str, graph: Path, example: tuple[torch.Tensor, ...]
) -> torch.export.ExportedProgram:
    """`graph` has the graph of that program in `file`, whose operators Cairn has checked."""
    inputs = io.BytesIO()
    torch.save((example, {}), inputs)
    records: dict[str, str | bytes] = {
        "archive_format": "pt2",
        "archive_version": "0",
        ".data/version": "6\n",
        "byteorder": "little",
        "models/model.json": json.dumps(plain_graph(json.loads(graph.read_bytes()), len(example))),
        "data/sample_inputs/model.pt": inputs.getvalue(),
    }
    with zipfile.ZipFile(file) as given:
        top = given.namelist()[0].partition("/")[0]
        for kind in ("weights", "constants"):
            listing = given.read(f"{top}/data/{kind}/{program}_{kind}_config.json")
            table = checked(json.loads(listing))
            records[f"data/{kind}/model_{kind}_config.json"] = json.dumps(table)
            for entry in table["config"].values():
                name = entry["path_name"]
                is_raw = entry["use_pickle"] is False and re.fullmatch(r"(weight|tensor)_\w+", name)
                record = f"data/{kind}/{require(is_raw, name)}"
                records[record] = given.read(f"{top}/{record}")
    plain = file.with_stem("plain")
    with zipfile.ZipFile(plain, "w") as archive:
        for record, contents in records.items():
            archive.writestr(f"model/{record}", contents)
    return torch.export.load(plain)
