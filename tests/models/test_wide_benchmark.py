"""The wide benchmark's harness, on a model so small that its times mean nothing."""

import ast
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from bench import recipes
from bench.results import Result, Row
from bench.wide import convert, summary
from bench.wide.catalog import CASES, FAMILY_OF, HELD_OUT
from bench.wide.families.common import lifelike
from support import BUILD, ROOT


def row(case, **times):
    return Row(case, 1, [Result(name, "plain", ms, 1, 1, 1, 0, 99) for name, ms in times.items()])


def run(cache, line):
    options = f"{line} --seconds 0.01 --jobs 1 --cache {cache} --json {cache}/out.json"
    return subprocess.run(
        [sys.executable, "-m", "bench.wide", *options.split()],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(BUILD.resolve() / "python")},
        text=True,
        capture_output=True,
        check=False,
    )


def test_every_name_has_a_builder():
    """By reading the source, since only the benchmark installs the packages that it imports."""
    assert len(CASES) >= 30 and len(HELD_OUT) == 10 and not set(CASES) & set(HELD_OUT)
    for name, family in FAMILY_OF.items():
        tree = ast.parse((ROOT / f"bench/wide/families/{family}.py").read_text())
        assert name in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]


def test_the_verdict_is_on_the_fastest_peers():
    rows = [
        row("gcn", rushlight=1, onnxruntime=9, pytorch=8),
        row("gat", rushlight=4, openvino=2),
        row("dlrm", pytorch=1),
    ]
    assert summary.verdict(rows) == (
        "Geometric mean of 2 rows out of 3: 2.00. Worst: 0.50 (gat, threads: 1)."
    )


@pytest.mark.parametrize(("case", "right"), [("resnet18_f16", True), ("convnext", False)])
def test_only_a_16_bit_model_may_have_16_bit_errors(case, right):
    assert row(case).is_right(Result("rushlight", "plain", 1, 1, 1, 1, 2e-3, 50)) == right


def test_held_out_models_run_only_when_asked_for(tmp_path):
    assert f"no model is named {HELD_OUT[0]}" in run(tmp_path, HELD_OUT[0]).stderr


def test_a_cached_model_is_timed_checked_and_reported(tmp_path):
    def refuse(source, quantized, folder):
        raise NotImplementedError("no such operator")

    model = lifelike(torch.nn.Conv2d(2, 3, 3), torch.randn(1, 2, 5, 5))
    converters = convert.CONVERTERS | {"openvino": refuse}
    parts = ["f32/rushlight", "f32/openvino", "f32/pytorch"]
    recipes.convert(recipes.Source(model, tmp_path / "fsrcnn"), parts, converters)

    process = run(tmp_path, "fsrcnn --markdown --runtimes rushlight openvino pytorch")
    assert process.returncode == 0, process.stderr
    assert "| fsrcnn | images | 1 |" in process.stdout and "| cannot run it |" in process.stdout
    assert "Geometric mean of 1 rows out of 1" in process.stdout
    (saved,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert saved["failures"] == {"openvino": "NotImplementedError: no such operator"}
    assert [r["recipe"] for r in saved["results"]] == ["plain", "channels-last", "eager"]
    assert all(r["calls"] and r["error"] < 1e-5 for r in saved["results"])

    np.savez(tmp_path / "fsrcnn/expected.npz", 1.01 * model.module(*model.inputs).detach())
    process = run(tmp_path, "fsrcnn --cpu-time --runtimes rushlight")
    assert "wrong (1e-02)" in process.stdout
    assert process.returncode and "no right result from Rushlight for fsrcnn" in process.stderr
