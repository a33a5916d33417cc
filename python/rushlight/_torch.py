"""Hands torch tensors to the C library, and takes them back. Imported once one is seen."""

import math
from types import SimpleNamespace
from typing import Any

import torch

from ._errors import Error
from ._footprint import Footprint
from ._tensors import (
    CUDA,
    HOST,
    Operand,
    Shape,
    TensorInfo,
    View,
    check_convertible,
    check_overflow,
    check_written_type,
)


def _tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else torch.from_dlpack(value)


def _check_writable(tensor: torch.Tensor, info: TensorInfo) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(
            f"the model writes to '{info.name}', which requires grad, and autograd cannot follow "
            "that; call it under torch.no_grad(), or pass x.detach().clone()"
        )
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise Error(
            f"the model writes to '{info.name}', which was made under torch.inference_mode(); "
            "call it under that too, or pass a clone"
        )


def tensor_operand(value: Any, info: TensorInfo) -> Operand:
    """`value` itself where it is dense and of the right type, and otherwise a converted copy."""
    tensor = _tensor(value)
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise Error(
            f"'{info.name}' must be a dense tensor on the CPU or a CUDA device, "
            f"but a {tensor.layout} tensor on {tensor.device} was given"
        )
    if info.written:
        _check_writable(tensor, info)
    dtype = getattr(torch, info.dtype)
    if tensor.dtype != dtype:
        given, name = tensor, str(tensor.dtype).removeprefix("torch.")
        check_written_type(name, info)
        check_convertible(given, name, info)
        tensor = given.to(dtype)
        check_overflow(given, name, tensor, torch, info)
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    return tensor, info.dtype, tensor.shape, tensor.data_ptr(), HOST if tensor.is_cpu else CUDA


def tensor_footprint(value: Any) -> Footprint:
    tensor = _tensor(value)
    strides = tuple(stride * tensor.itemsize for stride in tensor.stride())
    return Footprint(tensor.data_ptr(), tuple(tensor.shape), strides, tensor.itemsize)


def count_write(value: Any) -> None:
    """So that autograd refuses a gradient that needs the tensor's old value."""
    torch.autograd.graph.increment_version(_tensor(value))


def write_tensor_back(value: Any, operand: Operand) -> None:
    """Shows the caller what the model wrote to a copy of their tensor."""
    tensor = _tensor(value)
    if tensor.data_ptr() != operand[0].data_ptr():
        tensor.detach().copy_(operand[0])


class TorchResults:
    def __init__(self, place: torch.device) -> None:
        self._place = place
        self.device = CUDA if place.type == "cuda" else HOST
        self.stream = torch.cuda.current_stream(place).cuda_stream if self.device == CUDA else 0

    def empty(self, dtype: str, shape: Shape) -> Operand:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self._place)
        return tensor, dtype, shape, tensor.data_ptr(), self.device

    def copy(self, view: View) -> torch.Tensor:
        memory, name, shape = view
        dtype = getattr(torch, name)
        count = math.prod(shape) * dtype.itemsize
        if count == 0:
            return torch.empty(shape, dtype=dtype, device=self._place)
        if self.device == HOST:
            data = torch.frombuffer(memory, dtype=torch.uint8)
        else:
            interface = {"data": (memory, False), "shape": (count,), "typestr": "|u1", "version": 2}
            data = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
        return data.view(dtype).view(shape).clone()


_ON_HOST = TorchResults(torch.device("cpu"))


def results_beside(operands: list[Operand]) -> TorchResults:
    """Outputs go to the GPU if any input is there."""
    for operand in operands:
        if operand[-1] == CUDA:
            return TorchResults(operand[0].device)
    return _ON_HOST
