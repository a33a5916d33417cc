"""Optical flow and depth."""

import torchvision

from bench.models import Model, photographs
from bench.wide.families.common import Leaf, lifelike, transformer


def raft() -> Model:
    """RAFT-small, with four updates."""
    module = Leaf(torchvision.models.optical_flow.raft_small(), -1, num_flow_updates=4)
    frame = photographs(1, 256).tanh()
    return lifelike(module, frame, frame.roll((2, 3), (2, 3)))


def depth_anything() -> Model:
    """The small one, at about half of the usual size."""
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

    # The metric head ends in a sigmoid. With random weights, the other's ReLU may leave only zeros.
    module = DepthAnythingForDepthEstimation(DepthAnythingConfig(depth_estimation_type="metric"))
    return transformer(module, pixel_values=photographs(1, 252))
