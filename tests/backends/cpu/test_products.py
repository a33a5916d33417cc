"""Float convolutions, matmuls and recurrent layers, over the edges of their tiles and blocks."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support import TARGETS, Target, assert_close, check, cli, explain, export, kernels, programs

# On both sides of a vector, of a panel and of two panels.
CHANNELS = [1, 3, 4, 7, 8, 9, 15, 16, 17, 24, 33]
ACTIVATIONS = [lambda y: y, F.relu, F.relu6, F.silu, lambda y: F.gelu(y.clamp(min=-0.5))]


class Each(nn.Module):
    """Many cases in one export: each function gets the next list of inputs."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, inputs):
        return [function(*x) for function, x in zip(self.functions, inputs, strict=True)]


def check_each(cases):
    functions, inputs = zip(*cases, strict=True)
    program = check(Each(functions), list(inputs))
    assert not explain(program)["refusals"]
    return program


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def layer(rng, function, x, weight, bias, constant=False):
    """A case with a random epilogue, whose weight is usually a constant."""
    bias = rng.choice([bias, None])
    activation = rng.choice(ACTIVATIONS)
    inputs = [x, torch.randn_like(function(x, weight, bias)), weight.clone()]
    adds, constant = rng.random() < 0.4, rng.random() < 0.8 or constant

    def forward(x, residual, given_weight):
        y = function(x, weight if constant else given_weight, bias)
        return activation(y + residual if adds else y)

    return forward, inputs


