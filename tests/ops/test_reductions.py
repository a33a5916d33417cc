"""What is built on reductions: truth, spread, running totals, order and counts."""

import pytest
import torch

import rushlight
from support import check, export, programs


def test_empty_tensors():
    def model(x):
        return x.prod(1), x.any(1), x.all(1), x.logsumexp(1), x.cumsum(1), x.argmin(0)

    check(model, torch.zeros(2, 0, 3))


def test_nan_wins_wherever_it_stands():
    def model(x):
        return x.argmax(1), *x.min(1), *x.cummax(1), x.median(1).values, x.quantile(0.3, 1)

    x = torch.randn(20, 19).fill_diagonal_(torch.nan)
    x[3, 11] = torch.nan
    check(model, x)


def test_a_negative_padding_index_counts_from_the_end():
    def model(ids, table):
        return torch.nn.functional.embedding_bag(ids, table, padding_idx=-1, mode="mean")

    check(model, torch.tensor([[0, 3, 1], [3, 3, 3]]), torch.randn(4, 2))


def test_int64_is_exact():
    x = torch.tensor([[2**53 + 1, 2**53, -(2**32)], [2**63 - 1, 1, 2**32 + 1]])
    check(lambda x: (x.amax(1), x.argmin(1), x.sum(1), x.cumsum(1), x.prod(0), *x.sort()), x)


def test_a_stable_sort_keeps_ties_in_order():
    x = torch.tensor([0.0, torch.nan, -0.0, 1, -torch.inf, 1, torch.nan, -2, torch.inf])
    check(lambda x: [x.argsort(stable=True, descending=down) for down in (False, True)], x)


def test_sizes_that_are_known_only_in_the_run():
    def model(x):
        return x.var(0), x.std(), x.logsumexp(0), x.median(0).values, x.all(0), torch.pdist(x)

    shapes = ({0: torch.export.Dim.AUTO},)
    check(model, torch.randn(4, 3), also=[(torch.randn(7, 3),)], dynamic_shapes=shapes)


def test_the_maximum_of_nothing_is_an_error():
    for program in programs(export(lambda x: x[x > 0].amax(), torch.ones(3))):
        with pytest.raises(rushlight.Error, match="u0 >= 1"):
            program(torch.zeros(3))


@pytest.mark.parametrize("model", [torch.linalg.vector_norm, torch.var], ids=["norm", "var"])
def test_an_imaginary_part_is_never_dropped(model):
    check(lambda x: model(x), torch.randn(3, dtype=torch.complex64))
