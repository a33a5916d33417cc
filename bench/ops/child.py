"""Runs a job in a forked child, so that whatever it takes or breaks ends with it."""

import contextlib
import multiprocessing
import resource
import signal
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from .memory import status_bytes

T = TypeVar("T")

# A child that hangs uses no processor time. A busy machine may slow a sound one this much.
PATIENCE = 60


class Limits(NamedTuple):
    seconds: int
    """Of processor time."""
    memory: int
    """Bytes, beyond those that the child starts with."""


def impose(limits: Limits) -> None:
    most = status_bytes()["VmData"] + limits.memory
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    resource.setrlimit(resource.RLIMIT_CPU, (limits.seconds, limits.seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(limits.seconds * PATIENCE)


def in_child(job: Callable[[], Iterable[T]], limits: Limits | None = None) -> tuple[list[T], int]:
    """All that the job yielded before it ended, and its exit code: minus the signal, if by one."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def work() -> None:
        if limits:
            impose(limits)
        for item in job():
            writer.send(item)

    process = context.Process(target=work, daemon=True)
    process.start()
    writer.close()
    items = []
    with reader, contextlib.suppress(EOFError):
        while True:
            items.append(reader.recv())
    process.join()
    return items, process.exitcode or 0
