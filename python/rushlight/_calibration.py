"""Hands calibration data to the compiler, and logs how far it has come."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error
from ._method import Method

_MEDIA = ".jpg", ".jpeg", ".png", ".wav", ".flac", ".mp3", ".ogg", ".opus"


def media_in(data: Any) -> list[str]:
    """The pictures and sounds of a folder that has no .npz file."""
    if not isinstance(data, str | os.PathLike) or not os.path.isdir(data):
        return []
    names = sorted(name for name in os.listdir(data) if not name.startswith("."))
    if any(name.endswith(".npz") for name in names):
        return []
    return [os.path.join(data, name) for name in names if name.lower().endswith(_MEDIA)]


def _array(value: Any) -> NDArray[Any]:
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
    return np.asarray(value)


def _inputs(methods: list[Method], sample: Any) -> dict[str, Any]:
    """The arrays of the first method that can be called so."""
    for method in methods[:-1]:
        with contextlib.suppress(Error):
            return _inputs([method], sample)
    values = methods[-1]._flatten(sample)
    return {f"arr_{index}": _array(value) for index, value in enumerate(values)}


@contextlib.contextmanager
def calibration_path(
    data: Any, methods: Callable[[], list[Method]], messages: list[bytes]
) -> Iterator[bytes | None]:
    """The compiler reads the data several times, so an iterable is written to a folder once.

    Errors, and the warnings in `messages`, then name the sample and not its file.
    """
    if data is None or isinstance(data, str | os.PathLike):
        yield None if data is None else os.fsencode(data)
        return
    if isinstance(data, Mapping) or hasattr(data, "shape"):
        data = [data]
    if not isinstance(data, Iterable):
        raise Error(f"calibration is a path or an iterable of inputs, not {type(data).__name__}")
    known = methods()
    with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
        for index, sample in enumerate(data):
            try:
                np.savez(f"{folder}/sample {index}.npz", **_inputs(known, sample))
            except (Error, TypeError, ValueError) as error:
                raise Error(f"calibration data sample {index}: {error}") from error
        if not os.listdir(folder):
            raise Error("the calibration data is empty; a generator can be read only once")
        del known

        def unfiled(text: str) -> str:
            return text.replace(f"{folder}/", "").replace(".npz:", ":")

        try:
            yield os.fsencode(folder)
        except Error as error:
            error.args = (unfiled(str(error)),)
            raise
        messages[:] = [unfiled(text.decode(errors="replace")).encode() for text in messages]


def log_progress(message: bytes, done: int, total: int) -> None:
    """One line for each finding, which has no total, and for each stage as it ends."""
    if done == total:
        text = message.decode(errors="replace")
        logging.getLogger("rushlight").info(f"{text}: {done} of {total}" if total else text)
