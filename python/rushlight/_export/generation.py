"""The recipes for generating, with a decoder alone and with an encoder before it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from .._errors import Error
from .._program import Program
from . import prose
from .decoders import Answerer, Continuer, Decode, Encode, Rereader
from .limits import context_of
from .plan import Plan, Way, require_close, trace
from .source import Source
from .tokenizing import describe_chat, tokenizer_file

LONGEST_CALL = 256  # as librushlight-tasks has it
PROMPT_CALL = 32  # for a model whose calls cannot vary
CHECKED_PROMPT, CHECKED_STEPS = 40, 4
# Settings of `generate` that there is nothing for, with the values at which they do nothing.
UNUSED = {"num_beams": 1, "typical_p": 1, "guidance_scale": 1, "encoder_repetition_penalty": 1}
UNUSED |= dict.fromkeys(["epsilon_cutoff", "eta_cutoff", "top_h", "penalty_alpha"], 0)
UNUSED |= dict.fromkeys(["encoder_no_repeat_ngram_size", "exponential_decay_length_penalty"], 0)
UNUSED |= dict.fromkeys(["stop_strings", "watermarking_config"], 0)
START = torch.zeros(1, dtype=torch.int64)


def _listed(tokens: Any) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def describe_decoding(model: Any, starts: list[int], width: int) -> dict[str, Any]:
    """What `generate` would do by default."""
    given = {k: x for k, x in vars(model.generation_config).items() if x is not None}
    sampling = {"repetition_penalty": given.get("repetition_penalty", 1)}
    if given.get("do_sample"):
        usual = {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0}
        sampling |= {key: given.get(key, value) for key, value in usual.items()}
    ends = _listed(given.get("eos_token_id"))
    biases = given.get("sequence_bias", [])
    biases = [*(biases.items() if isinstance(biases, dict) else biases)]
    biases += [(w, None) for w in given.get("bad_words_ids", ()) if len(w) > 1 or w[0] not in ends]
    if unused := [key for key, idle in UNUSED.items() if given.get(key, idle) != idle]:
        warnings.warn(f"the model's {' and '.join(unused)} will not be used", stacklevel=1)
    lists = {
        "starts": starts,
        "ends": ends,
        "banned": _listed(given.get("suppress_tokens")),
        "banned_first": _listed(given.get("begin_suppress_tokens")),
    }
    least = given.get("min_length", 0) - len(starts) if model.config.is_encoder_decoder else 0
    return {key: [t for t in tokens if 0 <= t < width] for key, tokens in lists.items()} | {
        "width": width,
        "sampling": sampling,
        "biases": biases,
        "fewest_tokens": max(given.get("min_new_tokens", least), 0),
        "unrepeated_tokens": given.get("no_repeat_ngram_size", 0),
    }


def _some_tokens(model: Any, count: int) -> Tensor:
    """None is one that has a meaning of its own, as padding has."""
    config = model.config.get_text_config(decoder=True)
    settings = vars(model.config) | vars(config) | vars(model.generation_config)
    special = {t for key, t in settings.items() if "_token_i" in key and isinstance(t, int)}
    end = min(model.get_input_embeddings().weight.shape[0], 1000)
    plain = torch.tensor([t for t in range(4, end) if t not in special])
    return plain[torch.randint(len(plain), (1, count))]


def _eager_steps(model: Any, prompt: Tensor, steps: int) -> tuple[Tensor, list[Tensor]]:
    """The text that `generate` makes of a prompt, and the scores at each step."""
    own, model.generation_config = model.generation_config, GenerationConfig()
    try:
        result = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=steps,
            eos_token_id=[],
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
    finally:
        model.generation_config = own
    return result.sequences, [scores[0] for scores in result.logits]


def _feed(step: Any, text: Tensor, start: int, end: int, size: int) -> Any:
    for at in range(start, end, size):
        scores = step(text[:, at : min(at + size, end)], torch.tensor([at]))
    return scores


def _check_steps(
    cases: list[tuple[Tensor, list[Tensor]]], varies: bool, rereads: bool, program: Program
) -> None:
    """A prompt is given in two parts, as when its start is held already, and then single tokens."""
    for text, expected in cases:
        program.reset()
        count, done = text.shape[1] - len(expected), 0
        if "prompt" in program.methods and count > PROMPT_CALL + 1:
            first = (count - PROMPT_CALL + 1) // 2
            done = first + PROMPT_CALL
            _feed(program, text, 0, first, 1)
            _feed(program.methods["prompt"], text, first, done, PROMPT_CALL)
        for end, wanted in enumerate(expected, count):
            done, size = (0, end) if rereads else (done, max(count * 2 // 3, 1) if varies else 1)
            got = _feed(program, text, done, end, size)
            require_close(got, wanted, f"after {end} tokens")
            done = end


def _varying(module: torch.nn.Module, most: int) -> Any:
    tokens = torch.ones(1, min(most, 5), dtype=torch.int64)
    return trace(module, tokens, START, varying=({1: (1, most)}, None))


def _fixed(module: torch.nn.Module, count: int) -> Any:
    return trace(module, torch.ones(1, count, dtype=torch.int64), START)


def _ways_to_continue(model: Any, context: int, cases: list[Any]) -> Iterator[Way]:
    most = min(LONGEST_CALL, context)
    forms: dict[str, Callable[[Any], dict[str, Any]]] = {
        "": lambda module: {"forward": _varying(module, most)},
        f", for 1 or {PROMPT_CALL} tokens at a time": lambda module: {
            "forward": _fixed(module, 1),
            "prompt": _fixed(module, PROMPT_CALL),
        },
        ", for one token at a time": lambda module: {"forward": _fixed(module, 1)},
    }

    # A recurrence is a loop in Python, so its length cannot vary. Finding that out takes minutes.
    with contextlib.suppress(Exception):
        if Continuer(model, 2, False).memory.has("recurrent_states"):
            del forms[""]

    def traced(form: str, masks: bool, description: dict[str, Any]) -> dict[str, Any]:
        module = Continuer(model, context, masks)
        description["state"] = "cache" if module.memory.rewinds() else "recurrent"
        return forms[form](module)

    for form in forms:
        for masks in False, True:
            about: dict[str, Any] = {}
            name = f"with a cache{' and its mask' * masks}{form}"
            check = functools.partial(_check_steps, cases, not form, False)
            yield Way(name, functools.partial(traced, form, masks, about), check, about)
    yield Way(
        "with no cache",
        lambda: {"forward": _varying(Rereader(model), context)},
        functools.partial(_check_steps, cases, True, True),
        {"state": "none"},
        "this model's cache cannot be exported, so each token takes as long as its whole text",
    )


def _window_limit(model: Any) -> int | None:
    """A few models slide their cache and not their mask. Past the window, their own two ways to run
    disagree. A very short window shows that."""
    config = model.config.get_text_config(decoder=True)
    if not (window := vars(config).get("sliding_window")):
        return None
    config.sliding_window = 4
    try:
        text, scores = _eager_steps(model, _some_tokens(model, 8), 2)
        require_close(model(input_ids=text[:, :-1], use_cache=False).logits[0, -1], scores[-1], "")
    except Error:
        return window
    finally:
        config.sliding_window = window
    return None


def _text_parts(source: Source) -> tuple[dict[str, Any], dict[str, bytes]]:
    if not source.name and source.given_tokenizer is None:
        warnings.warn("no tokenizer was given, so the program takes only tokens", stacklevel=1)
        return {}, {}
    files = tokenizer_file(source.tokenizer)
    chat = describe_chat(source.tokenizer, files)
    if problem := chat.get("chat_problem"):
        warnings.warn(f"the chat template {problem}, so prompts need --raw", stacklevel=1)
    return chat, files


def plan_continuing(source: Source, asked: int | None) -> Plan:
    model = source.model
    context = context_of(source, asked, 4096, _window_limit(model))
    chat, files = _text_parts(source)
    steps = min(CHECKED_STEPS, context // 2)
    lengths = min(CHECKED_PROMPT, context - steps), 1
    cases = [_eager_steps(model, _some_tokens(model, count), steps) for count in lengths]
    starts = _listed(model.generation_config.bos_token_id)
    about = describe_decoding(model, starts, len(cases[0][1][0])) | chat | {"context": context}
    ways = _ways_to_continue(model, context, cases)
    return Plan(about, files, ways, prose.calls_to_continue if files else None)


def way_to_answer(
    model: Any, context: int, longest: Tensor, sources: list[Tensor], starts: list[int]
) -> tuple[Way, int]:
    """Gives the number of scores too. `sources` are inputs to check on."""
    varies = any(x.shape != longest.shape for x in sources)
    text = torch.cat([torch.tensor([starts]), _some_tokens(model, 7)], 1)[:, :context]
    expected = [model(x, decoder_input_ids=text, use_cache=False).logits[0] for x in sources]

    def traced() -> dict[str, Any]:
        whole = Answerer(model, context, longest, varies)
        sizes = {1: (min(x.shape[1] for x in sources), longest.shape[1])}
        return {
            "encode": trace(Encode(whole), sources[0], varying=(sizes,) if varies else None),
            "decode": _varying(Decode(whole), min(LONGEST_CALL, context)),
        }

    def check(program: Program) -> None:
        for x, rows, size in zip(sources, expected, (3, 1), strict=True):
            program.methods["encode"](x)
            for end in range(size, text.shape[1] + 1, size):
                got = _feed(program.methods["decode"], text, end - size, end, size)
                require_close(got, rows[end - 1], f"after {end} tokens")

    about = {"state": "cache", "encodes": True, "context": context}
    return Way("with both caches", traced, check, about), expected[0].shape[1]


def first_tokens(model: Any) -> list[int]:
    settings = model.generation_config
    start = settings.decoder_start_token_id
    start = settings.bos_token_id if start is None else start
    return _listed(start) + _listed(settings.forced_bos_token_id)


def plan_answering(source: Source, asked: int | None) -> Plan:
    model = source.model
    context = context_of(source, asked, 1024)
    chat, files = _text_parts(source)
    sources = [_some_tokens(model, count) for count in (min(context, 11), 1)]
    starts = first_tokens(model)
    way, width = way_to_answer(model, context, _some_tokens(model, context), sources, starts)
    about = describe_decoding(model, starts, width) | chat
    samples = functools.partial(prose.calls_to_answer, starts) if files else None
    return Plan(about, files, [way], samples)
