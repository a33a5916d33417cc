"""State that lasts between calls, writes to inputs, and programs with several methods."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2

import rushlight
from support import assert_close, both_forms, check, export, programs


class Total(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.register_buffer("total", torch.zeros(3, dtype=dtype))

    def forward(self, x):
        return self.total.add_(x) * 1


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 32)
        self.register_buffer("keys", torch.zeros(1, 1, 12, 8))
        self.register_buffer("values", torch.zeros(1, 1, 12, 8), persistent=False)

    def forward(self, x, positions):
        heads = self.project(x).view(1, -1, 4, 8).transpose(1, 2)
        self.keys.index_copy_(2, positions, heads[:, 2:3])
        self.values[:, :, positions] = heads[:, 3:]
        mask = torch.arange(12) <= positions[:, None]
        return F.scaled_dot_product_attention(
            heads[:, :2], self.keys, self.values, mask, enable_gqa=True
        )


def step(*positions):
    return torch.randn(1, len(positions), 8), torch.tensor(positions)


ANY_LENGTH = {1: Dim.AUTO}, {0: Dim.AUTO}
ONES = np.ones(3, np.float32)


@pytest.fixture(scope="module")
def total():
    return export(Total(), torch.ones(3))


@both_forms
def test_a_prompt_and_then_single_tokens(decompose):
    tokens = [step(position) for position in range(5, 12)]
    check(Decoder(), *step(*range(5)), also=tokens, dynamic_shapes=ANY_LENGTH, decompose=decompose)


@both_forms
def test_old_values_are_read_before_they_are_replaced(decompose):
    class Shuffle(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("a", "b", "window", "square"):
                self.register_buffer(name, torch.zeros(20, 20))

        def forward(self, x):
            old_a, old_window = self.a.clone(), self.window.clone()
            self.a.copy_(self.b + x)
            self.b.copy_(old_a)
            self.window[:-1] = self.window[1:].clone()
            self.window[-1] = x[0]
            self.square.copy_(self.square.T + x)
            return old_a, old_window, self.a, self.b, self.square

    first, *rest = [(torch.randn(20, 20),) for _ in range(4)]
    check(Shuffle(), *first, also=rest, decompose=decompose)


@both_forms
def test_a_streaming_convolution(decompose):
    class Stream(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(4, 4, 3)
            self.register_buffer("past", torch.zeros(1, 4, 2))

        def forward(self, x):
            joined = torch.cat([self.past, x], 2)
            self.past.copy_(joined[:, :, -2:])
            return self.conv(joined)

    first, *rest = [(torch.randn(1, 4, 5),) for _ in range(3)]
    check(Stream(), *first, also=rest, decompose=decompose)


def test_read_write_and_reset(total):
    for program in programs(total):
        assert list(program.state) == ["total"]
        program(ONES)
        seen = program.state["total"]
        program.state["total"] = np.array([1.0, 2, 3])
        assert program(ONES).tolist() == [2, 3, 4]
        assert seen.tolist() == [1, 1, 1]
        program.state["total"] = torch.full((3,), 7.0)
        assert program(ONES).tolist() == [8, 8, 8]
        program.reset()
        assert program(ONES).tolist() == [1, 1, 1]


def test_a_wrong_write_changes_nothing(total):
    program = rushlight.compile(total)
    program(ONES)
    for wrong in (np.ones(4, np.float32), np.ones((3, 1), np.float32), np.ones(3, np.int64)):
        with pytest.raises(rushlight.Error, match="total"):
            program.state["total"] = wrong
    with pytest.raises(rushlight.Error, match="no state 'totl'.*total"):
        program.state["totl"] = ONES
    assert program.state.get("totl") is None
    assert program.state["total"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "duplicate",
    [rushlight.Program.clone, copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_duplicate_has_state_of_its_own(duplicate, dtype):
    program = rushlight.compile(export(Total(dtype), torch.ones(3, dtype=dtype)))
    program(ONES)
    other = duplicate(program)
    assert other(ONES * 10).tolist() == [11, 11, 11]
    assert program(ONES).tolist() == [2, 2, 2]
    del program
    other.reset()
    assert other(ONES).tolist() == [1, 1, 1]


def test_a_saved_file_holds_the_first_value(total, tmp_path):
    program = rushlight.compile(total)
    program(ONES)
    program.save(tmp_path / "total.rush")
    assert rushlight.load(tmp_path / "total.rush")(ONES).tolist() == [1, 1, 1]


def test_threads_take_turns(total):
    program = rushlight.compile(total, threads=1)
    with ThreadPoolExecutor(4) as threads:
        totals = threads.map(lambda _: program(ONES).tolist(), range(400))
    assert sorted(totals) == [[count] * 3 for count in range(1, 401)]


def test_a_failed_call_leaves_the_state_as_it_was():
    archive = export(Decoder(), *step(0, 1), dynamic_shapes=ANY_LENGTH)
    for program in programs(archive):
        program(*step(0, 1))
        before = dict(program.state)
        with pytest.raises(rushlight.Error, match="index_(copy|put).*12"):
            program(*step(2, 12))
        assert_close(program.state, before, tolerance=0)


def test_a_failure_after_a_write_undoes_it_or_asks_for_a_reset():
    class WriteThenFail(Total):
        def forward(self, x, index):
            self.total[1:] += x[1:]
            return self.total[index]

    archive = export(WriteThenFail(), torch.ones(3), torch.tensor([0, 1]))
    for program in programs(archive):
        with pytest.raises(rushlight.Error) as error:
            program(ONES, [1, 3])
        if "reset" in str(error.value):
            with pytest.raises(rushlight.Error, match="reset"):
                program(ONES, [0, 1])
            program.reset()
        assert program(ONES, [0, 1]).tolist() == [0, 1]


def write_to_inputs(x, y):
    x.mul_(2)
    y[1:, 0] += x[0, 1:]
    return x + y


@both_forms
def test_writes_to_inputs(decompose):
    check(write_to_inputs, torch.randn(3, 3), torch.randn(3, 3), decompose=decompose)


@pytest.mark.parametrize("wrap", [torch.Tensor.numpy, torch.as_tensor], ids=["numpy", "torch"])
def test_writes_reach_an_input_that_had_to_be_copied(wrap):
    program = rushlight.compile(export(write_to_inputs, torch.ones(3, 3), torch.ones(3, 3)))
    given = torch.randn(3, 3).T, torch.randn(3, 6)[:, ::2]
    expected = copy.deepcopy(given)
    write_to_inputs(*expected)
    program(*map(wrap, given))
    assert_close(given, expected, tolerance=1e-6)


def test_a_read_only_array_is_never_written():
    program = rushlight.compile(export(write_to_inputs, torch.ones(3, 3), torch.ones(3, 3)))
    frozen = np.frombuffer(bytes(36), np.float32).reshape(3, 3)
    with pytest.raises(rushlight.Error, match="'y'.*writable"):
        program(np.ones((3, 3), np.float32), frozen)


class Entry(nn.Module):
    """One method of a model, as a module of its own."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model, x)


