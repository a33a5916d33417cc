"""Gathers, scatters, embedding bags and the fusion of them, over widths, layouts and threads."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import rushlight
from support import assert_close, check, cli, explain, export, programs

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")

# Each size of piece that a row is copied in, and each number of vectors that is merged at once.
WIDTHS = (1, 2, 3, 5, 16, 35, 243, 260)
REDUCTIONS = ("sum", "prod", "amax", "amin", "mean")


def check_on_cpu(*args, **options):
    program = check(*args, **options)
    assert explain(program)["refusals"] == []


def spread(index, like):
    return index.view(-1, *[1] * (like.dim() - 1)).expand_as(like)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
def test_rows_and_elements_are_copied(dtype):
    def model(x, index, distinct):
        results = [x.flip(1), x[:, :3].flip(1), x.t().flip(0), x[:, index], x[index, index]]
        for width in WIDTHS:
            part = x[:, :width]
            results += [part[index], part.gather(0, spread(index % 9, part[index]))]
            results += [part.index_copy(0, distinct, part[:4]), part.index_fill(0, index, 3)]
        return results

    x = torch.randint(0, 200, (9, 260)).to(dtype)
    check(model, x, torch.randint(-9, 9, (21,)), torch.randperm(9)[:4], tolerance=0)


def test_rows_are_merged_by_every_reduction():
    def model(x, index, values):
        return [
            x[:, :n].scatter_reduce(0, spread(index, part), part, kind, include_self=n % 2 == 0)
            for n in WIDTHS
            for part in [values[:, :n]]
            for kind in REDUCTIONS
        ]

    x, values = torch.randn(9, 260), torch.randn(20, 260)
    x[1, ::3], values[3, ::2], values[4, ::5], values[5] = math.nan, math.nan, math.inf, -math.inf
    check_on_cpu(model, x, torch.randint(0, 7, (20,)), values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32, torch.int64])
def test_elements_are_merged_by_every_reduction(dtype):
    def model(x, index, values):
        merged = [x.scatter_reduce(a, index, values, k) for a in (0, 1) for k in REDUCTIONS[:4]]
        return merged, x.index_add(0, index[:, 0], values[:, :7])

    x, values = (torch.randint(-9, 9, shape).to(dtype) for shape in [(20, 7), (19, 8)])
    if dtype.is_floating_point:
        x[2, 2] = values[3, 1] = math.nan
    check_on_cpu(model, x, torch.randint(0, 7, (19, 5)), values, tolerance=0)


def test_indices_meet_every_layout():
    def model(x, i, j):
        results = []
        for y in x, F.max_pool2d(x, 1), x.transpose(1, 3), x[:, :1].expand_as(x):
            results += [y[i], y[:, i], y[..., j], y[:, i, j], y[i, :, j], y[:, :, j[0], j[1]]]
            results += [torch.ops.aten.index_put(y, [None, i, j], y[:, j, i], True)]
            results += [y.index_add(2, j, y[:, :, j]), y.index_add(0, j, y[j.flip(0)])]
        return results

    i, j = torch.randint(-4, 4, (3, 1)), torch.randint(0, 4, (14,))
    check_on_cpu(model, torch.randn(4, 5, 6, 7), i, j)


def test_writes_keep_their_order_on_any_number_of_threads():
    def model(x, index, values, dense):
        heads = values.view(-1, 4, 12)
        return (
            x.index_add(0, index, values),
            x.scatter(0, spread(index, values), values),
            x.scatter_add(0, dense, values),
            x.t().scatter(1, dense.t(), values.t()),
            x.index_put((index.view(-1, 3), dense[:3, 0] % 48), values[::3, :3], accumulate=True),
            x.view(-1, 4, 12).index_add(0, index, x.view(-1, 4, 12)[dense[:, 0]] * heads[..., :1]),
            x[index],
            x.gather(0, dense),
            values[:, :3].flip(1),
        )

    index, dense = torch.randint(0, 50, (3000,)), torch.randint(0, 50, (3000, 48))
    inputs = torch.randn(50, 48), index, torch.randn(3000, 48), dense
    archive, results = export(model, *inputs), []
    for threads in 1, 2, 5:
        results.append(list(rushlight.compile(archive, threads=threads)(*inputs)))
        assert_close(results[-1], results[0], 0)
    assert_close(results[0], list(model(*inputs)))


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ParameterList(torch.randn(30, width) for width in (1, 7, 64, 150))

    def forward(self, ids, offsets, weights):
        options = [{"mode": m, "padding_idx": p} for m in ("sum", "mean", "max") for p in (None, 2)]
        options.append({"mode": "sum", "per_sample_weights": weights})
        return [F.embedding_bag(ids, t, offsets, **o) for t in self.tables for o in options]


def test_bags_of_any_size():
    def call(count, *offsets):
        return torch.randint(0, 30, (count,)), torch.tensor(offsets), torch.randn(count)

    padding = torch.full((3,), 2), torch.tensor([0, 1]), torch.randn(3)
    also = [call(1100, 0, 3, 900), call(1, 0), call(0, 0, 0), padding]
    count = {0: Dim("count")}
    shapes = count, {0: Dim("bags")}, count
    check_on_cpu(Bags(), *call(40, 0, 0, 1, 9, 9, 40), also=also, dynamic_shapes=shapes)


def test_a_maximum_takes_nan_only_from_the_first_row_of_its_bag():
    table = torch.tensor([[1, math.nan, 3], [math.nan, 2, -math.inf], [5, 1, -math.inf], [9, 9, 9]])

    def bags(given, ids, offsets):
        return [
            F.embedding_bag(ids, t, offsets, mode="max", padding_idx=padding)
            for t in (table, given)
            for padding in (None, 3)
        ]

    inputs = table.flip(1), torch.tensor([0, 1, 2, 1, 0, 3, 1, 2]), torch.tensor([0, 3, 3, 5])
    empty = table, torch.zeros(0, dtype=torch.int64), torch.zeros(4, dtype=torch.int64)
    shapes = None, {0: Dim("count")}, None
    check_on_cpu(bags, *inputs, also=[empty], dynamic_shapes=shapes, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_bags_of_halves_are_summed_in_float32(dtype):
    def bags(table, ids, offsets, weights):
        sums = F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
        return sums, F.embedding_bag(ids, table[:, 3:8], offsets, mode="max")

    table, weights = (torch.randint(-9, 9, shape).to(dtype) for shape in [(30, 149), (600,)])
    inputs = table, torch.randint(0, 30, (600,)), torch.tensor([0, 0, 5, 590]), weights
    wanted = [y.to(dtype) for y in bags(table.float(), *inputs[1:3], weights.float())]
    for program in programs(export(bags, *inputs)):
        assert_close(list(program(*inputs)), wanted, 0)


def pass_messages(x, edges, weights):
    source, target = edges
    messages = weights.unsqueeze(-1) * x.index_select(0, source)
    return torch.zeros_like(x).scatter_add(0, spread(target, messages), messages)


def test_looked_up_rows_are_not_stored(tmp_path):
    inputs = torch.randn(9, 4, 5), torch.randint(0, 9, (2, 700)), torch.randn(700, 4)
    check_on_cpu(pass_messages, *inputs)
    rushlight.compile(export(pass_messages, *inputs)).save(tmp_path / "model.rush")
    np.savez(tmp_path / "inputs.npz", *(x.numpy() for x in inputs))
    profile = cli("bench", tmp_path / "model.rush", tmp_path / "inputs.npz", "--profile")
    assert "passed_rows" in profile.stdout


def test_rows_are_looked_up_before_their_table_is_written():
    def model(x, source, target):
        y, z = x + 1, x * 2
        return y.index_add(0, target, y[source]), z.t().index_reduce(0, target, x[source], "amax")

    check_on_cpu(model, torch.randn(6, 6), torch.randint(-6, 6, (30,)), torch.randint(0, 6, (30,)))


@pytest.mark.parametrize("bad", [-1, 9, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_found_wherever_it_is(bad):
    x, edges, weights = torch.randn(9, 2, 3), torch.randint(0, 9, (2, 19)), torch.randn(19, 2)
    for program in programs(export(pass_messages, x, edges, weights)):
        for side, operator in enumerate(["index_select", "scatter_add"]):
            for place in 0, 7, 18:
                spoiled = edges.clone()
                spoiled[side, place] = bad
                with pytest.raises(rushlight.Error, match=rf"{operator}.*{bad} is out of range"):
                    program(x, spoiled, weights)


def test_masked_rows_take_the_source_in_order():
    def model(x, mask, source):
        forms = mask, mask.expand_as(x), mask[:1], x > 0
        return [x.masked_scatter(form, source) for form in forms]

    def call(length, share):
        return (
            torch.randn(2, length, 5),
            torch.rand(2, length, 1) < share,
            torch.randn(10 * length + 3),
        )

    length = {1: Dim.DYNAMIC}
    shapes = length, length, {0: Dim.DYNAMIC}
    check_on_cpu(model, *call(7, 0.5), also=[call(3, 0), call(4, 1)], dynamic_shapes=shapes)
