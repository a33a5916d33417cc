"""What the validator accepts compiles and is right, on random graphs and PyTorch's OpInfo samples.

Floats are quantized on the very inputs, and `compare` holds each node on the NPU to one step of the
reference kernels, which the other suites hold against PyTorch. `--graphs N` scales both tests.
"""

import collections
import copy
import random

import pytest
import torch
from npu import U55, U65, U85, compile_for, npu_partitions, wrong_layers
from torch.utils._pytree import tree_leaves

import rushlight
from random_graphs import generate

pytestmark = pytest.mark.filterwarnings("ignore")

GRAPHS_PER_SEED = 50  # the NPU's tools get one graph for this many on the CPU
SETUPS = [(U55, "int8"), (U85, "int8"), (U65, "int16x8"), (U85, "int16x8")]
# Few operators on plain integers reach the NPU, so these are always among the share.
INTEGER_OPERATORS = {"amax", "amin", "cat", "clamp", "flip", "maximum", "minimum", "permute"}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        count = metafunc.config.getoption("--graphs") // GRAPHS_PER_SEED
        metafunc.parametrize("seed", range(count))


def test_random_graph(seed):
    graph, calls, _ = generate(seed)
    target, scheme = SETUPS[seed % len(SETUPS)]
    print(graph, target, scheme, sep="\n")
    program = compile_for(
        graph.archive(), target, quantize=scheme, calibration=copy.deepcopy(calls)
    )
    wrong, checked = wrong_layers(program, calls[0])
    print(f"checked {checked} values on the NPU")
    assert not wrong
    assert checked or not npu_partitions(program)


def may_reach_npu(sample):
    """Exporting is slow, and the NPU has no bool, complex, empty or infinite values."""
    tensors = sample.inputs + sample.expected
    return (
        sample.listed
        and sample.values_count
        and sample.inputs
        and all(0 < x.numel() < 10_000 and not x.is_complex() for x in tensors)
        and all(x.isfinite().all() and x.dtype != torch.bool for x in tensors)
    )


def judge(pack, target, scheme, counts):
    """The faults in a pack. One that fails as a whole is halved."""
    import conformance

    archive, inputs = conformance.export_pack(pack, False), conformance.inputs_of(pack)
    options = {"quantize": scheme, "calibration": [(copy.deepcopy(inputs),)]} if scheme else {}
    try:
        if not archive:
            raise rushlight.Error("PyTorch cannot export it")
        program = compile_for(archive, target, **options)
    except rushlight.Error as error:
        if len(pack) > 1:
            halves = pack[: len(pack) // 2], pack[len(pack) // 2 :]
            return [fault for half in halves for fault in judge(half, target, scheme, counts)]
        blames_npu = any(word in str(error) for word in ("Vela", "ethos-u", "flatc"))
        return [f"{pack[0].name}: {error}"] if blames_npu else []

    wrong, checked = wrong_layers(program, tree_leaves(inputs))
    counts.update(samples=len(pack), values_on_npu=checked)
    if not scheme:
        results = zip(pack, program(inputs), strict=True)
        wrong += [sample.name for sample, got in results if conformance.fault_in(sample, got)]
    return wrong


@pytest.mark.parametrize("dtypes", [["float32"], ["int8", "uint8", "int16", "int32"]], ids=str)
def test_opinfo_samples(dtypes, request):
    import conformance

    scale = request.config.getoption("--graphs") / 5000
    samples = []
    for info in conformance.op_db:
        draw = random.Random(info.full_name)
        always = "int8" in dtypes and info.name in INTEGER_OPERATORS
        if draw.random() < scale or always:
            limit = 3 if always else 1 + round(scale)
            found = conformance.samples_of(info, draw.choice(dtypes), limit=limit)
            samples += filter(may_reach_npu, found)
    faults, counts = [], collections.Counter()
    for index, first in enumerate(range(0, len(samples), 32)):
        target, scheme = SETUPS[index % len(SETUPS)]
        scheme = scheme if "float32" in dtypes else None
        faults += judge(samples[first : first + 32], target, scheme, counts)
    print(dict(counts))
    assert not faults, "\n".join(map(str, faults))
    assert counts["values_on_npu"] > 0
