"""Finding the layer that loses the accuracy, and repairing it."""

import json
import re

import pytest
import torch
from quantizing import (
    Case,
    compile_in,
    figure_of,
    printed_figure,
    quantized,
    snr,
    types,
)
from torch import nn

import rushlight
from support import cli, explain, export


def planted():
    """Layer 4 looks only at the small differences between large inputs, which rounding loses."""
    layers = [layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.ReLU())]
    layers[2].bias.data += 2000
    # A bias that resembles a column of weights is taken to cancel an offset, and stays float.
    layers[2].weight.data -= layers[2].weight.data.mean(0)
    layers[4].weight.data -= layers[4].weight.data.mean(1, keepdim=True)
    return nn.Sequential(*layers[:-1])


@pytest.fixture(scope="module")
def outlier():
    return Case(planted, lambda: (10 * torch.randn(16, 32),))


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_compare_ranks_the_planted_layer_first(outlier, scheme):
    with pytest.warns(UserWarning, match="dB is poor"):
        program = quantized(outlier.archive, outlier.samples, scheme)
    report = program.compare(outlier.held_out, rushlight.compile(outlier.archive), json=True)
    found = json.loads(report)["float"]
    first, *others = found["layers"]
    assert first["module"] == "4"
    assert first["own_snr_db"] < 10
    assert sorted(row["module"] for row in others) == ["0", "2", "6"]
    assert all(row["own_snr_db"] > 30 for row in others)
    # The last layer is sound, and inherits the noise.
    expected = pytest.approx(snr(program(*outlier.held_out), outlier.expected), abs=0.01)
    assert next(row for row in others if row["module"] == "6")["accumulated_snr_db"] == expected
    assert found["outputs"][0]["snr_db"] == expected


def test_compare_parts_convolutions_that_run_as_one():
    def model():
        layers = nn.Conv2d(8, 96, 1), nn.Conv2d(96, 96, 3, 1, 1, groups=96), nn.Conv2d(96, 8, 1)
        return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])

    case = Case(model, lambda: (torch.rand(1, 8, 64, 64),))
    program = quantized(case.archive, case.samples[:2])
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    layers = json.loads(report)["float"]["layers"]
    assert sorted(row["module"] for row in layers) == ["0", "2", "4"]
    assert all(30 < row["own_snr_db"] < 60 for row in layers)


@pytest.mark.parametrize("on_npu", [False, True])
def test_compare_blames_no_layer_for_being_fused_or_taken_apart(on_npu, tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Conv1d(8, 16, 3, padding=1) for _ in range(3))
            self.slope = nn.PReLU(8)

        def forward(self, x):
            for layer in self.layers:
                value, gate = layer(x).chunk(2, 1)
                x = self.slope(x - value.tanh() * gate.sigmoid())
            return nn.functional.leaky_relu(x).std(2), self.layers[0](x).relu().mean(2)

    case = Case(Gated, lambda: (torch.randn(2, 8, 40),))
    case.run_on_integers(tmp_path, "--quantize", "int8")
    model = ["q.rush"] if on_npu else ["model.pt2", "--quantize=int8", "--calibration=data.npz"]
    arguments = ("compare", *model, "x.npz", "--float", "model.pt2", "--json")
    report = json.loads(cli(*arguments, program="rushlight-delegates", cwd=tmp_path).stdout)
    assert len(report["float"]["layers"]) >= 6
    assert all((row["own_snr_db"] or 99) > 20 for row in report["float"]["layers"])


@pytest.mark.parametrize("activation", [nn.Hardswish, nn.Mish, nn.LeakyReLU, nn.GELU])
def test_compare_lists_a_layer_whose_activation_is_fused(activation):
    def model():
        layers = nn.Conv2d(3, 8, 1), activation(), nn.Conv2d(8, 8, 1), activation()
        return nn.Sequential(
            *layers, nn.Flatten(2), nn.Linear(36, 32), activation(), nn.Linear(32, 8)
        )

    case = Case(model, lambda: (torch.randn(1, 3, 6, 6),))
    program = quantized(case.archive, case.samples)
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    layers = json.loads(report)["float"]["layers"]
    figures = {row["module"]: row["own_snr_db"] for row in layers}
    assert all(28 < figures[module] < 60 for module in ("0", "2", "5", "7"))


