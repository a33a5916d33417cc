"""Draws each runtime's best time on each model, in a panel for float and another for int8."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.results import MODELS, Results, Row
from bench.worker import RUNTIMES

COLOURS = {
    "rushlight": "#e08a00",
    "onnxruntime": "#4c6a92",
    "openvino": "#8fa8c8",
    "executorch": "#8a8a8a",
    "pytorch": "#cfcfcf",
}
LONGEST_BAR = 3  # times ours


def draw_panel(axes: Any, rows: list[Row], models: list[str]) -> None:
    """The times differ too much for one scale, so each model's bars are relative to our own."""
    height = 0.84 / len(COLOURS)
    for slot, (runtime, colour) in enumerate(COLOURS.items()):
        places, lengths, labels = [], [], []
        for row in rows:
            if row.ours and (best := row.best(runtime)):
                ms, length = best.median_ms, best.median_ms / row.ours.median_ms
                places.append(models.index(row.model) + (slot - 2) * height)
                lengths.append(min(length, LONGEST_BAR))
                labels.append(
                    ("\N{HORIZONTAL ELLIPSIS} " if length > LONGEST_BAR else "")
                    + f"{ms:.{1 if ms < 100 else 0}f} ms"
                    + (f", {best.snr_db:.0f} dB" if row.quantized else "")
                )
        if places:
            bars = axes.barh(places, lengths, height, label=RUNTIMES[runtime].title, color=colour)
            axes.bar_label(bars, labels, padding=3, size=7.5)
    axes.set_yticks(range(len(models)), [MODELS[model] for model in models])
    axes.set(ylim=(len(models) - 0.5, -0.5), xticks=[], xlim=(0, 1.35 * LONGEST_BAR))
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    """On the most threads that were timed."""
    threads = max(row.threads for row in results.rows)
    rows = [row for row in results.rows if row.threads == threads and row.model in MODELS]
    models = [model for model in MODELS if any(row.model == model for row in rows)]
    figure = Figure(figsize=(9.5, 1.2 + 0.75 * len(models)), layout="constrained")
    floats, integers = figure.subplots(1, 2, sharey=True)
    draw_panel(floats, [row for row in rows if not row.quantized], models)
    draw_panel(integers, [row for row in rows if row.quantized], models)
    floats.set_title("float32", size=10, loc="left")
    integers.set_title("int8, and its signal-to-noise ratio", size=10, loc="left")
    where = f"{threads} thread{'s' * (threads > 1)} of {results.cpu}"
    figure.suptitle(f"Latency on {where}; shorter is faster", size=11)
    handles, labels = floats.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(COLOURS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rushlight"}):
        figure.savefig(path, metadata={"Date": None})
