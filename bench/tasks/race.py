"""Whole jobs, which take turns."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import rushlight

Jobs = Mapping[str, Callable[[], Any]]

FILES = "literature", "fortunes", "riddles"
PAUSE_SECONDS = 0.3  # for the last job's workers to stop spinning


def race(jobs: Jobs, turns: int) -> dict[str, tuple[float, Any]]:
    """Each one's least seconds, and its answer."""
    found: dict[str, tuple[float, Any]] = {}
    for _ in range(turns):
        for name, job in jobs.items():
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            answer = job()
            seconds = time.perf_counter() - start
            found[name] = min(seconds, found.get(name, (seconds,))[0]), answer
    return found


def program_of(name: str, scheme: str | None, folder: Path, threads: int) -> rushlight.Program:
    path = folder / f"{name.rpartition('/')[2]}-{scheme or 'float'}.rush"
    if not path.exists():
        rushlight.export(name, quantize=scheme).save(path)
    return rushlight.load(path, threads=threads)


def quotations() -> list[str]:
    """Those of Debian's `fortunes-min`, without their authors."""
    text = "%\n".join(Path("/usr/share/games/fortunes", name).read_text() for name in FILES)
    return [
        " ".join(part.partition("\t--")[0].split()) for part in text.split("%\n") if part.strip()
    ]
