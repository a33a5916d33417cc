"""`--quantize int4`, and the weights that torchao quantizes."""

import json

import numpy as np
import pytest
import torch
import torchao.quantization as ao
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torchao.utils import unwrap_tensor_subclass

import rushlight
from support import assert_close, both_forms, check, cli, explain, export, programs

ANY_ROWS = {0: torch.export.Dim("rows", max=1000)}


def operators(program):
    partitions = explain(program)["partitions"]
    return [node["core"] for partition in partitions for node in partition["nodes"]]


def file_bytes(program, folder):
    program.save(folder / "model.rush")
    return (folder / "model.rush").stat().st_size


def blocks_of(x):
    return x.split(32, -1)


def rounded(x):
    """To 8 bits, by blocks, as docs/core-operators.md defines it."""
    scales = [(b.abs().amax(-1, keepdim=True) / 127).clamp(min=2**-126) for b in blocks_of(x)]
    return torch.cat([(b / s).round() * s for b, s in zip(blocks_of(x), scales, strict=True)], -1)


def min_max_rounded(weights):
    """The plainest 4-bit grid with a zero point."""
    parts = []
    for block in blocks_of(weights.double()):
        low, high = block.amin(-1, True).clamp(max=0), block.amax(-1, True).clamp(min=0)
        scale = ((high - low) / 15).clamp(min=1e-300)
        zero = (-low / scale).round()
        parts.append((((block / scale).round() + zero).clamp(0, 15) - zero) * scale)
    return torch.cat(parts, -1)


class Tied(nn.Module):
    """Its look-up shows the weights that its product uses."""

    def __init__(self, weights):
        super().__init__()
        self.weights, self.bias = nn.Parameter(weights), nn.Parameter(torch.randn(len(weights)))

    def forward(self, x, ids):
        return nn.functional.linear(x, self.weights, self.bias), self.weights[ids]


def export_tied(model):
    inputs = torch.zeros(2, model.weights.shape[1]), torch.arange(len(model.weights))
    return export(model, *inputs, dynamic_shapes=(ANY_ROWS, None)), inputs[1]


@settings(max_examples=8)
@given(st.integers(2, 70), st.integers(32, 200), st.sampled_from([1e-12, 0.02, 1e9]))
@example(columns=48, depth=1024, size=1)
def test_int4_multiplies_rounded_rows_by_the_weights_that_it_looks_up(columns, depth, size):
    model = Tied(torch.randn(columns, depth) * size)
    model.weights.data[0] = 0
    model.bias.data *= size
    archive, ids = export_tied(model)
    x = torch.randn(71, depth) * torch.randn(71, depth).exp()
    x[1] = 0
    for program in programs(archive, quantize="int4", threads=3):
        assert operators(program) == ["block_matmul", "block_index"]
        for rows in 1, 6, 71:
            y, weights = program(x[:rows], ids - columns * (rows == 6))
            assert_close(y, rounded(x[:rows]) @ weights.T + model.bias, 1e-5)
        assert all(len(row.unique()) <= 16 for block in blocks_of(weights) for row in block)
        assert not weights[0].any()
        error = (weights - model.weights).double().norm()
        assert error < 1.05 * (min_max_rounded(model.weights) - model.weights).norm()


def test_int4_sums_the_largest_products_exactly():
    model = Tied(torch.cat([torch.ones(16, 64), -torch.ones(16, 64)]))
    archive, ids = export_tied(model)
    x = torch.tensor([[1.0], [-1.0]]).repeat(3, 64)
    for program in programs(archive, quantize="int4"):
        assert_close(program(x, ids), model(x, ids), 1e-3)


def test_int4_passes_on_what_is_not_a_number_and_checks_indices():
    archive, ids = export_tied(Tied(torch.randn(20, 40)))
    x = torch.randn(3, 40)
    x[0, 5], x[1, 39] = torch.nan, torch.inf
    for program in programs(archive, quantize="int4"):
        assert program(x, ids)[0].isnan().sum(-1).tolist() == [20, 20, 0]
        with pytest.raises(rushlight.Error, match="index 20 is out of range"):
            program(x, ids + 1)


