"""`int4` and `int6`, and the tied weights of other schemes."""

import json

import numpy as np
import pytest
import torch
from quantizing import Tied, export_tied, snr
from torch import nn

import rushlight
from support import check, cli, export, file_bytes, operators

pytestmark = pytest.mark.filterwarnings("ignore:.* dB is poor")


@pytest.mark.parametrize(
    ("scheme", "bits"), [("int4", 4.3), ("int6", 6.3), ("dynamic", 8.3), ("int8", 8.3)]
)
def test_tied_weights_are_stored_once(scheme, bits, tmp_path):
    model, x = Tied(torch.randn(2048, 512)), torch.randn(9, 512)
    archive, ids = export_tied(model)
    calibration = [(x, ids)] if scheme == "int8" else None
    program = rushlight.compile(archive, quantize=scheme, calibration=calibration)
    assert file_bytes(program, tmp_path) < 2048 * 512 * bits / 8
    assert snr(program(x, ids)[0], model(x, ids)[0]) > 19
    np.savez(tmp_path / "inputs.npz", x=x, ids=ids)
    report = cli("compare", tmp_path / "model.rush", tmp_path / "inputs.npz", "--json").stdout
    assert all(layer["agrees"] for layer in json.loads(report)["layers"])


def test_what_it_is_told_to_or_cannot_help_is_left_alone():
    model = nn.Sequential(nn.Linear(8, 32), *(nn.Linear(32, 32) for _ in range(3)))
    model[3].weight.data[0, 0] = torch.inf
    program = rushlight.compile(export(model, torch.randn(2, 8)), quantize="int4", keep_float=["1"])
    assert operators(program) == ["matmul", "matmul", "rotated_matmul", "matmul"]


def test_tables_of_positions_are_left_alone():
    words, positions, angles = nn.Embedding(9, 32), nn.Embedding(9, 32), torch.randn(9, 32)

    def embed(ids, start):
        return words(ids), positions(torch.arange(3) + start), angles[start]

    inputs = torch.tensor([4, 0, 8]), torch.tensor([2])
    results = rushlight.compile(export(embed, *inputs), quantize="int4")(*inputs)
    assert [a.equal(b) for a, b in zip(results, embed(*inputs), strict=True)] == [False, True, True]


def test_value_projections_and_routers_get_more_bits():
    q, k, v, router, rest = (nn.Linear(64, n, bias=False) for n in (64, 64, 64, 4, 256))
    nn.init.zeros_(q.weight)  # it attends evenly, so the result shows the values' precision

    def forward(x):
        heads = [f(x).view(1, -1, 4, 16).transpose(1, 2) for f in (q, k, v)]
        return nn.functional.scaled_dot_product_attention(*heads), router(x), rest(x)

    x = torch.randn(1, 50, 64)
    results = rushlight.compile(export(forward, x), quantize="int4")(x)
    values, routes, others = map(snr, results, forward(x))
    assert routes > 36
    assert values > 28 > others


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scheme", ["int4", "int6"])
def test_a_16_bit_model_is_taken(scheme, dtype):
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 40)).to(dtype)
    ids = torch.arange(50)[None]
    for calibration in None, [(ids,)]:
        program = check(model, ids, quantize=scheme, calibration=calibration, tolerance=0.2)
        assert {"rotated_index", "rotated_matmul"} <= set(operators(program))


def test_a_feature_with_a_huge_weight_may_be_huge():
    model, x = nn.Linear(512, 1024, bias=False), torch.zeros(1, 512)
    model.weight.data.normal_()[7, 100] = 70
    x[0, 100] = 1000
    program = rushlight.compile(export(model, x), quantize="int4")
    assert snr(program(x)[0, 8:], model(x)[0, 8:]) > 28


def test_compare_holds_int4_outputs_to_the_quantized_limit(tmp_path):
    model, x = nn.Sequential(nn.Linear(256, 64), nn.Sigmoid()).eval(), torch.randn(4, 256)
    rushlight.compile(export(model, x), quantize="int4").save(tmp_path / "m.rush")
    np.save(tmp_path / "x.npy", x.numpy())
    np.savez(tmp_path / "y.npz", model(x).detach().numpy())
    process = cli("compare", "m.rush", "x.npy", "--expect", "y.npz", "--json", cwd=tmp_path)
    [output] = json.loads(process.stdout)["outputs"]
    assert output["limit"] == 0.1
    assert output["error"] > 1e-4


# ---- Calibration ----


def calibrated(model, samples):
    archive = export(model, samples[0])
    calibration = [(x,) for x in samples]
    return [rushlight.compile(archive, quantize="int4", calibration=c) for c in (None, calibration)]


@pytest.mark.parametrize("depth", [70, 256, 700])
def test_error_feedback_gains_where_features_move_together(depth):
    model, mixing = nn.Linear(depth, 40, bias=False), torch.randn(8, depth)
    *samples, x = (torch.randn(300, 8) @ mixing + 0.1 * torch.randn(300, depth) for _ in range(9))
    plain, learnt = calibrated(model, samples)
    assert snr(learnt(x), model(x)) > snr(plain(x), model(x)) + 6
    # Other inputs still get a usable answer.
    other = torch.randn_like(x)
    assert snr(learnt(other), model(other)) > 17


def test_calibration_sees_the_rows_that_the_last_layer_drops():
    layer, mixing = nn.Linear(256, 40, bias=False), torch.randn(8, 256)
    *samples, x = (torch.randn(2000, 8) @ mixing for _ in range(3))

    def forward(x):
        return layer(x[-8:])

    plain, learnt = calibrated(forward, samples)
    assert snr(learnt(x), forward(x)) > snr(plain(x), forward(x)) + 8


@pytest.mark.parametrize("kind", ["zeros", "one row", "half unused", "huge", "tiny"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_poor_samples_cost_less_than_a_bit(kind):
    model, x = nn.Linear(300, 40, bias=False), torch.randn(50, 300)
    noise = torch.randn_like(x)
    sample = {
        "zeros": 0 * noise,
        "one row": noise[:1].expand_as(x).contiguous(),
        "half unused": noise * (torch.arange(300) % 2),
        "huge": noise * 1e25,
        "tiny": noise * 1e-21,
    }[kind]
    plain, learnt = calibrated(model, [sample])
    assert snr(learnt(x), model(x)) > snr(plain(x), model(x)) - 6
