"""torch.compile(model, backend="rushlight").

AOTAutograd hands over a graph of ATen operators with no writes or aliases to worry about. Each run
of nodes that Rushlight has converters for becomes a Program, and the rest stay in PyTorch.
"""

import ctypes
import json
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions
from torch.utils._pytree import tree_leaves

from . import _native
from ._custom_ops import operator_name
from ._errors import Error
from ._open import compile

aten = torch.ops.aten

# What PyTorch has chosen to serve scaled_dot_product_attention with.
_ATTENTION_KERNELS = {
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}
_KEPT_PROGRAMS = 8
_WATCHED_BYTES = 64


def _report(message: str) -> None:
    warnings.warn(f"rushlight: {message}", stacklevel=2)


def _restore_attention(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if node.target not in _ATTENTION_KERNELS or any(user.args[1] for user in node.users):
            continue
        named = node.normalized_arguments(module, normalize_to_only_use_kwargs=True).kwargs
        mask = named.get("attn_mask", named.get("attn_bias"))
        for result in node.users.copy():
            result.target = aten.scaled_dot_product_attention.default
            result.args = (*node.args[:3], mask, named["dropout_p"], named["is_causal"])
            result.kwargs = {"scale": named["scale"], "enable_gqa": True}
    module.graph.eliminate_dead_code()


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


class _Piece(torch.nn.Module):
    """A part of the graph, as a module whose weights are constants."""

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


def _identity(weight: torch.Tensor) -> tuple[int, int, bytes]:
    """With its first bytes, since fused optimizers and batch norm count no version."""
    limit = _WATCHED_BYTES if weight.is_contiguous() else weight.itemsize
    start = ctypes.string_at(weight.data_ptr(), min(weight.nbytes, limit)) if weight.is_cpu else b""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version, start


class _Compiled(torch.nn.Module):
    """Stands in for a part of the graph. It compiles when it is first given the real weights, and
    again if they are replaced or written to."""

    def __init__(self, graph: GraphModule, is_weight: list[bool], options: dict[str, Any]) -> None:
        super().__init__()
        self._graph = graph
        self._options = options
        self._weights = [index for index, weight in enumerate(is_weight) if weight]
        _take_sizes_from_tensors(graph)
        placeholders = graph.graph.find_nodes(op="placeholder")
        self._passed = [i for i, node in enumerate(placeholders) if node.users and not is_weight[i]]
        self._dynamic = tuple(_dynamic_axes(placeholders[i].meta["val"]) for i in self._passed)
        (output,) = graph.graph.find_nodes(op="output")
        self._orders = [_axis_order(node.meta["val"]) for node in tree_leaves(output.args)]
        self._programs: dict[Any, tuple[Callable[..., Any], list[torch.Tensor]]] = {}

    def forward(self, *arguments: Any) -> Any:
        weights = [arguments[index] for index in self._weights]
        key = tuple(map(_identity, weights))
        if key not in self._programs:
            if len(self._programs) == _KEPT_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            # Holding on to the weights' memory keeps other tensors from taking their addresses.
            self._programs[key] = self._compile(list(arguments)), [w.detach() for w in weights]
        return self._programs[key][0](*arguments)

    def _compile(self, arguments: list[Any]) -> Callable[..., Any]:
        fixed = [
            value.detach() if isinstance(value, torch.Tensor) else value for value in arguments
        ]
        inputs = tuple(fixed[index] for index in self._passed)
        on_gpu = any(getattr(value, "is_cuda", False) for value in arguments)
        try:
            exported = torch.export.export(
                _Piece(self._graph, fixed, self._passed),
                inputs,
                dynamic_shapes=(self._dynamic,) if any(self._dynamic) else None,
            )
            options: dict[str, Any] = {"backend": "cuda" if on_gpu else "cpu"} | self._options
            program = compile(exported, **options)
        except (Error, RuntimeError, torch._dynamo.exc.UserError) as error:
            _report(f"a part of the graph stays in PyTorch: {error}")
            return self._graph
        return partial(self._run, program)

    def _run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        results = program(*(arguments[index] for index in self._passed))
        if not isinstance(results, tuple):
            return _stored_in(self._orders[0], results)
        return tuple(map(_stored_in, self._orders, results))


def _name(node: Node) -> str:
    if isinstance(node.target, torch._ops.OperatorBase):
        return str(node.target)
    return f"{node.target.__module__}.{node.target.__name__}"


def _draws(node: Node) -> bool:
    """Such a node stays in PyTorch, so that torch.manual_seed still decides its result."""
    if node.target is aten.scaled_dot_product_attention.default:
        return any(node.args[4:5])  # its dropout
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _runs(module: GraphModule, known: set[str]) -> list[dict[Node, None]]:
    """The longest runs of nodes that can each be one Program. Reports what is left out."""
    runs: list[dict[Node, None]] = [{}]
    lacking = set()
    for node in reversed(module.graph.nodes):
        if node.op != "call_function" or node.target is operator.getitem:
            continue
        group = [node, *(user for user in node.users if user.target is operator.getitem)]
        inside = [
            user in runs[-1] for member in group for user in member.users if user not in group
        ]
        if _name(node) not in known:
            lacking.add(_name(node))
            runs.append({})
        elif _draws(node):
            runs.append({})
        elif all(inside) or not getattr(node.target, "is_view", False):
            runs[-1] |= dict.fromkeys(group)
        elif any(inside):  # a Program's outputs are copies, so PyTorch takes a view that leaves
            runs.append({})
    if lacking:
        _report(
            f"these operators have no converter, and stay in PyTorch: {', '.join(sorted(lacking))}"
        )
    return [run for run in runs if run]


def _compile_graph(options: dict[str, Any], module: GraphModule, _inputs: Any) -> Any:
    metadata = torch._guards.TracingContext.get().fw_metadata
    lasting = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    known = {row["op"] for row in json.loads(_native.operators())}
    known |= set(map(operator_name, options.get("custom_ops", ())))

    _restore_attention(module)
    module = fuse_by_partitions(module, _runs(module, known))
    placeholders = module.graph.find_nodes(op="placeholder")
    weights = {placeholders[index] for index in lasting} | set(
        module.graph.find_nodes(op="get_attr")
    )
    for node in module.graph.find_nodes(op="call_module"):
        is_weight = [source in weights for source in node.args]
        setattr(module, node.target, _Compiled(getattr(module, node.target), is_weight, options))
    module.recompile()
    return make_boxed_func(module.forward)


def _leave_for_autograd(module: GraphModule, _inputs: Any) -> Any:
    _report("gradients are enabled, so the model stays in PyTorch; call it under torch.no_grad()")
    return make_boxed_func(module.forward)


def backend(module: GraphModule, inputs: list[Any], options: dict[str, Any] | None = None) -> Any:
    """`options` are the keywords of rushlight.compile."""
    return aot_autograd(
        inference_compiler=partial(_compile_graph, options or {}),
        fw_compiler=_leave_for_autograd,
        bw_compiler=lambda backward, _inputs: make_boxed_func(backward.forward),
    )(module, inputs)
