"""The benchmark's models, and how a model is saved with its inputs and PyTorch's outputs.

python -m bench.models FOLDER NAME...
"""

import argparse
import contextlib
import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from bench.results import FLOAT_TOLERANCE

Inputs = tuple[torch.Tensor, ...]

TEXT = (
    "A lighthouse keeper climbed the stairs every evening to trim the wick and wind the clockwork "
    "that turned the lens. Ships far out at sea counted the seconds between its flashes, and knew "
    "from them which headland they were passing. In winter, when fog hid the beam, he rang a bell "
    "by hand until morning. Supplies came by boat once a month: oil, flour, tea, newspapers that "
    "were already old, and sometimes a letter from his sister, who kept bees in a valley inland. "
)
CALIBRATION_TEXT = (
    "The night train left the capital at ten, with four sleeping cars and a van full of mail. Its "
    "driver had worked the line for 31 years, and could tell each bridge by the sound it made. Why "
    "does bread rise? Yeast feeds on the sugars in the dough, and the gas that it gives off is "
    "trapped by a web of protein. The committee will meet again on Tuesday to vote on the budget, "
    "which cuts spending on roads by 4% and raises the price of water. To replace the battery, "
    "switch the device off, remove both screws, and lift the cover gently from the left-hand side. "
)


@dataclass
class Model:
    """A module in eval mode, with inputs to check it on and others to calibrate it with."""

    module: torch.nn.Module
    inputs: Inputs
    calibration: list[Inputs] = field(default_factory=list)
    transformer: bool = False
    more_inputs: list[Inputs] = field(default_factory=list)  # one says little about int8's error

    def expected(self, inputs: Inputs) -> Any:
        """PyTorch's float32 result; or its float64 one, if rounding takes half of the tolerance."""
        wide = (tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs)
        single, double = self.module(*inputs), copy.deepcopy(self.module).double()(*wide)
        pairs = zip(pytree.tree_leaves(single), pytree.tree_leaves(double), strict=True)
        error = max((a - b).abs().max() / b.abs().max() for a, b in pairs)
        return double if error > FLOAT_TOLERANCE / 2 else single


