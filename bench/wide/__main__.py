"""Times many kinds of model beside other runtimes: `make bench-wide`."""

import argparse
import functools
import gc
import importlib
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import peers, worker
from bench.results import Row
from bench.wide import summary
from bench.wide.catalog import CASES, HELD_OUT

RUNTIMES = ["rushlight", "onnxruntime", "openvino", "pytorch"]


def prepare(model: str, options: argparse.Namespace) -> bool:
    """Converts what the cache lacks, and compiles ours if the build is new. True if it could."""
    cases = [case for case in options.cases if peers.model_of(case) == model]
    folders = [folder for case in cases for folder in peers.folders_of(case, options)]
    if missing := [f"{f.parent.name}/{f.name}" for f in folders if not (f / "outcome").exists()]:
        from bench.wide.convert import convert  # takes seconds to import

        print(f"converting {model} for {', '.join(missing)}", file=sys.stderr)
        try:
            convert(options.cache, model, missing)
        except Exception:
            traceback.print_exc()
            return False
    for folder in folders:
        for recipe in folder.glob("*.json") if folder.name == "rushlight" else []:
            peers.compile_recipe(recipe)
    return True


def import_for(folder: Path) -> None:
    """Workers are forked from this process, so what it imports costs them nothing."""
    if folder.name != "pytorch":
        importlib.import_module(folder.name)
    elif not (folder / "outcome").read_text():
        # Unpickling imports the model's own package.
        importlib.import_module("torch").load(folder / "eager.pt", weights_only=False, mmap=True)
    gc.freeze()  # or a collection in a worker walks, and so copies, all of that


def measure(case: str, threads: int, options: argparse.Namespace) -> Row:
    for folder in peers.folders_of(case, options):
        import_for(folder)
    clock = time.process_time if options.cpu_time else time.perf_counter
    start = functools.partial(worker.start_worker, method="fork", clock=clock)
    try:
        return peers.measure(case, threads, options, start)
    except (EOFError, ConnectionError):
        return Row(case, threads, [], dict.fromkeys(options.runtimes, "a runtime's process died"))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench.wide",
        description="Time many kinds of model beside other runtimes.",
        epilog=f"The models are {', '.join(CASES)}.",
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="MODEL", help="default: all")
    add("--held-out", action="store_true", help="the ten models that nothing is tuned on instead")
    add("--runtimes", nargs="+", default=RUNTIMES, choices=RUNTIMES)
    add("--threads", nargs="+", type=int, default=[1], help="default: 1")
    add("--seconds", type=float, default=2, help="the least that a row's turns last (default: 2)")
    add("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    add("--cache", type=Path, default=Path("build/wide"), help="keeps the converted models")
    add("--json", type=Path, default=Path("build/wide.json"), help="receives each row at once")
    add("--jobs", type=int, default=os.cpu_count(), help="models to convert at once")
    add("--prepare", action="store_true", help="only convert and compile")
    add("--verbose", action="store_true", help="show every recipe, with its error")
    add("--markdown", action="store_true", help="end with the rows as a Markdown table")
    options = parser.parse_args()
    known = HELD_OUT if options.held_out else CASES
    if unknown := [case for case in options.cases if case not in known]:
        parser.error(f"no model is named {unknown[0]}; there are {', '.join(known)}")
    options.cases = options.cases or known
    options.cache = options.cache.resolve()  # OpenVINO finds its cache by the model's path
    return options


def main() -> None:
    options = parse_options()
    results = peers.open_results(options.json)
    models = list(dict.fromkeys(map(peers.model_of, options.cases)))
    # In other processes, since this one must have no threads when it forks.
    with ProcessPoolExecutor(options.jobs) as pool:
        ready = list(pool.map(functools.partial(prepare, options=options), models))
    if failed := [model for model, done in zip(models, ready, strict=True) if not done]:
        sys.exit(f"error: {', '.join(failed)} could not be exported")
    if options.prepare:
        return

    rows = []
    print(summary.header(options.runtimes), flush=True)
    for case in options.cases:
        for threads in options.threads:
            rows.append(measure(case, threads, options))
            results.put(rows[-1])
            results.write(options.json)
            print(summary.line(rows[-1], options.runtimes), flush=True)
            if options.verbose:
                peers.print_row(rows[-1])
    if options.markdown:
        print(f"\n{summary.markdown(rows, options.runtimes)}")
    print(f"\n{summary.verdict(rows)}")
    wrong = dict.fromkeys(row.case for row in rows if not row.all_ours_right)
    if wrong and "rushlight" in options.runtimes:
        sys.exit(f"error: there is no right result from Rushlight for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
