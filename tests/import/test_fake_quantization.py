"""Models that other tools quantized: fake quantization, and ExecuTorch's embeddings."""

import pytest
import torch

import rushlight
from support import check, explain, export

aten, pt2e = torch.ops.aten, torch.ops.quantized_decomposed


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_every_overload(dtype):
    import torch.ao.quantization.fx._decomposed

    scales, zeros = torch.tensor([0.1, 0.25, 0.03]), torch.tensor([0, 3, -2], dtype=torch.int32)
    switched = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams

    def model(x, enabled):
        results = [
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
            torch.fake_quantize_per_tensor_affine(x, 1e-4, 0, -40000, 40000),
            torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -128, 127),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.3, 1, -8, 7),
            aten.fake_quantize_per_tensor_affine_cachemask(x, 0.1, 3, 0, 15),
            aten.fake_quantize_per_channel_affine_cachemask(x, scales, zeros, 1, -8, 7),
            switched(x, scales[:1], zeros[1:2], enabled, 0, 15),
        ]
        if dtype == torch.float32:
            results += [
                aten._fake_quantize_learnable_per_tensor_affine(
                    x, scales[:1], scales[1:2] * 7, 0, 9
                ),
                aten._fake_quantize_learnable_per_channel_affine(x, scales, zeros * 3.3, 1, -8, 7),
                pt2e.fake_quant_per_channel(x, scales, zeros, 1, -8, 7),
            ]
        return results

    x = torch.cat([torch.randn(60), torch.arange(-30, 30) * 0.125]).view(4, 3, 10).to(dtype)
    check(model, x, torch.tensor([1]), also=[(x, torch.tensor([0]))], tolerance=0)


def test_a_fake_quantized_layer_runs_on_integers():
    weight, scales = torch.randn(8, 16), torch.full((8,), 0.03)
    zeros = torch.zeros(8, dtype=torch.int32)

    def model(x):
        x = torch.fake_quantize_per_tensor_affine(x, 0.05, 128, 0, 255)
        w = torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -127, 127)
        return torch.nn.functional.linear(x, w)

    assert "int8" in str(explain(check(model, torch.randn(4, 16))))


def test_embeddings():
    pytest.importorskip("executorch.exir.passes._quant_patterns_and_replacements")
    table = torch.randint(256, (10, 8), dtype=torch.uint8)
    signed, scales, zeros = table.view(torch.int8), torch.rand(10, 2), torch.randn(10, 2)
    signed, by_row = signed.clone(), torch.rand(10).half()

    def model(tokens):
        return [
            pt2e.embedding_byte(signed, scales, zeros, -128, 127, tokens),
            pt2e.embedding_byte.dtype(signed, by_row, None, -128, 127, tokens, dtype=torch.float32),
            pt2e.embedding_4bit(table, scales, None, -8, 7, tokens),
            pt2e.embedding_2bit.dtype(table, scales, zeros, -2, 1, tokens, dtype=torch.float16),
        ]

    check(model, torch.randint(10, (2, 3)))


def test_zero_points_with_fractions_are_refused():
    import torch.ao.quantization.fx._decomposed

    scales, zeros = torch.ones(2, 1), torch.full((2, 1), 0.5)

    def model(q):
        return pt2e.dequantize_per_channel_group(q, scales, zeros, -8, 7, q.dtype, 4, torch.float32)

    with pytest.raises(rushlight.Error, match="zero points are not whole numbers"):
        rushlight.compile(export(model, torch.ones(2, 4, dtype=torch.int8)))
