"""Hands torch tensors to the C library, and takes them back. Imported once one is seen."""

import math
from types import SimpleNamespace
from typing import Any

import torch

from ._errors import Error
from ._tensors import (
    CUDA,
    HOST,
    Operand,
    Shape,
    TensorInfo,
    View,
    check_convertible,
    check_overflow,
)


def tensor_operand(value: Any, info: TensorInfo) -> Operand:
    """`value` itself where it is dense and of the right type, and otherwise a converted copy."""
    tensor = value if isinstance(value, torch.Tensor) else torch.from_dlpack(value)
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise Error(
            f"'{info.name}' must be a dense tensor on the CPU or a CUDA device, "
            f"but a {tensor.layout} tensor on {tensor.device} was given"
        )
    dtype = getattr(torch, info.dtype)
    if tensor.dtype != dtype:
        given, name = tensor, str(tensor.dtype).removeprefix("torch.")
        check_convertible(given, name, info)
        tensor = given.to(dtype)
        check_overflow(given, name, tensor.isinf(), info)
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    return tensor, info.dtype, tensor.shape, tensor.data_ptr(), HOST if tensor.is_cpu else CUDA


def write_tensor_back(value: Any, operand: Operand) -> None:
    """Shows the caller what the model wrote to a copy of their tensor."""
    tensor = value.detach() if isinstance(value, torch.Tensor) else torch.from_dlpack(value)
    if tensor.data_ptr() != operand[0].data_ptr():
        tensor.copy_(operand[0])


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
