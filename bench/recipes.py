"""Converts a model for each runtime, in each of the ways that might be its fastest.

    python -m bench.recipes CACHE MODEL PRECISION/RUNTIME...

The files go to CACHE/MODEL/PRECISION/RUNTIME, each named for its recipe. The last to be written is
`outcome`, which is empty, or says why the runtime could not take the model.
"""

import copy
import functools
import json
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench import clamp, models, worker

OPSET = 20


def arrays(inputs: models.Inputs) -> dict[str, Any]:
    return {f"input_{i}": tensor.numpy() for i, tensor in enumerate(inputs)}


@dataclass
class Source:
    """A model, and the forms of it that several runtimes start from."""

    model: models.Model
    folder: Path

    @functools.cached_property
    def program(self) -> torch.export.ExportedProgram:
        return torch.export.export(self.model.module, self.model.inputs)

    @property
    def onnx(self) -> Path:
        path = self.folder / "model.onnx"
        if not path.exists():
            names = list(arrays(self.model.inputs))
            program = torch.onnx.export(
                self.program, input_names=names, opset_version=OPSET, verbose=False
            )
            program.save(path.with_stem("partial"))
            path.with_stem("partial").rename(path)
        return path

    def save(self) -> None:
        model, folder = self.model, self.folder
        for index, inputs in enumerate([model.inputs, *model.more_inputs]):
            models.save_arrays(folder / f"inputs{index or ''}.npz", inputs)
            models.save_arrays(folder / f"expected{index or ''}.npz", model.expected(inputs))
        calibration = [torch.cat(column) for column in zip(*model.calibration, strict=True)]
        models.save_arrays(folder / "calibration.npz", calibration)
        torch.export.save(self.program, folder / "partial.pt2")
        (folder / "partial.pt2").rename(folder / "model.pt2")


def for_rushlight(source: Source, quantized: bool, folder: Path) -> None:
    """Only the options, since each new build compiles the model again."""
    recipes: dict[str, dict[str, str]] = {"plain": {}}
    if quantized and source.model.calibration:
        recipes = {"static": {"quantize": "int8", "calibration": "calibration.npz"}}
        if source.model.transformer:
            recipes["dynamic"] = {"quantize": "dynamic"}
    for recipe, options in recipes.items():
        (folder / f"{recipe}.json").write_text(json.dumps(options))


def for_pytorch(source: Source, quantized: bool, folder: Path) -> None:
    """Each file holds a module, and a function that puts an input in the form that suits it."""
    module = source.model.module
    if isinstance(module, clamp.Clamp):
        for engine in clamp.ENGINES:
            torch.save(clamp.on_engine(engine), folder / f"{engine}.pt")
    elif not quantized and source.model.transformer:
        torch.save((module, torch.as_tensor), folder / "eager.pt")
    elif not quantized:
        module = models.channels_last(copy.deepcopy(module))
        torch.save((module, models.channels_last), folder / "channels-last.pt")


