"""Exports, runs and checks many kinds of model: `make zoo`."""

import argparse
import copy
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import rushlight
from bench import catalog, models, worker
from bench.results import FLOAT_TOLERANCE, cpu_name

COMMAND = Path(os.environ.get("RUSHLIGHT_BUILD", "build")) / "rushlight"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)


class Failure(Exception):
    pass


@dataclass
class Row:
    name: str
    entry: catalog.Entry
    errors: list[float | None]  # plain, then decomposed; None where it did not run
    ms: float | None = None
    eager_ms: float | None = None
    reference_percent: float | None = None

    @property
    def matches(self) -> bool:
        return all(error is not None and error <= FLOAT_TOLERANCE for error in self.errors)

    def __str__(self) -> str:
        ratio = self.ms / self.eager_ms if self.ms and self.eager_ms else None
        figures = zip(
            (self.reference_percent, self.ms, self.eager_ms, ratio),
            (".1f", ".2f", ".2f", ".2f"),
            strict=True,
        )
        cells = [
            self.name,
            self.entry.family,
            "pretrained" if self.entry.pretrained else "random",
            *("fails" if error is None else f"{error:.0e}" for error in self.errors),
            *("" if figure is None else format(figure, form) for figure, form in figures),
        ]
        return f"| {' | '.join(cells)} |"


HEADER = (
    "| Model | Family | Weights | Error | Error, decomposed | % in `reference` | ms | Eager ms "
    "| Ratio |\n| --- | --- | --- |" + " ---: |" * 6
)


def command(*arguments: object) -> str:
    """In a process of its own, so that a crash spoils one row only."""
    words = [str(word) for word in (COMMAND, *arguments, "--threads", 1)]
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    if process.returncode:
        raise Failure(process.stderr or f"exit status {process.returncode}")
    return process.stdout


@torch.no_grad()
def build(entry: catalog.Entry) -> models.Model:
    torch.manual_seed(0)
    return entry.build()


def export(name: str, entry: catalog.Entry, cache: Path) -> None:
    """The expected outputs are the module's own, so a faulty export shows as well."""
    if (cache / f"{name}.expected.npz").exists():
        return
    model = build(entry)
    program = torch.export.export(copy.deepcopy(model.module), model.inputs)
    torch.export.save(program, cache / f"{name}.pt2")
    torch.export.save(program.run_decompositions(), cache / f"{name}-decomposed.pt2")
    models.save_arrays(cache / f"{name}.inputs.npz", model.inputs)
    with torch.no_grad():
        models.save_arrays(cache / f"{name}.expected.npz", model.module(*model.inputs))


def measure_error(archive: Path, inputs: Path, expected: Path) -> float | None:
    try:
        with tempfile.NamedTemporaryFile(suffix=".npz") as outputs:
            command("run", archive, inputs, "-o", outputs.name)
            got, wanted = worker.read_arrays(Path(outputs.name)), worker.read_arrays(expected)
        types = [[(array.dtype.name, array.shape) for array in side] for side in (got, wanted)]
        if types[0] != types[1]:
            raise Failure(f"the outputs are {types[0]}, and should be {types[1]}")
    except Failure as failure:
        print(f"{archive.name}: {failure}", file=sys.stderr)
        return None
    return worker.measure_error(got, wanted)["error"]


def reference_percent(program: rushlight.Program, archive: Path, inputs: Path) -> float:
    partitions = json.loads(program.explain(json=True))["partitions"]
    if all(partition["backend"] != "reference" for partition in partitions):
        return 0
    kernels = json.loads(command("bench", archive, inputs, "--profile", "--json"))["kernels"]
    return sum(kernel["percent"] for kernel in kernels if kernel["backend"] == "reference")


@torch.no_grad()
def time_in_turns(callables: list[Any], inputs: models.Inputs) -> list[float]:
    runs = [functools.partial(callable_, *inputs) for callable_ in callables]
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(2):
        for run, samples in zip(runs, times, strict=True):
            samples += worker.time_runs(run, 0.1, time.process_time)
    return list(map(statistics.median, times))


def check(name: str, entry: catalog.Entry, cache: Path, timed: bool) -> Row:
    plain, decomposed = cache / f"{name}.pt2", cache / f"{name}-decomposed.pt2"
    inputs, expected = cache / f"{name}.inputs.npz", cache / f"{name}.expected.npz"
    row = Row(name, entry, [measure_error(path, inputs, expected) for path in (plain, decomposed)])
    if timed and row.errors[0] is not None:
        model, program = build(entry), rushlight.compile(plain, threads=1)
        row.ms, row.eager_ms = time_in_turns([program, model.module], model.inputs)
        row.reference_percent = reference_percent(program, plain, inputs)
    return row


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Check many kinds of model against PyTorch.")
    add = parser.add_argument
    add("names", nargs="*", help="default: all, which also rewrites the table in docs/zoo.md")
    add("--cache", type=Path, default=Path("build/zoo"), help="keeps the exports (about 10 GB)")
    add("--seed", type=int, default=0, help="chooses the ten models that are drawn from timm")
    add("--no-timing", action="store_true", help="only check the results")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)
    entries = catalog.CATALOG | catalog.draw_from_timm(10, options.seed)
    if unknown := set(options.names) - set(entries):
        sys.exit(f"error: no model is named {unknown.pop()}; there are {', '.join(entries)}")
    options.cache.mkdir(parents=True, exist_ok=True)

    print(HEADER)
    rows = []
    for name in options.names or entries:
        export(name, entries[name], options.cache)
        rows.append(check(name, entries[name], options.cache, not options.no_timing))
        print(rows[-1], flush=True)
    summary = (
        f"{sum(row.matches for row in rows)} of {len(rows)} models match PyTorch "
        f"{torch.__version__} in both forms. The CPU is {cpu_name()},\n"
        f"with {os.cpu_count()} cores and a load average of {os.getloadavg()[1]:.0f}."
    )
    print(f"\n{summary}")
    if not options.names and not options.no_timing:
        page, table = Path("docs/zoo.md"), "\n".join([summary, "", HEADER, *map(str, rows), ""])
        page.write_text(TABLE.sub(lambda _: table, page.read_text()))
    sys.exit(not all(row.matches for row in rows))


if __name__ == "__main__":
    main()
