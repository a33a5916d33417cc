"""Short chains of layers. A vendor's compiler fuses neighbours, and may get that wrong though it
gets each of them right. Every layer has four axes of any size, so any one can follow any other."""

import functools
import math
import random

import torch
import torch.nn.functional as F

import rushlight
from npu_samples import is_as_near, wrong_layers
from support import export

# What a result may be off by beyond its yardstick, as a share of its largest value or of 1.
FLOORS = {"f16": 1e-3, "int8": 1 / 255, "int16x8": 1e-3}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@functools.cache  # so that an export finds real tensors
def weight(*shape):
    return normal(*shape) / torch.Size(shape[1:]).numel() ** 0.5


def conv(x, outputs, kernel, groups=1, **options):
    filters = weight(outputs, x.shape[1] // groups, kernel, kernel)
    return F.conv2d(x, filters, weight(outputs), padding=kernel // 2, groups=groups, **options)


def affine(size):
    return weight(size).abs() + 0.5, weight(size + 1)[1:]


LAYERS = {
    "conv": lambda x: conv(x, 8, 3),
    "pointwise": lambda x: conv(x, 32, 1),
    "strided": lambda x: conv(x, 4, 3, stride=2),
    "depthwise": lambda x: conv(x, x.shape[1], 3, x.shape[1]),
    "conv_transpose": lambda x: F.conv_transpose2d(x, weight(x.shape[1], 4, 2, 2), weight(4), 2),
    "linear": lambda x: F.linear(x, weight(12, x.shape[3]), weight(12)),
    "matmul": lambda x: x @ x.roll(1, 2).mT,
    "residual": lambda x: conv(x, x.shape[1], 1) + x,
    "gate": lambda x: x * x.mean((2, 3), True).sigmoid(),
    "add": lambda x: x + 0.75 if x.shape[3] % 8 else x - 1,
    "add channels": lambda x: x + weight(x.shape[1], 1, 1),
    "sub from": lambda x: 1 - x,
    "mul": lambda x: x * -0.3,
    "mul channels": lambda x: x * weight(x.shape[1], 1, 1),
    "mul columns": lambda x: x * weight(x.shape[3]),
    "div": lambda x: x / (x.abs() + 1),
    "square": torch.square,
    "maximum": lambda x: torch.maximum(x, weight(x.shape[1], 1, 1)),
    "at most": lambda x: torch.minimum(x, weight(1).abs() / 2),
    "at least": lambda x: torch.maximum(weight(1) / 4, x),
    "shuffle": lambda x: F.pixel_shuffle(conv(x, 8, 1), 2),
    "normalize": lambda x: F.normalize(x.relu(), 1, 3),
    "clamp": lambda x: x.clamp(-0.5, 1.25),
    "prelu": lambda x: F.prelu(x, weight(x.shape[1])),
    "where": lambda x: torch.where(weight(*x.shape[2:]) > 0, x, 0.5),
    "sqrt": lambda x: (x.abs() + 0.1).sqrt(),
    "rsqrt": lambda x: (x * x + 0.5).rsqrt(),
    "log": lambda x: (x.abs() + 0.5).log(),
    "exp": lambda x: x.clamp(max=2).exp(),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    **{
        f.__name__: f
        for f in (
            *(torch.neg, torch.abs, torch.tanh, torch.sigmoid, torch.sin, F.relu, F.relu6, F.elu),
            *(F.leaky_relu, F.gelu, F.silu, F.hardswish, F.hardsigmoid, F.softplus),
        )
    },
    "softmax": lambda x: x.softmax(3),
    "softmax channels": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(3),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[3:], *affine(x.shape[3])),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[3:], affine(x.shape[3])[0], 1e-2),
    "group_norm": lambda x: F.group_norm(x, 1, *affine(x.shape[1])),
    "sum": lambda x: x.sum(2, True),
    "mean": lambda x: x.mean(1, True),
    "global mean": lambda x: x.mean((2, 3), True),
    "amax": lambda x: x.amax(1, True),
    "cumsum": lambda x: x.cumsum(3),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "avg_pool": lambda x: F.avg_pool2d(F.pad(x, (0, 1, 0, 1)), 2),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "pad": lambda x: F.pad(x, (1, 1, 2, 0)),
    "pad value": lambda x: F.pad(x, (1, 1, 1, 1), value=-1.5),
    "pad channels": lambda x: F.pad(x, (0, 0, 0, 0, 1, 2)),
    "concat": lambda x: torch.cat([x, x.relu() * 2], 1),
    "slice": lambda x: x[:, :, ::2, ::2],
    "slice channels": lambda x: x[:, x.shape[1] // 2 :],
    "transpose": lambda x: x.mT,
    "channels last": lambda x: x.permute(0, 2, 3, 1),
    "reshape": lambda x: x.reshape(len(x), x.shape[2], -1, x.shape[3]),
    "regroup": lambda x: x.reshape(1, -1, math.gcd(x.shape[:3].numel(), 8), x.shape[3]),
    "flip": lambda x: x.flip(3),
}


def draw_chain(seed):
    """The names of some layers, and the shape of their input."""
    draw = random.Random(seed)
    first, last = draw.choices(list(LAYERS), k=2)
    between = draw.choice(
        [[], [draw.choice(["relu", "relu6", "clamp", "regroup"])], [draw.choice([*LAYERS])]]
    )
    sizes = [1, 1, 2], [3, 8, 16, 32], [2, 4, 7, 8, 16], [4, 8, 9, 16, 64]
    return [first, *between, last], tuple(map(draw.choice, sizes))


def draw_chains(pack):
    return [draw_chain(seed) for seed in range(10 * pack, 10 * pack + 10)]


def run_chain(names, x, noise=0):
    for name in names:
        x = LAYERS[name](x)
        x = x * (1 + noise * torch.randn_like(x)) if noise else x
    return x


def faults_together(chains, scheme, **options):
    def forward(inputs, noise=0):
        return [run_chain(names, x, noise) for (names, _), x in zip(chains, inputs, strict=True)]

    inputs = [normal(*shape).half().float() for _, shape in chains]
    expected, archive = forward(inputs), export(forward, inputs)
    quantizing = {"quantize": scheme, "calibration": [(inputs,)]}
    options |= {"precision": scheme} if scheme == "f16" else quantizing
    try:
        program = rushlight.compile(archive, **options)
    except rushlight.Error as error:
        return [error]
    if scheme == "f16":
        faults, yardsticks = [], forward(inputs, 5e-4)
    else:  # larger inputs make every layer saturate
        faults, _ = wrong_layers(program, [3 * x for x in inputs], options["backend"])
        yardsticks = rushlight.compile(archive, exclude="*", **options)(inputs)
    for got, wanted, yardstick in zip(program(inputs), expected, yardsticks, strict=True):
        if not is_as_near(got, wanted, [yardstick], FLOORS[scheme] * max(1, wanted.abs().max())):
            faults.append(f"off by {(got - wanted).abs().max()} of {wanted.abs().max()}")
    return faults


def faults_in_chains(chains, scheme, **options):
    """They are compiled together, and halved until each fault has its chain."""
    faults = faults_together(chains, scheme, **options)
    if faults and len(chains) > 1:
        halves = chains[: len(chains) // 2], chains[len(chains) // 2 :]
        return [f for half in halves for f in faults_in_chains(half, scheme, **options)] or faults
    return [f"{chains[0]}: {fault}" for fault in faults]
