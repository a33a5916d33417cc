"""torchvision's operators, and the resizing of bytes that its transforms use."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torchvision.transforms import v2

from support import check


def boxes_in(count, images, reach):
    """Some lie partly or wholly outside the image, and some are a point or inside out."""
    corners = torch.rand(count, 2) * reach * 1.4 - reach * 0.2
    boxes = torch.cat([corners, corners + (torch.rand(count, 2) - 0.1) * reach * 0.6], 1)
    boxes[::3] = boxes[::3].round()
    boxes[0, 2:] = boxes[0, :2]
    return torch.cat([torch.randint(images, (count, 1)), boxes], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_regions(dtype):
    def model(x, boxes):
        return [
            torchvision.ops.roi_pool(x, boxes, (3, 2), 0.5),
            torchvision.ops.ps_roi_pool(x, boxes, (3, 2), 0.5),
            torchvision.ops.ps_roi_align(x, boxes, (3, 2), 0.5),
            torchvision.ops.ps_roi_align(x, boxes, 2, 0.3, sampling_ratio=2),
            torchvision.ops.roi_align(x, boxes, 2, 0.5, aligned=True),
        ]

    x, boxes = torch.randn(2, 12, 13, 17, dtype=dtype), boxes_in(60, 2, 30).to(dtype)
    sizes = (None, {0: torch.export.Dim("boxes")})
    check(model, x, boxes, also=[(x, boxes[:0]), (x, boxes[:1])], dynamic_shapes=sizes)


def test_quantized_boxes():
    def model(x, boxes, scores):
        crops = torch.ops.torchvision.qroi_align(x, boxes, 0.1, 7, 0.5, 0, 1.0, 2, 3, 3, True)
        return crops, torch.ops.torchvision.qnms(boxes[:, 1:], scores, 0.3)

    boxes = (boxes_in(12, 1, 14) + torch.tensor([0, 5, 5, 8, 8])).to(torch.uint8)
    x = torch.randint(256, (1, 2, 9, 11), dtype=torch.uint8)
    check(model, x, boxes, torch.randperm(12).to(torch.uint8))


def test_deformable_convolution():
    plain, grouped, bias = torch.randn(5, 12, 3, 3), torch.randn(4, 6, 2, 3), torch.randn(4)

    def model(x, offsets, others, mask):
        geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
        return (
            torchvision.ops.deform_conv2d(x, offsets, plain, padding=1),
            torchvision.ops.deform_conv2d(x, others, grouped, bias, mask=mask, **geometry),
        )

    def inputs(batch):
        offsets = torch.randn(batch, 18, 7, 9) * 3
        offsets[:, :, 0] = offsets[:, :, 0].round()
        offsets[0, 0, 1, :2] = torch.tensor([1e30, -1e30])
        others, mask = torch.randn(batch, 36, 4, 5) * 2, torch.rand(batch, 18, 4, 5)
        return torch.randn(batch, 12, 7, 9), offsets, others, mask

    sizes = ({0: torch.export.Dim("batch")},) * 4
    check(model, *inputs(2), also=[inputs(1)], dynamic_shapes=sizes)


def test_bytes_are_resized_as_pytorch_rounds_them():
    modes = [*itertools.product(["bilinear", "bicubic"], [False, True]), ("lanczos", True)]
    sizes = [{"size": size} for size in [(1, 2), (7, 64), (37, 20), (100, 53), (74, 106)]]
    sizes += [{"scale_factor": 0.37}, {"scale_factor": (1.01, 1.7)}]

    def model(image, many_channels):
        results = [
            F.interpolate(image, mode=mode, antialias=antialias, **size)
            for (mode, antialias), size in itertools.product(modes, sizes)
        ]
        for mode, antialias in modes:
            options = {"mode": mode, "antialias": antialias, "align_corners": mode != "lanczos"}
            results.append(F.interpolate(many_channels, (9, 5), **options))
        return results, v2.functional.resize(image, 24, v2.InterpolationMode.BICUBIC)

    shapes = (1, 3, 37, 53), (2, 6, 2, 11)
    check(model, *(torch.randint(256, shape, dtype=torch.uint8) for shape in shapes))


def test_lanczos_of_floats():
    check(
        lambda x: F.interpolate(x, (7, 30), mode="lanczos", antialias=True), torch.rand(1, 2, 20, 9)
    )
