"""Writes the benchmark's results into their page, and draws the chart beside it.

    python -m bench.report build/bench.json docs/performance.md

The results of bench.generation are taken from generation.json, beside the first file.
"""

import json
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.results import CASES, CLAMP, MODELS, START_UP_MODELS, Result, Results, Row
from bench.worker import RUNTIMES

Generation = dict[str, Any] | None
PHASES = {"prompt_tokens_per_s": "Prompt", "generated_tokens_per_s": "Generation"}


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


def generation_ratios(generation: Generation, phase: str) -> dict[int, float]:
    """By the number of threads: our best rate over llama.cpp's."""
    results = generation["results"] if generation else []

    def best(threads: int, ours: bool) -> float:
        side = [r for r in results if (r["runtime"] == "rushlight") == ours]
        return float(max(r[phase] for r in side if r["threads"] == threads))

    return {r["threads"]: best(r["threads"], True) / best(r["threads"], False) for r in results}


def targets(results: Results, generation: Generation) -> str:
    """A row without a ratio counts as missing its target."""
    rows, mean = group(results), statistics.geometric_mean
    start_up = [row for row in rows["models"] if row.model in START_UP_MODELS]

    def ratios(chosen: list[Row], figure: str = "median_ms") -> list[float | None]:
        return [row.ratio(figure) for row in chosen]

    worse = sum(map(is_less_accurate, rows["int8"]))
    measures: list[tuple[str, Any, Sequence[float | None], float, int]] = [
        ("f32, geometric mean", mean, ratios(rows["f32"]), 1.2, 0),
        ("int8, geometric mean, with no more error", mean, ratios(rows["int8"]), 1.15, worse),
        ("The worst single row", min, ratios(rows["f32"] + rows["int8"]), 1, 0),
        ("Further models, geometric mean", mean, ratios(rows["further"]), 1.1, 0),
        *(
            (
                f"{title} in int4, at worst",
                min,
                [*generation_ratios(generation, key).values()],
                1,
                0,
            )
            for key, title in PHASES.items()
        ),
        ("Load plus first result, at worst", min, ratios(start_up, "load_ms"), 2, 0),
        ("Peak memory, at worst", min, ratios(rows["models"], "peak_mb"), 1, 0),
        ("Quantized clamp, at worst", min, ratios(rows["clamp"]), 1, 0),
    ]
    lines = []
    for title, combine, figures, target, less_accurate in measures:
        if not (known := [figure for figure in figures if figure is not None]):
            continue
        faults = ["too low"] if combine(known) < target else []
        faults += [f"{less_accurate} less accurate"] if less_accurate else []
        faults += [f"{len(figures) - len(known)} failed"] if None in figures else []
        verdict = f"**No**: {', '.join(faults)}" if faults else "Yes"
        lines.append([title, len(figures), f"{target:.2f}", f"{combine(known):.2f}", verdict])
    return table(["Measure", "Rows", "Target", "Ratio", "Met"], lines)


def cell(row: Row, runtime: str) -> str:
    if best := row.best(runtime):
        return f"{figure_text(best.median_ms)} ({error_text(row, best)})"
    if wrong := [r for r in row.results if r.runtime == runtime]:
        return f"wrong ({error_text(row, wrong[0])})"
    return "fails" if runtime in row.failures else ""


def times(rows: list[Row]) -> str:
    runtimes = [runtime for runtime in RUNTIMES if any(cell(row, runtime) for row in rows)]
    titles = ["Model", "Threads", *(RUNTIMES[runtime].title for runtime in runtimes), "Ratio"]
    lines = [[r.title, r.threads, *(cell(r, x) for x in runtimes), ratio_text(r)] for r in rows]
    return table(titles, lines)


def least(rows: list[Row], figure: str) -> str:
    """Of each peer, the least of any of its recipes."""

    def text(row: Row, runtime: str) -> str:
        right = [row.ours] if runtime == "rushlight" and row.ours else row.ranking(ours=False)
        figures = [getattr(r, figure) for r in right if r.runtime == runtime]
        return figure_text(min(figures)) if figures else ""

    lines = [
        [
            row.title + ", int8" * row.quantized,
            row.threads,
            *(text(row, x) for x in RUNTIMES),
            lead_text(row.ratio(figure)),
        ]
        for row in rows
    ]
    return table(["Case", "Threads", *(r.title for r in RUNTIMES.values()), "Ratio"], lines)


def clamp(rows: list[Row]) -> str:
    lines = [
        [
            RUNTIMES[r.runtime].title + ("" if r.runtime == "rushlight" else f", {r.recipe}"),
            row.threads,
            figure_text(1e3 * r.median_ms),
            error_text(row, r),
        ]
        for row in rows
        for r in row.results
    ]
    return table(["Runtime", "Threads", "Microseconds", "Integers"], lines)


def tokens(generation: dict[str, Any]) -> str:
    lines = [
        [r["runtime"], r["recipe"], r["threads"], *(figure_text(r[phase]) for phase in PHASES)]
        for r in generation["results"]
    ]
    return "\n\n".join(
        [
            f"{generation['model']}, with llama.cpp {generation['versions']['llama.cpp']}.",
            table(["Runtime", "Recipe", "Threads", *PHASES.values()], lines, left=2),
        ]
    )


def sections(results: Results, generation: Generation) -> dict[str, str]:
    rows = group(results)
    versions = [f"{RUNTIMES[name].title} {version}" for name, version in results.versions.items()]
    start_up = [row for row in rows["models"] if row.model in START_UP_MODELS]
    # For each case, the number of threads that favours us least.
    memory: dict[str, Row] = {}
    for row in rows["models"]:
        memory[row.case] = min(
            memory.get(row.case, row), row, key=lambda r: r.ratio("peak_mb") or 0
        )
    return {
        "machine": f"The CPU is {results.cpu}.\nThe versions are {', '.join(versions)}.",
        "targets": targets(results, generation),
        **{name: times(rows[name]) if rows[name] else "" for name in ("f32", "int8", "further")},
        "generation": tokens(generation) if generation else "",
        "start-up": least(start_up, "load_ms"),
        "memory": least(list(memory.values()), "peak_mb"),
        "clamp": clamp(rows["clamp"]),
    }


def publish(path: Path, page: Path) -> None:
    """Fills each part of the page from <!-- NAME --> to <!-- end -->."""
    from bench import chart

    results, beside = Results.read(path), path.with_name("generation.json")
    parts = sections(results, json.loads(beside.read_text()) if beside.exists() else None)
    page.write_text(
        re.sub(
            r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
            lambda found: (
                f"<!-- {found[1]} -->\n{parts[found[1]] or 'Not measured.'}\n<!-- end -->"
            ),
            page.read_text(),
            flags=re.DOTALL,
        )
    )
    chart.draw(results, page.with_suffix(".svg"))


if __name__ == "__main__":
    publish(Path(sys.argv[1]), Path(sys.argv[2]))
