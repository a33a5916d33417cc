"""KV caches, which are known by what a graph does with them."""

import copy
import functools
import io
import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torch.nn.functional import scaled_dot_product_attention as attend

import rushlight
from support import assert_close, both_forms, export, file_bytes, operators, programs

HEADS, GROUPS, WIDTH, SLOTS = 4, 2, 24, 150
TOLERANCES = {None: None, "f32": None, "f16": 2e-3, "int8": 4e-2}


def by_index_copy(cache, new, places):
    return cache.index_copy_(2, places, new)


def by_subscript(cache, new, places):
    cache[:, :, places] = new
    return cache


def by_scatter(cache, new, places):
    return cache.scatter_(2, places[:, None].expand_as(new), new)


def first_of(cache, places):
    start = places[0].item()
    torch._check(start >= 0)
    torch._check(start + places.shape[0] <= cache.shape[2])
    return start


def by_narrow(cache, new, places):
    cache.narrow(2, first_of(cache, places), new.shape[2]).copy_(new)
    return cache


def by_slice(cache, new, places):
    start = first_of(cache, places)
    cache[:, :, start : start + new.shape[2]] = new
    return cache


class Layer(nn.Module):
    """`layout` is the order in which the buffers have batch, heads, slots and width."""

    def __init__(self, write=by_index_copy, layout="bhsw", window=0, slots=SLOTS, width=WIDTH):
        super().__init__()
        self.write, self.layout, self.window, self.slots = write, layout, window, slots
        sizes = {"b": 1, "h": GROUPS, "s": slots, "w": width}
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros([sizes[axis] for axis in layout]))

    def caches(self):
        order = [self.layout.index(axis) for axis in "bhsw"]
        return self.keys.permute(order), self.values.permute(order)

    def forward(self, q, k, v, start):
        places = start + torch.arange(q.shape[2])
        k, v = (self.write(c, new, places) for c, new in zip(self.caches(), (k, v), strict=True))
        ages = places[:, None] - torch.arange(self.slots)
        return self.attend(q, k, v, (ages >= 0) & (ages < (self.window or self.slots)))

    def attend(self, q, k, v, seen):
        return attend(q, k, v, seen, enable_gqa=True)


class Stacked(Layer):
    """One buffer holds both, as it might hold every layer's."""

    def __init__(self):
        super().__init__(by_subscript)
        del self.keys, self.values
        self.register_buffer("both", torch.zeros(2, 1, GROUPS, SLOTS, WIDTH))

    def caches(self):
        return self.both[0], self.both[1]


def step(start, length, dtype=torch.float32, width=WIDTH):
    tensors = (torch.randn(1, n, length, width, dtype=dtype) for n in (HEADS, GROUPS, GROUPS))
    return *tensors, torch.tensor([start])


def export_layer(model, dtype=torch.float32, width=WIDTH, **options):
    length = {2: Dim("length", max=SLOTS - 1)}
    shapes = length, length, length, None
    return export(model, *step(0, 3, dtype, width), dynamic_shapes=shapes, **options)


# Prompts and single tokens, across pages; then back to an earlier position, and to the last slot.
CALLS = (0, 70), (70, 1), (71, 2), (73, 60), (133, 1), (20, 5), (25, 1), (SLOTS - 2, 2)


def hold(model, archive, tolerance=None, dtype=torch.float32, width=WIDTH, **options):
    for program in programs(archive, threads=2, **options):
        eager = copy.deepcopy(model)
        for call in CALLS:
            inputs = step(*call, dtype, width)
            assert_close(program(*inputs), eager(*inputs), tolerance)
        for name, buffer in eager.named_buffers():
            assert_close(program.state[name].astype(np.float32), buffer.float(), tolerance)
    assert "cache_attention" in operators(program)


@both_forms
@pytest.mark.parametrize("layout", ["bhsw", "sbhw", "bhws"])
@pytest.mark.parametrize("write", [by_index_copy, by_subscript, by_scatter, by_narrow, by_slice])
def test_each_way_to_write_a_cache(write, layout, decompose):
    model = Layer(write, layout)
    hold(model, export_layer(model, decompose=decompose))


