"""Puts a model in the cache in each runtime's float form, with its texts and PyTorch's scores.

python -m bench.generation.convert MODEL FOLDER
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.generation import llama, sizes
from examples.export import conversations, generation

QUOTATIONS = Path("/usr/share/games/fortunes/literature")  # of Debian's fortunes-min


class Scorer(generation.Decoder):
    """The example's decoder, which scores the tokens that it is told to."""

    def forward(self, tokens: torch.Tensor, position: torch.Tensor, *scored: torch.Tensor) -> Any:
        with self.cached.model.register_forward_pre_hook(
            lambda _, args, kwargs: (args, {**kwargs, "logits_to_keep": scored[0]}),
            with_kwargs=True,
        ):
            return self.cached(input_ids=tokens, cache_position=position)[0]


def export_scorer(model: Any, path: Path) -> None:
    example = torch.ones(1, 3, dtype=torch.int64), torch.tensor([0]), torch.arange(2)
    length, count = (torch.export.Dim(name, max=sizes.SLOTS - 1) for name in ("length", "count"))
    shapes = {1: length}, None, ({0: count},)
    scorer = Scorer(model, sizes.SLOTS).eval()
    torch.export.save(torch.export.export(scorer, example, dynamic_shapes=shapes), path)


def windows_of(text: str, tokenizer: Any, count: int) -> torch.Tensor:
    """Spread evenly through the text, with no overlap."""
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    whole = tokens[: len(tokens) // sizes.WINDOW * sizes.WINDOW].reshape(-1, sizes.WINDOW)
    return whole[torch.linspace(0, len(whole) - 1, count).long()]


def choose_texts(name: str) -> dict[str, torch.Tensor]:
    """The Python language reference, as `help()` shows it; and quotations from literature."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    reference = "\n".join(dict.fromkeys(topics[topic] for topic in sorted(topics)))
    windows = windows_of(reference, tokenizer, sizes.CALIBRATION_WINDOWS + sizes.JUDGED_WINDOWS)
    judged = torch.arange(len(windows)) % (len(windows) // sizes.JUDGED_WINDOWS) == 1
    other = windows_of(QUOTATIONS.read_text(), tokenizer, sizes.JUDGED_WINDOWS)
    return {"calibration": windows[~judged], "same": windows[judged], "other": other}


def mean_squares(model: Any, windows: torch.Tensor) -> dict[str, torch.Tensor]:
    """Of each input feature of each linear layer but the last, as llama-imatrix finds them."""
    totals: dict[str, Any] = {}
    names = {part: name for name, part in model.model.named_modules(prefix="model")}

    def add(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        totals[names[layer]] = totals.get(names[layer], 0) + inputs[0].square().mean((0, 1))

    layers = [part for part in names if isinstance(part, torch.nn.Linear)]
    hooks = [layer.register_forward_pre_hook(add) for layer in layers]
    for window in windows:
        model.model(window[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return {name: total / len(windows) for name, total in totals.items()}


def save_texts(name: str, model: Any, folder: Path) -> None:
    texts = choose_texts(name)
    (folder / "calibration").mkdir(exist_ok=True)
    for i, window in enumerate(texts["calibration"]):
        np.savez(folder / f"calibration/{i}.npz", window[None], [0], [sizes.WINDOW - 1])
    llama.write_importance(model, mean_squares(model, texts["calibration"]), folder / "imatrix.dat")
    for kind in sizes.TEXTS:
        keep = sizes.WINDOW // 2
        scores = [model(w[None], use_cache=False, logits_to_keep=keep).logits for w in texts[kind]]
        np.save(folder / f"{kind}.npy", torch.cat(scores).log_softmax(-1))
    np.savez(folder / "tokens.npz", **{kind: tokens.numpy() for kind, tokens in texts.items()})


@torch.no_grad()
def convert(name: str, folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    save_texts(name, model, folder)
    llama.write_float(model, folder / "float.gguf")
    export_scorer(model, folder / "f32.pt2")
    del model
    export_scorer(
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16), folder / "bf16.pt2"
    )
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    archive = conversations.export(model, sizes.CONVERSATIONS, sizes.CONVERSATION_SLOTS)
    (folder / "conversations.pt2").write_bytes(archive)


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
