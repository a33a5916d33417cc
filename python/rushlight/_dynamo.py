"""torch.compile(model, backend="rushlight").

AOTAutograd hands over a graph of ATen operators with no writes or aliases to worry about. Each run
of nodes that Rushlight has converters for becomes a Program, and the rest stay in PyTorch.
"""

import json
import operator
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config as inductor_config
from torch.fx import GraphModule, Node
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

from . import _native
from ._custom_ops import operator_name
from ._piece import Piece, report

aten = torch.ops.aten

# What PyTorch has chosen to serve scaled_dot_product_attention with.
_ATTENTION_KERNELS = {
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}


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
        report(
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
        setattr(module, node.target, Piece(getattr(module, node.target), is_weight, options))
    module.recompile()
    return make_boxed_func(module.forward)


def _leave_for_autograd(module: GraphModule, _inputs: Any) -> Any:
    report("gradients are enabled, so the model stays in PyTorch; call it under torch.no_grad()")
    return make_boxed_func(module.forward)


def backend(
    module: GraphModule,
    inputs: list[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """`options` are the keywords of rushlight.compile, and `freezing`. A `mode` tunes Inductor's
    kernels and changes no result, so each means the same here."""
    if mode is not None:
        torch._inductor.list_mode_options(mode)  # refuses one that does not exist
    options = {"freezing": inductor_config.freezing} | (options or {})
    return aot_autograd(
        inference_compiler=partial(_compile_graph, options),
        fw_compiler=_leave_for_autograd,
        bw_compiler=lambda backward, _inputs: make_boxed_func(backward.forward),
    )(module, inputs)
