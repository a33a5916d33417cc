"""Recipes for tensors. A table names thousands of them, so none is made until its case runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, TypeAlias

import torch

Tensor: TypeAlias = Any
P = ParamSpec("P")


@dataclass(frozen=True)
class Data:
    """An argument that is a tensor. Its repr says all that an export depends on."""

    recipe: str
    make: Callable[[], Tensor] = field(repr=False)
    dtype: Any = None
    is_weight: bool = False
    step: tuple[Any, ...] = ()

    def to(self, dtype: Any) -> "Data":
        return replace(self, dtype=dtype)

    def fixed(self) -> "Data":
        """As a constant of the model, in place of an input."""
        return replace(self, is_weight=True)

    def then(self, method: str, *arguments: Any) -> "Data":
        """With a method that the model itself calls on it, such as `expand`."""
        return replace(self, step=(method, *arguments))

    def tensor(self) -> Tensor:
        made = self.make() if self.dtype is None else self.make().to(self.dtype)
        return made.contiguous()


def recipe(make: Callable[P, Tensor]) -> Callable[P, Data]:
    def describe(*args: P.args, **kwargs: P.kwargs) -> Data:
        return Data(f"{make.__name__}{args}{kwargs}", lambda: make(*args, **kwargs))

    return describe


def grown(side: int, scale: int, axes: int = 2) -> int:
    """The side of a square, or a cube, with `scale` times the elements. It stays even."""
    return 2 * round(side * scale ** (1 / axes) / 2)


@recipe
def normal(*shape: int, std: float = 1) -> Tensor:
    return torch.empty(shape).normal_(0, std)


def weight(*shape: int) -> Data:
    return normal(*shape, std=math.prod(shape[1:]) ** -0.5).fixed()


@recipe
def complexes(*shape: int) -> Tensor:
    return torch.view_as_complex(torch.randn(*shape, 2))


@recipe
def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


@recipe
def integers(low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape)


@recipe
def flags(*shape: int, share: float = 0.5) -> Tensor:
    return torch.rand(shape) < share


@recipe
def signs(*shape: int) -> Tensor:
    return torch.randn(shape).sign()


@recipe
def full(value: float, *shape: int) -> Tensor:
    return torch.full(shape, value)


@recipe
def steps(count: int, step: float = 1, *, start: int = 0) -> Tensor:
    return torch.arange(start, start + count) * step


@recipe
def distinct(high: int, *shape: int) -> Tensor:
    """Indices that never repeat, so that the order of writes cannot matter."""
    return torch.randperm(high)[: math.prod(shape)].view(shape).clone()


@recipe
def distinct_in_rows(high: int, rows: int, count: int) -> Tensor:
    return (torch.randperm(high)[:count] + torch.randint(high, (rows, 1))) % high


@recipe
def untied(*shape: int) -> Tensor:
    """No two are equal, so that each has one position."""
    count = math.prod(shape)
    return (torch.randperm(count) - count // 2).view(shape) / 1024


@recipe
def ascending(data: Data) -> Tensor:
    return data.tensor().sort(dim=-1).values


@recipe
def hann(length: int) -> Tensor:
    return torch.hann_window(length)


@recipe
def conditioned(*shape: int, symmetric: bool = False) -> Tensor:
    """Square matrices whose singular values are evenly apart, and all near 1."""
    left, right = torch.linalg.qr(torch.randn(2, *shape, shape[-1])).Q
    matrix = left * torch.linspace(0.5, 1.5, shape[-1]) @ (left if symmetric else right).mT
    return (matrix + matrix.mT) / 2 if symmetric else matrix


@recipe
def near_identity(side: int) -> Tensor:
    return torch.eye(side) + torch.randn(side, side) / side


@recipe
def result_of(operator: str, index: int, data: Data, *arguments: Any) -> Tensor:
    """One result of an operator. The seed is its own, so that the results belong together."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(1)
    results = getattr(torch.ops.aten, operator)(data.tensor(), *arguments)
    torch.default_generator.set_state(state)
    return results[index]


@recipe
def boxes(count: int, side: int, *, with_image: bool = False) -> Tensor:
    corners = torch.rand(count, 2) * side * 0.7
    sizes = (torch.rand(count, 2) * 0.25 + 0.04) * side
    return torch.cat([torch.zeros(count, int(with_image)), corners, corners + sizes], 1)


@recipe
def flow(*sides: int) -> Tensor:
    """A sampling grid that moves each point a little, as optical flow does."""
    axes = torch.meshgrid([torch.linspace(-1, 1, side) for side in sides], indexing="ij")
    grid = torch.stack(axes[::-1], -1)[None]
    return grid + 0.03 * torch.randn(grid.shape)


@recipe
def label_sets(rows: int, classes: int, count: int) -> Tensor:
    labels = torch.full((rows, classes), -1)
    labels[:, :count] = distinct_in_rows(classes, rows, count).tensor()
    return labels
