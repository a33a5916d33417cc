"""Architectures that the other families lack. Do not profile these, or tune on them."""

import torch
from torch import nn

from bench.models import Model, photographs
from bench.wide.families.common import (
    graph,
    lifelike,
    on_photograph,
    perceptron,
    sentence,
    transformer,
)


class DeepCross(nn.Module):
    """DCN-V2, in its parallel form."""

    def __init__(self, fields: int, rows: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(rows, width)
        size = fields * width
        self.crosses = nn.ModuleList(nn.Linear(size, size) for _ in range(3))
        self.deep = perceptron(size, 512, 256)
        self.head = nn.Linear(size + 256, 1)

    def forward(self, categories: torch.Tensor) -> torch.Tensor:
        x = first = self.embed(categories).flatten(1)
        for cross in self.crosses:
            x = first * cross(x) + x
        return self.head(torch.cat([x, self.deep(first).relu()], 1)).sigmoid()


def poolformer() -> Model:
    import timm

    return on_photograph(timm.create_model("poolformer_s12"), 224)


def ghostnet() -> Model:
    import timm

    return on_photograph(timm.create_model("ghostnet_100"), 224)


def yolos() -> Model:
    """YOLOS-tiny with half of its layers."""
    from transformers import YolosConfig, YolosForObjectDetection

    config = YolosConfig(
        hidden_size=192,
        intermediate_size=768,
        num_attention_heads=3,
        num_hidden_layers=6,
        use_mid_position_embeddings=False,
        num_labels=91,
    )
    return transformer(YolosForObjectDetection(config), pixel_values=photographs(1, 416))


def vnet() -> Model:
    """On a slice: in three dimensions it has 46 million parameters, and takes seconds."""
    from monai.networks.nets import VNet

    module = VNet(spatial_dims=2, out_channels=2, dropout_dim=2)
    return lifelike(module, torch.randn(1, 1, 128, 128))


def gin() -> Model:
    """On as many atoms and bonds as 256 small molecules have."""
    from torch_geometric.nn import GIN

    return lifelike(GIN(32, 128, 5, norm="batch_norm"), *graph(6_500, 14_000, 32))


def deep_cross() -> Model:
    return lifelike(DeepCross(26, 200_000, 16), torch.randint(200_000, (512, 26)))


def patchtst() -> Model:
    """Forecasts 96 steps of 21 series from 512."""
    from transformers import PatchTSTConfig, PatchTSTForPrediction

    config = PatchTSTConfig(
        num_input_channels=21,
        context_length=512,
        prediction_length=96,
        patch_length=16,
        patch_stride=8,
        num_attention_heads=16,
    )
    return transformer(PatchTSTForPrediction(config), past_values=torch.randn(1, 512, 21).cumsum(1))


def dac_decoder() -> Model:
    """The Descript audio codec's, at a third of the width, making one second."""
    from transformers import DacConfig
    from transformers.models.dac.modeling_dac import DacDecoder

    config = DacConfig(decoder_hidden_size=512, downsampling_ratios=[2, 4, 5, 8])
    return lifelike(DacDecoder(config), torch.randn(1, config.hidden_size, 50))


def convbert() -> Model:
    """ConvBERT-small with half of its layers, on 128 tokens."""
    from transformers import ConvBertConfig, ConvBertModel

    config = ConvBertConfig(
        embedding_size=128,
        hidden_size=256,
        intermediate_size=1024,
        num_attention_heads=4,
        num_hidden_layers=6,
    )
    return transformer(ConvBertModel(config), **sentence(128))


def taesd() -> Model:
    """The decoder that previews a diffusion model's work, to a picture of 128 by 128."""
    from diffusers import AutoencoderTiny

    return lifelike(AutoencoderTiny().decoder, torch.randn(1, 4, 16, 16))
