"""Loads a model, and finds what it is for."""

import copy
import functools
import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.utils import cached_file

from .._errors import Error
from .plan import reason_of, tell

# Each task's classes for loading, and their tables of architectures.
HEADS = {
    "speech-recognition": {"SpeechSeq2Seq": "SPEECH_SEQ_2_SEQ", "CTC": "CTC"},
    "text-generation": {"CausalLM": "CAUSAL_LM", "ImageTextToText": "IMAGE_TEXT_TO_TEXT"},
    "text-to-text": {"Seq2SeqLM": "SEQ_TO_SEQ_CAUSAL_LM"},
    "text-classification": {"SequenceClassification": "SEQUENCE_CLASSIFICATION"},
    "image-classification": {"ImageClassification": "IMAGE_CLASSIFICATION"},
    "text-embedding": {"TextEncoding": "TEXT_ENCODING"},
    "image-embedding": {},
}
ANSWERING = "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ"


@dataclass
class Source:
    name: str  # "" if the model came from nowhere
    trusted: bool
    given_tokenizer: Any
    given_processor: Any
    task: str = ""
    model: Any = None
    missing: Sequence[str] = ()  # weights that the checkpoint lacks

    def load(self, loader: Any, what: str, **options: Any) -> Any:
        if not self.name:
            raise Error(
                f"the model does not say where its {what} is\nhelp: give {what.split()[-1]}="
            )
        try:
            return loader.from_pretrained(self.name, trust_remote_code=self.trusted, **options)
        except MemoryError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise Error(
                    f"{self.name} needs Python code of its own, which has not been run\n"
                    "help: read that code, and then give --trust-remote-code"
                ) from None
            raise Error(f"cannot load the {what} of {self.name}: {reason_of(error)}") from error

    def file(self, name: str) -> str | None:
        options = {"_raise_exceptions_for_missing_entries": False}
        options["_raise_exceptions_for_connection_errors"] = False
        return cached_file(self.name, name, **options) if self.name else None

    def read(self, name: str) -> Any:
        """A JSON file's contents, or None."""
        path = self.file(name)
        return json.loads(Path(path).read_bytes()) if path else None

    def read_for_sure(self, name: str) -> Any:
        """None only if the model has no such file, and not if the hub could not be asked."""
        found = self.read(name)
        if found is None and self.name and not os.path.isdir(self.name):
            try:
                if huggingface_hub.try_to_load_from_cache(self.name, name) is None:
                    huggingface_hub.hf_hub_download(self.name, name)
                    return self.read(name)
            except OSError as error:
                answer = getattr(error, "response", getattr(error.__cause__, "response", None))
                if answer is not None and answer.status_code in (403, 404):  # a mirror gives either
                    return None
                raise Error(
                    f"cannot learn whether {self.name} has a {name}, which decides its vectors\n"
                    "help: connect to the hub, or give a folder with all of the model's files"
                ) from error
        return found

    @functools.cached_property
    def tokenizer(self) -> Any:
        if self.given_tokenizer is not None:
            return self.given_tokenizer
        return self.load(transformers.AutoTokenizer, "tokenizer")


def _table(name: str) -> Any:
    return getattr(modeling_auto, f"MODEL_FOR_{name}_MAPPING_NAMES")


def _lists(table: str, architecture: str) -> bool:
    names = _table(table).values()
    return any(architecture in ([name] if isinstance(name, str) else name) for name in names)


def _find_task(source: Source, config: Any, architecture: str) -> str:
    own_code = getattr(config, "auto_map", {})
    found = [
        task
        for task, heads in HEADS.items()
        for head, table in heads.items()
        if _lists(table, architecture)
        or own_code.get(f"AutoModelFor{head}", "").endswith(f".{architecture}")
    ]
    if config.is_encoder_decoder and "text-generation" in found:
        found[found.index("text-generation")] = "text-to-text"
    # Some decoders that also take sound are listed with those that have an encoder.
    if not config.is_encoder_decoder and any(_lists(t, architecture) for t in ANSWERING):
        return "text-generation"
    if "text-classification" not in found and source.read("modules.json"):
        return "text-embedding"
    if found:
        return found[0]
    if architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")):
        return "text-embedding" if hasattr(config, "vocab_size") else "image-embedding"
    raise Error(
        f"no task is known for a {architecture or config.model_type}\n"
        f"help: give --task, one of {', '.join(HEADS)}; or save any model with torch.export, "
        "and use `rushlight compile`"
    )


def _loader(task: str, config: Any) -> Any:
    others = HEADS["text-to-text"] if task == "text-generation" else {}
    for head, table in (HEADS[task] | others).items():
        name = f"AutoModelFor{head}"
        if config.model_type in _table(table) or name in getattr(config, "auto_map", {}):
            return getattr(transformers, name)
    if task.endswith("embedding"):
        return transformers.AutoModel
    raise Error(f"transformers has no {task} for a model of type {config.model_type}")


def _load_model(source: Source, task: str | None) -> None:
    tell(f"loading {source.name}")
    if os.path.isfile(source.name):
        raise Error(
            f"{source.name} is a file, not a name or a folder\nhelp: `compile` takes a .pt2"
        )
    if source.name.startswith((".", "/", "~")) and not os.path.exists(source.name):
        raise Error(f"there is no folder {source.name}")
    if os.path.isdir(source.name) and not source.file("config.json"):
        raise Error(f"the folder {source.name} has no config.json")
    config = source.load(transformers.AutoConfig, "configuration")
    if config.model_type == "timm_wrapper":
        task = task or ("image-classification" if config.num_labels else "image-embedding")
    source.task = task or _find_task(source, config, (config.architectures or [""])[0])
    loader = _loader(source.task, config)
    model, found = source.load(loader, "model", dtype=torch.float32, output_loading_info=True)
    source.missing = sorted(found["missing_keys"])
    if source.task.endswith("embedding") and any(k.startswith("pooler.") for k in source.missing):
        model.pooler = None
    # Some serve only in training. Any other then fails the check, as a random one would not.
    for name, weight in model.state_dict().items():
        if name in source.missing and weight.is_floating_point():
            weight.fill_(torch.nan)
    source.model = model.eval()


def _float_copy(model: torch.nn.Module) -> torch.nn.Module:
    """The user's model is left as it is. Weights that are float32 already are shared."""
    shared = {}
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        plain = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None)
        is_weight = isinstance(tensor, torch.nn.Parameter)
        shared[id(tensor)] = torch.nn.Parameter(plain, False) if is_weight else plain.clone()
    return copy.deepcopy(model, shared).eval()


def open_source(
    model: Any, task: str | None, trusted: bool, tokenizer: Any, processor: Any
) -> Source:
    if task not in (None, *HEADS):
        raise Error(f"there is no task {task!r}; there are {', '.join(HEADS)}")
    if isinstance(model, str | os.PathLike):
        source = Source(os.fspath(model), trusted, tokenizer, processor)
        _load_model(source, task)
    elif isinstance(model, transformers.PreTrainedModel):
        source = Source(model.name_or_path, trusted, tokenizer, processor)
        source.task = task or _find_task(source, model.config, type(model).__name__)
        source.model = _float_copy(model)
    elif hasattr(model, "pretrained_cfg"):
        task = task or ("image-classification" if model.num_classes else "image-embedding")
        source = Source("", trusted, tokenizer, processor, task, _float_copy(model))
    else:
        raise Error(
            f"export takes a name, a folder, or a model of transformers or timm, not a "
            f"{type(model).__name__}\nhelp: give any other to torch.export and rushlight.compile"
        )
    return source
