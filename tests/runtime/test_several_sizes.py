"""A repeated --shape: one method in several fixed sizes, of which each call picks one."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from support import assert_close, check, cli, explain, export, file_bytes

ROWS = torch.export.Dim("rows", max=64)


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(256, 256)
        self.register_buffer("total", torch.zeros(256))

    def forward(self, x, weights):
        self.total += (self.linear(x) * weights).sum(0)
        return self.linear(x) + self.total


def call(rows):
    return torch.randn(rows, 256), torch.rand(rows, 1)


@pytest.fixture(scope="module")
def archive():
    return export(Running(), *call(3), dynamic_shapes=({0: ROWS}, {0: ROWS}))


def test_sizes_share_their_state_and_their_weights(tmp_path):
    program = check(
        Running(),
        *call(8),
        also=[call(1), call(5), call(1), call(8)],
        dynamic_shapes=({0: ROWS}, {0: ROWS}),
        shape={"x": [(8, 256), (1, 256), (5, 256), (8, 256)]},
    )
    assert file_bytes(program, tmp_path) < 1.1 * 4 * 256 * 256
    assert list(program.methods) == ["forward"]
    weights = program.methods["forward"].inputs[1]
    assert (weights.min_shape, weights.max_shape) == ((1, 1), (8, 1))
    found = explain(program)
    assert [size["inputs"][1]["min_shape"] for size in found["sizes"]] == [[8, 1], [1, 1], [5, 1]]
    assert {part["size"] for part in found["partitions"]} == {1, 2, 3}
    with pytest.raises(
        rushlight.Error, match=r"(?s)shapes \[2, 256\].*`x` \[5, 256\] and `weights`"
    ):
        program(*call(2))


def test_the_command(archive, tmp_path):
    (tmp_path / "m.pt2").write_bytes(archive)
    np.savez(tmp_path / "in.npz", *(x.numpy() for x in call(1)))
    shapes = "--shape=x=4x256", "--shape=x=1x256"
    cli("compile", "m.pt2", "-o", "m.rush", *shapes, cwd=tmp_path)
    assert "[1, 256]" in cli("run", "m.rush", "in.npz", cwd=tmp_path).stdout
    assert "2  [1, 256], [1, 1]" in cli("explain", "m.rush", cwd=tmp_path).stdout
    noise = cli("compare", "m.rush", "in.npz", "--float", "m.pt2", "--json", cwd=tmp_path)
    assert json.loads(noise.stdout)["agrees"]
    cli("explain", "m.rush", "--html", "page.html", cwd=tmp_path)
    failed = cli("compile", "m.rush", "--emit-c", "c", cwd=tmp_path, status=1)
    assert "firmware has one size" in failed.stderr


def test_inputs_need_as_many_sizes_each(archive):
    with pytest.raises(rushlight.Error, match="gives 'x' 2 sizes, and 'weights' 3"):
        rushlight.compile(archive, shape={"x": [(1, 256), (2, 256)], "weights": [(1, 1)] * 3})


def test_each_size_is_calibrated():
    model, samples = nn.Linear(256, 8), torch.randn(32, 256)
    archive = export(model, samples, dynamic_shapes=({0: ROWS},))
    options = {"quantize": "int8", "shape": {"input": [(1, 256), (4, 256)]}}
    program = rushlight.compile(archive, calibration=[samples], **options)
    assert all(
        any(node["quantized"] for node in part["nodes"]) for part in explain(program)["partitions"]
    )
    for rows in 1, 4:
        assert_close(program(samples[:rows]), model(samples[:rows]), tolerance=0.03)
    with pytest.raises(rushlight.Error, match=r"call of `forward` has the shapes `input` \[4, 256"):
        rushlight.compile(archive, calibration=[samples[:1]], **options)


@pytest.mark.parametrize("seed", range(4))
def test_sizes_may_be_quantized_differently(seed):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(16, 8)
            self.register_buffer("total", torch.zeros(8))

        def forward(self, x, y):
            self.total.copy_(self.total + self.layer(x).mean((0, 1)))
            return y + self.total

    torch.manual_seed(seed)
    model = Summing()
    calls = [(torch.randn(1, n, 16), torch.randn(1, n, 8)) for n in [4, 1] * 12]
    archive = export(model, *calls[0], dynamic_shapes=({1: ROWS}, {1: ROWS}))
    shape = {"x": [(1, 4, 16), (1, 1, 16)]}
    program = rushlight.compile(archive, quantize="int8", calibration=calls, shape=shape)
    for inputs in calls[:2]:
        assert_close(program(*inputs), model(*inputs), tolerance=0.05)
