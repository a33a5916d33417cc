"""Quantized state."""

import json
import re

import numpy as np
import pytest
import torch
from quantizing import (
    figure_of,
    quantized,
    snr,
    types,
)
from torch import nn

from support import cli, export


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(4, 8, 1), nn.Conv1d(8, 4, 5)
        self.register_buffer("past", torch.full((1, 8, 4), 0.25))

    def forward(self, x):
        window = torch.cat([self.past, self.first(x)], 2)
        self.past.copy_(window[..., 1:])
        return self.second(window)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        return self.layer(self.total.add_(x))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 8), nn.Linear(32, 4)
        self.register_buffer("past", torch.full((4, 8), 0.25))
        self.register_buffer("step", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.past[self.step % 4] = self.first(x[..., 0])
        self.step += 1
        return self.second(self.past.reshape(1, 32))


@pytest.mark.filterwarnings("ignore:the state .past. does not start at zero")
@pytest.mark.parametrize("make", [Stream, Cache])
def test_state_is_quantized_and_calibration_leaves_its_first_value(make):
    torch.manual_seed(0)
    model, calls = make().requires_grad_(False), list(torch.rand(210, 1, 4, 1) * 4 - 2)
    program = quantized(export(model, calls[0]), calls[:200])
    assert program.state["past"] == pytest.approx(0.25, abs=0.02)
    got, expected = (torch.cat([run(x) for x in calls[200:]]) for run in (program, model))
    assert snr(got, expected) > 28
    assert 28 < snr(program.state["past"], model.past) < 60

    written = np.linspace(0, 0.05, 32, dtype=np.float32).reshape(model.past.shape)
    program.state["past"] = written
    assert program.state["past"] == pytest.approx(written, abs=0.02)
    assert len(np.unique(program.state["past"])) < 8
    program.reset()
    assert torch.equal(program(calls[200]), got[:1])


@pytest.mark.filterwarnings("ignore:.* in the median call")
def test_min_snr_keeps_state_in_float_where_its_rounding_adds_up(log):
    # After the first call, each adds less than half a step.
    calls = [torch.full((1, 4), 100.0), *[torch.full((1, 4), 0.1)] * 200]
    torch.manual_seed(0)
    program = quantized(export(Total(), calls[0]), calls, min_snr=30)
    assert re.findall("kept in float: (.*)", log.getvalue()) == ["add_"]
    for x in calls:
        program(x)
    assert program.state["total"] == pytest.approx(120, abs=0.01)


class RunningMean(Total):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        return self.layer(self.total.add_(x) / self.count.add_(1))


def test_state_that_keeps_growing_stays_float(log):
    torch.manual_seed(0)
    model, calls = RunningMean().requires_grad_(False), list(torch.rand(300, 1, 4))
    program = quantized(export(model, calls[0]), calls[:24])
    assert re.findall("the state `(.*)` stays float", log.getvalue()) == ["total", "count"]
    assert figure_of(program, model, [(x,) for x in calls]) > 30
    assert program.state["count"] == 300


def test_growing_state_stays_float_on_an_npu_too(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "model.pt2").write_bytes(export(RunningMean(), torch.ones(1, 4)))
    np.savez(tmp_path / "data.npz", torch.rand(24, 4))
    command = (
        "compile model.pt2 -o q.rush --backend integers --quantize int8 --calibration data.npz"
    )
    here = {"program": "rushlight-delegates", "cwd": tmp_path}
    assert "`count` stays float" in cli(*command.split(), **here).stderr
    report = json.loads(cli("explain", "q.rush", "--json", **here).stdout)
    assert not any(types(report, "binary").values())
    assert all(types(report, "matmul").values())


def test_calibration_carries_state_from_file_to_file_in_name_order(tmp_path):
    torch.manual_seed(0)
    model, ones = Total().requires_grad_(False), torch.ones(1, 4)
    # The total reaches 10 only if 10.npz comes after 9.npz. The zeros let it settle.
    for index, step in enumerate([1] * 10 + [-10] + [0] * 9):
        np.savez(tmp_path / f"{index}.npz", x=ones * step)
    program = quantized(export(model, ones), tmp_path)
    for _ in range(10):
        assert snr(program(ones), model(ones)) > 25