@pytest.fixture(scope="module")
def several():
    model = Total()
    model.linear = nn.Linear(3, 50_000)
    entries = {
        "add": Entry(model, Total.forward),
        "project": Entry(model, lambda model, x: model.linear(model.total * x)),
        "plain": Entry(model, lambda model, x: model.linear(x)),
    }
    exported = {
        name: torch.export.export(entry, (torch.ones(3),)) for name, entry in entries.items()
    }
    stream = io.BytesIO()
    package_pt2(stream, exported_programs=exported)
    return stream.getvalue(), model.linear


def test_methods_share_state(several):
    archive, linear = several
    x = torch.randn(3)
    for program in programs(archive):
        assert sorted(program.methods) == ["add", "plain", "project"]
        program.methods["add"](x)
        assert_close(program.methods["project"](x), linear(x * x))
        assert_close(program.methods["plain"](x), linear(x))


def test_methods_share_weights(several, tmp_path):
    archive, linear = several
    rushlight.compile(archive).save(tmp_path / "several.rush")
    weights = linear.weight.nbytes + linear.bias.nbytes
    assert (tmp_path / "several.rush").stat().st_size < 1.2 * weights


def test_choosing_a_method(several):
    archive, _ = several
    assert rushlight.compile(archive, method="add")(ONES).tolist() == [1, 1, 1]
    with pytest.raises(rushlight.Error, match="no method 'forward'.*project"):
        rushlight.compile(archive)(ONES)
    with pytest.raises(rushlight.Error, match="no method 'nope'"):
        rushlight.compile(archive, method="nope")
