"""The random graphs, chains of layers, and PyTorch's OpInfo samples. `--graphs N` scales them."""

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
from npu_chains import draw_chains, faults_in_chains
from npu_samples import is_as_near, judge, may_reach_npu
from random_graphs import generate

pytestmark = pytest.mark.filterwarnings("ignore")

GRAPHS_PER_SEED = 25  # the emulator runs one graph of each kind for this many on the CPU
GRAPHS_PER_PACK = 200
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
    for name, each in ("seed", GRAPHS_PER_SEED), ("pack", GRAPHS_PER_PACK):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, range(metafunc.config.getoption("--graphs") // each))


def nodes_by_backend(program):
    counts = collections.Counter()
    for partition in support.explain(program)["partitions"]:
        counts[partition["backend"]] += len(partition["nodes"])
    return counts


def results_of(program, calls):
    return tree_leaves([[*program(*inputs), *inputs] for inputs in copy.deepcopy(calls)])


def assert_as_near(results, expected, yardsticks, floor):
    for index, (got, wanted, *others) in enumerate(
        zip(results, expected, *yardsticks, strict=True)
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert is_as_near(got, wanted, others, floor * wanted.abs().max()), f"result {index}"


def half_noise(tensor):
    if tensor.is_floating_point():
        tensor *= 1 + 1e-3 * torch.randn_like(tensor)


def noise_of_16_bits(tensor):
    """Three steps, where `cpu` keeps within one, of a range that is twice what the tensor holds."""
    if tensor.is_floating_point() and tensor.numel():
        span = tensor.max().clamp(min=0) - tensor.min().clamp(max=0)
        tensor += 3 * 2 * span / 2**16 * torch.randn_like(tensor)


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
    noisy = [tree_leaves(graph.run(calls, noise_of_16_bits)) for _ in range(4)]
    expected = tree_leaves(graph.run(calls))
    assert_as_near(results_of(program, calls), expected, [on_cpu, *noisy], floor)


def test_a_graph_that_subtracts_a_number_in_16_bits(record_property):
    test_random_graph_quantized(184, "int16x8", 2**-10, record_property)


@pytest.mark.parametrize("scheme", ["f16", "int8", "int16x8"])
def test_chains(pack, scheme):
    assert faults_in_chains(draw_chains(pack), scheme, backend="qnn") == []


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
