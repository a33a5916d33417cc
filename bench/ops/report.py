"""The table, with the worst rows first, and the same as JSON."""

import dataclasses
import json
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .result import LEAST_RATIO, MB, Outcome, Result

HEADINGS = "case", "size", "ratio", "ms", "eager", "MB", "eager", "ran on"


def worst_first(results: Sequence[Result]) -> list[Result]:
    order = list(Outcome)
    return sorted(results, key=lambda r: (order.index(r.outcome), r.meets_targets, r.ratio or 0))


def figure(value: float | None, digits: int, unit: int = 1) -> str:
    return "" if value is None else f"{value / unit:.{digits}f}"


def ran_on(result: Result) -> str:
    """Each backend, with its commonest core operators."""
    parts = []
    for backend, nodes in result.nodes.items():
        counts = Counter(nodes)
        names = [name if n == 1 else f"{n} {name}" for name, n in counts.most_common(4)]
        parts.append(f"{backend}: {', '.join(names)}{', ...' * (len(counts) > 4)}")
    return "; ".join(parts)


def cells(result: Result) -> tuple[str, ...]:
    remarks = [ran_on(result)]
    if result.is_large:
        remarks.insert(0, "TOO LARGE.")
    if result.outcome != Outcome.RIGHT:
        remarks.insert(0, f"{result.outcome.upper()}: {' '.join(result.note.split())[:200]}.")
    return (
        result.name,
        f"{result.scale}x",
        figure(result.ratio, 3),
        figure(result.ms, 3),
        figure(result.eager_ms, 3),
        figure(result.peak_bytes, 1, MB),
        figure(result.eager_peak_bytes, 1, MB),
        " ".join(remarks),
    )


def table(results: Sequence[Result]) -> str:
    rows = [HEADINGS, *map(cells, worst_first(results))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), remarks])
        for name, *figures, remarks in rows
    )


def summary(results: Sequence[Result]) -> str:
    outcomes = Counter(result.outcome for result in results)
    ratios = [result.ratio for result in results if result.ratio]
    mean = f"{statistics.geometric_mean(ratios):.2f}" if ratios else "unknown"
    return (
        f"{len(results)} cases: {', '.join(f'{outcomes[kind]} {kind}' for kind in Outcome)}. "
        f"{sum(result.is_slow for result in results)} are under {LEAST_RATIO} of eager's speed, "
        f"and {sum(result.is_large for result in results)} over the memory target. "
        f"The geometric mean of eager's time over ours is {mean}."
    )


def as_json(results: Sequence[Result], settings: dict[str, Any]) -> str:
    rows = [
        dataclasses.asdict(result) | {"ratio": result.ratio, "meets_targets": result.meets_targets}
        for result in worst_first(results)
    ]
    return json.dumps(settings | {"cases": rows}, indent=1) + "\n"