def test_compare_sees_inside_a_delegate(outlier, tmp_path):
    outlier.run_on_integers(tmp_path, "--quantize", "int8")
    arguments = ("compare", "q.rush", "x.npz", "--float", "model.pt2")
    text = cli(*arguments, program="rushlight-delegates", cwd=tmp_path).stdout
    assert text.split("operator\n")[1].split()[2] == "4"


def test_compare_parts_a_residual_sum_from_the_product_before_it(tmp_path):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch, self.last = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x, stream):
            return self.last(self.branch(x) + stream)

    case = Case(Stack, lambda: (torch.randn(8, 16), 30 * torch.randn(8, 16)))
    case.run_on_integers(tmp_path, "--quantize", "int8")
    assert "measured on `cpu`" in case.messages
    arguments = ("compare", "q.rush", "x.npz", "--float", "model.pt2", "--json")
    report = json.loads(cli(*arguments, program="rushlight-delegates", cwd=tmp_path).stdout)
    rows = {row["module"] or row["node"]: row for row in report["float"]["layers"]}
    assert rows.keys() == {"branch", "add", "last"}
    assert all(30 < row["own_snr_db"] < 50 for row in rows.values())


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_min_snr_repairs_the_planted_layer_alone(outlier, scheme, log):
    program = quantized(outlier.archive, outlier.samples, scheme, min_snr=30)
    messages = log.getvalue()
    assert re.findall("kept in float: (.*)", messages) == ["4"]
    reached = figure_of(program, outlier.model, outlier.samples)
    assert reached >= 30
    assert printed_figure(messages) == pytest.approx(reached, abs=0.06)
    assert [name for name, kind in types(explain(program), "matmul").items() if not kind] == ["4"]


def test_one_loud_sample_does_not_hide_the_noise_of_the_rest(cnn, log):
    samples = [(x * (255 if index == 3 else 1),) for index, (x,) in enumerate(cnn.samples[:16])]
    with pytest.warns(UserWarning) as caught:
        program = quantized(cnn.archive, samples)
    loud, poor = (str(warning.message) for warning in caught)
    assert loud.startswith(
        f"calibration data sample 3: `x` reaches {samples[3][0].abs().max():.3g}"
    )
    assert "dB is poor" in poor
    expected = figure_of(program, cnn.model, samples)
    assert printed_figure(log.getvalue()) == pytest.approx(expected, abs=0.06)
    with pytest.warns(UserWarning, match="sample 3"):
        program = quantized(cnn.archive, samples, min_snr=20)
    assert snr(program(*cnn.held_out), cnn.expected) > 18


def test_an_output_that_passes_through_zero_does_not_spoil_the_figure(log):
    torch.manual_seed(0)
    model, samples = nn.Linear(16, 1), list(torch.randn(16, 1, 16))
    model.bias.data -= model(samples[0]).item() - 1e-6
    quantized(export(model, samples[0]), samples)
    assert printed_figure(log.getvalue()) > 30


def test_min_snr_raises_layers_to_16_bits_on_an_npu(block, tmp_path):
    block.run_on_integers(tmp_path, "--quantize", "int8")
    goal = printed_figure(block.messages) + 3
    (got,), report = block.run_on_integers(tmp_path, "--quantize", "int8", "--min-snr", goal)
    assert "kept in 16 bits: " in block.messages
    assert snr(got, block.expected) > goal - 1
    assert all(types(report, "matmul").values())


def test_a_figure_out_of_reach_fails_and_says_how_near_it_came(files):
    options = ("--quantize", "int8", "--calibration", "data.npz", "--min-snr", "200")
    assert re.search(
        r"200 dB cannot be reached.* \d+\.\d dB with 4 of 5", compile_in(files, *options, status=1)
    )
    assert not (files / "q.rush").exists()


def test_keep_float_covers_a_module(outlier):
    with pytest.warns(UserWarning, match="`neck` keeps nothing in float"):
        program = quantized(outlier.archive, outlier.samples, keep_float=["4", "neck"])
    assert types(explain(program), "matmul")["4"] is None
    assert snr(program(*outlier.held_out), outlier.expected) > 30


def test_keep_float_says_that_a_batch_norm_was_folded():
    case = Case(
        lambda: nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)),
        lambda: (torch.randn(1, 4, 9),),
    )
    with pytest.warns(UserWarning, match="`1` keeps nothing in float: .* folded"):
        quantized(case.archive, case.samples, keep_float="1")
