"""The sweep's cases, taken from the libraries' own lists, and the making of each."""

import collections
import itertools

import timm
import torch
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto

from sweep import inputs, shrink

MOST_WEIGHTS = 300_000_000
TIMM_PER_FAMILY = 2

# An architecture is tried with the first of these heads that it has, and failing that with none.
HEADS = """IMAGE_TEXT_TO_TEXT SPEECH_SEQ_2_SEQ CTC OBJECT_DETECTION ZERO_SHOT_OBJECT_DETECTION
    UNIVERSAL_SEGMENTATION DEPTH_ESTIMATION SEMANTIC_SEGMENTATION ZERO_SHOT_IMAGE_CLASSIFICATION
    IMAGE_CLASSIFICATION AUDIO_CLASSIFICATION VIDEO_CLASSIFICATION SEQUENCE_CLASSIFICATION
    SEQ_TO_SEQ_CAUSAL_LM CAUSAL_LM MASKED_LM"""


def transformers_classes():
    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS.split()]
    classes = {}
    for table in [*tables, modeling_auto.MODEL_MAPPING_NAMES]:
        for kind, names in table.items():
            classes.setdefault(kind, []).append(names if isinstance(names, str) else names[0])
    return classes


def timm_names():
    """timm lists each family in name order, so the smallest are found by their names."""
    sizes = ["atto", "femto", "pico", "nano", "xxs", "tiny", "xs", "mini", "small", "_t", "_s", "0"]
    families = collections.defaultdict(list)
    for family in timm.list_modules():
        for name in timm.list_models(module=family):
            rank = next((i for i, size in enumerate(sizes) if size in name), len(sizes))
            families[family].append((rank, name))
    for members in families.values():
        first_of_stem = {}
        for _, name in sorted(members, key=lambda member: member[0]):
            first_of_stem.setdefault(name.split("_")[0].rstrip("0123456789"), name)
        yield from list(first_of_stem.values())[:TIMM_PER_FAMILY]


def names():
    return [
        *(f"transformers/{kind}" for kind in sorted(transformers_classes())),
        *(f"timm/{name}" for name in timm_names()),
    ]


class Tensors(torch.nn.Module):
    """Gives only the tensors of a model's result, so that no class of its own need be saved."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, arguments):
        result = self.model(**arguments)
        result = list(result.values()) if isinstance(result, dict) else result
        return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def build(make):
    with torch.device("meta"):
        weights = sum(p.numel() for p in make().parameters())
    if weights > MOST_WEIGHTS:
        raise MemoryError(f"it still has {weights:,} weights")
    model = make().float().eval()
    # A layer whose gain starts at 0, or a bias that does, would hide its own faults.
    for parameter in model.parameters():
        if (
            parameter.is_floating_point()
            and parameter.numel()
            and parameter.std(correction=0) < 1e-6
        ):
            parameter += 0.05 * torch.randn_like(parameter)
    return Tensors(model)


def shrunk(kind, class_name, cuts):
    config = transformers.AutoConfig.for_model(kind, **shrink.needed_by(kind))
    for cut in cuts:
        cut(config)
    for part in shrink.parts_of(config):
        part.use_cache = False
        if hasattr(part, "vocab_size"):
            part.pad_token_id = getattr(part, "pad_token_id", None) or 0
    return build(lambda: getattr(transformers, class_name)(config))


def from_transformers(kind):
    """The first model that runs, with each of its inputs that it runs on."""
    first, *others = transformers_classes()[kind]
    failures = []
    for class_name, cuts in itertools.product([first, *others[-1:]], shrink.TRIES):
        try:
            model = shrunk(kind, class_name, cuts)
            guesses = list(inputs.guesses(model.model))
        except Exception as error:
            failures.append(error)
            continue
        ran = False
        for guess in guesses:
            try:
                arguments = guess()
                if model(arguments):
                    ran = True
                    yield model, arguments
            except Exception as error:
                failures.append(error)
        if ran:
            return
        if not guesses and not others:
            break
    raise failures[0] if failures else ValueError("its inputs cannot be guessed from their names")


def from_timm(name):
    model = build(lambda: timm.create_model(name, num_classes=10))
    config = model.model.pretrained_cfg
    channels, *size = config["input_size"]
    smaller = config.get("min_input_size", (0, 128, 128))[1:]
    for shape in [size] if config.get("fixed_input_size") else [smaller, size]:
        arguments = {"x": torch.randn(1, channels, *shape)}
        try:
            model(arguments)
            break
        except (RuntimeError, AssertionError):
            continue
    yield model, arguments


def variants(name):
    """A module in inference mode and its one argument; then the same with simpler arguments."""
    library, _, member = name.partition("/")
    torch.manual_seed(0)
    return (from_timm if library == "timm" else from_transformers)(member)
