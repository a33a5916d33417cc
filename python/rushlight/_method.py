"""Calls one method of a program."""

import _signal  # signal.getsignal costs more than a small model
import functools
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _native
from ._contexts import Contexts
from ._errors import Error
from ._footprint import Footprint
from ._structure import Structure
from ._tensors import (
    NUMPY,
    Operand,
    Results,
    TensorInfo,
    array_footprint,
    array_operand,
    array_signature,
    write_array_back,
)

_DLPACK_CUDA = 2


def _needs_torch(value: Any) -> bool:
    """True of a torch tensor, and of any library's array on a GPU."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA


def _torch() -> Any:
    # An import statement would cost a microsecond on every call.
    return sys.modules.get("rushlight._torch") or __import__("rushlight._torch")._torch


def operand_of(value: Any, info: TensorInfo) -> Operand:
    return (_torch().tensor_operand if _needs_torch(value) else array_operand)(value, info)


def _footprint(value: Any) -> Footprint:
    return (_torch().tensor_footprint if _needs_torch(value) else array_footprint)(value)


@functools.cache  # asking takes a microsecond
def _main_thread() -> int | None:
    return threading.main_thread().ident


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_main_thread.cache_clear)


def _ctrl_c_would_raise() -> bool:
    """A run is worth cancelling only where Ctrl-C is about to end it with KeyboardInterrupt."""
    return (
        threading.get_ident() == _main_thread()
        and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
    )


class Method:
    """One entry point of a program. Call it as the exported module was called."""

    def __init__(
        self,
        contexts: Contexts,
        name: str,
        inputs: tuple[TensorInfo, ...],
        outputs: tuple[TensorInfo, ...],
        structure: str,
    ) -> None:
        self.name = name
        self.inputs = inputs
        self.outputs = outputs
        self._contexts = contexts
        self._structure = Structure(structure, len(inputs))
        self._written = [index for index, info in enumerate(inputs) if info.written]
        self._known_outputs = [
            (info.dtype, info.min_shape if info.min_shape == info.max_shape else None)
            for info in outputs
        ]
        self._signature = array_signature(name, inputs, outputs) if self._structure.flat else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = None
        if self._signature and not kwargs:
            outputs = self._contexts.use(
                _native.run_arrays, self._signature, args, _ctrl_c_would_raise()
            )
        if outputs is None:
            outputs = self._convert_and_run(self._structure.flatten(args, kwargs))
        return self._structure.unflatten(outputs)

    # These two are written with plain loops, which cost a fraction of zip and comprehensions.
    def _convert_and_run(self, values: Sequence[Any]) -> list[Any]:
        inputs: list[Operand] = []
        any_torch = False
        for info in self.inputs:
            value = values[len(inputs)]
            if type(value) is np.ndarray or not _needs_torch(value):
                inputs.append(array_operand(value, info))
            else:
                any_torch = True
                inputs.append(_torch().tensor_operand(value, info))
        results = _torch().results_beside(inputs) if any_torch else NUMPY
        if self._written:
            self._prepare_writes(values, inputs)
        outputs = self._contexts.use(self._run, inputs, results)
        for index in self._written:
            value = values[index]
            write_back = _torch().write_tensor_back if _needs_torch(value) else write_array_back
            write_back(value, inputs[index])
        return outputs

    def _prepare_writes(self, values: Sequence[Any], inputs: list[Operand]) -> None:
        # The library checks what it is given, but cannot see the memory that a copy was made from.
        copied = [index for index, value in enumerate(values) if inputs[index][0] is not value]
        for index in self._written:
            others = range(len(values)) if index in copied else copied
            if others:
                self._check_written(index, {i: _footprint(values[i]) for i in {index, *others}})
        for index in self._written:  # first, since a call that fails may have written
            if _needs_torch(values[index]):
                _torch().count_write(values[index])

    def _check_written(self, index: int, footprints: dict[int, Footprint]) -> None:
        written, lead = footprints.pop(index), f"the model writes to '{self.inputs[index].name}'"
        if written.may_overlap_itself():
            raise Error(f"{lead}, some of whose elements share memory; pass a copy")
        if index in self._structure.row_major and not written.is_row_major():
            raise Error(f"{lead} in a way that depends on its strides; make it contiguous")
        for other, footprint in footprints.items():
            if written.overlaps(footprint):
                name = self.inputs[other].name
                raise Error(f"{lead}, which shares memory with '{name}'; pass a copy")

    def _flatten(self, sample: Any) -> Sequence[Any]:
        """A sample is the only argument, a tuple or list of them, or a mapping of keywords."""
        if not isinstance(sample, Mapping | tuple | list):
            return self._structure.flatten((sample,), {})
        args, kwargs = ((), dict(sample)) if isinstance(sample, Mapping) else (tuple(sample), {})
        return self._structure.flatten(args, kwargs)

    def _run(
        self, context: "_native.ContextHandle", inputs: list[Operand], results: Results
    ) -> list[Any]:
        # An output of fixed shape is computed where the caller will have it. Another is copied.
        places = []
        for dtype, shape in self._known_outputs:
            places.append(results.device if shape is None else results.empty(dtype, shape))
        lent = _native.run(
            context, self.name, inputs, places, results.stream, _ctrl_c_would_raise()
        )
        outputs = []
        for place in places:
            outputs.append(results.copy(lent.pop(0)) if isinstance(place, int) else place[0])
        return outputs
