"""The weights that torchao quantizes."""

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torchao.utils import unwrap_tensor_subclass

import rushlight
from support import both_forms, check, export, file_bytes, operators

ANY_ROWS = {0: torch.export.Dim("rows", max=1000)}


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
