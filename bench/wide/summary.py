"""The wide benchmark's rows as text."""

import statistics
from collections.abc import Sequence

from bench import report
from bench.results import Row
from bench.wide.catalog import FAMILY_OF
from bench.worker import RUNTIMES


def cell(row: Row, runtime: str) -> str:
    """The time of its best recipe, or why it has none."""
    if best := row.best(runtime):
        return report.figure_text(best.median_ms)
    errors = [report.error_text(row, r) for r in row.results if r.runtime == runtime]
    if errors:
        return f"wrong ({errors[0]})"
    return "cannot run it" if runtime in row.failures else ""


def line(row: Row, runtimes: Sequence[str]) -> str:
    times = "".join(f"{cell(row, runtime):>15}" for runtime in runtimes)
    ratio = "" if row.ratio() is None else report.ratio_text(row).replace("*", "")
    return f"{row.case:<16}{row.threads:>8}{times}  {ratio}"


def header(runtimes: Sequence[str]) -> str:
    titles = "".join(f"{RUNTIMES[runtime].title:>15}" for runtime in runtimes)
    return f"{'ms':<16}{'threads':>8}{titles}  fastest other over ours"


def markdown(rows: Sequence[Row], runtimes: Sequence[str]) -> str:
    titles = [f"{RUNTIMES[runtime].title}, ms" for runtime in runtimes]
    lines = [
        [
            row.case,
            FAMILY_OF[row.model].replace("_", " "),
            row.threads,
            *(cell(row, runtime) for runtime in runtimes),
            report.ratio_text(row),
        ]
        for row in rows
    ]
    return report.table(["Model", "Family", "Threads", *titles, "Ratio"], lines, left=2)


def verdict(rows: Sequence[Row]) -> str:
    ratios = [(ratio, row) for row in rows if (ratio := row.ratio()) is not None]
    if not ratios:
        return "No row has a ratio."
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    least, worst = min(ratios, key=lambda pair: pair[0])
    return (
        f"Geometric mean of {len(ratios)} rows out of {len(rows)}: {mean:.2f}. "
        f"Worst: {least:.2f} ({worst.case}, threads: {worst.threads})."
    )
