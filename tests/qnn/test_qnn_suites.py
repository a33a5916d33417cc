"""PyTorch's OpInfo samples and the random graphs. `--graphs N` scales both."""

import collections
import contextlib
import copy
import random
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import rushlight
import support
from npu_samples import judge, may_reach_npu
from random_graphs import generate

pytestmark = pytest.mark.filterwarnings("ignore")

GRAPHS_PER_SEED = 25  # the emulator runs one graph of each kind for this many on the CPU
HALF_ERROR = 1e-2  # as a share of the largest value
# Some of their samples miss that, for want of float16's range or precision.
BEYOND_FLOAT16 = {
    "histc": "rounding moves an element to the next bin",
    "dist": "a sum of fourth powers overflows",
    "masked.logsumexp": "the least int32 overflows",
    "nn.functional.softmin.with_dtype": "its float64 result is held to float64's tolerance",
    "nn.functional.multi_head_attention_forward": "one element is 2% off",
    **dict.fromkeys(
        ["acosh", "cos", "sinc", "nn.functional.silu"], "a result near 0 is off by up to 0.008"
    ),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize(
            "seed", range(metafunc.config.getoption("--graphs") // GRAPHS_PER_SEED)
        )


def nodes_by_backend(program):
    counts = collections.Counter()
    for partition in support.explain(program)["partitions"]:
        counts[partition["backend"]] += len(partition["nodes"])
    return counts


def results_of(program, calls):
    return tree_leaves([[*program(*inputs), *inputs] for inputs in copy.deepcopy(calls)])


def distance(a, b):
    return (a.double() - b.double()).square().mean().sqrt()


def assert_as_near(results, expected, yardsticks, floor):
    """No result is much further from PyTorch's than the same rounding takes its yardsticks."""
    for index, (got, wanted, *others) in enumerate(
        zip(results, expected, *yardsticks, strict=True)
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        allowed = 3 * max(distance(other, wanted) for other in others)
        assert distance(got, wanted) <= allowed + floor * wanted.abs().max(), f"result {index}"


def half_noise(tensor):
    if tensor.is_floating_point():
        tensor *= 1 + 1e-3 * torch.randn_like(tensor)


def test_random_graph_in_float16(seed, record_property):
    graph, calls, options = generate(seed)
    print(graph)
    program = rushlight.compile(graph.archive(), backend="qnn", precision="f16", **options)
    record_property("nodes", dict(nodes_by_backend(program)))
    noisy = [tree_leaves(graph.run(calls, half_noise)) for _ in range(4)]
    assert_as_near(results_of(program, calls), tree_leaves(graph.run(calls)), noisy, 2e-3)


@pytest.mark.parametrize(("scheme", "floor"), [("int8", 1 / 255), ("int16x8", 1 / 1024)])
def test_random_graph_quantized(seed, scheme, floor, record_property):
    graph, calls, _ = generate(seed)
    print(graph)
    options = {"backend": "qnn", "quantize": scheme, "calibration": copy.deepcopy(calls)}
    program = rushlight.compile(graph.archive(), **options)
    record_property("nodes", dict(nodes_by_backend(program)))
    on_cpu = results_of(rushlight.compile(graph.archive(), exclude="*", **options), calls)
    assert_as_near(results_of(program, calls), tree_leaves(graph.run(calls)), [on_cpu], floor)


SAMPLE_NODES = collections.Counter()  # by the backend that took them


class Npu(support.Target):
    @contextlib.contextmanager
    def compile(self, archive, **options):
        with super().compile(archive, precision="f16", **options) as program:
            SAMPLE_NODES.update(nodes_by_backend(program))
            yield program


def within_float16(sample):
    """The sample on inputs that float16 holds exactly, or None if it leaves that type's range."""
    import conformance

    inputs = [x.half().to(x.dtype) if x.is_floating_point() else x for x in sample.inputs]
    try:
        expected = sample.function(*conformance.dense_copies(inputs))
        finite = all(x.half().isfinite().all() for x in inputs + expected if x.is_floating_point())
    except RuntimeError:
        return None
    return sample._replace(inputs=inputs, expected=expected) if finite else None


def test_opinfo_samples(request):
    import conformance

    scale = request.config.getoption("--graphs") / 2000
    dtypes = ["float32"] * 5 + ["float16", "int32", "int64", "bool"]
    samples = []
    for info in conformance.op_db:
        draw = random.Random(info.full_name)
        if draw.random() < scale and info.full_name not in BEYOND_FLOAT16:
            for dtype in sorted(set(draw.choices(dtypes, k=max(1, int(scale))))):
                samples += conformance.samples_of(info, dtype, limit=max(1, int(scale)))
    samples = list(filter(None, map(within_float16, samples)))
    in_half = dict.fromkeys([torch.float32, torch.half, torch.complex64], HALF_ERROR)
    with mock.patch.dict(support.TOLERANCES, in_half):
        found = list(conformance.verdicts(samples, [Npu("qnn")]))
    print(collections.Counter(verdict.outcome for verdict in found), SAMPLE_NODES)
    faults = [v for v in found if v.outcome == "wrong" or "Qualcomm" in v.reason]
    assert not faults, "\n".join(map(str, faults))
    assert SAMPLE_NODES["qnn"] > len(samples) / 2


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
def test_opinfo_samples_quantized(scheme, request):
    import conformance

    scale = request.config.getoption("--graphs") / 20_000
    samples = []
    for info in conformance.op_db:
        if random.Random(f"{info.full_name} {scheme}").random() < scale:
            found = conformance.samples_of(info, "float32", limit=1 + round(scale))
            samples += filter(may_reach_npu, found)
    faults, counts = [], collections.Counter()
    for first in range(0, len(samples), 32):
        faults += judge(samples[first : first + 32], scheme, counts, backend="qnn")
    print(dict(counts))
    assert not faults, "\n".join(map(str, faults))
    assert counts["values_on_npu"] > 0
