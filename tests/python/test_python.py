"""The Python package's interface."""

import collections
import dataclasses
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

import rushlight
from support import BUILD, assert_close, both_forms, cli, explain, export


@pytest.fixture(scope="module")
def linear():
    module = nn.Sequential(nn.Linear(4, 3), nn.ReLU())
    return module, export(module, torch.ones(2, 4))


@pytest.fixture(scope="module")
def program(linear):
    return rushlight.compile(linear[1])


def identity(dtype, dynamic=False):
    shapes = ({0: Dim.AUTO},) if dynamic else None
    return rushlight.compile(
        export(lambda x: x.clone(), torch.ones(3).to(dtype), dynamic_shapes=shapes)
    )


def test_every_kind_of_source(linear, tmp_path):
    module, archive = linear
    x = torch.randn(2, 4)
    path = tmp_path / "linéaire.pt2"
    path.write_bytes(archive)
    for source in (torch.export.export(module, (x,)), archive, path, str(path)):
        assert_close(rushlight.compile(source)(x), module(x))
    saved = tmp_path / "linear.rush"
    rushlight.compile(path).save(saved)
    for source in (saved, str(saved), saved.read_bytes()):
        assert_close(rushlight.load(source, threads=2)(x), module(x))


def test_failures_raise_error(linear, program, tmp_path):
    module, archive = linear
    for message, action in {
        "missing.rush": lambda: rushlight.load(tmp_path / "missing.rush"),
        "missing.pt2": lambda: rushlight.compile(tmp_path / "missing.pt2"),
        "pt2": lambda: rushlight.load(archive),
        "null": lambda: rushlight.load("a\0b"),
        "torch.export.export": lambda: rushlight.compile(module),
        "nowhere": lambda: program.save(tmp_path / "nowhere" / "a.rush"),
        "abacus": lambda: rushlight.compile(archive, backend="abacus,cpu"),
        "a mapping": lambda: rushlight.compile(archive, shape=(2, 4)),
        "no method 'typo'.*forward": lambda: program.methods["typo"],
        "f8": lambda: rushlight.compile(archive, precision="f8"),
        "colour": lambda: rushlight.compile(archive, backend_option={"colour": "red"}),
        "threads": lambda: rushlight.compile(archive, threads=-1),
        "ghost.so": lambda: rushlight.compile(archive, plugin=tmp_path / "ghost.so"),
        "relu": lambda: rushlight.compile(archive, exclude="aten.relu.*", no_fallback=True),
    }.items():
        with pytest.raises(rushlight.Error, match=message):
            action()


def test_warnings_point_at_the_caller():
    archive = export(lambda x, unread: x + 1, torch.ones(2), torch.ones(2))
    with pytest.warns(UserWarning, match="unread") as caught:
        rushlight.compile(archive)
    assert caught[0].filename == __file__


def test_explain_is_the_commands(program, tmp_path):
    program.save(tmp_path / "a.rush")
    assert program.explain() == cli("explain", tmp_path / "a.rush").stdout
    assert [partition["backend"] for partition in explain(program)["partitions"]] == ["cpu"]


def test_methods_describe_their_tensors(program):
    (method,) = program.methods.values()
    assert method.name == "forward"
    assert method.inputs == (rushlight.TensorInfo("input", "float32", (2, 4), (2, 4), False),)
    assert [output.max_shape for output in method.outputs] == [(2, 3)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "float32",
        "float64",
        "float16",
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "int64",
        "complex64",
        "complex128",
    ],
)
def test_outputs_are_of_the_inputs_kind_and_belong_to_the_caller(name, dynamic):
    program = identity(getattr(torch, name), dynamic)
    array = np.array([0, 1, 100]).astype(name)
    from_array, from_tensor = program(array), program(torch.from_numpy(array))
    program(np.ones(3, name))
    del program
    assert type(from_array) is np.ndarray
    assert from_array.flags.writeable
    np.testing.assert_array_equal(from_array, array, strict=True)
    assert type(from_tensor) is torch.Tensor
    np.testing.assert_array_equal(from_tensor.numpy(), array, strict=True)


def test_bfloat16_is_float32_to_numpy():
    program = identity(torch.bfloat16, dynamic=True)
    ties = [1 + 2**-8, 1 + 3 * 2**-8, torch.nan, -torch.inf, 3.39e38, -0.0]
    x = torch.cat([torch.randn(100), torch.tensor(ties)])
    assert_close(program(x.bfloat16()), x.bfloat16(), tolerance=0)
    assert_close(program(x.numpy()), x.bfloat16().float(), tolerance=0)


