"""Times each operator beside eager PyTorch, and checks its outputs and its peak memory.

    make bench-ops ARGS="'conv*' '*/float64' --scale 1"

A ratio is eager's time over ours. The exit status is 1 if a result is wrong or a case fails.
"""

import argparse
import fnmatch
import functools
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import rushlight

from . import catalog, report
from .case import Case
from .child import Limits, in_child
from .exports import archive_path, export_missing
from .measure import measure
from .result import MB, Outcome, Result

FOLDER = Path(os.environ.get("RUSHLIGHT_BUILD", "build")) / "bench-ops"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench.ops", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", help="of cases; 'sum' includes its overloads and variants")
    add("--scale", type=int, action="append", help="times the ordinary size (default: 1 and 10)")
    add("--threads", type=int, default=1, help="for both sides; one is timed by processor time")
    add("--seconds", type=int, default=4, help="a case's limit, for each thread and unit of scale")
    add("--megabytes", type=int, default=4096, help="a case's limit")
    add("--all", action="store_true", help="print the rows that meet the targets too")
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--folder", type=Path, default=FOLDER, help="for the exports and results.json")
    options = parser.parse_args(arguments)
    options.scale = options.scale or [1, 10]
    if min(*options.scale, options.threads, options.seconds, options.megabytes) < 1:
        parser.error("scales, threads and limits are positive")
    return options


def chosen(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    names = [case.name for case in cases]
    wanted: set[str] = set()
    for pattern in patterns or ["*"]:
        forms = pattern, f"{pattern}[./]*"
        if not (matches := [name for form in forms for name in fnmatch.filter(names, form)]):
            sys.exit(f"no case matches '{pattern}'; --list prints their names")
        wanted.update(matches)
    return [case for case in cases if case.name in wanted]


def run(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[Result]:
    """Cases of one size. One child exports them all, which keeps this process cheap to fork."""
    folder = options.folder / "exports"
    failures, code = in_child(functools.partial(export_missing, cases, folder))
    if code:
        sys.exit(f"exporting ended with status {code}")
    reasons = dict(failures)
    gc.freeze()  # or each child's collector would copy every page
    for case in cases:
        if case.name in reasons:
            note = f"while exporting: {reasons[case.name]}"
            yield Result(case.name, case.operator, case.scale, note=note)
        else:
            seconds = options.seconds * case.scale * options.threads
            limits = Limits(seconds, options.megabytes * MB)
            yield measure(case, archive_path(case, folder), options.threads, limits)


def run_all(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[Result]:
    """A library is imported only when its turn comes, since each makes every fork dearer."""
    groups: dict[tuple[str, int], list[Case]] = {}
    for case in cases:
        groups.setdefault((catalog.library_of(case.operator), case.scale), []).append(case)
    for library, scale in sorted(groups, key=lambda key: key[0] != "torch"):
        importlib.import_module(library)
        yield from run(groups[library, scale], options)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    operators = catalog.listed_operators()
    cases = [case for scale in options.scale for case in catalog.cases(operators, scale)]
    cases = chosen(cases, options.patterns)
    if options.list:
        print("\n".join(sorted({case.name for case in cases})))
        return 0
    results = []
    for result in run_all(cases, options):
        results.append(result)
        if sys.stderr.isatty():
            print(f"\r{len(results)} of {len(cases)}", end="\r", file=sys.stderr)
    settings = {
        "rushlight": rushlight.__version__,
        "torch": torch.__version__,
        "threads": options.threads,
    }
    (options.folder / "results.json").write_text(report.as_json(results, settings))
    everything = options.all or options.patterns
    if shown := [result for result in results if everything or not result.meets_targets]:
        print(report.table(shown), end="\n\n")
    print(report.summary(results))
    return int(any(result.outcome in (Outcome.WRONG, Outcome.FAILED) for result in results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # PyTorch deprecates dozens of these operators
    torch.set_num_threads(1)  # OpenMP's workers would not survive a fork
    sys.exit(main())
