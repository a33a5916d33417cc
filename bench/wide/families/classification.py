"""Classifiers of pictures and of text."""

import torchvision

from bench.models import Model
from bench.wide.families.common import on_photograph, sentence, transformer


def resnet18_f16() -> Model:
    model = on_photograph(torchvision.models.resnet18(), 224)
    model.module.half()
    model.inputs = (model.inputs[0].half(),)
    return model


def convnext() -> Model:
    import timm

    return on_photograph(timm.create_model("convnext_nano"), 224)


def electra() -> Model:
    """ELECTRA-small, on 128 tokens."""
    from transformers import ElectraConfig, ElectraForTokenClassification

    return transformer(ElectraForTokenClassification(ElectraConfig()), **sentence(128))
