from collections.abc import Callable
from typing import NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._tensors import ArraySignature, Operand, Shape, View

ProgramHandle = NewType("ProgramHandle", object)
ContextHandle = NewType("ContextHandle", object)
TaskHandle = NewType("TaskHandle", object)
_Attachments: TypeAlias = tuple[tuple[str, bytes | None], ...]
_Progress: TypeAlias = Callable[[int, int], object] | None
_Sampling: TypeAlias = tuple[float, int, float, float]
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
    attachments: _Attachments,
    kv_cache: str = ...,
    /,
) -> ProgramHandle: ...
def attach(
    program: ProgramHandle, attachments: _Attachments, plugins: _Strings, custom_ops: _CustomOps, /
) -> ProgramHandle: ...
def attachment_names(program: ProgramHandle, /) -> list[str]: ...
def read_attachment(program: ProgramHandle, index: int, /) -> bytes: ...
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
def create_task(program: ProgramHandle, threads: int, pixels: str | None, /) -> TaskHandle: ...
def describe_task(
    task: TaskHandle, /
) -> tuple[str, str | None, bool, bool, int, int, list[str], _Sampling]: ...
def tokenize(task: TaskHandle, text: bytes, flags: int, /) -> bytes: ...
def detokenize(task: TaskHandle, tokens: bytes, /) -> str: ...

# Gives the prompt's tokens.
def generate(
    task: TaskHandle,
    prompt: bytes | None,
    raw: bool,
    roles_and_texts: _Strings,
    tokens: bytes | None,
    max_tokens: int,
    stops: _Strings,
    sampling: _Sampling,
    seeded: bool,
    seed: int,
    /,
) -> bytes: ...
def generate_next(task: TaskHandle, /) -> tuple[str, int, int]: ...

# A sound is its path, or else its samples, frames, channels and rate.
def transcribe(
    task: TaskHandle,
    sound: tuple[bytes | None, bytes | None, int, int, int],
    language: str | None,
    times: bool,
    progress: _Progress,
    /,
) -> list[tuple[float, float, str]]: ...
def prepare(task: TaskHandle, path: bytes, method: str, /) -> View: ...

# Gives the number of texts that were cut short.
def score(
    task: TaskHandle, subjects: _Strings, table: NDArray[np.float32], progress: _Progress, /
) -> int: ...
