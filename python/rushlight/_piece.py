"""A part of torch.compile's graph, which a Program runs with the weights that it has at each call.

PyTorch keeps no record of many writes: a fused optimizer's, or those through `.data` or NumPy. So a
weight is either passed to the program like an input, or compiled in and checksummed before each
call. The second is faster, unless the call would hardly do more than read the weight.
"""

import array
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from . import _native
from ._errors import Error
from ._open import compile
from ._program import Program

aten = torch.ops.aten

_LOOKUPS = {aten.embedding.default, aten.index_select.default, aten.index.Tensor}
_PRODUCTS = {aten.mm.default, aten.addmm.default}
_FEW_ROWS = 16
_LARGE_BYTES = 1 << 18
_KEPT_PROGRAMS = 8  # for modules that share their code, and so their graph
_MOST_CHANGES = 2  # after which weights are passed, and never compiled in again


def report(message: str) -> None:
    warnings.warn(f"rushlight: {message}", stacklevel=2)


def _take_sizes_from_tensors(module: GraphModule) -> None:
    """Dynamo passes each size as an argument, where Rushlight would have to treat it as data."""
    placeholders = module.graph.find_nodes(op="placeholder")
    sources = {
        str(size): (node, axis)
        for node in placeholders
        for axis, size in enumerate(getattr(node.meta["val"], "shape", ()))
    }
    for node in placeholders:
        if isinstance(node.meta["val"], torch.SymInt) and str(node.meta["val"]) in sources:
            with module.graph.inserting_after(placeholders[-1]):
                size = module.graph.call_function(aten.sym_size.int, sources[str(node.meta["val"])])
            node.replace_all_uses_with(size)
    module.recompile()


class _Module(torch.nn.Module):
    """A part of the graph, as a module with some of its arguments fixed."""

    def __init__(self, graph: GraphModule, arguments: list[Any], passed: list[int]) -> None:
        super().__init__()
        self._call = lambda given: Interpreter(graph).run(
            *(given.get(i, fixed) for i, fixed in enumerate(arguments))
        )
        self._passed = passed

    def forward(self, *inputs: Any) -> Any:
        with torch.fx.traceback.preserve_node_meta():  # each node's place in the model's source
            return self._call(dict(zip(self._passed, inputs, strict=True)))


def _dynamic_axes(example: Any) -> Any:
    auto = torch.export.Dim.AUTO
    if not isinstance(example, torch.Tensor):
        return auto if isinstance(example, torch.SymInt) else None
    return {axis: auto for axis, size in enumerate(example.shape) if not isinstance(size, int)}


def _axis_order(example: Any) -> tuple[int, ...] | None:
    """From the outermost in memory; None for a number, or for row-major order."""
    if not isinstance(example, torch.Tensor) or example.is_contiguous():
        return None
    return tuple(example.dim_order())


def _stored_in(order: tuple[int, ...] | None, value: Any) -> Any:
    """Later nodes were traced with this order, and may rely on it to take a view."""
    if order is None:
        return value
    return torch.empty_permuted(value.shape, order, dtype=value.dtype, device=value.device).copy_(
        value
    )


def _reads_lightly(node: Node, weight: Node) -> bool:
    """True if a checksum would cost about as much as the node does, or more."""
    if node.target is aten.t.default:
        return all(_reads_lightly(user, node) for user in node.users)
    if node.target not in _PRODUCTS:
        return node.target in _LOOKUPS and node.args[0] is weight
    x = node.args[-2].meta["val"]
    rows = x.shape[0] if isinstance(x.shape[0], int) else x.shape[0].node.hint
    return node.args[-1] is weight and x.dtype == torch.float32 and 0 < (rows or 0) <= _FEW_ROWS


def _ranges(weight: torch.Tensor) -> Iterator[int]:
    """Its memory as addresses and lengths, in parts that threads can share out."""
    steps = zip(weight.shape, weight.stride(), strict=True)
    length = (1 + sum((size - 1) * stride for size, stride in steps)) * weight.itemsize
    for start in range(0, length if weight.numel() else 0, _LARGE_BYTES):
        yield from (weight.data_ptr() + start, min(_LARGE_BYTES, length - start))


