"""Quantized graphs against the arithmetic that their quantize and dequantize nodes spell out."""

import dataclasses
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from quantized_cases import (
    I16,
    U8,
    U16,
    Case,
    Quant,
    check_cases,
    placed_programs,
    random_quant,
)
from support import assert_close, check, explain, export

pytestmark = pytest.mark.filterwarnings("ignore:nothing reads input", "ignore:XNNPACKQuantizer")


def test_clamps_of_every_value():
    bounds = [(0, None), (None, 0), (-1, 1), (0, 6), (-99, 99), (50, 99), (0.26, 0.31), (1, -1)]
    cases = []
    for q, (low, high) in itertools.product(
        [Quant(0.05, -128), Quant(0.05, 0), Quant(0.05, 37), Quant(0.05, 37, U8)], bounds
    ):
        values = q.every_value().repeat(2)[:-5]
        function = lambda a, q=q, low=low, high=high: q(q(a).clamp(low, high))  # noqa: E731
        cases.append(Case(f"{q} to {low}, {high}", function, (values,)))
    check_cases(cases)


def test_clamps_of_every_value_under_random_scales():
    rng, cases = random.Random(6), []
    for _ in range(40):
        x = random_quant(rng, 10 ** rng.uniform(-3, 1))
        y = rng.choice([x, random_quant(rng, x.scale * rng.uniform(0.3, 3))])
        low, high = sorted(x.scale * rng.uniform(-200, 200) for _ in range(2))
        bounds = rng.choice([(low, high), (low, high), (low, None), (None, high), (0, high)])
        function = lambda a, x=x, y=y, bounds=bounds: y(x(a).clamp(*bounds))  # noqa: E731
        cases.append(Case(f"{x} to {y}, {bounds}", function, (x.every_value(),)))
    check_cases(cases)


def test_quantizing_rounds_ties_to_even_and_saturates():
    halves = torch.arange(-600, 601) / 2
    edges = torch.tensor([1e30, -1e30, float("inf"), -float("inf"), 3e9, -0.0])
    quants = [Quant(0.25, 3), Quant(0.1, -128), Quant(0.0371, 77, U8), Quant(0.1, 5, torch.int16)]
    check_cases([Case(str(q), q, (torch.cat([halves * q.scale, edges]),)) for q in quants])


def test_constant_operands():
    rng = random.Random(4)
    constants = {
        "scalar": torch.tensor(0.7),
        "negative": torch.tensor([-1.3]),
        "zero": torch.tensor(0.0),
        "per channel": torch.randn(4, 1, 1),
        "per column": torch.randn(4),
    }
    forms = {
        "c + x": lambda c, x: c + x,
        "x + c": lambda c, x: x + c,
        "c - x": lambda c, x: c - x,
        "c * x": lambda c, x: c * x,
    }

    def case(name, form, c):
        x, k, y = random_quant(rng, 0.02), random_quant(rng, 0.02), random_quant(rng, 0.04)
        values = x.every_value()[None, None, :, None].expand(1, 4, 256, 4).contiguous()
        return Case(name, lambda a: y(form(k(c), x(a))), (values,))

    pairs = itertools.product(constants.items(), forms.items())
    check_cases([case(f"{f}, {n}", form, c) for (n, c), (f, form) in pairs])


def test_arithmetic_and_tables():
    a, b, y = Quant(0.02, -3), Quant(0.03, 140, U8), Quant(0.05, 20)
    wide = Quant(0.0002, 300, torch.int16)
    exact = {
        "add": lambda p, q: y((a(p) + b(q)).relu()),
        "sub": lambda p, q: y(a(p) - b(q)),
        "mul": lambda p, q: y(a(p) * b(q)),
        "gate": lambda p, q: y(a(p) * b(q[:, :, :1, :1])),
        "gate first": lambda p, q: y(q[:, :, :1, :1] * a(p)),
        "less a row": lambda p, q: y(a(p) - b(q[0, 0, 0])),
        "outer": lambda p, q: y(a(p[0, :, :, :1]) + b(q[:, :1, :1])),
        "to float": lambda p, q: a(p) + q,
        "16 bits": lambda p, q: wide(wide(p) + b(q)),
        "requantize": lambda p, q: b(a(p)),
        "transposed": lambda p, q: y(a(p).transpose(1, 3).relu()),
        "concat": lambda p, q: a(torch.cat([a(p), a(q)], 1)),
        "concat of two scales": lambda p, q: y(torch.cat([a(p), b(q)], 2)),
        "concat of three types": lambda p, q: wide(torch.cat([a(p), q, wide(q)], 1)),
        "leaky": lambda p, q: y(F.leaky_relu(a(p), 0.25)),
        "table of 16 bits": lambda p, q: wide(a(p).abs() * 2),
        "table of bools": lambda p, q: (a(p) > 0.3).float(),
    }
    near = {
        "sigmoid": lambda p, q: y(a(p).sigmoid() * 5),
        "chain": lambda p, q: y(b(F.hardswish(a(p)) + 0.1).tanh() * 3),
        "div": lambda p, q: y(a(p) / (b(q).abs() + 1)),
    }
    inputs = a.sample(2, 19, 3, 7), b.sample(2, 19, 3, 7)
    check_cases(
        [Case(name, f, inputs) for name, f in exact.items()]
        + [Case(name, f, inputs, y.scale) for name, f in near.items()]
    )


