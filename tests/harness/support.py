"""Exports a model, runs it on every backend, and holds the results against PyTorch's."""

import contextlib
import copy
import io
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import rushlight

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("RUSHLIGHT_BUILD", ROOT / "build"))

both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])

# The largest error allowed, as a share of an element's size. Other types must be exact.
TOLERANCES = {
    torch.float64: 1e-10,
    torch.float32: 1e-4,
    torch.complex128: 1e-10,
    torch.complex64: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}

# Each value of RUSHLIGHT_ISA that has kernels, with the flags that it needs in /proc/cpuinfo.
ISA_FLAGS = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avxvnni": {"avx_vnni"},
    "avx512": {"avx512_vnni"},
    "amx": {"amx_int8", "amx_bf16"},
    "neon": {"asimd"},
    "dotprod": {"asimddp"},
    "i8mm": {"i8mm"},
}
_CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
ISAS = [isa for isa, flags in ISA_FLAGS.items() if flags <= _CPU_FLAGS]


def need_backend(name):
    """Skips the test if that plug-in is not built, or fails it under RUSHLIGHT_REQUIRE_BACKENDS."""
    if not (BUILD / f"librushlight-{name}.so").exists():
        stop = pytest.fail if os.environ.get("RUSHLIGHT_REQUIRE_BACKENDS") else pytest.skip
        stop(f"the {name} backend is not built: docs/{name}.md lists what it needs")


class Target(NamedTuple):
    backend: str
    isa: str = ""

    def __str__(self):
        return f"{self.backend}-{self.isa}" if self.isa else self.backend

    @contextlib.contextmanager
    def compile(self, archive, **options):
        with mock.patch.dict(os.environ, RUSHLIGHT_ISA=self.isa):
            yield rushlight.compile(archive, **{"backend": self.backend, "threads": 1, **options})

    @contextlib.contextmanager
    def load(self, path):
        with mock.patch.dict(os.environ, RUSHLIGHT_ISA=self.isa):
            yield rushlight.load(path, threads=1)


# `pytest --backend NAME` replaces these.
TARGETS = [Target("reference"), *(Target("cpu", isa) for isa in ISAS)]


class Function(torch.nn.Module):
    """A function as a module. The tensors and modules that it closes over become constants."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def export(model, *args, kwargs=None, dynamic_shapes=None, decompose=False, strict=False):
    """The bytes of the .pt2 archive of a module or a function, which is left as it was."""
    module = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else Function(model)
    exported = torch.export.export(
        module, *copy.deepcopy((args, kwargs)), dynamic_shapes=dynamic_shapes, strict=strict
    )
    stream = io.BytesIO()
    torch.export.save(exported.run_decompositions() if decompose else exported, stream)
    return stream.getvalue()


def programs(archive, **options):
    """The archive compiled for each target in turn. A failure's output ends with its target."""
    for target in TARGETS:
        print(f"on {target}")
        with target.compile(archive, **options) as program:
            yield program


