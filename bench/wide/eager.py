"""The forms that eager PyTorch takes its inputs in. Its saved models refer to these by name."""

import torch

LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return widen(tensor).to(memory_format=LAYOUTS.get(tensor.dim(), torch.preserve_format))
