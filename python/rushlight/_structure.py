"""Maps a call's arguments to a method's flat inputs, and its flat outputs back to a result."""

import dataclasses
import json
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from ._errors import Error


class Leaf(NamedTuple):
    kind: str  # "tensor" or "scalar", with an index; or "constant", with its value
    value: Any


class Node(NamedTuple):
    container: Callable[[Any], Any]  # dict, or what makes a sequence
    children: dict[Any, "Leaf | Node"]  # by key, or by position


def _parse(tree: dict[str, Any]) -> Leaf | Node:
    """docs/format.md describes the JSON."""
    keys = tree.pop("keys", None)
    ((kind, content),) = tree.items()
    if kind in ("float", "int"):
        return Leaf("constant", float(content) if kind == "float" else int(content))
    if kind not in ("dict", "list", "tuple"):
        return Leaf(kind, content)
    children = map(_parse, content)
    if kind == "dict":
        return Node(dict, dict(zip(keys, children, strict=True)))
    container: Any = list if kind == "list" else tuple
    if keys is not None:
        container = namedtuple("Result", keys, rename=True)._make  # type: ignore[attr-defined]
    return Node(container, dict(enumerate(children)))


def _is_constant(tree: Leaf | Node) -> bool:
    if isinstance(tree, Leaf):
        return tree.kind == "constant"
    return all(map(_is_constant, tree.children.values()))


def _items(node: Node, value: Any, path: str) -> Mapping[Any, Any]:
    """The parts of an argument, under the keys that `node` has for them."""
    if node.container is not dict:
        if not isinstance(value, Sequence) or len(value) != len(node.children):
            came = len(value) if isinstance(value, Sequence) else type(value).__name__
            raise Error(f"'{path}' must be a sequence of {len(node.children)}, not {came}")
        return dict(enumerate(value))
    if not isinstance(value, Mapping):
        # The export leaves out a dataclass's fields that were None, and so must the call.
        fields = (
            [field.name for field in dataclasses.fields(value)]
            if dataclasses.is_dataclass(value)
            else []
        )
        keys = [*node.children, *(key for key in fields if getattr(value, key, None) is not None)]
        value = {key: getattr(value, key) for key in keys if hasattr(value, str(key))}
    if value.keys() != node.children.keys():
        raise Error(f"'{path}' must have the keys {list(node.children)}, not {list(value)}")
    return value


def _flatten(tree: Leaf | Node, value: Any, path: str, inputs: list[Any]) -> None:
    if isinstance(tree, Node):
        items = _items(tree, value, path)
        for key, child in tree.children.items():
            _flatten(child, items[key], f"{path}[{key!r}]", inputs)
    elif tree.kind != "constant":
        inputs[tree.value] = value
    elif (hasattr(value, "__len__") and not isinstance(value, str)) or value != tree.value:
        raise Error(f"'{path}' was fixed at {tree.value!r} by the export, but {value!r} was given")


def _unflatten(tree: Leaf | Node, outputs: list[Any]) -> Any:
    if isinstance(tree, Node):
        values = {key: _unflatten(child, outputs) for key, child in tree.children.items()}
        return values if tree.container is dict else tree.container(values.values())
    if tree.kind == "constant":
        return tree.value
    return outputs[tree.value] if tree.kind == "tensor" else outputs[tree.value].item()


class Structure:
    """How the exported module was called, and what it returned."""

    def __init__(self, text: str, input_count: int) -> None:
        spec = json.loads(text)
        arguments, keywords = spec["arguments"], spec["keywords"]
        trees = list(map(_parse, arguments["tuple"] + keywords["dict"]))
        self._arguments = dict(zip(arguments["keys"] + keywords["keys"], trees, strict=True))
        # The archive does not record where in the signature its keywords stand.
        self._positional = len(arguments["keys"]) + (len(keywords["keys"]) == 1)
        self._input_count = input_count
        self.row_major: list[int] = spec.get("row_major", [])
        self.flat = self._positional == len(trees) and trees == [
            Leaf("tensor", i) for i in range(input_count)
        ]
        result = _parse(spec["result"])
        self.unflatten: Callable[[list[Any]], Any] = (
            itemgetter(0) if result == Leaf("tensor", 0) else partial(_unflatten, result)
        )

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if self.flat and not kwargs and len(args) == self._input_count:
            return args
        if len(args) > self._positional:
            raise self._misuse(f"{len(args)} positional arguments were given")
        given = dict(zip(self._arguments, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise self._misuse(f"'{name}' was given twice")
            if name not in self._arguments:
                raise self._misuse(f"'{name}' was given")
            given[name] = value
        inputs = [None] * self._input_count
        for name, tree in self._arguments.items():
            if name in given:
                _flatten(tree, given[name], name, inputs)
            elif not _is_constant(tree):
                raise self._misuse(f"'{name}' is missing")
        return inputs

    def _misuse(self, what: str) -> Error:
        names = list(self._arguments)
        if self._positional < len(names):
            names.insert(self._positional, "*")
        return Error(f"the model takes ({', '.join(names)}), but {what}")
