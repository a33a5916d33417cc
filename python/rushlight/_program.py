"""A compiled model."""

import os
import warnings
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _native
from ._attachments import Attachments, pairs_of
from ._contexts import Contexts
from ._custom_ops import adapt_custom_ops
from ._errors import ByName, Error
from ._method import Method, operand_of
from ._state import State
from ._tasks import Tasks
from ._tensors import TensorInfo


class Settings(NamedTuple):
    """The choices that a .rush file does not hold."""

    threads: int
    method: str | None
    plugins: tuple[bytes, ...]
    custom_ops: dict[str, Callable[..., Any]]


class Program(Tasks):
    """A compiled model, from `rushlight.export`, `rushlight.compile` or `rushlight.load`."""

    def __init__(
        self, handle: "_native.ProgramHandle", settings: Settings, source: Contexts | None = None
    ) -> None:
        self._handle = handle
        self._settings = settings
        for notice in _native.notices(handle):
            warnings.warn(notice, stacklevel=3)
        states = [TensorInfo(*info) for info in _native.states(handle)]
        self._contexts = Contexts(handle, settings.threads, bool(states), source)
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
        self.methods: Mapping[str, Method] = MappingProxyType(ByName("method", methods))
        only = next(iter(self.methods)) if len(self.methods) == 1 else "forward"
        default = self.methods[settings.method].name if settings.method else only
        super().__init__(handle, settings.threads, default)
        self.attachments: Mapping[str, bytes] = Attachments(handle)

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
            operand_of(value, info)
            for value, info in zip(method._flatten(sample), method.inputs, strict=True)
        ]
        return self._contexts.use(_native.compare, method.name, inputs, float_program._handle, json)

    def attach(self, attachments: Mapping[str, bytes | None]) -> "Program":
        """A new program that has these too, each in place of any of its name. None removes one."""
        settings = self._settings
        custom_ops = adapt_custom_ops(settings.custom_ops)
        handle = _native.attach(self._handle, pairs_of(attachments), settings.plugins, custom_ops)
        return Program(handle, settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .rush file, which holds the state's first value."""
        _native.save(self._handle, os.fsencode(path))

    def emit_c(self, folder: str | os.PathLike[str], method: str | None = None) -> None:
        """Writes firmware source for a model of fixed sizes, as `--emit-c` does."""
        _native.emit_c(self._handle, method or self._settings.method, os.fsencode(folder))

    def verify(self) -> None:
        """Reads all the weights, and raises Error if they are damaged."""
        _native.verify(self._handle)

    def reset(self) -> None:
        """Gives all state its first value."""
        self._contexts.use(_native.reset_state)

    def clone(self) -> "Program":
        """A program with the same weights, and a copy of the state as it is now."""
        return Program(self._handle, self._settings, self._contexts)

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
