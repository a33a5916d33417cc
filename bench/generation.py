"""Text generation in int4 beside llama.cpp's Q4_0: speed, perplexity and file size.

python -m bench.generation [--cache FOLDER] [--threads 1 2] [--json FILE]
"""

import argparse
import functools
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import rushlight
from bench import llama

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS, PROMPT, GENERATED = 4096, 512, 128
WINDOWS = 8  # of PROMPT tokens each, for perplexity
LEAST_AGREEMENT = 0.6  # a wrong graph or position agrees with PyTorch on almost no token

Tokens = NDArray[np.int64]
Scores = NDArray[np.float32]
Step = Callable[[Tokens, int], Scores]  # from tokens and the first one's position


def export(cache: Path) -> None:
    """Both runtimes' float models, the text's tokens, and those that PyTorch predicts."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from bench.models import Keywords
    from examples.export import generation

    # The Python language reference, as `help()` shows it.
    text = "\n".join(dict.fromkeys(topics[name] for name in sorted(topics)))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids)
    model: Any = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    model.config.use_cache = False
    with torch.no_grad():
        predicted = model(tokens[None, : PROMPT + GENERATED]).logits[0, PROMPT - 1 :].argmax(-1)
    llama.write_float(model, cache / "float.gguf")
    llama.quantize(cache / "llama", cache / "float.gguf", cache / "q4_0.gguf")
    scorer = torch.export.export(Keywords(model, ["input_ids"]), (tokens[None, :PROMPT].clone(),))
    torch.export.save(scorer, cache / "scorer.pt2")
    model.config.use_cache = True
    torch.export.save(generation.export(generation.Decoder(model, SLOTS)), cache / "decoder.pt2")
    np.savez(cache / "text.npz", tokens=tokens, predicted=predicted)


def perplexity(score: Callable[[Tokens], Scores], tokens: Tokens) -> float:
    """Over windows that are spread evenly through the text."""
    losses = []
    for start in np.linspace(0, len(tokens) - PROMPT, WINDOWS).astype(int):
        window = tokens[start : start + PROMPT]
        scores = score(window)[:-1]
        scores = scores - scores.max(-1, keepdims=True)
        losses.append(np.log(np.exp(scores).sum(-1)) - scores[np.arange(PROMPT - 1), window[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def our_perplexity(cache: Path, tokens: Tokens, quantize: Literal["int4"] | None) -> float:
    program = rushlight.compile(cache / "scorer.pt2", quantize=quantize)
    return perplexity(lambda window: program(window[None])[0][0], tokens)


def their_perplexity(cache: Path, tokens: Tokens, file: str) -> float:
    model = llama.Llama(cache / "llama", cache / file, PROMPT, 1, False, False)
    return perplexity(lambda window: model(window, 0, each=True), tokens)


def measure_quality(cache: Path, tokens: Tokens) -> list[dict[str, Any]]:
    """Only Rushlight's int4 is measured again on each run."""
    saved = cache / "perplexity.json"
    if not saved.exists():
        theirs = [their_perplexity(cache, tokens, file) for file in ("float.gguf", "q4_0.gguf")]
        saved.write_text(json.dumps([our_perplexity(cache, tokens, None), *theirs]))
    our_float, their_float, their_narrow = json.loads(saved.read_text())
    if abs(our_float / their_float - 1) > 0.005:
        raise RuntimeError(f"the float perplexities differ: {our_float} and {their_float}")
    rows = [
        ("rushlight", our_float, our_perplexity(cache, tokens, "int4"), "int4.rush"),
        ("llama.cpp", their_float, their_narrow, "q4_0.gguf"),
    ]
    return [
        {
            "runtime": runtime,
            "float_perplexity": wide,
            "perplexity": narrow,
            "ratio": narrow / wide,
            "file_bytes": (cache / file).stat().st_size,
        }
        for runtime, wide, narrow, file in rows
    ]


