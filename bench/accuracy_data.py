"""Exports the models of bench.accuracy, each with inputs to calibrate on and others to judge by.

    python -m bench.accuracy_data CACHE NAME

The two sets come from different photographs or texts, all of which ship in packages.
"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import matplotlib.cbook
import numpy as np
import skimage
import sklearn.datasets
import timm
import torch
import transformers
from torchvision.transforms import v2

from bench.models import Inputs, Keywords

Prepared = tuple[torch.nn.Module, Inputs, Inputs]


def calibration_photographs() -> list[np.ndarray]:
    with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
        portrait = skimage.io.imread(file)
    return [*sklearn.datasets.load_sample_images().images, portrait, skimage.data.rocket()]


def held_out_photographs() -> list[np.ndarray]:
    data = skimage.data
    photographer = skimage.color.gray2rgb(data.camera())
    return [data.astronaut(), data.cat(), data.coffee(), data.stereo_motorcycle()[0], photographer]


def crops(photographs: list[np.ndarray], count: int, size: int) -> Inputs:
    crop = v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=(0.3, 1)),
            v2.RandomHorizontalFlip(),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    images = [torch.tensor(photograph).permute(2, 0, 1) / 255 for photograph in photographs]
    return (torch.stack([crop(images[i % len(images)]) for i in range(count)]).contiguous(),)


def paragraphs(texts: list[str], count: int) -> list[str]:
    """Those that are mostly words, evenly spread over the texts."""
    found = [" ".join(part.split()) for text in texts for part in text.split("\n\n")]
    prose = [p for p in found if len(p) > 60 and len(re.findall("[a-z ]", p)) > 0.9 * len(p)]
    prose = list(dict.fromkeys(prose))
    return prose[:: max(1, len(prose) // count)][:count]


def resnet50() -> Prepared:
    module = timm.create_model("resnet50.a1_in1k", pretrained=True)
    return (
        module,
        crops(calibration_photographs(), 100, 224),
        crops(held_out_photographs(), 40, 224),
    )


def minilm() -> Prepared:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def tokens(texts: list[str]) -> Inputs:
        batch = tokenizer(
            texts, padding="max_length", truncation=True, max_length=128, return_tensors="pt"
        )
        return batch.input_ids, batch.attention_mask

    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    folder = Path(sklearn.datasets.__file__).with_name("descr")
    descriptions = [path.read_text() for path in sorted(folder.glob("*.rst"))]
    return (
        Keywords(model, ["input_ids", "attention_mask"]),
        tokens(paragraphs(list(topics.values()), 64)),
        tokens(paragraphs(descriptions, 64)),
    )


class Detector(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detr = transformers.AutoModelForObjectDetection.from_pretrained(
            "facebook/detr-resnet-50"
        )

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        result = self.detr(pixel_values=pixels)
        return [result.logits, result.pred_boxes]


def detr() -> Prepared:
    return (
        Detector(),
        crops(calibration_photographs(), 16, 480),
        crops(held_out_photographs(), 30, 480),
    )


@torch.no_grad()
def save(folder: Path, name: str) -> None:
    torch.manual_seed(0)
    module, calibration, held_out = {"resnet50": resnet50, "minilm": minilm, "detr": detr}[name]()
    calls = list(zip(*(tensor.split(1) for tensor in held_out), strict=True))
    results = [module.eval()(*call) for call in calls]
    columns = zip(*(r if isinstance(r, list) else [r] for r in results), strict=True)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "calibration.npz", *calibration)
    np.savez(folder / "held_out.npz", *held_out)
    np.savez(folder / "expected.npz", *map(torch.cat, columns))
    example = tuple(tensor.clone() for tensor in calls[0])
    torch.export.save(torch.export.export(module, example), folder / "partial.pt2")
    (folder / "partial.pt2").rename(folder / "model.pt2")


if __name__ == "__main__":
    save(Path(sys.argv[1]) / sys.argv[2], sys.argv[2])
