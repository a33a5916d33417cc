"""Shares out the C library's contexts among the threads that call a program."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")


class Contexts:
    """Each call in progress has a context to itself. With state there is only one to be had."""

    def __init__(
        self,
        program: "_native.ProgramHandle",
        threads: int,
        has_state: bool,
        source: "Contexts | None" = None,
    ) -> None:
        self._program = program
        self._threads = threads
        self._turn = threading.Lock() if has_state else None
        create = functools.partial(_native.create_context, program, threads)
        self._idle: list[_native.ContextHandle] = [source.use(create) if source else create()]

    def use(self, action: Callable[..., T], *arguments: Any) -> T:
        """Calls `action(context, *arguments)`."""
        if self._turn:
            with self._turn:
                return action(self._idle[0], *arguments)
        try:
            context = self._idle.pop()
        except IndexError:
            context = _native.create_context(self._program, self._threads)
        try:
            return action(context, *arguments)
        finally:
            self._idle.append(context)