def test_a_gate_on_the_channels_of_large_images():
    x, gate, y = Quant(0.02, -3), Quant(1 / 256, 0, U8), Quant(0.013, 20, U8)
    inputs = x.sample(3, 37, 31, 29), gate.sample(3, 37, 1, 1)
    function = lambda a, g: y(x(F.max_pool2d(x(a), 2, 1)) * gate(g))  # noqa: E731
    check_cases([Case("channels last", function, inputs)])


@pytest.mark.parametrize("x", [Quant(0.02, -3), Quant(0.0001, 30000, U16)], ids=["8", "16"])
def test_rows_and_resizing(x):
    y, small, scale = Quant(0.0171, 120, U8), Quant(0.0007, 0, U8), torch.randn(300)
    functions = {
        "softmax": (lambda a: x(a).softmax(-1), small),
        "softmax of floats, across rows": (lambda a: a.softmax(1), small),
        "log softmax": (lambda a: x(a).log_softmax(2), y),
        "layer_norm": (lambda a: F.layer_norm(x(a), (300,), scale, scale), y),
        "layer_norm of floats": (lambda a: F.layer_norm(a, (3, 300)).relu(), y),
        "sum": (lambda a: x(a).sum((0, 2), keepdim=True), y),
        "mean": (lambda a: x(a).mean(-1), small),
        "max": (lambda a: x(a).amax((1, 3)), y),
        "min": (lambda a: x(a).amin(2), y),
        "nearest": (lambda a: F.interpolate(x(a), (7, 41)), x),
        "linear": (lambda a: F.interpolate(x(a), (7, 41), mode="bilinear"), y),
        "cubic": (lambda a: F.interpolate(x(a), (2, 311), mode="bicubic"), y),
        "one axis": (lambda a: F.interpolate(x(a)[0], 17, mode="linear"), y),
    }
    inputs = (x.sample(2, 5, 3, 300),)
    check_cases(
        [
            Case(name, lambda a, f=f, q=q: q(f(a)), inputs, 0 if q is x else q.scale)
            for name, (f, q) in functions.items()
        ]
    )


@pytest.mark.parametrize(
    ("x", "u"),
    [(Quant(0.02, -3), Quant(0.02, 100, U8)), (Quant(8e-5, -3, I16), Quant(8e-5, 31000, U16))],
    ids=["8", "16"],
)
def test_pooling(x, u):
    y = Quant(0.00731, 11)
    maxima = {
        "max": lambda a: x(F.max_pool2d(x(a), 3, 2, 1)),
        "max, unsigned": lambda a: u(F.max_pool2d(u(a), (2, 3), 1, 1, 2, ceil_mode=True)),
        "max, rescaled": lambda a: y(F.max_pool2d(x(a), 2)),
    }
    averages = {
        "ceil": lambda a: y(F.avg_pool2d(x(a), 3, 3, 1, True, True)),
        "ceil, no padding": lambda a: y(F.avg_pool2d(u(a), 3, 3, 1, True, False)),
        "past the edge": lambda a: y(F.avg_pool2d(x(a), 3, 3, 0, True)),
        "divisor": lambda a: y(F.avg_pool2d(x(a), 2, divisor_override=7)),
        "global": lambda a: y(F.adaptive_avg_pool2d(u(a), 1)),
        "mean": lambda a: y(x(a).mean((2, 3)).relu()),
        "mean of channels": lambda a: y(x(a).mean(1)),
    }
    inputs = (x.sample(2, 83, 5, 5),)
    check_cases(
        [Case(name, f, inputs) for name, f in maxima.items()]
        + [Case(name, f, inputs, y.scale) for name, f in averages.items()]
    )


