"""What the qnn backend takes of a model, and how near the HTP emulator comes to the float result.

python -m bench.qnn [--target sm8650] [MODEL...]
"""

import argparse
import copy
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

import rushlight
from bench import models
from bench.ethos_u import resnet18, snr_of

MODELS = {
    "mobilenetv2": (models.mobilenetv2, "int8"),
    "resnet18": (resnet18, "int8"),
    "minilm": (models.minilm, "int16x8"),
}


class Row(NamedTuple):
    delegated: int  # operators, leaving out the conversions to and from floats
    operators: int
    partitions: int
    transposes: list[str]  # what each one in Qualcomm's graphs touches: input, output or inside
    snr: float  # in dB, of the first output
    cpu_snr: float


def transposes_in(dump: Path) -> list[str]:
    """In the graph that Qualcomm's provider built. A reshape moves nothing, and is passed over."""
    graph = json.loads(dump.read_text())["graph"]
    nodes = graph["nodes"].values()
    reshaped = {n["input_names"][0]: n["output_names"][0] for n in nodes if n["type"] == "Reshape"}
    made = {name for node in nodes for name in node["output_names"]}
    read = {name for node in nodes for name in node["input_names"]}

    def place(node: dict[str, Any]) -> str:
        result = node["output_names"][0]
        if node["input_names"][0] not in made:
            return "input"
        return "inside" if reshaped.get(result, result) in read else "output"

    return sorted(place(node) for node in nodes if node["type"] == "Transpose")


@torch.no_grad()
def measure(model: models.Model, scheme: str, target: str | None = None) -> Row:
    exported = torch.export.export(copy.deepcopy(model.module), model.inputs)
    options: dict[str, Any] = {"quantize": scheme, "calibration": model.calibration}
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, RUSHLIGHT_QNN_DUMP=folder):
            program = rushlight.compile(exported, backend="qnn", target=target, **options)
        dumps = [path for path in Path(folder).glob("*.json") if "tensor_log" not in path.name]
        built = [transposes_in(dump) for dump in sorted(dumps, key=os.path.getmtime)]
    partitions = json.loads(program.explain(json=True))["partitions"]
    on_npu = [part for part in partitions if part["backend"] == "qnn"]
    # A trial run that finds a fault has the model compiled again.
    transposes = [place for places in built[len(built) - len(on_npu) :] for place in places]

    def operators(parts: list[Any]) -> int:
        return sum(node["core"] != "convert" for part in parts for node in part["nodes"])

    return Row(
        operators(on_npu),
        operators(partitions),
        len(on_npu),
        transposes,
        snr_of(program, model),
        snr_of(rushlight.compile(exported, **options), model),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--target")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Model | Scheme | On the NPU | Partitions | Transposes | SNR | SNR on `cpu` |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in options.names:
        torch.manual_seed(0)
        build, scheme = MODELS[name]
        row = measure(build(), scheme, options.target)
        places = ", ".join(f"{row.transposes.count(at)} {at}" for at in sorted({*row.transposes}))
        print(
            f"| {name} | {scheme} | {row.delegated} of {row.operators} | {row.partitions} "
            f"| {places} | {row.snr:.1f} dB | {row.cpu_snr:.1f} dB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