def sizes_of(expected):
    """What each element's error is held against.

    A sum may cancel, so that is at least the largest element. But an outlier excuses no other: one
    that is over 10, and over 32 times the lower quartile. Zeros and masks are not counted.
    """
    sizes = expected.to(torch.complex128 if expected.is_complex() else torch.float64).abs()
    sizes = sizes.nan_to_num(nan=0, posinf=0)
    counted = sizes[(sizes > 0) & (expected.is_complex() or expected.double() > -1e8)]
    quartile = counted.kthvalue((len(counted) + 3) // 4).values if len(counted) else 0
    return sizes.clamp(min=min(sizes.max(), max(10, 32 * quartile))) if sizes.numel() else sizes


def errors_of(actual, expected):
    """Each element's, as a share of its size. NaNs and infinities must match."""
    wide = torch.complex128 if expected.is_complex() else torch.float64
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    shares = (actual.to(wide) - expected.to(wide)).abs() / sizes_of(expected)
    return shares.nan_to_num(nan=torch.inf, posinf=torch.inf).masked_fill(same, 0)


def error_of(actual, expected):
    return errors_of(actual, expected).max().item() if expected.numel() else 0


def assert_close(actual, expected, tolerance=None, where="result"):
    """Of tensors, arrays or structures of them: the same types, shapes, NaNs and infinities."""
    if isinstance(expected, Mapping | tuple | list):
        keys = list(expected) if isinstance(expected, Mapping) else range(len(expected))
        assert len(actual) == len(keys), f"{where} has {len(actual)} parts, not {len(keys)}"
        for key in keys:
            assert_close(actual[key], expected[key], tolerance, f"{where}[{key!r}]")
    elif not hasattr(expected, "shape"):
        assert type(actual) is type(expected), where
        assert actual == pytest.approx(expected, nan_ok=True), where
    else:
        actual, expected = torch.as_tensor(actual).cpu(), torch.as_tensor(expected).detach().cpu()
        share = TOLERANCES.get(expected.dtype, 0) if tolerance is None else tolerance
        kinds = [f"{x.dtype} {list(x.shape)}" for x in (actual, expected)]
        assert kinds[0] == kinds[1], f"{where} is {kinds[0]}, not {kinds[1]}"
        if not share:
            torch.testing.assert_close(
                actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda m: f"{where}: {m}"
            )
        elif (error := error_of(actual, expected)) > share:
            at = torch.unravel_index(errors_of(actual, expected).argmax(), expected.shape)
            raise AssertionError(
                f"{where}{[int(i) for i in at]} is {actual[at].item()}, not {expected[at].item()}:"
                f" off by {error:.2g} of its size, where {share:.2g} is allowed"
            )


def check(
    model,
    *args,
    kwargs=None,
    also=(),
    dynamic_shapes=None,
    decompose=False,
    tolerance=None,
    **options,
):
    """Exports `model` once, and holds it against eager PyTorch on every target.

    It is called with `args`, and then with each tuple in `also`, so state carries over. Inputs are
    compared afterwards too. `options` go to rushlight.compile. Returns the last target's program.
    """
    archive = export(
        model, *args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, decompose=decompose
    )
    calls = [(args, kwargs or {}), *((more, {}) for more in also)]

    def results(callable_):
        for call in copy.deepcopy(calls):
            yield copy.deepcopy(callable_(*call[0], **call[1])), tree_leaves(call)

    with torch.no_grad():
        expected = list(results(copy.deepcopy(model)))
    for program in programs(archive, **options):
        for index, (got, wanted) in enumerate(zip(results(program), expected, strict=True)):
            assert_close(got[0], wanted[0], tolerance, f"call {index}: result")
            assert_close(got[1], wanted[1], tolerance, f"call {index}: inputs")
    return program


def explain(program, method=None):
    """`explain --json`, parsed."""
    return json.loads(program.explain(method, json=True))


def kernels(program, folder):
    """The name of each step in its profile."""
    program.save(folder / "model.rush")
    profile = cli("bench", folder / "model.rush", "--profile", "--json", "--threads", 1)
    return [step["kernel"] for step in json.loads(profile.stdout)["layers"]]


def cli(*arguments, status=0, program="rushlight", **options):
    """Runs the command, checks its exit status unless that is None, and returns the process."""
    command = [BUILD / program, *map(str, arguments)]
    # The sanitizers look for leaks here, as they cannot in Python.
    options["env"] = {**options.get("env", os.environ), "ASAN_OPTIONS": "exitcode=99"}
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert status in (None, process.returncode), process.stderr
    return process


def operators(program):
    partitions = explain(program)["partitions"]
    return [node["core"] for partition in partitions for node in partition["nodes"]]


def file_bytes(program, folder):
    program.save(folder / "model.rush")
    return (folder / "model.rush").stat().st_size
