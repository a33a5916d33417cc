"""One step of a diffusion model, and the decoder that follows the last."""

import torch
from diffusers import AutoencoderKL, DiTTransformer2DModel, UNet2DConditionModel

from bench.models import Model
from bench.wide.families.common import lifelike, transformer


def sd_unet() -> Model:
    """Stable Diffusion's, narrower and with three levels, for a picture of 256 by 256."""
    module = UNet2DConditionModel(
        block_out_channels=(128, 256, 256),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=768,
        attention_head_dim=4,
    )
    return transformer(
        module,
        sample=torch.randn(1, 4, 32, 32),
        timestep=torch.tensor([500.0]),
        encoder_hidden_states=torch.randn(1, 77, 768),
    )


def sd_decoder() -> Model:
    """Stable Diffusion's, at a quarter of the width, to a picture of 128 by 128."""
    autoencoder = AutoencoderKL(
        block_out_channels=(32, 64, 128, 128),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return lifelike(autoencoder.decoder, torch.randn(1, 4, 16, 16), transformer=True)


def dit() -> Model:
    """DiT-S/2 with half of its layers, for a picture of 256 by 256."""
    module = DiTTransformer2DModel(num_attention_heads=6, attention_head_dim=64, num_layers=6)
    return transformer(
        module,
        hidden_states=torch.randn(1, 4, 32, 32),
        timestep=torch.tensor([500.0]),
        class_labels=torch.tensor([207]),
    )
