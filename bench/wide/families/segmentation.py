"""Segmentation of pictures and of volumes."""

import torch
import torchvision

from bench.models import Model, photographs
from bench.wide.families.common import Leaf, lifelike, on_photograph, transformer


def unet3d() -> Model:
    from monai.networks.nets import BasicUNet

    module = BasicUNet(features=(16, 16, 32, 64, 128, 16))
    return lifelike(module, torch.randn(1, 1, 48, 48, 48))


def segresnet() -> Model:
    from monai.networks.nets import SegResNet

    return lifelike(SegResNet(in_channels=4, out_channels=3), torch.randn(1, 4, 48, 48, 48))


def deeplabv3() -> Model:
    module = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return on_photograph(Leaf(module), 384)


def segformer() -> Model:
    """SegFormer-B0."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    module = SegformerForSemanticSegmentation(SegformerConfig(num_labels=19))
    return transformer(module, pixel_values=photographs(1, 384))


def mobile_sam() -> Model:
    """Its image encoder, which is nearly all of the work, at half of the usual size."""
    from ultralytics.models.sam.modules.tiny_encoder import TinyViT

    module = TinyViT(
        img_size=512,
        embed_dims=(64, 128, 160, 320),
        num_heads=(2, 4, 5, 10),
        drop_path_rate=0,
    )
    return lifelike(module, photographs(1, 512), transformer=True)
