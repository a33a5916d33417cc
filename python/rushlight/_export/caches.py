"""Turns what transformers keeps between calls into buffers, which a program keeps as state."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from transformers import cache_utils

# A window that slides is a mask over a whole cache, so a text can go back to any earlier place.
UNWINDOWED = {
    "sliding_attention": "full_attention",
    "chunked_attention": "full_attention",
    "reference_sliding_attention": "full_attention",
    "hybrid_sliding": "hybrid",
}
COUNTERS = "cumulative_length", "cumulative_length_linear"


class _Cache(cache_utils.Cache):
    def get_seq_length(self, layer_idx: int = 0) -> Any:
        """A model may keep it past an update, which changes the layer's own count in place."""
        return super().get_seq_length(layer_idx) + 0


def static_cache(config: Any, slots: int) -> Any:
    config = config.get_text_config(decoder=True)
    layers = []
    for kind, options in zip(*cache_utils.get_layer_types_and_kwargs(config), strict=True):
        layer = cache_utils.STATIC_LAYER_TYPE_MAPPING[UNWINDOWED.get(kind, kind)]
        layers.append(layer(max_cache_len=slots, **options))
    return _Cache(layers=layers)


def _places(cache: Any) -> Iterator[tuple[str, dict[Any, Any], Any]]:
    """A name for each tensor, with the dictionary that has it and its key there."""
    for index, layer in enumerate(cache.layers):
        for name, value in vars(layer).items():
            if isinstance(value, torch.Tensor) and name not in COUNTERS:
                yield f"{name}_{index}", vars(layer), name
            for key, item in value.items() if isinstance(value, dict) else ():
                if isinstance(item, torch.Tensor):
                    yield f"{name}_{index}_{key}", value, key


class Memory(torch.nn.Module):
    """Made from a cache that has been used once, so that it has all its tensors."""

    def __init__(self, cache: Any) -> None:
        super().__init__()
        self.pattern = [cache]  # in a list, where tracing does not look
        for name, holder, key in _places(cache):
            self.register_buffer(name, holder[key].zero_())

    def rewinds(self) -> bool:
        return all(name.startswith(("keys_", "values_")) for name, _ in self.named_buffers())

    def has(self, kind: str) -> bool:
        return any(name.startswith(kind) for name, _ in self.named_buffers())

    def open(self, position: torch.Tensor) -> Any:
        cache = copy.copy(self.pattern[0])
        cache.layers = list(map(copy.copy, cache.layers))
        for layer in cache.layers:
            fields = vars(layer)
            fields |= {key: dict(x) for key, x in fields.items() if isinstance(x, dict)}
            fields |= {key: position.clone() for key in COUNTERS if key in fields}
        for name, holder, key in list(_places(cache)):
            holder[key] = self.get_buffer(name)
        return cache

    def close(self, cache: Any) -> None:
        """A model may have put a new tensor in place of one."""
        for name, holder, key in _places(cache):
            if holder[key] is not self.get_buffer(name):
                self.get_buffer(name).copy_(holder[key])
