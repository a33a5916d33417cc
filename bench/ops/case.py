"""One operator with its arguments, as a module to export and as a call for eager."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .data import Data, Tensor
from .row import Row


def overload(operator: str) -> Any:
    return functools.reduce(getattr, operator.split("."), torch.ops)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def filled(value: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(value, list):
        return [filled(item, tensors) for item in value]
    return next(tensors) if isinstance(value, Data) else value


@dataclass(frozen=True)
class Case:
    operator: str
    row: Row
    scale: int

    @property
    def name(self) -> str:
        name = self.operator.removeprefix("aten.").removesuffix(".default")
        return f"{name}/{self.row.variant}" if self.row.variant else name

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        if self.row.function:
            return [], self.row.values
        return self.row.bind(overload(self.operator)._schema)


class Model(torch.nn.Module):
    """A case with its tensors made, which are the same each time."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        self.args, self.kwargs = case.arguments()
        values = leaves([*self.args, *self.kwargs.values()])
        self.recipes = [value for value in values if isinstance(value, Data)]
        torch.default_generator.manual_seed(0)
        inputs = []
        for index, data in enumerate(self.recipes):
            if data.is_weight:
                self.register_buffer(f"weight{index}", data.tensor())
            else:
                inputs.append(data.tensor())
        self.inputs = tuple(inputs)

    def bound(self, function: Callable[..., Any] | None, inputs: Sequence[Tensor]) -> Any:
        """The call, with all that can be done beforehand done, so that timing it times no more."""
        function = function or overload(self.case.operator)
        given = iter(inputs)
        tensors = [
            getattr(self, f"weight{index}") if data.is_weight else next(given)
            for index, data in enumerate(self.recipes)
        ]

        def call_with(tensors: Iterator[Tensor]) -> Callable[[], Any]:
            args = filled(self.args, tensors)
            kwargs = {name: filled(value, tensors) for name, value in self.kwargs.items()}
            return functools.partial(function, *args, **kwargs)

        if not any(data.step for data in self.recipes):
            return call_with(iter(tensors))
        return lambda: call_with(
            getattr(tensor, data.step[0])(*data.step[1:]) if data.step else tensor
            for tensor, data in zip(tensors, self.recipes, strict=True)
        )()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(leaves(self.bound(self.case.row.function, inputs)())[: self.case.row.keep])

    def eager(self) -> Callable[[], list[Tensor]]:
        """Our outputs are dense and the caller's own, so eager's views are copied to be so too."""
        call, keep = self.bound(self.case.row.eager, self.inputs), self.case.row.keep
        given = *self.inputs, *self.buffers()
        memories = {tensor.untyped_storage().data_ptr() for tensor in given}

        def owned(output: Tensor) -> Tensor:
            if output.untyped_storage().data_ptr() in memories or output.is_conj():
                return output.clone(memory_format=torch.contiguous_format)
            return output.contiguous()

        return lambda: [owned(output) for output in leaves(call())[:keep]]
