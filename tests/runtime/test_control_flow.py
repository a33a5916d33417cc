"""Branches, loops and sizes that depend on the data, and the faults that data can cause."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

import rushlight
from support import assert_close, both_forms, check, export, programs


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        def inner(x):
            return torch.cond(x.amax() > 5, lambda x: self.first(x).relu(), self.second, (x,))

        return self.first(torch.cond(x.sum() > 0, inner, lambda x: x.cos(), (x,))) + x


@both_forms
def test_nested_branches_with_weights(decompose):
    first, *rest = [(torch.rand(n, 4) + shift,) for n, shift in [(3, 0), (3, -2), (5, 9), (1, 0)]]
    check(Branches(), *first, also=rest, dynamic_shapes=({0: Dim.AUTO},), decompose=decompose)


def test_a_branch_on_a_size():
    def model(x):
        return torch.cond(x.shape[0] > 4, lambda x: x.sum(0), lambda x: x.amax(0), (x,))

    check(model, torch.randn(3, 2), also=[(torch.randn(6, 2),)], dynamic_shapes=({0: Dim.AUTO},))


def test_the_branch_not_taken_does_not_run():
    def model(x, index):
        return torch.cond(index.amax() < 4, lambda x, i: x[i], lambda x, i: x[:2] * 0, (x, index))

    x = torch.randn(4)
    check(model, x, torch.tensor([0, 3]), also=[(x, torch.tensor([0, 99]))])


class Repeat(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, count):
        def body(i, a, b):
            return i + 1, self.linear(b).tanh(), a + x

        return while_loop(lambda i, a, b: i < count, body, (torch.tensor(0), x * 2, x * 3))


@both_forms
def test_a_loop_whose_values_change_places(decompose):
    first, *rest = [(torch.randn(2, 4), torch.tensor(count)) for count in (3, 0, 1, 20)]
    check(Repeat(), *first, also=rest, decompose=decompose)


@both_forms
def test_sizes_that_depend_on_data(decompose):
    linear = nn.Linear(4, 3)

    def model(x):
        rows = x[x[:, 0] > 0]
        return linear(rows).relu(), rows.sum(0), (x > 1).nonzero(), rows.masked_select(rows > 0)

    x = torch.randn(6, 4)
    check(model, x, also=[(x.abs(),), (-x.abs(),), (x,)], decompose=decompose)


def test_a_size_read_from_a_tensor():
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return x[:n] * 2, torch.ones(n, 2), n

    x = torch.randn(6)
    program = check(model, x, torch.tensor(4), also=[(x, torch.tensor(n)) for n in (0, 1, 6)])
    with pytest.raises(rushlight.Error):
        program(x, torch.tensor(7))


def test_grad_mode_and_autocast_wrappers():
    def model(x):
        with torch.no_grad():
            y = x.sin()
        with torch.autocast("cpu", enabled=False):
            return y @ x

    check(model, torch.randn(3, 3))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("embedding", lambda x, i: F.embedding(i, x)),
        ("index", lambda x, i: x[i]),
        ("index_select", lambda x, i: x.index_select(0, i)),
        ("gather", lambda x, i: x.gather(0, i[None])),
        ("scatter", lambda x, i: x.scatter(0, i[None], 1.0)),
        ("index_put", lambda x, i: x.index_put((i,), x[:3])),
    ],
)
def test_an_index_out_of_range_names_the_node(name, function):
    x, good = torch.randn(5, 3), torch.tensor([4, 0, 2])
    for program in programs(export(function, x, good)):
        for bad in (5, -6, 2**40, -(2**63)):
            with pytest.raises(rushlight.Error, match=f"aten.{name}"):
                program(x, torch.tensor([4, 0, bad]))
        assert_close(program(x, good), function(x, good))


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_names_the_node(function):
    x = torch.tensor([7, -7, 9])
    for program in programs(export(lambda a, b: function(a, b), x, x + 1)):
        with pytest.raises(rushlight.Error, match=f"aten.{function.__name__}.*zero"):
            program(x, torch.tensor([2, 2, 0]))


def test_a_loop_writes_in_place_only_what_it_alone_holds():
    def model(x, y):
        def body(i, a, b, c, d):
            at = i.view(1)
            written = a.index_add(0, at, b[:1]), b.index_copy(0, at, a[1:2] + b[2:3])
            return i + 1, *written, d.index_add(0, at, c[:1]), c.clone()

        start = torch.tensor(0), x, y, x + y, x - y
        return while_loop(lambda i, *_: i < 4, body, start), x * 2

    check(model, torch.randn(4, 3), torch.randn(4, 3), also=[(torch.ones(4, 3), torch.ones(4, 3))])


def test_a_loop_that_fails_leaves_the_state_usable():
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, steps):
            def body(i, x):
                return i + 1, x.index_add(0, i.view(1), torch.ones(1))

            start = torch.tensor(0), self.total.clone()
            self.total.copy_(while_loop(lambda i, _: i < steps, body, start)[1])
            return self.total + 0

    for program in programs(export(Counts(), torch.tensor(2))):
        with pytest.raises(rushlight.Error, match="out of range"):
            program(torch.tensor(4))
        assert_close(program(torch.tensor(2)), torch.tensor([1.0, 1.0, 0.0]))
