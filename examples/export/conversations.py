"""Several conversations in one program: any of them may step, each at its own position.

python examples/export/conversations.py "Why is the sky blue?" "Name three rivers."
"""

import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export.pt2_archive._package import package_pt2
from transformers import AutoModelForCausalLM, AutoTokenizer

import rushlight

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, SLOTS = 4, 512


class Cache(torch.nn.Module):
    """The keys and values of every layer, with a row for each conversation."""

    def __init__(self, model: Any, rows: int, slots: int) -> None:
        super().__init__()
        self.rows, self.slots = rows, slots
        shape = rows, model.config.num_key_value_heads, slots, model.config.head_dim
        for layer in range(model.config.num_hidden_layers):
            self.register_buffer(f"keys{layer}", torch.zeros(shape, dtype=model.dtype))
            self.register_buffer(f"values{layer}", torch.zeros(shape, dtype=model.dtype))


class Writer:
    """What transformers asks of a cache, for the conversations that take one step."""

    def __init__(self, cache: Cache, rows: torch.Tensor, positions: torch.Tensor) -> None:
        self.cache, self.rows, self.positions = cache, rows, positions

    def write(self, name: str, new: torch.Tensor) -> torch.Tensor:
        buffer = self.cache.get_buffer(name)
        buffer[self.rows[:, None], :, self.positions] = new.transpose(1, 2)
        return buffer[self.rows]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, **_: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self.write(f"keys{layer}", keys), self.write(f"values{layer}", values)


class Step(torch.nn.Module):
    """Takes [count, length] tokens, and each one's row and first position; scores what follows."""

    def __init__(self, model: Any, cache: Cache) -> None:
        super().__init__()
        self.model, self.cache = model, cache

    def forward(self, tokens: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor) -> Any:
        positions = starts[:, None] + torch.arange(tokens.shape[1])
        return self.model(
            tokens,
            position_ids=positions,
            attention_mask=torch.arange(self.cache.slots) <= positions[:, None, :, None],
            past_key_values=Writer(self.cache, rows, positions),
            logits_to_keep=1,
        ).logits[:, 0]


class Reorder(torch.nn.Module):
    """Row i becomes what row `order[i]` was, as beam search needs."""

    def __init__(self, cache: Cache) -> None:
        super().__init__()
        self.cache = cache

    def forward(self, order: torch.Tensor) -> torch.Tensor:
        for buffer in self.cache.buffers():
            buffer.copy_(buffer[order])
        return order.clone()


def export(model: Any, rows: int = ROWS, slots: int = SLOTS) -> bytes:
    """An archive with the methods `forward` and `reorder`, which share the cache."""
    cache = Cache(model, rows, slots)
    count, length = torch.export.Dim("count", max=rows), torch.export.Dim("length", max=slots)
    example = torch.ones(2, 3, dtype=torch.int64), torch.arange(2), torch.arange(2)
    shapes = {0: count, 1: length}, {0: count}, {0: count}
    programs = {
        "model": torch.export.export(Step(model, cache).eval(), example, dynamic_shapes=shapes),
        "reorder": torch.export.export(Reorder(cache), (torch.arange(rows),)),
    }
    package_pt2(archive := io.BytesIO(), exported_programs=programs)
    return archive.getvalue()


def answer(
    program: rushlight.Program, prompts: Sequence[list[int]], end: int, slots: int = SLOTS
) -> list[list[int]]:
    """Greedily. Each prompt is read alone, and then all that have not ended step together."""
    texts = [list(prompt) for prompt in prompts]
    for row, text in enumerate(texts):
        text.append(int(program(np.array([text]), np.array([row]), np.array([0])).argmax()))
    while rows := [i for i, text in enumerate(texts) if text[-1] != end and len(text) <= slots]:
        tokens, starts = [texts[i][-1:] for i in rows], [len(texts[i]) - 1 for i in rows]
        scores = program(np.array(tokens), np.array(rows), np.array(starts))
        for row, token in zip(rows, scores.argmax(-1), strict=True):
            texts[row].append(int(token))
    return [text[len(prompt) :] for text, prompt in zip(texts, prompts, strict=True)]


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    program = rushlight.compile(export(model))
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    chats = [[{"role": "user", "content": question}] for question in sys.argv[1 : ROWS + 1]]
    prompts = [tokenizer.apply_chat_template(c, add_generation_prompt=True) for c in chats]
    for tokens in answer(program, [p.input_ids for p in prompts], tokenizer.eos_token_id):
        print(tokenizer.decode(tokens, skip_special_tokens=True), end="\n\n")


if __name__ == "__main__":
    main()
