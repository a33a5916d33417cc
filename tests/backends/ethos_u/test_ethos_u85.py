"""What only U85 has: comparisons, `select` and gathers, each exactly as PyTorch has it."""

import ctypes
import operator
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from npu import U55, U85, compile_for, ignore_notice, reasons

import rushlight
from firmware import STRICT, Tensor
from quantized_cases import I8, I16, Quant
from support import assert_close, export

pytestmark = ignore_notice

COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge


@pytest.mark.parametrize("dtype", [I8, I16], ids=["int8", "int16"])
def test_comparisons_logic_and_select(dtype):
    # The two 8-bit grids share every third point, so that ties are met.
    p, q = (Quant(0.25, 9), Quant(0.375, -20)) if dtype == I8 else [Quant(0.25, 0, I16)] * 2
    bounds = torch.tensor([-0.5, 0.3, 1e9, -1e9, 0.75, 0, -torch.inf])

    def model(x, y, mask, n):
        x, y = p(x), q(y)
        results = [f(*pair) for f in COMPARISONS for pair in ((x, y), (x, 0.75), (bounds, y))]
        low, high = x > -1, y < 1
        results += [
            low & high,
            low | mask,
            low ^ high,
            ~mask,
            n.bool(),
            n >= 3,
            low.permute(2, 0, 1),
        ]
        return [*results, p(torch.where(low & mask, x, -2.5)), q(y.masked_fill(mask, 0))]

    inputs = p(torch.randn(3, 40, 7)), q(torch.randn(40, 7)), torch.rand(40, 1) > 0.5
    inputs += (torch.arange(-4, 9, dtype=dtype),)
    program = compile_for(export(model, *inputs), U85, no_fallback=True)
    assert_close(program(*inputs), model(*inputs), tolerance=0)


def test_gathers():
    q = Quant(0.05, 3)
    table = q(torch.randn(50, 6))

    def model(x, signed, at):
        x = q(x)
        chosen = x.argmax(1, keepdim=True)
        picks = x[:, signed], x[..., signed], x.gather(1, at), x.gather(2, at), x.gather(1, chosen)
        return [q(y) for y in (*picks, F.embedding(at, table))]

    inputs = q.sample(3, 9, 7), torch.tensor([[4, -1], [-7, 0]]), torch.randint(7, (2, 5, 4))
    archive = export(model, *inputs)
    program = compile_for(archive, U85, no_fallback=True)
    assert_close(program(*inputs), model(*inputs), tolerance=0)
    with pytest.raises(rushlight.Error, match="index 7 is out of range"):
        program(inputs[0], inputs[1] * -1, inputs[2])
    assert "only U85 reads at indices that are not constants" in reasons(compile_for(archive, U55))


def test_firmware_checks_indices_before_the_npu_reads_at_them(tmp_path):
    q = Quant(0.05, 3)
    archive = export(lambda at, x: q(q(x)[at]), torch.tensor([1, 2]), q.sample(5, 8))
    compile_for(archive, U85, no_fallback=True).emit_c(tmp_path)
    sources = tmp_path / "model.c", Path(__file__).with_name("board.c")
    subprocess.run(
        ["cc", *STRICT, "-shared", "-fPIC", *sources, "-o", tmp_path / "m.so"], check=True
    )
    firmware = ctypes.CDLL(tmp_path / "m.so")
    npu = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    ctypes.c_void_p.in_dll(firmware, "npu_part").value = ctypes.cast(npu, ctypes.c_void_p).value
    firmware.model_init(npu)  # any driver but NULL
    at = (ctypes.c_int32 * 2).from_address(Tensor.in_dll(firmware, "model_inputs").data)
    for index, result in (4, 0), (5, -2), (-5, 0), (-6, -2):
        at[:] = 0, index
        assert firmware.model_invoke() == result


HIDINGS = {
    "filled": lambda s, keep: s.masked_fill(~keep, -torch.inf).softmax(-1),
    "chosen": lambda s, keep: (s + torch.where(keep, 0.0, -1e9)).softmax(-1),
    "scaled": lambda s, keep: (s + (1 - keep.float()) * -1e4).softmax(-1),
    "attention": lambda s, keep: torch.nn.functional.scaled_dot_product_attention(
        s, s, torch.eye(8)[None], keep
    ),
}


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("hiding", HIDINGS)
def test_a_mask_hides_though_no_sample_had_padding(hiding, scheme):
    weight = torch.randn(8, 16) / 8

    def model(x, keep):
        return HIDINGS[hiding](torch.nn.functional.linear(x, weight), keep)

    calls = [(torch.randn(1, 8, 16), torch.ones(1, 1, 8, dtype=torch.bool)) for _ in range(24)]
    program = rushlight.compile(
        export(model, *calls[0]),
        backend="ethos-u",
        target="ethos-u85-256",
        quantize=scheme,
        calibration=calls,
    )
    padded = calls[0][0], (torch.arange(8) < 3).view(1, 1, 8)
    got = torch.as_tensor(program(*padded))
    assert got[..., 3:].max() < 0.005
    torch.testing.assert_close(got, model(*padded), atol=0.06, rtol=0)
