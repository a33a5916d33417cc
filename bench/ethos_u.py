"""What Rushlight and ExecuTorch each put on an Ethos-U, and what Vela estimates for it.

python -m bench.ethos_u [--target ethos-u55-128] [--accuracy] [MODEL...]

Each quantizes the same float model to int8 with its own quantizer, and the same Vela compiles both.
--accuracy sets the TOSA reference model beside the `cpu` backend instead.
"""

import argparse
import contextlib
import copy
import csv
import json
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import torchvision
from torch.utils._pytree import tree_leaves

import rushlight
from bench import models
from examples.export import keyword_spotter


class Row(NamedTuple):
    delegated: int  # operators, leaving out the conversions to and from floats
    operators: int
    partitions: int
    cycles: int
    sram_bytes: int


def resnet18() -> models.Model:
    module = models.make_lifelike(torchvision.models.resnet18(), (models.photographs(4),))
    return models.classifier(module)


def spotter() -> models.Model:
    first, *rest = ((frame,) for frame in keyword_spotter.recording(100))
    module = keyword_spotter.KeywordSpotter().eval()
    calibration = [(frame,) for frame in keyword_spotter.recording(300)]
    return models.Model(module, first, calibration, more_inputs=rest)


MODELS = {"mobilenetv2": models.mobilenetv2, "resnet18": resnet18, "keyword_spotter": spotter}


def export(model: models.Model) -> torch.export.ExportedProgram:
    return torch.export.export(copy.deepcopy(model.module), model.inputs)


def snr_of(program: rushlight.Program, model: models.Model) -> float:
    """In dB, of the first output, on the inputs that did not calibrate."""
    calls = [model.inputs, *model.more_inputs]
    got, wanted = (
        torch.cat([tree_leaves(run(*inputs))[0].flatten() for inputs in calls])
        for run in (program, copy.deepcopy(model.module))
    )
    return 20 * (wanted.norm() / (got - wanted).norm()).log10().item()


def in_int8(model: models.Model, **options: Any) -> rushlight.Program:
    return rushlight.compile(
        export(model), quantize="int8", calibration=model.calibration, **options
    )


def with_rushlight(model: models.Model, target: str) -> Row:
    program = in_int8(model, backend="ethos-u", target=target)
    partitions = json.loads(program.explain(json=True))["partitions"]
    on_npu = [part for part in partitions if part["backend"] == "ethos-u"]

    def operators(parts: list[Any]) -> int:
        return sum(
            node["core"] not in ("convert", "reinterpret")
            for part in parts
            for node in part["nodes"]
        )

    return Row(
        operators(on_npu),
        operators(partitions),
        len(on_npu),
        sum(round(part["figures"]["cycles"]) for part in on_npu),
        max(round(part["figures"]["sram_bytes"]) for part in on_npu),
    )


def with_executorch(model: models.Model, target: str) -> Row:
    from ethosu.vela import vela
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.devtools.backend_debug import get_delegation_info
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    summaries: list[dict[str, str]] = []
    run_vela = vela.main

    def run_and_keep_summary(arguments: list[str]) -> None:
        run_vela(arguments)
        (path,) = Path(arguments[-1]).parent.rglob("*_summary_*.csv")
        summaries.extend(csv.DictReader(path.read_text().splitlines()))

    with (
        mock.patch.object(vela, "main", run_and_keep_summary),
        contextlib.redirect_stdout(sys.stderr),
    ):
        spec = EthosUCompileSpec(target, memory_mode="Shared_Sram")
        quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
        observed = prepare_pt2e(export(model).module(check_guards=False), quantizer)
        for inputs in model.calibration:
            observed(*inputs)
        lowered = to_edge_transform_and_lower(
            torch.export.export(convert_pt2e(observed), model.inputs),
            partitioner=[EthosUPartitioner(spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    info = get_delegation_info(lowered.exported_program().graph_module)
    kinds = [
        kind
        for name, kind in info.delegation_by_operator.items()
        if "quantize" not in name and name != "getitem"
    ]
    return Row(
        sum(kind.delegated for kind in kinds),
        sum(kind.delegated + kind.non_delegated for kind in kinds),
        len(summaries),
        sum(round(float(summary["cycles_total"])) for summary in summaries),
        max(round(1024 * float(summary["sram_memory_used"])) for summary in summaries),
    )


def print_costs(name: str, model: models.Model, target: str) -> None:
    for compiler, measure in ("Rushlight", with_rushlight), ("ExecuTorch", with_executorch):
        row = measure(model, target)
        print(
            f"| {name} | {compiler} | {row.delegated} of {row.operators} | {row.partitions} "
            f"| {row.cycles:,} | {row.sram_bytes / 1024:,.0f} |",
            flush=True,
        )


def print_accuracy(name: str, model: models.Model, target: str) -> None:
    on_npu = snr_of(in_int8(model, backend="ethos-u", target=target), model)
    print(f"| {name} | {on_npu:.1f} | {snr_of(in_int8(model), model):.1f} |", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--accuracy", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.accuracy:
        print("| Model | SNR on `ethos-u` | SNR on `cpu` |\n| --- | --- | --- |")
    else:
        print("| Model | Compiler | Operators on the NPU | Partitions | Cycles | SRAM, KB |")
        print("| --- | --- | --- | --- | --- | --- |")
    for name in options.models:
        torch.manual_seed(0)
        (print_accuracy if options.accuracy else print_costs)(name, MODELS[name](), options.target)


if __name__ == "__main__":
    main()
