"""What `--quantize` does unasked: clipping, bias correction and smoothing."""

import json

import torch
from quantizing import (
    Case,
    quantized,
    snr,
)
from torch import nn

import rushlight
from support import export


def test_a_rare_large_value_is_clipped():
    torch.manual_seed(0)
    model = nn.Conv1d(1, 1, 1, bias=False)
    samples = torch.rand(64, 1, 1, 1 << 15)
    samples[0, 0, 0, 0] = 8
    got = quantized(export(model, samples[1]), list(samples))(samples[1])
    # Noise of step^2 / 12 on a signal of 1/3, with steps of 8/255, is 36 dB.
    assert snr(got, model(samples[1])) > 38


def test_a_range_from_few_samples_leaves_room_for_more():
    torch.manual_seed(0)
    model, samples = nn.Linear(8, 8, bias=False), torch.randn(8, 4, 8)
    x = torch.zeros(4, 8).fill_diagonal_(1.2 * samples.max())
    # Clipped to what was seen, it would have 16 dB.
    assert snr(quantized(export(model, x), list(samples))(x), model(x)) > 30


def test_the_bias_makes_up_for_rounded_weights():
    torch.manual_seed(0)
    model = nn.Linear(256, 8, bias=False).requires_grad_(False)
    # Each of the small weights loses 0.4 of a step, in the same direction.
    model.weight[:] = 10.4 / 127
    model.weight[:, 0] = 1
    samples = [torch.rand(16, 256) for _ in range(9)]
    error = quantized(export(model, samples[0]), samples[1:])(samples[0]) - model(samples[0])
    assert error.mean().abs() < 0.05 * (255 * 0.4 / 127 * 0.5)


def test_outlier_channels_are_smoothed():
    def model():
        layer = nn.Linear(64, 16)
        layer.weight.data[:, 5] /= 200
        return layer

    gains = torch.ones(64).index_fill(0, torch.tensor(5), 200)
    case = Case(model, lambda: (torch.randn(16, 64) * gains,))
    # With one scale for all, the other channels would have steps of 5 deviations: about 0 dB.
    assert snr(quantized(case.archive, case.samples)(*case.held_out), case.expected) > 28


def test_a_normalization_takes_the_gains_on_an_npu(tmp_path):
    def model():
        norm, layer = nn.LayerNorm(64), nn.Linear(64, 16)
        norm.weight.data[5], norm.bias.data[5] = 200, 50
        layer.weight.data[:, 5] /= 200
        return nn.Sequential(norm, layer)

    case = Case(model, lambda: (torch.randn(16, 64),))
    (got,), _ = case.run_on_integers(tmp_path, "--quantize", "int8")
    assert snr(got, case.expected) > 26
    program = quantized(case.archive, case.samples)
    report = program.compare(case.held_out, rushlight.compile(case.archive), json=True)
    assert all(row["own_snr_db"] > 26 for row in json.loads(report)["float"]["layers"])


def test_a_large_embedding_is_stored_in_bytes(tmp_path):
    case = Case(lambda: nn.Embedding(1 << 14, 64), lambda: (torch.randint(1 << 14, (1, 9)),))
    for scheme in ("int8", "dynamic"):
        program = quantized(case.archive, case.samples, scheme)
        assert snr(program(*case.held_out), case.expected) > 40
        program.save(tmp_path / "q.rush")
        assert (tmp_path / "q.rush").stat().st_size < 1.2 * case.model.weight.numel()
