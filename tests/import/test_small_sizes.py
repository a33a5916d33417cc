"""Export traces as if no dynamic size were 0 or 1. Such a call gives eager's result or an error."""

import io
import json
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import rushlight
from support import assert_close, both_forms, check, export

ROWS = {0: Dim.DYNAMIC}
BOTH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


def compiled(function, *example, sizes, **options):
    return rushlight.compile(export(function, *example, dynamic_shapes=sizes, **options))


# ---- Guards ----


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * n if n >= 2 else x * 100,
        lambda x, n: x * n if n != 1 else x * 100,
        lambda x, n: x[:n] if n >= 2 else x * 100,
    ],
)
def test_a_branch_on_an_integer(function):
    x = torch.randn(9)
    program = compiled(function, x, 4, sizes=(None, Dim.DYNAMIC))
    assert_close(program(x, 3), function(x, 3))
    with pytest.raises(rushlight.Error, match="exported for inputs where n (>= 2|!= 1)"):
        program(x, 1)


def test_an_integer_that_is_a_size_may_be_1():
    def function(x, n, rows):
        return x[:n], torch.ones(rows, 3)

    x = torch.randn(9)
    sizes = None, Dim.DYNAMIC, Dim.DYNAMIC
    check(function, x, 4, 5, also=[(x, 1, 1)], dynamic_shapes=sizes)


@pytest.mark.parametrize(
    ("condition", "lengths"),
    [
        (lambda a, b: a - b >= 2, (5, 4)),
        (lambda a, b: a - b >= 2, (4, 9)),
        (lambda a, b: a - b != 1, (5, 4)),
        (lambda a, b: a // b >= 2, (5, 4)),
        (lambda a, b: a // 3 != 1, (5, 4)),
        (lambda a, b: (a > 20) | (b != 4), (5, 4)),
        (lambda a, b: a & 4 == 0, (5, 4)),
    ],
)
def test_a_branch_on_what_is_no_size(condition, lengths):
    def function(a, b):
        return a.sum() + b.sum() if condition(a.shape[0], b.shape[0]) else a.sum()

    program = compiled(function, torch.ones(9), torch.ones(3), sizes=(ROWS, ROWS))
    assert program(torch.ones(11), torch.ones(2)) == 13
    with pytest.raises(rushlight.Error, match="exported for inputs where"):
        program(*map(torch.ones, lengths))


def test_checks_on_data():
    def function(count, x):
        torch._check(count.item() >= 2)
        torch._check(x.nonzero().shape[0] != 1)
        return count * 2

    program = compiled(function, torch.tensor(5), torch.ones(3), sizes=None)
    assert program(torch.tensor(2), torch.zeros(3)) == 4
    for count, x in [(-5, torch.ones(3)), (1, torch.ones(3)), (2, torch.eye(3)[0])]:
        with pytest.raises(rushlight.Error, match="assertion failed"):
            program(torch.tensor(count), x)


def test_a_guard_that_is_not_understood_admits_only_the_example():
    archive = export(lambda x: x + 1, torch.ones(4), dynamic_shapes=(ROWS,))
    edited = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(edited, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data) | {"guards_code": ["odd(L['x'].size()[0])"]})
            new.writestr(name, data)
    program = rushlight.compile(edited.getvalue())
    assert_close(program(torch.ones(4)), torch.full((4,), 2.0))
    with pytest.raises(rushlight.Error, match="only the example's sizes"):
        program(torch.ones(5))


@both_forms
def test_sizes_that_shrink_to_1_on_the_way(decompose):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, 2, 1)),
        *(nn.Upsample(scale_factor=1.5), nn.Conv2d(4, 2, 1)),
    )
    check(
        model,
        torch.randn(2, 3, 32, 40),
        also=[(torch.randn(1, 3, 8, 24),), (torch.randn(0, 3, 24, 8),)],
        dynamic_shapes=(dict.fromkeys((0, 2, 3), Dim.DYNAMIC),),
        decompose=decompose,
    )


# ---- Operators whose meaning changes ----


