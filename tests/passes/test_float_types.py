"""Functions, attention and scales are recovered in every float type, and keep their answers."""

import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from support import both_forms, check, explain, export

HALVES = [torch.float16, torch.bfloat16]
halves = pytest.mark.parametrize("dtype", HALVES, ids=str)
every_type = pytest.mark.parametrize("dtype", [*HALVES, torch.float64], ids=str)


def cores(program):
    """Casts aside, which say only what a backend computes in."""
    nodes = [node for partition in explain(program)["partitions"] for node in partition["nodes"]]
    return Counter(node["core"] for node in nodes if node["core"] != "convert")


def gelu(x, root=2**0.5):
    return x * 0.5 * (1 + torch.erf(x / root))


def gelu_tanh(x, root=(2 / math.pi) ** 0.5):
    return 0.5 * x * (1 + torch.tanh(root * (x + 0.044715 * x**3)))


def normalize(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3)


@every_type
def test_each_function_is_one_node(dtype):
    weight = torch.linspace(-2, 2, 5, dtype=dtype)
    wide = torch.promote_types(dtype, torch.float32)

    def model(x):
        ramp = (x + 3).clamp(min=0).clamp(max=6)
        norm = weight * normalize(x.to(wide)).to(dtype)
        return x * x.sigmoid(), ramp / 6, x * ramp / 6, gelu(x), gelu_tanh(x), norm

    x = torch.linspace(-5, 5, 60, dtype=dtype).view(12, 5)
    check(model, x)
    plain = rushlight.compile(export(model, x), backend="reference")
    assert cores(plain) == {"unary": 5, "layer_norm": 1}


def test_a_float64_function_that_is_only_near_one_keeps_its_own_constants():
    x = torch.linspace(-3, 3, 60, dtype=torch.float64)
    check(lambda x: (gelu(x, 1.4142135), gelu_tanh(x, 0.7978846)), x)


@halves
def test_a_normalization_in_16_bits_keeps_its_overflow(dtype):
    x = torch.tensor([[300, 1, 2], [1, 2, 3]], dtype=dtype)
    assert ("layer_norm" in cores(check(normalize, x))) == (dtype == torch.bfloat16)


@halves
def test_a_float32_result_keeps_the_roundings_inside_it(dtype):
    check(lambda x: x * x.to(dtype).float().sigmoid(), torch.linspace(-5, 5, 60))


@every_type
def test_attention_is_one_node(dtype):
    wide = torch.promote_types(dtype, torch.float32)
    causal = torch.full((6, 6), torch.finfo(wide).min, dtype=wide).triu(1)

    def model(q, k, v):
        scores = q.to(wide) @ k.to(wide).transpose(2, 3) / math.sqrt(8) + causal
        whole = F.scaled_dot_product_attention(v, k, q, is_causal=True)
        return scores.softmax(-1).to(dtype) @ v, whole

    program = check(model, *(torch.randn(1, 2, 6, 8).to(dtype) for _ in "qkv"), decompose=True)
    assert cores(program)["attention"] == 2
    assert not cores(program).keys() & {"matmul", "softmax"}


@both_forms
def test_attention_in_shifted_windows_is_one_node(decompose):
    """As in Swin: a factor and a bias for each head, and a mask for each window of an image."""
    gains, bias = torch.rand(3, 1, 1) * 4, torch.randn(1, 3, 5, 5)
    mask = -100.0 * (torch.rand(1, 2, 1, 5, 5) < 0.4)
    lowest = torch.full((5, 5), torch.finfo(torch.float32).min).tril(1)

    def model(q, k, v):
        scores = q @ k.transpose(2, 3) * gains + bias
        shifted = (scores.view(-1, 2, 3, 5, 5) + mask).view(-1, 3, 5, 5)
        twice_hidden = lowest + (k @ q.transpose(2, 3) + lowest)  # NaN, where attention gives 0
        return shifted.softmax(-1) @ v, twice_hidden.softmax(-1) @ v

    found = cores(check(model, *(torch.randn(4, 3, 5, 6) for _ in "qkv"), decompose=decompose))
    assert (found["attention"], found["softmax"]) == (2, 0)


@halves
def test_scores_that_are_rounded_to_16_bits_still_are(dtype):
    """The first two keys score 4096 and 4097, which neither type tells apart."""
    q = torch.tensor([[[[64, 1]]]], dtype=dtype)
    k = torch.tensor([[[[64, 0], [64, 1], [0, 0]]]], dtype=dtype)
    check(lambda q, k: (q @ k.transpose(2, 3)).softmax(-1) @ k[..., 1:], q, k)
    check(lambda q, k: (q @ k.transpose(2, 3)).float().softmax(-1).to(dtype) @ k[..., 1:], q, k)


@every_type
def test_scales_and_shifts_fold(dtype):
    """In 16 bits, only those that round nothing. The batch norm is left to the kernel."""
    layers = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Linear(4, 4, bias=False))
    layers[1].running_mean.normal_()
    layers[1].running_var.uniform_(0.5, 2)
    layers.to(dtype).eval()
    scale = 4 if dtype in HALVES else torch.randn(4, dtype=dtype)
    shift = torch.randn(4).to(dtype)
    x = torch.randn(2, 3, 4, 4).to(dtype)
    found = cores(check(lambda x: layers(x) * scale + shift, x))
    assert (found["conv"], found["matmul"], found["binary"]) == (1, 1, 2 if dtype in HALVES else 0)


@halves
def test_folding_neither_rounds_nor_overflows_16_bit_weights(dtype):
    cancelling = torch.tensor([[3, -1, -2]], dtype=dtype)
    large = torch.tensor([[512, -512, 0.25]], dtype=dtype)
    bias = torch.tensor([-768], dtype=dtype)

    def model(x):
        return (
            F.linear(x, cancelling) * 0.37,
            F.conv1d(x[..., None], cancelling[..., None]) * 0.37,
            F.linear(x, large) * 256,
            F.linear(x, cancelling.abs(), bias) + 0.3,
        )

    check(model, torch.tensor([[128, 128, 127], [128, 128, 129]], dtype=dtype))
