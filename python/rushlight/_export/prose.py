"""Text to calibrate on: the user's, or else Python's manual and the model's own answers."""

import itertools
import json
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from .._program import Program
from .plan import Sizes

SUBJECTS = """a day at the harbour, how bread is baked, why empires fall, a letter to a friend,
    how the heart works, a problem with fractions, a quarrel between neighbours, the rules of a
    game, a storm at sea, saving for old age, a program that sorts names, life on other planets"""
ANSWER_TOKENS, PIECE_TOKENS, MANUAL_TOKENS, MOST_TOKENS = 224, 256, 1536, 16384


def paragraphs() -> list[str]:
    """Spread over all the manual's subjects."""
    parts = [" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")]
    long = list(dict.fromkeys(part for part in parts if len(part) > 200))
    return [part for start in range(32) for part in long[start::32]]


def decoder_calls(program: Program, tokens: list[int], sizes: Sizes) -> Iterator[Any]:
    """Each length that a decoder takes has its turn."""
    inputs = [method.inputs[0] for name, method in program.methods.items() if name != "encode"]
    spans = [(n, n) for _, n in sizes] or [(x.min_shape[1], x.max_shape[1]) for x in inputs]
    at = 0
    for least, most in itertools.cycle(sorted(spans, reverse=True)):
        if at == len(tokens):
            return
        if (count := min(most, len(tokens) - at)) >= least:
            yield np.array([tokens[at : at + count]]), np.array([at])
            at += count


def _answers(program: Program, chats: bool) -> Iterator[list[int]]:
    for seed, subject in enumerate(" ".join(SUBJECTS.split()).split(", ")):
        prompt = f"Write about {subject}." if chats else f"This is about {subject}."
        answer = program.generate(prompt, max_tokens=ANSWER_TOKENS, temperature=0.9, seed=seed)
        list(answer)
        yield answer.prompt_tokens + answer.tokens


def calls_to_continue(texts: list[str] | None, program: Program, sizes: Sizes) -> Iterator[Any]:
    about = json.loads(program.attachments["task.json"])
    size = min(PIECE_TOKENS, about["context"])
    first = program.tokenize("")[:1]
    tokens = program.tokenize("\n".join(texts or paragraphs()), bare=True)
    tokens = tokens[: MOST_TOKENS if texts else MANUAL_TOKENS]
    pieces = [first + tokens[at : at + size] for at in range(0, len(tokens), size)]
    if not texts and "chat_problem" not in about and size == PIECE_TOKENS:
        pieces += _answers(program, "chat" in about)
    for piece in pieces:
        yield from decoder_calls(program, piece[:size], sizes)


def calls_to_answer(
    starts: list[int], texts: list[str] | None, program: Program, sizes: Sizes
) -> Iterator[Any]:
    """The decoder is given the text itself, as a stand-in for an answer."""
    most = program.methods["decode"].inputs[0].max_shape[1]
    for text in texts[:256] if texts else paragraphs()[:48]:
        tokens = program.tokenize(text)[:most]
        yield (np.array([tokens]),)
        yield from decoder_calls(program, (starts + tokens)[:most], sizes)


def calls_to_score(texts: list[str] | None, program: Program, sizes: Sizes) -> Iterator[Any]:
    most = program.methods["forward"].inputs[0].max_shape[1]
    padding = json.loads(program.attachments["task.json"])["padding"]
    for text in texts[:256] if texts else paragraphs()[:64]:
        whole = program.tokenize(text)
        for rows, length in sizes or [(1, min(len(whole), most))]:
            tokens = whole if len(whole) <= length else whole[: length - 1] + whole[-1:]
            mask = np.tile(np.arange(length) < len(tokens), (rows, 1)).astype(np.int64)
            yield np.tile(tokens + [padding] * (length - len(tokens)), (rows, 1)), mask
