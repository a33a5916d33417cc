"""Times Rushlight beside other runtimes: `make bench`. docs/performance.md has the method."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rushlight
from bench import report, worker
from bench.results import CASES, CLAMP, MODELS, START_UP_MODELS, Result, Results, Row, cpu_name
from bench.worker import RUNTIMES, Worker

TURN_SECONDS = 0.1
HEATS, LEAST_ROUNDS = 2, 4  # every recipe takes part in the heats
CONTENDING = 1.3  # a peer's recipe goes on while it is within this of the best peer's
LOADS = 3

Start = Callable[[Path, int, list[list[worker.Array]]], contextlib.AbstractContextManager[Worker]]


def model_of(case: str) -> str:
    return case.removesuffix("-int8")


def folders_of(case: str, options: argparse.Namespace) -> list[Path]:
    """One for each runtime that takes part."""
    folder = options.cache / model_of(case) / ("f32" if case == model_of(case) else "int8")
    runtimes = ["rushlight", "pytorch"] if case == CLAMP else options.runtimes
    return [folder / runtime for runtime in runtimes]


def compile_recipe(recipe: Path) -> None:
    """Again after each new build of Rushlight."""
    model, compiled = recipe.parents[2], recipe.with_suffix(".rush")
    built = Path(rushlight._native.__file__).stat().st_mtime_ns
    if compiled.exists() and compiled.stat().st_mtime_ns == built:
        return
    options = json.loads(recipe.read_text())
    if "calibration" in options:
        options["calibration"] = model / options["calibration"]
    try:
        rushlight.compile(model / "model.pt2", **options).save(compiled)
    except rushlight.Error as error:
        print(f"{recipe}: {error}", file=sys.stderr)
        compiled.write_bytes(b"")  # which fails its row, and not the others
    os.utime(compiled, ns=(built, built))


def prepare(model: str, options: argparse.Namespace) -> None:
    folders = [f for c in options.cases if model_of(c) == model for f in folders_of(c, options)]
    if missing := [f"{f.parent.name}/{f.name}" for f in folders if not (f / "outcome").exists()]:
        print(f"converting {model} for {', '.join(missing)}", file=sys.stderr)
        command = [sys.executable, "-m", "bench.recipes", options.cache, model, *missing]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            sys.exit(f"error: {model} could not be converted")
    for folder in folders:
        for recipe in folder.glob("*.json") if folder.name == "rushlight" else []:
            compile_recipe(recipe)


def read_through(paths: Iterable[Path]) -> None:
    """Into the page cache afresh, since how a file was written decides the size of its pages."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(16 << 20):
                pass


def contenders(workers: Sequence[Worker], figure: Callable[[Worker], float]) -> list[Worker]:
    best = min((figure(w) for w in workers if w.runtime != "rushlight"), default=0)
    return [w for w in workers if w.runtime == "rushlight" or figure(w) <= CONTENDING * best]


def race(workers: Sequence[Worker], right: Sequence[Worker], seconds: float) -> None:
    """Times drift on a shared machine, so the turns are short and their order alternates."""
    rounds, deadline = 0, time.monotonic() + seconds
    while rounds < LEAST_ROUNDS or time.monotonic() < deadline:
        if rounds == HEATS:
            workers = contenders(right, lambda w: min(w.times))
        for one in workers[:: -1 if rounds % 2 else 1]:
            one.take_turn(min(TURN_SECONDS, seconds))
        rounds += 1


def measure(
    case: str, threads: int, options: argparse.Namespace, start: Start = worker.start_worker
) -> Row:
    row = Row(case, threads, [])
    count = None if row.quantized else 1
    samples = worker.read_samples(options.cache / row.model, "inputs")[:count]
    expected = worker.join(worker.read_samples(options.cache / row.model, "expected")[:count])

    def result_of(one: Worker) -> Result:
        median_ms, load_ms = statistics.median(one.times or [0]), statistics.median(one.loads)
        errors = worker.measure_error(worker.join(one.outputs), expected)
        return Result(
            one.runtime, one.path.stem, median_ms, len(one.times), load_ms, one.peak_mb, **errors
        )

    with contextlib.ExitStack() as stack:
        workers = []
        for folder in folders_of(case, options):
            if outcome := (folder / "outcome").read_text():
                row.failures[folder.name] = outcome
            for path in sorted(folder.glob(f"*{RUNTIMES[folder.name].suffix}")):
                try:
                    workers.append(stack.enter_context(start(path, threads, samples)))
                except EOFError:
                    row.failures[folder.name] = f"{path.name} did not run"
        right = [one for one in workers if row.is_right(result_of(one))]
        race(workers, right, options.seconds)
    for _ in range(LOADS - 1 if row.model in START_UP_MODELS else 0):
        for one in contenders(right, lambda w: min(w.loads)):
            with start(one.path, threads, samples[:1]) as again:
                one.loads += again.loads
    row.results = list(map(result_of, workers))
    return row


