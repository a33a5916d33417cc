"""What the host does for every delegate, tried on the backends of delegates.c."""

import json
import os
import random
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from quantized_cases import I8, U8, Quant, random_quant
from support import BUILD, ROOT, TARGETS, assert_close, cli, explain, export


class Saved:
    """A model and its inputs as files, for the command that has the extra backends."""

    def __init__(self, folder, model, *inputs):
        self.folder = folder
        (folder / "model.pt2").write_bytes(export(model, *inputs))
        self.expected = model(*inputs)
        self.give(*inputs)

    def give(self, *inputs):
        np.savez(self.folder / "in.npz", *inputs)

    def command(self, name, backend, *more, status=0):
        arguments = name, "model.pt2", *more, "--backend", backend
        return cli(*arguments, program="rushlight-delegates", status=status, cwd=self.folder)

    def explain(self, backend):
        return json.loads(self.command("explain", backend, "--json").stdout)

    def run(self, backend):
        self.command("run", backend, "in.npz", "-o", "out.npz")
        return list(np.load(self.folder / "out.npz").values())


def cores(found, backend):
    return [n["core"] for p in found["partitions"] if p["backend"] == backend for n in p["nodes"]]


def outcomes(found):
    return [(row["pattern"], row["fired"]) for row in found["rewrites"]]


def every_input(quant):
    """[1, 3, 256, 3]: each channel and each column holds all 256 values."""
    return quant.every_value().reshape(1, 1, 256, 1).repeat(1, 3, 1, 3)


ARITHMETIC = [
    lambda x, c: x + c,
    lambda x, c: c + x,
    lambda x, c: x - c,
    lambda x, c: c - x,
    lambda x, c: x * c,
    lambda x, c: c * x,
]


def random_case(rng):
    x, y = random_quant(rng, 0.03), random_quant(rng, rng.choice([0.0003, 0.02, 0.05, 1]))
    shape = rng.choice([(), (3, 1, 1), (3,)])
    constant = torch.randn(shape) * rng.choice([0.1, 1, 5]) * (torch.rand(shape) > 0.1)
    function = rng.choice(ARITHMETIC)
    c = random_quant(rng, 0.04) if rng.random() < 0.5 else lambda constant: constant
    return lambda a: y(function(x(a), c(constant))), every_input(x)


def reinterpretable_case(rng):
    x = random_quant(rng, 0.03)
    if rng.random() < 0.5:
        factor = rng.uniform(0.1, 9)
        y = x._replace(scale=x.scale * factor)
        return lambda a: y(x(a) * factor), every_input(x)
    y = random_quant(rng, 1, x.dtype)._replace(scale=x.scale)
    return lambda a: y((x.zero_point - y.zero_point) * x.scale + x(a)), every_input(x)


@pytest.mark.parametrize(
    ("make", "pattern", "least"),
    [(random_case, "depthwise", 0.7), (reinterpretable_case, "reinterpret", 0.9)],
)
def test_rewrites_give_pytorchs_integers_for_all_256_inputs(tmp_path, make, pattern, least):
    rng = random.Random(4)
    functions, inputs = zip(*(make(rng) for _ in range(60)), strict=True)
    saved = Saved(tmp_path, lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], *inputs)
    for target in TARGETS:
        saved.command("compile", target.backend, "-o", "model.rush")
        with target.load(tmp_path / "model.rush") as program:
            assert outcomes(explain(program)).count((pattern, True)) >= least * len(functions)
            assert_close(program(*inputs), saved.expected, 0, str(target))


@pytest.mark.parametrize("shape", [(256,), (256, 3), (2, 256, 3), (1, 2, 2, 256, 3)])
def test_depthwise_takes_any_rank(tmp_path, shape):
    x, y = Quant(0.031, 3), Quant(0.0437, 140, U8)
    constant = torch.randn(shape[-1])
    saved = Saved(tmp_path, lambda a: y(constant - x(a)), x.sample(*shape))
    assert ("depthwise", True) in outcomes(saved.explain("reference"))
    assert_close(saved.run("reference")[0], saved.expected, 0)