def test_int4_stores_tied_weights_once_in_under_five_bits(tmp_path):
    model = Tied(torch.randn(256, 1024))
    archive, ids = export_tied(model)
    program = rushlight.compile(archive, quantize="int4")
    assert file_bytes(program, tmp_path) < 256 * 1024 * 4.8 / 8
    x = torch.randn(9, 1024)
    np.savez(tmp_path / "inputs.npz", x=x, ids=ids)
    report = cli("compare", tmp_path / "model.rush", tmp_path / "inputs.npz", "--json").stdout
    assert [layer["agrees"] for layer in json.loads(report)["layers"]] == [True, True]
    # With a reader on another backend, the file holds them row-major.
    split = rushlight.compile(archive, quantize="int4", exclude=["aten.index.*"], threads=2)
    assert_close(split(x, ids), program(x, ids), 0)


def test_int4_leaves_alone_what_it_is_told_to_or_cannot_help():
    model = nn.Sequential(nn.Linear(8, 32), *(nn.Linear(32, 32) for _ in range(3)))
    model[3].weight.data[0, 0] = torch.inf
    program = rushlight.compile(export(model, torch.randn(2, 8)), quantize="int4", keep_float=["1"])
    assert operators(program) == ["matmul", "matmul", "block_matmul", "matmul"]


def test_int4_leaves_tables_of_positions_alone():
    words, positions, angles = nn.Embedding(9, 32), nn.Embedding(9, 32), torch.randn(9, 32)

    def embed(ids, start):
        return words(ids), positions(torch.arange(3) + start), angles[start]

    inputs = torch.tensor([4, 0, 8]), torch.tensor([2])
    results = rushlight.compile(export(embed, *inputs), quantize="int4")(*inputs)
    assert [a.equal(b) for a, b in zip(results, embed(*inputs), strict=True)] == [False, True, True]