def contenders(cache: Path, threads: int) -> dict[tuple[str, str], Step]:
    program = rushlight.load(cache / "int4.rush", threads=threads)
    steps: dict[tuple[str, str], Step] = {
        ("rushlight", "int4"): lambda tokens, position: program(tokens[None], np.array([position]))
    }
    open_llama = functools.partial(llama.Llama, cache / "llama", cache / "q4_0.gguf", SLOTS)
    for flash, half in (True, True), (False, True), (False, False):
        recipe = f"Q4_0, {'f16' if half else 'f32'} cache{', flash attention' if flash else ''}"
        steps["llama.cpp", recipe] = open_llama(threads, flash, half)
    return steps


def take_turn(step: Step, tokens: Tokens, predicted: Tokens) -> tuple[float, float, float]:
    """Tokens a second for the prompt and after it, and the share of them that PyTorch predicts too.

    Each runtime is fed the text's next token, not its own choice, so that all do the same work.
    """
    time.sleep(0.25)  # for the last one's threads to stop spinning
    start = time.perf_counter()
    chosen = [step(tokens[:PROMPT], 0).argmax()]
    middle = time.perf_counter()
    chosen += [step(tokens[i : i + 1], i).argmax() for i in range(PROMPT, PROMPT + GENERATED)]
    end = time.perf_counter()
    agreement = float(np.mean(chosen == predicted))
    return PROMPT / (middle - start), GENERATED / (end - middle), agreement


def measure_speed(
    cache: Path, threads: int, rounds: int, tokens: Tokens, predicted: Tokens
) -> list[dict[str, Any]]:
    steps = contenders(cache, threads)
    turns: dict[tuple[str, str], list[tuple[float, float, float]]] = {name: [] for name in steps}
    for step in steps.values():
        step(tokens[:PROMPT], 0)
        step(tokens[PROMPT : PROMPT + 1], PROMPT)
    for _, (name, step) in itertools.product(range(rounds), steps.items()):
        turns[name].append(take_turn(step, tokens, predicted))
    results = []
    for (runtime, recipe), figures in turns.items():
        prompt, generated, agreement = zip(*figures, strict=True)
        if min(agreement) < LEAST_AGREEMENT:
            raise RuntimeError(
                f"{runtime} ({recipe}) gives {min(agreement):.0%} of PyTorch's tokens"
            )
        results.append(
            {
                "runtime": runtime,
                "recipe": recipe,
                "threads": threads,
                "prompt_tokens_per_s": statistics.median(prompt),
                "generated_tokens_per_s": statistics.median(generated),
                "agreement": min(agreement),
            }
        )
    return results


def print_report(report: dict[str, Any]) -> None:
    for row in report["quality"]:
        print(
            "{runtime:10} perplexity {perplexity:.3f}, {ratio:.4f} times float's "
            "{float_perplexity:.3f}; {file_bytes:,} bytes".format(**row)
        )
    for row in report["results"]:
        print(
            "{runtime:10} {recipe:33} threads {threads}: prompt {prompt_tokens_per_s:6.0f}/s, "
            "then {generated_tokens_per_s:5.1f}/s; {agreement:.0%} as PyTorch".format(**row)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("build/generation"))
    parser.add_argument("--json", type=Path, default=Path("build/generation.json"))
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cache = args.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    llama.install(cache / "llama")
    if not (cache / "text.npz").exists():
        export(cache)
    rushlight.compile(cache / "decoder.pt2", quantize="int4").save(cache / "int4.rush")
    text = np.load(cache / "text.npz")
    report = {
        "model": NAME,
        "versions": {
            "rushlight": rushlight.__version__,
            "llama.cpp": llama.version(cache / "llama"),
        },
        "quality": measure_quality(cache, text["tokens"]),
        "results": [
            row
            for threads in args.threads
            for row in measure_speed(cache, threads, args.rounds, text["tokens"], text["predicted"])
        ],
    }
    args.json.write_text(json.dumps(report, indent=1))
    print_report(report)


if __name__ == "__main__":
    main()
