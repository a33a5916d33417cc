"""What recipes are made of."""

import inspect
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from .._errors import Error
from .._open import compile as compile_model
from .._program import Program

tell = logging.getLogger("rushlight").info

# Of the largest number in a result. Rounding in float32 stays well below it.
TOLERANCE = 3e-4

# Those that --shape gives the input `tokens`.
Sizes = list[tuple[int, ...]]


@dataclass
class Way:
    name: str
    trace: Callable[[], dict[str, ExportedProgram]]  # by method
    check: Callable[[Program], None]
    description: dict[str, Any] = field(default_factory=dict)
    warning: str | None = None


@dataclass
class Plan:
    description: dict[str, Any]  # task.json
    attachments: dict[str, bytes]
    ways: Iterable[Way]
    # The calls to calibrate on, from the user's texts or files. If None is given it finds its own.
    samples: Callable[[list[str] | None, Program, Sizes], Iterator[Any]] | None = None


def reason_of(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.300}"


def _require_all_sizes(exported: ExportedProgram, inputs: dict[str, Any], axes: Any) -> None:
    """Tracing may have taken a branch that serves only some sizes. Its guards, which PyTorch wrote
    in Python, say which. The inputs that vary are those of the first one's shape."""
    guards = [(text, compile(text, "guard", "eval")) for text in exported._guards_code]
    first = next(iter(inputs.values()))
    for axis, (low, high) in axes.items():
        # The last size may be left out of the range itself, where callers can see that.
        for size in range(max(low, 2), high, 1 + high // 4096) if guards else ():
            sized = torch.empty(*first.shape[:axis], size, *first.shape[axis + 1 :], device="meta")
            given = {name: sized if x.shape == first.shape else x for name, x in inputs.items()}
            for text, code in guards:
                if not eval(code, {"L": given, "math": math, "torch": torch}):
                    raise Error(f"it would not take a size of {size}, since it needs {text}")


def trace(module: torch.nn.Module, *inputs: Any, varying: Any = None) -> ExportedProgram:
    """`varying` is None, or has for each input None or {axis: (least, most)}.

    Tracing takes a size that varies to be above 1, so every check also tries 1.
    """
    shapes = varying and tuple(
        axes and {axis: Dim.DYNAMIC(min=low, max=high) for axis, (low, high) in axes.items()}
        for axes in varying
    )
    exported = torch.export.export(module.eval(), inputs, dynamic_shapes=shapes)
    if varying:
        names = inspect.signature(module.forward).parameters
        _require_all_sizes(exported, dict(zip(names, inputs, strict=True)), varying[0])
    # Some masks are made with torch.vmap, which only decomposing takes out of a graph.
    maps = any("_functorch" in getattr(n.target, "__module__", "") for n in exported.graph.nodes)
    return exported.run_decompositions({}) if maps else exported


class NoNumbers(Error):
    """Eager PyTorch itself gives none."""


def require_close(got: Any, expected: torch.Tensor, what: str) -> None:
    got = torch.as_tensor(got)
    finite = expected.isfinite()
    if expected.isnan().any() or not finite.any():
        raise NoNumbers(f"{what}, eager PyTorch gives NaN")
    if got.shape != expected.shape:
        raise Error(f"{what}, the result has another shape than eager's")
    error = (got - expected)[finite].abs().max() / expected[finite].abs().max().clamp(min=1e-30)
    if not error <= TOLERANCE:
        raise Error(f"{what}, the result differs from eager's by {error:.1g} of its largest number")


def with_description(
    description: Mapping[str, Any], attachments: Mapping[str, bytes]
) -> dict[str, bytes]:
    return {"task.json": json.dumps(description, ensure_ascii=False).encode(), **attachments}


class _Nothing(torch.nn.Module):
    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [x.sum() for x in inputs]


def carrier(*inputs: torch.Tensor) -> Program:
    """Has a model's inputs and none of its work, to try attachments on."""
    return compile_model(trace(_Nothing(), *inputs), threads=1)
