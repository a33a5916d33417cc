"""The recipe for pictures. How a processor prepares them is found by trying it."""

import itertools
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from .._errors import Error
from .._program import Program
from .plan import Plan, Way, carrier, require_close, trace, with_description
from .source import Source
from .texts import describe_labels

Prepare = Callable[[Any], Tensor]

# Pillow and torchvision round a resized byte differently.
MOST_LEVELS = 2.5


class Looker(torch.nn.Module):
    def __init__(self, model: Any, classifies: bool) -> None:
        super().__init__()
        self.model, self.classifies = model, classifies

    def forward(self, pixels: Tensor) -> Tensor:
        if not isinstance(self.model, transformers.PreTrainedModel):
            features = self.model.forward_features(pixels)
            return self.model.forward_head(features, pre_logits=not self.classifies)
        result = self.model(pixel_values=pixels)
        if self.classifies:
            return result.logits
        pooled = result.get("image_embeds", result.get("pooler_output"))
        return result.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def _picture(array: Any) -> Any:
    from PIL import Image

    return Image.fromarray(np.asarray(array, np.uint8))


def _processor(source: Source) -> tuple[Prepare, dict[str, Any]]:
    """With its settings."""
    given = source.given_processor
    if given is None and not isinstance(source.model, transformers.PreTrainedModel):
        import timm

        settings = timm.data.resolve_model_data_config(source.model)
        transform = timm.data.create_transform(**settings)
        return lambda array: transform(_picture(array))[None], settings
    given = given or source.load(transformers.AutoImageProcessor, "image processor")
    settings = given.to_dict() | getattr(given, "data_config", {})
    return lambda array: given(images=_picture(array), return_tensors="pt").pixel_values, settings


def _describe_colours(prepare: Prepare) -> dict[str, Any]:
    colours = (0, 0, 0), (255, 255, 255), (255, 0, 0)
    black, white, red = (prepare(np.full((64, 64, 3), c))[0, :, 0, 0].double() for c in colours)
    return {
        "scale": ((white - black) / 255).expand(3).tolist(),
        "shift": black.expand(3).tolist(),
        "blue_first": len(red) == 3 and bool(red[0] == black[0]),
    }


def _framings(settings: dict[str, Any], height: int, width: int) -> Iterator[dict[str, Any]]:
    size = dict(settings.get("size") or {})
    sides = (size.get("height") or height, size.get("width") or width), (height, width)
    shares = 1, settings.get("crop_pct") or 1, 224 / 256
    for (high, wide), share in dict.fromkeys(itertools.product(sides, shares)):
        yield {"height": int(high / share), "width": int(wide / share)}
        yield {"shortest": int((size.get("shortest_edge") or min(high, wide)) / share)}


def _describe(prepare: Prepare, settings: dict[str, Any]) -> tuple[dict[str, Any], Tensor]:
    """Gives an input too."""
    random = np.random.default_rng(0)
    sizes = (333, 500), (405, 298), (150, 207), (300, 351)
    arrays = [random.integers(64, 192, (*size, 3)) for size in sizes]
    expected = list(map(prepare, arrays))
    if expected[0].ndim != 4 or any(x.shape != expected[0].shape for x in expected):
        raise Error("the image processor does not make one input of one size from each picture")
    colours, reader = _describe_colours(prepare), carrier(expected[0])
    level = max(map(abs, colours["scale"]))
    filters = "bilinear", "bicubic", "lanczos"
    tries = itertools.product(_framings(settings, *expected[0].shape[2:]), filters, (False, True))
    with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
        paths = [Path(folder, f"{index}.png") for index in range(len(arrays))]
        for array, path in zip(arrays, paths, strict=True):
            _picture(array).save(path)
        for framing, name, rounds in tries:
            about = colours | framing | {"filter": name, "rounds_margins": rounds}
            trial = reader.attach(with_description({"picture": about}, {}))
            try:
                pairs = zip(map(trial.prepare, paths), expected, strict=True)
                if all(np.abs(a - b.numpy()).max() <= MOST_LEVELS * level for a, b in pairs):
                    return about, expected[0]
            except Error:
                continue  # it would crop more than there is
    raise Error(
        "the image processor does more than resize, crop and scale, so it cannot be attached"
    )


def _timm_labels(model: Any) -> Any:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = model.pretrained_cfg.get("label_names")
    if not names and (subset := infer_imagenet_subset(model)):
        names = list(map(ImageNetInfo(subset).index_to_description, range(model.num_classes)))
    return types.SimpleNamespace(id2label=dict(enumerate(names or ())))


def plan(source: Source, asked: int | None) -> Plan:
    if asked:
        raise Error("--context counts tokens, and this model takes pictures")
    module = Looker(source.model, source.task == "image-classification")
    picture, example = _describe(*_processor(source))
    expected = module(example)
    about = {"picture": picture, "width": expected.shape[1]}
    if module.classifies:
        config = getattr(source.model, "config", None) or _timm_labels(source.model)
        about |= describe_labels(config, expected.shape[1])

    def check(program: Program) -> None:
        require_close(program(example), expected, "on a picture")

    return Plan(
        about, {}, [Way("for one picture", lambda: {"forward": trace(module, example)}, check)]
    )
