"""Whether our outputs are eager's. This catches a wrong kernel; the tests hold the last bits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .data import Tensor

TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Check(NamedTuple):
    """What is compared of each output, and how closely if not as its type says."""

    summary: Callable[[Tensor], Tensor] = lambda output: output
    tolerance: float | None = None
    any_type: bool = False
    ties: float = 0
    """The share of integers that may be rounded the other way."""


def quantiles(output: Tensor) -> Tensor:
    return torch.from_numpy(np.quantile(output.double().numpy(), [0.1, 0.25, 0.5, 0.75, 0.9]))


VALUES = Check()
# For an operator whose export records another type than eager gives.
VALUES_OF_ANY_TYPE = Check(any_type=True)
# For a sum of floats that is rounded to an integer, where the order of the sum decides a tie.
ROUNDED = Check(ties=0.001)
SHAPE = Check(lambda output: torch.tensor(output.shape))
DISTRIBUTION = Check(quantiles, 0.05)
# Singular vectors and eigenvectors have no fixed sign, and general eigenvalues no fixed order.
MAGNITUDES = Check(torch.abs, 0.02)
SORTED_MAGNITUDES = Check(lambda output: output.abs().flatten().sort().values, 0.02)


def mismatches(ours: Tensor, expected: Tensor, check: Check) -> Tensor:
    """Integers must be equal. A float may err in proportion to its size plus the mean size."""
    if expected.is_complex():
        ours, expected = torch.view_as_real(ours), torch.view_as_real(expected)
    if not expected.is_floating_point():
        wrong = ours != expected
        if wrong.sum() < check.ties * wrong.numel():
            return (ours.long() - expected.long()).abs() > 1
        return wrong
    tolerance = check.tolerance or TOLERANCES[expected.dtype]
    typical = expected.abs().nan_to_num_(0, 0, 0).mean(dtype=torch.float64).item()
    return ~torch.isclose(ours, expected, tolerance, tolerance * typical, equal_nan=True)


def difference(outputs: Sequence[Tensor], eager: Sequence[Tensor], check: Check) -> str:
    """Describes the first output that is wrong. It is empty if none is."""
    if len(outputs) != len(eager):
        return f"{len(outputs)} outputs, where eager has {len(eager)}"
    for index, (ours, expected) in enumerate(zip(outputs, eager, strict=True)):
        ours = ours.to(expected.dtype) if check.any_type else ours
        if (ours.dtype, ours.shape) != (expected.dtype, expected.shape):
            return (
                f"output {index} is {ours.dtype}{list(ours.shape)}, "
                f"where eager's is {expected.dtype}{list(expected.shape)}"
            )
        ours, expected = check.summary(ours), check.summary(expected)
        if torch.equal(ours, expected):
            continue
        wrong = mismatches(ours, expected, check)
        if wrong.any():
            if expected.is_complex():
                wrong = wrong.any(-1)
            return (
                f"output {index} differs in {int(wrong.sum())} of {wrong.numel()}: "
                f"{ours[wrong][0].item()}, where eager has {expected[wrong][0].item()}"
            )
    return ""
