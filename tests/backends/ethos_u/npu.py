"""What the tests of the ethos-u backend share."""

import pytest
import torch

import rushlight
from support import explain

# One of each family: U55 and U65 share their limits, and Vela has another back end for U85.
U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"

ignore_notice = pytest.mark.filterwarnings("ignore:.*TOSA reference model")


def compile_for(archive, target=U55, **options):
    return rushlight.compile(archive, backend="ethos-u", target=target, threads=1, **options)


def npu_partitions(program):
    return [part for part in explain(program)["partitions"] if part["backend"] == "ethos-u"]


def reasons(program):
    """Why nodes were refused, but for the conversions at the edges."""
    refusals = explain(program)["refusals"]
    found = {refusal["reason"] for refusal in refusals if refusal["backend"] == "ethos-u"}
    return found - {"it has no floats, so the CPU converts them"}


def snr(actual, expected):
    return float(10 * torch.log10(expected.square().sum() / (actual - expected).square().sum()))
