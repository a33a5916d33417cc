"""A graph that is recorded as it runs eagerly, and can write itself as a .pt2 archive.

torch.export would spend on each small graph many times what compiling and running it takes.
"""

import io
import json
import zipfile
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map_only, tree_structure, treespec_dumps

_DTYPE_CODES = {torch.int64: 5, torch.float32: 7, torch.bool: 12}
_LITERALS = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}


@dataclass(eq=False, repr=False)
class Value:
    name: str
    tensor: torch.Tensor

    def __repr__(self):
        return self.name

    @property
    def shape(self):
        return list(self.tensor.shape)


def _meta(tensor):
    return {
        "dtype": _DTYPE_CODES[tensor.dtype],
        "sizes": [{"as_int": size} for size in tensor.shape],
        "strides": [{"as_int": stride} for stride in tensor.stride()],
        "storage_offset": {"as_int": tensor.storage_offset()},
        "device": {"type": "cpu", "index": None},
        "layout": 7,
        "requires_grad": False,
    }


def _argument(value):
    if value is None:
        return {"as_none": True}
    if isinstance(value, Value):
        return {"as_tensor": {"name": value.name}}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": _DTYPE_CODES[value]}
    if not isinstance(value, list):
        return {_LITERALS[type(value)]: value}
    if value and isinstance(value[0], Value):
        return {"as_tensors": [{"name": item.name} for item in value]}
    return {"as_ints": value}


def _node(op, args, kwargs, result):
    named = dict(zip((formal.name for formal in op._schema.arguments), args, strict=False))
    return {
        "target": f"torch.ops.{op}",
        "inputs": [
            {"name": name, "arg": _argument(value), "kind": 1 if name in named else 2}
            for name, value in (named | kwargs).items()
        ],
        "outputs": list(map(_argument, result if isinstance(result, tuple) else [result])),
        "metadata": {"nn_module_stack": f"step,step_{tree_leaves(result)[0]},Step"},
    }


class Graph:
    def __init__(self):
        self.inputs, self.weights, self.outputs = [], [], []
        self.steps = []  # (operator, args, kwargs, result)
        self._first = {}  # of each weight; one that a step writes to is state
        self._values = []

    def _value(self, prefix, tensor):
        self._values.append(Value(f"{prefix}{len(self._values)}", tensor))
        return self._values[-1]

    def input(self, tensor):
        self.inputs.append(self._value("x", tensor))
        return self.inputs[-1]

    def weight(self, tensor):
        self.weights.append(self._value("w", tensor))
        self._first[self.weights[-1]] = tensor.clone()
        return self.weights[-1]

    def call(self, op, *args, **kwargs):
        tensors = tree_map_only(Value, lambda value: value.tensor, args)
        result = tree_map_only(torch.Tensor, lambda t: self._value("v", t), op(*tensors, **kwargs))
        self.steps.append((op, args, kwargs, result))
        return result

    def run(self, calls, disturb=None):
        """For each call in turn, its outputs and then its inputs as they are afterwards.

        `disturb` may change each tensor that a step has freshly made."""
        tensors = {weight: first.clone() for weight, first in self._first.items()}
        results = []
        for inputs in calls:
            tensors |= zip(self.inputs, map(torch.clone, inputs), strict=True)
            self.replay(tensors, disturb)
            results.append([tensors[value].clone() for value in self.outputs + self.inputs])
        return results

    def replay(self, tensors, disturb=None):
        for op, args, kwargs, result in self.steps:
            made = tree_leaves(op(*tree_map_only(Value, tensors.get, args), **kwargs))
            tensors |= zip(tree_leaves(result), made, strict=True)
            if disturb and not op.is_view:
                disturb(made[0])

    def module(self):
        """The same graph, for torch.export."""
        graph = self

        class Replay(torch.nn.Module):
            def forward(self, *inputs):
                tensors = {weight: self.get_buffer(weight.name) for weight in graph.weights}
                tensors |= zip(graph.inputs, inputs, strict=True)
                graph.replay(tensors)
                return tuple(tensors[output] for output in graph.outputs)

        module = Replay()
        for weight, first in self._first.items():
            module.register_buffer(weight.name, first.clone())
        return module

    def __str__(self):
        lines = [f"{value}: {value.shape}" for value in self.inputs + self.weights]
        for op, args, kwargs, result in self.steps:
            shapes = [value.shape for value in tree_leaves(result)]
            lines.append(f"{result} = {op}{args} {kwargs or ''} # {shapes}")
        return "\n".join([*lines, f"return {self.outputs}"])

    def archive(self):
        def specs(kind, values):
            return [{kind: {"arg": _argument(value)}} for value in values]

        def tree(structure):
            return treespec_dumps(tree_structure(structure))

        buffers = [
            {"buffer": {"arg": {"name": w.name}, "buffer_name": w.name, "persistent": True}}
            for w in self.weights
        ]
        call = {
            "in_spec": tree((tuple(self.inputs), {})),
            "out_spec": tree(tuple(self.outputs)),
            "forward_arg_names": [value.name for value in self.inputs],
        }
        module = {
            "graph": {
                "inputs": list(map(_argument, self.weights + self.inputs)),
                "outputs": list(map(_argument, self.outputs)),
                "nodes": [_node(*step) for step in self.steps],
                "tensor_values": {value.name: _meta(value.tensor) for value in self._values},
                "sym_int_values": {},
                "sym_bool_values": {},
            },
            "signature": {
                "input_specs": buffers + specs("user_input", self.inputs),
                "output_specs": specs("user_output", self.outputs),
            },
            "module_call_graph": [{"fqn": "", "signature": call}],
        }
        model = {
            "graph_module": module,
            "range_constraints": {},
            "schema_version": {"major": 8, "minor": 20},
        }
        config = {
            weight.name: {
                "path_name": weight.name,
                "is_param": False,
                "use_pickle": False,
                "tensor_meta": _meta(weight.tensor),
            }
            for weight in self.weights
        }
        files = {
            "archive_format": "pt2",
            "archive_version": "0",
            "byteorder": "little",
            "models/model.json": json.dumps(model),
            "data/weights/model_weights_config.json": json.dumps({"config": config}),
            "data/constants/model_constants_config.json": json.dumps({"config": {}}),
        } | {f"data/weights/{w.name}": first.numpy().tobytes() for w, first in self._first.items()}
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for path, contents in files.items():
                archive.writestr(f"archive/{path}", contents)
        return stream.getvalue()
