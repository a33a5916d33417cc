"""What is particular to an instruction set, and what must be the same on all of them."""

import functools
import mmap
import platform
import struct
import subprocess
import tempfile

import numpy as np
import pytest
import torch
from test_products import Each
from torch import nn
from torch.nn import functional as F

import rushlight
from checksums import with_data_resealed
from emulated import Emulated, redirect
from quantized_cases import Quant, weights
from support import BUILD, TARGETS, assert_close, export

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="for a build on x86")


def rounded(x):
    return x.bfloat16().double()


def products():
    """Triples of a function, its input, and its result from operands rounded to bfloat16."""

    def case(function, shape, weight_shape, **options):
        x, weight = torch.randn(shape), rounded(torch.randn(weight_shape)).float()
        bias, residual = torch.randn(len(weight)), torch.randn_like(function(x, weight, **options))
        exact = function(rounded(x), rounded(weight), bias.double(), **options) + residual
        return (
            lambda x, residual: F.relu(function(x, weight, bias, **options) + residual),
            [x, residual],
            F.relu(exact).float(),
        )

    linears = [(1, 1, 2), (15, 31, 16), (16, 32, 17), (17, 33, 33), (33, 385, 48), (290, 800, 35)]
    return [
        *(case(F.linear, (rows, depth), (columns, depth)) for rows, depth, columns in linears),
        case(F.conv2d, (2, 3, 11, 9), (20, 3, 5, 5), stride=2, padding=2),
        case(F.conv2d, (1, 56, 16, 16), (40, 56, 3, 3), padding=1),  # stored for Winograd
        case(F.conv2d, (1, 10, 7, 7), (36, 5, 3, 3), groups=2, dilation=2),
    ]


def test_only_amx_multiplies_in_bf16_and_only_when_allowed():
    functions, inputs, in_bf16 = zip(*products(), strict=True)
    model, inputs = Each(functions), list(inputs)
    archive, in_f32 = export(model, inputs), model(inputs)
    for target in (target for target in TARGETS if target.backend == "cpu"):
        with target.compile(archive, precision="bf16") as program:
            alone = program(inputs)
        assert_close(alone, in_bf16 if target.isa == "amx" else in_f32)
        if target.isa == "amx":
            with target.compile(archive, precision="bf16", threads=3) as program:
                assert_close(program(inputs), alone, tolerance=0)
            with target.compile(archive) as program:
                assert_close(program(inputs), in_f32)


@pytest.mark.parametrize("chip", ["cortex-a76", "sapphirerapids"])
def test_every_set_reads_the_weights_in_the_file_whatever_its_target(chip, monkeypatch):
    """Weights that are changed behind a loaded program's back change its results.

    The file is large enough to be mapped, and tmpfs records no write through another mapping.
    """
    layers = nn.Conv2d(16, 24, 3), nn.Conv2d(24, 9, 1), nn.Linear(14, 5), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(630, 450)), torch.rand(1, 16, 16, 16)

    def fill(value):
        for layer in (*model[:3], model[4]):
            nn.init.constant_(layer.weight, value)
        return np.float32(value).tobytes()

    before = fill(0.123)
    compiled = rushlight.compile(export(model, x), target=chip)
    for target in (target for target in TARGETS if target.backend == "cpu"):
        monkeypatch.setenv("RUSHLIGHT_ISA", target.isa)
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            file.write(rushlight._native.program_bytes(compiled._handle))
            file.flush()
            contents = mmap.mmap(file.fileno(), 0)
            program = rushlight.load(file.name, threads=1)
            if isinstance(target, Emulated):
                redirect(program, target.isa, file)
            fill(0.123)
            assert_close(program(x), model(x))
            contents[:] = contents[:].replace(before, fill(0.456))
            assert_close(program(x), model(x))


@functools.cache
def deriving_model():
    """A layer for each form that is derived from weights. Its sums are small whole numbers."""
    torch.manual_seed(0)
    x = Quant(1.0, -128)
    layers = [((32, 3, 3, 3), 1), ((32, 32, 3, 3), 1), ((32, 1, 3, 3), 32), ((20, 32, 1, 1), 1)]
    kernels = [weights(torch.randint(-20, 128, shape), 1.0) for shape, _ in layers]
    grouped = torch.randint(-9, 9, (6, 16, 1, 1)).float()

    def forward(a):
        exact = [
            F.conv2d(x(a[:, : shape[1] * groups]), kernel(), groups=groups)
            for kernel, (shape, groups) in zip(kernels, layers, strict=True)
        ]
        return [*exact, F.conv2d(a, grouped, groups=2)]

    a = torch.randint(64, (1, 32, 24, 24)).float()
    return export(forward, a), a, forward(a)


def overwrite_derived(data, byte, entries):
    data, at = bytearray(data), data.index(b"finite 1") + 64
    for _ in range(entries):
        _node, form, size = struct.unpack_from("<QQQ", data, at)
        assert 0 < form < 8
        data[at + 64 : at + 64 + size] = byte * size
        at += 64 + -(-size // 64) * 64
    return with_data_resealed(data)


@pytest.mark.parametrize(("chip", "isa"), [("znver3", "avx2"), ("cortex-a76", "dotprod")])
def test_a_file_holds_what_its_target_derives_and_any_set_runs_it(chip, isa, tmp_path):
    archive, a, expected = deriving_model()
    rushlight.compile(archive, target=chip).save(tmp_path / "good.rush")
    for byte in b"\x7f", b"\x80":  # the bounds that nothing meets, and those that anything does
        overwritten = overwrite_derived((tmp_path / "good.rush").read_bytes(), byte, entries=7)
        (tmp_path / f"{byte.hex()}.rush").write_bytes(overwritten)
    for target in (target for target in TARGETS if target.backend == "cpu"):
        with target.load(tmp_path / "good.rush") as program:
            assert_close(program(a), expected, tolerance=0)
        for name in ("7f.rush", "80.rush") if target.isa == isa else ():
            with target.load(tmp_path / name) as program:
                same = list(map(torch.equal, program(a), expected))
            assert name == "7f.rush" or not any(same), "something was derived again"


@on_x86
def test_the_library_has_the_kernels_of_every_set():
    """A missing table would only make its set fall back in silence."""
    symbols = subprocess.check_output(["nm", BUILD / "librushlight.so"], text=True)
    defined = {line.split()[2] for line in symbols.splitlines() if len(line.split()) == 3}
    assert {f"int8_product_kernels_{isa}" for isa in ("avxvnni", "avx512", "amx")} <= defined
    assert {"gemm_kernels_avx2", "gemm_kernels_avx512", "gemm_bf16_amx"} <= defined


@on_x86
@pytest.mark.parametrize("cpu", ["Nehalem", "IvyBridge", "Haswell"])
def test_the_command_runs_on_older_processors(cpu, tmp_path, request):
    if not request.config.getoption("--emulate"):
        pytest.skip("needs --emulate")
    model, x = nn.Sequential(nn.Linear(40, 33), nn.GELU(), nn.Softmax(-1)), torch.randn(9, 40)
    rushlight.compile(export(model, x)).save(tmp_path / "model.rush")
    np.save(tmp_path / "x.npy", x)
    command = ["qemu-x86_64", "-cpu", cpu, BUILD / "rushlight", "run", "model.rush", "x.npy"]
    subprocess.run([*command, "-o", "y.npz"], cwd=tmp_path, check=True, capture_output=True)
    assert_close(list(np.load(tmp_path / "y.npz").values()), [model(x)])
