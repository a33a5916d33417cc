"""An output's error is governed by the inputs that it depends on, never by its neighbours'."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import support
from support import TARGETS, cli, export, kernels, programs

on_each = pytest.mark.parametrize("target", [t for t in TARGETS if t.backend == "cpu"], ids=str)
OUTLIERS = [300, -9999, 65535, 1e8, 1e20]


def assert_unharmed(actual, expected, blind):
    """The outputs that cannot see an outlier are within 1e-4 of their own largest."""
    blind = blind.expand_as(expected)
    assert blind.any()
    assert (actual - expected)[blind].abs().max() <= 1e-4 * expected[blind].abs().max()


@on_each
@torch.no_grad()
def test_a_pixel_does_not_reach_past_its_windows(target, tmp_path):
    model = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(3)))
    x = torch.rand(1, 32, 64, 64)
    with target.compile(export(model, x)) as program:
        assert kernels(program, tmp_path).count("winograd") == 3
        for number, outlier in enumerate(OUTLIERS):
            for channels in (slice(None), 5):
                spoilt, blind = x.clone(), torch.ones(64, 64, dtype=torch.bool)
                for row, column in (20 + number, 31), (0, 63), (41, 7 + number):
                    spoilt[0, channels, row, column] = outlier
                    blind[max(row - 3, 0) : row + 4, column - 3 : column + 4] = False
                assert_unharmed(program(spoilt), model(spoilt), blind)


def sparse_weights():
    """Dense ones, and three patterns of zeros."""
    weight = torch.randn(32, 32, 3, 3)
    diagonal = weight * torch.eye(32)[..., None, None]
    causal = weight * torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    centre = weight * torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
    return [weight, diagonal, causal, centre]


@on_each
@pytest.mark.parametrize("units", [1, 1e24], ids=["alike", "another channel in large units"])
def test_only_what_a_weight_meets_counts(target, units):
    weights = sparse_weights()
    for weight in weights:
        weight[:, 9] /= units
    x = torch.rand(1, 32, 30, 30)
    x[:, 9] *= units

    def forward(x, weights=weights):
        return [F.conv2d(x, weight, padding=1) for weight in weights]

    with target.compile(export(lambda x: forward(x), x)) as program:
        for outlier in OUTLIERS:
            where = torch.zeros_like(x)
            where[0, 5, 2::9, 1::7] = 1
            spoilt = x + outlier * where
            seen = forward(where, [(weight != 0).float() for weight in weights])
            for parts in zip(program(spoilt), forward(spoilt), seen, strict=True):
                assert_unharmed(parts[0], parts[1], parts[2] == 0)


@on_each
def test_a_window_of_zeros_gives_zero(target):
    weights = [weight.abs() for weight in sparse_weights()]
    x = (torch.rand(1, 32, 40, 40) < 0.3) * (torch.rand(40, 40) < 0.05) * torch.rand(32, 40, 40)

    def dilate(x):
        return [F.conv2d(x, weight, padding=1) != 0 for weight in weights[:2]]

    with target.compile(export(dilate, x)) as program:
        support.assert_close(program(x), dilate(x))


@on_each
@pytest.mark.parametrize("outlier", OUTLIERS)
def test_a_feature_does_not_reach_the_columns_that_ignore_it(target, outlier):
    x, weight = torch.randn(100, 256), torch.randn(128, 256)
    x[:, 77] = outlier
    weight[::5, 77] = 0
    with target.compile(export(lambda x: F.linear(x, weight), x)) as program:
        assert_unharmed(program(x), F.linear(x, weight), weight[:, 77] == 0)


def test_what_is_tiny_keeps_its_logarithm():
    scores = torch.tensor([0.0, -70, -87, -90, -100, -200, -torch.inf]).repeat(3, 5)
    gates = torch.linspace(-88.7, -60, 100)

    def forward(scores, gates):
        tiny = scores.softmax(-1), scores.T.softmax(0), scores.exp()
        tiny += gates.sigmoid(), -F.silu(gates), -F.mish(gates), F.softplus(gates)
        return [x.log() for x in tiny]

    expected = forward(scores, gates)
    for program in programs(export(forward, scores, gates)):
        # e^-100 is subnormal, and has four bits.
        support.assert_close(program(scores, gates), expected, 3e-3)


def test_attention_keeps_the_weights_that_pytorch_keeps():
    keys, values = torch.tensor([0.0, -40, -75, -85]).view(1, 1, 4, 1), torch.eye(4)[None, None]

    def forward(many, one):
        return [F.scaled_dot_product_attention(q, keys, values).log() for q in (many, one)]

    support.check(forward, torch.ones(1, 1, 20, 1), torch.ones(1, 1, 1, 1))


@pytest.mark.parametrize("length", [2, 6, 40, 130])
def test_a_later_key_does_not_reach_an_earlier_query(length):
    q, k, v = torch.randn(3, 1, 2, length, 8)
    k[0, 0, -1], k[0, 1, -1] = torch.nan, torch.inf

    def forward(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, :, :-1]

    support.check(forward, q.clone(), k.clone(), v.clone())


def test_the_comparator_is_not_blinded_by_an_outlier():
    expected = torch.rand(50)
    expected[3] = 1e20
    support.assert_close(expected * (1 + 1e-6), expected)
    with pytest.raises(AssertionError, match=r"result\[7\]"):
        support.assert_close(expected + 0.01 * (torch.arange(50) == 7), expected)


@torch.no_grad()
def test_compare_is_not_blinded_by_an_outlier(tmp_path):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3))
    x = torch.rand(1, 8, 40, 40)
    x[0, :, ::13, ::13] = 1e8
    (tmp_path / "m.pt2").write_bytes(export(model, x))
    np.save(tmp_path / "x.npy", x)
    y = model(x)

    def compare(expected, status):
        np.save(tmp_path / "y.npy", expected)
        command = "compare", "m.pt2", "x.npy", "--expect", "y.npy", "--json"
        return json.loads(cli(*command, cwd=tmp_path, status=status).stdout)

    compare(y, 0)  # though the sums that hold an outlier may cancel
    y[0, 2, 3, 4] += 0.01
    assert "[0, 2, 3, 4]" in compare(y, 1)["outputs"][0]["worst"]
