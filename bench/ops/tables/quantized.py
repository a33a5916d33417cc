"""Quantization as a model spells it out, and products of narrow types."""

from collections.abc import Iterator
from typing import Any

import torch

from ..checks import VALUES_OF_ANY_TYPE
from ..data import full, integers, normal, uniform
from ..row import Row

SCALE = torch.tensor(0.03).item()  # an observer gives a float32
INT8: dict[str, Any] = {"quant_min": -128, "quant_max": 127}


def rows(n: int) -> Iterator[Row]:
    yield from conversions(n)
    yield from products(n)


def conversions(n: int) -> Iterator[Row]:
    tokens = 256 * n
    x, q = normal(tokens, 768), integers(-128, 128, tokens, 768).to(torch.int8)
    scale, zero = full(0.03, 1), full(3, 1).to(torch.int32)
    scales, zeros = uniform(0.02, 0.04, 768).fixed(), integers(-4, 4, 768).fixed()
    yield Row(
        "fake_quantize_per_tensor_affine.default fake_quantize_per_tensor_affine_cachemask",
        x,
        scale=0.03,
        zero_point=3,
        **INT8,
    )
    yield Row(
        "*fake_quantize_per_tensor_*", x, scale=scale, zero_point=zero, fake_quant_enabled=1, **INT8
    )
    yield Row(
        "_fake_quantize_learnable_per_tensor_affine",
        x,
        scale=scale,
        zero_point=full(3.0, 1),
        **INT8,
    )
    yield Row(
        "fake_quantize_per_channel_*",
        x,
        scale=scales,
        zero_point=zeros.to(torch.int32),
        axis=1,
        **INT8,
    )
    yield Row(
        "_fake_quantize_learnable_per_channel_affine",
        x,
        scale=scales,
        zero_point=zeros.to(torch.float32),
        axis=1,
        **INT8,
    )
    pt2e = "quantized_decomposed::"
    signed = INT8 | {"dtype": torch.int8}
    yield Row(f"{pt2e}choose_qparams_per_token", x, check=VALUES_OF_ANY_TYPE, **signed)
    yield Row(f"{pt2e}*choose_qparams*", x, eps=1e-7, **signed)
    yield Row(f"{pt2e}fake_quant_per_channel", x, scales=scales, zero_points=zeros, axis=1, **INT8)
    signed |= {"output_dtype": torch.float32}
    for name, data in ("quantize", x), ("dequantize", q):
        ends: dict[str, Any] = {end: full(value).fixed() for end, value in INT8.items()}
        yield Row(
            f"{pt2e}{name}_per_tensor.tensor2",
            data,
            scale=SCALE,
            zero_point=3,
            **ends,
            dtype=torch.int8,
        )
        yield Row(f"{pt2e}{name}_per_tensor", data, scale=SCALE, zero_point=3, **signed)
        yield Row(
            f"{pt2e}{name}_per_channel", data, scales=scales, zero_points=zeros, axis=1, **signed
        )
        for kind, groups in ("token", 1), ("channel_group", 24):
            yield Row(
                f"{pt2e}{name}_per_{kind}",
                data,
                scales=uniform(0.02, 0.04, tokens, groups),
                zero_points=integers(-4, 4, tokens, groups),
                group_size=32,
                **signed,
            )
        yield Row(
            f"torchao::{name}_affine",
            data,
            block_size=[1, 32],
            scale=uniform(0.02, 0.04, tokens, 24),
            zero_point=integers(-4, 4, tokens, 24).to(torch.int8),
            input_dtype=torch.int8,
            output_dtype=torch.int8 if name == "quantize" else torch.float32,
        )
    yield Row(
        "torchao::choose_qparams_affine",
        input=x,
        mapping_type="ASYMMETRIC",
        block_size=[1, 768],
        target_dtype=torch.int8,
    )
    for name, bits in ("byte", 8), ("4bit", 4), ("2bit", 2):
        table = integers(0, 128, 4000, 384 * bits // 8)
        yield Row(
            f"{pt2e}embedding_{name}",
            weight=table.to(torch.int8 if bits == 8 else torch.uint8).fixed(),
            weight_scales=uniform(0.02, 0.04, 4000, 12).fixed(),
            weight_quant_min=-(1 << bits - 1),
            weight_quant_max=(1 << bits - 1) - 1,
            indices=integers(0, 4000, 512 * n),
            dtype=torch.float32,
        )


def products(n: int) -> Iterator[Row]:
    x, matrix = integers(-128, 128, 128 * n, 256), integers(-128, 128, 256, 256).fixed()
    yield Row("_int_mm", x.to(torch.int8), mat2=matrix.to(torch.int8))
    yield Row(
        "higher_order::out_dtype",
        x.to(torch.int8),
        matrix=matrix.to(torch.int8),
        function=widened_product,
    )
    float8 = torch.float8_e4m3fn
    yield Row(
        "_scaled_mm _scaled_mm_v2",
        integers(0, 80, 128 * n, 256).to(torch.uint8).then("view", float8),
        mat2=normal(256, 256).to(float8).fixed().then("t"),
        scale_a=full(0.5),
        scale_b=full(0.25),
        recipe_a=0,
        recipe_b=0,
        swizzle_a=0,
        swizzle_b=0,
        out_dtype=torch.float32,
    )


def widened_product(x: Any, matrix: Any) -> Any:
    return torch.ops.higher_order.out_dtype(torch.ops.aten.mm.default, torch.int32, x, matrix)
