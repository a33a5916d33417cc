"""Functions that a model spells out become one node, and near misses keep their meaning."""

import math

import torch
import torch.nn.functional as F

from support import check, explain

X = torch.linspace(-5, 5, 60).view(3, 4, 5)
WEIGHT = torch.arange(5.0)


def gelu_tanh(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def rms_norm(x, axis=-1):
    return WEIGHT * (x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 0.1))


def test_each_function_is_one_node():
    def model(x):
        gelu = x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))
        return F.silu(x), F.hardswish(x), F.hardsigmoid(x), gelu, gelu_tanh(x), rms_norm(x)

    (partition,) = explain(check(model, X, decompose=True))["partitions"]
    assert len(partition["nodes"]) == 6


def test_near_misses():
    def model(x):
        ramp = (x + 3).clamp(min=0).clamp(max=6)
        weighted_twice = F.layer_norm(x, (5,), None, WEIGHT) * WEIGHT
        return x * (x + 1).sigmoid(), ramp / 5, gelu_tanh(x, 0.1), rms_norm(x, 1), weighted_twice

    check(model, X)
