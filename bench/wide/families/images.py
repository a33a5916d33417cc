"""From a picture to a picture."""

import torch
from torch import nn
from torchvision.transforms import v2

from bench.models import Model, photographs
from bench.wide.families.common import lifelike, transformer


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class SpectralTransform(nn.Module):
    """The global branch of a fast Fourier convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = convolution(width, width // 2)
        self.mix = convolution(width, width)
        self.widen = nn.Conv2d(width // 2, width, 1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.narrow(x)
        spectrum = torch.fft.rfft2(x, norm="ortho")
        real, imaginary = self.mix(torch.cat([spectrum.real, spectrum.imag], 1)).chunk(2, 1)
        mixed = torch.fft.irfft2(torch.complex(real, imaginary), x.shape[2:], norm="ortho")
        return self.widen(x + mixed)


class Preprocess(nn.Module):
    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        small = v2.functional.resize(frame, [224, 224], antialias=True)
        return v2.functional.normalize(small, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def resize_1080p() -> Model:
    return lifelike(Preprocess(), torch.rand(1, 3, 1080, 1920))


def fourier_block() -> Model:
    """As in LaMa, for a picture of 512 by 512."""
    return lifelike(SpectralTransform(384), torch.randn(1, 384, 64, 64))


def fsrcnn() -> Model:
    """Triples the luminance of a picture of 256 by 256."""
    layers: list[nn.Module] = []
    for a, b, size in [(1, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)]:
        layers += [nn.Conv2d(a, b, size, padding=size // 2), nn.PReLU(b)]
    module = nn.Sequential(*layers, nn.ConvTranspose2d(56, 1, 9, 3, 4, 2))
    return lifelike(module, photographs(1, 256).mean(1, keepdim=True))


def swin2sr() -> Model:
    """The lightweight form, with 8 of its 24 layers, on a tile of 64 by 64."""
    from transformers import Swin2SRConfig, Swin2SRForImageSuperResolution

    config = Swin2SRConfig(
        embed_dim=60, depths=[4, 4], num_heads=[6, 6], upsampler="pixelshuffledirect"
    )
    return transformer(Swin2SRForImageSuperResolution(config), pixel_values=photographs(1, 64))
