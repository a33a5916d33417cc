"""Measures quantized models against their float selves, on inputs that calibration did not see.

    python -m bench.accuracy [--cache FOLDER] [--threads N] [--no-peers] [MODEL...]

The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rushlight

Arrays = Sequence[NDArray[Any]]
Call = Callable[..., Any]

COMMAND = Path(os.environ.get("RUSHLIGHT_BUILD", "build")) / "rushlight"
CONFIDENT = 0.9  # the threshold in DETR's own examples


class Row(NamedTuple):
    what: str
    figure: str
    met: bool | None = None  # None where there is no target


@dataclass
class Case:
    folder: Path
    threads: int
    peers: bool

    def arrays(self, name: str) -> Arrays:
        return list(np.load(self.folder / f"{name}.npz").values())

    def calls(self, name: str) -> Iterator[Arrays]:
        columns = self.arrays(name)
        return ([column[i : i + 1] for column in columns] for i in range(len(columns[0])))

    def outputs(self, model: Call) -> Arrays:
        results = [model(*call) for call in self.calls("held_out")]
        rows = [result if isinstance(result, list) else [result] for result in results]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def quantize(self, scheme: str) -> Path:
        path = self.folder / f"{scheme}.rush"
        options = ["--quantize", scheme, "--threads", str(self.threads), "-o", str(path)]
        if scheme != "dynamic":
            options += ["--calibration", str(self.folder / "calibration.npz")]
        subprocess.run([COMMAND, "compile", self.folder / "model.pt2", *options], check=True)
        return path

    def run(self, path: Path) -> Arrays:
        return self.outputs(rushlight.load(path, threads=self.threads))


def timed(action: Callable[[], Path]) -> tuple[Path, float, float]:
    """Its result, and the seconds that it took: on the clock, and of processor time."""

    def processor() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    clock, used = time.perf_counter(), processor()
    return action(), time.perf_counter() - clock, processor() - used


def snr(got: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(10 * np.log10(np.square(expected).sum() / np.square(got - expected).sum()))


def pt2e(case: Case) -> Call:
    """The x86 quantizer observes histograms, and has a scale for each channel of weights."""
    import timm
    import torch

    from bench import models

    calls = [tuple(map(torch.from_numpy, call)) for call in case.calls("calibration")]
    module = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    quantized = models.quantize(models.Model(module, calls[0], calls), "x86").module()
    return lambda x: quantized(torch.from_numpy(x)).detach().numpy()


def onnx_quantizer(case: Case) -> Callable[[], Path]:
    """ONNX Runtime's defaults, but with a scale for each channel of weights."""
    import torch
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = ({"x": call[0]} for call in case.calls("calibration"))

        def get_next(self) -> dict[str, Any] | None:
            return next(self.samples, None)

    source, result = case.folder / "float.onnx", case.folder / "int8.onnx"
    if not source.exists():
        program = torch.export.load(case.folder / "model.pt2")
        torch.onnx.export(program, input_names=["x"], verbose=False).save(result)
        quantization.quant_pre_process(result, source, skip_symbolic_shape=True)

    def quantize() -> Path:
        quantization.quantize_static(source, result, Reader(), per_channel=True)
        return result

    return quantize


