"""Models and inputs on which a scheme would do nothing, ruin all, or look better than it is."""

import json

import pytest
import torch
from quantizing import Case, Residual, compile_in, printed_figure, quantized, snr, types
from torch import nn

import rushlight
from support import cli, explain, export, kernels, programs


def linear_layers():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.LayerNorm(96), nn.Linear(96, 32))


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
def test_a_nan_in_the_input_is_an_error(cnn, block, scheme):
    for case in cnn, block:
        for program in programs(case.archive, quantize=scheme, calibration=case.samples[:4]):
            for position in 0, 200, -1:
                x, *rest = case.held_out
                x = x.clone()
                x.view(-1)[position] = torch.nan
                with pytest.raises(rushlight.Error, match="(`x`|norm).*NaN cannot be quantized"):
                    program(x, *rest)
            assert snr(program(*case.held_out), case.expected) > 25


@pytest.mark.parametrize("scheme", ["dynamic", "int4"])
def test_a_nan_stays_in_its_row_where_scales_follow_the_data(scheme):
    model, x = linear_layers(), torch.randn(5, 64)
    archive = export(model, x)
    x[1, 7], x[3, 63] = torch.nan, torch.inf
    for program in programs(archive, quantize=scheme):
        assert torch.equal(program(x).isnan(), model(x).isnan())


def test_a_nan_that_is_made_of_integers_is_an_error():
    from torch.ao.quantization.fx import _decomposed  # noqa: F401

    def rounded(x):
        grid = 0.05, 0, -128, 127, torch.int8
        ops = torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    def forward(x):
        return rounded(rounded(x).sqrt())

    x = torch.rand(100) * 6
    for program in programs(export(forward, x)):
        assert torch.equal(program(x), forward(x))
        with pytest.raises(rushlight.Error, match="NaN cannot be quantized"):
            program(torch.where(torch.arange(100) == 70, -1.0, x))


def test_a_nan_that_the_model_drops_stays_float(tmp_path):
    class Logarithm(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 4, 1)

        def forward(self, x):
            y = self.first(x)
            root = y.sqrt()
            return self.last(torch.where(y > 0, root + root * root, 0))

    case = Case(Logarithm, lambda: (torch.randn(1, 3, 8, 8),))
    (on_npu,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    for got in on_npu, quantized(case.archive, case.samples)(*case.held_out):
        assert snr(got, case.expected) > 20


def test_a_nan_cannot_be_written_to_quantized_state():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.past = nn.Conv1d(4, 4, 3), nn.Buffer(torch.zeros(1, 4, 2))

        def forward(self, x):
            joined = torch.cat([self.past, x], 2)
            self.past.copy_(joined[..., -2:])
            return self.conv(joined)

    case = Case(Memory, lambda: (torch.randn(1, 4, 6),))
    with pytest.raises(rushlight.Error, match="`past`: a NaN"):
        quantized(case.archive, case.samples).state["past"] = torch.full((1, 4, 2), torch.nan)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("scheme", ["int8", "int16x8", "dynamic"])
def test_a_model_of_16_bit_floats_is_quantized(scheme, dtype):
    cases = [(Residual, (1, 3, 12, 12), "conv")] * (scheme != "dynamic")
    for model, shape, core in [*cases, (linear_layers, (6, 64), "matmul")]:
        case = Case(lambda m=model: m().to(dtype), lambda s=shape: (torch.randn(s).to(dtype),))
        program = quantized(case.archive, case.samples, scheme)
        got = program(*case.held_out)
        assert got.dtype == dtype
        assert snr(got, case.expected) > 28
        assert all(types(explain(program), core).values())


def test_dynamic_takes_a_tied_table_of_bfloat16():
    model = nn.Sequential(nn.Embedding(1 << 14, 64), nn.Linear(64, 1 << 14, bias=False))
    model[1].weight = model[0].weight
    model[0].weight.data[:, 3] *= 1e-3
    ids = torch.arange(5)
    program = rushlight.compile(export(model.bfloat16(), ids), quantize="dynamic")
    assert snr(program(ids), model(ids)) > 30
    assert all(types(explain(program), "matmul").values())
    assert all(types(explain(program), "index").values())


@pytest.mark.parametrize("scheme", ["dynamic", "int4"])
@pytest.mark.parametrize("features", [[5], [1, 2, 40], range(50)], ids=["one", "three", "most"])
@torch.no_grad()
def test_a_feature_in_other_units_does_no_harm(scheme, features):
    model, x = linear_layers(), torch.randn(16, 64)
    usual = snr(rushlight.compile(export(model, x), quantize=scheme)(x), model(x))
    for units in 1e4, 1e-8:
        x[:, features] *= units
        model[0].weight[:, features] /= units
        assert snr(rushlight.compile(export(model, x), quantize=scheme)(x), model(x)) > usual - 3


@pytest.mark.parametrize("order", [1, -1], ids=["table first", "table last"])
def test_balanced_weights_stay_tied(order):
    weight, x, ids = torch.randn(40, 64), torch.randn(3, 64), torch.tensor([1, 39])
    weight[:, 5] *= 1e-4
    readers = [
        lambda x, ids: nn.functional.embedding(ids, weight),
        lambda x, ids: nn.functional.linear(x, weight),
    ]

    def forward(x, ids):
        return [reader(x, ids) for reader in readers[::order]][::order]

    program = rushlight.compile(export(forward, x, ids), quantize="int4")
    assert snr(program(x, ids)[0][:, 5], weight[ids, 5]) > 10
    assert types(explain(program), "rotated_index")


@pytest.mark.parametrize(("scheme", "least"), [("dynamic", 30), ("int4", 15)])
@torch.no_grad()
def test_a_feature_that_is_far_from_zero_does_no_harm(scheme, least):
    model, offsets = linear_layers(), torch.zeros(64)
    offsets[3], offsets[9] = 2020, -700
    model[0].bias -= model[0].weight @ offsets
    x = torch.randn(16, 64) + offsets
    assert snr(rushlight.compile(export(model, x), quantize=scheme)(x), model(x)) > least


class Detector(nn.Module):
    """Its scores come from a small feature beside a large one, which 8 bits cannot both hold."""

    def __init__(self, join):
        super().__init__()
        self.boxes, self.scores, self.join = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 6, 1), join
        self.scores.weight.data[:, 0] = 0

    def forward(self, x):
        return self.join(600 * self.boxes(x / 1000).sigmoid(), self.scores(x).sigmoid())


