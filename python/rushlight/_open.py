"""The two ways to get a Program."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _native
from ._attachments import pairs_of
from ._calibration import calibration_path, log_progress, media_in
from ._custom_ops import adapt_custom_ops
from ._errors import Error
from ._method import Method
from ._program import Program, Settings, open_program
from ._tasks import Path

if TYPE_CHECKING:
    from torch.export import ExportedProgram

CustomOps: TypeAlias = Mapping[str, Callable[..., Any]]

_PRECISIONS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_CACHE_TYPES = {"f32": "float32", "f16": "float16", "int8": "int8"}


def _strings(option: Path | Iterable[Path]) -> tuple[bytes, ...]:
    """An option that the command line takes several times: here one value, or several."""
    values = [option] if isinstance(option, str | os.PathLike) else option
    try:
        return tuple(map(os.fsencode, values))
    except TypeError:
        raise Error(
            "an option is text, a list of texts, or a mapping such as shape={'x': (1, 128)}; "
            f"not {option!r}"
        ) from None


def _texts(value: Any) -> list[str]:
    """Of an option's value, a shape, or a list of shapes."""
    if not isinstance(value, tuple | list):
        return [str(value)]
    if value and all(isinstance(shape, tuple | list) for shape in value):
        return [text for shape in value for text in _texts(shape)]
    return ["x".join(map(str, value))]


def pairs(option: str | Iterable[str] | Mapping[str, Any]) -> tuple[bytes, ...]:
    """An option of the form KEY=VALUE, which may also be a mapping. A shape is written 1x128."""
    if not isinstance(option, Mapping):
        return _strings(option)
    return _strings(f"{key}={text}" for key, value in option.items() for text in _texts(value))


def _source(model: Any) -> tuple[bytes, bool]:
    """A path or a file's contents, and whether it is the first."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), False
    if not isinstance(model, str | os.PathLike):
        raise Error(
            f"a model is a file's path or bytes, not {type(model).__name__}; "
            "rushlight.compile also takes what torch.export.export returns"
        )
    path = os.fsencode(model)
    if b"\0" in path:
        raise Error(f"the path {model!r} holds a null character")
    return path, True


def compile(
    model: "ExportedProgram | Path | bytes",
    *,
    backend: str | Iterable[str] = "cpu",
    target: str | None = None,
    backend_option: str | Iterable[str] | Mapping[str, object] = (),
    exclude: str | Iterable[str] = (),
    no_fallback: bool = False,
    shape: str | Iterable[str] | Mapping[str, Sequence[int] | Sequence[Sequence[int]]] = (),
    precision: Literal["f32", "bf16", "f16"] = "f32",
    quantize: Literal["int8", "int16x8", "dynamic", "int6", "int4"] | None = None,
    kv_cache: Literal["f32", "f16", "int8"] | None = None,
    calibration: Path | Iterable[Any] | None = None,
    keep_float: str | Iterable[str] = (),
    min_snr: float | None = None,
    pixels: str | None = None,
    attachments: Mapping[str, bytes] | None = None,
    threads: int = 0,
    method: str | None = None,
    plugin: Path | Iterable[Path] = (),
    custom_ops: CustomOps | None = None,
) -> Program:
    """Compiles an exported program, or a .pt2 archive given by its path or its bytes.

    The keywords are the options of `rushlight compile`, and those of `load`. `calibration` is a
    path, or an iterable of samples: each the only argument of a call, a tuple of its arguments, or
    a mapping of its keywords.
    """
    if precision not in _PRECISIONS:
        raise Error(f"precision must be one of {list(_PRECISIONS)}, not {precision!r}")
    if kv_cache not in (None, *_CACHE_TYPES):
        raise Error(f"kv_cache must be one of {list(_CACHE_TYPES)}, not {kv_cache!r}")
    if not isinstance(quantize, str | None):
        raise Error(f"quantize must name a scheme, such as 'int8', not {quantize!r}")
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].export.ExportedProgram):
        from ._archive import archive_of  # it imports torch

        model = archive_of(model)
    settings = Settings(threads, method, _strings(plugin), dict(custom_ops or {}))
    source = _source(model)
    messages: list[bytes] = []

    def float_program() -> Program:
        kept: dict[str, Any] = {"plugin": plugin, "custom_ops": custom_ops, "method": method}
        with warnings.catch_warnings(action="ignore"):
            return compile(model, shape=shape, attachments=attachments, threads=1, **kept)

    def float_methods() -> list[Method]:
        program = float_program()
        return [program.methods[method]] if method else list(program.methods.values())

    def prepared(files: list[str]) -> Iterator[Any]:
        program = float_program()
        return (program.prepare(file, pixels=pixels) for file in files)

    if media := media_in(calibration):
        calibration = prepared(media)
    with calibration_path(calibration, float_methods, messages) as path:
        handle = _native.compile_program(
            *source,
            settings.plugins,
            adapt_custom_ops(settings.custom_ops),
            _strings(backend.split(",") if isinstance(backend, str) else backend),
            target,
            pairs(backend_option),
            _strings(exclude),
            no_fallback,
            pairs(shape),
            _PRECISIONS[precision],
            quantize,
            path,
            _strings(keep_float),
            min_snr or 0,
            threads,
            messages,
            log_progress,
            pairs_of(attachments or {}),
            *([_CACHE_TYPES[kv_cache]] if kv_cache else []),
        )
    for message in messages:
        warnings.warn(message.decode(errors="replace"), stacklevel=2)
    return Program(handle, settings)


def load(
    model: Path | bytes,
    *,
    threads: int = 0,
    method: str | None = None,
    plugin: Path | Iterable[Path] = (),
    custom_ops: CustomOps | None = None,
) -> Program:
    """Opens a .rush file, given by its path or its bytes.

    threads: for each call; 0 takes every CPU that the process may use.
    method: the one that calling the program runs.
    plugin: shared libraries with backends or custom operators.
    custom_ops: functions of NumPy arrays, by operator, as in "mylib.swish.default".
    """
    settings = Settings(threads, method, _strings(plugin), dict(custom_ops or {}))
    return open_program(*_source(model), settings)


def limit_memory(size: int | None) -> None:
    """Caps the bytes that Rushlight allocates in this process. Past it, calls raise Error."""
    if size is not None and size <= 0:
        raise Error(f"a memory limit is a positive number of bytes, or None; not {size}")
    _native.limit_memory(int(size or 0))
