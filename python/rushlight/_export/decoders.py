"""The modules that are exported to generate: each takes tokens and the position of the first, and
scores the token that follows."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, StaticLayer
from transformers.cache_utils import Cache

from .caches import Memory, static_cache


def _call(model: Any, optional: dict[str, Any], **arguments: Any) -> Tensor:
    known = inspect.signature(model.forward).parameters
    arguments |= {key: value for key, value in optional.items() if key in known}
    return model(**arguments).logits[0, -1].float()


class Continuer(torch.nn.Module):
    """A decoder alone. Some need to be told which of the cache's slots are in use."""

    def __init__(self, model: Any, slots: int, masks: bool) -> None:
        super().__init__()
        self.model, self.slots, self.masks = model, slots, masks
        cache = static_cache(model.config, slots)
        self._score(torch.ones(1, 2, dtype=torch.int64), torch.tensor(0), cache)
        self.memory = Memory(cache)

    def _score(self, tokens: Tensor, first: Tensor, cache: Any) -> Tensor:
        count = tokens.shape[1]
        optional = {"logits_to_keep": 1, "position_ids": (first + torch.arange(count))[None]}
        if self.masks:
            optional["attention_mask"] = (torch.arange(self.slots) < first + count).long()[None]
        return _call(self.model, optional, input_ids=tokens, cache=cache, use_cache=True)

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        cache = self.memory.open(position[0])
        scores = self._score(tokens, position[0], cache)
        self.memory.close(cache)
        return scores


class Rereader(torch.nn.Module):
    """Keeps nothing, and takes the whole text each time."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        return _call(self.model, {"logits_to_keep": 1, "use_cache": False}, input_ids=tokens)


class Answerer(torch.nn.Module):
    """A decoder that attends to what an encoder made. `longest` is an input of the most that it
    takes, and shorter ones are masked unless there are none."""

    def __init__(self, model: Any, slots: int, longest: Tensor, varies: bool) -> None:
        super().__init__()
        self.model, self.varies = model, varies
        encoded, crossed = self.read(longest)
        self.result, self.shape = type(encoded), encoded.last_hidden_state.shape
        across = Cache(layers=[StaticLayer(self.shape[1]) for _ in crossed])
        for layer, (keys, values) in zip(across.layers, crossed, strict=True):
            layer.lazy_initialization(keys, values)
        self.across = Memory(across)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        cache = static_cache(model.config, slots)
        self._score(torch.ones(1, 2, dtype=torch.int64), cache)
        self.memory = Memory(cache)

    def read(self, source: Tensor) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
        """Only the decoder knows how to make its keys and values. The rest of its work is unused,
        and is not compiled."""
        mask = {} if source.is_floating_point() else {"attention_mask": torch.ones_like(source)}
        encoded = self.model.get_encoder()(source, **mask)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        token = torch.ones(1, 1, dtype=torch.int64)
        self.model(encoder_outputs=encoded, decoder_input_ids=token, cache=cache, use_cache=True)
        return encoded, [(x.keys, x.values) for x in cache.cross_attention_cache.layers]

    def _score(self, tokens: Tensor, own: Any) -> Tensor:
        cache = EncoderDecoderCache(own, DynamicCache())
        cache.cross_attention_cache = self.across.open(self.length)
        cache.is_updated = dict.fromkeys(range(len(cache.cross_attention_cache)), True)
        mask = (torch.arange(self.shape[1]) < self.length)[None] if self.varies else None
        return _call(
            self.model,
            {"logits_to_keep": 1, "attention_mask": mask},
            encoder_outputs=self.result(last_hidden_state=torch.zeros(self.shape)),
            decoder_input_ids=tokens,
            cache=cache,
            use_cache=True,
        )

    def encode(self, source: Tensor) -> None:
        encoded, crossed = self.read(source)
        count = encoded.last_hidden_state.shape[1]
        self.length.fill_(count)
        for index, pair in enumerate(crossed):
            for name, value in zip(("keys", "values"), pair, strict=True):
                buffer = self.across.get_buffer(f"{name}_{index}")
                buffer.index_copy_(2, torch.arange(count), value)

    def decode(self, tokens: Tensor, position: Tensor) -> Tensor:
        cache = self.memory.open(position[0])
        scores = self._score(tokens, cache)
        self.memory.close(cache)
        return scores


class Encode(torch.nn.Module):
    """Both methods have the same names for their buffers, and so share them."""

    def __init__(self, whole: Answerer) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, source: Tensor) -> None:
        self.whole.encode(source)


class Decode(torch.nn.Module):
    def __init__(self, whole: Answerer) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        return self.whole.decode(tokens, position)
