"""One runtime with one file, in a process of its own. It answers a line of JSON with another.

python -m bench.generation.player FOLDER THREADS
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rushlight
from bench import worker
from bench.generation import llama, sizes

Array = NDArray[Any]
Step = Callable[[Array, int, int], Array]  # tokens, the first one's position, how many to score


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Player:
    """Is fed the text's next token, not its own choice, so that all do the same work."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.folder, self.threads = folder, threads
        self.texts = np.load(folder / "tokens.npz")
        self.tokens = self.texts["calibration"].ravel()
        self.before = worker.memory_mb("VmRSS")
        self.step: Step

    def peak_mb(self) -> float:
        """In millions of bytes, as a file's size is, and without what Python had taken."""
        return (worker.memory_mb("VmHWM") - self.before) * 2**20 / 1e6

    def compile(self, source: str, file: str, options: dict[str, Any]) -> dict[str, float]:
        start = time.perf_counter()
        rushlight.compile(self.folder / source, **options).save(self.folder / file)
        return {"compile_s": time.perf_counter() - start, "compile_mb": self.peak_mb()}

    def open(self, file: str, flash: bool) -> None:
        path = self.folder / file
        if path.suffix == ".gguf":
            prefix = self.folder.parent / "llama"
            self.step = llama.Llama(prefix, path, sizes.SLOTS, self.threads, flash)
            return
        self.program = program = rushlight.load(path, threads=self.threads)
        self.step = lambda tokens, position, scored: program(
            tokens[None], np.array([position]), np.arange(len(tokens))[-scored:]
        )

    def divergence(self, kind: str) -> float:
        """Kullback and Leibler's, from PyTorch's float32 model, over each window's second half."""
        windows = self.texts[kind]
        wanted = np.load(self.folder / f"{kind}.npy", mmap_mode="r")
        total = 0.0
        for window, expected in zip(windows, wanted, strict=True):
            scores = self.step(window, 0, len(expected))
            scores = scores - scores.max(-1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(-1, keepdims=True))
            total += float((np.exp(expected) * (expected - scores)).sum(-1).mean())
        return total / len(windows)

    def read(self, start: int, end: int) -> float:
        """Tokens a second, a window at a time."""
        places = range(start, end, sizes.WINDOW)
        pieces = [(self.tokens[i : i + sizes.WINDOW], i, 1) for i in places]
        return (end - start) / timed(lambda: [self.step(*piece) for piece in pieces])

    def write(self, start: int, count: int) -> float:
        """Tokens a second, one at a time."""
        pieces = [(self.tokens[i : i + 1], i, 1) for i in range(start, start + count)]
        return count / timed(lambda: [self.step(*piece).argmax() for piece in pieces])

    def converse(self, rows: int, start: int, length: int, count: int) -> float:
        """Tokens a second, over so many conversations. Each is one position behind the last."""
        lines = self.tokens[: rows * sizes.CONVERSATION_SLOTS].reshape(rows, -1)
        ids = np.arange(rows)
        calls = [
            (np.ascontiguousarray(lines[:, i : i + length]), ids, np.maximum(i - ids, 0))
            for i in range(start, start + count * length, length)
        ]
        return rows * count * length / timed(lambda: [self.program(*call) for call in calls])


def main() -> None:
    player = Player(Path(sys.argv[1]), int(sys.argv[2]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(player, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
