"""Puts a model in the cache in every runtime's form, with the recipes of `bench.recipes`."""

import copy
import importlib
from pathlib import Path

import torch

from bench import recipes
from bench.models import Model
from bench.recipes import Source
from bench.wide import eager
from bench.wide.catalog import FAMILY_OF


def remove_capturing_hooks(module: torch.nn.Module) -> None:
    """Those of transformers cannot be pickled. The next call installs them again."""
    for owner in module.modules():
        if vars(owner).pop("_output_capturing_hooks_installed", False):
            for part in owner.modules():
                part._forward_hooks.clear()


def for_pytorch(source: Source, quantized: bool, folder: Path) -> None:
    """In float32 whatever the model's type, as the other peers compute: it is faster on a CPU."""
    if quantized:
        raise NotImplementedError("eager PyTorch has no int8 recipe")
    module = copy.deepcopy(source.model.module).float()
    remove_capturing_hooks(module)
    torch.save((module, eager.widen), folder / "eager.pt")
    if any(isinstance(part, torch.nn.Conv2d | torch.nn.Conv3d) for part in module.modules()):
        for parameter in module.parameters():
            parameter.data = eager.channels_last(parameter.data)
        torch.save((module, eager.channels_last), folder / "channels-last.pt")


def for_openvino(source: Source, quantized: bool, folder: Path) -> None:
    """It reads both ONNX and PyTorch's export, and each has operators that the other lacks."""
    try:
        recipes.for_openvino(source, quantized, folder)
    except Exception:
        if quantized:
            raise
        other = copy.copy(source)
        other.model = copy.copy(source.model)
        other.model.transformer = not source.model.transformer
        for path in folder.glob("plain.*"):
            path.unlink()
        recipes.for_openvino(other, quantized, folder)


CONVERTERS = recipes.CONVERTERS | {"openvino": for_openvino, "pytorch": for_pytorch}


@torch.no_grad()
def build(name: str) -> Model:
    family = importlib.import_module(f"bench.wide.families.{FAMILY_OF[name]}")
    torch.manual_seed(0)
    return getattr(family, name)()


def convert(cache: Path, name: str, parts: list[str]) -> None:
    """`parts` are of the form PRECISION/RUNTIME."""
    torch.set_num_threads(1)  # models are converted side by side
    recipes.convert(Source(build(name), cache / name), parts, CONVERTERS)