def onnx_model(path: Path) -> Call:
    """Unfused, so that the figure is the quantizer's, and not that of a kernel that saturates."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"x": x})


def resnet50(case: Case) -> Iterator[Row]:
    (expected,) = case.arrays("expected")
    path, clock, used = timed(lambda: case.quantize("int8"))
    ours = snr(case.run(path)[0], expected)
    yield Row("int8: SNR", f"{ours:.1f} dB")
    yield Row("int8: time to quantize", f"{clock:.1f} s, {used:.1f} s of processor time")
    if not case.peers:
        return
    path, their_clock, used = timed(onnx_quantizer(case))
    figure = f"{their_clock:.1f} s, {used:.1f} s of processor time"
    yield Row("ONNX Runtime: time to quantize", figure, clock < their_clock)
    for peer, model in (("ONNX Runtime", lambda: onnx_model(path)), ("PT2E", lambda: pt2e(case))):
        theirs = snr(case.outputs(model())[0], expected)
        yield Row(f"{peer}: SNR", f"{theirs:.1f} dB", ours >= theirs)


def embeddings(tokens: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    pooled = (tokens * mask[..., None]).sum(1)
    return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))


def integer_share(path: Path, case: Case) -> float:
    """Of the multiplications in linear layers, as the profile counts them."""
    np.savez(case.folder / "call.npz", *next(case.calls("held_out")))
    command: list[str | Path] = [
        COMMAND,
        "bench",
        path,
        case.folder / "call.npz",
        "--profile",
        "--json",
    ]
    layers = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["layers"]
    work = [
        (layer["gmac_per_s"] * layer["ms"], layer["kernel"].startswith("int8"))
        for layer in layers
        if "matmul" in layer["core"]
    ]
    return float(sum(count for count, integers in work if integers) / sum(n for n, _ in work))


def minilm(case: Case) -> Iterator[Row]:
    mask = case.arrays("held_out")[1]
    expected = embeddings(case.arrays("expected")[0], mask)
    for scheme in ("int8", "dynamic"):
        path = case.quantize(scheme)
        cosines = (embeddings(case.run(path)[0], mask) * expected).sum(1)
        figure = f"{cosines.mean():.4f}, the least {cosines.min():.4f}"
        yield Row(f"{scheme}: mean cosine", figure, cosines.mean() >= 0.99)
        share = integer_share(path, case)
        yield Row(f"{scheme}: work in integers", f"{share:.0%}", share >= 0.9)


def detections(logits: NDArray[Any], boxes: NDArray[Any]) -> tuple[Any, Any]:
    """The confident ones: labels, and boxes by their corners. The last class is "no object"."""
    scores = np.exp(logits - logits.max(1, keepdims=True))
    scores = (scores / scores.sum(1, keepdims=True))[:, :-1]
    found = scores.max(1) >= CONFIDENT
    centres, halves = boxes[found, :2], boxes[found, 2:] / 2
    return scores.argmax(1)[found], np.hstack([centres - halves, centres + halves])


def overlaps(box: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))


def count_kept(got: Arrays, expected: Arrays) -> tuple[int, int]:
    """Each detection needs one of its own, with its label and an IoU of 0.5."""
    kept = total = 0
    for logits, boxes, true_logits, true_boxes in zip(*got, *expected, strict=True):
        labels, corners = detections(logits, boxes)
        for label, box in zip(*detections(true_logits, true_boxes), strict=True):
            candidates = overlaps(box, corners) * (labels == label)
            total += 1
            if candidates.max(initial=0) >= 0.5:
                kept += 1
                labels[candidates.argmax()] = -1
    return kept, total


def detr(case: Case) -> Iterator[Row]:
    got, expected = case.run(case.quantize("int8")), case.arrays("expected")
    kept, total = count_kept(got, expected)
    figure = f"{kept} of {total}, {kept / total:.1%}"
    yield Row("int8: confident detections kept", figure, kept >= 0.95 * total)
    for name, ours, theirs in zip(("logits", "boxes"), got, expected, strict=True):
        yield Row(f"int8: SNR of the {name}", f"{snr(ours, theirs):.1f} dB")


MODELS = {"resnet50": resnet50, "minilm": minilm, "detr": detr}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    missed = False
    for name in arguments.models or MODELS:
        case = Case(arguments.cache / name, arguments.threads, not arguments.no_peers)
        if not (case.folder / "model.pt2").exists():
            export = [sys.executable, "-m", "bench.accuracy_data", arguments.cache, name]
            subprocess.run(export, check=True)
        for row in MODELS[name](case):
            verdict = "" if row.met is None else "met" if row.met else "MISSED"
            print(f"{name:9}{row.what:34}{row.figure:36}{verdict}".rstrip(), flush=True)
            missed |= verdict == "MISSED"
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