def print_row(row: Row) -> None:
    print(f"\n{row.case}, threads: {row.threads}")
    print(f"  {'runtime':<12} {'recipe':<20} {'ms':>9} calls {'load ms':>8} {'peak MB':>8}  error")
    for r in row.results:
        print(
            f"  {r.runtime:<12} {r.recipe:<20} {r.median_ms:9.3f} {r.calls:5} {r.load_ms:8.0f}"
            f" {r.peak_mb:8.0f}  {report.error_text(row, r)}{'' if row.is_right(r) else '  WRONG'}"
        )
    for runtime, reason in row.failures.items():
        print(f"  {runtime:<12} failed: {reason}")
    print(f"  the fastest peer's time over ours: {report.ratio_text(row)}", flush=True)


def open_results(path: Path) -> Results:
    """Earlier rows stay, so they must be from the same CPU and the same peers."""
    packages = {runtime: runtime.replace("pytorch", "torch") for runtime in list(RUNTIMES)[1:]}
    versions = {runtime: importlib.metadata.version(name) for runtime, name in packages.items()}
    fresh = Results(cpu_name(), {"rushlight": rushlight.__version__} | versions, [])
    results = Results.read(path) if path.exists() else fresh
    if (results.cpu, results.versions) != (fresh.cpu, fresh.versions):
        sys.exit(f"error: {path} is from another CPU or other versions; name another with --json")
    path.parent.mkdir(parents=True, exist_ok=True)
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Time Rushlight beside other runtimes.",
        epilog=f"A model is one of {', '.join(MODELS)}; or random/MODEL, with fresh weights; "
        "or timm/NAME; or a repository on Hugging Face.",
    )
    add = parser.add_argument
    add("cases", nargs="*", help=f"MODEL, MODEL-int8 or {CLAMP} (default: all that are built in)")
    add("--further", nargs="+", default=[], metavar="MODEL", help="more cases, after those")
    add("--runtimes", nargs="+", default=list(RUNTIMES), choices=list(RUNTIMES))
    add("--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    add("--seconds", type=float, default=8, help="the least that a row's turns last (default: 8)")
    add("--cache", type=Path, default=Path("build/bench"), help="keeps the converted models")
    add("--json", type=Path, default=Path("build/bench.json"), help="receives each row at once")
    add("--prepare", action="store_true", help="only convert and compile")
    add("--resume", action="store_true", help="leave out the rows that the JSON has already")
    add("--page", type=Path, help="rewrite the tables of this page, and the chart beside it")
    options = parser.parse_args()
    options.cases = [*(options.cases or CASES), *options.further]
    options.cache = options.cache.resolve()  # OpenVINO finds its cache by the model's path
    return options


def main() -> None:
    options = parse_options()
    results = open_results(options.json)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        models = dict.fromkeys(map(model_of, options.cases))
        list(pool.map(lambda model: prepare(model, options), models))
    if options.prepare:
        return

    done = {(row.case, row.threads) for row in results.rows if options.resume}
    wrong = []
    for case in options.cases:
        counts = [threads for threads in options.threads if (case, threads) not in done]
        for folder in folders_of(case, options) if counts else []:
            read_through(folder.rglob("*"))
        for threads in counts:
            try:
                row = measure(case, threads, options)
            except (EOFError, ConnectionError):
                print(f"{case}, threads: {threads}: a runtime's process died", file=sys.stderr)
                wrong.append(case)
                continue
            results.put(row)
            results.write(options.json)
            print_row(row)
            if "rushlight" in options.runtimes and not row.all_ours_right:
                wrong.append(case)
    print(f"\n{report.summary(results)}")
    if options.page:
        report.publish(options.json, options.page)
    if wrong:
        sys.exit(f"error: there is no right result from Rushlight for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
