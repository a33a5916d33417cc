"""Times several of Rushlight's own programs against each other, in one process."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves

Key = TypeVar("Key")

TURNS, TURN_SECONDS = 12, 0.1
PAUSE_SECONDS = 0.01  # for the last program's workers to stop spinning


def least_ms(calls: Mapping[Key, Callable[[], Any]]) -> dict[Key, float]:
    """They take turns. A shared machine has slow spells, which would decide a median."""
    times: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(TURNS):
        for key, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                call()
                times[key].append(time.perf_counter() - start)
    return {key: 1000 * min(own) for key, own in times.items()}


def error_of(outputs: Any, expected: Any) -> float:
    """The largest, as a share of its output's largest element."""
    pairs = zip(tree_leaves(outputs), tree_leaves(expected), strict=True)
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())
