"""What each scheme quantizes, on a CPU and on an NPU."""

import pytest
import torch
from quantizing import (
    Case,
    quantized,
    snr,
    types,
)
from torch import nn

import rushlight
from support import explain, export


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("scheme", "storage"), [("int8", "uint8"), ("int16x8", "int16")])
def test_a_static_scheme_runs_every_product_on_integers(cnn, scheme, storage, backend):
    program = quantized(cnn.archive, cnn.samples, scheme, backend=backend)
    assert 30 < snr(program(*cnn.held_out), cnn.expected) < 90
    report = explain(program)
    assert {*types(report, "conv").values(), *types(report, "matmul").values()} == {storage}
    assert not report["refusals"]


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "dynamic"])
def test_a_transformer_keeps_attention_in_float(block, scheme):
    program = quantized(block.archive, block.samples, scheme)
    assert 30 < snr(program(*block.held_out), block.expected) < 90
    assert all(types(explain(program), "matmul").values())
    assert not any(types(explain(program), "attention").values())


def test_dynamic_rounds_each_row_over_its_own_range():
    torch.manual_seed(0)
    model = nn.Linear(64, 16, bias=False)
    x = torch.randn(4, 64) * torch.tensor([[1e-4], [1], [1e4], [0]])
    got = rushlight.compile(export(model, x), quantize="dynamic")(x)
    assert all(35 < snr(got[row], model(x)[row]) < 60 for row in range(3))
    assert not got[3].any()


@pytest.mark.parametrize(("scheme", "storage"), [("int8", "int8"), ("int16x8", "int16")])
def test_an_npu_gets_integers_everywhere(cnn, block, tmp_path, scheme, storage):
    for case in (cnn, block):
        (got,), report = case.run_on_integers(tmp_path, "--quantize", scheme)
        assert snr(got, case.expected) > (25 if scheme == "int8" else 38)
        nodes = [node for partition in report["partitions"] for node in partition["nodes"]]
        arithmetic = {"conv", "matmul", "softmax", "layer_norm", "reduce", "unary", "attention"}
        body = [node for node in nodes if node["core"] in arithmetic and node["module"] != "head"]
        assert {node["quantized"] for node in body} == {storage}


def test_boxes_and_scores_do_not_share_a_scale(tmp_path):
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.boxes, self.scores = nn.Linear(16, 4), nn.Linear(16, 6)

        def forward(self, x):
            return torch.cat([640 * self.boxes(x).sigmoid(), self.scores(x).sigmoid()], 1)

    case = Case(Heads, lambda: (torch.randn(8, 16),))
    (on_npu,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    for got in (on_npu, quantized(case.archive, case.samples)(*case.held_out)):
        assert snr(got[:, :4], case.expected[:, :4]) > 35
        assert snr(got[:, 4:], case.expected[:, 4:]) > 35


@pytest.mark.filterwarnings("ignore:.* is all zeros")
@pytest.mark.parametrize("fill", [0.0, 1e-42, 3.0, -1e30])
def test_constant_tensors_and_channels_of_zeros_get_valid_scales(fill):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Conv2d(4, 3, 1), nn.Conv2d(3, 2, 1))
    model[0].weight.data[1] = 0
    model[2].weight.data[:] = 0
    x = torch.full((1, 2, 3, 3), fill)
    for scheme in ("int8", "int16x8"):
        assert snr(quantized(export(model, x), [x], scheme)(x), model(x)) > 35
