"""Convolutions and products that would leave the ordinary tiles, or their windows, mostly empty."""

import math

import pytest
import torch
from test_products import Each, check_each, conv, seeded
from torch import nn
from torch.nn import functional as F

import rushlight
from support import assert_close, check, export, kernels


def check_kernel(name, cases, folder):
    """Each case gets that kernel, and threads change no bit."""
    assert kernels(check_each(cases), folder).count(name) == len(cases)
    functions, inputs = map(list, zip(*cases, strict=True))
    archive = export(Each(functions), inputs)
    alone, shared = (rushlight.compile(archive, threads=threads)(inputs) for threads in (1, 3))
    assert_close(shared, alone, tolerance=0)


def test_taps_in_the_padding_are_skipped(tmp_path):
    rng = seeded(1)
    cases = [
        conv(rng, (2, 33, 13, 12), 70, (3, 3), padding=6, dilation=6),
        conv(rng, (1, 40, 9, 7), 16, (3, 3), padding=6, dilation=6),
        conv(rng, (3, 32, 11, 5), 5, (3, 2), padding=(9, 4), dilation=(7, 3), stride=(2, 3)),
        conv(rng, (1, 64, 40), 33, (5,), padding=40, dilation=20),
        conv(rng, (1, 32, 2, 3, 4), 48, (3, 3, 2), padding=2, dilation=2),
    ]
    check_kernel("conv_clipped", cases, tmp_path)


def test_filters_of_a_few_channels(tmp_path):
    rng = seeded(2)
    cases = [
        conv(rng, (2, 3, 20, 67), 3, (11, 11), groups=3, padding=5),
        conv(rng, (1, 1, 2500), 1, (255,), padding=300),
        conv(rng, (2, 4, 9, 40), 4, (3, 4), groups=4, stride=(2, 1), dilation=(2, 3)),
        conv(rng, (1, 2, 4, 5, 24), 2, (3, 2, 3), groups=2, padding=1),
        conv(rng, (1, 1, 3, 2), 1, (1, 2), padding=(2, 1100)),
    ]
    check_kernel("filter", cases, tmp_path)


def test_winograd_on_three_axes(tmp_path):
    rng = seeded(3)
    cases = [
        conv(rng, (2, 16, 13, 11, 12), 17, (3, 3, 3), padding=1),
        conv(rng, (1, 8, 6, 16, 16), 8, (3, 3, 3), padding=(0, 1, 1)),
        conv(rng, (1, 72, 4, 8, 12), 33, (3, 3, 3), padding=1),
        conv(rng, (1, 48, 7, 10, 10), 20, (1, 3, 3)),
        conv(rng, (1, 24, 9, 8, 8), 32, (1, 3, 3), padding=1, stride=(2, 1, 1)),
        conv(rng, (1, 24, 4, 12, 12), 16, (7, 3, 3), padding=(3, 1, 1)),
    ]
    check_kernel("winograd", cases, tmp_path)


@pytest.mark.parametrize("outlier", [1e8, math.nan])
@torch.no_grad()
def test_a_voxel_does_not_reach_past_its_windows(outlier, tmp_path):
    seeded(4)
    layer, x = nn.Conv3d(16, 16, 3, padding=1), torch.randn(1, 16, 6, 12, 12)
    expected = layer(x)
    x[0, 5, 2, 6, 5] = outlier
    blind = torch.ones(6, 12, 12, dtype=torch.bool)
    blind[1:4, 5:8, 4:7] = False
    program = check(layer, x)
    assert "winograd" in kernels(program, tmp_path)
    assert_close(program(x)[..., blind], expected[..., blind])


def test_transposed_convolutions_that_are_long_or_depthwise(tmp_path):
    rng = seeded(5)
    cases = [
        conv(rng, (1, 5, 700), 24, (16,), True, stride=8, padding=4),
        conv(rng, (2, 21, 5, 6), 48, (4, 3), True, constant=True, stride=2, padding=1),
        conv(rng, (1, 128, 4, 5, 6), 16, (2, 2, 2), True, constant=True, stride=2),
        conv(rng, (1, 6, 400), 34, (3,), True, 2, stride=3, dilation=2, output_padding=2),
        conv(rng, (2, 9, 6, 7), 1, (9, 9), True, stride=3, padding=4, output_padding=2),
        conv(rng, (2, 19, 5, 300), 19, (4, 4), True, 19, stride=2, padding=1),
        conv(rng, (1, 3, 3, 4, 5), 3, (2, 3, 2), True, 3, stride=2, dilation=(1, 1, 3)),
    ]
    check_kernel("conv_transpose", cases, tmp_path)


def test_products_with_one_column(tmp_path):
    seeded(6)
    cases = []
    for rows, depth in [(1, 1000), (3, 1), (700, 131), (17, 64)]:
        weight, bias = torch.randn(1, depth), torch.randn(1)
        cases.append(
            (
                lambda x, y, weight=weight, bias=bias: F.relu(F.linear(x, weight, bias) + y),
                [torch.randn(2, rows, depth), torch.randn(2, rows, 1)],
            )
        )
    check_kernel("matmul", cases, tmp_path)


@pytest.mark.parametrize("batch", [1, 3])
def test_recurrent_layers_with_several_parts_of_columns(batch):
    seeded(7)
    check(nn.LSTM(5, 75, bidirectional=True), torch.randn(6, batch, 5))
