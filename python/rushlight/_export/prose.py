"""Text to calibrate on: the user's, or else Python's manual and the model's own answers."""

import json
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from .._program import Program

SUBJECTS = """a day at the harbour, how bread is baked, why empires fall, a letter to a friend,
    how the heart works, a problem with fractions, a quarrel between neighbours, the rules of a
    game, a storm at sea, saving for old age, a program that sorts names, life on other planets"""
ANSWER_TOKENS, PIECE_TOKENS, MANUAL_TOKENS, MOST_TOKENS = 224, 256, 1536, 16384


def paragraphs() -> list[str]:
    """Spread over all the manual's subjects."""
    parts = [" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")]
    long = list(dict.fromkeys(part for part in parts if len(part) > 200))
    return [part for start in range(32) for part in long[start::32]]


def _calls(program: Program, tokens: list[int]) -> Iterator[Any]:
    """Of the lengths that the program takes."""
    methods = [program.methods[name] for name in ("forward", "prompt") if name in program.methods]
    sizes = [(m.inputs[0].min_shape[1], m.inputs[0].max_shape[1]) for m in methods]
    at = 0
    while left := len(tokens) - at:
        count = max(min(most, left) for least, most in sizes if least <= left)
        yield np.array([tokens[at : at + count]]), np.array([at])
        at += count


def _answers(program: Program, chats: bool) -> Iterator[list[int]]:
    for seed, subject in enumerate(" ".join(SUBJECTS.split()).split(", ")):
        prompt = f"Write about {subject}." if chats else f"This is about {subject}."
        answer = program.generate(prompt, max_tokens=ANSWER_TOKENS, temperature=0.9, seed=seed)
        list(answer)
        yield answer.prompt_tokens + answer.tokens


def calls_to_continue(texts: list[str] | None, program: Program) -> Iterator[Any]:
    about = json.loads(program.attachments["task.json"])
    size = min(PIECE_TOKENS, about["context"])
    first = program.tokenize("")[:1]
    tokens = program.tokenize("\n".join(texts or paragraphs()), bare=True)
    tokens = tokens[: MOST_TOKENS if texts else MANUAL_TOKENS]
    pieces = [first + tokens[at : at + size] for at in range(0, len(tokens), size)]
    if not texts and "chat_problem" not in about and size == PIECE_TOKENS:
        pieces += _answers(program, "chat" in about)
    for piece in pieces:
        yield from _calls(program, piece[:size])


def calls_to_answer(starts: list[int], texts: list[str] | None, program: Program) -> Iterator[Any]:
    """The decoder is given the text itself, as a stand-in for an answer."""
    most = program.methods["decode"].inputs[0].max_shape[1]
    for text in texts[:256] if texts else paragraphs()[:48]:
        tokens = program.tokenize(text)[:most]
        yield (np.array([tokens]),)
        yield np.array([(starts + tokens)[:most]]), np.array([0])


def calls_to_score(texts: list[str] | None, program: Program) -> Iterator[Any]:
    most = program.methods["forward"].inputs[0].max_shape[1]
    for text in texts[:256] if texts else paragraphs()[:64]:
        tokens = np.array([program.tokenize(text)[:most]])
        yield tokens, np.ones_like(tokens)