def conv(rng, shape, outputs, kernel, transposed=False, groups=1, constant=False, **options):
    name = f"conv{'_transpose' * transposed}{len(kernel)}d"
    pair = (shape[1], outputs // groups) if transposed else (outputs, shape[1] // groups)
    weight = torch.randn(*pair, *kernel)
    return layer(
        rng,
        lambda *operands: getattr(F, name)(*operands, groups=groups, **options),
        torch.randn(shape),
        weight / weight[0].numel() ** 0.5,
        torch.randn(outputs),
        constant,
    )


def random_conv(rng, inputs, outputs, groups, transposed=False):
    rank = rng.choice([1, 2, 2, 3])

    def each_axis(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    kernel, dilation, stride = each_axis(1, 2, 3, 5), each_axis(1, 1, 2), each_axis(1, 1, 2, 3)
    options = {"stride": stride, "dilation": dilation, "padding": each_axis(0, 0, 1, 3)}
    if transposed:
        options["output_padding"] = [rng.randrange(s) for s in stride]
        options["padding"] = [rng.randrange(k) // 2 for k in kernel]
    sizes = [
        (k - 1) * d + rng.randint(1, 18 // rank) for k, d in zip(kernel, dilation, strict=True)
    ]
    shape = (rng.randint(1, 2), inputs, *sizes)
    return conv(rng, shape, outputs, kernel, transposed, groups, **options)


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions(transposed):
    rng = seeded(1)
    check_each(
        random_conv(rng, rng.choice(CHANNELS) * groups, outputs * groups, groups, transposed)
        for outputs in CHANNELS
        for groups in (1, 1, rng.choice([2, 3]))
    )


def test_depthwise_of_any_shape():
    rng = seeded(2)
    check_each(
        random_conv(rng, channels, channels * multiplier, channels)
        for channels in CHANNELS
        for multiplier in (1, rng.choice([2, 3]))
    )


def test_depthwise_sliding_kernels():
    rng = seeded(3)
    check_each(
        conv(rng, (2, c, 5, width), c, (k, k), groups=c, stride=stride, padding=k // 2)
        for k, stride in [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)]
        for width, c in [(1, 16), (7, 24), (16, 5), (27, 19), (61, 32)]
    )


def test_groups_of_a_few_channels(tmp_path):
    rng = seeded(12)
    program = check_each(
        conv(rng, (2, groups * width, 6, length), groups * width, kernel, groups=groups, **options)
        for width, groups, length in [(2, 7, 9), (4, 5, 14), (8, 3, 23), (16, 2, 7)]
        for kernel, options in [
            ((3, 3), {"padding": 1}),
            ((3, 3), {"padding": 1, "stride": 2}),
            ((2, 3), {"dilation": 2}),
        ]
    )
    assert kernels(program, tmp_path).count("conv_groups") == 12


def test_a_gate_scales_the_weights_after_it(tmp_path):
    seeded(13)
    first, second = nn.Conv2d(21, 21, 1).requires_grad_(False), nn.Conv2d(21, 5, 1)

    def forward(x, gate):
        return (
            F.relu(first(x * gate) + x),
            second(gate.sigmoid()[:, :, :1] * x),
            first(x * gate[:1]),
        )

    program = check(forward, torch.randn(3, 21, 9, 8), torch.randn(3, 21, 1, 1))
    assert kernels(program, tmp_path).count("elementwise") == 2  # the sigmoid, and the last gate


def test_convolutions_write_into_their_concat(tmp_path):
    seeded(14)
    parts = [nn.Conv2d(32, 7, 1), nn.Conv2d(32, 40, 3, padding=1), nn.Conv2d(32, 6, 1, groups=2)]
    first, last = nn.Conv2d(3, 32, 1), nn.Conv2d(85, 4, 1)

    def forward(x):
        x = first(x)
        y = torch.cat([F.silu(parts[0](x)), x, F.gelu(parts[1](x)), parts[2](x)], 1)
        return last(y).sum(1)

    steps = kernels(check(forward, torch.randn(2, 3, 16, 15)), tmp_path)
    assert "winograd" in steps
    assert steps.count("copy") == 1  # of `x`, which has other readers


def test_winograd(tmp_path):
    rng = seeded(4)
    program = check_each(
        conv(rng, shape, outputs, (3, 3), padding=padding)
        for shape, outputs, padding in [
            ((1, 32, 16, 16), 32, 1),
            ((3, 40, 13, 18), 21, 0),
            ((1, 136, 11, 12), 40, 1),
            ((2, 24, 30, 33), 19, (2, 1)),
            ((1, 200, 8, 7), 64, 1),
            ((1, 70, 12, 16), 60, 1),
        ]
    )
    assert kernels(program, tmp_path).count("winograd") == 6


def test_one_order_of_weights_serves_every_size():
    seeded(13)
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    check(
        nn.Conv2d(32, 32, 3, padding=1),
        torch.randn(2, 32, 3, 4),
        also=[(torch.randn(1, 32, 1, 1),), (torch.randn(3, 32, 21, 9),)],
        dynamic_shapes=(sizes,),
    )


@pytest.mark.parametrize("groups", [1, 32])
def test_nan_and_infinity_reach_only_their_windows(groups):
    seeded(5)
    x, weight = torch.randn(2, 32, 16, 16), torch.randn(32, 32 // groups, 3, 3)
    x[0, 3, 5, 6], x[0, 31, 15, 0], x[1, 0, 8, 8] = torch.nan, torch.inf, -torch.inf

    def forward(x):
        y = F.conv2d(x, weight, padding=1, groups=groups)
        return y, F.conv2d(-x, weight, padding=1, groups=groups).clamp(-1, 1)

    check(forward, x)


def test_blocks_that_run_in_strips(tmp_path):
    rng = seeded(11)

    def block(inputs, wide, first, middle, project):
        expand = nn.Conv2d(inputs, wide, first, padding=first // 2).requires_grad_(False)
        depthwise = nn.Conv2d(wide, wide, groups=wide, **middle).requires_grad_(False)
        last = nn.Conv2d(wide, inputs, project).requires_grad_(False)
        activation = rng.choice(ACTIVATIONS[1:])

        def forward(x):
            y = last(activation(depthwise(activation(expand(x)))))
            return y + x if y.shape == x.shape else y

        return forward, [torch.randn(2, inputs, 41, 45)]

    program = check_each(
        [
            block(4, 72, 1, {"kernel_size": 3, "padding": 1}, 1),
            block(3, 77, 3, {"kernel_size": 5, "padding": 2, "stride": 2}, 1),
            block(2, 80, 1, {"kernel_size": 3, "padding": 7, "dilation": 2}, 2),
            block(2, 150, 1, {"kernel_size": 2, "stride": 3}, 1),
        ]
    )
    assert kernels(program, tmp_path).count("conv_strips") == 4


def test_a_long_sum_keeps_its_precision():
    """Held against the exact sum, since PyTorch's own can drift by 0.2% here."""
    inputs = torch.full((5, 200_000), 0.1), torch.ones(200_000, 2)
    for program in programs(export(lambda a, b: a @ b, *inputs)):
        assert_close(program(*inputs), torch.full((5, 2), 20_000.0))


def test_products_deeper_and_wider_than_a_block():
    rng = seeded(6)
    weight = torch.randn(290, 4300) / 60
    check_each(
        [
            conv(rng, (1, 501, 9, 9), 20, (3, 3), stride=2, padding=1),
            conv(rng, (1, 1501, 40), 17, (3,), dilation=2),
            conv(rng, (1, 3, 70, 70), 8, (7, 7), stride=2, padding=3),
            conv(rng, (1, 700, 300), 4, (2,), padding=1),
            layer(rng, F.linear, torch.randn(7, 4300), weight, torch.randn(290)),
            layer(rng, F.linear, torch.randn(270, 20), weight[:, :20].clone(), torch.randn(290)),
            (lambda a, b: F.relu(a @ b.T), [torch.randn(13, 4300), weight.clone()]),
        ]
    )


def test_linear_layers():
    rng = seeded(7)
    check_each(
        layer(rng, F.linear, torch.randn(rows, k), torch.randn(n, k), torch.randn(n))
        for rows in range(1, 15)
        for n, k in zip(rng.sample(CHANNELS, 3), rng.sample(CHANNELS, 3), strict=True)
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_linear_layers_keep_their_weights_narrow(dtype, tmp_path):
    rng = seeded(12)
    check_each(
        layer(rng, F.linear, *(torch.randn(shape).to(dtype) for shape in [(2, m, k), (n, k), n]))
        for m in (1, 2, 7)
        for n, k in [(1, 9), (7, 1), (16, 32), (35, 21), (9, 700)]
    )
    model = nn.Linear(256, 256, dtype=dtype)
    with Target("cpu").compile(export(model, torch.ones(1, 256, dtype=dtype))) as program:
        program.save(tmp_path / "model.rush")
    assert (tmp_path / "model.rush").stat().st_size < 1.1 * model.weight.nbytes


def test_matmuls_of_strided_and_broadcast_operands():
    rng = seeded(8)
    views = [
        lambda x: x,
        lambda x: x.mT.contiguous().mT,
        lambda x: x.transpose(0, -2).contiguous().transpose(0, -2),
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
    ]
    batches = [((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2, 3)), ((2, 3), (2, 1)), ((3,), (2, 1))]

    def case(a_batch, b_batch):
        m, n, k = (rng.choice(CHANNELS) for _ in range(3))
        a_view, b_view = rng.choice(views), rng.choice(views)
        inputs = [torch.randn(*a_batch, m, k), torch.randn(*b_batch, k, n)]
        return (lambda a, b: a_view(a) @ b_view(b)), inputs

    cases = [case(*batch) for batch in batches * 5]
    cases += [
        (lambda a, b: a @ b.mT, [torch.randn(2, m, 19), torch.randn(2, 35, 19)]) for m in (1, 4, 9)
    ]
    check_each([*cases, (torch.matmul, [torch.randn(3, 0), torch.randn(0, 5)])])


@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.LSTM, {}), (nn.GRU, {}), (nn.RNN, {"bias": False}), (nn.RNN, {"nonlinearity": "relu"})],
)
def test_recurrent_layers(kind, options):
    seeded(9)
    program = check(kind(5, 19, bidirectional=True, **options), torch.randn(6, 7, 5), threads=2)
    assert not explain(program)["refusals"]


def test_threads_do_not_change_a_bit():
    seeded(10)
    model = nn.Sequential(
        nn.Conv2d(3, 48, 5, stride=2, padding=2),
        nn.Conv2d(48, 40, 3, padding=1),
        nn.Conv2d(40, 120, 1),
        nn.ReLU6(),
        nn.Conv2d(120, 120, 3, padding=1, groups=120),
        nn.SiLU(),
        nn.Conv2d(120, 24, 1),
        nn.ConvTranspose2d(24, 6, 3, stride=2),
        nn.Flatten(2),
        nn.Linear(61 * 61, 70),
    )
    x = torch.randn(1, 3, 60, 60)
    archive = export(model, x)
    for target in (target for target in TARGETS if target.backend != "reference"):
        results = []
        for threads in (1, 2, 7):
            with target.compile(archive, threads=threads) as program:
                results.append(program(x))
        assert_close(results[0], model(x))
        assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("depth", [8, 200, 2500])
@pytest.mark.parametrize("rectified", [False, True])
def test_a_result_replaces_its_residual_only_where_nothing_else_reads_that(depth, rectified):
    seeded(depth)
    weight, square = torch.randn(128, depth), torch.randn(128, 128)

    def added(x, residual):
        return F.linear(x.relu() if rectified else x, weight) + residual

    def in_turn(x, y):
        return added(x, added(x, y.sin())).cumsum(1)

    def read_later(x, y):
        return added(x, residual := y.sin()).cumsum(1) * residual

    def viewed_earlier(x, y):
        rows = (residual := y.sin())[3:5]
        return added(x, residual).cumsum(1)[:2] * rows

    def also_multiplied(x, y):
        return (F.linear(residual := y.sin(), square) + residual).cumsum(1), -x

    def returned(x, y):
        return added(x, residual := y.sin()).cumsum(1), residual.t()

    inputs = [torch.randn(100, depth), torch.randn(100, 128)]
    functions = [in_turn, read_later, viewed_earlier, also_multiplied, returned]
    check_each([(function, [x.clone() for x in inputs]) for function in functions])


def test_residual_blocks_need_the_memory_of_one_image(tmp_path):
    weights = torch.randn(3, 256, 4, 1, 1)

    def blocks(x):
        y = F.conv2d(x, weights[0])
        for weight in weights[1:]:
            y = (F.conv2d(x, weight) + y).relu()
        return y.amax(1)

    (tmp_path / "model.pt2").write_bytes(export(blocks, x := torch.randn(1, 4, 128, 128)))
    np.save(tmp_path / "x.npy", x)
    image = 256 * 128 * 128 * 4
    cli("run", "model.pt2", "x.npy", "--threads", 2, "--max-memory", image * 3 // 2, cwd=tmp_path)


@pytest.mark.parametrize("channels", [4, 16])
def test_small_groups_in_rows_of_eight_pixels(channels):
    forms = [(3, 1, 1), (3, 2, 1), (3, 1, 2)]  # the kernel, stride and dilation
    layers = [nn.Conv2d(64, 64, k, s, d, d, groups=64 // channels) for k, s, d in forms]
    check(lambda x: [layer(x) for layer in layers], torch.randn(1, 64, 5, 16))
