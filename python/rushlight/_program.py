"""A compiled model, its methods and its state."""

import _signal  # signal.getsignal costs more than a small model
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._contexts import Contexts
from ._custom_ops import adapt_custom_ops
from ._errors import Error
from ._structure import Structure
from ._tensors import (
    NUMPY,
    Operand,
    Results,
    TensorInfo,
    array_operand,
    array_signature,
    write_array_back,
)

T = TypeVar("T")

_DLPACK_CUDA = 2


class Settings(NamedTuple):
    """The choices that a .rush file does not hold."""

    threads: int
    method: str | None
    plugins: tuple[bytes, ...]
    custom_ops: dict[str, Callable[..., Any]]


class _NoSuchName(Error, KeyError):
    __str__ = Error.__str__


class _ByName(dict[str, T]):
    """Says what it has when it is asked for something else."""

    def __init__(self, what: str, items: dict[str, T]) -> None:
        super().__init__(items)
        self._what = what

    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchName(f"the model has no {self._what} '{name}'; it has {list(self)}")


def _needs_torch(value: Any) -> bool:
    """True of a torch tensor, and of any library's array on a GPU."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA


def _torch() -> Any:
    # An import statement would cost a microsecond on every call.
    return sys.modules.get("rushlight._torch") or __import__("rushlight._torch")._torch


@functools.cache  # asking takes a microsecond
def _main_thread() -> int | None:
    return threading.main_thread().ident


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
        outputs = self._contexts.use(self._run, inputs, results)
        for index in self._written:
            value = values[index]
            write_back = _torch().write_tensor_back if _needs_torch(value) else write_array_back
            write_back(value, inputs[index])
        return outputs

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


class State(Mapping[str, NDArray[Any]]):
    """The tensors that last between calls. Reading one gives a copy; assign to change it."""

    def __init__(self, contexts: Contexts, infos: list[TensorInfo]) -> None:
        self._contexts = contexts
        self._infos = _ByName("state", {info.name: info for info in infos})

    def __getitem__(self, name: str) -> NDArray[Any]:
        name = self._infos[name].name
        return self._contexts.use(lambda context: NUMPY.copy(_native.read_state(context, name)))

    def __setitem__(self, name: str, value: Any) -> None:
        convert = _torch().tensor_operand if _needs_torch(value) else array_operand
        operand = convert(value, self._infos[name])
        self._contexts.use(_native.write_state, name, operand)

    def __contains__(self, name: object) -> bool:
        return name in self._infos

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)

    def _snapshot(self) -> dict[str, NDArray[Any]]:
        """All of it, as it stood between two calls."""
        return self._contexts.use(
            lambda context: {name: NUMPY.copy(_native.read_state(context, name)) for name in self}
        )


class Program:
    """A compiled model, from `rushlight.compile` or `rushlight.load`."""

    def __init__(self, handle: "_native.ProgramHandle", settings: Settings) -> None:
        self._handle = handle
        self._settings = settings
        for notice in _native.notices(handle):
            warnings.warn(notice, stacklevel=3)
        states = [TensorInfo(*info) for info in _native.states(handle)]
        self._contexts = Contexts(handle, settings.threads, has_state=bool(states))
        self.state = State(self._contexts, states)
        methods = {
            name: Method(
                self._contexts,
                name,
                tuple(TensorInfo(*info) for info in inputs),
                tuple(TensorInfo(*info) for info in outputs),
                structure,
            )
            for name, inputs, outputs, structure in _native.methods(handle)
        }
        self.methods: Mapping[str, Method] = MappingProxyType(_ByName("method", methods))
        only = next(iter(self.methods)) if len(self.methods) == 1 else "forward"
        self._default = self.methods[settings.method].name if settings.method else only

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the method that was named on opening; otherwise `forward`, or the only one."""
        return self.methods[self._default]._call(args, kwargs)

    def explain(self, method: str | None = None, *, json: bool = False) -> str:
        """What `rushlight explain` prints: the backend of each node, and every refusal."""
        return _native.explain(self._handle, method or self._settings.method, json)

    def compare(self, sample: Any, float_program: "Program", *, json: bool = False) -> str:
        """What `rushlight compare --float` prints: each layer's noise, worst first.

        `sample` is one call's arguments, in any form that `calibration` takes them.
        """
        if not isinstance(float_program, Program):
            raise Error("the float model must be a Program, from rushlight.compile or load")
        method = self.methods[self._default]
        inputs = [
            (_torch().tensor_operand if _needs_torch(value) else array_operand)(value, info)
            for value, info in zip(method._flatten(sample), method.inputs, strict=True)
        ]
        return self._contexts.use(_native.compare, method.name, inputs, float_program._handle, json)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .rush file, which holds the state's first value."""
        _native.save(self._handle, os.fsencode(path))

    def emit_c(self, folder: str | os.PathLike[str], method: str | None = None) -> None:
        """Writes firmware source for a model that an NPU takes whole, as `--emit-c` does."""
        _native.emit_c(self._handle, method or self._settings.method, os.fsencode(folder))

    def verify(self) -> None:
        """Reads all the weights, and raises Error if they are damaged."""
        _native.verify(self._handle)

    def reset(self) -> None:
        """Gives all state its first value."""
        self._contexts.use(_native.reset_state)

    def clone(self) -> "Program":
        """A program with the same weights, and a copy of the state as it is now."""
        other = Program(self._handle, self._settings)
        other.__setstate__(self.state._snapshot())
        return other

    def __copy__(self) -> "Program":
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        contents = _native.program_bytes(self._handle)
        return open_program, (contents, False, self._settings), self.state._snapshot()

    def __setstate__(self, state: dict[str, NDArray[Any]]) -> None:
        for name, value in state.items():
            self.state[name] = value


def open_program(source: bytes, is_path: bool, settings: Settings) -> Program:
    custom_ops = adapt_custom_ops(settings.custom_ops)
    return Program(_native.open_program(source, is_path, settings.plugins, custom_ops), settings)
