"""Pooling, resizing, sampling and detection."""

from collections.abc import Iterator
from typing import Any

import torch

from ..checks import ROUNDED
from ..data import boxes, flow, integers, normal, result_of, uniform, untied, weight
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from pooling(n)
    yield from resizing(n)
    yield from detection(n)


def pooling(n: int) -> Iterator[Row]:
    for axes, x in enumerate(
        [normal(n, 64, 4000), normal(n, 64, 56, 56), normal(n, 16, 16, 32, 32)], 1
    ):
        pools = f"max_pool{axes}d avg_pool{axes}d"
        two, three, one = [2] * axes, [3] * axes, [1] * axes
        yield Row(
            f"{pools} max_pool{axes}d_with_indices", x, kernel_size=three, stride=two, padding=one
        )
        yield Row(f"{pools} /halve", x, kernel_size=two, stride=two)
        yield Row(f"{pools} /same", x, kernel_size=three, stride=one, padding=one)
        yield Row(f"*adaptive_*_pool{axes}d", x, output_size=[6] * axes)
        yield Row(f"adaptive_*_pool{axes}d /global", x, output_size=one)
        if axes > 1:
            samples = uniform(0, 1, n, 64 if axes == 2 else 16, axes)
            yield Row(
                f"fractional_max_pool{axes}d",
                x,
                kernel_size=two,
                output_size=[12] * axes,
                random_samples=samples,
            )
            values, places = (result_of(f"max_pool{axes}d_with_indices", i, x, two) for i in (0, 1))
            yield Row(
                f"max_unpool{axes}d",
                values,
                indices=places,
                output_size=[56, 56] if axes == 2 else [16, 32, 32],
                stride=two,
                padding=[0] * axes,
            )
    maps = normal(n, 64, 56, 56)
    yield Row(
        "max_pool2d /wide",
        normal(n, 128, 20, 20),
        kernel_size=[13, 13],
        stride=[1, 1],
        padding=[6, 6],
    )
    yield Row("max_pool2d avg_pool2d /float64", maps.to(torch.float64), kernel_size=[2, 2])
    yield Row(
        "max_pool2d_with_indices_backward",
        maps,
        grad_output=normal(n, 64, 28, 28),
        kernel_size=[2, 2],
        stride=[2, 2],
        padding=[0, 0],
        dilation=[1, 1],
        indices=result_of("max_pool2d_with_indices", 1, maps, [2, 2]),
    )


def resizing(n: int) -> Iterator[Row]:
    photo, size = normal(n, 3, 480, 640), [224, 224]
    pixels = integers(0, 256, n, 3, 480, 640).to(torch.uint8)
    yield Row("_upsample_*_aa", photo, output_size=size)
    yield Row("_upsample_bilinear2d_aa.vec /1080p", normal(n, 3, 1080, 1920), output_size=size)
    yield Row("_upsample_bi*_aa.vec upsample_bilinear2d.vec /uint8", pixels, output_size=size)
    yield Row("upsample_*2d.vec /photo", photo, output_size=size)
    yield Row("*upsample_*1d", normal(n, 64, 1000), output_size=[4000])
    yield Row("*upsample_*2d", normal(n, 64, 28, 28), output_size=[56, 56])
    yield Row("*upsample_*3d", normal(n, 16, 8, 16, 16), output_size=[16, 32, 32])
    yield Row("upsample_bilinear2d.vec /logits", normal(n, 21, 32, 32), output_size=[256, 256])
    maps, grid = normal(n, 32, 64, 64), flow(64, 64).then("expand", n, -1, -1, -1)
    for operators, mode in [
        ("grid_sampler grid_sampler_2d", 0),
        ("grid_sampler /nearest", 1),
        ("grid_sampler /bicubic", 2),
    ]:
        yield Row(operators, maps, grid=grid, interpolation_mode=mode, padding_mode=0)
    yield Row(
        "grid_sampler /lookups",
        normal(1024 * n, 1, 32, 32),
        grid=uniform(-1, 1, 1024 * n, 9, 9, 2),
        interpolation_mode=0,
        padding_mode=0,
    )
    yield Row(
        "grid_sampler_3d",
        normal(n, 4, 32, 32, 32),
        grid=flow(32, 32, 32).then("expand", n, -1, -1, -1, -1),
        interpolation_mode=0,
        padding_mode=0,
    )
    yield Row("affine_grid_generator", normal(n, 2, 3), size=[n, 3, 224, 224])


def detection(n: int) -> Iterator[Row]:
    found, scores = boxes(1000 * n, 250), untied(1000 * n)
    yield Row("torchvision::nms", found, scores=scores, iou_threshold=0.5)
    yield Row(
        "torchvision::qnms",
        found.to(torch.uint8),
        scores=integers(0, 256, 1000 * n).to(torch.uint8),
        iou_threshold=0.5,
    )
    regions = boxes(100 * n, 200, with_image=True)
    crops: dict[str, Any] = {
        "spatial_scale": 0.25,
        "pooled_height": 7,
        "pooled_width": 7,
        "sampling_ratio": 2,
    }
    yield Row(
        "torchvision::*roi_pool torchvision::roi_align torchvision::ps_roi_align",
        normal(1, 98, 50, 50),
        rois=regions,
        keep=1,
        **crops,
    )
    yield Row(
        "torchvision::qroi_align",
        integers(0, 256, 1, 98, 50, 50).to(torch.uint8),
        rois=regions.to(torch.uint8),
        check=ROUNDED,
        input_scale=0.1,
        input_zero_point=128,
        rois_scale=1.0,
        rois_zero_point=0,
        **crops,
    )
    yield Row(
        "torchvision::deform_conv2d",
        normal(n, 64, 28, 28),
        weight=weight(64, 64, 3, 3),
        offset=normal(n, 18, 28, 28),
        mask=uniform(0, 1, n, 9, 28, 28),
        bias=weight(64),
        use_mask=True,
        **ones("stride_h stride_w pad_h pad_w dilation_h dilation_w groups offset_groups"),
    )


def ones(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), 1)
