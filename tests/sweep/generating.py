"""Takes each architecture that generates through `rushlight.export`: `make sweep-generating`."""

import argparse
import collections
import fnmatch
import gc
import logging.handlers
import multiprocessing
import os
import sys
import warnings

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import torch
import transformers
from transformers.models.auto import modeling_auto

import rushlight
from sweep import models, shrink
from sweep.children import in_child, one_line

OUTCOMES = "right", "no cache", "refused", "wrong", "not built"
PROMPT, STEPS, WINDOW, CONTEXT = 11, 12, 8, 64
SECONDS = 400  # a recurrence is traced a step at a time
CLASSES = {
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}


def as_decoder(config):
    """With windows so short that a text slides out of them."""
    for part in shrink.parts_of(config):
        shrink.cap(part, "^(sliding_window|attention_chunk_size)$", WINDOW)
        shrink.cap(part, "^(n_group|topk_group)$", 1)
        if hasattr(part, "is_decoder") and not config.is_encoder_decoder:
            part.is_decoder = True


def eager_tokens(model, prompt):
    """Up to the first that is nearly a tie."""
    result = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=STEPS,
        output_scores=True,
        return_dict_in_generate=True,
    )
    tokens = result.sequences[0, -len(result.scores) :].tolist()
    best = torch.cat(result.scores).topk(2).values
    return tokens[: int((best[:, 0] - best[:, 1] > 1e-4 * best[:, 0].abs()).cumprod(0).sum())]


def make(kind):
    """A model, a prompt, and what eager makes of it."""
    failures = []
    for cuts in shrink.TRIES:
        torch.manual_seed(0)
        try:
            model = models.shrunk(kind, CLASSES[kind], (*cuts, as_decoder)).model
            for part in shrink.parts_of(model.config):
                part.use_cache = True
            start = 2 if model.config.is_encoder_decoder else None
            model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start)
            prompt = torch.randint(10, 24, (1, PROMPT))
            return model, prompt, eager_tokens(model, prompt)
        except Exception as error:
            failures.append(error)
    raise failures[0]


@torch.no_grad()
def judge(kind, answer):
    answer.put(("not built", "out of time or memory"))
    try:
        model, prompt, expected = make(kind)
    except Exception as error:
        return answer.put(("not built", one_line(error)))
    answer.put(("refused", "out of time or memory"))
    steps = logging.handlers.BufferingHandler(1000)
    logging.getLogger("rushlight").addHandler(steps)
    try:
        program = rushlight.export(model, context=CONTEXT, threads=1)
    except rushlight.Error as error:
        return answer.put(("refused", one_line(error)))
    made = program.generate(prompt[0], max_tokens=STEPS)
    list(made)
    if made.tokens[: len(expected)] != expected:
        return answer.put(("wrong", f"{made.tokens}, not {expected}"))
    told = [record.getMessage() for record in steps.buffer]
    way = [line for line in told if line.startswith("exporting")][-1].removeprefix("exporting ")
    failure = next((line for line in told if "failed" in line), "")
    return answer.put(("no cache" if "no cache" in way else "right", way + failure))


def try_case(kind):
    answer = multiprocessing.SimpleQueue()
    status = in_child(judge, kind, answer, seconds=SECONDS)
    while not answer.empty():
        last = answer.get()
    crashed = status not in (0, -9, -24) and last[0] != "not built"
    return ("wrong", f"it died, with status {status}") if crashed else last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="as in 'qwen*'")
    parser.add_argument("--shard", nargs=2, type=int, default=(0, 1), help="take part I of N")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    # The first export imports much of PyTorch, which each child would otherwise do again.
    with torch.no_grad():
        rushlight.export(make("gpt2")[0], context=CONTEXT, threads=1, progress=False)
    gc.freeze()

    chosen = [k for k in sorted(CLASSES) if any(fnmatch.fnmatch(k, p) for p in options.patterns)]
    totals = collections.Counter()
    for kind in chosen[options.shard[0] :: options.shard[1]]:
        outcome, reason = try_case(kind)
        totals[outcome] += 1
        print(f"{outcome:<10} {kind}  {reason}", flush=True)
    print("\n" + ", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES))
    return int(
        totals["wrong"] > 0 or 9 * (totals["refused"] + totals["no cache"]) > totals["right"]
    )


if __name__ == "__main__":
    sys.exit(main())
