"""The folder that a device needs to run a `qnn` file."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import rushlight
from support import BUILD, ROOT
from systems.pythons import TOOLS

pytestmark = [pytest.mark.systems, pytest.mark.filterwarnings("ignore:.*emulator")]
PIXELS = ROOT / "examples/digits/digits.npy"


@pytest.fixture
def model(tmp_path):
    options = {
        "quantize": "int8",
        "calibration": [np.load(PIXELS)],
        "shape": {"pixels": (10, 8, 8)},
    }
    program = rushlight.compile(PIXELS.with_suffix(".pt2"), backend="qnn", **options)
    program.save(tmp_path / "digits.rush")
    yield tmp_path / "digits.rush"
    shutil.rmtree(tmp_path / "kit")  # which is large


def gather(machine, folder):
    script = ROOT / "scripts/qnn-kit"
    subprocess.run([TOOLS, script, BUILD / f"manylinux-{machine}", machine, folder], check=True)


def run_alone(*command, cwd, **environment):
    environment["PATH"] = "/nowhere"
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )


def test_a_c_program_needs_no_python(model, tmp_path):
    gather("x86_64", tmp_path / "kit")
    source = ROOT / "examples/c/run_model.c"
    building = (
        "cc",
        source,
        f"-I{ROOT}/include",
        "librushlight.so.0",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "app",
    )
    subprocess.run(building, cwd=tmp_path / "kit", check=True)
    done = run_alone("kit/app", model, PIXELS, cwd=tmp_path)
    assert "0 1 2 3 4 5 6 7 8 9" in done.stdout, done.stderr

    elsewhere = BUILD / "rushlight", "run", model, PIXELS
    done = run_alone(*elsewhere, cwd=tmp_path, RUSHLIGHT_QNN_LIBRARIES="kit")
    assert "0 1 2 3 4 5 6 7 8 9" in done.stdout, done.stderr
    done = run_alone(*elsewhere, cwd=tmp_path, RUSHLIGHT_QNN_LIBRARIES="kit/licenses")
    assert "licenses has no libonnxruntime.so" in done.stderr


def test_on_arm_the_libraries_load_and_find_no_npu(model, tmp_path):
    gather("aarch64", tmp_path / "kit")
    # QEMU passes on the host's /proc/cpuinfo, and ONNX Runtime crashes if that is not an Arm's.
    (tmp_path / "proc").mkdir()
    core = "processor\t: {}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\n"
    core += "CPU part\t: 0xd0b\nCPU revision\t: 1\n\n"
    (tmp_path / "proc/cpuinfo").write_text("".join(map(core.format, range(os.cpu_count()))))
    (tmp_path / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    qemu = shutil.which("qemu-aarch64"), "-L", tmp_path, "-cpu", "cortex-a76"
    done = run_alone(*qemu, "kit/rushlight", "run", model, PIXELS, cwd=tmp_path)
    assert done.returncode == 1 and "this machine has no NPU" in done.stderr, done.stderr
