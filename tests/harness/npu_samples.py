"""Holds an NPU's nodes against the reference kernels, with `compare`, on OpInfo samples."""

import copy
import json
import tempfile
from pathlib import Path

import numpy
import torch
from torch.utils._pytree import tree_leaves

import rushlight
from support import cli

# The words with which an error blames an NPU's backend or its vendor's tools.
BLAME = ("Vela", "ethos-u", "flatc", "Qualcomm", "qnn")


def wrong_layers(program, inputs, backend="ethos-u"):
    """What `compare` finds on the NPU, and how many values it checked there."""
    with tempfile.TemporaryDirectory() as folder:
        model, arrays = Path(folder, "model.rush"), Path(folder, "inputs.npz")
        program.save(model)
        numpy.savez(arrays, *inputs)
        process = cli("compare", model, arrays, "--json", "--threads", 1, status=None)
    assert process.stdout, process.stderr
    layers = [x for x in json.loads(process.stdout)["layers"] if x["backend"] == backend]
    # An Ethos-U is held to one step in 16 bits too.
    wrong = [x for x in layers if not x["agrees"] or (backend == "ethos-u" and x["error"] > 1)]
    return wrong, len(layers)


def is_as_near(got, wanted, yardsticks, slack):
    """Whether `got` is not much further from PyTorch's result than like rounding takes others."""

    def distance(x):
        return (x.double() - wanted.double()).square().mean().sqrt()

    return distance(got) <= 3 * max(map(distance, yardsticks)) + slack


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


def judge(pack, scheme, counts, **options):
    """The faults in a pack. One that fails as a whole is halved."""
    import conformance

    archive, inputs = conformance.export_pack(pack, False), conformance.inputs_of(pack)
    quantizing = {"quantize": scheme, "calibration": [(copy.deepcopy(inputs),)]} if scheme else {}
    try:
        if not archive:
            raise rushlight.Error("PyTorch cannot export it")
        program = rushlight.compile(archive, threads=1, **quantizing, **options)
    except rushlight.Error as error:
        if len(pack) > 1:
            halves = pack[: len(pack) // 2], pack[len(pack) // 2 :]
            return [fault for half in halves for fault in judge(half, scheme, counts, **options)]
        return [f"{pack[0].name}: {error}"] if any(word in str(error) for word in BLAME) else []

    wrong, checked = wrong_layers(program, tree_leaves(inputs), options["backend"])
    counts.update(samples=len(pack), values_on_npu=checked)
    if not scheme:
        results = zip(pack, program(inputs), strict=True)
        wrong += [sample.name for sample, got in results if conformance.fault_in(sample, got)]
    return wrong
