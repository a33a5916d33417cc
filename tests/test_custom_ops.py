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
