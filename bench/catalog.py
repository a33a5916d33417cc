"""The models of the zoo. Those without pretrained weights get lifelike random ones."""

import itertools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers
from torch import nn

from bench import models
from bench.models import Keywords, Model, chirp, photographs
from examples.export.detector import SIZE, Detector
from examples.export.streaming import CHUNK, KeywordSpotter

LARGEST_DRAWN = 30e6  # parameters
SMALL_DECODER = {
    "vocab_size": 4096,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
SMALL_ENCODER: dict[str, Any] = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
}


class Entry(NamedTuple):
    family: str
    pretrained: bool
    build: Callable[[], Model]


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        block = torchvision.ops.Conv2dNormActivation
        self.down = nn.ModuleList(
            nn.Sequential(block(a, b), block(b, b)) for a, b in itertools.pairwise((3, *widths))
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.down:
            x = down(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(4096, 128)
        self.lstm = nn.LSTM(128, 128, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(256, 17)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embed(tokens))[0]).log_softmax(-1)


def super_resolution() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2, padding_mode="reflect"),
        nn.InstanceNorm2d(64, affine=True),
        nn.PReLU(64),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(32, 27, 3, padding=1),
        nn.PixelShuffle(3),
    )


def lifelike(module: nn.Module, inputs: models.Inputs) -> nn.Module:
    models.wake_branches(module)
    return models.make_lifelike(module, inputs)


def vision(family: str, make: Callable[[], nn.Module], size: int = 128) -> Entry:
    def build() -> Model:
        return Model(lifelike(make(), (photographs(4, size),)), (photographs(1, size),))

    return Entry(family, False, build)


def from_torchvision(family: str, name: str, size: int = 128, **options: Any) -> Entry:
    return vision(family, lambda: torchvision.models.get_model(name, **options), size)


def from_timm(family: str, name: str, size: int = 128, **options: Any) -> Entry:
    return vision(family, lambda: timm.create_model(name, **options), size)


def sentence(length: int = 32) -> dict[str, torch.Tensor]:
    mask = torch.arange(length)[None] < length - 5
    return {"input_ids": torch.randint(1000, 4000, (1, length)), "attention_mask": mask.long()}


def translation() -> dict[str, torch.Tensor]:
    return {**sentence(), "decoder_input_ids": torch.randint(1000, 4000, (1, 8))}


def picture(size: int = 224) -> dict[str, torch.Tensor]:
    return {"pixel_values": photographs(1, size)}


