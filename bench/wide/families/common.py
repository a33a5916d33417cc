"""From a fresh module to a model of the benchmark."""

import copy
import itertools
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.utils import _pytree as pytree

from bench import models
from bench.models import Inputs, Keywords, Model, photographs
from bench.wide.eager import widen


class EagerModel(Model):
    def expected(self, inputs: Inputs) -> Any:
        """Eager's result in float32."""
        return copy.deepcopy(self.module).float()(*map(widen, inputs))


class Leaf(nn.Module):
    """Returns one of a model's tensors: the one that its users want."""

    def __init__(self, model: nn.Module, index: int = 0, **arguments: Any) -> None:
        super().__init__()
        self.model, self.index, self.arguments = model, index, arguments

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return pytree.tree_leaves(self.model(*inputs, **self.arguments))[self.index]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model of transformers registers its outputs in `__init__`, which unpickling skips."""
        super().__setstate__(state)
        for part in self.modules():
            if hasattr(part, "_can_record_outputs"):
                from transformers.utils.output_capturing import _CAN_RECORD_REGISTRY

                _CAN_RECORD_REGISTRY[part] = part._can_record_outputs


def lifelike(module: nn.Module, *inputs: torch.Tensor, transformer: bool = False) -> Model:
    """Weight norms are folded, as they are before a model is deployed."""
    for part in list(filter(parametrize.is_parametrized, module.modules())):
        parametrize.remove_parametrizations(part, "weight")
        part._load_state_dict_pre_hooks.clear()  # the weight norm leaves one that cannot be pickled
    models.wake_branches(module)
    return EagerModel(models.make_lifelike(module, inputs), inputs, transformer=transformer)


def on_photograph(module: nn.Module, size: int, transformer: bool = False) -> Model:
    """A batch norm after global pooling needs two pictures to have a variance."""
    model = lifelike(module, photographs(2, size), transformer=transformer)
    model.inputs = (model.inputs[0][:1].clone(),)
    return model


def transformer(module: nn.Module, **inputs: torch.Tensor) -> Model:
    """A model of Hugging Face's, which takes its inputs by name."""
    return lifelike(Leaf(Keywords(module, list(inputs))), *inputs.values(), transformer=True)


def perceptron(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain.from_iterable(layers))[:-1]


def sentence(length: int) -> dict[str, torch.Tensor]:
    mask = torch.arange(length)[None] < length - 8
    return {"input_ids": torch.randint(1000, 30000, (1, length)), "attention_mask": mask.long()}


def graph(nodes: int, edges: int, features: int) -> Inputs:
    """Features and edges. Each edge goes both ways, and each node has one to itself."""
    pairs = torch.randint(nodes, (2, edges // 2))
    loops = torch.arange(nodes).expand(2, -1)
    return torch.randn(nodes, features), torch.cat([pairs, pairs.flip(0), loops], 1)
