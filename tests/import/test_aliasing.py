"""A write in place shows through every tensor that shares the memory in PyTorch, and no other."""

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import rushlight
from aliasing_calls import ALIASING_CALLS, aten
from recorded_graph import Graph
from support import assert_close, both_forms, check, cli, export, programs


def as_complex(y):
    return torch.view_as_complex(y.view(2, 3, 2, 2))


# Those that share their argument's memory, and then those that only sometimes do, or never.
VIEWS = [
    lambda y: y[1],
    lambda y: y[:, -1, 1::2],
    lambda y: y.permute(2, 0, 1)[1:3].transpose(0, 2),
    lambda y: y.view(6, 4).narrow(0, 1, 3).unsqueeze(0).squeeze(),
    lambda y: y.chunk(2, 2)[1].unbind(1)[2],
    lambda y: y.diagonal(1, 1, 2),
    lambda y: y.unfold(2, 2, 2)[..., 0],
    lambda y: y[1].as_strided((2, 2), (5, 2)),
    lambda y: y.transpose(0, 1).as_strided((3,), (7,), 2),
    lambda y: y.expand(1, 2, 3, 4),
    lambda y: y.expand(3, 2, 3, 4)[0],
    lambda y: y.unfold(2, 3, 1)[:, :, 0],
    lambda y: y.view(torch.int32)[0],
    lambda y: as_complex(y).imag,
    lambda y: y.detach().movedim(0, -1).unflatten(1, (2, 2)),
    lambda y: nn.functional.dropout(y, training=False),
    lambda y: y.to(torch.float32),
    lambda y: y.to(torch.float32, copy=True),
    lambda y: y.to(torch.float64),
    lambda y: y[None].to(memory_format=torch.channels_last),
    lambda y: y.contiguous(),
    lambda y: y.mT.contiguous(),
    lambda y: y.reshape(4, 6),
    lambda y: y[:, :2].reshape(2, 8),
    lambda y: y[:, :2].reshape(4, 4),
    lambda y: y.mT.flatten(1),
    lambda y: y.flatten(),
    lambda y: y.clone(),
    lambda y: y.repeat(1, 1, 1),
    lambda y: torch.einsum("ii->i", y[0, :, :3]),
    lambda y: torch.einsum("ijk->ki", y),
    lambda y: torch.einsum("ijk,ijk->ijk", y, y),
    lambda y: torch.meshgrid(y[0, 0], y[0, 1, :1], indexing="xy")[0],
    lambda y: torch.meshgrid([y[1, 1]])[0],
    lambda y: y[0].t().H.to("cpu", torch.float32).to(device="cpu"),
    lambda y: torch.cartesian_prod(y[0, 1]),
    lambda y: y.sum_to_size(2, 3, 4),
    lambda y: y.to_dense(),
    lambda y: y.narrow(2, torch.tensor(1), 2),
    lambda y: y.new_empty(0).set_(y[1]),
    lambda y: y.mT[1].resize_(5),
    lambda y: as_complex(y).conj(),
    lambda y: as_complex(y).mH.imag,
    lambda y: as_complex(y).resolve_conj(),
    lambda y: as_complex(y).conj().resolve_conj(),
    lambda y: as_complex(y).conj().imag.resolve_neg(),
    lambda y: as_complex(y).conj_physical(),
]


def test_writes_in_both_directions():
    def write(x):
        results = []
        for take in VIEWS:
            y = x + 1
            view = take(y)
            view.add_(3)
            after_the_view = y.clone()
            y.mul_(2)
            results += [after_the_view, y, view]
        return results

    check(write, torch.randn(2, 3, 4))


def test_writes_through_each_operator_that_can_return_its_argument():
    graph = Graph()
    x = graph.input(torch.randn(2, 2, 4))
    for op, arguments in ALIASING_CALLS.items():
        y = graph.call(aten.add.Tensor, x, 1)
        view = tree_leaves(graph.call(op, *arguments(y)))[-1]
        assert view.tensor.untyped_storage().data_ptr() == y.tensor.data_ptr(), op
        graph.call(aten.add_.Tensor, view, 3)
        graph.call(aten.mul_.Tensor, y, 2)
        graph.outputs += [y, view]
    print(graph)
    inputs = [torch.randn(2, 2, 4)]
    for program in programs(graph.archive()):
        assert_close([*program(*inputs), *inputs], graph.run([inputs])[0])