@both_forms
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(0).softmax(0),
        lambda x: x.squeeze(),
        lambda x: F.linear(x.squeeze().relu(), torch.ones(2, 4)),
        lambda x: x.t().squeeze(1).add(torch.arange(4.0)[:, None]).flatten(),
        lambda x: x.squeeze(0).sum(0).sum(0) * x.squeeze(0).cumsum(0).flatten(),
    ],
)
def test_a_squeeze_whose_rank_matters(function, decompose):
    program = compiled(function, torch.randn(3, 4), sizes=(ROWS,), decompose=decompose)
    x = torch.randn(2, 4)
    assert_close(program(x), function(x))
    with pytest.raises(rushlight.Error, match="squeeze.*dynamic axis of size 1"):
        program(x[:1])


@both_forms
def test_squeezes_whose_rank_does_not(decompose):
    weight = torch.randn(2, 4)

    def function(x):
        y = x + 1
        y[:, 0] = x[:, 1:2].squeeze()
        rows = (x[:, 0] > 0).nonzero().squeeze()
        return (
            *(y, x.squeeze().view(-1, 4), x.squeeze() + x, x.t().squeeze().exp().sum()),
            F.linear(x[:, None].squeeze().relu(), weight).softmax(-1).reshape(-1, 2),
            (x.squeeze(0) * y.squeeze(0)).flatten(),
            x.index_select(0, rows),
        )

    also = [(torch.rand(rows, 4),) for rows in (1, 2, 0)]
    check(function, torch.randn(3, 4), also=also, dynamic_shapes=(ROWS,), decompose=decompose)


COPIES_OR_VIEWS = [
    lambda y: y.t().reshape(-1),
    lambda y: y.t().contiguous(),
    lambda y: y[:, 0].contiguous(),
    lambda y: y[:, :1].t().ravel(),
    lambda y: y[:, None].expand(-1, 2, -1)[:, 0].t().ravel()[None].t().contiguous(),
    lambda y: y.t().contiguous().t().contiguous(),
    lambda y: y[None, :, :, None].contiguous(memory_format=torch.channels_last),
]


def test_a_copy_that_becomes_a_view():
    def write(x):
        results = []
        for take in COPIES_OR_VIEWS:
            y = x + 1
            other = take(y)
            other.add_(3)
            after_the_other = y.clone()
            y.mul_(2)
            results += [after_the_other, y, other]
        return results

    also = [(torch.randn(shape),) for shape in [(1, 5), (4, 1), (1, 1), (0, 5), (2, 7)]]
    check(write, torch.randn(3, 7), also=also, dynamic_shapes=(BOTH,))


def test_ravel_copies_what_reshape_would_view():
    def write(x):
        y, z = x * 2, x * 3
        y[:, ::3].ravel().add_(1)
        z[:, ::3].reshape(-1).add_(1)
        return y, z

    check(write, torch.randn(3, 4), also=[(torch.randn(1, 4),)], dynamic_shapes=(ROWS,))


def test_a_view_of_a_size_that_depends_on_data():
    def write(x):
        rows = x[x[:, 0] > 0]
        rows.reshape(-1).add_(1)
        rows.t().contiguous().mul_(2)
        return rows

    x = torch.tensor([[1.0, 2, 3], [4, 5, 6], [-7, 8, 9]])
    check(write, x, also=[(-x,), (x * 0,)])


def test_a_copy_that_becomes_a_view_of_an_input():
    program = compiled(lambda x: x.t().reshape(-1).add_(1), torch.randn(3, 4), sizes=(ROWS,))
    assert not program.methods["forward"].inputs[0].written
    assert_close(program(torch.zeros(2, 4)), torch.ones(8))
    with pytest.raises(rushlight.Error, match="makes no copy, so this would write to an input"):
        program(torch.zeros(1, 4))


def test_fewer_parts_than_at_export():
    program = compiled(lambda x: x.chunk(2), torch.randn(4), sizes=({0: Dim.DYNAMIC},))
    assert_close(program(torch.arange(4.0)), torch.arange(4.0).chunk(2))
    with pytest.raises(rushlight.Error):
        program(torch.ones(1))
