"""Kinds of fault that users have met in other runtimes. Eager PyTorch gives the right value."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim

from support import TARGETS, assert_close, both_forms, check, explain, export, programs


def check_after_conv(function, **options):
    """`function` gets a convolution's output, which a backend holds channels-last. Its sizes,
    [2, 5, 3, 7], all differ, so that a mixed-up axis shows."""
    conv = nn.Conv2d(4, 5, 3, padding=1)
    return check(lambda x: function(conv(x)), torch.randn(2, 4, 3, 7), **options)


@both_forms
def test_absent_or_empty_dim_reduces_everything(decompose):
    check_after_conv(
        lambda y: (y.amax(), y.amin(dim=[]), y.sum(dim=[]), y.mean(), y.argmax(), y.argmin()),
        decompose=decompose,
    )


@both_forms
def test_negative_and_several_axes(decompose):
    check_after_conv(
        lambda y: (y.amax((-1, 1)), y.mean((0, -2), keepdim=True), y.sum((3, -4, 2))),
        decompose=decompose,
    )


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_rank_drops_inside_a_channels_last_region(axis):
    conv = nn.Conv1d(3 if axis < 2 else 5, 6, 2)
    check_after_conv(lambda y: (y.amax(axis), conv(y.amax(axis))))


def test_kept_axis_between_convolutions():
    conv = nn.Conv2d(5, 6, 1)
    check_after_conv(lambda y: conv(y.amax(2, keepdim=True)))


@both_forms
def test_empty_tensors(decompose):
    check(
        lambda x, y: (x.sum(1), x.amax(2), x.mean(1), x.sum(), x.relu(), torch.cat([x, y], 1)),
        torch.empty(2, 0, 3),
        torch.randn(2, 4, 3),
        decompose=decompose,
    )


def with_nan(shape, position):
    x = torch.randn(shape)
    x.view(-1)[position] = torch.nan
    return x


def test_nan_wherever_it_stands():
    def model(x, y):
        return (
            *(x.amax(), x.amin(), x.amax(1), x.amax(-1), x.argmax(), x.argmin(1), *x.max(-1)),
            *(torch.maximum(x, y), torch.maximum(y, x), torch.minimum(x, y), torch.minimum(y, x)),
            *(x.relu(), x.clamp(-1, 1), x.clamp(max=0), F.hardtanh(x), F.relu6(x), y.clamp(min=x)),
            *(F.max_pool2d(x, 2, 1), F.max_pool2d(x, 3, 2, 1), F.adaptive_max_pool2d(x, 1)),
        )

    shape = (1, 11, 3, 19)
    y = torch.randn(shape)
    first, *rest = [(with_nan(shape, at), y) for at in (0, 7, 18, 313, -4, -1)]
    check(model, *first, also=rest)


@pytest.mark.parametrize("groups", [1, 11])
def test_nan_passes_through_fused_activations(groups):
    conv, linear = nn.Conv2d(11, 11, 1, groups=groups), nn.Linear(19, 21)

    def model(x):
        pooled = F.max_pool2d(conv(x).relu(), 2, 1)
        return pooled, F.relu6(conv(x)), conv(x).amax(1), linear(x).relu()

    first, *rest = [(with_nan((1, 11, 3, 19), at),) for at in (0, 313, -1)]
    check(model, *first, also=rest)


@pytest.mark.parametrize(
    ("amounts", "mode", "value"),
    [
        ((1, 2, 0, 3), "constant", None),
        ((1, 2, 0, 3), "constant", 1.5),
        ((0, 0, 0, 0, 2, 1), "constant", None),
        ((1, 0, 2, 1, 0, 3), "constant", -2.0),
        ((-1, 2, 1, -1), "constant", None),
        ((1, 2, 0, 2), "reflect", None),
        ((1, 2, 0, 3), "replicate", None),
        ((1, 2, 0, 3), "circular", None),
    ],
)
def test_padding_between_convolutions(amounts, mode, value):
    conv = nn.Conv2d(5 + sum(amounts[4:]), 6, 3)
    check_after_conv(lambda y: conv(F.pad(y, amounts, mode, value)))


@both_forms
def test_views_in_a_channels_last_region(decompose):
    by_channel, flat, by_position = nn.Linear(5, 4), nn.Linear(105, 4), nn.Linear(21, 4)
    check_after_conv(
        lambda y: (
            by_channel(y.permute(0, 2, 3, 1)),
            flat(y.flatten(1)),
            by_position(y.flatten(2)),
            by_channel(y.flatten(2).transpose(1, 2)),
            by_channel(y.reshape(-1, 5)),
        ),
        decompose=decompose,
    )


@pytest.mark.parametrize("axis", [0, 1, 2, 3, -1, -3])
def test_axis_arguments_name_the_logical_axis(axis):
    check_after_conv(
        lambda y: (
            y.softmax(axis),
            y.log_softmax(axis),
            torch.cat([y, y.relu()], axis),
            y.cumsum(axis),
            y.narrow(axis, 1, 1),
            y.flip(axis),
        )
    )


@both_forms
def test_alpha_and_beta(decompose):
    def model(a, b, bias, i, j):
        return (
            *(torch.add(a, b, alpha=3), torch.sub(a, b, alpha=-0.5), torch.rsub(a, b, alpha=2)),
            *(torch.add(a, 2, alpha=3), torch.rsub(a, 1, alpha=4), torch.sub(i, j, alpha=3)),
            torch.addmm(bias, a, b.T, beta=0.5, alpha=3),
            torch.addmm(bias * torch.nan, a, b.T, beta=0, alpha=2),
            torch.baddbmm(bias, a[None], b.T[None], beta=-2, alpha=0.25),
        )

    floats = torch.randn(3, 9), torch.randn(3, 9), torch.randn(3)
    check(model, *floats, torch.arange(5), torch.arange(5) * 7, decompose=decompose)


def test_alpha_on_a_residual():
    conv = nn.Conv2d(5, 5, 1)
    check_after_conv(lambda y: (torch.add(conv(y), y, alpha=3), torch.add(y, conv(y), alpha=-2)))


@pytest.mark.parametrize("large", [2**31, 2**32, 2**53 + 1, 2**62 - 5])
def test_large_int64_stays_exact(large):
    def model(x, y):
        return (
            *(x.clamp(-large, large), x.clamp(min=large + 1), x + 1, x + large, x - y, x // 3),
            *(x.amax(), x.amin(), x.argmax(), x.sum(), torch.maximum(x, y)),
            *(x > large, x == large, x <= y, x != y, torch.where(x >= large, x, -large)),
        )

    x = torch.tensor([large - 1, large, large + 1, -large, -large - 1, 0, 1, large + 2, -large + 1])
    check(model, x, x.roll(1))


class Writes(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("cache", torch.zeros(2, 4, 3))
        self.register_buffer("unread", torch.zeros(2, 3))

    def forward(self, x):
        before = self.cache.sum(1)
        self.count.add_(1)
        self.cache[:, 2] = x
        self.cache.view(8, 3)[1].add_(x[0])
        self.unread.add_(x)
        return before, self.cache * self.count


@both_forms
def test_writes_to_state_are_seen_by_the_next_call(decompose):
    module = Writes()
    calls = [torch.randn(2, 3) for _ in range(3)]
    archive = export(module, calls[0], decompose=decompose)
    expected = [module(x) for x in calls]
    for program in programs(archive):
        assert_close([program(x) for x in calls], expected)
        assert_close(program.state, dict(module.named_buffers()))


def test_partitions_around_a_refused_node_form_no_cycle():
    conv = nn.Conv2d(5, 5, 3, padding=1)
    program = check_after_conv(lambda a: conv(a) + a.sin(), exclude="aten.sin.*")
    backend = TARGETS[-1].backend
    first, middle, last = (partition["backend"] for partition in explain(program)["partitions"])
    assert (first, last) == (backend, backend)
    assert middle != backend


@pytest.mark.parametrize("after_conv", [False, True])
def test_pooling_edges(after_conv):
    before = nn.Conv2d(3, 9, 1) if after_conv else nn.Identity()

    def model(x):
        x = before(x)
        return [
            pooled
            for kernel, stride, padding in [(3, 3, 0), (3, 3, 1), (2, 2, 1), (3, 2, 1), (2, 4, 0)]
            for pooled in (
                F.avg_pool2d(x, kernel, stride, padding, ceil_mode=True, count_include_pad=True),
                F.avg_pool2d(x, kernel, stride, padding, ceil_mode=True, count_include_pad=False),
                F.avg_pool2d(x, kernel, stride, padding, ceil_mode=True, divisor_override=5),
                F.avg_pool2d(x, kernel, stride, padding),
                F.max_pool2d(x - 9, kernel, stride, padding, ceil_mode=True),
            )
        ]

    check(model, torch.randn(2, 3, 5, 5))


@both_forms
def test_a_recorded_minimum_of_two_admits_one(decompose):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    check(
        layer,
        torch.randn(3, 5, 16),
        dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},),
        also=[(torch.randn(batch, tokens, 16),) for batch, tokens in [(1, 5), (3, 1), (1, 1)]],
        decompose=decompose,
    )


def test_nms_with_no_box_or_one_left():
    def model(boxes, scores):
        confident = scores > 0.5
        boxes, scores = boxes[confident], scores[confident]
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return boxes[kept], scores[kept]

    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [10, 10, 14, 14], [20, 0, 24, 4]])
    scores = [0.9, 0.8, 0.7, 0.6], [0.1] * 4, [0.1, 0.1, 0.7, 0.1], [0.8, 0.9, 0.1, 0.1]
    first, *rest = [(boxes, torch.tensor(each)) for each in scores]
    check(model, *first, also=rest)
