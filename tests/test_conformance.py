"""A seeded share of PyTorch's OpInfo samples. `make conformance` runs them all."""

import json
import random
import re

import pytest
import torch

import support

pytestmark = pytest.mark.filterwarnings("ignore")


# What docs/conformance.md gives as the reasons to refuse a sample.
LIMITS = "training mode|complex|singular values|(uint8|result 1) is not supported"


def test_every_core_aten_inference_overload_is_listed():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    operators = [torch._library.utils.lookup_op(name) for name in names]
    core = {str(op) for op in operators if torch.Tag.core in op.tags and "backward" not in str(op)}
    assert len(core) > 180
    assert core - {row["op"] for row in json.loads(support.cli("ops", "--json").stdout)} == set()


def test_one_sample_of_every_operator():
    # PyTorch takes seconds to build its table of operators, which collecting tests should not.
    import conformance

    samples = []
    for info in conformance.op_db:
        dtypes = [name for name in conformance.DTYPES if getattr(torch, name) in info.dtypes]
        dtype = random.Random(info.full_name).choice(dtypes + ["float32"] * (len(dtypes) + 1))
        samples += conformance.samples_of(info, dtype, limit=1)
    found = list(conformance.verdicts(samples, support.TARGETS, pack_size=15))
    for verdict in found:
        assert verdict.outcome != "wrong", str(verdict)
        assert verdict.outcome != "refused" or re.search(LIMITS, verdict.reason), str(verdict)
    assert sum(verdict.outcome == "passed" for verdict in found) > 400