@pytest.mark.parametrize(
    ("x", "function", "y"),
    [
        (Quant(0.1, 0), lambda x: x + 5, Quant(0.1, 0)),
        (Quant(0.001, 0), lambda x: x * 3, Quant(0.006, 0)),
        (Quant(0.001, 0), lambda x: x * 3, Quant(0.003, 1)),
        (Quant(0.001, 0), lambda x: x * -3, Quant(0.003, 0)),
        (Quant(0.001, 0, I8), lambda x: x * 3, Quant(0.003, 128, U8)),
    ],
)
def test_parameters_that_only_look_alike_are_not_reinterpreted(x, function, y):
    def model(a):
        return y(function(x(a)))

    program = rushlight.compile(export(model, x.every_value()))
    assert outcomes(explain(program)) == [("reinterpret", False)]
    assert "no: the result's integers are not the operand's" in program.explain()
    assert_close(program(x.every_value()), model(x.every_value()), 0)


def test_cpu_reinterprets_and_the_file_remembers_it():
    x, y = Quant(0.01, 5), Quant(0.03, 5)
    program = rushlight.compile(export(lambda a: y(x(a) * 3), x.every_value()))
    assert "binary" not in cores(explain(program), "cpu")
    assert outcomes(explain(program)) == [("reinterpret", True)]


def test_a_constant_that_varies_along_two_axes_stays_native(tmp_path):
    x, constant = Quant(0.03, 0), torch.randn(256, 3)
    saved = Saved(tmp_path, lambda a: x(x(a) + constant), every_input(x))
    found = saved.explain("cpu")
    assert {row["reason"] for row in found["rewrites"]} == {
        "the constant varies along more than one axis"
    }
    assert_close(saved.run("cpu")[0], saved.expected, 0)


def test_a_type_that_the_device_lacks_is_cast_around_where_that_is_exact(tmp_path):
    x, y = Quant(0.03, 7), Quant(0.011, 200, U8)

    def model(real, small, flags):
        exact = small.amax(1), small.argmin(0), small.sum(1, dtype=I8), flags.all(1), flags.any(0)
        return y(x(real).amax(1)), *exact, small.prod(1, dtype=I8)

    small = torch.randint(-128, 128, (5, 9), dtype=I8)
    saved = Saved(tmp_path, model, x.sample(5, 9), small, small > -100)
    found = saved.explain("narrow")
    assert outcomes(found) == [("wider", True)] * 6
    assert [row["op"] for row in found["refusals"] if row["backend"] == "narrow"] == [
        "aten.prod.dim_int"
    ]
    assert_close(saved.run("narrow"), saved.expected, 0)


@pytest.mark.parametrize(
    ("function", "fits"),
    [
        (lambda big, small: big.clamp(max=2**32), False),
        (lambda big, small: big.amax(), False),
        (lambda big, small: big > 5, False),
        (lambda big, small: small.long() * 65536, True),
        (lambda big, small: small.long() * 65537, False),
        (lambda big, small: small.long() + 2**31, False),
        (lambda big, small: (small.long() * 8000).sum(), True),
        (lambda big, small: (small.long() * 9000).sum(), False),
        (lambda big, small: small.long().clamp(-3, 9) * 2**27, True),
        (lambda big, small: small.argmax() * 2**28, True),
        (lambda big, small: small.argmax() * 2**29, False),
    ],
)
@pytest.mark.filterwarnings("ignore:nothing reads input")
def test_int64_reaches_a_32_bit_device_only_where_it_is_known_to_fit(tmp_path, function, fits):
    big, small = torch.tensor([2**53 + 1, -(2**32), 3]), torch.arange(8, dtype=torch.int16)
    saved = Saved(tmp_path, function, big, small)
    reasons = {r["reason"] for r in saved.explain("narrow")["refusals"] if r["backend"] == "narrow"}
    assert reasons == (
        set() if fits else {"its int64 values are not known to fit the device's 32 bits"}
    )
    assert_close(saved.run("narrow")[0], saved.expected)