MASKINGS = {
    "added": lambda scores, seen: scores + torch.where(seen, 0, torch.finfo(torch.float32).min),
    "added infinity": lambda scores, seen: scores + torch.where(seen, 0, -torch.inf),
    "added anything": lambda scores, seen: scores + (seen * 1.5).log(),
    "filled": lambda scores, seen: scores.masked_fill(~seen, -1e9),
    "filled infinity": lambda scores, seen: scores.masked_fill(~seen, -torch.inf),
    "chosen": lambda scores, seen: torch.where(seen, scores, torch.finfo(torch.float32).min),
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_may_be_spelled_out(masking):
    class Spelled(Layer):
        def attend(self, q, k, v, seen):
            k, v = (x.repeat_interleave(HEADS // GROUPS, 1) for x in (k, v))
            seen = seen & (seen.sum(-1, keepdim=True) != 5)  # one query sees nothing
            return MASKINGS[masking](q @ k.mT / 5, seen).softmax(-1) @ v

    hold(Spelled(), export_layer(Spelled()))


@both_forms
def test_a_16_bit_model_may_repeat_its_heads(decompose):
    class Repeating(Layer):
        def attend(self, q, k, v, seen):
            return attend(q, *(x.repeat_interleave(HEADS // GROUPS, 1) for x in (k, v)), seen)

    model = Repeating().bfloat16()
    hold(model, export_layer(model, torch.bfloat16, decompose=decompose), dtype=torch.bfloat16)


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "dynamic", "int4"])
def test_every_scheme_keeps_the_cache(scheme):
    class Projected(Layer):
        def __init__(self):
            super().__init__(width=32)
            self.projection = nn.Linear(32, 32, bias=False)

        def forward(self, q, k, v, start):
            return super().forward(q, self.projection(k), self.projection(v), start)

    model = Projected().requires_grad_(False)
    calibration = [step(0, 100, width=32)]
    hold(
        model,
        export_layer(model, width=32),
        0.4,
        width=32,
        quantize=scheme,
        calibration=calibration,
    )


def test_one_buffer_may_hold_several_caches():
    hold(Stacked(), export_layer(Stacked()))


@pytest.mark.parametrize("width", [8, 40, 64, 128])
@pytest.mark.parametrize("window", [0, 9])
@pytest.mark.parametrize("storage", ["f32", "f16", "int8"])
def test_each_storage(storage, window, width):
    model = Layer(window=window, width=width)
    archive = export_layer(model, width=width)
    hold(model, archive, TOLERANCES[storage], width=width, kv_cache=storage)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_cache_keeps_its_type(dtype):
    model = Layer().to(dtype)
    hold(model, export_layer(model, dtype), dtype=dtype)


@pytest.mark.parametrize("storage", ["f16", "int8"])
@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_a_narrow_cache_has_the_range_of_float32(storage, size):
    model, (q, k, v, start) = Layer(), step(0, 9)
    inputs = q / size, k * size, v * size, start
    for program in programs(export_layer(model), kv_cache=storage):
        assert_close(program(*inputs), Layer()(*inputs), TOLERANCES[storage])


def test_a_cache_may_begin_filled_and_be_written_from_outside():
    model = Layer()
    model.keys[:, :, :30], model.values[:, :, :30] = step(0, 30)[1:3]
    for program in programs(export_layer(model)):
        eager, inputs = copy.deepcopy(model), step(30, 2)
        expected = eager(*inputs)
        assert_close(program(*inputs), expected)
        program.state["values"] = eager.values.normal_().numpy()
        later = step(100, 1)
        assert_close(program(*later), eager(*later))
        program.reset()
        assert_close(program.state["values"], model.values)
        assert_close(program(*inputs), expected)


def test_a_clone_goes_its_own_way():
    model, first = Layer(), step(0, 70)
    program = rushlight.compile(export_layer(model), kv_cache="f32")
    program(*first)
    model(*first)
    pairs = (program, model), (program.clone(), copy.deepcopy(model))
    for call in (70, 3), (60, 1), (73, 1):
        for ours, eager in pairs:
            inputs = step(*call)
            assert_close(ours(*inputs), eager(*inputs))


def test_a_call_that_fails_keeps_the_earlier_slots():
    model, first, last = Layer(), step(0, 70), step(70, 1)
    program = rushlight.compile(export_layer(model))
    program(*first)
    with pytest.raises(rushlight.Error, match="out of range"):
        program(*step(SLOTS - 2, 5))
    model(*first)
    assert_close(program(*last), model(*last))


def test_a_cancelled_call_keeps_the_earlier_slots():
    class Slow(Layer):
        def forward(self, q, k, v, start):
            y = super().forward(q, k, v, start)
            limit = torch.where((start[0] == 40) & y.isfinite().all(), 2**62, 0)
            return y + while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))[0]

    model, first, last = Layer(), step(0, 40), step(39, 2)
    program = rushlight.compile(export_layer(Slow()), kv_cache="f32")
    program(*first)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            program(*step(40, 9))
    finally:
        signal.signal(signal.SIGINT, previous)
    model(*first)
    assert_close(program(*last), model(*last))


def test_memory_and_the_file_hold_only_what_is_in_use(tmp_path):
    slots = 1 << 18  # 100 MB
    program = rushlight.compile(export_layer(Layer(slots=slots)))
    assert file_bytes(program, tmp_path) < 10 * slots
    np.savez(tmp_path / "x.npz", *step(0, 2))
    script = """if True:
        import numpy, rushlight
        inputs = list(numpy.load("x.npz").values())
        print(open("/proc/self/status").read())
        program = rushlight.load("model.rush", threads=1)
        program(*inputs), program.clone()(*inputs), program.reset(), program(*inputs)
        print(open("/proc/self/status").read())"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    before, after = map(int, re.findall(rb"VmHWM:\s*(\d+)", run.stdout))
    assert after - before < 30_000


def test_kv_cache_says_why_it_finds_none():
    class Leaky(Layer):
        def forward(self, q, k, v, start):
            return super().forward(q, k, v, start) + self.keys.sum() + self.values.sum()

    with pytest.raises(rushlight.Error, match=r"`keys` is not one, since something other.*sum"):
        rushlight.compile(export_layer(Leaky()), kv_cache="f16")
    with pytest.raises(rushlight.Error, match="the model has no state"):
        rushlight.compile(export(nn.ReLU(), torch.ones(1)), kv_cache="f16")
    with pytest.raises(rushlight.Error, match="kv_cache must be one of"):
        rushlight.compile(export_layer(Layer()), kv_cache="int4")


# ---- Conversations ----

ROWS = 4


class Conversations(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(ROWS, GROUPS, SLOTS, WIDTH))

    def forward(self, q, k, v, rows, starts):
        places = starts[:, None] + torch.arange(q.shape[2])
        for cache, new in (self.keys, k), (self.values, v):
            cache[rows[:, None], :, places] = new.transpose(1, 2)
        mask = torch.arange(SLOTS) <= places[:, None, :, None]
        return attend(q, self.keys[rows], self.values[rows], mask, enable_gqa=True)


class Reorder(Conversations):
    def forward(self, order):
        for cache in self.buffers():
            cache.copy_(cache[order])
        return order.clone()


def turn(rows, starts, length):
    tensors = (torch.randn(len(rows), n, length, WIDTH) for n in (HEADS, GROUPS, GROUPS))
    return *tensors, torch.tensor(rows), torch.tensor(starts)


@functools.cache
def conversations():
    count, length = Dim("count", max=ROWS), Dim("length", max=SLOTS)
    shapes = *[{0: count, 2: length}] * 3, {0: count}, {0: count}
    methods = {
        "model": torch.export.export(
            Conversations(), turn([0, 1], [0, 0], 3), dynamic_shapes=shapes
        ),
        "reorder": torch.export.export(Reorder(), (torch.arange(ROWS),)),
    }
    package_pt2(archive := io.BytesIO(), exported_programs=methods)
    return archive.getvalue()


ROW = st.integers(0, ROWS - 1)
TURNS = st.tuples(st.dictionaries(ROW, st.integers(0, 80), min_size=1), st.sampled_from([1, 2, 70]))
ORDERS = st.lists(ROW, min_size=ROWS, max_size=ROWS)


@settings(max_examples=25)
@given(
    st.lists(TURNS | ORDERS | st.none(), min_size=4, max_size=14), st.sampled_from([None, "int8"])
)
def test_any_rows_step_are_reordered_and_are_cloned(events, storage):
    for program in programs(conversations(), kv_cache=storage, threads=2):
        model, current = Conversations(), program
        for event in events:
            if event is None:
                current = current.clone()
            elif isinstance(event, list):
                current.methods["reorder"](torch.tensor(event))
                Reorder.forward(model, torch.tensor(event))
            else:
                inputs = turn(list(event[0]), list(event[0].values()), event[1])
                assert_close(current(*inputs), model(*inputs), TOLERANCES[storage])
        assert_close(current.state["keys"], model.keys, TOLERANCES[storage])
    assert "cache_attention" in operators(program)