def written_in_place(boxes, scores):
    result = torch.zeros(1, 10, 6, 6)
    result[:, :4], result[:, 4:] = boxes, scores
    return result


def picture():
    return (torch.randn(1, 4, 6, 6) * torch.tensor([300, 1, 1, 1]).view(4, 1, 1),)


@pytest.mark.parametrize(
    ("join", "part"),
    [
        (lambda *parts: torch.cat(parts, 1).flatten(2), "[:, 4:10]"),
        (lambda *parts: torch.cat([torch.cat(parts, 1).flatten(2).mT] * 2, 1), "[:, :, 4:10]"),
        (written_in_place, "[:, 4:10]"),
    ],
    ids=["joined", "transposed and joined again", "written in place"],
)
def test_the_figure_is_that_of_the_worst_part(join, part, tmp_path):
    case = Case(lambda: Detector(join), picture)
    case.save(tmp_path)
    scores = slice(None), *[slice(None)] * (part.count(",") - 1), slice(4, 10)

    def figures(*options):
        said = compile_in(tmp_path, "--quantize", "int8", "--calibration", "data.npz", *options)
        got = rushlight.load(tmp_path / "q.rush")(*case.held_out)
        return said, snr(got, case.expected), snr(got[scores], case.expected[scores])

    said, whole, worst = figures()
    assert whole > worst + 15
    assert f"`output0{part}`" in said
    assert printed_figure(said) == pytest.approx(worst, abs=2)
    report = cli("compare", "q.rush", "x.npz", "--float", "model.pt2", "--json", cwd=tmp_path)
    (output,) = json.loads(report.stdout)["float"]["outputs"]
    assert (output["part"], output["snr_db"]) == (f"output0{part}", pytest.approx(worst, abs=0.1))
    assert figures("--min-snr", 30)[2] > 30


def test_only_a_mask_saturates(tmp_path):
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv1d(2, 8, 3), nn.Conv1d(8, 4, 3)

        def forward(self, x):
            return self.last((self.first(x) / 1e9).relu())

    case = Case(Counts, lambda: (torch.randn(1, 2, 50) * 1e9,))
    (on_npu,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    for got in on_npu, quantized(case.archive, case.samples)(*case.held_out):
        assert snr(got, case.expected) > 30


def test_a_query_that_attends_to_nothing_gives_zeros_on_an_npu(tmp_path):
    class Attend(nn.Module):
        def forward(self, x, mask):
            return nn.functional.scaled_dot_product_attention(x, x, x + 3, mask)

    def sample():
        return torch.randn(1, 2, 8, 4), torch.ones(1, 1, 8, 8).tril(-2).bool()

    case = Case(Attend, sample)
    (got,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    assert not got[:, :, :2].any()
    assert snr(got, case.expected) > 25


def test_a_vocoder_gets_integers_only_where_they_pay(tmp_path):
    layers = nn.Conv1d(32, 32, 3), nn.LeakyReLU(0.1), nn.Conv1d(32, 8, 3), nn.Conv1d(8, 8, 3)
    model, x = nn.Sequential(*layers).eval(), torch.randn(1, 32, 4200)
    program = rushlight.compile(export(model, x), quantize="int8", calibration=[x])
    assert snr(program(x), model(x)) > 30
    steps = [name for name in kernels(program, tmp_path) if "conv" in name or name == "elementwise"]
    assert [name for name in steps if name != "int8 convert"] == ["int8 conv", "int8 conv", "conv"]
