"""Control flow. Eager would compile these operators first, so it runs plain Python instead."""

from collections.abc import Iterator

import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

from ..data import Tensor, full, normal, uniform, weight
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    x, sequence = normal(256 * n, 768), normal(128 * n, 8, 128)
    yield Row("higher_order::cond", x, flag=full(True), function=branch, eager=plain_branch)
    yield Row("higher_order::while_loop", x, count=full(10), function=loop, eager=plain_loop)
    matrix = weight(128, 128)
    yield Row(
        "higher_order::map_impl", sequence, matrix=matrix, function=mapped, eager=plain_mapped
    )
    yield Row("higher_order::scan", sequence, function=scanned, eager=plain_scanned)
    yield Row(
        "higher_order::associative_scan",
        sequence,
        decay=uniform(0.5, 1, 128 * n, 8, 128),
        function=recurrence,
        eager=plain_recurrence,
    )


def branch(x: Tensor, flag: Tensor) -> Tensor:
    return torch.cond(flag, lambda y: y * 2, lambda y: y + 1, (x,))


def plain_branch(x: Tensor, flag: Tensor) -> Tensor:
    return x * 2 if flag else x + 1


def loop(x: Tensor, count: Tensor) -> Tensor:
    return torch.while_loop(lambda i, _: i > 0, lambda i, y: (i - 1, y * 0.9), (count, x))[1]


def plain_loop(x: Tensor, count: Tensor) -> Tensor:
    for _ in range(count):
        x = x * 0.9
    return x


def mapped(x: Tensor, matrix: Tensor) -> Tensor:
    return map_rows(lambda row, right: row @ right, x, matrix)


def plain_mapped(x: Tensor, matrix: Tensor) -> Tensor:
    return torch.stack([row @ matrix for row in x])


def scanned(x: Tensor) -> Tensor:
    return scan(lambda state, row: (state * 0.9 + row, state + row), torch.zeros_like(x[0]), x)[1]


def plain_scanned(x: Tensor) -> Tensor:
    state, outputs = torch.zeros_like(x[0]), []
    for row in x:
        outputs.append(state + row)
        state = state * 0.9 + row
    return torch.stack(outputs)


def recurrence(x: Tensor, decay: Tensor) -> Tensor:
    return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, x), 0)[1]


def plain_recurrence(x: Tensor, decay: Tensor) -> Tensor:
    states = [x[0]]
    for row, factor in zip(x[1:], decay[1:], strict=True):
        states.append(states[-1] * factor + row)
    return torch.stack(states)