class Keywords(torch.nn.Module):
    """Calls a Hugging Face model with its inputs by name, and returns its tensors."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def photographs(count: int, size: int = 224) -> torch.Tensor:
    """Normalized crops of the two photographs that ship with scikit-learn."""
    from sklearn.datasets import load_sample_images
    from torchvision.transforms import v2

    images = [torch.tensor(image).permute(2, 0, 1) / 255 for image in load_sample_images().images]
    crop = v2.Compose(
        [v2.RandomResizedCrop(size), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    return torch.stack([crop(images[i % len(images)]) for i in range(count)]).contiguous()


def chirp(samples: int, pitch: float = 200) -> torch.Tensor:
    """A wavering tone in a little noise, at 16 kHz."""
    time = torch.arange(samples) / 16000
    tone = torch.sin(2 * torch.pi * pitch * (time + 0.1 * torch.sin(3 * time)))
    return 0.3 * tone + 0.02 * torch.randn(samples)


def set_statistics(norm: Any, inputs: Inputs) -> None:
    """Near those of the input at hand, so that the signal neither dies out nor grows."""
    channels = inputs[0].transpose(0, 1).flatten(1)
    variance = channels.var(1) + 0.1 * channels.var(1).mean()
    norm.running_mean.copy_(torch.normal(channels.mean(1), 0.1 * variance.sqrt()))
    norm.running_var.copy_(variance * torch.empty_like(variance).uniform_(0.8, 1.25))


@torch.no_grad()
def make_lifelike(module: torch.nn.Module, inputs: Inputs) -> torch.nn.Module:
    """Gives a fresh module the biases and batch-norm statistics that training would leave.

    Zero biases and unit variances hide faults from a check, and flatter a runtime that drops them.
    """
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
    with contextlib.ExitStack() as hooks:
        for norm in module.modules():
            if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
                # Centred on the activation's kink, deep random layers are chaotic, as trained
                # ones are not.
                norm.weight.uniform_(0.5, 1.0)
                norm.bias.normal_(0.7, 0.2)
                hooks.enter_context(norm.register_forward_pre_hook(set_statistics))
        module.eval()(*inputs)
    return module


def wake_branches(module: torch.nn.Module) -> None:
    """For those that start with a scale of zero, or nearly."""
    for parameter in module.parameters():
        if parameter.numel() > 1 and parameter.min() == parameter.max():
            torch.nn.init.uniform_(parameter, 0.2, 0.6)
            parameter.data /= parameter[0].numel() if parameter.dim() > 1 else 1


def classifier(module: torch.nn.Module, transformer: bool = False, size: int = 224) -> Model:
    first, *rest = ((image.clone(),) for image in photographs(12, size).split(1))
    return Model(module.eval(), first, rest[:8], transformer, rest[8:])


def text_encoder(module: torch.nn.Module, tokenizer: Any) -> Model:
    def excerpts(text: str, lengths: Sequence[int]) -> list[Inputs]:
        words = 3 * text.split()
        texts = [" ".join(words[11 * i :][:length]) for i, length in enumerate(lengths)]
        tokens = tokenizer(
            texts, padding="max_length", truncation=True, max_length=128, return_tensors="pt"
        )
        pairs = zip(tokens.input_ids.split(1), tokens.attention_mask.split(1), strict=True)
        return [(ids.clone(), mask.clone()) for ids, mask in pairs]

    first, *rest = excerpts(TEXT, (84, 128, 60, 100))
    return Model(module.eval(), first, excerpts(CALIBRATION_TEXT, range(30, 150, 15)), True, rest)


def resnet50() -> Model:
    import timm

    return classifier(timm.create_model("resnet50.a1_in1k", pretrained=True))


def mobilenetv2() -> Model:
    import torchvision

    return classifier(make_lifelike(torchvision.models.mobilenet_v2(), (photographs(4),)))


def minilm() -> Model:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return text_encoder(AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name))


def efficientnet_b0() -> Model:
    import torchvision

    return classifier(make_lifelike(torchvision.models.efficientnet_b0(), (photographs(4),)))


def vit() -> Model:
    from transformers import AutoModelForImageClassification

    module = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return classifier(module, transformer=True)


def whisper_encoder() -> Model:
    from transformers import WhisperFeatureExtractor, WhisperModel

    name = "openai/whisper-tiny"
    extract = WhisperFeatureExtractor.from_pretrained(name)
    sounds = [chirp(30 * 16000, pitch).numpy() for pitch in (200, 300, 500, 400)]
    first, *rest = (
        (extract(sound, sampling_rate=16000, return_tensors="pt").input_features,)
        for sound in sounds
    )
    encoder = WhisperModel.from_pretrained(name).encoder.eval()
    return Model(encoder, first, rest[:2], True, rest[2:])


def batched(model: Model, size: int) -> Model:
    def batch(samples: list[Inputs]) -> Inputs:
        rows = itertools.islice(itertools.cycle(samples), size)
        return tuple(map(torch.cat, zip(*rows, strict=True)))

    inputs = batch([model.inputs, *model.more_inputs])
    return Model(model.module, inputs, [batch(model.calibration)], model.transformer)


MODELS: dict[str, Callable[[], Model]] = {
    "resnet50": resnet50,
    "mobilenetv2": mobilenetv2,
    "minilm": minilm,
    "efficientnet_b0": efficientnet_b0,
    "vit": vit,
    "whisper_encoder": whisper_encoder,
    "resnet50_batch16": lambda: batched(resnet50(), 16),
    "minilm_batch16": lambda: batched(minilm(), 16),
}


def from_timm(name: str) -> Model:
    """Pretrained if the name has a tag, as resnet18.a1_in1k does."""
    import timm

    module: Any = timm.create_model(name, pretrained="." in name)
    size = module.default_cfg["input_size"][-1]
    if "." not in name:
        wake_branches(module)
        make_lifelike(module, (photographs(4, size),))
    attends = any("Attention" in type(part).__name__ for part in module.modules())
    return classifier(module, attends, size)


def from_hugging_face(name: str) -> Model:
    """A model of text, images or sound, without its head."""
    from transformers import AutoModel, AutoTokenizer

    module = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    module.config.use_cache = False
    if module.main_input_name == "pixel_values":
        return classifier(module, transformer=hasattr(module.config, "num_attention_heads"))
    if module.main_input_name == "input_values":
        first, *rest = ((4 * chirp(2 * 16000, pitch)[None],) for pitch in (200, 300, 500))
        return Model(module, first, rest, transformer=True)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return text_encoder(Keywords(module, ["input_ids", "attention_mask"]), tokenizer)


def at_random(model: Model) -> Model:
    """With fresh weights, and noise for inputs. A mask stays as it is."""

    def noise(inputs: Inputs) -> Inputs:
        first, *rest = inputs
        if first.is_floating_point():
            return (torch.randn_like(first), *rest)
        return (torch.randint_like(first, int(first.max())), *rest)

    for part in model.module.modules():
        getattr(part, "reset_parameters", lambda: None)()
    calibration, more = (
        list(map(noise, calls)) for calls in (model.calibration, model.more_inputs)
    )
    module = make_lifelike(model.module, noise(model.inputs))
    return Model(module, noise(model.inputs), calibration, model.transformer, more)


def build(name: str) -> Model:
    """`name` is one of MODELS, random/MODEL, timm/ARCHITECTURE, or a repository on Hugging Face."""
    torch.manual_seed(0)
    if name.startswith("random/"):
        return at_random(build(name.removeprefix("random/")))
    if name.startswith("timm/"):
        return from_timm(name.removeprefix("timm/"))
    return from_hugging_face(name) if "/" in name else MODELS[name]()


def channels_last(module_or_tensor: Any) -> Any:
    return module_or_tensor.to(memory_format=torch.channels_last)


def make_quantizer(name: str) -> Any:
    if name == "x86":
        from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

        return x86.X86InductorQuantizer().set_global(
            x86.get_default_x86_inductor_quantization_config()
        )
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(
        is_per_channel=True, is_dynamic=name == "dynamic"
    )
    quantizer = xnnpack.XNNPACKQuantizer()
    if name == "xnnpack":
        return quantizer.set_global(config)
    # This step turns the integers of a transformer's index arithmetic into floats.
    quantizer.transform_for_annotation = lambda model: model
    return quantizer.set_operator_type(torch.ops.aten.linear.default, config)


def quantizers(model: Model) -> tuple[str, ...]:
    return ("dynamic",) if model.transformer else ("xnnpack", "x86")


@torch.no_grad()
def quantize(model: Model, quantizer: str) -> torch.export.ExportedProgram:
    """int8 by PT2E, with weights per channel: static (xnnpack, x86) or dynamic."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    # After an export that is not strict, the x86 quantizer silently does nothing.
    strict = quantizer == "x86"
    exported = torch.export.export(copy.deepcopy(model.module), model.inputs, strict=strict)
    observed = prepare_pt2e(exported.module(), make_quantizer(quantizer))
    for inputs in model.calibration:
        observed(*inputs)
    program = torch.export.export(convert_pt2e(observed), model.inputs)
    target = torch.ops.aten.linear.default if model.transformer else torch.ops.aten.conv2d.default
    for node in program.graph.find_nodes(op="call_function", target=target):
        if not all("dequantize" in str(operand.target) for operand in node.args[:2]):
            raise RuntimeError(f"the {quantizer} quantizer left {node.name} in float")
    return program


