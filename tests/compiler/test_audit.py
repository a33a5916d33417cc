"""Compiling tries an audited backend's partitions, here those of fusing_backend.c."""

import io
import pickle
import random
import subprocess
import zipfile

import pytest
import torch
from torch.export import Dim

import rushlight
from support import ROOT, Function, assert_close, explain, export

UNLUCKY = 1234.0


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "fusing.so"
    source = ROOT / "tests/compiler/fusing_backend.c"
    flags = ["-shared", "-fPIC", "-I", ROOT / "include"]
    subprocess.run(["cc", *flags, source, "-o", plugin, "-lm"], check=True)
    return lambda archive, **options: rushlight.compile(
        archive, backend="fusing", plugin=plugin, **options
    )


def vetoed(program):
    return {row["node"] for row in explain(program)["refusals"] if "trial run" in row["reason"]}


def with_unlucky(*shape):
    x = torch.randn(shape)
    x.view(-1)[1] = UNLUCKY
    return x


def rewritten(archive, suffix, change):
    """The zip file, with the entry whose name ends so changed."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return result.getvalue()


def with_pickle(archive, change):
    return rewritten(archive, "model.pt", lambda saved: rewritten(saved, "data.pkl", change))


def fused(x):
    return (-x.sin()).abs().sin().sin()


@pytest.mark.parametrize("example", ["real", "zeros", "nans", "cleared"])
def test_a_fault_of_fusion_costs_the_backend_one_node(build, example):
    x = torch.randn(4, 5)
    archive = export(fused, x * {"zeros": 0, "nans": torch.nan}.get(example, 1) + 0)
    if example == "cleared":
        archive = rewritten(archive, "model.pt", lambda _: b"")
    program = build(archive)
    assert vetoed(program) == {"abs_1"}
    assert [part["backend"] for part in explain(program)["partitions"]] == [
        "fusing",
        "cpu",
        "fusing",
    ]
    assert_close(program(x), fused(x))
    with pytest.raises(rushlight.Error, match=r"(?s)fallback is off.*aten.abs.*in a trial run"):
        build(archive, no_fallback=True)


def test_the_branch_that_the_example_does_not_take_is_tried_too(build):
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: (-x).abs(), [x])

    x = torch.rand(6)
    program = build(export(model, x))
    assert vetoed(program) == {"abs_1"}
    assert_close(program(-x), model(-x))


def test_each_example_reaches_its_own_input(build):
    def model(plain, count, size, views, *, late):
        tensors = plain, views["hit"], views["missed"], late
        return [x.sin() for x in tensors], count * size * plain

    whole = torch.randn(6, 4)
    whole[3, 1] = UNLUCKY
    arguments = torch.randn(3), 7, 5, {"hit": whole.t()[1:, 1::2], "missed": whole[::2]}
    shapes = {"plain": None, "count": None, "size": Dim.DYNAMIC, "late": None}
    shapes["views"] = {"hit": None, "missed": None}
    exported = torch.export.export(
        Function(model), arguments, {"late": with_unlucky(2, 2)}, dynamic_shapes=shapes
    )
    assert vetoed(build(exported)) == {"sin_1", "sin_3"}


@pytest.mark.parametrize("rows", [1, 9])
def test_an_example_is_cut_or_repeated_to_a_pinned_shape(build, rows):
    archive = export(lambda x: x.sin(), with_unlucky(3, 4), dynamic_shapes=[{0: Dim.AUTO}])
    assert vetoed(build(archive, shape={"x": (rows, 4)})) == {"sin"}


def test_calibration_data_comes_before_the_example(build):
    linear, y = torch.nn.Linear(64, 64), torch.randn(2, 64)
    archive = export(lambda x, y: (x.sin(), linear(y)), torch.randn(8), y)
    assert vetoed(build(archive)) == set()
    assert vetoed(build(archive, quantize="int8", calibration=[(with_unlucky(8), y)])) == {"sin"}


def test_a_pickle_is_never_run_and_a_damaged_one_is_passed_over(build, tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    endless = []
    endless += [endless] * 9
    archive, draw = export(fused, torch.randn(4, 5)), random.Random(0)

    def damage(text):
        at = draw.randrange(len(text))
        return text[:at] + draw.randbytes(1) + text[at + draw.randrange(3) :]

    others = [lambda _, x=x: pickle.dumps(x, 2) for x in (Call(), endless)]
    for change in others + [damage] * 150:
        assert vetoed(build(with_pickle(archive, change))) == {"abs_1"}
    assert not list(tmp_path.iterdir())