def test_inputs_in_any_memory_order(linear, program):
    x = torch.randn(2, 4)
    array = x.numpy()
    unaligned = np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1).reshape(2, 4)
    for value in (
        *(np.asfortranarray(array), array.astype(">f4"), array.repeat(2, 1)[:, ::2], unaligned),
        *(array.astype(np.float64), array.tolist(), x.double(), x.T.contiguous().T),
        *(nn.Parameter(x), torch.cat([x, x])[2:], torch.complex(x, -x).conj().imag),
    ):
        assert_close(program(value), linear[0](x))


def test_a_contiguous_input_is_not_copied():
    x = np.ones(1 << 20, np.float32)
    x.flags.writeable = False
    program = rushlight.compile(export(lambda x: x.sum(), torch.ones(1 << 20)))
    tracemalloc.start()
    total = program(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 1 << 20
    assert peak < x.nbytes / 100


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_integers_convert_only_where_every_value_fits(make):
    assert identity(torch.int64)(make(np.int32([1, -2, 3]))).tolist() == [1, -2, 3]
    narrow = identity(torch.int32)
    assert narrow(make([2**31 - 1, -(2**31), 0])).tolist() == [2**31 - 1, -(2**31), 0]
    with pytest.raises(rushlight.Error, match=f"'x' must be int32.*{2**31}"):
        narrow(make([1, 2**31, 3]))
    with pytest.raises(rushlight.Error, match="'x' must be int32, but float"):
        narrow(make([1.0, 2, 3]))
    mask = identity(torch.bool)
    assert mask(make([1, 0, 1])).tolist() == [True, False, True]
    with pytest.raises(rushlight.Error, match="'x' must be bool.*holds 2"):
        mask(make([1, 0, 2]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "large"),
    [(torch.float32, 1e39), (torch.half, -7e4), (torch.bfloat16, 3.4e38), (torch.cfloat, 1e39j)],
)
def test_floats_convert_only_where_none_overflows(dtype, large):
    program = identity(dtype)
    for make in (np.asarray, torch.from_numpy):
        assert program(make(np.array([0 * large, np.inf, 2]))).tolist() == [0, np.inf, 2]
        with pytest.raises(rushlight.Error, match=re.escape(f"holds {large}, which does not fit")):
            program(make(np.array([np.inf, np.nan, large])))


def test_no_overflow_hides_in_a_wider_type_or_beside_an_infinity():
    for dtype, value in [
        (torch.float32, np.full(3, np.finfo(np.longdouble).max)),
        (torch.cfloat, np.full(3, complex(np.inf, 1e39))),
        (torch.cfloat, torch.full((3,), complex(1e39, np.nan), dtype=torch.cdouble)),
    ]:
        with pytest.raises(rushlight.Error, match="does not fit"):
            identity(dtype)(value)


class Lazy(nn.Module):
    """Each kind of tensor that a module holds, with a conjugation or a negation pending."""

    def __init__(self):
        super().__init__()
        spectrum = torch.fft.rfft(torch.randn(2, 6))
        self.register_buffer("plain", spectrum)
        self.register_buffer("buffer", spectrum.conj())
        self.register_buffer("negated", spectrum.conj().imag[1], persistent=False)
        self.register_buffer("total", spectrum.clone().conj())
        self.weight = nn.Parameter(spectrum.T.clone().conj())
        self.constant = spectrum[1].conj()

    def forward(self, x):
        self.total += x
        held = self.plain, self.buffer, self.negated, self.total, self.weight.T, self.constant
        return [x * tensor for tensor in held] + [self.buffer.imag + x.imag]


@both_forms
def test_lazy_conjugates_and_negations(decompose):
    model, x = Lazy(), torch.randn(4, dtype=torch.cfloat)
    exported = torch.export.export(model, (x.conj(),))
    program = rushlight.compile(exported.run_decompositions() if decompose else exported)
    assert exported.state_dict["buffer"].is_conj()
    for given in (x, x.conj()):
        assert_close(program(given), [y.resolve_conj() for y in model(given)])


def test_a_write_that_a_lazy_conjugate_would_miss_is_refused():
    model = Lazy()
    model.buffer = model.total.conj()
    exported = torch.export.export(model, (torch.randn(4, dtype=torch.cfloat),))
    with pytest.raises(rushlight.Error, match="writes to memory that .*'buffer' and 'total'"):
        rushlight.compile(exported)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones(4, np.float32), r"\[2, 4\].*\[4\]"),
        (np.ones((2, 5), np.float32), "4.*5"),
        (np.ones((1,) * 13, np.float32), "axes"),
        (np.ones((2, 4), np.uint8), "float32.*uint8"),
        (np.ma.masked_equal(np.eye(2, 4), 1), "masked elements"),
        (None, "array of numbers, not None"),
        ("x.npy", "array of numbers, not 'x.npy'"),
        ([[1.0], [1.0, 2.0]], "must be an array"),
        (torch.ones(2, 4, device="meta"), "meta"),
        (torch.ones(2, 4).to_sparse(), "dense"),
    ],
)
def test_a_wrong_input_says_what_was_expected_and_what_came(program, value, message):
    with pytest.raises(rushlight.Error, match=message):
        program(value)