def save_arrays(path: Path, tensors: Any) -> None:
    leaves = pytree.tree_leaves(tensors)
    np.savez(path, *(leaf.detach().numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)))


@torch.no_grad()
def save(folder: Path, name: str, program: torch.export.ExportedProgram, inputs: Inputs) -> None:
    """Writes NAME.inputs.npz, NAME.expected.npz and, last, NAME.pt2."""
    save_arrays(folder / f"{name}.inputs.npz", inputs)
    partial = folder / f"{name}.partial.pt2"
    torch.export.save(program, partial)  # before a run can change its state
    save_arrays(folder / f"{name}.expected.npz", program.module()(*inputs))
    partial.rename(folder / f"{name}.pt2")


def export_all(folder: Path, names: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    models = {name: build(name) for name in names}
    for name, model in models.items():
        program = torch.export.export(model.module, model.inputs)
        save(folder, name, program, model.inputs)
        save(folder, f"{name}-decomposed", program.run_decompositions(), model.inputs)
    for name, model in models.items():
        for quantizer in quantizers(model):
            save(folder, f"{name}-{quantizer}", quantize(model, quantizer), model.inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the benchmark's models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=list(MODELS))
    arguments = parser.parse_args()
    export_all(arguments.folder, arguments.names)


if __name__ == "__main__":
    main()
