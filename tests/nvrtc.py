"""Compiles each generated kernel of the zoo and the conformance suite for sm_80 and sm_90.

Nothing runs, and no GPU is needed. The backend's own cache is keyed by a kernel's source, so each
is compiled once, and a second call compiles only those that have changed.
"""

import argparse
import logging
import os
import sys
import time
import warnings
from pathlib import Path

import conformance
import rushlight
import support

EMULATOR = support.BUILD / "emulator" / "librushlight-cuda.so"
CACHE = support.BUILD / "nvrtc"
PACK_SIZE = 64


def of_model(path, precision):
    inputs = path.with_suffix(".inputs.npz")
    flags = ["--backend", "cuda", "--plugin", EMULATOR, "--precision", precision]
    try:
        support.cli("run", path, inputs, *flags)
    except AssertionError as error:
        return str(error) or "it crashed"
    return ""


def of_samples(pack):
    """A pack that fails for another reason than NVRTC is split, so that it hides no kernel."""
    try:
        if archive := conformance.export_pack(pack, decompose=False):
            program = rushlight.compile(archive, backend="cuda", plugin=EMULATOR, threads=1)
            program(conformance.inputs_of(pack))
            return ""
    except rushlight.Error as error:
        if "NVRTC" in str(error):
            return str(error)
    half = len(pack) // 2
    return of_samples(pack[:half]) + of_samples(pack[half:]) if half else ""


def of_operator(info, limit):
    samples = [
        sample
        for dtype in conformance.DTYPES
        for sample in conformance.samples_of(info, dtype, limit)
        if sample.listed
    ]
    starts = range(0, len(samples), PACK_SIZE)
    return "".join(of_samples(samples[start : start + PACK_SIZE]) for start in starts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="models and operators, as globs")
    parser.add_argument("--zoo", type=Path, default=support.BUILD / "zoo", help="its exports")
    parser.add_argument("--limit", type=int, help="samples for each operator and dtype")
    parser.add_argument("--shard", nargs=2, type=int, default=(0, 1), help="take part I of N")
    options = parser.parse_args()
    models = sorted(path for path in options.zoo.glob("*.pt2") if "-decomposed" not in path.name)
    if not models or not EMULATOR.exists():
        parser.error(f"this needs the exports of `make zoo` in {options.zoo}, and {EMULATOR}")
    os.environ.update(RUSHLIGHT_EMULATOR="nvrtc", XDG_CACHE_HOME=str(CACHE.resolve()))
    warnings.simplefilter("ignore")
    logging.disable()

    jobs = [(path.stem, of_model, path, form) for path in models for form in ("f32", "f16")]
    jobs += [(info.full_name, of_operator, info, options.limit) for info in conformance.op_db]
    jobs = [job for job in jobs if conformance.matches(job[0], options.patterns)]
    failures = 0
    for name, compile_all, *arguments in jobs[options.shard[0] :: options.shard[1]]:
        start = time.monotonic()
        message = compile_all(*arguments)
        failures += bool(message)
        print(f"{name}: {time.monotonic() - start:.1f} s {message}", flush=True)
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
