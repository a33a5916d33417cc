"""The recipes that take batches of texts: for vectors, and for labels."""

import importlib
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from .._errors import Error
from .._program import Program
from . import prose
from .limits import context_of
from .plan import Plan, Way, require_close, trace
from .source import Source
from .tokenizing import TEXTS, tokenizer_file

MOST_ROWS = 1024


def _weighted_mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask).sum(1) / mask.sum(1)


def _last(x: Tensor, mask: Tensor) -> Tensor:
    return x[torch.arange(x.shape[0]), mask.sum((1, 2)).long() - 1]


# In the order that sentence-transformers joins them, by its two names for each.
POOLINGS: dict[tuple[str, str], Callable[[Tensor, Tensor], Tensor]] = {
    ("cls", "cls_token"): lambda x, mask: x[:, 0],
    ("max", "max_tokens"): lambda x, mask: x.masked_fill(mask == 0, -1e9).amax(1),
    ("mean", "mean_tokens"): _weighted_mean,
    ("mean_sqrt_len_tokens",) * 2: lambda x, mask: (x * mask).sum(1) / mask.sum(1).sqrt(),
    ("weightedmean", "weightedmean_tokens"): lambda x, mask: _weighted_mean(
        x, mask.cumsum(1) * mask
    ),
    ("lasttoken",) * 2: _last,
}


class _Normalize(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.nn.functional.normalize(x, dim=1)


def _dense(source: Source, folder: str) -> torch.nn.Module:
    settings, path = (
        source.read(f"{folder}/config.json"),
        source.file(f"{folder}/model.safetensors"),
    )
    module, _, name = settings["activation_function"].rpartition(".")
    if not path or not module.startswith("torch.nn"):
        raise Error(f"{folder} needs a model.safetensors, and an activation of torch.nn")
    layer = torch.nn.Linear(settings["in_features"], settings["out_features"], settings["bias"])
    weights = safetensors.torch.load_file(path)
    layer.load_state_dict({key.removeprefix("linear."): x for key, x in weights.items()})
    return torch.nn.Sequential(layer, getattr(importlib.import_module(module), name)())


def _poolings(settings: dict[str, Any]) -> list[Any]:
    named = settings.get("pooling_mode") or []
    by_name = {name: pooling for (name, _), pooling in POOLINGS.items()}
    flagged = [pool for (_, flag), pool in POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    return [by_name[name] for name in ([named] if isinstance(named, str) else named)] or flagged


class Embedder(torch.nn.Module):
    """With the modules that sentence-transformers lists, or else the mean of a text's tokens."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        model = source.model
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        self.poolings, self.after = [_weighted_mean], torch.nn.Sequential()
        for part in source.read_for_sure("modules.json") or []:
            kind = part["type"].rpartition(".")[2]
            if kind == "Pooling":
                self.poolings = _poolings(source.read(f"{part['path']}/config.json"))
            elif kind in ("Dense", "Normalize"):
                self.after.append(_dense(source, part["path"]) if kind == "Dense" else _Normalize())
            elif kind != "Transformer":
                raise Error(f"the model has a {part['type']}, which cannot be exported")

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        return self.after(
            torch.cat([pool(x, mask[..., None].float()) for pool in self.poolings], 1)
        )


class Classifier(torch.nn.Module):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.model = source.model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).logits


def describe_labels(config: Any, width: int) -> dict[str, Any]:
    """They are scored as transformers' pipelines do it."""
    kind = getattr(config, "problem_type", None)
    scores = "sigmoid" if kind == "multi_label_classification" or width == 1 else "softmax"
    labels = [str(config.id2label.get(index, index)) for index in range(width)]
    return {"labels": labels, "scores": "plain" if kind == "regression" else scores}


def _ways(module: Any, texts: list[Tensor], context: int, padding: int) -> Iterator[Way]:
    expected = torch.cat([module(x[None], torch.ones_like(x)[None]) for x in texts])
    pad = torch.nn.utils.rnn.pad_sequence
    batch = pad(texts, True, padding), pad(list(map(torch.ones_like, texts)), True)

    def check_each(program: Program) -> None:
        for x, row in zip(texts, expected, strict=True):
            require_close(program(x[None], torch.ones_like(x)[None])[0], row, f"on {len(x)} tokens")

    def check_batch(program: Program) -> None:
        require_close(program(*batch), expected, "on a padded batch")
        check_each(program)

    def traced(rows: int) -> dict[str, Any]:
        sizes = {1: (1, context)} | ({0: (1, MOST_ROWS)} if rows > 1 else {})
        return {"forward": trace(module, *(x[:rows].clone() for x in batch), varying=[sizes] * 2)}

    yield Way("for batches", lambda: traced(len(texts)), check_batch)
    yield Way("for one text at a time", lambda: traced(1), check_each)


def _plan(source: Source, module: Any, asked: int | None, usual: int | None = None) -> Plan:
    tokenizer, config = source.tokenizer, source.model.config.get_text_config()
    context = context_of(source, asked, usual or min(tokenizer.model_max_length, 8192))
    files = tokenizer_file(tokenizer)
    config.use_cache = False
    known = getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id, 0
    padding = config.pad_token_id = next(token for token in known if token is not None)
    given = tokenizer(list(TEXTS), truncation=True, max_length=context).input_ids
    texts = list(map(torch.tensor, [*given, given[0][-1:]]))
    width = module(texts[0][None], torch.ones_like(texts[0])[None]).shape[1]
    about = {"context": context, "width": width, "padding": padding}
    return Plan(about, files, _ways(module, texts, context, padding), prose.calls_to_score)


def plan_embedding(source: Source, asked: int | None) -> Plan:
    settings = source.read_for_sure("sentence_bert_config.json") or {}
    plan = _plan(source, Embedder(source), asked, settings.get("max_seq_length"))
    parts = json.loads(plan.attachments["tokenizer.json"])
    general = source.read_for_sure("config_sentence_transformers.json") or {}
    prompt = general.get("prompts", {}).get(general.get("default_prompt_name"))
    steps = [{"type": "Prepend", "prepend": prompt}] if prompt else []
    steps += [{"type": "Lowercase"}] if settings.get("do_lower_case") else []
    if steps:
        steps += filter(None, [parts["normalizer"]])
        parts["normalizer"] = {"type": "Sequence", "normalizers": steps}
        plan.attachments["tokenizer.json"] = json.dumps(parts).encode()
    return plan


def plan_classifying(source: Source, asked: int | None) -> Plan:
    plan = _plan(source, Classifier(source), asked)
    plan.description |= describe_labels(source.model.config, plan.description["width"])
    labels = [label.lower() for label in plan.description["labels"]]
    if len(labels) == 1 or "entailment" in labels:
        message = "if this model compares two texts, it cannot be used: each text is scored alone"
        warnings.warn(message, stacklevel=1)
    return plan