@dataclasses.dataclass
class Boxes:
    corners: torch.Tensor
    scores: torch.Tensor
    absent: torch.Tensor | None = None


torch.export.register_dataclass(Boxes, serialized_type_name="test_python.Boxes")
Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_python.Pair")


def nested(x, parts, boxes, *, Mask, scale=2):
    total = x + parts["A.b"][0] - parts["A.b"][1] * parts["c"]
    return {
        "total": total * Mask,
        "rest": [(boxes.corners * scale, None, 3, "NaN", torch.inf), x],
        "boxes": Boxes(boxes.scores + 1, total),
        "pair": Pair(total.amin(), total.amax()),
    }


@pytest.fixture(scope="module")
def nested_call():
    x, a, b, c, corners, scores, mask = (torch.randn(3) for _ in range(7))
    args, kwargs = (x, {"A.b": [a, b], "c": c}, Boxes(corners, scores)), {"scale": 2, "Mask": mask}
    return rushlight.compile(export(nested, *args, kwargs=kwargs)), args, kwargs


def test_structures_in_and_out(nested_call):
    program, (x, parts, boxes), kwargs = nested_call
    expected = nested(x, parts, boxes, **kwargs)
    expected["boxes"] = {"corners": expected["boxes"].corners, "scores": expected["boxes"].scores}
    reordered = dict(reversed(parts.items()))
    for result in (
        program(x, parts, boxes, **kwargs),
        program(Mask=kwargs["Mask"], boxes=boxes, parts=reordered, x=x),
    ):
        assert list(result) == ["total", "rest", "boxes", "pair"]
        assert [type(result["rest"]), type(result["rest"][0])] == [list, tuple]
        assert result["pair"]._fields == Pair._fields
        assert_close(result, expected)


def test_wrong_arguments(nested_call):
    program, (x, parts, boxes), kwargs = nested_call
    for message, call in {
        r"takes \(x, parts, boxes, \*, scale, Mask\)": lambda: program(x, parts, boxes, 2, x),
        "'Mask' is missing": lambda: program(x, parts, boxes),
        "'mask' was given": lambda: program(x, parts, boxes, mask=x),
        "'x' was given twice": lambda: program(x, parts, boxes, x=x, **kwargs),
        "'scale' was fixed at 2": lambda: program(x, parts, boxes, Mask=x, scale=3),
        "'parts' must have the keys": lambda: program(x, {"c": x}, boxes, **kwargs),
        "'boxes' must have .*absent": lambda: program(x, parts, Boxes(x, x, x), **kwargs),
        "sequence of 2, not 1": lambda: program(x, {"A.b": [x], "c": x}, boxes, **kwargs),
    }.items():
        with pytest.raises(rushlight.Error, match=message):
            call()


def test_pickling(linear, program):
    x = torch.randn(2, 4)
    assert_close(pickle.loads(pickle.dumps(program))(x), linear[0](x))


def test_many_threads_get_their_own_results(program):
    inputs = list(np.random.default_rng(0).normal(size=(400, 2, 4)))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(program, inputs))
    np.testing.assert_array_equal(results, [program(x) for x in inputs])


@pytest.fixture(scope="module")
def counter():
    def count_to(limit):
        return while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))[0]

    return rushlight.compile(export(count_to, torch.tensor(3)))


def test_ctrl_c_ends_an_endless_run_while_other_threads_go_on(counter):
    def interrupt():
        results.append(counter(5).item())
        os.kill(os.getpid(), signal.SIGINT)

    results = []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, interrupt).start()
            counter(2**62)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert results == [5]
    assert counter(7) == 7


def test_needs_numpy_alone_and_survives_fork(tmp_path):
    module = nn.Linear(256, 256)
    x = torch.randn(64, 256)
    rushlight.compile(export(module, x)).save(tmp_path / "a.rush")
    np.save(tmp_path / "x.npy", x)
    script = """if True:
        import os, sys, numpy, rushlight
        program, x = rushlight.load("a.rush", threads=2), numpy.load("x.npy")
        program(x)
        assert "torch" not in sys.modules
        if os.fork() == 0:
            numpy.save("y.npy", program(x))
            del program
            os._exit(0)
        sys.exit(os.wait()[1] != 0)
    """
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True, timeout=60
    )
    assert_close(np.load(tmp_path / "y.npy"), module(x))
