"""A model's tokenizer and chat format, as attachments that are known to give its tokens."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import Error
from .._program import Program
from .plan import carrier, reason_of, with_description

TEXTS = (
    "Why is the sky blue? It's 12,345 km away.",
    "  Two spaces,\ta tab,\n\nand lines. ",
    "Ça va? Größe, привет, 你好, مرحبا, नमस्ते, \ufb01n \U0001f642",
)
# Some tokenizers have transformers take the spaces out of these.
CLOSED_UP = " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"
# A template's own text lies between these.
SYSTEM, FIRST, ANSWER, SECOND = "Qsystemq", "Qfirstq", "Qanswerq", "Qsecondq"


def _reader() -> Program:
    return carrier(torch.zeros(1, 1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64))


def tokenizer_file(tokenizer: Any) -> dict[str, bytes]:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"{type(tokenizer).__name__} is Python code, and has no tokenizer.json")
    # With no files to read, transformers makes a tokenizer of only its special tokens.
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < 3:
        raise Error("the tokenizer has no words\nhelp: save it in the model's folder too")
    parts = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    spaced = tokenizer("a ? b", add_special_tokens=False).input_ids
    closes_up = tokenizer.decode(spaced) != tokenizer.backend_tokenizer.decode(spaced, False)
    if parts["decoder"] and closes_up:
        steps = [parts["decoder"], {"type": "Fuse"}]
        for old in CLOSED_UP:
            steps.append({"type": "Replace", "pattern": {"String": old}, "content": old.strip()})
        parts["decoder"] = {"type": "Sequence", "decoders": steps}
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    files = {"tokenizer.json": text.encode()}
    reader = _reader().attach(files)
    for text in TEXTS:
        if reader.tokenize(text) != tokenizer(text).input_ids:
            name = type(tokenizer).__name__
            raise Error(f"{name} does more than its tokenizer.json says, as on {text!r}")
    return files


def _messages(*texts: str, system: str | None = None) -> list[dict[str, str]]:
    turns = zip(itertools.cycle(["user", "assistant"]), texts)
    first = [] if system is None else [("system", system)]
    return [{"role": role, "content": text} for role, text in [*first, *turns]]


def _around(tokenizer: Any, messages: list[dict[str, str]]) -> list[str]:
    """The template's text before, between and after the messages' marks."""
    rest = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    parts = []
    for mark in (message["content"].strip() for message in messages):
        if rest.count(mark) != 1:
            raise Error("does not write each message once, and in order")
        before, _, rest = rest.partition(mark)
        parts.append(before)
    return [*parts, rest]


def _trims(tokenizer: Any, messages: list[dict[str, str]], index: int) -> list[bool]:
    spaced = [dict(message) for message in messages]
    spaced[index]["content"] = f" {messages[index]['content']} "
    plain, wide = _around(tokenizer, messages), _around(tokenizer, spaced)
    return [plain[side] == wide[side] for side in (index, index + 1)]


def _read_format(tokenizer: Any, system: bool) -> dict[str, Any]:
    chat = _messages(FIRST, ANSWER, SECOND)
    keys = "start", "user_end", "assistant_end", "prompt_end"
    found: dict[str, Any] = dict(zip(keys, _around(tokenizer, chat), strict=True))
    found["trims"] = {chat[i]["role"]: _trims(tokenizer, chat, i) for i in (0, 1)}
    if system:
        chat = _messages(FIRST, system=SYSTEM)
        found["system_start"], found["system_end"], _ = _around(tokenizer, chat)
        found["trims"]["system"] = _trims(tokenizer, chat, 0)
    return found


def _chats(system: bool) -> Iterator[list[dict[str, str]]]:
    for first in [None, " Be brief.\n"][: 1 + system]:
        yield from (_messages(text, system=first) for text in TEXTS)
        yield _messages(*TEXTS, *TEXTS[:2], system=first)


def describe_chat(tokenizer: Any, files: dict[str, bytes]) -> dict[str, Any]:
    """A format with no system message is better than none."""
    if not tokenizer.chat_template:
        return {}
    reader = _reader()
    for system in True, False:
        try:
            found = {"chat": _read_format(tokenizer, system)}
            about = {"task": "text-generation", "width": 1, "context": 1 << 20} | found
            writer = reader.attach(with_description(about, files))
            for chat in _chats(system):
                expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
                if writer.generate(chat).prompt_tokens != expected["input_ids"]:
                    raise Error("does not put the same text around each message")
            return found
        except Exception as error:
            problem = str(error) if isinstance(error, Error) else f"fails: {reason_of(error)}"
    return {"chat_problem": problem}
