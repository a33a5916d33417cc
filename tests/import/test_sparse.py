"""Sparse matrices that a model builds from its edges, as a graph network does."""

import pytest
import torch

import rushlight
from support import both_forms, check, export

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@both_forms
def test_products_with_any_number_of_edges(decompose):
    def model(edges, weights, x, wide):
        links = torch.sparse_coo_tensor(edges, weights, (4, 6))
        return (
            torch.sparse.mm(links.coalesce(), x),
            links @ x,
            torch.spmm(links.t(), wide.t()),
            torch.sparse.addmm(wide[:1], links, x, beta=2, alpha=0.5),
            torch.mm(wide, links),
            links.t().double().to_dense(),
        )

    def inputs(count):
        edges = torch.stack([torch.randint(4, (count,)), torch.randint(6, (count,))])
        return edges, torch.randn(count), torch.randn(6, 4), torch.randn(3, 4)

    edges = torch.export.Dim("edges")
    sizes = {1: edges}, {0: edges}, None, None
    check(model, *inputs(30), also=[inputs(3)], dynamic_shapes=sizes, decompose=decompose)


def test_a_dense_matrix_made_sparse():
    check(
        lambda a, x: torch.sparse.mm(a.to_sparse(), x), torch.randn(4, 5).relu(), torch.randn(5, 2)
    )


def test_other_uses_are_refused():
    with pytest.raises(rushlight.Error, match="sparse"):
        rushlight.compile(export(lambda a: (a.to_sparse() * 2).to_dense(), torch.eye(3)))
