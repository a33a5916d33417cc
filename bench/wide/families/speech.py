"""Recognition, enhancement and synthesis of speech."""

import torch
from torch import nn

from bench.models import Model, chirp
from bench.wide.families.common import Leaf, lifelike, transformer

RATE = 16000


class Denoiser(nn.Module):
    """Masks the magnitudes of a short-time Fourier transform, and keeps the phases."""

    def __init__(self, size: int = 512, width: int = 256) -> None:
        super().__init__()
        self.size, self.hop = size, size // 4
        self.window = nn.Buffer(torch.hann_window(size))
        self.recurrent = nn.GRU(size // 2 + 1, width, 2, batch_first=True)
        self.mask = nn.Linear(width, size // 2 + 1)

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(sound, self.size, self.hop, window=self.window, return_complex=True)
        magnitude, phase = spectrum.abs(), torch.atan2(spectrum.imag, spectrum.real)
        magnitude = magnitude * self.mask(
            self.recurrent(magnitude.log1p().transpose(1, 2))[0]
        ).sigmoid().transpose(1, 2)
        clean = torch.complex(magnitude * phase.cos(), magnitude * phase.sin())
        return torch.istft(clean, self.size, self.hop, window=self.window, length=sound.shape[1])


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 32)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(features)[0]).log_softmax(-1)


def stft_denoiser() -> Model:
    return lifelike(Denoiser(), chirp(2 * RATE)[None])


def bilstm() -> Model:
    return lifelike(Recognizer(), torch.randn(1, 100, 80))


def conformer() -> Model:
    """Six layers with relative positions, on the 250 frames of ten seconds."""
    from transformers import Wav2Vec2ConformerConfig, Wav2Vec2ConformerModel

    config = Wav2Vec2ConformerConfig(
        hidden_size=256,
        intermediate_size=1024,
        num_attention_heads=4,
        num_hidden_layers=6,
        max_source_positions=500,
    )
    encoder = Wav2Vec2ConformerModel(config).encoder
    return lifelike(Leaf(encoder), torch.randn(1, 250, 256), transformer=True)


def hifigan() -> Model:
    """HiFi-GAN V2, making two seconds."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(
        upsample_initial_channel=128,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
    )
    module = SpeechT5HifiGan(config)
    for part in module.modules():
        if isinstance(part, nn.Conv1d | nn.ConvTranspose1d):
            part.reset_parameters()  # its own weights are so small that only biases would count
    first, *rest = ((torch.randn(1, 172, 80),) for _ in range(3))
    model = lifelike(module, *first)
    model.calibration = rest
    return model


def wav2vec2() -> Model:
    """The base model with 4 of its 12 layers, on two seconds."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    module = Wav2Vec2ForCTC(Wav2Vec2Config(num_hidden_layers=4))
    return transformer(module, input_values=4 * chirp(2 * RATE)[None])
