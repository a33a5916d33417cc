"""Runs each architecture, shrunk and with random weights, against eager PyTorch: `make sweep`."""

import argparse
import collections
import contextlib
import copy
import fnmatch
import gc
import logging
import multiprocessing
import os
import sys
import warnings

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import timm
import torch
import transformers

import rushlight
import support
from sweep import models
from sweep.children import in_child, one_line

VERSIONS = "-".join(library.__version__ for library in (torch, transformers, timm))
CACHE = support.BUILD / "sweep" / VERSIONS
OUTCOMES = "right", "refused", "wrong", "not exportable", "not built"


def in_float64(model, arguments):
    wide = {k: x.double() if x.is_floating_point() else x for k, x in arguments.items()}
    return copy.deepcopy(model).double()(wide)


def export(model, arguments, path):
    case = {"arguments": arguments, "expected": model(copy.deepcopy(arguments)), "exact": None}
    again = zip(model(copy.deepcopy(arguments)), case["expected"], strict=True)
    case["random"] = any(support.error_of(*pair) for pair in again)
    torch.export.save(torch.export.export(model, (copy.deepcopy(arguments),)), path)
    with contextlib.suppress(Exception):
        case["exact"] = in_float64(model, arguments)
    return case


@torch.no_grad()
def record(name, path):
    """Exports the case, with eager's results. What it has come to is kept, should it die."""

    def note(outcome, reason="out of time or memory"):
        torch.save({"outcome": outcome, "reason": reason}, path)

    note("not built")
    tried = []
    try:
        for model, arguments in models.variants(name):
            if set(arguments) in tried:
                continue
            tried.append(set(arguments))
            note("not exportable")
            try:
                return torch.save(export(model, arguments, path.with_suffix(".pt2")), path)
            except Exception as error:
                note("not exportable", one_line(error))
    except Exception as error:
        note("not built", one_line(error))


def fault_in(results, case):
    """Where eager's own rounding passes the tolerance, ours may be four times that."""
    try:
        for index, (result, expected) in enumerate(zip(results, case["expected"], strict=True)):
            tolerance = None
            exact = case["exact"] and case["exact"][index]
            if (
                expected.dtype == torch.float32
                and exact is not None
                and exact.shape == result.shape
            ):
                tolerance = max(1e-4, 4 * support.error_of(expected, exact))
            support.assert_close(result, expected, tolerance, f"output {index}")
    except AssertionError as error:
        return one_line(error)
    return None


def export_is_at_fault(path, case, results):
    """A model may take another path while it is traced, as PyTorch's run of the archive shows."""
    try:
        traced = torch.export.load(path).module()(copy.deepcopy(case["arguments"]))
    except Exception:
        return False  # PyTorch cannot load all that it saves, and that is no excuse
    return bool(fault_in(traced, case)) and not fault_in(
        results, {"expected": traced, "exact": None}
    )


def judge(path, backend, answer):
    case, archive = torch.load(path), path.with_suffix(".pt2")
    if "outcome" in case:
        return answer.put((case["outcome"], case["reason"]))
    try:
        program = rushlight.compile(archive, backend=backend, threads=1)
        results = program(copy.deepcopy(case["arguments"]))
    except rushlight.Error as error:
        return answer.put(("refused", one_line(error)))
    if case.get("random"):
        same = [x.shape for x in results] == [x.shape for x in case["expected"]]
        return answer.put(("right" if same else "wrong", "it is random, so only shapes count"))
    fault = fault_in(results, case)
    if fault and export_is_at_fault(archive, case, results):
        return answer.put(("not exportable", "the export differs from eager in PyTorch too"))
    return answer.put(("wrong", fault) if fault else ("right", " ".join(case["arguments"])))


def try_case(name, backend):
    path = CACHE / f"{name.replace('/', '-')}.case"
    if not path.exists():
        in_child(record, name, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    answer = multiprocessing.SimpleQueue()
    status = in_child(judge, path, backend, answer)
    return ("wrong", f"it died, with status {status}") if answer.empty() else answer.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="as in 'timm/*' or '*/bart'")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--shard", nargs=2, type=int, default=(0, 1), help="take part I of N")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    CACHE.mkdir(parents=True, exist_ok=True)
    # The first export imports much of PyTorch, which each child would otherwise do again.
    with torch.no_grad():
        support.export(*next(models.variants("transformers/bert")))
    gc.freeze()

    chosen = [n for n in models.names() if any(fnmatch.fnmatch(n, p) for p in options.patterns)]
    totals = collections.Counter()
    for name in chosen[options.shard[0] :: options.shard[1]]:
        outcome, reason = try_case(name, options.backend)
        totals[outcome] += 1
        print(f"{outcome:<15} {name}  {reason}".rstrip(), flush=True)
    print("\n" + ", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES))
    return int(totals["wrong"] > 0 or 99 * totals["refused"] > totals["right"])


if __name__ == "__main__":
    sys.exit(main())
