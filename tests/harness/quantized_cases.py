"""Spells out quantized graphs, and holds every target to what PyTorch computes for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy
import torch
import torch.ao.quantization.fx._decomposed  # defines the quantized_decomposed operators
import torch.nn.functional as F

from support import TARGETS, explain, export, programs

OPS = torch.ops.quantized_decomposed
I8, U8, I16, U16 = torch.int8, torch.uint8, torch.int16, torch.uint16


class Quant(NamedTuple):
    """Calling it rounds a tensor to what the integers can stand for."""

    scale: float
    zero_point: int
    dtype: torch.dtype = I8

    def __call__(self, x):
        info = torch.iinfo(self.dtype)
        scale = float(numpy.float32(self.scale))  # as PyTorch's observers give it
        arguments = scale, self.zero_point, info.min, info.max, self.dtype
        return OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *arguments), *arguments)

    def real(self, integers):
        return (integers.float() - self.zero_point) * self.scale

    def every_value(self):
        info = torch.iinfo(self.dtype)
        return self.real(torch.arange(info.min, info.max + 1))

    def sample(self, *shape):
        info = torch.iinfo(self.dtype)
        return self.real(torch.randint(info.min, info.max + 1, shape))


def random_quant(rng, scale, dtype=None):
    dtype = dtype or rng.choice([I8, U8])
    steps = 2 ** torch.iinfo(dtype).bits
    zero_point = torch.iinfo(dtype).min + rng.choice([0, steps // 2, rng.randrange(steps)])
    return Quant(scale * rng.uniform(0.7, 1.4) * 256 / steps, zero_point, dtype)


def weights(integers, scales):
    """A function that dequantizes them: per channel for a tensor of scales, else per tensor."""
    integers = integers.to(I8)
    if isinstance(scales, float):
        return lambda: OPS.dequantize_per_tensor(integers, scales, 0, -128, 127, I8)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    return lambda: OPS.dequantize_per_channel(integers, scales, zeros, 0, -128, 127, I8)


def random_weights(shape, per_channel=True):
    """They about keep the variance of what they multiply."""
    scale = 1 / (74 * torch.Size(shape[1:]).numel() ** 0.5)
    scales = scale * (0.5 + torch.rand(shape[0])) if per_channel else scale
    return weights(torch.randint(-128, 128, shape), scales)


class Case(NamedTuple):
    name: str
    function: Callable
    inputs: tuple
    step: float = 0  # what a rare near-tie may move a result by; 0 asks for equality
    share: float = 0.01  # of the results, which may be moved
    noise: float = 0  # allowed everywhere, in a result that stays a float


def placed_programs(archive):
    """As `programs`, where `cpu` may leave nothing to `reference`."""
    for target, program in zip(TARGETS, programs(archive), strict=True):
        if target.backend == "cpu":
            assert [partition["backend"] for partition in explain(program)["partitions"]] == ["cpu"]
        yield program


def check_cases(cases):
    """Exports them as one graph. Results may not depend on the number of threads."""

    def model(inputs):
        return [case.function(*own) for case, own in zip(cases, inputs, strict=True)]

    inputs = [[x.clone() for x in case.inputs] for case in cases]
    archive, expected = export(model, inputs), model(inputs)
    alone = []
    for program in placed_programs(archive):
        alone.append(program(inputs))
        for case, got, wanted in zip(cases, alone[-1], expected, strict=True):
            assert got.shape == wanted.shape, case.name
            error = (got - wanted).abs()
            assert error.max() <= case.step * 1.001 + case.noise, case.name
            assert (error > case.noise).sum() <= 1 + case.share * error.numel(), case.name
    for program, results in zip(programs(archive, threads=3), alone, strict=True):
        for case, got, wanted in zip(cases, program(inputs), results, strict=True):
            assert torch.equal(got, wanted), case.name


def conv_case(rng, shape, outputs, kernel, groups=1, dtype=None, **options):
    convolve = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}[len(shape)]
    x, y = random_quant(rng, 0.02, dtype), random_quant(rng, 0.05)
    w = random_weights((outputs, shape[1] // groups, *kernel), rng.random() < 0.7)
    bias = torch.randn(outputs) if rng.random() < 0.8 else None
    return Case(
        f"{shape} to {outputs}, {kernel}, {groups} groups, {options}, {x}",
        lambda a: y(convolve(x(a), w(), bias, groups=groups, **options)),
        (x.sample(*shape),),
        y.scale,
    )