def for_executorch(source: Source, quantized: bool, folder: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    recipe = models.quantizers(source.model)[0] if quantized else "plain"
    program = models.quantize(source.model, recipe) if quantized else source.program
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    (folder / f"{recipe}.pte").write_bytes(lowered.to_executorch().buffer)


def quantize_onnx(model: models.Model, path: Path, result: Path, seven_bits: bool) -> None:
    from onnx import TensorProto
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = map(arrays, model.calibration)

        def get_next(self) -> dict[str, Any] | None:
            return next(self.samples, None)

    if model.transformer:
        quantization.quantize_dynamic(
            path,
            result,
            op_types_to_quantize=["MatMul", "Gemm", "Attention"],
            per_channel=True,
            reduce_range=seven_bits,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
    else:
        quantization.quant_pre_process(path, result, skip_symbolic_shape=True)
        quantization.quantize_static(
            result,
            result,
            Reader(),
            per_channel=True,
            reduce_range=seven_bits,
            activation_type=quantization.QuantType.QUInt8,
        )


def onnx_snr_db(source: Source, path: Path) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    samples = [source.model.inputs, *source.model.more_inputs]
    outputs = worker.join([session.run(None, arrays(inputs)) for inputs in samples])
    expected = worker.join(worker.read_samples(source.folder, "expected"))
    return worker.measure_error(outputs, expected)["snr_db"]


def best_int8_onnx(source: Source, path: Path, scratch: Path) -> Path:
    """8-bit weights can saturate the AVX2 kernels. 7-bit ones cannot, and are as fast."""
    kind = "dynamic" if source.model.transformer else "static"
    stem = f"{path.stem}-{kind}".removeprefix("plain-")
    forms = [scratch / f"{stem}.onnx", scratch / f"{stem}-7bit.onnx"]
    for form, seven_bits in zip(forms, (False, True), strict=True):
        quantize_onnx(source.model, path, form, seven_bits)
    return max(forms, key=functools.partial(onnx_snr_db, source))


def save_optimized_onnx(path: Path, folder: Path) -> None:
    """The form that loads fastest: optimized for this CPU, with packed weights that it can map."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns that the file suits this CPU only
    options.optimized_model_filepath = str(folder / path.name)
    add = options.add_session_config_entry
    add("session.optimized_model_external_initializers_file_name", f"{path.stem}.data")
    add("session.save_external_prepacked_constant_initializers", "1")
    onnxruntime.InferenceSession(path, options)


def fuse_onnx(path: Path, result: Path) -> Path:
    """Attention and its neighbours. ONNX Runtime's own optimizer misses this exporter's form."""
    import onnx_ir
    from onnxscript.rewriter import ort_fusions

    onnx_ir.save(ort_fusions.optimize_for_ort(onnx_ir.load(path))[0], result)
    return result


def for_onnxruntime(source: Source, quantized: bool, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        forms = [Path(shutil.copy(source.onnx, scratch / "plain.onnx"))]
        if source.model.transformer:
            forms.append(fuse_onnx(source.onnx, scratch / "fused.onnx"))
        for form in forms:
            save_optimized_onnx(
                best_int8_onnx(source, form, scratch) if quantized else form, folder
            )


def for_openvino(source: Source, quantized: bool, folder: Path) -> None:
    import openvino

    # A transformer keeps its attention whole only if it comes straight from PyTorch.
    origin = source.program if source.model.transformer else source.onnx
    shapes = [list(tensor.shape) for tensor in source.model.inputs]
    model, path = openvino.convert_model(origin, input=shapes), folder / "plain.xml"
    if quantized:
        import nncf

        samples = [tuple(arrays(inputs).values()) for inputs in source.model.calibration]
        kind = nncf.ModelType.TRANSFORMER if source.model.transformer else None
        model = nncf.quantize(
            model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind
        )
        path = folder / "static.xml"
    openvino.save_model(model, path, compress_to_fp16=False)
    worker.load_openvino(openvino.Core(), path, threads=1)  # fills its cache


Converters = dict[str, Callable[[Source, bool, Path], None]]
CONVERTERS: Converters = {
    "rushlight": for_rushlight,
    "onnxruntime": for_onnxruntime,
    "openvino": for_openvino,
    "executorch": for_executorch,
    "pytorch": for_pytorch,
}


@torch.no_grad()
def convert(source: Source, parts: list[str], converters: Converters) -> None:
    source.folder.mkdir(parents=True, exist_ok=True)
    if not (source.folder / "model.pt2").exists():
        source.save()
    for part in parts:
        folder, outcome = source.folder / part, ""
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted conversion left
        folder.mkdir(parents=True)
        try:
            converters[folder.name](source, folder.parent.name == "int8", folder)
        except Exception as error:
            traceback.print_exc()
            outcome = traceback.format_exception_only(error)[0].splitlines()[0]
        (folder / "outcome").write_text(outcome)


@torch.no_grad()
def prepare(cache: Path, name: str, parts: list[str]) -> None:
    model = clamp.model() if name == "clamp" else models.build(name)
    convert(Source(model, cache / name), parts, CONVERTERS)


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
