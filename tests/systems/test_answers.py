"""One file gives the same answer under Wine and in Node."""

import subprocess
import sys

import pytest

import emulated
from compat.golden import CUSTOM_OPS, GOLDEN, PLUGINS, check_golden
from support import ROOT

pytestmark = pytest.mark.systems
SYSTEMS = ",".join(emulated.SYSTEMS)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("target", emulated.targets(SYSTEMS), ids=str)
def test_the_golden_files(target, threads):
    for path in GOLDEN:
        if path.stem not in PLUGINS:
            print(path)
            with target.load(path, threads, custom_ops=CUSTOM_OPS) as program:
                check_golden(program, path)


def test_what_the_c_library_computes():
    """The operators that call a system's own mathematics. docs/conformance.md has the whole run."""
    entries = (
        "special.*",
        "*gamma*",
        "pow",
        "fmod",
        "remainder",
        "erf*",
        "a[sct]*h",
        "log*",
        "rand*",
    )
    options = "--dtypes", "float32,float64", "--forms", "plain", "--limit", "2", "--backend", "cpu"
    script = ROOT / "tests/harness/conformance.py"
    done = subprocess.run(
        [sys.executable, script, *entries, *options, "--emulate", SYSTEMS],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and " 0 refused, 0 wrong" in done.stdout, done.stdout + done.stderr
