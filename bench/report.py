"""Writes the benchmark's results into their page, and draws the chart beside it.

python -m bench.report build/bench.json docs/performance.md
"""

import re
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench.results import CASES, CLAMP, MODELS, START_UP_MODELS, Result, Results, Row
from bench.worker import RUNTIMES


def table(titles: Sequence[str], lines: Sequence[Sequence[object]], left: int = 1) -> str:
    """In Markdown. All but the first `left` columns align right."""
    rule = ["---"] * left + ["---:"] * (len(titles) - left)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in [titles, rule, *lines])


def figure_text(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:#.3g}".rstrip(".")


def error_text(row: Row, result: Result) -> str:
    if row.case == CLAMP:
        return "same" if result.error == 0 else "differs"
    return f"{result.snr_db:.1f} dB" if row.quantized else f"{result.error:.0e}"


def lead_text(ratio: float | None) -> str:
    """Bold where we lose."""
    return "none" if ratio is None else f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"


def is_less_accurate(row: Row) -> bool:
    return bool(row.ours and not row.is_as_accurate(row.ours))


def ratio_text(row: Row) -> str:
    return lead_text(row.ratio()) + (", **less accurate**" if is_less_accurate(row) else "")


def group(results: Results) -> dict[str, list[Row]]:
    order = list(dict.fromkeys([*CASES, *(row.case for row in results.rows)]))
    rows = sorted(results.rows, key=lambda row: (order.index(row.case), row.threads))
    return {
        "f32": [row for row in rows if row.model in MODELS and not row.quantized],
        "int8": [row for row in rows if row.model in MODELS and row.quantized],
        "further": [row for row in rows if row.case not in CASES],
        "clamp": [row for row in rows if row.case == CLAMP],
        "models": [row for row in rows if row.case != CLAMP],
    }


def summary(results: Results) -> str:
    rows, mean = group(results), statistics.geometric_mean
    start_up = [row for row in rows["models"] if row.model in START_UP_MODELS]

    def ratios(chosen: list[Row], figure: str = "median_ms") -> list[float | None]:
        return [row.ratio(figure) for row in chosen]

    worse = sum(map(is_less_accurate, rows["int8"]))
    measures: list[tuple[str, Any, Sequence[float | None], int]] = [
        ("f32, geometric mean", mean, ratios(rows["f32"]), 0),
        ("int8, geometric mean, with no more error", mean, ratios(rows["int8"]), worse),
        ("The worst single row", min, ratios(rows["f32"] + rows["int8"]), 0),
        ("Further models, geometric mean", mean, ratios(rows["further"]), 0),
        ("Load plus first result, at worst", min, ratios(start_up, "load_ms"), 0),
        ("Peak memory, at worst", min, ratios(rows["models"], "peak_mb"), 0),
        ("Quantized clamp, at worst", min, ratios(rows["clamp"]), 0),
    ]
    lines = []
    for title, combine, figures, less_accurate in measures:
        if not (known := [figure for figure in figures if figure is not None]):
            continue
        faults = [f"{less_accurate} less accurate"] if less_accurate else []
        faults += [f"{len(figures) - len(known)} failed"] if None in figures else []
        ratio = ", ".join([lead_text(combine(known)), *(f"**{fault}**" for fault in faults)])
        lines.append([title, len(figures), ratio])
    return table(["Measure", "Rows", "Ratio"], lines)


def cell(row: Row, runtime: str) -> str:
    if best := row.best(runtime):
        return f"{figure_text(best.median_ms)} ({error_text(row, best)})"
    if wrong := [r for r in row.results if r.runtime == runtime]:
        return f"wrong ({error_text(row, wrong[0])})"
    return "fails" if runtime in row.failures else ""


def by_case(
    rows: list[Row], cell_of: Callable[[Row, str], str], ratio: Callable[[Row], str]
) -> str:
    """A line for each case: every runtime on the fewest threads, and the ratio on each number."""
    if not rows:
        return ""
    counts = sorted({row.threads for row in rows})
    mixed = len({row.quantized for row in rows}) > 1
    runtimes = [runtime for runtime in RUNTIMES if any(cell_of(row, runtime) for row in rows)]
    lines = []
    for case in dict.fromkeys(row.case for row in rows):
        own = {row.threads: row for row in rows if row.case == case}
        first = own.get(counts[0])
        lines.append(
            [
                own[min(own)].title + ", int8" * (mixed and own[min(own)].quantized),
                *(cell_of(first, runtime) if first else "" for runtime in runtimes),
                *(ratio(own[count]) if count in own else "" for count in counts),
            ]
        )
    ratios = [f"Ratio, {count} thread{'s' * (count > 1)}" for count in counts]
    return table(["Model", *(RUNTIMES[runtime].title for runtime in runtimes), *ratios], lines)


def load_times(rows: list[Row]) -> str:
    """Of each peer, the least of any of its recipes."""

    def text(row: Row, runtime: str) -> str:
        right = [row.ours] if runtime == "rushlight" and row.ours else row.ranking(ours=False)
        figures = [r.load_ms for r in right if r.runtime == runtime]
        return figure_text(min(figures)) if figures else ""

    return by_case(rows, text, lambda row: lead_text(row.ratio("load_ms")))


def sections(results: Results) -> dict[str, str]:
    rows = group(results)
    versions = [f"{RUNTIMES[name].title} {version}" for name, version in results.versions.items()]
    start_up = [row for row in rows["models"] if row.model in START_UP_MODELS]
    return {
        "machine": f"The CPU is {results.cpu}.\nThe versions are {', '.join(versions)}.",
        "summary": summary(results),
        **{name: by_case(rows[name], cell, ratio_text) for name in ("f32", "int8", "further")},
        "start-up": load_times(start_up),
    }


def publish(path: Path, page: Path) -> None:
    """Fills each part of the page from <!-- NAME --> to <!-- end -->, if it was measured."""
    from bench import chart

    results = Results.read(path)
    parts = sections(results)
    page.write_text(
        re.sub(
            r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
            lambda found: (
                f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->"
                if parts[found[1]]
                else found[0]
            ),
            page.read_text(),
            flags=re.DOTALL,
        )
    )
    chart.draw(results, page.with_suffix(".svg"))


if __name__ == "__main__":
    publish(Path(sys.argv[1]), Path(sys.argv[2]))
