"""Advanced indexing, masks, and indices that are out of range."""

import pytest
import torch
from torch.nn import functional

import rushlight
from support import check, export, programs


@pytest.mark.parametrize("decompose", [False, True])
def test_advanced_indices_read_and_write_as_in_numpy(decompose):
    def model(x, i, j, mask):
        results = []
        every = slice(None)
        for key in i, (every, i, j), (i, every, j), (every, i, every, j), (every, mask), (..., j):
            y = x.clone()
            y[key] = -x[key]
            z = x.clone()
            z[key] = 7
            results += [x[key], y, z]
        return results

    x, mask = torch.randn(2, 5, 3, 7), torch.rand(5, 3) > 0.5
    i, j = torch.tensor([[-1], [0]]), torch.tensor([2, -3, 1])
    check(model, x, i, j, mask, also=[(x, i, j, mask & False)], decompose=decompose)


def test_sizes_that_are_known_only_in_the_run():
    def model(x, counts):
        n = x.shape[0]
        moved = x.flip(0), x.roll(-5, 0), x.tril(-1), x.repeat_interleave(counts, 0), x.diag(-1)
        return *moved, torch.arange(n, 0, -2), torch.arange(0, n, 0.75), x.new_ones(n), torch.eye(n)

    shapes = ({0: torch.export.Dim.AUTO}, {0: torch.export.Dim.AUTO})
    more = [(torch.randn(7, 3), torch.arange(7) % 3)]
    check(model, torch.randn(4, 3), torch.arange(4), also=more, dynamic_shapes=shapes)


@pytest.mark.parametrize(
    ("operator", "model", "bad"),
    [
        ("embedding", lambda x, i: functional.embedding(i, x), -1),
        ("index", lambda x, i: x[i], -5),
        ("index_select", lambda x, i: x.index_select(1, i), 3),
        ("gather", lambda x, i: x.gather(0, i[None]), 4),
        ("scatter", lambda x, i: x.scatter(1, i[None], 1.0), 3),
        ("index_copy", lambda x, i: x.index_copy(0, i, x[:2]), 2**62),
        ("one_hot", lambda x, i: functional.one_hot(i, 3) + x[0], 3),
    ],
)
def test_an_index_out_of_range_names_the_node(operator, model, bad):
    x = torch.randn(4, 3)
    for program in programs(export(model, x, torch.tensor([0, 1]))):
        with pytest.raises(rushlight.Error, match=rf"{operator}.*{bad}.*out of range"):
            program(x, torch.tensor([0, bad]))
