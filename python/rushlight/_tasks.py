"""What a program does with text, sound and pictures."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import Error

Path: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], object] | None

_ENDINGS = None, "model", "stop", "max_tokens", "context"


class Segment(NamedTuple):
    """A stretch of a recording, in seconds, and what is said in it."""

    start: float
    end: float
    text: str


class _Description(NamedTuple):
    name: str
    method: str | None
    sees: bool
    chats: bool
    context: int
    width: int
    labels: list[str]
    sampling: tuple[float, int, float, float]


def _utf8(text: Any, may_hold_null: bool = False) -> bytes:
    if not isinstance(text, str):
        raise Error(f"a text is a str, not {type(text).__name__}")
    if "\0" in text and not may_hold_null:
        raise Error("a text holds a null character")
    return text.encode(errors="surrogatepass")  # the library says where it is not UTF-8


def _path(path: Any) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise Error(f"a picture or a sound is given by its path, not as a {type(path).__name__}")
    return os.fsencode(path)


def _token_bytes(tokens: ArrayLike) -> bytes:
    numbers = np.asarray(tokens)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise Error("tokens are one list of whole numbers")
    if not np.array_equal(narrow := numbers.astype(np.int32), numbers):
        raise Error("tokens are whole numbers, below 2**31")
    return narrow.tobytes()


def _token_list(tokens: bytes) -> list[int]:
    return np.frombuffer(tokens, np.int32).tolist()


def _sound(sound: Any, rate: int | None) -> tuple[bytes | None, bytes | None, int, int, int]:
    if isinstance(sound, str | os.PathLike):
        return _path(sound), None, 0, 0, 0
    samples = np.asarray(sound)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not rate:
        raise Error(
            "a sound is a file's path, or floats from -1 to 1 with their `rate`, "
            "shaped [frames] or [frames, channels]"
        )
    if (peak := np.abs(samples).max(initial=0)) > 16:
        raise Error(f"a sound's samples are from -1 to 1, and these reach {peak:g}")
    channels = samples.shape[1] if samples.ndim == 2 else 1
    if channels > len(samples) > 0:
        raise Error(f"a sound is [frames, channels], and this one is {list(samples.shape)}")
    return None, samples.astype(np.float32).tobytes(), len(samples), channels, rate


class Generation(Iterator[str]):
    """An answer, as the pieces of its text. It is made as it is read.

    `tokens` are those so far. `ending` is then "model", "stop", "max_tokens" or "context".
    """

    def __init__(self, task: "_native.TaskHandle", idle: list[Any], prompt: list[int]) -> None:
        self._task: _native.TaskHandle | None = task
        self._idle = idle
        self.prompt_tokens = prompt
        self.tokens: list[int] = []
        self.ending: str | None = None

    def __next__(self) -> str:
        while self._task:
            text, token, ending = _native.generate_next(self._task)
            self.tokens.append(token)
            self.ending = _ENDINGS[ending]
            if ending:
                self.close()
            if text:
                return text
        raise StopIteration

    def close(self) -> None:
        """Ends it early, and leaves what it has computed to the next."""
        if self._task:
            self._idle.append(self._task)
        self._task = None

    __del__ = close


class Tasks:
    """Each use in progress has a task to itself. The last to end is the next to be used."""

    def __init__(self, handle: "_native.ProgramHandle", threads: int, method: str) -> None:
        self._create_task = functools.partial(_native.create_task, handle, threads)
        self._idle_tasks: list[_native.TaskHandle] = []
        self._default = method

    def _take_task(self) -> "_native.TaskHandle":
        try:
            return self._idle_tasks.pop()
        except IndexError:
            return self._create_task(None)

    @contextlib.contextmanager
    def _task(self) -> Iterator["_native.TaskHandle"]:
        task = self._take_task()
        try:
            yield task
        finally:
            self._idle_tasks.append(task)

    @functools.cached_property
    def _description(self) -> _Description:
        with self._task() as task:
            return _Description(*_native.describe_task(task))

    @property
    def task(self) -> str | None:
        """What `rushlight.export` made it for, as in "text-generation"."""
        return self._description.name or None

    def tokenize(self, text: str, *, bare: bool = False, control: bool | None = None) -> list[int]:
        """bare: leave out the tokens that the model puts around a text.
        control: read the name of a control token, such as </s>, as that token. The default is to
        do so, unless the model has a chat format.
        """
        control = not self._description.chats if control is None else control
        with self._task() as task:
            return _token_list(_native.tokenize(task, _utf8(text, True), bare + 2 * control))

    def detokenize(self, tokens: ArrayLike) -> str:
        """Their text, without control tokens."""
        with self._task() as task:
            return _native.detokenize(task, _token_bytes(tokens))

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]] | Sequence[int],
        *,
        system: str | None = None,
        raw: bool = False,
        max_tokens: int | None = None,
        stop: str | Iterable[str] = (),
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """Answers a text, a list of {"role": ..., "content": ...}, or a list of tokens.

        The keywords are the options of `rushlight generate`.
        """
        turns: list[Any] = [] if system is None else ["system", system]
        text = tokens = None
        prompt = [prompt] if isinstance(prompt, Mapping) else prompt
        if isinstance(prompt, str):
            text = None if turns else _utf8(prompt)
            turns += ["user", prompt] if turns else []
        elif (
            isinstance(prompt, Sequence) and prompt and all(isinstance(m, Mapping) for m in prompt)
        ):
            messages: Any = prompt
            turns += [message.get(key) for message in messages for key in ("role", "content")]
        else:
            tokens = _token_bytes(np.asarray(prompt))
        if turns and (raw or tokens is not None):
            raise Error("a raw prompt, or one of tokens, has no messages")
        if (max_tokens is not None and max_tokens < 1) or (top_k or 0) < 0:
            raise Error("max_tokens must be 1 or more, and top_k 0 or more")
        own = self._description.sampling
        if temperature is None and not own[0] and (top_k, top_p) != (None, None):
            temperature = 1
        top_p = sys.float_info.min if top_p == 0 else top_p  # the likeliest alone
        given = temperature, top_k, top_p, repetition_penalty
        sampling: Any = tuple(b if a is None else a for a, b in zip(given, own, strict=True))
        stops = tuple(map(_utf8, [stop] if isinstance(stop, str) else stop))
        settings = max_tokens or 0, stops, sampling, seed is not None, int(seed or 0)
        answer = Generation(task := self._take_task(), self._idle_tasks, [])
        begun = _native.generate(task, text, raw, tuple(map(_utf8, turns)), tokens, *settings)
        answer.prompt_tokens = _token_list(begun)
        return answer

    def transcribe(
        self,
        sound: Path | ArrayLike,
        *,
        rate: int | None = None,
        language: str | None = None,
        progress: Progress = None,
    ) -> str:
        """What a recording says. `progress` is told the seconds that are done, and of how many."""
        with self._task() as task:
            parts = _native.transcribe(task, _sound(sound, rate), language, False, progress)
        return "".join(text for _, _, text in parts).lstrip(" ")

    def transcribe_segments(
        self,
        sound: Path | ArrayLike,
        *,
        rate: int | None = None,
        language: str | None = None,
        progress: Progress = None,
    ) -> list[Segment]:
        """As `transcribe`, in parts that have their times."""
        with self._task() as task:
            parts = _native.transcribe(task, _sound(sound, rate), language, True, progress)
        return [Segment(start, end, text.lstrip(" ")) for start, end, text in parts]

    def _score(self, given: Path | Iterable[Path], progress: Progress) -> NDArray[np.float32]:
        about = self._description
        single = isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable)
        listed: Any = [given] if single else given
        subjects = tuple(_path(each) if about.sees else _utf8(each) for each in listed)
        table = np.empty((len(subjects), about.width), np.float32)
        with self._task() as task:
            cut = _native.score(task, subjects, table, progress)
        if cut:
            message = f"only the first {about.context} tokens were read of {cut} of the texts"
            warnings.warn(message, stacklevel=3)
        return table[0] if single else table

    def embed(self, given: Path | Iterable[Path], progress: Progress = None) -> NDArray[np.float32]:
        """The vector of a text, or a row for each of several. Some models take pictures' paths."""
        return self._score(given, progress)

    @overload
    def classify(self, given: Path, progress: Progress = None) -> dict[str, float]: ...  # type: ignore[overload-overlap]
    @overload
    def classify(
        self, given: Iterable[Path], progress: Progress = None
    ) -> list[dict[str, float]]: ...
    def classify(self, given: Any, progress: Progress = None) -> Any:
        """Each label's probability, the likeliest first, for a text or a picture's path."""
        labels = self._description.labels
        if not labels:
            raise Error(f"this model is for {self.task or 'tensors'}, and has no labels")

        def ranked(row: NDArray[np.float32]) -> dict[str, float]:
            found: dict[str, float] = {}
            for index in np.argsort(-row, kind="stable"):
                found.setdefault(labels[index], float(row[index]))
            return found

        table = self._score(given, progress)
        return ranked(table) if table.ndim == 1 else list(map(ranked, table))

    def prepare(self, path: Path, *, pixels: str | None = None) -> NDArray[Any]:
        """The model's input for the file of a picture or a sound. `pixels` is as in --pixels."""
        task = self._create_task(pixels)
        method = self._description.method or self._default
        memory, dtype, shape = _native.prepare(task, _path(path), method)
        return np.array(memory).view(dtype).reshape(shape)
