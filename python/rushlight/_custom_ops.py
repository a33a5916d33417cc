"""Serves a custom operator with a Python function of NumPy arrays."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ._errors import Error
from ._tensors import NUMPY, TensorInfo, View, array_operand, as_array


def _store(value: Any, view: View, name: str) -> None:
    _, dtype, shape = view
    array = array_operand(value, TensorInfo(name, dtype, shape, shape, False))[0]
    if array.shape != shape:
        raise Error(f"'{name}' must have the shape {shape}, not {array.shape}")
    as_array(view)[...] = array


def _serve(
    function: Callable[..., Any],
    has_schema: bool,
    inputs: list[View | None],
    outputs: list[View],
    written: list[int],
) -> None:
    # Copies, since the function may keep its arguments.
    arrays = [view and NUMPY.copy(view) for view in inputs]
    result = function(*arrays)
    for index, (view, argument) in enumerate(zip(inputs, arrays, strict=True)):
        if view is None or argument is None:
            continue
        if index in written:
            _store(argument, view, f"argument {index}")
        elif not has_schema and argument.tobytes() != NUMPY.copy(view).tobytes():
            raise Error(
                f"it wrote to argument {index}, which the model would not see\n"
                "help: give the operator's schema in place of its name, in `custom_ops`"
            )
    if result is None and not outputs:
        return
    values = result if isinstance(result, tuple | list) else [result]
    if len(values) != len(outputs):
        raise Error(f"it must return {len(outputs)} arrays, not {len(values)}")
    for index, (value, view) in enumerate(zip(values, outputs, strict=True)):
        _store(value, view, f"result {index}")


def operator_name(name: str) -> str:
    """The archive's spelling, "mylib.swish.default", from "mylib::swish" or a schema."""
    dotted = name.partition("(")[0].strip().replace("::", ".")
    return f"{dotted}.default" if dotted.count(".") == 1 else dotted


def _schema(name: str) -> str | None:
    """The name itself if it is a schema, or else the one that this process's torch has for it."""
    if "(" in name:
        return name
    found: Any = sys.modules.get("torch")
    for part in ("ops", *operator_name(name).split("."), "_schema"):
        found = getattr(found, part, None)
    return None if found is None else str(found)


def adapt_custom_ops(
    functions: Mapping[str, Callable[..., Any]],
) -> tuple[tuple[str, str | None, Callable[..., None]], ...]:
    schemas = {name: _schema(name) for name in functions}
    return tuple(
        (operator_name(name), schemas[name], partial(_serve, function, schemas[name] is not None))
        for name, function in functions.items()
    )