class Heads(nn.Module):
    """Zero queries attend evenly, so the result shows the values' precision."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(64, 64, bias=False) for _ in range(3))
        nn.init.zeros_(self.q.weight)

    def forward(self, x):
        heads = [f(x).view(1, -1, 4, 16).transpose(1, 2) for f in (self.q, self.k, self.v)]
        return nn.functional.scaled_dot_product_attention(*heads)


def test_int4_gives_value_projections_8_bits():
    check(Heads(), torch.randn(1, 5, 64), quantize="int4", tolerance=0.01)


def test_int4_takes_a_bfloat16_model():
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 40)).bfloat16()
    program = check(model, torch.arange(50)[None], quantize="int4", tolerance=0.15)
    assert {"block_index", "block_matmul"} <= set(operators(program))


# ---- torchao ----

GROUPS, ASYMMETRIC = ao.PerGroup(32), ao.MappingType.ASYMMETRIC
# With the most bits that the file may spend on a weight.
RECIPES = {
    "int8": (ao.Int8WeightOnlyConfig(), 8.5),
    "int8 groups": (ao.IntxWeightOnlyConfig(torch.int8, ao.PerGroup(64), ASYMMETRIC), 9),
    "int8 dynamic": (ao.Int8DynamicActivationInt8WeightConfig(), 8.5),
    "int8 dynamic asymmetric": (
        ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC),
        8.6,
    ),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, GROUPS), 5.4),
    "int4 zero points": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(8), ASYMMETRIC), 8.8),
    "int4 rows": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0)), 4.4),
    "int4 dynamic": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS), 5.5),
}


def with_torchao(model, config):
    ao.quantize_(model, config, lambda layer, _: isinstance(layer, nn.Linear | nn.Embedding))
    return unwrap_tensor_subclass(model)


@both_forms
@pytest.mark.parametrize("recipe", RECIPES)
def test_torchao_linear_layers_stay_narrow(recipe, decompose, tmp_path):
    config, bits = RECIPES[recipe]
    program = check(
        with_torchao(nn.Sequential(nn.Linear(1024, 160)), config),
        torch.randn(1, 7, 1024),
        also=[] if decompose else [(torch.randn(1, 1, 1024),)],
        dynamic_shapes=None if decompose else ({1: ANY_ROWS[0]},),
        decompose=decompose,
        no_fallback=True,
    )
    derived = 6 * 1024 if recipe.startswith("int8") else 0  # AVX2's bounds on each input
    assert file_bytes(program, tmp_path) < 1024 * 160 * bits / 8 + derived


@both_forms
@pytest.mark.parametrize("vnni", [False, True])
def test_torchao_writes_its_product_for_the_cpu_that_exports(vnni, decompose, monkeypatch):
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: vnni)
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_amx_tile_supported", lambda: False)
    model = with_torchao(nn.Sequential(nn.Linear(64, 24)), RECIPES["int8 dynamic"][0])
    check(model, torch.randn(7, 64), decompose=decompose, no_fallback=True)


@pytest.mark.parametrize(("shift", "gain", "axis"), [(127, 128, 0), (128, 64, 0), (128, 128, 1)])
def test_a_near_miss_of_that_product_keeps_its_meaning(shift, gain, axis):
    weight = torch.randint(-128, 128, (16, 16), dtype=torch.int8)

    def forward(x):
        sums = (x.int() + shift).to(torch.uint8).int() @ weight.int()
        return (sums - weight.sum(axis, keepdim=True, dtype=torch.int32) * gain).float()

    check(forward, torch.randint(-128, 128, (16, 16), dtype=torch.int8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weight_dtype", [torch.int4, torch.int8])
def test_torchao_embeddings_and_odd_sizes(weight_dtype, dtype):
    model = nn.Sequential(nn.Embedding(21, 37), nn.Linear(37, 19)).to(dtype)
    config = ao.IntxWeightOnlyConfig(weight_dtype, ao.PerAxis(0), ASYMMETRIC)
    program = check(with_torchao(model, config), torch.arange(21), no_fallback=True)
    assert {"block_index", "block_matmul"} <= set(operators(program))


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"])
def test_torchao_finds_scales_at_run_time(mapping):
    def parameters(x):
        choose = torch.ops.torchao.choose_qparams_affine
        return [
            choose(x, mapping, [1, 1, 9], torch.int8, -8, 7, None, None, torch.int8),
            choose(x, mapping, [2, 3, 9], torch.uint8, None, None, 1e-3, None, torch.int32, True),
        ]

    check(parameters, torch.randn(2, 3, 9) + 0.5, also=[(torch.zeros(2, 3, 9),)])


def test_torchao_subclasses_are_refused_with_the_remedy():
    model = nn.Sequential(nn.Linear(32, 8))
    ao.quantize_(model, RECIPES["int4"][0])
    with pytest.raises(rushlight.Error, match=r"(?s)'0.weight'.*subclass.*unwrap_tensor_subclass"):
        rushlight.compile(export(model, torch.randn(1, 32)))


def test_compare_holds_int4_outputs_to_the_quantized_limit(tmp_path):
    model, x = nn.Sequential(nn.Linear(256, 64), nn.Sigmoid()).eval(), torch.randn(4, 256)
    rushlight.compile(export(model, x), quantize="int4").save(tmp_path / "m.rush")
    np.save(tmp_path / "x.npy", x.numpy())
    np.savez(tmp_path / "y.npz", model(x).detach().numpy())
    process = cli("compare", "m.rush", "x.npy", "--expect", "y.npz", "--json", cwd=tmp_path)
    [output] = json.loads(process.stdout)["outputs"]
    assert output["limit"] == 0.1
    assert output["error"] > 1e-4
