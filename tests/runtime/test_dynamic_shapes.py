"""One program for every size that its export allowed."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import rushlight
from support import TARGETS, Function, assert_close, both_forms, check, export, programs


def calls(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@both_forms
def test_batch_height_and_width(decompose):
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 24, 3, padding=1)),
        *(nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 5)),
    ).eval()
    check(
        model,
        torch.randn(2, 3, 16, 20),
        dynamic_shapes=({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},),
        also=calls((1, 3, 9, 31), (5, 3, 40, 8), (2, 3, 16, 20)),
        decompose=decompose,
    )


@both_forms
def test_arithmetic_on_sizes(decompose):
    def model(x):
        batch, length = x.shape
        positions = torch.arange(length)
        return (
            *(x.reshape(batch * length), x[:, : length // 2], x[:, length - 2], x[:, 1::2]),
            *(x / length**0.5, x + positions, F.pad(x, (0, length % 4)), x.repeat(1, batch)),
            *(
                torch.ones(length, length).tril(),
                torch.cat([x, x], 1),
                x.new_full((batch,), length),
            ),
            length + 1,
        )

    check(
        model,
        torch.randn(3, 9),
        dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},),
        also=calls((2, 7), (4, 17)),
        decompose=decompose,
    )


def test_attention_over_any_lengths():
    def model(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    def inputs(queries, keys):
        return torch.randn(1, 4, queries, 8), torch.randn(1, 2, keys, 8), torch.randn(1, 2, keys, 8)

    queries, keys = Dim("queries"), Dim("keys")
    check(
        model,
        *inputs(3, 5),
        dynamic_shapes=({2: queries}, {2: keys}, {2: keys}),
        also=[inputs(1, 130), inputs(67, 2), inputs(33, 33)],
    )


def test_an_integer_argument():
    check(
        lambda x, n: x[:n] * n,
        torch.randn(9),
        4,
        dynamic_shapes=(None, Dim.AUTO),
        also=[(torch.randn(9), 7)],
    )


@pytest.fixture(scope="module")
def bounded():
    length = Dim("length", min=3, max=10)
    return export(
        lambda tokens, mask: tokens * mask,
        torch.ones(2, 5),
        torch.ones(2, 5),
        dynamic_shapes=({1: length}, {1: length}),
    )


@pytest.mark.parametrize("length", [2, 11])
def test_a_size_out_of_range_names_the_input_the_axis_and_the_range(bounded, length):
    for program in programs(bounded):
        with pytest.raises(rushlight.Error) as error:
            program(torch.ones(2, length), torch.ones(2, length))
        for part in ("tokens", "axis 1", "3", "10", str(length)):
            assert part in str(error.value)
        assert_close(program(torch.ones(2, 10), torch.ones(2, 10)), torch.ones(2, 10))


@pytest.mark.parametrize("other", [1, 6])
def test_sizes_that_must_agree(bounded, other):
    for program in programs(bounded):
        with pytest.raises(rushlight.Error, match="mask"):
            program(torch.ones(2, 4), torch.ones(2, other))


def test_a_derived_size_is_checked():
    half = Dim("half", max=50)
    archive = export(lambda x: x.view(-1, 2).sum(1), torch.ones(8), dynamic_shapes=({0: 2 * half},))
    for program in programs(archive):
        assert_close(program(torch.ones(12)), torch.full((6,), 2.0))
        with pytest.raises(rushlight.Error):
            program(torch.ones(13))


def test_the_range_is_listed(bounded):
    tokens = rushlight.compile(bounded).methods["forward"].inputs[0]
    assert (tokens.min_shape, tokens.max_shape) == ((2, 3), (2, 10))


def test_shape_pins_a_size(bounded):
    for program in programs(bounded, shape={"tokens": (2, 7), "mask": (2, 7)}):
        output = program.methods["forward"].outputs[0]
        assert output.min_shape == output.max_shape == (2, 7)
        assert_close(program(torch.ones(2, 7), torch.ones(2, 7)), torch.ones(2, 7))
        with pytest.raises(rushlight.Error, match="tokens"):
            program(torch.ones(2, 5), torch.ones(2, 5))


@pytest.mark.parametrize("shape", ["tokens=2x11", "tokens=3x5", "tokens=5", "tokens=2xq", "no=2x5"])
def test_a_pin_that_the_export_does_not_allow(bounded, shape):
    with pytest.raises(rushlight.Error, match=shape.partition("=")[0]):
        rushlight.compile(bounded, shape=shape)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_context_gives_back_what_one_large_call_took():
    def model(x):
        wide = (x[:, None] * torch.arange(4096.0)).softmax(-1)
        return wide[:, -1], wide

    archive = export(model, torch.ones(3), dynamic_shapes=({0: Dim.AUTO},))
    small, large = torch.rand(5) / 100, torch.rand(8192) / 100  # 128 MB for each wide value
    with TARGETS[-1].compile(archive) as program:
        program(small)
        before = resident_bytes()
        for small_calls in 1, 2, 4:  # it waits longer each time
            assert_close(program(large)[0][:5], model(large[:5])[0])
            for _ in range(small_calls):
                assert_close(program(small), model(small))
            if "ASAN_OPTIONS" not in os.environ:  # which holds on to freed memory
                assert resident_bytes() - before < 32 << 20


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer holds on to freed memory")
def test_memory_stays_flat_over_ten_thousand_new_shapes():
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2))
    archive = export(model, torch.ones(2, 3, 4), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},))
    shapes = [(batch, length, 4) for batch in range(1, 26) for length in range(1, 441)]
    shapes = np.random.default_rng(0).permutation(shapes).tolist()
    data = np.ones(25 * 440 * 4, np.float32)
    with TARGETS[-1].compile(archive) as program:

        def run(some):
            for shape in some:
                program(np.ndarray(shape, np.float32, data))

        run([(25, 440, 4), *shapes[:1000]])
        before = resident_bytes()
        run(shapes[1000:])
        assert resident_bytes() - before < 2 << 20


def test_a_dynamic_axis_may_be_empty_as_in_pytorch():
    def spread(x, edges):
        return x.index_add(0, edges, x[edges])

    x, no_edges = torch.randn(4, 2), torch.zeros(0, dtype=torch.int64)
    shapes = ({}, {0: torch.export.Dim.DYNAMIC})
    check(spread, x, torch.tensor([0, 1, 1]), also=[(x, no_edges)], dynamic_shapes=shapes)


def test_a_broken_guard_shows_the_shape_that_came():
    shapes = ({0: torch.export.Dim.AUTO},)
    archive = export(lambda x: x[::2] + x[1::2], torch.randn(8), dynamic_shapes=shapes)
    with pytest.raises(rushlight.Error, match=r"the call had `x` of shape \[7\]"):
        rushlight.compile(archive)(torch.randn(7))


def test_negation_roots_and_choices_of_sizes():
    def function(x):
        n = x.shape[0]
        sizes = -n, torch.sym_sqrt(n), torch.sym_ite(torch.sym_not(n > 4), n, 2 * n)
        return [x + size for size in sizes]

    also = [(torch.randn(3),), (torch.randn(9),)]
    check(function, torch.randn(5), also=also, dynamic_shapes=({0: Dim.DYNAMIC},))


def test_what_a_graph_may_ask_of_a_tensors_layout():
    """torch.export answers these itself, so the graph is edited as a pass of a user's would."""
    aten = torch.ops.aten
    questions = [
        (aten.sym_numel.default,),
        (aten.sym_stride.int, 0),
        (aten.sym_stride.int, 1),
        (aten.sym_storage_offset.default,),
    ]
    function = Function(lambda x: [x.t() + 0 for _ in questions])
    sizes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    exported = torch.export.export(function, (torch.ones(3, 4),), dynamic_shapes=sizes)
    sums = exported.graph.find_nodes(op="call_function", target=aten.add.Tensor)
    for node, (op, *args) in zip(sums, questions, strict=True):
        x = node.args[0]
        with exported.graph.inserting_before(node):
            answer = exported.graph.call_function(op, (x, *args))
        answer.meta["val"] = op(x.meta["val"], *args)
        node.args = x, answer
    x = torch.randn(5, 2)
    for program in programs(exported):
        assert_close(program(x), [x.t() + op(x.t(), *args) for op, *args in questions])


def test_assertions_on_data_fail_the_call():
    def function(x, count):
        torch._assert_async((x > 0).all(), "x must be positive")
        torch.sym_constrain_range(n := count.item(), min=3, max=6)
        return x.new_ones(n)

    x = torch.ones(2)
    for program in programs(export(function, x, torch.tensor(4))):
        assert_close(program(x, torch.tensor(6)), torch.ones(6))
        with pytest.raises(rushlight.Error, match="x must be positive"):
            program(-x, torch.tensor(4))
        for count in (2, 7):
            with pytest.raises(rushlight.Error, match="range|assertion failed"):
                program(x, torch.tensor(count))
