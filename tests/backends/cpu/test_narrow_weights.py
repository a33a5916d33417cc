"""Weights of 16 bits: in float32 models under `precision`, and in 16-bit models."""

import copy

import numpy as np
import pytest
import torch
from test_products import Each
from torch import nn
from torch.nn import functional as F

import rushlight
from support import assert_close, check, cli, explain, export, kernels

HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}
precisions = pytest.mark.parametrize("precision", HALVES)
halves = pytest.mark.parametrize("dtype", HALVES.values(), ids=str)


@pytest.fixture(autouse=True)
def profile_the_portable_kernels(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_ISA", "scalar")


def file_size(program, folder):
    program.save(folder / "model.rush")
    return (folder / "model.rush").stat().st_size


def layer(dtype, function, shape, weight_shape, rectified=False, **options):
    """Its weight fits 16 bits, and has a second reader, so that the gains cannot be folded in."""
    weight = (torch.randn(weight_shape) / 8).to(dtype).float()
    x = torch.randn(shape)
    y = function(x, weight, **options)
    spread = (-1,) if function is F.linear else (-1, *[1] * (x.ndim - 2))
    bias, gains, shift = (torch.randn(y.shape[-1 if function is F.linear else 1]) for _ in range(3))
    gains, shift = gains.view(spread), shift.view(spread)

    def forward(x, residual):
        x = x.relu() if rectified else x
        scaled = function(x, weight, bias, **options) * gains + shift
        return F.silu(scaled + residual), function(x, weight, **options)

    return forward, (x, torch.randn_like(y))


def layers(dtype):
    conv, transposed = F.conv2d, F.conv_transpose2d
    return {
        "matmul": [layer(dtype, F.linear, (rows, 601), (35, 601)) for rows in (1, 2, 9)],
        "strassen": [layer(dtype, F.linear, (97, 400), (160, 400))],
        "sparse": [
            layer(dtype, F.linear, (33, 200), (208, 200), rectified=True),
            layer(dtype, conv, (1, 30, 9, 11), (144, 30, 3, 3), True, stride=2, padding=1),
        ],
        "conv": [
            layer(dtype, conv, (2, 7, 9, 8), (37, 7, 3, 3), stride=2),
            layer(dtype, conv, (1, 60, 5, 6), (40, 30, 1, 1), groups=2),
            layer(dtype, conv, (1, 40, 1, 2), (33, 40, 1, 1)),
        ],
        "winograd": [
            layer(dtype, conv, (1, 72, 18, 17), (40, 72, 3, 3), padding=1),
            layer(dtype, F.conv3d, (1, 16, 5, 12, 12), (32, 16, 3, 3, 3), padding=1),
        ],
        "conv_clipped": [layer(dtype, conv, (1, 32, 7, 7), (41, 32, 3, 3), padding=5, dilation=5)],
        "depthwise": [layer(dtype, conv, (2, 43, 8, 9), (43, 1, 5, 5), padding=2, groups=43)],
        "filter": [layer(dtype, conv, (1, 3, 20, 50), (3, 1, 19, 19), groups=3)],
        "conv_transpose": [
            layer(dtype, transposed, (1, 9, 5, 4), (9, 32, 2, 2), stride=2),
            layer(dtype, transposed, (1, 18, 5, 4), (18, 7, 3, 3), groups=2),
            layer(dtype, transposed, (1, 65, 3, 4), (65, 1, 4, 4), stride=2, groups=65),
        ],
    }


@precisions
def test_every_kernel_reads_them(precision, tmp_path):
    """AMX would round the inputs under bf16, so they are such that it changes nothing."""
    cases = layers(HALVES[precision])
    functions, inputs = zip(*(case for some in cases.values() for case in some), strict=True)
    inputs = [(x.bfloat16().float(), residual) for x, residual in inputs]
    program = check(Each(functions), inputs, precision=precision)
    assert not explain(program)["refusals"]
    assert set(kernels(program, tmp_path)) >= cases.keys()


@precisions
def test_an_outlier_under_winograd_meets_them_too(precision):
    forward, (x, residual) = layer(HALVES[precision], F.conv2d, (1, 16, 16, 16), (24, 16, 3, 3))
    x[0, 3, 7, 7] = 2.0**30
    check(forward, x.bfloat16().float(), residual, precision=precision)


def normalized(*convolution, **options):
    norm = nn.BatchNorm2d(convolution[1])
    for statistic in (norm.running_mean, norm.weight.data, norm.bias.data):
        statistic.normal_()
    norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(nn.Conv2d(*convolution, **options), norm)


class Network(nn.Module):
    """A layer of each kind that has weights."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(
            normalized(32, 96, 1, bias=False),
            nn.ReLU6(),
            normalized(96, 96, 5, padding=2, groups=96),
            nn.Hardswish(),
            normalized(96, 32, 1),
        )
        self.wide = normalized(32, 128, 3, stride=8)
        self.up = nn.ConvTranspose2d(128, 64, 2, 2)
        self.table = nn.Embedding(500, 64)
        self.recurrent = nn.GRU(64, 128, batch_first=True)
        self.head = nn.Linear(128, 300)

    def forward(self, image, tokens):
        features = self.up(self.wide(image + self.block(image)).relu()).flatten(2).mT
        return self.head(self.recurrent(features[:, :5] + self.table(tokens))[0])


def network_inputs(dtype):
    return torch.randn(1, 32, 48, 48).to(dtype), torch.randint(500, (1, 5))


@halves
def test_a_16_bit_model_gets_the_kernels_of_its_float32_twin_in_half_the_file(dtype, tmp_path):
    twin = Network().eval()
    narrow = check(copy.deepcopy(twin).to(dtype), *network_inputs(dtype))
    wide = rushlight.compile(export(twin, *network_inputs(torch.float32)))
    assert file_size(narrow, tmp_path) < 0.53 * file_size(wide, tmp_path)
    light = {"elementwise", "widen_weights", "copy"}
    heavy = [[k for k in kernels(p, tmp_path) if k not in light] for p in (narrow, wide)]
    assert heavy[0] == heavy[1]
    assert "conv_strips" in heavy[0]


@precisions
def test_precision_halves_the_file(precision, tmp_path):
    model, inputs = Network().eval(), network_inputs(torch.float32)
    tolerance = {"f16": 4e-3, "bf16": 3e-2}[precision]
    narrow = check(model, *inputs, precision=precision, tolerance=tolerance)
    wide = rushlight.compile(export(model, *inputs))
    assert file_size(narrow, tmp_path) < 0.53 * file_size(wide, tmp_path)


def test_precision_leaves_what_it_would_ruin():
    x, rows = torch.randn(3, 64), torch.tensor([1, 40])
    huge, tiny = torch.randn(64, 64) * 1e6, torch.randn(64, 64) * 1e-8
    frequencies, numbers = torch.rand(1, 32), torch.arange(100_000.0, 104_096).view(64, 64)

    def model(x, rows):
        angles = (x[:, :1] * 1000).round() @ frequencies
        return x @ huge, x @ tiny, angles.sin(), numbers[rows] % 7

    check(model, x, rows, precision="f16")


def test_a_tied_embedding_is_stored_once(tmp_path):
    table = torch.randn(2000, 64).half().float()

    def model(tokens):
        return F.linear(F.embedding(tokens, table), table)

    program = check(model, torch.tensor([3, 1999]), precision="f16")
    assert file_size(program, tmp_path) < 0.53 * table.nbytes


@halves
def test_results_are_rounded_where_pytorch_rounds_them(dtype):
    """The sums are integers, exact in float32 and not in 16 bits."""
    x = torch.randint(-60, 60, (1, 16, 6, 6)).to(dtype)
    weight = torch.randint(-60, 60, (20, 16, 1, 1)).to(dtype)

    def model(x):
        y, scores = F.conv2d(x, weight), x[0, 0] @ x[0, 1] * 8
        return (
            F.conv2d(x.flip(1), weight).sin(),
            F.conv2d(x.flip(2), weight).float().clamp(max=1001.0625),
            F.conv2d(x.flip(3), weight).relu().float() % 16,
            (y + 30_000) - 30_000,
            torch.cat([y, F.max_pool2d(y, 3, 1, 1)], 1).float() % 16,
            (y * 100).isinf(),
            (scores @ x[0, 2].sign() + x[0, 3]).float() % 16,
        )

    check(model, x)


@halves
def test_rounding_keeps_ties_limits_and_nans(dtype):
    info = torch.finfo(dtype)
    bits = torch.arange(0, 2**32, 2**12 * 67).to(torch.int32)
    edges = torch.tensor([info.max * (1 + info.eps / 4), 65520, info.tiny * info.eps / 2, -0.0])
    x = torch.cat([bits.view(torch.float32), (bits - 1).view(torch.float32), edges])
    check(lambda x: x.to(dtype).float(), x, tolerance=0)


@halves
def test_an_infinite_weight_still_meets_the_zeros_of_a_relu(dtype):
    weight = torch.randn(128, 128).to(dtype)
    weight[5, 7] = torch.inf
    check(lambda x: F.linear(x.relu(), weight), (torch.randn(32, 128) - 1).to(dtype))


@halves
def test_threads_change_nothing_and_compare_agrees(dtype, tmp_path):
    inputs = network_inputs(dtype)
    archive = export(Network().eval().to(dtype), *inputs)
    alone, shared = (rushlight.compile(archive, threads=n)(*inputs) for n in (1, 2))
    assert_close(shared, alone, tolerance=0)
    (tmp_path / "model.pt2").write_bytes(archive)
    np.savez(tmp_path / "inputs.npz", image=inputs[0].float(), tokens=inputs[1])
    cli("compare", tmp_path / "model.pt2", tmp_path / "inputs.npz")


@halves
def test_a_float32_layer_keeps_a_rounding_that_the_model_spells_out(dtype):
    weight = torch.randint(-9, 9, (16, 8, 1, 1)).float()  # so that the sums are exact

    def model(x, residual, gate):
        summed = F.conv2d(x, weight).to(dtype).float() + residual
        return summed, F.conv2d((x * gate).to(dtype).float(), weight)

    inputs = torch.randn(1, 8, 8, 8), torch.randn(1, 16, 8, 8), torch.rand(1, 8, 1, 1)
    check(model, *((x * 64).round() / 64 + 2**-12 for x in inputs), tolerance=3e-5)
