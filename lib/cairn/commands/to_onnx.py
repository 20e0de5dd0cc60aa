"""Turns the model in this script's folder into model.onnx, for `cairn export`.

The folder has inputs.pth, signature.json, and either an exported program or a trace. The script
leaves a sentence for the user in the file `answer`, or the name of a package that it lacks in the
file `missing`.
"""

import json
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
OUTPUT = FOLDER / "model.onnx"
TOLERANCE = 1e-4

try:
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401 (PyTorch's exporter needs it)
    import torch
    from plain_program import load_as_data
except ModuleNotFoundError as missing:
    (FOLDER / "missing").write_text(str(missing.name))
    sys.exit(1)


SIGNATURE = json.loads((FOLDER / "signature.json").read_bytes())
Tensors = dict[str, torch.Tensor]


def convert_program(tensors: Tensors, inputs: Tensors) -> None:
    example = tuple(tensor[:2] for tensor in inputs.values())
    program = load_as_data(
        FOLDER / "model.pt2", SIGNATURE["program"], FOLDER / "graph.json", example
    )
    for name, tensor in program.state_dict.items():
        tensor.detach().copy_(
            tensors.get(f"model.{name}", tensor)
        )  # A frozen one is right already.
    torch.onnx.export(
        program,
        f=OUTPUT,
        input_names=list(inputs),
        output_names=SIGNATURE["outputs"],
        dynamic_shapes=tuple(
            {0: "batch"} | {axis: f"{name}_{axis}" for axis in axes}
            for name, axes in zip(inputs, SIGNATURE["free_axes"], strict=True)
        ),
        external_data=False,
    )


def spell_out_pairs(graph: torch.Graph) -> None:
    """In C++ one number may stand for both sides, which the exporter takes for one dimension."""
    for node in graph.nodes():
        if not node.kind().startswith("aten::"):
            continue
        schema = torch._C.parse_schema(node.schema())
        for argument, value in zip(schema.arguments, node.inputs(), strict=False):
            source = value.node()
            items = list(source.inputs())
            is_pair = argument.N == 2  # type: ignore[attr-defined]
            if is_pair and source.kind() == "prim::ListConstruct" and len(items) == 1:
                source.addInput(items[0])  # type: ignore[arg-type]


def convert_trace(images: torch.Tensor) -> None:
    module = torch.jit.load(FOLDER / "model.pt")  # type: ignore[no-untyped-call]
    spell_out_pairs(module.graph)
    torch.onnx.export(
        module,
        (images[:2],),
        OUTPUT,
        input_names=["images"],
        output_names=["output"],
        dynamic_axes={"images": {0: "batch"}, "output": {0: "batch"}},
        opset_version=18,
        dynamo=False,
    )


def restore_units(model: onnx.ModelProto, tensors: Tensors) -> None:
    """A regression's network gives standardised targets."""
    scale, shift = torch.tensor(SIGNATURE["scale"]), torch.tensor(SIGNATURE["shift"])
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["standardised" if name == "output" else name for name in names]
    for name, values in (("target_std", scale), ("target_mean", shift)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.numpy(), name))
    model.graph.node.append(
        onnx.helper.make_node("Mul", ["standardised", "target_std"], ["scaled"])
    )
    model.graph.node.append(onnx.helper.make_node("Add", ["scaled", "target_mean"], ["output"]))
    tensors["output.output"] = tensors["output.output"] * scale + shift


def largest_error(tensors: Tensors, inputs: Tensors) -> float:
    """Where an output goes above 1, it is relative to the largest."""
    session = onnxruntime.InferenceSession(OUTPUT, providers=["CPUExecutionProvider"])
    given = {one.name: inputs[one.name].numpy() for one in session.get_inputs()}
    errors = []
    for name in SIGNATURE["outputs"]:
        found = torch.from_numpy(session.run([name], given)[0]).double()
        expected = tensors[f"output.{name}"].double()
        if found.shape != expected.shape:
            raise ValueError("the model's code fixes the batch size; reshape with -1 in its place")
        errors.append((found - expected).abs().max() / expected.abs().max().clamp(min=1))
    return float(torch.stack(errors).max())


def convert() -> str:
    saved = torch.load(FOLDER / "inputs.pth")
    tensors = saved["state_dict"]
    inputs = {name: tensors[f"input.{name}"] for name in SIGNATURE["inputs"]}
    if (FOLDER / "model.pt2").exists():
        convert_program(tensors, inputs)
    else:
        convert_trace(inputs["images"])
    model = onnx.load(OUTPUT)
    if SIGNATURE["scale"]:
        restore_units(model, tensors)
    onnx.helper.set_model_props(model, saved["metadata"])
    onnx.save(model, OUTPUT)
    error = largest_error(tensors, inputs)
    if not error <= TOLERANCE:
        raise ValueError(f"ONNX Runtime's outputs differ from Cairn's by {error:.1e}")
    return f"ONNX Runtime's outputs are within {error:.1e} of Cairn's"


if __name__ == "__main__":
    try:
        (FOLDER / "answer").write_text(convert())
    except Exception as failure:
        cause: BaseException = failure
        while cause.__cause__:
            cause = cause.__cause__
        (FOLDER / "answer").write_text(f"{type(cause).__name__}: {cause}"[:2000])
        sys.exit(1)
