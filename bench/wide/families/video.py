"""Classifiers of short clips."""

import torch
import torchvision
from torch import nn

from bench.models import Model, photographs
from bench.wide.families.common import lifelike, transformer


def clip(frames: int, size: int) -> torch.Tensor:
    return photographs(frames, size).transpose(0, 1)[None].contiguous()


def s3d() -> Model:
    module = torchvision.models.video.s3d()
    module.avgpool = nn.AvgPool3d((2, 4, 4), stride=1)  # its own is for frames of 224 by 224
    return lifelike(module, clip(16, 128))


def r2plus1d() -> Model:
    return lifelike(torchvision.models.video.r2plus1d_18(), clip(4, 112))


def videomae() -> Model:
    """The small one, with half of its layers, on 8 frames."""
    from transformers import VideoMAEConfig, VideoMAEForVideoClassification

    config = VideoMAEConfig(
        num_frames=8,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=6,
        num_hidden_layers=6,
        num_labels=400,
    )
    return transformer(VideoMAEForVideoClassification(config), pixel_values=photographs(8)[None])
