"""The float products that do less than their full arithmetic, and what must not suffer from it."""

import pytest
import torch
from test_products import check_each, conv, layer, seeded
from torch import nn
from torch.nn import functional as F

import rushlight
from checksums import with_data_resealed
from support import TARGETS, assert_close, check, export, kernels

on_each = pytest.mark.parametrize("target", [t for t in TARGETS if t.backend == "cpu"], ids=str)


@pytest.fixture(autouse=True)
def profile_the_portable_kernels(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_ISA", "scalar")


def linear(rng, rows, depth, columns):
    weight = torch.randn(columns, depth) / depth**0.5
    return layer(rng, F.linear, torch.randn(rows, depth), weight, torch.randn(columns), True)


def rectified(case, shift):
    """The case after a ReLU, which leaves more zeros the larger `shift` is."""
    forward, inputs = case
    return (lambda x, *rest: forward(F.relu(x - shift), *rest)), inputs


def test_strassen(tmp_path):
    rng = seeded(1)
    shapes = [(96, 128, 128), (97, 144, 160), (131, 912, 128), (301, 400, 192)]
    unlike = torch.randn(128, 800) / 30 * torch.logspace(0, -15, 128)[:, None]
    program = check_each(
        [
            *(linear(rng, *shape) for shape in shapes),
            layer(rng, F.linear, torch.randn(99, 800), unlike, torch.randn(128), True),
            conv(rng, (2, 48, 17, 15), 128, (3, 3), stride=2, padding=1, constant=True),
            conv(rng, (1, 256, 11, 9), 256, (1, 1), groups=2, constant=True),
        ]
    )
    assert kernels(program, tmp_path).count("strassen") == 7


def test_zeros_after_a_relu_are_skipped(tmp_path):
    rng = seeded(2)
    shapes = [(16, 64, 64), (17, 65, 80), (33, 127, 96), (300, 200, 112), (20, 2500, 208)]
    shapes += [(33, 127, 128), (270, 70, 400)]  # wide enough for 16 lanes
    program = check_each(
        [
            *(rectified(linear(rng, *shape), rng.choice([0, 1])) for shape in shapes),
            rectified(linear(rng, 40, 128, 64), -2),
            rectified(linear(rng, 40, 128, 64), 9),
            rectified(
                conv(rng, (2, 30, 9, 11), 144, (3, 3), stride=2, padding=1, constant=True), 0
            ),
            rectified(conv(rng, (1, 140, 5, 6), 128, (1, 1), groups=2, constant=True), 0),
        ]
    )
    assert kernels(program, tmp_path).count("sparse") == 11


@on_each
def test_strassen_keeps_each_row_and_column_to_its_own_scale(target):
    seeded(3)
    x, weight = torch.randn(3, 100, 256), torch.randn(3, 128, 256)
    x[0] *= 10 ** torch.randint(-6, 7, (100, 1)).float()
    weight[1] *= 10 ** torch.randint(-6, 7, (128, 1)).float()
    x[2, :, 77] *= 1e7  # a feature in large units, with weights to match
    weight[2, :, 77] /= 1e7
    weights = [part.clone() for part in weight]
    with target.compile(export(lambda x: [*map(F.linear, x, weights)], x)) as program:
        actual = torch.stack(program(x))
    expected = x.double() @ weight.double().mT
    errors = (actual - expected).abs()
    for axis in (1, 2):
        assert (errors.amax(axis) <= 1e-5 * expected.abs().amax(axis)).all()


@on_each
@pytest.mark.parametrize("before", [nn.Identity(), nn.ReLU()], ids=["strassen", "sparse"])
def test_nan_infinity_and_zeros_stay_in_their_rows(target, before):
    seeded(4)
    model = nn.Sequential(before, nn.Linear(512, 128, bias=False))
    x = torch.randn(99, 512)
    x[4, 7], x[11, 500], x[98, 300], x[20] = torch.nan, torch.inf, torch.inf, 0
    with target.compile(export(model, x)) as program:
        actual = program(x)
    assert_close(actual, model(x))
    assert not actual[20].any()


@on_each
@pytest.mark.parametrize("rows", [3, 40, 100])
@pytest.mark.parametrize("before", [nn.Identity(), nn.ReLU()], ids=["plain", "sparse"])
def test_a_large_bias_does_not_swallow_small_terms(target, before, rows):
    model = nn.Sequential(before, nn.Linear(1024, 128))
    nn.init.constant_(model[1].weight, 2**-13)
    nn.init.constant_(model[1].bias, 4096)
    x = (torch.arange(1024) % 2.0).repeat(rows, 1)
    with target.compile(export(model, x)) as program:
        assert (program(x) == 4096 + 512 * 2**-13).all()


@pytest.mark.parametrize("constant", [True, False])
def test_a_zero_does_not_hide_a_weight_that_is_not_finite(constant):
    seeded(6)
    weight = torch.randn(128, 64, 1, 1)
    weight[3, 5], weight[40, 60] = torch.inf, torch.nan

    def forward(x, given):
        return F.conv2d(F.relu(x), weight if constant else given)

    check(forward, torch.randn(1, 64, 6, 6), weight.clone())


def test_a_damaged_cache_is_rebuilt(tmp_path):
    seeded(7)
    model, x = nn.Sequential(nn.ReLU(), nn.Linear(64, 64)), torch.randn(32, 64)
    check(model, x).save(tmp_path / "good.rush")
    good = (tmp_path / "good.rush").read_bytes()
    assert good.count(b"finite 1") == 1
    (tmp_path / "damaged.rush").write_bytes(
        with_data_resealed(good.replace(b"finite 1", b"finite 0"))
    )
    program = rushlight.load(tmp_path / "damaged.rush")
    assert_close(program(x), model(x))
    assert kernels(program, tmp_path).count("sparse") == 1


@on_each
def test_threads_do_not_change_a_bit(target):
    seeded(5)
    model = nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(200, 128, 1),
        nn.GELU(),
        nn.Conv2d(128, 224, 1),
        nn.Conv2d(224, 224, 3, padding=1, groups=224),
        nn.Conv2d(224, 128, 1),
    )
    # From rows of zeros to rows with none, so that each count of threads divides them another way.
    x = torch.randn(1, 200, 31, 31) + torch.linspace(-3, 3, 31)[:, None]
    archive = export(model, x)
    results = []
    for threads in (1, 2, 16, 64):
        with target.compile(archive, threads=threads) as program:
            results.append(program(x))
    assert_close(results[0], model(x))
    assert all(torch.equal(result, results[0]) for result in results)
