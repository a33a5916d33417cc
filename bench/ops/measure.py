"""Runs one case on both sides."""

import json
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import rushlight

from .case import Case, Model
from .checks import difference
from .child import Limits, in_child
from .data import Tensor
from .memory import keep_freed_pages, with_peak
from .result import MB, Outcome, Result

TURNS = 3
TURN_SECONDS = 0.002
ENOUGH_SECONDS = 0.1
LONGEST_REPEATED_SECONDS = 2
PAUSE_SECONDS = 0.02


class Side:
    """One runtime's call, and the best of its times."""

    def __init__(self, call: Callable[[], Any], threads: int) -> None:
        self.call = call
        self.threads = threads
        # Processor time is blind to other processes, but serves only one thread. It is read from
        # the thread, since under a limit that of the process moves in whole ticks.
        self.clock = time.thread_time if threads == 1 else time.perf_counter
        self.seconds: list[float] = []

    @property
    def ms(self) -> float:
        return 1000 * min(self.seconds)

    def run(self) -> Any:
        start = self.clock()
        outputs = self.call()
        self.seconds.append(self.clock() - start)
        return outputs

    def take_turn(self) -> None:
        """A slow side stops early, though not before its third call: two have page faults."""
        has_enough = len(self.seconds) >= 3 and sum(self.seconds[1:]) > ENOUGH_SECONDS
        if has_enough or min(self.seconds) > LONGEST_REPEATED_SECONDS:
            return
        if self.threads > 1:
            time.sleep(PAUSE_SECONDS)  # for the other side's workers to stop spinning
        end = self.clock() + TURN_SECONDS
        self.run()
        while self.clock() < end:
            self.run()


def described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def nodes_by_backend(program: rushlight.Program) -> dict[str, list[str]]:
    nodes: dict[str, list[str]] = {}
    for partition in json.loads(program.explain(json=True))["partitions"]:
        nodes.setdefault(partition["backend"], []).extend(n["core"] for n in partition["nodes"])
    return nodes


def stages(case: Case, archive: Path, threads: int, result: Result) -> Iterator[Result]:
    """Yields before each step that may not end, with a note that names the step."""
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    result.note = "in eager"
    yield result
    model = Model(case)
    result.inputs = [described(tensor) for tensor in model.inputs]
    eager = Side(model.eager(), threads)
    expected, result.eager_peak_bytes = with_peak(eager.run)
    result.eager_ms, result.note = eager.ms, "while compiling"
    yield result

    program = rushlight.compile(archive, threads=threads)
    result.nodes, result.note = nodes_by_backend(program), "while running"
    yield result
    # Arrays take the call's quickest path, and outputs are of the same kind as inputs.
    in_numpy = all(x.dtype != torch.bfloat16 for x in (*model.inputs, *expected))
    inputs = [x.numpy() if in_numpy else x for x in model.inputs]
    ours = Side(lambda: program(*inputs), threads)
    outputs, result.peak_bytes = with_peak(ours.run)
    result.ms, result.note = ours.ms, "while checking"
    yield result

    keep_freed_pages()
    result.note = difference([torch.as_tensor(y) for y in outputs], expected, case.row.check)
    result.outcome = Outcome.WRONG if result.note else Outcome.RIGHT
    yield result
    del outputs, expected
    for _ in range(TURNS):
        eager.take_turn()
        ours.take_turn()
        result.ms, result.eager_ms = ours.ms, eager.ms
        yield result


def measure(case: Case, archive: Path, threads: int, limits: Limits) -> Result:
    def job() -> Iterator[Result]:
        result = Result(case.name, case.operator, case.scale)
        yield result
        try:
            yield from stages(case, archive, threads, result)
        except Exception as error:
            if isinstance(error, MemoryError) or "out of memory" in str(error):
                result.outcome = Outcome.OVER_LIMIT
                result.note = f"over {limits.memory // MB} MB {result.note}"
            else:
                result.outcome, result.note = Outcome.FAILED, f"{result.note}: {error}"
            yield result

    results, code = in_child(job, limits)
    result = results[-1]
    if -code in (signal.SIGXCPU, signal.SIGALRM):
        if result.outcome == Outcome.FAILED:  # otherwise it was only being timed again
            result.outcome = Outcome.OVER_LIMIT
            result.note = f"over {limits.seconds} s {result.note}"
    elif code:
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        result.outcome, result.note = Outcome.FAILED, f"{cause} {result.note}"
    return result
