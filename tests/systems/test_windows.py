"""The Windows build, under Wine."""

import io
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch

from examples.plugins import swish
from support import BUILD, ROOT, assert_close, cli
from systems.pythons import DEMO, installed, zig

pytestmark = pytest.mark.systems
WINDOWS = BUILD / "windows"
DIGITS = ROOT / "examples/digits"


def wine(*words, status=0, env=(), **options):
    environment = {**os.environ, "LC_ALL": "C.UTF-8", **dict(env)}
    done = subprocess.run(
        ["wine", *words], capture_output=True, env=environment, timeout=300, **options
    )
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
    return done


def command(*words, **options):
    return wine(WINDOWS / "rushlight.exe", *words, **options)


@pytest.mark.parametrize("name", ["api", "format", "ops", "planner", "pool", "system", "threads"])
def test_a_c_test(name):
    assert b"PASSED" in wine(WINDOWS / f"tests/test_{name}.exe", cwd=ROOT).stderr


def test_the_demo(tmp_path):
    wrapper = tmp_path / "rushlight"
    wrapper.write_text(f'#!/bin/sh\nexec wine "{WINDOWS}/rushlight.exe" "$@"\n')
    wrapper.chmod(0o755)
    environment = {**os.environ, "RUSHLIGHT_BUILD": str(tmp_path)}
    done = subprocess.run(
        ["sh", DIGITS / "demo.sh"], capture_output=True, check=True, env=environment
    )
    assert b"0 1 2 3 4 5 6 7 8 9" in done.stdout


@pytest.mark.parametrize("scheme", [None, "int8"])
def test_files_of_any_name_are_compiled_and_then_run_on_linux(scheme, tmp_path):
    shutil.copy(DIGITS / "digits.pt2", tmp_path / "modèle 模型.pt2")
    (tmp_path / "échantillons").mkdir()
    np.savez(tmp_path / "échantillons/один.npz", np.load(DIGITS / "digits.npy"))
    options = ["--quantize", scheme, "--calibration", ".\\échantillons"] if scheme else []
    for _ in range(2):
        command("compile", "modèle 模型.pt2", "-o", "🕯.rush", *options, cwd=tmp_path)
    assert "0 1 2 3 4 5 6 7 8 9" in cli("run", "🕯.rush", DIGITS / "digits.npy", cwd=tmp_path).stdout
    assert sorted(os.listdir(tmp_path)) == ["modèle 模型.pt2", "échantillons", "🕯.rush"]
    assert "нет.rush" in command("run", "нет.rush", status=1).stderr.decode()


def test_pipes_carry_bytes_as_they_are():
    archive = (DIGITS / "digits.pt2").read_bytes()
    compiled = command("compile", "-", "-o", "-", input=archive).stdout
    results = command("run", "-", DIGITS / "digits.npy", "-o", "-", input=compiled).stdout
    assert np.load(io.BytesIO(results))["digit"].tolist() == list(range(10))


def test_plug_ins_by_path_and_by_name(tmp_path):
    model, x = swish.Model().eval(), torch.randn(2, 3, 8, 9)
    swish.export(model, tmp_path / "swish.pt2")
    np.save(tmp_path / "x.npy", x)
    shutil.copy(WINDOWS / "libswish.dll", tmp_path)
    command("run", "swish.pt2", "x.npy", "--plugin", "libswish.dll", "-o", "y.npz", cwd=tmp_path)
    assert_close([*np.load(tmp_path / "y.npz").values()], [model(x).detach().numpy()])
    assert b"conv" in command("ops", "--backend", "ethos-u").stdout
    # A folder that came with a model may not supply a backend.
    shutil.copy(WINDOWS / "librushlight-toy.dll", tmp_path / "librushlight-planted.dll")
    refusal = command("ops", "--backend", "planted", cwd=tmp_path, status=1).stderr
    assert b"librushlight-planted.dll: Module not found" in refusal


CLIENT = """
#include "rushlight_backend.h"
#ifdef __GNUC__
#error this is not as MSVC sees it
#endif
const rush_plugin *rush_plugin_open(const rush_host *host) { (void)host; return 0; }
int main(int argc, char **argv) {
    static unsigned char pixels[64];
    static rush_tensor input, outputs[2];
    rush_program *program;
    rush_context *context;
    input.size = outputs[0].size = outputs[1].size = sizeof input;
    input.data = pixels, input.dtype = RUSH_U8, input.rank = 3;
    input.shape[0] = 1, input.shape[1] = input.shape[2] = 8;
    for (int i = 0; i < 64; i += 8) pixels[i + 3] = pixels[i + 4] = 16;
    if (OPEN(argv[argc - 1], 0, &program) || rush_context_create(program, 0, &context) ||
        rush_run(context, 0, &input, 1, outputs, 2))
        return 100;
    return 40 + (int)*(const int64_t *)outputs[0].data;
}
"""


@pytest.mark.parametrize(
    ("language", "library", "opener", "model"),
    [
        ("c", "librushlight", "rush_program_open", BUILD / "web/digits.rush"),
        ("c++", "librushlight-compiler", "rush_compile", DIGITS / "digits.pt2"),
    ],
)
def test_a_program_of_msvcs_abi_uses_the_dlls(language, library, opener, model, tmp_path):
    (tmp_path / "client.c").write_text(CLIENT)
    (tmp_path / "string.h").write_text("int strcmp(const char *, const char *);\n")
    flags = "--target=x86_64-pc-windows-msvc -ffreestanding -Wall -Wextra -pedantic -Werror -I. -c"
    compiling = "clang", *flags.split(), f"-I{ROOT}/include", f"-DOPEN={opener}", "-x", language
    subprocess.run([*compiling, "client.c", "-o", "client.obj"], cwd=tmp_path, check=True)
    linking = (
        zig(),
        "cc",
        "--target=x86_64-windows-gnu",
        "-O2",
        "-s",
        "client.obj",
        "-o",
        "client.exe",
    )
    subprocess.run([*linking, WINDOWS / f"{library}.lib"], cwd=tmp_path, check=True)
    shutil.copy(WINDOWS / f"{library}.dll", tmp_path)
    wine(tmp_path / "client.exe", model, status=41)  # it drew a 1


def test_the_wheel_in_windows_python(tmp_path):
    python, packages = installed("win-64", "win_amd64", "x86_64-pc-windows-msvc", tmp_path)
    environment = {"PYTHONPATH": str(packages), "WINEPATH": f"Z:{python}/Library/bin"}
    options = {"cwd": tmp_path, "env": environment, "input": b""}
    wine(python / "python.exe", DEMO, DIGITS, **options)
    launch = "-c", "import rushlight_command; rushlight_command.main()"
    done = wine(
        python / "python.exe", *launch, "run", "digits.rush", DIGITS / "digits.npy", **options
    )
    assert b"0 1 2 3 4 5 6 7 8 9" in done.stdout