class _Build(NamedTuple):
    """A program for one set of weights."""

    program: Program | None  # None if the graph stays in PyTorch
    passed: list[int]  # the arguments that are its inputs
    weights: list[torch.Tensor]  # held, so that no other tensor can take their addresses
    ranges: bytes
    stamp: Any = None  # what the weights were like


class Piece(torch.nn.Module):
    """Stands in for a part of the graph. It compiles when it is first given the real weights, and
    again if those that it compiled in are replaced or written to."""

    def __init__(self, graph: GraphModule, is_weight: list[bool], options: dict[str, Any]) -> None:
        super().__init__()
        self._graph = graph
        self._options = dict(options)
        self._frozen = self._options.pop("freezing")
        _take_sizes_from_tensors(graph)
        self._placeholders = graph.graph.find_nodes(op="placeholder")
        # Another backend would have to take the CPU's weights in again at each call.
        elsewhere = options.get("backend", "cpu") != "cpu"
        self._needs_constants = self._frozen or elsewhere or bool(options.get("quantize"))
        self._constant = [
            index
            for index, node in enumerate(self._placeholders)
            if is_weight[index] and self._is_worth_compiling_in(node)
        ]
        (output,) = graph.graph.find_nodes(op="output")
        self._orders = [_axis_order(node.meta["val"]) for node in tree_leaves(output.args)]
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._changes = 0

    def _is_worth_compiling_in(self, weight: Node) -> bool:
        example = weight.meta["val"]
        if not isinstance(example, torch.Tensor) or not weight.users:
            return False
        if example.device.type != "cpu":
            if self._options.get("quantize") and not self._frozen:
                raise Error("to quantize weights on a GPU, set the option `freezing`")
            return bool(self._frozen)
        count = example.numel()
        large = isinstance(count, int) and count * example.itemsize >= _LARGE_BYTES
        return self._needs_constants or not (
            large and all(_reads_lightly(user, weight) for user in weight.users)
        )

    def forward(self, *arguments: Any) -> Any:
        constant = self._constant
        key = tuple(arguments[index].data_ptr() for index in constant)
        build = self._builds.get(key)
        if build is None or build.stamp != self._stamp(build, arguments):
            build = self._rebuild(key, constant, arguments)
        if build.program is None:
            return self._graph(*arguments)
        results = build.program(*(arguments[index] for index in build.passed))
        if not isinstance(results, tuple):
            return _stored_in(self._orders[0], results)
        return tuple(map(_stored_in, self._orders, results))

    def _stamp(self, build: _Build, arguments: tuple[Any, ...]) -> Any:
        if build.program is None or not build.weights:
            return None
        if not self._frozen:
            return build.program._contexts.use(_native.fingerprint, build.ranges)
        weights = (arguments[index] for index in self._constant)
        return [0 if weight.is_inference() else weight._version for weight in weights]

    def _rebuild(
        self, key: tuple[int, ...], constant: list[int], arguments: tuple[Any, ...]
    ) -> _Build:
        if key in self._builds or len(self._builds) >= _KEPT_PROGRAMS:
            self._builds.pop(key if key in self._builds else next(iter(self._builds)), None)
            self._changes += 1
        if self._changes > _MOST_CHANGES and not self._needs_constants:
            self._constant, self._builds, constant, key = [], {}, [], ()
        fixed = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        passed = [
            i for i, node in enumerate(self._placeholders) if node.users and i not in constant
        ]
        weights = [fixed[index] for index in constant]
        ranges = array.array("Q", (number for weight in weights for number in _ranges(weight)))
        build = _Build(self._compile(fixed, passed), passed, weights, ranges.tobytes())
        build = self._builds[key] = build._replace(stamp=self._stamp(build, arguments))
        return build

    def _compile(self, arguments: list[Any], passed: list[int]) -> Program | None:
        dynamic = tuple(_dynamic_axes(self._placeholders[index].meta["val"]) for index in passed)
        on_gpu = any(getattr(value, "is_cuda", False) for value in arguments)
        try:
            exported = torch.export.export(
                _Module(self._graph, arguments, passed),
                tuple(arguments[index] for index in passed),
                dynamic_shapes=(dynamic,) if any(dynamic) else None,
            )
            options: dict[str, Any] = {"backend": "cuda" if on_gpu else "cpu"} | self._options
            return compile(exported, **options)
        except (Error, RuntimeError, torch._dynamo.exc.UserError) as error:
            report(f"a part of the graph stays in PyTorch: {error}")
            return None
