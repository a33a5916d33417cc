"""torch.library operators, served by a C plug-in or by a Python function."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import rushlight
from examples.plugins import swish
from support import BUILD, assert_close, both_forms, check, cli, export, programs

PLUGIN = BUILD / "libswish.so"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    model, path = swish.Model().eval(), tmp_path_factory.mktemp("swish") / "swish.pt2"
    swish.export(model, path)
    return model, path


def test_the_example_at_any_batch_size(example):
    model, path = example
    for program in programs(path, plugin=PLUGIN):
        for x in (torch.randn(1, 3, 8, 9), torch.randn(5, 3, 8, 9)):
            assert_close(program(x), model(x))


def test_the_example_from_the_command_line(example, tmp_path):
    model, path = example
    x = torch.randn(3, 3, 8, 9)
    np.save(tmp_path / "x.npy", x)
    cli("compile", path, "-o", "swish.rush", "--plugin", PLUGIN, cwd=tmp_path)
    cli("run", "swish.rush", "x.npy", "-o", "y.npz", "--plugin", PLUGIN, cwd=tmp_path)
    assert_close(list(np.load(tmp_path / "y.npz").values()), [model(x)])
    # A file never chooses code to load.
    assert "mylib.swish.default" in cli("run", "swish.rush", "x.npy", cwd=tmp_path, status=1).stderr


def test_an_operator_that_nothing_serves_is_reported(example):
    with pytest.raises(rushlight.Error, match=r"(?s)mylib.swish.default.*swish.py:\d+.*custom-ops"):
        rushlight.compile(example[1])


def test_a_plugins_message_names_the_node():
    x = torch.ones(3, dtype=torch.float64)
    program = rushlight.compile(export(lambda x: swish.swish(x, 1.0), x), plugin=PLUGIN)
    with pytest.raises(rushlight.Error, match="mylib.swish.default.*needs float32"):
        program(x)


@torch.library.custom_op("custom_test::mix", mutates_args=())
def mix(
    x: torch.Tensor, others: list[torch.Tensor], count: int, negate: bool, offsets: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    total = (x + others[0] * others[1]).repeat(count)
    return -total if negate else total, x.argmax() + sum(offsets)


@mix.register_fake
def _(x, others, count, negate, offsets):
    return x.new_empty(x.shape[0] * count), x.new_empty((), dtype=torch.int64)


def numpy_mix(x, first, second, count, negate, offsets):
    total = np.tile(x + first * second, count)
    return -total if negate else total, x.argmax() + offsets.sum()


@both_forms
def test_a_python_function_with_every_kind_of_argument(decompose):
    def model(x):
        total, position = mix(x.sin(), [x, x + 1], 3, True, [10, 20])
        return total.relu(), position + 1

    check(
        model,
        torch.randn(4),
        also=[(torch.randn(9),)],
        dynamic_shapes=({0: Dim.AUTO},),
        decompose=decompose,
        custom_ops={"custom_test::mix": numpy_mix},
    )


def serve_with(function, path):
    program = rushlight.compile(path, custom_ops={"mylib.swish.default": function})
    return program(torch.randn(2, 3, 8, 9))


def test_a_python_exception_is_the_cause(example):
    with pytest.raises(rushlight.Error, match="mylib.swish.default.*ZeroDivisionError") as error:
        serve_with(lambda x, beta: 1 / 0, example[1])
    assert isinstance(error.value.__cause__, ZeroDivisionError)
    with pytest.raises(SystemExit):
        serve_with(lambda x, beta: exit(), example[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, beta: x[0], r"shape \(2, 8, 6, 7\), not \(8, 6, 7\)"),
        (lambda x, beta: (x, x), "1 arrays, not 2"),
        (lambda x, beta: x > 0, "must be float32"),
        (lambda x, beta: None, "not None"),
    ],
)
def test_a_wrong_result_is_an_error(example, function, message):
    with pytest.raises(rushlight.Error, match=message):
        serve_with(function, example[1])


@torch.library.custom_op("custom_test::spell", mutates_args=())
def spell(x: torch.Tensor, word: str) -> torch.Tensor:
    return x + torch.tensor(list(word.encode()))


spell.register_fake(lambda x, word: torch.empty_like(x))


def test_a_string_arrives_as_utf8():
    custom_ops = {"custom_test::spell": lambda x, word: x + word}
    check(lambda x: spell(x, "né"), torch.randn(3), custom_ops=custom_ops)


# ---- Schemas ----


@torch.library.custom_op("custom_test::affine", mutates_args=())
def affine(x: torch.Tensor, *, scale: float = 1.0, shift: float = 0.0) -> torch.Tensor:
    return x * scale + shift


affine.register_fake(lambda x, **keywords: torch.empty_like(x))


@torch.library.custom_op("custom_test::bump", mutates_args=("total", "others"))
def bump(
    x: torch.Tensor, total: torch.Tensor, others: list[torch.Tensor], by: int = 2
) -> torch.Tensor:
    return numpy_bump(x, total, *others, by)


bump.register_fake(lambda x, total, others, by=2: torch.empty_like(x))


def numpy_bump(x, total, first, second, by):
    total += x
    first *= by
    second -= 1
    return x * 3


@torch.library.custom_op("custom_test::clear", mutates_args=("x",))
def clear(x: torch.Tensor) -> None:
    x.zero_()


SERVED = {
    "custom_test::affine": lambda x, scale, shift: x * float(scale) + float(shift),
    "custom_test::bump": numpy_bump,
    "custom_test::clear": lambda x: x.fill(0),
}


class Writes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        y, z = x * 2, x + 1
        result = bump(x[0], self.total, [y[:1], y.t()[::2, 1]])
        clear(z[1:])
        return affine(result, shift=5.0), affine(y, scale=3.0), z, self.total + 0


@both_forms
def test_defaults_keywords_and_writes(decompose):
    also = [(torch.randn(2, 3),)]
    check(Writes(), torch.randn(2, 3), also=also, decompose=decompose, custom_ops=SERVED)


def test_a_saved_file_keeps_the_writes(tmp_path):
    x = torch.randn(2, 3)
    rushlight.compile(export(Writes(), x), custom_ops=SERVED).save(tmp_path / "writes.rush")
    assert_close(rushlight.load(tmp_path / "writes.rush", custom_ops=SERVED)(x), Writes()(x))


def test_written_arguments_may_not_overlap():
    archive = export(lambda x: bump(x, x + 0, [(y := x + 1)[:2], y[1:]]), torch.ones(3))
    with pytest.raises(rushlight.Error, match="overlaps another"):
        rushlight.compile(archive, custom_ops=SERVED)(torch.ones(3))


@both_forms
def test_an_operator_that_this_process_does_not_define(decompose):
    schema = """add(Tensor(a!) x, Tensor? more=None, *, float[] steps=[1, -2.5], bool flag=True,
        str word="a,)", int[2] pair=3, int count=1) -> Tensor"""

    def add(x, more, steps, flag, word, pair, count):
        assert (more, flag, bytes(word), list(pair)) == (None, True, b"a,)", [3, 3])
        x += steps.sum() * count
        return x * 2

    def model(x, **keywords):
        y = x + 0
        return torch.ops.elsewhere.add(y, **keywords), y

    x = torch.ones(2)
    with torch.library._scoped_library("elsewhere", "DEF") as library:
        library.define(schema)
        library.impl("add", lambda x, *args, **keywords: torch.empty_like(x), "Meta")
        plain = export(model, x, decompose=decompose)
        keyword = export(lambda x: model(x, count=4), x, decompose=decompose)

    program = rushlight.compile(keyword, custom_ops={f"elsewhere::{schema}": add})
    assert_close(program(x), (x * -10, x * -5))
    with pytest.raises(rushlight.Error, match="give the operator's schema"):
        rushlight.compile(keyword, custom_ops={"elsewhere::add": add})
    with pytest.raises(rushlight.Error, match="give the operator's schema"):
        rushlight.compile(plain, custom_ops={"elsewhere::add": lambda x: np.add(x, 1, x)})(x)
    for wrong, message in [
        ("add(Tensor(a!) x) -> Tensor", "its schema lacks the argument `(count|more)`"),
        ("add(Tensor(a!) x", "its schema must be of the form"),
    ]:
        with pytest.raises(rushlight.Error, match=message):
            rushlight.compile(keyword, custom_ops={f"elsewhere::{wrong}": add})


def test_a_nul_in_a_string_arrives():
    custom_ops = {"custom_test::spell": lambda x, word: x + word}
    check(lambda x: spell(x, "a\0b"), torch.randn(3), custom_ops=custom_ops)
