"""The command for 64-bit Arm, under qemu-user, exchanges files with this machine's."""

import subprocess

import numpy as np
import pytest
import torch

from support import BUILD, ROOT, assert_close, cli

COMMAND = BUILD.resolve() / "aarch64/rushlight"
MODEL, PIXELS = ROOT / "examples/digits/digits.pt2", ROOT / "examples/digits/digits.npy"
pytestmark = pytest.mark.skipif(not COMMAND.exists(), reason="`make arm` builds the command")


def on_arm(*arguments):
    qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a76"
    subprocess.run([*qemu, COMMAND, *arguments], check=True)


@pytest.fixture(scope="module")
def expected():
    return torch.export.load(MODEL).module()(torch.tensor(np.load(PIXELS)))


@pytest.mark.parametrize(
    ("compile_on", "run_on", "options"),
    [(cli, on_arm, []), (cli, on_arm, ["--target=cortex-a76"]), (on_arm, cli, [])],
    ids=["for x86", "for Arm", "on Arm"],
)
def test_a_file_runs_on_the_other_machine(compile_on, run_on, options, expected, tmp_path):
    compile_on("compile", MODEL, "-o", tmp_path / "m.rush", *options)
    run_on("run", tmp_path / "m.rush", PIXELS, "--verify", "--threads=2", "-o", tmp_path / "y.npz")
    assert_close(np.load(tmp_path / "y.npz"), expected)


def test_a_file_quantized_on_x86_is_right_at_every_step_on_arm(expected, tmp_path):
    np.savez(tmp_path / "samples.npz", np.load(PIXELS))
    options = "--quantize=int8", "--calibration", tmp_path / "samples.npz"
    cli("compile", MODEL, "-o", tmp_path / "m.rush", *options)
    np.savez(tmp_path / "y.npz", **{name: y.detach() for name, y in expected.items()})
    on_arm("compare", tmp_path / "m.rush", PIXELS, "--expect", tmp_path / "y.npz")
