"""The 8-bit floats, as weights, in casts and in state."""

import pytest
import torch
from torch import nn

import rushlight
from support import both_forms, check, export

FORMATS = [
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]
E4M3 = torch.float8_e4m3fn
CODES = torch.arange(256).to(torch.uint8)


def test_every_code_and_every_tie():
    # Each bfloat16 is a float32, and among them are all of the ties. Their neighbours break those.
    bits = torch.arange(1 << 16, dtype=torch.int32) << 16
    x = torch.cat([bits, bits + 1, bits - 1]).view(torch.float32)
    x = torch.where(x.isnan(), torch.nan, x)

    def model(codes, x):
        return [
            (
                codes.view(dtype).float(),
                CODES.view(dtype).bfloat16(),
                codes.view(dtype).to(E4M3).float(),
                x.to(dtype).view(torch.uint8),
            )
            for dtype in FORMATS
        ]

    check(model, CODES, x, tolerance=0)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(32, 16).to(E4M3), requires_grad=False)
        self.register_buffer("table", torch.randn(9, 16).to(torch.float8_e5m2))
        self.register_buffer("scales", torch.rand(32, 1).to(torch.float8_e8m0fnu))
        self.register_buffer("cache", torch.zeros(16, 4, dtype=E4M3))

    def forward(self, tokens, scale):
        x = self.table[tokens].float()
        self.cache[:, 1:3] = x[:, :2] * scale
        narrow, weight = x.to(E4M3), self.weight.t()
        rows, columns = x.amax(1, keepdim=True), self.scales.float().t()
        return (
            nn.functional.linear(x, self.weight.float() * self.scales.float()),
            torch._scaled_mm(narrow, weight, scale, scale + 1, out_dtype=torch.float32),
            torch._scaled_mm(narrow, weight, rows, columns, out_dtype=torch.float32),
            torch.cat([self.cache, torch.full((1, 4), 0.3, dtype=E4M3)]).half(),
        )


@both_forms
def test_weights_and_state(decompose):
    tokens = torch.randint(9, (16,))
    check(
        Layer(), tokens, torch.tensor(0.5), also=[(tokens, torch.tensor(3.0))], decompose=decompose
    )


@pytest.mark.parametrize(
    ("model", "x", "reason"),
    [
        (lambda x: x.to(E4M3).abs().float(), torch.ones(2), "does not compute in float8"),
        (lambda x: x.to(E4M3), torch.ones(2), "output cannot be float8"),
        (lambda x: x.float(), torch.ones(2).to(E4M3), "output cannot be float8"),
    ],
)
def test_bits_never_pass_for_numbers(model, x, reason):
    with pytest.raises(rushlight.Error, match=reason):
        rushlight.compile(export(model, x))
