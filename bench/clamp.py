"""A quantized clamp alone: as it is exported, and on PyTorch's own quantized engines."""

import functools
from collections.abc import Callable

import torch
import torch.ao.quantization.fx._decomposed

from bench.models import Model

ENGINES = ("qnnpack", "x86")
SCALE, ZERO_POINT = 0.05, 120
LOW, HIGH = -1.0, 3.0


class Clamp(torch.nn.Module):
    def forward(self, integers: torch.Tensor) -> torch.Tensor:
        ops, coding = torch.ops.quantized_decomposed, (SCALE, ZERO_POINT, 0, 255, torch.uint8)
        reals = ops.dequantize_per_tensor(integers, *coding)
        return ops.quantize_per_tensor(reals.clamp(LOW, HIGH), *coding)


def model() -> Model:
    torch.manual_seed(0)
    return Model(Clamp(), (torch.randint(256, (1000, 1000), dtype=torch.uint8),))


def as_quantized(engine: str, integers: torch.Tensor) -> torch.Tensor:
    torch.backends.quantized.engine = engine
    return torch._make_per_tensor_quantized_tensor(integers, SCALE, ZERO_POINT)


def on_engine(engine: str) -> tuple[Callable[[torch.Tensor], torch.Tensor], ...]:
    """The function to time, and what makes its input."""
    clamp = functools.partial(torch.clamp, min=LOW, max=HIGH)
    return clamp, functools.partial(as_quantized, engine)
