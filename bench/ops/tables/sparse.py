"""Sparse matrices. None can be an input, so each is built from its edges, as in a graph network."""

from collections.abc import Iterator

import torch

from ..data import Tensor, grown, integers, normal
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    nodes, count, side = 2708 * n, 10_556 * n, grown(512, n)
    x, edges, weights = normal(nodes, 64), integers(0, nodes, 2, count), normal(count)
    yield Row("_sparse_mm", x, edges=edges, weights=weights, function=product)
    yield Row("_sparse_addmm", x, edges=edges, weights=weights, function=added_product)
    yield Row(
        "to_dense", edges=integers(0, side, 2, count), weights=weights, side=side, function=dense
    )


def product(x: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    return torch.sparse.mm(torch.sparse_coo_tensor(edges, weights, (len(x), len(x))), x)


def added_product(x: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    return torch.sparse.addmm(x, torch.sparse_coo_tensor(edges, weights, (len(x), len(x))), x)


def dense(edges: Tensor, weights: Tensor, side: int) -> Tensor:
    return torch.sparse_coo_tensor(edges, weights, (side, side)).to_dense()
