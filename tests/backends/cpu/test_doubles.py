"""The layers of a float64 model, over the edges of their vectors and panels."""

import pytest
import torch
from test_products import CHANNELS, check_each, random_conv, seeded
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_softmax_and_normalizations():
    def layers(x, weight, bias):
        width = x.shape[-1:]
        return [
            *(x.softmax(-1), x.log_softmax(-1), x.softmax(1), F.rms_norm(x, width, weight)),
            *(F.layer_norm(x + 1e3, width, weight, bias), F.layer_norm(x, x.shape[1:])),
            *(F.group_norm(x, 2), F.group_norm(x.mT, 1, weight, bias)),
        ]

    def extremes(x):
        return x.softmax(-1), x.log_softmax(-1)

    inf = torch.inf
    rows = [[-inf] * 5, [1, -inf, 2, -900, 0], [1, inf, 2, 3, 4], [0, 1, 2, 3, torch.nan]]
    cases = [(layers, [torch.randn(2, 6, n), torch.randn(n), torch.randn(n)]) for n in (3, 8, 37)]
    check_each([*cases, (extremes, [torch.tensor(rows)])])


def test_convolutions():
    rng = seeded(1)
    deep = random_conv(rng, 150, 7, 1)
    cases = [random_conv(rng, rng.choice(CHANNELS) * g, n * g, g) for n in (1, 7) for g in (1, 3)]
    weight, bias = torch.randn(6, 4, 3, 2), torch.randn(8)

    def transposed(x):
        options = {"stride": (2, 3), "padding": (1, 0), "output_padding": 1, "dilation": (1, 2)}
        return F.conv_transpose2d(x, weight, bias, groups=2, **options)

    check_each([deep, *cases, (transposed, [torch.randn(2, 6, 5, 4)])])


def test_pooling():
    def pools(x):
        return [
            F.max_pool2d(x, 3, 2, 1, dilation=(1, 2), ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool3d(x[None], 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (3, 4)),
        ]

    x = torch.randn(2, 11, 7, 9)
    x[0, 3, 2, 2] = torch.nan
    check_each([(pools, [x])])


def test_attention():
    def attend(q, k, v, scores):
        shown = scores > -0.5
        shown[0] = False
        return [
            F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
            for options in (
                {},
                {"is_causal": True},
                {"attn_mask": shown},
                {"attn_mask": scores[:1]},
            )
        ]

    def inputs(queries, keys, width):
        q, k = torch.randn(2, queries, 4, width).transpose(1, 2), torch.randn(2, 2, keys, width)
        return [q, k, torch.randn(2, 2, keys, 11), torch.randn(queries, keys)]

    check_each((attend, inputs(*sizes)) for sizes in [(1, 5, 3), (53, 140, 8), (60, 9, 130)])
