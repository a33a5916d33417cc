"""The wheels for Linux, and what can be said of those that cannot run here."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from support import BUILD, ROOT
from systems.pythons import DEMO, TOOLS, installed, wheel_for

pytestmark = pytest.mark.systems


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_auditwheel_confirms_the_tag(machine, tmp_path):
    """Its repair succeeds, and adds nothing. NVIDIA's libraries come with the `cuda` extra."""
    tag = f"manylinux_2_28_{machine}"
    options = "--exclude", "libcu*", "--exclude", "libnvrtc*", "-w", tmp_path
    environment = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    output_of(TOOLS, "-m", "auditwheel", "repair", *options, wheel_for(tag), env=environment)
    [repaired] = tmp_path.glob("*.whl")
    assert max(map(int, re.findall(r"manylinux_2_(\d+)", repaired.name))) <= 28
    before, after = (
        {name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name}
        for wheel in (wheel_for(tag), repaired)
    )
    assert after == before
    plugins = ["qnn", "ethos-u", *["cuda"] * (machine == "x86_64")]
    assert {f"rushlight/librushlight-{name}.so" for name in plugins} <= before


@pytest.mark.parametrize(
    "cpu",
    [
        "cortex-a76",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("cortex-a72", "max,pauth=off")),
    ],
)
def test_the_arm_wheel_runs_the_demo(cpu, tmp_path):
    names = "linux-aarch64", "manylinux_2_28_aarch64", "aarch64-manylinux_2_28"
    python, packages = installed(*names, tmp_path, "libstdcxx")
    qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu
    environment = {
        **os.environ,
        "PYTHONPATH": str(packages),
        "LD_LIBRARY_PATH": str(python / "lib"),
    }
    digits = ROOT / "examples/digits"
    output_of(*qemu, python / "bin/python3", DEMO, digits, cwd=tmp_path, env=environment)
    running = (
        packages / "rushlight/rushlight",
        "run",
        tmp_path / "digits.rush",
        digits / "digits.npy",
    )
    assert "0 1 2 3 4 5 6 7 8 9" in output_of(*qemu, *running)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_wheels_command_gives_the_golden_results(machine):
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if machine == "aarch64" else []
    script = ROOT / "tests/systems/golden_by_command.py"
    output_of(sys.executable, script, *qemu, BUILD / f"manylinux-{machine}/rushlight")


@pytest.mark.parametrize(
    ("library", "system"),
    [
        ("windows/librushlight.dll", ("api-ms-win-crt-", "kernel32", "advapi32", "ntdll")),
        ("macos/librushlight.dylib", ("/usr/lib/libsystem", "@rpath/librushlight")),
    ],
)
def test_the_runtime_needs_only_its_system(library, system):
    report = output_of("llvm-readobj-19", "--needed-libs", BUILD / library).lower()
    needed = report.partition("neededlibraries [")[2].partition("]")[0].split()
    assert needed and [name for name in needed if not name.startswith(system)] == []


@pytest.mark.parametrize("file", ["rushlight", "python/rushlight/_native.abi3.so"])
def test_on_macos_plug_ins_are_sought_beside_what_loads_them(file):
    paths = output_of("llvm-objdump-19", "--macho", "--rpaths", BUILD / "macos" / file)
    assert "@loader_path" in paths.split()
