"""The CPU backend's pooling, resizing and sampling, over remainders, edges and layouts."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

import rushlight
from support import assert_close, explain, export, programs


def check_on_cpu(model, *args, also=(), **options):
    """Against PyTorch on every target. Then `cpu` alone runs it, and threads change no bit."""
    archive, calls = export(model, *args, **options), [args, *also]
    expected = [model(*call) for call in calls]
    for program in programs(archive):
        assert_close([program(*call) for call in calls], expected)
    alone = rushlight.compile(archive, threads=1)
    assert explain(alone)["refusals"] == []
    assert_close(rushlight.compile(archive, threads=3)(*args), alone(*args), tolerance=0)
    return archive


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def with_holes(x, values=(math.nan, math.inf, -math.inf)):
    holed = x.clone()
    for i, value in enumerate(values):
        holed.view(-1)[7 * i :: 211] = value
    return holed


def test_pooling_over_three_axes():
    def model(x):
        return [
            result
            for y in (x, x[:, :3], x.flatten(0, 1)[:9, None], x.transpose(2, 4))
            for result in (
                F.max_pool3d(y, 3, 1, 1),
                F.max_pool3d(y, (1, 3, 2), (1, 2, 3), (0, 1, 0), (1, 2, 1), ceil_mode=True),
                *(F.avg_pool3d(y, 3, (2, 3, 1), 1, True, counted) for counted in (False, True)),
                F.avg_pool3d(y, 2, divisor_override=3),
                F.adaptive_avg_pool3d(y, (2, 9, 4)),
                F.adaptive_max_pool3d(y, (3, 2, 5)),
            )
        ]

    x = randn(2, 83, 5, 6, 7)
    check_on_cpu(model, x, also=[(with_holes(x),)])


def test_positions_are_of_the_first_maximum_and_the_last_nan():
    def model(x):
        return [
            result
            for y in (x, x.flatten(0, 1)[:9, None])
            for result in (
                F.max_pool3d(y, 3, 2, 1, return_indices=True),
                F.max_pool2d(y[:, :, 1], 2, 1, 1, (2, 3), return_indices=True),
                F.max_pool1d(y.flatten(2), 5, 3, ceil_mode=True, return_indices=True),
                F.adaptive_max_pool3d(y, (3, 4, 2), return_indices=True),
                F.adaptive_max_pool2d(y[:, :, 0], 1, return_indices=True),
            )
        ]

    x = randn(2, 21, 5, 6, 7)
    ties = [x.round(), torch.full_like(x, -math.inf), x.where(x < 1, math.nan)]
    check_on_cpu(model, x, also=[(y,) for y in ties])


def test_the_first_of_two_zeros_is_the_maximum():
    x = (randn(1, 19, 4, 6, 6) * 0).where(randn(1, 19, 4, 6, 1) < 0.5, -1)
    expected = F.max_pool3d(x, 2).signbit()
    for program in programs(export(lambda x: F.max_pool3d(x, 2), x)):
        assert torch.equal(program(x).signbit(), expected)


def test_resizing_in_planes_and_channels_last():
    def model(x):
        images = [x, x[:1, :1, :3], F.max_pool2d(x[:, :3], 1), F.max_pool2d(x, 1)]
        results = [
            F.interpolate(y, size, mode=mode, antialias=mode != "nearest-exact")
            for y in images
            for size, mode in [
                ((9, 17), "bilinear"),
                ((40, 33), "bicubic"),
                ((1, 2), "bilinear"),
                ((30, 2), "nearest-exact"),
                ((25, 70), "nearest-exact"),
            ]
        ]
        # What another node reads is enlarged channels-last.
        return results, -F.interpolate(x, (30, 51), mode="bilinear")

    x = randn(2, 19, 23, 37)
    check_on_cpu(model, x)


def test_resizing_over_three_axes():
    def model(x):
        return [
            result
            for y in (x, F.max_pool3d(x, 1))
            for result in (
                -F.interpolate(y, scale_factor=2, mode="trilinear"),
                F.interpolate(y, (2, 9, 3), mode="trilinear", align_corners=True),
                F.interpolate(y, scale_factor=(1.5, 1, 2.5)),
            )
        ]

    check_on_cpu(model, randn(2, 70, 3, 4, 5))


def test_resizing_spreads_a_nan_no_further_than_pytorch():
    def model(x):
        return F.interpolate(x, (7, 9), mode="bilinear", antialias=True), F.interpolate(x, (50, 9))

    x = randn(1, 3, 23, 37)
    check_on_cpu(model, x, also=[(with_holes(x, [math.nan]),)])


def test_resizing_bytes_is_exact():
    def model(x):
        return [
            F.interpolate(y, size, mode=mode, antialias=antialias)
            for y in (x[:, :3], x[:, :3].permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), x)
            for size, mode, antialias in [
                ((17, 70), "bilinear", True),
                ((50, 21), "bicubic", True),
                ((37, 150), "bicubic", False),
                ((5, 3), "bilinear", False),
                ((40, 67), "nearest", False),
            ]
        ]

    x = torch.randint(256, (2, 9, 37, 131), dtype=torch.uint8)
    check_on_cpu(model, x, also=[(x // 128 * 255,)])


@pytest.mark.parametrize("sizes", [(6, 9), (3, 1, 5)])
def test_grid_sample(sizes):
    modes = ["nearest", "bilinear", "bicubic"][: 5 - len(sizes)]
    options = list(itertools.product(modes, ("zeros", "border", "reflection"), (False, True)))

    def model(x, grid):
        return [F.grid_sample(y, grid, *option) for y in (x, x[:, :2]) for option in options]

    x, grid = randn(2, 39, *sizes), 1.5 * randn(2, *[7] * len(sizes), len(sizes))
    lost = grid.clone()
    lost.view(-1)[:63:7] = torch.tensor([math.nan, math.inf, -math.inf]).repeat_interleave(3)
    check_on_cpu(model, x, grid, also=[(x, lost)] if len(sizes) == 3 else [])


def test_grid_sample_reads_nothing_outside_the_image():
    def model(x, grid):
        return [
            F.grid_sample(y, grid, mode, align_corners=False)
            for y in (x, x[:, :1])
            for mode in ("nearest", "bilinear", "bicubic")
        ]

    x, grid = randn(1, 8, 5, 5), randn(1, 6, 6, 2)
    x[:, :, 0, 0] = math.nan
    lost = grid.clone()
    lost[0, 0, :3, 0] = lost[0, 1, :3, 1] = torch.tensor([math.nan, math.inf, -math.inf])
    check_on_cpu(model, x, grid, also=[(x, grid * 1e12), (x, lost)])


def boxes_in(images, count):
    corners, sizes = 30 * torch.rand(count, 2) - 5, 25 * torch.rand(count, 2)
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + sizes], 1)


def test_regions():
    def model(x, boxes):
        return (
            *(
                ops.roi_align(y, boxes, (3, 7), 0.5, sampling, aligned)
                for y in (x, x[:, :5])
                for sampling, aligned in [(2, False), (-1, True)]
            ),
            ops.roi_pool(x, boxes, (4, 5), 0.5),
            ops.ps_roi_pool(x, boxes, (2, 3), 0.5),
            ops.ps_roi_align(x, boxes, (2, 3), 0.5, 3),
        )

    torch.manual_seed(0)
    x, boxes = randn(2, 84, 11, 13), boxes_in(2, 20)
    boxes[0, 1:] = torch.tensor([90, 90, 95, 99])
    boxes[1, 1:] = torch.tensor([4, 4, 4, 4])
    dynamic = ({}, {0: torch.export.Dim.DYNAMIC})
    holed = x.clone()
    holed[:, ::5, 4, 6] = math.nan
    also = [(x, boxes[:1]), (holed, boxes[2:])]
    archive = check_on_cpu(model, x, boxes, also=also, dynamic_shapes=dynamic)

    for image in (2, -1, math.nan):
        boxes[7, 0] = image
        for program in programs(archive):
            with pytest.raises(rushlight.Error, match=r"box 7 is in image .* of a batch of 2"):
                program(x, boxes)
