"""A streaming keyword spotter for a microcontroller: one frame of features in, scores out.

python examples/export/keyword_spotter.py firmware/
"""

import sys
from collections.abc import Iterable

import torch
from torch import nn

import rushlight

FEATURES, WIDTH, KEYWORDS = 40, 128, 12


class Memory(nn.Module):
    """Gives each new frame together with the `length - 1` that came before it."""

    def __init__(self, channels: int, length: int) -> None:
        super().__init__()
        # With time before channels, as the NPU holds them, the state needs no transpose.
        self.register_buffer("past", torch.zeros(1, length - 1, channels))

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        frames = torch.cat([self.past, frame.mT], 1)
        self.past.copy_(frames[:, 1:])
        return frames.mT


class Block(nn.Sequential):
    """A causal, depthwise-separable convolution with a residual."""

    def __init__(self, kernel: int) -> None:
        super().__init__(
            Memory(WIDTH, kernel),
            nn.Conv1d(WIDTH, WIDTH, kernel, groups=WIDTH),
            nn.Conv1d(WIDTH, WIDTH, 1),
            nn.BatchNorm1d(WIDTH),
            nn.ReLU(),
        )

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        return frame + super().forward(frame)


class KeywordSpotter(nn.Module):
    """It hears the last 66 frames. Its weights are yours to train."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Memory(FEATURES, 3),
            nn.Conv1d(FEATURES, WIDTH, 3),
            nn.ReLU(),
            *(Block(kernel) for kernel in (9, 11, 15, 17)),
            Memory(WIDTH, 16),
        )
        self.classify = nn.Linear(WIDTH, KEYWORDS)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.classify(self.layers(features.view(1, FEATURES, 1)).mean(2)).softmax(-1)


def recording(frames: int) -> list[torch.Tensor]:
    """A stand-in for log-mel features: noise, and sounds that change every 20 frames."""
    sounds = 2 * torch.randn(frames // 20 + 1, 1, FEATURES)
    return [sounds[frame // 20] + torch.randn(1, FEATURES) for frame in range(frames)]


def export(spotter: KeywordSpotter) -> torch.export.ExportedProgram:
    """Do not call `spotter` first: what its buffers hold now is what every stream starts from."""
    return torch.export.export(spotter.eval(), (torch.zeros(1, FEATURES),))


def for_npu(
    exported: torch.export.ExportedProgram, calibration: Iterable[torch.Tensor]
) -> rushlight.Program:
    return rushlight.compile(
        exported,
        backend="ethos-u",
        target="ethos-u55-128",
        backend_option={"sram": "256K", "prefix": "spotter"},
        no_fallback=True,
        quantize="int8",
        calibration=calibration,  # in order, since the state carries from one frame to the next
    )


def main() -> None:
    program = for_npu(export(KeywordSpotter()), recording(200))
    print(program.explain())
    for features in recording(5):
        print(f"keyword {program(features).argmax()}")
    program.emit_c(sys.argv[1] if len(sys.argv) > 1 else "firmware")


if __name__ == "__main__":
    main()