def test_indices_are_proved_in_range_or_checked_on_the_way_in(tmp_path):
    table = torch.randn(6, 4)

    def model(ids, scores):
        return table[ids], table[scores.argmax(1)], table[scores.argmax(1) + 1]

    saved = Saved(tmp_path, model, torch.tensor([5, -6]), torch.eye(2, 6))
    found = saved.explain("narrow")
    assert cores(found, "narrow").count("index") == 2
    assert "indices are not known to be in range" in found["refusals"][0]["reason"]
    assert_close(saved.run("narrow"), saved.expected)
    saved.give(torch.tensor([2**32 + 1, 0]), torch.eye(2, 6))
    error = saved.command("run", "narrow", "in.npz", status=1).stderr
    assert "index 4294967297 is out of range for axis 0, of size 6" in error


class Sinh(nn.Module):
    def forward(self, x):
        return x.sinh()


@torch.no_grad()
def test_compare_finds_the_bad_layer_inside_an_opaque_partition(tmp_path):
    saved = Saved(tmp_path, nn.Sequential(nn.Linear(4, 4), Sinh(), nn.Tanh()), torch.randn(3, 4))
    found = json.loads(saved.command("compare", "narrow", "in.npz", "--json", status=1).stdout)
    assert [(row["module"], row["agrees"]) for row in found["layers"]] == [
        ("0", True),
        ("1", False),
        ("2", True),
    ]


def test_a_backend_has_its_say(tmp_path):
    saved = Saved(tmp_path, lambda x: x.tanh(), torch.randn(3))
    assert saved.explain("narrow")["partitions"][0]["figures"] == {"cycles": 1200, "sram_bytes": 64}
    assert "partition 1 on narrow: cycles 1200, sram_" in saved.command("explain", "narrow").stdout
    assert saved.command("run", "narrow", "in.npz").stderr == "note: narrow runs on the host\n"
    assert saved.command("run", "narrow", "in.npz", "--exclude", "aten.tanh").stderr == ""
    assert "has no targets" in saved.command("explain", "narrow", "--target", "x", status=1).stderr


def test_the_example_backend_builds_outside_the_tree_with_the_installed_kit(tmp_path):
    def cmake(*arguments):
        subprocess.run(["cmake", *arguments], check=True)

    prefix = tmp_path / "installed"
    cmake("--install", BUILD, "--prefix", prefix, "--component", "libraries")
    # All of the kit is linked, so loading the plug-in fails if any of it needs more than the host.
    kit = next(prefix.glob("**/librushlight-kit.a"))
    extra = f"-DCMAKE_C_STANDARD_LIBRARIES={os.environ.get('LDFLAGS', '')}"
    flags = f"-DCMAKE_MODULE_LINKER_FLAGS=-Wl,--whole-archive,{kit},--no-whole-archive"
    cmake(ROOT / "examples/backend", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", flags, extra)
    cmake("--build", tmp_path)
    include = prefix / "include"
    headers = "".join(f'#include "{path}"\n' for path in include.glob("rushlight-kit/**/*.h"))
    compiler = "cc", "-std=c11", "-fsyntax-only", f"-I{include}", f"-I{include}/rushlight-kit"
    subprocess.run([*compiler, "-xc", "-"], input=headers, text=True, check=True)

    def model(x):
        return x.sin().exp().cos().sin().double().sin()

    x = torch.randn(2, 5)
    plugin = tmp_path / "librushlight-waves.so"
    program = rushlight.compile(export(model, x), backend="waves", plugin=plugin)
    assert [len(part["nodes"]) for part in explain(program)["partitions"]][:3] == [1, 1, 2]
    assert "it takes only float32" in program.explain()
    assert_close(program(x), model(x), 1e-6)
