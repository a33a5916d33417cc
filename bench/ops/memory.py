"""Peak memory as Linux counts it, which is the same for any allocator above glibc's."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


def status_bytes() -> dict[str, int]:
    lines = map(str.split, Path("/proc/self/status").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def with_peak(call: Callable[[], T]) -> tuple[T, int]:
    """The call's result, and the most bytes that it added to those resident.

    Free pages are first given back, or reusing them would cost nothing. Large blocks are unmapped
    when freed, so that holes in the heap do not count. Nor do the pages of code that it reads.
    """
    LIBC.mallopt(M_MMAP_THRESHOLD, 128 << 10)
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before = status_bytes()
    result = call()
    after = status_bytes()
    code = after["RssFile"] - before["RssFile"]
    return result, max(after["VmHWM"] - before["VmRSS"] - code, 0)


def keep_freed_pages() -> None:
    """From now on a repeated call has no page faults, which would blur its time."""
    LIBC.mallopt(M_MMAP_MAX, 0)
    LIBC.mallopt(M_TRIM_THRESHOLD, -1)