def test_no_operator_that_pytorch_calls_a_view_is_left_out():
    in_views = """_conj imag view_as_real view_as_complex view.dtype t matrix_H narrow.Tensor
        to.device to.dtype_layout cartesian_prod tensor_split.tensor_indices_or_sections"""
    # PyTorch's tag covers these for what they write in training.
    covered = {*in_views.split(), "batch_norm", "_batch_norm_impl_index"}
    covered |= {str(op)[5:].removesuffix(".default") for op in ALIASING_CALLS}
    left_out = []
    for name in cli("ops").stdout.split():
        _, packet, overload = name.split(".") if name.count(".") == 2 else ("", "", "")
        op = getattr(getattr(aten, packet, None), overload, None) if name[:5] == "aten." else None
        if op is not None and (op.is_view or torch.Tag.maybe_aliasing_or_mutating in op.tags):
            left_out.append(name[5:].removesuffix(".default"))
    assert len(left_out) > 60
    assert set(left_out) <= covered


def test_a_write_that_cannot_be_followed_is_refused():
    def write(x):
        y = x + 1
        head = y[:2]
        y.resize_(9).fill_(5)
        return head + 0

    with pytest.raises(rushlight.Error, match="may share memory with one that was written to"):
        rushlight.compile(export(write, torch.randn(4)))


@both_forms
def test_offsets_that_depend_on_data(decompose):
    def split(x, positions):
        y = x + 1
        parts = y.t()[1:].tensor_split(positions, 1)
        if not decompose:  # which PyTorch could not
            parts[1].mul_(2)
        return *parts, y

    x = torch.randn(9, 3)
    also = [(x, torch.tensor(positions)) for positions in ([0, 9], [4, 4], [1, 2])]
    check(split, x, torch.tensor([2, 5]), also=also, decompose=decompose)


def test_strides_from_an_offset_that_depends_on_data():
    def function(x, start):
        return (x + 1).t()[1:, start.item() :].as_strided((2,), (3,))

    x = torch.randn(9, 3)
    check(function, x, torch.tensor(2), also=[(x, torch.tensor(start)) for start in (0, -3)])


@both_forms
def test_forms_of_writing(decompose):
    def write(x, rows):
        y, flags = x * 2, x > 0
        early, column = y + 0, y[:, 1]
        y[0] = x[1]
        y[:, 2] += 5
        y[rows, 3] = -1.0
        y[y > 4] = 0.5
        y[1:].T.copy_(torch.arange(2))
        y[2, :2].zero_()
        flags[0] &= x[1] > 0
        halves = x.half()
        halves.sub_(x[0]).unsqueeze_(0)
        return early, column, y, flags, halves, (x + 0).gt_(0), torch.add(x, 1, out=x * 0)

    check(write, torch.randn(3, 4), torch.tensor([2, 0]), decompose=decompose)


def test_writes_with_dynamic_sizes():
    def write(x):
        y = x + 1
        flat = y.view(-1)
        y[-1] = 7
        y.T[1, ::2].neg_()
        y.diagonal().mul_(3)
        return flat

    also = [(torch.randn(rows, 3),) for rows in (4, 9)]
    check(write, torch.randn(5, 3), also=also, dynamic_shapes=({0: torch.export.Dim.AUTO},))


def test_writes_inside_a_wrapper():
    def write(x):
        y = x + 1
        with torch.no_grad():
            row = y[0]
            row.mul_(2)
        row.add_(1)
        return y

    check(write, torch.randn(3, 4))


class Attribute(nn.Module):
    """Keeps its buffer in a plain object too, as Hugging Face's static cache does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4, 2), persistent=False)
        self.holder = type("Holder", (), {})()
        self.holder.keys = self.cache

    def forward(self, position, x):
        self.holder.keys.index_copy_(0, position, x)
        return self.cache.sum(0)


def test_a_lifted_constant_is_the_buffer_that_it_came_from():
    first, second = [(torch.tensor([i]), torch.randn(1, 2)) for i in (1, 3)]
    assert list(check(Attribute(), *first, also=[second]).state) == ["cache"]


class Overlapping(nn.Module):
    def __init__(self, start):
        super().__init__()
        whole = torch.zeros(6)
        self.register_buffer("whole", whole, persistent=False)
        self.register_buffer("head", whole[:3], persistent=False)
        self.register_buffer("tail", whole[start : start + 3], persistent=False)

    def forward(self, x):
        self.head.add_(x)
        return self.head + self.tail


def test_buffers_in_one_storage():
    check(Overlapping(3), torch.randn(3), also=[(torch.randn(3),)])
    with pytest.raises(
        rushlight.Error, match="'head', which is a view of the same memory as 'tail'"
    ):
        rushlight.compile(export(Overlapping(2), torch.randn(3)))
