"""What the validator accepts compiles and is right, on random graphs, chains and OpInfo samples.

Floats are quantized on the very inputs, and `compare` holds each node on the NPU to one step of the
reference kernels, which the other suites hold against PyTorch. `--graphs N` scales the tests.
"""

import collections
import copy
import random

import pytest
from npu import U55, U65, U85, compile_for, npu_partitions

from npu_chains import draw_chains, faults_in_chains
from npu_samples import judge, may_reach_npu, wrong_layers
from random_graphs import generate

pytestmark = pytest.mark.filterwarnings("ignore")

GRAPHS_PER_SEED = 50  # the NPU's tools get one graph for this many on the CPU
GRAPHS_PER_PACK = 400
SETUPS = [(U55, "int8"), (U85, "int8"), (U65, "int16x8"), (U85, "int16x8")]
# Few operators on plain integers reach the NPU, so these are always among the share.
INTEGER_OPERATORS = {"amax", "amin", "cat", "clamp", "flip", "maximum", "minimum", "permute"}


def pytest_generate_tests(metafunc):
    for name, each in ("seed", GRAPHS_PER_SEED), ("pack", GRAPHS_PER_PACK):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, range(metafunc.config.getoption("--graphs") // each))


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


def test_chains(pack):
    target, scheme = SETUPS[pack % len(SETUPS)]
    assert faults_in_chains(draw_chains(pack), scheme, backend="ethos-u", target=target) == []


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
        faults += judge(
            samples[first : first + 32], scheme, counts, backend="ethos-u", target=target
        )
    print(dict(counts))
    assert not faults, "\n".join(map(str, faults))
    assert counts["values_on_npu"] > 0