def speech() -> dict[str, torch.Tensor]:
    extract = transformers.WhisperFeatureExtractor()
    features = extract(chirp(80000).numpy(), sampling_rate=16000, return_tensors="pt")
    return {**features, "decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363]])}


Inputs = Callable[[], dict[str, torch.Tensor]]


def with_keywords(model: Any, inputs: dict[str, torch.Tensor]) -> Model:
    for module in model.modules():
        if hasattr(module, "config"):
            module.config.use_cache = False
    return Model(Keywords(model, list(inputs)).eval(), tuple(inputs.values()))


def pretrained(family: str, name: str, inputs: Inputs, task: str = "") -> Entry:
    def build() -> Model:
        loader = getattr(transformers, f"AutoModel{task}")
        return with_keywords(loader.from_pretrained(name, dtype=torch.float32), inputs())

    return Entry(family, True, build)


def from_config(family: str, kind: str, inputs: Inputs, task: str = "", **config: Any) -> Entry:
    def build() -> Model:
        loader = getattr(transformers, f"AutoModel{task}")
        module = loader.from_config(transformers.AutoConfig.for_model(kind, **config))
        model = with_keywords(module, inputs())
        lifelike(model.module, model.inputs)
        return model

    return Entry(family, False, build)


def detector() -> Model:
    ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    photos = photographs(4, SIZE).sigmoid()
    inputs = 2 * photos - 1
    features = list(models.make_lifelike(ssd.backbone, (inputs,))(inputs).values())
    logits = models.make_lifelike(ssd.head, (features,))(features)["cls_logits"]
    for level in ssd.head.classification_head.module_list:
        level[-1].weight.data /= logits.std()  # or no class stands out
    image = photos[0].clone()
    scores = Detector(ssd, threshold=0)(image)["scores"]
    # Between two scores, so that it drops some candidates and a rounding error decides nothing.
    return Model(Detector(ssd, threshold=float(scores[20:22].mean())).eval(), (image,))


def video() -> Model:
    from torchvision.models.video import resnet

    blocks = [resnet.Conv2Plus1D] * 4
    module = resnet.VideoResNet(resnet.BasicBlock, blocks, [1, 1, 1, 1], resnet.R2Plus1dStem)
    clips = photographs(16, 48).unflatten(0, (4, 4)).transpose(1, 2).contiguous()
    return Model(lifelike(module, (clips,)), (clips[:1].clone(),))


def torch_transformer() -> Model:
    module = nn.Transformer(128, 4, 2, 2, 512, batch_first=True)
    inputs = (torch.randn(1, 48, 128), torch.randn(1, 16, 128))
    return Model(lifelike(module, inputs), inputs)


CATALOG = {
    "bert": pretrained("text encoder", "google-bert/bert-base-uncased", sentence),
    "distilbert": pretrained("text encoder", "distilbert/distilbert-base-uncased", sentence),
    "roberta": pretrained("text encoder", "FacebookAI/roberta-base", sentence),
    "minilm": Entry("text encoder", True, models.minilm),
    "albert": from_config("text encoder", "albert", sentence, **SMALL_ENCODER),
    "mpnet": from_config("text encoder", "mpnet", sentence, **SMALL_ENCODER),
    "deberta_v2": from_config(
        "text encoder",
        "deberta-v2",
        sentence,
        vocab_size=4096,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
        **SMALL_ENCODER,
    ),
    "lstm_tagger": Entry(
        "recurrent", False, lambda: Model(Tagger().eval(), (sentence()["input_ids"],))
    ),
    "gpt2": pretrained("language model", "openai-community/gpt2", sentence, "ForCausalLM"),
    "llama": from_config("language model", "llama", sentence, "ForCausalLM", **SMALL_DECODER),
    "qwen3": from_config("language model", "qwen3", sentence, "ForCausalLM", **SMALL_DECODER),
    "gemma2": from_config("language model", "gemma2", sentence, "ForCausalLM", **SMALL_DECODER),
    "t5": pretrained("sequence to sequence", "google-t5/t5-small", translation, "ForSeq2SeqLM"),
    "torch_transformer": Entry("sequence to sequence", False, torch_transformer),
    "whisper": pretrained("speech", "openai/whisper-tiny", speech, "ForSpeechSeq2Seq"),
    "wav2vec2": pretrained(
        "speech",
        "facebook/wav2vec2-base-960h",
        lambda: {"input_values": 4 * chirp(16000)[None]},
        "ForCTC",
    ),
    "keyword_spotter": Entry(
        "streaming speech", False, lambda: Model(KeywordSpotter().eval(), (chirp(CHUNK),))
    ),
    "vit": pretrained(
        "vision transformer", "google/vit-base-patch16-224", picture, "ForImageClassification"
    ),
    "dinov2": pretrained("vision transformer", "facebook/dinov2-small", picture),
    "swin": from_timm(
        "vision transformer", "swin_tiny_patch4_window7_224", 224, depths=(2, 2, 2, 2)
    ),
    "mobilevit": from_timm("vision transformer", "mobilevit_xxs"),
    "mlp_mixer": from_timm("MLP", "mixer_s32_224", 224),
    "resnet50": Entry("CNN", True, models.resnet50),
    "convnext": from_timm("CNN", "convnext_atto"),
    "efficientnet_b0": from_torchvision("CNN", "efficientnet_b0"),
    "mobilenetv2": from_torchvision("CNN", "mobilenet_v2"),
    "mobilenetv3": from_torchvision("CNN", "mobilenet_v3_large"),
    "shufflenetv2": from_torchvision("CNN", "shufflenet_v2_x1_0"),
    "squeezenet": from_torchvision("CNN", "squeezenet1_1"),
    "densenet": vision("CNN", lambda: torchvision.models.DenseNet(block_config=(3, 4, 6, 4))),
    "googlenet": from_torchvision("CNN", "googlenet", aux_logits=False, init_weights=False),
    "regnet": from_torchvision("CNN", "regnet_y_400mf"),
    "r2plus1d": Entry("video", False, video),
    "detr": pretrained("detection", "facebook/detr-resnet-50", picture, "ForObjectDetection"),
    "ssdlite": Entry("detection", False, detector),
    "unet": vision("segmentation", UNet),
    "deeplabv3": from_torchvision(
        "segmentation", "deeplabv3_mobilenet_v3_large", weights_backbone=None
    ),
    "segformer": from_config(
        "segmentation", "segformer", lambda: picture(128), "ForSemanticSegmentation"
    ),
    "super_resolution": vision("image to image", super_resolution, 96),
    "clip": from_config(
        "image and text",
        "clip",
        lambda: {**sentence(), **picture()},
        text_config=SMALL_ENCODER,
        vision_config=SMALL_ENCODER,
    ),
}


def draw_from_timm(count: int, seed: int) -> dict[str, Entry]:
    """Architectures taken at random from those of up to LARGEST_DRAWN parameters."""
    names = timm.list_models()
    random.Random(seed).shuffle(names)
    drawn: dict[str, Entry] = {}
    for name in names:
        if len(drawn) == count:
            break
        with torch.device("meta"):
            module = timm.create_model(name)
        if sum(parameter.numel() for parameter in module.parameters()) <= LARGEST_DRAWN:
            drawn[name] = from_timm("drawn from timm", name, module.default_cfg["input_size"][-1])
    return drawn