class Network(nn.Module):
    """A block each of ResNet and of MobileNetV2."""

    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, kernel, activation, **options):
            conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
            norm = nn.BatchNorm2d(outputs)
            norm.running_var.uniform_(0.1, 0.3)
            nn.init.normal_(norm.bias, std=0.2)
            return nn.Sequential(conv, norm, activation())

        self.stem = nn.Sequential(unit(3, 24, 5, nn.ReLU, stride=2), nn.MaxPool2d(3, 2, 1))
        self.plain = nn.Sequential(unit(24, 20, 3, nn.ReLU), unit(20, 24, 1, nn.Identity))
        self.inverted = nn.Sequential(
            unit(24, 72, 1, nn.ReLU6),
            unit(72, 72, 3, nn.ReLU6, groups=72),
            unit(72, 24, 1, nn.Identity),
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10))

    def forward(self, x):
        x = self.stem(x)
        x = (self.plain(x) + x).relu()
        return self.head(self.inverted(x) + x)


def xnnpack_quantizer(**options):
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    return xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(**options)
    )


def x86_quantizer(**options):
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    return x86.X86InductorQuantizer().set_global(
        x86.get_default_x86_inductor_quantization_config(**options)
    )


@torch.no_grad()
def quantize(model, quantizer, x, **options):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    exported = torch.export.export(model, (x,), strict=True, **options)
    observed = prepare_pt2e(exported.module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def assert_products_are_quantized(program, count):
    nodes = [node for partition in explain(program)["partitions"] for node in partition["nodes"]]
    products = [node for node in nodes if node["core"] in ("conv", "matmul")]
    assert len(products) == count
    assert all(node["quantized"] for node in products)


@pytest.mark.parametrize(
    "quantizer",
    [xnnpack_quantizer, lambda: xnnpack_quantizer(is_per_channel=True), x86_quantizer],
    ids=["xnnpack per tensor", "xnnpack per channel", "x86"],
)
def test_pt2e_network(quantizer):
    model, x = Network().eval(), torch.randn(2, 3, 30, 26)
    quantized = quantize(model, quantizer(), x)
    expected = quantized(x)
    # A near-tie that falls the other way moves the result, but by far less than quantizing did.
    allowed = (model(x) - expected).norm() / 2
    for decompose in False, True:
        for program in placed_programs(export(quantized, x, decompose=decompose)):
            assert (program(x) - expected).norm() < allowed
            assert_products_are_quantized(program, 7)


def test_pt2e_network_of_16_bit_activations():
    from torchao.quantization.pt2e import MinMaxObserver
    from torchao.quantization.pt2e.quantizer import QuantizationSpec
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    wide = QuantizationSpec(torch.int32, MinMaxObserver, 0, 65535, torch.per_tensor_affine)
    config = dataclasses.replace(
        xnnpack.get_symmetric_quantization_config(is_per_channel=True),
        input_activation=wide,
        output_activation=wide,
    )
    model, x = Network().eval(), torch.randn(2, 3, 30, 26)
    quantized = quantize(model, xnnpack.XNNPACKQuantizer().set_global(config), x)
    for program in placed_programs(export(quantized, x)):
        assert_close(program(x), quantized(x), 1e-3)
        assert_products_are_quantized(program, 7)


@pytest.mark.parametrize("read", [False, True])
def test_the_counter_that_training_leaves_is_state_only_if_it_is_read(read):
    """This is what convert_pt2e makes of a batch norm after prepare_qat_pt2e."""

    class Trained(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("num_batches_tracked", torch.tensor(0))

        def forward(self, x):
            self.num_batches_tracked.add_(1)
            return x * self.num_batches_tracked if read else x + 1

    for decompose in False, True:
        program = check(Trained(), torch.ones(3), also=[(torch.ones(3),)], decompose=decompose)
        assert list(program.state) == ["num_batches_tracked"] * read


def test_pt2e_dynamic_linear_at_any_length():
    model, x = nn.Linear(40, 24).eval(), torch.randn(2, 9, 40)
    quantizer = xnnpack_quantizer(is_per_channel=True, is_dynamic=True)
    shapes = [{1: torch.export.Dim("length", max=100)}]
    quantized = quantize(model, quantizer, x, dynamic_shapes=shapes)
    archive = export(quantized, x, dynamic_shapes=shapes)
    for program in placed_programs(archive):
        assert_products_are_quantized(program, 1)
        for length in 9, 1, 100:
            other = torch.randn(2, length, 40)
            assert_close(program(other), quantized(other), 1e-5)
