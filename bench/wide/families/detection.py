"""Detectors, up to the suppression of overlapping boxes."""

import torch
import torchvision
from torch import nn

from bench.models import Model
from bench.wide.families.common import Leaf, lifelike, on_photograph


class Ssd(nn.Module):
    def __init__(self, ssd: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = ssd.backbone, ssd.head

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.head(list(self.backbone(image).values()))
        return result["bbox_regression"], result["cls_logits"].softmax(-1)


def roi_align() -> Model:
    """As in Faster R-CNN: 300 proposals, on the level of its pyramid with a stride of 16."""
    corners, sizes = 500 * torch.rand(300, 2), 32 + 260 * torch.rand(300, 2)
    boxes = torch.cat([torch.zeros(300, 1), corners, corners + sizes], 1)
    module = torchvision.ops.RoIAlign(7, 1 / 16, sampling_ratio=2)
    return lifelike(module, torch.randn(1, 256, 50, 50), boxes)


def yolo11() -> Model:
    """YOLO11n, fused as its own exporter does."""
    from ultralytics.nn.tasks import DetectionModel

    detector = DetectionModel("yolo11n.yaml", verbose=False)
    head = detector.model[-1]
    head.export, head.format = True, "onnx"
    model = on_photograph(Leaf(detector), 640)
    detector.fuse(verbose=False)
    return model


def ssdlite() -> Model:
    ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return on_photograph(Ssd(ssd), 320)
