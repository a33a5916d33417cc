"""Weights stay narrow on the HTP, and the file holds no copy that it does not need."""

import pytest
import torch
from torch import nn
from torchao.quantization import IntxWeightOnlyConfig, MappingType, PerGroup, quantize_
from torchao.utils import unwrap_tensor_subclass

import rushlight
from support import assert_close, explain, export, file_bytes

pytestmark = pytest.mark.filterwarnings("ignore:.*emulator")
HALF = {"backend": "qnn", "precision": "f16"}


def on_npu(program):
    parts = [part for part in explain(program)["partitions"] if part["backend"] == "qnn"]
    return [node["core"] for part in parts for node in part["nodes"]]


class Tied(nn.Module):
    """Its rows are a whole group of the rotation, and a rest that needs padding."""

    def __init__(self, words, width=304):
        super().__init__()
        self.words, self.mix = nn.Embedding(words, width), nn.Linear(width, width)
        self.words.weight.data /= 16
        self.register_buffer("past", torch.zeros(width))

    def forward(self, tokens):
        x = self.words(tokens)
        y = self.mix(x) + self.past
        self.past.copy_(x[0, -1])
        return nn.functional.linear(y, self.words.weight)


@torch.no_grad()
def test_int4_in_two_sizes(tmp_path):
    model, tokens = Tied(2000), torch.randint(2000, (1, 6))
    archive = export(model, tokens, dynamic_shapes=({1: torch.export.Dim.AUTO},))
    program = rushlight.compile(
        archive, quantize="int4", shape={"tokens": [(1, 4), (1, 1)]}, **HALF
    )
    assert on_npu(program).count("block_matmul") == 4
    for piece in tokens[:, :4], tokens[:, 4:5], tokens[:, 5:]:
        got, wanted = program(piece), model(piece)
        assert (got - wanted).norm() < 0.15 * wanted.norm()  # 4 bits are off by a twelfth, thrice
    # The graph has the weights once, and each size's context binary has them again.
    assert file_bytes(program, tmp_path) < 3 * 6 / 8 * 2304 * 320 + 600_000


@pytest.mark.parametrize(
    ("dtype", "group", "mapping"),
    [(torch.int4, 32, "ASYMMETRIC"), (torch.int4, 96, "SYMMETRIC"), (torch.int8, 32, "SYMMETRIC")],
)
@torch.no_grad()
def test_torchao_weights_keep_their_width(dtype, group, mapping):
    model, x = nn.Sequential(nn.Linear(288, 1000)), torch.randn(2, 3, 288)
    quantize_(model, IntxWeightOnlyConfig(dtype, PerGroup(group), MappingType[mapping]))
    wanted = model(x)
    program = rushlight.compile(export(unwrap_tensor_subclass(model), x), no_fallback=True, **HALF)
    assert_close(program(x), wanted, tolerance=4e-3)
    (partition,) = explain(program)["partitions"]
    bits = 4 if dtype == torch.int4 else 8
    assert partition["figures"]["context_bytes"] < (bits + 2) / 8 * 288_000 + 60_000


@torch.no_grad()
def test_a_float_model_is_stored_in_16_bits_and_its_table_stays_on_the_cpu(tmp_path):
    model, tokens = Tied(2000), torch.randint(2000, (1, 3))
    program = rushlight.compile(export(model, tokens), **HALF)
    assert_close(program(tokens), model(tokens), tolerance=4e-3)
    assert "index" not in on_npu(program)
    assert file_bytes(program, tmp_path) < 2 * 2 * 2304 * 320 + 100_000


def test_late_positions_keep_their_angles():
    frequencies, mix = torch.logspace(0, -3, 32), nn.Linear(32, 32).requires_grad_(False)

    def model(x, positions):
        return mix(x * (positions[:, None].float() * frequencies).cos())

    x, late = torch.randn(4, 32), torch.arange(3001, 3005)
    program = rushlight.compile(export(model, x, torch.arange(4)), **HALF)
    assert "matmul" in on_npu(program)
    assert_close(program(x, late), model(x, late), tolerance=4e-3)
