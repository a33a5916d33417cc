"""Runs the golden files' first calls through the command in the arguments, with NumPy alone."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# These need a plug-in, a custom operator or a nested call.
LEFT_OUT = "ethos-u", "qnn", "methods", "elementwise"


def check(path, folder):
    arrays = np.load(path.with_suffix(".npz"))
    first = min(key.partition(".")[0] for key in arrays)
    inputs, expected = (
        [arrays[k] for k in arrays if k.startswith(f"{first}.{side}.")] for side in ("in", "out")
    )
    np.savez(folder / "in.npz", *inputs)
    command = *sys.argv[1:], "run", path, folder / "in.npz", "-o", folder / "out.npz"
    subprocess.run(command, check=True)
    with np.load(folder / "out.npz") as results:
        for result, wanted in zip(results.values(), expected, strict=True):
            share = {"f": 4e-3 if wanted.itemsize == 2 else 1e-4, "c": 1e-4}.get(
                wanted.dtype.kind, 0
            )
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, share, share * largest, err_msg=str(path))


with tempfile.TemporaryDirectory() as scratch:
    for golden in sorted(Path(__file__).parents[1].glob("compat/*/*.rush")):
        if golden.stem not in LEFT_OUT:
            check(golden, Path(scratch))
