"""The exception that every failure raises."""

from typing import NoReturn, TypeVar

T = TypeVar("T")


class Error(Exception):
    """Compiling, loading or running failed. The message says why."""

    __module__ = "rushlight"


class _NoSuchName(Error, KeyError):
    __str__ = Error.__str__


class ByName(dict[str, T]):
    """Says what it has when it is asked for something else."""

    def __init__(self, what: str, items: dict[str, T]) -> None:
        super().__init__(items)
        self._what = what

    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchName(f"the model has no {self._what} '{name}'; it has {list(self)}")


def fail(message: bytes, cause: Exception | None) -> NoReturn:
    """Raises a status of the C library, for the extension."""
    text = message.decode(errors="replace")
    raise Error(f"{text}: {cause!r}" if cause else text) from cause
