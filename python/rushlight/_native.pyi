from collections.abc import Callable
from typing import NewType, TypeAlias

from ._tensors import ArraySignature, Operand, Shape, View

ProgramHandle = NewType("ProgramHandle", object)
ContextHandle = NewType("ContextHandle", object)
_Strings: TypeAlias = tuple[bytes, ...]
_CustomOps: TypeAlias = tuple[tuple[str, str | None, Callable[..., None]], ...]
_Info: TypeAlias = tuple[str, str, Shape, Shape, bool]

version: str

def open_program(
    source: bytes, is_path: bool, plugins: _Strings, custom_ops: _CustomOps, /
) -> ProgramHandle: ...
def compile_program(
    source: bytes,
    is_path: bool,
    plugins: _Strings,
    custom_ops: _CustomOps,
    backends: _Strings,
    target: str | None,
    backend_options: _Strings,
    exclude: _Strings,
    no_fallback: bool,
    shapes: _Strings,
    precision: str,
    quantize: str | None,
    calibration: bytes | None,
    keep_float: _Strings,
    min_snr: float,
    threads: int,
    warnings: list[bytes],
    progress: Callable[[bytes, int, int], None],
    kv_cache: str = ...,
    /,
) -> ProgramHandle: ...
def save(program: ProgramHandle, path: bytes, /) -> None: ...
def emit_c(program: ProgramHandle, method: str | None, folder: bytes, /) -> None: ...
def program_bytes(program: ProgramHandle, /) -> bytes: ...
def operators() -> str: ...
def explain(program: ProgramHandle, method: str | None, as_json: bool, /) -> str: ...
def methods(program: ProgramHandle, /) -> list[tuple[str, list[_Info], list[_Info], str]]: ...
def verify(program: ProgramHandle, /) -> None: ...
def limit_memory(size: int, /) -> None: ...
def notices(program: ProgramHandle, /) -> list[str]: ...
def states(program: ProgramHandle, /) -> list[_Info]: ...
def create_context(
    program: ProgramHandle, threads: int, source: ContextHandle = ..., /
) -> ContextHandle: ...

# An output given as a device alone is lent the context's memory. Returns the views of those.
def run(
    context: ContextHandle,
    method: str,
    inputs: list[Operand],
    outputs: list[Operand | int],
    stream: int,
    interruptible: bool,
    /,
) -> list[View]: ...

# None, with nothing run, unless each argument is a dense array of its type.
def run_arrays(
    context: ContextHandle,
    signature: ArraySignature,
    arguments: tuple[object, ...],
    interruptible: bool,
    /,
) -> list[object] | None: ...
def compare(
    context: ContextHandle,
    method: str,
    inputs: list[Operand],
    float_program: ProgramHandle,
    as_json: bool,
    /,
) -> str: ...
def read_state(context: ContextHandle, name: str, /) -> View: ...
def write_state(context: ContextHandle, name: str, value: Operand, /) -> None: ...
def reset_state(context: ContextHandle, /) -> None: ...
def fingerprint(context: ContextHandle, ranges: bytes, /) -> int: ...
