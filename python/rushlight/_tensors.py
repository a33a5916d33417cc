"""Hands NumPy arrays to the C library, and takes them back."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import Error
from ._footprint import Footprint

Shape: TypeAlias = tuple[int, ...]
# Dense memory for the library: (owner, dtype, shape) where the owner is a buffer, and otherwise
# (owner, dtype, shape, address, device).
Operand: TypeAlias = tuple[Any, str, Shape] | tuple[Any, str, Shape, int, int]
# The library's own memory: (a buffer, or an address on the GPU; dtype; shape).
View: TypeAlias = tuple[Any, str, Shape]

HOST, CUDA = 0, 1


@dataclass(frozen=True)
class TensorInfo:
    """An input, an output or a piece of state."""

    name: str
    dtype: str  # as PyTorch names it: "float32"
    min_shape: Shape
    max_shape: Shape  # 2**63 - 1 on an axis that has no bound
    written: bool  # an input that the method changes in place


class Results(Protocol):
    """Makes the outputs of a call: arrays of one library, on one device."""

    device: int
    stream: int

    def empty(self, dtype: str, shape: Shape) -> Operand | int:
        """Memory for the library to fill, or the device alone if it must lend its own."""

    def copy(self, view: View) -> Any: ...


# NumPy has no bfloat16. It is passed as its bits, and shown to the user as float32.
_STORAGE: dict[str, np.dtype[Any]] = {"bfloat16": np.dtype("uint16")} | {
    np.dtype(code).name: np.dtype(code) for code in "?bBhHiefdFD"
}
_STORAGE["int64"] = np.dtype("int64")


def _narrow_to_bfloat16(array: NDArray[Any]) -> NDArray[np.uint16]:
    bits = array.astype(np.float32).reshape(-1).view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(array), 0x7FC0, nearest_even.reshape(array.shape)).astype(np.uint16)


def _widen_bfloat16(bits: NDArray[Any]) -> NDArray[np.float32]:
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _family(dtype: str) -> str | None:
    if dtype.startswith(("int", "uint", "bool")):
        return "integer"
    return next((family for family in ("float", "complex") if family in dtype), None)


def _does_not_fit(number: object, dtype: str, info: TensorInfo) -> Error:
    return Error(
        f"'{info.name}' must be {info.dtype}, but the {dtype} that was given "
        f"holds {number}, which does not fit"
    )


def check_convertible(array: Any, dtype: str, info: TensorInfo) -> None:
    """Floats convert to floats, and integers to integers where every value fits."""
    if _family(dtype) != _family(info.dtype):
        raise Error(f"'{info.name}' must be {info.dtype}, but {dtype} was given")
    if _family(dtype) != "integer" or 0 in array.shape or np.can_cast(dtype, info.dtype):
        return
    allowed = range(2)
    if info.dtype != "bool":
        allowed = range(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max + 1)
    for extreme in (int(array.min()), int(array.max())):
        if extreme not in allowed:
            raise _does_not_fit(extreme, dtype, info)


def check_overflow(given: Any, dtype: str, converted: Any, library: Any, info: TensorInfo) -> None:
    """Of arrays of `library`, which is numpy or torch."""
    if not library.isinf(converted).any():
        return
    for part in ("real", "imag") if _family(dtype) == "complex" else ("real",):
        overflowed = library.isinf(getattr(converted, part)) & ~library.isinf(getattr(given, part))
        if overflowed.any():
            raise _does_not_fit(str(given[overflowed].tolist()[0]), dtype, info)


def check_written_type(dtype: str, info: TensorInfo) -> None:
    """The export cannot tell `x /= 2` from `y = x.float(); y /= 2`, which spares a float64 `x`."""
    if info.written:
        raise Error(
            f"the model writes to '{info.name}', which must therefore be {info.dtype}, not {dtype}"
        )


def _converted(array: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
    dtype = array.dtype.name
    if dtype != ("float32" if info.dtype == "bfloat16" else info.dtype):
        check_written_type(dtype, info)
    check_convertible(array, dtype, info)
    with np.errstate(over="ignore"):
        if info.dtype == "bfloat16":
            result = _narrow_to_bfloat16(array)
            check_overflow(array, dtype, _widen_bfloat16(result), np, info)
        else:
            result = array.astype(_STORAGE[info.dtype], order="C")
            check_overflow(array, dtype, result, np, info)
    return result


def array_operand(value: Any, info: TensorInfo) -> Operand:
    """`value` itself where it is dense and of the right type, and otherwise a converted copy."""
    if info.written and not (isinstance(value, np.ndarray) and value.flags.writeable):
        raise Error(f"the model writes to '{info.name}', which must be a writable array")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"'{info.name}' must be an array: {error}") from error
    if type(value).__name__ == "MaskedArray" and value.mask.any():
        raise Error(f"'{info.name}' has masked elements; say what they stand for, with filled()")
    if array.dtype.kind in "OSU":
        raise Error(f"'{info.name}' must be an array of numbers, not {reprlib.repr(value)}")
    if array.dtype != _STORAGE[info.dtype] or info.dtype == "bfloat16":
        array = _converted(array, info)
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    return array, info.dtype, array.shape


class ArraySignature(NamedTuple):
    """What the library needs to take a method's arrays as they are, and to make its results."""

    method: bytes
    array_type: type
    empty: Callable[..., Any]
    inputs: tuple[tuple[np.dtype[Any], str], ...]
    outputs: tuple[tuple[np.dtype[Any], str, tuple[Any, ...]], ...]  # with the arguments of `empty`


def array_signature(
    method: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> ArraySignature | None:
    """None if some tensor needs more than that."""
    if any(info.written or info.dtype == "bfloat16" for info in (*inputs, *outputs)) or any(
        info.min_shape != info.max_shape for info in outputs
    ):
        return None
    return ArraySignature(
        method.encode(),
        np.ndarray,
        np.empty,
        tuple((_STORAGE[i.dtype], i.dtype) for i in inputs),
        tuple((_STORAGE[o.dtype], o.dtype, (o.min_shape, _STORAGE[o.dtype])) for o in outputs),
    )


def array_footprint(value: Any) -> Footprint:
    array = np.asarray(value)
    return Footprint(
        array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize
    )


def write_array_back(value: NDArray[Any], operand: Operand) -> None:
    """Shows the caller what the model wrote to a copy of their array."""
    if not np.may_share_memory(value, operand[0]):
        value[...] = _widen_bfloat16(operand[0]) if operand[1] == "bfloat16" else operand[0]


def as_array(view: View) -> NDArray[Any]:
    """The same memory, not a copy."""
    memory, dtype, shape = view
    return np.ndarray(shape, _STORAGE[dtype], memory)


class NumpyResults:
    device = HOST
    stream = 0

    def empty(self, dtype: str, shape: Shape) -> Operand | int:
        return HOST if dtype == "bfloat16" else (np.empty(shape, _STORAGE[dtype]), dtype, shape)

    def copy(self, view: View) -> NDArray[Any]:
        return _widen_bfloat16(as_array(view)) if view[1] == "bfloat16" else as_array(view).copy()


NUMPY = NumpyResults()
