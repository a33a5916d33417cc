"""Convolutions, normalization, attention and recurrent layers."""

from collections.abc import Iterator
from typing import Any

import torch

from ..data import Data, flags, normal, uniform, weight
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from convolutions(n)
    yield from normalization(n)
    yield from attention(n)
    yield from recurrent(n)


def convolution(
    operators: str,
    x: Data,
    filters: tuple[int, ...],
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> Row:
    """Padded so that only the stride changes the size."""
    axes = len(filters) - 2
    channels = filters[1] * groups if "transpose" in operators else filters[0]
    return Row(
        operators,
        x,
        weight=weight(*filters).to(x.dtype),
        bias=weight(channels).to(x.dtype),
        stride=[stride] * axes,
        padding=[(dilation * (size - 1) + 2 - stride) // 2 for size in filters[2:]],
        dilation=[dilation] * axes,
        output_padding=[0] * axes,
        groups=groups,
    )


def convolutions(n: int) -> Iterator[Row]:
    frames, maps = normal(1, 128, 500 * n), normal(n, 64, 56, 56)
    small, volume = normal(n, 64, 28, 28), normal(n, 16, 16, 32, 32)
    yield Row("conv1d.padding", frames, weight=weight(128, 128, 3), padding="same")
    yield Row("conv2d.padding", small, weight=weight(64, 64, 3, 3), padding="same")
    yield Row("conv3d.padding", volume, weight=weight(16, 16, 3, 3, 3), padding="same")

    yield convolution("conv1d", frames, (128, 128, 3))
    yield convolution("conv1d.default /narrow", normal(1, 8, 32_000 * n), (8, 8, 7))
    yield convolution("conv1d.default /dilated", normal(1, 32, 8000 * n), (32, 32, 7), dilation=3)
    yield convolution("conv1d.default /waveform", normal(1, 1, 16_000 * n), (128, 1, 10), stride=5)
    yield convolution("conv1d.default /to-one", normal(1, 32, 16_000 * n), (1, 32, 7))
    yield convolution(
        "conv1d.default /depthwise", normal(1, 256, 500 * n), (256, 1, 31), groups=256
    )
    yield convolution("conv1d.default /long-filter", normal(1, 1, 16_000 * n), (1, 1, 255))

    yield convolution("conv2d convolution _convolution", maps, (64, 64, 3, 3))
    yield convolution("conv2d.default /pointwise", maps, (128, 64, 1, 1))
    yield convolution("conv2d.default /stem", normal(n, 3, 224, 224), (64, 3, 7, 7), stride=2)
    yield convolution(
        "conv2d.default /patches", normal(n, 3, 224, 224), (384, 3, 16, 16), stride=16
    )
    yield convolution("conv2d.default /deep", normal(n, 256, 7, 7), (256, 256, 3, 3))
    yield convolution("conv2d.default /strided", maps, (128, 64, 3, 3), stride=2)
    yield convolution("conv2d.default /dilated", small, (64, 64, 3, 3), dilation=6)
    yield convolution("conv2d.default /grouped", normal(n, 128, 28, 28), (128, 4, 3, 3), groups=32)
    yield convolution("conv2d.default /depthwise", maps, (64, 1, 3, 3), groups=64)
    yield convolution("conv2d.default /depthwise-7", maps, (64, 1, 7, 7), groups=64)
    yield convolution("conv2d.default /multiplier", maps, (128, 1, 3, 3), groups=64)
    yield convolution("conv2d.default /blur", normal(n, 3, 224, 224), (3, 1, 11, 11), groups=3)
    yield convolution("conv2d.default /narrow", normal(n, 4, 224, 224), (4, 4, 3, 3))
    yield convolution("conv2d.default /to-rgb", normal(n, 32, 128, 128), (3, 32, 3, 3))
    for name in "float64", "float16", "bfloat16":
        typed = normal(n, 32, 28, 28).to(getattr(torch, name))
        yield convolution(f"conv2d.default /{name}", typed, (32, 32, 3, 3))

    yield convolution("conv3d", volume, (16, 16, 3, 3, 3))
    yield convolution("conv3d.default /stem", normal(n, 1, 32, 48, 48), (16, 1, 3, 3, 3))
    yield convolution("conv3d.default /temporal", normal(n, 64, 8, 28, 28), (64, 64, 3, 1, 1))
    yield convolution("conv3d.default /depthwise", volume, (16, 1, 3, 3, 3), groups=16)

    yield convolution("conv_transpose1d", normal(1, 128, 200 * n), (128, 64, 16), stride=8)
    yield convolution("conv_transpose1d /narrow", normal(1, 16, 16_000 * n), (16, 8, 4), stride=2)
    yield convolution("conv_transpose1d /to-one", normal(1, 256, 2000 * n), (256, 1, 16), stride=8)
    yield convolution("conv_transpose2d", small, (64, 64, 4, 4), stride=2)
    yield convolution("conv_transpose2d /2x2", small, (64, 32, 2, 2), stride=2)
    yield convolution("conv_transpose2d /to-one", normal(n, 56, 64, 64), (56, 1, 9, 9), stride=3)
    yield convolution("conv_transpose2d /depthwise", small, (64, 1, 4, 4), stride=2, groups=64)
    yield convolution("conv_transpose3d", normal(n, 32, 8, 16, 16), (32, 16, 2, 2, 2), stride=2)
    yield convolution(
        "conv_transpose3d /3x3", normal(n, 32, 8, 16, 16), (32, 16, 3, 3, 3), stride=2
    )


def normalization(n: int) -> Iterator[Row]:
    x, maps, volume = normal(256 * n, 768), normal(n, 64, 56, 56), normal(n, 64, 16, 16, 16)
    by_channel: dict[str, Any] = {"weight": weight(64), "bias": weight(64), "eps": 1e-5, "keep": 1}
    running: dict[str, Any] = by_channel | {
        "running_mean": weight(64),
        "running_var": uniform(1, 2, 64).fixed(),
    }
    yield Row("_native_batch_norm_legit.no_stats", maps, training=True, **by_channel)
    yield Row("batch_norm native_batch_norm _batch_norm_* _native_batch_norm_*", maps, **running)
    yield Row("batch_norm /3d", volume, **running)
    yield Row("instance_norm group_norm", maps, use_input_stats=True, num_groups=32, **by_channel)
    yield Row(
        "instance_norm group_norm /3d", volume, use_input_stats=True, num_groups=8, **by_channel
    )
    yield Row("native_group_norm", maps, N=n, C=64, HxW=56 * 56, group=32, **by_channel)
    for operators, data, width in [
        ("layer_norm native_layer_norm rms_norm _fused_rms_norm", x, 768),
        ("layer_norm rms_norm /narrow", normal(8192 * n, 24), 24),
        ("layer_norm rms_norm /float64", x.to(torch.float64), 768),
        ("layer_norm rms_norm /bfloat16", x.to(torch.bfloat16), 768),
    ]:
        scales = weight(width).to(data.dtype)
        yield Row(
            operators, data, normalized_shape=width, weight=scales, bias=scales, eps=1e-5, keep=1
        )
    yield Row("_weight_norm _weight_norm_interface", x, g=normal(256 * n, 1), keep=1)


def attention(n: int) -> Iterator[Row]:
    heads, name = normal(n, 12, 197, 64), "scaled_dot_product_attention"
    yield Row(f"{name} _scaled_dot_product_flash_attention_for_cpu", heads, keep=1)
    yield Row(f"{name} /causal", heads, is_causal=True)
    yield Row(f"{name} /mask", heads, attn_mask=flags(197, 197, share=0.9))
    yield Row(f"{name} /windows", normal(64 * n, 3, 49, 32), attn_mask=normal(1, 3, 49, 49))
    yield Row(f"{name} /long", normal(1, 1, 2048 * n, 64), query=normal(1, 1, 1024, 64))
    yield Row(
        f"{name} /decode", normal(1, 4, 1024 * n, 64), query=normal(1, 16, 1, 64), enable_gqa=True
    )
    for kind in "float64", "bfloat16":
        yield Row(f"{name} /{kind}", normal(n, 4, 197, 64).to(getattr(torch, kind)))
    yield Row(
        "_native_multi_head_attention _transformer_encoder_layer_fwd",
        normal(n, 128, 256),
        embed_dim=256,
        num_head=4,
        num_heads=4,
        qkv_weight=weight(768, 256),
        qkv_bias=weight(768),
        proj_weight=weight(256, 256),
        ffn_weight_1=weight(1024, 256),
        ffn_bias_1=weight(1024),
        ffn_weight_2=weight(256, 1024),
        eps=1e-5,
        need_weights=False,
        keep=1,
        **biases("proj_bias ffn_bias_2 norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2", 256),
    )


def biases(names: str, width: int) -> dict[str, Any]:
    return dict.fromkeys(names.split(), weight(width))


def recurrent(n: int) -> Iterator[Row]:
    for kind, gates in ("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1):
        for variant, batch, width, directions in [
            ("", 1, 256, 1),
            ("/batch", 16, 128, 1),
            ("/narrow", 1, 32, 1),
            ("/bidirectional", 1, 128, 2),
        ]:
            matrix = normal(gates * width, width, std=0.5 * width**-0.5).fixed()
            state = normal(directions, batch, width)
            yield Row(
                f"{kind} {variant}",
                normal(100 * n, batch, width),
                hx=[state] * 2 if kind == "lstm" else state,
                params=[matrix, matrix, weight(gates * width), weight(gates * width)] * directions,
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                bidirectional=directions == 2,
            )
        matrix = weight(gates * 256, 256)
        yield Row(
            f"{kind}_cell",
            normal(8 * n, 256),
            w_ih=matrix,
            w_hh=matrix,
            **biases("b_ih b_hh", gates * 256),
        )
